//! Opening a data folder: its records are applied in order, and only then does anything reach a
//! source or a sink.

use std::sync::Arc;

use viewmill_change::{Code, Column, RelationId, Result, cbor};
use viewmill_dataflow::{Saved, ViewState};
use viewmill_sinks::Sink;
use viewmill_sql::{ColumnDefinition, Expression, Script, Statement};
use viewmill_store::{DataFolder, Disk, Table};

use crate::catalog::{Body, Entry, Materialized, StoredTable};
use crate::epochs::{Input, State};
use crate::journal::{Record, Stored};
use crate::lakes::LakeTable;
use crate::outlets::{Outlet, Target};
use crate::refresh::Refresher;
use crate::stats::Tally;
use crate::tables::definitions;

fn out_of_place() -> viewmill_change::Error {
    Code::Damaged.error("a record does not fit those before it")
}

/// `columns` with the defaults that the statements in `sql` gave them.
fn with_defaults(columns: Vec<Column>, sql: &str) -> Vec<ColumnDefinition> {
    let mut declared = Vec::new();
    // A column whose statement cannot be parsed may have had a default, for which NULL would be wrong.
    let mut unknown = None;
    for parsed in Script::new(sql) {
        match parsed.map(|parsed| parsed.statement) {
            Ok(Statement::CreateTable(create)) => declared.extend(create.columns),
            Ok(Statement::AddColumn { column, .. }) => declared.push(column),
            Err(_) if sql.to_lowercase().contains("default") => unknown = Some(Expression::lost()),
            _ => {}
        }
    }
    let default = |column: &Column| {
        let found = declared.iter().find(|other| other.column.name == column.name);
        found.map_or(unknown.clone(), |other| other.default.clone())
    };
    columns
        .into_iter()
        .map(|column| ColumnDefinition { default: default(&column), column })
        .collect()
}

impl State {
    pub fn recover(&mut self, disk: Arc<dyn Disk>) -> Result<()> {
        let (progress, mut operators) = (self.options.on_recovery.clone(), Vec::new());
        self.journal.runs = [].into();
        let (log, checkpoint_bytes) = DataFolder::new(disk)
            .open(&mut |record| self.apply(cbor::decode(record)?, &mut operators), &*progress)?;
        self.settle()?;
        (self.journal.log, self.journal.checkpoint_bytes) = (Some(Arc::new(log)), checkpoint_bytes);
        (self.catalog.names, self.catalog.schemas) = self.journal.names.clone();
        self.protect_stored_names();
        self.sweep()?;
        (self.last_stored_id, self.last_stored_user) =
            (self.catalog.last_id, self.access.last_id());
        for id in Vec::from_iter(self.catalog.entries.keys().copied()) {
            let entry = &self.catalog.entries[&id];
            if let Some(connector) = entry.table().and_then(|table| table.connector.clone()) {
                let feed = self
                    .recipe(id, connector)?
                    .feed(Tally::new(&self.counters))
                    .map_err(|error| error.at(entry.title()))?;
                self.catalog.table_mut(id)?.feed = Some(Arc::new(feed));
            }
        }
        for id in self.catalog.lakes.clone() {
            let connector = self.catalog.lake_mut(id)?.connector.clone();
            let lake = connector
                .open_lake(&self.catalog)
                .map_err(|error| error.at(self.catalog.entries[&id].title()))?;
            self.catalog.lake_mut(id)?.redirect(connector, lake);
        }
        let sinks = self
            .sinks()
            .map(|(id, ..)| Ok((id, self.prepare_sink(id)?)))
            .collect::<Result<Vec<_>>>()?;
        self.journal.runs =
            self.journal.runs.iter().copied().chain([(rand::random(), self.epoch + 1)]).collect();
        self.journal.note(Record::Runs(self.journal.runs.to_vec()));
        // A view that reads the clock finds its next deadline by running, and held changes leave with an epoch.
        let is_timed =
            self.catalog.entries.values().filter_map(Entry::materialized).any(|view| view.timed);
        let logged = if is_timed || self.outlets.iter().any(Outlet::is_holding) {
            self.seal(Input::default())
        } else {
            self.flush()
        };
        let setting = self.journal.setting();
        match logged.and_then(|()| self.settle()).and_then(|()| (setting.saved)()) {
            // With the disk still full, what it holds can at least be read.
            Err(error) if (setting.saved)().is_ok() => self.counters.warn(error.to_string()),
            outcome => {
                outcome?;
                sinks.into_iter().try_for_each(|(id, prepared)| {
                    self.sink(id).expect("it was just found").start(
                        prepared,
                        setting.clone(),
                        false,
                    )
                })?;
            }
        }
        let _ = self.alarm.try_send(());
        self.counters.restart(self.epoch);
        Ok(())
    }

    /// `operators` gathers the state of the view that is being read.
    fn apply(&mut self, record: Record, operators: &mut Vec<Saved>) -> Result<()> {
        if !matches!(record, Record::Epoch { .. } | Record::Intake(..)) {
            self.settle()?;
        }
        match record {
            Record::Epoch { epoch, now_micros, input } => self.play(epoch, now_micros, input)?,
            Record::Clock { epoch, now_micros, last_id } => {
                (self.epoch, self.now_micros, self.catalog.last_id) = (epoch, now_micros, last_id)
            }
            Record::Runs(runs) => self.journal.runs = runs.into(),
            Record::Names(names) => self.journal.names = names,
            Record::Definition { id, name, sql, columns, reads, bindings, body } => {
                let columns = match *body {
                    Stored::Table { connector: None, .. } => with_defaults(columns, &sql),
                    _ => definitions(columns),
                };
                let mut entry = Entry {
                    columns,
                    reads,
                    bindings,
                    ..Entry::new(name, &sql, Body::Broken(out_of_place()))
                };
                self.fill(id, &mut entry, *body).map_err(|error| error.at(&entry.name))?;
                self.catalog.last_id = self.catalog.last_id.max(id);
                self.catalog.put(id, entry);
            }
            Record::Table { id, intake, is_whole } => {
                let (columns, table) =
                    (self.catalog.get(id)?.plain_columns(), self.catalog.table_mut(id)?);
                table.rows = Table::new(
                    &columns,
                    table.rows.key(),
                    table.rows.envelope(),
                    table.rows.retains(),
                )?;
                (table.intake, table.fault) = (intake, None);
                if !is_whole {
                    table.rows.forget();
                }
            }
            Record::Rows(id, rows) => {
                let table = self.catalog.table_mut(id)?;
                table.rows.apply(rows)?;
                table.fault = table.rows.check().err();
            }
            Record::Intake(id, intake) => self.catalog.table_mut(id)?.intake.absorb(intake),
            Record::Operator(saved) => operators.push(saved),
            Record::View(id, errors, rows) => {
                let view = self.catalog.get(id)?.materialized().ok_or_else(out_of_place)?;
                self.dataflow.remove(id)?;
                self.dataflow.create(
                    id,
                    &view.kept.plan,
                    Some(ViewState { operators: std::mem::take(operators), errors, rows }),
                )?;
            }
            Record::Sink { id, identity, is_null, outlet } => {
                let Body::Sink(definition) = &self.catalog.get(id)?.body else {
                    return Err(out_of_place());
                };
                let target = Target::Sink(id, Sink::new(identity, is_null, self.journal.setting()));
                self.outlets.push(Outlet::new(
                    definition.relation,
                    &definition.columns,
                    outlet,
                    target,
                )?);
            }
            Record::Backlog(id, waiting) => {
                let sink = self.sink(id).ok_or_else(out_of_place)?;
                waiting.load()?.into_iter().for_each(|(epoch, changes)| sink.send(epoch, changes));
            }
            Record::Delivered(id, epoch) => self.sink(id).ok_or_else(out_of_place)?.restore(epoch),
            Record::Partitions(id, partitions) => self.take_partitions(id, *partitions)?,
            Record::Agenda(id, agenda) => {
                drop(self.refreshers.insert(id, Refresher { gate: None, agenda: *agenda }))
            }
            Record::Gate(id, saved) => self.load_gate(id, saved).ok_or_else(out_of_place)??,
            Record::Files(id, files) => drop(self.catalog.lake_mut(id)?.kept.apply(files)),
            Record::Access(change) => self.access.apply(*change),
            Record::Removal(id) => {
                self.outlets.retain(|outlet| !outlet.is_sink(id));
                self.catalog.get(id)?;
                self.remove(id)?;
            }
        }
        Ok(())
    }

    /// Gives `entry` its body. A table that is there already keeps its rows.
    fn fill(&mut self, id: RelationId, entry: &mut Entry, stored: Stored) -> Result<()> {
        let columns = &entry.plain_columns();
        entry.body = match stored {
            Stored::Table { key, envelope, retain, connector } => Body::Table(Box::new(match self
                .catalog
                .entries
                .remove(&id)
                .map(|entry| entry.body)
            {
                Some(Body::Table(table)) => StoredTable { connector, ..*table },
                _ => StoredTable::new(Table::new(columns, &key, envelope, retain)?, connector),
            })),
            Stored::View => {
                entry.define(self.catalog.bind_stored(entry));
                return Ok(());
            }
            Stored::Materialized { kept, layout, policy, semantics, fault } => {
                let definition = self.catalog.bind_stored_query(entry);
                Body::Materialized(Box::new(Materialized {
                    semantics,
                    fault: fault.map(|fault| *fault),
                    ..Materialized::new(definition, kept, layout, *policy)
                }))
            }
            Stored::Lake(connector) => {
                // Its options are read once the last of them is known.
                let kept = self
                    .catalog
                    .lake_mut(id)
                    .map(|old| std::mem::take(&mut old.kept))
                    .unwrap_or_default();
                Body::Lake(Box::new(LakeTable::unopened(connector, kept)?))
            }
            Stored::Sink(definition) => Body::Sink(definition),
            Stored::Connection(options) => Body::Connection(options),
        };
        Ok(())
    }
}
