//! The immutable Arrow segments that hold the rows of a table with a key.
//!
//! Each step of a write has a *tick*. A segment is numbered by the tick that made it, and lists
//! the rows that have died in it, each with its tick. A clone of [`Segments`] stops the clock: it
//! keeps the segments of its moment, and passes over the deaths that come later. So a write copies
//! no rows and no flags on behalf of a version, however many are held and for however long.
//!
//! A segment that goes to disk is a new one with the same number, and shares the old one's deaths.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Weak};

use arrow::array::BooleanArray;
use hashbrown::HashMap;
use imbl::{OrdMap, OrdSet};
use parking_lot::Mutex;
use viewmill_change::{ChangeBatch, Result, StateSize};
use viewmill_spill::Memory;

use crate::deaths::{Deaths, Tick};
use crate::gather::gather;
use crate::partitions::Part;
use crate::run::Run;
use crate::shelf::Shelved;

/// A segment's number, and a row in it.
pub(crate) type Place = (Tick, u32);

struct Segment {
    run: Run,
    part: Part,
    deaths: Arc<Mutex<Deaths>>,
}

impl Segment {
    fn len(&self) -> usize {
        self.run.len()
    }

    /// Which rows live at `now`, or None if all do.
    fn live(&self, now: Tick) -> Option<BooleanArray> {
        self.deaths.lock().live(self.len(), now)
    }

    fn size(&self) -> StateSize {
        self.run.size() + StateSize::in_memory(0, self.deaths.lock().bytes())
    }

    fn scan(&self, now: Tick, columns: &[usize], memory: &Memory) -> ChangeBatch {
        self.living(self.run.block(memory).rows.project(columns), now)
    }

    /// Those of its `rows` that live at `now`.
    fn living(&self, rows: ChangeBatch, now: Tick) -> ChangeBatch {
        match self.live(now) {
            Some(live) => rows.filter(&live),
            None => rows,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Segments {
    memory: Memory,
    by_number: OrdMap<Tick, Arc<Segment>>,
    /// Each segment's partition and number.
    members: OrdSet<(Part, Tick)>,
    now: Tick,
    /// All the clones from some tick on share this, so that the writer knows whether any is left.
    era: Arc<()>,
}

/// The earlier eras of a table's segments, each with the tick at which it began. The oldest is first.
#[derive(Default)]
pub(crate) struct Eras {
    ended: VecDeque<(Tick, Weak<()>)>,
    present_since: Tick,
}

impl Segments {
    pub fn new(memory: &Memory) -> Self {
        let (by_number, members, era) = Default::default();
        Self { memory: memory.clone(), by_number, members, now: 0, era }
    }

    /// All that it shows happened at earlier ticks than this.
    pub fn now(&self) -> Tick {
        self.now
    }

    /// Begins a step, and returns its tick.
    pub fn tick(&mut self) -> Tick {
        self.now += 1;
        self.now - 1
    }

    /// Adds a segment, and returns its number.
    pub fn add(&mut self, run: Run, part: Part) -> Tick {
        self.insert(Segment { run, part, deaths: Arc::default() })
    }

    fn insert(&mut self, segment: Segment) -> Tick {
        let (number, part) = (self.tick(), segment.part);
        self.by_number.insert(number, Arc::new(segment));
        self.members.insert((part, number));
        number
    }

    /// Each segment as a checkpoint holds it.
    pub fn shelved(&self) -> Vec<Shelved<Run>> {
        let shelved = |segment: &Arc<Segment>| Shelved {
            dead: segment.deaths.lock().gaps(segment.len(), self.now),
            ..Shelved::new(segment.run.clone(), segment.part)
        };
        self.by_number.values().map(shelved).collect()
    }

    /// Adds a segment of a checkpoint, and returns its number.
    pub fn restore(&mut self, shelved: &Shelved<Run>) -> Tick {
        let Shelved { run, part, dead, .. } = shelved;
        let deaths = Arc::new(Mutex::new(Deaths::from_gaps(run.len(), dead)));
        self.insert(Segment { run: run.clone(), part: *part, deaths })
    }

    /// For each segment its number, its living rows, and some `columns` of those. None is loaded for it.
    pub fn peek(
        &self,
        columns: &[usize],
    ) -> impl Iterator<Item = Result<(Tick, Vec<u32>, ChangeBatch)>> {
        self.by_number.iter().map(|(&number, segment)| {
            let rows = segment.living(segment.run.read_some(Some(columns))?, self.now);
            Ok((number, self.live_rows(number), rows))
        })
    }

    pub fn remove(&mut self, part: Part, number: Tick) {
        self.by_number.remove(&number);
        self.members.remove(&(part, number));
    }

    fn get(&self, number: Tick) -> &Segment {
        self.by_number.get(&number).expect("a live row is in a segment")
    }

    fn within(&self, part: Part) -> Vec<&Segment> {
        let members = self.members.range((part, 0)..=(part, Tick::MAX));
        members.map(|&(_, number)| self.get(number)).collect()
    }

    /// The rows of one segment that live.
    pub fn live_rows(&self, number: Tick) -> Vec<u32> {
        let segment = self.get(number);
        match segment.live(self.now) {
            Some(live) => live.values().set_indices_u32().collect(),
            None => (0..segment.len() as u32).collect(),
        }
    }

    /// Notes that the rows at `places` die at `tick`. Returns the partition and the number of each
    /// of their segments that is now more than half dead.
    pub fn bury(&self, places: &[Place], tick: Tick) -> BTreeSet<(Part, Tick)> {
        // A reader locks one segment at a time, so holding many here cannot deadlock.
        let mut touched = HashMap::new();
        for &(number, row) in places {
            let (_, deaths) = touched.entry(number).or_insert_with(|| {
                let segment = self.get(number);
                (segment, segment.deaths.lock())
            });
            deaths.add(tick, row);
        }
        let mut worn = BTreeSet::new();
        for (number, (segment, deaths)) in touched {
            if deaths.count_before(Tick::MAX) * 2 > segment.len() {
                worn.insert((segment.part, number));
            }
        }
        worn
    }

    /// The places of its rows that died within `ticks`. It costs the segments and those rows.
    pub fn died(&self, ticks: Range<Tick>) -> Vec<Place> {
        let mut places = Vec::new();
        for (&number, segment) in self.by_number.iter() {
            places.extend(segment.deaths.lock().within(ticks.clone()).map(|row| (number, row)));
        }
        places
    }

    /// Some `columns` of the rows at `places`, in that order.
    pub fn gather(&self, places: &[Place], columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        let block = |number| self.get(number).run.block(&self.memory);
        gather(places, block, columns, |rows| self.memory.keep(rows))
    }

    /// Some `columns` of every row. A segment is read only when its batch is taken.
    pub fn scan_lazily(&self, columns: &[usize]) -> Box<dyn Iterator<Item = ChangeBatch> + Send> {
        let segments: Vec<Arc<Segment>> = self.by_number.values().cloned().collect();
        let columns = columns.to_vec();
        let moment = (self.now, self.era.clone());
        let memory = self.memory.clone();
        Box::new(segments.into_iter().map(move |segment| {
            let (now, _era) = &moment;
            segment.scan(*now, &columns, &memory)
        }))
    }

    pub fn scan_part(&self, part: Part, columns: &[usize]) -> impl Iterator<Item = ChangeBatch> {
        self.within(part).into_iter().map(|segment| segment.scan(self.now, columns, &self.memory))
    }

    /// A partition's rows, and the bytes of its segments.
    pub fn part_size(&self, part: Part) -> (i64, usize) {
        let mut rows = 0;
        let mut bytes = 0;
        for segment in self.within(part) {
            rows += (segment.len() - segment.deaths.lock().count_before(self.now)) as i64;
            bytes += segment.run.size().all_bytes();
        }
        (rows, bytes)
    }

    pub fn size(&self) -> StateSize {
        self.by_number.values().map(|segment| segment.size()).sum()
    }

    /// The bytes of the rows that are in memory.
    pub fn hot_bytes(&self) -> usize {
        let hot = self.by_number.values().filter(|segment| segment.run.is_hot());
        hot.map(|segment| segment.size().bytes).sum()
    }

    /// Moves the rows to disk, the oldest first.
    pub fn park(&mut self) -> Result<()> {
        let hot = self.by_number.iter().filter(|(_, segment)| segment.run.is_hot());
        for number in Vec::from_iter(hot.map(|(number, _)| *number)) {
            let old = self.get(number);
            let run = old.run.parked(&self.memory)?;
            let new = Segment { run, deaths: old.deaths.clone(), ..*old };
            self.by_number.insert(number, Arc::new(new));
        }
        Ok(())
    }

    /// Begins an era, and folds the deaths that no clone of an earlier one still has to tell apart.
    pub fn fold_deaths(&mut self, eras: &mut Eras) {
        let ended = Arc::downgrade(&std::mem::take(&mut self.era));
        eras.ended.push_back((std::mem::replace(&mut eras.present_since, self.now), ended));
        eras.ended.retain(|(_, era)| era.strong_count() > 0);
        let oldest = eras.ended.front().map_or(self.now, |(since, _)| *since);
        for segment in self.by_number.values() {
            segment.deaths.lock().fold(segment.len(), oldest);
        }
    }
}
