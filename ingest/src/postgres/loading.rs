//! Starts a load for the tables that need a snapshot, and gives them its rows when it has ended.

use std::collections::BTreeMap;

use viewmill_change::{Code, RelationId, Result};
use viewmill_postgres::{Bell, Client, Publication, Watch, describe};
use viewmill_spill::Memory;

use super::decoder::{Decoder, Outlet};
use super::definition::missing_table;
use super::load::{Load, Order, Outcome, Snapshot, is_tables_fault};
use super::plan::Plan;
use super::receiver::Receiver;
use super::table::Table;

/// Does nothing while another load is under way.
pub(super) fn start_load(
    receiver: &mut Receiver,
    tables: &mut BTreeMap<RelationId, Table>,
    (client, publication): (&Client, &Publication),
    (memory, bell): (&Memory, &Bell),
    watch: Watch,
) -> Result<()> {
    let waiting = tables.iter_mut().filter(|(_, table)| table.needs_snapshot);
    let waiting = Vec::from_iter(waiting);
    if receiver.load.is_some() || waiting.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(waiting.iter().map(|(_, table)| &table.definition.name));
    let found = match describe(client, &names, &publication.name, watch) {
        Err(error) if error.is(Code::Conflict) => return Ok(()),
        found => found?,
    };
    let mut orders = Vec::new();
    for ((id, table), found) in waiting.into_iter().zip(found) {
        let Table { definition, origin, .. } = &*table;
        let plan = found.ok_or_else(|| missing_table(&definition.name)).and_then(|found| {
            Plan::checked(definition, &found, origin.as_ref(), publication, &client.settings)
        });
        match plan {
            Ok(Plan { definition, origin: now }) => {
                orders.push(Order { table: *id, definition, earlier: origin.clone(), oid: now.oid })
            }
            Err(error) => {
                receiver.leave(*id);
                table.stop(error, false);
            }
        }
    }
    if !orders.is_empty() {
        let settings = client.settings.clone();
        let publication = publication.clone();
        receiver.hold_for(Load::start(orders, settings, publication, memory, bell.clone())?);
    }
    Ok(())
}

/// Gives a load's tables their rows, if it has ended and the stream has passed its snapshot.
pub(super) fn finish_load(
    receiver: &mut Receiver,
    tables: &mut BTreeMap<RelationId, Table>,
    outlet: &mut Outlet,
) -> Result<()> {
    let Some(mut load) = receiver.take_ended_load()? else { return Ok(()) };
    let Snapshot { place, tables: read } = match load.outcome.take() {
        Some(Outcome::Read(snapshot)) => snapshot,
        Some(Outcome::Refused(id, cause)) if load.tables.contains(&id) => {
            receiver.leave(id);
            receiver.failures.push((id, cause));
            return Ok(());
        }
        _ => return Ok(()),
    };
    for (id, plan, rows) in read {
        let Some(table) = tables.get_mut(&id).filter(|_| load.tables.contains(&id)) else {
            continue;
        };
        receiver.leave(id);
        receiver.failures.retain(|(other, _)| *other != id);
        outlet.tables.empty(id);
        rows.into_iter().for_each(|rows| outlet.tables.add(id, rows));
        let mut decoder = Decoder::new(id, plan);
        if let Err(error) = load.replay(&mut decoder, place, outlet) {
            if !is_tables_fault(&error) {
                return Err(error);
            }
            outlet.tables.forget(id);
            receiver.failures.push((id, error));
            continue;
        }
        let Plan { definition, origin } = &decoder.plan;
        for (column, _) in
            definition.columns.iter().zip(&origin.columns).filter(|it| it.1.is_none())
        {
            let warning =
                format!("has NULL in column \"{}\", which {} lacks", column.name, definition.name);
            outlet.tables.warn(id, warning);
        }
        receiver.partitions.retain(|it| it.root != origin.oid || it.transaction.commit >= place);
        table.finish_snapshot(origin.clone(), &receiver.history.position);
        decoder.forget_relation();
        receiver.follow(decoder);
    }
    Ok(())
}
