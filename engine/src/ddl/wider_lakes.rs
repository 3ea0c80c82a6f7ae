//! Following a writer that has widened a column of a Delta or Iceberg table. The table takes the new
//! type, and the views that read the column are bound and built again, all at one epoch.

use viewmill_catalog::{Entry, Search};
use viewmill_change::{RelationId, Result};
use viewmill_lake::{Listing, widened_type};

use super::dependants::{Change, follow};
use crate::commands::Alteration;
use crate::interrupt::Watch;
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
    let (search, running) = (Search::default(), Running::default());
    let reader = Reader::new(shared, &snapshot, &search, &running);
    let [old, new] = [snapshot.catalog.get(id)?, &entry].map(Entry::plain_columns);
    // A file's name comes first in its changes.
    let disturbs = &|used: &[usize]| used.iter().any(|at| *at > 0 && old[at - 1] != new[at - 1]);
    let alteration = Alteration::on(&snapshot.catalog);
    shared
        .alter(
            follow(&reader, alteration, Change { table: id, entry, moved: &[], disturbs })?,
            watch,
        )
        .map(drop)
}
