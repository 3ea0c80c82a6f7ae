//! What the sinks that follow a view need of one that is to take its place.

use viewmill_catalog::{Body, Materialized, SinkDefinition};
use viewmill_change::{Code, RelationId, Result};

use crate::snapshot::Snapshot;

/// Fails if a sink relies on a key of view `id` that `view` would not have in its place, or on the
/// rows that it has written staying as they are.
pub(super) fn check_sinks(snapshot: &Snapshot, id: RelationId, view: &Materialized) -> Result<()> {
    let catalog = &snapshot.catalog;
    catalog.check_may_shrink(id)?;
    for (sink, entry) in catalog.dependants(id) {
        if snapshot.sinks.get(&sink).is_none_or(|sink| sink.counts_keys) {
            continue;
        }
        let Body::Sink(SinkDefinition { connector, columns, key: Some(key), .. }) = &entry.body
        else {
            continue;
        };
        let is_in_key = |at: &usize| {
            key.iter().any(|old| columns[*old].name == *view.kept.schema.field(*at).name())
        };
        let is_keyed = match catalog.option_word(connector, "envelope") {
            Some(envelope) => envelope != "diff",
            None => catalog.database_of(connector).is_some(),
        };
        if is_keyed && !view.kept.key.as_ref().is_some_and(|new| new.iter().all(is_in_key)) {
            let message = format!(
                "{} cannot be replaced, as the key of {} would no longer tell its rows apart",
                catalog.entries[&id].title(),
                entry.title()
            );
            return Err(Code::HasDependants
                .error(message)
                .with_hint("keep the GROUP BY, or drop the sink first"));
        }
    }
    Ok(())
}
