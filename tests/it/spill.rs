//! Rows on disk, held against a plain map.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use rand::prelude::*;
use viewmill_change::{ChangeBatch, Code};
use viewmill_spill::{Bag, ColdRows, Limits, Memory};

type Counts = BTreeMap<(i64, String), i64>;

fn batch(counts: &Counts) -> ChangeBatch {
    let keys = Arc::new(Int64Array::from_iter_values(counts.keys().map(|row| row.0)));
    let texts = Arc::new(StringArray::from_iter_values(counts.keys().map(|row| &row.1)));
    ChangeBatch::new(vec![keys, texts], Vec::from_iter(counts.values().copied()))
}

fn add(counts: &mut Counts, batches: impl IntoIterator<Item = ChangeBatch>) {
    for rows in batches {
        let keys = rows.columns()[0].as_primitive::<Int64Type>();
        let texts = rows.columns()[1].as_string::<i32>();
        for (row, diff) in rows.diffs().iter().enumerate() {
            *counts.entry((keys.value(row), texts.value(row).into())).or_default() += diff;
        }
    }
    counts.retain(|_, count| *count != 0);
}

fn sum(batches: impl IntoIterator<Item = ChangeBatch>) -> Counts {
    let mut counts = Counts::new();
    add(&mut counts, batches);
    counts
}

fn cold_rows(memory: &Memory) -> ColdRows {
    ColdRows::new(&[DataType::Int64, DataType::Utf8], 1, memory).unwrap()
}

fn store(cold: &mut ColdRows, rows: ChangeBatch) {
    let written = cold.write([rows].into_iter()).unwrap();
    cold.add(written);
}

#[test]
fn cold_rows_are_found_taken_and_merged() {
    for seed in crate::seeds(1) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut cold = cold_rows(&Memory::new(crate::on_disk()));
        let mut model = Counts::new();
        for _ in 0..16 {
            let mut changes = Counts::from_iter(
                model.iter().filter(|_| random.random_bool(0.1)).map(|(row, n)| (row.clone(), -n)),
            );
            for _ in 0..2000 {
                // Key 0 has more rows than a page holds.
                let key = random.random_range(-200..2000).max(0);
                let text = format!("{:1$}", random.random::<u16>(), if key == 0 { 500 } else { 0 });
                changes.insert((key, text), random.random_range(1..300));
            }
            add(&mut model, [batch(&changes)]);
            store(&mut cold, batch(&changes));
            cold.tidy(random.random_range(0..1_000_000));

            let keys = Vec::from_iter((0..100).map(|_| random.random_range(-20..2500).max(0)));
            let columns: [ArrayRef; 1] = [Arc::new(Int64Array::from(keys.clone()))];
            let mut found = vec![Counts::new(); keys.len()];
            let mut matches = cold.matches(&columns, keys.len());
            while let Some((rows, rests)) = matches.next_batch(0) {
                for (at, &row) in rows.values().iter().enumerate() {
                    let text = rests.columns()[0].as_string::<i32>().value(at).into();
                    *found[row as usize].entry((keys[row as usize], text)).or_default() +=
                        rests.diffs()[at];
                }
            }
            for (key, mut found) in keys.iter().zip(found) {
                found.retain(|_, count| *count != 0);
                assert!(
                    found.iter().eq(model.iter().filter(|(row, _)| row.0 == *key)),
                    "{seed}: {key}"
                );
            }
            if random.random_bool(0.3) {
                let expected =
                    Counts::from_iter(model.extract_if(.., |row, _| keys.contains(&row.0)));
                assert_eq!(sum(cold.take(&columns, keys.len())), expected, "seed {seed}");
            }
            assert_eq!(sum(cold.batches()), model, "seed {seed}");
            assert_eq!(cold.batches().map(|rows| rows.len()).sum::<usize>(), cold.rows());
        }
    }
}

#[test]
fn retracted_rows_give_their_room_on_disk_back() {
    let memory = Memory::new(crate::on_disk());
    let mut cold = cold_rows(&memory);
    let rows = batch(&Counts::from_iter((0..5000).map(|key| ((key, "text".into()), 1))));
    store(&mut cold, rows.clone());
    assert!(memory.disk_bytes() > 0);
    store(&mut cold, rows.negated());
    cold.tidy(10_000_000);
    assert_eq!((cold.rows(), memory.disk_bytes()), (0, 0));
}

#[test]
fn a_parked_batch_has_its_rows_for_as_long_as_a_column_is_held() {
    let memory = Memory::new(crate::on_disk());
    let rows =
        batch(&Counts::from_iter((0..5000).map(|key| ((key, key.to_string()), 1)))).slice(7, 100);
    let texts = memory.keep(rows.clone()).columns()[1].clone();
    assert!(memory.disk_bytes() > 0);
    assert_eq!(&texts, &rows.columns()[1]);
    drop(texts);
    assert_eq!(memory.disk_bytes(), 0);
}

#[test]
fn rows_stay_in_memory_where_no_file_can_be_made() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let memory = Memory::new(Limits { folder: Some(file.path().into()), ..crate::on_disk() });
    let counts = Counts::from([((1, "one".into()), 1)]);
    assert_eq!(sum([memory.keep(batch(&counts))]), counts);
    let failure = memory.failure().unwrap();
    assert!(failure.is(Code::Io) && failure.message().contains(file.path().to_str().unwrap()));
}

fn numbered(keys: std::ops::Range<i64>) -> Counts {
    Counts::from_iter(keys.map(|key| ((key, "text".into()), 1)))
}

fn bag(limits: Limits) -> Bag {
    Bag::new(&[DataType::Int64, DataType::Utf8], &Memory::new(limits)).unwrap()
}

#[test]
fn rows_that_could_not_go_to_disk_are_taken_back_without_hashing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut bag = bag(Limits { folder: Some(file.path().into()), ..crate::on_disk() });
    let given = vec![batch(&numbered(0..3)); 100];
    given.iter().for_each(|rows| bag.update(rows));
    bag.take_back(&given[10..]);
    assert_eq!(sum(bag.each_batch()), sum(given[..10].to_vec()));
    // Once hashed, the ten copies of a row would be stored as one.
    assert_eq!((bag.rows(), bag.total()), (30, 30));
}

#[test]
fn rows_are_taken_back_from_disk() {
    let mut bag = bag(crate::on_disk());
    let given = [0..5, 5..9, 9..20].map(|keys| batch(&numbered(keys)));
    given.iter().for_each(|rows| bag.update(rows));
    assert!(bag.size().disk_bytes > 0);
    bag.take_back(&given[1..]);
    assert_eq!((sum(bag.each_batch()), bag.total()), (numbered(0..5), 5));
}
