//! Gives tables other rows all at once, as when a file is replaced, by computing their views again.

use viewmill_catalog::followers;
use viewmill_change::{ChangeBatch, Envelope, RelationId, Result};
use viewmill_dataflow::Outputs;
use viewmill_spill::consolidate_within;

use super::Coordinator;
use super::apply::Ready;
use super::saving::table_records;
use super::tables::Refill;
use crate::commands::{Ingest, Replacement};
use crate::feed::RejectedPart;
use crate::journal::{Record, Swap};

pub(super) fn replace_file(coordinator: &mut Coordinator, replacement: Replacement) -> Result<()> {
    coordinator.catch_up()?;
    let refill = coordinator.tables.get(replacement.table)?.with_file_replaced(replacement)?;
    let mut records = vec![coordinator.clock()];
    let mut ready = Ready::default();
    add_refills(coordinator, vec![refill], &mut records, &mut ready)?;
    coordinator.commit(records, &mut ready)
}

/// Gives a table what its source holds now, with the source's new marks, at one epoch.
pub(super) fn reload(
    coordinator: &mut Coordinator,
    ingest: Ingest,
    rejected: Vec<RejectedPart>,
) -> Result<()> {
    coordinator.catch_up()?;
    let id = ingest.table;
    let count = ingest.count();
    let mut ready = Ready::default();
    let mut records = vec![coordinator.clock()];
    records.extend(rejected.into_iter().map(|part| Record::Rejected(id, part)));
    let table = coordinator.tables.get(id)?;
    if table.rows.envelope() == Envelope::Append {
        let refill = table.reloaded(ingest)?;
        add_refills(coordinator, vec![refill], &mut records, &mut ready)?;
    } else {
        records.extend(coordinator.ingest_records(vec![ingest])?);
    }
    coordinator.commit(records, &mut ready)?;
    coordinator.environment.counters.stats.lock().records += count as u64;
    Ok(())
}

/// Adds the records that give tables other rows at one epoch, by computing their views again.
pub(super) fn add_refills(
    coordinator: &mut Coordinator,
    refills: Vec<Refill>,
    records: &mut Vec<Record>,
    ready: &mut Ready,
) -> Result<()> {
    let is_refilled = |id: &RelationId| refills.iter().any(|refill| refill.id == *id);
    let (catalog, is_running) =
        (&coordinator.now.catalog, |id: &RelationId| !coordinator.now.is_suspended(*id));
    let inputs =
        |id: &RelationId| &catalog.entries[id].materialized().expect("it is in the order").inputs;
    let mut views = catalog.order.clone();
    views.retain(|id| inputs(id).iter().any(is_refilled) && is_running(id));
    let followers = Vec::from_iter(followers(catalog, &views, &[]).into_iter().filter(is_running));
    views.retain(|id| !followers.contains(id));
    views.extend(&followers);
    for input in views.iter().flat_map(inputs).filter(|id| !is_refilled(id) && is_running(id)) {
        if !views.contains(input) {
            coordinator.now.check_rereadable(*input)?;
        }
    }
    let views = views.into_iter().map(|id| (id, Swap::Rebuilt)).collect();
    let mut outward = Outputs::new();
    for Refill { id, rows, intake, mut difference } in refills {
        if let Err(refusal) = coordinator.now.catalog.check_may_shrink(id) {
            difference = consolidate_within(&difference, &coordinator.environment.memory)?;
            let retracts = difference.iter().flat_map(ChangeBatch::diffs).any(|diff| *diff < 0);
            if retracts || !coordinator.tables.get(id)?.rows.is_whole() {
                return Err(refusal);
            }
        }
        records.extend(table_records(id, &rows, &intake)?);
        ready.tables.insert(id, rows);
        // In safe mode the sinks are not there to be asked.
        let is_followed =
            coordinator.environment.options.is_safe_mode || coordinator.is_followed(id);
        outward.insert(id, if is_followed { difference } else { Vec::new() });
    }
    records.push(coordinator.swap_record(views, followers, outward));
    Ok(())
}
