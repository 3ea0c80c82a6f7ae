//! The present place of each key's row, in a table with a key. The keys can go to disk, and one comes
//! back when its row changes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array, UInt64Array};
use arrow::datatypes::{DataType, UInt32Type, UInt64Type};
use viewmill_change::{ChangeBatch, KeyTable, Result, Slot, StateSize};
use viewmill_spill::{ColdRows, Matches, Memory, Written};

use crate::deaths::Tick;
use crate::segments::Place;

pub(crate) const NOWHERE: Place = (Tick::MAX, 0);

pub(crate) struct KeyIndex {
    keys: KeyTable,
    /// The place for each slot of `keys`.
    pub places: Vec<Place>,
    /// The other keys, each followed by its place.
    cold: Option<ColdRows>,
    /// Every death that the index reflects had an earlier tick than this, and its segment lists it.
    pub died_before: Tick,
    /// Every key that has been deleted went at an earlier tick than this.
    pub deleted_before: Tick,
}

/// Shows `visit` the row of each key that was found, and its place.
fn each_place(mut matches: Matches, mut visit: impl FnMut(usize, Place)) {
    while let Some((rows, places)) = matches.next_batch(0) {
        let segments = places.columns()[0].as_primitive::<UInt64Type>().values();
        let within = places.columns()[1].as_primitive::<UInt32Type>().values();
        for (at, &row) in rows.values().iter().enumerate() {
            visit(row as usize, (segments[at], within[at]));
        }
    }
}

impl KeyIndex {
    pub fn new(types: &[DataType]) -> Result<Self> {
        let keys = KeyTable::new(types)?;
        Ok(Self { keys, places: Vec::new(), cold: None, died_before: 0, deleted_before: 0 })
    }

    pub fn len(&self) -> usize {
        self.keys.len() + self.cold.as_ref().map_or(0, ColdRows::rows)
    }

    /// The place of each key that is here.
    pub fn find(&self, keys: &[ArrayRef]) -> Vec<Option<Place>> {
        let rows = keys[0].len();
        let slots = self.keys.find(keys, rows).into_iter();
        let mut places = Vec::from_iter(slots.map(|slot| Some(self.places[slot? as usize])));
        if let Some(cold) = self.cold.as_ref().filter(|_| places.contains(&None)) {
            each_place(cold.matches(keys, rows), |row, place| places[row] = Some(place));
        }
        places
    }

    /// The slot of each key. One that is new has its place at [`NOWHERE`].
    pub fn slots(&mut self, keys: &[ArrayRef]) -> Vec<Slot> {
        let slots = self.keys.insert(keys, keys[0].len());
        self.places.resize(self.keys.slot_count(), NOWHERE);
        let is_new = |slot: &Slot| self.places[*slot as usize] == NOWHERE;
        if let Some(cold) = &mut self.cold
            && slots.iter().any(is_new)
        {
            let matches = cold.take_matches(keys, slots.len());
            each_place(matches, |row, place| self.places[slots[row] as usize] = place);
            self.cold.take_if(|cold| cold.rows() == 0);
        }
        slots
    }

    pub fn remove(&mut self, slot: Slot) {
        self.places[slot as usize] = NOWHERE;
        self.keys.remove(slot);
    }

    pub fn hot_bytes(&self) -> usize {
        self.keys.bytes() + size_of_val(&self.places[..])
    }

    pub fn size(&self) -> StateSize {
        let cold = self.cold.as_ref().map(ColdRows::size).unwrap_or_default();
        StateSize::in_memory(self.keys.len(), self.hot_bytes()) + cold
    }

    /// The first step of a move to disk.
    pub fn prepare_move(&mut self, memory: &Memory) -> Result<()> {
        if self.cold.is_none() {
            let types = [self.keys.types(), &[DataType::UInt64, DataType::UInt32]].concat();
            self.cold = Some(ColdRows::new(&types, self.keys.types().len(), memory)?);
        }
        Ok(())
    }

    /// The second and long step, during which readers go on.
    pub fn write_keys(&self) -> Result<Written> {
        let batches = self.keys.batches(self.keys.slots(), |slots| {
            let places = || slots.iter().map(|&slot| self.places[slot as usize]);
            let mut columns = self.keys.keys(slots);
            columns.push(Arc::new(UInt64Array::from_iter_values(places().map(|it| it.0))));
            columns.push(Arc::new(UInt32Array::from_iter_values(places().map(|it| it.1))));
            ChangeBatch::new(columns, vec![1; slots.len()])
        });
        self.cold.as_ref().expect("the move was prepared").write(batches)
    }

    /// The last step. No slot of before means anything after it.
    pub fn finish_move(&mut self, written: Written) {
        self.cold.as_mut().expect("the move was prepared").add(written);
        self.keys = self.keys.emptied();
        self.places = Vec::new();
    }

    /// Gives back the room of deleted keys, if most are, and says whether it did. That too gives
    /// other slots.
    pub fn shrink_if_sparse(&mut self) -> bool {
        if !self.keys.is_sparse() {
            return false;
        }
        let mut keys = self.keys.emptied();
        let slots = self.keys.slots();
        let mut places = vec![NOWHERE; slots.len()];
        for run in self.keys.cut(&slots) {
            for (new, &old) in keys.insert(&self.keys.keys(run), run.len()).into_iter().zip(run) {
                places[new as usize] = self.places[old as usize];
            }
        }
        self.keys = keys;
        self.places = places;
        true
    }
}
