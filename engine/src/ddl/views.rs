//! Making and replacing views. A materialized view is built out of sight. One that replaces another
//! is then swapped in at one epoch, and its dependants get only the difference.

use std::collections::BTreeMap;

use arrow::array::new_null_array;
use viewmill_catalog::{Body, Catalog, Entry, Materialized, RefreshPolicy, definitions};
use viewmill_change::{Code, Column, RelationId, Result};
use viewmill_plan::{Scalar, Step};
use viewmill_sql::{Bindings, CreateView, Definition, Keeping, Kind, Name, Select, Storage};

use super::followers::with_followers;
use super::lakes::load_lakes;
use super::redefine::redefine;
use super::sink_needs::check_sinks;
use super::{Context, event_time};
use crate::journal::Swap;
use crate::query::Reader;

pub(super) fn create(context: &Context, create: CreateView) -> Result<()> {
    let CreateView { path, materialized, or_replace, if_not_exists, columns, storage, query } =
        create;
    let reader = &context.reader;
    let catalog = context.catalog();
    let name = reader.name_of(&path);
    let kind = if materialized { Kind::MaterializedView } else { Kind::View };
    let old = catalog.taken(&name, kind, or_replace || if_not_exists)?;
    if old.is_some() && if_not_exists {
        return Ok(());
    }
    old.map_or(Ok(()), |old| catalog.check_not_of_sink(old))?;
    if old.is_some_and(|old| {
        catalog.entries[&old].metric_view().is_some() || catalog.owner(old).is_some()
    }) {
        return Err(Code::WrongKind
            .error(format!("\"{name}\" is a metric view or a part of one"))
            .with_hint("use ALTER VIEW, or DROP it first"));
    }
    let entry = view_entry(
        reader,
        name,
        context.sql,
        &query,
        &columns,
        materialized.then_some(storage),
        old,
    )?;
    let id = old.unwrap_or_else(|| context.new_id());
    let Some(view) = entry.materialized() else {
        return match old {
            Some(_) => redefine(context, id, entry),
            None => (context.submit)(context.alteration().put(id, entry)),
        };
    };
    reader.shared.environment.check_full_mode()?;
    check_sinks(reader.snapshot, id, view)?;
    load_lakes(reader, [view].into_iter())?;
    if view.policy.holds() && !view.policy.is_deferred {
        reader.wait_for_tables_under(entry.reads.keys().copied())?;
    }
    let inputs = view.inputs.clone();
    let mut alteration = context.alteration().put(id, entry);
    alteration.swaps.push((id, if old.is_some() { Swap::Replaced } else { Swap::Fresh }));
    let alteration = if old.is_some() { with_followers(reader, alteration)? } else { alteration };
    context.submit_reading(alteration, inputs.into_iter())
}

/// Whether the statement would give the columns that `entry` has. A `*` may stand for more by now.
pub(crate) fn has_same_columns(reader: &Reader, create: &CreateView, entry: &Entry) -> bool {
    let columns = || {
        Ok::<_, viewmill_change::Error>(Column::of(
            &Definition::new(&create.query, reader)?
                .renamed(&create.columns)?
                .once(reader, 0)?
                .schema,
        ))
    };
    // One that no longer binds stays as it is.
    columns()
        .ok()
        .is_none_or(|columns| columns.iter().map(|column| &column.name).eq(&entry.column_names()))
}

/// The relations that a definition names, and all that lies under them.
pub(super) fn relations_under(
    catalog: &Catalog,
    reads: &BTreeMap<RelationId, Vec<String>>,
) -> Vec<(RelationId, Name)> {
    catalog
        .upstream(reads.keys().copied())
        .into_iter()
        .map(|id| (id, catalog.entries[&id].name.clone()))
        .collect()
}

/// Plans a view, which may be to take the place of `old`. A materialized one has `storage`.
pub(super) fn view_entry(
    reader: &Reader,
    name: Name,
    sql: &str,
    query: &Select,
    names: &[String],
    storage: Option<Storage>,
    old: Option<RelationId>,
) -> Result<Entry> {
    let (definition, bindings) =
        Bindings::record(reader, |catalog| Definition::new(query, catalog)?.renamed(names))?;
    let (reads, columns) = (definition.reads()?, Column::of(&definition.once(reader, 0)?.schema));
    check_lasting(reader, &reads)?;
    let layout = old.map_or(Ok(Vec::new()), |old| {
        check_replaceable(reader, old, &columns, reads.keys().copied())
    })?;
    let body = match storage {
        Some(mut storage) => {
            storage.division = storage.division.map(|it| it.in_zone(reader.running.zone));
            let keeping = event_time::take_keeping(&mut storage)?;
            let policy = |layout: &[Column]| {
                // A column that only holds a place for dependants may share its name with a real one.
                let shown = |column: &Column| {
                    if columns.contains(column) {
                        column.clone()
                    } else {
                        Column::new("", column.data_type.clone())
                    }
                };
                let layout = Vec::from_iter(layout.iter().map(shown));
                let (policy, notices) = RefreshPolicy::new(
                    storage,
                    &layout,
                    &relations_under(reader.catalog(), &reads),
                )?;
                event_time::check_policy(keeping, &policy)?;
                reader.running.warnings.borrow_mut().extend(notices);
                Ok(policy)
            };
            Body::Materialized(Box::new(materialize(reader, definition, keeping, layout, policy)?))
        }
        None => Body::View(definition),
    };
    Ok(Entry { name, sql: sql.into(), columns: definitions(columns), reads, bindings, body })
}

/// Fails if a view `reads` a table that ends with the session.
pub(super) fn check_lasting(
    reader: &Reader,
    reads: &BTreeMap<RelationId, Vec<String>>,
) -> Result<()> {
    let own =
        |id| reader.catalog().entries.get(id).map(|it| &**it).filter(|it| it.name.is_temporary());
    reads.keys().find_map(|id| reader.temporary.get(id).map(|it| &it.0).or(own(id))).map_or(
        Ok(()),
        |table| {
            Err(Code::WrongKind.error(format!("a view cannot read temporary {}", table.title())))
        },
    )
}

/// Plans a materialized view whose changes start with the columns of `layout`.
pub(super) fn materialize(
    reader: &Reader,
    definition: Definition,
    keeping: Keeping,
    mut layout: Vec<Column>,
    policy: impl FnOnce(&[Column]) -> Result<RefreshPolicy>,
) -> Result<Materialized> {
    let catalog = reader.catalog();
    // Relying on a view means being computed again with it, which a table with no rows would prevent.
    let is_stream = |id: &RelationId| {
        catalog.entries[id].table().is_some_and(|it| !it.retains && it.event_time.is_none())
    };
    let under = catalog.upstream_until(definition.reads()?.into_keys(), |id| {
        catalog.entries[&id].materialized().is_some()
    });
    let mut kept = definition
        .kept(keeping, &Reader { trusts_views: !under.iter().any(is_stream), ..*reader })?;
    let shown = Column::of(&kept.schema);
    layout.extend(
        shown.iter().filter(|column| !layout.contains(column)).cloned().collect::<Vec<_>>(),
    );
    let scalar = |column: &Column| match shown.iter().position(|other| other == column) {
        Some(at) => Scalar::Column(at),
        None => Scalar::Literal(vec![new_null_array(&column.data_type, 1)]),
    };
    kept.progress = kept.progress.arranged(layout.iter().map(|column| scalar(column).as_column()));
    kept.plan = kept.plan.then(Step::Project(layout.iter().map(scalar).collect()))?;
    let policy = policy(&layout)?;
    // A group that moves to another partition shows in both until both are refreshed.
    let is_in_key = |name: &&str| kept.key.iter().flatten().any(|&at| shown[at].name == *name);
    if policy.scheme.as_ref().is_some_and(|scheme| !scheme.columns().iter().all(is_in_key)) {
        kept.key = None;
    }
    Ok(Materialized::new(Ok(definition), kept, layout, policy))
}

/// Fails if a view could not take the place of `old`. Returns the columns of the old one's changes.
pub(super) fn check_replaceable(
    reader: &Reader,
    old: RelationId,
    columns: &[Column],
    reads: impl Iterator<Item = RelationId>,
) -> Result<Vec<Column>> {
    let catalog = reader.catalog();
    let entry = catalog.get(old)?;
    if catalog.upstream(reads).contains(&old) {
        return Err(Code::BadDefinition.error(format!("{} cannot read itself", entry.title())));
    }
    let is_lost = |name: &String| columns.iter().all(|column| column.name != *name);
    if let Some(name) = catalog.access.masked_columns(old).find(is_lost) {
        let message = format!(
            "{} cannot be replaced, as a masking policy would lose column \"{name}\"",
            entry.title()
        );
        return Err(Code::HasDependants
            .error(message)
            .with_hint("keep its name, or drop the policy first"));
    }
    for (user, used) in catalog.dependants(old).map(|(_, user)| (user.title(), &user.reads[&old])) {
        if let Some(lost) = entry
            .plain_columns()
            .iter()
            .find(|column| used.contains(&column.name) && !columns.contains(column))
        {
            let (name, data_type) = (&lost.name, viewmill_change::types::name(&lost.data_type));
            let message = format!(
                "{} cannot be replaced, as {user} would lose column \"{name}\" of type {data_type}",
                entry.title()
            );
            return Err(Code::HasDependants
                .error(message)
                .with_hint("keep the column, or drop what uses it first"));
        }
    }
    for (index, definition) in catalog.indexes_on(old) {
        let is_lost = |name: &&String| columns.iter().all(|column| column.name != **name);
        if let Some(name) = definition.columns.iter().find(is_lost) {
            let (view, index) = (entry.title(), catalog.entries[&index].title());
            let message =
                format!("{view} cannot be replaced, as {index} would lose column \"{name}\"");
            return Err(Code::HasDependants.error(message).with_hint("drop the index first"));
        }
    }
    let has_users =
        catalog.dependants(old).next().is_some() || reader.snapshot.subscribed.contains(&old);
    Ok(entry
        .materialized()
        .filter(|_| has_users)
        .map(|view| view.layout.clone())
        .unwrap_or_default())
}
