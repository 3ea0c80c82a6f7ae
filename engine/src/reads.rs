//! What one statement sees: the catalog from its session's schema, and the rows of one epoch under
//! its transaction's own changes.

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use arrow::compute::{SortColumn, lexsort_to_indices};
use viewmill_change::{ChangeBatch, Code, Envelope, RelationId, Result, as_key};
use viewmill_sql::{Definition, Path, Query, Relation, Rows, Scan, Select};
use viewmill_store::Overlay;

use crate::catalog::{Body, Schema};
use crate::describe::SYSTEM_TABLES;
use crate::engine::Shared;
use crate::epochs::State;

/// The id of the rows that `ON CONFLICT` calls `excluded`. The system tables' ids are just below.
const EXCLUDED: RelationId = RelationId::MAX;

pub(crate) type Overlays = BTreeMap<RelationId, Overlay>;

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub shared: &'a Shared,
    pub schema: &'a Schema,
    pub overlays: &'a Overlays,
    pub excluded: Option<&'a Rows>,
}

fn system_table(id: RelationId) -> Option<&'static str> {
    SYSTEM_TABLES.get((EXCLUDED - id).checked_sub(1)? as usize).copied()
}

impl viewmill_sql::Catalog for Reader<'_> {
    fn resolve(&self, path: &Path) -> Result<Relation> {
        let relation = |id, schema, key| Relation { id, name: path.to_string(), schema, key };
        if let Some(rows) = self.excluded.filter(|_| path.0 == ["excluded"]) {
            return Ok(relation(EXCLUDED, rows.schema().clone(), Vec::new()));
        }
        let (state, name) = (self.shared.state.lock(), path.complete(self.schema));
        if let Some(at) = SYSTEM_TABLES
            .iter()
            .position(|table| name.schema == "information_schema" && name.name == *table)
        {
            return Ok(relation(
                EXCLUDED - 1 - at as u64,
                state.system_table(&name.name).schema().clone(),
                Vec::new(),
            ));
        }
        let id = state.catalog.find_readable(path, self.schema)?;
        let entry = state.catalog.get(id)?;
        let key = entry
            .table()
            .filter(|table| table.rows.envelope() == Envelope::Upsert)
            .map_or(&[][..], |table| table.rows.key());
        Ok(relation(
            id,
            entry.schema(),
            key.iter().map(|&at| entry.columns[at].column.name.clone()).collect(),
        ))
    }

    /// A materialized view is computed afresh if it reads a table that the transaction has written.
    fn inlined(&self, id: RelationId) -> Option<Definition> {
        let state = self.shared.state.lock();
        let is_behind = || {
            !self.overlays.is_empty()
                && state.catalog.upstream([id]).iter().any(|id| self.overlays.contains_key(id))
        };
        match &state.catalog.get(id).ok()?.body {
            Body::View(definition) => Some(definition.clone()),
            Body::Materialized(view) if is_behind() => Some(view.definition.clone()),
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
        Ok((
            entry.layout(columns)?,
            entry.table().is_some_and(|table| table.rows.envelope() == Envelope::Append),
        ))
    }
}

impl Reader<'_> {
    pub fn plan(&self, select: &Select) -> Result<Query> {
        let definition = Definition::new(select, self)?;
        let now_micros = self.shared.state.lock().refresh()?;
        definition.once(self, now_micros)
    }

    /// `written` is the table that the query is part of a write to.
    pub fn run(&self, query: &Query, written: Option<RelationId>) -> Result<Rows> {
        self.shared.executor.run(query, written, &mut |scans| {
            let mut state = self.shared.state.lock();
            state.settle()?;
            scans.iter().map(|scan| self.fetch(&mut state, scan)).collect()
        })
    }

    fn fetch(
        &self,
        state: &mut State,
        Scan { relation: id, columns, keys }: &Scan,
    ) -> Result<Vec<ChangeBatch>> {
        if let Some(rows) = system_table(*id)
            .map(|name| state.system_table(name))
            .as_ref()
            .or(self.excluded.filter(|_| *id == EXCLUDED))
        {
            let columns = columns
                .iter()
                .map(|name| rows.schema().index_of(name))
                .collect::<Result<Vec<_>, _>>()?;
            return Ok(rows
                .batches()
                .iter()
                .map(|batch| ChangeBatch::inserts(batch).project(&columns))
                .collect());
        }
        state.check(*id)?;
        let entry = state.catalog.get(*id)?;
        let mut places = entry.layout(columns)?;
        match (entry.table(), self.overlays.get(id)) {
            (Some(table), _) if !table.rows.retains() => Err(Code::WrongState
                .error(format!("{} has retain = false, so it cannot be queried", entry.title()))
                .with_hint("query a materialized view over it")),
            (Some(table), Some(overlay)) => overlay.scan(&table.rows, &places, keys.as_deref()),
            (Some(table), None) => table.rows.scan(&places, keys.as_deref()),
            (None, _) => {
                let order =
                    entry.materialized().map(|view| view.kept.order.clone()).unwrap_or_default();
                let sort_keys: Vec<String> =
                    order.iter().map(|key| entry.columns[key.column].column.name.clone()).collect();
                places.extend(entry.layout(&sort_keys)?);
                let rows = state.snapshot(*id, &places)?;
                if order.is_empty() || rows.is_empty() {
                    return Ok(rows);
                }
                let rows = ChangeBatch::concat(&rows)?;
                let (shown, sorted_by) = rows.columns().split_at(columns.len());
                let key = |(values, key): (&ArrayRef, &viewmill_plan::SortKey)| SortColumn {
                    values: as_key(values),
                    options: Some(key.options()),
                };
                let indices = lexsort_to_indices(
                    &sorted_by.iter().zip(&order).map(key).collect::<Vec<_>>(),
                    None,
                )?;
                Ok(vec![rows.with_columns(shown.to_vec()).take(&indices)?])
            }
        }
    }
}
