//! What a lake table keeps for the views over it: the columns that they use, file by file. That is
//! how the rows of a file can be retracted once the file is gone.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use imbl::OrdMap;
use serde::{Deserialize, Serialize};
use viewmill_change::{ChangeBatch, Column, Result, StateSize};
use viewmill_lake::{FieldId, is_held_by};
use viewmill_spill::Memory;
use viewmill_store::{Run, Shelf};

#[derive(Clone, Default)]
pub(crate) struct Kept {
    /// None while no view reads the table.
    pub cover: Option<Cover>,
    /// By URI.
    pub files: OrdMap<String, Arc<File>>,
    /// When the listing that it last matched was taken, and that listing's digest.
    pub matched: Option<(Instant, u64)>,
    pub records: u64,
}

/// This and the types below are part of the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cover {
    /// The places in the table's changes that hold values, in order.
    pub columns: Vec<usize>,
    /// It differs where the same files would be read otherwise.
    pub signature: String,
    /// That of a Delta or Iceberg table.
    pub version: Option<i64>,
    /// How such a table knew the columns, by which they are found after its writer renames them.
    #[serde(default)]
    pub fields: Vec<FieldId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct File {
    pub version: String,
    pub rows: Vec<ChangeBatch>,
    /// The same rows, once a checkpoint has asked for them.
    #[serde(skip)]
    runs: OnceLock<Vec<Run>>,
}

impl File {
    pub fn new(version: String, rows: Vec<ChangeBatch>) -> Self {
        Self { version, rows, runs: OnceLock::new() }
    }

    /// One that a checkpoint holds.
    pub fn restored(version: String, runs: Vec<Run>, memory: &Memory) -> Result<Self> {
        let rows = runs.iter().map(|run| Ok(memory.keep(run.read()?))).collect::<Result<_>>()?;
        Ok(Self { version, rows, runs: runs.into() })
    }

    pub fn shelve(&self) -> Shelf {
        Shelf::of_runs(self.runs.get_or_init(|| self.rows.iter().cloned().map(Run::new).collect()))
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct FileChanges {
    pub cover: Option<Cover>,
    /// A file with no rows given is gone. Any other is new, or takes the place of its old self.
    pub files: Vec<(String, Option<File>)>,
}

impl Kept {
    /// Returns the changes that this makes to the table's rows.
    pub fn apply(&mut self, FileChanges { cover, files }: FileChanges) -> Vec<ChangeBatch> {
        let (mut retracted, mut added) = (Vec::new(), Vec::new());
        for (uri, file) in files {
            retracted.extend(
                self.files.remove(&uri).iter().flat_map(|old| &old.rows).map(ChangeBatch::negated),
            );
            added.extend(file.iter().flat_map(|file| file.rows.clone()));
            self.files.extend(file.map(|file| (uri, Arc::new(file))));
        }
        if cover.is_none() {
            *self = Self::default();
        }
        self.cover = cover;
        self.records += added.iter().map(|rows| rows.len() as u64).sum::<u64>();
        [retracted, added].concat()
    }

    /// Gives the rows the types that the table's `columns` have been widened to.
    pub fn widen(&mut self, columns: &[Column]) -> Result<()> {
        for (uri, file) in self.files.clone() {
            let widen = |rows: &ChangeBatch| widened(rows, 0..rows.columns().len(), columns);
            let rows = file.rows.iter().map(widen).collect::<Result<_>>()?;
            self.files.insert(uri, Arc::new(File::new(file.version.clone(), rows)));
        }
        Ok(())
    }

    /// Whether it keeps all these places of the table's changes.
    pub fn covers(&self, columns: &[usize]) -> bool {
        self.cover.as_ref().is_some_and(|cover| columns.iter().all(|at| cover.columns.contains(at)))
    }

    pub fn batches(&self) -> impl Iterator<Item = &ChangeBatch> {
        self.files.values().flat_map(|file| &file.rows)
    }

    pub fn size(&self) -> StateSize {
        self.batches().map(|batch| StateSize::in_memory(batch.len(), batch.bytes())).sum()
    }
}

/// `rows`, which hold these `places` of a lake table's changes, in the types that the table's
/// `columns` have been widened to.
pub(crate) fn widened(
    rows: &ChangeBatch,
    places: impl Iterator<Item = usize>,
    columns: &[Column],
) -> Result<ChangeBatch> {
    let widen = |(place, values): (usize, &ArrayRef)| match place
        .checked_sub(1)
        .and_then(|at| columns.get(at))
    {
        Some(Column { data_type, .. }) if is_held_by(values.data_type(), data_type) => {
            Ok(cast(values, data_type)?)
        }
        _ => Ok(values.clone()),
    };
    Ok(rows.with_columns(places.zip(rows.columns()).map(widen).collect::<Result<_>>()?))
}
