//! Batches whose columns are the bytes of a region, in Arrow's IPC format. They are read in place.

use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::array::ArrayData;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use viewmill_change::{ChangeBatch, Result};

use crate::files::{Files, Region};

/// The batch that has just been written to `region`.
pub(crate) fn batch(region: &Arc<Region>) -> Result<ChangeBatch> {
    let bytes = region.unchecked();
    let owner = Arc::new(AssertUnwindSafe(region.clone()));
    // SAFETY: the bytes stay as they are for as long as their owner lives.
    let mut buffer =
        unsafe { Buffer::from_custom_allocation(NonNull::from(bytes).cast(), bytes.len(), owner) };
    let rows = StreamDecoder::new().decode(&mut buffer)?.expect("one batch was written");
    Ok(ChangeBatch::from_arrays(rows.columns().to_vec()))
}

/// Whether all the values of `rows` are on disk already.
pub(crate) fn is_parked(rows: &ChangeBatch, files: &Files) -> bool {
    fn is_held(data: &ArrayData, files: &Files) -> bool {
        data.buffers().iter().all(|buffer| buffer.is_empty() || files.holds(buffer.as_ptr()))
            && data.child_data().iter().all(|child| is_held(child, files))
    }
    rows.stored_arrays().iter().all(|column| is_held(&column.to_data(), files))
}
