//! Whether a write to a table with a watermark is in time.

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use viewmill_change::event_time::late_row;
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
    let check = |time: i64| {
        event_time.check_not_ahead(time, now_micros)?;
        if time < watermark { Err(late_row(time, watermark)) } else { Ok(()) }
    };
    // A NULL is refused by its column.
    let times = rows
        .iter()
        .map(|rows| rows.columns()[event_time.column].as_primitive::<TimestampMicrosecondType>());
    let outcome = times.flatten().flatten().try_for_each(check);
    outcome.map_err(|error| error.at(entry.title()))
}
