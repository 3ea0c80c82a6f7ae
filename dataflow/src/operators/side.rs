//! Rows by key, as a join or an index holds them: a ranking of the rest of each key's rows. A
//! change is appended there, and is sorted in when its key is read.
//!
//! The rows can go to disk, and are read there in place. A later retraction of one of them is stored
//! as any change is, and the pairs that the two make cancel.

use std::ops::Range;

use arrow::array::{BooleanArray, UInt32Array};
use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, KeyTable, Result, Slot, StateSize};
use viewmill_plan::SortKey;
use viewmill_plan::ranking::{Leaders, Ranking};
use viewmill_spill::{ColdRows, Matches, Memory};

use super::Visit;
use super::band::Sweep;

/// Its owner has the table of keys, which the two sides of a join share.
pub(super) struct Side {
    types: Vec<DataType>,
    key_count: usize,
    pub rows: Ranking,
    cold: Option<ColdRows>,
    /// The sum of the rows' counts.
    pub total: i64,
}

impl Side {
    pub fn new(types: &[DataType], key_count: usize) -> Result<Self> {
        let field = |of: &DataType| (of.clone(), SortKey::ascending(0).options());
        let rows = Ranking::new(types[key_count..].iter().map(field).collect(), 1, false)?;
        Ok(Self { types: types.to_vec(), key_count, rows, cold: None, total: 0 })
    }

    pub fn emptied(&self) -> Self {
        Self::new(&self.types, self.key_count).expect("these types made one before")
    }

    /// Adds the batch, and returns each row's key.
    pub fn store(&mut self, keys: &mut KeyTable, batch: &ChangeBatch) -> Vec<Slot> {
        let (own, rest) = batch.columns().split_at(self.key_count);
        let slots = keys.insert(own, batch.len());
        self.rows.grow(keys.slot_count());
        self.rows.update(&slots, &batch.with_columns(rest.to_vec()));
        self.total = batch.diffs().iter().fold(self.total, |sum, diff| sum.wrapping_add(*diff));
        slots
    }

    /// Does the merging on disk that is due after a batch of so many `rows`.
    pub fn tidy(&mut self, rows: usize) {
        self.cold.iter_mut().for_each(|cold| cold.tidy(rows));
    }

    /// The rows on disk that have the keys of `batch`.
    pub fn cold_matches(&self, batch: &ChangeBatch) -> Option<Matches> {
        Some(self.cold.as_ref()?.matches(&batch.columns()[..self.key_count], batch.len()))
    }

    /// Those of them that are within the spans of a band's `sweep`.
    pub fn cold_matches_within(
        &self,
        batch: &ChangeBatch,
        sweep: &Sweep,
    ) -> Result<Option<Matches>> {
        let keys = &batch.columns()[..self.key_count];
        self.cold.as_ref().map(|cold| cold.matches_within(keys, &sweep.spans())).transpose()
    }

    fn hot_rows(&self, keys: &KeyTable, visit: Visit) {
        self.rows.dump(&mut |slots, found| {
            let mut start = 0;
            for owners in keys.cut(&found.owners(slots)) {
                let rows = found.entries.slice(start, owners.len());
                visit(rows.with_columns([&keys.keys(owners), rows.columns()].concat()));
                start += owners.len();
            }
        });
    }

    pub fn all_rows(&self, keys: &KeyTable, visit: Visit) {
        self.hot_rows(keys, visit);
        self.cold.iter().flat_map(ColdRows::batches).for_each(visit);
    }

    pub fn move_to_disk(&mut self, keys: &KeyTable, memory: &Memory) -> Result<()> {
        let new = || ColdRows::new(&self.types, self.key_count, memory);
        let mut cold = self.cold.take().map_or_else(new, Ok)?;
        let mut writer = cold.writer();
        self.hot_rows(keys, &mut |batch| writer.add(&batch));
        let outcome = writer.finish().map(|written| cold.add(written));
        self.cold = Some(cold);
        outcome?;
        self.rows = self.rows.emptied();
        self.rows.grow(keys.slot_count());
        Ok(())
    }

    pub fn size(&self) -> StateSize {
        self.rows.size() + self.cold.as_ref().map(ColdRows::size).unwrap_or_default()
    }
}

/// Makes the table of `keys` anew, with only those for which one of its `sides` has rows in memory.
pub(super) fn drop_idle_keys(keys: &mut KeyTable, sides: &mut [Side]) {
    let old_keys = std::mem::replace(keys, keys.emptied());
    for side in &mut *sides {
        let mut new = side.emptied();
        side.hot_rows(&old_keys, &mut |batch| drop(new.store(keys, &batch)));
        side.rows = new.rows;
    }
    sides.iter_mut().for_each(|side| side.rows.grow(keys.slot_count()));
}

/// Forgets those of the `keys` in `slots` for which none of its `sides` has a row left in memory.
pub(super) fn forget_emptied<'a>(
    keys: &mut KeyTable,
    sides: impl IntoIterator<Item = &'a mut Side>,
    mut slots: Vec<Slot>,
) {
    for side in sides {
        slots.retain(|&slot| side.rows.is_empty(slot));
    }
    super::each_once(slots).into_iter().for_each(|slot| keys.remove(slot));
}

/// Those rows of `batch` whose keys are among `keys`, and the slots of those.
pub(super) fn with_known_keys(batch: &ChangeBatch, keys: &KeyTable) -> (ChangeBatch, Vec<Slot>) {
    let slots = keys.find(&batch.columns()[..keys.types().len()], batch.len());
    let is_known = BooleanArray::from(Vec::from_iter(slots.iter().map(Option::is_some)));
    (batch.filter(&is_known), slots.into_iter().flatten().collect())
}

/// Reads the rows that a side has in memory for some keys, a batch at a time.
pub(super) struct Cursor {
    slots: Vec<Slot>,
    /// How many of the keys have been read whole.
    done: usize,
    /// How many rows of the next key have been read.
    rows_read: usize,
}

impl Cursor {
    pub fn new(slots: Vec<Slot>) -> Self {
        Self { slots, done: 0, rows_read: 0 }
    }

    /// The next rows, with room for `beside` more bytes each, and beside each the row of `batch`
    /// whose key it has. The batch has a row for each of the keys.
    pub fn next_pairs(
        &mut self,
        batch: &ChangeBatch,
        rows: &mut Ranking,
        beside: usize,
    ) -> Result<Option<[ChangeBatch; 2]>> {
        if self.done == self.slots.len() {
            return Ok(None);
        }
        let (keys, found) = self.read(rows, beside);
        let mut own = batch.slice(keys.start, keys.len());
        if found.groups().any(|matches| matches.len() != 1) {
            let copies =
                found.groups().zip(0..).flat_map(|(matches, row)| matches.map(move |_| row));
            own = own.take(&UInt32Array::from_iter_values(copies))?;
        }
        Ok(Some([own, found.entries]))
    }

    fn read(&mut self, rows: &mut Ranking, beside: usize) -> (Range<usize>, Leaders) {
        let start = self.done;
        let slots = &self.slots[start..];
        let count = if self.rows_read == 0 { rows.fitting(slots, beside) } else { 0 };
        if count > 0 {
            self.done += count;
            return (start..self.done, rows.first(&slots[..count], rows.whole()));
        }
        let page = rows.page(slots[0], self.rows_read, beside);
        self.rows_read += page.len();
        if page.is_empty() {
            self.done += 1;
            self.rows_read = 0;
        }
        (start..start + 1, Leaders::from_lengths([page.len()], page))
    }
}
