//! A view may take another to change only as that one's plan promises: by growing, or in open windows.
//! It could not take the difference that a replacement makes, and so is computed again as well.

use std::collections::BTreeSet;

use viewmill_change::RelationId;

use crate::Catalog;

/// The materialized views that must be computed after those that are `replaced` have their new rows, in
/// that order. What lies between is among them, as it would otherwise still have its old rows.
///
/// A view that is `retyped` has rows that cannot be compared with its old ones, so all its readers follow it.
pub fn followers(
    catalog: &Catalog,
    replaced: &[RelationId],
    retyped: &[RelationId],
) -> Vec<RelationId> {
    let view = |id: &RelationId| catalog.entries[id].materialized();
    let reads = |id: &RelationId| view(id).map(|view| &view.inputs);
    // One that reads another of the replaced is downstream too.
    let mut downstream = BTreeSet::new();
    for id in &catalog.order {
        if reads(id)
            .into_iter()
            .flatten()
            .any(|input| replaced.contains(input) || downstream.contains(input))
        {
            downstream.insert(*id);
        }
    }
    let mut found = BTreeSet::new();
    loop {
        let is_new = |id: &RelationId| replaced.contains(id) || found.contains(id);
        let relies = |id: &&RelationId| {
            let is_retyped =
                |input: &RelationId| retyped.contains(input) && replaced.contains(input);
            view(id).is_some_and(|view| {
                view.kept.relies_on.iter().any(is_new) || view.inputs.iter().any(is_retyped)
            })
        };
        let under = catalog.upstream(downstream.iter().filter(relies).copied());
        let more = BTreeSet::from_iter(under.into_iter().filter(|id| downstream.contains(id)));
        if more == found {
            return catalog.order.iter().copied().filter(|id| found.contains(id)).collect();
        }
        found = more;
    }
}
