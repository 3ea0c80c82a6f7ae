//! The engine's handle on the workers, and the sums of what they report about each view.
//!
//! A view that fails in a round fails alone, and is removed. By then its readers may have taken part
//! of its changes, from the workers on which it had not failed. A *follow-up* gives them the
//! opposite of that part, and so leaves them as if the view had not changed. More views may fail in
//! a follow-up, and then there is another.

mod dealing;
mod saving;
mod sharing;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use viewmill_change::event_time::Watermarks;
use viewmill_change::{
    ChangeBatch, Epoch, Error, ErrorCounts, RelationId, Result, StateSize, as_key, consolidate,
};
use viewmill_plan::{GroupPart, Plan};
use viewmill_spill::Memory;

use self::dealing::{Dealer, Uses};
pub use self::saving::{Loader, ViewChanges, ViewState};
pub use self::sharing::Holder;
use crate::cluster::Cluster;
use crate::command::{Command, Reply, Report, Task, Work};
use crate::meter::Watch;
use crate::pool::Pool;
use crate::shapes::JoinSide;
use crate::timers::OperatorTimes;
use crate::view::unknown_view;
use crate::{Transport, exchange, worker};

/// The workers may keep this much of a round until the next, which spares a small round a command.
const MAX_KEPT_BYTES: usize = 4 << 20;

/// The changes of one round, by relation.
pub type Outputs = BTreeMap<RelationId, Vec<ChangeBatch>>;

/// Some changes, and the views to take them through.
pub struct Round {
    /// The time that `now()` stands for. It never goes back.
    pub now_micros: i64,
    pub inputs: Outputs,
    /// After these inputs, the views have had every row that is before the dataflow's watermarks.
    pub is_caught_up: bool,
    /// The views to run, each after those that it reads. One that does not exist is passed over.
    pub views: Vec<RelationId>,
    /// The views whose changes are returned.
    pub watched: Vec<RelationId>,
}

/// What came of a round.
#[derive(Debug, Default)]
pub struct Finished {
    /// The changes of the watched views that did not fail.
    pub changes: Outputs,
    pub failures: Vec<Failure>,
}

/// A view that could not go on. It has been removed, and the round has not reached its readers.
#[derive(Debug)]
pub struct Failure {
    pub view: RelationId,
    pub cause: Error,
    /// The view's rows before the round, if they were asked for and can be trusted. They cannot if
    /// the operator that holds them failed half way; a refusal by the [`Watch`] never does that.
    pub rows: Option<Vec<ChangeBatch>>,
}

/// The running workers.
pub struct Dataflow {
    pool: Pool,
    /// New views keep their operators' input for [`Self::save_changes`].
    pub has_trails: bool,
    /// The present watermarks. None ever goes back.
    pub watermarks: Watermarks,
    /// The views whose state has yet to be loaded, or why it could not be.
    unloaded: HashMap<RelationId, Result<Loader>>,
    views: HashMap<RelationId, Summary>,
    /// A view's cost is kept after it fails, until it is removed.
    costs: HashMap<RelationId, Cost>,
    deadlines: HashMap<RelationId, i64>,
    /// How many rounds and follow-ups have been run.
    epoch: Epoch,
    dealer: Dealer,
}

/// What is known of a view without asking the workers.
struct Summary {
    inputs: Uses,
    /// The rows that make its own operators fail.
    errors: ErrorCounts,
    rows: i64,
    sides: Vec<(JoinSide, Holder)>,
    /// It has been given saved state, from which its recursions have yet to work theirs out.
    needs_refill: bool,
}

#[derive(Default)]
struct Cost {
    emitted: u64,
    cpu: Duration,
}

impl Dataflow {
    /// Starts the workers.
    pub fn start(transport: Transport, watch: Watch, memory: Memory) -> Result<Self> {
        let network = transport.try_build().map_err(worker::not_started)?;
        Pool::start(network, 1, Arc::default(), watch, memory).map(Self::on)
    }

    /// As [`Self::start`], in the first process of a cluster. It waits for the others.
    pub fn lead(cluster: &Cluster, workers: usize, watch: Watch, memory: Memory) -> Result<Self> {
        let is_closing = Arc::default();
        let network = cluster.connect(workers, &is_closing)?;
        Pool::start(network, cluster.peers.len(), is_closing, watch, memory).map(Self::on)
    }

    fn on(pool: Pool) -> Self {
        Self {
            pool,
            has_trails: false,
            watermarks: Watermarks::new(),
            unloaded: HashMap::new(),
            views: HashMap::new(),
            costs: HashMap::new(),
            deadlines: HashMap::new(),
            epoch: 0,
            dealer: Dealer::default(),
        }
    }

    /// Ends the workers, and so a cluster's other processes.
    pub fn stop(&mut self) {
        self.pool.stop();
    }

    /// Why the workers are lost, if they are. Until then, a call that fails leaves them running.
    pub fn failure(&self) -> Option<&Error> {
        self.pool.failure()
    }

    /// Adds a view. A new one has no rows until its first round; one with `state` emits nothing
    /// for what it loads.
    pub fn create(
        &mut self,
        view: RelationId,
        plan: &Plan,
        state: Option<ViewState>,
    ) -> Result<()> {
        let inputs = Uses::of(plan);
        let sides = JoinSide::all(plan).into_iter().map(|side| (side, Holder::Join)).collect();
        let is_loaded = state.is_some();
        let needs_refill = is_loaded && plan.is_recursive();
        let mut summary =
            Summary { inputs, errors: ErrorCounts::default(), rows: 0, sides, needs_refill };
        let mut saved = Vec::new();
        if let Some(ViewState { operators, errors, rows }) = state {
            saved = operators;
            summary.errors = errors;
            summary.rows = rows;
        }
        // State that comes by value is in no checkpoint's runs, so no trail can follow on from it.
        let has_trails = self.has_trails && saved.is_empty();
        let create = |_| Command::Create { view, plan: plan.clone(), is_loaded, has_trails };
        let created = self.pool.ask_all(create);
        if let Err(error) = created.and_then(|_| self.load(view, saved.into_iter().map(Ok))) {
            self.dismantle(view)?;
            return Err(error);
        }
        self.views.insert(view, summary);
        Ok(())
    }

    /// Has each worker move state to disk, if its process's memory is pressed.
    pub fn relieve(&mut self) -> Result<()> {
        self.pool.ask_all(|_| Command::Relieve).map(drop)
    }

    /// Drops a view, if it exists.
    pub fn remove(&mut self, view: RelationId) -> Result<()> {
        self.costs.remove(&view);
        self.dismantle(view)
    }

    fn dismantle(&mut self, view: RelationId) -> Result<()> {
        self.views.remove(&view);
        self.unloaded.remove(&view);
        self.deadlines.remove(&view);
        self.pool.ask_all(|_| Command::Drop(view)).map(drop)
    }

    /// Drops `old` if it exists, and gives its id to `new`. Their costs are added up.
    pub fn replace(&mut self, new: RelationId, old: RelationId) -> Result<()> {
        let summary = self.views.remove(&new).ok_or_else(|| unknown_view(new))?;
        self.views.insert(old, summary);
        self.unloaded.remove(&old);
        self.deadlines.remove(&old);
        if let Some(deadline) = self.deadlines.remove(&new) {
            self.deadlines.insert(old, deadline);
        }
        let added = self.costs.remove(&new).unwrap_or_default();
        let cost = self.costs.entry(old).or_default();
        cost.emitted += added.emitted;
        cost.cpu += added.cpu;
        self.pool.ask_all(|_| Command::Rename(new, old)).map(drop)
    }

    /// The next time at which each view will change with no input, if there is one.
    pub fn deadlines(&self) -> impl Iterator<Item = (RelationId, i64)> {
        self.deadlines.iter().map(|(view, deadline)| (*view, *deadline))
    }

    /// Runs a round to its end. A view that fails in it is among the result's failures, with its
    /// rows if it `needs_rows`. The call itself fails only if the workers are lost.
    pub fn run(
        &mut self,
        round: Round,
        needs_rows: &dyn Fn(RelationId) -> bool,
    ) -> Result<Finished> {
        self.failure().cloned().map_or(Ok(()), Err)?;
        let Round { now_micros, inputs, is_caught_up, views, watched } = round;
        let watermarks = if is_caught_up { self.watermarks.clone() } else { Watermarks::new() };
        let watched: HashSet<RelationId> = watched.into_iter().collect();
        let mut all = Vec::new();
        let mut reports: HashMap<RelationId, Report> = HashMap::new();
        let mut finished = Finished::default();
        for view in views {
            if let Err(cause) = self.wake(view) {
                self.dismantle(view)?;
                finished.failures.push(Failure { view, cause, rows: None });
            } else if self.views.contains_key(&view)
                && reports.insert(view, Report::default()).is_none()
            {
                all.push(Task { view, is_watched: watched.contains(&view) });
            }
        }

        let uses = all.iter().map(|task| &self.views[&task.view].inputs);
        let mut shares = self.dealer.deal(inputs, uses, &self.pool);
        let mut tasks = all.clone();
        let mut undone = Vec::new();
        let mut kept_bytes = 0;
        let mut followed_up = HashSet::new();
        while !tasks.is_empty() {
            self.epoch += 1;
            let epoch = self.epoch;
            let replies = self.pool.ask_all(|worker| {
                let inputs = std::mem::take(&mut shares[worker]);
                let views = tasks.clone();
                let watermarks = watermarks.clone();
                Command::Run(Work {
                    epoch,
                    now_micros,
                    watermarks,
                    inputs,
                    undone: undone.clone(),
                    views,
                })
            })?;
            kept_bytes += replies.iter().map(|reply| reply.kept_bytes).sum::<usize>();
            gather(replies, &tasks, &mut reports, &mut finished.changes);

            undone.clear();
            for &Task { view, .. } in &tasks {
                let report = &reports[&view];
                let Some(cause) = report.failure.clone() else { continue };
                let rows = if needs_rows(view) { self.recall(view)? } else { None };
                self.dismantle(view)?;
                finished.changes.remove(&view);
                finished.failures.push(Failure { view, cause, rows });
                if report.emitted > 0 {
                    undone.push(view);
                }
            }
            tasks = self.readers(&undone, &all);
            followed_up.extend(tasks.iter().map(|task| task.view));
        }

        if kept_bytes > MAX_KEPT_BYTES {
            self.pool.ask_all(|_| Command::Forget)?;
        }
        for view in followed_up {
            cancel_out(view, &mut finished.changes);
        }
        for (view, report) in reports {
            self.record(view, report);
        }
        Ok(finished)
    }

    /// The rows that a failed view had before the round, if every worker can still tell.
    fn recall(&mut self, view: RelationId) -> Result<Option<Vec<ChangeBatch>>> {
        match self.pool.ask_all(|_| Command::Recall(view)) {
            Ok(replies) => Ok(Some(rows_of(replies))),
            Err(_) => self.failure().cloned().map_or(Ok(None), Err),
        }
    }

    /// Those of `tasks` that have not failed and that read one of `views`, directly or not.
    fn readers(&self, views: &[RelationId], tasks: &[Task]) -> Vec<Task> {
        let mut readers = Vec::new();
        if views.is_empty() {
            return readers;
        }
        let mut changed: HashSet<RelationId> = views.iter().copied().collect();
        for &task in tasks {
            if let Some(summary) = self.views.get(&task.view)
                && summary.inputs.relations().any(|input| changed.contains(input))
            {
                changed.insert(task.view);
                readers.push(task);
            }
        }
        readers
    }

    /// Takes in all that the workers reported of a view in one round.
    fn record(&mut self, view: RelationId, report: Report) {
        let cost = self.costs.entry(view).or_default();
        cost.cpu += report.cpu;
        let Some(summary) = self.views.get_mut(&view) else {
            return;
        };
        cost.emitted += report.emitted;
        summary.rows = summary.rows.wrapping_add(report.growth);
        summary.errors.settle(report.errors);
        match report.deadline {
            Some(deadline) => self.deadlines.insert(view, deadline),
            None => self.deadlines.remove(&view),
        };
    }

    /// Fails while a row makes one of the view's own operators fail. [`Error::row`] names one.
    pub fn check(&self, view: RelationId) -> Result<()> {
        self.views.get(&view).map_or(Ok(()), |summary| summary.errors.check())
    }

    /// The view's rows, each with its count. They are incomplete while [`Self::check`] fails.
    pub fn read(&mut self, view: RelationId) -> Result<Vec<ChangeBatch>> {
        self.look_up(view, None, None)
    }

    /// As [`Self::read`]. With `keys` of the aggregate or top-N that ends the view, only the workers
    /// that hold them are asked. With `parts`, those of the aggregate's groups are the columns.
    pub fn look_up(
        &mut self,
        view: RelationId,
        keys: Option<&[ArrayRef]>,
        parts: Option<&[GroupPart]>,
    ) -> Result<Vec<ChangeBatch>> {
        self.wake(view)?;
        let read = |keys| Command::Read(view, keys, parts.map(Vec::from), self.watermarks.clone());
        let Some(keys) = keys else {
            let commands = (0..self.pool.workers).map(|worker| (worker, read(None)));
            return self.pool.ask_for_rows(commands).map(rows_of);
        };
        let shares = Error::catch(|| {
            let rows = ChangeBatch::new(keys.iter().map(as_key).collect(), vec![1; keys[0].len()]);
            exchange::split(&rows, keys.len(), self.pool.workers)
        })?;
        let commands = shares.into_iter().map(|(worker, keys)| (worker, read(Some(keys))));
        self.pool.ask_for_rows(commands).map(rows_of)
    }

    /// How many rows the view has, counting each copy.
    pub fn rows(&self, view: RelationId) -> i64 {
        self.views.get(&view).map_or(0, |summary| summary.rows)
    }

    /// How many changes the view has made.
    pub fn emitted(&self, view: RelationId) -> u64 {
        self.costs.get(&view).map_or(0, |cost| cost.emitted)
    }

    /// The processor time that all the workers have spent on the view's rounds.
    pub fn cpu(&self, view: RelationId) -> Duration {
        self.costs.get(&view).map_or(Duration::ZERO, |cost| cost.cpu)
    }

    /// How long each of the view's operators has run on all workers.
    pub fn times(&mut self, view: RelationId) -> Result<OperatorTimes> {
        let mut times = OperatorTimes::default();
        for reply in self.pool.ask_all(|_| Command::Times(view))? {
            times.absorb(reply.times);
        }
        Ok(times)
    }

    /// What each of the view's operators with state holds on all workers: one for each distinct
    /// part of the plan, inputs first, and then one for the stored rows if they are kept apart.
    pub fn measure(&mut self, view: RelationId) -> Result<Vec<StateSize>> {
        let add = |totals: Vec<StateSize>, sizes| {
            totals.into_iter().zip(sizes).map(|(a, b)| a + b).collect()
        };
        let replies = self.pool.ask_all(|_| Command::Measure(view))?;
        Ok(replies.into_iter().map(|reply| reply.sizes).reduce(add).unwrap_or_default())
    }
}

/// Adds the workers' replies for `tasks` to the round's `reports` and `changes`.
fn gather(
    replies: Vec<Reply>,
    tasks: &[Task],
    reports: &mut HashMap<RelationId, Report>,
    changes: &mut Outputs,
) {
    // A follow-up's deadline takes the place of the one before.
    for task in tasks {
        reports.entry(task.view).or_default().deadline = None;
    }
    for reply in replies {
        for (view, batch) in reply.changes {
            changes.entry(view).or_default().push(batch);
        }
        for (view, report) in reply.reports {
            reports.entry(view).or_default().absorb(report);
        }
    }
}

/// Leaves out the changes of a view that a follow-up took back, so that no sink is sent them.
fn cancel_out(view: RelationId, changes: &mut Outputs) {
    let Some(batches) = changes.remove(&view) else {
        return;
    };
    // Rows that cannot be compared stay as they came, and still add up to the same.
    let remaining = Error::catch(|| consolidate(&batches)).unwrap_or(batches);
    if !remaining.is_empty() {
        changes.insert(view, remaining);
    }
}

fn rows_of(replies: Vec<Reply>) -> Vec<ChangeBatch> {
    replies.into_iter().flat_map(|reply| reply.changes).map(|(_, rows)| rows).collect()
}
