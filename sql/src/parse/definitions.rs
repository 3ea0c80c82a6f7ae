//! `CREATE` and `ALTER`. They are read here word by word, so a clause that is not read is refused.

use viewmill_change::{Code, Column, OptionList, Result};

use super::partitions::infer_grains;
use super::statements::Reader;
use super::{from_parser, refuse_session_calls, sinks};
use crate::sqlparser::tokenizer::Token;
use crate::{
    ColumnDefinition, CreateConnection, CreateExternalTable, CreateMetricView, CreateSink,
    CreateTable, CreateView, Expression, Kind, Resumption, Statement, Storage, types, unsupported,
};

/// What a list of columns says besides each column's definition.
#[derive(Default)]
struct Roles {
    primary_key: Vec<String>,
    /// The name and the key of each `METADATA` column.
    metadata: Vec<(String, String)>,
}

impl Reader<'_> {
    /// Where the text of the next literal starts, after its opening quote.
    fn start_of_text(&self) -> (u64, u64) {
        let next = self.0.peek_token_ref();
        let quote = match &next.token {
            Token::DollarQuotedString(text) => 2 + text.tag.as_ref().map_or(0, String::len) as u64,
            _ => 1,
        };
        (next.span.start.line, next.span.start.column + quote)
    }

    pub fn create(&mut self) -> Result<Statement> {
        let or_replace = self.takes("OR REPLACE");
        let is_temporary = self.takes("TEMP EXTERNAL") || self.takes("TEMPORARY EXTERNAL");
        let is_external = is_temporary || self.sees("EXTERNAL TABLE") && self.takes("EXTERNAL");
        let kind = self
            .kind("")
            .filter(|kind| !is_external || *kind == Kind::Table)
            .ok_or_else(|| self.refusal("CREATE"))?;
        if kind == Kind::Index {
            crate::refuse(&[(or_replace, "CREATE OR REPLACE for an index")])?;
            return super::indexes::create(self).map(Statement::CreateIndex);
        }
        let if_not_exists = self.takes("IF NOT EXISTS");
        if or_replace && if_not_exists {
            return Err(Code::Syntax.error("OR REPLACE and IF NOT EXISTS cannot be combined"));
        }
        let path = self.path()?;
        Ok(match kind {
            Kind::Table if is_external => {
                let (columns, mut partition_columns, mut options) =
                    (self.plain_columns()?, None, OptionList::default());
                loop {
                    if self.takes("WITH CONNECTION") {
                        crate::refuse(&[(self.sees("DEFAULT"), "WITH CONNECTION DEFAULT")])?;
                        options.set("connection".into(), self.path()?.quoted());
                    } else if self.takes("WITH PARTITION COLUMNS") {
                        partition_columns = Some(self.plain_columns()?);
                    } else if self.takes("OPTIONS") {
                        self.more_options(&mut options)?;
                    } else {
                        break self.end().map_err(|_| self.refusal("CREATE EXTERNAL TABLE ..."))?;
                    }
                }
                Statement::CreateExternalTable(CreateExternalTable {
                    path,
                    or_replace,
                    if_not_exists,
                    is_temporary,
                    columns,
                    partition_columns,
                    options,
                })
            }
            Kind::Table | Kind::Schema if or_replace => {
                return Err(unsupported(format!("CREATE OR REPLACE for a {kind}"))
                    .with_hint("DROP it first"));
            }
            Kind::Schema => Statement::CreateSchema { path, if_not_exists },
            Kind::Table => {
                let (mut columns, mut roles) = (Vec::new(), Roles::default());
                if self.takes("(") {
                    columns.extend(
                        self.list(|reader| reader.element(&mut roles))?.into_iter().flatten(),
                    );
                    self.expect(")")?;
                }
                let (mut options, mut storage) = (OptionList::default(), Storage::default());
                loop {
                    if self.takes("WITH") {
                        self.more_options(&mut options)?;
                    } else if self.sees("PRIMARY KEY") {
                        self.element(&mut roles)?;
                    } else if !self.storage_clause(&mut storage)? {
                        break;
                    }
                }
                let query = self.takes("AS").then(|| self.query()).transpose()?;
                self.end().map_err(|_| self.refusal("CREATE TABLE ..."))?;
                Statement::CreateTable(CreateTable {
                    path,
                    if_not_exists,
                    columns,
                    primary_key: roles.primary_key,
                    metadata: roles.metadata,
                    options,
                    storage,
                    query,
                })
            }
            Kind::View if self.takes("WITH METRICS") => {
                self.expect("LANGUAGE YAML").and_then(|()| self.expect("AS"))?;
                Statement::CreateMetricView(CreateMetricView {
                    path,
                    or_replace,
                    if_not_exists,
                    must_exist: false,
                    yaml_start: self.start_of_text(),
                    yaml: self.value()?,
                })
            }
            Kind::View | Kind::MaterializedView => {
                let columns = if self.sees("(") { self.names()? } else { Vec::new() };
                let mut storage =
                    if kind == Kind::View { Storage::default() } else { self.view_storage()? };
                if self.sees("SELECT") {
                    return Err(self.expected("AS"));
                }
                self.expect("AS").map_err(|_| self.refusal("CREATE VIEW ..."))?;
                let (materialized, query) = (kind == Kind::MaterializedView, self.query()?);
                self.takes("WITH DATA");
                storage
                    .division
                    .iter_mut()
                    .for_each(|division| infer_grains(division, &columns, &query));
                Statement::CreateView(CreateView {
                    path,
                    materialized,
                    or_replace,
                    if_not_exists,
                    columns,
                    storage,
                    query,
                })
            }
            Kind::Index => unreachable!("its name is optional, so it was read apart"),
            Kind::Connection => {
                self.expect("WITH")?;
                Statement::CreateConnection(CreateConnection {
                    path,
                    or_replace,
                    if_not_exists,
                    options: self.options()?,
                })
            }
            Kind::Sink => {
                let (input, options) = sinks::input_and_options(self)?;
                Statement::CreateSink(CreateSink {
                    path,
                    or_replace,
                    if_not_exists,
                    input,
                    options,
                })
            }
        })
    }

    pub fn alter(&mut self) -> Result<Statement> {
        if self.takes("MATERIALIZED VIEW") {
            return self.alter_view();
        }
        if self.takes("VIEW") {
            let path = self.path()?;
            self.expect("AS").map_err(|_| self.refusal("ALTER VIEW ..."))?;
            crate::refuse(&[(
                ["SELECT", "WITH", "("].iter().any(|start| self.sees(start)),
                "ALTER VIEW ... AS query",
            )])
            .map_err(|error| error.with_hint("use CREATE OR REPLACE VIEW"))?;
            return Ok(Statement::CreateMetricView(CreateMetricView {
                path,
                or_replace: true,
                if_not_exists: false,
                must_exist: true,
                yaml_start: self.start_of_text(),
                yaml: self.value()?,
            }));
        }
        if self.takes("SINK") {
            let sink = self.path()?;
            self.expect("RESUME").map_err(|_| {
                self.refusal("ALTER SINK ...")
                    .with_hint("CREATE OR REPLACE gives a sink or a connection new options")
            })?;
            return Ok(Statement::ResumeSink(sink));
        }
        let _ = self.sees("EXTERNAL TABLE") && self.takes("EXTERNAL");
        self.expect("TABLE").map_err(|_| {
            self.refusal("ALTER")
                .with_hint("CREATE OR REPLACE gives a sink or a connection new options")
        })?;
        let table = self.path()?;
        if self.takes("REFRESH") {
            let uris = if self.sees("[") { self.values()? } else { Vec::new() };
            return Ok(Statement::RefreshExternal { table, uris, is_call: false });
        }
        if let Some(change) = self.partition_change(&table)? {
            return Ok(Statement::AlterPartitions { table, change });
        }
        if self.takes("SET OPTIONS") || self.sees("SET (") && self.takes("SET") {
            return Ok(Statement::SetOptions { table, options: self.options()? });
        }
        if self.takes("RESUME") {
            let how = match () {
                _ if self.takes("SKIP") => Resumption::Skip,
                _ if self.takes("SNAPSHOT") => Resumption::Snapshot,
                _ => Resumption::Retry,
            };
            return Ok(Statement::Resume { table, how });
        }
        if self.takes("CLEAR") {
            self.expect("REJECTED")?;
            return Ok(Statement::ClearRejected(table));
        }
        self.expect("ADD").map_err(|_| self.refusal("ALTER TABLE ..."))?;
        self.takes("COLUMN");
        let (if_not_exists, mut roles) = (self.takes("IF NOT EXISTS"), Roles::default());
        match self.element(&mut roles)? {
            Some(column) if roles.primary_key.is_empty() => {
                let metadata = roles.metadata.pop().map(|(_, key)| key);
                Ok(Statement::AddColumn { table, column, metadata, if_not_exists })
            }
            _ => Err(unsupported("adding a PRIMARY KEY")),
        }
    }

    pub fn names(&mut self) -> Result<Vec<String>> {
        self.expect("(")?;
        let names = self.list(Self::name)?;
        self.expect(")")?;
        Ok(names)
    }

    /// An external table's columns, if they are given.
    fn plain_columns(&mut self) -> Result<Vec<Column>> {
        let (mut columns, mut roles) = (Vec::new(), Roles::default());
        if self.takes("(") {
            columns.extend(self.list(|reader| reader.element(&mut roles))?.into_iter().flatten());
            self.expect(")")?;
        }
        let has_default = columns.iter().any(|column| column.default.is_some());
        crate::refuse(&[
            (!roles.primary_key.is_empty(), "a PRIMARY KEY on an external table"),
            (!roles.metadata.is_empty(), "a METADATA column in an external table"),
            (has_default, "a DEFAULT on an external table"),
        ])?;
        Ok(columns.into_iter().map(|definition| definition.column).collect())
    }

    /// A column, or a `PRIMARY KEY (...)`.
    fn element(&mut self, roles: &mut Roles) -> Result<Option<ColumnDefinition>> {
        let Roles { primary_key, metadata } = roles;
        let mut set_key =
            |names: Vec<String>| match std::mem::replace(primary_key, names).is_empty() {
                true => Ok(()),
                false => Err(Code::BadTable.error("a table can have only one PRIMARY KEY")),
            };
        if self.takes("CONSTRAINT") {
            self.name()?;
        }
        if self.takes("PRIMARY KEY") {
            return set_key(self.names()?).map(|()| None);
        }
        if ["UNIQUE (", "CHECK (", "FOREIGN KEY", "EXCLUDE (", "LIKE"]
            .iter()
            .any(|other| self.sees(other))
        {
            return Err(self.refusal("the constraint"));
        }
        let name = self.name()?;
        let sql_type = self.0.parse_data_type().map_err(from_parser)?;
        let mut column = Column::new(&name, types::from_sql(&sql_type)?);
        column.max_chars = types::max_chars(&sql_type);
        let mut default = None;
        while !self.sees(",") && !self.sees(")") && self.end().is_err() {
            if self.takes("NOT NULL") {
                column.not_null = true;
            } else if self.takes("PRIMARY KEY") {
                set_key(vec![name.clone()])?;
            } else if self.takes("DEFAULT") {
                // Above the precedence of `NOT NULL`, which may follow.
                let floor = crate::sqlparser::dialect::Precedence::Is;
                let floor = crate::sqlparser::dialect::Dialect::prec_value(
                    &super::Viewmill::default(),
                    floor,
                );
                let value = self.0.parse_subexpr(floor).map_err(from_parser)?;
                refuse_session_calls(&value, "a DEFAULT")?;
                default = Some(Expression(Box::new(value)));
            } else if self.takes("METADATA") {
                let key = if self.takes("FROM") { self.value()? } else { name.clone() };
                if metadata.iter().any(|(other, _)| *other == name) {
                    let message = format!("column \"{name}\" has METADATA twice");
                    return Err(Code::Syntax.error(message));
                }
                metadata.push((name.clone(), key));
            } else if self.takes("COMMENT") {
                self.value()?;
            } else if !self.takes("NULL") {
                return Err(self.refusal("the constraint"));
            }
        }
        Ok(Some(ColumnDefinition { column, default }))
    }

    pub fn options(&mut self) -> Result<OptionList> {
        let mut options = OptionList::default();
        self.more_options(&mut options).map(|()| options)
    }

    pub fn more_options(&mut self, options: &mut OptionList) -> Result<()> {
        if self.takes("( )") {
            return Ok(());
        }
        self.expect("(")?;
        self.list(|reader| {
            let name = reader.value()?.to_lowercase();
            reader.expect("=")?;
            let was_set = match () {
                _ if reader.takes("env (") => {
                    (options.set_variable(name.clone(), reader.value()?), reader.expect(")")?).0
                }
                _ if reader.takes("INTERVAL 0") => {
                    (options.set(name.clone(), "0".into()), reader.value()?).0
                }
                _ if reader.sees("INTERVAL") => {
                    options.set(name.clone(), reader.interval()?.to_string())
                }
                _ if reader.sees("[") => options.set_list(name.clone(), &reader.values()?),
                _ => options.set(name.clone(), reader.value()?),
            };
            match was_set {
                true => Err(Code::BadOption.error(format!("option \"{name}\" is given twice"))),
                false => Ok(()),
            }
        })?;
        self.expect(")")
    }

    /// `['a', 'b']`.
    pub fn values(&mut self) -> Result<Vec<String>> {
        self.expect("[")?;
        let values = self.list(Self::value)?;
        self.expect("]").map(|()| values)
    }
}
