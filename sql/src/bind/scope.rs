//! The names that a `FROM` gives to the query around it.

use std::rc::Rc;

use arrow::datatypes::DataType;
use datafusion_common::{Column, DFSchema};
use viewmill_change::{Code, Error, Result};

use super::at_word;
use crate::ast::TableAlias;
use crate::name::folded;
use crate::{Guise, algebra};

/// A column, under the name by which a query can mean it.
#[derive(Clone)]
pub(super) struct Named {
    pub name: String,
    pub column: Column,
    pub data_type: DataType,
    pub guise: Option<Guise>,
    pub is_in_star: bool,
    /// A later column has taken its name, as a window does that is laid over windows.
    pub is_shadowed: bool,
    /// It holds a series in `FROM`, and is also what `value` means where nothing else has that name.
    pub is_series: bool,
    /// It is the only column of a function in `FROM`, and so is also what that function's alias means.
    pub is_whole_row: bool,
    /// The error for using it, if the reader has not been granted it.
    pub refusal: Option<Rc<Error>>,
}

impl Named {
    pub fn new(name: &str, (column, data_type): (Column, DataType)) -> Self {
        Self {
            name: name.into(),
            column,
            data_type,
            guise: None,
            is_in_star: true,
            is_shadowed: false,
            is_series: false,
            is_whole_row: false,
            refusal: None,
        }
    }

    /// Fails if the reader may not use it.
    pub fn check(&self) -> Result<()> {
        self.refusal.as_deref().map_or(Ok(()), |refusal| Err(refusal.clone()))
    }
}

/// An item of a `FROM` that has a name.
#[derive(Clone)]
pub(super) struct Table {
    /// Its alias, or its name as it was written.
    pub path: Vec<String>,
    pub columns: Rc<[Named]>,
}

#[derive(Clone, Default)]
pub(super) struct Scope {
    /// What a bare name can mean, in the order of `*`.
    pub columns: Vec<Named>,
    pub tables: Vec<Table>,
    /// For each table with a primary key: the columns of that key, and all those that it decides.
    pub keys: Vec<Rc<(Vec<Column>, Vec<Column>)>>,
}

impl Scope {
    /// The columns of `schema` under these `names`, with no table's name before them.
    pub fn of(names: &[String], schema: &DFSchema) -> Self {
        let columns = names.iter().zip(algebra::typed_columns(schema));
        Self {
            columns: columns.map(|(name, column)| Named::new(name, column)).collect(),
            ..Self::default()
        }
    }

    pub fn with_guises(mut self, guises: &[Option<Guise>]) -> Self {
        self.columns.iter_mut().zip(guises).for_each(|(column, guise)| column.guise = *guise);
        self
    }

    /// The same columns as those of one table, called `path`.
    pub fn called(self, path: Vec<String>) -> Self {
        Self { tables: vec![Table { path, columns: self.columns.clone().into() }], ..self }
    }

    /// The same columns as those of one table, under the alias and the names that it gives.
    pub fn aliased(mut self, alias: &TableAlias) -> Result<Self> {
        let TableAlias { explicit: _, name, columns, at } = alias;
        crate::refuse(&[
            (at.is_some(), "AT after an alias"),
            (columns.iter().any(|column| column.data_type.is_some()), "a type in an alias"),
        ])?;
        let mut shown = Vec::from_iter(self.columns.iter_mut().filter(|column| column.is_in_star));
        if columns.len() > shown.len() {
            let message = format!(
                "table \"{}\" has {} columns, but {} names are given",
                folded(name),
                shown.len(),
                columns.len()
            );
            return Err(at_word(Code::BadColumnReference.error(message), name));
        }
        for (column, given) in shown.iter_mut().zip(columns) {
            column.name = folded(&given.name);
            column.is_shadowed = false;
        }
        Ok(self.called(vec![folded(name)]))
    }

    /// The names of both, which must not have two tables of one name.
    pub fn beside(self, other: Self) -> Result<Self> {
        let is_taken = |table: &&Table| self.tables.iter().any(|own| own.path == table.path);
        if let Some(table) = other.tables.iter().find(is_taken) {
            let message =
                format!("table name \"{}\" is given more than once", table.path.join("."));
            return Err(Code::DuplicateAlias.error(message).with_hint("give each an alias"));
        }
        Ok(self.and(other))
    }

    /// The names of both, whether they clash or not.
    pub fn and(mut self, other: Self) -> Self {
        self.columns.extend(other.columns);
        self.tables.extend(other.tables);
        self.keys.extend(other.keys);
        self
    }

    pub fn has(&self, column: &Column) -> bool {
        let qualified = self.tables.iter().flat_map(|table| table.columns.iter());
        self.columns.iter().chain(qualified).any(|named| named.column == *column)
    }

    /// The table that `path` means. A schema that only one of the two names has is passed over.
    pub fn table(&self, path: &[String]) -> Result<Option<&Table>> {
        let fits =
            |table: &&Table| table.path.iter().rev().zip(path.iter().rev()).all(|(a, b)| a == b);
        let exact = self.tables.iter().find(|table| table.path == path && path.len() > 1);
        let mut tables = self.tables.iter().filter(fits);
        match (exact, tables.next(), tables.next()) {
            (Some(table), ..) | (None, Some(table), None) => Ok(Some(table)),
            (None, Some(_), Some(_)) => Err(Code::DuplicateAlias
                .error(format!("table name \"{}\" is ambiguous", path.join(".")))),
            (None, None, _) => Ok(None),
        }
    }
}

/// The one of `columns` that is called `name`, if any is.
pub(super) fn find<'a>(columns: &'a [Named], name: &str) -> Result<Option<&'a Named>> {
    let mut named = columns.iter().filter(|column| column.name == name && !column.is_shadowed);
    match (named.next(), named.next()) {
        (Some(_), Some(_)) => Err(Code::AmbiguousColumn
            .error(format!("column reference \"{name}\" is ambiguous"))
            .with_hint("put its table's name before it, or give one of the two an alias")),
        (found, _) => Ok(found),
    }
}

/// The one of `columns` that `name` means as the second name of a series, if there is just one.
pub(super) fn find_series<'a>(columns: &'a [Named], name: &str) -> Option<&'a Named> {
    let mut series = columns.iter().filter(|column| column.is_series && name == "value");
    series.next().filter(|_| series.next().is_none())
}

/// The names among `columns` that the reader may be told of.
pub(super) fn known_names(columns: &[Named]) -> impl Iterator<Item = &str> {
    let shown = columns.iter().filter(|column| column.refusal.is_none());
    shown.map(|column| column.name.as_str()).filter(|name| !name.contains(algebra::HIDDEN))
}
