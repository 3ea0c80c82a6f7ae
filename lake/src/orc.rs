//! ORC objects, of which only the wanted columns' streams are fetched.

use std::io::{Cursor, Error as IoError};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use bytes::Bytes;
use orc_rust::ArrowReaderBuilder;
use orc_rust::error::OrcError;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::schema::TimestampPrecision;
use orc_rust::statistics::{ColumnStatistics, TypeStatistics};
use viewmill_change::{BATCH_ROWS, Code, Result};

use crate::Object;

/// A file up to this size is fetched whole, as its many small streams would each take a request.
const SMALL_BYTES: u64 = 1 << 20;

fn unreadable(cause: impl std::fmt::Display) -> viewmill_change::Error {
    crate::unreadable("ORC", cause)
}

struct Chunks(Arc<Object>, Option<Bytes>);

impl ChunkReader for Chunks {
    type T = Cursor<Bytes>;

    fn len(&self) -> u64 {
        self.0.size
    }

    fn get_read(&self, start: u64) -> std::io::Result<Self::T> {
        self.get_bytes(start, self.0.size.saturating_sub(start)).map(Cursor::new)
    }

    fn get_bytes(&self, start: u64, length: u64) -> std::io::Result<Bytes> {
        let end = start.saturating_add(length);
        match &self.1 {
            _ if length == 0 => Ok(Bytes::new()),
            Some(whole) if end <= self.0.size => Ok(whole.slice(start as usize..end as usize)),
            _ => {
                Ok(self.0.get(Vec::from_iter(Some(start..end))).map_err(IoError::other)?.remove(0))
            }
        }
    }
}

pub(crate) struct OrcFile(ArrowReaderBuilder<Chunks>);

impl OrcFile {
    pub fn open(object: Arc<Object>) -> Result<Self> {
        let whole = (object.size <= SMALL_BYTES)
            .then(|| object.get(Vec::from_iter(Some(0..object.size))))
            .transpose()?;
        let reader =
            ArrowReaderBuilder::try_new(Chunks(object, whole.and_then(|mut parts| parts.pop())))
                .map_err(unreadable)?;
        // The library will not round, and nanoseconds end in 2262. Before 1970 it can get them wrong.
        let is_wide = |statistics: &ColumnStatistics| matches!(statistics.type_statistics(), Some(TypeStatistics::Timestamp { min_utc, max_utc, .. }) if *min_utc < 0 || *max_utc > i64::MAX / 1_000_000);
        let statistics = reader.file_metadata().column_file_statistics();
        let precision = if statistics.is_empty() || statistics.iter().any(is_wide) {
            TimestampPrecision::Microsecond
        } else {
            TimestampPrecision::Nanosecond
        };
        Ok(Self(reader.with_batch_size(BATCH_ROWS).with_timestamp_precision(precision)))
    }

    pub fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    /// The file's `fields`, which are in its order.
    pub fn read(
        self,
        fields: &[usize],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let root = self.0.file_metadata().root_data_type();
        let mask = ProjectionMask::roots(
            root,
            fields.iter().map(|&at| root.children()[at].data_type().column_index()),
        );
        Ok(self.0.with_projection(mask).build().map(|batch| batch.map_err(failure)))
    }
}

fn failure(cause: ArrowError) -> viewmill_change::Error {
    let ArrowError::ExternalError(inner) = &cause else { return unreadable(cause) };
    match inner.downcast_ref() {
        Some(OrcError::DecodeTimestamp { .. }) => Code::Unsupported.error(
            "this ORC timestamp is not supported: a file with times before 1970 or after 2261 may not have some fractions of a second",
        ),
        _ => unreadable(inner),
    }
}
