//! One region of a run: some *groups* in the order of their hashes, and then a directory of them.
//!
//! A group is a key's entries, each of which is the bytes of the rest of a row and a count. The
//! directory divides the page's hashes evenly among *buckets*. A bucket has the place of its first
//! group, and a small filter by which most keys that are not there cost no further read.
//!
//! ```text
//! group:  hash u32 | number u16 | key | entries      (key and entries each start with their length)
//! entry:  rest | count                               (lengths and counts are variable integers)
//! bucket: filter u32 | offset u32
//! ```

use std::ops::Range;
use std::sync::Arc;

use integer_encoding::VarInt;
use viewmill_change::{Result, StateSize};

use crate::files::{REGION_BYTES, Region};
use crate::memory::Memory;

const GROUPS_PER_BUCKET: usize = 4;
const BUCKET_BYTES: usize = 8;

pub(crate) fn put_number(number: impl VarInt, out: &mut Vec<u8>) {
    let mut bytes = [0; 10];
    match number.encode_var(&mut bytes) {
        1 => out.push(bytes[0]),
        length => out.extend_from_slice(&bytes[..length]),
    }
}

#[inline]
pub(crate) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_number(bytes.len(), out);
    out.extend_from_slice(bytes);
}

#[inline]
pub(crate) fn take_number<N: VarInt>(input: &mut &[u8]) -> N {
    let (number, length) = N::decode_var(input).expect("a number was written here");
    *input = &input[length..];
    number
}

#[inline]
pub(crate) fn take_bytes<'a>(input: &mut &'a [u8]) -> &'a [u8] {
    let length = take_number(input);
    input.split_off(..length).expect("these bytes were written")
}

#[inline]
pub(crate) fn take_array<const N: usize>(input: &mut &[u8]) -> [u8; N] {
    let (array, rest) = input.split_first_chunk().expect("these bytes were written");
    *input = rest;
    *array
}

/// The rest of a row, and its count.
#[inline]
pub(crate) fn take_entry<'a>(input: &mut &'a [u8]) -> (&'a [u8], i64) {
    (take_bytes(input), take_number(input))
}

pub(crate) struct Group<'a> {
    pub hash: u32,
    pub number: u16,
    pub key: &'a [u8],
    pub entries: &'a [u8],
}

#[inline]
fn groups(mut input: &[u8]) -> impl Iterator<Item = Group<'_>> {
    std::iter::from_fn(move || {
        (!input.is_empty()).then(|| Group {
            hash: u32::from_le_bytes(take_array(&mut input)),
            number: u16::from_le_bytes(take_array(&mut input)),
            key: take_bytes(&mut input),
            entries: take_bytes(&mut input),
        })
    })
}

/// The bits that a group with this hash sets in its bucket's filter.
#[inline]
fn filter_bits(hash: u32) -> u32 {
    let mixed = hash.wrapping_mul(0x9e37_79b1);
    (1 << (mixed >> 27)) | (1 << ((mixed >> 22) & 31)) | (1 << ((mixed >> 17) & 31))
}

/// Which bucket each of a page's hashes is in.
#[derive(Clone, Copy)]
struct Spread {
    first: u32,
    /// The buckets for each hash, as a fraction of 2^32.
    scale: u64,
}

impl Spread {
    #[inline]
    fn bucket(self, hash: u32) -> usize {
        ((u64::from(hash - self.first) * self.scale) >> 32) as usize
    }
}

pub(crate) struct Page {
    pub region: Arc<Region>,
    spread: Spread,
    pub last_hash: u32,
    /// Where the directory starts.
    directory: usize,
    /// A bit for each group that has been taken out. It is empty until one is.
    taken: Vec<u64>,
    pub entries_left: usize,
}

impl Page {
    #[inline]
    pub fn first_hash(&self) -> u32 {
        self.spread.first
    }

    /// Where a group with this hash would be, unless the filter says that there is none. The hash
    /// must be within the page's own.
    #[inline]
    pub fn stretch(&self, hash: u32) -> Option<Range<usize>> {
        let at = self.directory + self.spread.bucket(hash) * BUCKET_BYTES;
        let mut buckets = &self.region.bytes()[at..];
        let [filter, start, _, end] =
            [(); 4].map(|()| u32::from_le_bytes(take_array(&mut buckets)));
        (filter & filter_bits(hash) == filter_bits(hash)).then_some(start as usize..end as usize)
    }

    /// The groups within a [`Self::stretch`] that have not been taken.
    #[inline]
    pub fn groups_in(&self, stretch: Range<usize>) -> impl Iterator<Item = Group<'_>> {
        groups(&self.region.bytes()[stretch]).filter(|group| !self.is_taken(group.number))
    }

    pub fn groups(&self) -> impl Iterator<Item = Group<'_>> {
        self.groups_in(0..self.directory)
    }

    #[inline]
    pub fn is_taken(&self, number: u16) -> bool {
        let word = self.taken.get(usize::from(number / 64));
        word.is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    /// Takes out a group that has so many `entries`.
    pub fn take(&mut self, number: u16, entries: usize) {
        let word = usize::from(number / 64);
        if self.taken.len() <= word {
            self.taken.resize(word + 1, 0);
        }
        self.taken[word] |= 1 << (number % 64);
        self.entries_left -= entries;
    }

    pub fn size(&self) -> StateSize {
        let bytes = size_of::<Self>() + size_of::<Region>() + size_of_val(&self.taken[..]);
        StateSize { rows: self.entries_left, bytes, disk_bytes: self.region.disk_bytes() }
    }
}

/// Gathers the groups of one page.
#[derive(Default)]
pub(crate) struct PageWriter {
    bytes: Vec<u8>,
    /// Each group's hash and offset.
    groups: Vec<(u32, u32)>,
    entries: usize,
}

impl PageWriter {
    /// A full page has far fewer groups than their numbers could count.
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= REGION_BYTES
    }

    /// Adds a group whose `entries` are `count` many. No earlier group may have a greater hash.
    pub fn add(&mut self, hash: u32, key: &[u8], entries: &[u8], count: usize) {
        let number = self.groups.len() as u16;
        self.groups.push((hash, self.bytes.len() as u32));
        self.bytes.extend_from_slice(&hash.to_le_bytes());
        self.bytes.extend_from_slice(&number.to_le_bytes());
        put_bytes(key, &mut self.bytes);
        put_bytes(entries, &mut self.bytes);
        self.entries += count;
    }

    /// Writes the page if it has a group, and starts the next.
    pub fn finish(&mut self, memory: &Memory) -> Result<Option<Page>> {
        let (Some(&(first, _)), Some(&(last_hash, _))) = (self.groups.first(), self.groups.last())
        else {
            return Ok(None);
        };
        let count = self.groups.len().div_ceil(GROUPS_PER_BUCKET);
        let scale = ((count as u64) << 32) / (u64::from(last_hash - first) + 1);
        let spread = Spread { first, scale };
        let directory = self.bytes.len();
        let mut groups = self.groups.drain(..).peekable();
        // One more bucket gives the end of the last.
        for bucket in 0..=count {
            let offset = groups.peek().map_or(directory as u32, |(_, offset)| *offset);
            let mut filter = 0;
            while let Some((hash, _)) = groups.next_if(|(hash, _)| spread.bucket(*hash) == bucket) {
                filter |= filter_bits(hash);
            }
            self.bytes.extend_from_slice(&filter.to_le_bytes());
            self.bytes.extend_from_slice(&offset.to_le_bytes());
        }
        let region = memory.write(&self.bytes)?;
        self.bytes.clear();
        let entries_left = std::mem::take(&mut self.entries);
        Ok(Some(Page { region, spread, last_hash, directory, taken: Vec::new(), entries_left }))
    }
}
