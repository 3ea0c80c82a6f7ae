//! A large write on its way into its tables and views, which no snapshot shows until its last record.
//!
//! It *reserves* its tables, the views that they reach, and all that those read. Nothing else changes
//! a reserved relation, not even the clock, so the others go on between its slices and never meet one
//! that is half changed. The reservation is logged, so a replay holds back the same things.
//!
//! Its changes are kept until the end, and then go to gates, sinks and subscribers as one epoch's.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use viewmill_change::{BATCH_ROWS, ChangeBatch, RelationId, Result, consolidate};
use viewmill_dataflow::{Failure, Outputs};
use viewmill_spill::consolidate_within;

use super::epoch::Flight;
use super::slices::take_rows;
use super::{Coordinator, indexing};
use crate::journal::WriteId;

#[derive(Default)]
pub(super) struct HiddenWrites {
    pub all: BTreeMap<WriteId, HiddenWrite>,
    /// The relations that any of them has reserved.
    pub reserved: BTreeSet<RelationId>,
}

#[derive(Default)]
pub(super) struct HiddenWrite {
    reserved: Vec<RelationId>,
    /// The records that have been logged, and that their tables have yet to take.
    pub parts: VecDeque<(RelationId, ChangeBatch)>,
    /// The opposite of what a view that has failed gave its readers in earlier slices.
    taken_back: Outputs,
    taken_rows: usize,
    pub applied: Applied,
}

/// What the slices so far have done.
#[derive(Default)]
pub(super) struct Applied {
    pub changes: Outputs,
    /// The changes of the views that have gates.
    pub before_gates: Outputs,
    pub views: BTreeSet<RelationId>,
    /// Each with its rows from before the first slice.
    pub failures: Vec<Failure>,
}

impl HiddenWrites {
    pub fn reserve(&mut self, write: WriteId, reserved: Vec<RelationId>) {
        self.reserved.extend(&reserved);
        self.all.insert(write, HiddenWrite { reserved, ..HiddenWrite::default() });
    }

    pub fn release(&mut self, write: WriteId) -> Option<HiddenWrite> {
        let released = self.all.remove(&write);
        self.reserved = self.all.values().flat_map(|other| &other.reserved).copied().collect();
        released
    }
}

fn count(batches: &[ChangeBatch]) -> usize {
    batches.iter().map(ChangeBatch::len).sum()
}

impl HiddenWrite {
    pub fn is_applied(&self) -> bool {
        self.parts.is_empty() && self.taken_back.is_empty()
    }

    /// Takes up to `room` records through their tables and views, and says how many that was.
    pub fn apply_slice(&mut self, coordinator: &mut Coordinator, room: usize) -> Result<usize> {
        let (records, rows) = take_rows(&mut self.parts, room);
        let mut flight = Flight { is_hidden: true, ..Flight::default() };
        coordinator.tables.apply(records, &mut flight.changes)?;
        let taken_back = std::mem::take(&mut self.taken_back);
        flight.changes.extend(taken_back.clone());
        coordinator.route(&mut flight);
        let mut failures = Vec::new();
        for stage in 0..coordinator.now.catalog.stages {
            let (views, failed) = coordinator.run_stage(&mut flight, stage)?;
            self.applied.views.extend(views);
            failures.extend(failed);
        }
        indexing::follow(coordinator, &flight.changes)?;
        flight.changes.retain(|id, _| !taken_back.contains_key(id));
        self.taken_rows += rows;
        let Applied { changes, before_gates, views, .. } = &mut self.applied;
        for (kept, new) in [(changes, flight.changes), (before_gates, flight.before_gates)] {
            for (id, batches) in new {
                let kept = kept.entry(id).or_default();
                kept.extend(coordinator.environment.memory.keep_all(batches));
                // A view may change the same rows in every slice. Their sum is at most its old rows and its new ones.
                let view_rows = coordinator.views.dataflow.rows(id).unsigned_abs() as usize;
                if views.contains(&id)
                    && count(kept) > 4 * (view_rows + self.taken_rows + BATCH_ROWS)
                {
                    *kept = consolidate_within(kept, &coordinator.environment.memory)?;
                }
            }
        }
        for failure in failures {
            self.take_back(failure)?;
        }
        Ok(rows)
    }

    /// Whether one of its views reads partitions again in each slice.
    pub fn is_reread(&self, coordinator: &Coordinator) -> bool {
        let entries = &coordinator.now.catalog.entries;
        let mut views = self.reserved.iter().filter_map(|id| entries.get(id)?.materialized());
        views.any(|view| view.kept.plan.rereads())
    }

    /// Leaves the readers of a view that has failed as if the write had not reached it.
    fn take_back(&mut self, mut failure: Failure) -> Result<()> {
        self.applied.before_gates.remove(&failure.view);
        if let Some(given) = self.applied.changes.remove(&failure.view) {
            let opposite = Vec::from_iter(given.iter().map(ChangeBatch::negated));
            if let Some(rows) = &mut failure.rows {
                *rows = consolidate(&[&rows[..], &opposite].concat())?;
            }
            self.taken_back.insert(failure.view, opposite);
        }
        self.applied.failures.push(failure);
        Ok(())
    }
}
