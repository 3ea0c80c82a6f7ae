//! Aggregates that keep a sketch of bounded size, over rows that are never retracted.
//!
//! A sketch's bytes depend only on the values that it has been given, and not on their order or on how
//! it was merged. An aggregate needs that to retract a result that it gave before a restart.
//!
//! State: one sketch for each group. Work for one change: constant, and a sketch once an epoch.

pub(crate) mod distinct;
mod quantiles;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, Int64Array};
use arrow::datatypes::{DataType, Float64Type};
use viewmill_change::{ChangeBatch, Code, Result, Slot, StateSize, convert};

use self::distinct::DistinctCount;
use self::quantiles::Quantiles;
use super::{Accumulator, Faults, Move};
use crate::Aggregate;
use crate::ranking::Reading;

pub(super) struct Sketches {
    aggregate: Aggregate,
    value_type: DataType,
    /// Only one of the two is used.
    counts: Vec<DistinctCount>,
    quantiles: Vec<Quantiles>,
}

impl Sketches {
    pub fn new(aggregate: &Aggregate, value_type: &DataType) -> Self {
        let (aggregate, value_type) = (aggregate.clone(), value_type.clone());
        Self { aggregate, value_type, counts: Vec::new(), quantiles: Vec::new() }
    }

    fn is_of_quantiles(&self) -> bool {
        matches!(self.aggregate, Aggregate::Quantiles { .. })
    }

    fn bytes(&self, slot: usize) -> usize {
        if self.is_of_quantiles() { self.quantiles[slot].size() } else { self.counts[slot].size() }
    }

    fn merge_counts(&mut self, slots: &[Slot], sketches: &ArrayRef) {
        let sketches = convert(sketches, &DataType::Binary).expect("sketches are bytes");
        for (&slot, sketch) in slots.iter().zip(sketches.as_binary::<i32>()) {
            sketch.into_iter().for_each(|sketch| self.counts[slot as usize].merge(sketch));
        }
    }
}

impl Accumulator for Sketches {
    fn grow(&mut self, slot_count: usize) {
        if self.is_of_quantiles() {
            self.quantiles.resize_with(slot_count, Quantiles::default);
        } else {
            self.counts.resize_with(slot_count, DistinctCount::default);
        }
    }

    fn update(&mut self, slots: &[Slot], changes: &ChangeBatch) {
        let values = &changes.columns()[0];
        match self.aggregate {
            Aggregate::Hll { precision: Some(precision), .. } => {
                distinct::add_all(&mut self.counts, slots, values, precision)
            }
            Aggregate::Hll { precision: None, .. } => self.merge_counts(slots, values),
            _ => {
                let values =
                    convert(values, &DataType::Float64).expect("every number has a nearest float");
                let values = values.as_primitive::<Float64Type>().values();
                for ((&slot, value), diff) in slots.iter().zip(values).zip(changes.diffs()) {
                    self.quantiles[slot as usize].add(*value, diff.unsigned_abs());
                }
            }
        }
    }

    fn results(&mut self, slots: &[Slot], faults: &mut Faults) -> ArrayRef {
        let gives_sketch = match self.aggregate {
            Aggregate::Hll { gives_sketch, .. } => gives_sketch,
            Aggregate::Quantiles { parts } => {
                let sketches = slots.iter().map(|&slot| &self.quantiles[slot as usize]);
                return quantiles::results(sketches, parts, &self.value_type);
            }
            _ => unreachable!("no other aggregate is a sketch"),
        };
        let counts = slots.iter().map(|&slot| &self.counts[slot as usize]);
        let spoilt = counts.clone().enumerate().filter(|(_, count)| count.is_spoilt());
        faults.extend(spoilt.map(|(position, _)| (position, distinct::no_sketch())));
        match gives_sketch {
            true => Arc::new(BinaryArray::from_iter(counts.map(DistinctCount::bytes))),
            false => Arc::new(Int64Array::from_iter_values(counts.map(DistinctCount::estimate))),
        }
    }

    fn is_blank(&mut self, slot: Slot) -> bool {
        self.bytes(slot as usize) == 0
    }

    fn save(&mut self, slots: &[Slot]) -> ArrayRef {
        let bytes = |&slot: &Slot| match self.is_of_quantiles() {
            true => Some(self.quantiles[slot as usize].bytes()),
            false => self.counts[slot as usize].bytes(),
        };
        Arc::new(BinaryArray::from_iter(slots.iter().map(bytes)))
    }

    fn widest(&self, _: Reading) -> usize {
        match self.aggregate {
            Aggregate::Hll { precision, .. } => distinct::most_bytes(precision),
            _ => quantiles::MAX_BYTES,
        }
    }

    fn add_bytes(&mut self, slots: &[Slot], _: Reading, totals: &mut [usize]) {
        let result =
            if let Aggregate::Quantiles { parts } = self.aggregate { 16 * parts } else { 0 };
        for (total, &slot) in totals.iter_mut().zip(slots) {
            *total += self.bytes(slot as usize) + result;
        }
    }

    fn merge(&mut self, slots: &[Slot], saved: &ArrayRef) -> Result<()> {
        if !self.is_of_quantiles() {
            self.merge_counts(slots, saved);
            return Ok(());
        }
        let mut saved = slots.iter().zip(saved.as_binary::<i32>());
        saved.try_for_each(|(&slot, bytes)| {
            self.quantiles[slot as usize].merge(bytes.unwrap_or_default())
        })
    }

    fn size(&self) -> StateSize {
        let cells = size_of_val(&self.counts[..]) + size_of_val(&self.quantiles[..]);
        let slots = 0..self.counts.len() + self.quantiles.len();
        StateSize::in_memory(0, cells + slots.map(|slot| self.bytes(slot)).sum::<usize>())
    }

    fn slide(&self, _: &ChangeBatch, _: &[Move]) -> Result<ArrayRef> {
        Err(Code::Unsupported.error("a sketch cannot be used with OVER"))
    }
}
