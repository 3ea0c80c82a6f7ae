//! Which materialized views may stand in for what they read.

use std::collections::{BTreeMap, BTreeSet};

use viewmill_change::RelationId;
use viewmill_sql::Candidate;

use super::Reader;

/// Why a materialized view cannot stand in for what it reads, if it cannot.
pub(super) fn obstacle(reader: &Reader, id: RelationId) -> Option<String> {
    let fault = |id: RelationId| match reader.catalog().entries[&id].table() {
        Some(_) if reader.overlays.contains_key(&id) => {
            Some("this transaction has written its tables".into())
        }
        Some(table) if !table.retains => {
            Some("its table has retain = false, so query the view by name".into())
        }
        _ if reader.snapshot.has_forgotten(id) => {
            Some("old rows are forgotten under retain = INTERVAL, so query the view by name".into())
        }
        _ => None,
    };
    let failure = || Some(format!("it is failing: {}", reader.snapshot.check(id).err()?.message()));
    reader.catalog().upstream([id]).into_iter().find_map(fault).or_else(failure)
}

pub(super) fn candidates(reader: &Reader, relations: &BTreeSet<RelationId>) -> Vec<Candidate> {
    let snapshot = reader.snapshot;
    let catalog = reader.catalog();
    let rows = |id: &RelationId| match (snapshot.tables.get(id), snapshot.lakes.get(id)) {
        (Some(table), _) => table.rows.count() as i64,
        // Files cost more to read than as many rows in memory.
        (_, Some(table)) => 10 * table.kept.records as i64,
        _ => snapshot.views.get(id).map_or(0, |view| view.rows),
    };
    let is_level = |id: RelationId| {
        let mut gates = catalog.upstream([id]).into_iter().filter_map(|id| snapshot.gate(id));
        gates.all(|gate| gate.is_level())
    };
    // Each relation under the views is looked into once, however many of them read it.
    let mut is_clear = BTreeMap::new();
    let candidate = |id: &RelationId| {
        let view = catalog.entries[id]
            .materialized()
            .filter(|view| !view.inputs.is_disjoint(relations))?;
        let is_usable = snapshot.check_view(*id).is_ok()
            && catalog.is_named(*id)
            && snapshot.lag(*id, reader.now_micros()).is_none()
            && (!reader.running.needs_current_rows.get() || is_level(*id))
            && view.inputs.iter().all(|input| {
                *is_clear.entry(*input).or_insert_with(|| obstacle(reader, *input).is_none())
            })
            && reader
                .guard(*id)
                .is_ok_and(|guard| guard.is_none_or(|guard| guard.is_exact() && !guard.has_own));
        let input_rows = view.inputs.intersection(relations).map(rows).sum();
        let view = view.rewritable.clone()?;
        is_usable.then_some(Candidate { id: *id, view, rows: rows(id), input_rows })
    };
    catalog.order.iter().filter_map(candidate).collect()
}
