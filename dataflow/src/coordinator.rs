//! The engine's handle on the workers. It gives them all the same commands in the same order, and
//! the next only once each has answered the last.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::ArrayRef;
use crossbeam::channel::{Receiver, Sender, bounded};
use serde::{Deserialize, Serialize};
use timely::communication::WorkerGuards;
use viewmill_change::{
    BATCH_ROWS, ChangeBatch, Code, Epoch, Error, ErrorCounts, RelationId, Result, as_key,
};
use viewmill_plan::{GroupPart, Plan, StateSize};

use crate::cluster::{Cluster, Network};
use crate::command::{Command, Reply, Saved, Work};
use crate::errors::ViewErrors;
use crate::{Transport, exchange, worker};

/// The changes of one epoch, by relation.
pub type Outputs = BTreeMap<RelationId, Vec<ChangeBatch>>;

/// One epoch of work.
pub struct Round {
    pub epoch: Epoch,
    /// The time that `now()` stands for. It never goes back.
    pub now_micros: i64,
    pub inputs: Outputs,
    /// The views to run, each after those that it reads.
    pub views: Vec<RelationId>,
    /// The views whose changes [`Dataflow::finish`] returns.
    pub watched: Vec<RelationId>,
}

/// All that a view needs to go on from where it was.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ViewState {
    pub operators: Vec<Saved>,
    pub errors: ErrorCounts,
    pub rows: i64,
}

/// The running workers.
pub struct Dataflow {
    /// One for each worker of this process.
    queues: Vec<Sender<Vec<(usize, Command)>>>,
    /// Those of all processes.
    workers: usize,
    /// The replies that have yet to be taken.
    awaited: usize,
    is_closing: Arc<AtomicBool>,
    replies: Receiver<Result<Reply>>,
    threads: Option<WorkerGuards<()>>,
    stop: Arc<AtomicBool>,
    /// Each view's own failing rows.
    errors: HashMap<RelationId, ViewErrors>,
    deadlines: HashMap<RelationId, i64>,
    emitted: HashMap<RelationId, u64>,
    rows: HashMap<RelationId, i64>,
    /// Why the workers stopped, if they did.
    failure: Option<Error>,
    next_worker: usize,
}

impl Dataflow {
    /// Starts the workers. Each calls `on_epoch` when it has finished its share of one.
    pub fn start(transport: Transport, on_epoch: Arc<dyn Fn() + Send + Sync>) -> Result<Self> {
        let network = transport.try_build().map_err(worker::not_started)?;
        Self::on(network, 1, Arc::default(), on_epoch)
    }

    /// As [`Self::start`], in the first process of a cluster. It waits for the others.
    pub fn lead(
        cluster: &Cluster,
        workers: usize,
        on_epoch: Arc<dyn Fn() + Send + Sync>,
    ) -> Result<Self> {
        let is_closing = Arc::default();
        Self::on(cluster.connect(workers, &is_closing)?, cluster.peers.len(), is_closing, on_epoch)
    }

    fn on(
        (builders, network): Network,
        processes: usize,
        is_closing: Arc<AtomicBool>,
        on_epoch: Arc<dyn Fn() + Send + Sync>,
    ) -> Result<Self> {
        let workers = builders.len() * processes;
        let (senders, queues) = builders.iter().map(|_| bounded(1)).unzip();
        let (reply, replies) = bounded(workers + builders.len());
        let stop = Arc::new(AtomicBool::new(false));
        let links = worker::Links { queues, reply, stop: stop.clone(), on_epoch };
        let run = move |worker: &mut timely::worker::Worker| worker::serve(worker, &links);
        let threads = timely::execute::execute_from(builders, network, Default::default(), run);
        let threads = Some(threads.map_err(worker::not_started)?);
        Ok(Self {
            queues: senders,
            workers,
            awaited: 0,
            is_closing,
            replies,
            threads,
            stop,
            errors: HashMap::new(),
            deadlines: HashMap::new(),
            emitted: HashMap::new(),
            rows: HashMap::new(),
            failure: None,
            next_worker: 0,
        })
    }

    /// Gives each command to its worker.
    fn send(&mut self, commands: impl IntoIterator<Item = (usize, Command)>) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let mut shares = Vec::from_iter(self.queues.iter().map(|_| Vec::new()));
        for (worker, command) in commands {
            shares[worker % self.queues.len()].push((worker, command));
            self.awaited += 1;
        }
        for (queue, share) in self.queues.iter().zip(shares).filter(|(_, share)| !share.is_empty())
        {
            // A worker that has gone has left its reason among the replies.
            let _ = queue.send(share);
        }
        Ok(())
    }

    fn gather(&mut self) -> Result<Vec<Reply>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let gone = |_| Err(Code::Internal.error("the workers have stopped"));
        let count = std::mem::take(&mut self.awaited);
        let replies = (0..count).map(|_| self.replies.recv().unwrap_or_else(gone));
        let replies = replies.collect::<Result<Vec<_>>>();
        let replies = replies.inspect_err(|error| self.failure = Some(error.clone()))?;
        replies.iter().find_map(|reply| reply.refusal.clone()).map_or(Ok(replies), Err)
    }

    fn ask(&mut self, command: impl FnMut(usize) -> Command) -> Result<Vec<Reply>> {
        self.send((0..self.workers).map(command).enumerate())?;
        self.gather()
    }

    /// Ends the workers, and so a cluster's other processes.
    pub fn stop(&mut self) {
        if self.workers > self.queues.len() {
            _ = self.gather();
            self.is_closing.store(true, Ordering::SeqCst);
            _ = self.ask(|_| Command::Leave);
        }
        self.failure.get_or_insert_with(|| Code::Stopping.error("the workers have stopped"));
        self.stop.store(true, Ordering::SeqCst);
        self.queues.clear();
        if let Some(threads) = self.threads.take() {
            threads.guards().iter().for_each(|guard| guard.thread().unpark());
            // Timely panics if a process is lost while they take their leave.
            _ = Error::catch(|| Ok(threads.join()));
        }
    }

    /// Adds a view. A new one has no rows until its first round; one with `state` emits nothing
    /// for what it loads.
    pub fn create(
        &mut self,
        view: RelationId,
        plan: &Plan,
        state: Option<ViewState>,
    ) -> Result<()> {
        let mut shares = vec![state.as_ref().map(|_| Vec::new()); self.workers];
        for (turn, saved) in state.iter().flat_map(|state| &state.operators).enumerate() {
            let placed = match saved.keys {
                Saved::ANYWHERE => vec![(turn % self.workers, saved.rows.clone())],
                keys => exchange::split(&saved.rows, keys, self.workers)?,
            };
            for (worker, rows) in placed {
                shares[worker].get_or_insert_default().push(Saved { rows, ..*saved });
            }
        }
        let create = |index: usize| Command::Create {
            view,
            plan: plan.clone(),
            state: shares[index].take(),
        };
        if let Err(error) = self.ask(create) {
            self.remove(view)?;
            return Err(error);
        }
        self.rows.insert(view, state.as_ref().map_or(0, |state| state.rows));
        self.errors
            .insert(view, state.map(|state| ViewErrors::load(state.errors)).unwrap_or_default());
        Ok(())
    }

    pub fn remove(&mut self, view: RelationId) -> Result<()> {
        self.errors.remove(&view);
        self.deadlines.remove(&view);
        self.emitted.remove(&view);
        self.rows.remove(&view);
        self.ask(|_| Command::Drop(view)).map(drop)
    }

    /// Drops `old`, and gives its id to `new`.
    pub fn replace(&mut self, new: RelationId, old: RelationId) -> Result<()> {
        let (errors, deadline) = (self.errors.remove(&new), self.deadlines.remove(&new));
        let emitted = self.emitted(old) + self.emitted.remove(&new).unwrap_or(0);
        self.remove(old)?;
        self.emitted.insert(old, emitted);
        let rows = self.rows.remove(&new);
        self.rows.extend(rows.map(|rows| (old, rows)));
        self.errors.extend(errors.map(|errors| (old, errors)));
        self.deadlines.extend(deadline.map(|deadline| (old, deadline)));
        self.ask(|_| Command::Rename(new, old)).map(drop)
    }

    /// The next time at which a view will change with no input.
    pub fn deadline(&self) -> Option<i64> {
        self.deadlines.values().copied().min()
    }

    /// Starts an epoch and returns at once. The next call must be [`Self::finish`].
    pub fn begin(&mut self, round: Round) -> Result<()> {
        const MIN_SHARE_ROWS: usize = 1024;
        let Round { epoch, now_micros, inputs, views, watched } = round;
        self.deadlines.retain(|view, _| !views.contains(view));
        let mut shares = vec![Vec::new(); self.workers];
        for (relation, batches) in inputs {
            for batch in batches {
                let rows = batch.len().div_ceil(shares.len()).clamp(MIN_SHARE_ROWS, BATCH_ROWS);
                for chunk in batch.chunks(rows) {
                    self.next_worker = (self.next_worker + 1) % shares.len();
                    shares[self.next_worker].push((relation, chunk));
                }
            }
        }
        let run = |inputs| {
            Command::Run(Work {
                epoch,
                now_micros,
                inputs,
                views: views.clone(),
                watched: watched.clone(),
            })
        };
        self.send(shares.into_iter().map(run).enumerate())
    }

    /// Waits for the epoch, and returns the changes of its watched views.
    pub fn finish(&mut self) -> Result<Outputs> {
        let mut outputs = Outputs::new();
        let mut epoch_errors = BTreeMap::<RelationId, ErrorCounts>::new();
        for reply in self.gather()? {
            for (view, batch) in reply.changes {
                outputs.entry(view).or_default().push(batch);
            }
            for (view, deadline) in reply.deadlines {
                self.deadlines
                    .entry(view)
                    .and_modify(|first| *first = deadline.min(*first))
                    .or_insert(deadline);
            }
            for (view, count, growth) in reply.emitted {
                self.rows.insert(view, self.rows(view).wrapping_add(growth));
                *self.emitted.entry(view).or_default() += count;
            }
            for (view, errors) in reply.errors {
                epoch_errors.entry(view).or_default().absorb(errors);
            }
        }
        for (view, errors) in epoch_errors {
            self.errors.entry(view).or_default().absorb(errors);
        }
        Ok(outputs)
    }

    /// Fails while a row makes one of the view's own operators fail.
    pub fn check(&self, view: RelationId) -> Result<()> {
        self.errors.get(&view).map_or(Ok(()), ViewErrors::check)
    }

    /// The views for which [`Self::check`] fails.
    pub fn failing(&self) -> impl Iterator<Item = RelationId> {
        self.errors.iter().filter(|(_, errors)| errors.check().is_err()).map(|(view, _)| *view)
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
        let read = |keys| Command::Read(view, keys, parts.map(Vec::from));
        let replies = match keys {
            None => self.ask(|_| read(None))?,
            Some(keys) => {
                let keys =
                    ChangeBatch::new(keys.iter().map(as_key).collect(), vec![1; keys[0].len()]);
                let shares = exchange::split(&keys, keys.columns().len(), self.workers)?;
                self.send(shares.into_iter().map(|(worker, keys)| (worker, read(Some(keys)))))?;
                self.gather()?
            }
        };
        Ok(replies.into_iter().flat_map(|reply| reply.changes).map(|(_, rows)| rows).collect())
    }

    pub fn rows(&self, view: RelationId) -> i64 {
        self.rows.get(&view).copied().unwrap_or(0)
    }

    /// How many changes the view has made.
    pub fn emitted(&self, view: RelationId) -> u64 {
        self.emitted.get(&view).copied().unwrap_or(0)
    }

    pub fn save(&mut self, view: RelationId) -> Result<ViewState> {
        let replies = self.ask(|_| Command::Save(view))?;
        let operators = replies.into_iter().flat_map(|reply| reply.state).collect();
        Ok(ViewState {
            operators,
            rows: self.rows(view),
            errors: self.errors.get(&view).map(ViewErrors::save).unwrap_or_default(),
        })
    }

    /// What each of the view's operators with state holds on all workers: one for each distinct
    /// part of the plan, inputs first, and then one for the stored rows if they are kept apart.
    pub fn measure(&mut self, view: RelationId) -> Result<Vec<StateSize>> {
        let add = |totals: Vec<StateSize>, sizes| {
            totals.into_iter().zip(sizes).map(|(a, b)| a + b).collect()
        };
        let replies = self.ask(|_| Command::Measure(view))?;
        Ok(replies.into_iter().map(|reply| reply.sizes).reduce(add).unwrap_or_default())
    }
}

impl Drop for Dataflow {
    fn drop(&mut self) {
        self.stop();
    }
}
