//! Parquet and Arrow files, of which only the columns in use are read.

use std::fs::File;
use std::io::{Read, Seek};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{DataType, FieldRef, IntervalUnit, Schema, SchemaRef, TimeUnit};
use arrow::ipc::reader::{FileReader, StreamReader};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::schema::types::TypePtr;
use viewmill_change::{BATCH_ROWS, Code, Error, Result, types};

use crate::decode::locate;
use crate::{Codec, Field, Format, Records, parquet_threads};

type Batches = Box<dyn RecordBatchReader + Send>;

fn unreadable(format: Format, cause: impl std::fmt::Display) -> Error {
    Code::BadData.error(format!("the file cannot be read as {}: {cause}", format.name()))
}

/// Arrow's stream form starts with a marker where its file form has its name.
fn is_stream(mut file: &File) -> std::io::Result<bool> {
    let mut start = [0; 4];
    file.rewind().and_then(|()| file.read_exact(&mut start)).and_then(|()| file.rewind())?;
    Ok(start == [0xff; 4])
}

/// The file's batches, with `columns` only or with all.
fn batches(file: File, format: Format, columns: Option<Vec<usize>>) -> Result<Batches> {
    let open = || -> Result<Batches, Box<dyn std::error::Error>> {
        if format == Format::Parquet {
            let footer =
                parquet_footer(ParquetMetaDataReader::new().parse_and_finish(&file)?.into())?;
            if let Some(columns) = &columns
                && parquet_threads::are_of_use(&footer, columns)
            {
                return Ok(Box::new(parquet_threads::read(file.try_clone()?, &footer, columns)?));
            }
            let reader =
                ParquetRecordBatchReaderBuilder::new_with_metadata(file.try_clone()?, footer);
            let mask = columns.clone().map_or(ProjectionMask::all(), |roots| {
                ProjectionMask::roots(reader.parquet_schema(), roots)
            });
            return Ok(Box::new(reader.with_projection(mask).with_batch_size(BATCH_ROWS).build()?));
        }
        Ok(match is_stream(&file)? {
            true => Box::new(StreamReader::try_new(file.try_clone()?, columns.clone())?),
            false => Box::new(FileReader::try_new_buffered(file.try_clone()?, columns.clone())?),
        })
    };
    open().map_err(|cause| unreadable(format, cause))
}

/// Spark's and Hive's INT96 timestamps are asked for in microseconds, as nanoseconds wrap in 2262.
pub fn parquet_footer(metadata: Arc<ParquetMetaData>) -> Result<ArrowReaderMetadata, ParquetError> {
    let found = ArrowReaderMetadata::try_new(metadata, Default::default())?;
    let stored = found.parquet_schema().root_schema().get_fields();
    let field = |(field, stored): (&FieldRef, &TypePtr)| match field.data_type() {
        DataType::Timestamp(_, zone)
            if stored.is_primitive() && stored.get_physical_type() == Type::INT96 =>
        {
            field
                .as_ref()
                .clone()
                .with_data_type(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
        }
        _ => field.as_ref().clone(),
    };
    let wanted =
        Schema::new(found.schema().fields().iter().zip(stored).map(field).collect::<Vec<_>>());
    match wanted.fields() == found.schema().fields() {
        true => Ok(found),
        false => ArrowReaderMetadata::try_new(
            found.metadata().clone(),
            ArrowReaderOptions::new().with_schema(wanted.into()),
        ),
    }
}

pub(crate) fn schema(file: &File, format: Format) -> Result<SchemaRef> {
    Ok(batches(file.try_clone()?, format, None)?.schema())
}

pub(crate) struct Columnar {
    format: Format,
    batches: Batches,
    file: File,
    is_stream: bool,
    /// Where each field is in a batch.
    places: Vec<Option<usize>>,
    /// What is left of a batch that was too long.
    rest: Option<RecordBatch>,
    rows: u64,
}

impl Columnar {
    pub fn open(file: File, format: Format, fields: &[Field]) -> Result<Self> {
        let names: Vec<String> =
            schema(&file, format)?.fields().iter().map(|field| field.name().clone()).collect();
        let found = fields
            .iter()
            .map(|field| Ok(locate(field, &names)?.filter(|_| !field.unused)))
            .collect::<Result<Vec<_>>>()?;
        let columns: Vec<usize> =
            (0..names.len()).filter(|column| found.contains(&Some(*column))).collect();
        let places = found
            .iter()
            .map(|found| columns.iter().position(|column| Some(*column) == *found))
            .collect();
        let is_stream = is_stream(&file)?;
        let batches = batches(file.try_clone()?, format, Some(columns))?;
        let lacks_months = |t: &DataType| *t == DataType::Interval(IntervalUnit::DayTime);
        if let Some(field) = batches
            .schema()
            .fields()
            .iter()
            .find(|f| format == Format::Parquet && types::contains(f.data_type(), lacks_months))
        {
            let error = Code::Unsupported
                .error(format!("column \"{}\": Parquet's INTERVAL is not supported", field.name()));
            return Err(error.with_hint("write it as text"));
        }
        Ok(Self { format, batches, file, is_stream, places, rest: None, rows: 0 })
    }
}

impl Codec for Columnar {
    fn read(&mut self, limit: usize) -> Result<Records> {
        let mut remaining = self.rest.take().map(Ok).into_iter().chain(&mut self.batches);
        let next = remaining.find(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0));
        let Some(batch) = next.transpose().map_err(|cause| unreadable(self.format, cause))? else {
            let goes_on =
                self.is_stream && self.file.stream_position()? < self.file.metadata()?.len();
            return if goes_on {
                Err(unreadable(self.format, "bytes follow the end of the stream"))
            } else {
                Ok(Records::default())
            };
        };
        let rows = batch.num_rows().min(limit);
        self.rest = Some(batch.slice(rows, batch.num_rows() - rows));
        let columns = self
            .places
            .iter()
            .map(|place| place.map(|place| batch.column(place).slice(0, rows)))
            .collect();
        let places = (self.rows + 1..).take(rows).collect();
        self.rows += rows as u64;
        Ok(Records { columns, places, ..Records::default() })
    }
}
