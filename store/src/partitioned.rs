//! What a table does by partition: placing records, reading only some partitions, and removing them.
//! Each costs the partitions that it touches, whatever the others hold.

use arrow::array::BooleanArray;
use viewmill_change::partition::{Key, Place, Zone};
use viewmill_change::{ChangeBatch, Code, Envelope, Result};

use crate::partitions::Part;
use crate::table::Rows;
use crate::{Partitions, Table};

impl Table {
    pub fn partitions(&self) -> Option<&Partitions> {
        self.partitions.as_ref()
    }

    /// The rows that it has must be in these partitions already.
    pub fn set_partitions(&mut self, partitions: Partitions) {
        self.partitions = Some(partitions);
    }

    /// Fails if one of `records` fits no partition.
    pub fn check_fit(&self, records: &ChangeBatch) -> Result<()> {
        let Some(partitions) = &self.partitions else { return Ok(()) };
        // A delete by key has no other values.
        let matters = |row: usize| self.envelope() != Envelope::Upsert || records.diffs()[row] > 0;
        let misfit = partitions
            .scheme
            .misfits(records.columns())?
            .into_iter()
            .find(|(row, _)| matters(*row));
        misfit.map_or(Ok(()), |(_, error)| Err(error))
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

    /// `changes` under the numbers of their partitions. It fails if one is gone.
    pub(crate) fn locate(&self, changes: &ChangeBatch) -> Result<Vec<(Part, ChangeBatch)>> {
        let Some(partitions) = &self.partitions else { return Ok(vec![(0, changes.clone())]) };
        let numbered = |(place, rows)| match place {
            Place::In(key) if let Some(part) = partitions.numbers.get(&key) => Ok((*part, rows)),
            _ => Err(Code::MissingRow.error("the partition of a row is gone")),
        };
        partitions
            .scheme
            .route(changes.columns())?
            .split(changes)?
            .into_iter()
            .map(numbered)
            .collect()
    }

    fn rows_in(&self, part: Part, columns: &[usize]) -> Vec<ChangeBatch> {
        match &self.rows {
            Rows::Keyed(rows) => rows.scan_part(part, columns),
            Rows::Counted(bags, _) => bags
                .get(&part)
                .iter()
                .flat_map(|bag| bag.batches())
                .map(|rows| rows.project(columns))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// The partitions for one of whose groups in the zones `judge` is true, or with `wholly` for all.
    pub fn select(
        &self,
        judge: &dyn Fn(&[Zone], usize) -> Vec<bool>,
        wholly: bool,
    ) -> Result<Vec<&Key>> {
        let Some(partitions) = &self.partitions else { return Ok(Vec::new()) };
        let keys = Vec::from_iter(partitions.keys());
        let ((zones, owners), mut is_chosen) =
            (partitions.scheme.zones(&keys)?, vec![wholly; keys.len()]);
        for (verdict, owner) in judge(&zones, owners.len()).into_iter().zip(owners) {
            is_chosen[owner] =
                if wholly { is_chosen[owner] && verdict } else { is_chosen[owner] || verdict };
        }
        Ok(keys
            .into_iter()
            .zip(is_chosen)
            .filter(|(_, is_chosen)| *is_chosen)
            .map(|(key, _)| key)
            .collect())
    }

    /// Some `columns` of the rows in some partitions.
    pub fn scan_partitions(&self, keys: &[&Key], columns: &[usize]) -> Vec<ChangeBatch> {
        keys.iter()
            .filter_map(|key| self.number(key))
            .flat_map(|part| self.rows_in(part, columns))
            .collect()
    }

    fn number(&self, key: &Key) -> Option<Part> {
        self.partitions.as_ref()?.numbers.get(key).copied()
    }

    /// A partition's rows, and the bytes that they take.
    pub fn partition_size(&self, key: &Key) -> (i64, usize) {
        let size = |part: Part| match &self.rows {
            Rows::Keyed(rows) => Some(rows.part_size(part)),
            Rows::Counted(bags, _) => bags.get(&part).map(|bag| (bag.total(), bag.bytes())),
            _ => None,
        };
        self.number(key).and_then(size).unwrap_or_default()
    }

    /// Empties partitions, which then go unless they `stay`. Returns the changes that this makes.
    pub fn remove_partitions(&mut self, keys: &[Key], stay: bool) -> Result<Vec<ChangeBatch>> {
        let (mut changes, all) = (Vec::new(), Vec::from_iter(0..self.width()));
        for (key, part) in
            Vec::from_iter(keys.iter().filter_map(|key| Some((key, self.number(key)?))))
        {
            for rows in self.rows_in(part, &all).iter().map(ChangeBatch::negated) {
                let is_sound = self.check().is_ok();
                match &mut self.rows {
                    Rows::Keyed(stored) => drop(stored.upsert(&rows)?),
                    // Nothing else knows of these rows, so they need not be looked for one by one.
                    Rows::Counted(_, None) if is_sound => {}
                    _ => self.count_in(part, &rows)?,
                }
                changes.push(rows);
            }
            if let Rows::Counted(bags, _) = &mut self.rows {
                bags.remove(&part);
            }
            self.partitions
                .iter_mut()
                .filter(|_| !stay)
                .for_each(|partitions| partitions.remove(key));
        }
        Ok(changes)
    }

    /// Removes the partitions that have expired by `now`, and returns the changes that this makes.
    pub fn expire(&mut self, now: i64) -> Result<Vec<ChangeBatch>> {
        let expired = self.partitions.as_mut().map(|partitions| partitions.advance(now));
        self.remove_partitions(&expired.unwrap_or_default(), false)
    }
}
