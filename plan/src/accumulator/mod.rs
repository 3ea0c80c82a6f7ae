//! Aggregates over many groups at once, under insertions and retractions.
//!
//! A group is a slot. An accumulator's results depend only on the rows that a group now has, never
//! on their order or history. That is what lets an operator work out the row it once emitted.

mod bits;
mod cells;
mod distinct;
mod exact;
mod followed;
mod frequencies;
mod joining;
mod ordered;
mod percentile;
mod regression;
pub(crate) mod sketches;
mod slide;
mod sums;
mod variance;

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use viewmill_change::{BATCH_BYTES, ChangeBatch, Error, Result, Slot, StateSize};
use viewmill_spill::Memory;

use crate::ranking::Reading;
use crate::{Aggregate, Call, Stretch};
pub(crate) use joining::{Joined, as_bytes};
pub use ordered::MAX_ARRAY_ELEMENTS;
use slide::Run;
pub(crate) use slide::{Move, moves, numbered, passing};

/// The groups that have no result, by position among those asked for, each with the cause.
pub type Faults = Vec<(usize, Error)>;

/// The state of one aggregate for every group. It is only given slots below its last `grow`.
trait Accumulator: Send + Sync {
    fn grow(&mut self, slot_count: usize);
    fn update(&mut self, slots: &[Slot], changes: &ChangeBatch);
    fn results(&mut self, slots: &[Slot], faults: &mut Faults) -> ArrayRef;
    /// Whether the slot is as if it had never seen a row, so that another group may have it.
    fn is_blank(&mut self, slot: Slot) -> bool;
    /// The state, as one value for each of `slots`.
    fn save(&mut self, slots: &[Slot]) -> ArrayRef;

    /// Gives `visit` the state of all groups in the form of `save`, a batch at a time. A group may
    /// come several times, and its states add up. Only one that keeps values is asked.
    fn dump(&self, _visit: &mut dyn FnMut(&[Slot], ArrayRef)) {
        unreachable!("a cell of a fixed size is saved whole")
    }

    /// Moves values to disk if they take at least `least` bytes, and says whether it did.
    fn spill(&mut self, _memory: &Memory, _least: usize) -> Result<bool> {
        Ok(false)
    }

    /// Brings back from disk what `summary` cannot read there.
    fn prepare_summaries(&mut self) -> Result<()> {
        Ok(())
    }

    /// Whether it has much room that is no longer used.
    fn is_sparse(&self) -> bool {
        false
    }

    /// At least what `add_bytes` adds for any one group. A cell of a fixed size counts for nothing.
    fn widest(&self, _reading: Reading) -> usize {
        0
    }

    /// Adds about the bytes that reading each of `slots` would give to its place in `totals`.
    fn add_bytes(&mut self, _slots: &[Slot], _reading: Reading, _totals: &mut [usize]) {}

    /// As `save`, with only enough for a result of `limit` values.
    fn summary(&mut self, slots: &[Slot], _limit: usize) -> ArrayRef {
        self.save(slots)
    }

    /// The results of the opposite order, or with no `faults` its summary. Only MIN and MAX are asked.
    fn far_end(&mut self, _slots: &[Slot], _faults: Option<&mut Faults>) -> ArrayRef {
        unreachable!("only a ranking has a far end")
    }

    /// Adds what `save` gave.
    fn merge(&mut self, slots: &[Slot], saved: &ArrayRef) -> Result<()>;
    fn size(&self) -> StateSize;
    /// The result at each read, as `rows` enter and leave a group of their own.
    fn slide(&self, rows: &ChangeBatch, moves: &[Move]) -> Result<ArrayRef>;

    /// Whether [`Self::slide_runs`] can start from a group.
    fn can_run_on(&self) -> bool {
        false
    }

    /// As `slide`, through several runs of moves. Each starts with no rows, or from the state of a
    /// group, and then no row leaves. A read that has no result gives NULL and a fault.
    fn slide_runs(&mut self, rows: &ChangeBatch, runs: &[Run], _: &mut Faults) -> Result<ArrayRef> {
        self.slide(rows, &slide::joined(runs))
    }
}

/// An aggregate call: it picks the rows and columns that count, and accumulates them.
pub struct Aggregator {
    accumulator: Box<dyn Accumulator>,
    /// The input columns that the accumulator takes.
    columns: Vec<usize>,
    /// A row with NULL in one of these columns is left out.
    needed: Vec<usize>,
    filter: Option<usize>,
    small: bool,
}

impl Aggregator {
    /// For an input of `types`. With `append_only`, no diff may be negative, and less is kept.
    pub fn new(call: &Call, types: &[DataType], append_only: bool) -> Result<Self> {
        use Aggregate::*;
        let arg_types: Vec<DataType> = call.args.iter().map(|&arg| types[arg].clone()).collect();
        let result = call.aggregate.result_type(arg_types.first())?;
        let needed = match call.aggregate {
            Array { ignore_nulls: false, .. }
            | End { ignore_nulls: false, .. }
            | TopCount { .. } => Vec::new(),
            MinBy | MaxBy => call.args[1..].to_vec(),
            _ => call.args.clone(),
        };
        let plain: Box<dyn Accumulator> = match call.aggregate {
            Count => sums::count(),
            CountIf | BoolAnd | BoolOr => sums::truths(&call.aggregate, result),
            Sum | Avg => sums::total(call.aggregate == Avg, &arg_types[0], result),
            Variance { sample, root } => variance::new(sample, root, &arg_types[0]),
            Regression(statistic) => regression::new(statistic),
            BitAnd | BitOr | BitXor => bits::new(&call.aggregate, result, append_only),
            Hll { .. } | Quantiles { .. } if append_only && !call.distinct => {
                Box::new(sketches::Sketches::new(&call.aggregate, &arg_types[0]))
            }
            Hll { .. }
            | Quantiles { .. }
            | Min
            | Max
            | MinBy
            | MaxBy
            | Mode
            | TopCount { .. }
            | End { .. }
            | Array { .. }
            | String { .. }
            | Percentile { .. } => {
                let ordered = ordered::Ordered::new(call, types, append_only)?;
                let (columns, small) = (ordered.input_columns(), ordered.is_bounded());
                let accumulator = Box::new(ordered);
                return Ok(Self { accumulator, columns, needed, filter: call.filter, small });
            }
        };
        let accumulator = match call.distinct {
            true => Box::new(distinct::Distinct::new(&arg_types, plain)?),
            false => plain,
        };
        let columns = call.args.clone();
        Ok(Self { accumulator, columns, needed, filter: call.filter, small: !call.distinct })
    }

    /// Whether a group's state stays small however many rows it has.
    pub fn is_small(&self) -> bool {
        self.small
    }

    /// Makes room for slots below `slot_count`.
    pub fn grow(&mut self, slot_count: usize) {
        self.accumulator.grow(slot_count);
    }

    /// The rows that pass the filter and have the values that are needed. `None` is all of them.
    fn counted(&self, changes: &ChangeBatch) -> Option<NullBuffer> {
        let mut keep = self.filter.map(|filter| passing(changes.columns()[filter].as_boolean()));
        for &column in &self.needed {
            let present = changes.columns()[column].logical_nulls();
            keep = NullBuffer::union(keep.as_ref(), present.as_ref());
        }
        keep.filter(|keep| keep.null_count() > 0)
    }

    /// The aggregate of each frame of `rows`. Neither end of a frame is before that of the last one.
    pub(crate) fn over_frames(
        &self,
        rows: &ChangeBatch,
        frames: &[Range<u32>],
    ) -> Result<ArrayRef> {
        let moves = moves(frames, self.counted(rows).as_ref());
        let results = self.accumulator.slide(&rows.project(&self.columns), &moves)?;
        // Work that was stopped has left results out.
        crate::check_watch()?;
        if results.len() == frames.len() {
            return Ok(results);
        }
        Ok(take(&results, &UInt32Array::from(slide::reads(&moves)), None)?)
    }

    /// Whether a running frame can go on from what it keeps of a group.
    pub(crate) fn can_run_on(&self) -> bool {
        self.accumulator.can_run_on()
    }

    /// As [`Self::over_frames`], with a fault for each row that has no result. With `runs_on`, the
    /// frames of a stretch also hold the rows of its partition's group.
    pub(crate) fn over_stretches(
        &mut self,
        rows: &ChangeBatch,
        frames: &[Range<u32>],
        stretches: &[Stretch],
        runs_on: bool,
        faults: &mut Faults,
    ) -> Result<ArrayRef> {
        let counted = self.counted(rows);
        let run = |stretch: &Stretch| Run {
            from: runs_on.then_some(stretch.slot),
            moves: moves(&frames[stretch.rows.clone()], counted.as_ref()),
        };
        let runs = Vec::from_iter(stretches.iter().map(run));
        let mut failed = Faults::new();
        let results =
            self.accumulator.slide_runs(&rows.project(&self.columns), &runs, &mut failed)?;
        let reads = slide::reads(runs.iter().flat_map(|run| &run.moves));
        for (read, error) in failed {
            let first = reads.partition_point(|other| (*other as usize) < read);
            let rows = (first..reads.len()).take_while(|row| reads[*row] as usize == read);
            faults.extend(rows.map(|row| (row, error.clone())));
        }
        Ok(take(&results, &UInt32Array::from(reads), None)?)
    }

    /// Applies each change to the group in its place in `slots`.
    pub fn update(&mut self, slots: &[Slot], changes: &ChangeBatch) {
        let keep = self.counted(changes);
        let changes = changes.project(&self.columns);
        match keep {
            None => self.accumulator.update(slots, &changes),
            Some(keep) => {
                let slots: Vec<Slot> = keep.valid_indices().map(|row| slots[row]).collect();
                let changes = changes.filter(&BooleanArray::new(keep.into_inner(), None));
                self.accumulator.update(&slots, &changes);
            }
        }
    }

    /// The aggregate of each of `slots`. A group that has none gets NULL and a fault.
    pub fn results(&mut self, slots: &[Slot], faults: &mut Faults) -> ArrayRef {
        self.accumulator.results(slots, faults)
    }

    /// Whether the state of `call` also holds the results of `other`, as its [`Self::far_end`].
    pub fn serves(call: &Call, other: &Call, types: &[DataType], append_only: bool) -> bool {
        use Aggregate::{Max, Min};
        matches!((&call.aggregate, &other.aggregate), (Min, Max) | (Max, Min))
            && (&call.args, call.filter, call.distinct) == (&other.args, other.filter, other.distinct)
            && !append_only
            // Equal intervals or JSON, and the NULLs inside values, have an order that does not turn with theirs.
            && !viewmill_change::types::has_telling_forms(&types[call.args[0]])
            && !types[call.args[0]].is_nested()
    }

    /// MAX from the state of MIN, or the reverse. With no `faults`, its [`Self::summary`].
    pub fn far_end(&mut self, slots: &[Slot], faults: Option<&mut Faults>) -> ArrayRef {
        self.accumulator.far_end(slots, faults)
    }

    /// Whether the slot is as if it had never seen a row.
    pub fn is_blank(&mut self, slot: Slot) -> bool {
        self.accumulator.is_blank(slot)
    }

    /// The state, as one value for each of `slots`. It holds no hash and no `arrow-row` bytes.
    pub fn save(&mut self, slots: &[Slot]) -> ArrayRef {
        self.accumulator.save(slots)
    }

    /// Whether [`Self::save`] can give any one group in one batch. If not, [`Self::dump`] is the way.
    pub fn saves_whole(&self) -> bool {
        self.small && self.widest(Reading::State(usize::MAX)) <= BATCH_BYTES
    }

    /// Gives `visit` the state of all groups in the form of [`Self::save`], a batch at a time. A
    /// group may come several times, and its states add up.
    pub fn dump(&self, visit: &mut dyn FnMut(&[Slot], ArrayRef)) {
        self.accumulator.dump(visit);
    }

    /// Moves values to disk if they take at least `least` bytes, and says whether it did.
    pub fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        self.accumulator.spill(memory, least)
    }

    /// Must come before [`Self::summary`], if it may have spilled.
    pub fn prepare_summaries(&mut self) -> Result<()> {
        self.accumulator.prepare_summaries()
    }

    /// Whether it has much room that is no longer used.
    pub fn is_sparse(&self) -> bool {
        self.accumulator.is_sparse()
    }

    /// At least what [`Self::add_bytes`] adds for any one group.
    pub fn widest(&self, reading: Reading) -> usize {
        self.accumulator.widest(reading)
    }

    /// Adds about the bytes that reading each of `slots` would give to its place in `totals`. A
    /// group that gives more than goes in one batch must be read by itself.
    pub fn add_bytes(&mut self, slots: &[Slot], reading: Reading, totals: &mut [usize]) {
        self.accumulator.add_bytes(slots, reading, totals);
    }

    /// As [`Self::save`], with only enough for a result of `limit` values.
    pub fn summary(&mut self, slots: &[Slot], limit: usize) -> ArrayRef {
        self.accumulator.summary(slots, limit)
    }

    /// Adds saved state to the groups in `slots`.
    pub fn merge(&mut self, slots: &[Slot], saved: &ArrayRef) -> Result<()> {
        self.accumulator.merge(slots, saved)
    }

    /// The values kept beyond one cell for each group, and all the bytes.
    pub fn size(&self) -> StateSize {
        self.accumulator.size()
    }
}
