//! Rows of narrow values as a few words, which sort as the rows do. A value takes its own bits and
//! none to mark a NULL, and shares a word with the one before it where both fit. So they are under
//! half the size of `arrow-row` bytes, and are made a column at a time.

use std::slice::ChunksExact;
use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, StructArray, make_array};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::DataType;
use viewmill_change::natives;

pub(super) const SIGN: u64 = 1 << 63;

/// How far the words of a row are filled. Each fills from its highest bit.
#[derive(Default)]
pub(super) struct Filling {
    pub words: usize,
    free_bits: u32,
}

/// Where a value is in a row, and how it is spelt there.
#[derive(Clone, Copy)]
struct Place {
    word: usize,
    /// The bits of its word that are above it, and its own.
    above: u32,
    bits: u32,
    /// What is flipped in the value, at the top of a word, so that it sorts as a number with no sign.
    mask: u64,
}

impl Filling {
    /// Takes the room for a value that is not a struct, if its type has this form.
    fn place(&mut self, data_type: &DataType, descending: bool) -> Option<Place> {
        use DataType::*;
        let bits = match data_type {
            // One bit is the sign.
            Boolean => 2,
            Int16 => 16,
            Int32 | Date32 => 32,
            Int64 | Float64 | Time64(_) | Timestamp(..) | Decimal128(..) => 64,
            _ => return None,
        };
        if self.free_bits < bits {
            *self = Self { words: self.words + 1, free_bits: u64::BITS };
        }
        let above = u64::BITS - self.free_bits;
        self.free_bits -= bits;
        let mask = if descending { !SIGN & u64::MAX << (u64::BITS - bits) } else { SIGN };
        Some(Place { word: self.words - 1, above, bits, mask })
    }

    /// Takes the room for a value of this type, if it has this form.
    pub fn add(&mut self, data_type: &DataType) -> Option<()> {
        match data_type {
            DataType::Struct(fields) if !fields.is_empty() => {
                fields.iter().try_for_each(|field| self.add(field.data_type()))
            }
            other => self.place(other, false).map(drop),
        }
    }

    /// Adds a column to `words`, which has each word of all rows. None means a NULL, or too long a decimal.
    pub fn pack(
        &mut self,
        column: &ArrayRef,
        descending: bool,
        words: &mut Vec<Vec<u64>>,
    ) -> Option<()> {
        if column.null_count() > 0 {
            return None;
        } else if let Some(parts) = column.as_struct_opt() {
            return parts.columns().iter().try_for_each(|part| self.pack(part, descending, words));
        }
        let place = self.place(column.data_type(), descending)?;
        match column.data_type() {
            DataType::Boolean => {
                place.put(column.as_boolean().values().iter().map(i64::from), words)
            }
            DataType::Int16 => place.put(natives::<i16>(column).iter().map(|&it| it.into()), words),
            DataType::Int32 | DataType::Date32 => {
                place.put(natives::<i32>(column).iter().map(|&it| it.into()), words)
            }
            DataType::Float64 => place.put(natives(column).iter().map(|&it| ordered(it)), words),
            DataType::Decimal128(..) => {
                let digits = natives::<i128>(column);
                digits.iter().all(|&it| i64::try_from(it).is_ok()).then_some(())?;
                place.put(digits.iter().map(|&it| it as i64), words)
            }
            _ => place.put(natives(column).iter().copied(), words),
        }
        Some(())
    }

    /// The next column of the `rows`.
    pub fn unpack(
        &mut self,
        data_type: &DataType,
        descending: bool,
        rows: ChunksExact<u64>,
    ) -> ArrayRef {
        if let DataType::Struct(fields) = data_type {
            let parts =
                fields.iter().map(|it| self.unpack(it.data_type(), descending, rows.clone()));
            return Arc::new(StructArray::new(fields.clone(), parts.collect(), None));
        }
        let place = self.place(data_type, descending).expect("it was packed");
        let len = rows.len();
        let values = rows.map(|row| place.value(row));
        let buffer = match data_type {
            DataType::Boolean => {
                let truths = BooleanBuffer::from_iter(values.map(|value| value != 0));
                return Arc::new(BooleanArray::new(truths, None));
            }
            DataType::Int16 => Buffer::from_vec(Vec::from_iter(values.map(|value| value as i16))),
            DataType::Int32 | DataType::Date32 => {
                Buffer::from_vec(Vec::from_iter(values.map(|value| value as i32)))
            }
            DataType::Float64 => Buffer::from_vec(Vec::from_iter(values.map(ordered))),
            DataType::Decimal128(..) => Buffer::from_vec(Vec::from_iter(values.map(i128::from))),
            _ => Buffer::from_vec(Vec::from_iter(values)),
        };
        let data = ArrayData::builder(data_type.clone()).len(len).add_buffer(buffer).build();
        make_array(data.expect("a value for each row"))
    }
}

impl Place {
    fn put(self, values: impl Iterator<Item = i64>, words: &mut Vec<Vec<u64>>) {
        let values =
            values.map(|it| ((it as u64) << (u64::BITS - self.bits) ^ self.mask) >> self.above);
        match words.get_mut(self.word) {
            Some(shared) => shared.iter_mut().zip(values).for_each(|(word, value)| *word |= value),
            None => words.push(values.collect()),
        }
    }

    #[inline]
    fn value(self, row: &[u64]) -> i64 {
        (row[self.word] << self.above ^ self.mask) as i64 >> (u64::BITS - self.bits)
    }
}

/// Turns a float's bits into an integer of the same order, and back.
fn ordered(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}
