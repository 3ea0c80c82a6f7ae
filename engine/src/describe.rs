//! The catalog as rows: `information_schema`, `SHOW` and `DESCRIBE`.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Int64Array, RecordBatch, StringArray,
    TimestampMicrosecondArray,
};
use viewmill_change::{Envelope, RelationId, Result, types};
use viewmill_sql::{ColumnDefinition, Kind, Rows};

use crate::access::UserId;
use crate::catalog::{Body, Entry, Schema};
use crate::epochs::State;

pub(crate) const SYSTEM_TABLES: [&str; 12] = [
    "schemata",
    "tables",
    "columns",
    "views",
    "materialized_views",
    "sources",
    "sinks",
    "rejected_records",
    "table_constraints",
    "key_column_usage",
    "partitions",
    "task_runs",
];

/// Builds a result with one row for each of some items, a column at a time.
pub(crate) struct Listing<T> {
    items: Vec<T>,
    columns: Vec<(String, ArrayRef)>,
}

impl<T> Listing<T> {
    pub fn of(items: impl IntoIterator<Item = T>) -> Self {
        Self { items: items.into_iter().collect(), columns: Vec::new() }
    }

    pub fn maybe(mut self, name: &str, value: impl Fn(&T) -> Option<String>) -> Self {
        self.columns
            .push((name.into(), Arc::new(self.items.iter().map(value).collect::<StringArray>())));
        self
    }

    pub fn text<S: ToString>(self, name: &str, value: impl Fn(&T) -> S) -> Self {
        self.maybe(name, |item| Some(value(item).to_string()))
    }

    pub fn flag(mut self, name: &str, value: impl Fn(&T) -> Option<bool>) -> Self {
        self.columns
            .push((name.into(), Arc::new(self.items.iter().map(value).collect::<BooleanArray>())));
        self
    }

    /// From microseconds since 1970.
    pub fn time(mut self, name: &str, value: impl Fn(&T) -> Option<i64>) -> Self {
        self.columns.push((
            name.into(),
            Arc::new(self.items.iter().map(value).collect::<TimestampMicrosecondArray>()),
        ));
        self
    }

    pub fn number(mut self, name: &str, value: impl Fn(&T) -> Option<i64>) -> Self {
        self.columns
            .push((name.into(), Arc::new(self.items.iter().map(value).collect::<Int64Array>())));
        self
    }

    /// The three parts of a name.
    pub fn named(self, entry: impl Fn(&T) -> &Entry) -> Self {
        self.text("table_catalog", |item| entry(item).name.catalog.clone())
            .text("table_schema", |item| entry(item).name.schema.clone())
            .text("table_name", |item| entry(item).name.name.clone())
    }

    /// Has the columns from `first` on be NULL for the items that are not `shown`.
    pub fn only_for(mut self, first: &str, shown: impl Fn(&T) -> bool) -> Self {
        let hidden = BooleanArray::from_iter(self.items.iter().map(|item| Some(!shown(item))));
        for (_, values) in self.columns.iter_mut().skip_while(|(name, _)| name != first) {
            *values = arrow::compute::nullif(values, &hidden)
                .expect("each column has a value for each item");
        }
        self
    }

    pub fn rows(self) -> Rows {
        let batch = RecordBatch::try_from_iter_with_nullable(
            self.columns.into_iter().map(|(name, values)| (name, values, true)),
        );
        let batch = batch.expect("each column has a value for each item");
        Rows::new(batch.schema(), vec![batch])
    }
}

fn yes_or_no(truth: bool) -> &'static str {
    if truth { "YES" } else { "NO" }
}

fn column_details<T>(
    listing: Listing<T>,
    definition: impl Fn(&T) -> &ColumnDefinition,
) -> Listing<T> {
    listing
        .text("column_name", |item| definition(item).column.name.clone())
        .text("data_type", |item| match &definition(item).column {
            column if let Some(length) = column.max_chars => format!("VARCHAR({length})"),
            column => types::name(&column.data_type),
        })
        .text("is_nullable", |item| yes_or_no(!definition(item).column.not_null))
        .maybe("column_default", |item| definition(item).default.as_ref().map(ToString::to_string))
}

impl State {
    /// Those that are `wanted` of what the user has some grant on.
    pub fn all(
        &self,
        user: UserId,
        wanted: impl Fn(&Entry) -> bool,
    ) -> Listing<(RelationId, &Entry)> {
        Listing::of(self.catalog.names.values().map(|id| (*id, &self.catalog.entries[id])).filter(
            |(id, entry)| wanted(entry) && (user.is_admin() || self.rights(user, *id).is_any()),
        ))
    }

    pub fn sink_error(&self, id: RelationId) -> Option<String> {
        Some(self.check_sink(id).err()?.message().into())
    }

    /// One of [`SYSTEM_TABLES`].
    pub fn system_table(&self, name: &str, user: UserId) -> Result<Rows> {
        let error = |id: RelationId| self.check(id).err().map(|error| error.message().to_string());
        let word = |entry: &Entry, option: &str| entry.connector()?.word(&self.catalog, option);
        let late = |entry: &Entry| {
            Some(entry.table()?.rows.partitions()?.late_records as i64).filter(|_| user.is_admin())
        };
        Ok(match name {
            "rejected_records" if !user.is_admin() => {
                return Err(self.refusal(
                    user,
                    format_args!("SELECT on rejected_records, which is only admin's"),
                ));
            }
            "partitions" => self.list_partitions(None, user)?,
            "task_runs" => self.list_runs(user),
            "schemata" => Listing::of(
                self.catalog.schemas.iter().filter(|schema| self.sees_schema(user, schema)),
            )
            .text("catalog_name", |s| s.0.clone())
            .text("schema_name", |s| s.1.clone())
            .rows(),
            "tables" => self
                .all(user, Entry::is_relation)
                .named(|item| item.1)
                .text("table_type", |(_, entry)| {
                    entry
                        .kind()
                        .to_string()
                        .replace(
                            "table",
                            if entry.lake().is_some() { "external" } else { "base table" },
                        )
                        .to_uppercase()
                })
                .number("expired_records", |item| late(item.1))
                .rows(),
            "columns" => {
                let entries = self.all(user, |_| true).items.into_iter();
                let listing = Listing::of(entries.flat_map(|(id, entry)| {
                    let rights = self.rights(user, id);
                    entry
                        .columns
                        .iter()
                        .filter(move |definition| rights.lists(&definition.column.name))
                        .zip(1..)
                        .map(move |(column, at)| (entry, column, at))
                }));
                column_details(listing.named(|item| item.0), |item| item.1)
                    .number("ordinal_position", |item| Some(item.2))
                    .rows()
            }
            "views" => self
                .all(user, |entry| entry.kind() == Kind::View)
                .named(|item| item.1)
                .maybe("view_definition", |item| user.is_admin().then(|| item.1.sql.clone()))
                .rows(),
            "materialized_views" => self.list_views(user),
            "sources" => {
                let records = |entry: &Entry| {
                    entry
                        .lake()
                        .map(|table| table.kept.records)
                        .or(entry.table().map(|table| table.intake.records))
                };
                self.all(user, |entry| {
                    user.is_admin() && entry.kind() == Kind::Table && entry.connector().is_some()
                })
                .text("name", |item| item.1.name.clone())
                .maybe("connector", |item| item.1.connector()?.kind(&self.catalog))
                .text("envelope", |item| match item.1.table().map(|table| table.rows.envelope()) {
                    Some(Envelope::Append) => "append",
                    Some(Envelope::Diff) | None => "diff",
                    _ if word(item.1, "envelope").is_some_and(|word| word == "debezium") => {
                        "debezium"
                    }
                    Some(Envelope::Upsert) => "upsert",
                })
                .text("status", |item| item.1.trouble().map_or("running", |(status, _)| status))
                .number("records", |item| Some(records(item.1)? as i64))
                .number("lag_records", |item| {
                    Some(item.1.table()?.feed.as_ref()?.tally.figures.lock().lag_records as i64)
                })
                .maybe("error", |item| {
                    item.1.trouble().map(|(_, cause)| cause.to_string()).or(error(item.0))
                })
                .number("skipped_records", |item| {
                    Some(item.1.table()?.intake.rejected.count as i64)
                })
                .number("expired_records", |item| late(item.1))
                .rows()
            }
            "rejected_records" => {
                let tables = self
                    .all(user, |_| true)
                    .items
                    .into_iter()
                    .filter_map(|(_, entry)| Some((entry, entry.table()?)));
                let mut listing = Listing::of(tables.flat_map(|(entry, table)| {
                    table
                        .intake
                        .rejected
                        .latest
                        .iter()
                        .map(move |(cause, bytes)| (entry, cause, &bytes[..]))
                }))
                .text("name", |item| item.0.name.clone())
                .text("error", |item| item.1.message().to_string())
                .maybe("text", |item| String::from_utf8(item.2.to_vec()).ok());
                let bytes = BinaryArray::from_iter_values(listing.items.iter().map(|item| item.2));
                listing.columns.push(("record".into(), Arc::new(bytes)));
                listing.rows()
            }
            "table_constraints" | "key_column_usage" => {
                let tables = self.all(user, |entry| entry.kind() == Kind::Table).items.into_iter();
                let parts = tables.flat_map(|(id, entry)| {
                    let rights = self.rights(user, id);
                    entry
                        .key()
                        .filter(|key| {
                            key.iter().all(|&at| rights.lists(&entry.columns[at].column.name))
                        })
                        .into_iter()
                        .flatten()
                        .zip(1..)
                        .map(move |(column, at)| (entry, column, at))
                });
                let listing =
                    Listing::of(parts.filter(|part| part.2 == 1 || name == "key_column_usage"))
                        .text("constraint_schema", |item| item.0.name.schema.clone())
                        .text("constraint_name", |item| format!("{}_pkey", item.0.name.name))
                        .named(|item| item.0);
                match name {
                    "table_constraints" => {
                        listing.text("constraint_type", |_| "PRIMARY KEY").rows()
                    }
                    _ => listing
                        .text("column_name", |item| item.0.columns[item.1].column.name.clone())
                        .number("ordinal_position", |item| Some(item.2))
                        .rows(),
                }
            }
            _ => self
                .all(user, |entry| entry.kind() == Kind::Sink)
                .text("name", |item| item.1.name.clone())
                .maybe("relation", |item| {
                    if let Body::Sink(sink) = &item.1.body {
                        Some(self.catalog.entries[&sink.relation].name.to_string())
                    } else {
                        None
                    }
                })
                .maybe("connector", |item| word(item.1, "connector"))
                .text("status", |item| {
                    if self.sink_error(item.0).is_some() { "stalled" } else { "running" }
                })
                .maybe("error", |item| self.sink_error(item.0))
                .rows(),
        })
    }

    /// The names of one kind, in one schema or in all.
    pub fn show(&self, user: UserId, kind: Kind, schema: Option<Schema>) -> Result<Rows> {
        if kind == Kind::Schema {
            return self.system_table("schemata", user);
        }
        schema.iter().try_for_each(|schema| self.check_schema_for(user, schema))?;
        let is_inside = |entry: &Entry| {
            schema.as_ref().is_none_or(|(catalog, schema)| {
                entry.name.catalog == *catalog && entry.name.schema == *schema
            })
        };
        Ok(self
            .all(user, |entry| entry.kind() == kind && is_inside(entry))
            .text("name", |item| item.1.name.clone())
            .rows())
    }
}

impl Entry {
    pub fn describe(&self, is_listed: &dyn Fn(&str) -> bool) -> Rows {
        let key = self.key().unwrap_or_default();
        column_details(
            Listing::of(
                self.columns.iter().enumerate().filter(|item| is_listed(&item.1.column.name)),
            ),
            |item| item.1,
        )
        .text("is_key", |item| yes_or_no(key.contains(&item.0)))
        .rows()
    }
}
