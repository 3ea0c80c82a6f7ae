//! Aggregates whose state is one small cell for each group, in a typed column.
//!
//! State: groups. Work for one change: constant.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, ArrowPrimitiveType, AsArray, BinaryBuilder, PrimitiveArray,
    PrimitiveBuilder,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use serde::Serialize;
use serde::de::DeserializeOwned;
use viewmill_change::{ChangeBatch, Code, Error, Result, Slot, StateSize, warm};

use super::{Accumulator, Faults, Move, Run};
use crate::running::until_stopped;

/// What one group keeps. The default is that of a group with no values.
pub(super) trait Cell: Default + Clone + Serialize + DeserializeOwned + Send + Sync {
    type Value: Copy;

    /// The values to add, one for each of `changes`.
    fn values(changes: &ChangeBatch) -> impl std::ops::Deref<Target = [Self::Value]>;
    fn add(&mut self, value: Self::Value, diff: i64);
    fn merge(&mut self, other: Self);
    /// How many values there are.
    fn count(&self) -> i64;
    fn is_blank(&self) -> bool;
}

/// The first column, widened to `T`.
pub(super) fn widened<T: ArrowPrimitiveType>(changes: &ChangeBatch) -> ScalarBuffer<T::Native> {
    let column = &changes.columns()[0];
    match column.as_primitive_opt::<T>() {
        Some(values) => values.values().clone(),
        None => {
            let values = cast(column, &T::DATA_TYPE).expect("the argument's type was checked");
            values.as_primitive::<T>().values().clone()
        }
    }
}

/// An accumulator of cells `C`. `finish` makes a result from a cell that has values, and `empty`
/// is the result of one that has none.
pub(super) fn new<C: Cell + 'static, O: ArrowPrimitiveType>(
    result: DataType,
    empty: Option<O::Native>,
    finish: impl Fn(&C) -> Result<Option<O::Native>> + Send + Sync + 'static,
) -> Box<dyn Accumulator> {
    Box::new(Cells::<C, O, _> { cells: Vec::new(), result, empty, finish, output: PhantomData })
}

struct Cells<C, O: ArrowPrimitiveType, F> {
    cells: Vec<C>,
    result: DataType,
    empty: Option<O::Native>,
    finish: F,
    output: PhantomData<fn() -> O>,
}

impl<C, O, F> Cells<C, O, F>
where
    C: Cell,
    O: ArrowPrimitiveType,
    F: Fn(&C) -> Result<Option<O::Native>>,
{
    #[inline]
    fn result_of(&self, cell: &C) -> Result<Option<O::Native>> {
        match cell.count() {
            1.. => (self.finish)(cell),
            _ if cell.is_blank() => Ok(self.empty),
            _ => Err(Error::missing_row()),
        }
    }

    /// The result at each read of some runs of moves, each of which may start from a group's cell.
    fn slid<'a>(
        &self,
        rows: &ChangeBatch,
        runs: impl IntoIterator<Item = (Option<Slot>, &'a [Move])>,
        faults: &mut Faults,
    ) -> ArrayRef {
        let values = C::values(rows);
        let mut results = PrimitiveBuilder::<O>::with_capacity(rows.len());
        for (from, moves) in runs {
            let mut cell = from.map(|slot| self.cells[slot as usize].clone()).unwrap_or_default();
            for &step in until_stopped(moves) {
                match step {
                    Move::Enter(row) => cell.add(values[row as usize], 1),
                    Move::Leave(row) => cell.add(values[row as usize], -1),
                    Move::Read(_) => {
                        let result = self.result_of(&cell).unwrap_or_else(|error| {
                            faults.push((results.len(), error));
                            None
                        });
                        results.append_option(result);
                    }
                }
            }
        }
        self.typed(results.finish())
    }

    /// The results in the aggregate's own type.
    fn typed(&self, results: PrimitiveArray<O>) -> ArrayRef {
        match PrimitiveArray::<O>::is_compatible(&self.result) {
            true => Arc::new(results.with_data_type(self.result.clone())),
            false => cast(&results, &self.result).expect("a result narrows to its own type"),
        }
    }
}

impl<C, O, F> Accumulator for Cells<C, O, F>
where
    C: Cell,
    O: ArrowPrimitiveType,
    F: Fn(&C) -> Result<Option<O::Native>> + Send + Sync,
{
    fn grow(&mut self, slot_count: usize) {
        self.cells.resize(slot_count, C::default());
    }

    fn update(&mut self, slots: &[Slot], changes: &ChangeBatch) {
        let (values, cells) = (C::values(changes), &mut self.cells[..]);
        for ((&slot, &value), &diff) in slots.iter().zip(values.iter()).zip(changes.diffs()) {
            cells[slot as usize].add(value, diff);
        }
    }

    fn results(&mut self, slots: &[Slot], faults: &mut Faults) -> ArrayRef {
        warm(&self.cells, slots.iter().map(|&slot| slot as usize), |cell| cell.count() as u64);
        let mut known = vec![false; slots.len()];
        let result = |(position, &slot): (usize, &Slot)| {
            let result = self.result_of(&self.cells[slot as usize]).unwrap_or_else(|error| {
                faults.push((position, error));
                None
            });
            known[position] = result.is_some();
            result.unwrap_or_default()
        };
        let values = slots.iter().enumerate().map(result).collect();
        let known = NullBuffer::new(BooleanBuffer::collect_bool(known.len(), |at| known[at]));
        let results =
            PrimitiveArray::<O>::new(values, Some(known).filter(|known| known.null_count() > 0));
        self.typed(results)
    }

    fn slide(&self, rows: &ChangeBatch, moves: &[Move]) -> Result<ArrayRef> {
        let mut faults = Faults::new();
        let results = self.slid(rows, [(None, moves)], &mut faults);
        faults.into_iter().next().map_or(Ok(results), |(_, error)| Err(error))
    }

    fn can_run_on(&self) -> bool {
        true
    }

    fn slide_runs(
        &mut self,
        rows: &ChangeBatch,
        runs: &[Run],
        faults: &mut Faults,
    ) -> Result<ArrayRef> {
        Ok(self.slid(rows, runs.iter().map(|run| (run.from, &run.moves[..])), faults))
    }

    fn is_blank(&mut self, slot: Slot) -> bool {
        self.cells[slot as usize].is_blank()
    }

    fn save(&mut self, slots: &[Slot]) -> ArrayRef {
        let mut saved = BinaryBuilder::new();
        for &slot in slots {
            bincode::serialize_into(&mut saved, &self.cells[slot as usize]).expect("plain numbers");
            saved.append_value([]);
        }
        Arc::new(saved.finish())
    }

    fn merge(&mut self, slots: &[Slot], saved: &ArrayRef) -> Result<()> {
        for (&slot, bytes) in slots.iter().zip(saved.as_binary::<i32>()) {
            let cell = bincode::deserialize(bytes.unwrap_or_default()).map_err(|why| {
                Code::Internal.error(format!("unreadable aggregate state: {why}"))
            })?;
            self.cells[slot as usize].merge(cell);
        }
        Ok(())
    }

    fn size(&self) -> StateSize {
        StateSize::in_memory(0, size_of_val(&self.cells[..]))
    }
}
