//! What a table does by partition: placing records, reading only some partitions, and removing them.
//! Each costs the partitions that it touches, whatever the others hold.

use arrow::array::BooleanArray;
use viewmill_change::partition::{Key, Place};
use viewmill_change::{ChangeBatch, Result};

use crate::partitions::{Part, Partitions};
use crate::table::{Rows, Table};

impl Table {
    pub fn partitions(&self) -> Option<&Partitions> {
        self.partitions.as_ref()
    }

    /// The rows that it has must be in these partitions already.
    pub fn set_partitions(&mut self, partitions: Partitions) {
        self.partitions = Some(partitions);
    }

    /// As [`Self::apply`]. A record for an expired partition is only counted, though it still
    /// takes the place of an older row with its key.
    pub(crate) fn place(&mut self, records: ChangeBatch) -> Result<Vec<ChangeBatch>> {
        let partitions = self.partitions.as_mut().expect("the caller has looked");
        let routes = partitions.scheme.route(records.columns())?;
        if let Rows::Keyed(rows) = &mut self.rows {
            let (mut diffs, mut numbers) =
                (records.diffs().to_vec(), vec![None; routes.places.len()]);
            let part = |(diff, &route): (&mut i64, &u32)| match &routes.places[route as usize] {
                _ if *diff <= 0 => 0,
                Place::In(key) => {
                    *numbers[route as usize].get_or_insert_with(|| partitions.number(key))
                }
                _ => {
                    (*diff, partitions.late_records) = (-1, partitions.late_records + 1);
                    0
                }
            };
            let parts: Vec<Part> = diffs.iter_mut().zip(&routes.rows).map(part).collect();
            return rows
                .upsert_into(&ChangeBatch::new(records.columns().to_vec(), diffs), Some(&parts));
        }
        let is_placed = |&route: &u32| matches!(routes.places[route as usize], Place::In(_));
        let changes =
            records.filter(&BooleanArray::from(Vec::from_iter(routes.rows.iter().map(is_placed))));
        let copies =
            |batch: &ChangeBatch| batch.diffs().iter().map(|diff| diff.unsigned_abs()).sum::<u64>();
        partitions.late_records += copies(&records) - copies(&changes);
        for (part, rows) in self.by_part(&records, routes)? {
            self.count_in(part, &rows)?;
        }
        Ok(Vec::from_iter((!changes.is_empty()).then_some(changes)))
    }

    fn by_part(
        &mut self,
        records: &ChangeBatch,
        routes: viewmill_change::partition::Routes,
    ) -> Result<Vec<(Part, ChangeBatch)>> {
        let partitions = self.partitions.as_mut().expect("the caller has looked");
        let numbered = |(place, rows)| {
            if let Place::In(key) = place { Some((partitions.number(&key), rows)) } else { None }
        };
        Ok(routes.split(records)?.into_iter().filter_map(numbered).collect())
    }

    fn rows_in(&self, part: Part, columns: &[usize]) -> Vec<ChangeBatch> {
        match &self.rows {
            Rows::Forgotten { .. } => Vec::new(),
            Rows::Counted(rows, _) => rows.scan_part(part, columns),
            Rows::Keyed(keyed) => keyed.rows().scan_part(part, columns),
        }
    }

    /// Some `columns` of the rows in some partitions.
    pub fn scan_partitions(&self, keys: &[&Key], columns: &[usize]) -> Vec<ChangeBatch> {
        keys.iter()
            .filter_map(|key| self.number(key))
            .flat_map(|part| self.rows_in(part, columns))
            .collect()
    }

    fn number(&self, key: &Key) -> Option<Part> {
        self.partitions.as_ref()?.part(key)
    }

    /// A partition's rows, and the bytes that they take.
    pub fn partition_size(&self, key: &Key) -> (i64, usize) {
        match (&self.rows, self.number(key)) {
            (Rows::Counted(rows, _), Some(part)) => rows.part_size(part),
            (Rows::Keyed(keyed), Some(part)) => keyed.rows().segments.part_size(part),
            _ => (0, 0),
        }
    }

    /// Empties partitions, which then go unless they `stay`. Returns the changes that this makes.
    pub fn remove_partitions(&mut self, keys: &[Key], stay: bool) -> Result<Vec<ChangeBatch>> {
        let mut changes = Vec::new();
        for (key, part) in
            Vec::from_iter(keys.iter().filter_map(|key| Some((key, self.number(key)?))))
        {
            let removed = self.rows_in(part, &self.shape.all);
            for rows in removed.iter().map(ChangeBatch::negated) {
                let is_sound = self.check().is_ok();
                match &mut self.rows {
                    Rows::Keyed(stored) => drop(stored.upsert(&rows)?),
                    // Nothing else knows of these rows, so they need not be looked for one by one.
                    Rows::Counted(_, None) if is_sound => {}
                    _ => self.count_in(part, &rows)?,
                }
                changes.push(rows);
            }
            if let Rows::Counted(rows, _) = &mut self.rows {
                rows.remove(part);
            }
            if !stay && let Some(partitions) = &mut self.partitions {
                partitions.remove(key);
            }
        }
        Ok(changes)
    }

    /// Removes the partitions that have expired by `now`, and returns the changes that this makes.
    pub fn expire(&mut self, now: i64) -> Result<Vec<ChangeBatch>> {
        let expired = self.partitions.as_mut().map(|partitions| partitions.advance(now));
        self.remove_partitions(&expired.unwrap_or_default(), false)
    }
}
