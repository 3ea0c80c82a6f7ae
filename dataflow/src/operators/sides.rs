//! The two sides of a join, each of which is its own [rows by key](super::side) or an
//! [index](super::index), and the reading of one's rows for the keys of a batch.

use std::rc::Rc;

use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, KeyTable, Result, Slot, StateSize};
use viewmill_plan::Joining;
use viewmill_spill::{Matches, Memory};

use super::band::{Banding, Sweep};
use super::index::{IndexReader, Search, adapted};
use super::side::{Cursor, Side, drop_idle_keys, forget_emptied, with_known_keys};
use super::{Map, Visit};

pub(super) struct Sides {
    band: Option<Banding>,
    keys: KeyTable,
    own: [Side; 2],
    /// A side that has one of these is empty above.
    readers: [Option<IndexReader>; 2],
}

/// Where the reading of one side's rows for a batch has got to.
pub(super) struct Reading {
    side: usize,
    widest_row: usize,
    /// The places that have yet to be read, from the last.
    sources: Vec<Source>,
}

/// Somewhere that a side has rows, with those of the batch that look there.
enum Source {
    Cold(ChangeBatch, Matches),
    Hot(ChangeBatch, Cursor),
    Banded(ChangeBatch, Sweep),
    Indexed(Search, Option<Rc<Map>>),
}

impl Reading {
    pub fn is_over(&self) -> bool {
        self.sources.is_empty()
    }
}

impl Sides {
    pub fn new(joining: &Joining, types: [&[DataType]; 2]) -> Result<Self> {
        let key_count = joining.null_safe.len();
        let band = joining.band.as_ref().map(|band| Banding::new(band, types, key_count));
        let band = band.transpose()?;
        let side = |side: usize| match &band {
            Some(band) => Side::new(&band.types(side, types[side]), key_count),
            None => Side::new(types[side], key_count),
        };
        let (keys, own) = (KeyTable::new(&types[0][..key_count])?, [side(0)?, side(1)?]);
        Ok(Self { band, keys, own, readers: [None, None] })
    }

    pub fn key_types(&self) -> &[DataType] {
        self.keys.types()
    }

    pub fn is_indexed(&self, side: usize) -> bool {
        self.readers[side].is_some()
    }

    /// The sum of the counts of a side's rows, or of its whole index's.
    pub fn total(&self, side: usize) -> i64 {
        self.readers[side].as_ref().map_or(self.own[side].total, IndexReader::total)
    }

    /// Whether the keys of `side` tend to have several rows.
    pub fn repeats_keys(&self, side: usize) -> bool {
        let keys = self.readers[side].as_ref().map_or(self.keys.len(), IndexReader::key_count);
        self.total(side) > keys as i64
    }

    /// The rows of `batch` as their side stores them.
    pub fn prepared(&mut self, side: usize, batch: ChangeBatch) -> Result<ChangeBatch> {
        match &mut self.band {
            Some(band) => band.with_words(side, &batch),
            None => Ok(batch),
        }
    }

    /// Adds a prepared batch to its side. If that is no index, it returns each row's key.
    pub fn store(&mut self, side: usize, batch: &ChangeBatch) -> Option<Vec<Slot>> {
        if let Some(reader) = &self.readers[side] {
            reader.store(batch);
            return None;
        }
        let slots = self.own[side].store(&mut self.keys, batch);
        self.own[1 - side].rows.grow(self.keys.slot_count());
        self.own.iter_mut().for_each(|side| side.tidy(batch.len()));
        Some(slots)
    }

    /// Forgets those of the keys in `slots` that have no row left, after a change to `side`.
    pub fn forget_emptied(&mut self, side: usize, slots: Vec<Slot>) {
        let [left, right] = self.own.each_mut();
        let sides = if side == 0 { [left, right] } else { [right, left] };
        forget_emptied(&mut self.keys, sides, slots);
    }

    /// Gives back the room of the keys that are gone, if most are. No reading may be under way.
    pub fn shrink(&mut self) {
        if self.keys.is_sparse() {
            drop_idle_keys(&mut self.keys, &mut self.own);
        }
    }

    /// Begins to read the rows of `side` for the keys of `batch`, whose `slots` a band must be given.
    pub fn read(
        &self,
        side: usize,
        batch: &ChangeBatch,
        slots: Option<&[Slot]>,
    ) -> Result<Reading> {
        let mut sources = Vec::new();
        if let Some(reader) = &self.readers[side] {
            let searches = reader.search(batch)?.into_iter();
            sources.extend(searches.map(|(search, adapter)| Source::Indexed(search, adapter)));
        } else {
            let hot = match (slots, &self.band) {
                (Some(slots), Some(band)) => {
                    Source::Banded(batch.clone(), band.sweep(1 - side, batch, slots))
                }
                (Some(slots), None) => Source::Hot(batch.clone(), Cursor::new(slots.to_vec())),
                (None, _) => {
                    let (known, slots) = with_known_keys(batch, &self.keys);
                    Source::Hot(known, Cursor::new(slots))
                }
            };
            let cold = match &hot {
                Source::Banded(_, sweep) => self.own[side].cold_matches_within(batch, sweep)?,
                _ => self.own[side].cold_matches(batch),
            };
            sources.push(hot);
            sources.extend(cold.map(|matches| Source::Cold(batch.clone(), matches)));
        }
        Ok(Reading { side, widest_row: batch.widest_row(), sources })
    }

    /// Takes one step of a reading that is not over. Each result is some rows of its batch, and
    /// beside each a row of the side that matches it.
    pub fn next_matches(&mut self, reading: &mut Reading) -> Result<Vec<[ChangeBatch; 2]>> {
        self.next_matches_noting(reading, |_| {})
    }

    /// The same, and shows `note` a row of the batch for each stored row that was read for it. An
    /// index may have more of those than the side.
    pub fn next_matches_noting(
        &mut self,
        reading: &mut Reading,
        note: impl FnOnce(&ChangeBatch),
    ) -> Result<Vec<[ChangeBatch; 2]>> {
        let Reading { side, widest_row, ref mut sources } = *reading;
        let source = sources.last_mut().expect("it is not over");
        let rows = &mut self.own[side].rows;
        let pairs = match source {
            Source::Cold(batch, matches) => match matches.next_batch(widest_row) {
                Some((rows, others)) => Some([batch.take(&rows)?, others]),
                None => None,
            },
            Source::Hot(batch, cursor) => cursor.next_pairs(batch, rows, widest_row)?,
            Source::Banded(batch, sweep) => sweep.next_pairs(batch, rows, widest_row)?,
            Source::Indexed(search, _) => search.next_pairs()?,
        };
        let Some([own, others]) = pairs else {
            sources.pop();
            return Ok(Vec::new());
        };
        note(&own);
        let keys = &own.columns()[..self.keys.types().len()];
        let others = others.with_columns([keys, others.columns()].concat());
        Ok(match (source, &self.band) {
            _ if own.is_empty() => Vec::new(),
            (Source::Indexed(_, Some(adapter)), _) => adapted(adapter, &own, &others)?,
            (_, Some(band)) => vec![band.narrowed(1 - side, [own, others])],
            _ => vec![[own, others]],
        })
    }

    /// The rows that a side holds itself.
    pub fn all_rows(&self, side: usize, visit: Visit) {
        self.own[side].all_rows(&self.keys, &mut |rows| match &self.band {
            Some(band) => visit(band.without_words(side, &rows)),
            None => visit(rows),
        });
    }

    /// A side that is small beside the other stays in memory.
    pub fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        let sizes = self.own.each_ref().map(|side| side.rows.size());
        let rows = sizes[0].rows + sizes[1].rows;
        if rows == 0 || self.keys.bytes() + sizes[0].bytes + sizes[1].bytes < least {
            return Ok(false);
        }
        for side in [0, 1].into_iter().filter(|&side| 8 * sizes[side].rows >= rows) {
            self.own[side].move_to_disk(&self.keys, memory)?;
        }
        drop_idle_keys(&mut self.keys, &mut self.own);
        Ok(true)
    }

    pub fn size(&self) -> StateSize {
        StateSize::in_memory(0, self.keys.bytes()) + self.own.iter().map(Side::size).sum()
    }

    /// Has a side's rows be those of an index from now on.
    pub fn read_index(&mut self, side: usize, reader: IndexReader) {
        if self.readers[side].replace(reader).is_none() {
            self.own[side] = self.own[side].emptied();
            drop_idle_keys(&mut self.keys, &mut self.own);
        }
    }
}
