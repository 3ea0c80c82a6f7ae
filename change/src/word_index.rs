//! From a key of one word to its slot. Small numbers that lie close together, as most ids do, are
//! places in a plain vector, which is smaller than a hash table and needs no hashing. The other
//! keys are hashed.

use crate::index::{Index, VACANT};
use crate::{Slot, warm};

/// The vector grows only to a length of which at least one place in this many is used.
const MAX_SPREAD: usize = 12;

pub(crate) struct WordIndex {
    /// Holds every key below its length.
    dense: Vec<Slot>,
    hashed: Index<u64>,
    /// How many keys have each number of significant bits.
    by_bits: [usize; u64::BITS as usize + 1],
}

fn bits(word: u64) -> usize {
    (u64::BITS - word.leading_zeros()) as usize
}

fn place(word: u64) -> usize {
    usize::try_from(word).unwrap_or(usize::MAX)
}

impl WordIndex {
    pub fn new() -> Self {
        Self { dense: Vec::new(), hashed: Index::new(), by_bits: [0; _] }
    }

    /// The slot of each key that is here, and [`VACANT`] for the others.
    pub fn find_all(&self, words: &[u64]) -> Vec<Slot> {
        if self.hashed.is_empty() {
            let slot = |&word: &u64| self.dense.get(place(word)).copied().unwrap_or(VACANT);
            return words.iter().map(slot).collect();
        }
        warm(&self.dense, words.iter().map(|&word| place(word)), |&slot| slot.into());
        self.hashed.warm(words);
        words.iter().map(|&word| self.find(word).unwrap_or(VACANT)).collect()
    }

    #[inline]
    pub fn find(&self, word: u64) -> Option<Slot> {
        match self.dense.get(place(word)) {
            Some(&slot) => Some(slot).filter(|&slot| slot != VACANT),
            None => self.hashed.find(word, |_| true),
        }
    }

    /// Adds a key that is not here.
    pub fn insert(&mut self, word: u64, slot: Slot) {
        self.by_bits[bits(word)] += 1;
        // A key just past the end is most likely the first of many.
        if place(word) >= self.dense.len()
            && (self.hashed.is_full()
                || place(word) / 2 < self.dense.len() && self.hashed.is_empty())
        {
            self.grow_dense();
        }
        self.put(word, slot);
    }

    fn put(&mut self, word: u64, slot: Slot) {
        match self.dense.get_mut(place(word)) {
            Some(held) => *held = slot,
            None => self.hashed.insert(word, slot),
        }
    }

    fn grow_dense(&mut self) {
        let mut below = 0;
        let lengths = (0..u32::BITS as usize).filter_map(|bits| {
            below += self.by_bits[bits];
            (self.by_bits[bits] > 0 && 1 << bits <= below * MAX_SPREAD).then_some(1 << bits)
        });
        if let Some(len) = lengths.max().filter(|&len| len > self.dense.len()) {
            self.dense.resize(len, VACANT);
            let hashed = std::mem::replace(&mut self.hashed, Index::new());
            hashed.into_entries().for_each(|(word, slot)| self.put(word, slot));
        }
    }

    /// Takes out a key that is here.
    pub fn remove(&mut self, word: u64, slot: Slot) {
        self.by_bits[bits(word)] -= 1;
        match self.dense.get_mut(place(word)) {
            Some(held) => *held = VACANT,
            None => assert!(self.hashed.remove(word, slot), "slot {slot} holds a key"),
        }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.dense[..]) + self.hashed.bytes()
    }
}
