//! The statements that have a result. They change nothing.

use viewmill_change::{Code, Result};
use viewmill_sql::{AccessListing, AccessStatement, Password, Path, Rows, Select, Statement};

use super::{Session, Status};
use crate::ddl;
use crate::listing::Listing;
use crate::query::{self, Reader, Running, SessionState, system};

pub(super) fn has_rows(statement: &Statement) -> bool {
    use Statement::*;
    matches!(
        statement,
        Query(_)
            | Explain { .. }
            | ExplainView(_)
            | Describe(_)
            | DescribeExtended(_)
            | Show { .. }
            | ShowAccess(_)
            | ShowCreate(_)
            | ShowPartitions(_)
            | ShowSetting(_)
    )
}

impl Session {
    /// Fails if the statement is one that only admin may run.
    pub(crate) fn authorize(&self, statement: &Statement) -> Result<()> {
        use Statement::*;
        self.interrupt.check_alive()?;
        if self.user.is_admin() || matches!(statement, Set { .. } | Reset(_) | Rollback) {
            return Ok(());
        }
        let snapshot = self.shared.published.durable();
        let name = snapshot.catalog.access.name(self.user)?;
        match statement {
            Query(_) | Explain { .. } | Describe(_) | DescribeExtended(_) | Show { .. } | ShowPartitions(_) | ShowSetting(_) => Ok(()),
            Write(_) | Truncate(_) | Request(_) | Set { .. } | Reset(_) | Use(_) => Ok(()),
            // Whether the user owns it is checked as it is worked out.
            _ if ddl::is_for_owners(statement) => Ok(()),
            Refresh(_) | ShowCreate(_) => Ok(()),
            Begin(_) | SetTransaction(_) | SetSessionModes(_) | Commit | Rollback | Savepoint(_) | Release(_) | RollbackTo(_) => Ok(()),
            ShowAccess(AccessListing::Grants { grantee, .. }) if grantee.as_ref().is_none_or(|grantee| grantee == name) => Ok(()),
            Access(AccessStatement::SetPassword { user, password: Password::Written(_) }) if user == name => Ok(()),
            _ => Err(Code::Forbidden.error(format!("permission denied: this statement needs the rights of admin, and the user is {name}"))),
        }
    }

    /// None for a statement that has no result.
    pub(crate) fn answer(
        &mut self,
        statement: &Statement,
        running: &Running,
    ) -> Result<Option<Rows>> {
        match statement {
            _ if !has_rows(statement) => return Ok(None),
            Statement::ShowSetting(None) => {
                let settings = Listing::of(self.all_settings()).text("name", |it| it.0.clone());
                return Ok(Some(
                    settings
                        .text("setting", |it| it.1.clone())
                        .maybe("description", |_| None)
                        .rows(),
                ));
            }
            Statement::ShowSetting(Some(name)) => {
                let capitalized = ["DateStyle", "IntervalStyle", "TimeZone"];
                let name = capitalized
                    .into_iter()
                    .find(|it| it.eq_ignore_ascii_case(name))
                    .unwrap_or(name);
                return Ok(Some(
                    Listing::of([self.setting(name)?]).text(name, String::clone).rows(),
                ));
            }
            Statement::Query(select) => {
                self.begin_reading(running)?;
                self.commit_unkept_rows(select, running)?;
            }
            Statement::Explain { .. } => self.begin_reading(running)?,
            _ => {}
        }
        let snapshot = self.snapshot()?;
        let reader = &self.reader(&snapshot, running);
        if matches!(
            statement,
            Statement::Query(_)
                | Statement::Explain { .. }
                | Statement::ExplainView(_)
                | Statement::ShowPartitions(_)
        ) {
            reader.wait_for_sources()?;
        }
        let preferences = self.settings.preferences;
        let stored = |path: &Path| reader.catalog().find_for(self.user, path, &self.search, None);
        Ok(Some(match statement {
            Statement::Query(select) => query::answer(reader, select, preferences)?,
            Statement::Explain { select, runs } => {
                query::explain(reader, select, *runs, preferences)?
            }
            Statement::ExplainView(path) => query::explain_view(reader, stored(path)?)?,
            Statement::Describe(path) | Statement::DescribeExtended(path) => {
                let (id, entry) = reader.find(path)?;
                let extended = matches!(statement, Statement::DescribeExtended(_))
                    .then(|| system::describe_metric_view(reader, entry));
                extended.flatten().unwrap_or_else(|| system::describe(reader, id, entry))
            }
            Statement::ShowAccess(listing) => system::list_access(reader, listing)?,
            Statement::ShowPartitions(path) => system::partitions_of(reader, stored(path)?)?,
            Statement::ShowCreate(path)
                if !self.user.is_admin()
                    && let Err(refusal) = ddl::owned(reader, path) =>
            {
                return Err(refusal);
            }
            Statement::ShowCreate(path) => Listing::of([reader.find(path)?.1])
                .text("name", |entry| entry.name.clone())
                .text("sql", |entry| entry.sql.clone())
                .rows(),
            Statement::Show { kind, schema } => system::show(
                reader,
                *kind,
                schema.as_ref().map(|path| reader.schema_at(path)).transpose()?,
            )?,
            other => unreachable!("{other:?} has no rows"),
        }))
    }

    /// A view is computed afresh to show a transaction its own writes, and a table with `retain = false`
    /// has no rows for that. So if a message ends by reading such a view, and could read it as it is,
    /// its writes are committed first.
    fn commit_unkept_rows(&mut self, select: &Select, running: &Running) -> Result<()> {
        if !self.ends_message
            || self.transaction.status != Status::Implicit
            || self.transaction.overlays.is_empty()
        {
            return Ok(());
        }
        let snapshot = self.snapshot()?;
        let trial = Running { parameters: running.parameters, ..Running::under(&running.deadline) };
        let reader: Reader = self.reader(&snapshot, &trial);
        let is_unkept = |id: &_| snapshot.tables.get(id).is_some_and(|table| !table.rows.retains());
        if !reader.plan(select)?.relations().iter().any(is_unkept) {
            return Ok(());
        }
        let before = reader.committed();
        before.run(&*before.plan(select)?, None)?;
        self.leave_transaction("", &running.deadline)
    }
}
