//! What the planner is told of tables and views, which is only what the reader may know.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use viewmill_catalog::{Body, schema_of};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Envelope, Error, RelationId, Result};
use viewmill_sql::{
    Candidate, Catalog, Definition, Facts, MetricView, Name, Path, Privilege, Progress, Relation,
    Relations, Summaries, Tuning, ViewPlan, Views, WrittenOut,
};

use super::system::{POSTGRES_VERSION, SystemTable};
use super::{Reader, rewrite};
use crate::guard::{EXCLUDED, Guard};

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
            moved: Default::default(),
            facts: Facts::default(),
        };
        if let Some(rows) = self.excluded.filter(|_| path.0 == ["excluded"]) {
            return Ok(relation(EXCLUDED, rows.schema().clone(), Vec::new()));
        }
        if let Some((id, entry)) = self.temporary_table(path) {
            return Ok(entry.relation(id));
        }
        if let Some(table) = SystemTable::named(path) {
            return Ok(relation(table.id(), table.schema(self)?, Vec::new()));
        }
        let id = self.catalog().find_for(self.user, path, self.search, Some(Privilege::Select))?;
        let entry = self.catalog().get(id)?;
        let mut relation = Relation { name: path.to_string(), ..entry.relation(id) };
        if entry.is_lake() {
            relation.schema = self.follow_schema(id).map_err(|error| self.told(error))?;
        }
        entry.check_definition().map_err(|error| self.told(error))?;
        if entry.metric_view().is_some() {
            let error = Code::WrongKind.error(format!(
                "metric view \"{path}\" cannot be joined, or read other than alone in a FROM"
            ));
            return Err(error.with_hint("query it in a CTE, and join that"));
        }
        self.guarded(relation)
    }

    fn written(&self, path: &Path) -> Result<Relation> {
        let id = self.catalog().find_for(self.user, path, self.search, None)?;
        let relation = Relation { name: path.to_string(), ..self.catalog().get(id)?.relation(id) };
        self.guarded(relation)
    }

    fn hidden_columns(&self, relation: &Relation) -> Option<(Vec<String>, Error)> {
        if self.user.is_admin() {
            return None;
        }
        let rights = self.catalog().rights(self.user, relation.id);
        if rights.has(Privilege::Select) {
            return None;
        }
        let names = relation.schema.fields().iter().map(|field| field.name().clone());
        let lacking =
            format_args!("SELECT on every column of \"{}\" that this reads", relation.name);
        let refusal = self
            .catalog()
            .refusal(self.user, lacking)
            .with_hint("SHOW GRANTS lists those that may be named");
        Some((names.filter(|name| !rights.reads(name)).collect(), refusal))
    }

    fn permitted(&self, relation: Relation) -> Result<Relation> {
        if !self.catalog().rights(self.user, relation.id).reads_any() {
            return Err(self
                .catalog()
                .refusal(self.user, format_args!("SELECT on all that it reads")));
        }
        self.guarded(relation)
    }

    fn functions(&self, path: &Path) -> Vec<RelationId> {
        self.catalog().functions(path, self.search)
    }

    fn written_out(&self, id: RelationId) -> Option<WrittenOut> {
        self.catalog().entries.get(&id)?.written_out()
    }

    fn user_type(&self, path: &Path) -> Option<DataType> {
        let catalog = self.catalog();
        let type_called = |name: &Name| match &catalog.entries[catalog.names.get(name)?].body {
            Body::Type(data_type) if catalog.sees_schema(self.search.user, &schema_of(name)) => {
                Some(data_type.clone())
            }
            _ => None,
        };
        self.search.meanings(catalog, path).iter().find_map(type_called)
    }

    fn zone(&self) -> Zone {
        self.running.zone
    }

    fn watch(&self) -> Result<()> {
        self.running.check()
    }

    fn make_room(&self, bytes: usize) -> Result<()> {
        self.shared.make_room(bytes)
    }

    fn session_value(&self, function: &str) -> Option<String> {
        let name = |user| self.catalog().access.name(user).ok().map(String::from);
        match function {
            "current_schema" => {
                Some(self.search.present(self.catalog()).next().map(|it| it.1).unwrap_or_default())
            }
            "current_database" | "current_catalog" => {
                Some(self.search.shown_catalog(self.search.catalog()).into())
            }
            "current_user" | "current_role" | "user" => {
                self.running.names_caller.set(true);
                name(self.search.user)
            }
            "session_user" => name(self.session.map_or(self.caller, |it| it.login_user())),
            "version" => Some(format!(
                "PostgreSQL {POSTGRES_VERSION} (Viewmill {})",
                env!("CARGO_PKG_VERSION")
            )),
            _ => None,
        }
    }

    fn facts(&self, id: RelationId) -> Facts {
        let rows = match (self.snapshot.tables.get(&id), self.snapshot.views.get(&id)) {
            // A table that keeps no rows is a stream, which may have any number.
            (Some(table), _) if !table.rows.retains() => u32::MAX as usize,
            (Some(table), _) => table.rows.count(),
            (None, view) => view.map_or(0, |view| view.rows.max(0) as usize),
        };
        let mut indexes = Vec::new();
        for (_, index) in self.catalog().indexes_on(id) {
            // A look-up by a masked column would find rows by their hidden values.
            let is_masked = |guard: Arc<Guard>| index.columns.iter().any(|name| guard.masks(name));
            if self.guard(id).is_ok_and(|guard| !guard.is_some_and(is_masked)) {
                indexes.push(index.columns.clone());
            }
        }
        Facts { rows, indexes }
    }

    fn layout(&self, id: RelationId, columns: &[String]) -> Result<(Vec<usize>, bool)> {
        if SystemTable::with_id(id).is_some() {
            return Err(Code::Unsupported
                .error("a materialized view cannot read information_schema or pg_catalog"));
        }
        let entry = self.catalog().get(id)?;
        entry.check_definition()?;
        let table_grows = self.snapshot.tables.get(&id).is_some_and(|table| {
            table.rows.envelope() == Envelope::Append && table.rows.partitions().is_none()
        });
        let view_grows = self.trusted(id).is_some_and(|kept| kept.plan.append_only);
        Ok((entry.layout(columns)?, table_grows || view_grows))
    }

    fn progress(&self, id: RelationId) -> Progress {
        match self.catalog().entries.get(&id).and_then(|entry| entry.event_time()) {
            Some(event_time) => Progress::of_table(id, event_time.column),
            None => self.trusted(id).map(|kept| kept.progress.clone()).unwrap_or_default(),
        }
    }
}

impl Views for Reader<'_> {
    fn caller(&self) -> Option<Vec<String>> {
        self.running.names_caller.set(true);
        self.catalog().access.caller(self.caller)
    }

    fn plain_view(&self, id: RelationId) -> Option<Definition> {
        match &self.catalog().entries.get(&id)?.body {
            Body::View(definition) => Some(definition.clone()),
            _ => None,
        }
    }

    /// A materialized view is computed afresh if it reads a table that the transaction has written, if
    /// it was made after the transaction's pinned moment, or if the reader's policies cannot be applied
    /// to its rows. Its own policies need those rows.
    fn inlined(&self, id: RelationId) -> Option<Definition> {
        if let Some(definition) = self.plain_view(id) {
            return Some(definition);
        }
        let catalog = self.catalog();
        let guard = self.guard(id).ok()?;
        let view = catalog
            .entries
            .get(&id)?
            .materialized()
            .filter(|_| guard.as_ref().is_none_or(|guard| !guard.has_own))?;
        let under = || catalog.upstream_until([id], |id| self.snapshot.departs_from_query(id));
        let is_behind =
            !self.overlays.is_empty() && under().iter().any(|id| self.overlays.contains_key(id));
        let is_newer = self.pin.is_some_and(|pin| !pin.0.catalog.agrees_on(catalog, id))
            && !self.snapshot.departs_from_query(id);
        // The row that makes it fail may be one that this reader does not have.
        let is_unreadable =
            guard.is_some_and(|guard| !guard.is_exact() || self.snapshot.check(id).is_err());
        // Its query would show open windows, or miss the rows that have been forgotten.
        let has_more = || {
            view.kept.keeping.leaves_rows_out()
                || view.inputs.iter().any(|input| self.snapshot.has_forgotten(*input))
        };
        if is_behind || is_newer || is_unreadable && !has_more() {
            self.running.needs_current_rows.set(true);
            view.definition.clone().ok()
        } else {
            None
        }
    }

    fn is_opaque(&self, id: RelationId) -> bool {
        let catalog = self.catalog();
        !self.user.is_admin()
            && !catalog
                .upstream([id])
                .into_iter()
                .all(|id| catalog.rights(self.user, id).has(Privilege::Select))
    }
}

impl Catalog for Reader<'_> {
    fn metric_view(&self, path: &Path) -> Option<(RelationId, Arc<MetricView>)> {
        if !self.catalog().has_metric_views {
            return None;
        }
        let id =
            self.catalog().find_for(self.user, path, self.search, Some(Privilege::Select)).ok()?;
        Some((id, self.catalog().entries[&id].metric_view()?.clone()))
    }
}

impl Summaries for Reader<'_> {
    fn tuning(&self) -> Tuning {
        self.running.tuning.get()
    }

    fn candidates(&self, relations: &BTreeSet<RelationId>) -> Vec<Candidate> {
        rewrite::candidates(self, relations)
    }

    fn relation(&self, id: RelationId) -> Option<Relation> {
        self.guarded(self.catalog().get(id).ok()?.relation(id)).ok()
    }
}

impl Reader<'_> {
    /// The plan of a view whose changes reach its readers just as that makes them.
    fn trusted(&self, id: RelationId) -> Option<&ViewPlan> {
        let view = self.catalog().entries.get(&id)?.materialized()?;
        (self.trusts_views && !view.policy.has_gate && view.is_current()).then_some(&view.kept)
    }

    /// `relation` with only the key that the reader's policies leave to a query.
    fn guarded(&self, relation: Relation) -> Result<Relation> {
        let Some(guard) = self.guard(relation.id)? else { return Ok(relation) };
        let view = self.catalog().entries.get(&relation.id).and_then(|entry| entry.materialized());
        if !guard.is_exact() && view.is_some_and(|view| view.kept.keeping.leaves_rows_out()) {
            let message = format!(
                "\"{}\" has EMIT ON WINDOW CLOSE or retain, so it cannot be computed afresh under this user's policies",
                relation.name
            );
            return Err(Code::Unsupported
                .error(message)
                .with_hint("have it group by the columns that the policies test"));
        }
        let key = guard.free_key(relation.key.clone());
        Ok(Relation { is_unique: relation.is_unique && key == relation.key, key, ..relation })
    }
}
