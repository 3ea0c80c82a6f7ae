//! What the planner is told of tables and views, which is only what the reader may know.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::FairMutexGuard;
use viewmill_change::{Code, Envelope, Error, RelationId, Result};
use viewmill_sql::{
    Candidate, Catalog, Definition, Kind, MetricView, Path, Privilege, Relation, Relations,
    Summaries, Tuning, Views,
};

use crate::access::concealed;
use crate::catalog::{Body, Entry};
use crate::describe::SYSTEM_TABLES;
use crate::reads::{EXCLUDED, Reader, system_table};

impl Relations for Reader<'_> {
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
        let id = state.find_for(self.user, path, self.schema, Some(Privilege::Select))?;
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
        let relation = Relation { name: path.to_string(), ..entry.relation(id) };
        drop(state);
        self.guarded(relation)
    }

    fn written(&self, path: &Path) -> Result<Relation> {
        let state = self.shared.state.lock();
        let id = state.find_for(self.user, path, self.schema, None)?;
        let relation = Relation { name: path.to_string(), ..state.catalog.get(id)?.relation(id) };
        drop(state);
        self.guarded(relation)
    }

    fn hidden_columns(&self, relation: &Relation) -> Option<(Vec<String>, Error)> {
        if self.user.is_admin() {
            return None;
        }
        let state = self.shared.state.lock();
        let rights = state.rights(self.user, relation.id);
        if rights.has(Privilege::Select) {
            return None;
        }
        let names = relation.schema.fields().iter().map(|field| field.name().clone());
        let lacking =
            format_args!("SELECT on every column of \"{}\" that this reads", relation.name);
        let refusal = state
            .refusal(self.user, lacking)
            .with_hint("SHOW GRANTS lists those that may be named");
        Some((names.filter(|name| !rights.reads(name)).collect(), refusal))
    }

    fn watch(&self) -> Result<()> {
        self.running.check()
    }

    fn session_value(&self, function: &str) -> Option<String> {
        match function {
            "current_schema" => Some(self.schema.1.clone()),
            "current_database" | "current_catalog" => Some(self.schema.0.clone()),
            _ => None,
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

impl Views for Reader<'_> {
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
}

impl Catalog for Reader<'_> {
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
}

impl Summaries for Reader<'_> {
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

    fn relation(&self, id: RelationId) -> Option<Relation> {
        let relation = self.shared.state.lock().catalog.get(id).ok()?.relation(id);
        self.guarded(relation).ok()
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
