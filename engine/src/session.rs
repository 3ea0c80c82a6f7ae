//! Runs statements in turn, under one set of settings and at most one transaction.

use std::path::Path as FilePath;

use arrow::array::ArrayRef;
use viewmill_change::{Code, Epoch, Error, Result};
use viewmill_sql::{Path, Rows, Script, Statement};

use crate::access::UserId;
use crate::catalog::{Entry, Schema, default_schema};
use crate::describe::Listing;
use crate::engine::guarded;
use crate::lakes::Temporary;
use crate::reads::{Reader, Running};
use crate::settings::Settings;
use crate::transaction::{Status, Transaction};
use crate::{Engine, Interrupt, Login, Prepared};

/// A sequence of statements on an [`Engine`]. Dropping it rolls back an open transaction.
pub struct Session {
    pub(crate) engine: Engine,
    pub(crate) schema: Schema,
    pub(crate) settings: Settings,
    pub(crate) transaction: Transaction,
    pub(crate) interrupt: Interrupt,
    /// The statement that is running is the last of a client's message.
    pub(crate) ends_message: bool,
    /// It has repeated a definition that the data folder holds, as a script does that is run again.
    pub(crate) is_resumed: bool,
    pub(crate) temporary: Temporary,
    pub(crate) user: UserId,
}

/// What a statement did.
pub struct Outcome {
    pub rows: Option<Rows>,
    /// The rows that it returned or wrote.
    pub count: usize,
    /// The epoch that it read, or at which its write shows.
    pub epoch: Epoch,
    pub warnings: Vec<String>,
}

impl Session {
    pub(crate) fn new(engine: Engine, login: Login) -> Self {
        Self {
            user: login.user,
            engine,
            schema: default_schema(),
            settings: Settings::default(),
            transaction: Transaction::default(),
            interrupt: Interrupt::new(login),
            ends_message: false,
            is_resumed: false,
            temporary: Temporary::new(),
        }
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
        let outcome = guarded(|| {
            for parsed in Script::new(sql) {
                let outcome = self.run(&Prepared::new(parsed?), &[], folder)?;
                outcome
                    .warnings
                    .into_iter()
                    .for_each(|warning| self.engine.0.counters.warn(warning));
                outcome.rows.into_iter().try_for_each(&mut result)?;
            }
            Ok(())
        });
        outcome.inspect_err(|_| self.transaction.fail(&self.engine.0))
    }

    /// Ends the session. A transaction that is still open is rolled back, which is an error.
    pub fn close(self) -> Result<()> {
        match self.transaction.is_explicit() {
            false => Ok(()),
            true => Err(Code::InTransaction
                .error("a transaction was left open, and is rolled back")
                .with_hint("end it with COMMIT")),
        }
    }

    pub(crate) fn running<'a>(&self) -> Running<'a> {
        Running::new(
            self.interrupt.clone(),
            self.settings.timeout(),
            self.settings.is("freshness", "source"),
        )
    }

    pub(crate) fn reader<'a>(&'a self, running: &'a Running<'a>) -> Reader<'a> {
        let admins = Reader::new(&self.engine.0, &self.schema, &self.transaction.overlays, running);
        Reader { temporary: &self.temporary, user: self.user, caller: self.user, ..admins }
    }

    /// After an error, the transaction must be told to fail.
    pub(crate) fn run(
        &mut self,
        prepared: &Prepared,
        parameters: &[ArrayRef],
        folder: &FilePath,
    ) -> Result<Outcome> {
        let (shared, statement) = (self.engine.0.clone(), &prepared.statement);
        let running = Running { parameters, plans: prepared.plans.as_ref(), ..self.running() };
        let placed = |error: Error| prepared.located(error);
        if !matches!(statement, Statement::Commit | Statement::Rollback | Statement::RollbackTo(_))
        {
            self.transaction.check_usable().map_err(placed)?;
        }
        if matches!(statement, Statement::Write(_) | Statement::CreateTable(_)) {
            running.max_bytes.set(self.settings.maximum_bytes());
        }
        if matches!(
            statement,
            Statement::Query(_)
                | Statement::Explain { .. }
                | Statement::ExplainView(_)
                | Statement::ShowPartitions(_)
        ) {
            self.reader(&running).wait_for_sources()?;
        }
        let (rows, count) = match self.answer(statement, &running).map_err(placed)? {
            Some(rows) => (Some(rows.clone()), rows.len()),
            None => (None, self.change(prepared, &running, folder).map_err(placed)?),
        };
        let epoch = running
            .epoch
            .get()
            .filter(|_| rows.is_some())
            .unwrap_or_else(|| shared.counters.epoch());
        shared.save()?;
        Ok(Outcome { rows, count, epoch, warnings: running.warnings.into_inner() })
    }

    /// The result of a statement that has one. Such a statement changes nothing.
    pub(crate) fn answer(
        &mut self,
        statement: &Statement,
        running: &Running,
    ) -> Result<Option<Rows>> {
        let shared = self.engine.0.clone();
        self.authorize(statement)?;
        let find = |path: &Path| shared.state.lock().find_for(self.user, path, &self.schema, None);
        Ok(Some(match statement {
            Statement::Query(select) => self.query(select, running)?,
            Statement::Explain { select, runs } => self.explain(select, *runs, running)?,
            Statement::DescribeExtended(path) => {
                match find(path)
                    .and_then(|id| shared.state.lock().describe_extended(id, self.user))?
                {
                    Some(rows) => rows,
                    None => self.reader(running).with_entry(path, Entry::describe)?,
                }
            }
            Statement::ShowAccess(listing) => self.list_access(listing)?,
            Statement::ExplainView(path) => {
                find(path).and_then(|id| shared.state.lock().explain_view(id))?
            }
            Statement::Describe(path) => self.reader(running).with_entry(path, Entry::describe)?,
            Statement::ShowPartitions(path) => {
                let (id, mut state) = (find(path)?, shared.state.lock());
                state.refresh().and_then(|_| state.list_partitions(Some(id), self.user))?
            }
            Statement::ShowCreate(path) => self.reader(running).with_entry(path, |entry, _| {
                Listing::of([entry])
                    .text("name", |entry| entry.name.clone())
                    .text("sql", |entry| entry.sql.clone())
                    .rows()
            })?,
            Statement::Show { kind, schema } => shared.state.lock().show(
                self.user,
                *kind,
                schema.as_ref().map(|path| self.schema_of(path)).transpose()?,
            )?,
            Statement::ShowSetting(name) => {
                Listing::of([self.setting(name)?]).text(name, String::clone).rows()
            }
            _ => return Ok(None),
        }))
    }

    /// Runs a statement that has no result, and says how many rows it wrote.
    fn change(
        &mut self,
        prepared: &Prepared,
        running: &Running,
        folder: &FilePath,
    ) -> Result<usize> {
        let shared = self.engine.0.clone();
        match &prepared.statement {
            Statement::Set { name, value } if name == "transaction_read_only" => {
                self.transaction.read_only = value == "on"
            }
            Statement::Set { name, value } => self.settings.set(name, value)?,
            Statement::Reset(name) => self.reset(name.as_deref())?,
            Statement::Use(path) => {
                let schema = self.schema_of(path)?;
                shared.state.lock().check_schema_for(self.user, &schema)?;
                self.schema = schema;
            }
            Statement::Begin { read_only } => {
                (self.transaction.status, self.transaction.read_only) = (Status::Open, *read_only)
            }
            Statement::Commit => {
                let outcome = self.transaction.check_usable();
                self.transaction.status = Status::Idle;
                outcome.map_err(|error| error.with_hint("it has been rolled back"))?;
                self.transaction.commit(&shared)?;
            }
            Statement::Rollback => {
                self.transaction.status = Status::Idle;
                self.transaction.roll_back(&shared);
            }
            Statement::Savepoint(name) => self.transaction.save(&shared, name)?,
            Statement::Release(name) => self.transaction.release(name)?,
            Statement::RollbackTo(name) => self.transaction.roll_back_to(&shared, name)?,
            Statement::Request(request) => {
                let error = Code::Unsupported
                    .error(format!("{} needs a PostgreSQL client's connection", request.verb()));
                return Err(error.with_hint("connect to viewmill serve with psql or a driver; over HTTP, use /v1/views/NAME/changes or /v1/tables/NAME"));
            }
            Statement::Write(write) => {
                let written = self.writing(|session| {
                    let (id, edit) = session
                        .reader(running)
                        .for_write(write)?
                        .edit(&write.table, |target| write.evaluate(target))?;
                    let count = edit.count;
                    session.transaction.stage(&mut shared.state.lock(), id, edit).map(|()| count)
                });
                return written.map_err(|error| self.write_error(&write.table, error));
            }
            Statement::Refresh(refresh) => {
                self.transaction.leave(&shared, "REFRESH")?;
                self.reader(running).wait_for_sources()?;
                self.writing(|session| shared.state.lock().refresh_view(refresh, &session.schema))?
            }
            Statement::RefreshExternal { table, uris, is_call } => {
                self.reader(running).refresh_external(table, uris, *is_call)?
            }
            Statement::Access(statement) => {
                self.change_access(statement, &prepared.text, running)?
            }
            Statement::Checkpoint => shared.checkpoint()?,
            Statement::Backup(path) => shared.back_up(&folder.join(path))?,
            Statement::Truncate(paths) => self.truncate(paths, running)?,
            definition => self.define(definition.clone(), &prepared.text, running, folder)?,
        }
        Ok(0)
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        match self.transaction.read_only && self.transaction.is_explicit()
            || self.settings.is("default_transaction_read_only", "on")
        {
            true => Err(Code::ReadOnly.error("nothing can be changed in a read-only transaction")),
            false => Ok(()),
        }
    }

    /// Does `work` while no other session writes. Outside a transaction it commits before any can,
    /// so that a lone statement never meets a conflict.
    pub(crate) fn writing<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_writable()?;
        let shared = self.engine.0.clone();
        shared.log.iter().try_for_each(|log| log.check())?;
        let _writers = shared.writers.lock();
        let done = work(self)?;
        if self.transaction.status == Status::Idle {
            self.transaction.commit(&shared)?;
        }
        Ok(done)
    }

    pub(crate) fn schema_of(&self, path: &Path) -> Result<Schema> {
        match &path.0[..] {
            [schema] => Ok((self.schema.0.clone(), schema.clone())),
            [catalog, schema] => Ok((catalog.clone(), schema.clone())),
            _ => Err(Code::Syntax
                .error(format!("{path} is not a schema's name"))
                .with_hint("write schema or catalog.schema")),
        }
    }

    pub(crate) fn reset(&mut self, name: Option<&str>) -> Result<()> {
        if name.is_none_or(|name| name == "search_path") {
            self.schema = default_schema();
        }
        if name == Some("search_path") { Ok(()) } else { self.settings.reset(name) }
    }

    pub(crate) fn setting(&self, name: &str) -> Result<String> {
        Ok(match name {
            "search_path" => self.schema.1.clone(),
            "transaction_read_only" => {
                if self.check_writable().is_ok() { "off" } else { "on" }.into()
            }
            _ => self.settings.get(name)?.into(),
        })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.transaction.roll_back(&self.engine.0);
    }
}
