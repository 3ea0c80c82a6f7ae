//! Entries in the order in which they came. Many are kept in chunks of one size, so that growing
//! copies none, and any group can use the chunks that another has given back.

use std::mem::replace;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::entry::Entry;

const CHUNK_ENTRIES: usize = 256;

#[derive(Default)]
pub(super) struct Unsorted<E> {
    full: Vec<Vec<E>>,
    open: Vec<E>,
}

impl<E: Entry> Unsorted<E> {
    pub fn len(&self) -> usize {
        self.full.len() * CHUNK_ENTRIES + self.open.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn capacity(&self) -> usize {
        self.full.len() * CHUNK_ENTRIES + self.open.capacity()
    }

    /// Whether [`Self::grow`] must come before the next push.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.open.len() == self.open.capacity().min(CHUNK_ENTRIES)
    }

    #[inline]
    pub fn push(&mut self, entry: E) {
        self.open.push(entry);
    }

    /// In small steps at first, as the room that is not used adds up over many groups.
    pub fn grow(&mut self) {
        match self.open.len() {
            CHUNK_ENTRIES => {
                self.full.push(replace(&mut self.open, Vec::with_capacity(CHUNK_ENTRIES)))
            }
            len => self.open.reserve_exact((len / 2).max(8).min(CHUNK_ENTRIES - len)),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &E> {
        self.full.iter().flatten().chain(&self.open)
    }

    pub fn into_sorted(self) -> Vec<E> {
        let mut entries = self.open;
        entries.reserve_exact(self.full.len() * CHUNK_ENTRIES);
        self.full.into_iter().for_each(|chunk| entries.extend(chunk));
        entries.sort_unstable();
        entries
    }

    /// Whether sorting is likely to make them half as many, by adding up repeats. A few are taken to
    /// be worth it. Many are judged by a sample, and only each time that they have doubled.
    pub fn seem_to_repeat(&self) -> bool {
        /// A sample of four times the root has about so many equal pairs, if each entry comes twice.
        const EQUAL_PAIRS: usize = 8;
        if self.full.is_empty() {
            return true;
        } else if !self.full.len().is_power_of_two() {
            return false;
        }
        let count = self.full.len() * CHUNK_ENTRIES;
        let mut random = SmallRng::seed_from_u64(count as u64);
        let mut places =
            Vec::from_iter((0..4 * count.isqrt()).map(|_| random.random_range(0..count)));
        places.sort_unstable();
        places.dedup();
        let entry = |place: usize| &self.full[place / CHUNK_ENTRIES][place % CHUNK_ENTRIES];
        let mut sample = Vec::from_iter(places.into_iter().map(entry));
        sample.sort_unstable();
        sample.windows(2).filter(|pair| pair[0] == pair[1]).count() >= EQUAL_PAIRS
    }
}
