//! The sorted heads of all groups, as blocks of one pool, so that a small group costs no allocation.
//! A head holds each entry once, with its true count. A group gets a tail when its head overflows.

use std::ops::RangeInclusive;

use viewmill_change::{Result, Slot, StateSize, warm};
use viewmill_spill::Memory;

use super::Cut;
use super::cold::RunWriter;
use super::entry::Entry;
use super::tail::Tail;

const MIN_HEAD_ENTRIES: usize = 16;
pub(super) const MAX_HEAD_ENTRIES: usize = 64;
const NO_TAIL: u32 = u32::MAX;

pub(super) struct Heads<E> {
    groups: Vec<Group>,
    pool: Vec<(E, i64)>,
    /// The starts of unused blocks, by the logarithm of their size.
    free_blocks: [Vec<u32>; MAX_HEAD_ENTRIES.ilog2() as usize + 1],
    tails: Vec<Tail<E>>,
    free_tails: Vec<u32>,
    /// The most entries in a head.
    capacity: usize,
    /// Entries past this many in a group can be forgotten.
    kept: usize,
}

#[derive(Clone, Copy)]
struct Group {
    start: u32,
    tail: u32,
    len: u8,
    /// The size of the block: zero or a power of two.
    room: u8,
}

impl Group {
    fn head(&self) -> std::ops::Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.len)
    }
}

impl<E: Entry> Heads<E> {
    pub fn new(limit: usize, kept: usize) -> Self {
        // Room beyond the limit lets a few retractions pass before a refill.
        let wanted = (limit.min(MAX_HEAD_ENTRIES) * 3 / 2).next_power_of_two();
        let capacity = match kept {
            ..=MAX_HEAD_ENTRIES => kept,
            _ => wanted.clamp(MIN_HEAD_ENTRIES, MAX_HEAD_ENTRIES),
        };
        Self {
            groups: Vec::new(),
            pool: Vec::new(),
            free_blocks: Default::default(),
            tails: Vec::new(),
            free_tails: Vec::new(),
            capacity,
            kept,
        }
    }

    pub fn grow(&mut self, slot_count: usize) {
        self.groups.resize(slot_count, Group { start: 0, tail: NO_TAIL, len: 0, room: 0 });
    }

    /// Brings both ends and the middle of each head into the cache.
    pub fn warm(&self, slots: &[Slot]) {
        let heads = || slots.iter().map(|&slot| self.groups[slot as usize].head());
        let count = |(_, count): &(E, i64)| *count as u64;
        warm(&self.pool, heads().map(|head| head.start), count);
        warm(&self.pool, heads().map(|head| head.start.midpoint(head.end)), count);
        warm(&self.pool, heads().map(|head| head.end.saturating_sub(1)), count);
    }

    /// Whether the group has all the entries that it keeps, and `entry` comes after them.
    #[inline]
    pub fn rules_out(&self, slot: Slot, entry: &E) -> bool {
        let head = &self.pool[self.groups[slot as usize].head()];
        head.len() == self.kept && head.last().is_some_and(|(last, _)| entry > last)
    }

    #[inline]
    pub fn change(&mut self, slot: Slot, entry: E, diff: i64) {
        let slot = slot as usize;
        let group = self.groups[slot];
        let head = &mut self.pool[group.head()];
        let full = head.len() == self.capacity;
        if head.last().is_none_or(|last| entry > last.0) {
            return match full || group.tail != NO_TAIL {
                true if self.kept <= self.capacity => {}
                true => self.spill(slot, entry, diff),
                false => self.insert(slot, usize::from(group.len), entry, diff),
            };
        }
        match head.binary_search_by(|held| held.0.cmp(&entry)) {
            Ok(at) if head[at].1 != -diff => head[at].1 += diff,
            Ok(at) => {
                head[at] = Default::default();
                head[at..].rotate_left(1);
                self.groups[slot].len -= 1;
                if group.len == 1 {
                    self.move_block(slot, 0);
                }
            }
            Err(at) if full => {
                head[at..].rotate_right(1);
                let (last, count) = std::mem::replace(&mut head[at], (entry, diff));
                self.spill(slot, last, count);
            }
            Err(at) => self.insert(slot, at, entry, diff),
        }
    }

    fn insert(&mut self, slot: usize, at: usize, entry: E, count: i64) {
        if self.groups[slot].len == self.groups[slot].room {
            self.move_block(slot, (self.groups[slot].room * 2).max(1));
        }
        self.groups[slot].len += 1;
        let after = &mut self.pool[self.groups[slot].head()][at..];
        after.rotate_right(1);
        after[0] = (entry, count);
    }

    /// Moves a head to a block of `room` entries, and frees its old one.
    fn move_block(&mut self, slot: usize, room: u8) {
        let old = self.groups[slot];
        let start = match room {
            0 => 0,
            _ => self.free_blocks[room.ilog2() as usize].pop().unwrap_or_else(|| {
                let start = self.pool.len();
                self.pool.resize_with(start + usize::from(room), Default::default);
                u32::try_from(start).expect("a worker holds under 2^32 entries in heads")
            }),
        };
        for (from, to) in old.head().zip(start as usize..) {
            self.pool.swap(from, to);
        }
        if old.room > 0 {
            self.free_blocks[old.room.ilog2() as usize].push(old.start);
        }
        self.groups[slot] = Group { start, room, ..old };
    }

    #[inline]
    fn spill(&mut self, slot: usize, entry: E, diff: i64) {
        if self.kept <= self.capacity {
            return;
        }
        if self.groups[slot].tail == NO_TAIL {
            self.groups[slot].tail = self.free_tails.pop().unwrap_or_else(|| {
                self.tails.push(Tail::default());
                self.tails.len() as u32 - 1
            });
        }
        self.tails[self.groups[slot].tail as usize].push((entry, diff), self.kept);
    }

    /// Moves entries from the tail until the head is full or the tail is gone.
    fn refill(&mut self, slot: usize) {
        let tail = self.groups[slot].tail;
        while usize::from(self.groups[slot].len) < self.capacity {
            let Some((entry, count)) = self.tails[tail as usize].pop(self.kept) else {
                self.tails[tail as usize] = Tail::default();
                self.free_tails.push(tail);
                self.groups[slot].tail = NO_TAIL;
                return;
            };
            self.insert(slot, usize::from(self.groups[slot].len), entry, count);
        }
    }

    /// Shows `visit` the group's entries in order, up to `cut`.
    #[inline]
    pub fn read(&mut self, slot: Slot, cut: Cut, mut visit: impl FnMut(&E, i64)) {
        let slot = slot as usize;
        let group = self.groups[slot];
        if group.tail != NO_TAIL && usize::from(group.len) < cut.limit {
            self.refill(slot);
        }
        let (group, mut wanted) = (self.groups[slot], cut.limit);
        for (entry, count) in &self.pool[group.head()] {
            if wanted == 0 {
                return;
            }
            visit(entry, *count);
            wanted = wanted.saturating_sub(cut.weight(*count));
        }
        match self.tails.get_mut(group.tail as usize).filter(|_| wanted > 0) {
            Some(tail) if cut.limit == usize::MAX => tail.each(visit),
            Some(tail) => tail.read(self.kept, |entry, count| {
                visit(entry, count);
                wanted = wanted.saturating_sub(cut.weight(count));
                wanted > 0
            }),
            None => {}
        }
    }

    /// The group's entries in order, but for the first `skipped`, which cost nothing to pass over.
    pub fn after(&mut self, slot: Slot, skipped: usize) -> impl Iterator<Item = &(E, i64)> {
        let group = self.groups[slot as usize];
        let tail = self.tails.get_mut(group.tail as usize).into_iter().flat_map(|tail| tail.all());
        self.pool[group.head()].iter().chain(tail).take(self.kept).skip(skipped)
    }

    /// The group's entries whose first word is among `words`, as they lie in memory.
    pub fn within(
        &mut self,
        slot: Slot,
        words: RangeInclusive<u64>,
    ) -> impl Iterator<Item = &(E, i64)> {
        let group = self.groups[slot as usize];
        let tail = self.tails.get_mut(group.tail as usize).into_iter().flat_map(Tail::stretches);
        [&self.pool[group.head()]].into_iter().chain(tail).flat_map(move |sorted| {
            let start = sorted.partition_point(|(entry, _)| entry.words()[0] < *words.start());
            let end = sorted.partition_point(|(entry, _)| entry.words()[0] <= *words.end());
            &sorted[start..end]
        })
    }

    #[inline]
    pub fn last(&mut self, slot: Slot) -> Option<&(E, i64)> {
        let group = self.groups[slot as usize];
        let in_tail = self.tails.get_mut(group.tail as usize).and_then(Tail::last);
        in_tail.or_else(|| self.pool[group.head()].last())
    }

    /// At least as many as the group has entries.
    #[inline]
    pub fn len(&self, slot: Slot) -> usize {
        let group = self.groups[slot as usize];
        usize::from(group.len) + self.tails.get(group.tail as usize).map_or(0, Tail::len)
    }

    pub fn is_empty(&mut self, slot: Slot) -> bool {
        let slot = slot as usize;
        if self.groups[slot].len == 0 && self.groups[slot].tail != NO_TAIL {
            self.refill(slot);
        }
        self.groups[slot].len == 0
    }

    /// Shows `visit` all the entries of each group, as [`Tail::dump`] does.
    pub fn dump(&self, mut visit: impl FnMut(Slot, &E, i64)) {
        for (group, slot) in self.groups.iter().zip(0..) {
            self.pool[group.head()].iter().for_each(|(entry, count)| visit(slot, entry, *count));
            if let Some(tail) = self.tails.get(group.tail as usize) {
                tail.dump(|entry, count| visit(slot, entry, count));
            }
        }
    }

    /// Moves the tails to disk if they take at least `least` bytes, and says whether it did.
    /// Those that are cut short at `kept` stay.
    pub fn move_tails(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        if self.kept < usize::MAX || self.tails.iter().map(Tail::hot_bytes).sum::<usize>() < least {
            return Ok(false);
        }
        let mut writer = RunWriter::new(memory);
        for number in 0..=self.tails.len() {
            match self.tails.get_mut(number) {
                Some(tail) => tail.spill(number, &mut writer)?,
                None => writer.finish()?,
            }
            for ((number, kept), run) in writer.written.drain(..) {
                self.tails[number].settle(kept, run);
            }
        }
        Ok(true)
    }

    pub fn size(&self) -> StateSize {
        let rows = self.groups.iter().map(|group| usize::from(group.len)).sum();
        let bytes = size_of_val(&self.groups[..])
            + size_of_val(&self.pool[..])
            + size_of_val(&self.tails[..])
            + self.pool.iter().map(|(entry, _)| entry.heap_bytes()).sum::<usize>();
        self.tails.iter().fold(StateSize::in_memory(rows, bytes), |size, tail| size + tail.size())
    }
}
