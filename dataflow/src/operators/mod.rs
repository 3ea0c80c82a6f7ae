//! The operators, as plain structs that know nothing of timely. Each file's header gives the
//! operator's state and its work for one change.

mod aggregate;
mod combine;
mod groups;
mod inner_join;
mod join;
mod map;
mod pairs;
mod stored_rows;
mod timed;
mod window;

use viewmill_change::{ChangeBatch, ErrorCounts, KeyTable, Result, Slot};
use viewmill_plan::{GroupPart, StateSize};

pub(crate) use aggregate::Aggregate;
pub(crate) use combine::Combine;
pub(crate) use inner_join::InnerJoin;
pub(crate) use join::Join;
pub(crate) use map::Map;
pub(crate) use stored_rows::StoredRows;
pub(crate) use timed::Timed;
pub(crate) use window::Window;

/// What an operator emits: changes to its rows, and changes to its errors.
#[derive(Default)]
pub(crate) struct Output {
    /// Each with the port of the next operator that it is for.
    pub batches: Vec<(u8, ChangeBatch)>,
    pub errors: ErrorCounts,
}

impl Output {
    pub fn emit(&mut self, batch: ChangeBatch) {
        if !batch.is_empty() {
            self.batches.push((0, batch));
        }
    }

    pub fn into_batches(self) -> Vec<ChangeBatch> {
        self.batches.into_iter().map(|(_, batch)| batch).collect()
    }
}

/// An operator that sees one epoch at a time. A bad row is an error in its output; an error that
/// it returns stops the workers.
pub(crate) trait Operator {
    fn receive(&mut self, port: u8, batch: ChangeBatch, out: &mut Output) -> Result<()>;

    /// Ends an epoch in which it received something.
    fn finish(&mut self, _out: &mut Output) -> Result<()> {
        Ok(())
    }
}

/// An operator that keeps state from one epoch to the next.
pub(crate) trait Stateful: Operator {
    /// All state, in numbered parts whose first columns are the operator's keys.
    fn save(&mut self) -> Vec<(u8, ChangeBatch)>;
    /// Takes back some of what `save` gave, and emits nothing.
    fn load(&mut self, part: u8, rows: &ChangeBatch) -> Result<()>;
    fn measure(&self) -> StateSize;

    /// The next time at which it has something to emit, with no input.
    fn deadline(&mut self) -> Option<i64> {
        None
    }

    /// Some parts of each group, or of those with some keys. Only an aggregate is asked.
    fn groups(&mut self, _keys: Option<&ChangeBatch>, _parts: &[GroupPart]) -> Vec<ChangeBatch> {
        unreachable!("only an aggregate has groups")
    }

    /// The sum of all that it has emitted, or the part with some keys. Only an operator that ends
    /// a view is asked.
    fn rows(&mut self, _keys: Option<&ChangeBatch>) -> Result<Vec<ChangeBatch>> {
        unreachable!("a view's rows are stored after an operator that cannot give them")
    }
}

/// The slots of those of `keys` that are in `table`, each once, or with none given every slot.
fn wanted_slots(table: &KeyTable, keys: Option<&ChangeBatch>) -> Vec<Slot> {
    let Some(keys) = keys else {
        return table.slots();
    };
    let mut slots: Vec<Slot> =
        table.find(keys.columns(), keys.len()).into_iter().flatten().collect();
    slots.sort_unstable();
    slots.dedup();
    slots
}
