//! What is particular to connections to PostgreSQL, and to the tables that are read over them.

use viewmill_catalog::{Body, Connector, Entry, SinkDefinition};
use viewmill_change::{Code, Column, OptionList, RelationId, Result};
use viewmill_ingest::Marks;
use viewmill_ingest::postgres::{Definition, Survey, without_column};
use viewmill_postgres::{IDENTITY_OPTION, Settings, TableName, new_identity};
use viewmill_sql::{Name, Resumption};

use super::Context;
use crate::commands::Inspection;
use crate::databases::{database_settings, definition_of, has_tables};
use crate::feed::{Feed, Tally};
use crate::sources::{Reading, loading};

/// The options that the position of a connection's tables depends on.
const FIXED_OPTIONS: [&str; 3] = ["database", "publication", "slot"];

/// Checks a connection's options, and adds its identity: a new one, or that of the `old` connection.
pub(super) fn complete_options(
    context: &Context,
    options: &mut OptionList,
    old: Option<RelationId>,
) -> Result<()> {
    if options.get(IDENTITY_OPTION).is_some() {
        return Err(Code::BadOption.error(format!("unknown option \"{IDENTITY_OPTION}\"")));
    }
    let (resolved, secrets) = options.clone().resolved()?;
    Settings::new(resolved).map_err(|error| secrets.hide(error))?;
    let mut identity = new_identity();
    if let Some(id) = old
        && let Body::Connection(before) = &context.catalog().entries[&id].body
        && let Some(own) = before.get(IDENTITY_OPTION)
    {
        identity = own.into();
        let changed = FIXED_OPTIONS.into_iter().find(|name| before.get(name) != options.get(name));
        if let Some(name) = changed.filter(|_| has_tables(context.catalog(), id)) {
            return Err(Code::HasDependants
                .error(format!(
                    "option \"{name}\" cannot be changed while tables are read over the connection"
                ))
                .with_hint("drop those first, or make another connection"));
        }
    }
    options.set(IDENTITY_OPTION.into(), identity);
    Ok(())
}

/// Does `work` with a session on the connection's database.
pub(super) fn survey<T>(
    context: &Context,
    connection: RelationId,
    work: impl FnOnce(&Survey) -> Result<T>,
) -> Result<T> {
    let (settings, secrets) = database_settings(context.catalog(), connection)?;
    let watch = || context.reader.running.check();
    let survey = Survey::new(&settings, context.reader.shared.is_durable(), &watch);
    survey.and_then(|survey| work(&survey)).map_err(|error| secrets.hide(error))
}

/// Fails if a `column` that is declared as `METADATA` is of a table from PostgreSQL.
pub(super) fn check_metadata(context: &Context, connector: &Connector, column: &str) -> Result<()> {
    match context.catalog().database_of(connector) {
        Some(_) => Err(Code::Unsupported.error(format!(
            "column \"{column}\" is METADATA, which a table from PostgreSQL does not have"
        ))),
        None => Ok(()),
    }
}

/// A new table's definition, its first marks and its feed.
pub(super) fn define(
    context: &Context,
    name: &Name,
    (connection, connector): (RelationId, &Connector),
    columns: Vec<Column>,
    key: &[String],
) -> Result<(Definition, Marks, Feed)> {
    let options = context.catalog().options(connector);
    // A wrong option needs no answer from the database.
    Definition::new(options.clone(), Vec::new(), Vec::new(), &Marks::new())?;
    let warn = |warning| context.warn([warning]);
    let (definition, marks) =
        survey(context, connection, |survey| survey.define(options, columns, key, &warn))?;
    let tally = Tally::new(&context.reader.shared.environment.counters, name.clone());
    tally.figures.lock().delay = Some(loading());
    Ok((definition, marks, Feed::of_database(connection, tally)))
}

/// The marks with which table `id` goes on under its new `entry`, which may lack one of its columns.
pub(super) fn marks_for(context: &Context, (id, entry): (RelationId, &Entry)) -> Result<Marks> {
    let watch = || context.reader.running.check();
    let coordinator = &context.reader.shared.coordinator;
    let marks = coordinator.inspect(&watch, |reply| Inspection::Marks(id, reply))?;
    let (old, new) = (context.catalog().get(id)?.column_names(), entry.column_names());
    match old.iter().position(|name| !new.contains(name)).filter(|_| new.len() < old.len()) {
        Some(gone) => without_column(marks, gone),
        None => Ok(marks),
    }
}

/// Has `submit` give table `id` a new `entry`, between two of the database's transactions.
pub(super) fn alter(
    context: &Context,
    connection: RelationId,
    (id, entry): (RelationId, &Entry),
    submit: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let shared = context.reader.shared;
    let watch = || context.reader.running.check();
    let marks = marks_for(context, (id, entry))?;
    let definition = definition_of(context.catalog(), entry, &marks)?;
    survey(context, connection, |survey| survey.check(&definition, &marks))?;
    let database = shared.databases.get(connection);
    let mut reading = Reading::begin(shared, connection, &database, &watch)?;
    reading.finish_transaction()?;
    submit()
}

pub(super) fn resume(
    context: &Context,
    connection: RelationId,
    (id, feed): (RelationId, &Feed),
    how: Resumption,
) -> Result<()> {
    let shared = context.reader.shared;
    let title = context.catalog().get(id)?.title();
    let watch = || context.reader.running.check();
    let database = shared.databases.get(connection);
    let outcome = match how {
        Resumption::Snapshot => {
            Reading::begin(shared, connection, &database, &watch)?.read_again(id)
        }
        _ if feed.tally.figures.lock().stopped.is_none() => {
            context.warn([format!("{title} has not stopped")]);
            Ok(())
        }
        _ => Err(Code::WrongState
            .error(format!("{title} has missed changes since it stopped"))
            .with_hint("read it again with ALTER TABLE ... RESUME SNAPSHOT")),
    };
    outcome.map_err(|error| feed.tally.worded(error))
}

/// Fails if a sink other than the `replaced` writes to the same table over the same connection.
pub(super) fn check_table_is_free(
    context: &Context,
    connector: &Connector,
    replaced: Option<RelationId>,
) -> Result<()> {
    let catalog = context.catalog();
    let Some(connection) = catalog.database_of(connector) else { return Ok(()) };
    let table_of =
        |connector: &Connector| TableName::take(&mut connector.own_options().resolved()?.0);
    let table = table_of(connector)?;
    for (id, entry) in catalog.dependants(connection) {
        let is_rival =
            |sink: &SinkDefinition| table_of(&sink.connector).is_ok_and(|own| own == table);
        if Some(id) != replaced && entry.sink().is_some_and(is_rival) {
            return Err(Code::WrongState
                .error(format!("{} writes to table {table} already", entry.title()))
                .with_hint("drop that sink, or choose another table"));
        }
    }
    Ok(())
}
