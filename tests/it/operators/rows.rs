//! The rows that the operators are fed: few keys, many ties, NULLs everywhere, and extremes.

use std::sync::Arc;

use rand::prelude::*;
use viewmill::arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray, TimestampMicrosecondArray,
};
use viewmill::arrow::datatypes::{DataType, SchemaRef};
use viewmill_change::{ChangeBatch, types};

#[derive(Clone, Debug)]
pub struct Row {
    pub k: Option<i64>,
    pub i: Option<i64>,
    pub f: Option<f64>,
    pub s: Option<String>,
    pub b: Option<bool>,
    /// In seconds.
    pub at: Option<i64>,
}

/// A row with only these columns filled.
pub fn of(k: i64, i: i64, s: &str) -> Row {
    Row { k: Some(k), i: Some(i), f: None, s: Some(s.into()), b: None, at: None }
}

pub fn schema() -> SchemaRef {
    use DataType::{Boolean, Float64, Int64, Utf8};
    types::schema([
        ("k", Int64),
        ("i", Int64),
        ("f", Float64),
        ("s", Utf8),
        ("b", Boolean),
        ("at", types::TIMESTAMP),
    ])
}

pub fn random(random: &mut StdRng) -> Row {
    fn maybe<T>(random: &mut StdRng, value: impl FnOnce(&mut StdRng) -> T) -> Option<T> {
        random.random_bool(0.85).then(|| value(random))
    }
    let integer = |random: &mut StdRng| match random.random_range(0..20) {
        0 => *[i64::MIN, i64::MAX, i64::MAX - 1].choose(random).unwrap(),
        1..=8 => random.random_range(-3..4),
        _ => random.random_range(-500..500),
    };
    let k = maybe(random, |random| random.random_range(0..3) * random.random_range(0..4));
    // Only some groups get values that are not finite, which would otherwise hide every sum.
    let float = |random: &mut StdRng| match random.random_range(0..20) {
        0 if k == Some(1) => *[f64::NAN, f64::INFINITY, f64::NEG_INFINITY].choose(random).unwrap(),
        1..=4 => *[0.0, -0.0, 0.1, 1e150, -1e150, 5e-324, 1e18].choose(random).unwrap(),
        _ => f64::from(random.random_range(-900..900)) / 7.0,
    };
    let text = |random: &mut StdRng| {
        ["a", "b", "é", "ab"]
            .choose(random)
            .unwrap()
            .repeat(*[0, 1, 1, 2, 31, 40].choose(random).unwrap())
    };
    Row {
        k,
        i: maybe(random, integer),
        f: maybe(random, float),
        s: maybe(random, text),
        b: maybe(random, |random| random.random_bool(0.8)),
        at: maybe(random, |random| random.random_range(0..45)),
    }
}

pub fn batch(changes: &[(Row, i64)]) -> ChangeBatch {
    let rows = || changes.iter().map(|(row, _)| row);
    let columns: Vec<ArrayRef> = vec![
        Arc::new(rows().map(|row| row.k).collect::<Int64Array>()),
        Arc::new(rows().map(|row| row.i).collect::<Int64Array>()),
        Arc::new(rows().map(|row| row.f).collect::<Float64Array>()),
        Arc::new(rows().map(|row| row.s.as_ref()).collect::<StringArray>()),
        Arc::new(rows().map(|row| row.b).collect::<BooleanArray>()),
        Arc::new(
            rows().map(|row| Some(row.at? * 1_000_000)).collect::<TimestampMicrosecondArray>(),
        ),
    ];
    ChangeBatch::new(columns, changes.iter().map(|(_, diff)| *diff).collect::<Vec<_>>())
}
