//! Making and altering tables.

use std::sync::Arc;

use arrow::array::ArrayRef;
use viewmill_catalog::properties::{no_effect, take_hints};
use viewmill_catalog::{
    Body, Connector, Entry, TableDefinition, definitions, name_in, redacted, storage,
};
use viewmill_change::partition::{Expiry, Scheme};
use viewmill_change::zone::Zone;
use viewmill_change::{
    ChangeBatch, Code, Column, Envelope, Error, OptionList, RelationId, Result, Secrets,
};
use viewmill_ingest::FileSource;
use viewmill_spill::Memory;
use viewmill_sql::{
    ColumnDefinition, Constraints, CreateTable, Kind, Name, PartitionChange, Partitions as Which,
    Path, Resumption, Rows, Select, Storage, Target, resolved_type,
};
use viewmill_store::{Partitions, Table};

use super::connections::layered;
use super::indexes::{index_entry, wait_until_filled};
use super::{Context, databases, event_time, lakes, replacing};
use crate::commands::{Alteration, Effect, Filter, PartitionEdit, take_properties};
use crate::feed::{Recipe, Tally};
use crate::interrupt::to_the_end;
use crate::query::Reader;
use crate::query::constraints::check_rows;
use crate::sources::{Group, recipe, reload};

/// The options that the rows so far, or the source's position, depend on.
const FIXED_OPTIONS: [&str; 8] = [
    "connector",
    "envelope",
    "format",
    "retain",
    "start",
    "topic",
    "topic_pattern",
    "transaction_topic",
];

pub(super) fn metadata_needs_connector(column: &str) -> Error {
    Code::BadTable.error(format!("column \"{column}\" is METADATA, and the table has no connector"))
}

pub(super) fn has_connector(options: &OptionList) -> bool {
    ["connector", "connection", "path", "brokers"].iter().any(|name| options.get(name).is_some())
}

/// The name that the table is to have.
pub(super) fn name_of(reader: &Reader, create: &CreateTable) -> Result<Name> {
    match (&create.path.0[..], reader.search.temporary_schema()) {
        ([name], Some(schema)) if create.is_temporary() => Ok(name_in(schema, name)),
        _ => Some(reader.name_of(&create.path))
            .filter(|name| name.is_temporary() || !create.is_temporary())
            .ok_or_else(|| {
                Code::BadTable
                    .error("a temporary table is in no schema")
                    .with_hint("give it a name of one part")
            }),
    }
}

/// Also returns the rows of its query, if it has one.
pub(super) fn create(
    context: &Context,
    create: CreateTable,
) -> Result<Option<(RelationId, Vec<ChangeBatch>)>> {
    let reader = &context.reader;
    let name = name_of(reader, &create)?;
    let CreateTable {
        path: _,
        or_replace,
        lifetime: _,
        if_not_exists,
        columns: mut declared,
        mut primary_key,
        constraints: Constraints { checks, uniques, stated_key, key_name },
        metadata,
        watermark,
        mut options,
        storage: Storage { division, mut properties, hints, .. },
        query,
    } = create;
    let old = context.catalog().taken(&name, Kind::Table, if_not_exists || or_replace)?;
    if old.is_some() && if_not_exists {
        return Ok(None);
    }
    let (sql, has_connector) = (redacted(context.sql, &options), has_connector(&options));
    if has_connector && name.is_temporary() {
        return Err(Code::Unsupported.error("a temporary table with a connector is not supported"));
    }
    // A source's key says which row a record is about. Another table has no use for one that it does not enforce.
    if has_connector && !stated_key.is_empty() {
        primary_key = stated_key;
    }
    for definition in &mut declared {
        definition.column.data_type = resolved_type(&definition.column.data_type, reader)?;
    }
    let mut connector = has_connector
        .then(|| layered(context, Connector::default(), options.clone()))
        .transpose()?;
    if let Some(connector) = &mut connector {
        if let Some((column, _)) = metadata.first() {
            databases::check_metadata(context, connector, column)?;
        }
        connector.metadata = metadata;
    } else if let Some((column, _)) = metadata.first() {
        return Err(metadata_needs_connector(column));
    }
    let database = connector.as_ref().and_then(|it| context.catalog().database_of(it));
    if database.is_some() && division.is_some() {
        return Err(Code::Unsupported
            .error("PARTITION BY is not supported on a table from PostgreSQL")
            .with_hint("partition a materialized view of it"));
    }
    let mut event_time = watermark.map(|it| event_time::of_table(it, &mut declared)).transpose()?;
    if event_time.is_some() && (database.is_some() || division.is_some()) {
        return Err(Code::Unsupported
            .error("a WATERMARK cannot go with PARTITION BY, or on a table from PostgreSQL, as those lose rows")
            .with_hint("to have an append table forget old rows, give it retain = INTERVAL '1 day'"));
    }
    let (mut envelope, _, retain) =
        storage(&mut options, has_connector, !primary_key.is_empty(), event_time.as_mut())?;
    let mut columns: Vec<Column> =
        declared.iter().map(|definition| definition.column.clone()).collect();
    Column::check_distinct(&columns)?;
    let (mut feed, mut first_rows, mut marks) = (None, Vec::new(), Default::default());
    if let Some(connector) = connector.clone() {
        let has_default = declared.iter().any(|it| it.default.is_some() || it.identity.is_some());
        if query.is_some() || has_default || !checks.is_empty() || !uniques.is_empty() {
            return Err(Code::Unsupported.error(
                "a table with a connector takes no DEFAULT, SERIAL, CHECK, UNIQUE or AS query",
            ));
        }
        reader.shared.environment.check_full_mode()?;
        if let Some(connection) = database {
            let (definition, first_marks, made) =
                databases::define(context, &name, (connection, &connector), columns, &primary_key)?;
            columns = definition.columns;
            primary_key = definition.key.iter().map(|&at| columns[at].name.clone()).collect();
            envelope = if primary_key.is_empty() { Envelope::Diff } else { Envelope::Upsert };
            marks = first_marks;
            feed = Some(Arc::new(made));
        } else {
            let recipe = Recipe {
                options: context.catalog().options(&connector),
                connector,
                columns,
                primary_key: primary_key.clone(),
                event_time,
                marks,
                may_grow: reader.snapshot.is_serving,
            };
            let tally = Tally::new(&reader.shared.environment.counters, name.clone());
            let made = feed.insert(Arc::new(recipe.feed(tally)?));
            let mut source = made.source(&to_the_end)?;
            (columns, marks) = (source.columns().to_vec(), source.marks()?);
        }
        declared = definitions(columns.clone());
    } else {
        options.finish()?;
        if let Some(query) = &query {
            if !columns.is_empty() || !checks.is_empty() || !uniques.is_empty() {
                return Err(Code::Unsupported
                    .error("CREATE TABLE AS takes its columns from the query")
                    .with_hint("create the table, then INSERT"));
            }
            reader.wait_for_sources()?;
            let rows = reader.run(&*reader.plan(query)?, None)?;
            reader.shared.check_memory()?;
            columns = Column::of(rows.schema());
            (declared, first_rows) = (
                definitions(columns.clone()),
                rows.batches().iter().map(ChangeBatch::inserts).collect(),
            );
        }
    }
    if columns.is_empty() {
        return Err(
            Code::BadStatement.error("a table needs columns, or a connector to infer them from")
        );
    }
    let key = Column::make_key(&mut columns, &primary_key)?;
    declared
        .iter_mut()
        .zip(&columns)
        .for_each(|(definition, column)| definition.column = column.clone());
    (0..declared.len()).try_for_each(|at| defaults(reader, &declared, at, 1).map(drop))?;
    // This finds a type that cannot be stored or be a key.
    Table::new(&columns, &key, envelope, retain, &Memory::default())?;
    if division.is_some() && !retain {
        return Err(Code::BadOption.error(
            "retain = false cannot go with PARTITION BY, which needs the rows to remove them",
        ));
    }
    let partitions = division
        .map(|division| {
            Partitions::new(
                Scheme::new(division.in_zone(reader.running.zone), &columns)?,
                Expiry::default(),
            )
        })
        .transpose()?;
    let partitions = take_properties(&mut properties, partitions)?.map(Box::new);
    context.warn(hints.into_iter().map(no_effect).chain(take_hints(&mut properties)));
    properties.finish()?;
    let reads = connector.as_ref().map(Connector::reads).unwrap_or_default();
    if !uniques.is_empty() && partitions.as_ref().is_some_and(|it| it.needs_filter) {
        return Err(Code::BadOption.error("UNIQUE cannot go with require_partition_filter"));
    }
    let has_checks = !checks.is_empty();
    let default_zones = declared.iter().filter_map(|column| default_zone(reader, column)).collect();
    let body = Body::Table(TableDefinition {
        key,
        key_name,
        envelope,
        retains: retain,
        event_time,
        connector,
        checks,
        default_zones,
    });
    let mut entry = Entry { columns: declared, reads, ..Entry::new(name, &sql, body) };
    if has_checks {
        entry.bindings = check_rows(reader, &entry, &[]).map_err(Error::unplaced)?;
    }
    if let Some(id) = old.filter(|old| replacing::is_followed(reader, *old)) {
        let is_plain = partitions.is_none() && uniques.is_empty();
        let context = Context { reader: reader.as_admin(), ..*context };
        return replacing::in_place(&context, (id, entry), first_rows, is_plain).map(|()| None);
    }
    let id = context.new_id();
    let mut alteration = context.alteration();
    let mut names = vec![entry.name.clone()];
    for unique in &uniques {
        let index = index_entry(context, (id, &entry), unique, (true, true), &names)?;
        let is_old =
            |it: RelationId| context.catalog().entries[&it].index().map(|it| it.relation) == old;
        if !context.catalog().names.get(&index.name).is_some_and(|it| old.is_some() && is_old(*it))
        {
            context.catalog().taken(&index.name, Kind::Index, false)?;
        }
        if names.contains(&index.name) {
            return Err(
                Code::AlreadyExists.error(format!("the name \"{}\" is given twice", index.name))
            );
        }
        names.push(index.name.clone());
        alteration = alteration.put(context.new_id(), index);
    }
    let indexes = Vec::from_iter(alteration.entries.iter().map(|(id, _)| *id));
    let table = Effect::NewTable { id, partitions, marks, feed };
    let edits = old.map(|old| replacing::dropping(context.catalog(), old)).unwrap_or_default();
    let mut making = Alteration { edits, ..context.alteration() }.put(id, entry.clone());
    making.edits.extend(
        old.into_iter().flat_map(|old| replacing::inherited(context.catalog(), old, (id, &entry))),
    );
    (context.submit)(making.with(table))?;
    if !indexes.is_empty() {
        (context.submit)(alteration)?;
    }
    indexes.into_iter().try_for_each(|index| wait_until_filled(context, index))?;
    Ok((!first_rows.is_empty()).then_some((id, first_rows)))
}

pub(super) fn default_zone(
    reader: &Reader,
    definition: &ColumnDefinition,
) -> Option<(String, Zone)> {
    let zone = reader.running.zone;
    (definition.default.is_some() && zone != Zone::UTC)
        .then(|| (definition.column.name.clone(), zone))
}

pub(super) fn defaults(
    reader: &Reader,
    columns: &[ColumnDefinition],
    position: usize,
    count: usize,
) -> Result<ArrayRef> {
    let mut query = |select: &Select, _: Option<&Rows>| reader.run(&*reader.plan(select)?, None);
    Target {
        columns,
        key: &[],
        unique: &[],
        zone: reader.running.zone,
        query: &mut query,
        parameter: &|_, _| None,
        memory: &reader.shared.environment.memory,
    }
    .defaults(position, count)
}

pub(super) fn set_options(context: &Context, path: &Path, mut given: OptionList) -> Result<()> {
    let id = context.find(path)?;
    let mut entry = context.catalog().get(id)?.clone();
    if entry.is_lake() {
        return lakes::set_options(context, id, given);
    }
    let reader = &context.reader;
    let partitions = reader.snapshot.table(id)?.rows.partitions().cloned();
    entry.amend(&redacted(context.sql, &given));
    let mut alteration = context.alteration();
    let properties = PartitionEdit::Properties(given.clone());
    if take_properties(&mut given, partitions)?.is_some() {
        alteration.effects.push(Effect::Partitions(id, properties));
    }
    context.warn(take_hints(&mut given));
    let mut options = OptionList::default();
    options.overlay(&given);
    if let Some(name) = FIXED_OPTIONS.into_iter().find(|name| options.get(name).is_some())
        && (entry.connector().is_some() || name == "retain")
    {
        return Err(Code::Unsupported
            .error(format!("option \"{name}\" cannot be changed"))
            .with_hint("drop the table and create it again"));
    }
    if let Body::Table(TableDefinition { event_time: Some(event_time), .. }) = &mut entry.body {
        event_time.take_options(&mut given)?;
    }
    let Some(connector) = entry.connector().filter(|_| !options.is_empty()).cloned() else {
        given
            .finish()
            .map_err(|error| error.at(format_args!("table \"{path}\" has no connector")))?;
        return (context.submit)(alteration.put(id, entry));
    };
    let database = context.catalog().database_of(&connector);
    if database.is_some() && options.get("connection").is_some() {
        return Err(Code::Unsupported
            .error("option \"connection\" cannot be changed")
            .with_hint("use CREATE OR REPLACE CONNECTION, or drop the table and create it again"));
    }
    let has_path = options.get("path").is_some();
    let connector = layered(context, connector, options)?;
    entry.reads = connector.reads();
    entry.body = Body::Table(TableDefinition {
        connector: Some(connector.clone()),
        ..entry.stored_table()?.clone()
    });
    if let Some(connection) = database {
        let submit = || (context.submit)(alteration.put(id, entry.clone()));
        return databases::alter(context, connection, (id, &entry), submit);
    }
    let watch = || reader.running.check();
    let mut replaced = None;
    if let Some(feed) = reader.snapshot.feed(id) {
        let source = feed.source(&watch)?;
        replaced = Some((
            source,
            recipe(reader.shared, id, &entry, context.catalog(), &watch)?.successor(feed)?,
        ));
    }
    if has_path {
        check_path(&connector)?;
    }
    (context.submit)(alteration.put(id, entry))?;
    if let Some((mut source, successor)) = replaced {
        *source = successor;
    }
    Ok(())
}

/// Fails if the path that was last given leads nowhere.
fn check_path(connector: &Connector) -> Result<()> {
    let mut secrets = Secrets::default();
    connector
        .paths(&mut secrets)?
        .last()
        .map_or(Ok(()), |(base, path)| FileSource::check_path(base, path))
        .map_err(|error| secrets.hide(error))
}

/// The table that `path` names, which must have a source.
fn find_source(context: &Context, path: &Path) -> Result<RelationId> {
    let id = context.find(path)?;
    match context.catalog().get(id)?.stored_table()?.connector {
        Some(_) => Ok(id),
        None => Err(Code::WrongKind.error(format!("table \"{path}\" has no connector"))),
    }
}

/// Tables that are read together stop together, so the others of its group go on too.
pub(super) fn resume(context: &Context, path: &Path, how: Resumption) -> Result<()> {
    let reader = &context.reader;
    reader.shared.environment.check_full_mode()?;
    let watch = || reader.running.check();
    let id = find_source(context, path)?;
    let feed = reader.snapshot.feed(id).expect("outside safe mode, a connector has its source");
    if let Some(connection) = feed.database() {
        return databases::resume(context, connection, (id, feed), how);
    }
    let group = Group::of(reader.snapshot, id, feed);
    let mut tables = group.lock(&watch)?;
    let skip = how == Resumption::Skip;
    if how == Resumption::Snapshot {
        let own = tables.iter_mut().find(|table| table.id == id).expect("it is in its own group");
        reload(reader.shared, own, &watch).map_err(|error| feed.tally.worded(error))?;
    } else {
        let figures = feed.tally.figures.lock();
        // After a restart, what stopped it has not been met again yet.
        if figures.stopped.is_none() && (!reader.shared.is_durable() || figures.has_been_read) {
            context.warn([format!("table \"{path}\" has not stopped")]);
            return Ok(());
        }
    }
    for table in &mut tables {
        table.feed.tally.figures.lock().stopped = None;
        table.source.resume(skip && table.id == id);
        if let Some(follower) = table.feed.follower.get() {
            follower.unpark();
        }
    }
    Ok(())
}

pub(super) fn clear_rejected(context: &Context, path: &Path) -> Result<()> {
    let id = find_source(context, path)?;
    (context.submit)(context.alteration().with(Effect::ClearRejected(id)))
}

pub(super) fn alter_partitions(
    context: &Context,
    path: &Path,
    change: PartitionChange,
) -> Result<()> {
    let reader = &context.reader;
    let id = context.find(path)?;
    let entry = context.catalog().get(id)?;
    entry.stored_table().map_err(|error| error.at(entry.title()))?;
    if !matches!(change, PartitionChange::Add { .. }) {
        reader.wait_for_tables_under([id])?;
    }
    let filter = match &change {
        PartitionChange::Drop { which: Which::Within(select), .. } => filter_of(reader, select)?,
        _ => Filter::None,
    };
    let _turn = reader.shared.turns.take(vec![id], &|| reader.running.check())?;
    let edit = PartitionEdit::Statement { change, filter, is_lenient: context.is_resumed };
    // The entry comes along so that a write which was checked against the old partitions is checked again.
    (context.submit)(context.alteration().put(id, entry.clone()).with(Effect::Partitions(id, edit)))
}

fn filter_of(reader: &Reader, select: &Select) -> Result<Filter> {
    let query = reader.plan(select)?;
    match query.scans().pop() {
        None => Ok(Filter::None),
        Some(scan) if query.is_direct() => Ok(scan.sieve.map_or(Filter::All, Filter::Some)),
        Some(_) => {
            Err(Code::Unsupported.error("a subquery in DROP PARTITIONS WHERE is not supported"))
        }
    }
}
