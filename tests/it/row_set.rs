//! Counted rows in memory, held against a plain map.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, StringArray};
use arrow::datatypes::DataType;
use rand::prelude::*;
use viewmill_change::{ChangeBatch, RowSet};

/// Rows of one length are stored in another way than rows of several, and a set can go from the
/// first to the second while some of its slots are free.
#[test]
fn rows_keep_their_counts_when_their_lengths_begin_to_differ() {
    for seed in crate::seeds(8) {
        let mut random = StdRng::seed_from_u64(seed);
        let mut set = RowSet::new(&[DataType::Utf8]).unwrap();
        let mut model = BTreeMap::<String, i64>::new();
        let first_uneven = random.random_range(0..30);
        for round in 0..40 {
            let retracted_share = random.random::<f64>();
            let retracted = model.iter().filter(|_| random.random_bool(retracted_share));
            let mut changes = Vec::from_iter(retracted.map(|(row, count)| (row.clone(), -count)));
            for _ in 0..random.random_range(0..200) {
                let width = if round < first_uneven { 20 } else { random.random_range(0..90) };
                let row = format!("{:width$}", random.random_range(0..500));
                changes.push((row, random.random_range(-1..4)));
            }
            let rows = StringArray::from_iter_values(changes.iter().map(|(row, _)| row));
            let diffs = Vec::from_iter(changes.iter().map(|(_, diff)| *diff));
            set.add(&ChangeBatch::new(vec![Arc::new(rows)], diffs));
            changes.into_iter().for_each(|(row, diff)| *model.entry(row).or_default() += diff);
            model.retain(|_, count| *count != 0);

            let mut held = Vec::new();
            for batch in set.batches() {
                let rows = batch.columns()[0].as_string::<i32>().iter().flatten();
                held.extend(rows.map(String::from).zip(batch.diffs().iter().copied()));
            }
            held.sort();
            assert_eq!(held, Vec::from_iter(model.clone()), "seed {seed}, round {round}");
        }
    }
}
