//! Decodes a large Parquet file's columns on threads of their own, as one thread decodes less than
//! two workers can take.

use std::fs::File;
use std::io::BufReader;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use arrow::array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow::error::ArrowError;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use viewmill_change::{BATCH_ROWS, Error};

use crate::input::At;

const MAX_THREADS: usize = 8;
/// How far each may run ahead, which is one epoch.
const WAITING_BATCHES: usize = 16;

/// A file that several threads read, each at its own place.
#[derive(Clone)]
struct SharedFile {
    file: Arc<File>,
    len: u64,
}

impl Length for SharedFile {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for SharedFile {
    type T = BufReader<At>;

    fn get_read(&self, place: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(At { file: self.file.clone(), place }))
    }

    fn get_bytes(&self, place: u64, length: usize) -> Result<Bytes, ParquetError> {
        if place.saturating_add(length as u64) > self.len {
            return Err(ParquetError::EOF("a page ends after the file does".into()));
        }
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, place)?;
        Ok(bytes.into())
    }
}

pub(crate) fn are_of_use(footer: &ArrowReaderMetadata, columns: &[usize]) -> bool {
    footer.metadata().file_metadata().num_rows() > (WAITING_BATCHES * BATCH_ROWS) as i64
        && !columns.is_empty()
        && std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1)
}

/// The file's `columns`, which are in its order.
pub(crate) fn read(
    file: File,
    footer: &ArrowReaderMetadata,
    columns: &[usize],
) -> Result<impl RecordBatchReader + Send + use<>, ParquetError> {
    let file = SharedFile { len: file.metadata()?.len(), file: file.into() };
    let start = |columns: &[usize]| -> Result<Receiver<_>, ParquetError> {
        let mask = ProjectionMask::roots(footer.parquet_schema(), columns.iter().copied());
        let reader =
            ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), footer.clone());
        let mut reader = reader.with_projection(mask).with_batch_size(BATCH_ROWS).build()?;
        let (sender, batches) = sync_channel(WAITING_BATCHES);
        std::thread::Builder::new().name("parquet".into()).spawn(move || {
            let panicked = |error: Error| Some(Err(ArrowError::ParquetError(error.to_string())));
            while let Some(batch) = Error::catch(|| Ok(reader.next())).unwrap_or_else(panicked) {
                let is_last = batch.is_err();
                if sender.send(batch).is_err() || is_last {
                    break;
                }
            }
        })?;
        Ok(batches)
    };
    let shares = columns.chunks(columns.len().div_ceil(MAX_THREADS));
    let shares = shares.map(start).collect::<Result<Vec<_>, _>>()?;
    let schema = Arc::new(footer.schema().project(columns)?);
    let whole = schema.clone();
    // A share that ends before the others leaves too few columns for the schema.
    let joined = move || {
        let parts = shares.iter().filter_map(|share| share.recv().ok());
        let parts = parts.collect::<Result<Vec<RecordBatch>, _>>()?;
        let columns = Vec::from_iter(parts.iter().flat_map(RecordBatch::columns).cloned());
        (!parts.is_empty()).then(|| RecordBatch::try_new(whole.clone(), columns)).transpose()
    };
    Ok(RecordBatchIterator::new(std::iter::from_fn(move || joined().transpose()), schema))
}
