//! Making, altering and emptying tables.

use std::path::Path as FilePath;
use std::sync::Arc;

use parking_lot::FairMutex;
use viewmill_change::{ChangeBatch, Code, Column, Envelope, OptionList, RelationId, Result};
use viewmill_ingest::{FileSource, Origin, Shape, Source};
use viewmill_sql::{ColumnDefinition, CreateTable, Edit, Kind, Path, Rows, Select, Target};
use viewmill_store::Table;

use crate::catalog::{Body, Entry, StoredTable};
use crate::epochs::State;
use crate::reads::{Overlays, Reader};
use crate::sources::Feed;
use crate::stats::Tally;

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
        let (mut feed, mut first_rows) = (None, Vec::new());
        if has_connector {
            if query.is_some() || declared.iter().any(|definition| definition.default.is_some()) {
                return Err(Code::Unsupported
                    .error("a table with a connector takes no DEFAULT and no AS query"));
            }
            let may_grow = self.shared.state.lock().is_serving;
            let shape = Shape { columns, primary_key: &primary_key, envelope, retains: retain, may_grow };
            let tally = Tally::new(&self.shared.counters);
            let source: Box<dyn Source> = Box::new(FileSource::new(options, base, shape, &tally)?);
            columns = source.columns().to_vec();
            declared = definitions(columns.clone());
            feed = Some(Arc::new(Feed { source: FairMutex::new(source), connector: "file", tally, follower: Default::default() }));
        } else {
            options.finish()?;
            if let Some(query) = &query {
                if !columns.is_empty() {
                    return Err(Code::Unsupported
                        .error("CREATE TABLE AS takes its columns from the query")
                        .with_hint("create the table, then INSERT"));
                }
                self.wait_for_sources()?;
                let rows = self.run(&*self.plan(query)?, None)?;
                self.shared.check_memory()?;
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
            feed,
 origins: Vec::new(),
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
            state.stage(&mut overlays, id, &Edit::adding(first_rows));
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
        let mut query = |select: &Select, _: Option<&Rows>| self.run(&*self.plan(select)?, None);
        Target { columns, key: &[], query: &mut query, parameter: &|_, _| None }.defaults(position, count)
    }

    /// Views find columns by position, and the new one is last, so they are not disturbed.
    pub fn add_column(
        &self,
        path: &Path,
        added: ColumnDefinition,
        if_not_exists: bool,
        sql: &str,
    ) -> Result<()> {
        let (id, feed) = self.table(path)?;
        if feed.is_some() && added.default.is_some() {
            return Err(Code::Unsupported.error("a table with a connector takes no DEFAULT"));
        }
        let mut source = feed.as_ref().map(|feed| feed.source.lock());
        let (old_rows, mut columns) = {
            let mut state = self.shared.state.lock();
            (state.catalog.table_mut(id)?.rows.batches()?, state.catalog.get(id)?.columns.clone())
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
        source.iter_mut().for_each(|source| source.add_column(added.column.clone()));
 state.catalog.version += 1;
        let entry = state.catalog.entries.get_mut(&id).expect("it was just found");
        (entry.columns, entry.sql) = (columns, format!("{};\n{sql}", entry.sql));
        Ok(())
    }

    fn table(&self, path: &Path) -> Result<(RelationId, Option<Arc<Feed>>)> {
        let mut state = self.shared.state.lock();
        let id = state.catalog.find(path, self.schema)?;
        Ok((id, state.catalog.table_mut(id)?.feed.clone()))
    }

    fn fed_table(&self, path: &Path) -> Result<(RelationId, Arc<Feed>)> {
        let (id, feed) = self.table(path)?;
        Ok((id, feed.ok_or_else(|| Code::WrongKind.error(format!("table \"{path}\" has no connector")))?))
    }

    pub fn set_options(&self, path: &Path, options: OptionList, sql: &str, base: &FilePath) -> Result<()> {
        let (id, feed) = self.fed_table(path)?;
        feed.source.lock().set_options(options, base)?;
        let mut state = self.shared.state.lock();
        let entry = state.catalog.entries.get_mut(&id).expect("it was just found");
        entry.sql = format!("{};\n{sql}", entry.sql);
        Ok(())
    }

    pub fn resume(&self, path: &Path, skip: bool) -> Result<()> {
        let (id, feed) = self.fed_table(path)?;
        let mut source = feed.source.lock();
        if self.shared.state.lock().catalog.table_mut(id)?.stopped.take().is_some() {
            source.resume(skip);
            feed.follower.get().into_iter().for_each(std::thread::Thread::unpark);
        } else {
            self.running.warnings.borrow_mut().push(format!("table \"{path}\" has not stopped"));
        }
        Ok(())
    }
}

impl State {
    /// Empties tables whose views keep too little to retract their rows.
    pub fn empty(&mut self, ids: &[RelationId]) -> Result<()> {
        let mut tables = Vec::new();
        for &id in ids {
            if self.outlets.iter().any(|outlet| outlet.relation == id) {
                self.check_whole(id)?;
            }
            let rows = &self.catalog.table_mut(id)?.rows;
            tables.push((id, rows.emptied()?, rows.batches()?.iter().map(ChangeBatch::negated).collect()));
        }
        self.refill(tables)?;
        ids.iter().try_for_each(|&id| self.catalog.table_mut(id).map(|table| table.origins.clear()))
    }

    /// Puts `rows` in the place of those that an `append` table has from one file.
    pub fn replace_origin(&mut self, id: RelationId, origin: Origin, rows: Vec<ChangeBatch>) -> Result<()> {
        let table = self.catalog.table_mut(id)?;
        let (mut new, mut difference) = (table.rows.emptied()?, rows.clone());
        let mut is_kept = table.origins.iter().flat_map(|(other, rows)| std::iter::repeat_n(*other != origin, *rows));
        for batch in table.rows.batches()? {
            let keep = arrow::array::BooleanArray::from(is_kept.by_ref().take(batch.len()).collect::<Vec<_>>());
            difference.push(batch.filter(&arrow::compute::not(&keep)?).negated());
            new.apply(batch.filter(&keep))?;
        }
        let count = rows.iter().map(ChangeBatch::len).sum();
        rows.into_iter().try_for_each(|rows| new.apply(rows).map(drop))?;
        self.refill(vec![(id, new, difference)])?;
        let table = self.catalog.table_mut(id)?;
        table.origins.retain(|(other, _)| *other != origin);
        table.origins.push((origin, count));
        table.records += count as u64;
        Ok(())
    }

    /// Gives tables other rows at one epoch, by building their views again. Each comes with new
    /// minus old, for its sinks and subscribers. On failure nothing has changed.
    fn refill(&mut self, mut tables: Vec<(RelationId, Table, Vec<ChangeBatch>)>) -> Result<()> {
        if tables.is_empty() {
            return Ok(());
        }
        self.refresh()?;
        let reading = |id: &RelationId| {
            let view = self.catalog.entries[id].materialized()?;
            tables.iter().any(|(table, ..)| view.inputs.contains(table)).then(|| (*id, view.clone()))
        };
        let views = self.catalog.order.iter().filter_map(reading).collect();
        let outward = tables.iter_mut().map(|(id, _, difference)| (*id, std::mem::take(difference))).collect();
        let mut exchange = |state: &mut Self| {
            tables.iter_mut().try_for_each(|(id, rows, _)| state.catalog.table_mut(*id).map(|table| std::mem::swap(&mut table.rows, rows)))
        };
        exchange(self)?;
        self.rebuild(views, outward).or_else(|error| exchange(self).and(Err(error)))
    }
}
