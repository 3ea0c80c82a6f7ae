//! The end of a view that has partitions or is not always fresh. It keeps the rows that have been
//! published, and holds back the dataflow's later changes by partition.
//!
//! State: the published rows, and the net changes that wait. A release costs only those changes.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use viewmill_change::partition::{Expiry, Key, Place, Point, Scheme};
use viewmill_change::{ChangeBatch, Column, Envelope, Result, RowSet, StateSize};
use viewmill_spill::Memory;
use viewmill_store::{Partitions, Table};

pub(crate) struct Gate {
    pub shown: Table,
    types: Vec<DataType>,
    /// A view with no partitions has everything under the empty key.
    held: BTreeMap<Key, Held>,
    pub history: History,
}

struct Held {
    changes: RowSet,
    /// A table that counts has changed it, so a refresh need not be forced to cover it.
    is_due: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub refreshed_at: BTreeMap<Key, i64>,
    /// When the oldest change that may still wait came.
    pub waiting_since: Option<i64>,
    /// Its expiry has dropped rows that its query has.
    pub has_lost_rows: bool,
}

/// A part of a gate, in the stored format. The head comes first.
#[derive(Serialize, Deserialize)]
pub(crate) enum SavedGate {
    Head(Option<Box<Partitions>>, History),
    /// Only format version 1 has this.
    Shown(ChangeBatch),
    Held {
        changes: ChangeBatch,
        is_due: bool,
    },
}

impl Gate {
    pub fn new(
        columns: &[Column],
        partitions: Option<Partitions>,
        history: History,
        memory: &Memory,
    ) -> Result<Self> {
        let mut shown = Table::new(columns, &[], Envelope::Diff, true, memory)?;
        partitions.into_iter().for_each(|partitions| shown.set_partitions(partitions));
        let types = columns.iter().map(|column| column.data_type.clone()).collect();
        Ok(Self { shown, types, held: BTreeMap::new(), history })
    }

    /// All but the rows that it shows.
    pub fn save(&self) -> Vec<SavedGate> {
        let head =
            SavedGate::Head(self.shown.partitions().cloned().map(Box::new), self.history.clone());
        let held = self.held.values().flat_map(|held| {
            held.changes
                .batches()
                .into_iter()
                .map(|changes| SavedGate::Held { changes, is_due: held.is_due })
        });
        [head].into_iter().chain(held).collect()
    }

    pub fn scheme(&self) -> Option<&Scheme> {
        self.shown.partitions().map(|partitions| &partitions.scheme)
    }

    pub fn is_level(&self) -> bool {
        self.held.is_empty()
    }

    /// Each partition that has changes waiting, with their number.
    pub fn waiting(&self) -> impl Iterator<Item = (&Key, usize)> {
        self.held.iter().map(|(key, held)| (key, held.changes.len()))
    }

    pub fn due(&self) -> impl Iterator<Item = &Key> {
        self.held.iter().filter(|(_, held)| held.is_due).map(|(key, _)| key)
    }

    /// The partitions that have rows or are to get some.
    pub fn partitions(&self) -> BTreeSet<&Key> {
        self.shown
            .partitions()
            .into_iter()
            .flat_map(Partitions::keys)
            .chain(self.held.keys())
            .collect()
    }

    pub fn size(&self) -> StateSize {
        let held = self
            .held
            .values()
            .map(|held| StateSize::in_memory(held.changes.len(), held.changes.bytes()));
        self.shown.size() + held.sum()
    }

    pub fn hold(&mut self, changes: &[ChangeBatch], is_due: bool, now: i64) -> Result<()> {
        let mut touched = BTreeSet::new();
        for batch in changes.iter().filter(|batch| !batch.is_empty()) {
            let parts = match self.scheme() {
                Some(scheme) => scheme.route(batch.columns())?.split(batch)?,
                None => vec![(Place::In(Key::new()), batch.clone())],
            };
            for (place, changes) in parts {
                let Place::In(key) = place else {
                    self.history.has_lost_rows = true;
                    continue;
                };
                let held = match self.held.entry(key.clone()) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        entry.insert(Held { changes: RowSet::new(&self.types)?, is_due })
                    }
                };
                held.changes.add(&changes);
                held.is_due |= is_due;
                touched.insert(key);
            }
        }
        for key in touched {
            if self.held[&key].changes.is_empty() {
                self.held.remove(&key);
            }
        }
        self.history.waiting_since =
            self.history.waiting_since.or(Some(now)).filter(|_| !self.is_level());
        Ok(())
    }

    /// Makes the waiting partitions due that overlap one of `extents`.
    pub fn stir(&mut self, extents: &[&(Point, Point)]) {
        let Some(partitions) = self.shown.partitions() else { return };
        for (key, held) in self.held.iter_mut().filter(|(_, held)| !held.is_due) {
            let own = partitions.scheme.extent(key);
            held.is_due = extents.iter().any(|extent| overlap(&own, extent));
        }
    }

    /// Publishes what waits for some partitions, and returns the changes that this makes.
    pub fn release(&mut self, keys: &[Key], now: i64) -> Result<Vec<ChangeBatch>> {
        let mut changes = Vec::new();
        for key in keys {
            for batch in self.held.remove(key).iter().flat_map(|held| held.changes.batches()) {
                changes.extend(self.shown.apply(batch)?);
            }
            if self.shown.partition_size(key).0 == 0 && self.shown.check().is_ok() {
                self.shown.remove_partitions(std::slice::from_ref(key), false)?;
                self.history.refreshed_at.remove(key);
            } else {
                self.history.refreshed_at.insert(key.clone(), now);
            }
        }
        self.history.waiting_since = self.history.waiting_since.filter(|_| !self.is_level());
        changes.extend(self.expire(now)?);
        Ok(changes)
    }

    pub fn release_all(&mut self, now: i64) -> Result<Vec<ChangeBatch>> {
        self.release(&Vec::from_iter(self.held.keys().cloned()), now)
    }

    /// Drops the partitions that have expired, and returns the changes that this makes.
    pub fn expire(&mut self, now: i64) -> Result<Vec<ChangeBatch>> {
        let (changes, waiting) = (self.shown.expire(now)?, self.held.len());
        if let Some(scheme) = self
            .shown
            .partitions()
            .map(|partitions| &partitions.scheme)
            .filter(|scheme| scheme.floor.is_some())
        {
            self.held.retain(|key, _| !scheme.is_expired(key));
            if !changes.is_empty() {
                self.history.refreshed_at.retain(|key, _| !scheme.is_expired(key));
            }
        }
        self.history.has_lost_rows |= !changes.is_empty() || self.held.len() < waiting;
        self.history.waiting_since = self.history.waiting_since.filter(|_| !self.is_level());
        Ok(changes)
    }

    /// Goes on under another `expiry`. Of `rows`, which are its query's, those that had expired wait again.
    pub fn set_expiry(&mut self, expiry: Expiry, rows: &[ChangeBatch], now: i64) -> Result<()> {
        let Some(old) = self.shown.partitions().cloned() else { return Ok(()) };
        let mut new = old.clone().with_expiry(expiry)?;
        new.scheme.floor = None;
        self.shown.set_partitions(new);
        self.history.has_lost_rows = false;
        for batch in rows {
            let parts = old.scheme.route(batch.columns())?.split(batch)?.into_iter();
            self.hold(
                &Vec::from_iter(
                    parts.filter(|(place, _)| *place == Place::Expired).map(|(_, rows)| rows),
                ),
                true,
                now,
            )?;
        }
        Ok(())
    }
}

/// Whether two extents share a value. That of NULL has no other.
pub(super) fn overlap(a: &(Point, Point), b: &(Point, Point)) -> bool {
    let is_null = |(start, end): &(Point, Point)| *start == Point::Null && *end == Point::Top;
    is_null(a) == is_null(b) && a.0 < b.1 && b.0 < a.1
}
