//! The extended protocol: prepared statements, and the portals that run them.

use std::cell::OnceCell;
use std::rc::Rc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, SchemaRef};
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete,
    PortalSuspended,
};
use pgwire::messages::response::EmptyQueryResponse;
use viewmill_change::{Code, Result, cast_in};
use viewmill_engine::Prepared;
use viewmill_sql::{Request, Statement as Sql};

use super::connection::Connection;
use super::decode;
use super::execute::Answer;
use super::stream::{Formats, Stream, Until, changes_schema};
use super::wire::violation;
use viewmill_sql::postgres::{Base, Type};

/// The most prepared statements, and the most portals and cursors, that one connection may keep.
const MAX_KEPT: usize = 10_000;

pub(super) struct Statement {
    sql: Rc<str>,
    /// One or none.
    prepared: Rc<[Prepared]>,
    parameters: Vec<(Type, DataType)>,
    /// The columns that the client was told of, by which it will read the rows.
    described: OnceCell<SchemaRef>,
}

pub(super) struct Portal {
    pub state: State,
    pub formats: Formats,
    pub outlives_transaction: bool,
}

pub(super) enum State {
    Bound(Rc<Statement>, Vec<ArrayRef>),
    Run(Answer),
}

pub(super) fn no_portal(name: &str) -> viewmill_change::Error {
    Code::UndefinedCursor.error(format!("cursor or portal \"{name}\" does not exist"))
}

fn check_room(what: &str, name: &str, is_taken: bool, count: usize) -> Result<()> {
    match () {
        _ if is_taken && !name.is_empty() => {
            Err(Code::AlreadyExists.error(format!("{what} \"{name}\" already exists")))
        }
        _ if count >= MAX_KEPT => {
            Err(Code::Limit.error(format!("a connection may keep at most {MAX_KEPT} {what}s")))
        }
        _ => Ok(()),
    }
}

impl Connection<'_> {
    fn statement(&mut self, name: Option<String>) -> Result<Rc<Statement>> {
        let statement = self.named_statement(&name.unwrap_or_default())?;
        self.sql = statement.sql.clone();
        Ok(statement)
    }

    pub fn named_statement(&self, name: &str) -> Result<Rc<Statement>> {
        let missing = || {
            Code::UndefinedStatement.error(format!("prepared statement \"{name}\" does not exist"))
        };
        self.statements.get(name).cloned().ok_or_else(missing)
    }

    /// SQL's `PREPARE`. The first `types` of the parameters are given.
    pub fn prepare(&mut self, name: &str, prepared: Prepared, types: &[DataType]) -> Result<()> {
        check_room(
            "prepared statement",
            name,
            self.statements.contains_key(name),
            self.statements.len(),
        )?;
        let mut given = types
            .iter()
            .map(|it| self.client.resolved(it).map(Some))
            .collect::<Result<Vec<_>>>()?;
        given.resize(given.len().max(prepared.parameters), None);
        let types = self.client.parameter_types(&prepared, given);
        self.client.describe(&prepared, &types)?;
        let parameters = types.into_iter().map(|it| (Type::of(&it), it)).collect();
        let statement = Statement {
            sql: self.sql.clone(),
            prepared: [prepared].into(),
            parameters,
            described: OnceCell::new(),
        };
        self.statements.insert(name.into(), statement.into());
        Ok(())
    }

    /// SQL's `EXECUTE`, with a query that gives the values of the parameters.
    pub fn execute_named(
        &mut self,
        name: &str,
        arguments: Option<Prepared>,
        parameters: &[ArrayRef],
        more: bool,
    ) -> Result<Answer> {
        let statement = self.named_statement(name)?;
        let rows = arguments
            .map(|query| self.client.run(&query, parameters, true))
            .transpose()?
            .and_then(|it| it.rows);
        let row = rows.iter().flat_map(|rows| rows.batches()).find(|batch| batch.num_rows() > 0);
        let given = row.map_or(&[][..], |row| row.columns());
        if given.len() != statement.parameters.len() {
            let message = format!(
                "prepared statement \"{name}\" takes {} parameters, not {}",
                statement.parameters.len(),
                given.len()
            );
            return Err(Code::Syntax.error(message));
        }
        let values = given
            .iter()
            .zip(&statement.parameters)
            .map(|(value, (_, to))| cast_in(value, to, self.client.zone()));
        let values = values.collect::<Result<_>>()?;
        self.answer(State::Bound(statement, values), more)
    }

    pub fn keep_portal(&mut self, name: String, portal: Portal) -> Result<()> {
        check_room("cursor", &name, self.portals.contains_key(&name), self.portals.len())?;
        self.portals.insert(name, portal);
        Ok(())
    }

    pub fn parse(&mut self, Parse { name, query, type_oids, .. }: Parse) -> Result<()> {
        let (name, prepared) = (name.unwrap_or_default(), self.prepared(&query)?);
        check_room(
            "prepared statement",
            &name,
            self.statements.contains_key(&name),
            self.statements.len(),
        )?;
        if prepared.len() > 1 {
            return Err(Code::Syntax.error("a prepared statement cannot hold several statements"));
        }
        let mut given =
            type_oids.iter().map(|&oid| Type::given(oid)).collect::<Result<Vec<_>>>()?;
        given.resize(given.len().max(prepared.first().map_or(0, |only| only.parameters)), None);
        if let Some(Prepared { statement: Sql::Query(select), parameters: 1.., .. }) =
            prepared.first()
        {
            for (index, is_array) in select.oid_parameters() {
                given[index].get_or_insert(Type { base: Base::Oid, is_array });
            }
        }
        let known = given.iter().map(|given| given.map(Type::data_type)).collect();
        let found = match prepared.first() {
            Some(only) => self.client.parameter_types(only, known),
            None => Vec::new(),
        };
        let parameters = given
            .into_iter()
            .zip(found)
            .map(|(given, found)| (given.unwrap_or_else(|| Type::of(&found)), found))
            .collect();
        self.statements.insert(
            name,
            Rc::new(Statement {
                sql: self.sql.clone(),
                prepared,
                parameters,
                described: OnceCell::new(),
            }),
        );
        self.wire.send(ParseComplete::new())
    }

    pub fn bind(&mut self, bind: Bind) -> Result<()> {
        let statement = self.statement(bind.statement_name)?;
        if bind.parameters.len() != statement.parameters.len() {
            return Err(violation(format!(
                "there are {} values for {} parameters",
                bind.parameters.len(),
                statement.parameters.len()
            )));
        }
        let formats = Formats::new(bind.parameter_format_codes)?;
        formats.check(bind.parameters.len())?;
        let value = |(index, ((pg, data_type), bytes)): (
            usize,
            (&(Type, DataType), &Option<bytes::Bytes>),
        )| {
            let value = decode::parameter(
                *pg,
                data_type,
                bytes.as_deref(),
                formats.is_binary(index),
                self.client.zone(),
            );
            value.map_err(|error| error.at(format_args!("parameter ${}", index + 1)))
        };
        let values = statement
            .parameters
            .iter()
            .zip(&bind.parameters)
            .enumerate()
            .map(value)
            .collect::<Result<_>>()?;
        let portal = Portal {
            state: State::Bound(statement, values),
            formats: Formats::new(bind.result_column_format_codes)?,
            outlives_transaction: false,
        };
        self.keep_portal(bind.portal_name.unwrap_or_default(), portal)?;
        self.wire.send(BindComplete::new())
    }

    /// The columns of a statement's result, found without running it.
    fn columns(&mut self, statement: &Statement) -> Result<Option<SchemaRef>> {
        let Some(prepared) = statement.prepared.first() else {
            return Ok(None);
        };
        let types =
            Vec::from_iter(statement.parameters.iter().map(|(_, data_type)| data_type.clone()));
        match &prepared.statement {
            Sql::Request(Request::Execute { name, .. }) => {
                let inner = self.named_statement(name)?;
                self.columns(&inner)
            }
            Sql::Request(Request::Subscribe(subscribe)) => {
                changes_schema(&self.client.followed_columns(&subscribe.followed, &types)?)
                    .map(Some)
            }
            Sql::Request(Request::Fetch { cursor, returns_rows: true, .. }) => {
                Ok(Some(self.cursor(cursor)?.schema.clone()))
            }
            _ => self.client.describe(prepared, &types),
        }
    }

    pub fn describe(&mut self, Describe { target_type, name, .. }: Describe) -> Result<()> {
        let (schema, formats) = if target_type == b'S' {
            let statement = self.statement(name)?;
            let schema = self
                .columns(&statement)?
                .map(|schema| statement.described.get_or_init(|| schema).clone());
            self.wire.send(ParameterDescription::new(
                statement.parameters.iter().map(|(pg, _)| pg.oid()).collect(),
            ))?;
            (schema, Formats::TEXT)
        } else {
            let name = name.unwrap_or_default();
            let mut portal = self.portals.remove(&name).ok_or_else(|| no_portal(&name))?;
            // It is about to be run, and planning it twice would double a short query's time.
            if matches!(&portal.state, State::Bound(statement, _) if matches!(statement.prepared[..], [Prepared { statement: Sql::Query(_), .. }]))
            {
                portal.state = State::Run(self.answer(portal.state, true)?);
            }
            let schema = match &portal.state {
                State::Bound(statement, _) => self.columns(statement)?,
                State::Run(Answer::Rows(rows)) => Some(rows.schema.clone()),
                State::Run(Answer::Done(_)) => None,
            };
            (schema, self.portals.entry(name).or_insert(portal).formats.clone())
        };
        match schema {
            Some(schema) => Stream::empty(schema).describe(self.wire, &formats),
            None => self.wire.send(NoData::new()),
        }
    }

    /// Runs a portal's statement, unless that has been done. An empty one has an empty tag.
    pub fn answer(&mut self, state: State, more: bool) -> Result<Answer> {
        let (statement, values) = match state {
            State::Run(answer) => return Ok(answer),
            State::Bound(statement, values) => (statement, values),
        };
        self.sql = statement.sql.clone();
        let Some(prepared) = statement.prepared.first() else {
            return Ok(Answer::Done(String::new()));
        };
        let mut answer = self.execute(prepared, &values, more)?;
        if let (Answer::Rows(rows), Some(described)) = (&mut answer, statement.described.get()) {
            rows.check_columns(described)?;
        }
        Ok(answer)
    }

    pub fn execute_portal(&mut self, Execute { name, max_rows, .. }: Execute) -> Result<()> {
        let name = name.unwrap_or_default();
        let portal = self.portals.remove(&name).ok_or_else(|| no_portal(&name))?;
        let is_request = matches!(&portal.state, State::Bound(statement, _) if matches!(statement.prepared[..], [Prepared { statement: Sql::Request(_), .. }]));
        let more = is_request || self.wire.peek()? != b'S';
        let mut answer = self.answer(portal.state, more)?;
        match &mut answer {
            Answer::Done(tag) if tag.is_empty() => self.wire.send(EmptyQueryResponse::new())?,
            Answer::Done(tag) => self.complete(tag)?,
            Answer::Rows(rows) => {
                let until = usize::try_from(max_rows)
                    .ok()
                    .filter(|&rows| rows > 0)
                    .map_or(Until::End, Until::Rows);
                let count =
                    rows.send(self.wire, self.client.interrupt(), &portal.formats, until)?;
                if rows.is_over() {
                    self.complete(&rows.tag(count))?
                } else {
                    self.wire.send(PortalSuspended::new())?
                }
            }
        }
        self.portals.insert(name, Portal { state: State::Run(answer), ..portal });
        Ok(())
    }

    pub fn close(&mut self, Close { target_type, name, .. }: Close) -> Result<()> {
        let name = name.unwrap_or_default();
        match target_type {
            b'S' => drop(self.statements.remove(&name)),
            _ => drop(self.portals.remove(&name)),
        }
        self.wire.send(CloseComplete::new())
    }
}
