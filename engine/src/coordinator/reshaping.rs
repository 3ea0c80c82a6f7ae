//! Giving a table other columns and rows, which its statement has worked out while nothing wrote to it.

use viewmill_change::{ChangeBatch, Code, RelationId, Result};
use viewmill_spill::consolidate_within;

use super::Coordinator;
use super::apply::Ready;
use super::saving::table_records;
use super::slices::Pinned;
use super::subscriptions::Subscriptions;
use crate::commands::{Alteration, Reshaped, stale};
use crate::journal::Record;
use crate::lake_state::spread;
use crate::snapshot::Snapshot;

/// Fails if the table has changed after all, as it does when a partition expires.
pub(super) fn check_unchanged(alteration: &Alteration, now: &Snapshot) -> Result<()> {
    match alteration.reshaped() {
        Some(table) if now.changed_at.get(&table.id) != table.changed_at.as_ref() => Err(stale()),
        _ => Ok(()),
    }
}

/// The new rows, with the columns that are `used` in their places.
pub(super) fn pinned(reshaped: &Reshaped, used: Vec<usize>) -> Result<Pinned> {
    let table = reshaped.rows.as_ref().expect("it has not been carried out");
    let width = used.last().map_or(0, |last| last + 1);
    let batches = table.scan(&used, None)?.into_iter().map(move |rows| spread(&rows, &used, width));
    Ok(Pinned::new(reshaped.id, table.count(), Box::new(batches)))
}

/// Ends those who have been told of columns that are about to change.
pub(super) fn end_subscribers(alteration: &Alteration, subscriptions: &mut Subscriptions) {
    let is_swapped = |id: &RelationId| alteration.swaps.iter().any(|(other, _)| other == id);
    for (id, entry) in &alteration.entries {
        if alteration.retyped.contains(id) || is_swapped(id) {
            let error = Code::WrongState
                .error(format!("the columns of {} have changed", entry.title()))
                .with_hint("subscribe again");
            subscriptions.end_those_of(*id, |it| (!it.fits(*id, entry)).then(|| error.clone()));
        }
    }
}

/// Adds the records that give the table its new rows, and notes the difference for its own outlets.
pub(super) fn add_records(
    coordinator: &mut Coordinator,
    reshaped: &mut Reshaped,
    records: &mut Vec<Record>,
    ready: &mut Ready,
) -> Result<()> {
    let Coordinator { tables, outlets, subscriptions, now, environment, .. } = coordinator;
    let (id, rows) = (reshaped.id, reshaped.rows.take().expect("it is carried out once"));
    let old = tables.get(id)?;
    // An outlet has the columns that its table had when it was opened, which are the first.
    let sinks =
        now.catalog.dependants(id).filter_map(|(_, entry)| Some(entry.sink()?.columns.len()));
    if now.check_whole(id).is_err() {
        subscriptions.forget_idle(id);
    }
    let queries =
        subscriptions.columns_of(id).map(|places| places.last().map_or(0, |last| last + 1));
    let width = outlets.of(id).map(|outlet| outlet.columns.len()).chain(sinks).chain(queries).max();
    let mut difference = Vec::new();
    if let Some(width) = width {
        now.check_whole(id)?;
        let places = Vec::from_iter(0..width);
        let types =
            Vec::from_iter(ready.entries[&id].plain_columns().into_iter().map(|it| it.data_type));
        for batch in old.rows.scan(&places, None)? {
            difference.push(batch.converted(&types)?.negated());
        }
        difference.extend(rows.scan(&places, None)?);
        difference = consolidate_within(&difference, &environment.memory)?;
    }
    if difference.iter().flat_map(ChangeBatch::diffs).any(|diff| *diff < 0) {
        now.catalog.check_may_shrink(id)?;
    }
    let mut intake = old.intake.clone();
    intake.marks = reshaped.marks.take().unwrap_or(intake.marks);
    records.extend(table_records(id, &rows, &intake)?);
    ready.tables.insert(id, rows);
    ready.outward.insert(id, difference);
    Ok(())
}
