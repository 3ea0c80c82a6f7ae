//! The part of a table's index that is in memory, cut into shards by the last bits of each code. So
//! several threads can change it at once, each for the keys of its own shards.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array, UInt64Array};
use viewmill_change::{BATCH_ROWS, ChangeBatch};

use crate::hot_keys::HotKeys;
use crate::key_codes::{Codes, are_own_codes};
use crate::segments::Place;
use crate::threads;

/// A segment has fewer than 2 to this power of rows, so that a place fits in one word.
pub(crate) const ROW_BITS: u32 = 18;
const SHARDS: u32 = 4;
/// An index below this size is in the cache, where a thread would have too little to do.
const CACHED_BYTES: usize = 2 << 20;

fn packed((segment, row): Place) -> u64 {
    segment << ROW_BITS | u64::from(row)
}

pub(crate) fn unpacked(word: u64) -> Place {
    (word >> ROW_BITS, word as u32 & ((1 << ROW_BITS) - 1))
}

/// A code's shard, and what stands for it there.
#[inline]
fn located(code: u32) -> (usize, u32) {
    ((code % SHARDS) as usize, code / SHARDS)
}

#[derive(Default)]
pub(crate) struct KeyShards {
    shards: [HotKeys; SHARDS as usize],
    /// The greatest [`Codes::end`] so far, also of the keys that have gone to disk.
    end: u64,
}

/// Each place in the `shards`, from the `first`, that has the code of one of `rows`, after that row.
fn candidates(
    (shards, first): (&[HotKeys], usize),
    codes: &[u32],
    rows: impl Iterator<Item = usize> + Clone,
) -> Vec<(usize, Place)> {
    warm((shards, first), rows.clone().map(|row| codes[row]));
    let mut found = Vec::new();
    for row in rows {
        let (shard, code) = located(codes[row]);
        shards[shard - first].each_word(code, |word| found.push((row, unpacked(word))));
    }
    found
}

/// Brings the places of `codes` into the cache, so that their misses overlap.
fn warm((shards, first): (&[HotKeys], usize), codes: impl Iterator<Item = u32>) {
    let words = codes.map(located).map(|(shard, code)| shards[shard - first].first_word(code));
    std::hint::black_box(words.fold(0, |all, word| all ^ word));
}

impl KeyShards {
    /// Forgets its keys, which are now on disk.
    pub fn clear(&mut self) {
        self.shards = Default::default();
    }

    pub fn len(&self) -> usize {
        self.shards.iter().map(HotKeys::len).sum()
    }

    pub fn bytes(&self) -> usize {
        self.shards.iter().map(HotKeys::bytes).sum()
    }

    /// Whether each of these `codes` can only be that of one key.
    pub fn is_exact(&self, codes: &Codes) -> bool {
        are_own_codes(self.end.max(codes.end))
    }

    /// Each place that has one of `codes`, after the position of that code.
    pub fn candidates(&self, codes: &[u32]) -> Vec<(usize, Place)> {
        candidates((&self.shards, 0), codes, 0..codes.len())
    }

    /// Makes room for a new key with each of `codes`, whose keys are below `end`. It must come before
    /// they are set.
    pub fn reserve(&mut self, codes: impl Iterator<Item = u32>, end: u64) {
        self.end = self.end.max(end);
        let mut counts = [0; SHARDS as usize];
        codes.for_each(|code| counts[located(code).0] += 1);
        let end = are_own_codes(self.end).then(|| self.end.div_ceil(SHARDS.into()));
        self.shards.iter_mut().zip(counts).for_each(|(shard, more)| shard.reserve(more, end));
    }

    /// Gives back the room of deleted keys, if most are.
    pub fn shrink_if_sparse(&mut self) {
        self.shards.iter_mut().for_each(HotKeys::shrink_if_sparse);
    }

    /// All of it, to be changed by one thread.
    pub fn whole(&mut self) -> Share<'_> {
        Share { shards: &mut self.shards, first: 0 }
    }

    /// Gives `work` each of some shares that make up all of it, on as many threads as pay for so many `rows`.
    pub fn in_shares<T: Send>(&mut self, rows: usize, work: impl Fn(Share) -> T + Sync) -> Vec<T> {
        let threads = threads::for_rows(rows);
        if threads == 1 || self.bytes() < CACHED_BYTES {
            return vec![work(self.whole())];
        }
        let size = self.shards.len().div_ceil(threads);
        let shares = self.shards.chunks_mut(size).zip((0..).step_by(size));
        let mut shares = shares.map(|(shards, first)| Share { shards, first });
        let (first, work) = (shares.next().expect("there are some shards"), &work);
        let (own, others) = threads::beside(|| work(first), shares.map(|it| move || work(it)));
        [own].into_iter().chain(others).collect()
    }

    /// Each code, and then its packed place.
    pub fn batches(&self) -> impl Iterator<Item = ChangeBatch> {
        let mut entries = self.shards.iter().zip(0..).flat_map(|(shard, number)| {
            shard.words().map(move |(code, word)| (code * SHARDS + number, word))
        });
        std::iter::from_fn(move || {
            let (codes, words): (Vec<u32>, Vec<u64>) = entries.by_ref().take(BATCH_ROWS).unzip();
            let rows = codes.len();
            let columns: [ArrayRef; 2] =
                [Arc::new(UInt32Array::from(codes)), Arc::new(UInt64Array::from(words))];
            (rows > 0).then(|| ChangeBatch::each_once(columns.into(), rows))
        })
    }
}

/// Some neighbouring shards, which one thread changes.
pub(crate) struct Share<'a> {
    shards: &'a mut [HotKeys],
    first: usize,
}

impl Share<'_> {
    /// The positions of those `codes` that belong to it.
    pub fn rows(&self, codes: &[u32]) -> Vec<usize> {
        // Written without a branch, which would be mispredicted half of the time.
        let (mut rows, mut count) = (vec![0; codes.len()], 0);
        for (row, &code) in codes.iter().enumerate() {
            rows[count] = row;
            count += usize::from(located(code).0.wrapping_sub(self.first) < self.shards.len());
        }
        rows.truncate(count);
        rows
    }

    pub fn warm(&self, codes: impl Iterator<Item = u32>) {
        warm((self.shards, self.first), codes);
    }

    /// Each place that has the code of one of `rows`, after that row.
    pub fn candidates(&self, codes: &[u32], rows: &[usize]) -> Vec<(usize, Place)> {
        candidates((self.shards, self.first), codes, rows.iter().copied())
    }

    /// Gives a `place` to the key with `code` whose present one `is_own`, and returns that one. With
    /// no such key it adds one.
    #[inline]
    pub fn point(
        &mut self,
        code: u32,
        is_own: impl Fn(Place) -> bool,
        place: Place,
    ) -> Option<Place> {
        let (shard, code) = located(code);
        let is_own = |word| is_own(unpacked(word));
        self.shards[shard - self.first].set(code, is_own, packed(place)).map(unpacked)
    }

    pub fn remove(&mut self, code: u32, place: Place) {
        let (shard, code) = located(code);
        self.shards[shard - self.first].remove(code, packed(place));
    }
}
