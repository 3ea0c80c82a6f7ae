//! Works out what a statement does to a table's partitions. Only the coordinator can, as sources add
//! partitions and time removes them.

use viewmill_change::partition::{Declaration, Key};
use viewmill_change::{Code, Envelope, RelationId, Result};
use viewmill_sql::{PartitionChange, Partitions as Which, Sieve};
use viewmill_store::{Partitions, Table};

use super::tables::StoredTable;
use crate::commands::{Filter, PartitionEdit, PartitionFacts, take_properties, unpartitioned};
use crate::journal::Removal;
use crate::refresh::Gate;

pub(super) enum Outcome {
    Set(Box<Partitions>),
    Remove(Removal),
}

pub(super) fn edit(id: RelationId, table: &StoredTable, edit: &PartitionEdit) -> Result<Outcome> {
    let partitions = table.rows.partitions().ok_or_else(unpartitioned)?;
    let (change, filter, is_lenient) = match edit {
        PartitionEdit::Properties(properties) => {
            let changed = take_properties(&mut properties.clone(), Some(partitions.clone()))?;
            return Ok(Outcome::Set(Box::new(changed.expect("it was given some"))));
        }
        PartitionEdit::Statement { change, filter, is_lenient } => (change, filter, *is_lenient),
    };
    let keys = match change {
        PartitionChange::Add { declarations, if_not_exists } => {
            let scheme = partitions.scheme.with(declarations, *if_not_exists || is_lenient)?;
            return Ok(Outcome::Set(Box::new(partitions.clone().with_scheme(scheme))));
        }
        _ if table.feed.is_some() && table.rows.envelope() != Envelope::Append => {
            return Err(Code::WrongKind
                .error("its source may still retract these rows, so they cannot be removed")
                .with_hint("set partition_expiration_days, under which later records for them are passed over"));
        }
        PartitionChange::Truncate(names) => partitions.find(names, false)?,
        PartitionChange::Drop { which: Which::Named(names), if_exists } => {
            partitions.find(names, *if_exists || is_lenient)?
        }
        PartitionChange::Drop { which: Which::Series(declaration), if_exists } => {
            series(partitions, declaration, *if_exists || is_lenient)?
        }
        PartitionChange::Drop { which: Which::Within(_), .. } => match filter {
            Filter::None => Vec::new(),
            Filter::Some(sieve) => within(partitions, Some(sieve))?,
            Filter::All => within(partitions, None)?,
        },
    };
    let stay = matches!(change, PartitionChange::Truncate(_));
    Ok(Outcome::Remove(Removal { table: id, keys, stay }))
}

fn series(partitions: &Partitions, series: &Declaration, if_exists: bool) -> Result<Vec<Key>> {
    let find = |(key, name): (Key, String)| {
        if partitions.has(&key) { Ok(vec![key]) } else { partitions.find(&[name], if_exists) }
    };
    Ok(partitions
        .scheme
        .series(series)?
        .into_iter()
        .map(find)
        .collect::<Result<Vec<_>>>()?
        .concat())
}

/// The partitions of which every row passes `sieve`.
fn within(partitions: &Partitions, sieve: Option<&Sieve>) -> Result<Vec<Key>> {
    let is_judged = std::cell::Cell::new(true);
    let judge = |zones: &[_], groups| match sieve {
        Some(sieve) => {
            is_judged.set(sieve.is_judged_by(zones, groups));
            sieve.must_pass(zones, groups)
        }
        None => vec![true; groups],
    };
    let keys = partitions.select(&judge, true)?.into_iter().cloned().collect();
    is_judged.get().then_some(keys).ok_or_else(|| {
        Code::Unsupported
            .error("the partitions' bounds do not settle this WHERE")
            .with_hint(format!("compare {} with constants", partitions.scheme.columns().join(", ")))
    })
}

/// The partitions of a table's `rows`, or of those that a view's `gate` shows or holds.
pub(super) fn facts(
    relation: RelationId,
    rows: &Table,
    gate: Option<&Gate>,
) -> Vec<PartitionFacts> {
    let Some(partitions) = rows.partitions() else { return Vec::new() };
    let mut keys = std::collections::BTreeMap::from_iter(partitions.keys().map(|key| (key, 0)));
    keys.extend(gate.into_iter().flat_map(Gate::waiting));
    let facts = |(key, waiting): (&Key, usize)| {
        let (count, bytes) = rows.partition_size(key);
        PartitionFacts {
            relation,
            name: partitions.scheme.name(key),
            bounds: partitions.scheme.bounds(key),
            rows: count,
            bytes,
            expires_at: partitions.expires_at(key),
            refreshed_at: gate.and_then(|gate| gate.history.refreshed_at.get(key).copied()),
            waiting_changes: gate.map(|_| waiting),
        }
    };
    keys.into_iter().map(facts).collect()
}
