//! `CREATE`. It is read here word by word, so a clause that is not read is refused.

use viewmill_change::{Code, OptionList, Result};

use super::columns::{self, Roles};
use super::partitions::infer_grains;
use super::statements::Reader;
use super::{routines, sinks, streaming};
use crate::{
    CreateConnection, CreateExternalTable, CreateMetricView, CreateSink, CreateTable, CreateView,
    Kind, Lifetime, Statement, Storage, unsupported,
};
use sqlparser::tokenizer::Token;

impl Reader<'_> {
    /// Where the text of the next literal starts, after its opening quote.
    pub fn start_of_text(&self) -> (u64, u64) {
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
        let is_for_session = ["TEMP", "TEMPORARY", "LOCAL TEMP", "LOCAL TEMPORARY"]
            .iter()
            .any(|words| self.sees(&format!("{words} TABLE")) && self.takes(words));
        let is_unique = self.sees("UNIQUE INDEX") && self.takes("UNIQUE");
        let kind = self
            .kind("")
            .filter(|kind| !is_external || *kind == Kind::Table)
            .ok_or_else(|| self.refusal("CREATE"))?;
        if kind == Kind::Index {
            crate::refuse(&[(or_replace, "CREATE OR REPLACE for an index")])?;
            return super::indexes::create(self, is_unique).map(Statement::CreateIndex);
        }
        let if_not_exists = self.takes("IF NOT EXISTS");
        if or_replace && if_not_exists {
            return Err(Code::Syntax.error("OR REPLACE and IF NOT EXISTS cannot be combined"));
        }
        let path = self.path()?;
        Ok(match kind {
            Kind::Table if is_external => {
                let (columns, mut partition_columns, mut options) =
                    (columns::plain(self)?, None, OptionList::default());
                loop {
                    if self.takes("WITH CONNECTION") {
                        crate::refuse(&[(self.sees("DEFAULT"), "WITH CONNECTION DEFAULT")])?;
                        options.set("connection".into(), self.path()?.quoted());
                    } else if self.takes("WITH PARTITION COLUMNS") {
                        partition_columns = Some(columns::plain(self)?);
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
            Kind::Schema | Kind::Type if or_replace => {
                return Err(unsupported(format!("CREATE OR REPLACE for a {kind}"))
                    .with_hint("DROP it first"));
            }
            Kind::Schema => Statement::CreateSchema { path, if_not_exists },
            Kind::Function => routines::create_function(self, path, or_replace, if_not_exists)?,
            Kind::Type if if_not_exists => return Err(unsupported("IF NOT EXISTS for a type")),
            Kind::Type => routines::create_type(self, path)?,
            Kind::Table => {
                let mut roles = Roles::default();
                let columns = columns::list(self, &mut roles)?;
                let (mut options, mut storage) = (OptionList::default(), Storage::default());
                loop {
                    if self.takes("WITH") {
                        self.more_options(&mut options)?;
                    } else if self.sees("PRIMARY KEY") {
                        columns::element(self, &mut roles)?;
                    } else if !self.storage_clause(&mut storage)? {
                        break;
                    }
                }
                let lifetime = match is_for_session {
                    true if self.takes("ON COMMIT DROP") => Lifetime::Transaction,
                    true => {
                        self.takes("ON COMMIT PRESERVE ROWS");
                        crate::refuse(&[(self.sees("ON COMMIT"), "ON COMMIT DELETE")])?;
                        Lifetime::Session
                    }
                    false => Lifetime::Lasting,
                };
                let query = self.takes("AS").then(|| self.query()).transpose()?;
                let _ = query.is_some() && self.takes("WITH DATA");
                self.end().map_err(|_| self.refusal("CREATE TABLE ..."))?;
                Statement::CreateTable(Box::new(CreateTable {
                    path,
                    or_replace,
                    lifetime,
                    if_not_exists,
                    columns,
                    primary_key: roles.primary_key,
                    constraints: roles.constraints,
                    metadata: roles.metadata,
                    watermark: roles.watermark,
                    options,
                    storage,
                    query,
                }))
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
                storage.emits_on_close = streaming::takes_emit(self);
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

    pub fn names(&mut self) -> Result<Vec<String>> {
        self.expect("(")?;
        let names = self.list(Self::name)?;
        self.expect(")")?;
        Ok(names)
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
                _ if reader.sees("INTERVAL") => {
                    let length = reader.length()?.map_or("0".into(), |span| span.to_string());
                    options.set(name.clone(), length)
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
