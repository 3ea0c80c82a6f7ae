//! The present place of each key's row, in a table with a key. The keys can go to disk, and one comes
//! back when its row changes.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, UInt64Type};
use parking_lot::RwLock;
use viewmill_change::{Result, Slot, StateSize};
use viewmill_spill::{ColdRows, Matches, Memory};

use crate::deaths::Tick;
use crate::hot_keys::{HotKeys, VACANT};
use crate::segments::Place;

/// A segment has fewer than 2 to this power of rows, so that a place fits in one word.
pub(crate) const ROW_BITS: u32 = 18;

fn packed((segment, row): Place) -> u64 {
    segment << ROW_BITS | u64::from(row)
}

fn unpacked(word: u64) -> Option<Place> {
    (word != VACANT).then_some((word >> ROW_BITS, word as u32 & ((1 << ROW_BITS) - 1)))
}

pub(crate) struct KeyIndex {
    pub hot: HotKeys,
    /// The other keys, each followed by its packed place.
    cold: Option<ColdRows>,
    /// Every death that the index reflects had an earlier tick than this, and its segment lists it.
    pub died_before: Tick,
    /// Every key that has been deleted went at an earlier tick than this.
    pub deleted_before: Tick,
}

/// Shows `visit` the row of each key that was found, and its packed place.
fn each_place(mut matches: Matches, mut visit: impl FnMut(usize, u64)) {
    while let Some((rows, places)) = matches.next_batch(0) {
        let places = places.columns()[0].as_primitive::<UInt64Type>().values();
        for (&row, &place) in rows.values().iter().zip(places) {
            visit(row as usize, place);
        }
    }
}

impl KeyIndex {
    pub fn new(types: &[DataType]) -> Result<Self> {
        Ok(Self { hot: HotKeys::new(types)?, cold: None, died_before: 0, deleted_before: 0 })
    }

    pub fn len(&self) -> usize {
        self.hot.len() + self.cold.as_ref().map_or(0, ColdRows::rows)
    }

    /// The place of each key that is here.
    pub fn find(&self, keys: &[ArrayRef]) -> Vec<Option<Place>> {
        let mut words = self.hot.find(keys);
        if let Some(cold) = self.cold.as_ref().filter(|_| words.contains(&VACANT)) {
            each_place(cold.matches(keys, words.len()), |row, word| words[row] = word);
        }
        words.into_iter().map(unpacked).collect()
    }

    /// The slot of each key. One that is new has no place.
    pub fn slots(&mut self, keys: &[ArrayRef]) -> Vec<Slot> {
        let slots = self.hot.slots(keys);
        if let Some(cold) = &mut self.cold
            && slots.iter().any(|&slot| self.hot.word(slot) == VACANT)
        {
            let matches = cold.take_matches(keys, slots.len());
            each_place(matches, |row, word| _ = self.hot.set(slots[row], word));
            self.cold.take_if(|cold| cold.rows() == 0);
        }
        slots
    }

    /// Gives the key in `slot` another place, and returns the one that it had.
    #[inline]
    pub fn point(&mut self, slot: Slot, place: Place) -> Option<Place> {
        unpacked(self.hot.set(slot, packed(place)))
    }

    pub fn size(&self) -> StateSize {
        let cold = self.cold.as_ref().map(ColdRows::size).unwrap_or_default();
        StateSize::in_memory(self.hot.len(), self.hot.bytes()) + cold
    }

    /// Moves its keys to disk, after which no slot of before means anything. Readers go on while
    /// they are written, and nobody else may change it.
    pub fn spill(index: &RwLock<Self>, memory: &Memory) -> Result<()> {
        let mut own = index.write();
        if own.cold.is_none() {
            let types = [own.hot.types(), &[DataType::UInt64]].concat();
            own.cold = Some(ColdRows::new(&types, types.len() - 1, memory)?);
        }
        drop(own);
        let own = index.read();
        let written = own.cold.as_ref().expect("it was just made").write(own.hot.batches())?;
        drop(own);
        let mut own = index.write();
        own.cold.as_mut().expect("it was just written").add(written);
        own.hot = own.hot.emptied();
        Ok(())
    }
}
