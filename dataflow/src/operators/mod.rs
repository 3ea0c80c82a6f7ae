//! The operators, as plain structs that know nothing of timely. Each file's header gives the
//! operator's state and its work for one change.

mod aggregate;
mod arrivals;
mod as_of;
mod band;
mod closed;
mod combine;
mod groups;
mod hop;
mod index;
mod join;
mod key_counts;
mod map;
mod output;
mod pairs;
mod partitions;
mod schedule;
mod sequence;
mod side;
mod sides;
mod stored_rows;
mod stretches;
mod tested_join;
mod timed;
mod window;
mod window_calls;

use std::cell::RefCell;
use std::rc::Rc;

use arrow::array::{ArrayRef, AsArray, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use viewmill_change::event_time::rows_from;
use viewmill_change::{ChangeBatch, KeyTable, Result, Slot, StateSize, consolidate};
use viewmill_plan::{GroupPart, Step};
use viewmill_spill::Memory;

use crate::command::Form;

pub(crate) use aggregate::Aggregate;
pub(crate) use as_of::AsOf;
pub(crate) use closed::Closed;
pub(crate) use combine::Combine;
pub(crate) use hop::spread;
pub(crate) use index::{Index, IndexReader};
pub(crate) use join::Join;
pub(crate) use map::Map;
pub(crate) use output::Output;
pub(crate) use schedule::{TICK, tick};
pub(crate) use sequence::Sequence;
pub(crate) use stored_rows::StoredRows;
pub(crate) use tested_join::TestedJoin;
pub(crate) use timed::Timed;
pub(crate) use window::Window;

/// An operator that sees one round at a time. A bad row is an error in its output; an error that it
/// returns is its view's failure.
///
/// Once its output [is stopped](Output::is_stopped) it may return early, and is then given nothing
/// more. If it holds its view's rows, it must still be able to tell [`Stateful::rows_before`].
pub(crate) trait Operator {
    fn receive(&mut self, port: u8, batch: ChangeBatch, out: &mut Output) -> Result<()>;

    /// Ends a round in which it received something.
    fn finish(&mut self, _out: &mut Output) -> Result<()> {
        Ok(())
    }

    /// Whether `finish` has paused because its output was full, and must be called again.
    fn has_more(&self) -> bool {
        false
    }
}

pub(crate) type Shared<T> = Rc<RefCell<T>>;

/// Is given rows a batch at a time.
pub(crate) type Visit<'a> = &'a mut dyn FnMut(ChangeBatch);

/// Says that the rows of a part of some state whose `column` is before a `time` have expired.
#[derive(Clone, Copy)]
pub(crate) struct Cutoff {
    pub part: u8,
    pub column: usize,
    pub time: i64,
}

/// Those `rows` of a `part` that have not expired.
pub(crate) fn unexpired(rows: ChangeBatch, part: u8, cutoffs: &[Cutoff]) -> ChangeBatch {
    let own = cutoffs.iter().filter(|cutoff| cutoff.part == part);
    own.fold(rows, |rows, cutoff| rows_from(&rows, cutoff.column, cutoff.time))
}

/// An operator that keeps state from one epoch to the next.
pub(crate) trait Stateful: Operator {
    /// All state, in numbered parts whose first columns are the operator's keys.
    /// A row may come several times, and then adds up.
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch));
    /// As `save`, without what has expired.
    fn save_open(&mut self, cutoffs: &[Cutoff], visit: &mut dyn FnMut(u8, ChangeBatch)) {
        self.save(&mut |part, rows| visit(part, unexpired(rows, part, cutoffs)));
    }

    /// Takes back some of what `save` gave, and emits nothing.
    fn load(&mut self, part: u8, rows: &ChangeBatch) -> Result<()>;
    fn measure(&self) -> StateSize;

    /// Takes again some input that it had after a `save`, in any order, and emits nothing.
    fn replay(&mut self, port: u8, rows: ChangeBatch) -> Result<()>;

    /// What the input at `port` is stored as, unless it is no part of the state.
    fn form_of(&self, _port: u8) -> Option<Form> {
        Some(Form::Changes)
    }

    /// How many rows of input may be stored in the place of a state of this `size`. Storing input
    /// holds up no epoch, but a restart has to replay it.
    fn allowed_input(&self, size: StateSize) -> usize {
        4 * size.rows
    }

    /// Moves to disk each part of its state that takes at least `least` bytes, and says whether there
    /// was one. It is called between rounds. After an error, what it has not moved is still in memory.
    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool>;

    /// Whether a new operator that loaded its state would take far less memory.
    fn is_sparse(&self) -> bool {
        false
    }

    /// The next time at which it has something to emit, with no input.
    fn deadline(&mut self) -> Option<i64> {
        None
    }

    /// A way into its rows for a join, whose side these `steps` make of them.
    fn reader(&mut self, _steps: &[Step]) -> Result<IndexReader> {
        unreachable!("only an index has readers")
    }

    /// Has a side's rows be those of an index from now on.
    fn read_index(&mut self, _side: usize, _reader: IndexReader) {
        unreachable!("only a join reads an index")
    }

    /// Says whether its input is the rows that its relations had when its view's build began.
    fn set_filling(&mut self, _is_filling: bool) {}

    /// Some parts of each group, or of those with some keys. Only an aggregate is asked.
    fn groups(
        &mut self,
        _keys: Option<&ChangeBatch>,
        _parts: &[GroupPart],
        _visit: Visit,
    ) -> Result<()> {
        unreachable!("only an aggregate has groups")
    }

    /// The sum of all that it has emitted, or the part with some keys. Only an operator that ends
    /// a view is asked.
    fn rows(&mut self, _keys: Option<&ChangeBatch>, _visit: Visit) -> Result<()> {
        unreachable!("a view's rows are stored after an operator that cannot give them")
    }

    /// The sum of all that it emitted before the changes that it has `emitted` last. It is asked
    /// once, of an operator that ends a failed view, and perhaps in the middle of a round.
    fn rows_before(&mut self, _emitted: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        unreachable!("a view's rows are stored after an operator that cannot give them")
    }
}

/// `rows` less `changes`.
fn difference(mut rows: Vec<ChangeBatch>, changes: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
    if changes.is_empty() {
        return Ok(rows);
    }
    rows.extend(changes.iter().map(ChangeBatch::negated));
    consolidate(&rows)
}

/// The slots of those of `keys` that are in `table`, each once, or with none given every slot.
fn wanted_slots(table: &KeyTable, keys: Option<&ChangeBatch>) -> Vec<Slot> {
    let Some(keys) = keys else {
        return table.slots();
    };
    each_once(table.find(keys.columns(), keys.len()).into_iter().flatten().collect())
}

fn each_once(mut slots: Vec<Slot>) -> Vec<Slot> {
    slots.sort_unstable();
    slots.dedup();
    slots
}

/// The rows in which two columns have different values.
fn differs(old: &ArrayRef, new: &ArrayRef) -> Result<BooleanBuffer> {
    if !old.data_type().is_nested() {
        return Ok(cmp::distinct(old, new)?.values().clone());
    }
    let compare = make_comparator(old, new, Default::default())?;
    // Most arrays that change, change in length.
    let lengths = old.as_list_opt::<i32>().zip(new.as_list_opt::<i32>());
    Ok(BooleanBuffer::collect_bool(old.len(), |row| {
        lengths.is_some_and(|(old, new)| old.value_length(row) != new.value_length(row))
            || compare(row, row).is_ne()
    }))
}
