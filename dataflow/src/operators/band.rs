//! Lets an inner join search a range, where a value of one side must be between two bounds of the other.
//!
//! Each value and bound is turned into a *word* that never sorts against it, and which its row is
//! stored behind. An interval's first word also has its *level*: it is narrower than 4 to that power.
//! So the intervals that hold a value are in one short span of each level.
//!
//! A pair is made just if its words overlap, whichever of its rows came first. That is nearly the
//! exact test, which follows the join.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use viewmill_change::{ChangeBatch, Error, Result, Slot};
use viewmill_plan::ranking::{Ranking, Span};
use viewmill_plan::{Band, Compiled, Scalar};

/// A word is this many of the first bits of a float.
const WORD_BITS: u32 = 50;
const MAX_WORD: i64 = (1 << WORD_BITS) - 1;

pub(super) struct Banding {
    /// The side that has the values.
    side: usize,
    key_count: usize,
    value: Compiled,
    bounds: [Compiled; 2],
    /// A bit for each level that an interval has had.
    levels: u32,
}

/// What a ranking sorts by. It wants the lowest byte to be zero.
fn stored(level: u32, word: i64) -> i64 {
    (i64::from(level) << WORD_BITS | word) << 8
}

fn word_of(stored: i64) -> i64 {
    stored >> 8 & MAX_WORD
}

fn words(scalar: &Compiled, batch: &ChangeBatch) -> Result<Vec<Option<i64>>> {
    let mut values = Error::catch(|| scalar.evaluate_columns(batch.columns(), batch.len()))?;
    if values.data_type().is_temporal() {
        values = cast(&values, &DataType::Int64)?;
    }
    let word = |value: f64| {
        // NaN is greater than all else, and adding zero makes -0.0 equal to 0.0.
        let bits = if value.is_nan() { i64::MAX } else { (value + 0.0).to_bits() as i64 };
        let ordered = (bits ^ (bits >> 63 | i64::MIN)) as u64;
        (ordered >> (u64::BITS - WORD_BITS)) as i64
    };
    let floats = cast(&values, &DataType::Float64)?;
    Ok(floats.as_primitive::<Float64Type>().iter().map(|value| value.map(word)).collect())
}

impl Banding {
    pub fn new(band: &Band, types: [&[DataType]; 2], key_count: usize) -> Result<Self> {
        let [own, other] = [band.side, 1 - band.side].map(|side| Scalar::schema(types[side]));
        let bounds = [band.bounds[0].compile(&other)?, band.bounds[1].compile(&other)?];
        Ok(Self { side: band.side, key_count, value: band.value.compile(&own)?, bounds, levels: 0 })
    }

    /// How many words the rows of a side have after their keys.
    fn width(&self, side: usize) -> usize {
        if side == self.side { 1 } else { 2 }
    }

    /// The types of a side's rows with their words.
    pub fn types(&self, side: usize, types: &[DataType]) -> Vec<DataType> {
        let (keys, rest) = types.split_at(self.key_count);
        [keys, &vec![DataType::Int64; self.width(side)], rest].concat()
    }

    /// Adds the words of each row's bounds. A row for which one fails meets every value, so that the
    /// exact test fails as it would with no band.
    fn add_intervals(&self, batch: &ChangeBatch, intervals: &mut Vec<Option<(i64, i64)>>) {
        match self.bounds.each_ref().map(|bound| words(bound, batch)) {
            [Ok(lows), Ok(highs)] => {
                let both = lows.into_iter().zip(highs).map(|(low, high)| low.zip(high));
                intervals.extend(both.map(|both| both.filter(|(low, high)| low <= high)));
            }
            _ if batch.len() == 1 => intervals.push(Some((0, MAX_WORD))),
            _ => {
                for half in batch.chunks(batch.len().div_ceil(2)) {
                    self.add_intervals(&half, intervals);
                }
            }
        }
    }

    /// The rows of `batch` that can have a match, with their words.
    pub fn with_words(&mut self, side: usize, batch: &ChangeBatch) -> Result<ChangeBatch> {
        let mut columns: Vec<Int64Array> = Vec::new();
        if side == self.side {
            let values = words(&self.value, batch)?.into_iter();
            columns.push(values.map(|word| Some(stored(0, word?))).collect());
        } else {
            let mut intervals = Vec::with_capacity(batch.len());
            self.add_intervals(batch, &mut intervals);
            let mut start = |(low, high): (i64, i64)| {
                let level = (i64::BITS - (high - low).leading_zeros()).div_ceil(2);
                self.levels |= 1 << level;
                stored(level, low)
            };
            columns.push(intervals.iter().map(|interval| interval.map(&mut start)).collect());
            columns
                .push(intervals.iter().map(|interval| Some(stored(0, (*interval)?.1))).collect());
        }
        let is_known = arrow::compute::is_not_null(&columns[0])?;
        let words = Vec::from_iter(columns.into_iter().map(|words| Arc::new(words) as ArrayRef));
        let (keys, rest) = batch.columns().split_at(self.key_count);
        Ok(batch.with_columns([keys, &words, rest].concat()).filter(&is_known))
    }

    pub fn without_words(&self, side: usize, batch: &ChangeBatch) -> ChangeBatch {
        let (keys, rest) = batch.columns().split_at(self.key_count);
        batch.with_columns([keys, &rest[self.width(side)..]].concat())
    }

    /// The least and the greatest word of each row of a side.
    fn extents(
        &self,
        side: usize,
        batch: &ChangeBatch,
    ) -> impl Iterator<Item = (i64, i64)> + use<> {
        let [lows, highs] = [0, self.width(side) - 1].map(|at| {
            batch.columns()[self.key_count + at].as_primitive::<Int64Type>().values().clone()
        });
        (0..batch.len()).map(move |row| (word_of(lows[row]), word_of(highs[row])))
    }

    /// Those of the pairs whose words overlap, without their words. The first rows are of `side`.
    pub fn narrowed(&self, side: usize, [own, others]: [ChangeBatch; 2]) -> [ChangeBatch; 2] {
        let both = self.extents(side, &own).zip(self.extents(1 - side, &others));
        let overlaps = both.map(|(one, other)| one.0 <= other.1 && other.0 <= one.1);
        let overlaps = BooleanArray::from(Vec::from_iter(overlaps));
        [(side, own), (1 - side, others)]
            .map(|(side, rows)| self.without_words(side, &rows).filter(&overlaps))
    }

    /// Where the other side has the matches of `batch`, whose keys are in `slots`.
    pub fn sweep(&self, side: usize, batch: &ChangeBatch, slots: &[Slot]) -> Sweep {
        let levels = Vec::from_iter((0..u32::BITS).filter(|level| self.levels >> level & 1 == 1));
        let mut spans = Vec::new();
        for ((low, high), &slot) in self.extents(side, batch).zip(slots) {
            let mut add = |level, low, high| {
                let values = stored(level, low)..=stored(level, high);
                spans.push(Span { slot, values, read: Some(0) });
            };
            if side == self.side {
                for &level in &levels {
                    add(level, (low + 1 - (1 << (2 * level))).max(0), high);
                }
            } else {
                add(0, low, high);
            }
        }
        Sweep { spans_per_row: if side == self.side { levels.len() } else { 1 }, spans, done: 0 }
    }
}

/// Reads the rows that a side has in memory within the spans of a batch's rows.
pub(super) struct Sweep {
    spans: Vec<Span>,
    spans_per_row: usize,
    done: usize,
}

impl Sweep {
    /// Each span's values, with the row that it is for.
    pub fn spans(&self) -> Vec<(u32, RangeInclusive<i64>)> {
        let row = |at: usize| (at / self.spans_per_row) as u32;
        self.spans.iter().enumerate().map(|(at, span)| (row(at), span.values.clone())).collect()
    }

    /// As [`super::side::Cursor::next_pairs`].
    pub fn next_pairs(
        &mut self,
        batch: &ChangeBatch,
        rows: &mut Ranking,
        beside: usize,
    ) -> Result<Option<[ChangeBatch; 2]>> {
        let (first, per_row) = (self.done, self.spans_per_row);
        if first == self.spans.len() {
            return Ok(None);
        }
        let found = rows.within(&mut self.spans[first..], beside);
        self.done += self.spans[first..].iter().take_while(|span| span.read.is_none()).count();
        let spans = found.groups().zip(first..);
        let owners =
            spans.flat_map(|(matches, span)| matches.map(move |_| (span / per_row) as u32));
        Ok(Some([batch.take(&UInt32Array::from_iter_values(owners))?, found.entries]))
    }
}
