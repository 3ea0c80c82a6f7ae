//! The rows of one segment that have been replaced, deleted or moved.

use std::ops::Range;

use arrow::array::{BooleanArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;

pub(crate) type Tick = u64;

#[derive(Default)]
pub(crate) struct Deaths {
    /// The rows that were left by the deaths which every version has seen, and how many those were.
    folded: Option<(BooleanBuffer, usize)>,
    /// The later ones, in the order of their ticks.
    listed: Vec<(Tick, u32)>,
}

impl Deaths {
    /// The reverse of [`Self::gaps`], for deaths that every version has seen.
    pub fn from_gaps(rows: usize, gaps: &[u32]) -> Self {
        if gaps.is_empty() {
            return Self::default();
        }
        let mut live = BooleanBufferBuilder::new(rows);
        for &gap in gaps {
            live.append_n(gap as usize, true);
            live.append(false);
        }
        live.append_n(rows - live.len(), true);
        Self { folded: Some((live.finish(), gaps.len())), listed: Vec::new() }
    }

    /// For each of the segment's `rows` that is dead at `now`, how many live between it and the last.
    pub fn gaps(&self, rows: usize, now: Tick) -> Vec<u32> {
        let Some(live) = self.live(rows, now) else { return Vec::new() };
        let mut gaps = Vec::new();
        let mut next = 0;
        for row in (!live.values()).set_indices_u32() {
            gaps.push(row - next);
            next = row + 1;
        }
        gaps
    }

    pub fn add(&mut self, tick: Tick, row: u32) {
        self.listed.push((tick, row));
    }

    fn listed_before(&self, now: Tick) -> usize {
        self.listed.partition_point(|&(tick, _)| tick < now)
    }

    pub fn count_before(&self, now: Tick) -> usize {
        self.folded.as_ref().map_or(0, |(_, count)| *count) + self.listed_before(now)
    }

    /// Which of the segment's `rows` live at `now`, or None if all do.
    pub fn live(&self, rows: usize, now: Tick) -> Option<BooleanArray> {
        if self.count_before(now) == 0 {
            return None;
        }
        let mut live = BooleanBufferBuilder::new(rows);
        match &self.folded {
            Some((left, _)) => live.append_buffer(left),
            None => live.append_n(rows, true),
        }
        for &(_, row) in &self.listed[..self.listed_before(now)] {
            live.set_bit(row as usize, false);
        }
        Some(BooleanArray::from(live.finish()))
    }

    /// The rows that died within `ticks`, which start at the moment of some version.
    pub fn within(&self, ticks: Range<Tick>) -> impl Iterator<Item = u32> {
        let listed = &self.listed[self.listed_before(ticks.start)..self.listed_before(ticks.end)];
        listed.iter().map(|&(_, row)| row)
    }

    /// Keeps only a bit for each death before `oldest`. No version may be from before that.
    pub fn fold(&mut self, rows: usize, oldest: Tick) {
        let count = self.listed_before(oldest);
        if count > 0
            && let Some(live) = self.live(rows, oldest)
        {
            self.folded = Some((live.values().clone(), self.count_before(oldest)));
            self.listed = self.listed.split_off(count);
        }
    }

    pub fn bytes(&self) -> usize {
        let folded = self.folded.as_ref().map_or(0, |(left, _)| left.len() / 8);
        folded + self.listed.capacity() * size_of::<(Tick, u32)>()
    }
}
