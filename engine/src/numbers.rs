//! The counters of `SERIAL` and identity columns. A number is given once, whatever becomes of its
//! transaction. Each commit logs its tables' counters, so none that is stored is given again.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use viewmill_change::{RelationId, Result};
use viewmill_ingest::Marks;

use crate::commands::Inspection;
use crate::interrupt::Watch;
use crate::shared::Shared;

/// How many numbers each table's column has given, if it has been asked for one in this run.
pub(crate) type Counters = Mutex<BTreeMap<(RelationId, usize), i64>>;

/// A table with no connector has its counters where another has its source's position.
fn mark_name(column: usize) -> String {
    format!("numbers of column {column}")
}

/// Takes `count` numbers of a column, and says how many were taken before them.
pub(crate) fn take(
    shared: &Shared,
    (table, column): (RelationId, usize),
    count: usize,
    watch: Watch,
) -> Result<i64> {
    let mut logged = 0;
    if !shared.numbers.lock().contains_key(&(table, column)) {
        let marks = shared.coordinator.inspect(watch, |reply| Inspection::Marks(table, reply))?;
        let bytes = marks.get(&mark_name(column)).and_then(|mark| mark.as_slice().try_into().ok());
        logged = bytes.map_or(0, i64::from_le_bytes);
    }
    let mut counters = shared.numbers.lock();
    let taken = counters.entry((table, column)).or_insert(logged);
    Ok(std::mem::replace(taken, taken.saturating_add(count as i64)))
}

/// What a commit to `table` is to log of its counters.
pub(crate) fn marks(shared: &Shared, table: RelationId) -> Marks {
    let counters = shared.numbers.lock();
    let own = counters.range((table, 0)..=(table, usize::MAX));
    own.map(|((_, column), taken)| (mark_name(*column), taken.to_le_bytes().to_vec().into()))
        .collect()
}

/// The marks of a table whose counters move, each from the first place of a pair to the second.
pub(crate) fn moved(
    shared: &Shared,
    table: RelationId,
    moves: &[(usize, usize)],
    watch: Watch,
) -> Result<Marks> {
    let mark = |&(from, to): &(usize, usize)| {
        Ok((mark_name(to), take(shared, (table, from), 0, watch)?.to_le_bytes().to_vec().into()))
    };
    moves.iter().map(mark).collect()
}

/// Has the table's counters be read from its marks again.
pub(crate) fn forget(shared: &Shared, table: RelationId) {
    shared.numbers.lock().retain(|(other, _), _| *other != table);
}
