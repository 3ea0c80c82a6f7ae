//! Arrow arrays inside serde data, as an Arrow IPC stream.

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use arrow::ipc::reader::{StreamDecoder, StreamReader};
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use arrow::ipc::{CompressionType, MetadataVersion};
use serde::{Deserialize, Deserializer, Serializer};

/// One or more arrays of one length, as bytes.
pub fn encode(arrays: &[ArrayRef]) -> Result<Vec<u8>, ArrowError> {
    encode_with(arrays, IpcWriteOptions::default())
}

/// As [`encode`], with each buffer compressed.
pub fn compress(arrays: &[ArrayRef]) -> Result<Vec<u8>, ArrowError> {
    let options = IpcWriteOptions::try_new(8, false, MetadataVersion::V5)?;
    encode_with(arrays, options.try_with_compression(Some(CompressionType::LZ4_FRAME))?)
}

fn encode_with(arrays: &[ArrayRef], options: IpcWriteOptions) -> Result<Vec<u8>, ArrowError> {
    let batch = RecordBatch::try_from_iter(arrays.iter().map(|array| ("", array.clone())))?;
    let sizes = arrays.iter().map(|array| array.to_data().get_slice_memory_size());
    let bytes = sizes.sum::<Result<usize, _>>()? + arrays.len() * (batch.num_rows() / 8 + 512);
    let mut writer =
        StreamWriter::try_new_with_options(Vec::with_capacity(bytes), &batch.schema(), options)?;
    writer.write(&batch)?;
    writer.into_inner()
}

/// The reverse of [`encode`] and [`compress`].
pub fn decode(bytes: &[u8]) -> Result<Vec<ArrayRef>, ArrowError> {
    decode_some(bytes, None)
}

/// As [`decode`], and with `places` only the arrays at those.
pub fn decode_some(bytes: &[u8], places: Option<Vec<usize>>) -> Result<Vec<ArrayRef>, ArrowError> {
    Ok(StreamReader::try_new(bytes, places)?.next().ok_or_else(no_batch)??.columns().to_vec())
}

/// As [`decode`]. The arrays are parts of `bytes` and not copies, unless those are compressed.
pub fn decode_in_place(mut bytes: Buffer) -> Result<Vec<ArrayRef>, ArrowError> {
    Ok(StreamDecoder::new().decode(&mut bytes)?.ok_or_else(no_batch)?.columns().to_vec())
}

fn no_batch() -> ArrowError {
    ArrowError::IpcError("the stream holds no batch".into())
}

pub fn serialize<S: Serializer>(arrays: &[ArrayRef], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(&encode(arrays).map_err(serde::ser::Error::custom)?)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ArrayRef>, D::Error> {
    decode(&serde_bytes::ByteBuf::deserialize(deserializer)?).map_err(serde::de::Error::custom)
}
