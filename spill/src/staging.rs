//! Sorts the entries that are to become one shard's runs, in little memory. They wait on disk until
//! there are enough for a run, or until all have come.

use std::sync::Arc;

use viewmill_change::Result;

use crate::files::Region;
use crate::memory::Memory;
use crate::page::{put_bytes, put_number, take_array, take_bytes, take_number};
use crate::run::{Entry, Run};

/// The most that is sorted at once.
const MAX_SORTED_BYTES: usize = 4 << 20;

/// What each shard keeps in memory. All of a writer's together take a small part of the limit.
fn buffer_bytes(memory: &Memory) -> usize {
    const MOST: u64 = 64 << 10;
    const LEAST: u64 = 8 << 10;
    const PART: u64 = 16384;
    memory.limit().map_or(MOST, |limit| (limit / PART).clamp(LEAST, MOST)) as usize
}

#[derive(Default)]
pub(crate) struct Staging {
    buffer: Vec<u8>,
    waiting: Vec<Arc<Region>>,
    waiting_bytes: usize,
    runs: Vec<Run>,
    hashes: Vec<u32>,
}

impl Staging {
    #[inline]
    pub fn add(&mut self, entry: Entry, memory: &Memory) -> Result<()> {
        /// The most that a hash, two lengths and a count take.
        const FRAME_BYTES: usize = 34;
        let room = buffer_bytes(memory);
        if self.buffer.len() + entry.key.len() + entry.rest.len() + FRAME_BYTES > room {
            self.empty_buffer(memory)?;
        }
        self.buffer.extend_from_slice(&entry.hash.to_le_bytes());
        put_bytes(entry.key, &mut self.buffer);
        put_bytes(entry.rest, &mut self.buffer);
        put_number(entry.count, &mut self.buffer);
        // Only a very wide row passes that.
        if self.buffer.len() > room {
            self.empty_buffer(memory)?;
            self.buffer = Vec::new();
        }
        Ok(())
    }

    fn empty_buffer(&mut self, memory: &Memory) -> Result<()> {
        if self.waiting_bytes + self.buffer.len() >= MAX_SORTED_BYTES {
            self.sort(memory)?;
        } else if !self.buffer.is_empty() {
            self.waiting.push(memory.write(&self.buffer)?);
            self.waiting_bytes += self.buffer.len();
        }
        self.buffer.clear();
        Ok(())
    }

    fn sort(&mut self, memory: &Memory) -> Result<()> {
        let mut entries = Vec::new();
        for mut input in self.waiting.iter().map(|region| region.bytes()).chain([&self.buffer[..]])
        {
            while !input.is_empty() {
                entries.push(Entry {
                    hash: u32::from_le_bytes(take_array(&mut input)),
                    key: take_bytes(&mut input),
                    rest: take_bytes(&mut input),
                    count: take_number(&mut input),
                });
            }
        }
        // Hashes nearly always decide, and are quicker to sort by themselves.
        let mut order =
            Vec::from_iter(entries.iter().zip(0..).map(|(it, at)| u64::from(it.hash) << 32 | at));
        order.sort_unstable();
        let entry = |place: &u64| entries[*place as u32 as usize];
        for ties in order.chunk_by_mut(|one, other| one >> 32 == other >> 32) {
            ties.sort_unstable_by_key(entry);
            self.hashes.push((ties[0] >> 32) as u32);
        }
        let run = Run::write(memory, order.iter().map(entry))?;
        self.runs.extend((!run.pages.is_empty()).then_some(run));
        self.waiting.clear();
        self.waiting_bytes = 0;
        Ok(())
    }

    /// The runs, and the hashes of their keys.
    pub fn finish(mut self, memory: &Memory) -> Result<(Vec<Run>, Vec<u32>)> {
        self.sort(memory).map(|()| (self.runs, self.hashes))
    }
}
