//! The way of a change: its table takes it, the views that it can reach run, and the results go out.
//! The views that read a gate run in a later stage of the same epoch, on what the gate lets through.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use viewmill_change::partition::Place;
use viewmill_change::{ChangeBatch, Code, Epoch, Error, RelationId, Result};
use viewmill_dataflow::{Failure, Outputs, Round};

use super::apply::Ready;
use super::hidden::{Applied, HiddenWrite};
use super::slices::{Slices, UNHURRIED_SLICE};
use super::views::Causes;
use super::{Coordinator, indexing, watermarks};
use crate::commands::{Ingest, LakeStep, Reply};
use crate::journal::{Input, Record, Suspension};
use crate::refresh::Order;

/// An epoch on its way through the stages.
#[derive(Default)]
pub(super) struct Flight {
    /// The changes so far, as far as anything but the workers wants them.
    pub changes: Outputs,
    /// Those that have yet to reach their views' gates.
    pub before_gates: Outputs,
    /// The views that have yet to run, each under its stage and its place in the order.
    pub due: BTreeSet<((usize, usize), RelationId)>,
    pub causes: Causes,
    /// It is a slice of a large write, which keeps the changes of all its views.
    pub is_hidden: bool,
    /// The views whose rows follow from its changes already. As they do not run, no gate opens.
    pub followers: Vec<RelationId>,
}

impl Coordinator {
    /// The record of the next epoch.
    pub(super) fn next_epoch(&self, input: Input) -> Record {
        let now_micros = self.environment.now_micros(self.now.now_micros);
        Record::Epoch { epoch: self.now.epoch + 1, now_micros, input }
    }

    pub(super) fn seal(&mut self, input: Input) -> Result<()> {
        self.commit(vec![self.next_epoch(input)], &mut Ready::default())
    }

    /// Brings every table and view up to the present.
    pub(super) fn catch_up(&mut self) -> Result<()> {
        let now = self.environment.now_micros(self.now.now_micros);
        while self.deadline(&self.hidden.reserved).is_some_and(|deadline| deadline <= now) {
            self.seal(Input::default())?;
        }
        self.now.now_micros = self.now.now_micros.max(now);
        Ok(())
    }

    pub(super) fn ingest(&mut self, ingests: Vec<Ingest>, reply: Reply<()>) {
        if !reply.begin() {
            return;
        }
        let count: usize = ingests.iter().map(Ingest::count).sum();
        let logged = self.ingest_records(ingests).and_then(|records| {
            self.journal.write(&records)?;
            Ok(records)
        });
        match logged {
            Ok(records) => {
                self.environment.counters.stats.lock().records += count as u64;
                reply.send(Ok(()));
                self.apply_logged(records, &mut Ready::default());
                self.publish();
            }
            Err(error) => reply.send(Err(error)),
        }
    }

    pub(super) fn ingest_records(&mut self, ingests: Vec<Ingest>) -> Result<Vec<Record>> {
        let mut group = Vec::new();
        let (mut input, mut moves_time) = (Input::default(), false);
        for Ingest { table, records, mut intake } in ingests {
            intake.absorb(self.tables.get(table)?.origins_of(&records)?);
            moves_time |= intake.watermark > self.tables.get(table)?.intake.watermark;
            group.push(Record::Intake(table, intake));
            if !records.is_empty() {
                input.records.insert(table, records.into_iter().map(|(_, batch)| batch).collect());
            }
        }
        if input.records.is_empty() && !moves_time {
            group.insert(0, self.clock());
        } else {
            group.push(self.next_epoch(input));
        }
        Ok(group)
    }

    pub(super) fn change_files(&mut self, step: LakeStep) -> Result<()> {
        let LakeStep { table: id, lake, before, changes, matched } = step;
        let table = self.now.lake(id)?;
        if !Arc::ptr_eq(&table.lake, &lake) || table.kept.cover != before {
            return Ok(());
        }
        // Other columns are asked for only of the same files, so the views see no difference.
        let has_same_columns = before.as_ref().map(|old| &old.columns)
            == changes.cover.as_ref().map(|new| &new.columns);
        if has_same_columns && !changes.files.is_empty() {
            self.seal(Input { files: vec![(id, changes)], ..Input::default() })?;
        } else if !changes.files.is_empty() || before != changes.cover {
            self.commit(vec![self.clock(), Record::Files(id, changes)], &mut Ready::default())?;
        }
        let table = Arc::make_mut(&mut self.now.lakes[&id]);
        table.kept.matched = Some(matched);
        table.follower.has_caught_up.store(true, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn refresh(&mut self, orders: Vec<(RelationId, Order)>, waits: bool) -> Result<()> {
        self.environment.check_full_mode()?;
        self.catch_up()?;
        let ids = Vec::from_iter(orders.iter().map(|(id, _)| *id));
        let mut jobs = Vec::new();
        for id in ids {
            self.now.catalog.get(id)?;
            let last_job =
                self.views.refreshers.get(&id).map_or(0, |refresher| refresher.agenda.last_job);
            jobs.push((id, last_job + 1));
        }
        self.seal(Input { refreshes: orders, ..Input::default() })?;
        if !waits {
            return Ok(());
        }
        self.catch_up()?;
        for (id, job) in jobs {
            let mut runs =
                self.views.refreshers[&id].agenda.runs.iter().filter(|run| run.job == job);
            if let Some(error) = runs.find_map(|run| run.error.clone()) {
                return Err(error.at("the refresh failed"));
            }
        }
        Ok(())
    }

    /// Applies the rest of a large write, and then shows all of it at `epoch`.
    pub(super) fn finish_write(
        &mut self,
        mut write: HiddenWrite,
        epoch: Epoch,
        now_micros: i64,
    ) -> Result<Duration> {
        self.meet_foreseen(epoch - 1)?;
        let mut slices = Slices::default();
        while !write.is_applied() {
            let started = Instant::now();
            let rows = write.apply_slice(self, slices.rows)?;
            slices.adapt_to_views(rows, started.elapsed(), UNHURRIED_SLICE, write.is_reread(self));
        }
        let mut applied = write.applied;
        for Failure { view, cause, rows } in std::mem::take(&mut applied.failures) {
            self.fail(view, cause, rows, Some(epoch - 1))?;
        }
        for &id in applied.changes.keys().chain(&applied.views) {
            self.now.changed_at.insert(id, epoch);
            if applied.views.contains(&id) {
                self.views.show(id, &mut self.now);
            } else {
                self.tables.show(id, &mut self.now);
            }
        }
        self.copies.drop_outgrown(&applied.changes, &mut self.now);
        self.play(epoch, now_micros, Input::default(), applied)
    }

    /// Runs an epoch that is in the log, and says how long its views took. The views have taken
    /// what is `applied` already.
    pub(super) fn play(
        &mut self,
        epoch: Epoch,
        now_micros: i64,
        input: Input,
        applied: Applied,
    ) -> Result<Duration> {
        let Input {
            records,
            changes: rebuilt,
            outward,
            shown,
            removals,
            refreshes,
            files,
            followers,
        } = input;
        self.meet_foreseen(epoch)?;
        self.pins.forget_ended();
        self.views.needs_epoch = false;
        self.now.epoch = epoch;
        self.now.now_micros = now_micros;
        let reserved = &self.hidden.reserved;
        let changes =
            self.tables.change(records, removals, reserved, &self.journal.folder, &mut self.now)?;
        let started = Instant::now();
        let mut flight =
            Flight { changes, before_gates: applied.before_gates, followers, ..Flight::default() };
        for (id, order) in refreshes {
            if !self.views.skips(id) {
                self.views.refreshers.entry(id).or_default().agenda.add(order, now_micros);
            }
        }
        for (id, files) in files {
            flight.changes.insert(id, self.keep_files(id, files)?);
        }
        let written = applied.changes.iter().filter(|(id, _)| !applied.views.contains(id));
        flight.causes = self.causes(written.chain(&flight.changes))?;
        // Views are rebuilt either for other rows in their tables or for another definition.
        let redefined = rebuilt.keys().filter(|_| outward.is_empty());
        flight.causes.origins.extend(outward.keys().chain(shown.keys()).chain(redefined));
        for (id, changes) in rebuilt {
            let has_gate = self.views.gate(id).is_some();
            if has_gate { &mut flight.before_gates } else { &mut flight.changes }
                .insert(id, changes);
        }
        flight.changes.extend(shown);
        for id in flight.changes.keys().chain(outward.keys()).chain(flight.before_gates.keys()) {
            self.now.changed_at.insert(*id, epoch);
        }
        self.route(&mut flight);
        let closing = watermarks::advance(self)?;
        flight.due.extend(self.placed(closing));
        let is_free = |id: &RelationId| !self.hidden.reserved.contains(id);
        let timed = self.now.catalog.timed.iter().copied().filter(is_free);
        flight.due.extend(self.placed(timed.filter(|id| self.views.is_running(*id))));
        for stage in 0..self.now.catalog.stages {
            let (views, failures) = self.run_stage(&mut flight, stage)?;
            for Failure { view, cause, rows } in failures {
                self.fail(view, cause, rows, Some(epoch))?;
            }
            for id in views {
                self.now.changed_at.insert(id, epoch);
                self.views.show(id, &mut self.now);
            }
            self.pass_gates(&mut flight, stage)?;
        }
        indexing::follow(self, &flight.changes)?;
        let time = started.elapsed();
        for (id, earlier) in applied.changes {
            flight.changes.entry(id).or_default().splice(..0, earlier);
        }
        self.send_out(flight.changes, outward);
        Ok(time)
    }

    /// Makes the views due that the flight's changes can reach.
    pub(super) fn route(&self, flight: &mut Flight) {
        for (id, changes) in &flight.changes {
            flight.due.extend(self.placed(self.views.router.reached(*id, Some(changes))));
        }
    }

    fn placed(
        &self,
        views: impl IntoIterator<Item = RelationId>,
    ) -> Vec<((usize, usize), RelationId)> {
        views.into_iter().map(|id| (self.now.catalog.places[&id], id)).collect()
    }

    fn causes<'a>(
        &self,
        changes: impl Iterator<Item = (&'a RelationId, &'a Vec<ChangeBatch>)>,
    ) -> Result<Causes> {
        let mut causes = Causes::default();
        if self.views.refreshers.is_empty() {
            return Ok(causes);
        }
        let mut policies = self.views.refreshers.keys().filter_map(|id| self.now.policy(*id));
        let wants_extents = policies.any(|policy| !policy.excluded_refreshes.is_empty());
        for (&id, batches) in changes.filter(|(_, batches)| !batches.is_empty()) {
            causes.origins.insert(id);
            let partitions = self.tables.all.get(&id).and_then(|table| table.rows.partitions());
            let Some(partitions) = partitions.filter(|_| wants_extents) else { continue };
            let extents = causes.extents.entry(id).or_default();
            for batch in batches {
                for place in partitions.scheme.route(batch.columns())?.places {
                    if let Place::In(key) = place {
                        extents.push(partitions.scheme.extent(&key));
                    }
                }
            }
        }
        Ok(causes)
    }

    /// Runs those views of a stage that the epoch has reached, and returns them with their failures.
    pub(super) fn run_stage(
        &mut self,
        flight: &mut Flight,
        stage: usize,
    ) -> Result<(Vec<RelationId>, Vec<Failure>)> {
        let mut followed = self.outlets.followed();
        followed.extend(self.subscriptions.followed());
        let mut round = Round {
            now_micros: self.now.now_micros,
            inputs: Outputs::new(),
            is_caught_up: true,
            views: Vec::new(),
            watched: Vec::new(),
        };
        while let Some(&((_, _), id)) = flight.due.first().filter(|((own, _), _)| *own == stage) {
            flight.due.pop_first();
            if flight.followers.contains(&id) {
                continue;
            }
            let view = self.now.catalog.entries[&id].materialized().expect("only these run");
            for input in &view.inputs {
                if let Some(changes) = flight.changes.get(input) {
                    round.inputs.entry(*input).or_insert_with(|| changes.clone());
                }
            }
            let has_gate = self.views.gate(id).is_some();
            let readers = if has_gate {
                Vec::new()
            } else {
                self.placed(self.views.router.reached(id, None))
            };
            let is_watched = has_gate
                || flight.is_hidden
                || readers.iter().any(|((later, _), _)| *later > stage)
                || followed.contains(&id)
                || self.indexes.reads(id)
                || self.now.copies.contains_key(&id)
                || !self.pins.is_empty()
                || self.jobs.iter().flat_map(|job| &job.builds).any(|build| build.reads(id));
            flight.due.extend(readers);
            round.views.push(id);
            if is_watched {
                round.watched.push(id);
            }
        }
        if round.views.is_empty() {
            return Ok(Default::default());
        }
        let views = round.views.clone();
        indexing::fill_for(self, &views)?;
        self.budget.begin_round(&round.inputs, None);
        let catalog = &self.now.catalog;
        let needs_rows = |id: RelationId| needs_rows(id, catalog, followed.contains(&id));
        let finished = self.views.dataflow.run(round, &needs_rows)?;
        for (id, batches) in finished.changes {
            let has_gate = self.views.gate(id).is_some();
            let changes = if has_gate { &mut flight.before_gates } else { &mut flight.changes };
            changes.entry(id).or_default().extend(batches);
        }
        Ok((views, finished.failures))
    }

    fn pass_gates(&mut self, flight: &mut Flight, stage: usize) -> Result<()> {
        let mut gated = self.placed(self.views.refreshers.keys().copied());
        gated.retain(|((own, _), id)| *own == stage && !self.hidden.reserved.contains(id));
        gated.sort();
        for (_, id) in gated {
            let changes = flight.before_gates.remove(&id).unwrap_or_default();
            if !flight.followers.is_empty() {
                self.views.hold(id, &changes, &flight.causes, &self.now)?;
                self.views.needs_epoch = true;
                continue;
            }
            let released = self.views.pass(id, &changes, &flight.causes, &self.now)?;
            self.views.show(id, &mut self.now);
            if released.is_empty() {
                continue;
            }
            self.now.changed_at.insert(id, self.now.epoch);
            if self.now.departs_from_query(id) {
                flight.causes.origins.insert(id);
            }
            flight.due.extend(self.placed(self.views.router.reached(id, Some(&released))));
            flight.changes.entry(id).or_default().extend(released);
        }
        Ok(())
    }

    /// Gives the epoch's changes to all that follows them outside the dataflow.
    fn send_out(&mut self, mut changes: Outputs, outward: Outputs) {
        self.copies.follow(&changes, &mut self.now, &self.environment.memory);
        self.pins.follow(&changes);
        for build in self.jobs.iter_mut().flat_map(|job| &mut job.builds) {
            build.queue(&changes);
        }
        if self.outlets.all.is_empty() && self.subscriptions.is_empty() {
            return;
        }
        for (id, batches) in outward {
            changes.entry(id).or_default().extend(batches);
        }
        // Whoever hears of this epoch must find it in a query too.
        if self.now.sequence > 0 {
            self.publish();
        }
        self.outlets.deliver(&changes, &mut self.now);
        self.subscriptions.deliver(&changes, &self.now);
    }

    /// Whether the view's rows must be kept if it is suspended.
    pub(super) fn needs_rows(&self, id: RelationId) -> bool {
        needs_rows(id, &self.now.catalog, self.is_followed(id))
    }

    /// Whether the relation's changes leave the engine.
    pub(super) fn is_followed(&self, id: RelationId) -> bool {
        self.outlets.of(id).next().is_some() || self.subscriptions.of(id).next().is_some()
    }

    /// Suspends a view whose operators have just failed, and has that logged.
    pub(super) fn fail(
        &mut self,
        id: RelationId,
        cause: Error,
        rows: Option<Vec<ChangeBatch>>,
        epoch: Option<Epoch>,
    ) -> Result<()> {
        let entry = self.now.catalog.get(id)?;
        let cause = match self.views.suspended.get(&id) {
            Some(earlier) if earlier.cause == cause => cause,
            _ => Code::WrongState.error(format!("it is suspended: {}", cause.message())).with_hint(
                format!("mend the cause, and run ALTER MATERIALIZED VIEW {} REBUILD", entry.name),
            ),
        };
        self.environment.counters.warn(format!("{}: {}", entry.title(), cause.message()));
        let suspension = Suspension { cause, rows };
        if self.journal.is_open() {
            self.journal.write_later(Record::Suspended {
                id,
                epoch,
                suspension: Box::new(suspension.clone()),
            });
        } else {
            // The log does not have this, so only a checkpoint keeps the next recovery from meeting it.
            self.journal.folder.waste_all();
            self.unforeseen.add(id, suspension.cause.clone());
        }
        self.suspend(id, suspension)
    }

    pub(super) fn suspend(&mut self, id: RelationId, suspension: Suspension) -> Result<()> {
        self.now.catalog.get(id)?;
        self.views.disconnect(id)?;
        if suspension.rows.is_none() && self.views.gate(id).is_none() {
            self.subscriptions.end_those_of(id, |_| Some(suspension.cause.clone()));
        }
        self.views.suspended.insert(id, suspension);
        self.views.show(id, &mut self.now);
        self.break_history(id);
        Ok(())
    }

    /// In a recovery, suspends the views that failed in `epoch` before they can do so again, and returns them.
    pub(super) fn meet_foreseen(&mut self, epoch: Epoch) -> Result<Vec<RelationId>> {
        let mut ids = Vec::new();
        for (id, suspension) in self.foreseen.remove(&epoch).unwrap_or_default() {
            if !self.views.skips(id) {
                self.suspend(id, suspension)?;
                ids.push(id);
            }
        }
        Ok(ids)
    }
}

/// A rebuild gives a view's readers the difference from the rows that they have. A gate has those itself.
fn needs_rows(id: RelationId, catalog: &viewmill_catalog::Catalog, has_outlet: bool) -> bool {
    let mut views = catalog.entries.values().filter_map(|entry| entry.materialized());
    let has_gate = catalog.entries[&id].materialized().is_some_and(|view| view.policy.has_gate);
    !has_gate && (has_outlet || views.any(|view| view.inputs.contains(&id)))
}
