//! Writes the rows of a table with a key: immutable segments, and an index from each key to its row.
//!
//! A change by key costs the rows that it touches. A segment is rewritten once half of it is dead,
//! or with others of its partition once there are many small ones, so memory follows the live rows.
//!
//! Readers of older versions use the index meanwhile. They rely on one rule: by the time that they
//! can see the index point away from a row, its segment lists its death.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{BooleanArray, UInt32Array};
use viewmill_change::{ChangeBatch, Result, RowSet, StateSize, equality};
use viewmill_spill::Relief;

use crate::deaths::Tick;
use crate::gather::{MAX_SMALL_BATCHES, is_small};
use crate::key_index::KeyIndex;
use crate::key_shards::{ROW_BITS, Share};
use crate::keyed_rows::KeyedRows;
use crate::partitions::Part;
use crate::run::Run;
use crate::segments::{Eras, Place};
use crate::shape::Shape;
use crate::shelf::Shelved;
use crate::threads;

/// Folding deaths takes a pass over the segments, so it waits for at least this many.
const MIN_FOLDED_DEATHS: usize = 1 << 16;

pub(crate) struct Keyed {
    rows: KeyedRows,
    /// The partition and the number of each small segment.
    small: BTreeSet<(Part, Tick)>,
    eras: Eras,
    /// How many rows have died since the deaths were last folded.
    unfolded: usize,
    relief: Relief,
}

/// A key's code, and the place that the index has for it.
type Entry = (u32, Place);

/// What a batch of records does to the rows that were there before it.
struct Displacement {
    /// Whether each record becomes a row, and the entries of those that do.
    keep: Vec<bool>,
    kept: Vec<Entry>,
    /// The rows that have died, and those of their segments that are now more than half dead.
    dead: Vec<Place>,
    worn: BTreeSet<(Part, Tick)>,
}

impl Keyed {
    pub fn new(shape: &Arc<Shape>) -> Result<Self> {
        Ok(Self {
            rows: KeyedRows::new(shape)?,
            small: BTreeSet::new(),
            eras: Eras::default(),
            unfolded: 0,
            relief: Relief::new(&shape.memory),
        })
    }

    /// The rows as they are now.
    pub fn rows(&self) -> &KeyedRows {
        &self.rows
    }

    pub fn size(&self) -> StateSize {
        self.rows.segments.size() + self.rows.index.read().size()
    }

    /// Moves its rows and keys to disk, if memory is pressed and they are many. Says whether it tried.
    pub fn relieve(&mut self) -> bool {
        let Some(least) = self.relief.begin() else { return false };
        let hot_bytes = self.rows.segments.hot_bytes();
        let key_bytes = if self.rows.is_indexed() { self.rows.index.read().hot.bytes() } else { 0 };
        let is_worth_it = hot_bytes > 0 && hot_bytes + key_bytes >= least;
        let outcome = if is_worth_it { self.spill() } else { Ok(()) };
        self.rows.segments.fold_deaths(&mut self.eras);
        self.relief.end(outcome.map(|()| is_worth_it));
        is_worth_it
    }

    fn spill(&mut self) -> Result<()> {
        let is_indexed = self.rows.is_indexed();
        let KeyedRows { shape, segments, index, .. } = &mut self.rows;
        let keys = || if is_indexed { KeyIndex::spill(index, &shape.memory) } else { Ok(()) };
        let (keys, mut rows) = threads::beside(keys, [|| segments.park()]);
        rows.remove(0).and(keys)
    }

    /// Takes back the segments of a checkpoint.
    pub fn restore(&mut self, runs: &[Shelved<Run>]) -> Result<()> {
        for shelved in runs {
            shelved.warm(&self.rows.shape.memory)?;
            let number = self.rows.segments.restore(shelved);
            if shelved.run.is_hot() && is_small(&shelved.run.read()?) {
                self.small.insert((shelved.part, number));
            }
        }
        self.rows.forget_index(runs.iter().map(|it| it.run.len() - it.dead.len()).sum());
        if runs.iter().any(|shelved| shelved.is_cold) { Ok(()) } else { self.rows.complete_index() }
    }

    /// Adds `rows`, unless the key of one is here or repeats: then it returns that row.
    pub fn insert(&mut self, rows: &ChangeBatch) -> Result<Option<usize>> {
        let mut taken = self.rows.has(rows)?.values().set_indices().next();
        let mut counts = RowSet::new(&self.rows.shape.key_types())?;
        counts.update(&rows.with_columns(self.rows.shape.key_of(rows)), |row, _, after| {
            if taken.is_none() && after > 1 {
                taken = Some(row);
            }
        });
        if taken.is_none() {
            self.upsert(rows)?;
        }
        Ok(taken)
    }

    /// Applies the records in order: one with a positive diff replaces the row with its key, and
    /// any other deletes it. Returns the changes that this makes.
    pub fn upsert(&mut self, records: &ChangeBatch) -> Result<Vec<ChangeBatch>> {
        self.upsert_into(records, None)
    }

    /// As [`Self::upsert`], given each record's partition.
    pub fn upsert_into(
        &mut self,
        records: &ChangeBatch,
        parts: Option<&[Part]>,
    ) -> Result<Vec<ChangeBatch>> {
        self.rows.complete_index()?;
        if records.len() >> ROW_BITS > 0 {
            let half = records.len() / 2;
            let [first, second] = [0..half, half..records.len()].map(|rows| {
                let parts = parts.map(|parts| &parts[rows.clone()]);
                self.upsert_into(&records.slice(rows.start, rows.len()), parts)
            });
            return Ok([first?, second?].concat());
        }
        let Displacement { keep, kept, dead, mut worn } = self.displace(records)?;
        let is_shared = threads::for_rows(2 * dead.len()) > 1;
        self.unfolded += dead.len();
        let (added, retracted) = if is_shared {
            let (segments, shape) = (self.rows.segments.clone(), self.rows.shape.clone());
            let store = || self.store(records, parts, (keep, &kept), &mut worn);
            let (added, mut retracted) =
                threads::beside(store, [|| segments.gather(&dead, &shape.all)]);
            (added, retracted.remove(0))
        } else {
            let retracted = self.rows.segments.gather(&dead, &self.rows.shape.all);
            (self.store(records, parts, (keep, &kept), &mut worn), retracted)
        };
        let changes = retracted?.iter().map(ChangeBatch::negated).chain(added?).collect();
        for segments in Vec::from_iter(worn).chunk_by(|a, b| a.0 == b.0) {
            self.rewrite(segments)?;
        }
        self.rows.index.write().hot.shrink_if_sparse();
        if self.unfolded > MIN_FOLDED_DEATHS.max(self.rows.count / 16) {
            self.rows.segments.fold_deaths(&mut self.eras);
            self.unfolded = 0;
        }
        self.relieve();
        Ok(changes)
    }

    /// Stores the `records` that stay, given their entries, and returns them. It adds to `worn`.
    fn store(
        &mut self,
        records: &ChangeBatch,
        parts: Option<&[Part]>,
        (keep, kept): (Vec<bool>, &[Entry]),
        worn: &mut BTreeSet<(Part, Tick)>,
    ) -> Result<Option<ChangeBatch>> {
        if kept.is_empty() {
            return Ok(None);
        }
        let groups = parts.map_or_else(BTreeMap::new, |parts| by_part(parts, &keep));
        let columns = records.filter(&BooleanArray::from(keep)).columns().to_vec();
        let added = ChangeBatch::each_once(columns, kept.len());
        if groups.len() <= 1 {
            let part = groups.keys().next().copied().unwrap_or(0);
            self.add_segment(added.clone(), kept, part);
            self.note_crowded(part, worn);
        } else {
            for (part, rows) in groups {
                let entries = Vec::from_iter(rows.iter().map(|&row| kept[row as usize]));
                self.add_segment(added.take(&UInt32Array::from(rows))?, &entries, part);
                self.note_crowded(part, worn);
            }
        }
        Ok(Some(added))
    }

    /// Ends the rows that have the keys of `records`. Each key that stays is given a passing place.
    fn displace(&mut self, records: &ChangeBatch) -> Result<Displacement> {
        let keys = self.rows.shape.key_of(records);
        let (codes, is_same) = (self.rows.coder.codes(&keys)?, equality(&keys, &keys)?);
        let tick = self.rows.segments.tick();
        let mut index = self.rows.index.write();
        index.fetch(&codes);
        let is_exact = index.hot.is_exact(&codes);
        let (codes, diffs) = (&codes.values, records.diffs());
        // No segment has the number `tick`, and every version takes it for one newer than its own.
        // Until the records are stored, a place in it is that of the last record with the key.
        let displace_own = |mut share: Share| -> Result<_> {
            let rows = share.rows(codes);
            let mut present = Vec::new();
            if is_exact {
                share.warm(rows.iter().map(|&row| codes[row]));
            } else {
                present = self.rows.confirm(&keys, &share.candidates(codes, &rows), false)?;
            }
            let (mut is_last, mut dead) = (vec![false; codes.len()], Vec::new());
            for &row in &rows {
                let is_own = |place: Place| match place {
                    _ if is_exact => true,
                    (segment, earlier) if segment == tick => is_same(row, earlier as usize),
                    _ => present[row] == Some(place),
                };
                is_last[row] = true;
                match share.point(codes[row], is_own, (tick, row as u32)) {
                    Some((segment, earlier)) if segment == tick => {
                        is_last[earlier as usize] = false
                    }
                    before => dead.extend(before.map(|place| (row, place))),
                }
            }
            for &row in rows.iter().filter(|&&row| is_last[row] && diffs[row] <= 0) {
                share.remove(codes[row], (tick, row as u32));
            }
            Ok((is_last, dead))
        };
        let (mut keep, mut dead) = (vec![false; codes.len()], Vec::new());
        for share in index.hot.in_shares(codes.len(), displace_own) {
            let (is_last, own_dead) = share?;
            keep.iter_mut().zip(is_last).for_each(|(keep, is_last)| *keep |= is_last);
            dead.extend(own_dead);
        }
        // The changes then do not depend on the number of threads.
        dead.sort_by_key(|(row, _)| *row);
        let dead = Vec::from_iter(dead.into_iter().map(|(_, place)| place));
        let mut kept = Vec::with_capacity(codes.len());
        for (row, keep) in keep.iter_mut().enumerate().filter(|(_, keep)| **keep) {
            *keep = diffs[row] > 0;
            if *keep {
                kept.push((codes[row], (tick, row as u32)));
            } else {
                index.deleted_before = tick + 1;
            }
        }
        let worn = self.rows.segments.bury(&dead, tick);
        if !dead.is_empty() {
            index.died_before = tick + 1;
        }
        self.rows.count = index.len();
        Ok(Displacement { keep, kept, dead, worn })
    }

    /// Stores some rows, and points their `entries` at them.
    fn add_segment(&mut self, rows: ChangeBatch, entries: &[Entry], part: Part) {
        let is_small = is_small(&rows);
        let mut index = self.rows.index.write();
        let number = self.rows.segments.now();
        let mut hot = index.hot.whole();
        hot.warm(entries.iter().map(|(code, _)| *code));
        for (&(code, before), row) in entries.iter().zip(0..) {
            hot.point(code, |place| place == before, (number, row));
        }
        drop(index);
        assert_eq!(self.rows.segments.add(Run::new(rows), part), number);
        if is_small {
            self.small.insert((part, number));
        }
    }

    /// Adds a partition's small segments to `worn`, if it has many.
    fn note_crowded(&self, part: Part, worn: &mut BTreeSet<(Part, Tick)>) {
        let small = self.small.range((part, 0)..=(part, Tick::MAX));
        if small.clone().count() >= MAX_SMALL_BATCHES {
            worn.extend(small.copied());
        }
    }

    /// Moves the live rows of some segments of one partition to new segments.
    fn rewrite(&mut self, old: &[(Part, Tick)]) -> Result<()> {
        let mut places: Vec<Place> = Vec::new();
        for &(_, number) in old {
            places
                .extend(self.rows.segments.live_rows(number).into_iter().map(|row| (number, row)));
        }
        let batches = self.rows.segments.gather(&places, &self.rows.shape.all)?;
        let mut codes = Vec::new();
        for rows in &batches {
            codes.push(self.rows.coder.codes(&self.rows.shape.key_of(rows))?);
        }
        // To a version that has the old segments, a row that moves is a row that dies.
        let tick = self.rows.segments.tick();
        self.rows.segments.bury(&places, tick);
        self.rows.index.write().died_before = tick + 1;
        let mut places = places.into_iter();
        for (rows, codes) in batches.into_iter().zip(codes) {
            self.rows.index.write().fetch(&codes);
            let entries = Vec::from_iter(codes.values.into_iter().zip(&mut places));
            self.add_segment(rows, &entries, old[0].0);
        }
        for &(part, number) in old {
            self.rows.segments.remove(part, number);
            self.small.remove(&(part, number));
        }
        Ok(())
    }
}

/// For each partition, the positions among the kept records of those that go to it.
fn by_part(parts: &[Part], keep: &[bool]) -> BTreeMap<Part, Vec<u32>> {
    let mut groups = BTreeMap::<Part, Vec<u32>>::new();
    for ((part, _), row) in parts.iter().zip(keep).filter(|(_, keep)| **keep).zip(0..) {
        groups.entry(*part).or_default().push(row);
    }
    groups
}
