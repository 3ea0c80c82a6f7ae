//! Gives each key of a table a code of 32 bits, by which the index holds it with no copy of the key.
//!
//! One integer that fits is its own code, and any other key is hashed. So two keys can share a code,
//! unless both are such integers.

use std::hash::BuildHasher;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use foldhash::quality::RandomState;
use viewmill_change::{KeyTable, Result, hash_rows_with};

pub(crate) struct Coder {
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
        // Keys that cannot be compared are refused now, and not at the first write.
        KeyTable::new(types)?;
        Ok(Self { hasher: RandomState::default() })
    }

    /// The keys have been through `as_key`.
    pub fn codes(&self, keys: &[ArrayRef]) -> Result<Codes> {
        match keys {
            [key] if key.data_type().is_signed_integer() => self.of_integers(key),
            _ => {
                let hashes = hash_rows_with(&self.hasher, keys, keys[0].len())?;
                let values = hashes.into_iter().map(|hash| hash as u32);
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
