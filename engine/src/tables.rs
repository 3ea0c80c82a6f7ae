//! Making, altering and emptying tables.

use std::path::Path as FilePath;
use std::sync::Arc;

use viewmill_change::partition::{Expiry, Scheme};
use viewmill_change::{ChangeBatch, Code, Column, OptionList, RelationId, Result};
use viewmill_ingest::Origin;
use viewmill_sql::{
    ColumnDefinition, CreateTable, Edit, Kind, Path, Rows, Select, Storage, Target,
};
use viewmill_store::{Partitions, Table};

use crate::catalog::{Body, Entry, Intake, StoredTable};
use crate::connectors::{Connector, Recipe, redacted, storage};
use crate::epochs::{Input, State};
use crate::partitions::{no_effect, take_hints, take_properties};
use crate::reads::{Overlays, Reader};
use crate::sources::Feed;
use crate::stats::Tally;

/// The options that the rows so far, or the source's position, depend on.
const FIXED_OPTIONS: [&str; 6] = ["connector", "envelope", "format", "retain", "start", "topic"];

pub(crate) fn definitions(columns: impl IntoIterator<Item = Column>) -> Vec<ColumnDefinition> {
    columns.into_iter().map(|column| ColumnDefinition { column, default: None }).collect()
}

impl Reader<'_> {
    pub fn create_table(&self, create: CreateTable, sql: &str, base: &FilePath) -> Result<()> {
        let CreateTable {
            path,
            if_not_exists,
            columns: mut declared,
            primary_key,
            mut options,
            storage: Storage { division, mut properties, hints, .. },
            query,
        } = create;
        let name = path.complete(self.schema);
        if self.shared.state.lock().catalog.taken(&name, Kind::Table, if_not_exists)?.is_some() {
            return Ok(());
        }
        let (sql, has_connector) = (
            redacted(sql, &options),
            ["connector", "connection", "path", "brokers"]
                .iter()
                .any(|name| options.get(name).is_some()),
        );
        let connector = has_connector
            .then(|| {
                self.shared.state.lock().layered(
                    Connector::default(),
                    options.clone(),
                    self.schema,
                    base,
                )
            })
            .transpose()?;
        let (envelope, _, retain) = storage(&mut options, has_connector, !primary_key.is_empty())?;
        let mut columns: Vec<Column> =
            declared.iter().map(|definition| definition.column.clone()).collect();
        Column::check_distinct(&columns)?;
        let (mut feed, mut first_rows, mut marks) = (None, Vec::new(), Default::default());
        if let Some(connector) = connector.clone() {
            if query.is_some() || declared.iter().any(|definition| definition.default.is_some()) {
                return Err(Code::Unsupported
                    .error("a table with a connector takes no DEFAULT and no AS query"));
            }
            let state = self.shared.state.lock();
            let recipe = Recipe {
                options: connector.options(&state.catalog),
                connector,
                columns,
                primary_key: primary_key.clone(),
                marks,
                may_grow: state.is_serving,
            };
            drop(state);
            let mut source = feed
                .insert(Arc::new(recipe.feed(Tally::new(&self.shared.counters))?))
                .source
                .lock();
            (columns, marks) = (source.columns().to_vec(), source.marks()?);
            declared = definitions(columns.clone());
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
        let mut rows = Table::new(&columns, &key, envelope, retain)?;
        if division.is_some() && !retain {
            return Err(Code::BadOption.error(
                "retain = false cannot go with PARTITION BY, which needs the rows to remove them",
            ));
        }
        let partitions = division
            .map(|division| Partitions::new(Scheme::new(division, &columns)?, Expiry::default()))
            .transpose()?;
        take_properties(&mut properties, partitions)?
            .into_iter()
            .for_each(|partitions| rows.set_partitions(partitions));
        self.running
            .warnings
            .borrow_mut()
            .extend(hints.into_iter().map(no_effect).chain(take_hints(&mut properties)));
        properties.finish()?;
        let reads = connector
            .iter()
            .filter_map(|connector| Some((connector.connection?, Vec::new())))
            .collect();
        let body = Body::Table(Box::new(StoredTable {
            feed,
            intake: Intake { marks, ..Intake::default() },
            ..StoredTable::new(rows, connector)
        }));
        let (mut state, mut overlays) = (self.shared.state.lock(), Overlays::new());
        let id = state.catalog.new_id();
        state.catalog.put(id, Entry { columns: declared, reads, ..Entry::new(name, &sql, body) });
        state.note_whole(id)?;
        let staged = state.stage(&mut overlays, id, &Edit::adding(first_rows));
        staged
            .and_then(|()| state.commit_overlays(overlays, false))
            .inspect_err(|_| drop(state.remove(id)))
    }

    fn defaults(
        &self,
        columns: &[ColumnDefinition],
        position: usize,
        count: usize,
    ) -> Result<arrow::array::ArrayRef> {
        let mut query = |select: &Select, _: Option<&Rows>| self.run(&*self.plan(select)?, None);
        Target { columns, key: &[], query: &mut query, parameter: &|_, _| None }
            .defaults(position, count)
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
            let error = Code::DuplicateColumn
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
        let widened = state.catalog.table_mut(id)?.rows.widened(added.column.clone(), rows)?;
        if let Some((source, feed)) = source.as_mut().zip(feed.as_ref()) {
            let mut recipe = state
                .recipe(id, state.catalog.get(id)?.connector().cloned().unwrap_or_default())?;
            recipe.columns.push(added.column);
            **source = recipe.successor(feed)?;
        }
        state.settle()?;
        state.catalog.table_mut(id)?.rows = widened;
        state.catalog.version += 1;
        let entry = state.catalog.entries.get_mut(&id).expect("it was just found");
        (entry.columns, entry.sql) = (columns, format!("{};\n{sql}", entry.sql));
        state.note_whole(id).and_then(|()| state.flush())
    }

    fn table(&self, path: &Path) -> Result<(RelationId, Option<Arc<Feed>>)> {
        let mut state = self.shared.state.lock();
        let id = state.catalog.find(path, self.schema)?;
        Ok((id, state.catalog.table_mut(id)?.feed.clone()))
    }

    fn fed_table(&self, path: &Path) -> Result<(RelationId, Arc<Feed>)> {
        let (id, feed) = self.table(path)?;
        Ok((
            id,
            feed.ok_or_else(|| {
                Code::WrongKind.error(format!("table \"{path}\" has no connector"))
            })?,
        ))
    }

    pub fn set_options(
        &self,
        path: &Path,
        mut given: OptionList,
        sql: &str,
        base: &FilePath,
    ) -> Result<()> {
        let id = self.shared.state.lock().catalog.find(path, self.schema)?;
        if self.shared.state.lock().catalog.lakes.contains(&id) {
            return self.set_lake_options(id, given, sql, base);
        }
        let (id, feed) = self.table(path)?;
        let (sql, old) = (
            redacted(sql, &given),
            self.shared.state.lock().catalog.table_mut(id)?.rows.partitions().cloned(),
        );
        let (mut properties, mut options) = (given.clone(), OptionList::default());
        take_properties(&mut given, old)?;
        self.running.warnings.borrow_mut().extend(take_hints(&mut given));
        options.overlay(&given);
        match feed {
            Some(feed) if !options.is_empty() => {
                self.set_source_options(id, &feed, options, base)?
            }
            _ => given
                .finish()
                .map_err(|error| error.at(format_args!("table \"{path}\" has no connector")))?,
        }
        let mut state = self.shared.state.lock();
        state.amend(id, &sql);
        state.note_definition(id);
        match take_properties(
            &mut properties,
            state.catalog.table_mut(id)?.rows.partitions().cloned(),
        )? {
            Some(partitions) => state.set_partitions(id, partitions),
            None => state.flush(),
        }
    }

    fn set_source_options(
        &self,
        id: RelationId,
        feed: &Feed,
        options: OptionList,
        base: &FilePath,
    ) -> Result<()> {
        if let Some(name) = FIXED_OPTIONS.into_iter().find(|name| options.get(name).is_some()) {
            return Err(Code::Unsupported
                .error(format!("option \"{name}\" cannot be changed"))
                .with_hint("drop the table and create it again"));
        }
        let (has_path, mut source) = (options.get("path").is_some(), feed.source.lock());
        let state = self.shared.state.lock();
        let connector = state.layered(
            state.catalog.get(id)?.connector().cloned().unwrap_or_default(),
            options,
            self.schema,
            base,
        )?;
        let recipe = state.recipe(id, connector.clone())?;
        drop(state);
        let successor = recipe.successor(feed)?;
        if has_path {
            connector.check_path()?;
        }
        *source = successor;
        let mut state = self.shared.state.lock();
        let entry = state.catalog.entries.get_mut(&id).expect("it was just found");
        entry.reads =
            connector.connection.map(|connection| (connection, Vec::new())).into_iter().collect();
        state.catalog.table_mut(id)?.connector = Some(connector);
        // Before the new source can take a record.
        state.note_definition(id);
        Ok(())
    }

    pub fn resume(&self, path: &Path, skip: bool) -> Result<()> {
        let (id, feed) = self.fed_table(path)?;
        let mut source = feed.source.lock();
        // After a restart, the record that stopped it has not been met again yet.
        if self.shared.state.lock().catalog.table_mut(id)?.stopped.take().is_some()
            || skip && self.shared.log.is_some() && !feed.tally.figures.lock().has_been_read
        {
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
            self.refresh()?;
            if self.outlets.iter().any(|outlet| outlet.relation == id) {
                self.check_whole(id)?;
            }
            let rows = &self.catalog.table_mut(id)?.rows;
            tables.push((
                id,
                rows.emptied()?,
                rows.batches()?.iter().map(ChangeBatch::negated).collect(),
            ));
        }
        self.refill(tables, |intake| {
            (intake.origins, intake.partition_origins) = Default::default()
        })
    }

    /// Puts `rows` in the place of those that an `append` table has from one file.
    pub fn replace_origin(
        &mut self,
        id: RelationId,
        origin: Origin,
        rows: Vec<ChangeBatch>,
        later: Intake,
    ) -> Result<()> {
        self.refresh()?;
        let table = self.catalog.table_mut(id)?;
        table.forget_removed();
        let (mut new, mut difference) = (table.rows.emptied()?, Vec::new());
        for (batches, runs) in table.rows_with_origins()? {
            let mut is_kept =
                runs.iter().flat_map(|(other, rows)| std::iter::repeat_n(*other != origin, *rows));
            for batch in batches {
                let keep = arrow::array::BooleanArray::from(
                    is_kept.by_ref().take(batch.len()).collect::<Vec<_>>(),
                );
                difference.push(batch.filter(&arrow::compute::not(&keep)?).negated());
                new.apply(batch.filter(&keep))?;
            }
        }
        let rows = Vec::from_iter(rows.into_iter().map(|rows| (origin, rows)));
        let mut added =
            Intake { records: rows.iter().map(|(_, rows)| rows.len() as u64).sum(), ..later };
        added.absorb(table.origins_of(&rows)?);
        for (_, rows) in rows {
            difference.extend(new.apply(rows)?);
        }
        self.refill(vec![(id, new, difference)], |intake| {
            let runs = intake.partition_origins.values_mut().chain([&mut intake.origins]);
            runs.for_each(|runs| runs.retain(|(other, _)| *other != origin));
            intake.absorb(added.clone());
        })
    }

    /// Gives tables other rows at one epoch, by building their views again. Each comes with new
    /// minus old, for its sinks and subscribers. On failure nothing has changed.
    fn refill(
        &mut self,
        mut tables: Vec<(RelationId, Table, Vec<ChangeBatch>)>,
        amend: impl Fn(&mut Intake),
    ) -> Result<()> {
        if tables.is_empty() {
            return Ok(());
        }
        self.settle()?;
        let reading = |id: &RelationId| {
            let view = self.catalog.entries[id].materialized()?;
            tables
                .iter()
                .any(|(table, ..)| view.inputs.contains(table))
                .then(|| (*id, view.clone()))
        };
        let views = self.catalog.order.iter().filter_map(reading).collect();
        let outward = tables
            .iter_mut()
            .map(|(id, _, difference)| (*id, std::mem::take(difference)))
            .collect();
        let mut exchange = |state: &mut Self| {
            tables.iter_mut().try_for_each(|(id, rows, _)| {
                state.catalog.table_mut(*id).map(|table| std::mem::swap(&mut table.rows, rows))
            })
        };
        exchange(self)?;
        let changes = self.rebuild(views).or_else(|error| exchange(self).and(Err(error)))?;
        for (id, old, _) in &tables {
            amend(&mut self.catalog.table_mut(*id)?.intake);
            self.journal.waste(old.size().1);
            self.note_whole(*id)?;
        }
        changes.keys().try_for_each(|id| self.note_whole(*id))?;
        self.seal(Input { changes, outward, ..Input::default() })?;
        self.settle()
    }
}
