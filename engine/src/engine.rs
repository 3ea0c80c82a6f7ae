//! The library's handle on an engine.

use std::sync::Arc;

use arrow::array::RecordBatch;
use viewmill_catalog::Search;
use viewmill_catalog::access::UserId;
use viewmill_change::{Code, Epoch, Error, Result};
use viewmill_sql::{ColumnDefinition, Executor, Path, Rows};
use viewmill_store::{Disk, LocalDisk};

use crate::commands::Command;
use crate::coordinator::Coordinator;
use crate::environment::{Environment, guarded};
use crate::interrupt::{Deadline, Login, Watch, to_the_end};
use crate::journal::Folder;
use crate::options::{MAX_WORKERS, Options};
use crate::query::{self, Reader, Running, broken_policies};
use crate::session::{self, Appending, Session};
use crate::shared::Shared;
use crate::snapshot::Published;
use crate::stats::Stats;
use crate::subscription::Subscription;
use crate::{ddl, keeper, sources};

/// Tables, views and sinks, and the workers that keep them. A clone is the same engine.
#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

impl Engine {
    /// Starts an engine, which has all that its data folder holds, if it is given one.
    pub fn open(options: Options) -> Result<Self> {
        if !(1..=MAX_WORKERS).contains(&options.workers) || options.epoch_rows == Some(0) {
            return Err(Code::BadOption.error(format!(
                "workers must be from 1 to {MAX_WORKERS}, and epoch_rows at least 1"
            )));
        }
        let disk: Option<Arc<dyn Disk>> = match &options.data_dir {
            Some(path) => Some(Arc::new(
                LocalDisk::open(path).map_err(|error| Error::from(error).at(path.display()))?,
            )),
            None => options.disk.clone(),
        };
        if options.is_safe_mode && disk.is_none() {
            return Err(Code::BadOption.error("safe mode needs a data folder"));
        }
        let executor = Executor::new(options.workers)?;
        let environment = Arc::new(Environment::new(options));
        let folder = Folder::new(disk.as_ref().map(|disk| disk.path().into()));
        let published = Arc::new(Published::new(Arc::new(folder)));
        let mut coordinator = Coordinator::new(environment.clone(), published.clone())?;
        if let Some(disk) = disk {
            guarded(|| coordinator.recover(disk))?;
        }
        let engine =
            Self(Arc::new(Shared::new(environment, published, executor, coordinator.start()?)));
        if engine.0.is_durable() {
            guarded(|| engine.upgrade_folder())?;
            keeper::start(&engine.0)?;
        }
        Ok(engine)
    }

    /// Brings what the data folder holds up to this build, and warns of what it cannot.
    fn upgrade_folder(&self) -> Result<()> {
        let shared = &self.0;
        let running = Running::default();
        let mut warnings = Vec::new();
        // With the disk full, the views are read as they were stored.
        if !shared.environment.options.is_safe_mode && shared.published.folder.refusal().is_none() {
            warnings = ddl::upgrade_views(shared, &running)?;
        }
        warnings.extend(broken_policies(&Reader::new(
            shared,
            &shared.published.latest(),
            &Search::default(),
            &running,
        )));
        warnings.into_iter().for_each(|warning| shared.warn(warning));
        shared.published.save()
    }

    /// A place to run statements in turn, with its own settings and transaction.
    pub fn session(&self) -> Session {
        Session::new(self.0.clone(), Login::default())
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
        Error::catch(|| {
            let id = self
                .0
                .published
                .latest()
                .catalog
                .find_writable(&Path::parse(table)?, &Search::default())?;
            let changes =
                |columns: &[ColumnDefinition]| Ok(vec![session::fitted(rows, diffs, columns)?]);
            let appending = if diffs.is_some() { Appending::Exactly } else { Appending::ByKey };
            session::append(&self.0, (id, UserId::ADMIN), &changes, appending, None, &to_the_end)
        })
    }

    /// Follows a table or materialized view, once the sources have been read to their ends.
    pub fn subscribe(&self, relation: &str) -> Result<Subscription> {
        let path = Path::parse(relation)?;
        self.0.published.latest().catalog.find_readable(&path, &Search::default())?;
        self.catch_up()?;
        let (search, running) = (Search::default(), Running::default());
        loop {
            let snapshot = self.0.published.latest();
            let id = snapshot.catalog.find_readable(&path, &search)?;
            let reader = Reader::new(&self.0, &snapshot, &search, &running);
            match query::subscribe_to(&reader, &self.0, id) {
                Err(error) if error.is(Code::Stale) => {}
                outcome => return outcome,
            }
        }
    }

    fn catch_up(&self) -> Result<()> {
        self.0.published.check()?;
        let snapshot = self.0.published.latest();
        sources::catch_up(&self.0, &snapshot, &Deadline::default())
    }

    /// Reads every source to its end, delivers all changes, and ends the sinks and subscriptions.
    /// With no data folder, all windows close first.
    /// It fails if a change could not be delivered, or a table's records do not add up.
    pub fn close(&self) -> Result<()> {
        let end_time = |()| self.0.coordinator.call(&to_the_end, Command::EndTime);
        self.catch_up().and_then(end_time).and(self.finish(&to_the_end))
    }

    /// `watch` can end its wait for the coordinator.
    pub(crate) fn finish(&self, watch: Watch) -> Result<()> {
        self.0.close_databases();
        let outcome = self.0.coordinator.call(watch, Command::Close);
        if watch().is_ok() {
            keeper::checkpoint_if_due(&self.0, 2, &to_the_end);
        }
        outcome.and(self.0.published.save())
    }

    /// Lets a cluster's other processes go. Nothing that needs a view works afterwards.
    #[doc(hidden)]
    pub fn dismiss_peers(&self) {
        self.0.stop();
    }

    /// The totals so far. It never waits for an epoch.
    pub fn stats(&self) -> Stats {
        self.0.environment.counters.stats.lock().clone()
    }

    /// Takes the warnings that have not been taken, such as the first records that a source skipped.
    pub fn warnings(&self) -> Vec<String> {
        std::mem::take(&mut self.0.environment.counters.warnings.lock())
    }
}
