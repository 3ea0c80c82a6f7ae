//! Partitioned tables: their properties, the statements that add and remove partitions, and the
//! list of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use viewmill_change::partition::{Expiry, Key, Scheme, Span};
use viewmill_change::{Code, Envelope, Error, OptionList, RelationId, Result};
use viewmill_sql::{PartitionChange, Partitions as Which, Path, Rows, Select, Sieve};
use viewmill_store::{Partitions, Table};

use crate::access::UserId;
use crate::describe::Listing;
use crate::epochs::{Input, State};
use crate::journal::Record;
use crate::reads::Reader;

/// Other systems' settings for where and how rows are stored.
const STORAGE_HINTS: [&str; 13] = [
    "bloom_filter_columns",
    "bucket_size",
    "colocate_with",
    "compression",
    "enable_persistent_index",
    "fast_schema_evolution",
    "in_memory",
    "replicated_storage",
    "replication_num",
    "resource_group",
    "storage_medium",
    "warehouse",
    "write_quorum",
];

/// Some partitions of a table that an epoch empties. This is part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Removal {
    pub table: RelationId,
    pub keys: Vec<Key>,
    /// They are truncated, and not dropped.
    pub stay: bool,
}

pub(crate) fn no_effect(what: &str) -> String {
    format!("{what} has no effect")
}

/// Takes the properties that only describe or hint, and returns a notice for each hint.
pub(crate) fn take_hints(properties: &mut OptionList) -> Vec<String> {
    ["description", "friendly_name"].into_iter().for_each(|name| drop(properties.text(name)));
    let given =
        Vec::from_iter(STORAGE_HINTS.into_iter().filter(|name| properties.get(name).is_some()));
    given.into_iter().filter_map(|name| properties.text(name).map(|_| no_effect(name))).collect()
}

pub(crate) fn number_or_all(
    properties: &mut OptionList,
    name: &'static str,
    target: &mut Option<usize>,
) -> Result<()> {
    let read = |text: &str| {
        if text == "-1" {
            Some(None)
        } else {
            text.parse().ok().filter(|count| *count > 0).map(Some)
        }
    };
    properties.update(name, target, "a number above zero, or -1 for all", read)
}

/// A property that is a number of some `unit`. Zero unsets it.
pub(crate) fn span_of(
    properties: &mut OptionList,
    name: &'static str,
    unit: &str,
    target: &mut Option<Span>,
) -> Result<()> {
    let read = |text: &str| {
        if text == "0" { Some(None) } else { Span::parse(&format!("{text} {unit}")).ok().map(Some) }
    };
    properties.update(name, target, "a number that is not negative", read)
}

pub(crate) fn take_expiry(properties: &mut OptionList, expiry: &mut Expiry) -> Result<()> {
    span_of(properties, "partition_expiration_days", "DAY", &mut expiry.age)?;
    properties.update("partition_ttl", &mut expiry.age, "a time such as '2 MONTH'", |text| {
        Span::parse(text).ok().map(Some)
    })?;
    number_or_all(properties, "partition_ttl_number", &mut expiry.count)?;
    number_or_all(properties, "partition_live_number", &mut expiry.count)
}

fn unpartitioned() -> Error {
    Code::WrongKind
        .error("it has no partitions")
        .with_hint("only what is created with PARTITION BY has them")
}

/// Takes out of `options` those that are about a table's partitions, and applies them.
pub(crate) fn take_properties(
    options: &mut OptionList,
    partitions: Option<Partitions>,
) -> Result<Option<Partitions>> {
    let mut expiry = partitions.as_ref().map(|partitions| partitions.expiry).unwrap_or_default();
    take_expiry(options, &mut expiry)?;
    let needs_filter = options.flag("require_partition_filter")?;
    match partitions {
        Some(mut partitions) => {
            partitions.needs_filter = needs_filter.unwrap_or(partitions.needs_filter);
            partitions.with_expiry(expiry).map(Some)
        }
        None if expiry == Expiry::default() && needs_filter != Some(true) => Ok(None),
        None => Err(Code::BadOption
            .error("an expiry or require_partition_filter needs a table with partitions")
            .with_hint("create it with PARTITION BY")),
    }
}

/// Fails unless `sieve` tests one of `columns`, as `option` demands.
pub(crate) fn check_filter(sieve: Option<&Sieve>, columns: &[&str], option: &str) -> Result<()> {
    match sieve.is_some_and(|sieve| sieve.restricts(columns)) {
        true => Ok(()),
        false => Err(Code::BadStatement
            .error(format!("{option} is set, so a query must filter on {}", columns.join(" or ")))),
    }
}

/// Some `columns` of the rows, but for partitions that `sieve` lets nothing of through.
pub(crate) fn sifted(
    table: &Table,
    columns: &[usize],
    sieve: Option<&Sieve>,
) -> Result<Vec<viewmill_change::ChangeBatch>> {
    match sieve.filter(|_| table.partitions().is_some()) {
        Some(sieve) => Ok(table.scan_partitions(
            &table.select(&|zones, groups| sieve.may_pass(zones, groups), false)?,
            columns,
        )),
        None => table.scan(columns, None),
    }
}

impl Reader<'_> {
    /// With `is_resumed`, adding what is there or dropping what is not does nothing, as when a script is run again.
    pub fn alter_partitions(
        &self,
        path: &Path,
        change: PartitionChange,
        is_resumed: bool,
    ) -> Result<()> {
        let filter = match &change {
            PartitionChange::Drop { which: Which::Within(select), .. } => self.filter_of(select)?,
            _ => None,
        };
        let mut state = self.shared.state.lock();
        state.refresh()?;
        let id = state.catalog.find(path, self.schema)?;
        let title = state.catalog.get(id)?.title();
        state.change_partitions(id, change, filter, is_resumed).map_err(|error| error.at(title))
    }

    /// None if no row passes it, and then no sieve if every row does.
    fn filter_of(&self, select: &Select) -> Result<Option<Option<Sieve>>> {
        let query = self.plan(select)?;
        let mut scans = query.scans();
        if !scans.is_empty() && !query.is_direct() {
            return Err(
                Code::Unsupported.error("a subquery in DROP PARTITIONS WHERE is not supported")
            );
        }
        Ok(scans.pop().map(|scan| scan.sieve))
    }
}

fn series(
    partitions: &Partitions,
    series: &viewmill_change::partition::Declaration,
    if_exists: bool,
) -> Result<Vec<Key>> {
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
fn within(table: &Table, scheme: &Scheme, sieve: Option<Sieve>) -> Result<Vec<Key>> {
    let is_judged = std::cell::Cell::new(true);
    let judge = |zones: &[_], groups| match &sieve {
        Some(sieve) => {
            is_judged.set(sieve.is_judged_by(zones, groups));
            sieve.must_pass(zones, groups)
        }
        None => vec![true; groups],
    };
    let keys = table.select(&judge, true)?.into_iter().cloned().collect();
    is_judged.get().then_some(keys).ok_or_else(|| {
        Code::Unsupported
            .error("the partitions' bounds do not settle this WHERE")
            .with_hint(format!("compare {} with constants", scheme.columns().join(", ")))
    })
}

impl State {
    fn change_partitions(
        &mut self,
        id: RelationId,
        change: PartitionChange,
        filter: Option<Option<Sieve>>,
        is_resumed: bool,
    ) -> Result<()> {
        let table = self.catalog.table_mut(id)?;
        let partitions = table.rows.partitions().ok_or_else(unpartitioned)?;
        let stay = matches!(change, PartitionChange::Truncate(_));
        let keys = match change {
            PartitionChange::Add { declarations, if_not_exists } => {
                let scheme = partitions.scheme.with(&declarations, if_not_exists || is_resumed)?;
                let partitions = partitions.clone().with_scheme(scheme);
                return self.set_partitions(id, partitions);
            }
            _ if table.feed.is_some() && table.rows.envelope() != Envelope::Append => {
                return Err(Code::WrongKind
                    .error("its source may still retract these rows, so they cannot be removed")
                    .with_hint("set partition_expiration_days, under which later records for them are passed over"));
            }
            PartitionChange::Truncate(names) => partitions.find(&names, false)?,
            PartitionChange::Drop { which: Which::Named(names), if_exists } => {
                partitions.find(&names, if_exists || is_resumed)?
            }
            PartitionChange::Drop { which: Which::Series(declaration), if_exists } => {
                series(partitions, &declaration, if_exists || is_resumed)?
            }
            PartitionChange::Drop { which: Which::Within(_), .. } => filter
                .map_or(Ok(Vec::new()), |sieve| within(&table.rows, &partitions.scheme, sieve))?,
        };
        self.seal(Input { removals: vec![Removal { table: id, keys, stay }], ..Input::default() })?;
        self.settle()
    }

    pub fn set_partitions(&mut self, id: RelationId, partitions: Partitions) -> Result<()> {
        self.settle()?;
        self.journal.note(Record::Partitions(id, Box::new(partitions.clone())));
        self.flush()?;
        self.take_partitions(id, partitions)?;
        self.refresh().map(drop)
    }

    /// Gives a table partitions that are in the log.
    pub fn take_partitions(&mut self, id: RelationId, partitions: Partitions) -> Result<()> {
        let table = self.catalog.table_mut(id)?;
        table.forget_removed();
        table.rows.set_partitions(partitions);
        self.catalog.version += 1;
        self.catalog.sort();
        Ok(())
    }

    /// The partitions of one table or view, or with the relations' names those of all.
    pub fn list_partitions(&self, only: Option<RelationId>, user: UserId) -> Result<Rows> {
        if let Some(id) = only.filter(|id| !self.sees_whole(user, *id)) {
            return Err(self.refusal(
                user,
                format_args!(
                    "SELECT on every row and column of \"{}\"",
                    self.catalog.entries[&id].name
                ),
            ));
        }
        let rows_of = |id: RelationId| {
            let rows = self
                .gate(id)
                .map(|gate| &gate.shown)
                .or_else(|| Some(&self.catalog.entries[&id].table()?.rows))?;
            Some((rows, rows.partitions()?))
        };
        if let Some(id) = only.filter(|id| rows_of(*id).is_none()) {
            return Err(unpartitioned().at(self.catalog.entries[&id].title()));
        }
        let mut items = Vec::new();
        for &id in self.catalog.names.values().filter(|id| only.is_none_or(|only| only == **id)) {
            let Some((rows, partitions)) = rows_of(id).filter(|_| self.sees_whole(user, id)) else {
                continue;
            };
            let mut keys = BTreeMap::from_iter(partitions.keys().map(|key| (key, 0)));
            keys.extend(self.gate(id).into_iter().flat_map(|gate| gate.waiting()));
            items.extend(keys.into_iter().map(|(key, waiting)| {
                (id, &self.catalog.entries[&id], partitions, key, rows.partition_size(key), waiting)
            }));
        }
        let listing = Listing::of(items);
        Ok(if only.is_some() { listing } else { listing.named(|item| item.1) }
            .text("partition_name", |(_, _, partitions, key, ..)| partitions.scheme.name(key))
            .maybe("lower_bound", |(_, _, partitions, key, ..)| partitions.scheme.bounds(key).0)
            .maybe("upper_bound", |(_, _, partitions, key, ..)| partitions.scheme.bounds(key).1)
            .number("total_rows", |(.., size, _)| Some(size.0))
            .number("total_bytes", |(.., size, _)| Some(size.1 as i64))
            .time("expires_at", |(_, _, partitions, key, ..)| partitions.expires_at(key))
            .time("last_refresh_time", |(id, _, _, key, ..)| {
                self.gate(*id)?.history.refreshed_at.get(*key).copied()
            })
            .number("waiting_changes", |(id, .., waiting)| self.gate(*id).map(|_| *waiting as i64))
            .rows())
    }
}
