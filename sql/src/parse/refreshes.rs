//! The clauses on how a table or view is stored and refreshed, which may come in any order, and
//! the statements that alter and start refreshes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::TimestampMicrosecondType;
use viewmill_change::{Code, Result, convert, types};

use super::statements::Reader;
use crate::{Cadence, Path, Refresh, Statement, Storage, ViewChange};

impl Reader<'_> {
    /// Reads one more clause, and says whether there was one.
    pub fn storage_clause(&mut self, storage: &mut Storage) -> Result<bool> {
        match () {
            _ if storage.division.is_none() && self.takes("PARTITION BY") => {
                storage.division = Some(self.division()?)
            }
            _ if self.takes("PROPERTIES") || self.takes("OPTIONS") => {
                self.more_options(&mut storage.properties)?
            }
            // It is shown with the rest of the statement.
            _ if self.takes("COMMENT") => drop(self.value()?),
            _ if self.takes("DISTRIBUTED BY") => {
                if !self.takes("RANDOM") {
                    self.expect("HASH").and_then(|()| self.names())?;
                }
                self.takes("BUCKETS").then(|| self.value()).transpose()?;
                storage.hints.push("DISTRIBUTED BY");
            }
            _ if self.takes("ENGINE = OLAP") => storage.hints.push("ENGINE"),
            _ => {
                let Some(hint) = ["CLUSTER BY", "ORDER BY", "DUPLICATE KEY"]
                    .into_iter()
                    .find(|hint| self.takes(hint))
                else {
                    return Ok(false);
                };
                if self.sees("(") { self.names() } else { self.list(Self::name) }?;
                storage.hints.push(hint);
            }
        }
        Ok(true)
    }

    pub fn view_storage(&mut self) -> Result<Storage> {
        let mut storage = Storage::default();
        loop {
            if storage.cadence.is_none() && self.takes("REFRESH") {
                storage.is_deferred = self.takes("DEFERRED");
                let has_moment = storage.is_deferred || self.takes("IMMEDIATE");
                let has_cadence =
                    ["ASYNC", "MANUAL", "SCHEDULE"].iter().any(|word| self.sees(word));
                storage.cadence = Some(if has_moment && !has_cadence {
                    Cadence::Manual
                } else {
                    self.cadence()?
                });
            } else if !self.storage_clause(&mut storage)? {
                return Ok(storage);
            }
        }
    }

    fn cadence(&mut self) -> Result<Cadence> {
        if self.takes("MANUAL") {
            return Ok(Cadence::Manual);
        } else if !self.takes("SCHEDULE") {
            self.expect("ASYNC").map_err(|_| self.expected("ASYNC or MANUAL"))?;
            if !self.sees("START") && !self.sees("EVERY") {
                return Ok(Cadence::OnChange);
            }
        }
        let mut start = None;
        if self.takes("START (") {
            let text: ArrayRef = Arc::new(StringArray::from(vec![self.value()?]));
            start = Some(
                convert(&text, &types::TIMESTAMP)?
                    .as_primitive::<TimestampMicrosecondType>()
                    .value(0),
            );
            self.expect(")")?;
        }
        let span = self.expect("EVERY (").and_then(|()| self.interval())?;
        if span.shift(0, 1) < 1_000_000 {
            return Err(Code::Limit
                .error("refreshes must be at least a second apart")
                .with_hint("a view with no REFRESH clause is always fresh"));
        }
        self.expect(")").map(|()| Cadence::Every { start, span })
    }

    /// What follows `ALTER MATERIALIZED VIEW view`.
    pub fn alter_view(&mut self, view: Path) -> Result<Statement> {
        let change = match () {
            _ if self.takes("ACTIVE") => ViewChange::Active(true),
            _ if self.takes("INACTIVE") => ViewChange::Active(false),
            _ if self.takes("SWAP WITH") => ViewChange::Swap(self.path()?),
            _ if self.takes("SET OPTIONS") || self.takes("SET") => ViewChange::Set(self.options()?),
            _ if self.takes("REBUILD") => ViewChange::Rebuild,
            _ if self.takes("REFRESH") => ViewChange::Cadence(self.cadence()?),
            _ => return Err(self.refusal("ALTER MATERIALIZED VIEW ...")),
        };
        Ok(Statement::AlterView { view, change })
    }

    /// What follows `REFRESH MATERIALIZED VIEW`.
    pub fn refresh(&mut self) -> Result<Statement> {
        // No refresh keeps readers out.
        self.takes("CONCURRENTLY");
        let (path, is_forced) = (self.path()?, self.takes("FORCE"));
        let range = self.takes("PARTITION").then(|| self.ends()).transpose()?;
        let is_forced = self.takes("FORCE") || is_forced;
        let waits = self.takes("WITH SYNC MODE")
            || self.takes("WITH DATA")
            || !self.takes("WITH ASYNC MODE");
        self.end().map_err(|_| self.refusal("REFRESH ..."))?;
        Ok(Statement::Refresh(Refresh { path, range, is_forced, waits }))
    }

    /// What follows `CALL`.
    pub fn call(&mut self) -> Result<Statement> {
        let procedure = self.path()?.to_string().to_lowercase();
        self.expect("(")?;
        let name = self.value()?;
        let path = Path::parse(&name).or_else(|_| Path::parse(&format!("`{name}`")))?;
        let statement = match procedure.as_str() {
            "bq.refresh_materialized_view" => {
                Statement::Refresh(Refresh { path, range: None, is_forced: false, waits: true })
            }
            "bq.refresh_external_metadata_cache" => {
                let uris = if self.takes(",") { self.values()? } else { Vec::new() };
                Statement::RefreshExternal { table: path, uris, is_call: true }
            }
            _ => {
                return Err(
                    Code::UndefinedFunction.error(format!("procedure {procedure} does not exist"))
                );
            }
        };
        self.expect(")").map(|()| statement)
    }
}
