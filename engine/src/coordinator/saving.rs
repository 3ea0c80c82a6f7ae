//! Gathers everything as it is now, for a checkpoint or a backup. That is mostly references to runs,
//! which never change, so they are written while the epochs go on.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use viewmill_change::{RelationId, Result};
use viewmill_store::Table;

use super::Coordinator;
use crate::commands::Turn;
use crate::feed::Intake;
use crate::journal::{Item, Owner, Record, definition_record};
use crate::lake_state::FileChanges;
use crate::outlet::Outlet;
use crate::refresh::Refresher;

/// About what compressing takes, however large the state.
const WRITING_BYTES: usize = 64 << 20;

pub(super) fn save(coordinator: &mut Coordinator, turn: Option<Turn>) -> Result<Vec<Item>> {
    coordinator.environment.check_full_mode()?;
    // Room is made only now, as a large write that this has waited for would have taken it. It goes on
    // with no room too, as a checkpoint lets go of the rows that wait for it.
    if !coordinator.environment.memory.has_room(WRITING_BYTES) {
        coordinator.relieve();
    }
    let mut states = BTreeMap::new();
    for id in coordinator.now.catalog.order.clone() {
        if coordinator.views.is_running(id) {
            match coordinator.views.save(id) {
                Ok(state) => drop(states.insert(id, state)),
                Err(cause) => {
                    let rows =
                        coordinator.needs_rows(id).then(|| coordinator.views.own_rows(id).ok());
                    coordinator.fail(id, cause, rows.flatten(), None)?;
                }
            }
        }
    }
    let mut items = everything(coordinator, states);
    // A backup is at home nowhere, so its sinks are held wherever it is opened.
    let home = if turn.is_some() { coordinator.journal.home.clone() } else { None };
    let held_sinks = coordinator.now.held_sinks.iter().copied().collect();
    items.push(Record::Home { path: home.unwrap_or_default(), held_sinks }.into());
    if let Some(turn) = turn {
        coordinator.journal.write_overdue()?;
        turn()?;
        coordinator.journal.folder.wasted_bytes.store(0, Ordering::Relaxed);
    }
    Ok(items)
}

/// `states` has the records that end each running view's state.
fn everything(
    coordinator: &mut Coordinator,
    mut states: BTreeMap<RelationId, Vec<Record>>,
) -> Vec<Item> {
    let clock = coordinator.clock();
    let Coordinator { now, journal, tables, views, outlets, .. } = coordinator;
    let catalog = &now.catalog;
    let script = journal.script.iter().cloned().collect();
    let mut items: Vec<Item> = vec![
        clock.into(),
        Record::Runs(journal.runs.to_vec()).into(),
        Record::Names(catalog.copy_names()).into(),
        Record::Script { statements: script, is_whole: true }.into(),
    ];
    for id in catalog.upstream(catalog.entries.keys().copied()) {
        items.push(definition_record(id, &catalog.entries[&id]).into());
        if let Some(table) = tables.all.get_mut(&id) {
            items.extend(table_head(id, &table.rows, &table.intake).into_iter().map(Item::from));
            items.push(Item::Shelf(Owner::Table(id), table.rows.shelve()));
            let rejected = table.rejected.parts().into_iter();
            items.extend(rejected.map(|part| Record::Rejected(id, part).into()));
        } else if let Some(table) = now.lakes.get(&id) {
            let cover = table.kept.cover.clone();
            items.push(Record::Files(id, FileChanges { cover, files: Vec::new() }).into());
            for (uri, file) in &table.kept.files {
                let (uri, version) = (uri.clone(), file.version.clone());
                items.push(Item::Shelf(Owner::File { table: id, uri, version }, file.shelve()));
            }
        } else if let Some(outlet) = outlets.all.iter().find(|outlet| outlet.id == id) {
            items.extend(sink_records(outlet).into_iter().map(Item::from));
        } else if let Some(records) = states.remove(&id) {
            items.extend(views.runs[&id].shelve());
            items.extend(records.into_iter().map(Item::from));
        } else if let Some(suspension) = views.suspended.get(&id) {
            let suspension = Box::new(suspension.clone());
            items.push(Record::Suspended { id, epoch: None, suspension }.into());
        }
        if let Some(Refresher { agenda, gate }) = views.refreshers.get_mut(&id) {
            items.push(Record::Agenda(id, Box::new(agenda.clone())).into());
            if let Some(gate) = gate {
                items.extend(gate.save().into_iter().map(|part| Record::Gate(id, part).into()));
                items.push(Item::Shelf(Owner::Gate(id), gate.shown.shelve()));
            }
        }
    }
    items.extend(catalog.access.save().map(|change| Record::Access(Box::new(change)).into()));
    items
}

/// The records that make a table like this one, with no rows.
fn table_head(id: RelationId, rows: &Table, intake: &Intake) -> Vec<Record> {
    let mut records = vec![Record::Table { id, intake: intake.clone(), is_whole: rows.is_whole() }];
    if let Some(partitions) = rows.partitions() {
        records.push(Record::Partitions(id, Box::new(partitions.clone())));
    }
    records
}

/// The records by which the log gives a table other rows.
pub(super) fn table_records(id: RelationId, rows: &Table, intake: &Intake) -> Result<Vec<Record>> {
    let mut records = table_head(id, rows, intake);
    records.extend(rows.batches()?.into_iter().map(|rows| Record::Rows(id, rows)));
    Ok(records)
}

fn sink_records(outlet: &Outlet) -> Vec<Record> {
    let Outlet { id, sink, .. } = outlet;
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
