//! The bytes of a table's keys, by slot.
//!
//! While all keys have one length, as rows of numbers and most ids do, a key's place follows from its
//! slot, and a new key takes the place of a removed one.

use std::ops::Range;

use crate::index::{CACHED_BYTES, as_slot};
use crate::{Slot, warm};

/// Less than this is not worth giving back.
const FEW_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Arena {
    bytes: Vec<u8>,
    /// Each slot's place in `bytes`. It is empty until two keys have differed in length, or most
    /// of many wide ones have gone.
    spans: Vec<Range<usize>>,
    dead_bytes: usize,
    pub slot_count: usize,
    /// The length of the longest key that it has ever held.
    pub widest: usize,
}

impl Arena {
    #[inline]
    fn span(&self, slot: Slot) -> Range<usize> {
        let slot = slot as usize;
        if self.spans.is_empty() {
            slot * self.widest..(slot + 1) * self.widest
        } else {
            self.spans[slot].clone()
        }
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> &[u8] {
        &self.bytes[self.span(slot)]
    }

    /// Whether `slot` holds `key`. Most keys are so short that a call of `memcmp` would be most of the cost.
    #[inline]
    pub fn holds(&self, slot: Slot, key: &[u8]) -> bool {
        fn ends<const N: usize>(bytes: &[u8]) -> [Option<&[u8; N]>; 2] {
            [bytes.first_chunk(), bytes.last_chunk()]
        }
        let own = self.get(slot);
        match key.len() {
            length if length != own.len() => false,
            8..=16 => ends::<8>(own) == ends::<8>(key),
            17..=32 => ends::<16>(own) == ends::<16>(key),
            _ => own == key,
        }
    }

    /// Stores `key` in the last of the `free` slots, or else in a new one.
    #[inline]
    pub fn claim(&mut self, free: &mut Vec<Slot>, key: &[u8]) -> Slot {
        if self.spans.is_empty() && key.len() != self.widest {
            self.note_spans(free);
        }
        self.widest = self.widest.max(key.len());
        let slot = free.pop().unwrap_or_else(|| self.new_slot());
        if !self.spans.is_empty() {
            self.spans[slot as usize] = self.bytes.len()..self.bytes.len() + key.len();
        }
        let span = self.span(slot);
        if span.start == self.bytes.len() {
            self.bytes.extend_from_slice(key);
        } else {
            self.bytes[span].copy_from_slice(key);
        }
        slot
    }

    fn new_slot(&mut self) -> Slot {
        if !self.spans.is_empty() {
            self.spans.push(0..0);
        }
        self.slot_count += 1;
        as_slot(self.slot_count - 1)
    }

    #[cold]
    fn note_spans(&mut self, free: &[Slot]) {
        self.spans = (0..self.slot_count as Slot).map(|slot| self.span(slot)).collect();
        free.iter().for_each(|&slot| self.clear_span(slot));
    }

    /// Brings the keys in `slots` into the cache.
    pub fn warm(&self, slots: impl Iterator<Item = Slot>) {
        if self.bytes.len() > CACHED_BYTES {
            let slots: Vec<Slot> = slots.collect();
            warm(&self.bytes, slots.iter().map(|&slot| self.span(slot).start), |&byte| byte.into());
        }
    }

    /// Lets go of the key in the last of the `free` slots.
    pub fn remove_last(&mut self, free: &[Slot]) {
        let span_bytes = self.slot_count * size_of::<Range<usize>>();
        if !self.spans.is_empty() {
            self.clear_span(*free.last().expect("a slot has been freed"));
        } else if free.len() * self.widest > self.bytes.len() / 2 + span_bytes + FEW_BYTES {
            // Only with spans can the keys that are left move together.
            self.note_spans(free);
        }
    }

    fn clear_span(&mut self, slot: Slot) {
        self.dead_bytes += std::mem::take(&mut self.spans[slot as usize]).len();
        if self.dead_bytes > self.bytes.len() / 2 + self.spans.len() {
            let mut bytes = Vec::with_capacity(self.bytes.len() - self.dead_bytes);
            for span in &mut self.spans {
                let start = bytes.len();
                bytes.extend_from_slice(&self.bytes[span.clone()]);
                *span = start..bytes.len();
            }
            (self.bytes, self.dead_bytes) = (bytes, 0);
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.spans[..])
    }
}
