//! The way of a change: its table takes it, an epoch is sealed, the workers run, and the results go
//! out. One epoch may be in flight while the next is decoded; whoever needs it finished settles it.
//!
//! The views that read a gate run in a later stage of the same epoch, on what the gate lets through.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use crossbeam::channel::Sender;
use viewmill_change::partition::Place;
use viewmill_change::{ChangeBatch, Epoch, RelationId, Result};
use viewmill_dataflow::{Dataflow, Outputs, Round};

use crate::Options;
use crate::access::{Access, UserId};
use crate::catalog::Catalog;
use crate::journal::Journal;
use crate::lakes::FileChanges;
use crate::memory::{Memory, Sizes};
use crate::outlets::Outlet;
use crate::partitions::Removal;
use crate::refresh::{Causes, Order, Refresher};
use crate::stats::Counters;

pub(crate) struct State {
    pub catalog: Catalog,
    pub dataflow: Dataflow,
    pub outlets: Vec<Outlet>,
    pub epoch: Epoch,
    /// The time of the last epoch.
    pub now_micros: i64,
    pub options: Options,
    pub counters: Arc<Counters>,
    /// Tells the timer that the next deadline has moved.
    pub alarm: Sender<()>,
    pub in_flight: Option<InFlight>,
    pub memory: Arc<Memory>,
    pub sizes: Sizes,
    /// Sources are followed, and one that stops fails no query.
    pub is_serving: bool,
    pub journal: Journal,
    /// The last epoch that may have changed each table and view.
    pub changed_at: BTreeMap<RelationId, Epoch>,
    /// Of each view that has a gate or has been refreshed.
    pub refreshers: BTreeMap<RelationId, Refresher>,
    /// The deadline that the timer was last told of.
    pub alarm_micros: Option<i64>,
    /// The last id that was given out before the data folder was opened.
    pub last_stored_id: RelationId,
    pub last_stored_user: UserId,
    pub access: Access,
}

/// What an epoch starts from.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Input {
    /// What tables take under their envelopes.
    pub records: Outputs,
    /// The changes of views that have been built again.
    pub changes: Outputs,
    /// Changes that only sinks and subscribers are to see.
    pub outward: Outputs,
    /// The changes of views that have been replaced, which pass no gate.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shown: Outputs,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removals: Vec<Removal>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refreshes: Vec<(RelationId, Order)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<(RelationId, FileChanges)>,
}

pub(crate) struct InFlight {
    sealed: Instant,
    now_micros: i64,
    /// The changes so far, as far as an outlet or a later stage wants them.
    changes: Outputs,
    /// Those that have yet to reach their views' gates.
    before_gates: Outputs,
    outward: Outputs,
    /// All that may have changed so far.
    changed: BTreeSet<RelationId>,
    causes: Causes,
    on_workers: bool,
}

impl State {
    /// Gives each table its records, and seals them all as one epoch.
    pub fn commit(&mut self, records: Outputs) -> Result<()> {
        let count: usize = records.values().flatten().map(ChangeBatch::len).sum();
        self.seal(Input { records, ..Input::default() })?;
        self.counters.stats.lock().records += count as u64;
        Ok(())
    }

    /// Logs an epoch and starts it. If it cannot be logged, no table has taken its records.
    pub fn seal(&mut self, mut input: Input) -> Result<()> {
        input
            .outward
            .iter_mut()
            .filter(|(id, _)| self.outlets.iter().all(|outlet| outlet.relation != **id))
            .for_each(|(_, changes)| changes.clear());
        let (epoch, now_micros) = (self.epoch + 1, self.now_micros.max(self.options.now_micros()));
        self.journal.write_epoch(epoch, now_micros, &input)?;
        self.play(epoch, now_micros, input)
    }

    /// Has the tables take their part of an epoch, and returns the changes that this makes.
    fn change_tables(
        &mut self,
        now_micros: i64,
        records: Outputs,
        removals: Vec<Removal>,
    ) -> Result<Outputs> {
        let mut changes = Outputs::new();
        self.expire(now_micros, &mut changes)?;
        for (id, batches) in records {
            let (table, changes) = (self.catalog.table_mut(id)?, changes.entry(id).or_default());
            for batch in batches {
                table.intake.records += batch.len() as u64;
                changes.extend(table.rows.apply(batch)?);
            }
        }
        for Removal { table: id, keys, stay } in removals {
            let table = self.catalog.table_mut(id)?;
            let removed = table.rows.remove_partitions(&keys, stay)?;
            keys.iter().for_each(|key| drop(table.intake.partition_origins.remove(key)));
            self.waste_retracted(&removed);
            changes.entry(id).or_default().extend(removed);
        }
        // A new partition may push out the oldest.
        self.expire(now_micros, &mut changes).map(|()| changes)
    }

    /// Counts the batches that retract stored rows as what a checkpoint would free.
    pub fn waste_retracted(&mut self, changes: &[ChangeBatch]) {
        let retractions =
            changes.iter().filter(|batch| batch.diffs().first().is_some_and(|diff| *diff < 0));
        self.journal.waste(retractions.map(ChangeBatch::bytes).sum());
    }

    fn expire(&mut self, now_micros: i64, changes: &mut Outputs) -> Result<()> {
        for id in self.catalog.partitioned.clone() {
            let table = self.catalog.table_mut(id)?;
            let expired = table.rows.expire(now_micros)?;
            if !expired.is_empty() {
                table.forget_removed();
                self.waste_retracted(&expired);
                changes.entry(id).or_default().extend(expired);
            }
        }
        Ok(())
    }

    /// Starts an epoch that is in the log.
    pub fn play(&mut self, epoch: Epoch, now_micros: i64, input: Input) -> Result<()> {
        let Input { records, changes: rebuilt, outward, shown, removals, refreshes, files } = input;
        let mut changes = self.change_tables(now_micros, records, removals)?;
        self.settle()?;
        (self.epoch, self.now_micros) = (epoch, now_micros);
        for (id, order) in refreshes {
            self.refreshers.entry(id).or_default().agenda.add(order, now_micros);
        }
        for &id in changes.keys().chain(outward.keys()) {
            let table = self.catalog.table_mut(id)?;
            table.fault = table.rows.check().err();
        }
        for (id, files) in files {
            let rows = self.catalog.lake_mut(id)?.kept.apply(files);
            self.waste_retracted(&rows);
            changes.insert(id, rows);
        }
        let mut causes = self.causes(&changes)?;
        // Views are rebuilt either for other rows in their tables or for another definition.
        let redefined = rebuilt.keys().filter(|_| outward.is_empty());
        causes.origins.extend(outward.keys().chain(shown.keys()).chain(redefined));
        let (before_gates, ungated): (Outputs, Outputs) =
            rebuilt.into_iter().partition(|(id, _)| self.gate(*id).is_some());
        changes.extend(ungated.into_iter().chain(shown));
        let changed = BTreeSet::from_iter(changes.keys().copied());
        self.changed_at.extend(
            changed.iter().chain(outward.keys()).chain(before_gates.keys()).map(|id| (*id, epoch)),
        );
        let sealed = Instant::now();
        let mut flight = InFlight {
            sealed,
            now_micros,
            changes,
            before_gates,
            outward,
            changed,
            causes,
            on_workers: false,
        };
        self.begin_stage(&mut flight, 0)?;
        self.in_flight = Some(flight);
        Ok(())
    }

    fn causes(&self, changes: &Outputs) -> Result<Causes> {
        let mut causes = Causes::default();
        let wants_extents = self
            .refreshers
            .keys()
            .filter_map(|id| self.policy(*id))
            .any(|policy| !policy.excluded_refreshes.is_empty());
        for (&id, batches) in
            changes.iter().filter(|(_, batches)| !batches.is_empty() && !self.refreshers.is_empty())
        {
            causes.origins.insert(id);
            let partitions =
                self.catalog.entries[&id].table().and_then(|table| table.rows.partitions());
            for (scheme, batch) in partitions
                .filter(|_| wants_extents)
                .into_iter()
                .flat_map(|partitions| batches.iter().map(|batch| (&partitions.scheme, batch)))
            {
                let places = scheme.route(batch.columns())?.places.into_iter();
                let extents = places.filter_map(|place| {
                    if let Place::In(key) = place { Some(scheme.extent(&key)) } else { None }
                });
                causes.extents.entry(id).or_default().extend(extents);
            }
        }
        Ok(causes)
    }

    /// Has the workers start on those views of a stage that the epoch has reached.
    fn begin_stage(&mut self, flight: &mut InFlight, stage: usize) -> Result<()> {
        let view = |id: &RelationId| {
            self.catalog.entries[id].materialized().expect("only these are in a stage")
        };
        let mut views = self.catalog.stages.get(stage).cloned().unwrap_or_default();
        views.retain(|id| {
            let runs = view(id).timed || !view(id).inputs.is_disjoint(&flight.changed);
            flight.changed.extend((runs && !view(id).policy.has_gate).then_some(*id));
            runs
        });
        self.changed_at.extend(views.iter().map(|id| (*id, self.epoch)));
        let later =
            self.catalog.stages.iter().skip(stage + 1).flatten().flat_map(|id| &view(id).inputs);
        let gated = views.iter().filter(|id| view(id).policy.has_gate);
        let watched = Vec::from_iter(
            self.outlets.iter().map(|outlet| &outlet.relation).chain(later).chain(gated).copied(),
        );
        let is_read = |input: &RelationId| views.iter().any(|id| view(id).inputs.contains(input));
        let mut inputs = Outputs::new();
        for (id, batches) in std::mem::take(&mut flight.changes) {
            flight.changes.extend(watched.contains(&id).then(|| (id, batches.clone())));
            inputs.extend(is_read(&id).then_some((id, batches)));
        }
        flight.on_workers = !views.is_empty();
        let round =
            Round { epoch: self.epoch, now_micros: flight.now_micros, inputs, views, watched };
        if flight.on_workers { self.dataflow.begin(round) } else { Ok(()) }
    }

    fn finish_stage(&mut self, flight: &mut InFlight, stage: usize) -> Result<()> {
        for (view, batches) in
            if flight.on_workers { self.dataflow.finish()? } else { Outputs::new() }
        {
            let changes = if self.gate(view).is_some() {
                &mut flight.before_gates
            } else {
                &mut flight.changes
            };
            changes.entry(view).or_default().extend(batches);
        }
        let views = self.catalog.stages.get(stage).into_iter().flatten();
        for id in Vec::from_iter(views.filter(|id| self.refreshers.contains_key(id)).copied()) {
            let changes = flight.before_gates.remove(&id).unwrap_or_default();
            let published = self.pass(id, &changes, &flight.causes, flight.now_micros)?;
            if !published.is_empty() {
                self.changed_at.insert(id, self.epoch);
                flight.changed.insert(id);
                flight.causes.origins.extend(self.departs_from_query(id).then_some(id));
                flight.changes.entry(id).or_default().extend(published);
            }
        }
        Ok(())
    }

    /// Waits for the epoch in flight, and delivers its changes.
    pub fn settle(&mut self) -> Result<()> {
        let Some(mut flight) = self.in_flight.take() else {
            return Ok(());
        };
        self.finish_stage(&mut flight, 0)?;
        for stage in 1..self.catalog.stages.len() {
            self.begin_stage(&mut flight, stage)
                .and_then(|()| self.finish_stage(&mut flight, stage))?;
        }
        self.set_alarm();
        self.counters.end_epoch(self.epoch, flight.sealed);
        for (id, changes) in flight.outward {
            flight.changes.entry(id).or_default().extend(changes);
        }
        self.deliver(&flight.changes);
        Ok(())
    }

    /// The next time at which something changes with no input.
    pub fn deadline(&self) -> Option<i64> {
        let tables = self
            .catalog
            .partitioned
            .iter()
            .filter_map(|id| self.catalog.entries[id].table()?.rows.partitions()?.deadline());
        let refreshes = self
            .refreshers
            .iter()
            .filter_map(|(id, refresher)| refresher.deadline(self.policy(*id)?));
        tables.chain(refreshes).chain(self.dataflow.deadline()).min()
    }

    /// Tells the timer if the deadline has moved.
    pub fn set_alarm(&mut self) {
        let deadline = self.deadline();
        if std::mem::replace(&mut self.alarm_micros, deadline) != deadline {
            let _ = self.alarm.try_send(());
        }
    }

    /// Brings every table and view up to the present, and returns the time that it then is.
    pub fn refresh(&mut self) -> Result<i64> {
        self.settle()?;
        let now = self.now_micros.max(self.options.now_micros());
        self.now_micros = now;
        while self.deadline().is_some_and(|deadline| deadline <= now) {
            self.seal(Input::default())?;
            self.settle()?;
        }
        Ok(self.now_micros)
    }

    /// Some `columns` of a table's or materialized view's rows, by their places in its changes.
    pub fn snapshot(&mut self, id: RelationId, columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        self.settle()?;
        match self
            .catalog
            .get(id)?
            .table()
            .map(|table| &table.rows)
            .or(self.gate(id).map(|gate| &gate.shown))
        {
            Some(rows) => rows.scan(columns, None),
            None if let Some(table) = self.catalog.get(id)?.lake() => {
                Ok(table.kept.batches().map(|rows| rows.project(columns)).collect())
            }
            None => Ok(self.dataflow.read(id)?.iter().map(|rows| rows.project(columns)).collect()),
        }
    }
}
