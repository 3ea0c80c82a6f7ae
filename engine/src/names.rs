//! What the planner is told of tables and views, which is only what the reader may know.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use parking_lot::FairMutexGuard;
use viewmill_change::{Code, Column, Envelope, Error, RelationId, Result};
use viewmill_sql::{
    Candidate, Definition, Kind, MetricView, Path, Privilege, Relation, Select, Tuning,
};

use crate::access::{Widened, concealed};
use crate::catalog::{Body, Entry};
use crate::describe::SYSTEM_TABLES;
use crate::reads::{EXCLUDED, Reader, system_table};

impl viewmill_sql::Catalog for Reader<'_> {
    fn resolve(&self, path: &Path) -> Result<Relation> {
        let relation = |id, schema, key| Relation {
            id,
            name: path.to_string(),
            schema,
            key,
            is_unique: false,
            is_view: false,
            is_external: false,
        };
        if let Some(rows) = self.excluded.filter(|_| path.0 == ["excluded"]) {
            return Ok(relation(EXCLUDED, rows.schema().clone(), Vec::new()));
        }
        if let Some((id, entry)) = self.temporary_table(path) {
            return Ok(entry.relation(id));
        }
        let (mut state, name) = (self.shared.state.lock(), path.complete(self.schema));
        if let Some(at) = SYSTEM_TABLES
            .iter()
            .position(|table| name.schema == "information_schema" && name.name == *table)
        {
            return Ok(relation(
                EXCLUDED - 1 - at as u64,
                state.system_table(&name.name, self.user)?.schema().clone(),
                Vec::new(),
            ));
        }
        let written =
            state.catalog.names.get(&name).copied().filter(|id| self.widened == Widened::One(*id));
        let id = written.map_or_else(
            || state.find_for(self.user, path, self.schema, Some(Privilege::Select)),
            Ok,
        )?;
        if state.catalog.lakes.contains(&id) {
            let followed = FairMutexGuard::unlocked(&mut state, || self.follow_schema(id));
            followed
                .map_err(|error| if self.user.is_admin() { error } else { concealed(error) })?;
        }
        let entry = state.catalog.get(id)?;
        entry
            .check_definition()
            .map_err(|error| if self.user.is_admin() { error } else { concealed(error) })?;
        if entry.metric_view().is_some() {
            let error = Code::WrongKind.error(format!(
                "metric view \"{path}\" cannot be joined, or read other than alone in a FROM"
            ));
            return Err(error.with_hint("query it in a CTE, and join that"));
        }
        let mut relation = Relation { name: path.to_string(), ..entry.relation(id) };
        if !self.user.is_admin()
            && written.is_none()
            && self.widened != Widened::All
            && let rights = state.rights(self.user, id)
            && !rights.has(Privilege::Select)
        {
            *self.running.narrowed.borrow_mut() = Some(path.clone());
            relation.schema = Column::schema(&Vec::from_iter(
                entry.plain_columns().into_iter().filter(|column| rights.reads(&column.name)),
            ));
            relation.key.retain(|_| entry.relation(id).key.iter().all(|name| rights.reads(name)));
            relation.is_unique &= !relation.key.is_empty();
        }
        drop(state);
        self.guarded(relation)
    }

    fn relation(&self, id: RelationId) -> Option<Relation> {
        let relation = self.shared.state.lock().catalog.get(id).ok()?.relation(id);
        self.guarded(relation).ok()
    }

    fn metric_view(&self, path: &Path) -> Option<(RelationId, Arc<MetricView>)> {
        let drafted = self
            .drafts
            .into_iter()
            .flatten()
            .find(|(_, entry)| entry.name == path.complete(self.schema));
        let id = drafted.map(|(id, _)| *id).or_else(|| {
            let state = self.shared.state.lock();
            state.catalog.has_metric_views.then(|| {
                state.find_for(self.user, path, self.schema, Some(Privilege::Select)).ok()
            })?
        })?;
        Some((id, self.metrics_of(id)?))
    }

    fn tuning(&self) -> Tuning {
        self.running.tuning.get()
    }

    fn candidates(&self, relations: &BTreeSet<RelationId>) -> Vec<Candidate> {
        let mut candidates = self.shared.state.lock().candidates(relations, self.overlays);
        candidates.retain(|view| {
            self.guard(view.id)
                .is_ok_and(|guard| guard.is_none_or(|guard| guard.is_exact() && !guard.has_own))
        });
        candidates
    }

    fn session_value(&self, function: &str) -> Option<String> {
        match function {
            "current_schema" => Some(self.schema.1.clone()),
            "current_database" | "current_catalog" => Some(self.schema.0.clone()),
            "current_user" | "session_user" => {
                self.shared.state.lock().access.name(self.caller).ok().map(String::from)
            }
            _ => None,
        }
    }

    fn caller(&self) -> Option<Vec<String>> {
        self.shared.state.lock().access.caller(self.caller)
    }

    fn plain_view(&self, id: RelationId) -> Option<Definition> {
        let state = self.shared.state.lock();
        let entry =
            self.drafts.and_then(|drafts| drafts.get(&id)).or(state.catalog.entries.get(&id))?;
        if let Body::View(definition) = &entry.body { Some(definition.clone()) } else { None }
    }

    /// A materialized view is computed afresh if it reads a table that the transaction has written, or
    /// if the reader's policies cannot be applied to its rows. Its own policies need those rows.
    fn inlined(&self, id: RelationId) -> Option<Definition> {
        if let Some(definition) = self.plain_view(id) {
            return Some(definition);
        }
        let (guard, state) = (self.guard(id).ok()?, self.shared.state.lock());
        let view = state
            .catalog
            .entries
            .get(&id)?
            .materialized()
            .filter(|_| guard.as_ref().is_none_or(|guard| !guard.has_own))?;
        let under = || state.catalog.upstream_until([id], |id| state.departs_from_query(id));
        let is_behind =
            !self.overlays.is_empty() && under().iter().any(|id| self.overlays.contains_key(id));
        self.running.recomputes.set(self.running.recomputes.get() || is_behind);
        // The row that makes it fail may be one that this reader does not have.
        (is_behind || guard.is_some_and(|guard| !guard.is_exact() || state.check(id).is_err()))
            .then(|| view.definition.clone().ok())?
    }

    fn is_opaque(&self, id: RelationId) -> bool {
        !self.user.is_admin() && {
            let state = self.shared.state.lock();
            !state
                .catalog
                .upstream([id])
                .into_iter()
                .all(|id| state.rights(self.user, id).has(Privilege::Select))
        }
    }

    fn check_columns(
        &self,
        select: &Select,
        parameters: &[Option<DataType>],
        planned: Result<&Definition, &Error>,
    ) -> Result<()> {
        let Some(path) = self.running.narrowed.take() else { return Ok(()) };
        let wide = Definition::with_parameters(
            select,
            &Reader { widened: Widened::All, ..*self },
            parameters,
        );
        // A hidden column's name may have been taken for that of an outer query's column.
        let reads_hidden = |wide: &Definition| {
            let (reads, state) = (wide.reads().unwrap_or_default(), self.shared.state.lock());
            reads.into_iter().any(|(id, columns)| {
                let rights = state.rights(self.user, id);
                rights.reads_any() && !columns.iter().all(|column| rights.reads(column))
            })
        };
        let differs = match (planned, &wide) {
            (Ok(planned), Ok(wide)) => {
                planned.column_names() != wide.column_names() || reads_hidden(wide)
            }
            (Err(error), Err(other)) => {
                error.is(Code::UndefinedColumn) && error.message() != other.message()
            }
            (_, wide) => wide.is_ok(),
        };
        match differs || select.names_files() {
            true => Err(self
                .shared
                .state
                .lock()
                .refusal(
                    self.user,
                    format_args!("SELECT on every column of \"{path}\" that this reads"),
                )
                .with_hint("SHOW GRANTS lists those that may be named")),
            false => Ok(()),
        }
    }

    fn layout(&self, id: RelationId, columns: &[String]) -> Result<(Vec<usize>, bool)> {
        if system_table(id).is_some() {
            return Err(
                Code::Unsupported.error("a materialized view cannot read information_schema")
            );
        }
        let state = self.shared.state.lock();
        let entry = state.catalog.get(id)?;
        entry.check_definition()?;
        Ok((
            entry.layout(columns)?,
            entry.table().is_some_and(|table| {
                table.rows.envelope() == Envelope::Append && table.rows.partitions().is_none()
            }),
        ))
    }
}

impl Entry {
    pub fn relation(&self, id: RelationId) -> Relation {
        let (key, is_unique) = match &self.body {
            Body::Table(table) if table.rows.envelope() == Envelope::Upsert => {
                (table.rows.key(), true)
            }
            Body::Materialized(view) => (&view.kept.index[..], false),
            _ => (&[][..], false),
        };
        let key = key.iter().map(|&at| self.columns[at].column.name.clone()).collect();
        Relation {
            id,
            name: self.name.to_string(),
            schema: self.schema(),
            key,
            is_unique,
            is_view: self.kind() != Kind::Table,
            is_external: self.lake().is_some(),
        }
    }
}

impl Reader<'_> {
    /// `relation` with only the key that the reader's policies leave to a query.
    fn guarded(&self, relation: Relation) -> Result<Relation> {
        let Some(guard) = self.guard(relation.id)? else { return Ok(relation) };
        let key = guard.free_key(relation.key.clone());
        Ok(Relation { is_unique: relation.is_unique && key == relation.key, key, ..relation })
    }
}
