//! Binding a view again from the text that is stored with it. A text that this build refuses makes
//! the view broken, and never stops a start.

use std::sync::Arc;

use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_sql::{Bindings, Definition, Finder, Kind, MetricView, Routine, Script, Statement};

use crate::catalog::Catalog;
use crate::entry::{Body, Entry, metric_columns};

#[expect(clippy::large_enum_variant, reason = "a view has one")]
pub enum Defined {
    Query(Definition),
    Metrics(MetricView),
    Function(Arc<Routine>),
}

/// What the last of a view's statements defines.
pub fn defined(sql: &str, bindings: &Bindings, find: Finder) -> Result<Defined> {
    bindings.replay(find, |catalog| {
        let statements =
            Script::new(sql).map(|parsed| Ok(parsed?.statement)).collect::<Result<Vec<_>>>()?;
        match statements.into_iter().rfind(|statement| {
            !matches!(statement, Statement::AlterView { .. } | Statement::Rename { .. })
        }) {
            Some(Statement::CreateView(create)) => Definition::new(&create.query, catalog)?
                .renamed(&create.columns)
                .map(Defined::Query),
            Some(Statement::CreateMetricView(create)) => {
                MetricView::compile(&create.yaml, catalog).map(Defined::Metrics)
            }
            Some(Statement::CreateFunction(create)) => {
                Routine::new(&create, catalog).map(Defined::Function)
            }
            _ => Err(Code::Damaged.error("a view's statement defines no view")),
        }
        .map_err(Error::unplaced)
    })
}

pub fn refused(cause: Error) -> Error {
    let cause = cause.unplaced().at("its stored definition is not valid in this version");
    cause.with_hint("give it a new definition with CREATE OR REPLACE, or DROP it")
}

impl Entry {
    /// Makes it the function, or the plain or metric view, that its stored statement has been bound as.
    pub fn define(&mut self, bound: Result<Defined>) {
        self.body = match bound {
            Ok(Defined::Query(definition)) => Body::View(definition),
            Ok(Defined::Metrics(view)) => {
                self.columns = metric_columns(&view);
                Body::Metrics(Arc::new(view))
            }
            Ok(Defined::Function(routine)) => Body::Function(Ok(routine)),
            Err(cause) if self.kind() == Kind::Function => Body::Function(Err(cause)),
            Err(cause) => Body::Broken(cause),
        };
    }
}

impl Catalog {
    /// Binds a view's stored statement. A query keeps the names and types of its stored columns.
    pub fn bind_stored(&self, entry: &Entry) -> Result<Defined> {
        let find = |id: RelationId| self.entries.get(&id)?.written_out();
        let bound = Error::catch(|| match defined(&entry.sql, &entry.bindings, &find)? {
            Defined::Query(query) => query.conformed(&entry.plain_columns()).map(Defined::Query),
            other => Ok(other),
        });
        // A broken metric view would be said not to exist.
        bound.map_err(|cause| self.check_definitions_under(entry).err().unwrap_or(refused(cause)))
    }

    /// As [`Self::bind_stored`], for a materialized view.
    pub fn bind_stored_query(&self, entry: &Entry) -> Result<Definition> {
        match self.bind_stored(entry)? {
            Defined::Query(definition) => Ok(definition),
            _ => Err(Code::Damaged.error("a view's statement defines no query")),
        }
    }

    /// Fails if a plain or metric view that is part of the entry's plan is broken.
    pub fn check_definitions_under(&self, entry: &Entry) -> Result<()> {
        let is_stored = |id: RelationId| self.entries[&id].materialized().is_some();
        for id in self.upstream_until(entry.reads.keys().copied(), is_stored) {
            self.entries[&id].check_definition()?;
        }
        Ok(())
    }
}
