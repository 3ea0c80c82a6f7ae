//! Views that have partitions, or are published only by a refresh. Their dataflows run as any
//! other's, and a [`Gate`] at the end decides which changes readers and dependants get, and when.

mod gate;
mod listing;
mod policy;
mod runs;
mod statements;

use std::collections::{BTreeMap, BTreeSet};

use viewmill_change::partition::{Expiry, Point};
use viewmill_change::{ChangeBatch, RelationId, Result};
use viewmill_sql::Cadence;
use viewmill_store::Partitions;

pub(crate) use gate::{Gate, SavedGate};
use policy::Consistency;
pub(crate) use policy::Policy;
use runs::Trigger;
pub(crate) use runs::{Agenda, Order, Refresher};

use crate::epochs::State;

/// Where an epoch's changes came from.
#[derive(Default)]
pub(crate) struct Causes {
    /// The tables, gates and replaced views that have changes of their own.
    pub origins: BTreeSet<RelationId>,
    /// The extents of the partitions that they are in, where some view asks.
    pub extents: BTreeMap<RelationId, Vec<(Point, Point)>>,
}

impl State {
    pub fn policy(&self, id: RelationId) -> Option<&Policy> {
        Some(&self.catalog.entries.get(&id)?.materialized()?.policy)
    }

    pub fn gate(&self, id: RelationId) -> Option<&Gate> {
        self.refreshers.get(&id)?.gate.as_ref()
    }

    /// Whether it is a view that shows its last refresh, whatever has become of what it reads.
    pub fn is_held(&self, id: RelationId) -> bool {
        self.refreshers.get(&id).is_some_and(|refresher| {
            self.policy(id).is_some_and(|policy| refresher.is_held(policy))
        })
    }

    /// Whether it is a view whose rows may be other than its query's.
    pub fn departs_from_query(&self, id: RelationId) -> bool {
        self.is_held(id) || self.policy(id).is_some_and(|policy| policy.expiry != Expiry::default())
    }

    /// Why its plan or its policy keeps rewrite from reading a view now, if it does.
    pub fn lag(&self, id: RelationId) -> Option<String> {
        let policy = self.policy(id)?;
        if !self.catalog.entries[&id].materialized()?.is_current() {
            return Some("it runs as an earlier version planned it".into());
        } else if policy.consistency == Consistency::Disabled {
            return Some("its query_rewrite_consistency is disable".into());
        } else if policy.is_inactive {
            return Some("it is inactive".into());
        } else if let Some(reason) = self.lake_lag(id) {
            return Some(reason);
        }
        let (gate, level_at) = (self.gate(id)?, self.refreshers[&id].agenda.level_at);
        let is_recent = |time| {
            policy.rewrite_staleness.is_some_and(|most| self.now_micros <= most.shift(time, 1))
        };
        match level_at {
            _ if gate.history.has_lost_rows => Some("some of its partitions have expired".into()),
            _ if gate.is_level() => None,
            Some(time) if policy.consistency == Consistency::Loose || is_recent(time) => None,
            _ => Some(
                "it has changes waiting; REFRESH it, or allow staleness in its properties".into(),
            ),
        }
    }

    /// Gives a view the gate that its policy calls for. With `is_shown` its rows have readers already.
    pub fn open_gate(&mut self, id: RelationId, is_shown: bool) -> Result<()> {
        let Some(view) = self.catalog.get(id)?.materialized().cloned() else { return Ok(()) };
        let (policy, now) = (&view.policy, self.now_micros);
        let mut refresher = Refresher::default();
        if let Some(old) = self.refreshers.remove(&id) {
            refresher.agenda = old.agenda.anew();
        } else if !policy.has_gate {
            return Ok(());
        }
        if policy.has_gate {
            let partitions = policy
                .scheme
                .clone()
                .map(|scheme| Partitions::new(scheme, policy.expiry))
                .transpose()?;
            let gate =
                refresher.gate.insert(Gate::new(&view.layout, partitions, Default::default())?);
            gate.hold(&self.dataflow.read(id)?, true, now)?;
            refresher.agenda.schedule(policy.cadence, now);
            if is_shown {
                gate.release_all(now)?;
                (refresher.agenda.has_begun, refresher.agenda.level_at) = (true, Some(now));
            } else if policy.holds() && !policy.is_deferred {
                refresher.agenda.add(Order::new(Trigger::Create, false), now);
            }
            while refresher
                .step(policy, now, || self.check_query(id))
                .map(|_| !refresher.agenda.queue.is_empty())?
            {}
        }
        self.refreshers.insert(id, refresher);
        self.set_alarm();
        Ok(())
    }

    /// Gives a view's gate the `changes` of its dataflow in this epoch, and returns what is published.
    pub fn pass(
        &mut self,
        id: RelationId,
        changes: &[ChangeBatch],
        causes: &Causes,
        now: i64,
    ) -> Result<Vec<ChangeBatch>> {
        let mut refresher = self.refreshers.remove(&id).unwrap_or_default();
        let outcome = self.take_changes(id, &mut refresher, changes, causes, now).and_then(|()| {
            refresher.step(self.policy(id).expect("it is a view"), now, || self.check_query(id))
        });
        self.refreshers.insert(id, refresher);
        outcome
    }

    fn take_changes(
        &self,
        id: RelationId,
        refresher: &mut Refresher,
        changes: &[ChangeBatch],
        causes: &Causes,
        now: i64,
    ) -> Result<()> {
        let (policy, reads) =
            (self.policy(id).expect("it is a view"), &self.catalog.entries[&id].reads);
        let is_held = refresher.is_held(policy);
        let Some(gate) = &mut refresher.gate else { return Ok(()) };
        if !is_held {
            return gate.hold(changes, true, now);
        }
        let origins = |excluded: &[RelationId]| {
            let ends = |id: RelationId| excluded.contains(&id) || self.is_held(id);
            let mut under = self.catalog.upstream_until(reads.keys().copied(), ends);
            under.retain(|id| causes.origins.contains(id) && !excluded.contains(id));
            under
        };
        // The clock and a new definition are causes too, and nothing excludes them.
        let is_spontaneous =
            changes.iter().any(|batch| !batch.is_empty()) && origins(&[]).is_empty();
        let adding = origins(&policy.excluded_refreshes);
        // Where an excluded table has changed too, the others' own partitions tell which changes are theirs.
        let is_mixed = gate.scheme().is_some() && origins(&[]).len() > adding.len();
        let is_due = adding.iter().any(|id| !is_mixed || !causes.extents.contains_key(id));
        gate.hold(changes, is_spontaneous || is_due, now)?;
        gate.stir(&Vec::from_iter(adding.iter().filter_map(|id| causes.extents.get(id)).flatten()));
        refresher.agenda.is_triggered |= policy.cadence == Cadence::OnChange
            && (is_spontaneous || !origins(&policy.excluded_triggers).is_empty());
        Ok(())
    }

    /// Takes back a part of a view's gate.
    pub fn load_gate(&mut self, id: RelationId, saved: SavedGate) -> Option<Result<()>> {
        let (view, gate) = (
            self.catalog.entries.get(&id)?.materialized()?,
            &mut self.refreshers.get_mut(&id)?.gate,
        );
        Some(match saved {
            SavedGate::Head(partitions, history) => {
                Gate::new(&view.layout, partitions.map(|partitions| *partitions), history)
                    .map(|new| *gate = Some(new))
            }
            SavedGate::Shown(rows) => gate.as_mut()?.shown.apply(rows).map(drop),
            SavedGate::Held { changes, is_due } => {
                gate.as_mut()?.hold(&[changes], is_due, self.now_micros)
            }
        })
    }
}
