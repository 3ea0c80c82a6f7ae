//! The rows that a query asks its caller for.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion_expr::{Expr, LogicalPlan, TableScan};
use viewmill_change::{ChangeBatch, RelationId, Result};
use viewmill_plan::GroupPart;

use crate::lookup;
use crate::relation::{Provider, Relation, scanned_columns};
use crate::sieve::Sieve;
use crate::supply::Supply;

/// Some columns of a relation.
#[derive(Clone)]
pub struct Scan {
    pub relation: RelationId,
    pub columns: Vec<String>,
    /// Where given, a view's saved groups are wanted and not its rows. There is a part for each column.
    pub parts: Option<Vec<GroupPart>>,
    /// Where given, only rows with these keys are wanted, though others do no harm.
    pub keys: Option<Vec<ArrayRef>>,
    pub key_columns: Vec<String>,
    /// Those are the columns of an index, and not the relation's own key.
    pub is_indexed: bool,
    /// Likewise, only rows that pass this.
    pub sieve: Option<Sieve>,
}

impl Scan {
    /// These columns of all the relation's rows.
    pub fn whole(relation: RelationId, columns: Vec<String>) -> Self {
        let key_columns = Vec::new();
        Self {
            relation,
            columns,
            parts: None,
            keys: None,
            key_columns,
            is_indexed: false,
            sieve: None,
        }
    }

    /// What `step` reads of `relation` under `filter`, with no keys yet.
    pub(super) fn new(step: &TableScan, relation: &Relation, filter: Option<&Expr>) -> Self {
        Self {
            relation: relation.id,
            columns: scanned_columns(step),
            parts: Provider::scanned_parts(step),
            keys: None,
            key_columns: relation.key.clone(),
            is_indexed: false,
            sieve: filter.map(|filter| Sieve::new(filter, &step.projected_schema)),
        }
    }
}

/// Gives the rows of each scan, with their counts.
pub type Fetch<'a> = &'a mut dyn FnMut(&[Scan]) -> Result<Vec<Vec<ChangeBatch>>>;

pub(crate) fn scans(plan: &LogicalPlan) -> Vec<Scan> {
    let mut scans = Vec::new();
    list_scans(plan, None, &mut scans);
    scans
}

fn list_scans(plan: &LogicalPlan, filter: Option<&Expr>, scans: &mut Vec<Scan>) {
    match plan {
        LogicalPlan::TableScan(scan) => {
            if let Some(mut relation) = Provider::unread(scan) {
                let is_indexed = lookup::choose_index_for(&mut relation, filter);
                let keys = filter.and_then(|filter| lookup::constant_keys(filter, &relation));
                scans.push(Scan { keys, is_indexed, ..Scan::new(scan, &relation, filter) });
            }
        }
        LogicalPlan::Filter(node) => list_scans(&node.input, Some(&node.predicate), scans),
        other => other.inputs().into_iter().for_each(|input| list_scans(input, None, scans)),
    }
}

/// `scan`, reading `rows`, which have its columns.
pub(super) fn filled(scan: TableScan, relation: Relation, rows: Supply) -> LogicalPlan {
    let source = Arc::new(Provider { relation, parts: None, rows: Some(rows) });
    LogicalPlan::TableScan(TableScan { source, ..scan })
}
