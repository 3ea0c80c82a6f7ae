//! What the database's catalog says of a table, and whether its changes can be followed.

use serde::Deserialize;
use viewmill_change::{Code, Result};

use crate::Watch;
use crate::client::{Client, Parameter};
use crate::names::{TableName, shown};
use crate::settings::Settings;

#[derive(Deserialize)]
pub struct Description {
    pub oid: u32,
    /// This is `pg_class.relkind`.
    kind: char,
    has_heirs: bool,
    /// It is partitioned, in version 14, whose sender does not notice when a table that it has met is
    /// attached or detached.
    is_misreported: bool,
    pub(crate) is_owned: bool,
    is_schema_usable: bool,
    hides_rows: bool,
    /// The number of its primary key's constraint, which is another once that has been dropped and added.
    pub primary_key: Option<u32>,
    /// The columns of each index that keeps the rows apart at every moment, the primary key's first.
    pub unique_keys: Vec<Vec<String>>,
    pub attributes: Vec<Attribute>,
    /// The tables that hold its rows: its partitions, or else itself.
    pub leaves: Vec<Leaf>,
    /// It is None unless the publication has the table, and differs if that has lacked it for a while.
    pub membership: Option<String>,
    pub(crate) is_filtered: bool,
}

#[derive(Deserialize)]
pub struct Attribute {
    pub name: String,
    pub number: i16,
    pub type_oid: u32,
    pub type_modifier: i32,
    /// These two are SQL, as the database has quoted it.
    pub type_name: String,
    pub collation: Option<String>,
    /// The type under all domains, of the value or else of the elements of its `dimensions`.
    pub base_oid: u32,
    pub base_modifier: i32,
    pub dimensions: usize,
    is_readable: bool,
    /// The transaction that last altered it.
    pub version: u32,
    /// A digest of the enums' labels and the composite types' fields in its type, which its texts depend on.
    pub spelling: Option<String>,
    is_virtual: bool,
    /// What a generated column is computed by, and the numbers of the columns that this reads.
    pub expression: Option<String>,
    pub inputs: Vec<i16>,
}

#[derive(Deserialize)]
pub struct Leaf {
    pub oid: u32,
    pub table: TableName,
    /// It changes when the table is truncated or rewritten.
    pub file: u32,
    /// The transactions that made it a partition, and that made it.
    pub attached: u32,
    created: u32,
    /// The sum of the transactions that attached the partitions above it, or 0 if there are none.
    pub branch: u64,
    /// The generated columns for which it has another expression than the table's.
    pub own_generated: Vec<String>,
    is_logged: bool,
    pub logs_whole_rows: bool,
    /// The columns of an old row that the log has, unless it has them all.
    pub identity: Vec<String>,
}

/// Each of the tables, or None if there is no such table.
pub fn describe(
    client: &Client,
    tables: &[&TableName],
    publication: &str,
    watch: Watch,
) -> Result<Vec<Option<Description>>> {
    let schemas = Vec::from_iter(tables.iter().map(|table| Some(table.schema.as_str())));
    let names = Vec::from_iter(tables.iter().map(|table| Some(table.name.as_str())));
    let parameters =
        [Parameter::Texts(&schemas), Parameter::Texts(&names), Parameter::Text(publication)];
    let mut descriptions = Vec::new();
    for row in client.query(include_str!("description.sql"), &parameters, watch)? {
        let description = row.get::<_, Option<&str>>(0).map(serde_json::from_str).transpose();
        descriptions.push(description.map_err(|error| {
            Code::Protocol.error(format!("PostgreSQL's catalog is not as expected: {error}"))
        })?);
    }
    Ok(descriptions)
}

/// The names of a schema's tables, less the partitions of others.
pub fn tables_in(client: &Client, schema: &str, watch: Watch) -> Result<Vec<String>> {
    let sql = "SELECT ARRAY(
                 SELECT relname::text FROM pg_class
                 WHERE relnamespace = n.oid AND relkind IN ('r', 'p') AND NOT relispartition
                 ORDER BY relname
               ) FROM pg_namespace n WHERE nspname = $1";
    let rows = client.query(sql, &[Parameter::Text(schema)], watch)?;
    rows.first().map(|row| row.get(0)).ok_or_else(|| {
        Code::UndefinedSchema.error(format!("PostgreSQL has no schema \"{schema}\""))
    })
}

impl Description {
    pub fn is_partitioned(&self) -> bool {
        self.kind == 'p'
    }

    /// Fails unless the log has all that happens to the table's rows, and publishing it breaks no statement.
    pub fn check_followable(&self, name: &TableName) -> Result<()> {
        if !matches!(self.kind, 'r' | 'p') {
            return Err(Code::WrongKind
                .error(format!("{name} is not a table, so PostgreSQL does not log its changes"))
                .with_hint("read the tables under it, and define the view here"));
        } else if self.has_heirs {
            return Err(Code::Unsupported
                .error(format!("other tables inherit from {name}, which is not supported"))
                .with_hint("read each of those, and unite them in a view"));
        } else if self.is_misreported {
            return Err(Code::Unsupported
                .error(format!("{name} is partitioned, which needs PostgreSQL 15 or later"))
                .with_hint("read each of its partitions, and unite them in a view"));
        }
        for Leaf { table, is_logged, logs_whole_rows, identity, .. } in &self.leaves {
            if !is_logged {
                return Err(Code::WrongKind
                    .error(format!("PostgreSQL does not log the changes of {table}"))
                    .with_hint(format!("in PostgreSQL, run ALTER TABLE {table} SET LOGGED")));
            } else if *logs_whole_rows && self.attributes.iter().any(|it| it.is_virtual) {
                return Err(Code::WrongState
                    .error(format!(
                        "{table} has REPLICA IDENTITY FULL and a virtual column, so its updates and deletes would fail once it is published"
                    ))
                    .with_hint("in PostgreSQL, make that column STORED, or use a key as the replica identity"));
            } else if !logs_whole_rows && identity.is_empty() {
                return Err(Code::WrongState
                    .error(format!(
                        "{table} has no replica identity, so its updates and deletes would fail once it is published"
                    ))
                    .with_hint(format!(
                        "in PostgreSQL, give it a primary key that is not deferrable, or run ALTER TABLE {table} REPLICA IDENTITY FULL"
                    )));
            }
        }
        Ok(())
    }

    /// Fails unless the role may read all rows of the columns with these `numbers`.
    pub fn check_readable(
        &self,
        name: &TableName,
        numbers: &[i16],
        settings: &Settings,
    ) -> Result<()> {
        let role = settings.role();
        let is_closed = |it: &Attribute| numbers.contains(&it.number) && !it.is_readable;
        let (fault, remedy) = if !self.is_schema_usable {
            let schema = shown(&name.schema);
            (
                format!("may not use the schema {schema}"),
                format!("GRANT USAGE ON SCHEMA {schema} TO {role}"),
            )
        } else if self.attributes.iter().any(is_closed) {
            (format!("may not read {name}"), format!("GRANT SELECT ON {name} TO {role}"))
        } else if self.hides_rows {
            (format!("is under row security on {name}"), format!("ALTER ROLE {role} BYPASSRLS"))
        } else {
            return Ok(());
        };
        Err(Code::Forbidden
            .error(format!("the role {role} {fault}"))
            .with_hint(format!("in PostgreSQL, run {remedy}")))
    }
}

impl Leaf {
    pub fn was_born_attached(&self) -> bool {
        self.created == self.attached
    }

    /// Whether a partition that is new may have had rows before it was in the table. The log lacks those.
    pub fn may_have_brought_rows(
        &self,
        was_born_in_table: bool,
        client: &Client,
        watch: Watch,
    ) -> Result<bool> {
        let mut sql = format!("SELECT FROM ONLY {}", self.table.quoted());
        if was_born_in_table {
            sql += &format!(" WHERE age(xmin) >= age('{}'::xid)", self.attached);
        }
        match client.query(&format!("{sql} LIMIT 1"), &[], watch) {
            Ok(rows) => Ok(!rows.is_empty()),
            Err(error) if error.is(Code::Unreachable) => Err(error),
            Err(_) => watch().map(|()| true),
        }
    }
}
