//! Whether a write to a table with a watermark is in time.

use viewmill_change::event_time::{late_row, micros_of};
use viewmill_change::{ChangeBatch, RelationId, Result};

use super::Snapshot;

/// Fails if one of `rows` is before the watermark of the table `id`, or too far ahead of the clock.
pub(crate) fn check_timely(
    snapshot: &Snapshot,
    id: RelationId,
    rows: &[ChangeBatch],
    now_micros: i64,
) -> Result<()> {
    let entry = snapshot.catalog.get(id)?;
    let Some(event_time) = entry.event_time() else { return Ok(()) };
    let watermark = snapshot.table(id)?.watermark.unwrap_or(i64::MIN);
    let check = |&time: &i64| {
        event_time.check_not_ahead(time, now_micros)?;
        if time < watermark { Err(late_row(time, watermark)) } else { Ok(()) }
    };
    let outcome = rows.iter().try_for_each(|rows| {
        micros_of(&rows.columns()[event_time.column]).iter().try_for_each(check)
    });
    outcome.map_err(|error| error.at(entry.title()))
}
