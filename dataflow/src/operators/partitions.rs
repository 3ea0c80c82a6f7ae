//! The keys of an operator that keeps its partitions' rows in [`SortedGroups`].

use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, KeyTable, Result, Slot, StateSize};
use viewmill_plan::sorted_groups::{SortedGroups, slot_of};
use viewmill_spill::Entries;

pub(super) struct Partitions {
    pub keys: KeyTable,
    /// How many entries each has, in all the operator's stores.
    sizes: Vec<u32>,
    /// Those that have had no entries at some time since the last [`Self::forget_emptied`].
    doubtful: Vec<Slot>,
}

impl Partitions {
    pub fn new(key_types: &[DataType]) -> Result<Self> {
        Ok(Self { keys: KeyTable::new(key_types)?, sizes: Vec::new(), doubtful: Vec::new() })
    }

    /// Each row's partition, which is added if it is new, and the rows without their keys.
    pub fn split(&mut self, rows: &ChangeBatch) -> (Vec<Slot>, ChangeBatch) {
        let (keys, rest) = rows.columns().split_at(self.keys.types().len());
        let slots = self.keys.insert(keys, rows.len());
        self.sizes.resize(self.keys.slot_count(), 0);
        self.doubtful.extend(slots.iter().filter(|slot| self.sizes[**slot as usize] == 0));
        (slots, rows.with_columns(rest.to_vec()))
    }

    /// The reverse of [`Self::split`].
    pub fn joined(&self, slots: &[Slot], rows: &ChangeBatch) -> ChangeBatch {
        rows.with_columns([&self.keys.keys(slots), rows.columns()].concat())
    }

    /// Adds sorted `changes` to a `store`, and shows `note` each with its count before and after.
    pub fn update(
        &mut self,
        store: &mut SortedGroups,
        changes: &Entries,
        mut note: impl FnMut(&[u8], i64, i64),
    ) {
        store.update(changes, |entry, before, after| {
            let size = &mut self.sizes[slot_of(entry) as usize];
            *size = *size + u32::from(after != 0) - u32::from(before != 0);
            if *size == 0 {
                self.doubtful.push(slot_of(entry));
            }
            note(entry, before, after);
        });
    }

    /// Forgets the keys that have no entries left. No entry that names one may be waiting.
    pub fn forget_emptied(&mut self) {
        for slot in super::each_once(std::mem::take(&mut self.doubtful)) {
            if self.sizes[slot as usize] == 0 {
                self.keys.remove(slot);
            }
        }
    }

    pub fn size(&self) -> StateSize {
        StateSize::in_memory(0, self.keys.bytes() + size_of_val(&self.sizes[..]))
    }
}
