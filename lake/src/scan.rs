//! Reading some columns of some objects. Several pieces, which are row groups or whole files, are
//! fetched and decoded at once, and their rows come out in order. Memory follows the pieces in
//! flight, not the table.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::Fields;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use viewmill_change::partition::Zone;
use viewmill_change::{ChangeBatch, Code, Column, Error, Result};
use viewmill_format::{
    Findings, Format, Matching, Reading, check_shape, columns_of, match_columns,
};

use crate::deletes::{DeleteFiles, Deleted};
use crate::field_ids::FieldId;
use crate::parquet::ParquetFile;
use crate::place::{RUNTIME, wait};
use crate::projection::{Projection, Wanted};
use crate::settings::Kind;
use crate::widening::widened_type;
use crate::{FILE_NAME, Lake, Listing, Object, records};

/// How many batches of a piece may wait to be taken.
const WAITING_BATCHES: usize = 128;
/// How many objects of a remote store are asked for at once.
pub(crate) const REMOTE_WIDTH: usize = 16;
/// Further warnings of one scan are dropped.
const MAX_WARNINGS: usize = 10;

/// Says for each of some groups of rows whether a query can need it.
pub type Judge = Box<dyn Fn(&[Zone], usize) -> Vec<bool> + Send + Sync>;

pub struct Scan {
    lake: Arc<Lake>,
    objects: Vec<Arc<Object>>,
    /// The table's columns that the files hold.
    stored: Vec<Column>,
    /// Those that are to be read, which may be any of the table's, and the stored ones that are not.
    wanted: Vec<Wanted>,
    others: Vec<Wanted>,
    /// A wanted column that has kept its type for a view, although the writer has widened it.
    outgrown: Option<String>,
    judge: Option<Judge>,
    delete_files: DeleteFiles,
    read_bytes: AtomicU64,
    warnings: Mutex<Vec<String>>,
}

/// What the row groups of one file share.
struct OpenFile {
    parquet: ParquetFile,
    /// It has the wanted columns, then those that equality deletes compare, and then any to be checked.
    projection: Projection,
    deleted: OnceLock<Result<Deleted>>,
}

struct Piece {
    object: Arc<Object>,
    group: Option<(Arc<OpenFile>, usize)>,
    bytes: u64,
}

type Emit<'a> = &'a mut dyn FnMut(ChangeBatch) -> Result<bool>;

impl Scan {
    /// Of the `wanted` ones among the table's `columns`, and of the objects that `judge` lets through.
    /// A column that the writer has renamed is found if it is among the `former` fields.
    pub fn new(
        lake: Arc<Lake>,
        listing: &Listing,
        columns: &[Column],
        wanted: &[Column],
        former: &[FieldId],
        judge: Option<Judge>,
    ) -> Result<Self> {
        let passes = judge.as_ref().map(|judge| judge(listing.zones(), listing.objects.len()));
        let may_pass = |at: &usize| passes.as_ref().is_none_or(|passes| passes[*at]);
        let objects =
            (0..listing.objects.len()).filter(may_pass).map(|at| listing.objects[at].clone());
        let is_stored = |column: &&Column| !lake.layout.partitions.contains(column);
        let stored = Vec::from_iter(columns.iter().filter(is_stored).cloned());
        // A column that only the writer's schema has given a type cannot be wrong in it.
        let is_other = |column: &&Column| !wanted.contains(column) && !lake.follows_schema();
        let others =
            stored.iter().filter(is_other).filter_map(|it| listing.wanted(it, former).ok());
        let is_outgrown =
            |it: &&Column| lake.follows_schema() && widened_type(listing, it, former).is_some();
        Ok(Self {
            outgrown: wanted.iter().find(is_outgrown).map(|column| column.name.clone()),
            objects: objects.collect(),
            wanted: wanted.iter().map(|it| listing.wanted(it, former)).collect::<Result<_>>()?,
            others: others.collect(),
            stored,
            lake,
            judge,
            delete_files: DeleteFiles::default(),
            read_bytes: 0.into(),
            warnings: Mutex::default(),
        })
    }

    /// The same scan of other objects of its listing.
    pub fn of(self, objects: Vec<Arc<Object>>) -> Self {
        Self { objects, ..self }
    }

    pub fn read_bytes(&self) -> u64 {
        self.read_bytes.load(Ordering::Relaxed)
    }

    /// What the files that have been read so far give cause to say.
    pub fn warnings(&self) -> Vec<String> {
        self.warnings.lock().clone()
    }

    fn blame(&self, object: &Object, error: Error) -> Error {
        let error = self.lake.hide(object.blame(error));
        match self.outgrown.as_ref().filter(|name| error.message().contains(name.as_str())) {
            None => error,
            Some(name) => error.with_hint(format!(
                "the writer has widened \"{name}\", and a view that reads it cannot follow; \
                 ALTER EXTERNAL TABLE ... REFRESH says why"
            )),
        }
    }

    /// The bytes that it would read. Only footers are fetched.
    pub fn estimate(self: Arc<Self>) -> Result<u64> {
        wait(self.pieces().try_fold(0, async |sum, piece| Ok(sum + piece.bytes)))
    }

    /// Each batch with the URI of its object.
    pub fn stream(self: Arc<Self>) -> BoxStream<'static, Result<(Arc<Object>, ChangeBatch)>> {
        let width = self.width();
        let start = self.clone().pieces().map(move |piece| {
            let scan = self.clone();
            let (sender, mut batches) = tokio::sync::mpsc::channel(WAITING_BATCHES);
            RUNTIME.spawn_blocking(move || {
                let outcome = piece.and_then(|piece| {
                    let mut emit =
                        |batch| Ok(sender.blocking_send(Ok((piece.object.clone(), batch))).is_ok());
                    Error::catch(|| scan.read(&piece, &mut emit))
                        .map_err(|error| scan.blame(&piece.object, error))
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

    fn matching(&self) -> Matching {
        if self.lake.layout.are_inferred { Matching::Inferred } else { Matching::Optional }
    }

    /// The fields that a file may have although they are not among the stored columns.
    fn ignored(&self) -> Vec<String> {
        let partitions = self.lake.layout.partitions.iter().map(|column| column.name.clone());
        partitions.chain([FILE_NAME.into()]).collect()
    }

    fn note(&self, object: &Object, Findings { mut warnings, new_columns }: Findings) {
        for column in new_columns {
            let name = &column.name;
            warnings.push(format!(
                "{}: the field \"{name}\" was no column when this was read",
                object.uri
            ));
            self.lake.note_column(column);
        }
        let mut known = self.warnings.lock();
        for warning in warnings {
            let warning = self.lake.stores.secrets.hide_in(warning);
            if known.len() < MAX_WARNINGS && !known.contains(&warning) {
                known.push(warning);
            }
        }
    }

    /// Fails if a file with these `fields` is not an older or a newer form of the table.
    fn check_fields(&self, object: &Object, fields: &Fields) -> Result<()> {
        let names = Vec::from_iter(fields.iter().map(|field| field.name().clone()));
        let mut matched = match_columns(&self.stored, &names, self.matching(), &self.ignored())?;
        for (column, place) in self.stored.iter().zip(&matched.places) {
            if let Some(at) = place {
                matched.warnings.extend(check_shape(
                    fields[*at].data_type(),
                    column,
                    self.matching(),
                )?);
            }
        }
        let new = Fields::from_iter(matched.new_fields.iter().map(|at| fields[*at].clone()));
        let findings = Findings {
            warnings: matched
                .warnings
                .iter()
                .map(|text| format!("{}: {text}", object.uri))
                .collect(),
            new_columns: columns_of(&arrow::datatypes::Schema::new(new))?,
        };
        self.note(object, findings);
        Ok(())
    }

    fn projection(&self, object: &Object, fields: &Fields) -> Result<Projection> {
        if !self.lake.settings.has_versions {
            self.check_fields(object, fields)?;
        }
        let mut projection = Projection::default();
        let compared = object.deletes.equalities.iter().flat_map(|equalities| &equalities.columns);
        for wanted in self.wanted.iter().chain(compared) {
            projection.add(wanted, object, fields)?;
        }
        for other in &self.others {
            projection.add_check(other, object, fields)?;
        }
        Ok(projection)
    }

    fn split(&self, object: &Arc<Object>) -> Result<Vec<Piece>> {
        if self.lake.settings.kind != Kind::Parquet && !self.lake.settings.has_versions {
            return Ok(vec![Piece { object: object.clone(), group: None, bytes: object.size }]);
        }
        let parquet = ParquetFile::open(object.clone(), &self.lake.footers)?;
        let projection = self.projection(object, parquet.schema().fields())?;
        projection.fields.iter().try_for_each(|at| parquet.check_field(*at))?;
        let passes = self.judge.as_ref().map(|judge| {
            let is_wanted =
                |column: &Column| self.wanted.iter().any(|wanted| wanted.column == *column);
            let stored = projection.stored().filter(|(column, _)| is_wanted(column));
            let zones = stored.filter_map(|(column, at)| parquet.zone(at, column));
            judge(&Vec::from_iter(zones), parquet.groups())
        });
        let file = Arc::new(OpenFile { parquet, projection, deleted: OnceLock::new() });
        let piece = |group: usize| {
            let ranges = file.parquet.ranges(group, &file.projection.fields);
            let bytes = ranges.iter().map(|range| range.end - range.start).sum();
            Piece { object: object.clone(), group: Some((file.clone(), group)), bytes }
        };
        let may_pass = |group: &usize| passes.as_ref().is_none_or(|passes| passes[*group]);
        Ok((0..file.parquet.groups()).filter(may_pass).map(piece).collect())
    }

    /// Gives `emit` the piece's rows, until it says that it has enough.
    fn read(&self, Piece { object, group, bytes }: &Piece, emit: Emit) -> Result<()> {
        self.read_bytes.fetch_add(*bytes, Ordering::Relaxed);
        match (self.lake.settings.kind, group) {
            (_, Some((file, group))) => {
                let load = || self.delete_files.of(&object.deletes, &self.lake.footers);
                let deleted = file.deleted.get_or_init(load).as_ref().map_err(Error::clone)?;
                let batches = file.parquet.read(*group, &file.projection.fields)?;
                let first_row = file.parquet.first_row(*group);
                self.emit_all(batches, &file.projection, Some((deleted, first_row)), emit)
            }
            (Kind::Records(format), _) => self.read_records(object, format, emit),
            #[cfg(feature = "orc")]
            (Kind::Orc, _) => {
                let file = crate::orc::OrcFile::open(object.clone())?;
                let projection = self.projection(object, file.schema().fields())?;
                self.emit_all(file.read(&projection.fields)?, &projection, None, emit)
            }
            _ => unreachable!("the others are split into row groups"),
        }
    }

    /// `deleted` comes with the number in its file of the first row.
    fn emit_all(
        &self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        projection: &Projection,
        mut deleted: Option<(&Deleted, u64)>,
        emit: Emit,
    ) -> Result<()> {
        for batch in batches {
            let batch = batch?;
            let mut columns = projection.columns(&batch)?;
            let compared = columns.split_off(self.wanted.len());
            let mut rows = ChangeBatch::new(columns, vec![1; batch.num_rows()]);
            if let Some((deleted, next_row)) = &mut deleted {
                let numbers = *next_row..*next_row + batch.num_rows() as u64;
                *next_row = numbers.end;
                if let Some(kept) = deleted.kept(numbers, &compared)? {
                    rows = rows.filter(&kept.into());
                }
            }
            if !emit(rows)? {
                break;
            }
        }
        Ok(())
    }

    fn read_records(&self, object: &Arc<Object>, format: Format, emit: Emit) -> Result<()> {
        let settings = &self.lake.settings;
        let mut reading =
            Reading::new(format, settings.text.clone(), self.stored.clone(), self.matching());
        reading.text.date_orders = self.lake.layout.date_orders.clone();
        reading.ignored = self.ignored();
        reading.skips_bad = settings.max_bad_records > 0;
        let is_wanted = |column: &Column| self.wanted.iter().any(|wanted| wanted.column == *column);
        let used = Vec::from_iter(self.stored.iter().map(is_wanted));
        let note = |findings| self.note(object, findings);
        records::read(object, &reading, &used, settings.max_bad_records, note, |rows| {
            let values =
                |wanted: &Wanted| match self.stored.iter().position(|it| *it == wanted.column) {
                    Some(at) => Ok(rows.columns()[at].clone()),
                    None => wanted.repeated(
                        &wanted.constant(object).expect("it is a partition's or the file's name"),
                        rows.len(),
                    ),
                };
            emit(rows.with_columns(self.wanted.iter().map(values).collect::<Result<_>>()?))
        })
    }
}
