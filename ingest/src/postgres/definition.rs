//! What a table that is read from PostgreSQL is declared as.

use viewmill_change::{Code, Column, Error, OptionList, Result};
use viewmill_postgres::TableName;

use crate::Marks;

/// A table has this mark if its columns came from the database, and so may not round a value.
pub(super) const INFERRED_MARK: &str = "inferred";

#[derive(Clone)]
pub struct Definition {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The places of its key's columns. With none, its records are changes.
    pub key: Vec<usize>,
    pub(super) is_inferred: bool,
}

pub(super) fn missing_table(name: &TableName) -> Error {
    Code::UndefinedRelation.error(format!("PostgreSQL has no table {name}"))
}

impl Definition {
    /// That of a table with these `options` and `marks`. This asks nothing of the database.
    pub fn new(
        options: OptionList,
        columns: Vec<Column>,
        key: Vec<usize>,
        marks: &Marks,
    ) -> Result<Self> {
        let (mut options, _) = options.resolved()?;
        options.choice("connector", &[("postgres", ())])?;
        let name = TableName::take(&mut options)?;
        options.finish()?;
        Ok(Self { name, columns, key, is_inferred: marks.contains_key(INFERRED_MARK) })
    }
}
