//! Counted entries of several groups, laid end to end, and their saved form as one list a group.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, LargeListArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use viewmill_change::{ChangeBatch, Slot};

/// The entries of several groups. An entry's diff is its count.
pub struct Leaders {
    offsets: OffsetBuffer<i64>,
    pub entries: ChangeBatch,
}

impl Leaders {
    pub fn from_lengths(lengths: impl IntoIterator<Item = usize>, entries: ChangeBatch) -> Self {
        Self { offsets: OffsetBuffer::from_lengths(lengths), entries }
    }

    pub(super) fn from_offsets(offsets: Vec<i64>, entries: ChangeBatch) -> Self {
        Self { offsets: OffsetBuffer::new(offsets.into()), entries }
    }

    /// Whether each entry is one row.
    pub fn are_single(&self) -> bool {
        self.entries.diffs().iter().fold(true, |all, &count| all & (count == 1))
    }

    /// The entries of each group.
    pub fn groups(&self) -> impl Iterator<Item = Range<usize>> + '_ {
        self.offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
    }

    /// The slot of each entry, given those of the groups.
    pub fn owners(&self, slots: &[Slot]) -> Vec<Slot> {
        self.groups().zip(slots).flat_map(|(entries, &slot)| entries.map(move |_| slot)).collect()
    }

    /// The positions of the groups in which a count is negative.
    pub fn negative_groups(&self) -> impl Iterator<Item = usize> + '_ {
        let negative =
            |group: &Range<usize>| self.entries.diffs()[group.clone()].iter().any(|&c| c < 0);
        self.groups().enumerate().filter(move |(_, group)| negative(group)).map(|(at, _)| at)
    }

    /// For each group, a list of structs of the columns and the count.
    pub fn into_lists(self) -> ArrayRef {
        let named = |(index, array): (usize, ArrayRef)| {
            (Arc::new(Field::new(index.to_string(), array.data_type().clone(), true)), array)
        };
        let fields: Vec<_> = self.entries.arrays().into_iter().enumerate().map(named).collect();
        let entries = StructArray::from(fields);
        let item = Arc::new(Field::new_list_field(entries.data_type().clone(), true));
        Arc::new(LargeListArray::new(item, self.offsets, Arc::new(entries), None))
    }

    /// The entries in what [`Self::into_lists`] gave, each with the slot of its list.
    pub fn from_lists(slots: &[Slot], lists: &ArrayRef) -> (Vec<Slot>, ChangeBatch) {
        let lists = lists.as_list::<i64>();
        let lengths = slots.iter().zip(lists.offsets().lengths());
        let slots: Vec<Slot> =
            lengths.flat_map(|(&slot, n)| std::iter::repeat_n(slot, n)).collect();
        let entries = lists.values().slice(lists.offsets()[0] as usize, slots.len());
        (slots, ChangeBatch::from_arrays(entries.as_struct().columns().to_vec()))
    }
}
