//! `CREATE OR REPLACE TABLE` of a table that exists.

use viewmill_catalog::access::{Change as AccessChange, Target};
use viewmill_catalog::{Catalog, Edit, Entry};
use viewmill_change::{ChangeBatch, Code, Envelope, RelationId, Result};

use super::Context;
use super::dependants::Change;
use super::reshaping::{check_policies, moved_access, reshape};
use crate::query::Reader;

/// Whether something follows the table, which must then be given its new rows where it is.
pub(super) fn is_followed(reader: &Reader, id: RelationId) -> bool {
    let catalog = reader.catalog();
    catalog.dependants(id).next().is_some()
        || reader.snapshot.subscribed.contains(&id)
        || catalog
            .access
            .policies
            .iter()
            .any(|((on, ..), policy)| *on == id || policy.bindings.names(id))
}

fn without_indexes(catalog: &Catalog, id: RelationId) -> Vec<Edit> {
    catalog.indexes_on(id).map(|(index, _)| Edit::Unname(index)).collect()
}

/// The edits that drop the table `old`, which nothing follows.
pub(super) fn dropping(catalog: &Catalog, old: RelationId) -> Vec<Edit> {
    [without_indexes(catalog, old), vec![Edit::Unname(old)]].concat()
}

/// What gives the table `new` the owner and the grants of `old`.
pub(super) fn inherited(
    catalog: &Catalog,
    old: RelationId,
    (new, entry): (RelationId, &Entry),
) -> Vec<Edit> {
    let mut changes = Vec::from_iter(
        catalog.access.owners.get(&old).map(|it| AccessChange::Owner(new, Some(*it))),
    );
    for (user, grants) in catalog.access.grants_on(Target::Relation(old)) {
        let kept = grants.iter().filter(|(_, column)| {
            column.as_ref().is_none_or(|it| entry.column_names().contains(it))
        });
        changes.push(AccessChange::Grants(Target::Relation(new), user, kept.cloned().collect()));
    }
    catalog.access_edits(changes)
}

/// Gives the table `id` the definition `entry` and these `rows`, under what follows it. `is_plain` says
/// that it is to have no partitions and no `UNIQUE`.
pub(super) fn in_place(
    context: &Context,
    (id, entry): (RelationId, Entry),
    rows: Vec<ChangeBatch>,
    is_plain: bool,
) -> Result<()> {
    let (catalog, reader) = (context.catalog(), &context.reader);
    let old = catalog.get(id)?;
    let is_written = |entry: &Entry| {
        entry
            .table()
            .is_some_and(|it| it.connector.is_none() && it.event_time.is_none() && it.retains)
    };
    let grows = |entry: &Entry| entry.table().map(|it| it.envelope == Envelope::Append);
    if !is_plain
        || !is_written(old)
        || !is_written(&entry)
        || grows(old) != grows(&entry)
        || reader.snapshot.table(id)?.rows.partitions().is_some()
    {
        let message = format!(
            "{} has views, sinks or policies, so neither it nor its replacement may have a connector, a WATERMARK, partitions or retain = false, and the replacement no UNIQUE or other envelope",
            old.title()
        );
        return Err(Code::HasDependants
            .error(message)
            .with_hint("use ALTER TABLE, or drop those first"));
    }
    let columns = entry.plain_columns();
    let mut moved = Vec::new();
    for column in old.plain_columns() {
        let now = columns.iter().find(|it| it.name == column.name);
        if now.is_none_or(|now| now.data_type != column.data_type) {
            check_policies(catalog, id, &column.name)?;
        }
        moved.extend(now.is_none().then_some((column.name, None)));
    }
    let mut edits = [without_indexes(catalog, id), moved_access(catalog, id, &moved)].concat();
    let origins = catalog.copying(reader.search.user, id, &reader.running.read_relations.borrow());
    edits.extend(catalog.access_edits(origins.into_iter().collect()));
    let change = Change { table: id, entry, moved: &moved, disturbs: &|_| true };
    reshape(context, (change, edits), &[], |_| Ok(rows))
}
