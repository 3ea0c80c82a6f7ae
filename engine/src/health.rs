//! Whether a relation can be read, and what a reader should know of how old it may be.

use viewmill_change::{Error, RelationId, Result};

use crate::epochs::State;

impl State {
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

    fn check_view(&self, id: RelationId) -> Result<()> {
        self.fault(id).cloned().map_or_else(|| self.dataflow.check(id), Err)
    }

    fn check_all(
        &self,
        ids: impl IntoIterator<Item = RelationId>,
        counts_stops: bool,
    ) -> Result<()> {
        self.catalog.upstream_until(ids, |id| self.is_held(id)).into_iter().try_for_each(|id| {
            let entry = &self.catalog.entries[&id];
            let outcome = match entry.table() {
                Some(table) => table
                    .fault
                    .as_ref()
                    .or(table.stopped.as_ref().filter(|_| counts_stops))
                    .cloned()
                    .map_or(Ok(()), Err),
                None if self.is_held(id) => Ok(()),
                None => self.check_view(id),
            };
            outcome.map_err(|error| error.at(entry.title()))
        })
    }

    /// A warning for each source under the relation that is not being read, and each failed refresh.
    pub fn halts(&self, id: RelationId) -> Vec<String> {
        let halt = |id: RelationId| {
            let entry = &self.catalog.entries[&id];
            let (status, cause) = entry
                .trouble()
                .or_else(|| Some(("failing to refresh", self.failed_refresh(id)?.clone())))?;
            Some(format!(
                "{} is {status}, so this may be out of date: {}{}",
                entry.title(),
                cause.message(),
                cause.hint().map_or(String::new(), |hint| format!("; {hint}"))
            ))
        };
        self.catalog.upstream([id]).into_iter().filter_map(halt).collect()
    }
}
