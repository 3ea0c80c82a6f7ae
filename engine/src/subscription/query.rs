//! What a subscription follows, as its session has planned it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::datatypes::SchemaRef;
use viewmill_catalog::Catalog;
use viewmill_catalog::access::UserId;
use viewmill_change::{ChangeBatch, Column, Epoch, Error, RelationId, Result};
use viewmill_dataflow::{Outputs, Stateless};
use viewmill_plan::Plan;
use viewmill_sql::Name;

/// Gives what a user's policies show of some changes to a relation.
pub(crate) type Screen = Box<dyn Fn(Vec<ChangeBatch>) -> Result<Vec<ChangeBatch>> + Send + Sync>;

/// Subscriptions with the same key are sent the same changes.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Key {
    user: UserId,
    /// Queries with one plan may have different causes to end.
    rests_on: Vec<RelationId>,
    names_caller: bool,
    follows_names: bool,
    schema: SchemaRef,
    plan: Vec<u8>,
}

pub(crate) struct LiveQuery {
    pub user: UserId,
    pub plan: Plan,
    /// It is there if the plan needs no dataflow.
    pub stateless: Option<Stateless>,
    /// A plan whose first filters pass every stored row that can matter.
    pub routing: Plan,
    pub schema: SchemaRef,
    /// The tables and materialized views that it reads.
    pub inputs: BTreeMap<RelationId, Input>,
    /// The catalog that it was planned under, and the views and functions written out in the plan.
    pub basis: Arc<Catalog>,
    pub written_out: Vec<RelationId>,
    /// What it names, unless it follows one relation whatever that is called.
    pub names: Option<BTreeMap<RelationId, Name>>,
    /// The last epoch at which a row has made it fail. Nobody can resume from before that.
    pub failed_at: AtomicU64,
    /// What the user was allowed of each thing that it names or reads.
    pub standings: BTreeMap<RelationId, Vec<String>>,
    /// The user's name and roles, if the plan holds them.
    pub caller: Option<Vec<String>>,
    /// The tables that its policies look in, which must not change while it lasts.
    pub look_ups: Vec<RelationId>,
    /// Words a row's error as the user may hear of it.
    pub told: fn(Error) -> Error,
}

pub(crate) struct Input {
    /// The columns that the plan or a policy reads, by their places in the relation's changes.
    pub columns: BTreeMap<usize, Column>,
    pub screen: Option<Screen>,
}

impl LiveQuery {
    pub fn key(&self) -> Key {
        Key {
            user: self.user,
            rests_on: self.standings.keys().chain(&self.written_out).copied().collect(),
            follows_names: self.names.is_some(),
            names_caller: self.caller.is_some(),
            schema: self.schema.clone(),
            plan: self.plan.fingerprint(),
        }
    }

    /// What the user is shown of some changes to its inputs.
    pub fn screened(&self, mut changes: Outputs) -> Result<Outputs> {
        for (id, batches) in &mut changes {
            if let Some(screen) = &self.inputs[id].screen {
                *batches = screen(std::mem::take(batches))?;
            }
        }
        Ok(changes)
    }

    /// The result of a query that needs no dataflow, on some changes to its one input.
    pub fn apply(&self, epoch: Epoch, changes: Vec<ChangeBatch>) -> Result<Vec<ChangeBatch>> {
        let stateless = self.stateless.as_ref().expect("any other query has a runner");
        let (&input, _) = self.inputs.first_key_value().expect("it reads one relation");
        stateless.apply(&self.screened([(input, changes)].into())?).map_err(|error| {
            self.failed_at.fetch_max(epoch, Ordering::Relaxed);
            (self.told)(error)
        })
    }
}
