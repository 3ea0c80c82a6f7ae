//! A session as a server drives it: one statement at a time, prepared and with parameters, and
//! with the statements of one message as a transaction.

use std::cell::RefCell;
use std::path::Path as FilePath;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::{DataType, SchemaRef};
use parking_lot::Mutex;
use viewmill_change::{ChangeBatch, Column, Envelope, Epoch, Error, Result};
use viewmill_sql::{
    ColumnDefinition, Definition, Edit, Parsed, Path, Plans, Privilege, Rows, Script, Select,
    Statement, Target,
};

use crate::engine::guarded;
use crate::reads::{Reader, Running, Version};
use crate::{Login, Outcome, Session, Status, Subscription, UserId};

/// Ends a session's running statement from another thread, or when its login ends.
#[derive(Clone, Default)]
pub struct Interrupt {
    reason: Arc<Mutex<Option<Error>>>,
    pub login: Login,
}

impl Interrupt {
    pub fn new(login: Login) -> Self {
        Self { reason: Arc::default(), login }
    }

    /// With none, statements may run again.
    pub fn set(&self, reason: Option<Error>) {
        *self.reason.lock() = reason;
    }

    pub fn check(&self) -> Result<()> {
        self.login.check()?;
        self.reason.lock().clone().map_or(Ok(()), Err)
    }
}

/// A statement that has been parsed.
pub struct Prepared {
    pub statement: Statement,
    /// The greatest `n` of its parameters `$n`.
    pub parameters: usize,
    pub(crate) text: String,
    pub(crate) line: u64,
    pub(crate) column: u64,
    pub(crate) plans: Option<Mutex<Plans<Version>>>,
}

impl Prepared {
    pub(crate) fn new(Parsed { statement, text, line, column, parameters }: Parsed) -> Self {
        Self { statement, parameters, text: text.into(), line, column, plans: None }
    }

    /// The statements of `sql`, if all can be parsed.
    pub fn all(sql: &str) -> Result<Vec<Self>> {
        guarded(|| Script::new(sql).map(|parsed| parsed.map(Self::new)).collect())
    }

    /// Has it keep its plans, as it is to run many times.
    pub fn reused(self) -> Self {
        Self { plans: Some(Mutex::default()), ..self }
    }

    /// `error`, pointing at the word of this statement that it is about.
    pub(crate) fn located(&self, error: Error) -> Error {
        viewmill_sql::located(error, &self.text, self.line, self.column)
    }

    /// A query that is part of this statement.
    pub fn part(&self, select: &Select) -> Self {
        Self {
            statement: Statement::Query(select.clone()),
            text: String::new(),
            plans: None,
            ..*self
        }
    }
}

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
    /// It may have made a source that is yet to be followed.
    has_defined: bool,
}

impl Client {
    pub(crate) fn new(session: Session) -> Self {
        Self { session, has_defined: false }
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

    /// The current catalog and schema.
    pub fn schema(&self) -> &(String, String) {
        &self.session.schema
    }

    pub fn setting(&self, name: &str) -> Result<String> {
        self.session.setting(name)
    }

    /// Sets a value that `RESET` goes back to.
    pub fn configure(&mut self, name: &str, value: &str) -> Result<()> {
        if name == "search_path" {
            return self
                .session
                .execute(&format!("USE {}", Path::parse(value)?.quoted()))
                .map(drop);
        }
        self.session.settings.set(name, value).map(|()| self.session.settings.keep())
    }

    pub fn reset(&mut self) -> Result<()> {
        self.session.transaction.leave(&self.session.engine.0, "DISCARD ALL")?;
        if !std::mem::take(&mut self.session.temporary).is_empty() {
            self.session.engine.0.state.lock().catalog.version += 1;
        }
        self.session.reset(None)
    }

    /// With `more`, further statements of the same message follow.
    fn enter(&mut self, more: bool) {
        *self.session.engine.0.last_request.lock() = Some(Instant::now());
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
        self.session.ends_message = !more;
        self.has_defined |= matches!(
            prepared.statement,
            Statement::CreateTable(_)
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
        self.session.transaction.fail(&self.session.engine.0);
    }

    /// Rolls back whatever is open, and starts the sources that were made before it.
    pub fn end(&mut self) {
        self.session.transaction.status = Status::Idle;
        self.fail();
        let _ = self.sync();
    }

    /// Ends a message. Unless a `BEGIN` is open, its writes are committed and its sources started.
    pub fn sync(&mut self) -> Result<()> {
        let shared = self.session.engine.0.clone();
        if self.session.transaction.is_explicit() {
            return Ok(());
        }
        let has_written = self.session.transaction.has_work();
        guarded(|| self.session.transaction.leave(&shared, "")).inspect_err(|_| self.fail())?;
        if has_written {
            shared.save()?;
        }
        if std::mem::take(&mut self.has_defined) { shared.follow_sources() } else { Ok(()) }
    }

    /// The type of each parameter: the `given` one, or else that of its place, or else TEXT.
    pub fn parameter_types(
        &self,
        prepared: &Prepared,
        given: Vec<Option<DataType>>,
    ) -> Vec<DataType> {
        let (types, running) = (RefCell::new(given), self.session.running());
        let reader = match (&prepared.statement, self.session.reader(&running)) {
            (Statement::Write(write), reader) => reader.for_write(write).unwrap_or(reader),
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
            Statement::Write(write) => {
                let (_, columns, key) = reader.target(&write.table)?;
                write
                    .evaluate(&mut Target {
                        columns: &columns,
                        key: &key,
                        query: &mut query,
                        parameter: &parameter,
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
        let schema = guarded(|| match &prepared.statement {
            Statement::Query(select) => {
                running.tuning.set(self.session.tuning());
                Ok(Some(self.session.reader(&running).plan(select)?.schema.clone()))
            }
            Statement::Explain { .. } => {
                Ok(Some(viewmill_change::types::schema([("plan", DataType::Utf8)])))
            }
            other => Ok(self.session.answer(other, &running)?.map(|rows| rows.schema().clone())),
        });
        schema.map_err(|error| prepared.located(self.session.reported(error)))
    }

    /// The columns that a subscription to the relation has.
    pub fn followed_columns(&self, path: &Path) -> Result<SchemaRef> {
        let state = self.session.engine.0.state.lock();
        let id = state
            .find_followed(self.session.user, path, &self.session.schema)
            .map_err(|error| self.session.reported(error))?;
        Ok(state.catalog.get(id)?.schema())
    }

    /// Also gives a warning for each source under the relation that is not being read.
    pub fn subscribe(&mut self, path: &Path) -> Result<(Subscription, Vec<String>)> {
        self.interrupt().login.check()?;
        self.check_usable().and_then(|()| self.sync())?;
        let running = self.session.running();
        let reader = self.session.reader(&running);
        reader.wait_for_sources()?;
        guarded(|| reader.subscribe(&self.session.engine.0, path))
            .map_err(|error| self.session.reported(error))
    }

    pub fn user(&self) -> UserId {
        self.session.user
    }

    /// It fails once the user has been dropped.
    pub fn user_name(&self) -> Result<String> {
        self.session.engine.0.state.lock().access.name(self.session.user).map(String::from)
    }

    fn check_write(&self, path: &Path, privileges: &[Privilege]) -> Result<()> {
        self.session.engine.0.state.lock().check_write(
            self.session.user,
            path,
            &self.session.schema,
            privileges,
        )
    }

    /// The columns and envelope of a table that is about to be loaded, and where its key is.
    pub fn loaded_table(
        &self,
        path: &Path,
    ) -> Result<(Vec<ColumnDefinition>, Vec<usize>, Envelope)> {
        self.check_usable().and_then(|()| self.session.check_writable())?;
        self.check_write(path, &[Privilege::Insert])
            .map_err(|error| self.session.reported(error))?;
        let (id, columns, key) = self.session.reader(&self.session.running()).target(path)?;
        Ok((
            columns,
            key,
            self.session.engine.0.state.lock().catalog.table_mut(id)?.rows.envelope(),
        ))
    }

    /// The error of a load into the table at `path`, with nothing of the columns that the user may not see.
    pub fn load_error(&self, path: &Path, error: Error) -> Error {
        self.session.write_error(path, error)
    }

    /// Fails if memory is near its limit.
    pub fn check_memory(&self) -> Result<()> {
        self.session.engine.0.check_memory().map_err(|error| self.session.reported(error))
    }

    /// Gives a table `rows`, which have the `columns`, whole or not at all.
    pub fn load(
        &mut self,
        path: &Path,
        columns: &[Column],
        rows: &[ChangeBatch],
        loading: Loading,
        more: bool,
    ) -> Result<Epoch> {
        self.enter(more);
        let (shared, running) = (self.session.engine.0.clone(), self.session.running());
        let complete = |target: &mut Target| {
            let given = target
                .positions(&Vec::from_iter(columns.iter().map(|column| column.name.clone())))?;
            rows.iter()
                .map(|rows| target.completed(&given, rows))
                .collect::<Result<_>>()
                .map(Edit::adding)
        };
        let retracts = rows.iter().flat_map(|rows| rows.diffs()).any(|&diff| diff < 0);
        // One who may not replace a row can still add rows with new keys.
        let loading = if retracts
            || self.check_write(path, &[Privilege::Update]).is_ok()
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
        let apply = |session: &mut Session| {
            session.interrupt.login.check()?;
            shared.state.lock().check_write(session.user, path, &session.schema, &needed)?;
            let (id, edit) = session.reader(&running).edit(path, complete)?;
            match loading {
                Loading::Inserts => session.transaction.stage(&mut shared.state.lock(), id, edit),
                _ => {
                    let mut state = shared.state.lock();
                    if retracts {
                        state
                            .catalog
                            .table_mut(id)?
                            .rows
                            .check_counted(&viewmill_change::consolidate(&edit.added)?)?;
                    }
                    state.append(id, edit.added, loading == Loading::Diffs).map(drop)
                }
            }
        };
        let epoch = guarded(|| self.session.writing(apply))
            .map_err(|error| self.session.reported(error))
            .map(|()| self.epoch())?;
        shared.save().map(|()| epoch)
    }

    /// The last epoch that has ended.
    pub fn epoch(&self) -> Epoch {
        self.session.engine.0.counters.epoch()
    }
}
