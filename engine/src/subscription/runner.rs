//! Keeps a query with state for its subscribers, on a dataflow and a thread of its own.
//!
//! It is given its inputs' changes as any subscriber is, under its user's policies. So no write
//! waits for it, nothing of it is logged, and no definition has it as a dependant.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use viewmill_change::{ChangeBatch, Code, Epoch, Error, RelationId, Result};
use viewmill_dataflow::{Dataflow, Outputs, Round, Transport};
use viewmill_sql::{STACK_BYTES, Start};

use super::history::{Entry, History, too_old};
use super::queue::{Queue, epoch_bytes};
use super::{Event, LiveQuery, Subscriber};
use crate::environment::Environment;

/// The id of the query in its dataflow, which no relation has.
const VIEW: RelationId = 1 << 62;
/// Rows that fall due this close together share an epoch.
const MIN_REST: Duration = Duration::from_millis(50);
const MAX_REST: Duration = Duration::from_secs(1);
/// When memory is tight, a query that has made this much in one round is ended.
const FREE_BYTES: usize = 16 << 20;

/// What the query's inputs have done in one epoch.
pub(crate) struct Step {
    pub epoch: Epoch,
    pub now_micros: i64,
    pub inputs: Outputs,
    /// As [`Event::is_whole`].
    pub is_whole: bool,
}

pub(crate) enum Job {
    Step(Step),
    /// A new subscriber, and the epoch that the steps so far have led to.
    Admit(Subscriber, Start, Epoch),
}

/// Asks the coordinator for an epoch, as a row has fallen due.
pub(crate) type Advance = Arc<dyn Fn() + Send + Sync>;

/// The coordinator's end.
pub(crate) struct Runner {
    pub jobs: Arc<Queue<Job>>,
    is_built: Arc<AtomicBool>,
}

impl Runner {
    /// `first` has all the inputs' rows, which have been the same `since` an epoch.
    pub fn start(
        query: Arc<LiveQuery>,
        first: Step,
        since: Epoch,
        environment: &Arc<Environment>,
        advance: Advance,
    ) -> Result<Self> {
        let jobs = Queue::new(&environment.memory);
        let is_built = Arc::new(AtomicBool::new(false));
        let runner = Self { jobs: jobs.clone(), is_built: is_built.clone() };
        let environment = environment.clone();
        let run = move || {
            let mut subscribers = Vec::new();
            let outcome = Error::catch(|| {
                let dataflow = start_dataflow(&query, &jobs, &environment)?;
                let history = History::new(since);
                let subscribers = &mut subscribers;
                let mut keeper =
                    Keeper { query, dataflow, history, subscribers, environment, is_whole: true };
                keeper.run(first, Vec::new())?;
                is_built.store(true, Ordering::Relaxed);
                keeper.serve(&jobs, &advance)
            });
            jobs.end(outcome.clone());
            while let Ok(Some(job)) = jobs.pop(None) {
                if let Job::Admit(subscriber, ..) = job {
                    subscribers.push(subscriber);
                }
            }
            subscribers.iter().for_each(|subscriber| subscriber.end(outcome.clone()));
        };
        std::thread::Builder::new()
            .name("subscription".into())
            .stack_size(STACK_BYTES)
            .spawn(run)?;
        Ok(runner)
    }

    pub fn step(&self, step: Step) {
        let bytes = epoch_bytes(step.inputs.values().flatten());
        self.jobs.push(Job::Step(step), bytes);
    }

    pub fn is_built(&self) -> bool {
        self.is_built.load(Ordering::Relaxed)
    }
}

fn start_dataflow(
    query: &LiveQuery,
    jobs: &Arc<Queue<Job>>,
    environment: &Environment,
) -> Result<Dataflow> {
    let jobs = jobs.clone();
    let memory = environment.memory.clone();
    let watch = move |_, emitted_bytes| {
        if emitted_bytes > FREE_BYTES && memory.is_tight() {
            return Err(Code::OutOfMemory
                .error("the query makes many rows, and memory is near its limit")
                .with_hint("narrow its joins, or raise --memory-limit"));
        }
        jobs.check_not_aborted()
    };
    let mut dataflow =
        Dataflow::start(Transport::Thread, Arc::new(watch), environment.memory.clone())?;
    dataflow.create(VIEW, &query.plan, None)?;
    Ok(dataflow)
}

/// The thread's end.
struct Keeper<'a> {
    query: Arc<LiveQuery>,
    dataflow: Dataflow,
    history: History,
    subscribers: &'a mut Vec<Subscriber>,
    environment: Arc<Environment>,
    /// The last step was whole.
    is_whole: bool,
}

impl Keeper<'_> {
    fn serve(&mut self, jobs: &Queue<Job>, advance: &Advance) -> Result<()> {
        loop {
            match jobs.pop(Some(Instant::now() + self.rest()))? {
                Some(Job::Step(step)) => self.step(step)?,
                Some(Job::Admit(subscriber, start, epoch)) => {
                    self.admit(subscriber, start, epoch)?
                }
                None if jobs.is_over() => return Ok(()),
                None if self.time_to_deadline() == Some(Duration::ZERO) => advance(),
                None if self.environment.memory.is_pressed() => self.dataflow.relieve()?,
                None => {}
            }
            self.history.expire(&self.environment.memory);
        }
    }

    fn time_to_deadline(&self) -> Option<Duration> {
        let (_, deadline) = self.dataflow.deadlines().next()?;
        let micros = deadline.saturating_sub(self.environment.now_micros(i64::MIN));
        Some(Duration::from_micros(micros.max(0) as u64))
    }

    fn rest(&self) -> Duration {
        self.time_to_deadline().map_or(MAX_REST, |time| time.clamp(MIN_REST, MAX_REST))
    }

    /// Returns the query's changes, if it is among the `watched`.
    fn run(&mut self, step: Step, watched: Vec<RelationId>) -> Result<Vec<ChangeBatch>> {
        let round = Round {
            now_micros: step.now_micros,
            inputs: self.query.screened(step.inputs)?,
            is_caught_up: true,
            views: vec![VIEW],
            watched,
        };
        let mut finished = self.dataflow.run(round, &|_| false)?;
        if let Some(failure) = finished.failures.pop() {
            return Err((self.query.told)(failure.cause));
        } else if step.is_whole {
            self.dataflow.check(VIEW).map_err(self.query.told)?;
        }
        Ok(finished.changes.remove(&VIEW).unwrap_or_default())
    }

    fn step(&mut self, step: Step) -> Result<()> {
        let Step { epoch, is_whole, .. } = step;
        let changes = self.run(step, vec![VIEW])?;
        let was_whole = std::mem::replace(&mut self.is_whole, is_whole);
        if changes.is_empty() && was_whole == is_whole {
            return Ok(());
        }
        let entry = Entry::new(epoch, changes, is_whole);
        let event = self.event(&entry);
        self.subscribers.retain(|subscriber| subscriber.push(event.clone(), entry.bytes));
        self.history.add(entry, &self.environment.memory);
        Ok(())
    }

    fn event(&self, entry: &Entry) -> Arc<Event> {
        let changes = entry.changes.clone();
        Event::new(entry.epoch, entry.is_whole, &self.environment.memory, move || Ok(changes))
    }

    fn admit(&mut self, subscriber: Subscriber, start: Start, now: Epoch) -> Result<()> {
        let entries = match start {
            Start::After(epoch) => match self.history.after(epoch) {
                Some(later) => [vec![Entry::new(epoch, Vec::new(), true)], later].concat(),
                None => {
                    subscriber.end(Err(too_old(epoch)));
                    return Ok(());
                }
            },
            Start::Rows => vec![Entry::new(now, self.dataflow.read(VIEW)?, true)],
            _ => vec![Entry::new(now, Vec::new(), true)],
        };
        for entry in entries {
            subscriber.push(self.event(&entry), entry.bytes);
        }
        self.subscribers.retain(|other| other.is_open());
        self.subscribers.push(subscriber);
        Ok(())
    }
}
