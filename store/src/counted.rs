//! The rows of a table with no index, by partition.
//!
//! A partition stays in the batches that it came in until its first retraction, so input that only
//! grows is never hashed, and a version shares those batches. From then on it is a hashed [`Bag`],
//! which changes in place and which no version can share. A checkpoint holds such a bag as the chain
//! of its changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;
use viewmill_change::{ChangeBatch, ErrorCounts, Result, StateSize};
use viewmill_spill::{Bag, Relief, Trail};

use crate::batch_list::BatchList;
use crate::chain::Chain;
use crate::partitions::Part;
use crate::retention::Retention;
use crate::run::Run;
use crate::shape::Shape;
use crate::shelf::{Shelf, Shelved};

/// The partitions that have only grown. A clone takes constant time.
pub(crate) type Appended = OrdMap<Part, BatchList>;

/// Some partitions of a version as bags, which its table can take in the place of their batches.
pub struct Hashed(pub(crate) BTreeMap<Part, Bag>);

pub(crate) struct Counted {
    shape: Arc<Shape>,
    /// No partition is in both this and `hashed`.
    appended: Appended,
    hashed: BTreeMap<Part, Bag>,
    /// What gives each hashed partition again. Until a checkpoint has had the table, nothing is kept.
    histories: Option<BTreeMap<Part, (Chain, Trail)>>,
    count: usize,
    total: i64,
    relief: Relief,
}

impl Counted {
    pub fn new(shape: &Arc<Shape>) -> Result<Self> {
        // Rows that cannot be hashed are refused now, and not at their first retraction.
        Bag::new(&shape.types, &shape.memory)?;
        Ok(Self {
            shape: shape.clone(),
            appended: Appended::new(),
            hashed: BTreeMap::new(),
            histories: None,
            count: 0,
            total: 0,
            relief: Relief::new(&shape.memory),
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

    pub fn size(&self) -> StateSize {
        let appended = self.appended.values().map(BatchList::size);
        appended.chain(self.hashed.values().map(Bag::size)).sum()
    }

    /// Moves the partitions that have only grown to disk, if memory is pressed and they are large.
    fn relieve(&mut self) -> bool {
        let Some(least) = self.relief.begin() else { return false };
        let sizes = self.appended.iter().map(|(part, list)| (*part, list.size().bytes));
        let hot = Vec::from_iter(sizes.filter(|(_, bytes)| *bytes > 0));
        let is_worth_it = hot.iter().map(|(_, bytes)| bytes).sum::<usize>() >= least;
        let mut moved = hot.iter().filter(|_| is_worth_it);
        let outcome = moved.try_for_each(|(part, _)| self.appended[part].park(&self.shape.memory));
        self.relief.end(outcome.map(|()| is_worth_it));
        is_worth_it
    }

    /// The same for the hashed ones too.
    pub fn relieve_all(&mut self) -> bool {
        for bag in self.hashed.values_mut() {
            self.count -= bag.rows();
            bag.relieve();
            self.count += bag.rows();
        }
        self.relieve()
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
            self.with_bag(part, |bag| bag.update_checked(changes, errors))?;
            if let Some(histories) = &mut self.histories {
                histories.entry(part).or_default().1.push(changes, &self.shape.memory);
            }
            return Ok(());
        }
        let list = self.appended.entry(part).or_default();
        let total_before = list.total();
        list.push(changes.clone());
        self.total = self.total.wrapping_add(list.total().wrapping_sub(total_before));
        self.count += changes.len();
        self.relieve();
        Ok(())
    }

    /// Fails unless a partition has all the rows that consolidated `retractions` name.
    pub fn check_removals(&mut self, part: Part, retractions: ChangeBatch) -> Result<()> {
        self.with_bag(part, |bag| bag.check_removals(&[retractions]))?
    }

    /// Takes bags that have been made of the partitions as they are now.
    pub fn adopt(&mut self, hashed: Hashed) {
        for (part, bag) in hashed.0 {
            if self.appended.contains_key(&part) {
                self.replace_list(part, bag);
            }
        }
    }

    /// Has a partition be `bag`, which holds the rows that it has.
    fn replace_list(&mut self, part: Part, bag: Bag) {
        let list = self.appended.remove(&part).unwrap_or_default();
        self.count = self.count - list.count() + bag.rows();
        self.hashed.insert(part, bag);
        if let Some(histories) = &mut self.histories {
            let (chain, trail) = histories.entry(part).or_default();
            for run in list.runs() {
                match (run.filed().is_none() && run.is_hot()).then(|| run.read()) {
                    Some(Ok(rows)) => trail.push(&rows, &self.shape.memory),
                    _ => chain.extend([run.unloaded()]),
                }
            }
        }
    }

    /// Gives `work` a partition as a bag, which it is from then on.
    fn with_bag<T>(&mut self, part: Part, work: impl FnOnce(&mut Bag) -> T) -> Result<T> {
        if !self.hashed.contains_key(&part) {
            let mut bag = Bag::new(&self.shape.types, &self.shape.memory)?;
            for run in self.appended.get(&part).into_iter().flat_map(BatchList::runs) {
                bag.update(&run.read()?);
            }
            self.replace_list(part, bag);
        }
        let bag = self.hashed.get_mut(&part).expect("it has just been hashed");
        let count_before = bag.rows();
        let total_before = bag.total();
        let outcome = work(bag);
        self.count = self.count - count_before + bag.rows();
        self.total = self.total.wrapping_add(bag.total().wrapping_sub(total_before));
        Ok(outcome)
    }

    /// Hides the rows that `retention` does not keep, in a table that only grows. With `lets_go` it
    /// frees them too, and says how many bytes that was.
    pub fn retain(&mut self, retention: Retention, lets_go: bool) -> Result<usize> {
        let Some(list) = self.appended.get_mut(&0) else { return Ok(0) };
        list.retention = Some(retention);
        if !lets_go {
            return Ok(0);
        }
        let before = list.size().all_bytes();
        list.drop_hidden()?;
        (self.count, self.total) = (list.count(), list.total());
        Ok(before.saturating_sub(list.size().all_bytes()))
    }

    /// Lets go of a partition's rows.
    pub fn remove(&mut self, part: Part) {
        if let Some(histories) = &mut self.histories {
            histories.remove(&part);
        }
        if let Some(list) = self.appended.remove(&part) {
            self.count -= list.count();
            self.total = self.total.wrapping_sub(list.total());
        }
        if let Some(bag) = self.hashed.remove(&part) {
            self.count -= bag.rows();
            self.total = self.total.wrapping_sub(bag.total());
        }
    }

    /// Its rows as they are now, for a checkpoint.
    pub fn shelve(&mut self) -> Shelf {
        let histories = self.histories.get_or_insert_with(|| {
            let whole = |(part, bag): (&Part, &Bag)| {
                let chain = Chain::default();
                chain.extend(bag.batches().into_iter().map(Run::new));
                (*part, (chain, Trail::default()))
            };
            self.hashed.iter().map(whole).collect()
        });
        let mut shelf = Shelf::default();
        for (part, (chain, trail)) in histories {
            chain.extend(trail.take().into_iter().map(Run::new));
            shelf.chains.push((*part, chain.links(true)));
        }
        let appended = self.appended.clone();
        shelf.listing = Some(Box::new(move || {
            let mut runs = Vec::new();
            for (part, list) in &appended {
                runs.extend(list.runs().into_iter().map(|run| Shelved::new(run, *part)));
            }
            runs
        }));
        shelf
    }

    /// Takes back the `runs` of one partition.
    pub fn restore(&mut self, runs: &[Shelved<Run>], errors: &mut ErrorCounts) -> Result<()> {
        let part = runs[0].part;
        let histories = self.histories.get_or_insert_default();
        if runs.iter().any(|shelved| shelved.run.tally().1 > 0) {
            histories.entry(part).or_default().0.extend(runs.iter().map(|it| it.run.clone()));
            for shelved in runs {
                let rows = shelved.run.read()?;
                self.with_bag(part, |bag| bag.update_checked(&rows, errors))?;
            }
            return Ok(());
        }
        for shelved in runs {
            shelved.warm(&self.shape.memory)?;
            self.appended.entry(part).or_default().restore(shelved.run.clone());
            self.count += shelved.run.len();
            self.total = self.total.wrapping_add(shelved.run.tally().0);
        }
        Ok(())
    }

    /// Some `columns` of every row.
    pub fn scan(&self, columns: &[usize]) -> Vec<ChangeBatch> {
        let mut parts = Vec::from_iter(self.appended.keys().chain(self.hashed.keys()).copied());
        parts.sort_unstable();
        parts.into_iter().flat_map(|part| self.scan_part(part, columns)).collect()
    }

    pub fn scan_part(&self, part: Part, columns: &[usize]) -> Vec<ChangeBatch> {
        match self.hashed.get(&part) {
            Some(bag) => {
                self.shape.memory.keep_all(bag.each_batch().map(|rows| rows.project(columns)))
            }
            None => self
                .appended
                .get(&part)
                .map_or_else(Vec::new, |list| list.scan(columns, &self.shape.memory).collect()),
        }
    }

    /// A partition's rows, counting each copy, and their bytes.
    pub fn part_size(&self, part: Part) -> (i64, usize) {
        match self.hashed.get(&part) {
            Some(bag) => (bag.total(), bag.size().all_bytes()),
            None => self
                .appended
                .get(&part)
                .map_or((0, 0), |list| (list.total(), list.size().all_bytes())),
        }
    }
}
