//! Batches whose columns are the bytes of a region, in Arrow's IPC format. They are read in place.

use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow::array::{ArrayData, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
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
    let columns = rows.columns().iter().map(|column| make_array(sized_apart(column.to_data())));
    Ok(ChangeBatch::from_arrays(columns.collect()))
}

/// The same values, in buffers that each report their own size and not the region's. DataFusion
/// goes by that size when it reserves memory, and when it picks the side of a join to hash.
fn sized_apart(data: ArrayData) -> ArrayData {
    let apart = |buffer: &Buffer| {
        let start = NonNull::from(buffer.as_slice()).cast();
        // SAFETY: the old buffer keeps these bytes as they are.
        unsafe { Buffer::from_custom_allocation(start, buffer.len(), Arc::new(buffer.clone())) }
    };
    let nulls = data.nulls().map(|nulls| {
        NullBuffer::new(BooleanBuffer::new(apart(nulls.buffer()), nulls.offset(), nulls.len()))
    });
    let buffers = data.buffers().iter().map(apart).collect();
    let children = data.child_data().iter().cloned().map(sized_apart).collect();
    // SAFETY: every buffer has the bytes of the one that it replaces.
    unsafe {
        data.into_builder().nulls(nulls).buffers(buffers).child_data(children).build_unchecked()
    }
}

/// Whether all the values of `rows` are on disk already.
pub(crate) fn is_parked(rows: &ChangeBatch, files: &Files) -> bool {
    fn is_held(data: &ArrayData, files: &Files) -> bool {
        data.buffers().iter().all(|buffer| buffer.is_empty() || files.holds(buffer.as_ptr()))
            && data.child_data().iter().all(|child| is_held(child, files))
    }
    rows.stored_arrays().iter().all(|column| is_held(&column.to_data(), files))
}
