//! Counted byte strings in order, which can be read in either direction from any place.
//!
//! They lie in small blocks under a tree. Within a block each is stored without the bytes that it
//! shares with the one before, so sorted rows take less room than their columns. A change rewrites
//! one block. The blocks can go to disk, where they are read in place.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use integer_encoding::VarInt;
use viewmill_change::{Result, StateSize};

use crate::{Entries, Memory, REGION_BYTES, Region};

/// A block that is written from many entries is ended at this size. It is split at twice that.
const BLOCK_BYTES: usize = 512;
/// About what the tree and the allocator take for each block.
const BLOCK_OVERHEAD_BYTES: usize = 80;

#[derive(Default)]
pub struct Sorted {
    /// Each block has the entries from its key up to the next block's.
    blocks: BTreeMap<Box<[u8]>, Block>,
    len: usize,
    hot_bytes: usize,
    cold_bytes: usize,
    key_bytes: usize,
    /// What has gone to disk since all blocks were last written together.
    written_bytes: usize,
}

enum Block {
    Hot(Box<[u8]>),
    Cold(Arc<Region>, Range<u32>),
}

impl Block {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Hot(bytes) => bytes,
            Self::Cold(region, part) => &region.bytes()[part.start as usize..part.end as usize],
        }
    }

    /// For each entry: how many bytes it shares with the last, its other bytes, and its count.
    fn parts(&self) -> impl Iterator<Item = (usize, &[u8], i64)> {
        let mut unread = self.bytes();
        std::iter::from_fn(move || {
            let shared = take_number(&mut unread)?;
            let length = take_number(&mut unread)?;
            let rest = unread.split_off(..length)?;
            Some((shared, rest, take_number(&mut unread)?))
        })
    }

    fn read_into(&self, entries: &mut Entries) {
        self.parts().for_each(|(shared, rest, count)| entries.push_sharing(shared, rest, count));
    }
}

fn take_number<T: VarInt>(bytes: &mut &[u8]) -> Option<T> {
    let (number, length) = T::decode_var(bytes)?;
    *bytes = &bytes[length..];
    Some(number)
}

fn put_number(number: impl VarInt, bytes: &mut Vec<u8>) {
    let mut buffer = [0; 10];
    let length = number.encode_var(&mut buffer);
    bytes.extend_from_slice(&buffer[..length]);
}

fn shared_bytes(one: &[u8], other: &[u8]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

fn put_entry(last: &[u8], entry: &[u8], count: i64, bytes: &mut Vec<u8>) {
    let shared = shared_bytes(last, entry);
    put_number(shared, bytes);
    put_number(entry.len() - shared, bytes);
    bytes.extend_from_slice(&entry[shared..]);
    put_number(count, bytes);
}

impl Sorted {
    /// Adds `changes`, which must be [sorted](Entries::sorted). It shows `note` each of them, with
    /// its count before and after.
    pub fn update(&mut self, changes: &Entries, mut note: impl FnMut(&[u8], i64, i64)) {
        let (mut stored, mut merged) = (Entries::default(), Entries::default());
        let mut changes = changes.iter().peekable();
        while let Some(&(first, _)) = changes.peek() {
            stored.clear();
            merged.clear();
            let key = self.take_blocks_at(first, &mut stored);
            let end = self.key_after(&key);
            let is_within = |entry: &[u8]| end.is_none_or(|end| entry < end);
            let mut old = stored.iter().peekable();
            while let Some((entry, diff)) = changes.next_if(|(entry, _)| is_within(entry)) {
                while let Some((earlier, count)) = old.next_if(|(other, _)| *other < entry) {
                    merged.push(earlier, count);
                }
                let before =
                    old.next_if(|(other, _)| *other == entry).map_or(0, |(_, count)| count);
                let after = before.wrapping_add(diff);
                note(entry, before, after);
                if after != 0 {
                    merged.push(entry, after);
                }
            }
            old.for_each(|(later, count)| merged.push(later, count));
            self.len = self.len + merged.len() - stored.len();
            self.put_blocks(key, &merged);
        }
    }

    fn key_at(&self, entry: &[u8]) -> Option<&[u8]> {
        let mut earlier = self.blocks.range::<[u8], _>((Unbounded, Included(entry)));
        earlier.next_back().map(|(key, _)| &**key)
    }

    fn key_after(&self, key: &[u8]) -> Option<&[u8]> {
        self.blocks.range::<[u8], _>((Excluded(key), Unbounded)).next().map(|(key, _)| &**key)
    }

    /// Takes out the block that `entry` belongs in, with the next one if it has become small. It
    /// returns the key from which they held entries.
    fn take_blocks_at(&mut self, entry: &[u8], entries: &mut Entries) -> Box<[u8]> {
        let key: Box<[u8]> = self.key_at(entry).unwrap_or_default().into();
        if self.take_block(&key, entries) < BLOCK_BYTES / 4
            && let Some(next) = self.key_after(&key).map(Box::<[u8]>::from)
        {
            self.take_block(&next, entries);
        }
        key
    }

    /// Returns its bytes.
    fn take_block(&mut self, key: &[u8], entries: &mut Entries) -> usize {
        let Some(block) = self.blocks.remove(key) else { return 0 };
        block.read_into(entries);
        let bytes = block.bytes().len();
        self.key_bytes -= key.len();
        match block {
            Block::Hot(_) => self.hot_bytes -= bytes,
            Block::Cold(..) => self.cold_bytes -= bytes,
        }
        bytes
    }

    fn put_blocks(&mut self, mut key: Box<[u8]>, entries: &Entries) {
        let mut bytes = Vec::with_capacity(3 * BLOCK_BYTES);
        let mut first = 0;
        while first < entries.len() {
            // Where the block ends if the entries that are left do not all go in it.
            let mut cut = None;
            bytes.clear();
            for at in first..entries.len() {
                let last = if at == first { &[] } else { entries.get(at - 1) };
                put_entry(last, entries.get(at), entries.counts()[at], &mut bytes);
                if bytes.len() >= BLOCK_BYTES {
                    cut.get_or_insert((at + 1, bytes.len()));
                }
                if bytes.len() > 2 * BLOCK_BYTES {
                    break;
                }
            }
            let whole = (entries.len(), bytes.len());
            let (end, length) = cut.filter(|_| bytes.len() > 2 * BLOCK_BYTES).unwrap_or(whole);
            let mut next_key = Box::default();
            if end < entries.len() {
                let next = entries.get(end);
                next_key = next[..=shared_bytes(entries.get(end - 1), next)].into();
            }
            self.hot_bytes += length;
            self.key_bytes += key.len();
            self.blocks
                .insert(std::mem::replace(&mut key, next_key), Block::Hot(bytes[..length].into()));
            first = end;
        }
    }

    /// Shows `visit` the entries that are not before `start`, in order, until it breaks.
    pub fn from(&self, start: &[u8], mut visit: impl FnMut(&[u8], i64) -> ControlFlow<()>) {
        let first = self.key_at(start).unwrap_or_default();
        let mut entry = Vec::new();
        let mut has_begun = false;
        for (_, block) in self.blocks.range::<[u8], _>((Included(first), Unbounded)) {
            for (shared, rest, count) in block.parts() {
                entry.truncate(shared);
                entry.extend_from_slice(rest);
                has_begun = has_begun || entry[..] >= *start;
                if has_begun && visit(&entry, count).is_break() {
                    return;
                }
            }
        }
    }

    /// Shows `visit` the entries that are before `end`, the nearest first, until it breaks.
    pub fn before(&self, end: &[u8], mut visit: impl FnMut(&[u8], i64) -> ControlFlow<()>) {
        let mut entries = Entries::default();
        for (_, block) in self.blocks.range::<[u8], _>((Unbounded, Excluded(end))).rev() {
            entries.clear();
            block.read_into(&mut entries);
            let mut earlier = entries.iter().rev().skip_while(|(entry, _)| *entry >= end);
            if earlier.try_for_each(|(entry, count)| visit(entry, count)).is_break() {
                return;
            }
        }
    }

    /// Moves the blocks to disk if they take at least `least` bytes, and says whether it did.
    pub fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        if self.hot_bytes < least.max(1) {
            return Ok(false);
        }
        // A region lasts while one of its blocks does. Once most of them have been rewritten, all move.
        let moves_all = self.written_bytes > 3 * self.cold_bytes;
        if moves_all {
            self.written_bytes = 0;
        }
        let is_moved = |block: &&mut Block| moves_all || matches!(block, Block::Hot(_));
        let mut moved = self.blocks.values_mut().filter(is_moved).peekable();
        while moved.peek().is_some() {
            let (mut bytes, mut blocks) = (Vec::new(), Vec::new());
            while let Some(block) = moved.next_if(|_| bytes.len() < REGION_BYTES) {
                let start = bytes.len() as u32;
                bytes.extend_from_slice(block.bytes());
                blocks.push((block, start..bytes.len() as u32));
            }
            let region = memory.write(&bytes)?;
            self.written_bytes += bytes.len();
            for (block, part) in blocks {
                if let Block::Hot(_) = block {
                    self.hot_bytes -= part.len();
                    self.cold_bytes += part.len();
                }
                *block = Block::Cold(region.clone(), part);
            }
        }
        Ok(true)
    }

    pub fn size(&self) -> StateSize {
        let bytes = self.hot_bytes + self.key_bytes + self.blocks.len() * BLOCK_OVERHEAD_BYTES;
        StateSize { rows: self.len, bytes, disk_bytes: self.cold_bytes }
    }
}
