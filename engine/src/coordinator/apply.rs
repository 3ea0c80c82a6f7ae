//! What each record does. The same code runs for a change that has just been logged and in a
//! recovery, so the two cannot come to differ.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use viewmill_catalog::access::Change;
use viewmill_catalog::{Body, Catalog, Entry};
use viewmill_change::{ChangeBatch, Code, Epoch, RelationId, Result};
use viewmill_dataflow::{Outputs, Saved, ViewState};
use viewmill_sinks::Sink;
use viewmill_spill::{Memory, consolidate_within};
use viewmill_store::Table;

use super::hidden::{Applied, HiddenWrites};
use super::restoring::{Restoring, load_view, out_of_place, restore};
use super::tables::retracted_bytes;
use super::{Coordinator, indexing, watermarks};
use crate::interrupt::Login;
use crate::journal::{Input, Record, Swap, defined_entry};
use crate::lake_state::{FileChanges, LakeState, spread};
use crate::outlet::{Outlet, SavedOutlet};
use crate::refresh::Refresher;

/// What has been made already of a group's records, so that it need not be made from them. In a
/// recovery there is nothing.
#[derive(Default)]
pub(super) struct Ready {
    pub entries: BTreeMap<RelationId, Entry>,
    pub tables: BTreeMap<RelationId, Table>,
    /// The staged dataflow that has been built for each view.
    pub built: BTreeMap<RelationId, RelationId>,
    /// The differences of the tables that are reshaped, until they are put in a record.
    pub outward: Outputs,
    /// A table has had its columns changed, so no index may be made for the views that are yet to be swapped.
    has_reshaped: bool,
    /// The tables that were ready, and so have their rows.
    filled: BTreeSet<RelationId>,
    pub restoring: Restoring,
    /// The sinks that the group has dropped, each with its title.
    pub dropped_sinks: Vec<(String, Sink)>,
}

impl Coordinator {
    pub(super) fn apply(&mut self, record: Record, ready: &mut Ready) -> Result<()> {
        match record {
            Record::Epoch { epoch, now_micros, input } => {
                let time = self.play(epoch, now_micros, input, Applied::default())?;
                self.environment.counters.end_epoch(time);
            }
            Record::Reserve { write, relations } => self.hidden.reserve(write, relations),
            Record::Part { write, table, records } => {
                let write = self.hidden.all.get_mut(&write).ok_or_else(out_of_place)?;
                write.parts.push_back((table, self.environment.memory.keep(records)));
            }
            Record::Release(write) => drop(self.hidden.release(write)),
            Record::Finish { write, epoch, now_micros } => {
                let write = self.hidden.release(write).ok_or_else(out_of_place)?;
                let time = self.finish_write(write, epoch, now_micros)?;
                self.environment.counters.end_epoch(time);
            }
            Record::Swap { epoch, now_micros, views, outward, followers } => {
                self.now.now_micros = now_micros;
                let input =
                    Input { outward, ..self.swap(self.now.epoch + 1, views, followers, ready)? };
                self.play(epoch, now_micros, input, Applied::default())?;
            }
            Record::Clock { epoch, now_micros, last_id } => {
                self.now.epoch = epoch;
                self.now.now_micros = now_micros;
                self.environment.pass_id(last_id);
            }
            Record::Runs(runs) => {
                self.journal.runs = runs.into();
                self.hidden = HiddenWrites::default();
                self.unforeseen.begin_full_run();
            }
            Record::SafeRuns(runs) => {
                self.journal.runs = runs.into();
                self.hidden = HiddenWrites::default();
                self.unforeseen.is_in_safe_run = true;
            }
            Record::Script { statements, is_whole } => {
                if is_whole {
                    self.journal.script.clear();
                }
                self.journal.script.extend(statements);
            }
            Record::Names(names) => self.catalog_mut().set_names(names),
            Record::Access(change) => self.change_access(*change),
            Record::Definition { id, .. } => {
                let entry = ready
                    .entries
                    .remove(&id)
                    .unwrap_or_else(|| defined_entry(record, &self.now.catalog));
                ready.has_reshaped |= self.now.catalog.entries.get(&id).is_some_and(|old| {
                    old.table().is_some()
                        && !entry.plain_columns().starts_with(&old.plain_columns())
                });
                self.define(id, entry)?;
            }
            Record::Removal(id) => self.remove(id, ready)?,
            Record::Table { id, intake, is_whole } => {
                let rows = match ready.tables.remove(&id) {
                    Some(rows) => {
                        ready.filled.insert(id);
                        rows
                    }
                    None => {
                        empty_table(self.now.catalog.get(id)?, is_whole, &self.environment.memory)?
                    }
                };
                self.journal.folder.waste(self.tables.get(id)?.rows.size().all_bytes());
                self.tables.put(id, self.now.catalog.get(id)?, rows, intake);
                watermarks::settle(self, id)?;
                self.tables.get(id)?.keep_rejected(&self.journal.folder);
                self.tables.show(id, &mut self.now);
                self.break_history(id);
            }
            Record::Rows(id, _) if ready.filled.contains(&id) => {}
            Record::Rows(id, rows) => {
                self.tables.get(id)?.rows.apply(rows)?;
                watermarks::settle(self, id)?;
                self.tables.show(id, &mut self.now);
            }
            Record::Intake(id, intake) => {
                self.tables.get(id)?.intake.absorb(intake);
                self.tables.get(id)?.keep_rejected(&self.journal.folder);
                self.tables.show(id, &mut self.now);
            }
            Record::Rejected(id, part) => {
                self.tables.get(id)?.rejected.add_part(part, self.journal.folder.path.as_deref())
            }
            Record::ClearRejected(id) => {
                self.tables.get(id)?.clear_rejected(&self.journal.folder);
                self.tables.show(id, &mut self.now);
            }
            Record::Home { path, held_sinks } => {
                self.journal.home = Some(path);
                self.now.held_sinks = held_sinks.into_iter().collect();
                // This is a checkpoint's last record.
                indexing::restore(self)?;
            }
            Record::Partitions(id, partitions) => {
                self.tables.set_partitions(id, *partitions)?;
                self.tables.show(id, &mut self.now);
            }
            Record::Files(id, files) => drop(self.keep_files(id, files)?),
            Record::Indexed(places) => ready.restoring.runs.indexed = places,
            Record::Kept(owner, runs) => restore(self, owner, runs, &mut ready.restoring)?,
            Record::Operator(_) if self.environment.options.is_safe_mode => {}
            Record::Operator(saved) => ready
                .restoring
                .operators
                .push(Saved { rows: self.environment.memory.keep(saved.rows), ..saved }),
            Record::View(id, ..)
            | Record::Agenda(id, _)
            | Record::Gate(id, _)
            | Record::Suspended { id, .. }
            | Record::FormerPolicy(id, _)
                if self.views.skips(id) =>
            {
                drop(ready.restoring.take_view());
            }
            Record::View(id, errors, rows) => {
                let (operators, runs) = ready.restoring.take_view();
                load_view(self, id, ViewState { operators, errors, rows }, runs)?;
            }
            Record::Agenda(id, agenda) => {
                self.now.policy(id).ok_or_else(out_of_place)?;
                self.views.refreshers.insert(id, Refresher { gate: None, agenda: *agenda });
                self.views.show(id, &mut self.now);
            }
            Record::Gate(id, saved) => {
                self.views.load_gate(id, saved, &self.now).ok_or_else(out_of_place)??;
                self.views.show(id, &mut self.now);
            }
            Record::Suspended { id, suspension, .. } => self.suspend(id, *suspension)?,
            Record::FormerPolicy(id, old) => {
                if let Err(cause) = self.views.follow_policy(id, &old, &self.now) {
                    self.fail(id, cause, None, None)?;
                }
                self.views.show(id, &mut self.now);
                self.copies.remove(id, &mut self.now);
            }
            Record::Sink { .. }
            | Record::OpenSink { .. }
            | Record::Backlog(..)
            | Record::Delivered(..)
                if self.environment.options.is_safe_mode => {}
            Record::Sink { id, identity, is_null, outlet } => {
                let outlet = self.sink_outlet(id, identity, is_null, outlet)?;
                self.outlets.add(outlet, None, &mut self.now);
            }
            Record::OpenSink { id, identity, is_null, key } => {
                self.open_sink(id, identity, is_null, key)?
            }
            Record::Backlog(id, waiting) => {
                let sink = self.outlets.sink(id).ok_or_else(out_of_place)?;
                for (epoch, changes) in waiting.load()? {
                    sink.send(epoch, changes);
                }
            }
            Record::Delivered(id, epoch) => {
                self.outlets.sink(id).ok_or_else(out_of_place)?.restore(epoch)
            }
        }
        Ok(())
    }

    pub(super) fn catalog_mut(&mut self) -> &mut Catalog {
        Arc::make_mut(&mut self.now.catalog)
    }

    /// A user's login ends with the password that it was made with.
    fn change_access(&mut self, change: Change) {
        if let Change::Principal(id, new) = &change {
            let before =
                self.now.catalog.access.principals.get(id).and_then(|old| old.verifier.as_ref());
            let after = new.as_ref().and_then(|new| new.verifier.as_ref());
            if before != after {
                let logins = Arc::make_mut(&mut self.now.logins);
                if let Some(login) = logins.remove(id) {
                    login.end(match new {
                        Some(_) => "this user's password has changed; log in again",
                        None => "this user has been dropped",
                    });
                }
                if after.is_some() || id.is_admin() {
                    logins.insert(*id, Login::new(*id));
                }
            }
        }
        self.now.access_changes += 1;
        self.catalog_mut().change_access(change);
    }

    /// Adds or replaces a definition. What is there already keeps its rows.
    fn define(&mut self, id: RelationId, entry: Entry) -> Result<()> {
        self.environment.pass_id(id);
        match &entry.body {
            Body::Table(_) if !self.tables.all.contains_key(&id) => {
                self.tables.put(
                    id,
                    &entry,
                    empty_table(&entry, true, &self.environment.memory)?,
                    Default::default(),
                );
                self.tables.show(id, &mut self.now);
            }
            Body::Table(_) => {
                self.tables.get(id)?.feed.iter().for_each(|feed| feed.tally.rename(&entry.name))
            }
            Body::Sink(sink) => self.outlets.widen(id, &sink.columns)?,
            Body::Lake(_) if !self.now.lakes.contains_key(&id) => {
                self.now.lakes.insert(id, Arc::new(LakeState::unopened()?));
            }
            Body::Lake(_)
                if !entry
                    .plain_columns()
                    .starts_with(&self.now.catalog.get(id)?.plain_columns()) =>
            {
                Arc::make_mut(&mut self.now.lakes[&id]).kept.widen(&entry.plain_columns())?;
            }
            _ => {}
        }
        let is_materialized = entry.materialized().is_some();
        self.catalog_mut().put(id, entry);
        if is_materialized {
            self.views.show(id, &mut self.now);
        }
        Ok(())
    }

    fn remove(&mut self, id: RelationId, ready: &mut Ready) -> Result<()> {
        let entry = self.now.catalog.entries.get(&id).cloned().ok_or_else(out_of_place)?;
        if let Some(sink) = self.outlets.take_sink(id).filter(|_| self.now.sequence > 0) {
            match self.now.check_sink(id) {
                Ok(()) => ready.dropped_sinks.push((entry.title(), sink)),
                // One that is failing is not waited for.
                Err(error) => {
                    let error = error.at(entry.title());
                    self.environment
                        .counters
                        .warn(format!("dropped with changes undelivered: {error}"));
                }
            }
        }
        let dropped = Code::UndefinedRelation.error(format!("{} was dropped", entry.title()));
        self.subscriptions.end_those_of(id, |_| Some(dropped.clone()));
        self.break_history(id);
        let mut freed = self.tables.remove(id).map_or(0, |table| table.rows.size().all_bytes());
        if let Some(table) = self.now.lakes.remove(&id) {
            freed += table.kept.size().all_bytes();
            table.follower.wake();
        }
        if entry.materialized().is_some() {
            freed += self.state_bytes(id);
            self.views.refreshers.remove(&id);
            self.views.suspended.remove(&id);
            self.views.disconnect(id)?;
        }
        self.journal.folder.waste(freed);
        self.views.dataflow.watermarks.remove(&id);
        let now = &mut self.now;
        now.tables.remove(&id);
        now.views.remove(&id);
        now.sinks.remove(&id);
        now.held_sinks.remove(&id);
        now.irregular.remove(&id);
        now.changed_at.remove(&id);
        self.catalog_mut().remove(id);
        Ok(())
    }

    /// About what a checkpoint holds of a view.
    fn state_bytes(&mut self, id: RelationId) -> usize {
        if !self.journal.folder.is_durable() || !self.views.is_running(id) {
            return 0;
        }
        self.views.gate(id).map_or(0, |gate| gate.size().all_bytes())
            + self.views.size(id).all_bytes()
    }

    /// The relation's next changes will not follow from its earlier ones, so all that adds them up lets go.
    pub(super) fn break_history(&mut self, id: RelationId) {
        self.copies.remove(id, &mut self.now);
        self.pins.lose(id);
        // The difference that a rebuild makes has only the columns of the queries that there are.
        self.subscriptions.raise_floor(&self.now);
        // Only lost workers make it fail, and that ends the coordinator.
        let _ = indexing::retire(self, id);
        for job in &mut self.jobs {
            job.is_stale |= job.builds.iter().any(|build| build.reads(id));
        }
    }

    /// Changes what a lake table keeps for its views, and returns the changes that this makes to its rows.
    pub(super) fn keep_files(
        &mut self,
        id: RelationId,
        files: FileChanges,
    ) -> Result<Vec<ChangeBatch>> {
        let table = Arc::make_mut(self.now.lakes.get_mut(&id).ok_or_else(out_of_place)?);
        if files.cover.is_none() {
            self.journal.folder.waste(table.kept.size().all_bytes());
            *table.follower.trouble.lock() = None;
        }
        let changes = table.kept.apply(files);
        self.journal.folder.waste(retracted_bytes(&changes));
        Ok(changes)
    }

    fn sink_outlet(
        &self,
        id: RelationId,
        identity: u64,
        is_null: bool,
        saved: SavedOutlet,
    ) -> Result<Outlet> {
        let definition = self.now.catalog.get(id)?.sink().ok_or_else(out_of_place)?;
        let sink = Sink::new(identity, is_null, self.sink_setting());
        Outlet::new(id, definition.relation, &definition.columns, saved, sink)
    }

    fn open_sink(
        &mut self,
        id: RelationId,
        identity: u64,
        is_null: bool,
        key: Option<Vec<usize>>,
    ) -> Result<()> {
        let relation = self.now.catalog.get(id)?.sink().ok_or_else(out_of_place)?.relation;
        let entry = self.now.catalog.get(relation)?;
        let columns = entry.layout(&entry.column_names())?;
        let rows = match self.rows(relation, &columns) {
            Ok(rows) => rows,
            Err(cause) if self.now.views.contains_key(&relation) => {
                // The sink has been given nothing, whatever others have.
                self.fail(relation, cause, None, None)?;
                Vec::new()
            }
            Err(error) => return Err(error),
        };
        let outlet = self.sink_outlet(id, identity, is_null, SavedOutlet::fresh(columns, key))?;
        self.outlets.add(outlet, Some(rows), &mut self.now);
        Ok(())
    }

    /// Has new dataflows take the places of `views`, and returns the differences for their readers.
    /// Each has the rows that follow from its inputs' old ones, and takes their differences in that epoch.
    /// The `followers` among them are computed from the new ones.
    fn swap(
        &mut self,
        epoch: Epoch,
        views: Vec<(RelationId, Swap)>,
        followers: Vec<RelationId>,
        ready: &mut Ready,
    ) -> Result<Input> {
        let failed = self.meet_foreseen(epoch)?;
        let may_index = !std::mem::take(&mut ready.has_reshaped);
        let mut built = Vec::new();
        for (id, swap) in views {
            if !failed.contains(&id) && !self.views.skips(id) {
                let staged = match ready.built.remove(&id) {
                    None if followers.contains(&id) => None,
                    staged => Some(staged.map_or_else(|| self.compute(id, may_index), Ok)),
                };
                built.push((id, swap, staged));
            }
        }
        built.sort_by_key(|(id, ..)| followers.iter().position(|other| other == id));
        let mut input = Input { followers, ..Input::default() };
        for (id, swap, staged) in built {
            // An index that began now would have the new rows, and then get the differences too.
            let staged = staged.unwrap_or_else(|| self.compute(id, false));
            match staged.and_then(|staged| self.take_place(id, swap, staged, &input.followers)) {
                Ok(difference) if swap == Swap::Replaced => {
                    drop(input.shown.insert(id, difference))
                }
                // Even an empty one would count as a cause for a refresh.
                Ok(difference) if difference.is_empty() => {}
                Ok(difference) => drop(input.changes.insert(id, difference)),
                Err(cause) => {
                    let rows = match swap {
                        Swap::Fresh => Some(Vec::new()),
                        _ if self.needs_rows(id) => self.views.own_rows(id).ok(),
                        _ => None,
                    };
                    self.fail(id, cause, rows, Some(epoch))?;
                }
            }
            self.now.changed_at.insert(id, epoch);
            self.break_history(id);
        }
        Ok(input)
    }

    /// Gives `id` to the `staged` dataflow. Returns new minus old, in the columns that are used.
    fn take_place(
        &mut self,
        id: RelationId,
        swap: Swap,
        staged: RelationId,
        followers: &[RelationId],
    ) -> Result<Vec<ChangeBatch>> {
        let catalog = self.now.catalog.clone();
        let view = catalog.get(id)?.materialized().ok_or_else(out_of_place)?;
        let width = view.layout.len();
        let keeps_gate = swap == Swap::Rebuilt && view.policy.has_gate;
        let used = match swap {
            Swap::Fresh => None,
            _ if keeps_gate => Some(Vec::from_iter(0..width)),
            _ => self.used_by_others(id, followers),
        };
        let projected = |rows: &[ChangeBatch], used: &[usize]| {
            Vec::from_iter(rows.iter().map(|rows| rows.project(used)))
        };
        // All that can fail comes first.
        let before = match &used {
            None => Ok(Vec::new()),
            Some(used) if keeps_gate => self.views.own_rows(id).map(|rows| projected(&rows, used)),
            Some(used) => self.rows(id, used),
        };
        // A column that a sink has may have been widened.
        let types =
            Vec::from_iter(used.iter().flatten().map(|at| view.layout[*at].data_type.clone()));
        let before = before.and_then(|rows| {
            rows.iter().map(|rows| rows.converted(&types)).collect::<Result<Vec<_>>>()
        });
        let needs_rows = used.is_some() || view.policy.has_gate;
        let after = if needs_rows { self.views.dataflow.read(staged) } else { Ok(Vec::new()) };
        let (before, after) = match (before, after) {
            (Ok(before), Ok(after)) => (before, after),
            (Err(cause), _) | (_, Err(cause)) => {
                return self.views.dataflow.remove(staged).and(Err(cause));
            }
        };
        let freed = if swap == Swap::Fresh { 0 } else { self.state_bytes(id) };
        self.views.dataflow.replace(staged, id)?;
        self.views.connect(id, &catalog);
        // The log does not have the new state, so each recovery builds it again until a checkpoint does.
        let built = self.state_bytes(id);
        self.journal.folder.waste(freed + built);
        self.views.show(id, &mut self.now);
        if !keeps_gate {
            self.views.open_gate(id, &after, false, &self.now)?;
            self.views.show(id, &mut self.now);
        }
        let Some(used) = used else { return Ok(Vec::new()) };
        let after = if view.policy.has_gate && !keeps_gate {
            self.rows(id, &used)?
        } else {
            projected(&after, &used)
        };
        let changes = Vec::from_iter(before.iter().map(ChangeBatch::negated).chain(after));
        Ok(consolidate_within(&changes, &self.environment.memory)?
            .iter()
            .map(|batch| spread(batch, &used, width))
            .collect())
    }

    /// The columns of a view that outlets and views other than `followers` read, unless there are no such readers.
    fn used_by_others(&self, id: RelationId, followers: &[RelationId]) -> Option<Vec<usize>> {
        let others =
            self.now.catalog.entries.iter().filter(|(other, _)| !followers.contains(other));
        let views = others.filter_map(|(_, entry)| entry.materialized());
        let views =
            views.filter(|view| view.inputs.contains(&id)).map(|view| view.used_columns(id));
        let sinks = self.outlets.of(id).map(|outlet| outlet.columns.clone());
        let users = Vec::from_iter(views.chain(sinks).chain(self.subscriptions.columns_of(id)));
        (!users.is_empty()).then(|| BTreeSet::from_iter(users.concat()).into_iter().collect())
    }
}

fn empty_table(entry: &Entry, is_whole: bool, memory: &Memory) -> Result<Table> {
    let table = entry.stored_table()?;
    let mut rows =
        Table::new(&entry.plain_columns(), &table.key, table.envelope, table.retains, memory)?;
    if !is_whole {
        rows.forget();
    }
    Ok(rows)
}
