//! Giving a plain view, a metric view or a function a new definition. It is part of the plan of all that reads
//! it, so all of that is planned again on a draft of the catalog, and then changed at one epoch.

use std::collections::BTreeSet;
use std::sync::Arc;

use viewmill_catalog::{Body, Catalog, Defined, Edit, Entry, defined};
use viewmill_change::{Code, Column, Error, RelationId, Result};
use viewmill_sql::{Kind, Relations, Script, Statement};

use super::Context;
use super::followers::with_followers;
use super::lakes::load_lakes;
use super::sink_needs::check_sinks;
use super::upgrades::upgrade_views;
use super::views::{materialize, view_entry};
use crate::commands::Alteration;
use crate::journal::Swap;
use crate::query::Reader;

/// Has `work` plan against `draft`.
pub(super) fn on_draft<T>(reader: &Reader, draft: &Catalog, work: impl FnOnce(&Reader) -> T) -> T {
    let snapshot = reader.snapshot.with_catalog(Arc::new(draft.clone()));
    work(&Reader { snapshot: &snapshot, ..*reader })
}

/// Makes `entry` the definition of `id`, which may be new.
pub(super) fn redefine(context: &Context, id: RelationId, entry: Entry) -> Result<()> {
    let reader = &context.reader;
    let catalog = context.catalog();
    let mut alteration = context.alteration();
    let mut draft = catalog.as_ref().clone();
    draft.names.insert(entry.name.clone(), id);
    draft.put(id, entry);
    // The plain and metric views whose meaning changes, and those of them that have new entries.
    let mut changed = BTreeSet::from([id]);
    let mut drafted = BTreeSet::from([id]);
    let mut has_broken = false;
    for other in catalog.downstream(&[id]).into_iter().filter(|other| catalog.is_named(*other)) {
        let old = catalog.get(other)?;
        if !old.reads.keys().any(|read| changed.contains(read)) {
            continue;
        } else if catalog.owner(other).is_some_and(|owner| drafted.contains(&owner)) {
            if let Some((_, user)) = catalog.dependants(other).next() {
                let message = format!(
                    "{} would be built again, and {} depends on it",
                    old.title(),
                    user.title()
                );
                return Err(Code::HasDependants
                    .error(message)
                    .with_hint("have that read the metric view"));
            }
            alteration.edits.push(Edit::Unname(other));
            draft.names.remove(&old.name);
            continue;
        }
        if old.materialized().is_none() {
            changed.insert(other);
        }
        // One that is broken already must not stand in the way. It is tried again afterwards.
        if old.check_definition().is_err() || reader.snapshot.fault(other).is_some() {
            has_broken = true;
            continue;
        }
        let is_written_out = old
            .reads
            .keys()
            .any(|read| drafted.contains(read) && draft.entries[read].written_out().is_some());
        let Some(new) =
            on_draft(reader, &draft, |reader| planned_again(reader, old, is_written_out))?
        else {
            continue;
        };
        match new.materialized() {
            Some(view) => {
                check_sinks(reader.snapshot, other, view)?;
                alteration.swaps.push((other, Swap::Rebuilt));
            }
            None => drop(drafted.insert(other)),
        }
        draft.put(other, new);
    }
    for owner in &drafted {
        for entry in
            on_draft(reader, &draft, |reader| materializations(reader, &draft.entries[owner]))?
        {
            let id = context.new_id();
            alteration.swaps.push((id, Swap::Fresh));
            draft.put(id, entry);
        }
    }
    for id in draft.upstream(draft.entries.keys().copied()) {
        if !draft.agrees_on(catalog, id) {
            alteration = alteration.put(id, draft.get(id)?.clone());
        }
    }
    submit_with_builds(context, with_followers(reader, alteration)?, &draft)?;
    if has_broken {
        let warnings = upgrade_views(reader.shared, reader.running);
        context.warn(warnings.unwrap_or_else(|error| {
            vec![format!("the views over it could not be mended: {error}")]
        }));
    }
    Ok(())
}

fn submit_with_builds(context: &Context, alteration: Alteration, draft: &Catalog) -> Result<()> {
    let views = || {
        alteration
            .swaps
            .iter()
            .filter_map(|(id, swap)| Some((*swap, draft.entries[id].materialized()?)))
    };
    load_lakes(&context.reader, views().map(|(_, view)| view))?;
    let held = views().filter(|(swap, view)| *swap == Swap::Fresh && view.policy.holds());
    context.reader.wait_for_tables_under(held.flat_map(|(_, view)| view.inputs.iter().copied()))?;
    let inputs = Vec::from_iter(views().flat_map(|(_, view)| view.inputs.iter().copied()));
    context.submit_reading(alteration, inputs.into_iter())
}

/// The entry that `old` has over the reader's draft, if it needs another. A metric view or a function that it reads
/// `is_written_out` in its definition, so then that is bound again too.
fn planned_again(reader: &Reader, old: &Entry, is_written_out: bool) -> Result<Option<Entry>> {
    let breaks = |error: Error| error.unplaced().at(format_args!("{} would break", old.title()));
    let bound =
        is_written_out.then(|| defined(&old.sql, &old.bindings, &|id| reader.written_out(id)));
    let definition = match bound.transpose().map_err(breaks)? {
        Some(Defined::Metrics(view)) => {
            return Entry::of_metric_view(old.name.clone(), &old.sql, view, old.bindings.clone())
                .map(Some);
        }
        Some(Defined::Function(routine)) => {
            return Ok(Some(Entry::of_function(old.name.clone(), &old.sql, routine)));
        }
        Some(Defined::Query(definition)) => {
            if Column::of(&definition.once(reader, 0).map_err(breaks)?.schema)
                != old.plain_columns()
            {
                return Err(Code::HasDependants
                    .error(format!("the columns of {} would change their types", old.title()))
                    .with_hint("keep the types, or drop it first"));
            }
            definition
        }
        None => match old.materialized() {
            Some(view) => view.definition.clone().map_err(breaks)?,
            None => return Ok(None),
        },
    };
    let reads = definition.reads()?;
    let body = match old.materialized() {
        Some(view) => {
            let planned =
                materialize(reader, definition, view.kept.keeping, view.layout.clone(), |_| {
                    Ok(view.policy.clone())
                });
            Body::Materialized(Box::new(planned.map_err(breaks)?))
        }
        None => Body::View(definition),
    };
    Ok(Some(Entry { reads, body, ..old.clone() }))
}

/// Plans the materializations of a metric view that is in the reader's draft.
fn materializations(reader: &Reader, owner: &Entry) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for (name, sql) in owner.materializations() {
        reader.catalog().taken(&name, Kind::MaterializedView, false)?;
        let Some(Statement::CreateView(create)) =
            Script::new(&sql).next().transpose()?.map(|parsed| parsed.statement)
        else {
            unreachable!("it was written as one")
        };
        let entry =
            view_entry(reader, name.clone(), &sql, &create.query, &[], Some(create.storage), None);
        entries
            .push(entry.map_err(|error| {
                error.unplaced().at(format_args!("materialization \"{name}\""))
            })?);
    }
    Ok(entries)
}
