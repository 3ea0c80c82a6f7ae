//! Copies values from scattered places in many arrays, where nearly all the time is cache misses.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, FixedSizeBinaryArray};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::interleave;
use arrow::datatypes::DataType;

use crate::{Result, types};

/// The value at each of `picks`, which is the place of one of `arrays` and a row in that. Arrow copies
/// bytes by a call for each value, and so waits for one miss at a time.
pub fn picked(arrays: &[&dyn Array], picks: &[(usize, usize)]) -> Result<ArrayRef> {
    match arrays.first().map(|array| array.data_type()) {
        Some(&types::UUID) => {
            let arrays = Vec::from_iter(arrays.iter().map(|array| array.as_fixed_size_binary()));
            let value = |&(array, row): &(usize, usize)| -> [u8; 16] {
                arrays[array].value(row).try_into().expect("a UUID has 16 bytes")
            };
            let bytes = Vec::from_iter(picks.iter().map(value)).into_flattened();
            let known = picks.iter().map(|&(array, row)| arrays[array].is_valid(row));
            let has_nulls = arrays.iter().any(|array| array.null_count() > 0);
            let nulls = has_nulls.then(|| NullBuffer::from_iter(known));
            return Ok(Arc::new(FixedSizeBinaryArray::try_new(
                16,
                Buffer::from_vec(bytes),
                nulls,
            )?));
        }
        Some(DataType::Utf8) => {
            let texts = Vec::from_iter(arrays.iter().map(|array| array.as_string::<i32>()));
            let first_byte = |&(array, row): &(usize, usize)| {
                let start = texts[array].value_offsets()[row] as usize;
                texts[array].value_data().get(start).copied().unwrap_or(0)
            };
            std::hint::black_box(picks.iter().map(first_byte).fold(0, |all, byte| all ^ byte));
        }
        _ => {}
    }
    Ok(interleave(arrays, picks)?)
}
