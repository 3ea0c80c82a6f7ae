//! A hash table from a tag to a slot, with linear probing.
//!
//! In a large table nearly all of a look-up's time is one cache miss. Here a bucket's address is
//! known from its hash alone, so a batch's misses can be taken together; `hashbrown` cannot do that.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use crate::Slot;

pub(crate) const VACANT: Slot = Slot::MAX;
/// A table or column below this size is in the cache anyway.
pub(crate) const CACHED_BYTES: usize = 2 << 20;

pub(crate) fn as_slot(number: usize) -> Slot {
    Slot::try_from(number).expect("a worker holds under 2^32 keys in one table")
}

/// Reads `values` at `places` in a loop with no branch to mispredict, so that the cache misses
/// overlap, and the work that follows finds them cached. A place past the end is passed over.
#[inline]
pub fn warm<T>(values: &[T], places: impl Iterator<Item = usize>, read: impl Fn(&T) -> u64) {
    if size_of_val(values) > CACHED_BYTES {
        let last = values.len() - 1;
        std::hint::black_box(places.fold(0, |all, place| all ^ read(&values[place.min(last)])));
    }
}

/// What stands for a key in its bucket: a `u64` is the key itself, and a `u32` a longer key's hash.
pub(crate) trait Tag: Copy + Default + Eq {
    /// A number whose high bits are well mixed.
    fn spread(self, hasher: &RandomState) -> u64;

    /// How many of so many buckets may be in use.
    fn capacity(buckets: usize) -> usize;
}

impl Tag for u64 {
    #[inline]
    fn spread(self, hasher: &RandomState) -> u64 {
        // It is mixed once more for keys that count up.
        hasher.hash_one(self).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// In a small table a look-up costs little but the branch that a collision mispredicts.
    #[inline]
    fn capacity(buckets: usize) -> usize {
        const SPARSE_BUCKETS: usize = 1 << 14;
        if buckets <= SPARSE_BUCKETS { buckets / 8 } else { buckets / 2 }
    }
}

impl Tag for u32 {
    #[inline]
    fn spread(self, _: &RandomState) -> u64 {
        u64::from(self) << 32
    }

    /// In a large table a probe's next buckets are in the cache line that it has waited for.
    #[inline]
    fn capacity(buckets: usize) -> usize {
        if buckets * size_of::<Bucket<u32>>() <= CACHED_BYTES {
            buckets / 2
        } else {
            buckets / 4 * 3
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Bucket<T: Tag> {
    tag: T,
    slot: Slot,
}

pub(crate) struct Index<T: Tag> {
    /// Their number is a power of two.
    buckets: Vec<Bucket<T>>,
    len: usize,
    hasher: RandomState,
}

impl Index<u32> {
    #[inline]
    pub fn tag(&self, bytes: &[u8]) -> u32 {
        (self.hasher.hash_one(bytes).spread(&self.hasher) >> 32) as u32
    }
}

impl<T: Tag> Index<T> {
    pub fn new() -> Self {
        Self { buckets: Self::vacant(8), len: 0, hasher: RandomState::default() }
    }

    fn vacant(count: usize) -> Vec<Bucket<T>> {
        vec![Bucket { tag: T::default(), slot: VACANT }; count]
    }

    #[inline]
    fn home(&self, tag: T) -> usize {
        (tag.spread(&self.hasher) >> (64 - self.buckets.len().trailing_zeros())) as usize
    }

    fn after(&self, place: usize) -> usize {
        (place + 1) & (self.buckets.len() - 1)
    }

    pub fn warm(&self, tags: &[T]) {
        warm(&self.buckets, tags.iter().map(|&tag| self.home(tag)), |bucket| bucket.slot.into());
    }

    /// The place of the bucket with `tag` whose slot passes `same`, or else of the vacancy for it.
    #[inline]
    fn probe(&self, tag: T, mut same: impl FnMut(Slot) -> bool) -> usize {
        let mut place = self.home(tag);
        loop {
            let bucket = self.buckets[place];
            if bucket.slot == VACANT || { bucket.tag } == tag && same(bucket.slot) {
                return place;
            }
            place = self.after(place);
        }
    }

    #[inline]
    pub fn find(&self, tag: T, same: impl FnMut(Slot) -> bool) -> Option<Slot> {
        Some(self.buckets[self.probe(tag, same)].slot).filter(|&slot| slot != VACANT)
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the next insertion will make it grow.
    pub fn is_full(&self) -> bool {
        self.len >= T::capacity(self.buckets.len())
    }

    /// Adds a slot that is not here.
    pub fn insert(&mut self, tag: T, slot: Slot) {
        if self.is_full() {
            self.double();
        }
        self.len += 1;
        self.put(Bucket { tag, slot });
    }

    /// Grows in place, so that the old buckets and the new are never both in memory. An entry's home
    /// moves to twice as far, so from the back nearly all go where the old ones have been taken out.
    fn double(&mut self) {
        let (old_count, mut left) = (self.buckets.len(), Vec::new());
        self.buckets.resize(2 * old_count, Bucket { tag: T::default(), slot: VACANT });
        for place in (0..old_count).rev() {
            let bucket = self.buckets[place];
            if bucket.slot == VACANT {
                continue;
            }
            self.buckets[place].slot = VACANT;
            let home = self.home(bucket.tag);
            match self.buckets[home..].iter_mut().find(|other| other.slot == VACANT) {
                Some(vacancy) if home >= place => *vacancy = bucket,
                _ => left.push(bucket),
            }
        }
        left.into_iter().for_each(|bucket| self.put(bucket));
    }

    /// Gives back most of its room, if nearly all of that is unused.
    pub fn shrink_if_sparse(&mut self) {
        const MIN_BUCKETS: usize = 1 << 15;
        if self.buckets.len() > MIN_BUCKETS.max(16 * self.len) {
            let smaller = Self::vacant((4 * self.len).next_power_of_two().max(8));
            let old = std::mem::replace(&mut self.buckets, smaller);
            old.into_iter().filter(|it| it.slot != VACANT).for_each(|bucket| self.put(bucket));
        }
    }

    /// The slot with `tag` that passes `same`. If there is none, `new` is added, and is the answer.
    #[inline]
    pub fn find_or_insert(&mut self, tag: T, same: impl Fn(Slot) -> bool, new: Slot) -> Slot {
        if self.is_full() {
            self.double();
        }
        let place = self.probe(tag, same);
        if self.buckets[place].slot == VACANT {
            self.buckets[place] = Bucket { tag, slot: new };
            self.len += 1;
        }
        self.buckets[place].slot
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn into_entries(self) -> impl Iterator<Item = (T, Slot)> {
        self.buckets
            .into_iter()
            .map(|bucket| (bucket.tag, bucket.slot))
            .filter(|(_, slot)| *slot != VACANT)
    }

    fn put(&mut self, bucket: Bucket<T>) {
        let place = self.probe(bucket.tag, |_| false);
        self.buckets[place] = bucket;
    }

    /// Takes out a slot and closes the gap, so that no probe stops short. Says whether it was here.
    pub fn remove(&mut self, tag: T, slot: Slot) -> bool {
        let mut gap = self.probe(tag, |other| other == slot);
        if self.buckets[gap].slot == VACANT {
            return false;
        }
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
        true
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.buckets[..])
    }
}
