//! A Parquet file's footer, with what Arrow's reader would get wrong or leave out put right.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::{ConvertedType, LogicalType, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};
use parquet::schema::types::ColumnDescPtr;
use viewmill_change::{Code, Result};

const EXTENSION: &str = "ARROW:extension:name";
const UUID: &str = "arrow.uuid";

pub(crate) fn is_uuid(field: &Field) -> bool {
    field.metadata().get(EXTENSION).is_some_and(|name| name == UUID)
}

pub fn parquet_footer(metadata: ParquetMetaData) -> Result<ArrowReaderMetadata, ParquetError> {
    let found = ArrowReaderMetadata::try_new(Arc::new(recounted(metadata)), Default::default())?;
    let mut leaves = found.parquet_schema().columns().iter();
    let fields = found.schema().fields().iter().map(|field| mended(field, &mut leaves));
    let wanted = Schema::new(Vec::from_iter(fields));
    if wanted.fields() == found.schema().fields() {
        return Ok(found);
    }
    let options = ArrowReaderOptions::new().with_schema(wanted.into());
    ArrowReaderMetadata::try_new(found.metadata().clone(), options)
}

/// Some writers leave the file's count of rows at zero, and the reader would then give none.
fn recounted(metadata: ParquetMetaData) -> ParquetMetaData {
    let rows =
        metadata.row_groups().iter().fold(0, |sum, group| group.num_rows().saturating_add(sum));
    let file = metadata.file_metadata();
    if rows == file.num_rows() {
        return metadata;
    }
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(String::from),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    ParquetMetaData::new(file, metadata.row_groups().to_vec())
}

/// Marks UUIDs, and asks for Spark's and Hive's INT96 timestamps in microseconds, as nanoseconds
/// wrap in 2262. The field's own columns are the next of `leaves`.
fn mended(field: &FieldRef, leaves: &mut std::slice::Iter<ColumnDescPtr>) -> FieldRef {
    let mut field = field.as_ref().clone();
    let data_type = match field.data_type().clone() {
        DataType::Struct(parts) => {
            DataType::Struct(parts.iter().map(|part| mended(part, leaves)).collect())
        }
        DataType::List(item) => DataType::List(mended(&item, leaves)),
        DataType::LargeList(item) => DataType::LargeList(mended(&item, leaves)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(mended(&item, leaves), size),
        DataType::ListView(item) => DataType::ListView(mended(&item, leaves)),
        DataType::LargeListView(item) => DataType::LargeListView(mended(&item, leaves)),
        DataType::Map(pair, is_sorted) => DataType::Map(mended(&pair, leaves), is_sorted),
        scalar => match (leaves.next(), scalar) {
            (Some(leaf), DataType::Timestamp(_, zone)) if leaf.physical_type() == Type::INT96 => {
                DataType::Timestamp(TimeUnit::Microsecond, zone)
            }
            (Some(leaf), bytes) if leaf.logical_type_ref() == Some(&LogicalType::Uuid) => {
                field.metadata_mut().insert(EXTENSION.into(), UUID.into());
                bytes
            }
            (_, scalar) => scalar,
        },
    };
    Arc::new(field.with_data_type(data_type))
}

/// Fails if the file's field `at` holds Parquet's INTERVAL, whose months the reader would drop.
pub fn check_parquet_field(footer: &ArrowReaderMetadata, at: usize) -> Result<()> {
    let schema = footer.parquet_schema();
    let is_interval = |leaf: usize| {
        schema.get_column_root_idx(leaf) == at
            && schema.columns()[leaf].converted_type() == ConvertedType::INTERVAL
    };
    if !(0..schema.num_columns()).any(is_interval) {
        return Ok(());
    }
    let name = footer.schema().field(at).name();
    let message = format!("column \"{name}\": Parquet's INTERVAL is not supported");
    Err(Code::Unsupported.error(message).with_hint("write it as text"))
}
