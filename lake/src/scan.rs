//! Reading some columns of some objects. Several pieces, which are row groups or whole files, are
//! fetched and decoded at once, and their rows come out in order. Memory follows the pieces in
//! flight, not the table.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::Fields;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use viewmill_change::partition::Zone;
use viewmill_change::{ChangeBatch, Code, Column, Error, Result};

use crate::align::{FieldId, align, check_names, find};
use crate::parquet::ParquetFile;
use crate::records::RecordFile;
use crate::settings::Kind;
use crate::stores::{RUNTIME, wait};
use crate::{FILE_NAME, Lake, Listing, Object};

/// How many batches of a piece may wait to be taken.
const WAITING_BATCHES: usize = 128;
/// How many objects of a remote store are asked for at once.
const REMOTE_WIDTH: usize = 16;

/// Says for each of some groups of rows whether a query can need it.
pub type Judge = Box<dyn Fn(&[Zone], usize) -> Vec<bool> + Send + Sync>;

pub struct Scan {
    lake: Arc<Lake>,
    listing: Arc<Listing>,
    objects: Vec<Arc<Object>>,
    /// Those that the files hold, and those that are to be read, which may be any of the table's.
    stored: Vec<Column>,
    wanted: Vec<Column>,
    judge: Option<Judge>,
    read_bytes: AtomicU64,
}

/// Which of a file's fields a column is read from, with the numbers of the fields inside it.
type Source<'a> = Option<(usize, &'a [FieldId])>;

struct Piece {
    object: Arc<Object>,
    group: Option<(Arc<ParquetFile>, usize)>,
    bytes: u64,
}

impl Scan {
    /// Of the `wanted` ones among the table's `columns`, and of the objects that `judge` lets through.
    pub fn new(
        lake: Arc<Lake>,
        listing: Arc<Listing>,
        columns: &[Column],
        wanted: Vec<Column>,
        judge: Option<Judge>,
    ) -> Result<Self> {
        let is_gone = |column: &&Column| {
            listing.snapshot.is_some()
                && column.name != FILE_NAME
                && listing.columns().iter().all(|other| other.name != column.name.to_lowercase())
        };
        if let Some(column) = wanted.iter().find(is_gone) {
            let error = Code::UndefinedColumn
                .error(format!("column \"{}\" is not in the table's current schema", column.name));
            return Err(error.with_hint("CREATE OR REPLACE the external table"));
        }
        let passes = judge.as_ref().map(|judge| judge(listing.zones(), listing.objects.len()));
        let objects = listing
            .objects
            .iter()
            .enumerate()
            .filter(|(at, _)| passes.as_ref().is_none_or(|passes| passes[*at]));
        let objects = objects.map(|(_, object)| object.clone()).collect();
        let stored = columns
            .iter()
            .filter(|column| !lake.layout.partitions.contains(column))
            .cloned()
            .collect();
        Ok(Self { lake, listing, objects, stored, wanted, judge, read_bytes: 0.into() })
    }

    /// The same scan of other objects of its listing.
    pub fn of(self, objects: Vec<Arc<Object>>) -> Self {
        Self { objects, ..self }
    }

    pub fn read_bytes(&self) -> u64 {
        self.read_bytes.load(Ordering::Relaxed)
    }

    /// The bytes that it would read. Only footers are fetched.
    pub fn estimate(self: Arc<Self>) -> Result<u64> {
        wait(self.pieces().try_fold(0, async |sum, piece| Ok(sum + piece.bytes)))
    }

    /// Each batch with the URI of its object.
    pub fn stream(self: Arc<Self>) -> BoxStream<'static, Result<(Arc<Object>, ChangeBatch)>> {
        let width = self.width();
        let start = self.clone().pieces().map(move |piece| {
            let (scan, (sender, mut batches)) =
                (self.clone(), tokio::sync::mpsc::channel(WAITING_BATCHES));
            RUNTIME.spawn_blocking(move || {
                let outcome = piece.and_then(|piece| {
                    let mut emit =
                        |batch| Ok(sender.blocking_send(Ok((piece.object.clone(), batch))).is_ok());
                    Error::catch(|| scan.read(&piece, &mut emit))
                        .map_err(|error| scan.lake.hide(piece.object.blame(error)))
                });
                outcome.err().into_iter().for_each(|error| drop(sender.blocking_send(Err(error))));
            });
            std::future::ready(stream::poll_fn(move |context| batches.poll_recv(context)))
        });
        start.buffered(width).flatten().boxed()
    }

    pub fn collect(self: Arc<Self>) -> Result<Vec<(Arc<Object>, ChangeBatch)>> {
        wait(self.stream().try_collect())
    }

    fn width(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get());
        if self.objects.iter().all(|object| object.place.is_local()) {
            cores + 1
        } else {
            REMOTE_WIDTH
        }
    }

    fn pieces(self: Arc<Self>) -> BoxStream<'static, Result<Piece>> {
        let width = self.width();
        let opened = stream::iter(self.objects.clone()).map(move |object| {
            let scan = self.clone();
            RUNTIME.spawn_blocking(move || {
                Error::catch(|| scan.split(&object))
                    .map_err(|error| scan.lake.hide(object.blame(error)))
            })
        });
        let lost = |_| Err(Code::Internal.error("the store's thread was lost"));
        opened
            .buffered(width)
            .map(move |pieces| {
                pieces.unwrap_or_else(lost).map(|pieces| stream::iter(pieces).map(Ok))
            })
            .try_flatten()
            .boxed()
    }

    /// For each wanted column, which of a file's `fields` it is read from, and those fields in order.
    fn sources(&self, object: &Object, fields: &Fields) -> Result<(Vec<Source<'_>>, Vec<usize>)> {
        let ids = self.listing.snapshot.as_ref().map_or(&[][..], |snapshot| &snapshot.ids);
        if self.listing.snapshot.is_none() {
            let names = Vec::from_iter(
                fields
                    .iter()
                    .map(|field| field.name())
                    .filter(|name| object.value(&name.to_lowercase()).is_none()),
            );
            check_names(&names, &self.stored, self.lake.layout.are_inferred)?;
        }
        let is_stored =
            |column: &Column| column.name != FILE_NAME && object.value(&column.name).is_none();
        let sources = Vec::from_iter(
            self.wanted
                .iter()
                .map(|column| find(fields, &column.name, ids).filter(|_| is_stored(column))),
        );
        let read = (0..fields.len())
            .filter(|at| sources.iter().flatten().any(|(other, _)| other == at))
            .collect();
        Ok((sources, read))
    }

    fn split(&self, object: &Arc<Object>) -> Result<Vec<Piece>> {
        if self.lake.settings.kind != Kind::Parquet && !self.lake.settings.has_versions {
            return Ok(vec![Piece { object: object.clone(), group: None, bytes: object.size }]);
        }
        let file = Arc::new(ParquetFile::open(object.clone(), &self.lake.footers)?);
        let (sources, fields) = self.sources(object, file.schema().fields())?;
        let passes = self.judge.as_ref().map(|judge| {
            let zones = sources
                .iter()
                .zip(&self.wanted)
                .filter_map(|(source, column)| file.zone(source.as_ref()?.0, column));
            judge(&Vec::from_iter(zones), file.groups())
        });
        let piece = |group: usize| {
            let bytes =
                file.ranges(group, &fields).iter().map(|range| range.end - range.start).sum();
            Piece { object: object.clone(), group: Some((file.clone(), group)), bytes }
        };
        Ok((0..file.groups())
            .filter(|group| passes.as_ref().is_none_or(|passes| passes[*group]))
            .map(piece)
            .collect())
    }

    /// Gives `emit` the piece's rows, until it says that it has enough.
    fn read(
        &self,
        Piece { object, group, bytes }: &Piece,
        emit: &mut dyn FnMut(ChangeBatch) -> Result<bool>,
    ) -> Result<()> {
        self.read_bytes.fetch_add(*bytes, Ordering::Relaxed);
        let mut emit = |batch: ChangeBatch| emit(self.with_constants(object, batch)?);
        match (self.lake.settings.kind, group) {
            (_, Some((file, group))) => self.align_all(
                object,
                file.schema().fields(),
                |fields| file.read(*group, fields),
                &mut emit,
            ),
            (Kind::Records(format), _) => RecordFile::open(object, format, &self.lake.settings)?
                .read(&self.stored, &self.wanted, self.lake.layout.are_inferred, &mut emit),
            #[cfg(feature = "orc")]
            (Kind::Orc, _) => {
                let file = crate::orc::OrcFile::open(object.clone())?;
                self.align_all(
                    object,
                    file.schema().fields(),
                    |fields| Ok(file.read(fields)),
                    &mut emit,
                )
            }
            _ => unreachable!("the others are split into row groups"),
        }
    }

    fn align_all<B: Iterator<Item = Result<RecordBatch>>>(
        &self,
        object: &Object,
        fields: &Fields,
        read: impl FnOnce(&[usize]) -> Result<B>,
        emit: &mut dyn FnMut(ChangeBatch) -> Result<bool>,
    ) -> Result<()> {
        let (sources, fields) = self.sources(object, fields)?;
        for batch in read(&fields)? {
            let batch = batch?;
            let values = |(source, column): (&Source, &Column)| match source {
                Some((at, ids)) => align(
                    batch.column(fields.partition_point(|other| other < at)),
                    column,
                    ids,
                    self.lake.layout.are_inferred,
                ),
                None => Ok(new_null_array(&column.data_type, batch.num_rows())),
            };
            let columns = sources.iter().zip(&self.wanted).map(values).collect::<Result<_>>()?;
            if !emit(ChangeBatch::new(columns, vec![1; batch.num_rows()]))? {
                break;
            }
        }
        Ok(())
    }

    /// Fills in the columns whose one value the listing gives.
    fn with_constants(&self, object: &Object, batch: ChangeBatch) -> Result<ChangeBatch> {
        let values = |(column, read): (&Column, &ArrayRef)| match object
            .value(&column.name.to_lowercase())
            .or(object.value(&column.name))
        {
            _ if column.name == FILE_NAME => Ok(Arc::new(StringArray::from_iter_values(
                std::iter::repeat_n(&object.uri, batch.len()),
            )) as ArrayRef),
            Some(value) => Ok(take(
                &align(value, column, &[], false)?,
                &UInt32Array::from_value(0, batch.len()),
                None,
            )?),
            None if read.null_count() > 0
                && let Some((_, error)) = column.violations(read).into_iter().next() =>
            {
                Err(error)
            }
            None => Ok(read.clone()),
        };
        Ok(batch.with_columns(
            self.wanted.iter().zip(batch.columns()).map(values).collect::<Result<_>>()?,
        ))
    }
}
