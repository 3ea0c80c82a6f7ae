//! A count of distinct values, as a HyperLogLog sketch in the format of Apache DataSketches.

use std::hash::Hash;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::datatypes::{DataType, Int64Type};
use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};
use viewmill_change::text::Printer;
use viewmill_change::{Code, Error, Result, Slot, as_key, convert};

/// A sketch has 2 to the power of its precision registers.
pub(crate) const PRECISIONS: RangeInclusive<i64> = 10..=21;
pub(crate) const USUAL_PRECISION: u8 = 15;

#[derive(Default)]
pub(crate) enum DistinctCount {
    #[default]
    Blank,
    Sketch(Box<HllUnion>),
    /// It has been given bytes that are no sketch.
    Spoilt,
}

pub(crate) fn no_sketch() -> Error {
    Code::BadData.error("the bytes are not a sketch that HLL_COUNT.INIT has made")
}

pub(super) fn most_bytes(precision: Option<u8>) -> usize {
    2 << precision.map_or(*PRECISIONS.end(), i64::from)
}

fn union(precision: u8) -> Box<HllUnion> {
    Box::new(HllUnion::new(precision).expect("the precision is one that a sketch can have"))
}

/// Adds each of `values`, none of which is NULL, to the count at its place in `slots`.
pub(super) fn add_all(
    counts: &mut [DistinctCount],
    slots: &[Slot],
    values: &ArrayRef,
    precision: u8,
) {
    let converted = |to: &DataType| convert(values, to).expect("each value of the type fits");
    if values.data_type().is_integer() {
        for (&slot, value) in
            slots.iter().zip(converted(&DataType::Int64).as_primitive::<Int64Type>().values())
        {
            counts[slot as usize].add(value, precision);
        }
        return;
    }
    let bytes: ArrayRef = match values.data_type() {
        DataType::Binary | DataType::BinaryView => converted(&DataType::Binary),
        _ => {
            let texts = Printer::new(&as_key(values)).and_then(|printer| printer.column());
            Arc::new(BinaryArray::from(texts.expect("every value has a text")))
        }
    };
    for (&slot, value) in slots.iter().zip(bytes.as_binary::<i32>()) {
        counts[slot as usize].add(raw_bytes::from_slice(value.unwrap_or_default()), precision);
    }
}

impl DistinctCount {
    fn add(&mut self, value: impl Hash, precision: u8) {
        if let Self::Blank = self {
            *self = Self::Sketch(union(precision));
        }
        if let Self::Sketch(own) = self {
            own.update_value(value);
        }
    }

    /// Adds the values of a sketch. Of two precisions, the result has the lower.
    pub fn merge(&mut self, bytes: &[u8]) {
        let Ok(other) = HllSketch::deserialize(bytes) else { return *self = Self::Spoilt };
        let mut merged = match std::mem::replace(self, Self::Spoilt) {
            Self::Spoilt => return,
            Self::Blank => union(other.lg_config_k()),
            Self::Sketch(own) if own.lg_max_k() <= other.lg_config_k() => own,
            Self::Sketch(own) => {
                let mut coarser = union(other.lg_config_k());
                coarser.update(&own.to_sketch(HllType::Hll8));
                coarser
            }
        };
        merged.update(&other);
        *self = Self::Sketch(merged);
    }

    pub fn is_spoilt(&self) -> bool {
        matches!(self, Self::Spoilt)
    }

    /// The library's usual estimate is a little closer, but depends on the order of the values.
    pub fn estimate(&self) -> i64 {
        match self {
            Self::Sketch(own) => own.composite_estimate().round() as i64,
            Self::Blank | Self::Spoilt => 0,
        }
    }

    /// The estimate of a sketch.
    pub fn extract(bytes: &[u8]) -> Result<i64> {
        let sketch = HllSketch::deserialize(bytes).map_err(|_| no_sketch())?;
        Ok(sketch.composite_estimate().round() as i64)
    }

    /// Merging what it gives makes it again.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        match self {
            Self::Blank => None,
            Self::Sketch(own) => Some(without_order(own.serialize(HllType::Hll8))),
            Self::Spoilt => Some(vec![0]),
        }
    }

    pub fn size(&self) -> usize {
        match self {
            Self::Blank => 0,
            Self::Sketch(own) => size_of::<HllUnion>() + own.estimated_size(),
            Self::Spoilt => 1,
        }
    }
}

/// A sketch's bytes with no trace of the order in which it was given its values.
fn without_order(mut bytes: Vec<u8>) -> Vec<u8> {
    /// The first byte counts the header's words. The header is this long if registers follow it, and
    /// otherwise a list of hashes does.
    const REGISTERS_HEADER_WORDS: usize = 10;
    const FLAGS: usize = 5;
    const IS_OUT_OF_ORDER: u8 = 16;
    const RUNNING_ESTIMATE: Range<usize> = 8..16;

    let header_words = usize::from(bytes[0]);
    if header_words == REGISTERS_HEADER_WORDS {
        bytes[FLAGS] |= IS_OUT_OF_ORDER;
        bytes[RUNNING_ESTIMATE].fill(0);
    } else {
        bytes[4 * header_words..].as_chunks_mut::<4>().0.sort_unstable();
    }
    bytes
}
