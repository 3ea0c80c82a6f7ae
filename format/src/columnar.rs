//! Parquet and Arrow files, of which only the columns in use are read.

use std::fs::File;
use std::io::{BufReader, Read, Seek};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{FileReader, StreamReader};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use viewmill_change::{BATCH_ROWS, Code, Error, Result};

use crate::decode::locate;
use crate::{Codec, Field, Format, Records};

type Batches = Box<dyn RecordBatchReader + Send>;

fn unreadable(format: Format, cause: impl std::fmt::Display) -> Error {
    Code::BadData.error(format!("the file cannot be read as {}: {cause}", format.name()))
}

/// The file's batches, with `columns` only or with all.
fn batches(mut file: File, format: Format, columns: Option<Vec<usize>>) -> Result<Batches> {
    file.rewind()?;
    let mut open = || -> Result<Batches, Box<dyn std::error::Error>> {
        if format == Format::Parquet {
            let reader = ParquetRecordBatchReaderBuilder::try_new(file.try_clone()?)?;
            let mask = columns.clone().map_or(ProjectionMask::all(), |roots| {
                ProjectionMask::roots(reader.parquet_schema(), roots)
            });
            return Ok(Box::new(reader.with_projection(mask).with_batch_size(BATCH_ROWS).build()?));
        }
        // Arrow's stream form starts with a marker where its file form has its name.
        let mut start = [0; 4];
        file.read_exact(&mut start)?;
        file.rewind()?;
        let input = BufReader::new(file.try_clone()?);
        Ok(match start {
            [0xff, 0xff, 0xff, 0xff] => Box::new(StreamReader::try_new(input, columns.clone())?),
            _ => Box::new(FileReader::try_new(input, columns.clone())?),
        })
    };
    open().map_err(|cause| unreadable(format, cause))
}

pub(crate) fn schema(file: &File, format: Format) -> Result<SchemaRef> {
    Ok(batches(file.try_clone()?, format, None)?.schema())
}

pub(crate) struct Columnar {
    format: Format,
    batches: Batches,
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
        Ok(Self {
            format,
            batches: batches(file, format, Some(columns))?,
            places,
            rest: None,
            rows: 0,
        })
    }
}

impl Codec for Columnar {
    fn read(&mut self) -> Result<Records> {
        let mut remaining = self.rest.take().map(Ok).into_iter().chain(&mut self.batches);
        let next = remaining.find(|batch| !batch.as_ref().is_ok_and(|batch| batch.num_rows() == 0));
        let Some(batch) = next.transpose().map_err(|cause| unreadable(self.format, cause))? else {
            return Ok(Records::default());
        };
        let rows = batch.num_rows().min(BATCH_ROWS);
        self.rest = Some(batch.slice(rows, batch.num_rows() - rows));
        let columns = self
            .places
            .iter()
            .map(|place| place.map(|place| batch.column(place).slice(0, rows)))
            .collect();
        let places = (self.rows + 1..).take(rows).collect();
        self.rows += rows as u64;
        Ok(Records { columns, places, faults: Vec::new() })
    }
}
