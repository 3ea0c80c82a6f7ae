//! What all the sessions of one engine share, and their ways to the coordinator.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use viewmill_catalog::access::{UserId, Verifier};
use viewmill_catalog::{Catalog, Edit};
use viewmill_change::{ChangeBatch, Code, Epoch, RelationId, Result};
use viewmill_sql::Executor;

use crate::backends::Backends;
use crate::cache::Cache;
use crate::commands::{Alteration, Changed, Command, Commit, Handle, Inspection};
use crate::coordinator::Started;
use crate::databases::{Databases, databases_in};
use crate::environment::Environment;
use crate::guard::Guards;
use crate::interrupt::{Watch, to_the_end};
use crate::journal::Digest;
use crate::memory::{Sizes, refusal};
use crate::numbers::{self, Counters};
use crate::snapshot::{Published, Request, Snapshot};
use crate::turns::Turns;

/// What can do without the coordinator does not wait for one command that has taken longer than this.
const BRIEF_WAIT: Duration = Duration::from_millis(250);

pub(crate) struct Shared {
    pub environment: Arc<Environment>,
    pub published: Arc<Published>,
    pub coordinator: Handle,
    thread: Option<JoinHandle<()>>,
    pub executor: Executor,
    pub turns: Turns,
    /// The tables with `retain = false` that have had a subscriber.
    pub followed_sources: Mutex<BTreeSet<RelationId>>,
    pub cache: Mutex<Cache>,
    pub guards: Mutex<Guards>,
    pub backends: Backends,
    pub numbers: Counters,
    pub databases: Databases,
    /// Is held while a checkpoint is taken.
    pub checkpointing: Mutex<()>,
    /// When a client last sent a statement.
    pub last_request: Mutex<Option<Instant>>,
    pub is_stopping: AtomicBool,
    /// That of the password which the environment has for admin. It is not stored.
    pub given_password: OnceLock<Verifier>,
    pub at_start: Stored,
}

/// What the data folder held when it was opened.
pub(crate) struct Stored {
    pub last_id: RelationId,
    pub last_user: UserId,
    /// The statements of the script that `serve` last started with.
    pub script: BTreeSet<Digest>,
}

impl Shared {
    pub fn new(
        environment: Arc<Environment>,
        published: Arc<Published>,
        executor: Executor,
        started: Started,
    ) -> Self {
        let last_user = published.latest().catalog.access.last_id;
        Self {
            at_start: Stored {
                last_id: environment.last_id(),
                last_user,
                script: started.last_script,
            },
            environment,
            published,
            coordinator: started.handle,
            thread: Some(started.thread),
            executor,
            turns: Turns::default(),
            followed_sources: Mutex::default(),
            cache: Mutex::default(),
            guards: Mutex::default(),
            backends: Backends::default(),
            numbers: Counters::default(),
            databases: Databases::default(),
            checkpointing: Mutex::default(),
            last_request: Mutex::default(),
            is_stopping: false.into(),
            given_password: OnceLock::new(),
        }
    }

    pub fn is_durable(&self) -> bool {
        self.published.folder.is_durable()
    }

    pub fn warn(&self, warning: String) {
        self.environment.counters.warn(warning);
    }

    /// Whether clients are about, who would have to wait for a long epoch.
    pub fn has_clients(&self) -> bool {
        self.last_request.lock().is_some_and(|at| at.elapsed() < Duration::from_secs(1))
    }

    pub fn check_running(&self) -> Result<()> {
        match self.is_stopping.load(Ordering::Relaxed) {
            true => Err(Code::Stopping.error("the server is stopping")),
            false => Ok(()),
        }
    }

    /// The [`Watch`] of a command that its sender can do without.
    fn briefly(&self) -> Result<()> {
        match self.published.busy_time() > BRIEF_WAIT {
            true => Err(Code::Cancelled.error("the engine is busy")),
            false => Ok(()),
        }
    }

    pub fn is_due(&self, snapshot: &Snapshot) -> bool {
        snapshot.deadline.is_some()
            && snapshot.is_due(self.environment.now_micros(snapshot.now_micros))
    }

    /// What a statement reads. Epochs that have fallen due are run first, unless the coordinator is
    /// at long work: then only a read that needs them waits.
    pub fn current(&self) -> Result<Arc<Snapshot>> {
        self.published.check()?;
        let snapshot = self.published.durable();
        if self.is_due(&snapshot)
            && self.briefly().is_ok()
            && self.settle(&|| self.briefly()).is_ok()
        {
            return Ok(self.published.durable());
        }
        Ok(snapshot)
    }

    /// Returns once readers are shown all that has been sent to the coordinator or has fallen due.
    pub fn settle(&self, watch: Watch) -> Result<()> {
        self.coordinator.call(watch, Command::Tick)?;
        self.published.save()
    }

    /// Rows as they are after all the commands so far, with their snapshot. They may not be on disk yet.
    pub fn read_latest(
        &self,
        request: Request,
        watch: Watch,
    ) -> Result<(Arc<Snapshot>, Vec<ChangeBatch>)> {
        let basis = self.published.latest().catalog.clone();
        let requests = vec![request.clone()];
        let mut fetched = self.coordinator.call(watch, |reply| Command::Read {
            requests,
            basis,
            pin: None,
            reply,
        })?;
        let rows = fetched.rows.remove(0).map_or_else(|| fetched.snapshot.rows(&request), Ok)?;
        Ok((fetched.snapshot, rows))
    }

    /// Its sender must then have it saved.
    pub fn commit(&self, mut commit: Commit, watch: Watch) -> Result<Epoch> {
        for (id, records) in &commit.records {
            commit.marks.entry(*id).or_default().extend(numbers::marks(self, *id));
            if let Some(table) = commit.basis.tables.get(id)
                && let Some(hashed) = table.rows.hashed_for(records, watch)?
            {
                commit.hashed.insert(*id, hashed);
            }
        }
        let before = self.catalog_before(&commit.edits);
        let changed =
            self.coordinator.call(watch, |reply| Command::Commit(Box::new(commit), reply))?;
        self.release_databases(before);
        Ok(self.close_sinks(changed))
    }

    /// The present catalog, if `edits` drop anything from it and it has a connection to PostgreSQL.
    fn catalog_before(&self, edits: &[Edit]) -> Option<Arc<Catalog>> {
        let drops = edits.iter().any(|edit| matches!(edit, Edit::Unname(_) | Edit::Cascade(_)));
        let catalog = drops.then(|| self.published.latest().catalog.clone());
        catalog.filter(|catalog| databases_in(catalog).next().is_some())
    }

    /// Drops the slots that no table reads any longer, once the log has the `DROP`s.
    fn release_databases(&self, before: Option<Arc<Catalog>>) {
        let Some(before) = before.filter(|_| self.published.save().is_ok()) else { return };
        let latest = || self.published.latest().catalog.clone();
        for warning in self.databases.release_unused(&before, &latest, self.is_durable()) {
            self.warn(warning);
        }
    }

    pub fn close_databases(&self) {
        for warning in self.databases.close(&self.published.latest().catalog, self.is_durable()) {
            self.warn(warning);
        }
    }

    pub fn alter(&self, alteration: Alteration, watch: Watch) -> Result<Epoch> {
        let changed =
            self.coordinator.call(watch, |reply| Command::Alter(Box::new(alteration), reply))?;
        Ok(self.close_sinks(changed))
    }

    /// Has dropped sinks deliver their last changes, while the coordinator goes on.
    fn close_sinks(&self, changed: Changed) -> Epoch {
        for (title, mut sink) in changed.dropped_sinks {
            sink.hurry();
            if let Err(error) = sink.close() {
                self.warn(format!("dropped with changes undelivered: {}", error.at(title)));
            }
        }
        changed.epoch
    }

    /// What each table and view holds. While the coordinator is at long work, these are older figures.
    pub fn sizes(&self) -> Arc<Sizes> {
        if self.briefly().is_ok() {
            let _ = self.coordinator.inspect(&|| self.briefly(), Inspection::Sizes);
        }
        self.published.sizes.load_full()
    }

    /// Has the source of a table that keeps no rows decode every column from now on, as a subscriber
    /// may read any. It waits for the records that are being read.
    pub fn decode_all(&self, id: RelationId, watch: Watch) -> Result<()> {
        let snapshot = self.published.latest();
        if let Some(feed) = snapshot.feed(id).filter(|feed| feed.database().is_none())
            && !snapshot.tables[&id].rows.retains()
            && !self.followed_sources.lock().contains(&id)
        {
            let _source = feed.source(watch)?;
            self.followed_sources.lock().insert(id);
        }
        Ok(())
    }

    pub fn check_memory(&self) -> Result<()> {
        self.make_room(0)
    }

    /// Fails, naming what holds the memory, if that would be near its limit with so many more
    /// `bytes`, although all that can is on disk.
    pub fn make_room(&self, bytes: usize) -> Result<()> {
        let memory = &self.environment.memory;
        if memory.has_room(bytes) {
            return Ok(());
        } else if memory.limit().is_some_and(|limit| (bytes as u64) < limit) {
            self.coordinator.inspect(&|| self.check_running(), Inspection::Relief)?;
        }
        if memory.has_room(bytes) {
            return Ok(());
        }
        Err(refusal(memory, bytes, &self.sizes(), &self.published.latest().catalog))
    }

    /// Ends the coordinator and the workers, and says whether they have ended. A server that is
    /// stopping does not wait for an epoch.
    pub fn stop(&self) -> bool {
        let watch = || if self.check_running().is_ok() { to_the_end() } else { self.briefly() };
        !self.coordinator.call(&watch, Command::Stop).is_err_and(|error| error.is(Code::Cancelled))
    }
}

impl Drop for Shared {
    /// The data folder is free for another engine once this returns.
    fn drop(&mut self) {
        self.close_databases();
        if self.stop()
            && let Some(thread) = self.thread.take()
        {
            let _ = thread.join();
        }
    }
}

/// Logs a login, a refusal or a change to access.
pub(crate) fn log_access(event: std::fmt::Arguments) {
    let printable = |letter: char| {
        if letter.is_control() { letter.escape_default().to_string() } else { letter.into() }
    };
    tracing::info!(target: "access", "{}", String::from_iter(event.to_string().chars().map(printable)));
}
