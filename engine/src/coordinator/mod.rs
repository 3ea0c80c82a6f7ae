//! The one thread that changes anything. It takes a command, logs the records that it comes to,
//! applies them, and publishes a snapshot. Between commands it gives builds and large writes their slices.
//!
//! Nothing is changed before it is logged, so a refused command leaves no trace. A record that is in
//! the log must then apply. If it cannot, or anything here panics, the engine ends.

mod alter;
mod apply;
mod audience;
mod budget;
mod build;
mod copies;
mod epoch;
mod hidden;
mod index;
mod indexes;
mod indexing;
mod job;
mod large_writes;
mod outlets;
mod partitions;
mod pins;
mod reads;
mod recovery;
mod refills;
mod reshaping;
mod restoring;
mod saving;
mod slices;
mod subscribing;
mod subscriptions;
mod tables;
mod unforeseen;
mod validation;
mod view_runs;
mod views;
mod watermarks;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError, unbounded};
use viewmill_catalog::access::UserId;
use viewmill_change::{Code, Epoch, Error, RelationId, Result};
use viewmill_dataflow::{Dataflow, Transport};
use viewmill_sinks::Setting;
use viewmill_sql::STACK_BYTES;

use self::apply::Ready;
use self::budget::Budget;
use self::build::{SCRIPT_SLICE, SERVING_SLICE};
use self::copies::Copies;
use self::hidden::HiddenWrites;
use self::indexes::Indexes;
use self::job::Job;
use self::large_writes::LargeWrites;
use self::outlets::Outlets;
use self::pins::Pins;
use self::subscriptions::Subscriptions;
use self::tables::Tables;
use self::unforeseen::Unforeseen;
use self::views::Views;
use crate::commands::{Command, Handle, Reply};
use crate::environment::Environment;
use crate::interrupt::Login;
use crate::journal::{Digest, Journal, Record, Suspension};
use crate::snapshot::{Published, Snapshot};

/// Rows that fall due this close together share an epoch. A read never waits for it.
const MIN_REST: Duration = Duration::from_millis(10);
/// The clock may be set, or room made on the disk, while it waits.
const MAX_REST: Duration = Duration::from_secs(1);

pub(crate) struct Coordinator {
    environment: Arc<Environment>,
    published: Arc<Published>,
    /// The next snapshot. Each part below keeps its own share of it up to date.
    now: Snapshot,
    journal: Journal,
    tables: Tables,
    views: Views,
    indexes: Indexes,
    /// The version of the catalog that the indexes were last reviewed under.
    indexed_version: u64,
    /// Those who have declared an index, and are answered once it is filled.
    index_waiters: Vec<(RelationId, Reply<()>)>,
    outlets: Outlets,
    subscriptions: Subscriptions,
    /// The alterations whose views are being built. They take turns.
    jobs: VecDeque<Job>,
    large_writes: LargeWrites,
    hidden: HiddenWrites,
    copies: Copies,
    pins: Pins,
    budget: Arc<Budget>,
    /// In a recovery, the suspensions that the log has for epochs which are yet to be played.
    foreseen: BTreeMap<Epoch, Vec<(RelationId, Suspension)>>,
    unforeseen: Unforeseen,
    /// The epoch and catalog that the published sizes are of, and when they may be measured again.
    measured: Option<((Epoch, u64), Instant)>,
    /// The epoch at its last look around.
    looked_at_epoch: Epoch,
    /// The latest snapshot waits for a sync.
    needs_sync: bool,
}

/// A coordinator that has been started.
pub(crate) struct Started {
    pub handle: Handle,
    pub thread: JoinHandle<()>,
    /// The statements that `serve`'s script had at the last start.
    pub last_script: BTreeSet<Digest>,
}

impl Coordinator {
    pub fn new(environment: Arc<Environment>, published: Arc<Published>) -> Result<Self> {
        let budget = Arc::new(Budget::new(environment.clone()));
        let options = &environment.options;
        let (watch, memory) = (budget.watch(), environment.memory.clone());
        let mut dataflow = match (&options.cluster, options.workers) {
            (Some(cluster), workers) => Dataflow::lead(cluster, workers, watch, memory),
            (None, 1) => Dataflow::start(Transport::Thread, watch, memory),
            (None, workers) => Dataflow::start(Transport::Process(workers), watch, memory),
        }?;
        dataflow.has_trails = published.folder.is_durable();
        Ok(Self {
            now: Snapshot {
                logins: Arc::new([(UserId::ADMIN, Login::default())].into()),
                ..Snapshot::default()
            },
            journal: Journal::new(published.folder.clone()),
            tables: Tables::default(),
            views: Views::new(dataflow, environment.clone()),
            indexes: Indexes::default(),
            indexed_version: 0,
            index_waiters: Vec::new(),
            outlets: Outlets::default(),
            subscriptions: Subscriptions::new(&environment.memory),
            jobs: VecDeque::new(),
            large_writes: LargeWrites::default(),
            hidden: HiddenWrites::default(),
            copies: Copies::default(),
            pins: Pins::default(),
            budget,
            foreseen: BTreeMap::new(),
            unforeseen: Unforeseen::default(),
            measured: None,
            looked_at_epoch: 0,
            needs_sync: false,
            environment,
            published,
        })
    }

    pub fn start(mut self) -> Result<Started> {
        self.publish();
        let (commands, inbox) = unbounded();
        let handle = Handle { commands, sink_setting: self.sink_setting() };
        let last_script = self.journal.script.clone();
        let thread = std::thread::Builder::new().name("coordinator".into()).stack_size(STACK_BYTES);
        let thread = thread.spawn(move || {
            let served = Error::catch(|| {
                self.serve(&inbox);
                Ok(())
            });
            if let Err(cause) = served {
                let error =
                    Code::Internal.error(format!("the engine has stopped: {}", cause.message()));
                let error = self.published.failure.get_or_init(|| error);
                (self.environment.options.on_failure)(error.clone());
            }
        })?;
        Ok(Started { handle, thread, last_script })
    }

    fn serve(&mut self, inbox: &Receiver<Command>) {
        let mut looked_at = Instant::now();
        loop {
            let next_look = looked_at + self.rest();
            let can_build = |job: &Job| !job.is_built() || self.hidden.all.is_empty();
            let has_work = self.large_writes.has_work()
                || self.indexes.has_work()
                || self.jobs.iter().any(can_build);
            let until = if has_work { Instant::now() } else { next_look };
            let first = match inbox.recv_deadline(until) {
                Ok(command) => Some(command),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            // Those that come meanwhile wait for one slice of a build, so that neither starves.
            for command in first.into_iter().chain(inbox.try_iter().take(inbox.len())) {
                if let Command::Stop(reply) = command {
                    self.views.dataflow.stop();
                    return reply.send(Ok(()));
                }
                self.take(command);
            }
            if !self.large_writes.is_idle() {
                self.work(true, large_writes::step);
            }
            if self.indexes.has_work() {
                self.work(true, |own| {
                    own.expect_workers(|own| indexing::step(own, own.slice_time()))
                });
            }
            indexing::answer(self);
            if !self.jobs.is_empty() {
                self.work(true, Self::step_job);
            }
            for command in std::mem::take(&mut self.large_writes.waiting) {
                self.take(command);
            }
            if Instant::now() >= next_look {
                self.work(true, Self::look_around);
                looked_at = Instant::now();
            }
        }
    }

    /// Obeys a command, or keeps it until the large writes in its way have ended.
    fn take(&mut self, command: Command) {
        if !large_writes::must_wait(self, &command) {
            // Whoever commits has the log synced, which saves waking another thread.
            let is_commit = matches!(command, Command::Commit(..));
            self.work(!is_commit, |coordinator| coordinator.obey(command));
        } else if !self.large_writes.is_idle() {
            self.large_writes.waiting.push_back(command);
        }
        // Otherwise the write was abandoned at the close, which is what the command's sender hears.
    }

    /// How long it may go without looking at the clock.
    fn rest(&self) -> Duration {
        let Some(deadline) = self.now.deadline else { return MAX_REST };
        let micros = deadline.saturating_sub(self.environment.now_micros(self.now.now_micros));
        Duration::from_micros(micros.max(0) as u64).clamp(MIN_REST, MAX_REST)
    }

    fn work(&mut self, asks_for_sync: bool, work: impl FnOnce(&mut Self)) {
        *self.published.busy_since.lock() = Some(Instant::now());
        work(self);
        if self.indexed_version != self.now.catalog.version {
            self.review_indexes();
        }
        *self.published.busy_since.lock() = None;
        if let Some(error) = self.views.dataflow.failure() {
            panic!("the workers are lost: {error}");
        }
        if std::mem::take(&mut self.needs_sync) && asks_for_sync {
            self.journal.folder.ask_for_sync();
        }
    }

    /// About how long a slice of a build may take.
    fn slice_time(&self) -> Duration {
        if self.now.is_serving { SERVING_SLICE } else { SCRIPT_SLICE }
    }

    fn review_indexes(&mut self) {
        self.indexed_version = self.now.catalog.version;
        self.expect_workers(indexing::review_all);
    }

    /// Does `work` that can fail only if the workers are lost.
    fn expect_workers(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = work(self) {
            panic!("the workers are lost: {error}");
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Commit(commit, reply) if large_writes::is_large(self, &commit) => {
                large_writes::start(self, *commit, reply)
            }
            Command::Commit(commit, reply) => {
                self.change(reply, |own| own.commit_transaction(*commit))
            }
            Command::Alter(alteration, reply) => self.alter(*alteration, reply),
            Command::Discard(ids) => {
                self.discard(&ids);
                self.publish();
            }
            Command::Ingest(ingests, reply) => self.ingest(ingests, reply),
            Command::Reload(ingest, rejected, reply) => {
                self.change(reply, |own| refills::reload(own, *ingest, rejected))
            }
            Command::ReplaceFile(file, reply) => {
                self.change(reply, |own| refills::replace_file(own, *file))
            }
            Command::ChangeFiles(step, reply) => self.change(reply, |own| own.change_files(*step)),
            Command::Refresh { orders, waits, reply } => {
                self.change(reply, |own| own.refresh(orders, waits))
            }
            Command::Tick(reply) => reply.look(|| {
                let outcome = self.catch_up();
                self.publish();
                outcome
            }),
            Command::Read { requests, basis, pin, reply } => {
                reply.look(|| self.read(&requests, &basis, pin.as_ref()))
            }
            Command::Pin(reply) => reply.look(|| self.pin()),
            Command::Subscribe(subscribing, reply) => self.change(reply, |own| {
                subscribing::subscribe(own, *subscribing)?;
                Ok(own.publish())
            }),
            Command::Advance => {
                self.views.needs_epoch = true;
                // With the disk full, the next look around tries again.
                let _ = self.catch_up();
                self.publish();
            }
            Command::Inspect(inspection) => self.inspect(inspection),
            Command::Save { turn, reply } => self.change(reply, |own| saving::save(own, turn)),
            Command::Serve(reply) => self.change(reply, |own| {
                own.now.is_serving = true;
                // A client may hold rows from the run that left the data folder.
                own.subscriptions.has_begun = own.journal.folder.is_durable() && own.now.epoch > 0;
                own.subscriptions.raise_floor(&own.now);
                Ok(())
            }),
            Command::EndTime(reply) => self.change(reply, watermarks::end_time),
            Command::Close(reply) => self.change(reply, Self::close),
            Command::Stop(_) => unreachable!("it ends the loop"),
        }
    }

    /// Does `work` unless its command has been withdrawn, and publishes before it answers.
    fn change<T>(&mut self, reply: Reply<T>, work: impl FnOnce(&mut Self) -> Result<T>) {
        reply.change(|| {
            let outcome = work(self);
            self.publish();
            outcome
        });
    }

    /// Does what no command asks for.
    fn look_around(&mut self) {
        // With the disk full this is tried again, and readers hear of it meanwhile.
        let _ = self.catch_up();
        self.copies.drop_unread(&mut self.now, self.environment.memory.is_tight());
        self.pins.forget_ended();
        self.subscriptions.sweep(&mut self.now);
        for (id, epoch) in self.outlets.take_deliveries() {
            self.journal.write_later(Record::Delivered(id, Some(epoch)));
        }
        self.review_indexes();
        if self.environment.memory.is_pressed() {
            self.relieve();
        } else if std::mem::replace(&mut self.looked_at_epoch, self.now.epoch) == self.now.epoch {
            // The allocator returns its free pages only while it is in use.
            self.environment.memory.release();
        }
        self.publish();
    }

    /// Logs `records` as one group, and then applies them. After an error nothing has changed.
    fn commit(&mut self, records: Vec<Record>, ready: &mut Ready) -> Result<()> {
        self.journal.write(&records)?;
        self.apply_logged(records, ready);
        Ok(())
    }

    /// Applies a record that cannot be refused, even with the disk full.
    fn impose(&mut self, record: impl Fn() -> Record) {
        self.journal.write_later(record());
        self.apply_logged(vec![record()], &mut Ready::default());
    }

    fn apply_logged(&mut self, records: Vec<Record>, ready: &mut Ready) {
        for record in records {
            if let Err(error) = self.apply(record, ready) {
                panic!("a logged record could not be applied: {error}");
            }
        }
        self.subscriptions.review(&self.now);
        // A query's epoch must be one that a subscription can start from.
        self.views.needs_epoch |=
            !self.subscriptions.is_empty() && self.now.epoch < self.subscriptions.floor;
    }

    /// The record that leads every group but an epoch's own.
    fn clock(&self) -> Record {
        let last_id = self.environment.last_id();
        Record::Clock { epoch: self.now.epoch, now_micros: self.now.now_micros, last_id }
    }

    /// The next time at which something that is not `reserved` changes with no input.
    fn deadline(&self, reserved: &BTreeSet<RelationId>) -> Option<i64> {
        let views = self.views.deadline(&self.now, reserved);
        self.tables.deadline(reserved).into_iter().chain(views).min()
    }

    fn publish(&mut self) -> Arc<Snapshot> {
        // What cannot be logged now stays overdue.
        let _ = self.journal.write_overdue();
        self.now.sequence += 1;
        self.now.groups = self.journal.groups;
        self.now.deadline = self.deadline(&BTreeSet::new());
        let snapshot = Arc::new(self.now.clone());
        self.needs_sync |= self.published.offer(snapshot.clone());
        snapshot
    }

    fn sink_setting(&self) -> Setting {
        let published = Arc::downgrade(&self.published);
        let saved = move || {
            let Some(published) = published.upgrade() else { return Ok(()) };
            // A destination must not hear of this run before the log has, with its first group.
            match published.folder.refusal() {
                Some(refusal) if published.latest().groups == 0 => Err(refusal),
                _ => published.save(),
            }
        };
        let published = Arc::downgrade(&self.published);
        let counters = self.environment.counters.clone();
        let report = move |identity: u64, cause: Option<&Error>| {
            let Some(snapshot) = published.upgrade().map(|published| published.latest()) else {
                return;
            };
            let found = snapshot.sinks.iter().find(|(_, sink)| sink.identity == identity);
            let Some((&id, _)) = found else { return };
            let title = snapshot.catalog.entries[&id].title();
            match cause.map(|cause| snapshot.naming(id, cause.clone())) {
                Some(cause) => counters.warn(format!("{title} is stalled: {cause}")),
                None => counters.inform(format_args!("{title} is delivering again")),
            }
        };
        Setting {
            runs: self.journal.runs.clone(),
            folder: self.journal.folder.path.clone(),
            saved: Arc::new(saved),
            report: Arc::new(report),
        }
    }
}
