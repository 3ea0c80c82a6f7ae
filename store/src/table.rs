//! One table's rows. It turns records into changes, so that nothing after it needs an envelope.
//! One thread writes it, and the others read its [`Version`]s.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use viewmill_change::{ChangeBatch, Column, Envelope, ErrorCounts, Result, StateSize};
use viewmill_spill::{Bag, Memory};

use crate::counted::{Counted, Hashed};
use crate::keyed::Keyed;
use crate::partitions::{Part, Partitions};
use crate::retention::Retention;
use crate::run::Run;
use crate::shape::Shape;
use crate::shelf::{Shelf, Shelved};
use crate::version::{Contents, SharedRows, Version};

pub struct Table {
    pub(crate) shape: Arc<Shape>,
    pub(crate) rows: Rows,
    pub(crate) partitions: Option<Partitions>,
    /// The rows that were retracted without being there, and the keys that repeat.
    errors: ErrorCounts,
}

pub(crate) enum Rows {
    /// `retain = false`. `lost` is whether any rows have passed.
    Forgotten {
        lost: bool,
    },
    /// With a primary key, also each key's count: diffs may break it for a while, so it is watched.
    Counted(Counted, Option<Box<Bag>>),
    Keyed(Keyed),
}

impl Table {
    pub fn new(
        columns: &[Column],
        key: &[usize],
        envelope: Envelope,
        retain: bool,
        memory: &Memory,
    ) -> Result<Self> {
        let shape = Arc::new(Shape::new(columns, key, envelope, memory));
        let rows = match envelope {
            _ if !retain => Rows::Forgotten { lost: false },
            Envelope::Upsert => Rows::Keyed(Keyed::new(&shape)?),
            _ if key.is_empty() => Rows::Counted(Counted::new(&shape)?, None),
            _ => {
                let keys = Bag::new(&shape.key_types(), memory)?;
                Rows::Counted(Counted::new(&shape)?, Some(Box::new(keys)))
            }
        };
        Ok(Self { shape, rows, partitions: None, errors: ErrorCounts::default() })
    }

    /// A table like this one, with no rows.
    pub fn emptied(&self) -> Result<Self> {
        let table = Self::new(
            &self.shape.columns,
            self.key(),
            self.envelope(),
            self.retains(),
            &self.shape.memory,
        )?;
        Ok(Self { partitions: self.partitions.clone(), ..table })
    }

    /// A table like this one, with other columns and no rows.
    pub fn reshaped(
        old: &Version,
        columns: &[Column],
        key: &[usize],
        envelope: Envelope,
    ) -> Result<Self> {
        let mut table = Self::new(columns, key, envelope, old.retains(), old.memory())?;
        table.partitions = old.partitions().cloned();
        if !old.is_whole() {
            table.forget();
        }
        Ok(table)
    }

    /// This table with more columns, given its rows with those.
    pub fn widened(&self, added: &[Column], rows: Vec<ChangeBatch>) -> Result<Self> {
        let columns = [&self.shape.columns[..], added].concat();
        let mut table =
            Self::new(&columns, self.key(), self.envelope(), self.retains(), &self.shape.memory)?;
        table.partitions = self.partitions.clone();
        if let Rows::Forgotten { lost } = self.rows {
            table.rows = Rows::Forgotten { lost };
        }
        rows.into_iter().try_for_each(|rows| table.apply(rows).map(drop))?;
        Ok(table)
    }

    /// The table as it is now. It takes constant time, whatever the rows and the partitions.
    pub fn version(&self) -> Version {
        let rows = match &self.rows {
            Rows::Forgotten { lost } => SharedRows::Forgotten { lost: *lost },
            Rows::Counted(rows, _) => {
                rows.version().map_or(SharedRows::Hashed, SharedRows::Appended)
            }
            Rows::Keyed(keyed) => SharedRows::Keyed(keyed.rows().version()),
        };
        Version::new(Contents {
            shape: self.shape.clone(),
            partitions: self.partitions.clone(),
            rows,
            count: self.count(),
            total: self.total(),
        })
    }

    pub fn width(&self) -> usize {
        self.shape.columns.len()
    }

    pub fn key(&self) -> &[usize] {
        &self.shape.key
    }

    pub fn envelope(&self) -> Envelope {
        self.shape.envelope
    }

    pub fn size(&self) -> StateSize {
        let size = match &self.rows {
            Rows::Forgotten { .. } => StateSize::default(),
            Rows::Counted(rows, keys) => {
                rows.size() + keys.as_deref().map(Bag::size).unwrap_or_default()
            }
            Rows::Keyed(keyed) => keyed.size(),
        };
        StateSize { rows: self.count(), ..size }
    }

    /// Moves rows to disk, if memory is pressed and they are many. A write does that by itself.
    /// Says whether versions that were taken before may now hold on to memory.
    pub fn relieve(&mut self) -> bool {
        match &mut self.rows {
            Rows::Forgotten { .. } => false,
            Rows::Counted(rows, keys) => {
                keys.iter_mut().for_each(|keys| keys.relieve());
                rows.relieve_all()
            }
            Rows::Keyed(keyed) => keyed.relieve(),
        }
    }

    /// About how many rows it has.
    pub fn count(&self) -> usize {
        match &self.rows {
            Rows::Forgotten { .. } => 0,
            Rows::Counted(rows, _) => rows.count(),
            Rows::Keyed(keyed) => keyed.rows().count,
        }
    }

    /// How many rows it has, counting each copy.
    pub fn total(&self) -> i64 {
        match &self.rows {
            Rows::Counted(rows, _) => rows.total(),
            _ => self.count() as i64,
        }
    }

    pub fn retains(&self) -> bool {
        !matches!(self.rows, Rows::Forgotten { .. })
    }

    /// Whether [`Self::scan`] gives every row that the table has been given.
    pub fn is_whole(&self) -> bool {
        !matches!(self.rows, Rows::Forgotten { lost: true })
    }

    /// Notes that rows have passed which it did not keep.
    pub fn forget(&mut self) {
        self.rows = Rows::Forgotten { lost: true };
    }

    /// Has a table that only grows show no row whose time in `column` is before `earliest`. With
    /// `lets_go` it frees them too, and says how many bytes that was.
    pub fn keep_from(&mut self, column: usize, earliest: i64, lets_go: bool) -> Result<usize> {
        match &mut self.rows {
            Rows::Counted(rows, _) => rows.retain(Retention { column, earliest }, lets_go),
            _ => Ok(0),
        }
    }

    /// Fails while the records so far do not add up to a table.
    pub fn check(&self) -> Result<()> {
        self.errors.check()
    }

    /// Applies records under the table's envelope, and returns the changes that they make.
    pub fn apply(&mut self, records: ChangeBatch) -> Result<Vec<ChangeBatch>> {
        match &mut self.rows {
            _ if records.is_empty() => return Ok(Vec::new()),
            _ if self.partitions.is_some() => return self.place(records),
            Rows::Keyed(rows) => return rows.upsert(&records),
            Rows::Forgotten { lost } => *lost = true,
            Rows::Counted(..) => self.count_in(0, &records)?,
        }
        Ok(vec![records])
    }

    /// Applies `records`, which are all in one partition of a table with no index.
    pub(crate) fn count_in(&mut self, part: Part, records: &ChangeBatch) -> Result<()> {
        let Rows::Counted(rows, _) = &mut self.rows else { return Ok(()) };
        rows.update(part, records, &mut self.errors)?;
        self.watch_keys(records);
        Ok(())
    }

    fn watch_keys(&mut self, records: &ChangeBatch) {
        let Rows::Counted(_, Some(keys)) = &mut self.rows else { return };
        keys.update_watched(
            &records.with_columns(self.shape.key_of(records)),
            |row, before, after| {
                if (before > 1) != (after > 1) {
                    self.errors
                        .add(self.shape.duplicate(records, row), if after > 1 { 1 } else { -1 });
                }
            },
        );
    }

    /// Its rows as they are now, for a checkpoint.
    pub fn shelve(&mut self) -> Shelf {
        match &mut self.rows {
            Rows::Forgotten { .. } => Shelf::default(),
            Rows::Counted(rows, _) => rows.shelve(),
            Rows::Keyed(keyed) => {
                let segments = keyed.rows().segments.clone();
                Shelf { listing: Some(Box::new(move || segments.shelved())), ..Shelf::default() }
            }
        }
    }

    /// Takes back what [`Self::shelve`] gave. It must be empty, and have its partitions.
    pub fn restore(&mut self, runs: &[Shelved<Run>]) -> Result<()> {
        match &mut self.rows {
            Rows::Forgotten { .. } => {}
            Rows::Keyed(keyed) => keyed.restore(runs)?,
            Rows::Counted(rows, keys) => {
                for runs in runs.chunk_by(|one, other| one.part == other.part) {
                    rows.restore(runs, &mut self.errors)?;
                }
                if keys.is_some() {
                    for shelved in runs {
                        self.watch_keys(&shelved.run.read()?);
                    }
                }
            }
        }
        Ok(())
    }

    /// Takes what [`Version::hashed_for`] has made of the table as it is now.
    pub fn adopt(&mut self, hashed: Hashed) {
        if let Rows::Counted(rows, _) = &mut self.rows {
            rows.adopt(hashed);
        }
    }

    /// Fails if consolidated `changes` to a table with no index retract a row that it does not have.
    /// It hashes the partitions that it looks in, so later versions do not have the rows.
    pub fn check_counted(&mut self, changes: &[ChangeBatch]) -> Result<()> {
        let Rows::Counted(rows, _) = &mut self.rows else { return Ok(()) };
        for batch in changes.iter().filter(|batch| batch.diffs().iter().any(|&diff| diff < 0)) {
            let is_retraction = Vec::from_iter(batch.diffs().iter().map(|&diff| diff < 0));
            let retractions = batch.filter(&BooleanArray::from(is_retraction));
            let located = match &self.partitions {
                Some(partitions) => partitions.locate(&retractions)?,
                None => vec![(0, retractions)],
            };
            for (part, retractions) in located {
                rows.check_removals(part, retractions)?;
            }
        }
        Ok(())
    }

    /// Some `columns` of the rows, with their counts. Given `keys`, it may leave out the other rows.
    pub fn scan(&self, columns: &[usize], keys: Option<&[ArrayRef]>) -> Result<Vec<ChangeBatch>> {
        match &self.rows {
            Rows::Forgotten { .. } => Ok(Vec::new()),
            Rows::Counted(rows, _) => Ok(rows.scan(columns)),
            Rows::Keyed(keyed) => keyed.rows().scan(columns, keys),
        }
    }

    pub fn batches(&self) -> Result<Vec<ChangeBatch>> {
        self.scan(&self.shape.all, None)
    }
}
