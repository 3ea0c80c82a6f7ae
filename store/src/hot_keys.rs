//! One [shard](crate::key_shards) of a table's index: for each key its code, and a word that says
//! where its row is.
//!
//! Most tables have one integer for a key, and use most of the numbers up to their greatest. The
//! words are then a plain vector. Otherwise they are in a hash table, which may have a code twice.

use std::hash::BuildHasher;

use foldhash::quality::RandomState;

/// The word of a bucket that has no key.
const VACANT: u64 = u64::MAX;
/// The vector is chosen when the keys use one number in so many, and given up at one in so many.
const DENSE_SPREAD: u64 = 2;
const SPARSE_SPREAD: u64 = 4;
/// So many numbers or buckets may be unused, however few the keys are.
const FREE_ROOM: usize = 256;
/// A hash table is made with this share of its buckets in use, and made again when that share is passed.
const FIRST_LOAD_PERCENT: usize = 56;
const MAX_LOAD_PERCENT: usize = 74;

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
struct Bucket {
    word: u64,
    code: u32,
}

const EMPTY: Bucket = Bucket { word: VACANT, code: 0 };

/// It probes linearly. Its buckets are nearly in the order of their hashes at any size, so growing
/// is one pass over both tables, and small steps are affordable.
struct Hashed {
    buckets: Vec<Bucket>,
    hasher: RandomState,
}

impl Hashed {
    #[inline]
    fn home(&self, code: u32) -> usize {
        ((u128::from(self.hasher.hash_one(code)) * self.buckets.len() as u128) >> 64) as usize
    }

    #[inline]
    fn after(&self, place: usize) -> usize {
        if place + 1 == self.buckets.len() { 0 } else { place + 1 }
    }

    /// The first bucket with `code` whose word `is_own`, or else the vacancy for it.
    #[inline]
    fn probe(&self, code: u32, mut is_own: impl FnMut(u64) -> bool) -> usize {
        let mut place = self.home(code);
        loop {
            let bucket = self.buckets[place];
            if bucket.word == VACANT || bucket.code == code && is_own(bucket.word) {
                return place;
            }
            place = self.after(place);
        }
    }

    /// Empties a bucket, and closes the gap so that no probe stops short.
    fn remove(&mut self, mut gap: usize) {
        let count = self.buckets.len();
        let distance =
            |from: usize, to: usize| if from <= to { to - from } else { to + count - from };
        let mut place = self.after(gap);
        while self.buckets[place].word != VACANT {
            if distance(self.home(self.buckets[place].code), place) >= distance(gap, place) {
                self.buckets[gap] = self.buckets[place];
                gap = place;
            }
            place = self.after(place);
        }
        self.buckets[gap] = EMPTY;
    }
}

#[derive(Default)]
pub(crate) struct HotKeys {
    /// The word of each code. It is empty while there is a hash table.
    dense: Vec<u64>,
    hashed: Option<Hashed>,
    len: usize,
}

impl HotKeys {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.dense[..]) + size_of_val(self.buckets())
    }

    fn buckets(&self) -> &[Bucket] {
        self.hashed.as_ref().map_or(&[], |hashed| &hashed.buckets)
    }

    /// The word that a search for `code` reads first.
    #[inline]
    pub fn first_word(&self, code: u32) -> u64 {
        match &self.hashed {
            Some(hashed) => hashed.buckets[hashed.home(code)].word,
            None => self.dense.get(code as usize).copied().unwrap_or(VACANT),
        }
    }

    /// Shows `visit` each word that has `code`.
    #[inline]
    pub fn each_word(&self, code: u32, mut visit: impl FnMut(u64)) {
        if let Some(hashed) = &self.hashed {
            hashed.probe(code, |word| {
                visit(word);
                false
            });
        } else if let Some(&word) = self.dense.get(code as usize).filter(|&&it| it != VACANT) {
            visit(word);
        }
    }

    /// Makes room for so many `more` keys. It must come before they are set. With an `end`, all codes
    /// are below that, and no two keys share one.
    pub fn reserve(&mut self, more: usize, end: Option<u64>) {
        let keys = self.len + more;
        let spread = if self.hashed.is_none() { SPARSE_SPREAD } else { DENSE_SPREAD };
        if let Some(end) = end.filter(|&end| end <= FREE_ROOM as u64 + spread * keys as u64) {
            self.dense.resize(end as usize, VACANT);
            let buckets = self.hashed.take().into_iter().flat_map(|hashed| hashed.buckets);
            for Bucket { word, code } in buckets.filter(|it| it.word != VACANT) {
                self.dense[code as usize] = word;
            }
        } else if 100 * keys >= MAX_LOAD_PERCENT * self.buckets().len() {
            self.hash_for(keys);
        }
    }

    /// Gives back the room of deleted keys, if most are.
    pub fn shrink_if_sparse(&mut self) {
        const MIN_FREE_BYTES: usize = 256 << 10;
        if self.bytes() > MIN_FREE_BYTES + 6 * self.len * size_of::<Bucket>() {
            self.hash_for(self.len);
        }
    }

    /// Moves all to a new hash table for so many `keys`.
    fn hash_for(&mut self, keys: usize) {
        let hasher = self.hashed.as_ref().map(|hashed| hashed.hasher.clone()).unwrap_or_default();
        let mut new = Hashed { buckets: vec![EMPTY; 100 * keys / FIRST_LOAD_PERCENT + 8], hasher };
        for bucket in self.entries() {
            let place = new.probe(bucket.code, |_| false);
            new.buckets[place] = bucket;
        }
        self.dense = Vec::new();
        self.hashed = Some(new);
    }

    fn entries(&self) -> impl Iterator<Item = Bucket> {
        let dense = self.dense.iter().enumerate();
        let dense = dense.map(|(code, &word)| Bucket { word, code: code as u32 });
        dense.chain(self.buckets().iter().copied()).filter(|bucket| bucket.word != VACANT)
    }

    /// Changes the word with `code` that `is_own`, or adds one. It returns the word that was there.
    #[inline]
    pub fn set(&mut self, code: u32, is_own: impl FnMut(u64) -> bool, word: u64) -> Option<u64> {
        let before = match &mut self.hashed {
            Some(hashed) => {
                let place = hashed.probe(code, is_own);
                std::mem::replace(&mut hashed.buckets[place], Bucket { word, code }).word
            }
            None => std::mem::replace(&mut self.dense[code as usize], word),
        };
        self.len += usize::from(before == VACANT);
        (before != VACANT).then_some(before)
    }

    /// Takes out a word that is here.
    pub fn remove(&mut self, code: u32, word: u64) {
        self.len -= 1;
        match &mut self.hashed {
            Some(hashed) => hashed.remove(hashed.probe(code, |other| other == word)),
            None => self.dense[code as usize] = VACANT,
        }
    }

    /// Each code with its word.
    pub fn words(&self) -> impl Iterator<Item = (u32, u64)> {
        self.entries().map(|bucket| (bucket.code, bucket.word))
    }
}
