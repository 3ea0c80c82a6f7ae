//! BIT_AND, BIT_OR and BIT_XOR. XOR undoes itself. To undo the others, each bit is counted, unless
//! the input can only grow.

use std::ops::Deref;

use arrow::datatypes::{DataType, Int64Type};
use serde::{Deserialize, Serialize};
use viewmill_change::{ChangeBatch, Error};

use super::Accumulator;
use super::cells::{self, Cell, widened};
use crate::Aggregate;

pub(super) fn new(
    aggregate: &Aggregate,
    result: DataType,
    append_only: bool,
) -> Box<dyn Accumulator> {
    let all = *aggregate == Aggregate::BitAnd;
    if *aggregate == Aggregate::BitXor {
        return cells::new::<Folded<true>, Int64Type>(result, None, |cell| Ok(Some(cell.ones)));
    }
    if append_only {
        return cells::new::<Folded<false>, Int64Type>(result, None, move |cell| {
            Ok(Some(if all { !cell.zeros } else { cell.ones }))
        });
    }
    cells::new::<Counted, Int64Type>(result, None, move |cell| {
        let mut bits = 0;
        for (bit, &ones) in cell.ones.as_flattened().iter().enumerate() {
            if !(0..=cell.count).contains(&ones) {
                return Err(Error::missing_row());
            }
            bits |= i64::from(if all { ones == cell.count } else { ones > 0 }) << bit;
        }
        Ok(Some(bits))
    })
}

/// The bits that were ever set and ever clear or, with `XOR`, set an odd number of times.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Folded<const XOR: bool> {
    ones: i64,
    zeros: i64,
    count: i64,
}

impl<const XOR: bool> Cell for Folded<XOR> {
    type Value = i64;

    fn values(changes: &ChangeBatch) -> impl Deref<Target = [i64]> {
        widened::<Int64Type>(changes)
    }

    fn add(&mut self, value: i64, diff: i64) {
        let ones = if XOR && diff % 2 == 0 { 0 } else { value };
        self.merge(Self { ones, zeros: if XOR { 0 } else { !value }, count: diff });
    }

    fn merge(&mut self, other: Self) {
        self.ones = if XOR { self.ones ^ other.ones } else { self.ones | other.ones };
        self.zeros |= other.zeros;
        self.count += other.count;
    }

    fn count(&self) -> i64 {
        self.count
    }

    fn is_blank(&self) -> bool {
        self.count == 0 && self.ones == 0
    }
}

/// How many values have each bit set, in two halves because serde's arrays end at 32.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Counted {
    ones: [[i64; 32]; 2],
    count: i64,
}

impl Cell for Counted {
    type Value = i64;

    fn values(changes: &ChangeBatch) -> impl Deref<Target = [i64]> {
        widened::<Int64Type>(changes)
    }

    fn add(&mut self, value: i64, diff: i64) {
        for (bit, ones) in self.ones.as_flattened_mut().iter_mut().enumerate() {
            *ones += diff & -(value >> bit & 1);
        }
        self.count += diff;
    }

    fn merge(&mut self, other: Self) {
        let pairs = self.ones.as_flattened_mut().iter_mut().zip(other.ones.as_flattened());
        pairs.for_each(|(ones, more)| *ones += more);
        self.count += other.count;
    }

    fn count(&self) -> i64 {
        self.count
    }

    fn is_blank(&self) -> bool {
        self.count == 0 && self.ones == [[0; 32]; 2]
    }
}
