//! The system tables about schemas, tables, sources and sinks.

use viewmill_catalog::Entry;
use viewmill_change::{Column, Envelope, RelationId, Result, types};
use viewmill_sql::{Kind, Rows};

use super::Lister;
use crate::commands::{Inspection, unpartitioned};
use crate::condition::Condition;
use crate::feed::Rejection;
use crate::listing::Listing;
use crate::query::Reader;

/// This much of the skipped records can be read even while memory is near its limit.
const SMALL_LISTING_BYTES: usize = 16 << 20;

pub(super) fn yes_or_no(truth: bool) -> &'static str {
    if truth { "YES" } else { "NO" }
}

/// As Viewmill spells it.
pub(super) fn full_type(column: &Column) -> String {
    column
        .max_chars
        .map_or_else(|| types::name(&column.data_type), |length| format!("VARCHAR({length})"))
}

/// The columns of a relation that the reader may know of.
pub(crate) fn describe(reader: &Reader, id: RelationId, entry: &Entry) -> Rows {
    let rights = reader.catalog().rights(reader.user, id);
    let key = entry.key().unwrap_or_default();
    let listed = entry.columns.iter().enumerate().filter(|item| rights.lists(&item.1.column.name));
    Listing::of(listed)
        .text("column_name", |item| item.1.column.name.clone())
        .text("data_type", |item| full_type(&item.1.column))
        .text("is_nullable", |item| yes_or_no(!item.1.column.not_null))
        .maybe("column_default", |item| item.1.default.as_ref().map(ToString::to_string))
        .text("is_key", |item| yes_or_no(key.contains(&item.0)))
        .rows()
}

fn expired_records(reader: &Reader, id: RelationId) -> Option<i64> {
    let partitions = reader.snapshot.tables.get(&id)?.rows.partitions()?;
    reader.user.is_admin().then_some(partitions.late_records as i64)
}

/// It tells the time of a row, so it is shown only to those who may read them all.
fn watermark(reader: &Reader, id: RelationId) -> Option<i64> {
    reader
        .snapshot
        .tables
        .get(&id)?
        .watermark
        .filter(|_| reader.catalog().sees_whole(reader.user, id))
}

pub(super) fn schemata(lister: &Lister) -> Rows {
    let catalog = lister.reader.catalog();
    Listing::of(
        catalog.schemas.iter().filter(|schema| catalog.sees_schema(lister.reader.user, schema)),
    )
    .text("catalog_name", |schema| lister.reader.search.shown_catalog(&schema.0))
    .text("schema_name", |schema| schema.1.clone())
    .rows()
}

pub(super) fn tables(lister: &Lister) -> Rows {
    Listing::of(lister.entries(Entry::is_relation))
        .named(lister.reader.search, |item| item.1)
        .text("table_type", |(_, entry)| match entry.kind() {
            Kind::Table if entry.is_lake() => "EXTERNAL".into(),
            Kind::Table if entry.name.is_temporary() => "LOCAL TEMPORARY".into(),
            Kind::Table => "BASE TABLE".into(),
            other => other.to_string().to_uppercase(),
        })
        .number("expired_records", |item| expired_records(lister.reader, item.0))
        .time("watermark", |item| watermark(lister.reader, item.0))
        .text("is_insertable_into", |item| {
            yes_or_no(item.1.table().is_some_and(|it| it.connector.is_none()))
        })
        .rows()
}

pub(super) fn sources(lister: &Lister) -> Rows {
    let Reader { snapshot, user, .. } = *lister.reader;
    let catalog = &snapshot.catalog;
    let is_debezium = |entry: &Entry| {
        entry
            .connector()
            .and_then(|connector| catalog.option_word(connector, "envelope"))
            .is_some_and(|word| word == "debezium")
    };
    let is_off = lister.reader.shared.environment.options.is_safe_mode;
    Listing::of(lister.entries(|entry| {
        user.is_admin() && entry.kind() == Kind::Table && entry.connector().is_some()
    }))
    .text("name", |item| item.1.name.clone())
    .maybe("connector", |item| catalog.connector_kind(item.1.connector()?))
    .text("envelope", |item| match item.1.table().map(|table| table.envelope) {
        Some(Envelope::Append) => "append",
        Some(Envelope::Diff) | None => "diff",
        Some(Envelope::Upsert) if is_debezium(item.1) => "debezium",
        Some(Envelope::Upsert) => "upsert",
    })
    .text("status", |item| match snapshot.trouble(item.0) {
        Some((condition, _)) => condition,
        None if is_off => Condition::Paused,
        None => Condition::Running,
    })
    .number("records", |item| match snapshot.lakes.get(&item.0) {
        Some(table) => Some(table.kept.records as i64),
        None => Some(snapshot.tables.get(&item.0)?.records as i64),
    })
    .number("lag_records", |item| {
        Some(snapshot.feed(item.0)?.tally.figures.lock().lag_records as i64)
    })
    .maybe("error", |item| match snapshot.trouble(item.0) {
        Some((_, cause)) => Some(cause.to_string()),
        None => Some(snapshot.check(item.0).err()?.message().into()),
    })
    .number("skipped_records", |item| Some(snapshot.tables.get(&item.0)?.skipped_records as i64))
    .number("expired_records", |item| expired_records(lister.reader, item.0))
    .number("slot_bytes", |item| {
        Some(snapshot.feed(item.0)?.tally.figures.lock().slot_bytes? as i64)
    })
    .number("late_records", |item| Some(snapshot.tables.get(&item.0)?.late_records as i64))
    .time("watermark", |item| watermark(lister.reader, item.0))
    .rows()
}

pub(super) fn sinks(lister: &Lister) -> Rows {
    let snapshot = lister.reader.snapshot;
    let catalog = &snapshot.catalog;
    Listing::of(lister.entries(|entry| entry.kind() == Kind::Sink))
        .text("name", |item| item.1.name.clone())
        .maybe("relation", |item| Some(catalog.entries[&item.1.sink()?.relation].name.to_string()))
        .maybe("connector", |item| catalog.option_word(item.1.connector()?, "connector"))
        .text("status", |item| {
            if snapshot.check_sink(item.0).is_ok() {
                Condition::Running
            } else {
                Condition::Stalled
            }
        })
        .maybe("error", |item| Some(snapshot.check_sink(item.0).err()?.to_string()))
        .rows()
}

pub(super) fn rejected_records(lister: &Lister) -> Result<Rows> {
    let catalog = lister.reader.catalog();
    if !lister.reader.user.is_admin() {
        return Err(catalog.refusal(
            lister.reader.user,
            format_args!("SELECT on rejected_records, which is only admin's"),
        ));
    }
    let rejections = lister.inspect(Inspection::Rejections)?;
    let mut batches = Vec::new();
    let mut bytes = 0;
    for (id, entry) in lister.entries(|_| true) {
        let own = rejections.iter().filter(|(table, _)| *table == id).flat_map(|(_, parts)| parts);
        for part in own {
            lister.reader.running.check()?;
            bytes += part.bytes();
            if bytes > SMALL_LISTING_BYTES {
                lister.reader.shared.check_memory()?;
            }
            let rows = rejected_rows(&entry.name.to_string(), part.load()?);
            batches.extend_from_slice(rows.batches());
        }
    }
    Ok(Rows::new(rejected_rows("", Vec::new()).schema().clone(), batches))
}

fn rejected_rows(table: &str, records: Vec<Rejection>) -> Rows {
    Listing::of(records)
        .text("name", |_| table)
        .text("error", |item| item.0.message().to_string())
        .maybe("text", |item| String::from_utf8(item.1.to_vec()).ok())
        .bytes("record", |item| &item.1[..])
        .rows()
}

/// `SHOW PARTITIONS`.
pub(crate) fn partitions_of(reader: &Reader, id: RelationId) -> Result<Rows> {
    let catalog = reader.catalog();
    let entry = catalog.get(id)?;
    if !catalog.sees_whole(reader.user, id) {
        return Err(catalog.refusal(
            reader.user,
            format_args!("SELECT on every row and column of \"{}\"", entry.name),
        ));
    }
    let rows = reader.snapshot.gate(id).map(|gate| &gate.shown).or(reader
        .snapshot
        .tables
        .get(&id)
        .map(|table| &table.rows));
    if rows.is_none_or(|rows| rows.partitions().is_none()) {
        return Err(unpartitioned().at(entry.title()));
    }
    partitions(&Lister { reader, wants_rows: true }, Some(id))
}

/// The partitions of one table or view, or with the relations' names those of all.
pub(super) fn partitions(lister: &Lister, only: Option<RelationId>) -> Result<Rows> {
    let facts = lister.inspect(|reply| Inspection::Partitions(only, reply))?;
    let mut items = Vec::new();
    for (id, entry) in lister.entries(|_| true) {
        if lister.reader.catalog().sees_whole(lister.reader.user, id) {
            // They come in the order of their relations' ids.
            let own = &facts[facts.partition_point(|facts| facts.relation < id)..];
            let own = own.iter().take_while(|facts| facts.relation == id);
            items.extend(own.zip(1..).map(|(facts, position)| (entry, facts, position)));
        }
    }
    let listing = Listing::of(items);
    let listing =
        if only.is_some() { listing } else { listing.named(lister.reader.search, |item| item.0) }
            .text("partition_name", |(_, facts, _)| facts.name.clone())
            .maybe("lower_bound", |(_, facts, _)| facts.bounds.0.clone())
            .maybe("upper_bound", |(_, facts, _)| facts.bounds.1.clone())
            .number("total_rows", |(_, facts, _)| Some(facts.rows))
            .number("total_bytes", |(_, facts, _)| Some(facts.bytes as i64))
            .time("expires_at", |(_, facts, _)| facts.expires_at)
            .time("last_refresh_time", |(_, facts, _)| facts.refreshed_at)
            .number("waiting_changes", |(_, facts, _)| Some(facts.waiting_changes? as i64));
    Ok(match only {
        Some(_) => listing.rows(),
        None => {
            listing.number("partition_ordinal_position", |(.., position)| Some(*position)).rows()
        }
    })
}
