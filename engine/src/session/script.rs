//! Scripts that are run again on a data folder.
//!
//! The script that `serve` starts with is applied once: the log has a digest of each statement that
//! has run, in the same group as its effect. Any script also passes over a definition that the folder
//! still holds word for word.

use std::collections::BTreeMap;

use viewmill_catalog::Schema;
use viewmill_catalog::access::{sha256, slow_digest};
use viewmill_change::RelationId;
use viewmill_sql::{
    Lifetime, Path, Statement, ViewChange, canonical_text, holds_statement, without_secrets,
};

use crate::ddl::has_same_columns;
use crate::journal::Digest;
use crate::query::Reader;
use crate::shared::Shared;

/// The statements of `serve`'s script so far.
#[derive(Default)]
pub(super) struct StartScript {
    pub digests: Vec<Digest>,
    /// How often each text has come, as a statement that is there twice runs twice.
    counts: BTreeMap<Vec<u8>, u64>,
}

impl StartScript {
    /// The digest of its next statement.
    pub fn next(&mut self, sql: &str, schema: Option<&Schema>, shared: &Shared) -> Digest {
        let schema = schema.cloned().unwrap_or_default();
        let text = format!("{schema:?} {}", canonical_text(sql));
        let digest = if without_secrets(sql) == sql {
            sha256(text.as_bytes())
        } else {
            // The random number of the folder's first run is its own for good.
            slow_digest(&text, &shared.coordinator.sink_setting.runs[0].0.to_le_bytes())
        };
        let count = self.counts.entry(digest.clone()).or_default();
        *count += 1;
        let digest = Digest::from([digest, count.to_le_bytes().into()].concat());
        self.digests.push(digest.clone());
        digest
    }
}

/// Whether the statement is part of what the data folder already holds. With `is_resumed`, an earlier one was.
pub(super) fn is_repeated(
    reader: &Reader,
    statement: &Statement,
    sql: &str,
    is_resumed: bool,
) -> bool {
    let catalog = reader.catalog();
    // A view that is replaced in another time zone means something else.
    let replaces = matches!(statement, Statement::CreateView(create) if create.or_replace)
        || matches!(statement, Statement::CreateMetricView(create) if create.or_replace);
    let holds = |id: &RelationId| {
        let entry = &catalog.entries[id];
        holds_statement(&entry.sql, sql)
            && (!replaces || entry.bindings.zone() == reader.running.zone)
    };
    // A view that was there at the start may have another name than it was made with.
    let is_in_stored_view = |path: &Path| {
        let name = reader.name_of(path);
        let is_near = |id: &&RelationId| {
            **id <= reader.shared.at_start.last_id
                && catalog.is_named(**id)
                && catalog.entries[id].name.schema == name.schema
        };
        catalog.order.iter().filter(is_near).any(holds)
    };
    let path = match statement {
        Statement::CreateView(create)
            if create.or_replace
                && let Ok(id) = catalog.find(&create.path, reader.search)
                && holds(&id) =>
        {
            return has_same_columns(reader, create, &catalog.entries[&id]);
        }
        Statement::CreateView(create) if is_in_stored_view(&create.path) => return true,
        Statement::AlterView { view, change } => {
            let has_name = catalog.find(view, reader.search).is_ok();
            return is_resumed
                && (!has_name || matches!(change, ViewChange::Swap(_)))
                && is_in_stored_view(view);
        }
        Statement::Rename { path, .. } => return is_resumed && is_in_stored_view(path),
        Statement::CreateSchema { path, .. } => {
            return reader.schema_at(path).is_ok_and(|schema| catalog.schemas.contains(&schema));
        }
        Statement::CreateIndex(create) => {
            let relation = catalog.find(&create.relation, reader.search);
            return relation.is_ok_and(|id| catalog.indexes_on(id).any(|(index, _)| holds(&index)));
        }
        Statement::CreateFunction(create) => {
            return catalog.functions(&create.path, reader.search).iter().any(holds);
        }
        Statement::CreateType { path, .. } => path,
        Statement::CreateTable(create)
            if create.lifetime == Lifetime::Lasting && !create.or_replace =>
        {
            &create.path
        }
        Statement::CreateExternalTable(create) => &create.path,
        Statement::CreateView(create) => &create.path,
        Statement::CreateMetricView(create) if !create.must_exist => &create.path,
        Statement::CreateSink(create) => &create.path,
        Statement::CreateConnection(create) => &create.path,
        Statement::AddColumn { table, .. } => table,
        Statement::AlterColumn { table, .. } | Statement::DropConstraint { table, .. }
            if is_resumed =>
        {
            table
        }
        _ => return false,
    };
    catalog.find(path, reader.search).is_ok_and(|id| holds(&id))
}
