//! Whether a change that a session worked out against an earlier snapshot still holds, and which
//! records change the catalog so.

use viewmill_catalog::access::{Change, Target as GrantTarget};
use viewmill_catalog::{Body, Catalog, Edit, Entry};
use viewmill_change::{Code, RelationId, Result, types};

use super::subscriptions::Subscriptions;
use crate::commands::{Alteration, stale};
use crate::journal::{Record, Swap, definition_record};
use crate::snapshot::Snapshot;

/// The entries that the alteration gives another meaning, so that what reads them was planned on the old one.
pub(super) fn redefined(alteration: &Alteration) -> Vec<RelationId> {
    let mut ids = Vec::new();
    for (id, new) in &alteration.entries {
        let Some(old) = alteration.basis.entries.get(id) else { continue };
        let is_redefined = match &new.body {
            Body::View(_) | Body::Metrics(_) | Body::Broken(_) => true,
            Body::Materialized(_) => alteration.swaps.iter().any(|(other, _)| other == id),
            Body::Lake(_) => !new.plain_columns().starts_with(&old.plain_columns()),
            Body::Connection(_) | Body::Function(_) => true,
            Body::Table(_) => alteration.reshaped().is_some_and(|it| it.id == *id),
            Body::Sink(_) | Body::Index(_) | Body::Type(_) => false,
        };
        if is_redefined {
            ids.push(*id);
        }
    }
    ids
}

/// Fails if something that the alteration relies on has changed since its basis.
pub(super) fn check_basis(alteration: &Alteration, catalog: &Catalog) -> Result<()> {
    let basis = &alteration.basis;
    let is_stored = |id: RelationId| basis.entries[&id].materialized().is_some();
    let reads = alteration.entries.iter().flat_map(|(_, entry)| entry.reads.keys().copied());
    // A table that gains columns disturbs no plan.
    let holds = |id: &RelationId| match catalog.entries.get(id) {
        Some(entry) if entry.table().is_some() => {
            let before = basis.originals.get(id).unwrap_or(&basis.entries[id]);
            entry.plain_columns().starts_with(&before.plain_columns())
        }
        _ => catalog.agrees_on(basis, *id),
    };
    let mut readers =
        catalog.downstream(&redefined(alteration)).into_iter().filter(|id| catalog.is_named(*id));
    // A gate holds changes back, which a view that relies on their order must not meet.
    let is_relied_on = |(id, entry): &(RelationId, Entry)| {
        let relies = |other: &RelationId| {
            catalog.entries[other]
                .materialized()
                .is_some_and(|view| view.kept.relies_on.contains(id))
        };
        entry.materialized().is_some_and(|view| view.policy.has_gate)
            && alteration.swaps.is_empty()
            && catalog.order.iter().any(relies)
    };
    if alteration.entries.iter().all(|(id, _)| catalog.agrees_on(basis, *id))
        && !alteration.entries.iter().any(is_relied_on)
        && basis.upstream_until(reads, is_stored).iter().all(holds)
        && readers.all(|id| catalog.agrees_on(basis, id) && basis.is_named(id))
    {
        Ok(())
    } else {
        Err(stale())
    }
}

/// Fails unless each view of the alteration can be built, and can take the place of its old self.
pub(super) fn check_swaps(
    alteration: &Alteration,
    now: &Snapshot,
    subscriptions: &Subscriptions,
) -> Result<()> {
    for (id, swap) in &alteration.swaps {
        let (_, entry) =
            alteration.entries.iter().find(|(other, _)| other == id).expect("it has an entry");
        let view = entry.materialized().expect("only these are built");
        for &input in &view.inputs {
            match swap {
                Swap::Fresh => now.check_whole(input)?,
                _ => now.check_rereadable(input)?,
            }
            if now
                .lakes
                .get(&input)
                .is_some_and(|table| !table.kept.covers(&view.used_columns(input)))
            {
                return Err(stale());
            }
        }
        if *swap == Swap::Fresh {
            continue;
        }
        if now.views[id].has_lost_rows
            && now.gate(*id).is_none()
            && let Some((_, reader)) = now.catalog.dependants(*id).next()
        {
            let message = format!(
                "{} failed half way, so the rows that {} has of it are not known",
                entry.title(),
                reader.title()
            );
            return Err(Code::HasDependants
                .error(message)
                .with_hint("drop what reads it, and create that again afterwards"));
        }
        for audience in subscriptions.of(*id).filter(|_| !alteration.retyped.contains(id)) {
            // Any reader can subscribe to a query, so that is ended and stands in nobody's way.
            if !audience.has_subscribers() || audience.query.names.is_some() {
                continue;
            }
            let columns = entry.plain_columns();
            let mut read = audience.query.inputs[id].columns.values();
            if let Some(lost) = read.find(|column| !columns.contains(column)) {
                let message = format!(
                    "{} cannot be replaced, as a subscriber would lose column \"{}\" of type {}",
                    entry.title(),
                    lost.name,
                    types::name(&lost.data_type)
                );
                return Err(Code::HasDependants
                    .error(message)
                    .with_hint("keep the column, or drop what uses it first"));
            } else if !audience.fits(*id, entry) {
                return Err(stale());
            }
        }
    }
    Ok(())
}

/// What `edits` come to, on a catalog that has the entries which they name.
pub(super) struct Edited {
    /// These change the names and the access.
    pub records: Vec<Record>,
    /// What is left with no name or has lost what it reads, each before what it reads.
    pub removed: Vec<RelationId>,
}

/// Pending entries that read one of the `redefined` are removed too. Their transactions meet a conflict.
pub(super) fn edited(
    catalog: &Catalog,
    edits: &[Edit],
    redefined: &[RelationId],
) -> Result<Edited> {
    let after = catalog.edited(edits)?;
    let mut records = Vec::new();
    let mut redefined = redefined.to_vec();
    for id in after.upstream(after.originals.keys().copied()) {
        if after.originals.contains_key(&id) && after.is_named(id) {
            records.push(definition_record(id, &after.entries[&id]));
            redefined.extend(after.has_renamed_column(id).then_some(id));
        }
    }
    if after.names != catalog.names || after.schemas != catalog.schemas {
        records.push(Record::Names(after.copy_names()));
    }
    let mut changes = Vec::new();
    let mut removed = Vec::new();
    for edit in edits {
        match edit {
            Edit::Access { after, .. } => changes.push(after.as_ref().clone()),
            Edit::Unname(id) | Edit::Cascade(id) if !after.is_named(*id) => removed.push(*id),
            _ => {}
        }
    }
    // A schema's grants go with it.
    if edits.iter().any(|edit| matches!(edit, Edit::DropSchema(_))) {
        let on_schemas = catalog
            .access
            .grants
            .keys()
            .filter(|(target, _)| matches!(target, GrantTarget::Schema(_)));
        changes.extend(
            on_schemas.map(|(target, id)| Change::Grants(target.clone(), *id, Default::default())),
        );
        for change in changes.iter_mut().filter(|change| matches!(change, Change::Grants(..))) {
            *change = after.access.present(change);
        }
    }
    records.extend(changes.into_iter().map(|change| Record::Access(Box::new(change))));
    let readers = after.downstream(&[&removed[..], &redefined].concat());
    removed.extend(readers.into_iter().filter(|id| !after.is_named(*id)));
    let mut ordered = after.upstream(removed.iter().copied());
    ordered.retain(|id| removed.contains(id));
    ordered.reverse();
    Ok(Edited { records, removed: ordered })
}
