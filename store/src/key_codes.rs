//! Gives each key of a table a code of 32 bits, by which the index holds it with no copy of the key.
//!
//! One integer that fits is its own code, and any other key is hashed. So two keys can share a code,
//! unless both are such integers.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, AsArray, make_comparator};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, SortField};
use foldhash::quality::RandomState;
use viewmill_change::Result;

pub(crate) struct Coder {
    converter: RowConverter,
    hasher: RandomState,
}

pub(crate) struct Codes {
    pub values: Vec<u32>,
    /// One more than the greatest key, or the greatest number of all if a key is not an integer from 0 up.
    pub end: u64,
}

/// Whether all the keys below this [`Codes::end`] are their own codes.
pub(crate) fn are_own_codes(end: u64) -> bool {
    end <= 1 << u32::BITS
}

impl Coder {
    pub fn new(types: &[DataType]) -> Result<Self> {
        let converter = RowConverter::new(types.iter().cloned().map(SortField::new).collect())?;
        Ok(Self { converter, hasher: RandomState::default() })
    }

    /// The keys have been through `as_key`.
    pub fn codes(&self, keys: &[ArrayRef]) -> Result<Codes> {
        match keys {
            [key] if key.data_type().is_signed_integer() => self.of_integers(key),
            _ => {
                let rows = self.converter.convert_columns(keys)?;
                let values = rows.iter().map(|key| self.hasher.hash_one(key.data()) as u32);
                Ok(Codes { values: values.collect(), end: u64::MAX })
            }
        }
    }

    fn of_integers(&self, key: &ArrayRef) -> Result<Codes> {
        let wide = cast(key, &DataType::Int64)?;
        let mut greatest = 0;
        let code = |number: Option<i64>| {
            let number = number.unwrap_or(-1) as u64;
            greatest = number.max(greatest);
            u32::try_from(number).unwrap_or_else(|_| self.hasher.hash_one(number) as u32)
        };
        let values = wide.as_primitive::<Int64Type>().iter().map(code).collect();
        Ok(Codes { values, end: greatest.saturating_add(1) })
    }
}

/// Tells whether a row of `these` keys equals a row of `those`.
pub(crate) fn equality(
    these: &[ArrayRef],
    those: &[ArrayRef],
) -> Result<impl Fn(usize, usize) -> bool + use<>> {
    let mut comparators = Vec::new();
    for (one, other) in these.iter().zip(those) {
        comparators.push(make_comparator(one, other, SortOptions::default())?);
    }
    Ok(move |one, other| comparators.iter().all(|compare| compare(one, other).is_eq()))
}
