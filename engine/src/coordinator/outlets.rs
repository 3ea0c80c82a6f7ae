//! All the sinks and subscribers.

use std::collections::BTreeSet;
use std::sync::Arc;

use viewmill_change::{ChangeBatch, Code, Column, Epoch, Error, RelationId, Result};
use viewmill_dataflow::Outputs;
use viewmill_sinks::Sink;

use crate::outlet::{Outlet, Target};
use crate::snapshot::{SinkState, Snapshot};

#[derive(Default)]
pub(super) struct Outlets {
    pub all: Vec<Outlet>,
}

/// Has the next snapshot show a sink's outlet as it is now.
fn show(outlet: &Outlet, now: &mut Snapshot) {
    if let Target::Sink(id, sink) = &outlet.target {
        let state = SinkState {
            identity: sink.identity,
            watch: sink.watch(),
            sent: outlet.sent,
            counts_keys: outlet.counts_keys(),
            fault: outlet.check().err(),
        };
        now.sinks.insert(*id, Arc::new(state));
    }
}

impl Outlets {
    /// Adds an outlet. A new one is given its relation's `rows`.
    pub fn add(&mut self, mut outlet: Outlet, rows: Option<Vec<ChangeBatch>>, now: &mut Snapshot) {
        if let Some(rows) = rows {
            outlet.offer(now.epoch, rows, now.check(outlet.relation).is_ok());
        }
        show(&outlet, now);
        self.all.push(outlet);
        self.forget_unwanted(now);
    }

    /// Lets go of the subscribers that have left.
    pub fn forget_unwanted(&mut self, now: &mut Snapshot) {
        self.all.retain(
            |outlet| !matches!(&outlet.target, Target::Subscriber(other) if !other.is_wanted()),
        );
        let subscribers =
            self.all.iter().filter(|outlet| matches!(outlet.target, Target::Subscriber(_)));
        now.subscribed = Arc::new(subscribers.map(|outlet| outlet.relation).collect());
    }

    /// The relations whose changes leave the engine.
    pub fn followed(&self) -> BTreeSet<RelationId> {
        self.all.iter().map(|outlet| outlet.relation).collect()
    }

    pub fn of(&self, relation: RelationId) -> impl Iterator<Item = &Outlet> {
        self.all.iter().filter(move |outlet| outlet.relation == relation)
    }

    pub fn sink(&mut self, id: RelationId) -> Option<&mut Sink> {
        self.all.iter_mut().find_map(|outlet| match &mut outlet.target {
            Target::Sink(own, sink) if *own == id => Some(sink),
            _ => None,
        })
    }

    /// How far the sinks whose destinations keep no record have got, where that is news.
    pub fn take_deliveries(&mut self) -> Vec<(RelationId, Epoch)> {
        let delivery = |outlet: &mut Outlet| match &mut outlet.target {
            Target::Sink(id, sink) => Some((*id, sink.take_delivery()?)),
            Target::Subscriber(_) => None,
        };
        self.all.iter_mut().filter_map(delivery).collect()
    }

    /// Gives a sink's outlet the `columns` that its entry has now.
    pub fn widen(&mut self, id: RelationId, columns: &[Column]) -> Result<()> {
        if let Some(at) =
            self.all.iter().position(|outlet| outlet.is_sink(id) && outlet.shown != columns)
        {
            let old = self.all.remove(at);
            self.all.insert(at, Outlet::new(old.relation, columns, old.save(), old.target)?);
        }
        Ok(())
    }

    pub fn take_sink(&mut self, id: RelationId) -> Option<Sink> {
        let at = self.all.iter().position(|outlet| outlet.is_sink(id))?;
        if let Target::Sink(_, sink) = self.all.remove(at).target { Some(sink) } else { None }
    }

    pub fn end_subscribers(&mut self, relation: RelationId, reason: &Error, now: &mut Snapshot) {
        for outlet in self.of(relation) {
            if let Target::Subscriber(subscriber) = &outlet.target {
                subscriber.end(reason.clone());
            }
        }
        self.forget_unwanted(now);
    }

    /// Frees what waits in memory for the subscribers that are well behind.
    pub fn end_lagging_subscribers(&mut self, now: &mut Snapshot) {
        for outlet in &self.all {
            if let Target::Subscriber(subscriber) = &outlet.target {
                subscriber.end_if_lagging();
            }
        }
        self.forget_unwanted(now);
    }

    pub fn deliver(&mut self, changes: &Outputs, now: &mut Snapshot) {
        self.review_subscribers(now);
        self.all.retain_mut(|outlet| {
            let own = changes.get(&outlet.relation).into_iter().flatten();
            let own = Vec::from_iter(own.map(|batch| batch.project(&outlet.columns)));
            if own.is_empty() && !outlet.is_holding() {
                return true;
            }
            let is_wanted = outlet.offer(now.epoch, own, now.check(outlet.relation).is_ok());
            show(outlet, now);
            is_wanted
        });
    }

    /// Ends each subscription whose user would now be shown something else.
    pub fn review_subscribers(&mut self, now: &Snapshot) {
        let catalog = &now.catalog;
        self.all.retain_mut(|outlet| {
            let Target::Subscriber(subscriber) = &mut outlet.target else { return true };
            let Some(clearance) = &mut subscriber.clearance else { return true };
            let is_same = clearance.version == catalog.version
                || catalog.standing(clearance.user, outlet.relation) == clearance.standing;
            clearance.version = catalog.version;
            let has_moved = |id: &RelationId| {
                !catalog.entries.contains_key(id)
                    || now.changed_at.get(id).is_some_and(|epoch| *epoch > clearance.epoch)
            };
            if is_same && !clearance.look_ups.iter().any(has_moved) {
                return true;
            }
            let error = Code::Forbidden
                .error("permission denied: what the user may SELECT of this has changed");
            subscriber.end(error.with_hint("subscribe again"));
            false
        });
    }
}
