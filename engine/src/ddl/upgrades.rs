//! Bringing the views of a data folder up to this build's semantics.
//!
//! A stored view holds values that an older build computed, which a corrected function's retraction
//! would not cancel. So the log is replayed on the stored plans, and then each older view is planned
//! again and rebuilt. All of them change at one epoch, in one group of the log: after a crash either
//! all is done or it starts over.
//!
//! No definition stops the start. One that this build refuses makes its view fail until it is replaced.

use viewmill_catalog::{Body, Catalog, Entry, Materialized, Search, refused};
use viewmill_change::{Code, Column, Error, RelationId, Result};
use viewmill_sql::Definition;

use super::followers::with_followers;
use super::lakes::load_lakes;
use super::redefine::on_draft;
use super::sink_needs::check_sinks;
use super::views::materialize;
use crate::commands::Alteration;
use crate::journal::Swap;
use crate::query::{Reader, Running};
use crate::shared::Shared;
use crate::snapshot::Snapshot;

/// What planning a materialized view again has given.
enum Planned {
    View(Box<Materialized>),
    /// Its definition is not valid in this build.
    Refused(Error),
    /// It may be tried again at the next start.
    Postponed(Error),
}

/// Upgrades every view that is not current, as far as it can. Returns what admin should be told.
pub(crate) fn upgrade_views(shared: &Shared, running: &Running) -> Result<Vec<String>> {
    let snapshot = shared.published.latest();
    let search = Search::default();
    let reader = Reader::new(shared, &snapshot, &search, running);
    let mut alteration = Alteration::on(&snapshot.catalog);
    let mut warnings = Vec::new();
    // What a broken plain or metric view reads may have been mended.
    let mut draft = snapshot.catalog.as_ref().clone();
    for id in draft.upstream(draft.entries.keys().copied()) {
        if draft.entries[&id].check_definition().is_err() {
            let mut entry = draft.get(id)?.clone();
            entry.define(draft.bind_stored(&entry));
            match entry.check_definition() {
                Ok(()) => alteration.entries.push((id, entry.clone())),
                Err(error) => warnings.push(error.to_string()),
            }
            draft.put(id, entry);
        }
    }
    let mut rebuilt = Vec::new();
    for &id in &draft.order {
        let old = draft.get(id)?;
        let Some(view) = old.materialized().filter(|view| !view.is_current()) else { continue };
        let (cause, is_refused) = match on_draft(&reader, &draft, |reader| {
            plan_again(reader, old, view)
        }) {
            Planned::View(new) => match needs_build(&snapshot, id, view, &new) {
                Ok(needs_build) => {
                    if needs_build {
                        alteration.swaps.push((id, Swap::Rebuilt));
                        rebuilt.push(old.name.to_string());
                    }
                    let reads = new.definition.clone()?.reads()?;
                    alteration
                        .entries
                        .push((id, Entry { reads, body: Body::Materialized(new), ..old.clone() }));
                    continue;
                }
                Err(cause) => (cause, false),
            },
            Planned::Refused(cause) => (cause, true),
            Planned::Postponed(cause) => (cause, false),
        };
        let (entry, warning) = with_stored_plan(&snapshot, old, cause, is_refused);
        warnings.push(warning);
        if entry.materialized().map(|view| &view.fault) != Some(&view.fault) {
            alteration.entries.push((id, entry));
        }
    }
    if alteration.entries.is_empty() {
        return Ok(warnings);
    }
    match with_followers(&reader, alteration).and_then(|all| shared.alter(all, &|| running.check()))
    {
        Ok(_) if rebuilt.is_empty() => {}
        Ok(_) => warnings.push(format!("built again for this version: {}", rebuilt.join(", "))),
        Err(error) => {
            warnings.push(format!("views go on as an earlier version planned them: {error}"))
        }
    }
    Ok(warnings)
}

fn plan_again(reader: &Reader, entry: &Entry, old: &Materialized) -> Planned {
    let catalog: &Catalog = reader.catalog();
    let columns = entry.plain_columns();
    let bound =
        catalog.check_definitions_under(entry).and_then(|()| catalog.bind_stored_query(entry));
    let plan = |definition: Definition| {
        let view = materialize(reader, definition, old.kept.keeping, old.layout.clone(), |_| {
            Ok(old.policy.clone())
        })?;
        if Column::of(&view.kept.schema) != columns {
            return Err(Code::TypeMismatch.error("its columns would change their types"));
        }
        Ok(view)
    };
    let planned = bound.and_then(|definition| Error::catch(|| plan(definition)).map_err(refused));
    let mut view = match planned {
        Ok(view) => view,
        Err(cause) => return Planned::Refused(cause),
    };
    // A cast to a stored type hides the query's ORDER BY.
    if view.kept.order.is_empty() {
        view.kept.order = old.kept.order.clone();
    }
    // Unless it reads a column that a lake table does not keep, no store is asked.
    let lacks_columns = |input: &RelationId| {
        reader
            .snapshot
            .lakes
            .get(input)
            .is_some_and(|table| !table.kept.covers(&view.used_columns(*input)))
    };
    if view.inputs.iter().any(lacks_columns)
        && let Err(cause) = load_lakes(reader, [&view].into_iter())
    {
        return Planned::Postponed(cause);
    }
    Planned::View(Box::new(view))
}

fn has_whole_inputs(snapshot: &Snapshot, view: &Materialized) -> bool {
    view.inputs.iter().all(|input| snapshot.check_rereadable(*input).is_ok())
}

/// Whether the `new` plan needs a dataflow of its own. It fails if that could not be built.
fn needs_build(
    snapshot: &Snapshot,
    id: RelationId,
    old: &Materialized,
    new: &Materialized,
) -> Result<bool> {
    let is_same = old.kept.plan.fingerprint() == new.kept.plan.fingerprint();
    // A rebuild also gives a failing view's errors their present wording.
    let is_needless = snapshot.views[&id].error.is_none() || !has_whole_inputs(snapshot, old);
    if snapshot.is_suspended(id) || is_same && is_needless {
        return Ok(false);
    }
    check_sinks(snapshot, id, new)?;
    new.inputs.iter().try_for_each(|input| snapshot.check_rereadable(*input))?;
    Ok(true)
}

/// Leaves a view as it was stored. One that `is_refused` fails from here on, unless it could never
/// be replaced, as its rows are the only record of its input. Also returns a warning.
fn with_stored_plan(
    snapshot: &Snapshot,
    old: &Entry,
    cause: Error,
    is_refused: bool,
) -> (Entry, String) {
    let mut entry = old.clone();
    let title = entry.title();
    let mut view = entry.materialized().expect("only these are planned").clone();
    if !has_whole_inputs(snapshot, &view) {
        view.fault = None;
    } else if is_refused {
        view.fault = Some(cause.clone());
    }
    let warning = if view.fault.is_some() {
        // A plain view between the two may be replaced, while this plan goes on reading them.
        for input in &view.inputs {
            entry.reads.entry(*input).or_default();
        }
        cause.at(title).to_string()
    } else {
        format!("{title} goes on as an earlier version planned it: {}", cause.message())
    };
    entry.body = Body::Materialized(Box::new(view));
    (entry, warning)
}
