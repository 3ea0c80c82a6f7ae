//! Making a source again, at the place that its table has got to.

use viewmill_catalog::{Catalog, Entry};
use viewmill_change::{RelationId, Result};

use super::group::Locked;
use crate::commands::Inspection;
use crate::feed::Recipe;
use crate::interrupt::{Watch, to_the_end};
use crate::shared::Shared;

/// What a source for this definition of the table would be made from, to go on where the table is.
/// The caller holds the present source.
pub(crate) fn recipe(
    shared: &Shared,
    id: RelationId,
    entry: &Entry,
    catalog: &Catalog,
    watch: Watch,
) -> Result<Recipe> {
    let marks = shared.coordinator.inspect(watch, |reply| Inspection::Marks(id, reply))?;
    Ok(Recipe::of(entry, catalog, marks))
}

/// If the source is ahead of its table, puts in its place one that is not.
pub(super) fn rewind(shared: &Shared, table: &mut Locked) -> Result<()> {
    let Locked { id, feed, source } = table;
    if !feed.tally.figures.lock().is_ahead {
        return Ok(());
    }
    // It will meet these again.
    feed.tally.take_rejected();
    let catalog = shared.published.latest().catalog.clone();
    **source = recipe(shared, *id, catalog.get(*id)?, &catalog, &to_the_end)?.successor(feed)?;
    feed.tally.figures.lock().is_ahead = false;
    Ok(())
}
