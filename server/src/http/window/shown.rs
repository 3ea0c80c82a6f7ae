//! The first rows of a result, as the page is sent them.

use serde_json::json;
use viewmill_change::Result;
use viewmill_change::text::Printer;
use viewmill_engine::{Outcome, Rows};

use super::Seat;
use crate::http::results::{columns_json, row_json};
use crate::http::status::health_json;

/// No further row is added to so much text.
const MAX_BYTES: usize = 8 << 20;

/// The fields of a result's JSON but its epoch, which changes even if the result does not.
pub(super) fn fields(
    seat: &Seat,
    outcome: &Outcome,
    rows: &Rows,
    max_rows: usize,
) -> Result<String> {
    let mut out = format!("\"columns\":{},\"rows\":[", columns_json(rows));
    let mut count = 0;
    'batches: for batch in rows.batches() {
        let columns = batch.columns().iter().map(Printer::new).collect::<Result<Vec<_>>>()?;
        for row in 0..batch.num_rows() {
            if count == max_rows || out.len() > MAX_BYTES {
                break 'batches;
            }
            out.push_str(if count > 0 { "," } else { "" });
            row_json(&columns, row, &mut out)?;
            count += 1;
        }
    }
    let health = health_json(&seat.context.service.problems(seat.login.user, &outcome.read));
    let (total, warnings) = (rows.len(), json!(outcome.warnings));
    let is_cut = count < total;
    Ok(format!(
        "{out}],\"row_count\":{total},\"is_cut\":{is_cut},\"warnings\":{warnings},\"health\":{health}"
    ))
}
