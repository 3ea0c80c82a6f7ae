//! Whether a relation can be read, and what a reader should know of how old it may be.

use viewmill_catalog::access::UserId;
use viewmill_catalog::{Consistency, Entry, RefreshPolicy, with_name};
use viewmill_change::partition::Expiry;
use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_sql::Kind;

use super::Snapshot;
use crate::condition::Condition;

impl Snapshot {
    /// Fails while the relation, or one that it reads, has a failing row or a stopped source. A view
    /// that shows its last refresh hides all that is under it.
    pub fn check(&self, id: RelationId) -> Result<()> {
        if let Some(entry) = self.catalog.entries.get(&id) {
            entry.check_definition()?;
        }
        self.check_all([id], !self.is_serving)
    }

    /// Fails while a view's query has a failing row, whatever the view shows.
    pub fn check_query(&self, id: RelationId) -> Result<()> {
        let entry = self.catalog.get(id)?;
        self.check_all(entry.reads.keys().copied(), false)?;
        self.check_view(id).map_err(|error| error.at(entry.title()))
    }

    /// Why a materialized view fails whatever its rows are, if it does.
    pub fn fault(&self, id: RelationId) -> Option<&Error> {
        self.catalog.entries.get(&id)?.materialized()?.fault.as_ref()
    }

    /// Fails while one of the view's own operators does.
    pub fn check_view(&self, id: RelationId) -> Result<()> {
        let error = self.fault(id).or_else(|| self.views.get(&id)?.error.as_ref());
        error.cloned().map_or(Ok(()), Err)
    }

    fn check_all(
        &self,
        ids: impl IntoIterator<Item = RelationId>,
        counts_stops: bool,
    ) -> Result<()> {
        for id in self.catalog.upstream_until(ids, |id| self.is_held(id)) {
            let error = match self.tables.get(&id) {
                Some(table) if table.fault.is_some() || !counts_stops => table.fault.clone(),
                Some(table) => {
                    table.feed.as_ref().and_then(|feed| feed.tally.figures.lock().stopped.clone())
                }
                None if self.is_held(id) => None,
                None => self.check_view(id).err(),
            };
            if let Some(error) = error {
                return Err(error.at(self.catalog.entries[&id].title()));
            }
        }
        Ok(())
    }

    /// Why a table's source is not being read, if it is not.
    pub fn trouble(&self, id: RelationId) -> Option<(Condition, Error)> {
        match self.lakes.get(&id) {
            Some(table) => Some((Condition::Retrying, table.follower.trouble.lock().clone()?)),
            None => self.feed(id)?.tally.trouble(),
        }
    }

    /// A warning for each source under the relation that is not being read, and each failed refresh.
    pub fn halts(&self, id: RelationId) -> Vec<String> {
        let halt = |id: RelationId| {
            let (status, cause) = match self.trouble(id) {
                Some((condition, cause)) => (condition.to_string(), cause),
                None => {
                    let view = self.views.get(&id).filter(|view| view.is_held)?;
                    ("failing to refresh".into(), view.last_run.as_ref()?.error.clone()?)
                }
            };
            Some(format!(
                "{} is {status}, so this may be out of date: {}{}",
                self.catalog.entries[&id].title(),
                cause.message(),
                cause.hint().map_or(String::new(), |hint| format!("; {hint}"))
            ))
        };
        self.catalog.upstream([id]).into_iter().filter_map(halt).collect()
    }

    /// As [`Self::halts`], with nothing that the user may not see.
    pub fn halts_for(&self, user: UserId, id: RelationId) -> Vec<String> {
        match self.halts(id) {
            halts if user.is_admin() || halts.is_empty() => halts,
            _ => vec!["a source or a refresh has stopped, so this may be out of date".into()],
        }
    }

    pub fn policy(&self, id: RelationId) -> Option<&RefreshPolicy> {
        Some(&self.catalog.entries.get(&id)?.materialized()?.policy)
    }

    /// Whether it is a view that shows its last refresh, whatever has become of what it reads.
    pub fn is_held(&self, id: RelationId) -> bool {
        self.views.get(&id).is_some_and(|view| view.is_held)
    }

    pub fn is_suspended(&self, id: RelationId) -> bool {
        self.views.get(&id).is_some_and(|view| view.is_suspended)
    }

    /// Whether the passing of time alone can change what the relation shows.
    pub fn follows_clock(&self, id: RelationId) -> bool {
        self.catalog.upstream([id]).into_iter().any(|id| {
            let partitions = self.tables.get(&id).and_then(|table| table.rows.partitions());
            self.catalog.timed.contains(&id)
                || self.gate(id).is_some()
                || partitions.is_some_and(|partitions| partitions.deadline().is_some())
        })
    }

    /// Whether it is a view whose rows may be other than its query's.
    pub fn departs_from_query(&self, id: RelationId) -> bool {
        let Some(view) = self.catalog.entries.get(&id).and_then(|entry| entry.materialized())
        else {
            return false;
        };
        self.is_held(id)
            || view.policy.expiry != Expiry::default()
            || view.kept.keeping.leaves_rows_out()
            || view.inputs.iter().any(|input| self.has_forgotten(*input))
    }

    /// Why its plan or its policy keeps rewrite from reading a view at this time, if it does.
    pub fn lag(&self, id: RelationId, now_micros: i64) -> Option<String> {
        let policy = self.policy(id)?;
        if !self.catalog.entries[&id].materialized()?.is_current() {
            return Some("it runs as an earlier version planned it".into());
        } else if policy.consistency == Consistency::Disabled {
            return Some("its query_rewrite_consistency is disable".into());
        } else if policy.is_inactive {
            return Some("it is inactive".into());
        } else if let Some(reason) = self.lake_lag(id) {
            return Some(reason);
        }
        let gate = self.gate(id)?;
        let is_recent =
            |time| policy.rewrite_staleness.is_some_and(|most| now_micros <= most.shift(time, 1));
        match gate.level_at {
            _ if gate.has_expired_rows => Some("some of its partitions have expired".into()),
            _ if gate.is_level() => None,
            Some(time) if policy.consistency == Consistency::Loose || is_recent(time) => None,
            _ => Some(
                "it has changes waiting; REFRESH it, or allow staleness in its properties".into(),
            ),
        }
    }

    /// Why a view over a lake table may not have the rows that a query on the table would read.
    fn lake_lag(&self, id: RelationId) -> Option<String> {
        self.catalog.lakes_under([id]).into_iter().find_map(|id| {
            let (entry, table) = (&self.catalog.entries[&id], &self.lakes[&id]);
            let is_ahead = table.lake.cached().zip(table.kept.matched).is_some_and(
                |(cached, (taken, digest))| cached.taken < taken && cached.digest != digest,
            );
            let why = if is_ahead {
                "has a cache that lists other files"
            } else {
                table
                    .follower
                    .trouble
                    .lock()
                    .as_ref()
                    .map(|_| "cannot be followed at the moment")?
            };
            Some(format!("{} {why}", entry.title()))
        })
    }

    /// How a materialized view is doing, and what is wrong if something is.
    pub fn view_status(&self, id: RelationId) -> (Condition, Option<Error>) {
        let error = self.check(id).and_then(|()| self.check_query(id)).err();
        if self.build(id).is_some() {
            (Condition::Building, error)
        } else if self.is_suspended(id) {
            (Condition::Suspended, error)
        } else if self.policy(id).is_some_and(|policy| policy.is_inactive) {
            (Condition::Inactive, None)
        } else if error.is_some() {
            (Condition::Failing, error)
        } else if self.gate(id).is_some_and(|gate| !gate.is_level()) {
            (Condition::Waiting, None)
        } else {
            (Condition::Fresh, None)
        }
    }

    /// Why a sink is not delivering.
    pub fn check_sink(&self, id: RelationId) -> Result<()> {
        let Some(definition) = self.catalog.get(id)?.sink() else { return Ok(()) };
        let Some(sink) = self.sinks.get(&id) else {
            return Err(Code::WrongState.error("no sink runs in safe mode"));
        };
        sink.watch.check().map_err(|error| self.naming(id, error))?;
        self.check(definition.relation)?;
        sink.fault.clone().map_or(Ok(()), Err)
    }

    /// A sink's own error, with its name in the statements that it suggests.
    pub fn naming(&self, id: RelationId, error: Error) -> Error {
        error.reworded(|text| with_name(text, &self.catalog.entries[&id].name))
    }

    /// Fails unless the relation can give its current rows and then its changes.
    pub fn check_followable(&self, id: RelationId) -> Result<&Entry> {
        let entry = self.catalog.get(id)?;
        if entry.is_lake() {
            return Err(Code::WrongKind
                .error(format!("{} is external, and has no changes to follow", entry.title()))
                .with_hint("follow a materialized view over it"));
        } else if entry.kind() == Kind::View {
            return Err(Code::WrongKind
                .error(format!("{} has no changes to follow", entry.title()))
                .with_hint("make it a materialized view"));
        }
        self.check_whole(id).map(|()| entry)
    }

    /// Whether its readers may have rows of it that it no longer has itself.
    pub fn has_forgotten(&self, id: RelationId) -> bool {
        match self.tables.get(&id) {
            Some(table) => table.has_forgotten,
            None => self.catalog.entries.get(&id).is_some_and(|entry| entry.forgets()),
        }
    }

    /// Fails unless a view that reads the relation could be computed again, with nothing lost.
    pub fn check_rereadable(&self, id: RelationId) -> Result<()> {
        if !self.has_forgotten(id) {
            return self.check_whole(id);
        }
        let title = self.catalog.get(id)?.title();
        Err(Code::WrongState
            .error(format!("{title} has retain = INTERVAL, so a view that is computed again would lose old rows"))
            .with_hint("drop the view and create it again, to have it start from the rows that are left"))
    }

    /// Fails unless all the relation's rows can still be had.
    pub fn check_whole(&self, id: RelationId) -> Result<()> {
        let entry = self.catalog.get(id)?;
        if self.is_suspended(id) && self.gate(id).is_none() {
            return self.check_view(id).map_err(|error| error.at(entry.title()));
        }
        match self.tables.get(&id).is_none_or(|table| table.rows.is_whole()) {
            true => Ok(()),
            false => Err(Code::WrongState
                .error(format!(
                    "{} has retain = false, and its rows have already passed",
                    entry.title()
                ))
                .with_hint("create its views and sinks before the first query")),
        }
    }
}
