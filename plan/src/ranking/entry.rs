//! A row's own words, or its `arrow-row` bytes packed into big-endian ones, so that comparing is a
//! few instructions.
//!
//! No row's bytes are a prefix of another's, so the zeros that pad the last word never decide.

use std::cmp::Ordering;

/// A packed row. Entries sort as their bytes do.
pub(super) trait Entry: Ord + Clone + Default + Send + Sync + 'static {
    fn from_words(word: impl Fn(usize) -> u64) -> Self;
    fn words(&self) -> &[u64];
    fn pack(bytes: &[u8]) -> Self;
    /// Appends the bytes. `width` is their number, if that is the same for all rows.
    fn unpack(&self, width: usize, out: &mut Vec<u8>);

    /// Appends it and its count, in a form that can be read from either end.
    fn write(&self, count: i64, out: &mut Vec<u8>);
    /// Takes the first of some that were written.
    fn read(bytes: &mut &[u8]) -> (Self, i64);
    fn read_last(bytes: &mut &[u8]) -> (Self, i64);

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

    #[inline]
    fn write(&self, count: i64, out: &mut Vec<u8>) {
        out.extend_from_slice(self.map(u64::to_ne_bytes).as_flattened());
        out.extend_from_slice(&count.to_ne_bytes());
    }

    #[inline]
    fn read(bytes: &mut &[u8]) -> (Self, i64) {
        let (words, _) = bytes.split_off(..8 * (WORDS + 1)).expect(WRITTEN).as_chunks::<8>();
        (std::array::from_fn(|at| u64::from_ne_bytes(words[at])), i64::from_ne_bytes(words[WORDS]))
    }

    fn read_last(bytes: &mut &[u8]) -> (Self, i64) {
        Self::read(&mut bytes.split_off(bytes.len() - 8 * (WORDS + 1)..).expect(WRITTEN))
    }
}

const WRITTEN: &str = "whole entries were written";

/// A row of any length. Only one of over `INLINE_BYTES` costs an allocation.
#[derive(Clone, Default)]
pub(super) struct Long {
    /// The first bytes, and in the last byte their number.
    words: [u64; 5],
    rest: Box<[u8]>,
}

const INLINE_BYTES: usize = 39;

impl Ord for Long {
    /// Most have no rest. On some processors `memcmp` of two empty slices takes a slow fault.
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.words.cmp(&other.words).then_with(|| match (self.rest.len(), other.rest.len()) {
            (own @ 0, others) | (own, others @ 0) => own.cmp(&others),
            _ => self.rest.cmp(&other.rest),
        })
    }
}

impl PartialOrd for Long {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Long {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Long {}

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

    /// The length of the rest stands before it and after it.
    fn write(&self, count: i64, out: &mut Vec<u8>) {
        let length = (self.rest.len() as u32).to_ne_bytes();
        self.words.write(count, out);
        out.extend_from_slice(&length);
        out.extend_from_slice(&self.rest);
        out.extend_from_slice(&length);
    }

    fn read(bytes: &mut &[u8]) -> (Self, i64) {
        let (words, count) = Entry::read(bytes);
        let length = u32::from_ne_bytes(*bytes.first_chunk().expect(WRITTEN)) as usize;
        let rest = bytes[4..4 + length].into();
        *bytes = &bytes[length + 8..];
        (Self { words, rest }, count)
    }

    fn read_last(bytes: &mut &[u8]) -> (Self, i64) {
        let length = u32::from_ne_bytes(*bytes.last_chunk().expect(WRITTEN)) as usize;
        let start = bytes.len() - size_of::<([u64; 5], i64)>() - length - 8;
        Self::read(&mut bytes.split_off(start..).expect(WRITTEN))
    }

    fn heap_bytes(&self) -> usize {
        self.rest.len()
    }
}
