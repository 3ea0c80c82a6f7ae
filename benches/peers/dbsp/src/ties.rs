//! The top 10 of each key by `score DESC, v`, where many rows share a score.

use std::fs::File;

use dbsp::Runtime;
use dbsp::utils::Tup2;

use crate::circuits::output;
use crate::epochs::{self, Start};
use crate::{CHANGE_BYTES, Outcome, number, triples};

/// A row's score is its value modulo this, as in the Parquet file that `changes.py` writes.
const SCORES: i64 = 1000;

pub fn run(file: File) -> Outcome<()> {
    let (circuit, (changes, take)) = Runtime::init_circuit(number("--workers")?, |circuit| {
        let (rows, changes) = circuit.add_input_indexed_zset::<i64, Tup2<i64, i64>>();
        Ok((changes, output(rows.topk_asc(10), |Tup2(_, value)| value.to_string())))
    })?;
    let feed = |bytes: &[u8]| {
        // With the score negated, a pair's own order is the ranking's, and needs no comparator.
        let rows = triples(bytes)
            .map(|[key, value, diff]| Tup2(key, Tup2(Tup2(-(value % SCORES), value), diff)));
        changes.append(&mut rows.collect());
    };
    epochs::run(Start::now(), circuit, file, CHANGE_BYTES, feed, take)
}
