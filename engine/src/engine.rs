//! The library's handle on an engine, and what its sessions share.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};
use parking_lot::{FairMutex, Mutex, ReentrantMutex};
use viewmill_change::{Code, Epoch, Error, Result};
use viewmill_dataflow::{Dataflow, Transport};
use viewmill_sql::{Executor, Kind, Path, Rows, STACK_BYTES};

use viewmill_store::{Disk, LocalDisk, Log};

use crate::access::{Access, Guards, Login, UserId};
use crate::catalog::{Catalog, default_schema};
use crate::checkpoints::keep_folder;
use crate::epochs::State;
use crate::journal::{Journal, Record};
use crate::memory::Memory;
use crate::outlets::Target;
use crate::reads::{Overlays, Reader, Running};
use crate::stats::Counters;
use crate::{Interrupt, MAX_WORKERS, Options, Session, Stats, Subscription};

/// Tables, views and sinks, and the workers that keep them. A clone is the same engine.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub writers: ReentrantMutex<()>,
    pub state: FairMutex<State>,
    pub executor: Executor,
    pub counters: Arc<Counters>,
    pub epoch_rows: Option<usize>,
    pub memory: Arc<Memory>,
    /// Holds a token while a session may change the catalog.
    pub turn: (Sender<()>, Receiver<()>),
    /// When a client last sent a statement.
    pub last_request: Mutex<Option<Instant>>,
    pub is_stopping: AtomicBool,
    pub log: Option<Arc<Log>>,
    pub cache: Mutex<crate::cache::Cache>,
    pub checkpointing: ReentrantMutex<()>,
    pub guards: Mutex<Guards>,
    /// Is told of logins, refusals and changes to access, a line each.
    pub access_log: OnceLock<fn(&str)>,
}

impl Shared {
    pub fn log_access(&self, event: std::fmt::Arguments) {
        let printable = |letter: char| {
            if letter.is_control() { letter.escape_default().to_string() } else { letter.into() }
        };
        self.access_log
            .get()
            .into_iter()
            .for_each(|log| log(&String::from_iter(event.to_string().chars().map(printable))));
    }

    /// Brings what the data folder holds up to this build, and warns of what it cannot.
    fn upgrade_folder(&self) -> Result<()> {
        let schema = default_schema();
        let overlays = Overlays::new();
        let running = Running::new(Interrupt::default(), None, false);
        let reader = Reader::new(self, &schema, &overlays, &running);
        let mut warnings = reader.upgrade_views()?;
        warnings.extend(reader.broken_policies());
        warnings.into_iter().for_each(|warning| self.counters.warn(warning));
        self.save()
    }

    /// Whether clients are about, who would have to wait for a long epoch.
    pub fn has_clients(&self) -> bool {
        self.last_request.lock().is_some_and(|at| at.elapsed() < Duration::from_secs(1))
    }
}

impl Engine {
    /// Starts an engine, which has all that its data folder holds, if it is given one.
    pub fn open(options: Options) -> Result<Self> {
        if !(1..=MAX_WORKERS).contains(&options.workers) || options.epoch_rows == Some(0) {
            return Err(Code::BadOption.error(format!(
                "workers must be from 1 to {MAX_WORKERS}, and epoch_rows at least 1"
            )));
        }
        let counters = Arc::<Counters>::default();
        let timed = counters.clone();
        let on_epoch = Arc::new(move || *timed.worked_until.lock() = Some(Instant::now()));
        let (alarm, alarms) = bounded(1);
        let memory = Arc::new(Memory::new(options.memory_limit));
        let local = |path: &PathBuf| {
            Ok::<_, Error>(Arc::new(
                LocalDisk::open(path).map_err(|error| Error::from(error).at(path.display()))?,
            ) as Arc<dyn Disk>)
        };
        let disk = options.data_dir.as_ref().map(local).transpose()?.or(options.disk.clone());
        let (catalog, (keeper, calls)) = (Catalog::new(), bounded(1));
        let dataflow = match (&options.cluster, options.workers) {
            (Some(cluster), workers) => Dataflow::lead(cluster, workers, on_epoch),
            (None, 1) => Dataflow::start(Transport::Thread, on_epoch),
            (None, workers) => Dataflow::start(Transport::Process(workers), on_epoch),
        }?;
        let mut state = State {
            journal: Journal::new(
                disk.as_ref().map(|disk| disk.path().into()),
                catalog.copy_names(),
                keeper,
            ),
            catalog,
            dataflow,
            outlets: Vec::new(),
            changed_at: Default::default(),
            refreshers: Default::default(),
            alarm_micros: None,
            last_stored_id: 0,
            last_stored_user: UserId::ADMIN,
            access: Access::new(),
            epoch: 0,
            now_micros: 0,
            options,
            counters: counters.clone(),
            alarm,
            in_flight: None,
            memory: memory.clone(),
            sizes: Default::default(),
            is_serving: false,
        };
        disk.into_iter().try_for_each(|disk| guarded(|| state.recover(disk)))?;
        let shared = Arc::new(Shared {
            memory,
            turn: bounded(1),
            last_request: Mutex::new(None),
            is_stopping: false.into(),
            writers: ReentrantMutex::new(()),
            executor: Executor::new(state.options.workers)?,
            counters,
            epoch_rows: state.options.epoch_rows,
            log: state.journal.log.clone(),
            checkpointing: ReentrantMutex::new(()),
            cache: Mutex::default(),
            guards: Mutex::default(),
            access_log: OnceLock::new(),
            state: FairMutex::new(state),
        });
        // With the disk full, the views are read as they were stored.
        if shared.log.as_ref().is_some_and(|log| log.check().is_ok()) {
            guarded(|| shared.upgrade_folder())?;
        }
        let weak = Arc::downgrade(&shared);
        std::thread::Builder::new()
            .name("timer".into())
            .spawn(move || keep_time(&weak, &alarms))?;
        if shared.log.is_some() {
            let weak = Arc::downgrade(&shared);
            std::thread::Builder::new()
                .name("keeper".into())
                .spawn(move || keep_folder(&weak, &calls))?;
        }
        Ok(Self(shared))
    }

    /// A place to run statements in turn, with its own settings and transaction.
    pub fn session(&self) -> Session {
        Session::new(self.clone(), Login::default())
    }

    /// Runs statements in a session of their own, and returns the result of each that has one.
    pub fn execute(&self, sql: &str) -> Result<Vec<Rows>> {
        let mut session = self.session();
        let results = session.execute(sql)?;
        session.close().map(|()| results)
    }

    /// Adds each of `rows` to a table as many times as its diff says, or once if there are no
    /// diffs. A negative diff retracts the row. Columns are matched by name.
    ///
    /// The batch is applied whole or not at all, in one epoch, and the views show it when this
    /// returns. In a table with a primary key, an added row replaces the one with its key.
    pub fn append(&self, table: &str, rows: &RecordBatch, diffs: Option<&[i64]>) -> Result<Epoch> {
        let epoch = Error::catch(|| self.0.append(&Path::parse(table)?, rows, diffs))?;
        self.0.save().map(|()| epoch)
    }

    /// Follows a table or materialized view, once the sources have been read to their ends.
    pub fn subscribe(&self, relation: &str) -> Result<Subscription> {
        let id = self
            .0
            .state
            .lock()
            .catalog
            .find_readable(&Path::parse(relation)?, &default_schema())?;
        self.0.catch_up(&Interrupt::default(), None)?;
        self.0.state.lock().subscribe(id, None)
    }

    /// Reads every source to its end, delivers all changes, and ends the sinks and subscriptions.
    /// It fails if a change could not be delivered, or a table's records do not add up.
    pub fn close(&self) -> Result<()> {
        self.0.catch_up(&Interrupt::default(), None).and(self.finish())
    }

    pub(crate) fn finish(&self) -> Result<()> {
        let mut state = self.0.state.lock();
        let mut outcome = state.refresh().map(drop);
        let ids = |kind| {
            Vec::from_iter(
                state.catalog.entries.iter().filter(|(_, e)| e.kind() == kind).map(|(id, _)| *id),
            )
        };
        let (tables, views, sinks) =
            (ids(Kind::Table), ids(Kind::MaterializedView), ids(Kind::Sink));
        outcome = outcome.and(tables.into_iter().try_for_each(|table| state.check(table)));
        for view in views {
            match state
                .dataflow
                .check(view)
                .map_err(|error| error.at(state.catalog.entries[&view].title()))
            {
                Err(error) if error.sqlstate() == Error::missing_row().sqlstate() => {
                    outcome = outcome.and(Err(error))
                }
                Err(error) => state.counters.warn(error.to_string()),
                Ok(()) => {}
            }
        }
        for id in sinks {
            match state.close_sink(id) {
                // It goes on after the next start.
                Err(error) if state.is_serving && state.journal.is_durable() => {
                    state.counters.warn(error.to_string())
                }
                closed => outcome = outcome.and(closed),
            }
            if state.journal.is_durable() {
                let delivered = state.sink(id).and_then(|sink| sink.save().0);
                state.journal.note(Record::Delivered(id, delivered));
            } else {
                state.catalog.remove(id);
            }
        }
        let is_durable = state.journal.is_durable();
        state.outlets.retain(|outlet| is_durable && matches!(outlet.target, Target::Sink(..)));
        outcome = outcome.and(state.flush());
        drop(state);
        self.0.checkpoint_if_due(2);
        outcome.and(self.0.save())
    }

    /// Lets a cluster's other processes go. Nothing that needs a view works afterwards.
    #[doc(hidden)]
    pub fn dismiss_peers(&self) {
        self.0.state.lock().dataflow.stop();
    }

    /// The totals so far. It never waits for an epoch.
    pub fn stats(&self) -> Stats {
        self.0.counters.stats.lock().clone()
    }

    /// Takes the warnings that have not been taken, such as the first records that a source skipped.
    pub fn warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.0.counters.warnings.lock())
    }
}

/// Runs `work` with room for the deepest statement, and reports a panic in it as an error.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, || Error::catch(work))
}

/// Seals an epoch whenever a row, an expiry or a refresh falls due, until the engine is dropped.
fn keep_time(shared: &Weak<Shared>, alarms: &Receiver<()>) {
    /// Rows that fall due this close together share an epoch. A read never waits for it.
    const MIN_WAIT: Duration = Duration::from_millis(10);
    /// The clock may be set while we wait.
    const MAX_WAIT: Duration = Duration::from_secs(1);
    let mut wait = None;
    loop {
        let woken = wait.map_or_else(
            || alarms.recv().map_err(RecvTimeoutError::from),
            |wait| alarms.recv_timeout(wait),
        );
        let Some(shared) =
            shared.upgrade().filter(|_| woken != Err(RecvTimeoutError::Disconnected))
        else {
            return;
        };
        let mut state = shared.state.lock();
        let now =
            if woken.is_ok() { state.settle().map(|()| state.now_micros) } else { state.refresh() };
        let micros = now
            .ok()
            .zip(state.deadline())
            .map(|(now, deadline)| deadline.saturating_sub(now).max(0));
        wait = micros.map(|micros| Duration::from_micros(micros as u64).clamp(MIN_WAIT, MAX_WAIT));
    }
}
