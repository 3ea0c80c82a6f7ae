//! Divides a round's inputs evenly among the workers, and sends other processes as little as it can.
//!
//! Rows that the views only take to the worker of their key start in the first process, where they
//! are. They then cross the network once at most: filtered, with only the columns in use, and
//! combined where that pays. Other rows go to all workers, without the columns that no view reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use viewmill_change::{BATCH_ROWS, ChangeBatch, RelationId};
use viewmill_plan::{Node, Plan};

use super::Outputs;
use crate::pool::Pool;

/// A batch is dealt out in shares of at least this many rows.
const MIN_SHARE_ROWS: usize = 1024;

/// One worker's share of a round's inputs.
type Share = Vec<(RelationId, ChangeBatch)>;

/// How a view reads each of its relations.
pub(super) struct Uses(BTreeMap<RelationId, Use>);

#[derive(Default)]
struct Use {
    columns: BTreeSet<usize>,
    /// Some of its rows are stored by whichever worker is given them.
    is_kept_in_place: bool,
}

impl Uses {
    pub fn of(plan: &Plan) -> Self {
        let mut uses = Self(BTreeMap::new());
        uses.add(plan, plan.append_only);
        uses
    }

    /// Adds the scans of `plan`, whose rows may be `kept_in_place` by what follows it.
    fn add(&mut self, plan: &Plan, kept_in_place: bool) {
        let kept_in_place = match &plan.node {
            Node::Scan { relation, columns, .. } => {
                let own = self.0.entry(*relation).or_default();
                own.columns.extend(columns);
                own.is_kept_in_place |= kept_in_place;
                return;
            }
            Node::Map { .. } | Node::Union { .. } => kept_in_place,
            Node::Stored { input, .. } => input.append_only,
            _ => false,
        };
        plan.inputs().into_iter().for_each(|input| self.add(input, kept_in_place));
    }

    pub fn relations(&self) -> impl Iterator<Item = &RelationId> {
        self.0.keys()
    }
}

#[derive(Default)]
pub(super) struct Dealer {
    next_worker: usize,
}

impl Dealer {
    /// Each worker's share of `inputs`, for `views` with these uses.
    pub fn deal<'a>(
        &mut self,
        inputs: Outputs,
        views: impl Iterator<Item = &'a Uses> + Clone,
        pool: &Pool,
    ) -> Vec<Share> {
        let mut shares = vec![Share::new(); pool.workers];
        for (relation, batches) in inputs {
            let uses = || views.clone().filter_map(|view| view.0.get(&relation));
            let goes_far =
                pool.workers > pool.own_workers() && uses().any(|it| it.is_kept_in_place);
            let workers = if goes_far { pool.workers } else { pool.own_workers() };
            for mut batch in batches {
                if goes_far {
                    batch = with_only(&batch, |at| uses().any(|it| it.columns.contains(&at)));
                }
                let rows = batch.len().div_ceil(workers).clamp(MIN_SHARE_ROWS, BATCH_ROWS);
                for piece in batch.pieces(rows) {
                    self.next_worker = (self.next_worker + 1) % pool.workers;
                    shares[self.next_worker % workers].push((relation, piece));
                }
            }
        }
        shares
    }
}

/// `batch`, with a column of no type in the place of each that is not read.
fn with_only(batch: &ChangeBatch, is_read: impl Fn(usize) -> bool) -> ChangeBatch {
    let column = |(at, values): (usize, &ArrayRef)| match is_read(at) {
        true => values.clone(),
        false => Arc::new(NullArray::new(batch.len())),
    };
    batch.with_columns(batch.columns().iter().enumerate().map(column).collect())
}
