//! A Bloom filter in memory over all the keys of one shard. With it, most keys that are new cost one
//! cache miss, and not one for each run.

/// It is made with this many bits for each key, and made again when it is down to half of them.
const BITS_PER_KEY: usize = 16;

#[derive(Default)]
pub(crate) struct Filter {
    words: Vec<u64>,
    /// The keys that it has been told of, with those that have gone since.
    keys: usize,
    /// With more than this, it is due to be made again.
    max_keys: usize,
}

impl Filter {
    /// It takes at most `max_bytes`, and beyond that passes more keys that are not there.
    pub fn of(hashes: &[u32], max_bytes: usize) -> Self {
        let words = (hashes.len() * BITS_PER_KEY / 8).min(max_bytes).div_ceil(size_of::<u64>());
        let mut filter = Self { words: vec![0; words], keys: 0, max_keys: 2 * hashes.len() };
        filter.add(hashes);
        filter
    }

    /// The word and the bits of a key. The highest byte of its hash has chosen the shard.
    #[inline]
    fn place(&self, hash: u32) -> (usize, u64) {
        let word = (u64::from(hash << 8) * self.words.len() as u64) >> 32;
        let mixed = u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (word as usize, 1 << (mixed >> 58) | 1 << (mixed >> 52 & 63) | 1 << (mixed >> 46 & 63))
    }

    pub fn has_room(&self, keys: usize) -> bool {
        self.keys + keys <= self.max_keys
    }

    pub fn add(&mut self, hashes: &[u32]) {
        self.keys += hashes.len();
        for &hash in hashes {
            let (word, bits) = self.place(hash);
            self.words[word] |= bits;
        }
    }

    #[inline]
    pub fn may_have(&self, hash: u32) -> bool {
        let (word, bits) = self.place(hash);
        self.words.get(word).is_some_and(|word| word & bits == bits)
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.words[..])
    }
}
