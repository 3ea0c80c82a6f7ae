//! Spreads an aggregate's input from slices over the hopping windows that hold them. Rows of one slice
//! and key have been [combined](super::combine) before, so each row is aggregated only once.
//!
//! State: none. Work for one change: the windows of a slice.

use std::sync::Arc;

use arrow::array::{TimestampMicrosecondArray, UInt32Array};
use viewmill_change::event_time::micros_of;
use viewmill_change::{ChangeBatch, Result, is_infinite, rows_that_fit};
use viewmill_plan::Hop;

use super::Output;

/// Emits each of `changes` to `port` once for each window, with that window in its keys.
pub(crate) fn spread(hop: &Hop, port: u8, changes: &ChangeBatch, out: &mut Output) -> Result<()> {
    let (column, distance) = hop.keys[0];
    let room = rows_that_fit(changes.widest_row());
    // Each copy's row, and how long before its slice its window starts.
    let mut copies = Vec::new();
    for (row, &time) in micros_of(&changes.columns()[column]).iter().enumerate() {
        if is_infinite(time) {
            copies.push((row as u32, 0));
        } else {
            let least = (time - distance).rem_euclid(hop.slide_micros);
            let ages = (least..hop.size_micros).step_by(hop.slide_micros as usize);
            copies.extend(ages.map(|age| (row as u32, age)));
        }
        if copies.len() >= room || row + 1 == changes.len() {
            for copies in std::mem::take(&mut copies).chunks(room) {
                out.emit_to(port, moved(hop, changes, copies)?);
            }
        }
        if out.is_stopped() {
            break;
        }
    }
    Ok(())
}

fn moved(hop: &Hop, changes: &ChangeBatch, copies: &[(u32, i64)]) -> Result<ChangeBatch> {
    let rows = changes.take(&UInt32Array::from_iter_values(copies.iter().map(|(row, _)| *row)))?;
    let mut columns = rows.columns().to_vec();
    for &(key, _) in &hop.keys {
        let slices = micros_of(&columns[key]);
        let times = slices.iter().zip(copies).map(|(time, (_, age))| time - age);
        let times = TimestampMicrosecondArray::from_iter_values(times);
        columns[key] = Arc::new(times.with_data_type(columns[key].data_type().clone()));
    }
    Ok(rows.with_columns(columns))
}
