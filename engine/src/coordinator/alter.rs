//! Turns commits and alterations into records. An alteration that has views to build is a *job*
//! until they have caught up, and other commands go on between its slices.

use std::sync::Arc;

use viewmill_catalog::{Entry, Materialized};
use viewmill_change::{ChangeBatch, RelationId, Result};
use viewmill_dataflow::Outputs;

use super::apply::Ready;
use super::build::Build;
use super::indexes::{Indexes, planned_sides};
use super::job::Job;
use super::refills::add_refills;
use super::saving::table_records;
use super::slices::Pinned;
use super::validation::{self, Edited};
use super::{Coordinator, indexing, partitions, reshaping};
use crate::commands::{Alteration, Changed, Commit, Effect, Reply, stale};
use crate::feed::Intake;
use crate::journal::{Input, Record, Swap, definition_record};
use crate::lake_state::{FileChanges, spread, widened};
use crate::outlet::Outlet;
use crate::snapshot::{BuildState, check_timely};

/// What a transaction that has been found to hold does apart from its writes.
#[derive(Default)]
pub(super) struct Checked {
    pub records: Vec<Record>,
    removed: Vec<RelationId>,
}

impl Checked {
    pub fn has_edits(&self) -> bool {
        !self.records.is_empty()
    }
}

impl Coordinator {
    /// Fails if what the transaction relies on has changed.
    pub(super) fn check_commit(&mut self, commit: &mut Commit) -> Result<Checked> {
        let mut checked = Checked::default();
        if !commit.edits.is_empty() {
            let Edited { records, removed } =
                validation::edited(&self.now.catalog, &commit.edits, &[])?;
            checked = Checked { records, removed };
            checked.records.extend(checked.removed.iter().copied().map(Record::Removal));
            // The transaction may have written to a table that it then dropped.
            commit.records.retain(|id, _| !checked.removed.contains(id));
        }
        if !commit.statements.is_empty() || commit.is_whole_script {
            let statements = std::mem::take(&mut commit.statements);
            checked.records.push(Record::Script { statements, is_whole: commit.is_whole_script });
        }
        for id in commit.records.keys() {
            if self.now.changed_at.get(id) != commit.basis.changed_at.get(id)
                || !self.now.catalog.agrees_on(&commit.basis.catalog, *id)
            {
                return Err(stale());
            }
            check_timely(
                &self.now,
                *id,
                &commit.records[id],
                self.environment.now_micros(self.now.now_micros),
            )?;
            if let Some(marks) = commit.marks.remove(id).filter(|marks| !marks.is_empty()) {
                checked.records.push(Record::Intake(*id, Intake { marks, ..Intake::default() }));
            }
            if let Some(hashed) = commit.hashed.remove(id) {
                self.tables.get(*id)?.rows.adopt(hashed);
            }
        }
        Ok(checked)
    }

    pub(super) fn commit_transaction(&mut self, mut commit: Commit) -> Result<Changed> {
        let Checked { mut records, removed } = self.check_commit(&mut commit)?;
        if !records.is_empty() {
            records.insert(0, self.clock());
        }
        let writes = commit.records;
        if let Some(error) = &commit.on_missing_row {
            for (id, batches) in &writes {
                self.tables.get(*id)?.rows.check_counted(batches).map_err(|_| error.clone())?;
            }
        }
        let count: usize = writes.values().flatten().map(ChangeBatch::len).sum();
        if !writes.is_empty() {
            records.push(self.next_epoch(Input { records: writes, ..Input::default() }));
        }
        let changed = self.commit_removing(records, &removed, Ready::default())?;
        self.environment.counters.stats.lock().records += count as u64;
        Ok(changed)
    }

    /// Commits `records`, among which are the removals of some entries.
    fn commit_removing(
        &mut self,
        records: Vec<Record>,
        removed: &[RelationId],
        mut ready: Ready,
    ) -> Result<Changed> {
        // The records that keep the folder from opening come before their view's removal in the log.
        if self.environment.options.is_safe_mode && !removed.is_empty() {
            self.journal.folder.needed_log("safe mode")?.skip_views(removed)?;
        }
        if !records.is_empty() {
            self.commit(records, &mut ready)?;
        }
        if !removed.is_empty() {
            self.release_lakes();
        }
        Ok(Changed { epoch: self.now.epoch, dropped_sinks: ready.dropped_sinks })
    }

    /// Removes those of `ids` that are temporary or have no name, with the pending entries that read them.
    pub(super) fn discard(&mut self, ids: &[RelationId]) {
        let catalog = self.now.catalog.clone();
        let mut doomed = ids.to_vec();
        doomed.retain(|id| {
            catalog
                .entries
                .get(id)
                .is_some_and(|it| it.name.is_temporary() || !catalog.is_named(*id))
        });
        doomed.extend(catalog.downstream(&doomed));
        for id in catalog.upstream(doomed.iter().copied()).into_iter().rev() {
            if doomed.contains(&id) {
                self.impose(|| Record::Removal(id));
            }
        }
        self.release_lakes();
    }

    /// Lets go of what lake tables have kept for views that are gone.
    pub(super) fn release_lakes(&mut self) {
        let catalog = self.now.catalog.clone();
        for &id in &catalog.lakes {
            let mut views = catalog.entries.values().filter_map(|entry| entry.materialized());
            let is_read = views.any(|view| view.inputs.contains(&id))
                || self.jobs.iter().flat_map(|job| &job.builds).any(|build| build.reads(id));
            if !is_read && self.now.lakes[&id].kept.cover.is_some() {
                self.impose(|| Record::Files(id, FileChanges::default()));
            }
        }
    }

    pub(super) fn alter(&mut self, alteration: Alteration, reply: Reply<Changed>) {
        if alteration.swaps.is_empty() {
            return self.change(reply, |own| {
                own.catch_up()?;
                own.carry_out(alteration, &[])
            });
        }
        let (checked_version, builds) = (self.now.catalog.version, Vec::new());
        let mut job =
            Job { alteration, reply, planned: None, builds, is_stale: false, checked_version };
        match self.plan_builds(&mut job) {
            Ok(()) => {
                self.jobs.push_back(job);
                self.show_builds();
            }
            Err(error) => self.end_job(job, Err(error)),
        }
    }

    /// Starts the indexes that the job's views would share, or with none to wait for its builds.
    fn plan_builds(&mut self, job: &mut Job) -> Result<()> {
        self.environment.check_full_mode()?;
        self.catch_up()?;
        self.check(&job.alteration)?;
        self.check_memory()?;
        let mut sides = Vec::new();
        for (id, entry) in job.views().filter(|_| job.alteration.reshaped().is_none()) {
            let view = entry.materialized().expect("only these are built");
            sides.extend(planned_sides(id, &view.kept.plan, &self.views.dataflow));
        }
        if !sides.is_empty() {
            indexing::review(self, &sides)?;
        }
        job.planned = Some(sides);
        self.start_builds(job)
    }

    /// Does nothing while an index that they would read is being filled.
    fn start_builds(&mut self, job: &mut Job) -> Result<()> {
        let mut indexes =
            job.planned_sides().iter().filter_map(|it| self.indexes.covering(&it.shape));
        if indexes.any(|index| !index.is_filled()) || !self.hidden.all.is_empty() {
            return Ok(());
        }
        self.check(&job.alteration)?;
        job.planned = None;
        for id in Vec::from_iter(job.views().map(|(id, _)| id)) {
            let view = job
                .alteration
                .entries
                .iter()
                .find(|(other, _)| *other == id)
                .and_then(|(_, it)| it.materialized());
            job.builds.push(self.start_build(
                id,
                view.expect("only these are built"),
                &job.alteration,
            )?);
        }
        Ok(())
    }

    fn check(&self, alteration: &Alteration) -> Result<()> {
        validation::check_basis(alteration, &self.now.catalog)?;
        reshaping::check_unchanged(alteration, &self.now)?;
        validation::check_swaps(alteration, &self.now, &self.subscriptions)
    }

    /// The `alteration` may give a table under the view other columns.
    fn start_build(
        &mut self,
        id: RelationId,
        view: &Materialized,
        alteration: &Alteration,
    ) -> Result<Build> {
        let mut pinned = Vec::new();
        for &relation in &view.inputs {
            let used = view.used_columns(relation);
            pinned.push(match alteration.reshaped().filter(|it| it.id == relation) {
                Some(reshaped) => reshaping::pinned(reshaped, used)?,
                None => self.pin_rows(relation, used, &alteration.entries)?,
            });
        }
        // An index has the table's old rows.
        let none = Indexes::default();
        let indexes = if alteration.reshaped().is_some() { &none } else { &self.indexes };
        Build::start(id, view, pinned, &mut self.views, indexes)
    }

    /// The rows that a relation has now, with the columns that are `used` in their places.
    pub(super) fn pin_rows(
        &mut self,
        relation: RelationId,
        used: Vec<usize>,
        entries: &[(RelationId, Entry)],
    ) -> Result<Pinned> {
        let version = self.now.tables.get(&relation).map(|table| &table.rows);
        let (count, batches) = match version.filter(|version| version.has_rows()) {
            Some(version) => (version.count(), version.scan_lazily(&used)),
            None => {
                let mut rows = self.rows(relation, &used)?;
                for (_, lake) in
                    entries.iter().filter(|(other, it)| *other == relation && it.is_lake())
                {
                    let columns = lake.plain_columns();
                    let widen = |rows| widened(rows, used.iter().copied(), &columns);
                    rows = rows.iter().map(widen).collect::<Result<_>>()?;
                }
                (rows.iter().map(ChangeBatch::len).sum(), Box::new(rows.into_iter()) as _)
            }
        };
        let width = used.last().map_or(0, |last| last + 1);
        let batches = Box::new(batches.map(move |batch| spread(&batch, &used, width)));
        Ok(Pinned::new(relation, count, batches))
    }

    /// Builds a view that is in the catalog with no pause, and returns its staged dataflow. With
    /// `may_index`, it first starts the indexes that it could share.
    pub(super) fn compute(&mut self, id: RelationId, may_index: bool) -> Result<RelationId> {
        let catalog = self.now.catalog.clone();
        let view = catalog.get(id)?.materialized().expect("only these are built");
        let sides = planned_sides(id, &view.kept.plan, &self.views.dataflow);
        if !sides.is_empty() && may_index {
            indexing::review(self, &sides)?;
            indexing::fill(self, |index| sides.iter().any(|side| index.shape.covers(&side.shape)))?;
        }
        let mut build = self.start_build(id, view, &Alteration::default())?;
        loop {
            build.step(&mut self.views, &self.budget, self.now.now_micros, None)?;
            if build.is_done() {
                return Ok(build.staged);
            }
        }
    }

    /// Gives the next job one slice of each of its builds, and carries it out if they are done.
    pub(super) fn step_job(&mut self) {
        let caught_up = self.catch_up();
        let Some(mut job) = self.jobs.pop_front() else { return };
        match caught_up.and_then(|()| self.step_builds(&mut job)) {
            Ok(()) if !job.is_built() || !self.hidden.all.is_empty() => {
                self.jobs.push_back(job);
                self.show_builds();
            }
            Ok(()) if job.reply.begin() => {
                let outcome = self.carry_out(std::mem::take(&mut job.alteration), &job.builds);
                self.end_job(job, outcome);
            }
            Ok(()) => self.end_job(job, Err(stale())),
            Err(error) => self.end_job(job, Err(error)),
        }
    }

    fn step_builds(&mut self, job: &mut Job) -> Result<()> {
        if job.is_stale || job.reply.claim.is_withdrawn() {
            return Err(stale());
        }
        reshaping::check_unchanged(&job.alteration, &self.now)?;
        if job.is_waiting() {
            return self.start_builds(job);
        }
        if job.checked_version != self.now.catalog.version {
            self.check(&job.alteration)?;
            job.checked_version = self.now.catalog.version;
        }
        let time = self.slice_time();
        for build in &mut job.builds {
            build.step(
                &mut self.views,
                &self.budget,
                self.now.now_micros,
                Some((&job.reply.claim, time)),
            )?;
        }
        if job.is_built() { Ok(()) } else { self.check_memory() }
    }

    fn end_job(&mut self, job: Job, outcome: Result<Changed>) {
        if outcome.is_err() {
            for build in &job.builds {
                // Only lost workers could make it fail, and that ends the coordinator.
                let _ = self.views.dataflow.remove(build.staged);
            }
        }
        self.release_lakes();
        self.review_indexes();
        self.show_builds();
        job.reply.send(outcome);
    }

    fn show_builds(&mut self) {
        let mut builds = Vec::new();
        for job in &self.jobs {
            for (id, entry) in job.views() {
                let earlier = self.now.build(id).map(|earlier| earlier.entry.clone());
                let entry = earlier.unwrap_or_else(|| Arc::new(entry.clone()));
                let build = job.builds.iter().find(|build| build.view == id);
                let cpu =
                    build.map(|build| self.views.dataflow.cpu(build.staged)).unwrap_or_default();
                builds.push(BuildState {
                    id,
                    entry,
                    progress: build.map_or(0.0, Build::progress),
                    cpu,
                });
            }
        }
        self.now.builds = Arc::new(builds);
        self.publish();
    }

    /// Logs and applies an alteration, whose `builds` have caught up.
    fn carry_out(&mut self, alteration: Alteration, builds: &[Build]) -> Result<Changed> {
        self.check(&alteration)?;
        let redefined = validation::redefined(&alteration);
        reshaping::end_subscribers(&alteration, &mut self.subscriptions);
        let Alteration { entries, swaps, followers, edits, mut effects, statements, .. } =
            alteration;
        let mut ready = Ready::default();
        ready.built.extend(builds.iter().map(|build| (build.view, build.staged)));
        let mut records = vec![self.clock()];
        let mut catalog = self.now.catalog.as_ref().clone();
        for (id, entry) in entries {
            records.push(definition_record(id, &entry));
            catalog.put(id, entry.clone());
            ready.entries.insert(id, entry);
        }
        let Edited { records: of_edits, removed } =
            validation::edited(&catalog, &edits, &redefined)?;
        records.extend(of_edits);
        // A pending view that was planned on a redefined one must be gone before that is swapped.
        records.extend(removed.iter().copied().map(Record::Removal));
        if !statements.is_empty() {
            records.push(Record::Script { statements, is_whole: false });
        }
        for effect in &mut effects {
            self.add_records(effect, &mut records, &mut ready)?;
        }
        if !swaps.is_empty() || !ready.outward.is_empty() {
            records.push(self.swap_record(swaps, followers, std::mem::take(&mut ready.outward)));
        }
        let changed = self.commit_removing(records, &removed, ready)?;
        for effect in effects {
            self.set_going(effect)?;
        }
        // A view that has been mended lets its sinks have what they held.
        self.views.needs_epoch |=
            self.outlets.all.iter().any(Outlet::is_holding) || self.subscriptions.is_holding();
        // What has fallen due by the change is tried again if the disk is full.
        let _ = self.catch_up();
        Ok(changed)
    }

    pub(super) fn swap_record(
        &self,
        mut views: Vec<(RelationId, Swap)>,
        followers: Vec<RelationId>,
        outward: Outputs,
    ) -> Record {
        for (id, swap) in &mut views {
            // What its gate has been given is not known, but what the gate shows is.
            if *swap == Swap::Rebuilt && self.now.is_suspended(*id) && self.now.gate(*id).is_some()
            {
                *swap = Swap::Replaced;
            }
        }
        // A view can fail as it is swapped in, or as its difference flows on. So that the log can say
        // which, each has an epoch. A new view has no difference.
        let are_new = outward.is_empty() && views.iter().all(|(_, swap)| *swap == Swap::Fresh);
        let epoch = self.now.epoch + if are_new { 1 } else { 2 };
        Record::Swap { epoch, now_micros: self.now.now_micros, views, outward, followers }
    }

    /// Adds the records of what an effect does to the state that lasts.
    fn add_records(
        &mut self,
        effect: &mut Effect,
        records: &mut Vec<Record>,
        ready: &mut Ready,
    ) -> Result<()> {
        let needs_views = matches!(
            effect,
            Effect::Policy(..)
                | Effect::OpenSink { .. }
                | Effect::RedirectSink(..)
                | Effect::ResumeSink(_)
        );
        if needs_views {
            self.environment.check_full_mode()?;
        }
        match effect {
            Effect::NewTable { id, partitions, marks, .. } => {
                let intake = Intake { marks: std::mem::take(marks), ..Intake::default() };
                records.push(Record::Table { id: *id, intake, is_whole: true });
                records.extend(
                    partitions.take().map(|partitions| Record::Partitions(*id, partitions)),
                );
            }
            Effect::Widen { id, rows, changed_at } => {
                if self.now.changed_at.get(id) != changed_at.as_ref() {
                    return Err(stale());
                }
                let table = self.tables.get(*id)?;
                let added = &ready.entries[id].plain_columns()[table.rows.width()..];
                let widened = table.rows.widened(added, std::mem::take(rows))?;
                records.extend(table_records(*id, &widened, &table.intake)?);
                ready.tables.insert(*id, widened);
            }
            Effect::Reshape(reshaped) => reshaping::add_records(self, reshaped, records, ready)?,
            // It must be told before it is sent wider values. If nothing comes of that, it does no harm.
            Effect::WidenSink(id, prepared) => {
                if let Some((sink, prepared)) = self.outlets.sink(*id).zip(prepared.take()) {
                    sink.redirect(*prepared);
                }
            }
            Effect::Empty(ids) => {
                let mut refills = Vec::new();
                for &id in ids.iter() {
                    if self.now.check_whole(id).is_err() {
                        self.subscriptions.forget_idle(id);
                    }
                    if self.is_followed(id) {
                        self.now.check_whole(id)?;
                    }
                    refills.push(self.tables.get(id)?.emptied(id)?);
                }
                add_refills(self, refills, records, ready)?;
            }
            Effect::Partitions(id, edit) => {
                let title = self.now.catalog.get(*id)?.title();
                let outcome = partitions::edit(*id, self.tables.get(*id)?, edit);
                match outcome.map_err(|error| error.at(title))? {
                    partitions::Outcome::Set(partitions) => {
                        records.push(Record::Partitions(*id, partitions))
                    }
                    partitions::Outcome::Remove(removal) => {
                        records.push(
                            self.next_epoch(Input { removals: vec![removal], ..Input::default() }),
                        );
                    }
                }
            }
            Effect::Policy(id, order) => {
                self.now.check_whole(*id)?;
                let old = self.now.policy(*id).expect("it is a view").clone();
                records.push(Record::FormerPolicy(*id, Box::new(old)));
                let refreshes = Vec::from_iter(order.take().map(|order| (*id, order)));
                records.push(self.next_epoch(Input { refreshes, ..Input::default() }));
            }
            Effect::OpenSink { id, is_null, key } => {
                self.now
                    .check_followable(ready.entries[id].sink().expect("it is a sink").relation)?;
                records.push(Record::OpenSink {
                    id: *id,
                    identity: rand::random(),
                    is_null: *is_null,
                    key: key.take(),
                });
            }
            Effect::ResumeSink(id) => {
                self.now.catalog.get(*id)?;
                if self.now.held_sinks.contains(&*id) {
                    records.push(Record::Home {
                        path: self.journal.home.clone().unwrap_or_default(),
                        held_sinks: self.now.held_sinks.without(&*id).into_iter().collect(),
                    });
                }
            }
            Effect::ClearRejected(id) => {
                self.tables.get(*id)?;
                records.push(Record::ClearRejected(*id));
            }
            Effect::Lake(..) | Effect::StartSink(..) | Effect::RedirectSink(..) => {}
        }
        Ok(())
    }

    /// Does the part of an effect that a recovery does in its own way, once all the records are read.
    pub(super) fn set_going(&mut self, effect: Effect) -> Result<()> {
        match effect {
            Effect::NewTable { id, feed, .. } => {
                self.tables.get(id)?.feed = feed;
                self.tables.show(id, &mut self.now);
            }
            Effect::Lake(id, lake) => {
                let table = Arc::make_mut(&mut self.now.lakes[&id]);
                table.lake = lake.into();
                table.kept.matched = None;
                table.follower.wake();
            }
            Effect::StartSink(id, prepared) => {
                let setting = self.sink_setting();
                if let Some(sink) = self.outlets.sink(id) {
                    sink.start(*prepared, setting, true)?;
                }
            }
            Effect::RedirectSink(id, prepared) => {
                if let Some(sink) = self.outlets.sink(id) {
                    sink.redirect(*prepared);
                }
            }
            Effect::ResumeSink(id) => {
                if let Some(sink) = self.outlets.sink(id) {
                    sink.resume();
                }
            }
            _ => {}
        }
        Ok(())
    }
}
