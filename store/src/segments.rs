//! The immutable Arrow segments that hold the rows of a table with a key.
//!
//! Each step of a write has a *tick*. A segment is numbered by the tick that made it, and lists
//! the rows that have died in it, each with its tick. A clone of [`Segments`] stops the clock: it
//! keeps the segments of its moment, and passes over the deaths that come later. So a write copies
//! no rows and no flags on behalf of a version, however many are held and for however long.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{BooleanArray, BooleanBufferBuilder};
use hashbrown::HashMap;
use imbl::{OrdMap, OrdSet};
use parking_lot::Mutex;
use viewmill_change::{ChangeBatch, Result, Slot};

use crate::gather::{Block, gather};
use crate::partitions::Part;

pub(crate) type Tick = u64;

/// A segment's number, and a row in it.
pub(crate) type Place = (Tick, u32);

struct Segment {
    block: Block,
    /// Each row's slot in the table's index, which is its own for as long as the row lives.
    slots: Vec<Slot>,
    part: Part,
    /// The rows that have been replaced, deleted or moved, in the order of their ticks.
    deaths: Mutex<Vec<(Tick, u32)>>,
}

impl Segment {
    /// Which rows live at `now`, or None if all do.
    fn live(&self, now: Tick) -> Option<BooleanArray> {
        let deaths = self.deaths.lock();
        let dead = &deaths[..deaths.partition_point(|&(tick, _)| tick < now)];
        if dead.is_empty() {
            return None;
        }
        let mut live = BooleanBufferBuilder::new(self.slots.len());
        live.append_n(self.slots.len(), true);
        for &(_, row) in dead {
            live.set_bit(row as usize, false);
        }
        Some(BooleanArray::from(live.finish()))
    }

    fn scan(&self, now: Tick, columns: &[usize]) -> ChangeBatch {
        let rows = self.block.rows.project(columns);
        match self.live(now) {
            Some(live) => rows.filter(&live),
            None => rows,
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Segments {
    by_number: OrdMap<Tick, Arc<Segment>>,
    /// Each segment's partition and number.
    members: OrdSet<(Part, Tick)>,
    now: Tick,
}

impl Segments {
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
    pub fn add(&mut self, rows: ChangeBatch, slots: Vec<Slot>, part: Part) -> Tick {
        let number = self.tick();
        let segment = Segment { block: Block::new(rows), slots, part, deaths: Mutex::default() };
        self.by_number.insert(number, Arc::new(segment));
        self.members.insert((part, number));
        number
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

    pub fn slots(&self, number: Tick) -> &[Slot] {
        &self.get(number).slots
    }

    /// The rows of one segment that live.
    pub fn live_rows(&self, number: Tick) -> Vec<u32> {
        let segment = self.get(number);
        match segment.live(self.now) {
            Some(live) => live.values().set_indices_u32().collect(),
            None => (0..segment.slots.len() as u32).collect(),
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
            deaths.push((tick, row));
        }
        let mut worn = BTreeSet::new();
        for (number, (segment, deaths)) in touched {
            if deaths.len() * 2 > segment.slots.len() {
                worn.insert((segment.part, number));
            }
        }
        worn
    }

    /// The places of its rows that died within `ticks`. It costs the segments and those rows.
    pub fn died(&self, ticks: Range<Tick>) -> Vec<Place> {
        let mut places = Vec::new();
        for (&number, segment) in self.by_number.iter() {
            let deaths = segment.deaths.lock();
            for &(tick, row) in deaths.iter().rev().take_while(|death| death.0 >= ticks.start) {
                if tick < ticks.end {
                    places.push((number, row));
                }
            }
        }
        places
    }

    /// Some `columns` of the rows at `places`, in that order.
    pub fn gather(&self, places: &[Place], columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        gather(places, |number| &self.get(number).block, columns)
    }

    /// Some `columns` of every row.
    pub fn scan(&self, columns: &[usize]) -> Vec<ChangeBatch> {
        self.by_number.values().map(|segment| segment.scan(self.now, columns)).collect()
    }

    /// As [`Self::scan`], but a segment is read only when its batch is taken.
    pub fn scan_lazily(&self, columns: &[usize]) -> Box<dyn Iterator<Item = ChangeBatch> + Send> {
        let segments: Vec<Arc<Segment>> = self.by_number.values().cloned().collect();
        let columns = columns.to_vec();
        let now = self.now;
        Box::new(segments.into_iter().map(move |segment| segment.scan(now, &columns)))
    }

    pub fn scan_part(&self, part: Part, columns: &[usize]) -> Vec<ChangeBatch> {
        self.within(part).into_iter().map(|segment| segment.scan(self.now, columns)).collect()
    }

    /// A partition's rows, and the bytes of its segments.
    pub fn part_size(&self, part: Part) -> (i64, usize) {
        let mut rows = 0;
        let mut bytes = 0;
        for segment in self.within(part) {
            let dead = segment.deaths.lock().partition_point(|&(tick, _)| tick < self.now);
            rows += (segment.slots.len() - dead) as i64;
            bytes += segment.block.rows.bytes();
        }
        (rows, bytes)
    }

    pub fn bytes(&self) -> usize {
        let mut bytes = 0;
        for segment in self.by_number.values() {
            bytes += segment.block.rows.bytes() + size_of_val(&segment.slots[..]);
            bytes += segment.deaths.lock().capacity() * size_of::<(Tick, u32)>();
        }
        bytes
    }
}
