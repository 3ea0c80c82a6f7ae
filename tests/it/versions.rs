//! Versions of tables and read copies, compared with a plain map. Each is kept beside the map of
//! its moment, and must go on agreeing with it whatever is written later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, mpsc};

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, StringArray};
use arrow::datatypes::{DataType, Int64Type};
use rand::prelude::*;
use viewmill_change::partition::{Division, Expiry, Method, Point, Scheme, Term};
use viewmill_change::{BATCH_BYTES, BATCH_ROWS, ChangeBatch, Code, Column, Envelope, cbor};
use viewmill_spill::Memory;
use viewmill_store::{Overlay, Partitions, ReadCopy, Table, Version};

/// A key, a partition and a text.
type Row = (i64, i64, String);
/// Each row with its count, which is never zero.
type Model = BTreeMap<Row, i64>;

const ALL: [usize; 3] = [0, 1, 2];
const KEYS: i64 = 600;
const PARTS: i64 = 4;

fn columns() -> Vec<Column> {
    vec![
        Column::new("k", DataType::Int64),
        Column::new("p", DataType::Int64),
        Column::new("v", DataType::Utf8),
    ]
}

fn partitions() -> Partitions {
    let terms = vec![Term { column: "p".into(), format: None, zone: None, steps: Vec::new() }];
    let division = Division { terms, method: Method::Automatic, declarations: Vec::new() };
    Partitions::new(Scheme::new(division, &columns()).unwrap(), Expiry::default()).unwrap()
}

fn keyed_table() -> Table {
    keyed_table_in(&Memory::default())
}

fn keyed_table_in(memory: &Memory) -> Table {
    Table::new(&columns(), &[0], Envelope::Upsert, true, memory).unwrap()
}

/// Every other pair of seeds has all its rows on disk.
fn memory_for(seed: u64) -> Memory {
    if seed & 2 == 0 { Memory::default() } else { Memory::new(crate::on_disk()) }
}

fn numbers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn batch(changes: &[(Row, i64)]) -> ChangeBatch {
    let keys = numbers(changes.iter().map(|(row, _)| row.0));
    let parts = numbers(changes.iter().map(|(row, _)| row.1));
    let texts = StringArray::from_iter_values(changes.iter().map(|(row, _)| row.2.as_str()));
    let diffs: Vec<i64> = changes.iter().map(|(_, diff)| *diff).collect();
    ChangeBatch::new(vec![keys, parts, Arc::new(texts)], diffs)
}

fn add(model: &mut Model, row: Row, diff: i64) {
    let count = model.remove(&row).unwrap_or(0) + diff;
    if count != 0 {
        model.insert(row, count);
    }
}

fn add_batches(model: &mut Model, batches: &[ChangeBatch]) {
    for batch in batches {
        let keys = batch.columns()[0].as_primitive::<Int64Type>();
        let parts = batch.columns()[1].as_primitive::<Int64Type>();
        let texts = batch.columns()[2].as_string::<i32>();
        for (at, &diff) in batch.diffs().iter().enumerate() {
            add(model, (keys.value(at), parts.value(at), texts.value(at).to_string()), diff);
        }
    }
}

fn sum(batches: &[ChangeBatch]) -> Model {
    let mut model = Model::new();
    add_batches(&mut model, batches);
    model
}

fn only(model: &Model, keep: impl Fn(&Row) -> bool) -> Model {
    model.iter().filter(|(row, _)| keep(row)).map(|(row, count)| (row.clone(), *count)).collect()
}

fn random_row(random: &mut StdRng) -> Row {
    let text = format!("v{}", random.random_range(0..3));
    (random.random_range(0..KEYS), random.random_range(0..PARTS), text)
}

/// Most batches are tiny, so that small segments pile up, and a few wear out the large ones.
fn random_size(random: &mut StdRng) -> usize {
    if random.random_bool(0.06) { 400 } else { random.random_range(1..4) }
}

/// Some keys to look up, with repeats and with some that no row has, and the same as a set.
fn random_keys(random: &mut StdRng) -> ([ArrayRef; 1], BTreeSet<i64>) {
    let count: usize = if random.random_bool(0.5) { 1 } else { 60 };
    let keys: Vec<i64> = (0..count).map(|_| random.random_range(0..KEYS + 20)).collect();
    ([numbers(keys.iter().copied())], keys.into_iter().collect())
}

/// Gives a table with a key some upserts and deletes, and has the model follow them.
fn upsert(table: &mut Table, model: &mut Model, random: &mut StdRng) {
    let mut told = model.clone();
    let mut records: Vec<(Row, i64)> = Vec::new();
    for _ in 0..random_size(random) {
        let row = random_row(random);
        let mut same_key = model.range((row.0, 0, String::new())..(row.0 + 1, 0, String::new()));
        if let Some(old) = same_key.next().map(|(old, _)| old.clone()) {
            model.remove(&old);
        }
        let is_delete = random.random_bool(0.2);
        if !is_delete {
            model.insert(row.clone(), 1);
        }
        records.push((row, if is_delete { -1 } else { 1 }));
    }
    add_batches(&mut told, &table.apply(batch(&records)).unwrap());
    assert_eq!(told, *model, "the changes that it returns lead to its rows");
}

fn drop_partition(table: &mut Table, model: &mut Model, part: i64) {
    let changes = table.remove_partitions(&[vec![Point::Number(part)]], false).unwrap();
    let expected = only(model, |row| row.1 != part);
    add_batches(model, &changes);
    assert_eq!(*model, expected);
}

fn check_look_up(version: &Version, model: &Model, random: &mut StdRng, seed: u64) {
    let (keys, wanted) = random_keys(random);
    let found = sum(&version.scan(&ALL, Some(&keys[..])).unwrap());
    assert_eq!(found, only(model, |row| wanted.contains(&row.0)), "seed {seed}");
}

fn check_scans(version: &Version, model: &Model, seed: u64) {
    assert_eq!(sum(&version.scan(&ALL, None).unwrap()), *model, "seed {seed}");
    assert_eq!(sum(&Vec::from_iter(version.scan_lazily(&ALL))), *model, "seed {seed}");
    assert_eq!(version.total(), model.values().sum::<i64>(), "seed {seed}");
    let Some(partitions) = version.partitions() else { return };
    for part in 0..PARTS {
        let key = vec![Point::Number(part)];
        let expected = only(model, |row| row.1 == part);
        assert!(partitions.has(&key) || expected.is_empty(), "seed {seed}");
        assert_eq!(sum(&version.scan_partitions(&[&key], &ALL)), expected, "seed {seed}");
    }
}

#[test]
fn a_version_of_a_keyed_table_outlasts_upserts_compaction_and_dropped_partitions() {
    for seed in crate::seeds(4) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut table = keyed_table_in(&memory_for(seed));
        let is_partitioned = seed & 1 == 1;
        if is_partitioned {
            table.set_partitions(partitions());
        }
        let mut model = Model::new();
        let mut held = vec![(table.version(), model.clone())];
        for step in 1..=240_u32 {
            if is_partitioned && step.is_multiple_of(100) {
                drop_partition(&mut table, &mut model, random.random_range(0..PARTS));
            }
            upsert(&mut table, &mut model, &mut random);
            let latest = table.version();
            assert_eq!(latest.count(), model.len(), "seed {seed}");
            check_look_up(&latest, &model, &mut random, seed);
            let (old, old_model) = held.choose(&mut random).unwrap();
            check_look_up(old, old_model, &mut random, seed);
            if step.is_multiple_of(20) {
                held.push((latest, model.clone()));
            }
            // The deaths that the oldest had to tell apart can then be folded.
            if step.is_multiple_of(50) {
                held.remove(0);
            }
        }
        assert_eq!(sum(&table.batches().unwrap()), model, "seed {seed}");
        drop(table);
        // More keys than the index is asked for at once.
        let every_key = [numbers((0..=BATCH_ROWS as i64).rev())];
        for (version, model) in &held {
            check_scans(version, model, seed);
            assert_eq!(sum(&version.scan(&ALL, Some(&every_key[..])).unwrap()), *model);
        }
    }
}

#[test]
fn a_version_is_read_while_its_table_is_written() {
    for seed in crate::seeds(1) {
        let (sender, receiver) = mpsc::sync_channel::<(Version, Model)>(4);
        let writer = std::thread::spawn(move || {
            let mut random = StdRng::seed_from_u64(seed);
            let mut table = keyed_table();
            let mut model = Model::new();
            for _ in 0..300 {
                upsert(&mut table, &mut model, &mut random);
                sender.send((table.version(), model.clone())).unwrap();
            }
        });
        let mut random = StdRng::seed_from_u64(seed + 1);
        for (version, model) in receiver {
            for _ in 0..4 {
                check_look_up(&version, &model, &mut random, seed);
            }
        }
        writer.join().unwrap();
    }
}

#[test]
fn a_version_of_a_table_with_no_key_has_its_rows_until_a_retraction() {
    for seed in crate::seeds(4) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut table =
            Table::new(&columns(), &[], Envelope::Diff, true, &memory_for(seed)).unwrap();
        let is_partitioned = seed & 1 == 1;
        if is_partitioned {
            table.set_partitions(partitions());
        }
        let mut model = Model::new();
        let mut held = Vec::new();
        for step in 1..=200_u32 {
            // The large batch cuts a run of small ones, which are otherwise joined.
            let size: usize = if step == 50 { 1200 } else { random.random_range(1..4) };
            let mut records: Vec<(Row, i64)> = Vec::new();
            for _ in 0..size {
                records.push((random_row(&mut random), random.random_range(1..3)));
            }
            add_batches(&mut model, &table.apply(batch(&records)).unwrap());
            if step.is_multiple_of(25) {
                held.push((table.version(), model.clone()));
            }
        }

        let row = model.keys().next().unwrap().clone();
        add_batches(&mut model, &table.apply(batch(&[(row.clone(), -1)])).unwrap());
        assert!(!table.version().has_rows());
        assert_eq!(table.version().total(), model.values().sum::<i64>(), "seed {seed}");
        assert_eq!(sum(&table.batches().unwrap()), model, "seed {seed}");
        if is_partitioned {
            drop_partition(&mut table, &mut model, row.1);
            held.push((table.version(), model.clone()));
        }
        let stored: usize = table.batches().unwrap().iter().map(ChangeBatch::len).sum();
        assert_eq!(table.version().count(), stored, "seed {seed}");
        for (version, model) in &held {
            assert!(version.has_rows());
            check_scans(version, model, seed);
        }
    }
}

#[test]
fn partitions_keep_their_rows_after_being_stored() {
    let mut table = keyed_table();
    table.set_partitions(partitions());
    let changes = table.apply(batch(&[((1, 3, "a".into()), 1), ((2, 0, "b".into()), 1)])).unwrap();
    let stored = cbor::encode(table.partitions().unwrap()).unwrap();
    table.set_partitions(cbor::decode(&stored).unwrap());
    check_scans(&table.version(), &sum(&changes), 0);
}

#[test]
fn wide_rows_are_gathered_in_batches_that_fit() {
    let wide = "w".repeat(BATCH_BYTES / 8);
    let mut table = keyed_table();
    for key in 0..12 {
        table.apply(batch(&[((key, 0, wide.clone()), 1)])).unwrap();
    }
    let before = table.version();
    let narrow: Vec<(Row, i64)> = (0..12).map(|key| ((key, 0, String::new()), 1)).collect();
    let changes = table.apply(batch(&narrow)).unwrap();
    let found = before.scan(&ALL, Some(&[numbers(0..12)][..])).unwrap();
    for (batches, rows) in [(changes, 24), (found, 12)] {
        assert_eq!(batches.iter().map(ChangeBatch::len).sum::<usize>(), rows);
        assert!(batches.iter().all(|batch| batch.bytes() <= BATCH_BYTES));
    }
}

#[test]
fn an_overlay_reads_its_own_version_and_commits_against_the_latest() {
    let row = |key: i64, text: &str| -> (Row, i64) { ((key, 0, text.into()), 1) };
    let mut table = keyed_table();
    table.apply(batch(&[row(1, "old"), row(2, "old")])).unwrap();
    let version = table.version();
    let mut overlay = Overlay::new(&version).unwrap();
    overlay.edit(&version, &[batch(&[row(1, "old")])], &[batch(&[row(1, "mine")])]).unwrap();

    table.apply(batch(&[row(2, "theirs")])).unwrap();
    let stored = version.scan(&ALL, None).unwrap();
    let seen = overlay.scan(&version, stored, &ALL, None).unwrap();
    assert_eq!(sum(&seen), Model::from([row(1, "mine"), row(2, "old")]));
    assert_eq!(sum(&overlay.records(&table.version()).unwrap()), Model::from([row(1, "mine")]));

    table.apply(batch(&[row(1, "theirs")])).unwrap();
    assert!(overlay.records(&table.version()).unwrap_err().is(Code::Conflict));
}

/// One epoch of a view: additions, retractions, and now and then one that comes before its row.
fn random_changes(model: &Model, random: &mut StdRng) -> Vec<ChangeBatch> {
    let rows: Vec<(&Row, &i64)> = model.iter().collect();
    let mut changes: Vec<(Row, i64)> = Vec::new();
    for _ in 0..random_size(random).min(80) {
        match rows.choose(random) {
            Some(&(row, &count)) if random.random_bool(0.35) => changes.push((row.clone(), -count)),
            _ if random.random_bool(0.02) => changes.push((random_row(random), -1)),
            _ => changes.push((random_row(random), random.random_range(1..3))),
        }
    }
    changes.chunks(50).map(batch).collect()
}

fn check_copy(copy: &ReadCopy, model: &Model, seed: u64) {
    let batches = copy.scan(&ALL, None).unwrap();
    assert_eq!(sum(&batches), *model, "seed {seed}");
    assert_eq!(batches.iter().map(ChangeBatch::len).sum::<usize>(), copy.rows(), "seed {seed}");
    // A query counts on every row that it is given, so none may be there only to cancel another.
    for batch in &batches {
        for at in 0..batch.len() {
            let (row, diff) = sum(&[batch.slice(at, 1)]).pop_first().unwrap();
            assert_eq!(model.get(&row).map(|count| count.signum()), Some(diff.signum()));
        }
    }
}

#[test]
fn a_read_copy_follows_changes_and_leaves_its_forerunners_as_they_were() {
    for seed in crate::seeds(3) {
        let mut random = StdRng::seed_from_u64(seed);
        let key = &ALL[..(seed % 3) as usize];
        let mut model = Model::new();
        let mut copy = ReadCopy::new(Vec::new(), key).unwrap();
        let mut held = Vec::new();
        for step in 1..=200_u32 {
            let changes = random_changes(&model, &mut random);
            add_batches(&mut model, &changes);
            copy = match copy.with_changes(&changes).unwrap() {
                Some(next) => next,
                None => {
                    assert!(key.is_empty(), "seed {seed}");
                    ReadCopy::new(vec![batch(&Vec::from_iter(model.clone()))], key).unwrap()
                }
            };
            if !key.is_empty() {
                let (keys, wanted) = random_keys(&mut random);
                let part = random.random_range(0..PARTS);
                let keys = [keys[0].clone(), numbers(std::iter::repeat_n(part, keys[0].len()))];
                let found = sum(&copy.scan(&ALL, Some(&keys[..key.len()])).unwrap());
                let is_wanted =
                    |row: &Row| wanted.contains(&row.0) && (key.len() == 1 || row.1 == part);
                assert_eq!(found, only(&model, is_wanted), "seed {seed}");
            }
            if step.is_multiple_of(15) {
                held.push((copy.clone(), model.clone()));
            }
        }
        let emptying: Vec<(Row, i64)> =
            model.into_iter().map(|(row, count)| (row, -count)).collect();
        held.push((copy.with_changes(&[batch(&emptying)]).unwrap().unwrap(), Model::new()));
        for (copy, model) in &held {
            check_copy(copy, model, seed);
        }
    }
}

#[test]
fn a_read_copy_is_given_up_only_where_a_change_would_rewrite_many_rows() {
    let rows: Vec<(Row, i64)> = (0..5000).map(|key| ((key, 0, String::new()), 1)).collect();
    let addition = [batch(&rows[..1])];
    let retraction = [addition[0].negated()];
    let copy = |key: &[usize]| ReadCopy::new(vec![batch(&rows)], key).unwrap();
    assert_eq!(copy(&[]).with_changes(&addition).unwrap().unwrap().rows(), 5001);
    assert!(copy(&[]).with_changes(&retraction).unwrap().is_none());
    assert_eq!(copy(&[0]).with_changes(&retraction).unwrap().unwrap().rows(), 4999);
    assert!(copy(&[1]).with_changes(&retraction).unwrap().is_none());
}

#[test]
fn a_read_copy_finds_a_key_in_any_of_its_equal_forms() {
    let floats = |value: f64| -> ArrayRef { Arc::new(Float64Array::from(vec![value])) };
    let rows = ChangeBatch::new(vec![floats(-0.0), numbers(7..8)], vec![1_i64]);
    let copy = ReadCopy::new(vec![rows], &[0]).unwrap();
    for zero in [0.0, -0.0] {
        let found = copy.scan(&[1], Some(&[floats(zero)][..])).unwrap();
        assert_eq!(found[0].columns()[0].as_primitive::<Int64Type>().value(0), 7);
    }
    assert!(copy.scan(&[1], Some(&[floats(1.0)][..])).unwrap().is_empty());
}

/// Among so many keys that are hashed, some pairs share their 32 bits, in one batch and in two.
#[test]
fn keys_that_share_a_code_stay_apart() {
    const COUNT: i64 = 250_000;
    let key = |number: i64| number * 1_000_003 + (1 << 40);
    let records = |numbers: &[i64], part: i64, diff: i64| {
        batch(&Vec::from_iter(numbers.iter().map(|&it| ((key(it), part, String::new()), diff))))
    };
    // The count of the rows with these keys, and the sum of their `p`.
    let found = |version: &Version, wanted: std::ops::Range<i64>| {
        let rows = version.scan(&[1], Some(&[numbers(wanted.map(key))])).unwrap();
        let parts = rows.iter().flat_map(|it| it.columns()[0].as_primitive::<Int64Type>().values());
        parts.fold((0, 0), |(count, sum), part| (count + 1, sum + part))
    };
    for memory in [Memory::default(), Memory::new(crate::on_disk())] {
        let mut table = keyed_table_in(&memory);
        table.apply(records(&Vec::from_iter(0..COUNT), 1, 1)).unwrap();
        let first = table.version();
        table.apply(records(&Vec::from_iter(COUNT / 2..2 * COUNT), 2, 1)).unwrap();
        table.apply(records(&Vec::from_iter((0..3 * COUNT).step_by(2)), 0, -1)).unwrap();
        assert_eq!(table.version().count(), COUNT as usize);
        assert_eq!(found(&table.version(), 0..3 * COUNT), (COUNT, COUNT / 4 + 2 * (3 * COUNT / 4)));
        assert_eq!(found(&first, 0..2 * COUNT), (COUNT, COUNT));
    }
}
