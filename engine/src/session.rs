//! Runs statements in turn, under one set of settings and at most one transaction.

use std::path::Path as FilePath;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;
use viewmill_change::{Code, Envelope, Error, OptionList, Result};
use viewmill_sql::{Edit, Kind, Parsed, Path, Rows, Script, Statement};

use crate::Engine;
use crate::catalog::{Schema, default_schema};
use crate::describe::Listing;
use crate::engine::guarded;
use crate::reads::{Overlays, Reader};

/// A sequence of statements on an [`Engine`]. Dropping it rolls back an open transaction.
pub struct Session {
    engine: Engine,
    schema: Schema,
    refuses_array_nulls: bool,
    transaction: Transaction,
    overlays: Overlays,
}

#[derive(Clone, Copy, PartialEq)]
enum Transaction {
    None,
    Open,
    /// A statement in it has failed, so it can only be rolled back.
    Failed,
}

impl Session {
    pub(crate) fn new(engine: Engine) -> Self {
        Self {
            engine,
            schema: default_schema(),
            refuses_array_nulls: false,
            transaction: Transaction::None,
            overlays: Overlays::new(),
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
                let Parsed { statement, text, line, column } = parsed?;
                if matches!(statement, Statement::Query(_) | Statement::ExplainView(_))
                    && self.transaction != Transaction::Failed
                {
                    self.engine.0.catch_up()?;
                }
                let rows =
                    self.run(statement, text, folder).map_err(|error| error.near(line, column))?;
                rows.into_iter().try_for_each(&mut result)?;
            }
            Ok(())
        });
        if outcome.is_err() {
            self.overlays.clear();
            self.transaction = if self.transaction == Transaction::None {
                Transaction::None
            } else {
                Transaction::Failed
            };
        }
        outcome
    }

    /// Ends the session. A transaction that is still open is rolled back, which is an error.
    pub fn close(self) -> Result<()> {
        match self.transaction {
            Transaction::None => Ok(()),
            _ => Err(Code::InTransaction
                .error("a transaction was left open, and is rolled back")
                .with_hint("end it with COMMIT")),
        }
    }

    fn reader(&self) -> Reader<'_> {
        Reader {
            shared: &self.engine.0,
            schema: &self.schema,
            overlays: &self.overlays,
            excluded: None,
        }
    }

    fn run(&mut self, statement: Statement, sql: &str, folder: &FilePath) -> Result<Option<Rows>> {
        let shared = self.engine.0.clone();
        if self.transaction == Transaction::Failed && !matches!(statement, Statement::Rollback) {
            let error = Code::FailedTransaction.error("a statement in this transaction has failed");
            if matches!(statement, Statement::Commit) {
                self.transaction = Transaction::None;
                return Err(error.with_hint("it has been rolled back"));
            }
            return Err(error.with_hint("end it with ROLLBACK"));
        }
        let find = |path: &Path| shared.state.lock().catalog.find(path, &self.schema);
        Ok(Some(match statement {
            Statement::Query(select) => {
                let rows = self.reader().run(&self.reader().plan(&select)?, None)?;
                self.check_array_nulls(&rows).map(|()| rows)?
            }
            Statement::Explain(select) => Listing::of(self.reader().plan(&select)?.explain())
                .text("plan", String::clone)
                .rows(),
            Statement::ExplainView(path) => {
                find(&path).and_then(|id| shared.state.lock().explain_view(id))?
            }
            Statement::Describe(path) => {
                find(&path).and_then(|id| Ok(shared.state.lock().catalog.get(id)?.describe()))?
            }
            Statement::ShowCreate(path) => {
                let (id, state) = (find(&path)?, shared.state.lock());
                Listing::of([state.catalog.get(id)?])
                    .text("name", |entry| entry.name.clone())
                    .text("sql", |entry| entry.sql.clone())
                    .rows()
            }
            Statement::Show { kind, schema } => shared
                .state
                .lock()
                .show(kind, schema.map(|path| self.schema_of(&path)).transpose()?)?,
            Statement::ShowSetting(name) => {
                Listing::of([self.setting(&name)?]).text(&name, String::clone).rows()
            }
            other => return self.change(other, sql, folder).map(|()| None),
        }))
    }

    /// Runs a statement that has no result.
    fn change(&mut self, statement: Statement, sql: &str, folder: &FilePath) -> Result<()> {
        let shared = self.engine.0.clone();
        let _writers = shared.writers.lock();
        match statement {
            Statement::Set { name, value } => self.set(name, value)?,
            Statement::Use(path) => {
                let schema = self.schema_of(&path)?;
                shared.state.lock().catalog.check_schema(&schema)?;
                self.schema = schema;
            }
            Statement::Begin => self.transaction = Transaction::Open,
            Statement::Commit => self.transaction = Transaction::None,
            Statement::Rollback => {
                (self.transaction, self.overlays) = (Transaction::None, Overlays::new())
            }
            Statement::Write(write) => shared.write(&write, &self.schema, &mut self.overlays)?,
            Statement::Truncate(paths) => self.truncate(&paths)?,
            definition => {
                self.check_outside_transaction("CREATE, ALTER or DROP")?;
                self.define(definition, sql, folder)?;
            }
        }
        match self.transaction {
            Transaction::None => {
                shared.state.lock().commit_overlays(std::mem::take(&mut self.overlays))
            }
            _ => Ok(()),
        }
    }

    fn check_outside_transaction(&self, what: &str) -> Result<()> {
        match self.transaction {
            Transaction::None => Ok(()),
            _ => Err(Code::InTransaction.error(format!("{what} cannot run inside a transaction"))),
        }
    }

    fn define(&self, statement: Statement, sql: &str, folder: &FilePath) -> Result<()> {
        let (reader, state) = (self.reader(), &self.engine.0.state);
        match statement {
            Statement::CreateTable(create) => reader.create_table(create, sql, folder),
            Statement::CreateView(create) => reader.create_view(create, sql),
            Statement::CreateSink(create) => {
                state.lock().create_sink(create, sql, &self.schema, folder)
            }
            Statement::AddColumn { table, column, if_not_exists } => {
                reader.add_column(&table, column, if_not_exists, sql)
            }
            Statement::SetOptions { table, options } => {
                reader.set_options(&table, options, sql, folder)
            }
            Statement::CreateSchema { path, if_not_exists } => {
                let schema = self.schema_of(&path)?;
                match schema.1 != "information_schema"
                    && state.lock().catalog.schemas.insert(schema)
                    || if_not_exists
                {
                    true => Ok(()),
                    false => {
                        Err(Code::AlreadyExists.error(format!("schema \"{path}\" already exists")))
                    }
                }
            }
            Statement::Drop { kind: Kind::Schema, paths, if_exists, cascade } => {
                let schemas =
                    paths.iter().map(|path| self.schema_of(path)).collect::<Result<Vec<_>>>()?;
                state.lock().drop_schemas(&schemas, if_exists, cascade)
            }
            Statement::Drop { kind, paths, if_exists, cascade } => {
                state.lock().drop_named(kind, &paths, &self.schema, if_exists, cascade)
            }
            other => unreachable!("{other:?} is not a definition"),
        }
    }

    fn truncate(&mut self, paths: &[Path]) -> Result<()> {
        let shared = self.engine.0.clone();
        let mut state = shared.state.lock();
        let mut rebuilt = Vec::new();
        for path in paths {
            let id = state.catalog.find(path, &self.schema)?;
            let table = state.catalog.table_mut(id)?;
            if table.rows.envelope() == Envelope::Append
                || !table.rows.retains() && table.source.is_none()
            {
                self.check_outside_transaction(
                    "TRUNCATE of a table that only grows or keeps no rows",
                )?;
                rebuilt.extend((!rebuilt.contains(&id)).then_some(id));
                continue;
            }
            let all = Vec::from_iter(0..table.rows.width());
            let removed = self
                .overlays
                .get(&id)
                .map_or_else(|| table.rows.batches(), |own| own.scan(&table.rows, &all, None))?;
            state.writable(path, &self.schema)?;
            state.stage(&mut self.overlays, id, &Edit { removed, added: Vec::new() })?;
        }
        drop(state);
        let reader = Reader { overlays: &Overlays::new(), ..self.reader() };
        if rebuilt.is_empty() {
            Ok(())
        } else {
            shared.catch_up().and_then(|()| reader.truncate_by_rebuilding(&rebuilt))
        }
    }

    fn schema_of(&self, path: &Path) -> Result<Schema> {
        match &path.0[..] {
            [schema] => Ok((self.schema.0.clone(), schema.clone())),
            [catalog, schema] => Ok((catalog.clone(), schema.clone())),
            _ => Err(Code::Syntax
                .error(format!("{path} is not a schema's name"))
                .with_hint("write schema or catalog.schema")),
        }
    }

    fn set(&mut self, name: String, value: String) -> Result<()> {
        self.setting(&name)?;
        let mut given = OptionList::default();
        given.set(name, value);
        let refuses = given
            .choice("array_nulls", &[("allow", false), ("default", false), ("error", true)])?;
        self.refuses_array_nulls = refuses.unwrap_or(self.refuses_array_nulls);
        // Every query waits for the sources, and reads only the views that it names.
        given.choice("rewrite", &[("off", ())])?;
        given.choice("freshness", &[("source", ())])?;
        given.choice("timezone", &[("UTC", ())])?;
        given.finish()
    }

    fn setting(&self, name: &str) -> Result<String> {
        let settings = [
            ("array_nulls", if self.refuses_array_nulls { "error" } else { "allow" }),
            ("freshness", "source"),
            ("rewrite", "off"),
            ("search_path", self.schema.1.as_str()),
            ("timezone", "UTC"),
        ];
        let unknown = || {
            Code::BadOption
                .error(format!("unknown setting \"{name}\""))
                .suggesting(name, settings.map(|(known, _)| known))
        };
        settings
            .iter()
            .find(|(known, _)| *known == name)
            .map(|(_, value)| value.to_string())
            .ok_or_else(unknown)
    }

    fn check_array_nulls(&self, rows: &Rows) -> Result<(), Error> {
        for batch in rows.batches().iter().filter(|_| self.refuses_array_nulls) {
            if let Some(at) = batch.columns().iter().position(has_null_element) {
                let message = format!(
                    "Array cannot have a null element; error in writing field {}",
                    rows.schema().field(at).name()
                );
                return Err(Code::NullValue
                    .error(message)
                    .with_hint("add IGNORE NULLS, or print it with FORMAT('%T', ...)"));
            }
        }
        Ok(())
    }
}

fn has_null_element(values: &ArrayRef) -> bool {
    match values.data_type() {
        DataType::List(_) => values
            .as_list::<i32>()
            .iter()
            .flatten()
            .any(|items| items.null_count() > 0 || has_null_element(&items)),
        DataType::Struct(_) => values.as_struct().flatten().1.iter().any(has_null_element),
        _ => false,
    }
}
