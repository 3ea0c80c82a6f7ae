//! An order of an epoch's changes that depends only on their values.
//!
//! After a restart an epoch has the same changes, but their order depends on the number of workers
//! and on hashes. So a sink that commits only the first of them must sort them before it counts.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::compute::interleave;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use viewmill_change::{ChangeBatch, Result, cut_to_fit};

/// The same changes: the retractions and then the others, each by their columns from the left.
pub(crate) fn by_value(changes: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
    let Some(first) = changes.first() else {
        return Ok(Vec::new());
    };
    let mut fields = vec![SortField::new(DataType::Boolean)];
    fields.extend(first.columns().iter().map(|column| SortField::new(column.data_type().clone())));
    let converter = RowConverter::new(fields)?;
    let mut encoded = Vec::new();
    let mut places = Vec::new();
    for (number, batch) in changes.iter().enumerate() {
        let adds = BooleanArray::from(Vec::from_iter(batch.diffs().iter().map(|&diff| diff > 0)));
        let mut columns: Vec<ArrayRef> = vec![Arc::new(adds)];
        columns.extend_from_slice(batch.columns());
        encoded.push(converter.convert_columns(&columns)?);
        places.extend((0..batch.len()).map(|row| (number, row)));
    }
    places.sort_unstable_by(|a, b| encoded[a.0].row(a.1).cmp(&encoded[b.0].row(b.1)));

    let width = |&(number, row): &(usize, usize)| encoded[number].row_len(row);
    let widest = places.iter().map(width).max().unwrap_or(0);
    let arrays = Vec::from_iter(changes.iter().map(ChangeBatch::arrays));
    let mut sorted = Vec::new();
    for run in cut_to_fit(&places, widest, |places| places.iter().map(width).collect()) {
        let mut columns = Vec::new();
        for at in 0..=first.columns().len() {
            let parts: Vec<&dyn Array> = arrays.iter().map(|batch| batch[at].as_ref()).collect();
            columns.push(interleave(&parts, run)?);
        }
        sorted.push(ChangeBatch::from_arrays(columns));
    }
    Ok(sorted)
}
