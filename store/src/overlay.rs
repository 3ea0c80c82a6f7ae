//! A transaction's changes to one table. Nobody else sees them, and at commit they are checked
//! against the table as it is then: each row removed must still be there, and each key added free.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::{not, or};
use viewmill_change::{ChangeBatch, Code, Error, Result};
use viewmill_spill::Bag;

use crate::keyed::Keyed;
use crate::keyed_rows::KeyedRows;
use crate::shape::Shape;
use crate::version::Version;

pub struct Overlay {
    shape: Arc<Shape>,
    changes: Changes,
}

enum Changes {
    Counted(Box<Bag>),
    /// The table's rows that are gone, and the rows that are new.
    Keyed {
        removed: Box<Keyed>,
        added: Box<Keyed>,
    },
}

/// The first of `rows` whose key a stored row has that is not `removed`.
fn first_taken(rows: &ChangeBatch, stored: &KeyedRows, removed: &Keyed) -> Result<Option<usize>> {
    let is_stored = stored.has(rows)?;
    let is_removed = removed.rows().has(rows)?;
    Ok(is_stored.values().set_indices().find(|&row| !is_removed.value(row)))
}

fn conflict() -> Error {
    Code::Conflict
        .error("another transaction changed the same rows, or their table, first")
        .with_hint("run the transaction again")
}

impl Overlay {
    pub fn new(table: &Version) -> Result<Self> {
        let shape = table.shape().clone();
        let changes = match table.keyed() {
            Some(_) => Changes::Keyed {
                removed: Box::new(Keyed::new(&shape)?),
                added: Box::new(Keyed::new(&shape)?),
            },
            None => Changes::Counted(Box::new(Bag::new(&shape.types, &shape.memory)?)),
        };
        Ok(Self { shape, changes })
    }

    /// Fails if `table` has been altered since the transaction first wrote it.
    fn check_shape(&self, table: &Version) -> Result<()> {
        if self.shape.columns == table.shape().columns { Ok(()) } else { Err(conflict()) }
    }

    /// Removes rows that the transaction sees, and then adds others. After an error it must be dropped.
    pub fn edit(
        &mut self,
        table: &Version,
        removing: &[ChangeBatch],
        adding: &[ChangeBatch],
    ) -> Result<()> {
        self.check_shape(table)?;
        for rows in adding {
            for (column, values) in table.shape().columns.iter().zip(rows.columns()) {
                if let Some((_, error)) = column.violations(values).into_iter().next() {
                    return Err(error);
                }
            }
            table.check_fit(rows)?;
        }
        match (&mut self.changes, table.keyed()) {
            (Changes::Keyed { removed, added }, Some(stored)) => {
                for rows in removing {
                    let stored_rows = rows.filter(&not(&added.rows().has(rows)?)?);
                    added.upsert(&rows.negated())?;
                    removed.upsert(&stored_rows)?;
                }
                for rows in adding {
                    let mut taken = first_taken(rows, stored, removed)?;
                    if taken.is_none() {
                        taken = added.insert(rows)?;
                    }
                    if let Some(row) = taken {
                        return Err(table.shape().duplicate(rows, row));
                    }
                }
            }
            (Changes::Counted(net), None) => {
                for rows in removing {
                    net.update(&rows.negated());
                }
                for rows in adding {
                    net.update(rows);
                }
            }
            _ => return Err(conflict()),
        }
        Ok(())
    }

    /// As [`Version::scan`], as the transaction sees the table. `stored` is the table's rows, with
    /// all columns, as fetched for `keys`.
    pub fn scan(
        &self,
        table: &Version,
        stored: Vec<ChangeBatch>,
        columns: &[usize],
        keys: Option<&[ArrayRef]>,
    ) -> Result<Vec<ChangeBatch>> {
        self.check_shape(table)?;
        let memory = &self.shape.memory;
        match &self.changes {
            Changes::Counted(net) => {
                let mut sum = Bag::new(&self.shape.types, memory)?;
                stored.into_iter().chain(net.each_batch()).for_each(|rows| sum.update(&rows));
                Ok(memory.keep_all(sum.each_batch().map(|rows| rows.project(columns))))
            }
            Changes::Keyed { removed, added } => {
                let mut seen = Vec::with_capacity(stored.len());
                for rows in stored {
                    let is_hidden = or(&removed.rows().has(&rows)?, &added.rows().has(&rows)?)?;
                    seen.push(memory.keep(rows.project(columns).filter(&not(&is_hidden)?)));
                }
                seen.extend(added.rows().scan(columns, keys)?);
                Ok(seen)
            }
        }
    }

    /// The records that commit the transaction to `table`, which must be the latest version.
    /// The conflicts of a table with an index are found here. For any other, the records must also
    /// pass `Table::check_counted`.
    pub fn records(&self, table: &Version) -> Result<Vec<ChangeBatch>> {
        self.check_shape(table)?;
        match (&self.changes, table.keyed()) {
            (Changes::Keyed { removed, added }, Some(stored)) => {
                let mut records = Vec::new();
                for rows in removed.rows().batches().iter().map(ChangeBatch::negated) {
                    stored.check_removals(&rows).map_err(|_| conflict())?;
                    records.push(
                        self.shape.memory.keep(rows.filter(&not(&added.rows().has(&rows)?)?)),
                    );
                }
                for rows in added.rows().batches() {
                    if first_taken(&rows, stored, removed)?.is_some() {
                        return Err(conflict());
                    }
                    records.push(rows);
                }
                Ok(records)
            }
            (Changes::Counted(net), None) => Ok(net.batches()),
            _ => Err(conflict()),
        }
    }
}
