//! Parquet objects. Only the footer is fetched, and then the wanted columns of the row groups
//! whose statistics the filter does not rule out.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::basic::SortOrder;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};
use viewmill_change::partition::Zone;
use viewmill_change::{BATCH_ROWS, Code, Column, Result, convert};
use viewmill_format::{check_parquet_field, parquet_footer, widens};

use crate::Object;
use crate::place::Listed;

/// This much of a file's end is fetched in the hope that the footer is within it.
const TAIL_BYTES: u64 = 64 << 10;
/// Columns with less than this between them are fetched in one request, up to the second size.
const GAP_BYTES: u64 = 64 << 10;
const REQUEST_BYTES: u64 = 16 << 20;
const MAX_FOOTER_CACHE_BYTES: usize = 64 << 20;

fn unreadable(cause: impl std::fmt::Display) -> viewmill_change::Error {
    crate::unreadable("Parquet", cause)
}

fn joined(front: Bytes, back: &[u8]) -> Bytes {
    if back.is_empty() {
        return front;
    }
    let mut bytes = Vec::from(front);
    bytes.extend_from_slice(back);
    bytes.into()
}

/// Some parts of a file, each with where it starts.
struct Parts(Vec<(u64, Bytes)>);

impl Parts {
    fn from(&self, start: u64, length: u64) -> Option<Bytes> {
        let holds = |(first, bytes): &&(u64, Bytes)| {
            *first <= start && start.saturating_add(length) <= first + bytes.len() as u64
        };
        self.0.iter().find(holds).map(|(first, bytes)| bytes.slice((start - first) as usize..))
    }
}

impl Length for Parts {
    fn len(&self) -> u64 {
        self.0.iter().map(|(first, bytes)| first + bytes.len() as u64).max().unwrap_or(0)
    }
}

impl ChunkReader for Parts {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let longest = self
            .0
            .iter()
            .filter(|(first, _)| *first <= start)
            .map(|(first, bytes)| (first + bytes.len() as u64).saturating_sub(start))
            .max();
        Ok(self.get_bytes(start, longest.unwrap_or(0) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let bytes = self
            .from(start, length as u64)
            .ok_or_else(|| ParquetError::EOF("a page lies outside its column".into()))?;
        Ok(bytes.slice(..length))
    }
}

type ByVersion = HashMap<(String, String), ArrowReaderMetadata>;

/// The footers that have been read, by URI and version, and their bytes.
#[derive(Default)]
pub(crate) struct Footers(Mutex<(ByVersion, usize)>);

pub(crate) struct ParquetFile {
    object: Arc<Object>,
    footer: ArrowReaderMetadata,
    /// The end of the file, as far as that was fetched for the footer.
    tail: Bytes,
}

impl ParquetFile {
    pub fn open(object: Arc<Object>, footers: &Footers) -> Result<Self> {
        Self::open_sized(object.clone(), footers).or_else(|error| {
            // The size in a table's own metadata is wrong if a tool has rewritten the file.
            let may_differ = object.tag.is_none() && !error.is(Code::Unreachable);
            match may_differ.then(|| object.place.head()) {
                Some(Ok(Some(Listed { size, .. }))) if size != object.size => {
                    Self::open_sized(Arc::new(Object { size, ..Object::clone(&object) }), footers)
                }
                _ => Err(error),
            }
        })
    }

    fn open_sized(object: Arc<Object>, footers: &Footers) -> Result<Self> {
        let key = (object.uri.clone(), format!("{:?} {}", object.tag, object.size));
        if let Some(footer) = footers.0.lock().0.get(&key).cloned() {
            return Ok(Self { object, footer, tail: Bytes::new() });
        }
        let mut reader = ParquetMetaDataReader::new();
        let mut tail = Bytes::new();
        let mut length = TAIL_BYTES.min(object.size);
        loop {
            let front = object.size - length..object.size - tail.len() as u64;
            tail = joined(object.get(Vec::from_iter(Some(front)))?.remove(0), &tail);
            match reader.try_parse_sized(&tail, object.size) {
                Err(ParquetError::NeedMoreData(more))
                    if (length + 1..=object.size).contains(&(more as u64)) =>
                {
                    length = more as u64
                }
                outcome => break outcome.map_err(unreadable)?,
            }
        }
        let footer = reader.finish().and_then(parquet_footer).map_err(unreadable)?;
        let (cache, bytes) = &mut *footers.0.lock();
        if *bytes > MAX_FOOTER_CACHE_BYTES {
            (*cache, *bytes) = Default::default();
        }
        *bytes += 2 * footer.metadata().memory_size();
        cache.insert(key, footer.clone());
        Ok(Self { object, footer, tail })
    }

    pub fn schema(&self) -> &SchemaRef {
        self.footer.schema()
    }

    pub fn groups(&self) -> usize {
        self.footer.metadata().num_row_groups()
    }

    /// The number in the file of a row group's first row.
    pub fn first_row(&self, group: usize) -> u64 {
        self.footer.metadata().row_groups()[..group]
            .iter()
            .map(|group| group.num_rows() as u64)
            .sum()
    }

    /// Fails if its field `at` cannot be read.
    pub fn check_field(&self, at: usize) -> Result<()> {
        check_parquet_field(&self.footer, at)
    }

    /// What the row groups' statistics say of the file's field `at`, as `column`.
    pub fn zone(&self, at: usize, column: &Column) -> Option<Zone> {
        let (field, groups) = (self.schema().field(at), self.footer.metadata().row_groups());
        // NaN is left out of statistics.
        (widens(field.data_type(), &column.data_type)
            && !column.data_type.is_floating()
            && column.second_digits.is_none()
            && !column.data_type.is_nested())
        .then_some(())?;
        let statistics =
            StatisticsConverter::try_new(field.name(), self.schema(), self.footer.parquet_schema())
                .ok()?;
        let (leaf, statistics) = (
            statistics.parquet_column_index()?,
            statistics.with_missing_null_counts_as_zero(false),
        );
        // Early writers compared every type as signed numbers or bytes.
        let stored = self.footer.parquet_schema().column(leaf);
        let was_always_right =
            stored.sort_order() == SortOrder::SIGNED && !field.data_type().is_decimal();
        let is_sound = groups
            .iter()
            .filter_map(|group| group.column(leaf).statistics())
            .all(|found| was_always_right || !found.is_min_max_deprecated());
        (is_sound && stored.sort_order() != SortOrder::UNDEFINED).then_some(())?;
        let nulls = statistics.row_group_null_counts(groups).ok()?;
        Some(Zone {
            column: column.name.clone(),
            least: convert(&statistics.row_group_mins(groups).ok()?, &column.data_type).ok()?,
            greatest: convert(&statistics.row_group_maxes(groups).ok()?, &column.data_type).ok()?,
            has_null: nulls.iter().map(|nulls| nulls != Some(0)).collect(),
            has_value: groups
                .iter()
                .enumerate()
                .map(|(at, group)| nulls.is_null(at) || nulls.value(at) as i64 != group.num_rows())
                .collect(),
            is_exact: false,
        })
    }

    /// Where the file's `fields` are in one row group.
    pub fn ranges(&self, group: usize, fields: &[usize]) -> Vec<Range<u64>> {
        let chunks = self.footer.metadata().row_group(group).columns().iter().enumerate();
        let wanted = chunks.filter(|(leaf, _)| {
            fields.contains(&self.footer.parquet_schema().get_column_root_idx(*leaf))
        });
        wanted
            .map(|(_, chunk)| chunk.byte_range())
            .map(|(start, length)| start..start.saturating_add(length))
            .collect()
    }

    /// The `fields` of one row group, which are in the file's order.
    pub fn read(
        &self,
        group: usize,
        fields: &[usize],
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let mut missing = self.ranges(group, fields);
        let tail_start = self.object.size - self.tail.len() as u64;
        missing.retain(|range| !range.is_empty() && range.start < tail_start);
        missing.sort_by_key(|range| range.start);
        missing.dedup_by(|next, last| {
            let joins = next.start <= last.end.saturating_add(GAP_BYTES)
                && next.end - last.start <= REQUEST_BYTES;
            last.end = if joins { last.end.max(next.end) } else { last.end };
            joins
        });
        // What a column has in the tail is not fetched again.
        let reaches_tail =
            |range: &Range<u64>| (tail_start + 1..=self.object.size).contains(&range.end);
        let before_tail = |range: &Range<u64>| {
            range.start..if reaches_tail(range) { tail_start } else { range.end }
        };
        let fetched = self.object.get(missing.iter().map(before_tail).collect())?;
        let mut parts = vec![(tail_start, self.tail.clone())];
        for (range, bytes) in missing.iter().zip(fetched) {
            parts.push((
                range.start,
                if reaches_tail(range) { joined(bytes, &self.tail) } else { bytes },
            ));
        }
        let reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(Parts(parts), self.footer.clone());
        let mask = ProjectionMask::roots(self.footer.parquet_schema(), fields.iter().copied());
        let batches = reader
            .with_row_groups(vec![group])
            .with_projection(mask)
            .with_batch_size(BATCH_ROWS)
            .build();
        Ok(batches.map_err(unreadable)?.map(|batch| batch.map_err(unreadable)))
    }
}
