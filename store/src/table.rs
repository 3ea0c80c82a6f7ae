//! One table's rows. It turns records into changes, so that nothing after it needs an envelope.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use viewmill_change::{
    Bag, ChangeBatch, Code, Column, Envelope, Error, ErrorCounts, Result, RowSet, as_key, text,
};

use crate::Partitions;
use crate::keyed::Keyed;
use crate::partitions::Part;

pub struct Table {
    pub(crate) columns: Vec<Column>,
    pub(crate) key: Vec<usize>,
    envelope: Envelope,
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
    Counted(BTreeMap<Part, Bag>, Option<RowSet>),
    Keyed(Keyed),
}

impl Table {
    pub fn new(
        columns: &[Column],
        key: &[usize],
        envelope: Envelope,
        retain: bool,
    ) -> Result<Self> {
        let types: Vec<DataType> = columns.iter().map(|column| column.data_type.clone()).collect();
        let rows = match envelope {
            _ if !retain => Rows::Forgotten { lost: false },
            Envelope::Upsert => Rows::Keyed(Keyed::new(&types, key)?),
            _ => {
                let key_types: Vec<DataType> =
                    key.iter().map(|&column| types[column].clone()).collect();
                Rows::Counted(
                    [(0, Bag::new(&types)?)].into(),
                    (!key.is_empty()).then(|| RowSet::new(&key_types)).transpose()?,
                )
            }
        };
        Ok(Self {
            columns: columns.to_vec(),
            key: key.to_vec(),
            envelope,
            rows,
            partitions: None,
            errors: ErrorCounts::default(),
        })
    }

    /// A table like this one, with no rows.
    pub fn emptied(&self) -> Result<Self> {
        let table = Self::new(&self.columns, &self.key, self.envelope, self.retains())?;
        Ok(Self { partitions: self.partitions.clone(), ..table })
    }

    /// This table with one more column, given its rows with that column.
    pub fn widened(&self, column: Column, rows: Vec<ChangeBatch>) -> Result<Self> {
        let mut table = Self::new(
            &[&self.columns[..], &[column]].concat(),
            &self.key,
            self.envelope,
            self.retains(),
        )?;
        table.partitions = self.partitions.clone();
        if let Rows::Forgotten { lost } = self.rows {
            table.rows = Rows::Forgotten { lost };
        }
        rows.into_iter().try_for_each(|rows| table.apply(rows).map(drop))?;
        Ok(table)
    }

    pub fn width(&self) -> usize {
        self.columns.len()
    }

    pub fn key(&self) -> &[usize] {
        &self.key
    }

    pub fn envelope(&self) -> Envelope {
        self.envelope
    }

    /// The rows that it stores, and their bytes.
    pub fn size(&self) -> (usize, usize) {
        match &self.rows {
            Rows::Forgotten { .. } => (0, 0),
            Rows::Counted(bags, keys) => (
                self.count(),
                bags.values().map(Bag::bytes).chain(keys.iter().map(RowSet::bytes)).sum(),
            ),
            Rows::Keyed(rows) => rows.size(),
        }
    }

    /// About how many rows it has.
    pub fn count(&self) -> usize {
        match &self.rows {
            Rows::Forgotten { .. } => 0,
            Rows::Counted(bags, _) => bags.values().map(Bag::rows).sum(),
            Rows::Keyed(rows) => rows.count(),
        }
    }

    /// How many rows it has, counting each copy.
    pub fn total(&self) -> i64 {
        match &self.rows {
            Rows::Counted(bags, _) => bags.values().map(Bag::total).sum(),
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
        let types = self.types();
        let Rows::Counted(bags, keys) = &mut self.rows else { return Ok(()) };
        let rows = match bags.entry(part) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Bag::new(&types)?),
        };
        rows.update_checked(records, &mut self.errors);
        let values: Vec<ArrayRef> =
            records.project(&self.key).columns().iter().map(as_key).collect();
        keys.iter_mut().for_each(|keys| {
            keys.update(&records.with_columns(values.clone()), |row, before, after| {
                if (before > 1) != (after > 1) {
                    self.errors.add(
                        duplicate(&self.columns, &self.key, records, row),
                        if after > 1 { 1 } else { -1 },
                    );
                }
            });
        });
        Ok(())
    }

    /// Fails unless consolidated `changes` to a table with an index retract only rows that it has,
    /// and add at most one row for each key.
    pub fn check_keyed(&self, changes: &[ChangeBatch]) -> Result<()> {
        let Rows::Keyed(stored) = &self.rows else {
            return Ok(());
        };
        let mut added = Keyed::new(&self.types(), &self.key)?;
        for batch in changes {
            let side = |sign: i64| {
                batch.filter(
                    &batch
                        .diffs()
                        .iter()
                        .map(|diff| diff.signum() == sign)
                        .collect::<Vec<_>>()
                        .into(),
                )
            };
            stored.check_removals(&side(-1))?;
            added.insert(&side(1))?.map_or(Ok(()), |row| Err(self.duplicate(&side(1), row)))?;
        }
        Ok(())
    }

    /// Fails if consolidated `changes` to a table with no index retract a row that it does not have.
    pub fn check_counted(&mut self, changes: &[ChangeBatch]) -> Result<()> {
        let is_counted = matches!(self.rows, Rows::Counted(..));
        for batch in
            changes.iter().filter(|batch| is_counted && batch.diffs().iter().any(|&diff| diff < 0))
        {
            let is_retraction = Vec::from_iter(batch.diffs().iter().map(|&diff| diff < 0));
            for (part, rows) in self.locate(&batch.filter(&is_retraction.into()))? {
                if let Rows::Counted(bags, _) = &mut self.rows {
                    bags.get_mut(&part).ok_or_else(Error::missing_row)?.check_removals(&[rows])?;
                }
            }
        }
        Ok(())
    }

    pub(crate) fn types(&self) -> Vec<DataType> {
        self.columns.iter().map(|column| column.data_type.clone()).collect()
    }

    pub(crate) fn duplicate(&self, rows: &ChangeBatch, row: usize) -> Error {
        duplicate(&self.columns, &self.key, rows, row)
    }

    /// Some `columns` of the rows, with their counts. Given `keys`, it may leave out the other rows.
    pub fn scan(&self, columns: &[usize], keys: Option<&[ArrayRef]>) -> Result<Vec<ChangeBatch>> {
        let rows = match (&self.rows, keys) {
            (Rows::Keyed(rows), None) => return Ok(rows.scan(columns)),
            (Rows::Keyed(rows), Some(keys)) => rows.look_up(keys)?,
            (Rows::Counted(bags, _), _) => bags.values().flat_map(Bag::batches).collect(),
            (Rows::Forgotten { .. }, _) => Vec::new(),
        };
        Ok(rows.iter().map(|rows| rows.project(columns)).collect())
    }

    pub fn batches(&self) -> Result<Vec<ChangeBatch>> {
        self.scan(&Vec::from_iter(0..self.columns.len()), None)
    }
}

/// The error for the key of `row`, which another row has.
fn duplicate(columns: &[Column], key: &[usize], rows: &ChangeBatch, row: usize) -> Error {
    let names: Vec<&str> = key.iter().map(|&column| columns[column].name.as_str()).collect();
    let values: Vec<ArrayRef> =
        rows.project(key).slice(row, 1).columns().iter().map(as_key).collect();
    Code::DuplicateKey.error(format!("duplicate key {}", text::describe(&names, &values, 0)))
}
