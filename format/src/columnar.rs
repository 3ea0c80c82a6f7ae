//! Parquet and Arrow files, of which only the columns in use are read.

use std::fs::File;
use std::io::{Read, Seek};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{FileReader, StreamReader};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use viewmill_change::{BATCH_ROWS, Code, Column, Error, Result};

use crate::header::{Matched, match_fields};
use crate::parquet_footer::{check_parquet_field, parquet_footer};
use crate::shapes::{always_fits, check_shape};
use crate::{Codec, Field, Format, Reading, Records, parquet_threads};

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

fn footer(file: &File) -> Result<ArrowReaderMetadata> {
    let metadata = ParquetMetaDataReader::new().parse_and_finish(file);
    metadata.and_then(parquet_footer).map_err(|cause| unreadable(Format::Parquet, cause))
}

fn parquet_batches(
    file: File,
    footer: ArrowReaderMetadata,
    columns: Vec<usize>,
) -> Result<Batches, ParquetError> {
    if parquet_threads::are_of_use(&footer, &columns) {
        return Ok(Box::new(parquet_threads::read(file, &footer, &columns)?));
    }
    let mask = ProjectionMask::roots(footer.parquet_schema(), columns);
    let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer);
    Ok(Box::new(reader.with_projection(mask).with_batch_size(BATCH_ROWS).build()?))
}

/// With no `columns`, the batches have all.
fn arrow_batches(file: &File, columns: Option<Vec<usize>>) -> Result<Batches> {
    let open = || -> Result<Batches, Box<dyn std::error::Error>> {
        Ok(match is_stream(file)? {
            true => Box::new(StreamReader::try_new(file.try_clone()?, columns)?),
            false => Box::new(FileReader::try_new_buffered(file.try_clone()?, columns)?),
        })
    };
    open().map_err(|cause| unreadable(Format::Arrow, cause))
}

pub(crate) fn schema(file: &File, format: Format) -> Result<SchemaRef> {
    match format {
        Format::Parquet => Ok(footer(file)?.schema().clone()),
        _ => Ok(arrow_batches(file, None)?.schema()),
    }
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
    /// Also gives the names of the file's fields, and how they match.
    pub fn open(
        file: File,
        fields: &[Field],
        reading: &Reading,
    ) -> Result<(Self, Vec<String>, Matched)> {
        let format = reading.format;
        let footer = (format == Format::Parquet).then(|| footer(&file)).transpose()?;
        let schema = match &footer {
            Some(footer) => footer.schema().clone(),
            None => schema(&file, format)?,
        };
        let names = Vec::from_iter(schema.fields().iter().map(|field| field.name().clone()));
        let mut matched = match_fields(fields, &names, reading.matching, &reading.ignored)?;
        let mut found = matched.places.clone();
        for (field, place) in fields.iter().zip(&mut found) {
            // The envelope's own fields have no type to keep to.
            let Some(at) = place.filter(|_| !field.data_type.is_null()) else { continue };
            let given = schema.field(at).data_type();
            footer.iter().try_for_each(|footer| check_parquet_field(footer, at))?;
            let column = Column::new(&field.name, field.data_type.clone());
            matched.warnings.extend(check_shape(given, &column, reading.matching)?);
            if field.unused && always_fits(given, &field.data_type) {
                *place = None;
            }
        }
        let columns = Vec::from_iter((0..names.len()).filter(|at| found.contains(&Some(*at))));
        let place = |found: &Option<usize>| columns.binary_search(found.as_ref()?).ok();
        let places = found.iter().map(place).collect();
        let is_stream = is_stream(&file)?;
        let batches = match footer {
            Some(footer) => parquet_batches(file.try_clone()?, footer, columns)
                .map_err(|cause| unreadable(format, cause))?,
            None => arrow_batches(&file, Some(columns))?,
        };
        Ok((Self { format, batches, file, is_stream, places, rest: None, rows: 0 }, names, matched))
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
