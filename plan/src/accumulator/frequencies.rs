//! The most frequent of a group's sorted values.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, StructArray, UInt32Array, make_comparator};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::Field;
use viewmill_change::as_key;

use crate::ranking::{Cut, Leaders};

/// For each group, the first entry of each of its values with that value's copies, the most frequent first.
fn counted(leaders: &Leaders, values: &ArrayRef, cut: Cut, limit: usize) -> Vec<Vec<(u32, usize)>> {
    // Values that are equal but for their bits are entries of their own, side by side.
    let keys = as_key(values);
    let compare =
        make_comparator(&keys, &keys, SortOptions::default()).expect("the values were sorted");
    let mut groups = Vec::new();
    for group in leaders.groups() {
        let mut counts: Vec<(u32, usize)> = Vec::new();
        for entry in group {
            let copies = cut.weight(leaders.entries.diffs()[entry]);
            match counts.last_mut() {
                Some((first, count)) if compare(*first as usize, entry).is_eq() => *count += copies,
                _ if copies > 0 => counts.push((entry as u32, copies)),
                _ => {}
            }
        }
        let rank = |&(entry, count): &(u32, usize)| (Reverse(count), entry);
        if limit < counts.len() {
            counts.select_nth_unstable_by_key(limit, rank);
            counts.truncate(limit);
        }
        counts.sort_unstable_by_key(rank);
        groups.push(counts);
    }
    groups
}

/// For each group, the first entry of the value that has the most copies.
pub(super) fn modes(leaders: &Leaders, values: &ArrayRef, cut: Cut) -> UInt32Array {
    counted(leaders, values, cut, 1).iter().map(|counts| Some(counts.first()?.0)).collect()
}

/// For each group, an array of its `limit` most frequent values with their counts.
pub(super) fn top_counts(leaders: &Leaders, values: &ArrayRef, cut: Cut, limit: usize) -> ArrayRef {
    let groups = counted(leaders, values, cut, limit);
    let entries = UInt32Array::from_iter_values(groups.iter().flatten().map(|(entry, _)| *entry));
    let counts =
        Int64Array::from_iter_values(groups.iter().flatten().map(|(_, count)| *count as i64));
    let columns = [
        ("value", take(values, &entries, None).expect("entries exist")),
        ("count", Arc::new(counts)),
    ];
    let field =
        |name, values: &ArrayRef| Arc::new(Field::new(name, values.data_type().clone(), true));
    let pairs: ArrayRef = Arc::new(StructArray::from(Vec::from(
        columns.map(|(name, values)| (field(name, &values), values)),
    )));
    let offsets = OffsetBuffer::from_lengths(groups.iter().map(Vec::len));
    let nulls = NullBuffer::from_iter(leaders.groups().map(|group| !group.is_empty()));
    Arc::new(ListArray::new(
        field(Field::LIST_FIELD_DEFAULT_NAME, &pairs),
        offsets,
        pairs,
        Some(nulls),
    ))
}
