//! Decides which indexes the workers hold: those that are declared, and one wherever two joins read
//! one relation by the same key.
//!
//! No index is logged or saved, and no result depends on whether one exists. Each is filled from its
//! relation in slices, and a join changes over to it between two epochs, when both have had the same
//! changes. While a view is being built on one, its relation's changes wait.

use std::collections::{BTreeMap, BTreeSet};

use viewmill_catalog::Catalog;
use viewmill_change::{Error, RelationId, Result};
use viewmill_dataflow::{Dataflow, Holder, JoinSide, Outputs, Shape};
use viewmill_plan::Plan;

use super::index::Index;
use super::views::is_staged;
use crate::commands::IndexFacts;

#[derive(Default)]
pub(super) struct Indexes {
    pub all: Vec<Index>,
    /// The shape of each definition of an index.
    declared: Vec<(RelationId, Shape)>,
    /// The shapes that could not be kept, and why. They are tried again if their relation is replaced.
    pub failed: Vec<(Shape, Error)>,
}

impl Indexes {
    /// Takes the definitions that `catalog` has.
    pub fn declare(&mut self, catalog: &Catalog) {
        let shape = |id: &RelationId| {
            let index = catalog.entries[id].index()?;
            let entry = catalog.entries.get(&index.relation)?;
            let types = entry.plain_columns().into_iter().map(|column| column.data_type);
            let columns =
                entry.layout(&entry.column_names()).ok()?.into_iter().zip(types).collect();
            Some((*id, Shape::whole(index.relation, columns, &entry.layout(&index.columns).ok()?)))
        };
        self.declared = catalog.indexes.iter().filter_map(shape).collect();
    }

    /// The shapes that are wanted for the views that run and for those with `planned` sides. None
    /// covers another. Each is given with whether a loaded view or a look-up needs it.
    pub fn wanted(&self, dataflow: &Dataflow, planned: &[JoinSide]) -> Vec<(Shape, bool)> {
        struct Family {
            shape: Shape,
            /// It has several sides, or one that has let go of its own rows.
            is_shared: bool,
            is_awake: bool,
        }
        let running = dataflow.all_sides().into_iter().filter(|(view, ..)| !is_staged(*view));
        let running = running.map(|(view, side, holder)| (side, holder, dataflow.is_loaded(view)));
        let mut families = BTreeMap::<&[u8], Family>::new();
        for (side, holder, is_awake) in
            running.chain(planned.iter().map(|side| (side, Holder::Join, true)))
        {
            if let Some(family) = families.get_mut(&side.family[..]) {
                family.shape.widen(&side.shape);
                family.is_shared = true;
                family.is_awake |= is_awake;
            } else {
                let (shape, is_shared) = (side.shape.clone(), holder != Holder::Join);
                families.insert(&side.family, Family { shape, is_shared, is_awake });
            }
        }
        let declared = self.declared.iter().map(|(_, shape)| (shape.clone(), true));
        let shared = families.into_values().filter(|family| family.is_shared);
        let mut wanted: Vec<(Shape, bool)> = Vec::new();
        for (shape, is_awake) in declared.chain(shared.map(|it| (it.shape, it.is_awake))) {
            if !wanted.iter().any(|(other, _)| other.covers(&shape)) {
                wanted.push((shape, is_awake));
            }
        }
        wanted
    }

    /// The newest index that covers `shape`.
    pub fn covering(&self, shape: &Shape) -> Option<&Index> {
        self.all.iter().rfind(|index| index.shape.covers(shape))
    }

    pub fn failure(&self, shape: &Shape) -> Option<&Error> {
        self.failed.iter().find(|(other, _)| other == shape).map(|(_, cause)| cause)
    }

    /// The index for a definition by the columns at `places`, if it can be read.
    pub fn declared_on(&self, relation: RelationId, places: &[usize]) -> Option<&Index> {
        let mut shapes = self.declared.iter().map(|(_, shape)| shape);
        let shape = shapes.find(|it| it.relation == relation && it.key_columns() == places)?;
        self.covering(shape).filter(|index| index.is_filled())
    }

    /// Has each side of a view read the newest index that covers it, where it can change over now.
    pub fn attach(&self, dataflow: &mut Dataflow) -> Result<()> {
        if self.all.is_empty() {
            return Ok(());
        }
        let mut moves = Vec::new();
        for (view, side, holder) in dataflow.all_sides() {
            let Some(index) = self.covering(&side.shape) else { continue };
            let can_move = match holder {
                Holder::Nothing => true,
                Holder::Join => index.is_level() && dataflow.is_loaded(view),
                Holder::Index(id) => index.is_level() && id != index.id,
            };
            if can_move && !is_staged(view) {
                moves.push((view, side.place, index));
            }
        }
        for (view, place, index) in moves {
            dataflow.attach(view, place, (index.id, &index.shape), false)?;
        }
        Ok(())
    }

    /// Has a view that is about to be built read in place what indexes have. Says whether it reads any.
    pub fn attach_new(&self, view: RelationId, dataflow: &mut Dataflow) -> Result<bool> {
        let mut is_attached = false;
        for (side, _) in dataflow.sides(view).to_vec() {
            if let Some(index) = self.covering(&side.shape).filter(|index| index.is_level()) {
                dataflow.attach(view, side.place, (index.id, &index.shape), true)?;
                is_attached = true;
            }
        }
        Ok(is_attached)
    }

    /// Drops those that no view reads, unless one is the newest for a `wanted` shape.
    pub fn drop_unused(&mut self, wanted: &[(Shape, bool)], dataflow: &mut Dataflow) -> Result<()> {
        let newest = wanted.iter().filter_map(|(shape, _)| Some(self.covering(shape)?.id));
        let mut used = BTreeSet::from_iter(newest);
        used.extend(dataflow.all_sides().into_iter().filter_map(|(.., holder)| holder.index()));
        self.remove_where(|index| !used.contains(&index.id), dataflow)
    }

    /// The relation's next changes will not follow from its earlier ones. A join that reads one of
    /// its indexes goes on with that and its overlay, until it has another.
    pub fn retire(&mut self, relation: RelationId, dataflow: &mut Dataflow) -> Result<()> {
        self.declared.retain(|(_, shape)| shape.relation != relation);
        self.failed.retain(|(shape, _)| shape.relation != relation);
        self.remove_where(|index| index.shape.relation == relation, dataflow)
    }

    fn remove_where(
        &mut self,
        goes: impl Fn(&Index) -> bool,
        dataflow: &mut Dataflow,
    ) -> Result<()> {
        let gone = Vec::from_iter(self.all.extract_if(.., |index| goes(index)));
        gone.iter().try_for_each(|index| dataflow.remove(index.id))
    }

    pub fn reads(&self, relation: RelationId) -> bool {
        self.all.iter().any(|index| index.shape.relation == relation)
    }

    /// Whether the index that a definition calls for can be read, unless it cannot be kept.
    pub fn is_ready(&self, id: RelationId) -> Result<bool> {
        let Some((_, shape)) = self.declared.iter().find(|(other, _)| *other == id) else {
            return Ok(true);
        };
        self.failure(shape).cloned().map_or(Ok(()), Err)?;
        Ok(self.covering(shape).is_none_or(Index::is_filled))
    }

    /// Whether one is being filled.
    pub fn has_work(&self) -> bool {
        self.all.iter().any(|index| !index.is_filled() && !index.is_dormant)
    }

    /// Notes changes that every view has had.
    pub fn queue(&mut self, changes: &Outputs) {
        for index in &mut self.all {
            index.queue(changes.get(&index.shape.relation).into_iter().flatten().cloned());
        }
    }

    pub fn facts(&self, dataflow: &mut Dataflow) -> Vec<IndexFacts> {
        let mut facts = Vec::new();
        for index in &self.all {
            let is_served =
                |shape: &Shape| self.covering(shape).is_some_and(|it| it.id == index.id);
            let declared = self.declared.iter().filter(|(_, shape)| is_served(shape));
            facts.push(IndexFacts {
                relation: index.shape.relation,
                places: index.shape.key_columns(),
                declared: declared.map(|(id, _)| *id).collect(),
                readers: readers(index.id, dataflow),
                size: dataflow.measure(index.id).unwrap_or_default().into_iter().sum(),
            });
        }
        facts
    }
}

/// The views that read an index.
pub(super) fn readers(index: RelationId, dataflow: &Dataflow) -> Vec<RelationId> {
    let sides = dataflow.all_sides().into_iter();
    let mut views = Vec::from_iter(sides.filter(|it| it.2 == Holder::Index(index)).map(|it| it.0));
    views.dedup();
    views
}

/// The sides of a view's new `plan` that count towards an index. It does not share with its old self.
pub(super) fn planned_sides(view: RelationId, plan: &Plan, dataflow: &Dataflow) -> Vec<JoinSide> {
    let is_old = |side: &JoinSide| {
        let mut old = dataflow.sides(view).iter();
        old.any(|(other, holder)| other.family == side.family && *holder == Holder::Join)
    };
    JoinSide::all(plan).into_iter().filter(|side| !is_old(side)).collect()
}
