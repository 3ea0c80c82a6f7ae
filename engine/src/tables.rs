//! Making, altering and emptying tables.

use std::path::Path as FilePath;
use std::sync::Arc;

use parking_lot::Mutex;
use viewmill_change::{ChangeBatch, Code, Column, Envelope, OptionList, RelationId, Result};
use viewmill_ingest::{FileSource, Shape};
use viewmill_sql::{ColumnDefinition, CreateTable, Edit, Kind, Path, Rows, Select, Target};
use viewmill_store::Table;

use crate::catalog::{Body, Entry, StoredTable};
use crate::reads::{Overlays, Reader};
use crate::stats::SourceProgress;

pub(crate) fn definitions(columns: impl IntoIterator<Item = Column>) -> Vec<ColumnDefinition> {
    columns.into_iter().map(|column| ColumnDefinition { column, default: None }).collect()
}

/// A table's envelope and whether it keeps its rows.
fn storage(
    options: &mut OptionList,
    has_connector: bool,
    has_key: bool,
) -> Result<(Envelope, bool)> {
    let envelopes =
        [("append", Envelope::Append), ("diff", Envelope::Diff), ("upsert", Envelope::Upsert)];
    let default = if has_key {
        Envelope::Upsert
    } else if has_connector {
        Envelope::Append
    } else {
        Envelope::Diff
    };
    let (envelope, retain) = (
        options.choice("envelope", &envelopes)?.unwrap_or(default),
        options.flag("retain")?.unwrap_or(true),
    );
    let fault = match envelope {
        Envelope::Upsert if !has_key => "the upsert envelope needs a PRIMARY KEY",
        Envelope::Upsert if !retain => {
            "retain = false cannot go with the upsert envelope, which needs the old rows"
        }
        _ if has_key && !retain => {
            "retain = false cannot go with a PRIMARY KEY, which could not be checked"
        }
        Envelope::Append | Envelope::Diff if has_key && !has_connector => {
            "with no connector, a PRIMARY KEY takes the upsert envelope"
        }
        _ => return Ok((envelope, retain)),
    };
    Err(Code::BadOption.error(fault))
}

impl Reader<'_> {
    pub fn create_table(&self, create: CreateTable, sql: &str, base: &FilePath) -> Result<()> {
        let CreateTable {
            path,
            if_not_exists,
            columns: mut declared,
            primary_key,
            mut options,
            query,
        } = create;
        let name = path.complete(self.schema);
        if self.shared.state.lock().catalog.taken(&name, Kind::Table, if_not_exists)?.is_some() {
            return Ok(());
        }
        let has_connector = options.choice("connector", &[("file", ())])?.is_some();
        if !has_connector && options.iter().any(|(name, _)| name == "path") {
            return Err(options.missing("connector"));
        }
        let (envelope, retain) = storage(&mut options, has_connector, !primary_key.is_empty())?;
        let mut columns: Vec<Column> =
            declared.iter().map(|definition| definition.column.clone()).collect();
        if let Some(at) = (0..columns.len())
            .find(|&at| columns[..at].iter().any(|other| other.name == columns[at].name))
        {
            return Err(
                Code::BadStatement.error(format!("column \"{}\" is given twice", columns[at].name))
            );
        }
        let (mut source, mut first_rows) = (None, Vec::new());
        if has_connector {
            if query.is_some() || declared.iter().any(|definition| definition.default.is_some()) {
                return Err(Code::Unsupported
                    .error("a table with a connector takes no DEFAULT and no AS query"));
            }
            let shape = Shape { columns, primary_key: &primary_key, envelope };
            let files =
                FileSource::new(options, base, shape, &SourceProgress::new(&self.shared.counters))?;
            columns = files.columns().to_vec();
            (declared, source) = (definitions(columns.clone()), Some(Arc::new(Mutex::new(files))));
        } else {
            options.finish()?;
            if let Some(query) = &query {
                if !columns.is_empty() {
                    return Err(Code::Unsupported
                        .error("CREATE TABLE AS takes its columns from the query")
                        .with_hint("create the table, then INSERT"));
                }
                self.shared.catch_up()?;
                let rows = self.run(&self.plan(query)?, None)?;
                columns = Column::of(rows.schema());
                (declared, first_rows) = (
                    definitions(columns.clone()),
                    rows.batches().iter().map(ChangeBatch::inserts).collect(),
                );
            }
        }
        if columns.is_empty() {
            return Err(Code::BadStatement
                .error("a table needs columns, or a connector to infer them from"));
        }
        let key = Column::make_key(&mut columns, &primary_key)?;
        declared
            .iter_mut()
            .zip(&columns)
            .for_each(|(definition, column)| definition.column = column.clone());
        (0..declared.len()).try_for_each(|at| self.defaults(&declared, at, 1).map(drop))?;
        let rows = Table::new(&columns, &key, envelope, retain)?;
        let body = Body::Table(Box::new(StoredTable {
            rows,
            source,
            records: 0,
            stopped: None,
            fault: None,
        }));

        let (mut state, mut overlays) = (self.shared.state.lock(), Overlays::new());
        let id = state.catalog.new_id();
        state.catalog.put(
            id,
            Entry { name, sql: sql.into(), columns: declared, reads: Default::default(), body },
        );
        let staged =
            state.stage(&mut overlays, id, &Edit { removed: Vec::new(), added: first_rows });
        staged
            .and_then(|()| state.commit_overlays(overlays))
            .inspect_err(|_| drop(state.catalog.remove(id)))
    }

    fn defaults(
        &self,
        columns: &[ColumnDefinition],
        position: usize,
        count: usize,
    ) -> Result<arrow::array::ArrayRef> {
        let mut query = |select: &Select, _: Option<&Rows>| self.run(&self.plan(select)?, None);
        Target { columns, key: &[], query: &mut query }.defaults(position, count)
    }

    /// Views find columns by position, and the new one is last, so they are not disturbed.
    pub fn add_column(
        &self,
        path: &Path,
        added: ColumnDefinition,
        if_not_exists: bool,
        sql: &str,
    ) -> Result<()> {
        let (id, mut columns, old_rows) = {
            let mut state = self.shared.state.lock();
            let id = state.catalog.find(path, self.schema)?;
            let table = state.catalog.table_mut(id)?;
            if table.source.is_some() && added.default.is_some() {
                return Err(Code::Unsupported.error("a table with a connector takes no DEFAULT"));
            }
            let rows = table.rows.batches()?;
            (id, state.catalog.get(id)?.columns.clone(), rows)
        };
        if columns.iter().any(|other| other.column.name == added.column.name) {
            let error = Code::AlreadyExists
                .error(format!("column \"{}\" already exists", added.column.name));
            return if if_not_exists { Ok(()) } else { Err(error) };
        }
        columns.push(added.clone());
        self.defaults(&columns, columns.len() - 1, 1)?;
        let widen = |rows: ChangeBatch| {
            let values = self.defaults(&columns, columns.len() - 1, rows.len())?;
            added
                .column
                .violations(&values)
                .into_iter()
                .next()
                .map_or(Ok(()), |(_, error)| Err(error))?;
            Ok(rows.with_columns([rows.columns(), &[values]].concat()))
        };
        let rows = old_rows
            .into_iter()
            .filter(|rows| !rows.is_empty())
            .map(widen)
            .collect::<Result<Vec<_>>>()?;

        let mut state = self.shared.state.lock();
        let table = state.catalog.table_mut(id)?;
        table.rows = table.rows.widened(added.column.clone(), rows)?;
        table.source.iter().for_each(|source| source.lock().add_column(added.column.clone()));
        let entry = state.catalog.entries.get_mut(&id).expect("it was just found");
        (entry.columns, entry.sql) = (columns, format!("{};\n{sql}", entry.sql));
        Ok(())
    }

    pub fn set_options(
        &self,
        path: &Path,
        options: OptionList,
        sql: &str,
        base: &FilePath,
    ) -> Result<()> {
        let mut state = self.shared.state.lock();
        let id = state.catalog.find(path, self.schema)?;
        let source = state.catalog.table_mut(id)?.source.clone();
        source
            .ok_or_else(|| {
                Code::WrongKind.error("only a table with a connector has options to set")
            })?
            .lock()
            .set_options(options, base, &SourceProgress::new(&self.shared.counters))?;
        let entry = state.catalog.entries.get_mut(&id).expect("it was just found");
        entry.sql = format!("{};\n{sql}", entry.sql);
        Ok(())
    }

    /// Empties tables whose views keep too little to retract their rows, by building those again.
    pub fn truncate_by_rebuilding(&self, ids: &[RelationId]) -> Result<()> {
        let (mut old_tables, mut inputs) = (Vec::new(), viewmill_dataflow::Outputs::new());
        let views = {
            let mut state = self.shared.state.lock();
            state.settle()?;
            for &id in
                ids.iter().filter(|&&id| state.outlets.iter().any(|outlet| outlet.relation == id))
            {
                state.check_whole(id)?;
            }
            for &id in ids {
                let table = state.catalog.table_mut(id)?;
                inputs.insert(id, table.rows.batches()?.iter().map(ChangeBatch::negated).collect());
                let empty = table.rows.emptied()?;
                old_tables.push((id, std::mem::replace(&mut table.rows, empty)));
            }
            let reads_one = |id: &RelationId| {
                state.catalog.entries[id]
                    .materialized()
                    .is_some_and(|view| ids.iter().any(|id| view.inputs.contains(id)))
            };
            state.catalog.order.iter().copied().filter(reads_one).collect::<Vec<_>>()
        };
        self.rebuild(&views, inputs).inspect_err(|_| {
            let mut state = self.shared.state.lock();
            old_tables.into_iter().for_each(|(id, rows)| {
                drop(state.catalog.table_mut(id).map(|table| table.rows = rows))
            });
        })
    }
}
