//! [`Heads`] whatever the size of its entries, a batch at a time.

use std::sync::Arc;

use arrow::array::UInt32Array;
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::DataType;
use arrow::row::Rows;
use viewmill_change::{BATCH_BYTES, BATCH_ROWS, KeyTable, Result, Slot, StateSize};
use viewmill_spill::Memory;

use super::entry::{Entry, Long};
use super::heads::{Heads, MAX_HEAD_ENTRIES};
use super::words::SIGN;
use super::{Cut, Span};

pub(super) const MAX_WORDS: usize = 5;

/// The form and size of a row. Rows of differing lengths have the greatest number of bytes.
#[derive(Clone, Copy)]
pub(super) enum Width {
    Words(usize),
    Bytes(usize),
}

pub(super) enum Packed<'a> {
    /// Each word of all rows.
    Words(&'a [Vec<u64>]),
    Bytes(&'a Rows),
}

/// Entries as they are read, before they are decoded together.
#[derive(Default)]
pub(super) struct Found {
    pub words: Vec<u64>,
    pub bytes: Vec<u8>,
    /// Each entry's end in `bytes`.
    pub ends: Vec<usize>,
    pub counts: Vec<i64>,
    /// Where each group's entries start, and where the last one's end.
    pub offsets: Vec<i64>,
}

impl Found {
    fn new(groups: usize) -> Self {
        let mut offsets = Vec::with_capacity(groups + 1);
        offsets.push(0);
        Self { counts: Vec::with_capacity(groups), offsets, ..Self::default() }
    }

    fn reserve<E: Entry>(&mut self, width: Width, entries: usize) {
        self.counts.reserve(entries);
        match width {
            Width::Words(_) => self.words.reserve(entries * E::default().words().len()),
            Width::Bytes(_) => self.ends.reserve(entries),
        }
    }

    #[inline]
    fn add(&mut self, width: Width, entry: &impl Entry, count: i64) {
        match width {
            Width::Words(_) => self.words.extend_from_slice(entry.words()),
            Width::Bytes(bytes) => {
                entry.unpack(bytes, &mut self.bytes);
                self.ends.push(self.bytes.len());
            }
        }
        self.counts.push(count);
    }

    /// The words of each entry.
    pub fn entries(&self) -> std::slice::ChunksExact<'_, u64> {
        self.words.chunks_exact(self.words.len().checked_div(self.counts.len()).unwrap_or(1))
    }

    fn end_group(&mut self) {
        self.offsets.push(self.counts.len() as i64);
    }
}

pub(super) trait Groups: Send + Sync {
    fn grow(&mut self, slot_count: usize);
    fn update(&mut self, slots: &[Slot], rows: Packed, diffs: &[i64]);
    /// Whether each group could keep a row whose bytes start with those in its place in `starts`.
    fn may_keep(&self, slots: &[Slot], starts: &Rows) -> BooleanBuffer;
    fn first(&mut self, slots: &[Slot], cut: Cut) -> Found;
    fn last(&mut self, slots: &[Slot]) -> Found;
    /// One batch of a group's entries, from the one after `skipped`.
    fn page(&mut self, slot: Slot, skipped: usize, beside: usize) -> Found;
    /// At most `room` entries of the `spans`, with a group for each span that it gets to.
    fn within(&mut self, spans: &mut [Span], room: usize) -> Found;
    /// How many of `slots`, from the first, have no more than `entries` together.
    fn fitting(&self, slots: &[Slot], entries: usize) -> usize;
    fn bytes(&mut self, slots: &[Slot], cut: Cut, beside: &dyn Fn(Slot) -> usize) -> Vec<usize>;
    /// The bytes of an entry, apart from those on the heap.
    fn entry_bytes(&self) -> usize;
    fn is_empty(&mut self, slot: Slot) -> bool;
    /// Gives `visit` all the entries, a batch at a time, with the slots of their groups.
    fn dump(&self, visit: &mut dyn FnMut(&[Slot], Found));
    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool>;
    fn size(&self) -> StateSize;
}

pub(super) fn groups(width: Width, limit: usize, kept: usize) -> Box<dyn Groups> {
    let words = match width {
        Width::Words(words) => words,
        Width::Bytes(bytes) => bytes.div_ceil(8),
    };
    match words {
        0..=1 => Box::new((Heads::<[u64; 1]>::new(limit, kept), width)),
        2 => Box::new((Heads::<[u64; 2]>::new(limit, kept), width)),
        3 => Box::new((Heads::<[u64; 3]>::new(limit, kept), width)),
        4 => Box::new((Heads::<[u64; 4]>::new(limit, kept), width)),
        MAX_WORDS => Box::new((Heads::<[u64; MAX_WORDS]>::new(limit, kept), width)),
        _ => Box::new((Heads::<Long>::new(limit, kept), width)),
    }
}

/// Whether each row of a batch could be among the first `kept` that the batch has for its group, given
/// how their bytes start.
pub(super) fn lead_their_batch(slots: &[Slot], starts: &Rows, kept: usize) -> BooleanBuffer {
    let mut numbers = KeyTable::new(&[DataType::UInt32]).expect("it is a key's type");
    let groups = numbers.insert(&[Arc::new(UInt32Array::from(slots.to_vec()))], slots.len());
    let mut heads = Heads::<[u64; 2]>::new(kept, kept);
    heads.grow(numbers.len());
    let start = |row: usize| Entry::pack(&starts.row(row).data()[..starts.row_len(row).min(16)]);
    (0..slots.len()).for_each(|row| heads.change(groups[row], start(row), 1));
    BooleanBuffer::collect_bool(slots.len(), |row| !heads.rules_out(groups[row], &start(row)))
}

impl<E: Entry> Groups for (Heads<E>, Width) {
    fn grow(&mut self, slot_count: usize) {
        self.0.grow(slot_count);
    }

    fn update(&mut self, slots: &[Slot], rows: Packed, diffs: &[i64]) {
        self.0.warm(slots);
        for (row, (&slot, &diff)) in slots.iter().zip(diffs).enumerate() {
            let entry = match rows {
                Packed::Words(leaves) => {
                    E::from_words(|at| leaves.get(at).map_or(0, |leaf| leaf[row]))
                }
                Packed::Bytes(rows) => E::pack(rows.row(row).data()),
            };
            self.0.change(slot, entry, diff);
        }
    }

    fn may_keep(&self, slots: &[Slot], starts: &Rows) -> BooleanBuffer {
        self.0.warm(slots);
        BooleanBuffer::collect_bool(slots.len(), |row| {
            !self.0.rules_out(slots[row], &E::pack(starts.row(row).data()))
        })
    }

    fn first(&mut self, slots: &[Slot], cut: Cut) -> Found {
        let ((heads, width), mut found) = (self, Found::new(slots.len()));
        heads.warm(slots);
        // A tail may hold far more entries than are left once they have been added up.
        let lengths =
            slots.iter().map(|&slot| heads.len(slot).min(cut.limit).min(MAX_HEAD_ENTRIES));
        found.reserve::<E>(*width, lengths.sum());
        for &slot in slots {
            heads.read(slot, cut, |entry, count| found.add(*width, entry, count));
            found.end_group();
        }
        found
    }

    fn last(&mut self, slots: &[Slot]) -> Found {
        let ((heads, width), mut found) = (self, Found::new(slots.len()));
        for &slot in slots {
            heads
                .last(slot)
                .into_iter()
                .for_each(|(entry, count)| found.add(*width, entry, *count));
            found.end_group();
        }
        found
    }

    fn page(&mut self, slot: Slot, skipped: usize, beside: usize) -> Found {
        let (heads, width) = self;
        let mut found = Found::new(1);
        let mut bytes = 0;
        for (entry, count) in heads.after(slot, skipped).take(BATCH_ROWS) {
            bytes += size_of::<E>() + entry.heap_bytes() + beside;
            if bytes > BATCH_BYTES && !found.counts.is_empty() {
                break;
            }
            found.add(*width, entry, *count);
        }
        found.end_group();
        found
    }

    fn within(&mut self, spans: &mut [Span], room: usize) -> Found {
        let (heads, width) = self;
        // As bytes, a value follows one that marks it as known.
        let first_word = |value: i64| match width {
            Width::Words(_) => value as u64 ^ SIGN,
            Width::Bytes(_) => 1 << 56 | (value as u64 ^ SIGN) >> 8,
        };
        let mut found = Found::new(0);
        for span in spans {
            let words = first_word(*span.values.start())..=first_word(*span.values.end());
            let (read, before) = (span.read.unwrap_or(usize::MAX), found.counts.len());
            for (entry, count) in heads.within(span.slot, words).skip(read).take(room - before) {
                found.add(*width, entry, *count);
            }
            found.end_group();
            if found.counts.len() == room {
                span.read = Some(read + room - before);
                break;
            }
            span.read = None;
        }
        found
    }

    fn fitting(&self, slots: &[Slot], entries: usize) -> usize {
        let mut total = 0;
        let overflows = |&slot: &Slot| {
            total += self.0.len(slot);
            total > entries
        };
        slots.iter().position(overflows).unwrap_or(slots.len())
    }

    fn bytes(&mut self, slots: &[Slot], cut: Cut, beside: &dyn Fn(Slot) -> usize) -> Vec<usize> {
        self.0.warm(slots);
        let mut sizes = Vec::with_capacity(slots.len());
        for &slot in slots {
            let row_bytes = size_of::<E>() + beside(slot);
            let mut wanted = cut.limit;
            let mut total = 0usize;
            self.0.read(slot, cut, |entry, count| {
                let copies = cut.weight(count).min(wanted);
                wanted -= copies;
                total = total.saturating_add(copies.saturating_mul(row_bytes + entry.heap_bytes()));
            });
            sizes.push(total);
        }
        sizes
    }

    fn entry_bytes(&self) -> usize {
        size_of::<E>()
    }

    fn is_empty(&mut self, slot: Slot) -> bool {
        self.0.is_empty(slot)
    }

    fn dump(&self, visit: &mut dyn FnMut(&[Slot], Found)) {
        let mut give = |slots: &mut Vec<Slot>, found: &mut Found| {
            found.end_group();
            visit(&std::mem::take(slots), std::mem::replace(found, Found::new(0)));
        };
        let mut slots = Vec::new();
        let mut found = Found::new(0);
        self.0.dump(|slot, entry, count| {
            if found.counts.len() == BATCH_ROWS || found.bytes.len() >= BATCH_BYTES {
                give(&mut slots, &mut found);
            }
            if slots.last() != Some(&slot) {
                if !slots.is_empty() {
                    found.end_group();
                }
                slots.push(slot);
            }
            found.add(self.1, entry, count);
        });
        if !slots.is_empty() {
            give(&mut slots, &mut found);
        }
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        self.0.move_tails(memory, least)
    }

    fn size(&self) -> StateSize {
        self.0.size()
    }
}
