//! The results of STRING_AGG, over TEXT or BYTEA, for groups and for a window's frames.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BinaryBuilder, StringArray};
use arrow::datatypes::DataType;
use viewmill_change::{Code, Result};

/// The most bytes in one column of results, which is as far as its offsets reach.
const MAX_JOINED_BYTES: usize = i32::MAX as usize;

/// The bytes of TEXT or BYTEA values.
pub(crate) fn as_bytes(values: &ArrayRef) -> BinaryArray {
    match values.as_string_opt::<i32>() {
        Some(texts) => texts.clone().into(),
        None => values.as_binary::<i32>().clone(),
    }
}

/// A column of results, each made of some of the same values.
pub(crate) struct Joined {
    values: BinaryArray,
    is_text: bool,
    results: BinaryBuilder,
    pending: Vec<u8>,
}

impl Joined {
    pub fn new(values: &ArrayRef) -> Self {
        Self {
            values: as_bytes(values),
            is_text: *values.data_type() == DataType::Utf8,
            results: BinaryBuilder::new(),
            pending: Vec::new(),
        }
    }

    /// Adds the values at `rows` as one result, each but the first after its `delimiter`. The result
    /// is NULL if there are none, and on an error.
    pub fn push<'a>(&mut self, rows: &[u32], delimiter: impl Fn(usize) -> &'a [u8]) -> Result<()> {
        if rows.is_empty() {
            self.results.append_null();
            return Ok(());
        }
        let room = MAX_JOINED_BYTES - self.results.values_slice().len();
        self.pending.clear();
        for (position, &row) in rows.iter().enumerate() {
            if position > 0 {
                self.pending.extend_from_slice(delimiter(row as usize));
            }
            self.pending.extend_from_slice(self.values.value(row as usize));
            if self.pending.len() > room {
                self.results.append_null();
                let message = format!("STRING_AGG makes more than {MAX_JOINED_BYTES} bytes");
                return Err(Code::Limit.error(message));
            }
        }
        self.results.append_value(&self.pending);
        Ok(())
    }

    /// The results, in the type of the values.
    pub fn finish(mut self) -> ArrayRef {
        let results = self.results.finish();
        if !self.is_text {
            return Arc::new(results);
        }
        Arc::new(StringArray::try_from_binary(results).expect("only whole texts were joined"))
    }
}
