//! Gives a table with inferred columns those that its source has met later.

use arrow::array::new_null_array;
use viewmill_catalog::definitions;
use viewmill_change::{ChangeBatch, Code, Column, Result};

use super::group::Locked;
use super::position::rewind;
use crate::commands::{Alteration, Effect};
use crate::interrupt::Watch;
use crate::shared::Shared;
use crate::snapshot::Request;

/// They are NULL in the rows so far. The table then has a new source, which has not looked yet.
pub(super) fn widen(
    shared: &Shared,
    table: &mut Locked,
    added: &[Column],
    watch: Watch,
) -> Result<()> {
    let id = table.id;
    table.feed.tally.figures.lock().is_ahead = true;
    loop {
        let width = shared.published.latest().table(id)?.rows.width();
        let (snapshot, rows) =
            shared.read_latest(Request::whole(id, Vec::from_iter(0..width)), watch)?;
        let widened = |batch: &ChangeBatch| {
            let nulls = added.iter().map(|column| new_null_array(&column.data_type, batch.len()));
            batch.with_columns(batch.columns().iter().cloned().chain(nulls).collect())
        };
        let rows = rows.iter().filter(|batch| !batch.is_empty()).map(widened).collect();
        let mut entry = snapshot.catalog.get(id)?.clone();
        entry.columns.extend(definitions(added.iter().cloned()));
        let title = entry.title();
        let effect = Effect::Widen { id, rows, changed_at: snapshot.changed_at.get(&id).copied() };
        match shared.alter(Alteration::on(&snapshot.catalog).put(id, entry).with(effect), watch) {
            Err(error) if error.is(Code::Stale) => watch()?,
            Err(error) => return Err(error),
            Ok(_) => {
                for Column { name, .. } in added {
                    shared
                        .environment
                        .counters
                        .inform(format_args!("{title} has gained the column \"{name}\""));
                }
                return rewind(shared, table);
            }
        }
    }
}
