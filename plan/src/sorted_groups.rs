//! Each group's rows in order, which can be read from any row in either direction. A
//! [ranking](crate::ranking) is quicker to change, but is read only from a group's ends.
//!
//! An *entry* is a group's slot and then a row as `arrow-row` bytes, so entries compare as their rows do.
//!
//! State: the distinct rows, which can go to disk. Work for one change: logarithmic.

use std::ops::{ControlFlow, Range};

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::RowConverter;
use viewmill_change::{ChangeBatch, Result, Slot, StateSize, decode_rows};
use viewmill_spill::{Entries, Memory, Sorted};

use crate::ranking::converter;

const SLOT_BYTES: usize = size_of::<Slot>();

pub struct SortedGroups {
    converter: RowConverter,
    entries: Sorted,
}

/// The group that an entry is in.
pub fn slot_of(entry: &[u8]) -> Slot {
    Slot::from_be_bytes(*entry.first_chunk().expect("an entry starts with its slot"))
}

impl SortedGroups {
    pub fn new(fields: &[(DataType, SortOptions)]) -> Result<Self> {
        Ok(Self { converter: converter(fields)?, entries: Sorted::default() })
    }

    /// Adds to `entries` each of `changes`, in the group at its place in `slots`.
    pub fn encode(&self, slots: &[Slot], changes: &ChangeBatch, entries: &mut Entries) {
        let rows = self.converter.convert_columns(changes.columns());
        let rows = rows.expect("the columns have their types");
        for ((slot, row), diff) in slots.iter().zip(&rows).zip(changes.diffs()) {
            entries.push_joined(&slot.to_be_bytes(), row.data(), *diff);
        }
    }

    /// The rows of some of `entries`, each with its group.
    pub fn decode(&self, entries: &Entries, wanted: Range<usize>) -> (Vec<Slot>, ChangeBatch) {
        let parser = self.converter.parser();
        let rows = wanted.clone().map(|at| parser.parse(&entries.get(at)[SLOT_BYTES..]));
        let columns = decode_rows(&self.converter, rows);
        let slots = wanted.clone().map(|at| slot_of(entries.get(at))).collect();
        (slots, ChangeBatch::new(columns, entries.counts()[wanted].to_vec()))
    }

    /// Adds sorted `changes`, and shows `note` each of them with its count before and after.
    pub fn update(&mut self, changes: &Entries, note: impl FnMut(&[u8], i64, i64)) {
        self.entries.update(changes, note);
    }

    /// Shows `visit` the entries of one group that are not before `start`, until it breaks.
    pub fn from(&self, start: &[u8], mut visit: impl FnMut(&[u8], i64) -> ControlFlow<()>) {
        let slot = slot_of(start);
        self.entries.from(start, |entry, count| {
            if slot_of(entry) == slot { visit(entry, count) } else { ControlFlow::Break(()) }
        });
    }

    /// Shows `visit` the entries of one group that are before `end`, the nearest first, until it breaks.
    pub fn before(&self, end: &[u8], mut visit: impl FnMut(&[u8], i64) -> ControlFlow<()>) {
        let slot = slot_of(end);
        self.entries.before(end, |entry, count| {
            if slot_of(entry) == slot { visit(entry, count) } else { ControlFlow::Break(()) }
        });
    }

    /// Gives `visit` all rows in order, in batches that have room for `beside` more bytes a row.
    pub fn dump(&self, beside: usize, mut visit: impl FnMut(Vec<Slot>, ChangeBatch)) {
        let mut entries = Entries::default();
        let mut flush = |entries: &mut Entries| {
            for piece in entries.pieces(beside) {
                let (slots, rows) = self.decode(entries, piece);
                visit(slots, rows);
            }
            entries.clear();
        };
        self.entries.from(&[], |entry, count| {
            entries.push(entry, count);
            if entries.is_full() {
                flush(&mut entries);
            }
            ControlFlow::Continue(())
        });
        flush(&mut entries);
    }

    /// Moves the rows to disk if they take at least `least` bytes, and says whether it did.
    pub fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        self.entries.spill(memory, least)
    }

    pub fn size(&self) -> StateSize {
        self.entries.size()
    }
}
