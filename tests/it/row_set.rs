//! Counted rows in memory, and the table of keys, held against plain maps.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, ListArray, StringArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use rand::prelude::*;
use viewmill_change::{ChangeBatch, KeyTable, RowSet, types};

type Row = (Option<i64>, Option<String>, Vec<i32>);

/// Rows with the same `number` are equal, and some others differ only in one column.
fn row(number: u32) -> Row {
    let known = |part: u32| Some(part).filter(|part| part % 5 > 0);
    let text = known(number / 7 % 9).map(|length| "x".repeat(length as usize));
    (known(number % 7).map(i64::from), text, vec![(number / 63) as i32; 1 + number as usize % 2])
}

fn batch(changes: &[(Row, i64)]) -> ChangeBatch {
    let rows = || changes.iter().map(|(row, _)| row);
    let lists = rows().map(|row| Some(row.2.iter().copied().map(Some)));
    let columns: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter(rows().map(|row| row.0))),
        Arc::new(StringArray::from_iter(rows().map(|row| row.1.as_ref()))),
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
    ];
    ChangeBatch::new(columns, Vec::from_iter(changes.iter().map(|(_, diff)| *diff)))
}

fn changes_of(batch: &ChangeBatch) -> impl Iterator<Item = (Row, i64)> {
    let [numbers, texts, lists] = batch.columns() else { unreachable!() };
    let rows = numbers.as_primitive::<Int64Type>().iter().zip(texts.as_string::<i32>());
    let list = |at| lists.as_list::<i32>().value(at).as_primitive::<Int32Type>().values().to_vec();
    let row = move |(at, (number, text)): (usize, (_, Option<&str>))| {
        ((number, text.map(String::from), list(at)), batch.diffs()[at])
    };
    rows.enumerate().map(row)
}

/// The larger sets fill several chunks, and the retractions have those written again.
#[test]
fn rows_keep_their_counts_through_any_changes() {
    for seed in crate::seeds(4) {
        let mut random = StdRng::seed_from_u64(seed);
        let types = [DataType::Int64, DataType::Utf8, types::list(DataType::Int32)];
        let (mut set, mut model) = (RowSet::new(&types).unwrap(), BTreeMap::<Row, i64>::new());
        let (rounds, most) = if seed % 4 == 0 { (8, 40_000) } else { (80, 150) };
        for round in 0..rounds {
            let retracted_share = if random.random_bool(0.3) { random.random() } else { 0.0 };
            let retracted = model.iter().filter(|_| random.random_bool(retracted_share));
            let mut changes = Vec::from_iter(retracted.map(|(row, count)| (row.clone(), -count)));
            for _ in 0..random.random_range(0..most) {
                let diff = *[1, 1, 1, 1, -1, 0, 2, 127, -128, 1000].choose(&mut random).unwrap();
                changes.push((row(random.random_range(0..4 * most)), diff));
            }
            changes.shuffle(&mut random);
            let context = format!("seed {seed}, round {round}");
            set.update(&batch(&changes), |at, before, after| {
                let count = model.entry(changes[at].0.clone()).or_default();
                assert_eq!((before, after), (*count, *count + changes[at].1), "{context}");
                *count = after;
            });
            let counts = Vec::from_iter(changes.iter().map(|(row, _)| model[row]));
            assert_eq!(set.counts(&batch(&changes)), counts, "{context}");
            model.retain(|_, count| *count != 0);

            let mut held = Vec::from_iter(set.batches().iter().flat_map(changes_of));
            assert!(held.is_sorted_by_key(|(_, count)| *count > 0), "{context}");
            held.sort();
            assert_eq!(
                (set.len(), held),
                (model.len(), Vec::from_iter(model.clone())),
                "{context}"
            );
        }
    }
}

/// Keys of one length are stored in another way than keys of several, and a table can go from the
/// first to the second while some of its slots are free.
#[test]
fn keys_keep_their_slots_when_their_lengths_begin_to_differ() {
    for seed in crate::seeds(8) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut table = KeyTable::new(&[DataType::Utf8]).unwrap();
        let mut model = BTreeMap::new();
        let first_uneven = random.random_range(0..30);
        for round in 0..40 {
            let removed_share = random.random::<f64>();
            let removed = model.extract_if(.., |_, _| random.random_bool(removed_share));
            removed.for_each(|(_, slot)| table.remove(slot));
            let mut keys = Vec::new();
            for _ in 0..random.random_range(0..200) {
                let width = if round < first_uneven { 20 } else { random.random_range(0..90) };
                keys.push(format!("{:width$}", random.random_range(0..500)));
            }
            let slots = table.insert(&[Arc::new(StringArray::from(keys.clone()))], keys.len());
            for (key, slot) in keys.into_iter().zip(slots) {
                assert_eq!(*model.entry(key).or_insert(slot), slot, "seed {seed}, round {round}");
            }
            let held = table.keys(&Vec::from_iter(model.values().copied()));
            assert!(held[0].as_string::<i32>().iter().flatten().eq(model.keys()), "seed {seed}");
            assert_eq!(table.len(), model.len());
        }
    }
}
