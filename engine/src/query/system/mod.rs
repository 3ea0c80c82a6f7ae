//! The catalog and the engine's state as rows: `information_schema`, `pg_catalog`, `SHOW` and `DESCRIBE`.

mod access;
mod activity;
mod indexes;
mod metrics;
mod postgres;
mod relations;
mod standard;
mod views;

use arrow::datatypes::SchemaRef;
use viewmill_catalog::{Entry, Schema};
use viewmill_change::{RelationId, Result};
use viewmill_sql::{Kind, Path, Rows};

pub(crate) use access::list_access;
pub(crate) use metrics::describe_metric_view;
pub(crate) use postgres::{POSTGRES_VERSION, look_up};
pub(crate) use relations::{describe, partitions_of};

use self::postgres::{DECLARED, Declared};
use super::Reader;
use crate::commands::{Inspection, Reply};
use crate::guard::EXCLUDED;
use crate::listing::Listing;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SystemTable {
    Schemata,
    Tables,
    Columns,
    Views,
    MaterializedViews,
    Sources,
    Sinks,
    RejectedRecords,
    TableConstraints,
    KeyColumnUsage,
    Partitions,
    TaskRuns,
    Activity,
    Indexes,
    /// One of PostgreSQL's, by its place among those.
    Postgres(usize),
}

/// The ids of PostgreSQL's come so far after the first of ours.
const POSTGRES_PLACE: usize = 1000;

/// Stored views know these by their places, so a new one goes last.
const TABLES: [(SystemTable, &str, &str); 14] = [
    (SystemTable::Schemata, "information_schema", "schemata"),
    (SystemTable::Tables, "information_schema", "tables"),
    (SystemTable::Columns, "information_schema", "columns"),
    (SystemTable::Views, "information_schema", "views"),
    (SystemTable::MaterializedViews, "information_schema", "materialized_views"),
    (SystemTable::Sources, "information_schema", "sources"),
    (SystemTable::Sinks, "information_schema", "sinks"),
    (SystemTable::RejectedRecords, "information_schema", "rejected_records"),
    (SystemTable::TableConstraints, "information_schema", "table_constraints"),
    (SystemTable::KeyColumnUsage, "information_schema", "key_column_usage"),
    (SystemTable::Partitions, "information_schema", "partitions"),
    (SystemTable::TaskRuns, "information_schema", "task_runs"),
    (SystemTable::Activity, "pg_catalog", "pg_stat_activity"),
    (SystemTable::Indexes, "information_schema", "indexes"),
];

/// One who lists a system table, for its rows or only for its columns.
struct Lister<'a> {
    reader: &'a Reader<'a>,
    wants_rows: bool,
}

impl<'a> Lister<'a> {
    /// Those that are `wanted` of what the user has some grant on.
    fn entries(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<(RelationId, &'a Entry)> {
        let catalog = self.reader.catalog();
        let user = self.reader.user;
        let named = catalog
            .names
            .values()
            .filter(|_| self.wants_rows)
            .map(|id| (*id, &*catalog.entries[id]));
        named
            .filter(|(id, entry)| {
                wanted(entry)
                    && self.reader.search.knows(&entry.name)
                    && (user.is_admin()
                        || catalog.rights(user, *id).is_any()
                        || entry.is_relation() && catalog.owns(user, *id))
            })
            .collect()
    }

    fn inspect<T>(&self, inspection: impl FnOnce(Reply<Vec<T>>) -> Inspection) -> Result<Vec<T>> {
        if !self.wants_rows {
            return Ok(Vec::new());
        }
        let found =
            self.reader.shared.coordinator.inspect(&|| self.reader.running.check(), inspection)?;
        self.reader.shared.published.save()?;
        Ok(found)
    }
}

impl SystemTable {
    /// As in PostgreSQL, a bare name finds a table of `pg_catalog`.
    pub fn named(path: &Path) -> Option<Self> {
        let schema = path.0.iter().nth_back(1).map_or("pg_catalog", String::as_str);
        if !["pg_catalog", "information_schema"].contains(&schema) {
            return None;
        }
        let name = path.0.last()?;
        let own = TABLES.iter().find(|it| it.1 == schema && it.2 == name).map(|it| it.0);
        let may_be_declared = path.0.len() > 1 || name.starts_with("pg_");
        let declared = || DECLARED.iter().position(|it| it.schema == schema && it.name == name);
        own.or_else(|| may_be_declared.then(declared)?.map(Self::Postgres))
    }

    pub fn with_id(id: RelationId) -> Option<Self> {
        match (EXCLUDED - id).checked_sub(1)? as usize {
            place if place < POSTGRES_PLACE => TABLES.get(place).map(|(table, ..)| *table),
            place if place < 2 * POSTGRES_PLACE => Some(Self::Postgres(place - POSTGRES_PLACE)),
            _ => None,
        }
    }

    fn place(self) -> usize {
        match self {
            Self::Postgres(place) => POSTGRES_PLACE + place,
            _ => TABLES.iter().position(|(table, ..)| *table == self).expect("each is listed"),
        }
    }

    pub fn id(self) -> RelationId {
        EXCLUDED - 1 - self.place() as u64
    }

    pub fn schema(self, reader: &Reader) -> Result<SchemaRef> {
        match self {
            Self::Postgres(place) => Ok(DECLARED[place].columns.clone()),
            _ => Ok(self.with_all_columns(&Lister { reader, wants_rows: false })?.schema().clone()),
        }
    }

    pub fn rows(self, reader: &Reader) -> Result<Rows> {
        self.with_all_columns(&Lister { reader, wants_rows: true })
    }

    /// One that PostgreSQL has too gets the rest of its columns there.
    fn with_all_columns(self, lister: &Lister) -> Result<Rows> {
        let rows = self.list(lister)?;
        match TABLES.get(self.place()).and_then(|(_, schema, name)| Declared::named(schema, name)) {
            Some(declared) => declared.appended_to(&rows),
            None => Ok(rows),
        }
    }

    fn list(self, lister: &Lister) -> Result<Rows> {
        Ok(match self {
            Self::Schemata => relations::schemata(lister),
            Self::Tables => relations::tables(lister),
            Self::Columns => standard::columns(lister),
            Self::Views => views::plain(lister),
            Self::MaterializedViews => views::materialized(lister),
            Self::Sources => relations::sources(lister),
            Self::Sinks => relations::sinks(lister),
            Self::RejectedRecords => relations::rejected_records(lister)?,
            Self::TableConstraints => standard::constraints(lister.reader, None),
            Self::KeyColumnUsage => standard::constraints(lister.reader, Some(&["p", "u"])),
            Self::Partitions => relations::partitions(lister, None)?,
            Self::TaskRuns => views::runs(lister)?,
            Self::Indexes => indexes::list(lister)?,
            Self::Postgres(place) => postgres::rows(&DECLARED[place], lister.reader)?,
            Self::Activity => activity::backends(lister),
        })
    }
}

/// The names of one kind, in one schema or in all.
pub(crate) fn show(reader: &Reader, kind: Kind, schema: Option<Schema>) -> Result<Rows> {
    if kind == Kind::Schema {
        return SystemTable::Schemata.list(&Lister { reader, wants_rows: true });
    }
    schema.iter().try_for_each(|schema| reader.catalog().check_schema_for(reader.user, schema))?;
    let is_inside = |entry: &Entry| {
        schema.as_ref().is_none_or(|(catalog, schema)| {
            entry.name.catalog == *catalog && entry.name.schema == *schema
        })
    };
    let entries = Lister { reader, wants_rows: true }
        .entries(|entry| entry.kind() == kind && is_inside(entry));
    Ok(Listing::of(entries).text("name", |item| item.1.name.clone()).rows())
}
