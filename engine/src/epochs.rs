//! The way of a change: its table takes it, an epoch is sealed, the workers run, and the results go
//! out. One epoch may be in flight while the next is decoded; whoever needs it finished settles it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use crossbeam::channel::Sender;
use viewmill_change::{ChangeBatch, Epoch, RelationId, Result};
use viewmill_dataflow::{Dataflow, Outputs, Round};

use crate::Options;
use crate::catalog::Catalog;
use crate::journal::Journal;
use crate::memory::{Memory, Sizes};
use crate::outlets::Outlet;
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
}

pub(crate) struct InFlight {
    sealed: Instant,
    /// The epoch's input, as far as an outlet wants it.
    watched_inputs: Outputs,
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

    /// Starts an epoch that is in the log.
    pub fn play(&mut self, epoch: Epoch, now_micros: i64, input: Input) -> Result<()> {
        let Input { records, changes: mut inputs, mut outward } = input;
        for (id, batches) in records {
            let (table, changes) = (self.catalog.table_mut(id)?, inputs.entry(id).or_default());
            for batch in batches {
                table.intake.records += batch.len() as u64;
                changes.extend(table.rows.apply(batch)?);
            }
        }
        self.settle()?;
        (self.epoch, self.now_micros) = (epoch, now_micros);
        let mut changed: BTreeSet<RelationId> = inputs.keys().copied().collect();
        for &id in changed
            .iter()
            .chain(outward.keys())
            .filter(|id| self.catalog.entries[id].table().is_some())
            .collect::<Vec<_>>()
        {
            let table = self.catalog.table_mut(id)?;
            table.fault = table.rows.check().err();
        }
        let mut views = self.catalog.order.clone();
        views.retain(|id| {
            let view =
                self.catalog.entries[id].materialized().expect("only these are in the order");
            let runs = view.timed || view.inputs.iter().any(|input| changed.contains(input));
            changed.extend(runs.then_some(*id));
            runs
        });
        self.changed_at.extend(changed.iter().chain(outward.keys()).map(|id| (*id, epoch)));
        let watched: Vec<RelationId> = self.outlets.iter().map(|outlet| outlet.relation).collect();
        outward.extend(
            inputs
                .iter()
                .filter(|(id, _)| watched.contains(id))
                .map(|(id, batches)| (*id, batches.clone())),
        );
        self.in_flight = Some(InFlight {
            sealed: Instant::now(),
            watched_inputs: outward,
            on_workers: !views.is_empty(),
        });
        match views.is_empty() {
            true => Ok(()),
            false => self.dataflow.begin(Round {
                epoch: self.epoch,
                now_micros: self.now_micros,
                inputs,
                views,
                watched,
            }),
        }
    }

    /// Waits for the epoch in flight, and delivers its changes.
    pub fn settle(&mut self) -> Result<()> {
        let Some(InFlight { sealed, watched_inputs: mut changes, on_workers }) =
            self.in_flight.take()
        else {
            return Ok(());
        };
        if on_workers {
            let deadline = self.dataflow.deadline();
            for (view, batches) in self.dataflow.finish()? {
                changes.entry(view).or_default().extend(batches);
            }
            if self.dataflow.deadline() != deadline {
                let _ = self.alarm.try_send(());
            }
        }
        self.counters.end_epoch(self.epoch, sealed);
        self.deliver(&changes);
        Ok(())
    }

    /// Brings every view up to the present, and returns the time that it then is.
    pub fn refresh(&mut self) -> Result<i64> {
        self.settle()?;
        self.now_micros = self.now_micros.max(self.options.now_micros());
        if self.dataflow.deadline().is_some_and(|deadline| deadline <= self.now_micros) {
            self.seal(Input::default())?;
            self.settle()?;
        }
        Ok(self.now_micros)
    }

    /// Fails while the relation, or one that it reads, has a failing row or a stopped source.
    pub fn check(&self, id: RelationId) -> Result<()> {
        self.catalog.upstream([id]).into_iter().try_for_each(|id| {
            let entry = &self.catalog.entries[&id];
            let outcome = match entry.table() {
                Some(table) => table
                    .fault
                    .as_ref()
                    .or(table.stopped.as_ref().filter(|_| !self.is_serving))
                    .cloned()
                    .map_or(Ok(()), Err),
                None => self.dataflow.check(id),
            };
            outcome.map_err(|error| error.at(entry.title()))
        })
    }

    /// A warning for each source under the relation that is not being read.
    pub fn halts(&self, id: RelationId) -> Vec<String> {
        let halt = |id: RelationId| {
            let entry = &self.catalog.entries[&id];
            let (status, cause) = entry.table()?.trouble()?;
            Some(format!(
                "{} is {status}, so this may be out of date: {}",
                entry.title(),
                cause.message()
            ))
        };
        self.catalog.upstream([id]).into_iter().filter_map(halt).collect()
    }

    /// Some `columns` of a table's or materialized view's rows, by their places in its changes.
    pub fn snapshot(&mut self, id: RelationId, columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        self.settle()?;
        match self.catalog.get(id)?.table() {
            Some(table) => table.rows.scan(columns, None),
            None => Ok(self.dataflow.read(id)?.iter().map(|rows| rows.project(columns)).collect()),
        }
    }
}
