//! Reads a source afresh, and then replaces its table's rows and marks in one epoch.
//!
//! The records are gathered on the caller's thread, so the table shows its old rows meanwhile, and
//! memory holds both. Nothing is logged before the end: after an error, a cancel or a crash, the
//! table and its source are where they were.

use std::time::Duration;

use arrow::array::ArrayRef;
use viewmill_catalog::Entry;
use viewmill_change::{
    BATCH_ROWS, ChangeBatch, Code, Envelope, Error, RelationId, Result, consolidate,
};
use viewmill_ingest::{Origin, Taken};
use viewmill_spill::Memory;
use viewmill_store::{Table, Version};

use super::group::Locked;
use super::position::rewind;
use super::widening::widen;
use crate::commands::{Command, Ingest};
use crate::feed::{Intake, RejectedRecords, Reporter};
use crate::interrupt::Watch;
use crate::shared::Shared;
use crate::snapshot::Request;

/// The rest before a source that has nothing for the moment is asked again.
const REST: Duration = Duration::from_millis(2);

/// What the source has given so far.
enum Scratch {
    /// Under `append`, where the table must know which file each row came from.
    Records(Vec<(Origin, ChangeBatch)>),
    Rows(Box<Table>),
}

impl Scratch {
    /// An empty one for the table that `entry` defines.
    fn new(entry: &Entry, present: &Version, memory: &Memory) -> Result<Self> {
        if present.envelope() == Envelope::Append {
            return Ok(Self::Records(Vec::new()));
        }
        let mut rows =
            Table::new(&entry.plain_columns(), present.key(), present.envelope(), true, memory)?;
        if let Some(partitions) = present.partitions() {
            rows.set_partitions(partitions.clone());
        }
        Ok(Self::Rows(Box::new(rows)))
    }

    fn add(&mut self, origin: Origin, batch: ChangeBatch) -> Result<()> {
        match self {
            _ if batch.is_empty() => {}
            Self::Records(records) => records.push((origin, batch)),
            Self::Rows(rows) => drop(rows.apply(batch)?),
        }
        Ok(())
    }

    fn replace(&mut self, origin: Origin, rows: Vec<ChangeBatch>) -> Result<()> {
        let Self::Records(records) = self else {
            return Err(Code::Internal.error("only an append table can have a file replaced"));
        };
        records.retain(|(other, _)| *other != origin);
        rows.into_iter().try_for_each(|batch| self.add(origin, batch))
    }

    fn stored(&self, keys: &[ArrayRef]) -> Result<Vec<ChangeBatch>> {
        match self {
            Self::Records(records) => Ok(records.iter().map(|(_, batch)| batch.clone()).collect()),
            Self::Rows(rows) => rows.scan(&Vec::from_iter(0..rows.width()), Some(keys)),
        }
    }

    /// The records of a [`Command::Reload`] of table `id`.
    fn records(
        self,
        shared: &Shared,
        id: RelationId,
        watch: Watch,
    ) -> Result<Vec<(Origin, ChangeBatch)>> {
        let rows = match self {
            Self::Records(records) => return Ok(records),
            Self::Rows(rows) => rows,
        };
        let all = Request::whole(id, Vec::from_iter(0..rows.width()));
        let (_, old) = shared.read_latest(all, watch)?;
        let changes = Vec::from_iter(old.iter().map(ChangeBatch::negated).chain(rows.batches()?));
        drop((old, rows));
        // The retractions come first, so under `upsert` none deletes a key's new row.
        Ok(consolidate(&changes)?.into_iter().map(|batch| (0, batch)).collect())
    }
}

pub(crate) fn reload(shared: &Shared, table: &mut Locked, watch: Watch) -> Result<()> {
    table.feed.tally.figures.lock().is_ahead = true;
    let outcome = Error::catch(|| gather_and_commit(shared, table, watch));
    if outcome.is_ok() {
        table.feed.tally.figures.lock().is_ahead = false;
    } else {
        // If this fails too, it is tried again before the source is next read.
        let _ = rewind(shared, table);
    }
    outcome
}

fn gather_and_commit(shared: &Shared, table: &mut Locked, watch: Watch) -> Result<()> {
    let id = table.id;
    let tally = &table.feed.tally;
    let snapshot = shared.published.latest();
    let entry = snapshot.catalog.get(id)?.clone();
    let present = snapshot.table(id)?.rows.clone();
    drop(snapshot);
    if !present.retains() {
        return Err(Code::WrongState
            .error(format!("{} has retain = false, so it has no rows to replace", entry.title()))
            .with_hint("drop the table, and create it again with its views"));
    }
    if entry.event_time().is_some() {
        return Err(Code::WrongState
            .error(format!(
                "{} has a WATERMARK, so its old records would all be late",
                entry.title()
            ))
            .with_hint("drop the table, and create it again with its views"));
    }
    *tally.fence.lock() = present.partitions().map(|partitions| partitions.scheme.clone());
    let used = vec![true; present.width()];
    let mut scratch = Scratch::new(&entry, &present, &shared.environment.memory)?;
    let mut intake = Intake::default();
    let mut rejected = RejectedRecords::default();
    table.source.start_afresh(&tally.reporter())?;
    loop {
        watch()?;
        shared.check_memory()?;
        shared.published.latest().catalog.get(id)?;
        let stored = |keys: &[ArrayRef]| scratch.stored(keys);
        let taken = table.source.read(&used, BATCH_ROWS, &Reporter(tally, &stored));
        intake.rejected.absorb(tally.take_rejected());
        rejected.add(intake.rejected.take_latest(), shared.published.folder.path.as_deref());
        match taken.map_err(with_remedy)? {
            None => break,
            Some(Taken::Records(_, batch)) if batch.is_empty() => std::thread::sleep(REST),
            Some(Taken::Records(origin, batch)) => {
                scratch.add(origin, shared.environment.memory.keep(batch))?
            }
            Some(Taken::Replacement(origin, rows)) => scratch.replace(origin, rows)?,
            Some(Taken::Afresh(batch)) => {
                scratch = Scratch::new(&entry, &present, &shared.environment.memory)?;
                scratch.add(0, batch)?;
            }
            Some(Taken::Wider(columns)) => {
                drop(scratch);
                widen(shared, table, &columns, watch)?;
                return reload(shared, table, watch);
            }
            Some(Taken::Superseded) => {
                scratch = Scratch::new(&entry, &present, &shared.environment.memory)?;
                table.source.start_afresh(&tally.reporter())?;
            }
        }
    }
    intake.marks = table.source.marks()?;
    let records = scratch.records(shared, id, watch)?;
    let ingest = Box::new(Ingest { table: id, records, intake });
    shared.coordinator.call(watch, |reply| Command::Reload(ingest, rejected.parts(), reply))
}

/// `RESUME SKIP` cannot reach a bad record here, as the source goes back to where it was.
fn with_remedy(error: Error) -> Error {
    const SKIP: &str = "ALTER TABLE ... RESUME SKIP";
    const REMEDY: &str = "ALTER TABLE ... SET OPTIONS (on_error = 'skip'), and then ALTER TABLE ... RESUME SNAPSHOT,";
    match error.hint().map(|hint| hint.contains("RESUME SNAPSHOT")) {
        Some(false) => error.reworded(|text| text.replace(SKIP, REMEDY)),
        None if !error.is(Code::Unreachable) && !error.is(Code::Io) => {
            error.with_hint(format!("{REMEDY} passes bad records over"))
        }
        _ => error,
    }
}
