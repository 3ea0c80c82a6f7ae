//! The records that give everything as it is now, for a checkpoint or a backup. They are mostly
//! references to batches that never change, so they are written while the epochs go on.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use viewmill_change::{RelationId, Result};
use viewmill_dataflow::ViewState;
use viewmill_store::Table;

use super::Coordinator;
use crate::commands::Turn;
use crate::feed::Intake;
use crate::journal::{Record, definition_record};
use crate::outlet::{Outlet, Target};

pub(super) fn save(coordinator: &mut Coordinator, turn: Option<Turn>) -> Result<Vec<Record>> {
    coordinator.environment.check_full_mode()?;
    let mut states = BTreeMap::new();
    for id in coordinator.now.catalog.order.clone() {
        if coordinator.views.is_running(id) {
            match coordinator.views.dataflow.save(id) {
                Ok(state) => drop(states.insert(id, state)),
                Err(cause) => {
                    let rows =
                        coordinator.needs_rows(id).then(|| coordinator.views.own_rows(id).ok());
                    coordinator.fail(id, cause, rows.flatten(), None)?;
                }
            }
        }
    }
    let mut records = everything(coordinator, states)?;
    // A backup is at home nowhere, so its sinks are held wherever it is opened.
    let home = if turn.is_some() { coordinator.journal.home.clone() } else { None };
    let held_sinks = coordinator.now.held_sinks.iter().copied().collect();
    records.push(Record::Home { path: home.unwrap_or_default(), held_sinks });
    if let Some(turn) = turn {
        coordinator.journal.write_overdue()?;
        turn()?;
        coordinator.journal.folder.wasted_bytes.store(0, Ordering::Relaxed);
    }
    Ok(records)
}

fn everything(
    coordinator: &Coordinator,
    mut states: BTreeMap<RelationId, ViewState>,
) -> Result<Vec<Record>> {
    let Coordinator { now, journal, tables, views, outlets, .. } = coordinator;
    let catalog = &now.catalog;
    let mut records = vec![
        coordinator.clock(),
        Record::Runs(journal.runs.to_vec()),
        Record::Names(catalog.copy_names()),
        Record::Script { statements: journal.script.iter().cloned().collect(), is_whole: true },
    ];
    for id in catalog.upstream(catalog.entries.keys().copied()) {
        records.push(definition_record(id, &catalog.entries[&id]));
        if let Some(table) = tables.all.get(&id) {
            records.extend(table_records(id, &table.rows, &table.intake)?);
            records
                .extend(table.rejected.parts().into_iter().map(|part| Record::Rejected(id, part)));
        } else if let Some(table) = now.lakes.get(&id) {
            records.extend(table.kept.save().map(|files| Record::Files(id, files)));
        } else if let Some(outlet) = outlets.all.iter().find(|outlet| outlet.is_sink(id)) {
            records.extend(sink_records(outlet));
        } else if let Some(ViewState { operators, errors, rows }) = states.remove(&id) {
            records.extend(operators.into_iter().map(Record::Operator));
            records.push(Record::View(id, errors, rows));
        } else if let Some(suspension) = views.suspended.get(&id) {
            records.push(Record::Suspended {
                id,
                epoch: None,
                suspension: Box::new(suspension.clone()),
            });
        }
        if let Some(refresher) = views.refreshers.get(&id) {
            records.push(Record::Agenda(id, Box::new(refresher.agenda.clone())));
        }
        if let Some(gate) = views.gate(id) {
            records.extend(gate.save()?.into_iter().map(|part| Record::Gate(id, part)));
        }
    }
    records.extend(catalog.access.save().map(|change| Record::Access(Box::new(change))));
    Ok(records)
}

pub(super) fn table_records(id: RelationId, rows: &Table, intake: &Intake) -> Result<Vec<Record>> {
    let mut records = vec![Record::Table { id, intake: intake.clone(), is_whole: rows.is_whole() }];
    if let Some(partitions) = rows.partitions() {
        records.push(Record::Partitions(id, Box::new(partitions.clone())));
    }
    records.extend(rows.batches()?.into_iter().map(|rows| Record::Rows(id, rows)));
    Ok(records)
}

fn sink_records(outlet: &Outlet) -> Vec<Record> {
    let Target::Sink(id, sink) = &outlet.target else { return Vec::new() };
    let (delivered, backlog) = sink.save();
    let mut records = vec![
        Record::Sink {
            id: *id,
            identity: sink.identity,
            is_null: sink.is_null,
            outlet: outlet.save(),
        },
        Record::Delivered(*id, delivered),
    ];
    records.extend(backlog.into_iter().map(|waiting| Record::Backlog(*id, waiting)));
    records
}
