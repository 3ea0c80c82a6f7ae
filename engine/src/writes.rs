//! Writes. A statement changes only its transaction's overlays, and a commit makes them one epoch.
//! The caller holds the `writers` lock, so the tables that can be written stand still.

use std::collections::btree_map::Entry as Slot;

use arrow::array::{RecordBatch, new_null_array};
use viewmill_change::{
    ChangeBatch, Code, Column, Envelope, Epoch, Error, MAX_DIFF, RelationId, Result, consolidate,
};
use viewmill_dataflow::Outputs;
use viewmill_sql::{ColumnDefinition, Edit, Expression, Path, Privilege, Rows, Select, Target};
use viewmill_store::Overlay;

use crate::catalog::{Schema, default_schema};
use crate::engine::Shared;
use crate::epochs::State;
use crate::reads::{Overlays, Reader};

impl State {
    /// The table that `path` names, if users may write it.
    pub fn writable(&mut self, path: &Path, current: &Schema) -> Result<RelationId> {
        let id = self.catalog.find(path, current)?;
        match self.catalog.table_mut(id)?.feed {
            None => Ok(id),
            Some(_) => Err(Code::WrongKind.error(format!(
                "{} has a connector, so it cannot be written",
                self.catalog.get(id)?.title()
            ))),
        }
    }

    /// Adds `edit` to a transaction.
    pub fn stage(&mut self, overlays: &mut Overlays, id: RelationId, edit: &Edit) -> Result<()> {
        let title = self.catalog.get(id)?.title();
        let table = &self.catalog.table_mut(id)?.rows;
        if table.envelope() == Envelope::Append && edit.removed.iter().any(|rows| !rows.is_empty())
        {
            return Err(only_grows().at(title));
        }
        let overlay = match overlays.entry(id) {
            Slot::Occupied(slot) => slot.into_mut(),
            Slot::Vacant(slot) => slot.insert(Overlay::new(table)?),
        };
        overlay.edit(table, &edit.removed, &edit.added).map_err(|error| error.at(title))
    }

    /// Commits a transaction, `with_names` if it has changed the catalog, and waits until the views show it.
    pub fn commit_overlays(&mut self, overlays: Overlays, with_names: bool) -> Result<()> {
        let records = |(id, overlay): (&RelationId, &Overlay)| {
            let table = &mut self.catalog.table_mut(*id)?.rows;
            let records = overlay.records(table)?;
            records.iter().try_for_each(|records| table.check_fit(records)).map(|()| (*id, records))
        };
        let mut records = overlays.iter().map(records).collect::<Result<Outputs>>()?;
        records.retain(|_, batches| batches.iter().any(|batch| !batch.is_empty()));
        if with_names {
            self.journal.note_names(self.catalog.copy_names());
        }
        if records.is_empty() { self.flush() } else { self.commit(records) }?;
        self.settle()
    }
}

/// Puts the cause in the place of the error that [`Expression::lost`] gives.
fn explain_lost_default(error: Error) -> Error {
    if !error.message().contains(Expression::LOST) {
        return error;
    }
    Code::WrongState
        .error("the table's stored definition is not valid in this version, so its defaults are unknown")
        .with_hint("give each column a value, or copy the rows to a new table")
}

fn only_grows() -> Error {
    Code::WrongKind
        .error("the append envelope takes no retraction")
        .with_hint("create the table with envelope = 'diff'")
}

impl Reader<'_> {
    /// Has `evaluate` work out a write to the table at `path`.
    pub fn edit(
        &self,
        path: &Path,
        evaluate: impl FnOnce(&mut Target) -> Result<Edit>,
    ) -> Result<(RelationId, Edit)> {
        let (id, columns, key) = self.target(path)?;
        let mut query = |select: &Select, excluded: Option<&Rows>| {
            let reader = Reader { excluded, ..*self };
            let query = reader.plan(select).map_err(explain_lost_default)?;
            let reads_a_source = || {
                let state = self.shared.state.lock();
                let has_source = |id: &RelationId| {
                    state.catalog.entries[id].table().is_some_and(|table| table.feed.is_some())
                };
                state.catalog.upstream(query.relations()).iter().any(has_source)
            };
            if self.running.waits_for_sources && reads_a_source() {
                self.wait_for_sources()?;
            }
            reader.run(&query, Some(id))
        };
        let parameter = |index: usize, _: &_| self.running.parameters.get(index).cloned();
        Ok((
            id,
            evaluate(&mut Target {
                columns: &columns,
                key: &key,
                query: &mut query,
                parameter: &parameter,
            })?,
        ))
    }

    /// The table that a write is to, with its columns and key.
    pub fn target(&self, path: &Path) -> Result<(RelationId, Vec<ColumnDefinition>, Vec<usize>)> {
        let mut state = self.shared.state.lock();
        let is_granted = |privilege| state.find_for(self.user, path, self.schema, Some(privilege));
        is_granted(Privilege::Update)
            .or(is_granted(Privilege::Delete))
            .or(is_granted(Privilege::Insert))?;
        let id = state.writable(path, self.schema)?;
        let entry = state.catalog.get(id)?;
        Ok((id, entry.columns.clone(), entry.key().unwrap_or_default()))
    }
}

impl Shared {
    pub fn append(&self, path: &Path, rows: &RecordBatch, diffs: Option<&[i64]>) -> Result<Epoch> {
        let _writers = self.writers.lock();
        let mut state = self.state.lock();
        let id = state.writable(path, &default_schema())?;
        let entry = state.catalog.get(id)?;
        let changes =
            fitted(rows, diffs, &entry.columns).map_err(|error| error.at(entry.title()))?;
        state.append(id, vec![changes], diffs.is_some())
    }
}

impl State {
    /// Applies `changes` as one epoch, and waits until the views show them. Unless they are
    /// `exact`, a table with a key takes them as upserts and deletes by key.
    pub fn append(
        &mut self,
        id: RelationId,
        changes: Vec<ChangeBatch>,
        exact: bool,
    ) -> Result<Epoch> {
        self.check_memory()?;
        let entry = self.catalog.get(id)?;
        let (title, table) = (entry.title(), &entry.table().expect("it can be written").rows);
        let retracts =
            |batch: &ChangeBatch| batch.diffs().iter().fold(0, |all, diff| all | diff) < 0;
        changes
            .iter()
            .try_for_each(|changes| table.check_fit(changes))
            .map_err(|error| error.at(&title))?;
        let records = match table.envelope() {
            Envelope::Append if changes.iter().any(retracts) => Err(only_grows()),
            Envelope::Upsert if exact => consolidate(&changes)
                .and_then(|changes| table.check_keyed(&changes).map(|()| changes)),
            _ => Ok(changes),
        };
        self.commit([(id, records.map_err(|error| error.at(title))?)].into())?;
        self.settle()?;
        Ok(self.epoch)
    }
}

/// A program's batch as changes to a table of `columns`.
fn fitted(
    rows: &RecordBatch,
    diffs: Option<&[i64]>,
    columns: &[ColumnDefinition],
) -> Result<ChangeBatch> {
    let names: Vec<&String> = rows.schema_ref().fields().iter().map(|field| field.name()).collect();
    let known: Vec<&String> = columns.iter().map(|definition| &definition.column.name).collect();
    if let Some(unknown) = names.iter().find(|name| Column::position(&known, name).is_none()) {
        return Err(Code::UndefinedColumn
            .error(format!("column \"{unknown}\" does not exist"))
            .suggesting(unknown, known));
    }
    let column = |definition: &ColumnDefinition| {
        let column = &definition.column;
        let (values, mut faults) =
            match (Column::position(&names, &column.name), &definition.default) {
                (Some(at), _) => {
                    viewmill_format::fit(rows.column(at), column, &Default::default())?
                }
                (None, None) => (new_null_array(&column.data_type, rows.num_rows()), Vec::new()),
                (None, Some(_)) => {
                    return Err(column.blame(
                        Code::Unsupported.error("a batch must have each column that has a default"),
                    ));
                }
            };
        faults.extend(column.violations(&values));
        faults
            .into_iter()
            .next()
            .map_or(Ok(values), |(row, error)| Err(error.at(format_args!("row {}", row + 1))))
    };
    let columns = columns.iter().map(column).collect::<Result<_>>()?;
    let Some(diffs) = diffs else {
        return Ok(ChangeBatch::new(columns, vec![1; rows.num_rows()]));
    };
    // Each test is a loop with no early exit, which the compiler can vectorise.
    if diffs.len() != rows.num_rows()
        || diffs.iter().fold(0, |all, diff| all | diff.unsigned_abs()) > MAX_DIFF as u64
    {
        return Err(
            Code::BadData.error(format!("each row needs one diff, within {MAX_DIFF} of zero"))
        );
    }
    let changes = ChangeBatch::new(columns, diffs.to_vec());
    Ok(match diffs.contains(&0) {
        true => changes.filter(&diffs.iter().map(|&diff| diff != 0).collect::<Vec<_>>().into()),
        false => changes,
    })
}
