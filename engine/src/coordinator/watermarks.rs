//! Takes the tables' watermarks to what follows them: the views, and the tables' own retention.
//!
//! A source logs its watermark with its records. That of any other table follows from its rows.

use std::collections::BTreeSet;

use arrow::array::Int64Array;
use arrow::compute::{max, min};
use viewmill_change::event_time::{END_OF_TIME, EventTime, micros_of};
use viewmill_change::{ChangeBatch, RelationId, Result};
use viewmill_store::Table;

use super::Coordinator;
use crate::feed::Intake;
use crate::journal::Input;

/// A table lets go of its old rows in this many steps within the time for which it retains them.
const RETENTION_STEPS: i64 = 16;

/// What a table with a `WATERMARK` needs beside its rows and its intake.
pub(super) struct Timing {
    event_time: EventTime,
    has_source: bool,
    /// The rows before this time have been let go.
    freed_to: i64,
}

impl Timing {
    pub fn new(event_time: EventTime, has_source: bool) -> Self {
        Self { event_time, has_source, freed_to: i64::MIN }
    }

    /// Notes in a table's `intake` that it has taken `rows`.
    pub fn note(&self, rows: &ChangeBatch, intake: &mut Intake) {
        let times = Int64Array::new(micros_of(&rows.columns()[self.event_time.column]), None);
        intake.earliest = intake.earliest.into_iter().chain(min(&times)).min();
        if !self.has_source {
            intake.watermark =
                intake.watermark.max(max(&times).map(|time| self.event_time.watermark_of(time)));
        }
    }

    /// The earliest time that the table keeps, if it forgets any.
    pub fn kept_from(&self, intake: &Intake) -> Option<i64> {
        self.event_time.kept_from(intake.watermark?)
    }

    /// Has the table forget what it no longer keeps, and says how many bytes that has freed.
    pub fn forget(&mut self, rows: &mut Table, intake: &Intake) -> Result<usize> {
        let Some((earliest, retain)) = self.kept_from(intake).zip(self.event_time.retain_micros)
        else {
            return Ok(0);
        };
        let is_due = earliest.saturating_sub(retain / RETENTION_STEPS) > self.freed_to;
        if is_due {
            self.freed_to = earliest;
        }
        rows.keep_from(self.event_time.column, earliest, is_due)
    }
}

/// Has the table's retention and the dataflow go by its watermark, and says whether that has moved.
pub(super) fn settle(coordinator: &mut Coordinator, id: RelationId) -> Result<bool> {
    let table = coordinator.tables.get(id)?;
    let Some((timing, watermark)) = table.timing.as_mut().zip(table.intake.watermark) else {
        return Ok(false);
    };
    coordinator.journal.folder.waste(timing.forget(&mut table.rows, &table.intake)?);
    Ok(coordinator.views.dataflow.watermarks.insert(id, watermark) != Some(watermark))
}

/// Takes in the watermarks that an epoch has moved, and returns the views that must run for them.
pub(super) fn advance(coordinator: &mut Coordinator) -> Result<Vec<RelationId>> {
    let mut moved = BTreeSet::new();
    for id in
        Vec::from_iter(coordinator.tables.timed.difference(&coordinator.hidden.reserved).copied())
    {
        let watermark = coordinator.tables.all[&id].intake.watermark;
        if coordinator.views.dataflow.watermarks.get(&id) != watermark.as_ref()
            && settle(coordinator, id)?
        {
            coordinator.tables.show(id, &mut coordinator.now);
            coordinator.now.changed_at.insert(id, coordinator.now.epoch);
            moved.insert(id);
        }
    }
    let Coordinator { now, views, pins, .. } = coordinator;
    let mut due = Vec::new();
    for id in now.catalog.order.iter().filter(|id| !moved.is_empty() && views.is_running(**id)) {
        let entry = &now.catalog.entries[id];
        if entry.materialized().is_some_and(|view| !view.watermarked.is_disjoint(&moved)) {
            due.push(*id);
            if entry.forgets() {
                pins.lose(*id);
            }
        }
    }
    Ok(due)
}

/// Closes every window, unless the tables may yet get more rows.
pub(super) fn end_time(coordinator: &mut Coordinator) -> Result<()> {
    let Coordinator { journal, now, tables, .. } = coordinator;
    if journal.folder.is_durable() || now.is_serving || tables.timed.is_empty() {
        return Ok(());
    }
    for id in tables.timed.clone() {
        // What a source that has stopped still holds would have been in the windows.
        now.check(id)?;
        tables.get(id)?.intake.watermark = Some(END_OF_TIME);
    }
    coordinator.seal(Input::default())
}
