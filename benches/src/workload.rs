//! Seeded changes, and the engine's side of taking them.

use std::sync::Arc;

use rand::prelude::*;
use viewmill::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use viewmill::arrow::compute::cast;
use viewmill::arrow::datatypes::{DataType, Int64Type};
use viewmill::{Engine, Options};

/// A key, a value and a diff.
pub type Change = (i64, i64, i64);

pub fn random() -> StdRng {
    StdRng::seed_from_u64(2013)
}

/// Half of the draws fall on an eighth of the keys, and a tenth on a thousandth.
pub fn skewed_key(random: &mut StdRng, keys: i64) -> i64 {
    (random.random::<f64>().powi(3) * keys as f64) as i64
}

/// A fifth of the changes retract a row, chosen evenly among those that are there.
pub fn changes(count: usize, keys: i64) -> Vec<Change> {
    let (mut random, mut live) = (random(), Vec::<Change>::new());
    let change = |_| {
        if !live.is_empty() && random.random_bool(0.2) {
            let (key, value, _) = live.swap_remove(random.random_range(0..live.len()));
            return (key, value, -1);
        }
        live.push((skewed_key(&mut random, keys), random.random_range(0..1_000_000_000), 1));
        live[live.len() - 1]
    };
    (0..count).map(change).collect()
}

pub fn batch<const N: usize>(columns: [(&str, Vec<i64>); N]) -> RecordBatch {
    let column = |(name, values)| (name, Arc::new(Int64Array::from(values)) as ArrayRef);
    RecordBatch::try_from_iter(columns.map(column)).expect("the columns have one length")
}

/// Batches with the columns `k` and `v`, and their diffs.
pub fn epochs(changes: &[Change], rows: usize) -> Vec<(RecordBatch, Vec<i64>)> {
    let epoch = |changes: &[Change]| {
        let part = |pick: fn(&Change) -> i64| changes.iter().map(pick).collect();
        (
            batch([("k", part(|change| change.0)), ("v", part(|change| change.1))]),
            part(|change| change.2),
        )
    };
    changes.chunks(rows).map(epoch).collect()
}

/// One worker, with `sql` run and a null sink on its view `result`.
pub fn engine(sql: &str) -> Engine {
    let engine = Engine::open(Options::default().workers(1)).expect("the engine starts");
    engine
        .execute(&format!("{sql}; CREATE SINK out FROM result WITH (connector = 'null')"))
        .expect("the SQL is valid");
    engine
}

/// The rows of `result`, sorted, each as its integers with any array spread out.
pub fn result(engine: &Engine) -> Vec<Vec<i64>> {
    let integers = |values: &ArrayRef| {
        cast(values, &DataType::Int64).expect("a number").as_primitive::<Int64Type>().clone()
    };
    let mut all = Vec::new();
    for batch in engine.execute("SELECT * FROM result").expect("the view is healthy")[0].batches() {
        let mut rows = vec![Vec::new(); batch.num_rows()];
        for column in batch.columns() {
            match column.as_list_opt::<i32>() {
                Some(lists) => rows
                    .iter_mut()
                    .zip(lists.iter().flatten())
                    .for_each(|(row, list)| row.extend(integers(&list).values())),
                None => rows
                    .iter_mut()
                    .zip(integers(column).values())
                    .for_each(|(row, value)| row.push(*value)),
            }
        }
        all.extend(rows);
    }
    all.sort_unstable();
    all
}

/// Adds a value to a model whose rows are a key, its sum and its ten largest values.
pub fn add_to_top_ten(model: &mut std::collections::BTreeMap<i64, Vec<i64>>, key: i64, value: i64) {
    let row = model.entry(key).or_insert_with(|| vec![key, 0]);
    row[1] += value;
    row.insert(2 + row[2..].partition_point(|&other| other >= value), value);
    row.truncate(12);
}
