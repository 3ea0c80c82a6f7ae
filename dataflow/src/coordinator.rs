//! The engine's handle on the workers, and the sums of what they report about each view.
//!
//! A view that fails in a round fails alone, and is removed. By then its readers may have taken part
//! of its changes, from the workers on which it had not failed. A *follow-up* gives them the
//! opposite of that part, and so leaves them as if the view had not changed. More views may fail in
//! a follow-up, and then there is another.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};
use viewmill_change::{
    BATCH_ROWS, ChangeBatch, Code, Epoch, Error, ErrorCounts, RelationId, Result, StateSize,
    as_key, consolidate,
};
use viewmill_plan::{GroupPart, Plan};
use viewmill_spill::Memory;

use crate::cluster::Cluster;
use crate::command::{Command, PART_BYTES, Reply, Report, Saved, Survey, Task, Work};
use crate::meter::Watch;
use crate::pool::Pool;
use crate::shapes::{JoinSide, Shape};
use crate::view::unknown_view;
use crate::{Transport, exchange, worker};

/// The workers may keep this much of a round until the next, which spares a small round a command.
const MAX_KEPT_BYTES: usize = 4 << 20;
/// A batch is dealt out among the workers in shares of at least this many rows.
const MIN_SHARE_ROWS: usize = 1024;

/// The changes of one round, by relation.
pub type Outputs = BTreeMap<RelationId, Vec<ChangeBatch>>;

/// Some changes, and the views to take them through.
pub struct Round {
    /// The time that `now()` stands for. It never goes back.
    pub now_micros: i64,
    pub inputs: Outputs,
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

/// All that a view needs to go on from where it was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ViewState {
    pub operators: Vec<Saved>,
    pub errors: ErrorCounts,
    pub rows: i64,
}

/// What has become of a view's state since it was last saved.
pub struct ViewChanges {
    /// It has these operators' whole states, which take the place of all that was saved of them.
    pub renewed: Vec<usize>,
    pub state: ViewState,
    /// Some of the state is on disk, or has not been loaded.
    pub is_cold: bool,
}

/// The parts of a view's saved state, each of which is read when it is taken.
pub type Loader = Box<dyn Iterator<Item = Result<Saved>> + Send>;

/// The running workers.
pub struct Dataflow {
    pool: Pool,
    /// New views keep their operators' input for [`Self::save_changes`].
    pub has_trails: bool,
    /// The views whose state has yet to be loaded, or why it could not be.
    unloaded: HashMap<RelationId, Result<Loader>>,
    views: HashMap<RelationId, Summary>,
    /// A view's cost is kept after it fails, until it is removed.
    costs: HashMap<RelationId, Cost>,
    deadlines: HashMap<RelationId, i64>,
    /// How many rounds and follow-ups have been run.
    epoch: Epoch,
    next_worker: usize,
}

/// What is known of a view without asking the workers.
struct Summary {
    inputs: Vec<RelationId>,
    /// The rows that make its own operators fail.
    errors: ErrorCounts,
    rows: i64,
    sides: Vec<(JoinSide, Holder)>,
}

/// What has the rows of a side of a join.
#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Join,
    Index(RelationId),
    /// The view has been loaded without them, and must be given an index before it runs.
    Nothing,
}

impl Holder {
    pub fn index(self) -> Option<RelationId> {
        if let Self::Index(id) = self { Some(id) } else { None }
    }
}

#[derive(Default)]
struct Cost {
    emitted: u64,
    cpu: Duration,
}

/// One worker's share of a round's inputs.
type Share = Vec<(RelationId, ChangeBatch)>;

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
            unloaded: HashMap::new(),
            views: HashMap::new(),
            costs: HashMap::new(),
            deadlines: HashMap::new(),
            epoch: 0,
            next_worker: 0,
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
        let inputs = plan.scans().into_iter().map(|(relation, _)| relation).collect();
        let sides = JoinSide::all(plan).into_iter().map(|side| (side, Holder::Join)).collect();
        let mut summary = Summary { inputs, errors: ErrorCounts::default(), rows: 0, sides };
        let is_loaded = state.is_some();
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

    fn load(
        &mut self,
        view: RelationId,
        mut saved: impl Iterator<Item = Result<Saved>>,
    ) -> Result<()> {
        loop {
            let mut part = Vec::new();
            let mut bytes = 0;
            while bytes < PART_BYTES
                && let Some(next) = saved.next().transpose()?
            {
                bytes += next.rows.bytes();
                part.push(next);
            }
            if part.is_empty() {
                return Ok(());
            }
            let mut shares = Error::catch(|| place(part, self.pool.workers))?;
            self.pool.ask_all(|worker| Command::Load(view, std::mem::take(&mut shares[worker])))?;
        }
    }

    /// Gives a view that has just been created more state, which is loaded when it is first needed.
    pub fn load_later(&mut self, view: RelationId, saved: Loader) {
        self.unloaded.insert(view, Ok(saved));
    }

    pub fn is_loaded(&self, view: RelationId) -> bool {
        !self.unloaded.contains_key(&view)
    }

    /// Loads what [`Self::load_later`] was given. After a failure, the view fails whatever needs it.
    pub fn wake(&mut self, view: RelationId) -> Result<()> {
        let Some(saved) = self.unloaded.remove(&view) else { return Ok(()) };
        let outcome = saved.and_then(|saved| self.load(view, saved));
        outcome.inspect_err(|error| drop(self.unloaded.insert(view, Err(error.clone()))))
    }

    /// The sides of a view's joins that an index could stand for.
    pub fn sides(&self, view: RelationId) -> &[(JoinSide, Holder)] {
        self.views.get(&view).map_or(&[], |summary| &summary.sides)
    }

    /// Those of all views, in the order of the views' ids.
    pub fn all_sides(&self) -> Vec<(RelationId, &JoinSide, Holder)> {
        let mut all = Vec::new();
        for (view, summary) in &self.views {
            all.extend(summary.sides.iter().map(|(side, holder)| (*view, side, *holder)));
        }
        all.sort_by_key(|(view, ..)| *view);
        all
    }

    /// Notes that the view's saved state lacks the sides at `places`, which were in indexes.
    pub fn note_indexed(&mut self, view: RelationId, places: &[(usize, usize)]) -> Result<()> {
        let sides = &mut self.views.get_mut(&view).ok_or_else(|| unknown_view(view))?.sides;
        for place in places {
            let found = sides.iter_mut().find(|(side, _)| side.place == *place);
            found.ok_or_else(|| Code::Damaged.error("no index fits a join's side"))?.1 =
                Holder::Nothing;
        }
        Ok(())
    }

    /// Has the side at `place` read an `index` of a `shape` that covers it. Unless the view
    /// `is_new`, the two must have been given the same changes.
    pub fn attach(
        &mut self,
        view: RelationId,
        place: (usize, usize),
        (index, shape): (RelationId, &Shape),
        is_new: bool,
    ) -> Result<()> {
        let sides = &mut self.views.get_mut(&view).ok_or_else(|| unknown_view(view))?.sides;
        let found = sides.iter_mut().find(|(side, _)| side.place == place);
        let (side, holder) = found.expect("it is one of the view's sides");
        let had_rows = !is_new && *holder == Holder::Join;
        *holder = Holder::Index(index);
        let steps = side.adapter(shape);
        let attach = |_| Command::Attach { view, place, index, steps: steps.clone(), had_rows };
        self.pool.ask_all(attach).map(drop)
    }

    /// Says whether a new view's input is the rows that its indexes have already.
    pub fn set_filling(&mut self, view: RelationId, is_filling: bool) -> Result<()> {
        self.pool.ask_all(|_| Command::Fill(view, is_filling)).map(drop)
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
        let Round { now_micros, inputs, views, watched } = round;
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

        let mut shares = self.deal(inputs);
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
                Command::Run(Work { epoch, now_micros, inputs, undone: undone.clone(), views })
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

    /// Divides `inputs` evenly among the workers.
    fn deal(&mut self, inputs: Outputs) -> Vec<Share> {
        let mut shares = vec![Share::new(); self.pool.workers];
        for (relation, batches) in inputs {
            for batch in batches {
                let rows = batch.len().div_ceil(shares.len()).clamp(MIN_SHARE_ROWS, BATCH_ROWS);
                for piece in batch.pieces(rows) {
                    self.next_worker = (self.next_worker + 1) % shares.len();
                    shares[self.next_worker].push((relation, piece));
                }
            }
        }
        shares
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
                && summary.inputs.iter().any(|input| changed.contains(input))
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
        let read = |keys| Command::Read(view, keys, parts.map(Vec::from));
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

    /// The view's whole state.
    pub fn save(&mut self, view: RelationId) -> Result<ViewState> {
        self.wake(view)?;
        self.gather_state(view, &[])
    }

    /// What must be added to the last save of the view, or put in its place. `stored_rows` gives
    /// the rows of input that are stored for an operator since its last whole state.
    pub fn save_changes(
        &mut self,
        view: RelationId,
        stored_rows: &dyn Fn(usize) -> usize,
    ) -> Result<ViewChanges> {
        if let Some(Err(cause)) = self.unloaded.get(&view) {
            return Err(cause.clone());
        }
        let replies = self.pool.ask_all(|_| Command::Survey(view))?;
        let mut is_cold = !self.is_loaded(view);
        let mut is_whole = Vec::new();
        for operator in 0..replies[0].surveys.len() {
            let surveys = Vec::from_iter(replies.iter().map(|reply| reply.surveys[operator]));
            let sum = |part: fn(&Survey) -> usize| surveys.iter().map(part).sum::<usize>();
            let rows = sum(|it| it.rows);
            let is_long = rows > 0 && stored_rows(operator) + rows > sum(|it| it.allowed_rows);
            is_whole.push(is_long || surveys.iter().any(|survey| survey.is_lost));
            is_cold |= surveys.iter().any(|survey| survey.is_on_disk);
        }
        if is_whole.contains(&true) {
            self.wake(view)?;
        }
        let renewed = (0..is_whole.len()).filter(|&operator| is_whole[operator]).collect();
        Ok(ViewChanges { renewed, state: self.gather_state(view, &is_whole)?, is_cold })
    }

    fn gather_state(&mut self, view: RelationId, is_whole: &[bool]) -> Result<ViewState> {
        let save = |worker| (worker, Command::Save(view, is_whole.to_vec()));
        let commands = (0..self.pool.workers).map(save);
        let replies = self.pool.ask_for_rows(commands)?;
        let summary = self.views.get(&view).ok_or_else(|| unknown_view(view))?;
        let operators = replies.into_iter().flat_map(|reply| reply.state).collect();
        Ok(ViewState { operators, rows: summary.rows, errors: summary.errors.clone() })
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

/// Each worker's share of a view's saved state.
fn place(operators: Vec<Saved>, workers: usize) -> Result<Vec<Vec<Saved>>> {
    let mut shares = vec![Vec::new(); workers];
    for (turn, saved) in operators.into_iter().enumerate() {
        if saved.keys == Saved::ANYWHERE {
            shares[turn % workers].push(saved);
            continue;
        }
        for (worker, rows) in exchange::split(&saved.rows, saved.keys, workers)? {
            shares[worker].push(Saved { rows, ..saved });
        }
    }
    Ok(shares)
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
