//! Finds the views that some changes can reach, so that a round runs no others.
//!
//! A thousand views that each filter on another tenant should cost a write no more than one does.
//! So a view whose every scan of a relation lets through only some constants of a column is filed
//! under those constants, and the changes' values are looked up. Any other reader is always reached.

mod routes;

pub(crate) use routes::is_equality;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, KeyTable, RelationId, Slot, as_key};
use viewmill_plan::Plan;

use routes::Route;

/// With this many filed views, looking a row up costs less than having each of them test it.
const MANY_VIEWS: usize = 8;
/// Running a view at all costs about as much as looking up this many rows.
const ROWS_PER_VIEW: usize = 1024;

/// The views that read each relation.
#[derive(Default)]
pub struct Router {
    readers: HashMap<RelationId, Readers>,
    /// The relations that each view reads.
    inputs: HashMap<RelationId, Vec<RelationId>>,
}

/// A column's place in its relation's changes, and its type.
type ColumnKey = (usize, DataType);

#[derive(Default)]
struct Readers {
    /// The views that any change may reach.
    unfiled: BTreeSet<RelationId>,
    /// The others, each with the places where it is filed.
    filed: BTreeMap<RelationId, Vec<(ColumnKey, Slot)>>,
    indexes: BTreeMap<ColumnKey, Index>,
}

/// The views that let each constant of one column through.
struct Index {
    constants: KeyTable,
    views: Vec<BTreeSet<RelationId>>,
}

impl Router {
    /// Adds a view, in the place of any that has its id.
    pub fn add(&mut self, view: RelationId, plan: &Plan) {
        self.remove(view);
        let mut inputs = Vec::new();
        for (relation, routes) in routes::of(plan) {
            let readers = self.readers.entry(relation).or_default();
            match routes {
                Some(routes) => readers.file(view, routes),
                None => _ = readers.unfiled.insert(view),
            }
            inputs.push(relation);
        }
        self.inputs.insert(view, inputs);
    }

    /// Forgets a view, if it is known.
    pub fn remove(&mut self, view: RelationId) {
        for relation in self.inputs.remove(&view).unwrap_or_default() {
            let readers = self.readers.get_mut(&relation).expect("the view reads it");
            readers.remove(view);
            if readers.unfiled.is_empty() && readers.filed.is_empty() {
                self.readers.remove(&relation);
            }
        }
    }

    /// The views that read `relation` and whose rows or errors `changes` may alter, in the order of
    /// their ids. With no `changes` given, all that read it.
    pub fn reached(
        &self,
        relation: RelationId,
        changes: Option<&[ChangeBatch]>,
    ) -> Vec<RelationId> {
        let Some(readers) = self.readers.get(&relation) else {
            return Vec::new();
        };
        if changes.is_some_and(|changes| changes.iter().all(ChangeBatch::is_empty)) {
            return Vec::new();
        }
        let mut views = match changes.and_then(|changes| readers.look_up(changes)) {
            Some(views) => views,
            None => readers.filed.keys().copied().collect(),
        };
        views.extend(&readers.unfiled);
        views.sort_unstable();
        views.dedup();
        views
    }
}

impl Readers {
    fn file(&mut self, view: RelationId, routes: Vec<Route>) {
        let mut places = Vec::new();
        for Route { column, constants } in routes {
            for constant in constants {
                let key = (column, constant.data_type().clone());
                let index = self.indexes.entry(key.clone()).or_insert_with(|| Index {
                    constants: KeyTable::new(std::slice::from_ref(&key.1))
                        .expect("a route's constants are simple values"),
                    views: Vec::new(),
                });
                let slot = index.constants.insert(&[as_key(&constant)], 1)[0];
                index.views.resize_with(index.constants.slot_count(), BTreeSet::new);
                if index.views[slot as usize].insert(view) {
                    places.push((key, slot));
                }
            }
        }
        self.filed.insert(view, places);
    }

    fn remove(&mut self, view: RelationId) {
        self.unfiled.remove(&view);
        for (key, slot) in self.filed.remove(&view).unwrap_or_default() {
            let Entry::Occupied(mut entry) = self.indexes.entry(key) else {
                unreachable!("an index lasts while a view is filed in it");
            };
            let index = entry.get_mut();
            index.views[slot as usize].remove(&view);
            if index.views[slot as usize].is_empty() {
                index.constants.remove(slot);
            }
            if index.constants.is_empty() {
                entry.remove();
            }
        }
    }

    /// The filed views that let some of `changes` through. None stands for all of them, where it is
    /// not worth finding out or the changes lack a column.
    fn look_up(&self, changes: &[ChangeBatch]) -> Option<Vec<RelationId>> {
        let rows: usize = changes.iter().map(ChangeBatch::len).sum();
        if self.filed.len() < MANY_VIEWS && rows > self.filed.len() * ROWS_PER_VIEW {
            return None;
        }
        let mut views = Vec::new();
        for ((column, data_type), index) in &self.indexes {
            let mut slots = Vec::new();
            for batch in changes {
                let values = batch.columns().get(*column)?;
                if values.data_type() != data_type {
                    return None;
                }
                let found = index.constants.find(&[as_key(values)], batch.len());
                slots.extend(found.into_iter().flatten());
            }
            slots.sort_unstable();
            slots.dedup();
            for slot in slots {
                views.extend(&index.views[slot as usize]);
            }
        }
        Some(views)
    }
}
