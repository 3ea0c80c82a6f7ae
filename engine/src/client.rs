//! A session as a server drives it: one statement at a time, prepared and with parameters, and
//! with the statements of one message as a transaction.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::path::Path as FilePath;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{ArrayRef, BooleanArray, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, SchemaRef};
use viewmill_catalog::access::UserId;
use viewmill_change::zone::Zone;
use viewmill_change::{ChangeBatch, Column, Envelope, Epoch, Error, Result};
use viewmill_plan::SMALL_BYTES;
use viewmill_sql::{
    ColumnDefinition, Definition, Edit, Followed, Path, Privilege, Rows, Select, Statement,
    Subscribe, Target,
};

use crate::backends::{Backend, Phase};
use crate::commands::stale;
use crate::environment::guarded;
use crate::interrupt::{Deadline, Interrupt};
use crate::query::{self, Assignment, Reader, Running, SessionState};
use crate::session::{self, Appending, Outcome, Prepared, Session, Status};
use crate::sources::follow_sources;
use crate::subscription::Subscription;

/// What a table does with the rows that are loaded into it.
#[derive(Clone, Copy, PartialEq)]
pub enum Loading {
    /// Inserts them, in the session's transaction.
    Inserts,
    /// Replaces or deletes the rows with their keys.
    Upserts,
    /// Adds or retracts each as its diff says.
    Diffs,
}

pub struct Client {
    session: Session,
    backend: Arc<Backend>,
    /// It may have made a source that is yet to be followed.
    has_defined: bool,
}

impl Client {
    pub(crate) fn new(mut session: Session) -> Self {
        let backend = session.shared.backends.enter(&session.interrupt);
        session.pid = backend.pid;
        Self { session, backend, has_defined: false }
    }

    /// Its number in `pg_stat_activity`.
    pub fn pid(&self) -> i32 {
        self.backend.pid
    }

    /// Tells `pg_stat_activity` where it has come from.
    pub fn introduce(&self, address: Option<SocketAddr>) {
        self.backend.activity.lock().address = address;
    }

    /// `wake` is called once `pg_terminate_backend` has ended its session.
    pub fn on_terminate(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.backend.wake.get_or_init(|| Box::new(wake));
    }

    /// Shows the statement as running. [`Self::run`] does so by itself.
    pub fn note_running(&self, prepared: &Prepared) {
        // A part of a statement has no text, and the whole has been noted.
        if !prepared.text.is_empty() {
            self.backend.note_running(&prepared.text);
        }
    }

    pub fn note_idle(&self) {
        let phase = match self.status() {
            Status::Idle | Status::Implicit => Phase::Idle,
            Status::Open => Phase::InTransaction,
            Status::Failed => Phase::InFailedTransaction,
        };
        self.backend.note_idle(phase, &self.session.settings.application_name);
    }

    /// The one that the client has set, if it has.
    pub fn statement_timeout(&self) -> Option<Duration> {
        self.session.settings.own_timeout()
    }

    /// How long it may be idle in a transaction.
    pub fn idle_timeout(&self) -> Option<Duration> {
        self.session.settings.idle_timeout.limit
    }

    pub fn interrupt(&self) -> &Interrupt {
        &self.session.interrupt
    }

    pub fn status(&self) -> Status {
        self.session.transaction.status
    }

    /// Fails while the transaction can only be rolled back.
    pub fn check_usable(&self) -> Result<()> {
        self.session.transaction.check_usable()
    }

    /// Has `name` stand for the default catalog.
    pub fn set_database(&mut self, name: &str) {
        self.session.search.database = Some(name.into());
    }

    /// Tells `pg_cursors` which are open.
    pub fn note_cursors<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        self.session.cursors.clear();
        self.session.cursors.extend(names.filter(|name| !name.is_empty()).cloned());
    }

    pub fn zone(&self) -> Zone {
        self.session.settings.zone
    }

    pub fn setting(&self, name: &str) -> Result<String> {
        self.session.setting(name)
    }

    /// Sets a value that `RESET` goes back to.
    pub fn configure(&mut self, name: &str, value: &str) -> Result<()> {
        self.session.assign(&Assignment {
            name: name.into(),
            value: Some(value.into()),
            is_local: false,
        })?;
        self.session.initial_settings = self.session.settings.clone();
        self.note_idle();
        Ok(())
    }

    pub fn reset(&mut self) -> Result<()> {
        self.session.leave_transaction("DISCARD ALL", &self.session.running().deadline)?;
        self.session.drop_temporary_tables();
        self.session.settle_settings();
        self.session.adopt(self.session.initial_settings.clone());
        Ok(())
    }

    pub fn discard_temporary(&mut self) -> Result<()> {
        self.session.leave_transaction("DISCARD TEMP", &self.session.running().deadline)?;
        self.session.drop_temporary_tables();
        Ok(())
    }

    /// With `more`, further statements of the same message follow.
    fn enter(&mut self, more: bool) {
        *self.session.shared.last_request.lock() = Some(Instant::now());
        if !self.session.transaction.is_explicit() {
            self.session.transaction.status = if more { Status::Implicit } else { Status::Idle };
        }
    }

    /// Each parameter is an array of one value. After an error, call [`Self::fail`].
    pub fn run(
        &mut self,
        prepared: &Prepared,
        parameters: &[ArrayRef],
        more: bool,
    ) -> Result<Outcome> {
        self.enter(more || matches!(prepared.statement, Statement::Query(_)));
        self.note_running(prepared);
        self.session.ends_message = !more;
        self.has_defined |= matches!(
            prepared.statement,
            Statement::CreateTable(_)
                | Statement::ImportSchema(_)
                | Statement::CreateExternalTable(_)
                | Statement::CreateView(_)
                | Statement::CreateMetricView(_)
                | Statement::CreateSink(_)
        );
        guarded(|| self.session.run(prepared, parameters, FilePath::new("")))
            .map_err(|error| self.session.reported(error))
    }

    /// Rolls back what the transaction has done, and has an explicit one refuse all but its end.
    pub fn fail(&mut self) {
        self.session.fail();
    }

    /// Rolls back whatever is open, and starts the sources that were made before it.
    pub fn end(&mut self) {
        self.session.roll_back();
        let _ = self.sync();
    }

    /// Ends a message. Unless a `BEGIN` is open, its writes are committed and its sources started.
    pub fn sync(&mut self) -> Result<()> {
        if self.session.transaction.is_explicit() {
            return Ok(());
        }
        let deadline = Deadline::new(self.interrupt().clone(), self.statement_timeout());
        guarded(|| self.session.leave_transaction("", &deadline)).inspect_err(|_| self.fail())?;
        self.session.settle_settings();
        if std::mem::take(&mut self.has_defined) {
            follow_sources(&self.session.shared)
        } else {
            Ok(())
        }
    }

    /// The type of each parameter: the `given` one, or else that of its place, or else TEXT.
    pub fn parameter_types(
        &self,
        prepared: &Prepared,
        given: Vec<Option<DataType>>,
    ) -> Vec<DataType> {
        let types = RefCell::new(given);
        let running = self.session.running();
        let snapshot =
            self.session.snapshot().unwrap_or_else(|_| self.session.shared.published.durable());
        let reader = match (&prepared.statement, self.session.reader(&snapshot, &running)) {
            (Statement::Write(write), reader) => session::writer(reader, write).unwrap_or(reader),
            (_, reader) => reader,
        };
        let mut query = |select: &Select, excluded: Option<&Rows>| {
            let (reader, mut types) = (Reader { excluded, ..reader }, types.borrow_mut());
            let definition = Definition::with_parameters(select, &reader, &types)?;
            types.clone_from_slice(definition.parameter_types());
            Ok(definition.blank_row())
        };
        let parameter = |index: usize, column: &DataType| {
            types.borrow_mut().get_mut(index)?.get_or_insert(column.clone());
            Some(new_null_array(column, 1))
        };
        // Whatever fails here fails again, with its message, when the statement is run.
        let _ = guarded(|| match &prepared.statement {
            _ if types.borrow().iter().all(Option::is_some) => Ok(()),
            Statement::Query(select) | Statement::Explain { select, .. } => {
                query(select, None).map(drop)
            }
            Statement::Request(request) => match request.query() {
                Some(select) => query(select, None).map(drop),
                None => Ok(()),
            },
            Statement::Write(write) => {
                let (id, columns, key) = session::target(&reader, &write.table)?;
                write
                    .evaluate(&mut Target {
                        columns: &columns,
                        key: &key,
                        unique: &session::unique_keys(&reader, id)?,
                        zone: running.zone,
                        query: &mut query,
                        parameter: &parameter,
                        memory: &reader.shared.environment.memory,
                    })
                    .map(drop)
            }
            _ => Ok(()),
        });
        types.into_inner().into_iter().map(|known| known.unwrap_or(DataType::Utf8)).collect()
    }

    /// The columns of the statement's result, if it has one. A query is only planned.
    pub fn describe(
        &mut self,
        prepared: &Prepared,
        types: &[DataType],
    ) -> Result<Option<SchemaRef>> {
        let parameters = Vec::from_iter(types.iter().map(|data_type| new_null_array(data_type, 1)));
        let running = Running {
            parameters: &parameters,
            plans: prepared.plans.as_ref(),
            ..self.session.running()
        };
        running.waits_for_sources.set(false);
        let describe = |session: &mut Session| match &prepared.statement {
            Statement::Query(select) => {
                let snapshot = session.snapshot()?;
                let reader = session.reader(&snapshot, &running);
                running.tuning.set(session.settings.preferences.tuning(&reader));
                Ok(Some(reader.plan(select)?.schema.clone()))
            }
            Statement::Write(write) if let Some(select) = write.returned_columns() => Ok(Some(
                session.reader(&*session.snapshot()?, &running).plan(&select)?.schema.clone(),
            )),
            Statement::Explain { .. } => {
                Ok(Some(viewmill_change::types::schema([("plan", DataType::Utf8)])))
            }
            other => {
                session.authorize(other)?;
                Ok(session.answer(other, &running)?.map(|rows| rows.schema().clone()))
            }
        };
        let schema = guarded(|| self.session.attempt(&running, describe));
        schema.map_err(|error| prepared.located(self.session.reported(error)))
    }

    /// Has `look` at the catalog as this client's next query would.
    fn with_reader<T>(&self, look: impl FnOnce(&Reader) -> Result<T>) -> Result<T> {
        let snapshot = self.session.snapshot()?;
        look(&self.session.reader(&snapshot, &self.session.running()))
            .map_err(|error| self.session.reported(error))
    }

    /// A type as it was written, with what each user's type in it stands for.
    pub fn resolved(&self, written: &DataType) -> Result<DataType> {
        self.with_reader(|reader| viewmill_sql::resolved_type(written, reader))
    }

    /// The columns that a subscription has, whose parameters have these `types`.
    pub fn followed_columns(&self, followed: &Followed, types: &[DataType]) -> Result<SchemaRef> {
        let parameters = Vec::from_iter(types.iter().map(|data_type| new_null_array(data_type, 1)));
        let running = Running { parameters: &parameters, ..self.session.running() };
        let snapshot = self.session.snapshot()?;
        guarded(|| query::followed_columns(&self.session.reader(&snapshot, &running), followed))
            .map_err(|error| self.session.reported(error))
    }

    /// Starts a subscription, unless there are `limit` already. It also gives a warning for each
    /// source under it that is not being read.
    pub fn subscribe(
        &mut self,
        subscribe: &Subscribe,
        parameters: &[ArrayRef],
        limit: usize,
    ) -> Result<(Subscription, Vec<String>)> {
        self.interrupt().check_alive()?;
        self.check_usable().and_then(|()| self.sync())?;
        let running = Running { parameters, ..self.session.running() };
        let subscribe = |session: &mut Session| {
            let snapshot = session.shared.current()?;
            let reader = session.reader(&snapshot, &running).committed();
            reader.wait_for_sources()?;
            query::subscribe(&reader, &session.shared, subscribe, limit)
        };
        guarded(|| self.session.attempt(&running, subscribe))
            .map_err(|error| self.session.reported(error))
    }

    /// A row for each operator of a materialized view, with its state and its time.
    pub fn operators(&mut self, path: &Path) -> Result<Rows> {
        self.session.authorize(&Statement::ExplainView(path.clone()))?;
        let running = self.session.running();
        let list = |session: &mut Session| {
            let snapshot = session.snapshot()?;
            let reader = session.reader(&snapshot, &running);
            query::list_operators(&reader, reader.find(path)?.0)
        };
        guarded(|| self.session.attempt(&running, list))
    }

    pub fn user(&self) -> UserId {
        self.session.user
    }

    /// It fails once the user has been dropped.
    pub fn user_name(&self) -> Result<String> {
        self.session
            .shared
            .published
            .durable()
            .catalog
            .access
            .name(self.session.user)
            .map(String::from)
    }

    /// The columns and envelope of a table that is about to be loaded, and where its key is.
    pub fn loaded_table(
        &self,
        path: &Path,
    ) -> Result<(Vec<ColumnDefinition>, Vec<usize>, Envelope)> {
        self.check_usable().and_then(|()| self.session.check_writable())?;
        self.with_reader(|reader| {
            reader.catalog().check_write(reader.user, path, reader.search, &[Privilege::Insert])?;
            let (id, columns, key) = session::target(reader, path)?;
            Ok((columns, key, reader.version(id)?.envelope()))
        })
    }

    /// The error of a load into the table at `path`, with nothing of the columns that the user may not see.
    pub fn load_error(&self, path: &Path, error: Error) -> Error {
        self.session.write_error(path, error)
    }

    /// The statements of `sql`, if all can be parsed and the memory limit leaves room for that.
    pub fn parse(&self, sql: &str) -> Result<Vec<Prepared>> {
        let bytes = viewmill_sql::parsing_bytes(sql);
        if bytes >= SMALL_BYTES {
            self.session.shared.make_room(bytes).map_err(|error| self.session.reported(error))?;
        }
        Prepared::all(sql)
    }

    /// The same rows of a load, on disk if memory is pressed.
    pub fn keep(&self, rows: ChangeBatch) -> ChangeBatch {
        self.session.shared.environment.memory.keep(rows)
    }

    /// Fails if memory is near its limit.
    pub fn check_memory(&self) -> Result<()> {
        self.session.shared.check_memory().map_err(|error| self.session.reported(error))
    }

    /// Gives a table `rows`, which have the `columns`, whole or not at all. `absent` may give for
    /// each batch some columns, each with the rows that take its default.
    pub fn load(
        &mut self,
        path: &Path,
        columns: &[Column],
        rows: &[ChangeBatch],
        absent: &[Vec<(usize, BooleanArray)>],
        loading: Loading,
        more: bool,
    ) -> Result<Epoch> {
        self.enter(more);
        let running = self.session.running();
        let catalog = self.session.snapshot()?.catalog.clone();
        let complete = |target: &mut Target| {
            let given = target
                .positions(&Vec::from_iter(columns.iter().map(|column| column.name.clone())))?;
            let mut completed = Vec::new();
            for (at, batch) in rows.iter().enumerate() {
                let mut values = batch.columns().to_vec();
                for (column, lacks) in absent.get(at).into_iter().flatten() {
                    let defaults = target.defaults(given[*column], batch.len().max(1))?;
                    values[*column] =
                        zip(lacks, &defaults.slice(0, batch.len()), &values[*column])?;
                }
                completed.push(target.completed(&given, &batch.with_columns(values))?);
            }
            Ok(Edit::adding(completed))
        };
        let retracts = rows.iter().flat_map(|rows| rows.diffs()).any(|&diff| diff < 0);
        // One who may not replace a row can still add rows with new keys.
        let loading = if retracts
            || catalog
                .check_write(self.user(), path, &self.session.search, &[Privilege::Update])
                .is_ok()
            || rows.iter().flat_map(|rows| rows.diffs()).any(|&diff| diff > 1)
        {
            loading
        } else {
            Loading::Inserts
        };
        let needed = [
            (Privilege::Insert, true),
            (Privilege::Update, loading != Loading::Inserts),
            (Privilege::Delete, retracts),
        ];
        let needed = Vec::from_iter(
            needed.into_iter().filter(|(_, is_needed)| *is_needed).map(|(privilege, _)| privilege),
        );
        let evaluate = |reader: Reader| {
            reader.running.check()?;
            reader.catalog().check_write(reader.user, path, reader.search, &needed)?;
            session::edit(&reader, path, complete)
        };
        let load = |session: &mut Session| {
            if loading == Loading::Inserts {
                session.write_with(path, &running, evaluate)?;
                return session.shared.published.save();
            }
            session.check_writable()?;
            let snapshot = session.snapshot()?;
            let added = evaluate(session.reader(&snapshot, &running))?.added;
            let id = snapshot.catalog.find(path, &session.search)?;
            let width = snapshot.catalog.entries[&id].columns.len();
            let changes = |columns: &[ColumnDefinition]| match columns.len() == width {
                true => Ok(added.clone()),
                false => Err(stale()),
            };
            let appending =
                if loading == Loading::Diffs { Appending::Exactly } else { Appending::ByKey };
            session::append(
                &session.shared,
                (id, session.user),
                &changes,
                appending,
                Some(Error::missing_row()),
                &|| running.check(),
            )
            .map(drop)
        };
        guarded(|| self.session.attempt(&running, load))
            .map_err(|error| self.session.reported(error))?;
        Ok(self.epoch())
    }

    /// The last epoch that readers are shown.
    pub fn epoch(&self) -> Epoch {
        self.session.shared.published.durable().epoch
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.session.shared.backends.leave(self.backend.pid);
    }
}
