//! All the sinks.

use std::collections::BTreeSet;
use std::sync::Arc;

use viewmill_change::{ChangeBatch, Column, Epoch, RelationId, Result};
use viewmill_dataflow::Outputs;
use viewmill_sinks::Sink;

use crate::outlet::Outlet;
use crate::snapshot::{SinkState, Snapshot};

#[derive(Default)]
pub(super) struct Outlets {
    pub all: Vec<Outlet>,
}

/// Has the next snapshot show the outlet as it is now.
fn show(outlet: &Outlet, now: &mut Snapshot) {
    let state = SinkState {
        identity: outlet.sink.identity,
        watch: outlet.sink.watch(),
        sent: outlet.sent,
        counts_keys: outlet.counts_keys(),
        fault: outlet.check().err(),
    };
    now.sinks.insert(outlet.id, Arc::new(state));
}

impl Outlets {
    /// Adds an outlet. A new one is given its relation's `rows`.
    pub fn add(&mut self, mut outlet: Outlet, rows: Option<Vec<ChangeBatch>>, now: &mut Snapshot) {
        if let Some(rows) = rows {
            outlet.offer(now.epoch, rows, now.check(outlet.relation).is_ok());
        }
        show(&outlet, now);
        self.all.push(outlet);
    }

    /// The relations that have a sink.
    pub fn followed(&self) -> BTreeSet<RelationId> {
        self.all.iter().map(|outlet| outlet.relation).collect()
    }

    pub fn of(&self, relation: RelationId) -> impl Iterator<Item = &Outlet> {
        self.all.iter().filter(move |outlet| outlet.relation == relation)
    }

    pub fn sink(&mut self, id: RelationId) -> Option<&mut Sink> {
        self.all.iter_mut().find(|outlet| outlet.id == id).map(|outlet| &mut outlet.sink)
    }

    /// How far the sinks whose destinations keep no record have got, where that is news.
    pub fn take_deliveries(&mut self) -> Vec<(RelationId, Epoch)> {
        let delivery = |outlet: &mut Outlet| Some((outlet.id, outlet.sink.take_delivery()?));
        self.all.iter_mut().filter_map(delivery).collect()
    }

    /// Gives a sink's outlet the `columns` that its entry has now.
    pub fn widen(&mut self, id: RelationId, columns: &[Column]) -> Result<()> {
        if let Some(at) = self.all.iter().position(|it| it.id == id && it.shown != columns) {
            let old = self.all.remove(at);
            self.all.insert(at, Outlet::new(id, old.relation, columns, old.save(), old.sink)?);
        }
        Ok(())
    }

    pub fn take_sink(&mut self, id: RelationId) -> Option<Sink> {
        let at = self.all.iter().position(|outlet| outlet.id == id)?;
        Some(self.all.remove(at).sink)
    }

    pub fn deliver(&mut self, changes: &Outputs, now: &mut Snapshot) {
        for outlet in &mut self.all {
            let own = changes.get(&outlet.relation).into_iter().flatten();
            let own = Vec::from_iter(own.map(|batch| batch.project(&outlet.columns)));
            if !own.is_empty() || outlet.is_holding() {
                outlet.offer(now.epoch, own, now.check(outlet.relation).is_ok());
                show(outlet, now);
            }
        }
    }
}
