//! ORC objects, of which only the wanted columns' streams are fetched.

use std::io::{Cursor, Error as IoError};
use std::sync::Arc;

use arrow::array::{ArrayData, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use arrow::error::ArrowError;
use bytes::Bytes;
use chrono::{Offset, TimeZone};
use orc_rust::ArrowReaderBuilder;
use orc_rust::error::OrcError;
use orc_rust::projection::ProjectionMask;
use orc_rust::reader::ChunkReader;
use orc_rust::reader::metadata::FileMetadata;
use orc_rust::schema::TimestampPrecision;
use orc_rust::statistics::{ColumnStatistics, TypeStatistics};
use orc_rust::stripe::Stripe;
use viewmill_change::{BATCH_ROWS, Code, Error, Result, types};

use crate::Object;

/// A file up to this size is fetched whole, as its many small streams would each take a request.
const SMALL_BYTES: u64 = 1 << 20;
/// The library knows no summer time after this.
const LAST_YEAR_OF_RULES: i32 = 2099;

fn unreadable(cause: impl std::fmt::Display) -> Error {
    crate::unreadable("ORC", cause)
}

#[derive(Clone)]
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

pub(crate) struct OrcFile {
    reader: ArrowReaderBuilder<Chunks>,
    chunks: Chunks,
}

impl OrcFile {
    pub fn open(object: Arc<Object>) -> Result<Self> {
        let whole = (object.size <= SMALL_BYTES)
            .then(|| object.get(Vec::from_iter(Some(0..object.size))))
            .transpose()?;
        let chunks = Chunks(object, whole.and_then(|mut parts| parts.pop()));
        // The library asserts that the rows are structs.
        let opened = Error::catch(|| Ok(ArrowReaderBuilder::try_new(chunks.clone())));
        let reader =
            opened.map_err(|_| unreadable("its rows are not structs, or its footer is damaged"))?;
        let reader = reader.map_err(|cause| {
            unreadable(cause).with_hint(
                "it is damaged, or is of ORC 0.11 with no metadata section, which is not supported",
            )
        })?;
        let version = reader.file_metadata().file_format_version();
        if !version.is_empty() && !version.starts_with("0.") {
            return Err(Code::Unsupported
                .error(format!("version {version} of ORC's format is not supported")));
        }
        // The library will not round, and nanoseconds end in 2262. Before 1970 it can get them wrong.
        let is_wide = |statistics: &ColumnStatistics| matches!(statistics.type_statistics(), Some(TypeStatistics::Timestamp { min_utc, max_utc, .. }) if *min_utc < 0 || *max_utc > i64::MAX / 1_000_000);
        let statistics = reader.file_metadata().column_file_statistics();
        let precision = if statistics.is_empty() || statistics.iter().any(is_wide) {
            TimestampPrecision::Microsecond
        } else {
            TimestampPrecision::Nanosecond
        };
        let reader = reader.with_batch_size(BATCH_ROWS).with_timestamp_precision(precision);
        Ok(Self { reader, chunks })
    }

    pub fn schema(&self) -> SchemaRef {
        self.reader.schema()
    }

    /// The file's `fields`, which are in its order.
    pub fn read(
        self,
        fields: &[usize],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let schema = self.schema();
        let lacks_digits = |part: &DataType| matches!(part, DataType::Decimal128(0, _));
        if let Some(field) = fields
            .iter()
            .map(|at| schema.field(*at))
            .find(|it| types::contains(it.data_type(), lacks_digits))
        {
            let message = format!(
                "column \"{}\": ORC 0.11's decimal with no precision is not supported",
                field.name()
            );
            return Err(Code::Unsupported.error(message));
        }
        let metadata = self.reader.file_metadata().clone();
        let root = metadata.root_data_type();
        let columns = fields.iter().map(|&at| root.children()[at].data_type().column_index());
        let batches = self.reader.with_projection(ProjectionMask::roots(root, columns)).build();
        let mut chunks = self.chunks;
        let mut is_checked = false;
        Ok(batches.map(move |batch| {
            let batch = batch.map_err(failure)?;
            if !is_checked && batch.columns().iter().any(|column| has_far_time(&column.to_data())) {
                check_zones(&mut chunks, &metadata)?;
                is_checked = true;
            }
            Ok(batch)
        }))
    }
}

/// Whether there is a time with no zone after [`LAST_YEAR_OF_RULES`], at any depth.
fn has_far_time(values: &ArrayData) -> bool {
    const END_SECONDS: i64 = 4_102_444_800;
    let end = match values.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, None) => END_SECONDS * 1_000_000,
        DataType::Timestamp(TimeUnit::Nanosecond, None) => END_SECONDS * 1_000_000_000,
        _ => return values.child_data().iter().any(has_far_time),
    };
    values.buffer::<i64>(0)[..values.len()].iter().any(|time| *time >= end)
}

/// ORC keeps a time by its writer's zone, so the time is wrong if that zone's rules are not known.
fn check_zones(chunks: &mut Chunks, metadata: &FileMetadata) -> Result<()> {
    let no_columns =
        metadata.root_data_type().project(&ProjectionMask::roots(metadata.root_data_type(), []));
    for stripe in metadata.stripe_metadatas() {
        let stripe = Stripe::new(chunks, metadata, &no_columns, stripe).map_err(unreadable)?;
        let Some(zone) = stripe.writer_tz() else { continue };
        let offset = |month| {
            zone.with_ymd_and_hms(LAST_YEAR_OF_RULES, month, 15, 12, 0, 0)
                .single()
                .map(|time| time.offset().fix())
        };
        if offset(1) != offset(7) {
            let message = format!(
                "a time after {LAST_YEAR_OF_RULES} in an ORC file that was written in the zone {zone} is not supported"
            );
            return Err(Code::Unsupported.error(message).with_hint("write it in UTC"));
        }
    }
    Ok(())
}

fn failure(cause: ArrowError) -> Error {
    let ArrowError::ExternalError(inner) = &cause else { return unreadable(cause) };
    match inner.downcast_ref() {
        Some(OrcError::DecodeTimestamp { .. }) => Code::Unsupported.error(
            "this ORC timestamp is not supported: a file with times before 1970 or after 2261 may not have some fractions of a second",
        ),
        _ => unreadable(inner),
    }
}
