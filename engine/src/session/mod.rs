//! Runs statements in turn, under one set of settings and at most one transaction.
//!
//! A statement is worked out against a snapshot. If that turns out to be stale, nothing has changed,
//! and the statement starts over on a newer one.

mod answers;
mod assignments;
mod definitions;
mod prepared;
mod script;
mod settings;
mod transaction;
mod writes;

use std::path::Path as FilePath;
use std::sync::Arc;

use arrow::array::ArrayRef;
use viewmill_catalog::access::{Change, UserId};
use viewmill_catalog::{Edit, Search};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Epoch, Error, RelationId, Result, Showing};
use viewmill_sql::{Isolation, Modes, Path, Request, Rows, Script, Statement};

pub use prepared::Prepared;
pub(crate) use settings::{Freshness, Settings, Timeout};
pub use transaction::Status;
pub(crate) use writes::{Appending, append, edit, fitted, target, unique_keys, writer};

use self::script::StartScript;
use self::transaction::Transaction;
use crate::commands::Command;
use crate::environment::guarded;
use crate::interrupt::{Deadline, Interrupt, Login};
use crate::journal::Digest;
use crate::query::{Assignment, Reader, Running, SessionState, Temporary};
use crate::shared::{Shared, log_access};
use crate::snapshot::Snapshot;
use crate::turns::Turn;
use crate::{ddl, keeper};

/// A statement gives up once it has had to start over this often.
const MAX_ATTEMPTS: usize = 100;

/// A sequence of statements on an [`Engine`](crate::Engine). Dropping it rolls back an open transaction.
pub struct Session {
    pub(crate) shared: Arc<Shared>,
    /// Whose rights it has, and whom its policies name. They differ only under `SET ROLE`.
    pub(crate) user: UserId,
    caller: UserId,
    pub(crate) interrupt: Interrupt,
    /// Its number as a server's client, or 0.
    pub(crate) pid: i32,
    pub(crate) search: Search,
    pub(crate) settings: Settings,
    /// What is left of those once the transaction ends, if `SET LOCAL` has changed any.
    lasting_settings: Option<Settings>,
    /// The names of its client's cursors.
    pub(crate) cursors: Vec<String>,
    /// What `RESET` goes back to.
    pub(crate) initial_settings: Settings,
    pub(crate) transaction: Transaction,
    pub(crate) temporary: Temporary,
    /// The statement that is running is the last of a client's message.
    pub(crate) ends_message: bool,
    /// It has repeated a definition that the data folder holds, as a script does that is run again.
    is_resumed: bool,
    start_script: Option<StartScript>,
    /// The digest of the start script's statement that is running.
    digest: Option<Digest>,
}

/// What a statement did.
pub struct Outcome {
    pub rows: Option<Rows>,
    /// The rows that it returned or wrote.
    pub count: usize,
    /// The epoch that it read, or at which its write shows.
    pub epoch: Epoch,
    pub warnings: Vec<String>,
    /// The tables and materialized views that its query read.
    pub read: Vec<RelationId>,
}

/// Whether the statement changes nothing that lasts.
fn is_passing(statement: &Statement) -> bool {
    use Statement::*;
    answers::has_rows(statement)
        || matches!(
            statement,
            Set { .. }
                | Reset(_)
                | Use(_)
                | SetTransaction(_)
                | SetSessionModes(_)
                | Statement::Request(_)
        )
        || matches!(
            statement,
            Begin(_) | Commit | Rollback | Savepoint(_) | Release(_) | RollbackTo(_)
        )
}

impl Session {
    pub(crate) fn new(shared: Arc<Shared>, login: Login) -> Self {
        Self {
            shared,
            user: login.user,
            caller: login.user,
            search: Search { user: login.user, ..Search::default() },
            interrupt: Interrupt::new(login),
            pid: 0,
            lasting_settings: None,
            cursors: Vec::new(),
            settings: Settings::default(),
            initial_settings: Settings::default(),
            transaction: Transaction::default(),
            temporary: Temporary::new(),
            ends_message: false,
            is_resumed: false,
            start_script: None,
            digest: None,
        }
    }

    /// One for the script that `serve` starts with.
    pub(crate) fn for_start_script(shared: Arc<Shared>) -> Self {
        let mut session = Self::new(shared, Login::default());
        session.start_script = session.shared.is_durable().then(StartScript::default);
        session
    }

    /// Runs the statements up to the first that fails, and returns the result of each that has one.
    pub fn execute(&mut self, sql: &str) -> Result<Vec<Rows>> {
        let mut results = Vec::new();
        self.execute_script(sql, FilePath::new(""), |rows| {
            results.push(rows);
            Ok(())
        })?;
        Ok(results)
    }

    /// As [`Self::execute`], with paths relative to `folder`, and each result given as it comes.
    pub fn execute_script(
        &mut self,
        sql: &str,
        folder: &FilePath,
        mut result: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        self.run_script(sql, folder, |rows| result(rows.shown(Showing::Plainly)?))
    }

    /// As [`Self::execute_script`], with JSON, UUIDs and enums in the forms that they are stored in.
    #[doc(hidden)]
    pub fn run_script(
        &mut self,
        sql: &str,
        folder: &FilePath,
        mut result: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let outcome = guarded(|| {
            for parsed in Script::new(sql) {
                let outcome = self.run(&Prepared::new(parsed?), &[], folder)?;
                outcome.warnings.into_iter().for_each(|warning| self.shared.warn(warning));
                outcome.rows.into_iter().try_for_each(&mut result)?;
            }
            Ok(())
        });
        outcome.inspect_err(|_| self.fail())
    }

    /// Ends the session. A transaction that is still open is rolled back, which is an error.
    pub fn close(mut self) -> Result<()> {
        if self.transaction.is_explicit() {
            return Err(Code::InTransaction
                .error("a transaction was left open, and is rolled back")
                .with_hint("end it with COMMIT"));
        }
        // What the last start's script had and this one lacks is new again if it comes back.
        if let Some(script) = self.start_script.take()
            && self.shared.at_start.script != script.digests.iter().cloned().collect()
        {
            self.transaction.statements = script.digests;
            self.transaction.ends_script = true;
            self.commit(None, &Deadline::default())?;
            self.shared.published.save()?;
        }
        Ok(())
    }

    /// For a query or a write.
    pub(crate) fn running<'a>(&self) -> Running<'a> {
        Running {
            deadline: Deadline::new(self.interrupt.clone(), self.settings.query_timeout().limit),
            pid: self.pid,
            zone: self.settings.zone,
            waits_for_sources: (self.settings.freshness == Freshness::Source).into(),
            ..Running::default()
        }
    }

    /// What a query sees.
    pub(crate) fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let snapshot = self.transaction.view_of(self.shared.current()?)?;
        self.check_role(&snapshot.catalog).map(|()| snapshot)
    }

    /// What a change is worked out against. It follows all that has been committed, synced or not.
    fn latest(&self) -> Result<Arc<Snapshot>> {
        self.shared.current()?;
        let snapshot = self.transaction.view_of(self.shared.published.latest())?;
        self.check_role(&snapshot.catalog).map(|()| snapshot)
    }

    pub(crate) fn reader<'a>(
        &'a self,
        snapshot: &'a Snapshot,
        running: &'a Running<'a>,
    ) -> Reader<'a> {
        Reader {
            pin: self.transaction.pin.as_ref(),
            overlays: &self.transaction.overlays,
            temporary: &self.temporary,
            user: self.user,
            caller: self.caller,
            session: Some(self),
            ..Reader::new(&self.shared, snapshot, &self.search, running)
        }
    }

    /// After an error, the transaction must be told to fail.
    pub(crate) fn run(
        &mut self,
        prepared: &Prepared,
        parameters: &[ArrayRef],
        folder: &FilePath,
    ) -> Result<Outcome> {
        let statement = &prepared.statement;
        let mut running = Running { parameters, plans: prepared.plans.as_ref(), ..self.running() };
        if matches!(statement, Statement::Write(_) | Statement::CreateTable(_)) {
            running.max_bytes.set(self.settings.preferences.maximum_bytes);
            running.notes_reads.set(true);
        } else if !answers::has_rows(statement) {
            running.deadline = Deadline::new(self.interrupt.clone(), self.settings.own_timeout());
        }
        let placed = |error: Error| prepared.located(error);
        if !matches!(statement, Statement::Commit | Statement::Rollback | Statement::RollbackTo(_))
        {
            self.transaction.check_usable().map_err(placed)?;
        }
        self.authorize(statement).map_err(placed)?;
        let mut rows = None;
        let mut count = 0;
        if answers::has_rows(statement) {
            rows = self
                .attempt(&running, |session| session.answer(statement, &running))
                .map_err(placed)?;
            count = rows.as_ref().map_or(0, Rows::len);
        } else if !self.was_applied(prepared) {
            count = self
                .attempt(&running, |session| session.change(prepared, &running, folder))
                .map_err(placed)?;
            self.shared.published.save()?;
        }
        let read = running.epoch.get().filter(|_| rows.is_some());
        rows = rows.or(running.returned.take());
        if running.zone != Zone::UTC {
            rows = rows.map(|rows| rows.shown(Showing::InZone(running.zone))).transpose()?;
        }
        running.assignments.take().iter().try_for_each(|assignment| self.assign(assignment))?;
        self.settle_settings();
        let epoch = read.unwrap_or_else(|| self.shared.published.durable().epoch);
        let warnings = running.warnings.into_inner();
        Ok(Outcome { rows, count, epoch, warnings, read: running.answered_from.into_inner() })
    }

    /// Whether the statement is one of `serve`'s script that an earlier start has applied.
    fn was_applied(&mut self, prepared: &Prepared) -> bool {
        self.digest = None;
        if self.start_script.is_none()
            || is_passing(&prepared.statement)
            || self.is_about_temporary(&prepared.statement)
            || self.changes_only_temporary(&prepared.statement)
        {
            return false;
        }
        self.digest = self
            .start_script
            .as_mut()
            .map(|script| script.next(&prepared.text, self.search.schemas.first(), &self.shared));
        self.digest.as_ref().is_some_and(|digest| self.shared.at_start.script.contains(digest))
    }

    /// Does `work` until it has had a snapshot that held. A statement that is its own transaction also
    /// starts over after a conflict.
    pub(crate) fn attempt<T>(
        &mut self,
        running: &Running,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let is_alone = !self.transaction.is_explicit() && !self.transaction.has_work();
        for _ in 1..MAX_ATTEMPTS {
            match work(self) {
                Err(error) if is_alone && (error.is(Code::Conflict) || error.is(Code::Stale)) => {
                    self.transaction.end(&self.shared)
                }
                Err(error) if error.is(Code::Stale) => {}
                outcome => return outcome,
            }
            running.check()?;
            running.warnings.borrow_mut().clear();
            // What made it stale may not be shown to readers yet.
            self.shared.published.save()?;
        }
        work(self)
    }

    /// Is called before a statement reads. The first of a `REPEATABLE READ` transaction pins the moment.
    fn begin_reading(&mut self, running: &Running) -> Result<()> {
        if !self.transaction.is_explicit() {
            return Ok(());
        }
        if self.transaction.pin.is_none() && self.isolation() == Isolation::RepeatableRead {
            self.reader(&*self.snapshot()?, running).wait_for_sources()?;
            self.transaction.pin =
                Some(self.shared.coordinator.call(&|| running.check(), Command::Pin)?);
            self.shared.published.save()?;
        }
        self.transaction.has_read = true;
        Ok(())
    }

    /// Runs a statement that has no result, and says how many rows it wrote.
    fn change(
        &mut self,
        prepared: &Prepared,
        running: &Running,
        folder: &FilePath,
    ) -> Result<usize> {
        let watch = || running.check();
        match &prepared.statement {
            Statement::Set { name, value, is_local } => {
                if *is_local && self.transaction.status == Status::Idle {
                    running.warn("SET LOCAL has no effect outside a transaction".into());
                }
                self.assign(&Assignment {
                    name: name.clone(),
                    value: value.clone(),
                    is_local: *is_local,
                })?;
            }
            Statement::Reset(None) => self.reset_all(),
            Statement::Reset(Some(name)) => {
                self.assign(&Assignment { name: name.clone(), value: None, is_local: false })?
            }
            Statement::Use(path) => {
                let catalog = self.snapshot()?.catalog.clone();
                let schema = self.search.schema_at(&catalog, path)?;
                catalog.check_schema_for(self.user, &schema)?;
                let value = Some(Path(vec![schema.0, schema.1]).quoted());
                self.assign(&Assignment { name: "search_path".into(), value, is_local: false })?;
            }
            Statement::Begin(modes) => {
                if !self.transaction.is_explicit() {
                    self.transaction.modes = Modes::default();
                }
                self.transaction.status = Status::Open;
                self.set_modes(*modes)?;
            }
            Statement::SetTransaction(modes) => self.set_modes(*modes)?,
            Statement::SetSessionModes(modes) => {
                self.settings.isolation = modes.isolation.unwrap_or(self.settings.isolation);
                self.settings.is_read_only = modes.read_only.unwrap_or(self.settings.is_read_only);
            }
            Statement::Commit => {
                let outcome = self.transaction.check_usable();
                self.transaction.status = Status::Idle;
                outcome.map_err(|error| error.with_hint("it has been rolled back"))?;
                self.commit(None, &running.deadline)?;
            }
            Statement::Rollback => self.roll_back(),
            Statement::Savepoint(name) => self.transaction.save(name)?,
            Statement::Release(name) => self.transaction.release(name)?,
            Statement::RollbackTo(name) => self.transaction.roll_back_to(name)?,
            Statement::Request(request) => {
                let error = Code::Unsupported
                    .error(format!("{} needs a PostgreSQL client's connection", request.verb()));
                let hint = match request {
                    Request::Subscribe(_) => "use psql or a driver, or GET /v1/changes",
                    Request::CopyIn { .. } => "use psql or a driver, or POST /v1/tables/NAME",
                    _ => "connect to viewmill serve with psql or a driver",
                };
                return Err(error.with_hint(hint));
            }
            Statement::Write(write) => return self.write(write, running),
            Statement::Truncate(paths) => self.truncate(paths, running)?,
            Statement::Refresh(refresh) => {
                self.check_writable()?;
                let is_idle =
                    ddl::needs_no_refresh(&self.reader(&*self.latest()?, running), refresh)?;
                if is_idle && self.transaction.is_explicit() {
                    return Ok(0);
                }
                self.leave_transaction("REFRESH", &running.deadline)?;
                let snapshot = self.latest()?;
                let reader = self.reader(&snapshot, running);
                reader.wait_for_sources()?;
                ddl::refresh(&reader, refresh)?;
            }
            Statement::RefreshExternal { table, uris, is_call } => {
                ddl::refresh_external(
                    &self.reader(&*self.latest()?, running),
                    table,
                    uris,
                    *is_call,
                )?;
            }
            Statement::Checkpoint => keeper::checkpoint(&self.shared, &watch)?,
            Statement::Backup(path) => keeper::back_up(&self.shared, &folder.join(path), &watch)?,
            _ => self.define(prepared, running, folder)?,
        }
        if self.digest.is_some() {
            self.finish_change(None, running)?;
        }
        Ok(0)
    }

    /// Ends a statement that has changed something. Outside a transaction, that commits it.
    fn finish_change(&mut self, turn: Option<Turn>, running: &Running) -> Result<()> {
        self.transaction.statements.extend(self.digest.clone());
        if self.transaction.status == Status::Idle {
            self.commit(turn, &running.deadline)?;
        }
        self.digest = None;
        Ok(())
    }

    fn commit(&mut self, turn: Option<Turn>, deadline: &Deadline) -> Result<()> {
        let own_password = self.transaction.edits.iter().rev().find_map(|edit| match edit {
            Edit::Access { after, .. }
                if let Change::Principal(user, Some(new)) = &**after
                    && *user == self.login_user() =>
            {
                new.verifier.clone()
            }
            _ => None,
        });
        self.transaction.commit(&self.shared, turn, &|| deadline.check())?;
        // The session that sets its own user's password knows the new one.
        if own_password.is_some() {
            let snapshot = self.shared.published.latest();
            let user = self.login_user();
            if snapshot
                .catalog
                .access
                .principals
                .get(&user)
                .is_some_and(|it| it.verifier == own_password)
            {
                self.interrupt.login = snapshot.logins[&user].clone();
            }
        }
        Ok(())
    }

    /// Readies for `what`, which could not be undone. What came before it in the same message is committed.
    pub(crate) fn leave_transaction(&mut self, what: &str, deadline: &Deadline) -> Result<()> {
        if self.transaction.is_explicit() {
            return Err(Code::InTransaction
                .error(format!("{what} cannot run inside a transaction"))
                .with_hint("COMMIT first, or turn on the driver's autocommit"));
        }
        self.transaction.status = Status::Idle;
        if self.transaction.has_work() {
            self.commit(None, deadline)?;
            self.shared.published.save()?;
        }
        Ok(())
    }

    /// Rolls back what the transaction has done, and has an explicit one refuse all but its end.
    pub(crate) fn fail(&mut self) {
        self.transaction.fail(&self.shared);
        self.settle_settings();
    }

    pub(crate) fn roll_back(&mut self) {
        self.transaction.status = Status::Idle;
        self.transaction.end(&self.shared);
        self.settle_settings();
    }

    fn isolation(&self) -> Isolation {
        self.transaction
            .modes
            .isolation
            .filter(|_| self.transaction.is_explicit())
            .unwrap_or(self.settings.isolation)
    }

    fn set_modes(&mut self, modes: Modes) -> Result<()> {
        if self.transaction.has_read
            && modes.isolation.is_some_and(|isolation| isolation != self.isolation())
        {
            return Err(Code::InTransaction
                .error("the isolation level must be set before the transaction's first query"));
        }
        let own = &mut self.transaction.modes;
        own.isolation = modes.isolation.or(own.isolation);
        own.read_only = modes.read_only.or(own.read_only);
        Ok(())
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        let own = self.transaction.modes.read_only.filter(|_| self.transaction.is_explicit());
        match own.unwrap_or(self.settings.is_read_only) {
            true => Err(Code::ReadOnly.error("nothing can be changed in a read-only transaction")),
            false => Ok(()),
        }
    }

    /// Logs a refusal, and takes other users' names and sizes out of an error.
    pub(crate) fn reported(&self, error: Error) -> Error {
        if self.user.is_admin() {
            return error;
        } else if error.is(Code::Forbidden) {
            log_access(format_args!("refused: {}", error.message()));
        }
        match error.is(Code::OutOfMemory) {
            true => Code::OutOfMemory.error("memory is near its limit"),
            false => error,
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.roll_back();
        self.drop_temporary_tables();
    }
}
