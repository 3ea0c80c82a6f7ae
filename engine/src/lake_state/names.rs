//! Grants, policies and views name their columns, and the writer of a Delta or Iceberg table can give
//! a name to another column. So the table remembers the field that each name stood for. Users read
//! no column under a name that has moved, until admin has accepted that.

use viewmill_catalog::{Body, Catalog, Entry};
use viewmill_change::{Code, RelationId, Result};
use viewmill_lake::{FieldId, Listing};

/// The fields that the names of the lake table's columns are known to stand for.
pub(crate) fn known_fields(entry: &Entry) -> &[FieldId] {
    let layout = entry.lake().ok().and_then(|connector| connector.lake.as_ref());
    layout.map_or(&[], |layout| &layout.fields)
}

/// The table's entry once it knows all the names in `listing`, if that is another. A name that has
/// moved is taken as it now is if that `is_accepted`, or if nobody but admin can read anything.
pub(crate) fn with_names_of(
    catalog: &Catalog,
    id: RelationId,
    listing: &Listing,
    is_accepted: bool,
) -> Result<Option<Entry>> {
    let old = catalog.get(id)?;
    let known = known_fields(old);
    let is_open = is_accepted || catalog.access.grants.is_empty();
    let fields =
        if is_open { listing.with_old_names(known) } else { listing.with_new_names(known) };
    if fields == known {
        return Ok(None);
    }
    let mut connector = old.lake()?.clone();
    connector.lake.get_or_insert_default().fields = fields;
    Ok(Some(Entry { body: Body::Lake(connector), ..old.clone() }))
}

/// Fails if one of `names` has moved, and somebody may thus be shown what was not granted.
pub(crate) fn check_names<'a>(
    catalog: &Catalog,
    id: RelationId,
    listing: &Listing,
    mut names: impl Iterator<Item = &'a String>,
) -> Result<()> {
    let known = known_fields(catalog.get(id)?);
    if catalog.access.grants.is_empty() || !names.any(|name| listing.has_moved(name, known)) {
        return Ok(());
    }
    Err(Code::WrongState.error("its writer has given a column's name to another column").with_hint(
        "admin must check the grants, policies and views on it, and then run ALTER EXTERNAL TABLE ... REFRESH",
    ))
}
