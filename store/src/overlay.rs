//! A transaction's changes to one table. Nobody else sees them, and at commit they are checked
//! against the table as it is then: each row removed must still be there, and each key added free.

use arrow::array::ArrayRef;
use arrow::compute::not;
use arrow::datatypes::DataType;
use viewmill_change::{Bag, ChangeBatch, Code, Error, Result, consolidate};

use crate::Table;
use crate::keyed::Keyed;
use crate::table::Rows;

pub struct Overlay {
    types: Vec<DataType>,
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
fn first_taken(rows: &ChangeBatch, stored: &Keyed, removed: &Keyed) -> Option<usize> {
    (stored.has(rows).values() & &!removed.has(rows).values()).set_indices().next()
}

fn conflict() -> Error {
    Code::Conflict
        .error("another transaction changed the same rows first")
        .with_hint("run the transaction again")
}

impl Overlay {
    pub fn new(table: &Table) -> Result<Self> {
        let (types, keyed) =
            (table.types(), || Keyed::new(&table.types(), &table.key).map(Box::new));
        let changes = match table.rows {
            Rows::Keyed(_) => Changes::Keyed { removed: keyed()?, added: keyed()? },
            _ => Changes::Counted(Box::new(Bag::new(&types)?)),
        };
        Ok(Self { types, changes })
    }

    /// Fails if `table` has been altered since the transaction first wrote it.
    fn check_shape(&self, table: &Table) -> Result<()> {
        if self.types == table.types() { Ok(()) } else { Err(conflict()) }
    }

    /// Removes rows that the transaction sees, and then adds others. After an error it must be dropped.
    pub fn edit(
        &mut self,
        table: &Table,
        removing: &[ChangeBatch],
        adding: &[ChangeBatch],
    ) -> Result<()> {
        self.check_shape(table)?;
        for rows in adding {
            let mut violations = table
                .columns
                .iter()
                .zip(rows.columns())
                .flat_map(|(column, values)| column.violations(values));
            violations.next().map_or(Ok(()), |(_, error)| Err(error))?;
            table.check_fit(rows)?;
        }
        match (&mut self.changes, &table.rows) {
            (Changes::Keyed { removed, added }, Rows::Keyed(stored)) => {
                for rows in removing {
                    let stored_rows = rows.filter(&not(&added.has(rows))?);
                    added.upsert(&rows.negated())?;
                    removed.upsert(&stored_rows)?;
                }
                for rows in adding {
                    let taken = first_taken(rows, stored, removed)
                        .map_or_else(|| added.insert(rows), |row| Ok(Some(row)))?;
                    taken.map_or(Ok(()), |row| Err(table.duplicate(rows, row)))?;
                }
            }
            (Changes::Counted(net), _) => {
                let changes =
                    removing.iter().map(ChangeBatch::negated).chain(adding.iter().cloned());
                changes.for_each(|changes| net.update(&changes, |_, _| {}));
            }
            _ => return Err(conflict()),
        }
        Ok(())
    }

    /// As [`Table::scan`], as the transaction sees the table.
    pub fn scan(
        &self,
        table: &Table,
        columns: &[usize],
        keys: Option<&[ArrayRef]>,
    ) -> Result<Vec<ChangeBatch>> {
        self.check_shape(table)?;
        let mut rows = table.scan(&Vec::from_iter(0..self.types.len()), keys)?;
        match &self.changes {
            Changes::Counted(net) => rows = consolidate(&[rows, net.batches()].concat())?,
            Changes::Keyed { removed, added } => {
                for batch in &mut rows {
                    *batch = batch.filter(&not(&arrow::compute::or(
                        &removed.has(batch),
                        &added.has(batch),
                    )?)?);
                }
                rows.extend(keys.map_or_else(|| Ok(added.batches()), |keys| added.look_up(keys))?);
            }
        }
        Ok(rows.iter().map(|rows| rows.project(columns)).collect())
    }

    /// The records that commit the transaction, or a conflict.
    pub fn records(&self, table: &mut Table) -> Result<Vec<ChangeBatch>> {
        self.check_shape(table)?;
        match (&self.changes, &mut table.rows) {
            (Changes::Keyed { removed, added }, Rows::Keyed(stored)) => {
                let (mut records, adding) = (Vec::new(), added.batches());
                for rows in removed.batches().iter().map(ChangeBatch::negated) {
                    stored.check_removals(&rows).map_err(|_| conflict())?;
                    records.push(rows.filter(&not(&added.has(&rows))?));
                }
                let is_taken = |rows: &ChangeBatch| first_taken(rows, stored, removed).is_some();
                if adding.iter().any(is_taken) {
                    Err(conflict())
                } else {
                    Ok([records, adding].concat())
                }
            }
            (Changes::Counted(net), Rows::Counted(..) | Rows::Forgotten { .. }) => {
                let records = net.batches();
                table.check_counted(&records).map_err(|_| conflict()).map(|()| records)
            }
            _ => Err(conflict()),
        }
    }
}
