//! The present place of each key's row, in a table with a key. It knows a key only by its
//! [code](crate::key_codes), so where two keys could share one, the caller compares the row's own key.
//! The codes can go to disk, and one comes back when a row that has it changes.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::datatypes::{DataType, UInt64Type};
use parking_lot::RwLock;
use viewmill_change::{Result, StateSize};
use viewmill_spill::{ColdRows, Matches, Memory};

use crate::deaths::Tick;
use crate::key_codes::Codes;
use crate::key_shards::{KeyShards, unpacked};
use crate::segments::Place;

#[derive(Default)]
pub(crate) struct KeyIndex {
    pub hot: KeyShards,
    /// The other codes, each followed by its packed place.
    cold: Option<ColdRows>,
    /// Every death that the index reflects had an earlier tick than this, and its segment lists it.
    pub died_before: Tick,
    /// Every key that has been deleted went at an earlier tick than this.
    pub deleted_before: Tick,
}

fn column(codes: &Codes) -> [ArrayRef; 1] {
    [Arc::new(UInt32Array::from(codes.values.clone()))]
}

/// The row of each code that was found, and its packed place.
fn words(mut matches: Matches) -> Vec<(usize, u64)> {
    let mut found = Vec::new();
    while let Some((rows, words)) = matches.next_batch(0) {
        let words = words.columns()[0].as_primitive::<UInt64Type>().values();
        found.extend(rows.values().iter().zip(words).map(|(&row, &word)| (row as usize, word)));
    }
    found
}

impl KeyIndex {
    pub fn len(&self) -> usize {
        self.hot.len() + self.cold.as_ref().map_or(0, ColdRows::rows)
    }

    /// Each place that has one of `codes`, after the position of that code.
    pub fn candidates(&self, codes: &Codes) -> Vec<(usize, Place)> {
        let mut found = self.hot.candidates(&codes.values);
        let has_all = found.len() == codes.values.len() && self.hot.is_exact(codes);
        if let Some(cold) = self.cold.as_ref().filter(|_| !has_all) {
            let words = words(cold.matches(&column(codes), codes.values.len()));
            found.extend(words.into_iter().map(|(row, word)| (row, unpacked(word))));
        }
        found
    }

    /// Brings back from disk all that has one of `codes`, and makes room for as many new keys. It
    /// must come before any of them is changed.
    pub fn fetch(&mut self, codes: &Codes) {
        let rows = codes.values.len();
        let taken = self.cold.as_mut().map(|cold| words(cold.take_matches(&column(codes), rows)));
        self.cold.take_if(|cold| cold.rows() == 0);
        let taken = taken.unwrap_or_default();
        let taken_codes = taken.iter().map(|(row, _)| codes.values[*row]);
        self.hot.reserve(codes.values.iter().copied().chain(taken_codes.clone()), codes.end);
        let mut hot = self.hot.whole();
        hot.warm(taken_codes);
        for (row, word) in taken {
            hot.point(codes.values[row], |_| false, unpacked(word));
        }
    }

    pub fn size(&self) -> StateSize {
        let cold = self.cold.as_ref().map(ColdRows::size).unwrap_or_default();
        StateSize::in_memory(self.hot.len(), self.hot.bytes()) + cold
    }

    /// Moves its codes to disk. Readers go on while they are written, and nobody else may change it.
    pub fn spill(index: &RwLock<Self>, memory: &Memory) -> Result<()> {
        let mut own = index.write();
        if own.cold.is_none() {
            own.cold = Some(ColdRows::new(&[DataType::UInt32, DataType::UInt64], 1, memory)?);
        }
        drop(own);
        let own = index.read();
        let written = own.cold.as_ref().expect("it was just made").write(own.hot.batches())?;
        drop(own);
        let mut own = index.write();
        own.cold.as_mut().expect("it was just written").add(written);
        own.hot.clear();
        Ok(())
    }
}
