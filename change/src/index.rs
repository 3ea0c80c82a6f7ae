//! A hash table from a 64-bit tag to a slot, with linear probing.
//!
//! In a large table nearly all of a look-up's time is one cache miss. Here a bucket's address is
//! known from its hash alone, so a batch's misses can be taken together; `hashbrown` cannot do that.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use crate::Slot;

pub(crate) const VACANT: Slot = Slot::MAX;
/// A table or column below this size is in the cache anyway.
pub(crate) const CACHED_BYTES: usize = 2 << 20;

/// Reads `values` at `places` in a loop with no branch to mispredict, so that the cache misses
/// overlap, and the work that follows finds them cached. A place past the end is passed over.
#[inline]
pub fn warm<T>(values: &[T], places: impl Iterator<Item = usize>, read: impl Fn(&T) -> u64) {
    if size_of_val(values) > CACHED_BYTES {
        let last = values.len() - 1;
        std::hint::black_box(places.fold(0, |all, place| all ^ read(&values[place.min(last)])));
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Bucket {
    tag: u64,
    slot: Slot,
}

pub(crate) struct Index {
    /// A power of two, of which at most half are in use.
    buckets: Vec<Bucket>,
    len: usize,
    hasher: RandomState,
}

impl Index {
    pub fn new() -> Self {
        Self {
            buckets: vec![Bucket { tag: 0, slot: VACANT }; 8],
            len: 0,
            hasher: RandomState::default(),
        }
    }

    /// The tag of a key that is longer than a word.
    #[inline]
    pub fn tag(&self, bytes: &[u8]) -> u64 {
        self.hasher.hash_one(bytes)
    }

    #[inline]
    fn home(&self, tag: u64) -> usize {
        // The high bits, which are the well mixed ones, and mixed once more for tags that count up.
        let hash = self.hasher.hash_one(tag).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (hash >> (64 - self.buckets.len().trailing_zeros())) as usize
    }

    fn after(&self, place: usize) -> usize {
        (place + 1) & (self.buckets.len() - 1)
    }

    pub fn warm(&self, tags: &[u64]) {
        warm(&self.buckets, tags.iter().map(|&tag| self.home(tag)), |bucket| bucket.tag);
    }

    /// The place of the bucket with `tag` whose slot passes `same`, or else of the vacancy for it.
    #[inline]
    fn probe(&self, tag: u64, same: impl Fn(Slot) -> bool) -> usize {
        let mut place = self.home(tag);
        loop {
            let bucket = self.buckets[place];
            if bucket.slot == VACANT || bucket.tag == tag && same(bucket.slot) {
                return place;
            }
            place = self.after(place);
        }
    }

    #[inline]
    pub fn find(&self, tag: u64, same: impl Fn(Slot) -> bool) -> Option<Slot> {
        Some(self.buckets[self.probe(tag, same)].slot).filter(|&slot| slot != VACANT)
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the next insertion will make it grow.
    pub fn is_full(&self) -> bool {
        (self.len + 1) * 2 > self.buckets.len()
    }

    /// Adds a slot that is not here.
    pub fn insert(&mut self, tag: u64, slot: Slot) {
        if self.is_full() {
            let larger = vec![Bucket { tag: 0, slot: VACANT }; self.buckets.len() * 2];
            let old = std::mem::replace(&mut self.buckets, larger);
            old.into_iter()
                .filter(|bucket| bucket.slot != VACANT)
                .for_each(|bucket| self.put(bucket));
        }
        self.len += 1;
        self.put(Bucket { tag, slot });
    }

    pub fn into_entries(self) -> impl Iterator<Item = (u64, Slot)> {
        self.buckets
            .into_iter()
            .map(|bucket| (bucket.tag, bucket.slot))
            .filter(|(_, slot)| *slot != VACANT)
    }

    fn put(&mut self, bucket: Bucket) {
        let place = self.probe(bucket.tag, |_| false);
        self.buckets[place] = bucket;
    }

    /// Takes out a slot that is here, and closes the gap so that no probe stops short.
    pub fn remove(&mut self, tag: u64, slot: Slot) {
        let mut gap = self.probe(tag, |other| other == slot);
        assert!(self.buckets[gap].slot == slot, "slot {slot} holds a key");
        let (mut place, mask) = (self.after(gap), self.buckets.len() - 1);
        while self.buckets[place].slot != VACANT {
            if place.wrapping_sub(self.home(self.buckets[place].tag)) & mask
                >= place.wrapping_sub(gap) & mask
            {
                (self.buckets[gap], gap) = (self.buckets[place], place);
            }
            place = self.after(place);
        }
        self.buckets[gap].slot = VACANT;
        self.len -= 1;
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.buckets[..])
    }
}
