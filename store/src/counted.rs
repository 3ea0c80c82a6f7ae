//! The rows of a table with no index, by partition.
//!
//! A partition stays in the batches that it came in until its first retraction, so input that only
//! grows is never hashed, and a version shares those batches. From then on it is a hashed [`Bag`],
//! which changes in place and which no version can share.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use imbl::OrdMap;
use viewmill_change::{Bag, ChangeBatch, ErrorCounts, Result};

use crate::batch_list::BatchList;
use crate::partitions::Part;
use crate::shape::Shape;

/// The partitions that have only grown. A clone takes constant time.
pub(crate) type Appended = OrdMap<Part, BatchList>;

/// Some partitions of a version as bags, which its table can take in the place of their batches.
pub struct Hashed(pub(crate) BTreeMap<Part, Bag>);

pub(crate) struct Counted {
    shape: Arc<Shape>,
    /// No partition is in both this and `hashed`.
    appended: Appended,
    hashed: BTreeMap<Part, Bag>,
    count: usize,
    total: i64,
}

impl Counted {
    pub fn new(shape: &Arc<Shape>) -> Result<Self> {
        // Rows that cannot be hashed are refused now, and not at their first retraction.
        Bag::new(&shape.types)?;
        Ok(Self {
            shape: shape.clone(),
            appended: Appended::new(),
            hashed: BTreeMap::new(),
            count: 0,
            total: 0,
        })
    }

    /// The rows that it stores.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Its rows, counting each copy.
    pub fn total(&self) -> i64 {
        self.total
    }

    pub fn bytes(&self) -> usize {
        let appended = self.appended.values().map(BatchList::bytes);
        appended.chain(self.hashed.values().map(Bag::bytes)).sum()
    }

    /// All its rows as they are now, unless some are hashed.
    pub fn version(&self) -> Option<Appended> {
        self.hashed.is_empty().then(|| self.appended.clone())
    }

    /// Applies `changes` to a partition, keeping each row in `errors` while its count is below zero.
    pub fn update(
        &mut self,
        part: Part,
        changes: &ChangeBatch,
        errors: &mut ErrorCounts,
    ) -> Result<()> {
        if self.hashed.contains_key(&part) || changes.diffs().iter().any(|&diff| diff <= 0) {
            return self.with_bag(part, |bag| bag.update_checked(changes, errors));
        }
        let list = self.appended.entry(part).or_default();
        let total_before = list.total();
        list.push(changes.clone());
        self.total = self.total.wrapping_add(list.total().wrapping_sub(total_before));
        self.count += changes.len();
        Ok(())
    }

    /// Fails unless a partition has all the rows that consolidated `retractions` name.
    pub fn check_removals(&mut self, part: Part, retractions: ChangeBatch) -> Result<()> {
        self.with_bag(part, |bag| bag.check_removals(&[retractions]))?
    }

    /// Takes bags that have been made of the partitions as they are now.
    pub fn adopt(&mut self, hashed: Hashed) {
        for (part, bag) in hashed.0 {
            if let Some(list) = self.appended.remove(&part) {
                self.count = self.count - list.count() + bag.rows();
                self.hashed.insert(part, bag);
            }
        }
    }

    /// Gives `work` a partition as a bag, which it is from then on.
    fn with_bag<T>(&mut self, part: Part, work: impl FnOnce(&mut Bag) -> T) -> Result<T> {
        let bag = match self.hashed.entry(part) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let bag = entry.insert(Bag::new(&self.shape.types)?);
                let batches = self.appended.remove(&part).unwrap_or_default().batches();
                for rows in batches {
                    bag.update(&rows, |_, _| {});
                }
                bag
            }
        };
        let count_before = bag.rows();
        let total_before = bag.total();
        let outcome = work(bag);
        self.count = self.count - count_before + bag.rows();
        self.total = self.total.wrapping_add(bag.total().wrapping_sub(total_before));
        Ok(outcome)
    }

    /// Lets go of a partition's rows.
    pub fn remove(&mut self, part: Part) {
        if let Some(list) = self.appended.remove(&part) {
            self.count -= list.count();
            self.total = self.total.wrapping_sub(list.total());
        }
        if let Some(bag) = self.hashed.remove(&part) {
            self.count -= bag.rows();
            self.total = self.total.wrapping_sub(bag.total());
        }
    }

    /// Some `columns` of every row.
    pub fn scan(&self, columns: &[usize]) -> Vec<ChangeBatch> {
        let mut parts = Vec::from_iter(self.appended.keys().chain(self.hashed.keys()).copied());
        parts.sort_unstable();
        parts.into_iter().flat_map(|part| self.scan_part(part, columns)).collect()
    }

    pub fn scan_part(&self, part: Part, columns: &[usize]) -> Vec<ChangeBatch> {
        match self.hashed.get(&part) {
            Some(bag) => bag.batches().iter().map(|rows| rows.project(columns)).collect(),
            None => self.appended.get(&part).map_or_else(Vec::new, |list| list.scan(columns)),
        }
    }

    /// A partition's rows, counting each copy, and their bytes.
    pub fn part_size(&self, part: Part) -> (i64, usize) {
        match self.hashed.get(&part) {
            Some(bag) => (bag.total(), bag.bytes()),
            None => self.appended.get(&part).map_or((0, 0), |list| (list.total(), list.bytes())),
        }
    }
}
