//! Approximate quantiles. Few distinct values are kept as they are, and more go into a UDDSketch, which
//! counts them in buckets whose width is in proportion to their values.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, ListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field};
use datasketches::uddsketch::UddSketch;
use viewmill_change::{Code, Error, Result, convert_or_null};

const MAX_EXACT_VALUES: usize = 1024;
/// The relative error starts at this, and doubles whenever the values need more buckets.
const FIRST_ERROR: f64 = 0.005;
const MAX_BUCKETS: u32 = 2048;
/// At least the bytes of any one of them, or of its result.
pub(super) const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct Quantiles {
    /// The count of each value by its [`place`]. Beside a sketch, only those that are not finite.
    exact: BTreeMap<i64, u64>,
    sketch: Option<Box<UddSketch>>,
}

/// An integer that sorts as `value` does in SQL.
fn place(value: f64) -> i64 {
    flipped(if value.is_nan() { f64::NAN } else { value + 0.0 }.to_bits() as i64)
}

fn value_at(place: i64) -> f64 {
    f64::from_bits(flipped(place) as u64)
}

fn flipped(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn damaged(why: impl std::fmt::Display) -> Error {
    Code::Internal.error(format!("unreadable aggregate state: {why}"))
}

impl Quantiles {
    pub fn add(&mut self, value: f64, count: u64) {
        match &mut self.sketch {
            Some(sketch) if value.is_finite() => sketch.update_with_weight(value + 0.0, count),
            _ => *self.exact.entry(place(value)).or_default() += count,
        }
        if self.exact.len() > MAX_EXACT_VALUES {
            self.start_sketch();
        }
    }

    fn start_sketch(&mut self) -> &mut UddSketch {
        if self.sketch.is_none() {
            let sketch =
                UddSketch::new(MAX_BUCKETS, FIRST_ERROR).expect("these settings are valid");
            self.sketch = Some(Box::new(sketch));
            for (place, count) in std::mem::take(&mut self.exact) {
                self.add(value_at(place), count);
            }
        }
        self.sketch.as_mut().expect("it has just been made")
    }

    pub fn bytes(&self) -> Vec<u8> {
        let sketch = self.sketch.as_ref().map(|sketch| sketch.serialize());
        bincode::serialize(&(&self.exact, sketch)).expect("plain numbers")
    }

    /// Adds what [`Self::bytes`] gave.
    pub fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        let (exact, sketch): (BTreeMap<i64, u64>, Option<Vec<u8>>) =
            bincode::deserialize(bytes).map_err(damaged)?;
        if let Some(sketch) = sketch {
            let sketch = UddSketch::deserialize(&sketch).map_err(damaged)?;
            self.start_sketch().merge(&sketch).map_err(damaged)?;
        }
        exact.into_iter().for_each(|(place, count)| self.add(value_at(place), count));
        Ok(())
    }

    pub fn size(&self) -> usize {
        let sketch = self.sketch.as_ref().map(|it| size_of::<UddSketch>() + it.estimated_size());
        24 * self.exact.len() + sketch.unwrap_or(0)
    }

    /// The least value, and then the one at the end of each of so many `parts`.
    fn boundaries(&self, parts: usize) -> Vec<f64> {
        let sketched = self.sketch.as_ref().map_or(0, |sketch| sketch.total_weight());
        // Each value with how many are not after it. The sketch's values all stand at zero.
        let mut steps =
            Vec::from_iter(self.exact.iter().map(|(at, count)| (Some(value_at(*at)), *count)));
        steps.insert(self.exact.range(..0).count(), (None, sketched));
        let mut total = 0;
        for (_, count) in &mut steps {
            total += *count;
            *count = total;
        }
        let Some(last) = total.checked_sub(1) else { return Vec::new() };
        let boundary = |part: usize| {
            let wanted = (u128::from(last) * part as u128 / parts as u128) as u64;
            let (value, end) = steps[steps.partition_point(|(_, end)| *end <= wanted)];
            value.unwrap_or_else(|| self.sketched_value(wanted - (end - sketched)))
        };
        (0..=parts).map(boundary).collect()
    }

    /// About the value of the sketch that has so many others `before` it.
    fn sketched_value(&self, before: u64) -> f64 {
        let sketch = self.sketch.as_ref().expect("it has values");
        let last = (sketch.total_weight() - 1).max(1);
        // The half keeps rounding from giving the value before.
        let rank = if before == 0 { 0.0 } else { ((before as f64 + 0.5) / last as f64).min(1.0) };
        sketch.quantile(rank).ok().flatten().expect("the rank is from 0 to 1")
    }
}

/// For each of `sketches`, an array of its boundaries as values of `value_type`.
pub(super) fn results<'a>(
    sketches: impl Iterator<Item = &'a Quantiles>,
    parts: usize,
    value_type: &DataType,
) -> ArrayRef {
    let lists = Vec::from_iter(sketches.map(|sketch| sketch.boundaries(parts)));
    let values = lists.iter().flatten().copied();
    let values: ArrayRef = match value_type.is_integer() {
        true => Arc::new(Int64Array::from_iter_values(values.map(|value| value.round() as i64))),
        false => Arc::new(Float64Array::from_iter_values(values)),
    };
    let (values, _) = convert_or_null(&values, value_type).expect("it is a type of numbers");
    let filled = NullBuffer::from_iter(lists.iter().map(|list| !list.is_empty()));
    let item = Arc::new(Field::new_list_field(value_type.clone(), true));
    let offsets = OffsetBuffer::from_lengths(lists.iter().map(Vec::len));
    Arc::new(ListArray::new(item, offsets, values, Some(filled)))
}
