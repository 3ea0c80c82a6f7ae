//! A second layout for texts and bytes, Arrow's views, in which a column only points at its values.
//!
//! Such a column has no limit of 2 GiB, and taking a row many times copies no text. It serves where
//! rows cannot be cut into batches because they must be seen together, as those of one partition.
//! It never leaves an operator: results go back to the plain layout, a batch at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};

use crate::size::widest_value;
use crate::{BATCH_ROWS, ChangeBatch, Code, Result};

/// The shared layout of a type. It is the same as the plain one if the type has no text or bytes.
pub fn data_type(plain: &DataType) -> DataType {
    let field = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_data_type(data_type(field.data_type())))
    };
    match plain {
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        DataType::List(item) => DataType::List(field(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        other => other.clone(),
    }
}

/// The values in the shared layout. No text is copied.
pub fn column(values: &ArrayRef) -> Result<ArrayRef> {
    Ok(cast(values, &data_type(values.data_type()))?)
}

/// The rows in the shared layout.
pub fn batch(rows: &ChangeBatch) -> Result<ChangeBatch> {
    Ok(rows.with_columns(rows.columns().iter().map(column).collect::<Result<_>>()?))
}

/// Fails if a value is too large for the plain layout.
pub fn check_fits(columns: &[ArrayRef]) -> Result<()> {
    if columns.iter().any(|values| widest_value(values) > i32::MAX as usize) {
        return Err(Code::Limit.error("a value would be over 2 GiB long"));
    }
    Ok(())
}

/// The rows with the plain `types` again. Each batch is made only when it is taken.
pub fn plain_batches(
    rows: &ChangeBatch,
    types: &[DataType],
) -> impl Iterator<Item = Result<ChangeBatch>> {
    rows.pieces(BATCH_ROWS).map(move |piece| -> Result<ChangeBatch> {
        // A slice of lists still has all their elements, and a cast would copy them all.
        let piece = piece.take(&UInt32Array::from_iter_values(0..piece.len() as u32))?;
        let columns = piece.columns().iter().zip(types).map(|(values, to)| cast(values, to));
        Ok(piece.with_columns(columns.collect::<Result<_, _>>()?))
    })
}
