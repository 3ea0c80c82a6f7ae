//! Making, altering and refreshing external tables.

use viewmill_catalog::{Body, Connector, Entry, Materialized, definitions};
use viewmill_change::{Code, Column, OptionList, RelationId, Result};
use viewmill_lake::Lake;
use viewmill_sql::{CreateExternalTable, Kind, Name, Path};

use super::Context;
use super::connections::layered;
use crate::commands::{Effect, stale};
use crate::lake_state::{open_lake, stores, with_names_of};
use crate::query::Reader;
use crate::sources::{sync_lake, watched};

/// Lists the table, and finds its columns.
pub(crate) fn lake_entry(
    context: &Context,
    name: Name,
    mut create: CreateExternalTable,
) -> Result<(Entry, Lake)> {
    for column in create.columns.iter_mut().chain(create.partition_columns.iter_mut().flatten()) {
        column.data_type = viewmill_sql::resolved_type(&column.data_type, &context.reader)?;
    }
    Column::check_distinct(&create.columns)?;
    let mut connector = layered(context, Connector::for_lake(), create.options)?;
    let stores = stores(context.catalog(), &connector)?;
    let (lake, columns, notices) = Lake::create(
        connector.own_options(),
        connector.base(),
        stores,
        create.columns,
        create.partition_columns,
    )?;
    context.warn(notices);
    connector.lake = Some(lake.layout().clone());
    let reads = connector.reads();
    Ok((
        Entry {
            columns: definitions(columns),
            reads,
            ..Entry::new(name, context.sql, Body::Lake(connector))
        },
        lake,
    ))
}

pub(super) fn create(context: &Context, create: CreateExternalTable) -> Result<()> {
    let catalog = context.catalog();
    let name = context.reader.name_of(&create.path);
    let old = catalog.taken(&name, Kind::Table, create.or_replace || create.if_not_exists)?;
    match old {
        Some(_) if create.if_not_exists => return Ok(()),
        Some(id) => drop(catalog.get(id)?.lake()?),
        None => {}
    }
    let (entry, lake) = lake_entry(context, name, create)?;
    let id = old.unwrap_or_else(|| context.new_id());
    // Its views find their columns by position.
    if let Some(old) = catalog.entries.get(&id)
        && let Some((_, user)) = catalog.dependants(id).next()
        && !entry.plain_columns().starts_with(&old.plain_columns())
    {
        let message = format!(
            "{} cannot be replaced with other columns, as {} depends on it",
            old.title(),
            user.title()
        );
        return Err(Code::HasDependants
            .error(message)
            .with_hint("keep its columns first and in their order, or drop what uses it"));
    }
    (context.submit)(context.alteration().put(id, entry).with(Effect::Lake(id, Box::new(lake))))?;
    resync(context, id);
    Ok(())
}

/// The change stands even if the views cannot follow it yet.
fn resync(context: &Context, id: RelationId) {
    let outcome =
        sync_lake(context.reader.shared, id, None, None, &|| context.reader.running.check());
    context.warn(outcome.err().map(|error| format!("its views are not up to date: {error}")));
}

pub(super) fn set_options(context: &Context, id: RelationId, options: OptionList) -> Result<()> {
    let mut entry = context.catalog().get(id)?.clone();
    let connector = layered(context, entry.lake()?.clone(), options)?;
    let lake = open_lake(context.catalog(), &connector)?;
    lake.list(true)?;
    entry.reads = connector.reads();
    entry.body = Body::Lake(connector);
    entry.amend(context.sql);
    (context.submit)(context.alteration().put(id, entry).with(Effect::Lake(id, Box::new(lake))))?;
    resync(context, id);
    Ok(())
}

/// Lists it again, or only what is under `uris`.
pub(crate) fn refresh_external(
    reader: &Reader,
    path: &Path,
    uris: &[String],
    is_call: bool,
) -> Result<()> {
    let (id, lake) = match reader.temporary_table(path) {
        Some((id, _)) => (None, &reader.temporary[&id].1),
        None => {
            let id = reader.catalog().find(path, reader.search)?;
            (Some(id), &reader.snapshot.lake(id)?.lake)
        }
    };
    if is_call && lake.is_automatic() {
        let error = Code::WrongState
            .error(format!("table \"{path}\" has metadata_cache_mode = 'AUTOMATIC'"));
        return Err(error.with_hint("ALTER EXTERNAL TABLE ... REFRESH lists it in either mode"));
    } else if !uris.is_empty() {
        return lake.list_only(uris);
    }
    let listed = lake.clone();
    let listing = watched(&|| reader.running.check(), move || listed.list(true))?;
    let Some(id) = id else { return Ok(()) };
    // Only ALTER says that admin has looked at what the writer has done: a CALL is often a timer's.
    if let Some(entry) = with_names_of(reader.catalog(), id, &listing, !is_call)? {
        reader.put_lake(id, entry)?;
        return Err(stale());
    }
    let may_unmask = is_call
        && lake.has_versions()
        && reader.catalog().access.masked_columns(id).next().is_some();
    if lake.layout().are_inferred && !listing.objects.is_empty() && !may_unmask {
        let (found, _) = lake.infer(&listing, &mut Vec::new())?;
        reader.add_lake_columns(id, &found)?;
    }
    sync_lake(reader.shared, id, Some(listing), None, &|| reader.running.check())
}

/// Has the lake tables that `views` read keep what those need, before they are built.
pub(super) fn load_lakes<'v>(
    reader: &Reader,
    views: impl Iterator<Item = &'v Materialized>,
) -> Result<()> {
    let mut wanted = std::collections::BTreeMap::<_, Vec<usize>>::new();
    for view in views {
        for &id in reader.catalog().lakes.iter().filter(|id| view.inputs.contains(id)) {
            wanted.entry(id).or_default().extend(view.used_columns(id));
        }
    }
    wanted.into_iter().try_for_each(|(id, columns)| {
        sync_lake(reader.shared, id, None, Some(&columns), &|| reader.running.check())
    })
}
