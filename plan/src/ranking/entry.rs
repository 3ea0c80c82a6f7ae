//! A row's own words, or its `arrow-row` bytes packed into big-endian ones, so that comparing is a
//! few instructions.
//!
//! No row's bytes are a prefix of another's, so the zeros that pad the last word never decide.

/// A packed row. Entries sort as their bytes do.
pub(super) trait Entry: Ord + Default + Send + Sync + 'static {
    fn from_words(word: impl Fn(usize) -> u64) -> Self;
    fn words(&self) -> &[u64];
    fn pack(bytes: &[u8]) -> Self;
    /// Appends the bytes. `width` is their number, if that is the same for all rows.
    fn unpack(&self, width: usize, out: &mut Vec<u8>);

    fn heap_bytes(&self) -> usize {
        0
    }
}

impl<const WORDS: usize> Entry for [u64; WORDS]
where
    Self: Default,
{
    #[inline]
    fn from_words(word: impl Fn(usize) -> u64) -> Self {
        std::array::from_fn(word)
    }

    fn words(&self) -> &[u64] {
        self
    }

    #[inline]
    fn pack(bytes: &[u8]) -> Self {
        let (whole, rest) = bytes.as_chunks::<8>();
        let last = match bytes.last_chunk::<8>() {
            _ if rest.is_empty() => 0,
            Some(tail) => u64::from_be_bytes(*tail) << (64 - 8 * rest.len()),
            None => rest.iter().zip(1..).map(|(&byte, at)| u64::from(byte) << (64 - 8 * at)).sum(),
        };
        std::array::from_fn(|at| match whole.get(at) {
            Some(word) => u64::from_be_bytes(*word),
            None if at == whole.len() => last,
            None => 0,
        })
    }

    #[inline]
    fn unpack(&self, width: usize, out: &mut Vec<u8>) {
        let end = out.len() + width;
        out.extend_from_slice(self.map(u64::to_be_bytes).as_flattened());
        out.truncate(end);
    }
}

/// A row of any length. Only one of over `INLINE_BYTES` costs an allocation.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Long {
    /// The first bytes, and in the last byte their number.
    words: [u64; 5],
    rest: Box<[u8]>,
}

const INLINE_BYTES: usize = 39;

impl Entry for Long {
    fn from_words(word: impl Fn(usize) -> u64) -> Self {
        Self { words: Entry::from_words(word), ..Self::default() }
    }

    fn words(&self) -> &[u64] {
        &self.words
    }

    fn pack(bytes: &[u8]) -> Self {
        let (inline, rest) = bytes.split_at(bytes.len().min(INLINE_BYTES));
        let mut words = <[u64; 5]>::pack(inline);
        words[4] |= inline.len() as u64;
        Self { words, rest: rest.into() }
    }

    fn unpack(&self, _: usize, out: &mut Vec<u8>) {
        self.words.unpack(usize::from(self.words[4] as u8), out);
        out.extend_from_slice(&self.rest);
    }

    fn heap_bytes(&self) -> usize {
        self.rest.len()
    }
}
