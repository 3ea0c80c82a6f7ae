//! Hashes rows a column at a time, with no copy of them. Rows that are equal in their bits, with NULL
//! equal to NULL, have equal hashes.

use std::hash::{BuildHasher, Hash};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;

use crate::Result;
use crate::key_table::{converter, encode, is_word, natives, words};

/// A hash of each of `rows` keys that is the same in every process of one build.
pub fn hash_rows(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    hash_rows_with(&foldhash::quality::FixedState::default(), columns, rows)
}

/// A hash of each of `rows` keys, under the seed of `hasher`.
pub fn hash_rows_with(
    hasher: &impl BuildHasher,
    columns: &[ArrayRef],
    rows: usize,
) -> Result<Vec<u64>> {
    let mut hashes = vec![0; rows];
    for column in columns {
        let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0);
        let mixer = Mixer { hasher, hashes: &mut hashes, nulls };
        match (column.data_type(), column.data_type().primitive_width()) {
            (_, Some(2)) => mixer.add(natives::<u16>(column).iter()),
            (_, Some(4)) => mixer.add(natives::<u32>(column).iter()),
            (_, Some(8)) => mixer.add(natives::<u64>(column).iter()),
            (DataType::Decimal128(..), _) => mixer.add(natives::<i128>(column).iter()),
            (DataType::Boolean, _) => mixer.add(column.as_boolean().values().iter()),
            (DataType::Utf8, _) => {
                let texts = column.as_string::<i32>();
                mixer.add((0..rows).map(|row| texts.value(row).as_bytes()))
            }
            (DataType::FixedSizeBinary(_), _) => {
                let values = column.as_fixed_size_binary();
                mixer.add((0..rows).map(|row| values.value(row)))
            }
            (other, _) => {
                let converter = converter(std::slice::from_ref(other))?;
                mixer.add(encode(&converter, std::slice::from_ref(column)).iter())
            }
        }
    }
    Ok(hashes)
}

/// A slower hash, which chooses a row's partition of a topic. It must never change, as the row's
/// retraction may be written by a later release.
pub fn lasting_hashes(columns: &[ArrayRef], rows: usize) -> Result<Vec<u64>> {
    let hasher = foldhash::quality::FixedState::default();
    Ok(match columns {
        [] => vec![0; rows],
        [column] if is_word(column.data_type()) => {
            let hash = |(row, word)| if column.is_null(row) { 0 } else { hasher.hash_one(word) };
            words(column).iter().enumerate().map(hash).collect()
        }
        _ => {
            let types = Vec::from_iter(columns.iter().map(|column| column.data_type().clone()));
            let keys = encode(&converter(&types)?, columns);
            keys.iter().map(|key| hasher.hash_one(key.data())).collect()
        }
    })
}

struct Mixer<'a, H> {
    hasher: &'a H,
    hashes: &'a mut [u64],
    nulls: Option<&'a NullBuffer>,
}

impl<H: BuildHasher> Mixer<'_, H> {
    /// Mixes each of a column's `values` into the hash of its row.
    fn add(self, values: impl Iterator<Item = impl Hash>) {
        let rows = self.hashes.iter_mut().zip(values);
        match self.nulls {
            None => rows.for_each(|(hash, value)| *hash = self.hasher.hash_one((*hash, value))),
            Some(nulls) => rows.zip(nulls).for_each(|((hash, value), is_known)| {
                *hash = match is_known {
                    true => self.hasher.hash_one((*hash, value)),
                    false => self.hasher.hash_one(*hash),
                }
            }),
        }
    }
}
