//! A list of byte strings, each with a count, in one buffer.

use std::ops::Range;

use viewmill_change::{BATCH_BYTES, BATCH_ROWS};

#[derive(Default)]
pub struct Entries {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    counts: Vec<i64>,
}

impl Entries {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// Whether it has as much as goes in one batch.
    pub fn is_full(&self) -> bool {
        self.len() >= BATCH_ROWS || self.bytes.len() >= BATCH_BYTES
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
        self.counts.clear();
    }

    pub fn push(&mut self, entry: &[u8], count: i64) {
        self.push_joined(&[], entry, count);
    }

    /// Adds the entry that is `first` followed by `rest`.
    pub fn push_joined(&mut self, first: &[u8], rest: &[u8], count: i64) {
        self.bytes.extend_from_slice(first);
        self.bytes.extend_from_slice(rest);
        self.ends.push(self.bytes.len());
        self.counts.push(count);
    }

    /// Adds the entry that is the first `shared` bytes of the last one, followed by `rest`.
    pub(crate) fn push_sharing(&mut self, shared: usize, rest: &[u8], count: i64) {
        let last = self.len().checked_sub(1).map_or(0, |last| self.start(last));
        self.bytes.extend_from_within(last..last + shared);
        self.push(rest, count);
    }

    fn start(&self, at: usize) -> usize {
        if at == 0 { 0 } else { self.ends[at - 1] }
    }

    pub fn get(&self, at: usize) -> &[u8] {
        &self.bytes[self.start(at)..self.ends[at]]
    }

    pub fn counts(&self) -> &[i64] {
        &self.counts
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (&[u8], i64)> {
        (0..self.len()).map(|at| (self.get(at), self.counts[at]))
    }

    /// The same in order, with equal entries added up and those that cancel left out.
    pub fn sorted(&self) -> Self {
        let mut order = Vec::from_iter(self.iter());
        order.sort_unstable_by_key(|(entry, _)| *entry);
        let mut sorted = Self::default();
        for equal in order.chunk_by(|one, other| one.0 == other.0) {
            let count = equal.iter().fold(0i64, |sum, (_, count)| sum.wrapping_add(*count));
            if count != 0 {
                sorted.push(equal[0].0, count);
            }
        }
        sorted
    }

    /// Cuts it into ranges that each go in one batch, if each entry is given `beside` more bytes.
    pub fn pieces(&self, beside: usize) -> Vec<Range<usize>> {
        let mut pieces = Vec::new();
        let mut first = 0;
        for at in 0..self.len() {
            let rows = at + 1 - first;
            let bytes = self.ends[at] - self.start(first) + rows * beside;
            if rows == BATCH_ROWS || bytes >= BATCH_BYTES || at + 1 == self.len() {
                pieces.push(first..at + 1);
                first = at + 1;
            }
        }
        pieces
    }
}
