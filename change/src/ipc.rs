//! Arrow arrays inside serde data, as an Arrow IPC stream.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Deserializer, Serializer};

/// One or more arrays of one length, as bytes.
pub fn encode(arrays: &[ArrayRef]) -> Result<Vec<u8>, ArrowError> {
    let batch = RecordBatch::try_from_iter(arrays.iter().map(|array| ("", array.clone())))?;
    let sizes = arrays.iter().map(|array| array.to_data().get_slice_memory_size());
    let bytes = sizes.sum::<Result<usize, _>>()? + arrays.len() * (batch.num_rows() / 8 + 512);
    let mut writer = StreamWriter::try_new(Vec::with_capacity(bytes), &batch.schema())?;
    writer.write(&batch)?;
    writer.into_inner()
}

/// The reverse of [`encode`].
pub fn decode(bytes: &[u8]) -> Result<Vec<ArrayRef>, ArrowError> {
    let empty = || ArrowError::IpcError("the stream holds no batch".into());
    Ok(StreamReader::try_new(bytes, None)?.next().ok_or_else(empty)??.columns().to_vec())
}

pub fn serialize<S: Serializer>(arrays: &[ArrayRef], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(&encode(arrays).map_err(serde::ser::Error::custom)?)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ArrayRef>, D::Error> {
    decode(&serde_bytes::ByteBuf::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
