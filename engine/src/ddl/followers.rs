//! Plans again the views that [rely on one](viewmill_catalog::followers) which is being replaced, since
//! the new one may promise less.

use viewmill_catalog::{Body, Catalog, Entry, followers};
use viewmill_change::{Error, RelationId, Result};

use super::redefine::on_draft;
use super::views::materialize;
use crate::commands::Alteration;
use crate::journal::Swap;
use crate::query::Reader;

/// `alteration` with the views that must follow those that it swaps.
pub(super) fn with_followers(reader: &Reader, alteration: Alteration) -> Result<Alteration> {
    let mut draft = reader.catalog().clone();
    alteration.entries.iter().for_each(|(id, entry)| draft.put(*id, entry.clone()));
    let replaced = Vec::from_iter(alteration.swaps.iter().map(|(id, _)| *id));
    follow(reader, alteration, draft, &replaced)
}

/// Has no view rely any longer on `id`, whose `entry` is about to give it a gate.
pub(super) fn release(reader: &Reader, id: RelationId, entry: Entry) -> Result<()> {
    let mut draft = reader.catalog().clone();
    draft.put(id, entry);
    let alteration = follow(reader, Alteration::on(&reader.snapshot.catalog), draft, &[id])?;
    if !alteration.entries.is_empty() {
        reader.shared.alter(alteration, &|| reader.running.check())?;
    }
    Ok(())
}

fn follow(
    reader: &Reader,
    mut alteration: Alteration,
    mut draft: Catalog,
    replaced: &[RelationId],
) -> Result<Alteration> {
    for id in followers(&draft, replaced, &alteration.retyped.clone()) {
        let is_swapped = alteration.swaps.iter().any(|(other, _)| *other == id);
        // A pending view is dropped with the old definition that it was planned on.
        if !is_swapped && !draft.is_named(id) {
            continue;
        }
        let old = draft.get(id)?.clone();
        let view = old.materialized().expect("only these follow");
        let plan = |reader: &Reader| {
            materialize(
                reader,
                view.definition.clone()?,
                view.kept.keeping,
                view.layout.clone(),
                |_| Ok(view.policy.clone()),
            )
        };
        let breaks =
            |error: Error| error.unplaced().at(format_args!("{} would break", old.title()));
        let body = Body::Materialized(Box::new(on_draft(reader, &draft, plan).map_err(breaks)?));
        let entry = Entry { body, ..old };
        draft.put(id, entry.clone());
        match alteration.entries.iter_mut().find(|(other, _)| *other == id) {
            Some((_, earlier)) => *earlier = entry,
            None => alteration.entries.push((id, entry)),
        }
        if is_swapped || !reader.snapshot.is_suspended(id) {
            alteration.swaps.extend((!is_swapped).then_some((id, Swap::Rebuilt)));
            alteration.followers.push(id);
        }
    }
    Ok(alteration)
}
