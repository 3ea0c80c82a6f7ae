//! Applies a batch of changes to a table in PostgreSQL. Each column travels as one array of texts,
//! so no value is ever part of a statement.

use std::collections::BTreeMap;

use arrow::array::{Array, BooleanArray, UInt32Array};
use viewmill_change::text::Output;
use viewmill_change::{BATCH_ROWS, ChangeBatch, Code, Column, Result};
use viewmill_postgres::{Client, Parameter, TableName, quoted};

use super::unwatched;
use crate::envelope::Wrapper;

/// The table, as the database describes it.
pub(super) struct Target {
    table: String,
    columns: Vec<TargetColumn>,
    key: Option<Vec<usize>>,
}

/// Its parts are SQL.
struct TargetColumn {
    name: String,
    /// A cast to this leaves the length to the assignment, which fails where a cast would cut.
    base_type: String,
    exact_type: String,
}

impl Target {
    pub fn new(client: &Client, table: &TableName, wrapper: &Wrapper) -> Result<Self> {
        let table = table.quoted();
        let sql = "SELECT attname::text, format_type(atttypid, -1), format_type(atttypid, atttypmod)
                   FROM pg_attribute WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped";
        let found = client.query(sql, &[Parameter::Text(&table)], &unwatched)?;
        let names = Vec::from_iter(found.iter().map(|row| row.get::<_, &str>(0)));
        let mut columns = Vec::new();
        for name in wrapper.rows.fields().iter().map(|field| field.name()) {
            let at = Column::position(&names, name).ok_or_else(|| {
                Code::UndefinedColumn
                    .error(format!("it has no column \"{name}\""))
                    .with_hint("add the column there, or drop the table so that the sink makes it")
            })?;
            columns.push(TargetColumn {
                name: quoted(names[at]),
                base_type: found[at].get(1),
                exact_type: found[at].get(2),
            });
        }
        Ok(Self { table, columns, key: wrapper.key.clone() })
    }

    /// Under a key, no two of the `changes` have the same one. If the table `is_new`, it has none of them.
    pub fn apply(&self, client: &Client, changes: &ChangeBatch, is_new: bool) -> Result<()> {
        let side = |is_added: bool| {
            let is_on_side = changes.diffs().iter().map(|diff| (*diff > 0) == is_added);
            changes.filter(&BooleanArray::from(Vec::from_iter(is_on_side)))
        };
        let Some(key) = self.key.as_ref().filter(|_| !is_new) else {
            let removed = side(false).negated();
            let counted = removed.with_columns(removed.arrays());
            send(client, &self.delete_copies(), &counted)?;
            return side(true).repeated().try_for_each(|rows| send(client, &self.insert(), &rows?));
        };
        for (nulls, rows) in by_nulls(&side(false), key)? {
            send(client, &self.delete(key, &nulls), &rows.project(key))?;
        }
        for (nulls, rows) in by_nulls(&side(true), key)? {
            send(client, &self.upsert(key, &nulls), &rows)?;
        }
        Ok(())
    }

    /// Runs its statements on no rows, which fails if the table or the role allows none.
    pub fn try_out(&self, client: &Client, only_inserts: bool) -> Result<()> {
        let width = self.columns.len();
        let mut statements = vec![(self.insert(), width)];
        if let Some(key) = &self.key {
            let nulls = vec![false; key.len()];
            statements.push((self.delete(key, &nulls), key.len()));
            statements.push((self.upsert(key, &nulls), width));
        } else if !only_inserts {
            statements.push((self.delete_copies(), width + 1));
        }
        for (sql, count) in statements {
            let parameters = Vec::from_iter((0..count).map(|_| Parameter::Texts(&[])));
            client.change(&sql, &parameters, &unwatched)?;
        }
        Ok(())
    }

    fn delete(&self, key: &[usize], nulls: &[bool]) -> String {
        let given = self.given(key, "");
        format!(
            "DELETE FROM {} AS target USING {given} WHERE {}",
            self.table,
            self.has_key(key, nulls)
        )
    }

    /// `ON CONFLICT` would need a unique index, and would not find a key that has a NULL.
    fn upsert(&self, key: &[usize], nulls: &[bool]) -> String {
        format!(
            "WITH given AS MATERIALIZED (SELECT * FROM {given}), \
             updated AS (UPDATE {table} AS target SET {sets} FROM given WHERE {has_key} RETURNING given.place) \
             INSERT INTO {table} ({names}) SELECT {values} FROM given WHERE place NOT IN (TABLE updated)",
            table = self.table,
            given = self.given(&Vec::from_iter(0..self.columns.len()), ""),
            sets = self
                .list(|at, column| format!("{} = given.v{at}::{}", column.name, column.base_type)),
            has_key = self.has_key(key, nulls),
            names = self.list(|_, column| column.name.clone()),
            values = self.values(),
        )
    }

    fn list(&self, item: impl Fn(usize, &TargetColumn) -> String) -> String {
        Vec::from_iter(self.columns.iter().enumerate().map(|(at, it)| item(at, it))).join(", ")
    }

    fn values(&self) -> String {
        self.list(|at, column| format!("given.v{at}::{}", column.base_type))
    }

    /// The parameters as a relation: `v<n>` for each of `columns`, any `extra` one, and a `place`.
    fn given(&self, columns: &[usize], extra: &str) -> String {
        let mut names = Vec::from_iter(columns.iter().map(|at| format!("v{at}")));
        if !extra.is_empty() {
            names.push(extra.into());
        }
        let arrays = Vec::from_iter((1..=names.len()).map(|number| format!("${number}")));
        format!(
            "unnest({}) WITH ORDINALITY AS given ({}, place)",
            arrays.join(", "),
            names.join(", ")
        )
    }

    /// A test that an index can serve, for keys that are NULL in just these places.
    fn has_key(&self, key: &[usize], nulls: &[bool]) -> String {
        let test = |(&at, &is_null): (&usize, &bool)| {
            let TargetColumn { name, exact_type, .. } = &self.columns[at];
            match is_null {
                true => format!("target.{name} IS NULL"),
                false => format!("target.{name} = given.v{at}::{exact_type}"),
            }
        };
        Vec::from_iter(key.iter().zip(nulls).map(test)).join(" AND ")
    }

    fn insert(&self) -> String {
        format!(
            "INSERT INTO {} ({}) SELECT {} FROM {}",
            self.table,
            self.list(|_, column| column.name.clone()),
            self.values(),
            self.given(&Vec::from_iter(0..self.columns.len()), "")
        )
    }

    /// Rows are compared by their texts, which tell apart all that differs, NULLs too.
    fn delete_copies(&self) -> String {
        format!(
            "DELETE FROM {table} WHERE (tableoid, ctid) IN (\
               SELECT part, address FROM (\
                 SELECT target.tableoid AS part, target.ctid AS address, given.copies::int8, \
                        row_number() OVER (PARTITION BY given.place) AS number \
                 FROM {table} AS target JOIN {given} ON ROW({own})::text = ROW({values})::text\
               ) AS found WHERE number <= copies)",
            table = self.table,
            given = self.given(&Vec::from_iter(0..self.columns.len()), "copies"),
            own = self.list(|_, column| format!("target.{}", column.name)),
            values = self.list(|at, column| format!("given.v{at}::{}", column.exact_type)),
        )
    }
}

/// The rows, by which of the `key`'s columns are NULL in them.
fn by_nulls(rows: &ChangeBatch, key: &[usize]) -> Result<Vec<(Vec<bool>, ChangeBatch)>> {
    let mut groups = BTreeMap::<Vec<bool>, Vec<u32>>::new();
    for row in 0..rows.len() {
        let nulls = key.iter().map(|&at| rows.columns()[at].is_null(row)).collect();
        groups.entry(nulls).or_default().push(row as u32);
    }
    let group = |(nulls, places)| Ok((nulls, rows.take(&UInt32Array::from(places))?));
    groups.into_iter().map(group).collect()
}

/// Runs `sql` on the rows, a bounded piece at a time.
fn send(client: &Client, sql: &str, rows: &ChangeBatch) -> Result<()> {
    for piece in rows.pieces(BATCH_ROWS) {
        let mut columns = Vec::new();
        for values in piece.columns() {
            let mut output = Output::new(values)?;
            let texts = (0..values.len()).map(|row| Ok(output.text(row)?.map(String::from)));
            columns.push(texts.collect::<Result<Vec<_>>>()?);
        }
        let texts = Vec::from_iter(
            columns.iter().map(|texts| Vec::from_iter(texts.iter().map(Option::as_deref))),
        );
        let parameters = Vec::from_iter(texts.iter().map(|texts| Parameter::Texts(texts)));
        client.change(sql, &parameters, &unwatched)?;
    }
    Ok(())
}
