//! Works out what a `CREATE`, `ALTER` or `DROP` does to the catalog of one snapshot. Nothing here
//! changes the engine: each statement comes to an [`Alteration`], which its session submits.

mod access;
mod alter_view;
mod columns;
mod connections;
mod databases;
mod dependants;
mod drops;
mod event_time;
mod followers;
mod imports;
mod indexes;
mod lakes;
mod metric_views;
mod owners;
mod redefine;
mod renames;
mod replacing;
mod reshaping;
mod routines;
mod sink_needs;
mod sinks;
mod tables;
mod upgrades;
mod views;
mod wider_lakes;

use std::path::Path as FilePath;
use std::sync::Arc;

use viewmill_catalog::{Catalog, Edit, Schema};
use viewmill_change::{ChangeBatch, Code, RelationId, Result};
use viewmill_sql::{ColumnChange, CreateView, Kind, Path, Statement, TEMPORARY_SCHEMA};

pub(crate) use alter_view::{needs_no_refresh, refresh};
pub(crate) use lakes::{lake_entry, refresh_external};
pub(crate) use owners::{is_for_owners, owned};
pub(crate) use upgrades::upgrade_views;
pub(crate) use views::has_same_columns;
pub(crate) use wider_lakes::{follow_widening, widened_entry};

use crate::commands::Alteration;
use crate::query::Reader;

/// One statement, and what it is worked out against.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub reader: Reader<'a>,
    pub sql: &'a str,
    /// What its relative paths start from.
    pub folder: &'a FilePath,
    /// It is in a script on a data folder, which may have been run before.
    pub may_repeat: bool,
    /// That script has repeated a definition that the data folder holds.
    pub is_resumed: bool,
    pub submit: &'a dyn Fn(Alteration) -> Result<()>,
}

impl<'a> Context<'a> {
    fn catalog(&self) -> &'a Arc<Catalog> {
        &self.reader.snapshot.catalog
    }

    fn alteration(&self) -> Alteration {
        Alteration::on(self.catalog())
    }

    fn new_id(&self) -> RelationId {
        self.reader.shared.environment.new_id()
    }

    fn find(&self, path: &Path) -> Result<RelationId> {
        self.catalog().find(path, self.reader.search)
    }

    fn warn(&self, warnings: impl IntoIterator<Item = String>) {
        self.reader.running.warnings.borrow_mut().extend(warnings);
    }

    /// Submits an alteration that adds readers of `relations`. A source decodes only the columns that
    /// are read, so none may be under way meanwhile.
    fn submit_reading(
        &self,
        alteration: Alteration,
        relations: impl Iterator<Item = RelationId>,
    ) -> Result<()> {
        let pruned = relations.filter(|id| self.reader.snapshot.is_pruned(*id)).collect();
        let _turn = self.reader.shared.turns.take(pruned, &|| self.reader.running.check())?;
        (self.submit)(alteration)
    }
}

/// If a rollback could not undo the statement, words for what it does. Any other only adds pending
/// entries and edits, which nobody else sees before the commit.
pub(crate) fn lasting(statement: &Statement, reader: &Reader) -> Option<&'static str> {
    let catalog = reader.catalog();
    let named = |path: &Path| catalog.names.get(&reader.name_of(path)).copied();
    let exists = |path: &Path| named(path).is_some();
    let has_connector = |path: &Path| {
        catalog.find(path, reader.search).is_ok_and(|id| catalog.entries[&id].connector().is_some())
    };
    let has_written = !reader.overlays.is_empty();
    match &statement {
        Statement::CreateView(view) if view.or_replace && exists(&view.path) => {
            Some("replacing a view")
        }
        Statement::CreateConnection(create) if create.or_replace && exists(&create.path) => {
            Some("replacing a connection")
        }
        Statement::CreateMetricView(view) if view.or_replace && exists(&view.path) => {
            Some("replacing a view")
        }
        Statement::CreateFunction(create)
            if create.or_replace
                && !reader.catalog().functions(&create.path, reader.search).is_empty() =>
        {
            Some("replacing a function")
        }
        // Its first refresh would miss what the transaction has written.
        Statement::CreateView(CreateView { storage, .. })
            if has_written && (storage.cadence.is_some() || !storage.properties.is_empty()) =>
        {
            Some("creating a view with a refresh policy after a write")
        }
        Statement::CreateMetricView(view)
            if has_written && view.yaml.to_lowercase().contains("relaxed") =>
        {
            Some("creating a view with a refresh policy after a write")
        }
        Statement::CreateExternalTable(create) if create.or_replace && exists(&create.path) => {
            Some("replacing an external table")
        }
        Statement::CreateTable(create)
            if create.or_replace
                && !create.is_temporary()
                && named(&create.path).is_some_and(|id| replacing::is_followed(reader, id)) =>
        {
            Some("replacing a table that has views, sinks or policies")
        }
        Statement::AlterColumn { change: ColumnChange::Default(_), .. } => None,
        Statement::AlterColumn { table, change: ColumnChange::Rename(_), .. }
            if !has_connector(table) =>
        {
            None
        }
        Statement::CreateSink(_) => Some("CREATE SINK"),
        Statement::AddColumn { .. }
        | Statement::AlterColumn { .. }
        | Statement::SetOptions { .. }
        | Statement::AlterPartitions { .. }
        | Statement::AlterView { .. }
        | Statement::Resume { .. }
        | Statement::ClearRejected(_)
        | Statement::ResumeSink(_) => Some("ALTER"),
        _ => None,
    }
}

/// Runs a definition. `CREATE TABLE AS` also returns the rows that its transaction is to write.
pub(crate) fn run(
    context: &Context,
    statement: Statement,
) -> Result<Option<(RelationId, Vec<ChangeBatch>)>> {
    let (statement, read) = owners::permitted(&context.reader, statement)?;
    let Some(statement) = statement else { return Ok(None) };
    let submit = |alteration| (context.submit)(owners::claimed(context, alteration));
    let outcome = dispatch(&Context { submit: &submit, ..*context }, statement);
    outcome.map_err(|error| owners::told(&context.reader, &read, error))
}

fn dispatch(
    context: &Context,
    statement: Statement,
) -> Result<Option<(RelationId, Vec<ChangeBatch>)>> {
    let committed = &Context { reader: context.reader.as_admin().committed(), ..*context };
    match statement {
        Statement::CreateTable(create) => return tables::create(context, *create),
        Statement::AddColumn { table, column, metadata, if_not_exists } => {
            columns::add(committed, &table, column, metadata, if_not_exists)
        }
        Statement::AlterColumn { table, column, change } => {
            columns::alter(committed, &context.reader.committed(), &table, &column, change)
        }
        Statement::DropConstraint { table, name, if_exists } => {
            columns::drop_constraint(committed, &table, &name, if_exists)
        }
        Statement::Rename { kind, path, new, if_exists } => {
            renames::rename(committed, kind, &path, &new, if_exists)
        }
        Statement::Comment { kind, path, column, text } => {
            renames::comment(committed, kind, &path, column, text)
        }
        Statement::SetOptions { table, options } => tables::set_options(committed, &table, options),
        Statement::AlterPartitions { table, change } => {
            tables::alter_partitions(committed, &table, change)
        }
        Statement::Resume { table, how } => tables::resume(committed, &table, how),
        Statement::ClearRejected(table) => tables::clear_rejected(committed, &table),
        Statement::ResumeSink(sink) => sinks::resume(committed, &sink),
        Statement::CreateExternalTable(create) => lakes::create(committed, create),
        Statement::CreateView(create) => views::create(committed, create),
        Statement::CreateMetricView(create) => metric_views::create(committed, create),
        Statement::AlterView { view, change } => alter_view::alter(committed, &view, change),
        Statement::CreateIndex(create) => indexes::create(context, create),
        Statement::CreateFunction(create) => routines::create_function(committed, &create),
        Statement::CreateType { path, data_type, if_not_exists } => {
            routines::create_type(committed, &path, &data_type, if_not_exists)
        }
        Statement::DropFunction { functions, if_exists, cascade } => {
            routines::drop_functions(committed, &functions, if_exists, cascade)
        }
        Statement::CreateSink(create) => sinks::create(committed, create),
        Statement::CreateConnection(create) => connections::create(committed, create),
        Statement::ImportSchema(import) => imports::import(context, import),
        Statement::Access(statement) => access::change(committed, &statement),
        Statement::CreateSchema { path, if_not_exists } => {
            create_schema(committed, &path, if_not_exists)
        }
        Statement::Drop { kind: Kind::Schema, paths, if_exists, cascade, .. } => {
            drops::drop_schemas(committed, &paths, if_exists, cascade)
        }
        Statement::Drop { kind, paths, if_exists, cascade, is_external } => {
            for id in
                paths.iter().filter(|_| is_external).filter_map(|path| context.find(path).ok())
            {
                context.catalog().get(id)?.lake()?;
            }
            drops::drop_named(committed, kind, &paths, if_exists, cascade)
        }
        other => unreachable!("{other:?} is not a definition"),
    }?;
    Ok(None)
}

fn check_new_schema(context: &Context, schema: &Schema, path: &Path) -> Result<()> {
    let is_built_in =
        ["information_schema", "pg_catalog", TEMPORARY_SCHEMA].contains(&schema.1.as_str());
    match is_built_in || context.catalog().schemas.contains(schema) {
        true => Err(Code::DuplicateSchema.error(format!("schema \"{path}\" already exists"))),
        false => Ok(()),
    }
}

fn create_schema(context: &Context, path: &Path, if_not_exists: bool) -> Result<()> {
    let schema = context.reader.search.written_schema(path)?;
    if if_not_exists && check_new_schema(context, &context.reader.schema_at(path)?, path).is_err() {
        return Ok(());
    }
    check_new_schema(context, &schema, path)?;
    (context.submit)(Alteration { edits: vec![Edit::AddSchema(schema)], ..context.alteration() })
}
