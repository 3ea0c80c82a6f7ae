//! Window functions over only a *stretch* of a partition, which is some of its rows in a row.
//!
//! A stretch is evaluated as if it were a whole partition. Each row's *reach* says which rows its
//! results depend on, so they are right unless that touches an end at which the stretch was cut.
//!
//! A *running* call depends on all earlier rows, and goes on from their total. That is kept for each
//! whole partition. The caller takes a stretch's rows out of it first, so the stretch must run to the
//! partition's end.

use std::iter::repeat_n;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array, new_empty_array,
};
use arrow::datatypes::{DataType, Int64Type, SchemaRef, UInt32Type};
use viewmill_change::{ChangeBatch, Result, Slot, StateSize, convert, shared, types};
use viewmill_spill::Memory;

use super::compiled::{CompiledCall, Function, integers};
use super::layout::Layout;
use super::picking::Candidates;
use super::{Ranks, Windowing, sessions};
use crate::{Faults, Scalar};

/// The calls of a [`Windowing`], for rows in the shared layout.
pub struct LocalWindow {
    schema: SchemaRef,
    order: Vec<usize>,
    calls: Vec<CompiledCall>,
    /// The rows of each partition, if a call is running.
    totals: Option<Vec<i64>>,
}

/// The rows of one stretch among those of several, and the partition that it is of.
pub struct Stretch {
    pub rows: Range<usize>,
    pub slot: Slot,
}

pub struct Evaluated {
    /// A column for each call.
    pub results: Vec<ArrayRef>,
    pub reaches: Vec<Range<u32>>,
    /// The rows for which a call has no result.
    pub faults: Faults,
}

fn is_running(call: &CompiledCall) -> bool {
    match call.function {
        Function::Ranks(_) => true,
        Function::Aggregate(_) => call.frame.is_unbounded()[0],
        _ => false,
    }
}

fn is_local(call: &CompiledCall) -> bool {
    let [has_no_start, has_no_end] = call.frame.is_unbounded();
    match &call.function {
        Function::Ranks(kind) => *kind != Ranks::DenseRank,
        Function::Shift { .. } => call.call.args.len() == 1 || call.call.constant(1).is_some(),
        Function::Session { .. } => true,
        Function::End { last: true } => !has_no_end,
        Function::End { last: false } => !has_no_start && !has_no_end,
        Function::Aggregate(aggregator) if has_no_start => !has_no_end && aggregator.can_run_on(),
        // These two can fail, and would not say for which row.
        Function::Aggregate(_) if call.call.distinct => !has_no_end && call.call.name == "count",
        Function::Aggregate(aggregator) if call.call.result == types::INTERVAL => {
            !has_no_end && aggregator.can_run_on()
        }
        Function::Aggregate(_) => !has_no_end,
        _ => false,
    }
}

impl LocalWindow {
    /// For an input of `types`. It is None if a call needs its whole partition.
    pub fn new(windowing: &Windowing, types: &[DataType]) -> Result<Option<Self>> {
        let schema = Scalar::schema(&Vec::from_iter(types.iter().map(shared::data_type)));
        let windowing = windowing.shared()?;
        let calls = windowing.calls.iter().map(|call| CompiledCall::new(call, &windowing, &schema));
        let calls = calls.collect::<Result<Vec<_>>>()?;
        if windowing.bound.is_some() || windowing.order.is_empty() || !calls.iter().all(is_local) {
            return Ok(None);
        }
        let order = windowing.order.iter().map(|key| key.column).collect();
        let totals = calls.iter().any(is_running).then(Vec::new);
        Ok(Some(Self { schema, order, calls, totals }))
    }

    pub fn is_running(&self) -> bool {
        self.totals.is_some()
    }

    /// Makes room for partitions below `slot_count`.
    pub fn grow(&mut self, slot_count: usize) {
        self.totals.iter_mut().for_each(|totals| totals.resize(slot_count, 0));
        for call in self.calls.iter_mut().filter(|call| is_running(call)) {
            if let Function::Aggregate(aggregator) = &mut call.function {
                aggregator.grow(slot_count);
            }
        }
    }

    /// Adds `changes` to the totals of the partitions in `slots`.
    pub fn count(&mut self, slots: &[Slot], changes: &ChangeBatch) -> Result<()> {
        let Some(totals) = &mut self.totals else { return Ok(()) };
        for (slot, diff) in slots.iter().zip(changes.diffs()) {
            totals[*slot as usize] += diff;
        }
        let rows = changes.rows(&self.schema)?;
        for call in self.calls.iter_mut().filter(|call| is_running(call)) {
            let inputs = changes.with_columns(call.inputs(&rows)?);
            if let Function::Aggregate(aggregator) = &mut call.function {
                aggregator.update(slots, &inputs);
            }
        }
        Ok(())
    }

    /// The `rows` are those of all `stretches`, one after the other.
    pub fn evaluate(&mut self, rows: &ChangeBatch, stretches: &[Stretch]) -> Result<Evaluated> {
        if rows.is_empty() {
            let results =
                self.calls.iter().map(|each| new_empty_array(&each.call.result)).collect();
            return Ok(Evaluated { results, reaches: Vec::new(), faults: Faults::new() });
        }
        let rows = rows.rows(&self.schema)?;
        let numbers = stretches.iter().zip(0..).flat_map(|(it, at)| repeat_n(at, it.rows.len()));
        let numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(numbers));
        let order = Vec::from_iter(self.order.iter().map(|&at| rows.column(at).clone()));
        let layout = Layout::new(&[numbers], &order, rows.num_rows())?;

        let mut reaches = Vec::from_iter((0..rows.num_rows() as u32).map(|row| row..row + 1));
        let (mut results, mut faults) = (Vec::new(), Faults::new());
        for call in &mut self.calls {
            let frames = frames(call, &rows, &layout)?;
            let is_running = is_running(call);
            let inputs = ChangeBatch::each_once(call.inputs(&rows)?, rows.num_rows());
            let values = match (&mut call.function, &self.totals) {
                (Function::Aggregate(aggregator), _) => aggregator.over_stretches(
                    &inputs,
                    &frames,
                    stretches,
                    is_running,
                    &mut faults,
                )?,
                (Function::Ranks(_), Some(totals)) => {
                    let ranks = call.evaluate(&rows, &layout)?;
                    let earlier = |it: &Stretch| repeat_n(totals[it.slot as usize], it.rows.len());
                    let own = ranks.as_primitive::<Int64Type>().values().iter();
                    let ranks = own.zip(stretches.iter().flat_map(earlier)).map(|(a, b)| a + b);
                    Arc::new(Int64Array::from_iter_values(ranks))
                }
                _ => call.evaluate(&rows, &layout)?,
            };
            results.push(convert(&values, &call.call.result)?);
            // The total stands for the rows before a running frame's end.
            let is_totalled = is_running && matches!(call.function, Function::Aggregate(_));
            for (reach, frame) in reaches.iter_mut().zip(frames) {
                let start = if is_totalled { frame.end } else { frame.start };
                *reach = reach.start.min(start)..reach.end.max(frame.end);
            }
        }
        Ok(Evaluated { results, reaches, faults })
    }

    /// Moves the values that totals keep to disk if they take at least `least` bytes.
    pub fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        let mut has_moved = false;
        for call in &mut self.calls {
            if let Function::Aggregate(aggregator) = &mut call.function {
                has_moved |= aggregator.spill(memory, least)?;
            }
        }
        Ok(has_moved)
    }

    /// What the totals take.
    pub fn size(&self) -> StateSize {
        let mut size = StateSize::in_memory(0, self.totals.as_deref().map_or(0, size_of_val));
        for call in &self.calls {
            if let Function::Aggregate(aggregator) = &call.function {
                size = size + StateSize { rows: 0, ..aggregator.size() };
            }
        }
        size
    }
}

/// For each row, the rows that the call looks at.
fn frames(call: &CompiledCall, rows: &RecordBatch, layout: &Layout) -> Result<Vec<Range<u32>>> {
    let partitions = || layout.partitions.iter().flat_map(|rows| repeat_n(rows, rows.len()));
    let candidates = |inputs: &[ArrayRef]| {
        let present = inputs[0].logical_nulls().filter(|_| call.call.ignore_nulls);
        Candidates::places(present, rows.num_rows())
    };
    Ok(match call.function {
        Function::Ranks(_) => {
            let peers = layout.peers()?.flat_map(|(_, groups)| groups);
            peers.flat_map(|it| repeat_n(it.start as u32..it.end as u32, it.len())).collect()
        }
        Function::Session { column, gap, .. } => {
            sessions::of_rows(rows.column(column), gap, layout)
        }
        Function::Shift { forward } => {
            let inputs = call.inputs(rows)?;
            let offsets = inputs.get(1).map(integers).transpose()?;
            let found = candidates(&inputs).shifted(forward, offsets.as_ref(), None, layout)?;
            let looks_ahead = forward == (call.call.constant(1).unwrap_or(1) > 0);
            // With no row found, it has looked as far as the stretch goes.
            let frame = |(found, rows): (Option<u32>, &Range<usize>)| {
                let row =
                    found.unwrap_or(if looks_ahead { rows.end - 1 } else { rows.start } as u32);
                row..row + 1
            };
            found.as_primitive::<UInt32Type>().iter().zip(partitions()).map(frame).collect()
        }
        Function::End { last: true } => {
            let frames = call.frame.ranges(rows.columns(), layout)?;
            let found = candidates(&call.inputs(rows)?).ends(true, &frames)?;
            let found = found.as_primitive::<UInt32Type>().iter();
            found
                .zip(frames)
                .map(|(found, frame)| found.unwrap_or(frame.start)..frame.end)
                .collect()
        }
        _ => call.frame.ranges(rows.columns(), layout)?,
    })
}
