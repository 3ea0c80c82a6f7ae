//! The keys of a table that are in memory, each with a word that says where its row is.
//!
//! Most tables have one integer for a key, and use most of the numbers up to their greatest. Such a
//! key is then its own slot, and costs only its word. Other keys get their slots from a [`KeyTable`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, UInt64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Int64Type};
use viewmill_change::{BATCH_ROWS, ChangeBatch, KeyTable, Result, Slot};

/// The word of a slot that has no key, or whose key has no row yet.
pub(crate) const VACANT: u64 = u64::MAX;
/// Keys become their own slots when they use one number in so many, and cease to at one in so many.
const DENSE_SPREAD: u64 = 3;
const SPARSE_SPREAD: u64 = 6;
/// Up to this number, keys are their own slots however few they are.
const FREE_NUMBERS: u64 = 1024;

pub(crate) struct HotKeys {
    /// It is empty while the keys are their own slots.
    table: KeyTable,
    is_dense: bool,
    words: Vec<u64>,
    /// The slots whose words are not vacant.
    len: usize,
    /// One more than the greatest key so far. It is past all slots if a key is no small number.
    end: u64,
}

/// The keys as numbers, if they are of one integer column.
fn numbers(keys: &[ArrayRef]) -> Option<Int64Array> {
    let [key] = keys else { return None };
    let is_integer = key.data_type().is_signed_integer();
    let wide = is_integer.then(|| cast(key, &DataType::Int64).expect("any integer fits"))?;
    Some(wide.as_primitive::<Int64Type>().clone())
}

impl HotKeys {
    pub fn new(types: &[DataType]) -> Result<Self> {
        Ok(Self {
            table: KeyTable::new(types)?,
            is_dense: false,
            words: Vec::new(),
            len: 0,
            end: 0,
        })
    }

    pub fn emptied(&self) -> Self {
        Self::new(self.types()).expect("these types made one before")
    }

    pub fn types(&self) -> &[DataType] {
        self.table.types()
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes() + size_of_val(&self.words[..])
    }

    /// Whether each key is its own slot.
    pub fn is_dense(&self) -> bool {
        self.is_dense
    }

    /// Each key's word, which is vacant if the key is not here.
    pub fn find(&self, keys: &[ArrayRef]) -> Vec<u64> {
        let word = |slot: Option<usize>| self.words.get(slot?).copied();
        match numbers(keys).filter(|_| self.is_dense) {
            Some(numbers) => {
                let slots = numbers.iter().map(|number| usize::try_from(number?).ok());
                slots.map(|slot| word(slot).unwrap_or(VACANT)).collect()
            }
            None => {
                let slots = self.table.find(keys, keys[0].len()).into_iter();
                slots.map(|slot| word(slot.map(|slot| slot as usize)).unwrap_or(VACANT)).collect()
            }
        }
    }

    /// Must come before any `keys` that are new get slots. Says whether the others have been given other slots.
    pub fn prepare(&mut self, keys: &[ArrayRef]) -> bool {
        let end = numbers(keys).filter(|numbers| numbers.null_count() == 0).map(|numbers| {
            let greatest = numbers.values().iter().fold(0, |most, &number| most.max(number as u64));
            greatest.saturating_add(1)
        });
        self.end = self.end.max(end.unwrap_or(u64::MAX));
        let spread = if self.is_dense { SPARSE_SPREAD } else { DENSE_SPREAD };
        let room = FREE_NUMBERS + spread * (self.len + keys[0].len()) as u64;
        let is_dense = self.end <= room.min(Slot::MAX.into());
        let changes = is_dense != self.is_dense;
        if changes {
            self.rebuild(is_dense);
        }
        changes
    }

    /// Gives back the room of deleted keys, if most are, and says whether it did. That too gives
    /// other slots.
    pub fn shrink_if_sparse(&mut self) -> bool {
        const MIN_FREE_SLOTS: usize = 1 << 15;
        let spread = if self.is_dense { 2 * SPARSE_SPREAD as usize } else { 4 };
        let is_sparse = self.words.len() > MIN_FREE_SLOTS + spread * self.len;
        if is_sparse {
            self.rebuild(false);
        }
        is_sparse
    }

    fn rebuild(&mut self, is_dense: bool) {
        let mut new = Self { is_dense, end: self.end, ..self.emptied() };
        for batch in self.batches() {
            let (words, keys) = batch.columns().split_last().expect("the words are last");
            let words = words.as_primitive::<arrow::datatypes::UInt64Type>().values();
            for (slot, &word) in new.slots(keys).into_iter().zip(words) {
                new.set(slot, word);
            }
        }
        *self = new;
    }

    /// The slot of each key.
    pub fn slots(&mut self, keys: &[ArrayRef]) -> Vec<Slot> {
        let (slots, slot_count) = match numbers(keys).filter(|_| self.is_dense) {
            Some(numbers) => {
                (numbers.values().iter().map(|&it| it as Slot).collect(), self.end as usize)
            }
            None => (self.table.insert(keys, keys[0].len()), self.table.slot_count()),
        };
        self.words.resize(slot_count, VACANT);
        viewmill_change::warm(&self.words, slots.iter().map(|&slot| slot as usize), |word| *word);
        slots
    }

    pub fn word(&self, slot: Slot) -> u64 {
        self.words[slot as usize]
    }

    /// Gives the key in `slot` a word, and returns the one that it had.
    #[inline]
    pub fn set(&mut self, slot: Slot, word: u64) -> u64 {
        let before = std::mem::replace(&mut self.words[slot as usize], word);
        self.len = self.len + usize::from(word != VACANT) - usize::from(before != VACANT);
        before
    }

    pub fn remove(&mut self, slot: Slot) {
        self.set(slot, VACANT);
        if !self.is_dense {
            self.table.remove(slot);
        }
    }

    /// Each key, and then its word.
    pub fn batches(&self) -> impl Iterator<Item = ChangeBatch> {
        let used = (0..self.words.len() as Slot).filter(|&slot| self.word(slot) != VACANT);
        let used = Vec::from_iter(used);
        let runs =
            if self.is_dense { used.chunks(BATCH_ROWS).collect() } else { self.table.cut(&used) };
        let lengths = Vec::from_iter(runs.iter().map(|run| run.len()));
        let mut end = 0;
        lengths.into_iter().map(move |length| {
            end += length;
            let slots = &used[end - length..end];
            let mut columns = self.keys(slots);
            columns.push(Arc::new(UInt64Array::from_iter_values(
                slots.iter().map(|&it| self.word(it)),
            )));
            ChangeBatch::each_once(columns, length)
        })
    }

    fn keys(&self, slots: &[Slot]) -> Vec<ArrayRef> {
        if !self.is_dense {
            return self.table.keys(slots);
        }
        let numbers = Int64Array::from_iter_values(slots.iter().map(|&slot| slot.into()));
        vec![cast(&numbers, &self.types()[0]).expect("they were of this type")]
    }
}
