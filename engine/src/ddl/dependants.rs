//! Has all that reads a table follow a change to its columns. Each view is bound again from its stored
//! text, and is built again only if its rows or their types may differ.

use arrow::datatypes::DataType;
use viewmill_catalog::{
    Body, Catalog, Defined, Entry, Materialized, SinkDefinition, defined, definitions,
};
use viewmill_change::{Code, Column, Error, RelationId, Result, types};
use viewmill_plan::catalog::is_lossless;
use viewmill_sql::Relations;

use super::followers::with_followers;
use super::redefine::on_draft;
use super::sink_needs::check_sinks;
use super::views::materialize;
use crate::commands::{Alteration, Effect};
use crate::journal::Swap;
use crate::outlet::prepare_sink;
use crate::query::Reader;

/// What happens to one table's columns.
pub(super) struct Change<'a> {
    pub table: RelationId,
    /// The table's new entry.
    pub entry: Entry,
    /// Each column that is renamed, or with no new name dropped.
    pub moved: &'a [(String, Option<String>)],
    /// Whether a view that reads these places of the table's changes must be built again.
    pub disturbs: &'a dyn Fn(&[usize]) -> bool,
}

/// `alteration`, with the table's new entry and those of what reads it, but for what its edits drop.
pub(super) fn follow(
    reader: &Reader,
    mut alteration: Alteration,
    change: Change,
) -> Result<Alteration> {
    let (catalog, table) = (reader.catalog(), change.table);
    let mut draft = catalog.edited(&alteration.edits)?;
    let present = |name: &String| {
        change
            .moved
            .iter()
            .find(|(old, _)| old == name)
            .map_or(Some(name.clone()), |it| it.1.clone())
    };
    let old_key = catalog.get(table)?.relation(table).key;
    let has_other_key =
        !old_key.iter().map(present).eq(change.entry.relation(table).key.into_iter().map(Some));
    draft.put(table, change.entry.clone());
    alteration.entries.push((table, change.entry.clone()));
    // The table, all that is written out in its readers' plans, and the views that have other types.
    let mut changed = vec![table];
    for id in catalog.downstream(&[table]) {
        let old = catalog.get(id)?;
        if !draft.is_named(id) || !changed.iter().any(|read| old.reads.contains_key(read)) {
            continue;
        }
        let mut entry = old.clone();
        for name in entry.reads.get_mut(&table).into_iter().flatten() {
            *name = present(name).ok_or_else(|| lost(old, name))?;
        }
        for (old, new) in change.moved {
            entry.bindings.move_column(table, old, new.as_deref());
        }
        if has_other_key {
            entry.bindings.forget_key(table);
        }
        changed
            .iter()
            .for_each(|read| entry.bindings.retype(*read, &draft.entries[read].plain_columns()));
        match &mut entry.body {
            Body::Index(index) => index.columns = entry.reads[&index.relation].clone(),
            // It may rely on the key, and then does not look for rows that share one.
            Body::Sink(sink) if has_other_key && sink.relation == table && sink.key.is_some() => {
                let message =
                    format!("the primary key cannot change, as {} has a key", old.title());
                return Err(Code::HasDependants
                    .error(message)
                    .with_hint("keep the key, or drop the sink first"));
            }
            Body::Sink(sink) => {
                if widen_sink(catalog, &draft, old, sink)? {
                    let prepared =
                        prepare_sink(&draft, sink, &reader.shared.coordinator.sink_setting)?;
                    alteration.effects.push(Effect::WidenSink(id, Some(prepared.into())));
                }
            }
            Body::Broken(_) | Body::Function(Err(_)) => {}
            Body::Materialized(view) => {
                let is_disturbed = view.inputs.contains(&table)
                    && (change.disturbs)(&view.used_columns(table))
                    || view
                        .inputs
                        .iter()
                        .any(|input| *input != table && alteration.retyped.contains(input));
                on_draft(reader, &draft, |reader| plan_again(reader, &mut entry, is_disturbed))
                    .map_err(|error| breaks(old, error))?;
                let is_retyped = entry.plain_columns() != old.plain_columns();
                if is_disturbed || is_retyped {
                    check_nothing_waits(reader, id)?;
                    check_sinks(reader.snapshot, id, entry.materialized().expect("it stays one"))?;
                    alteration
                        .swaps
                        .push((id, if is_retyped { Swap::Replaced } else { Swap::Rebuilt }));
                }
                if is_retyped {
                    alteration.retyped.push(id);
                    changed.push(id);
                }
            }
            _ => {
                on_draft(reader, &draft, |reader| bind_again(reader, &mut entry))
                    .map_err(|error| breaks(old, error))?;
                changed.push(id);
            }
        }
        draft.put(id, entry.clone());
        alteration.entries.push((id, entry));
    }
    with_followers(reader, alteration)
}

/// Building a view again shows all its rows, also those that wait for a refresh.
fn check_nothing_waits(reader: &Reader, id: RelationId) -> Result<()> {
    let waits = reader.snapshot.gate(id).is_some_and(|gate| !gate.is_level());
    if !waits || !reader.snapshot.is_held(id) {
        return Ok(());
    }
    let title = reader.catalog().get(id)?.title();
    Err(Code::WrongState
        .error(format!("{title} has changes that wait for a refresh, and this would show them"))
        .with_hint("REFRESH it first"))
}

fn lost(dependant: &Entry, column: &str) -> Error {
    Code::HasDependants
        .error(format!("column \"{column}\" cannot be dropped, as {} uses it", dependant.title()))
        .with_hint("drop or replace that first")
}

fn breaks(dependant: &Entry, error: Error) -> Error {
    error.unplaced().at(format_args!("{} would break", dependant.title()))
}

/// For a plain view, a metric view or a function.
fn bind_again(reader: &Reader, entry: &mut Entry) -> Result<()> {
    let bound = defined(&entry.sql, &entry.bindings, &|id| reader.written_out(id))?;
    match &bound {
        Defined::Query(definition) => {
            entry.columns = definitions(Column::of(&definition.once(reader, 0)?.schema));
            entry.reads = definition.reads()?;
        }
        Defined::Metrics(view) => entry.reads = view.reads()?,
        Defined::Function(routine) => entry.reads = routine.reads.clone(),
    }
    entry.define(Ok(bound));
    Ok(())
}

/// For a materialized view. One that keeps its types and is not disturbed keeps its operators too.
fn plan_again(reader: &Reader, entry: &mut Entry, is_disturbed: bool) -> Result<()> {
    let (old, view) = (entry.plain_columns(), entry.materialized().expect("it is one").clone());
    if view.definition.is_err() && !is_disturbed {
        return Ok(());
    }
    let Defined::Query(definition) =
        defined(&entry.sql, &entry.bindings, &|id| reader.written_out(id))?
    else {
        return Err(Code::Damaged.error("a view's statement defines no query"));
    };
    let definition = definition.renamed(&entry.column_names())?;
    let columns = Column::of(&definition.once(reader, 0)?.schema);
    entry.reads = definition.reads()?;
    let planned = if columns == old && !is_disturbed {
        let relabelled = Materialized::new(Ok(definition), view.kept, view.layout, view.policy);
        Materialized { semantics: view.semantics, fault: view.fault, ..relabelled }
    } else if columns != old && view.policy.scheme.is_some() {
        return Err(Code::Unsupported.error("it has partitions, and so keeps its types"));
    } else {
        let in_place = |column: Column| {
            old.iter().position(|it| *it == column).map_or(column, |at| columns[at].clone())
        };
        let layout = view.layout.into_iter().map(in_place).collect();
        materialize(reader, definition, view.kept.keeping, layout, |_| Ok(view.policy))?
    };
    (entry.columns, entry.body) = (definitions(columns), Body::Materialized(planned.into()));
    Ok(())
}

/// Gives a sink the types that its relation has in `draft`, and says whether any differs. What it has
/// written must stay the way to write those values, or its later retractions would not match.
fn widen_sink(
    before: &Catalog,
    draft: &Catalog,
    entry: &Entry,
    sink: &mut SinkDefinition,
) -> Result<bool> {
    let (old, new) = (before.get(sink.relation)?, draft.get(sink.relation)?);
    let word = |name| before.option_word(&sink.connector, name);
    let has_schema = ["format", "key_format"]
        .map(word)
        .iter()
        .flatten()
        .any(|it| !["json", "csv", "tsv", "raw"].contains(&&**it))
        || word("json_schema").is_some_and(|it| it != "false");
    let mut is_wider = false;
    for (at, column) in sink.columns.iter_mut().enumerate() {
        let at = if old.table().is_some() {
            Some(at)
        } else {
            old.columns.iter().position(|it| it.column.name == column.name)
        };
        let now = at.and_then(|at| new.columns.get(at)).map(|it| &it.column);
        let is_in_place = |now: &&Column| {
            at.is_some_and(|at| old.columns[at].column.name == now.name)
                || !old.column_names().contains(&now.name)
        };
        let moved = || {
            let message = format!(
                "column \"{}\" must keep its place, as {} uses it",
                column.name,
                entry.title()
            );
            Code::HasDependants.error(message).with_hint("drop the sink first")
        };
        let to = &now.filter(is_in_place).ok_or_else(moved)?.data_type;
        if *to == column.data_type {
            continue;
        }
        let scale =
            |of: &_| if let DataType::Decimal128(_, scale) = of { Some(*scale) } else { None };
        if has_schema
            || !is_lossless(&column.data_type, to)
            || scale(to) != scale(&column.data_type)
        {
            let message = format!(
                "{} cannot follow column \"{}\" from {} to {}",
                entry.title(),
                column.name,
                types::name(&column.data_type),
                types::name(to)
            );
            return Err(Code::HasDependants.error(message).with_hint("drop the sink first; one that writes no schema can follow a wider integer or decimal"));
        }
        (column.data_type, is_wider) = (to.clone(), true);
    }
    Ok(is_wider)
}
