//! Following a writer that has widened a column of a Delta or Iceberg table. The table takes the new
//! type, and the views that read the column are bound and built again, all at one epoch.

use viewmill_catalog::{Body, Defined, Entry, default_schema, defined, definitions};
use viewmill_change::{Code, Column, RelationId, Result};
use viewmill_lake::{Listing, widened_type};
use viewmill_sql::Relations;

use super::followers::with_followers;
use super::redefine::on_draft;
use super::sink_needs::check_sinks;
use super::views::{check_replaceable, materialize};
use crate::commands::Alteration;
use crate::interrupt::Watch;
use crate::journal::Swap;
use crate::query::{Reader, Running};
use crate::shared::Shared;
use crate::snapshot::Snapshot;

/// The table's entry with the types that its writer has widened its columns to, if there are any.
pub(crate) fn widened_entry(
    snapshot: &Snapshot,
    id: RelationId,
    listing: &Listing,
) -> Result<Option<Entry>> {
    let (old, table) = (snapshot.catalog.get(id)?, snapshot.lake(id)?);
    let former = table.kept.cover.as_ref().map_or(&[][..], |cover| &cover.fields);
    let mut new = None;
    for (at, definition) in old.columns.iter().enumerate().filter(|_| table.lake.follows_schema()) {
        if let Some(wider) = widened_type(listing, &definition.column, former) {
            new.get_or_insert_with(|| old.clone()).columns[at].column.data_type = wider;
        }
    }
    Ok(new)
}

/// The caller must hold the table's turn, so that no rows of the old types reach the new views.
pub(crate) fn follow_widening(
    shared: &Shared,
    id: RelationId,
    listing: &Listing,
    watch: Watch,
) -> Result<()> {
    let snapshot = shared.published.latest();
    let Some(entry) = widened_entry(&snapshot, id, listing)? else { return Ok(()) };
    let (schema, running, catalog) = (default_schema(), Running::default(), &snapshot.catalog);
    let reader = Reader::new(shared, &snapshot, &schema, &running);
    let mut draft = catalog.as_ref().clone();
    let mut alteration = Alteration::on(catalog).put(id, entry.clone());
    draft.put(id, entry);
    // The table, and the plain views over it that are bound again.
    let mut changed = vec![id];
    for other in catalog.downstream(&[id]).into_iter().filter(|other| catalog.is_named(*other)) {
        let old = catalog.get(other)?;
        if old.index().is_some() {
            continue;
        }
        let mut entry = old.clone();
        let mut is_touched = false;
        for read in changed.iter().filter(|read| old.reads.contains_key(read)) {
            let (before, now) =
                (catalog.get(*read)?.plain_columns(), draft.get(*read)?.plain_columns());
            let is_retyped =
                |it: &Column| old.reads[read].contains(&it.name) && !before.contains(it);
            is_touched |= *read != id || now.iter().any(is_retyped);
            entry.bindings.retype(*read, &now);
        }
        if !is_touched {
            continue;
        }
        let entry = on_draft(&reader, &draft, |reader| bound_again(reader, other, entry))?;
        match entry.materialized() {
            Some(view) => {
                check_sinks(&snapshot, other, view)?;
                let is_alike = entry.plain_columns() == old.plain_columns();
                alteration
                    .swaps
                    .push((other, if is_alike { Swap::Rebuilt } else { Swap::Replaced }));
            }
            None => changed.push(other),
        }
        draft.put(other, entry.clone());
        alteration = alteration.put(other, entry);
    }
    shared.alter(with_followers(&reader, alteration)?, watch).map(drop)
}

/// The view `id`, whose `entry` has its new bindings, as it is over the reader's draft.
fn bound_again(reader: &Reader, id: RelationId, mut entry: Entry) -> Result<Entry> {
    let title = entry.title();
    let refusal = |cause: &str| Code::Unsupported.error(format!("{title} {cause}"));
    let bound = defined(&entry.sql, &entry.bindings, &|id| reader.written_out(id));
    let Defined::Query(definition) = bound.map_err(|error| error.at(&title))? else {
        return Err(refusal("keeps its types, as a metric view or a function does"));
    };
    let columns = Column::of(&definition.once(reader, 0)?.schema);
    entry.body = match entry.materialized() {
        None => Body::View(definition),
        Some(view) => {
            let layout = if columns == entry.plain_columns() {
                view.layout.clone()
            } else if view.policy.scheme.is_some() {
                return Err(refusal("has partitions, and so keeps its types"));
            } else {
                check_replaceable(reader, id, &columns, entry.reads.keys().copied())?
            };
            let policy = |_: &[Column]| Ok(view.policy.clone());
            Body::Materialized(
                materialize(reader, definition, view.kept.keeping, layout, policy)?.into(),
            )
        }
    };
    entry.columns = definitions(columns);
    Ok(entry)
}
