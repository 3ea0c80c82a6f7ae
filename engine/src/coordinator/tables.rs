//! The rows of all tables, and where a source's rows came from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::BooleanArray;
use viewmill_catalog::Entry;
use viewmill_change::partition::Place;
use viewmill_change::{ChangeBatch, Code, Envelope, RelationId, Result};
use viewmill_dataflow::Outputs;
use viewmill_ingest::Origin;
use viewmill_store::{Partitions, Table};

use super::watermarks::Timing;
use crate::commands::{Ingest, Replacement};
use crate::feed::{Feed, Intake, RejectedRecords, Runs};
use crate::journal::{Folder, Removal};
use crate::snapshot::{Snapshot, TableState};

#[derive(Default)]
pub(super) struct Tables {
    pub all: BTreeMap<RelationId, StoredTable>,
    partitioned: BTreeSet<RelationId>,
    /// Those that have a `WATERMARK`.
    pub timed: BTreeSet<RelationId>,
}

pub(super) struct StoredTable {
    pub rows: Table,
    pub intake: Intake,
    pub feed: Option<Arc<Feed>>,
    pub rejected: RejectedRecords,
    pub timing: Option<Timing>,
}

/// Other rows for a table whose views cannot retract its present ones.
pub(super) struct Refill {
    pub id: RelationId,
    pub rows: Table,
    pub intake: Intake,
    /// The new rows minus the old.
    pub difference: Vec<ChangeBatch>,
}

/// The bytes of the batches that retract stored rows, which a checkpoint would free.
pub(super) fn retracted_bytes(changes: &[ChangeBatch]) -> usize {
    let retracts = |batch: &&ChangeBatch| batch.diffs().first().is_some_and(|diff| *diff < 0);
    changes.iter().filter(retracts).map(ChangeBatch::bytes).sum()
}

impl Tables {
    pub fn get(&mut self, id: RelationId) -> Result<&mut StoredTable> {
        self.all
            .get_mut(&id)
            .ok_or_else(|| Code::UndefinedRelation.error("a table has just been dropped"))
    }

    /// Gives a table, which may be new, these rows.
    pub fn put(&mut self, id: RelationId, entry: &Entry, rows: Table, intake: Intake) {
        let timing = entry.event_time().map(|time| Timing::new(time, entry.connector().is_some()));
        self.timed.extend(timing.is_some().then_some(id));
        if rows.partitions().is_some() {
            self.partitioned.insert(id);
        }
        let (feed, rejected) =
            self.all.remove(&id).map(|old| (old.feed, old.rejected)).unwrap_or_default();
        self.all.insert(id, StoredTable { rows, intake, feed, rejected, timing });
    }

    pub fn set_partitions(&mut self, id: RelationId, partitions: Partitions) -> Result<()> {
        let table = self.get(id)?;
        table.forget_removed();
        table.rows.set_partitions(partitions);
        self.partitioned.insert(id);
        Ok(())
    }

    pub fn remove(&mut self, id: RelationId) -> Option<StoredTable> {
        self.partitioned.remove(&id);
        self.timed.remove(&id);
        self.all.remove(&id)
    }

    /// Has the next snapshot show the table as it is now.
    pub fn show(&self, id: RelationId, now: &mut Snapshot) {
        let StoredTable { rows, intake, feed, timing, .. } = &self.all[&id];
        let kept_from = timing.as_ref().and_then(|timing| timing.kept_from(intake));
        let state = TableState {
            rows: rows.version(),
            fault: rows.check().err(),
            feed: feed.clone(),
            records: intake.records,
            skipped_records: intake.rejected.count - intake.rejected.late,
            late_records: intake.rejected.late,
            watermark: intake.watermark,
            has_forgotten: intake.earliest.zip(kept_from).is_some_and(|(first, kept)| first < kept),
        };
        now.tables.insert(id, Arc::new(state));
    }

    /// The next time at which a partition expires, of a table that is not `reserved`.
    pub fn deadline(&self, reserved: &BTreeSet<RelationId>) -> Option<i64> {
        let free = self.partitioned.difference(reserved);
        free.filter_map(|id| self.all[id].rows.partitions()?.deadline()).min()
    }

    /// Has tables take `records`, and adds the changes that this makes to `changes`.
    pub fn apply(&mut self, records: Outputs, changes: &mut Outputs) -> Result<()> {
        for (id, batches) in records {
            let table = self.get(id)?;
            let changes = changes.entry(id).or_default();
            for batch in batches {
                table.intake.records += batch.len() as u64;
                table.timing.iter().for_each(|timing| timing.note(&batch, &mut table.intake));
                changes.extend(table.rows.apply(batch)?);
            }
        }
        Ok(())
    }

    /// Has the tables take their part of the epoch that `now` has begun, and returns the changes that this makes.
    pub fn change(
        &mut self,
        records: Outputs,
        removals: Vec<Removal>,
        reserved: &BTreeSet<RelationId>,
        folder: &Folder,
        now: &mut Snapshot,
    ) -> Result<Outputs> {
        let mut changes = Outputs::new();
        let free = Vec::from_iter(self.partitioned.difference(reserved).copied());
        self.expire(&free, now.now_micros, &mut changes, folder)?;
        self.apply(records, &mut changes)?;
        for Removal { table: id, keys, stay } in removals {
            let table = self.get(id)?;
            let removed = table.rows.remove_partitions(&keys, stay)?;
            for key in &keys {
                table.intake.partition_origins.remove(key);
            }
            folder.waste(retracted_bytes(&removed));
            changes.entry(id).or_default().extend(removed);
        }
        // A new partition may push out the oldest.
        self.expire(&free, now.now_micros, &mut changes, folder)?;
        for id in changes.keys().chain(free.iter().filter(|id| !changes.contains_key(id))) {
            self.show(*id, now);
        }
        Ok(changes)
    }

    fn expire(
        &mut self,
        ids: &[RelationId],
        now_micros: i64,
        changes: &mut Outputs,
        folder: &Folder,
    ) -> Result<()> {
        for id in ids {
            let table = self.all.get_mut(id).expect("only tables have partitions here");
            let expired = table.rows.expire(now_micros)?;
            if !expired.is_empty() {
                table.forget_removed();
                folder.waste(retracted_bytes(&expired));
                changes.entry(*id).or_default().extend(expired);
            }
        }
        Ok(())
    }
}

impl StoredTable {
    /// Puts away the skipped records that have come with its intake.
    pub fn keep_rejected(&mut self, folder: &Folder) {
        self.rejected.add(self.intake.rejected.take_latest(), folder.path.as_deref());
    }

    pub fn clear_rejected(&mut self, folder: &Folder) {
        folder.waste(self.rejected.parts().iter().map(|part| part.bytes()).sum());
        self.rejected = RejectedRecords::default();
        self.intake.rejected = Default::default();
    }

    /// What is to be noted of where `records` came from.
    pub fn origins_of(&self, records: &[(Origin, ChangeBatch)]) -> Result<Intake> {
        let mut intake = Intake::default();
        for (origin, batch) in records.iter().filter(|_| {
            self.rows.envelope() == Envelope::Append && self.rows.retains() && self.timing.is_none()
        }) {
            let Some(partitions) = self.rows.partitions() else {
                intake.origins.push((*origin, batch.len()));
                continue;
            };
            let (routes, mut counts) =
                (partitions.scheme.route(batch.columns())?, BTreeMap::<_, usize>::new());
            routes.rows.iter().for_each(|route| *counts.entry(*route as usize).or_default() += 1);
            for (route, count) in counts {
                if let Place::In(key) = &routes.places[route] {
                    intake.partition_origins.entry(key.clone()).or_default().push((*origin, count));
                }
            }
        }
        Ok(intake)
    }

    /// The rows of each partition, or of the whole table, beside the runs that say where they came from.
    pub fn rows_with_origins(&self) -> Result<Vec<(Vec<ChangeBatch>, &Runs)>> {
        if self.rows.partitions().is_none() {
            return Ok(vec![(self.rows.batches()?, &self.intake.origins)]);
        }
        let all = Vec::from_iter(0..self.rows.width());
        let mut parts = Vec::new();
        for (key, runs) in &self.intake.partition_origins {
            parts.push((self.rows.scan_partitions(&[key], &all), runs));
        }
        Ok(parts)
    }

    /// Forgets the origins of the rows of partitions that are gone.
    pub fn forget_removed(&mut self) {
        if let Some(partitions) = self.rows.partitions() {
            self.intake.partition_origins.retain(|key, _| partitions.has(key));
        }
    }

    /// What leaves it with no rows.
    pub fn emptied(&self, id: RelationId) -> Result<Refill> {
        Ok(Refill {
            id,
            rows: self.rows.emptied()?,
            intake: Intake {
                earliest: None,
                origins: Runs::new(),
                partition_origins: BTreeMap::new(),
                ..self.intake.clone()
            },
            difference: self.rows.batches()?.iter().map(ChangeBatch::negated).collect(),
        })
    }

    /// What gives it the records of `ingest` in the place of all its rows.
    pub fn reloaded(&self, ingest: Ingest) -> Result<Refill> {
        let mut refill = self.emptied(ingest.table)?;
        refill.intake.records += ingest.count() as u64;
        refill.intake.absorb(ingest.intake);
        refill.intake.absorb(self.origins_of(&ingest.records)?);
        for (_, rows) in ingest.records {
            refill.difference.extend(refill.rows.apply(rows)?);
        }
        Ok(refill)
    }

    /// What gives it other rows for one file.
    pub fn with_file_replaced(&mut self, replacement: Replacement) -> Result<Refill> {
        let Replacement { table: id, origin, rows, intake: later } = replacement;
        self.forget_removed();
        let mut new = self.rows.emptied()?;
        let mut difference = Vec::new();
        for (batches, runs) in self.rows_with_origins()? {
            let mut is_kept =
                runs.iter().flat_map(|(other, rows)| std::iter::repeat_n(*other != origin, *rows));
            for batch in batches {
                let keep = BooleanArray::from(Vec::from_iter(is_kept.by_ref().take(batch.len())));
                difference.push(batch.filter(&arrow::compute::not(&keep)?).negated());
                new.apply(batch.filter(&keep))?;
            }
        }
        let mut intake = self.intake.clone();
        for runs in intake.partition_origins.values_mut().chain([&mut intake.origins]) {
            runs.retain(|(other, _)| *other != origin);
        }
        let rows = Vec::from_iter(rows.into_iter().map(|rows| (origin, rows)));
        intake.absorb(Intake {
            records: rows.iter().map(|(_, rows)| rows.len() as u64).sum(),
            ..later
        });
        intake.absorb(self.origins_of(&rows)?);
        for (_, rows) in rows {
            difference.extend(new.apply(rows)?);
        }
        Ok(Refill { id, rows: new, intake, difference })
    }
}
