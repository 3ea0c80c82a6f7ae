//! Arrow arrays inside serde data, as an Arrow IPC stream.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serializer};

/// Writes one or more arrays of one length.
pub fn serialize<S: Serializer>(arrays: &[ArrayRef], serializer: S) -> Result<S::Ok, S::Error> {
    let encode = || -> Result<Vec<u8>, ArrowError> {
        let batch = RecordBatch::try_from_iter(arrays.iter().map(|array| ("", array.clone())))?;
        let sizes = arrays.iter().map(|array| array.to_data().get_slice_memory_size());
        let bytes = sizes.sum::<Result<usize, _>>()? + arrays.len() * (batch.num_rows() / 8 + 512);
        let mut writer = StreamWriter::try_new(Vec::with_capacity(bytes), &batch.schema())?;
        writer.write(&batch)?;
        writer.into_inner()
    };
    serializer.serialize_bytes(&encode().map_err(serde::ser::Error::custom)?)
}

/// Reads what [`serialize`] wrote.
pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ArrayRef>, D::Error> {
    let bytes = serde_bytes::ByteBuf::deserialize(deserializer)?;
    let decode = || -> Result<RecordBatch, ArrowError> {
        let empty = || ArrowError::IpcError("the stream holds no batch".into());
        StreamReader::try_new(bytes.as_slice(), None)?.next().ok_or_else(empty)?
    };
    Ok(decode().map_err(serde::de::Error::custom)?.columns().to_vec())
}
