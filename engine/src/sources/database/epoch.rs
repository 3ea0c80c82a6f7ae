//! Gathers the transactions that a replica gives, and commits them as one epoch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::ArrayRef;
use viewmill_catalog::Entry;
use viewmill_change::{ChangeBatch, Code, RelationId, Result};
use viewmill_dataflow::Outputs;
use viewmill_ingest::Marks;
use viewmill_ingest::postgres::Tables;

use crate::commands::{Command, Commit, Ingest};
use crate::databases::{Gathered, Replication};
use crate::feed::{Feed, Intake};
use crate::interrupt::to_the_end;
use crate::shared::Shared;
use crate::sources::reading::{max_epoch_bytes, max_epoch_rows, present};

pub(super) struct Gathering<'a> {
    pub shared: &'a Shared,
    pub members: &'a BTreeMap<RelationId, (Arc<Entry>, Arc<Feed>)>,
    pub gathered: &'a mut BTreeMap<RelationId, Gathered>,
}

impl Tables for Gathering<'_> {
    fn add(&mut self, table: RelationId, records: ChangeBatch) {
        if !records.is_empty() {
            let records = self.shared.environment.memory.keep(records);
            self.gathered.entry(table).or_default().records.push(records);
        }
    }

    fn empty(&mut self, table: RelationId) {
        self.gathered.insert(table, Gathered::emptied());
    }

    fn forget(&mut self, table: RelationId) {
        self.gathered.remove(&table);
    }

    fn rows(&mut self, table: RelationId, keys: &[ArrayRef]) -> Result<Vec<ChangeBatch>> {
        let (entry, _) = &self.members[&table];
        let gathered = self.gathered.entry(table).or_default();
        let mut rows = match gathered.is_emptied {
            true => Vec::new(),
            false => present(self.shared, table, entry.columns.len(), Some(keys))?,
        };
        rows.extend(gathered.rows(entry, keys, &self.shared.environment.memory)?);
        Ok(rows)
    }

    fn warn(&self, table: RelationId, warning: String) {
        self.shared.warn(format!("{} {warning}", self.members[&table].0.title()));
    }
}

/// Commits what has been gathered. If it `confirms`, the database then hears how far that goes.
pub(super) fn commit(shared: &Shared, replication: &mut Replication, confirms: bool) -> Result<()> {
    let mut records = Outputs::new();
    for (id, gathered) in std::mem::take(&mut replication.gathered) {
        if !gathered.is_emptied {
            records.insert(id, gathered.records);
            continue;
        }
        let (entry, _) = &replication.members[&id];
        match present(shared, id, entry.columns.len(), None) {
            Ok(old) => {
                records.insert(id, gathered.replacing(&old, entry, &shared.environment.memory)?)
            }
            Err(_) if !shared.published.latest().tables.contains_key(&id) => continue,
            Err(error) => return Err(error),
        };
    }
    let changed = BTreeSet::from_iter(records.keys().copied());
    let mut marks = replication.replica.take_marks((!confirms).then_some(&changed));
    loop {
        let snapshot = shared.published.latest();
        records.retain(|id, batches| snapshot.tables.contains_key(id) && !batches.is_empty());
        marks.retain(|id, _| snapshot.tables.contains_key(id));
        drop(snapshot);
        match send(shared, &records, &marks) {
            // One of the tables has just been dropped or altered.
            Err(error) if error.is(Code::Stale) || error.is(Code::UndefinedRelation) => {
                shared.settle(&to_the_end)?
            }
            outcome => break outcome?,
        }
    }
    if confirms {
        shared.settle(&to_the_end)?;
        replication.replica.confirm();
        replication.confirmed_at = Instant::now();
    }
    Ok(())
}

fn send(shared: &Shared, records: &Outputs, marks: &BTreeMap<RelationId, Marks>) -> Result<()> {
    let ids = BTreeSet::from_iter(records.keys().chain(marks.keys()).copied());
    let records_of = |id: &RelationId| records.get(id).cloned().unwrap_or_default();
    let batches = || records.values().flatten();
    // An epoch outgrows its limits only by a snapshot or by one large transaction.
    let is_large = batches().map(ChangeBatch::len).sum::<usize>()
        > 2 * max_epoch_rows(shared, u32::MAX)
        || batches().map(ChangeBatch::bytes).sum::<usize>() > max_epoch_bytes(shared);
    if is_large {
        // As a large write it is taken in slices, so that it holds up no other table.
        shared.settle(&to_the_end)?;
        let commit = Commit {
            basis: shared.published.latest(),
            records: ids.iter().map(|id| (*id, records_of(id))).collect(),
            marks: marks.clone(),
            ..Commit::default()
        };
        shared.commit(commit, &|| shared.check_running())?;
        return shared.published.save();
    }
    let mut ingests = Vec::new();
    for id in &ids {
        let intake =
            Intake { marks: marks.get(id).cloned().unwrap_or_default(), ..Intake::default() };
        let records = records_of(id).into_iter().map(|batch| (0, batch)).collect();
        ingests.push(Ingest { table: *id, records, intake });
    }
    if ingests.is_empty() {
        return Ok(());
    }
    shared.coordinator.call(&to_the_end, |reply| Command::Ingest(ingests, reply))
}
