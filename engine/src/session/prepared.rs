//! A statement that has been parsed.

use std::sync::Arc;

use parking_lot::Mutex;
use viewmill_change::{Error, Result};
use viewmill_sql::{Parsed, Plans, Script, Select, Statement};

use crate::environment::guarded;
use crate::query::PlanKey;

pub struct Prepared {
    pub statement: Statement,
    /// The greatest `n` of its parameters `$n`.
    pub parameters: usize,
    pub(crate) text: Arc<str>,
    pub(crate) line: u64,
    pub(crate) column: u64,
    pub(crate) plans: Option<Mutex<Plans<PlanKey>>>,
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

    /// Its text, with no password or key.
    pub fn shown_text(&self) -> String {
        viewmill_sql::without_secrets(&self.text)
    }

    /// `error`, pointing at the word of this statement that it is about.
    pub fn located(&self, error: Error) -> Error {
        viewmill_sql::located(error, &self.text, self.line, self.column)
    }

    /// The statement that this `PREPARE` holds, which has so many `parameters`.
    pub fn inner(&self, statement: &Statement, parameters: usize) -> Self {
        Self {
            statement: statement.clone(),
            parameters,
            text: self.text.clone(),
            plans: None,
            ..*self
        }
        .reused()
    }

    /// A query that is part of this statement.
    pub fn part(&self, select: &Select) -> Self {
        Self { statement: Statement::Query(select.clone()), text: "".into(), plans: None, ..*self }
    }
}
