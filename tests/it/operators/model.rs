//! Views, each beside the slow and obvious way to compute it from all the rows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use num_bigint::BigInt;
use viewmill::arrow::array::Float64Array;

use super::rows::Row;
use crate::results::cells;

#[derive(Default)]
pub struct Tables {
    pub t: Vec<Row>,
    pub u: Vec<Row>,
    pub now_seconds: i64,
}

type Table = Vec<Vec<String>>;
/// None while a row makes the view fail.
type Model = Box<dyn Fn(&Tables) -> Option<Table>>;

pub struct View {
    pub sql: String,
    pub model: Model,
}

fn view(sql: &str, model: impl Fn(&Tables) -> Option<Table> + 'static) -> View {
    View { sql: sql.into(), model: Box::new(model) }
}

fn text(value: Option<impl Display>) -> String {
    value.map_or("NULL".into(), |value| value.to_string())
}

fn float(value: Option<f64>) -> String {
    cells(&[Arc::new(Float64Array::from(vec![value]))], 1).remove(0).remove(0)
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).unwrap()
}

fn array(items: impl Iterator<Item = String>) -> String {
    let items: Vec<String> = items.collect();
    text((!items.is_empty()).then(|| format!("[{}]", items.join(","))))
}

fn sorted<'a, K: Ord>(rows: &[&'a Row], key: impl Fn(&'a Row) -> K) -> std::vec::IntoIter<&'a Row> {
    let mut rows = rows.to_vec();
    rows.sort_by_key(|row| key(row));
    rows.into_iter()
}

/// A float's place in SQL's order, in which -0.0 is 0.0 and NaN is greatest.
fn place(value: f64) -> i64 {
    let bits = (value + 0.0).to_bits() as i64;
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// Every finite float is a whole number of 2^-1074.
fn units(value: f64) -> BigInt {
    let (field, fraction) = (value.to_bits() >> 52 & 0x7ff, value.to_bits() & ((1 << 52) - 1));
    let size = BigInt::from(fraction | u64::from(field > 0) << 52) << field.saturating_sub(1);
    if value < 0.0 { -size } else { size }
}

/// The nearest float, by way of enough decimal digits and the standard library's parser.
fn quotient(top: BigInt, bottom: BigInt) -> f64 {
    let scaled = top * BigInt::from(10).pow(1100);
    let rest = if &scaled % &bottom == BigInt::ZERO { 0 } else { 1 };
    format!("{}{rest}e-1101", scaled / bottom).parse().unwrap()
}

fn float_mean(values: &[f64], count: usize) -> Option<f64> {
    let special: f64 = values.iter().filter(|value| !value.is_finite()).sum();
    let finite = || quotient(values.iter().copied().map(units).sum(), BigInt::from(count) << 1074);
    (!values.is_empty()).then(|| if special == 0.0 { finite() } else { special })
}

/// From each value's distance to the mean, all in units of one over `unit`.
fn variance(values: Vec<BigInt>, unit: BigInt, sample: bool) -> Option<f64> {
    let (count, sum) = (values.len(), values.iter().sum::<BigInt>());
    let squares = values.iter().map(|value| (value * count - &sum).pow(2)).sum();
    (count > usize::from(sample))
        .then(|| quotient(squares, (unit * count).pow(2) * (count - usize::from(sample))))
}

type Aggregate = (&'static str, fn(&[&Row]) -> String);

fn integers(rows: &[&Row]) -> Vec<i64> {
    rows.iter().filter_map(|row| row.i).collect()
}

fn floats(rows: &[&Row]) -> Vec<f64> {
    rows.iter().filter_map(|row| row.f).collect()
}

fn total(values: impl IntoIterator<Item = i64>) -> Option<i128> {
    values.into_iter().map(i128::from).reduce(|a, b| a + b)
}

/// Those whose state is one cell a group, and so are combined before the exchange.
const CELLS: [Aggregate; 15] = [
    ("COUNT(*)", |rows| rows.len().to_string()),
    ("COUNT(s)", |rows| rows.iter().filter(|row| row.s.is_some()).count().to_string()),
    ("COUNTIF(b)", |rows| rows.iter().filter(|row| row.b == Some(true)).count().to_string()),
    ("SUM(i)", |rows| text(total(integers(rows)))),
    ("SUM(i) FILTER (WHERE b)", |rows| {
        text(total(rows.iter().filter(|row| row.b == Some(true)).filter_map(|row| row.i)))
    }),
    ("AVG(i)", |rows| {
        float(total(integers(rows)).map(|sum| quotient(sum.into(), integers(rows).len().into())))
    }),
    ("SUM(f)", |rows| float(float_mean(&floats(rows), 1))),
    ("AVG(f)", |rows| float(float_mean(&floats(rows), floats(rows).len()))),
    ("VAR_SAMP(i)", |rows| {
        float(variance(integers(rows).into_iter().map(BigInt::from).collect(), 1.into(), true))
    }),
    ("STDDEV_POP(f)", |rows| match floats(rows) {
        values if values.iter().any(|value| !value.is_finite()) => "NaN".into(),
        // Scaled up where its square would be too small for a float.
        values if values.iter().all(|value| value.abs() < 1e-300) => float(
            variance(values.into_iter().map(units).collect(), 1.into(), false)
                .map(|v| v.sqrt() * 5e-324),
        ),
        values => float(
            variance(values.into_iter().map(units).collect(), BigInt::from(1) << 1074, false)
                .map(f64::sqrt),
        ),
    }),
    ("BIT_AND(i)", |rows| text(integers(rows).into_iter().reduce(|a, b| a & b))),
    ("BIT_OR(i)", |rows| text(integers(rows).into_iter().reduce(|a, b| a | b))),
    ("BIT_XOR(i)", |rows| text(integers(rows).into_iter().reduce(|a, b| a ^ b))),
    ("LOGICAL_AND(b)", |rows| text(rows.iter().filter_map(|row| row.b).min())),
    ("BOOL_OR(b)", |rows| text(rows.iter().filter_map(|row| row.b).max())),
];

/// Those that keep only a few rows of a table that can only grow.
const LEADERS: [Aggregate; 12] = [
    ("MIN(i)", |rows| text(integers(rows).into_iter().min())),
    ("MAX(i)", |rows| text(integers(rows).into_iter().max())),
    ("MAX(f)", |rows| float(floats(rows).into_iter().max_by(f64::total_cmp))),
    ("ANY_VALUE(s)", |rows| text(rows.iter().filter_map(|row| row.s.as_ref()).min())),
    ("MAX_BY(s, i)", |rows| {
        text(
            sorted(rows, |r| (Reverse(r.i), r.s.is_none(), &r.s))
                .find(|r| r.i.is_some())
                .and_then(|r| r.s.as_ref()),
        )
    }),
    ("MIN_BY(i, f)", |rows| {
        text(
            sorted(rows, |r| (r.f.map(place), r.i.is_none(), r.i))
                .find(|r| r.f.is_some())
                .and_then(|r| r.i),
        )
    }),
    ("ARRAY_AGG(i ORDER BY i DESC LIMIT 10)", |rows| {
        array(sorted(rows, |r| Reverse(r.i)).take(10).map(|r| json(&r.i)))
    }),
    ("ARRAY_AGG(i ORDER BY i DESC NULLS FIRST LIMIT 100)", |rows| {
        array(sorted(rows, |r| (r.i.is_some(), Reverse(r.i))).take(100).map(|r| json(&r.i)))
    }),
    ("ARRAY_AGG(s IGNORE NULLS ORDER BY f DESC, i LIMIT 3)", |rows| {
        array(
            sorted(rows, |r| (Reverse(r.f.map(place)), r.i, &r.s))
                .filter(|r| r.s.is_some())
                .take(3)
                .map(|r| json(&r.s)),
        )
    }),
    ("ARRAY_AGG(STRUCT(s, b) ORDER BY i DESC LIMIT 2)", |rows| {
        array(
            sorted(rows, |r| (Reverse(r.i), &r.s, r.b))
                .take(2)
                .map(|r| format!(r#"{{"s":{},"b":{}}}"#, json(&r.s), json(&r.b))),
        )
    }),
    ("ARRAY_AGG(DISTINCT i ORDER BY i DESC LIMIT 4)", |rows| {
        array(rows.iter().map(|row| row.i).collect::<BTreeSet<_>>().iter().rev().take(4).map(json))
    }),
    ("ARRAY_AGG(i LIMIT 0)", |_| "NULL".into()),
];

const WHOLE_GROUPS: [Aggregate; 7] = [
    ("COUNT(DISTINCT f)", |rows| {
        floats(rows).into_iter().map(place).collect::<BTreeSet<_>>().len().to_string()
    }),
    ("APPROX_COUNT_DISTINCT(s)", |rows| {
        rows.iter().filter_map(|row| row.s.as_ref()).collect::<BTreeSet<_>>().len().to_string()
    }),
    ("SUM(DISTINCT i)", |rows| text(total(BTreeSet::from_iter(integers(rows))))),
    ("ARRAY_AGG(i)", |rows| array(sorted(rows, |r| r.i).map(|r| json(&r.i)))),
    ("STRING_AGG(s, '/' ORDER BY i DESC)", |rows| {
        text(
            sorted(rows, |r| (Reverse(r.i), &r.s))
                .filter_map(|r| r.s.clone())
                .reduce(|all, next| all + "/" + &next),
        )
    }),
    ("PERCENTILE_DISC(0.25) WITHIN GROUP (ORDER BY i)", |rows| {
        text(
            sorted(rows, |r| r.i)
                .filter_map(|r| r.i)
                .nth(integers(rows).len().div_ceil(4).saturating_sub(1)),
        )
    }),
    ("MEDIAN(k)", |rows| {
        let keys: Vec<i64> = sorted(rows, |r| r.k).filter_map(|r| r.k).collect();
        float(
            keys.get(keys.len() / 2).map(|upper| (keys[(keys.len() - 1) / 2] + upper) as f64 / 2.0),
        )
    }),
];

fn groups<K: Ord>(rows: &[Row], key: impl Fn(&Row) -> K) -> BTreeMap<K, Vec<&Row>> {
    let mut groups = BTreeMap::<K, Vec<&Row>>::new();
    rows.iter().for_each(|row| groups.entry(key(row)).or_default().push(row));
    groups
}

fn grouped(keys: &str, key: fn(&Row) -> Vec<String>, aggregates: &'static [Aggregate]) -> View {
    let items: Vec<&str> =
        keys.split_terminator(',').chain(aggregates.iter().map(|(sql, _)| *sql)).collect();
    let global = keys.is_empty();
    view(&format!("SELECT {} FROM t GROUP BY ALL", items.join(", ")), move |tables| {
        let mut groups = groups(&tables.t, key);
        groups.extend((global && tables.t.is_empty()).then(Default::default));
        Some(
            groups
                .into_iter()
                .map(|(key, rows)| {
                    key.into_iter().chain(aggregates.iter().map(|(_, of)| of(&rows))).collect()
                })
                .collect(),
        )
    })
}

/// The rows of each `k`, by `i` downwards and then `s`, whose rank is at most 3.
fn ranked(function: &str, rank: fn(&[&Row], usize) -> usize) -> View {
    view(
        &format!(
            "SELECT k, i, s, {function}() OVER (PARTITION BY k ORDER BY i DESC) AS n FROM t QUALIFY n <= 3"
        ),
        move |tables| {
            let partition = |rows: Vec<&Row>| {
                let rows: Vec<&Row> = sorted(&rows, |r| (Reverse(r.i), &r.s)).collect();
                let top = (0..rows.len())
                    .map(|at| (rows[at], rank(&rows, at)))
                    .take_while(|(_, n)| *n <= 3);
                top.map(|(r, n)| vec![text(r.k), text(r.i), text(r.s.as_ref()), n.to_string()])
                    .collect::<Table>()
            };
            Some(groups(&tables.t, |row| row.k).into_values().flat_map(partition).collect())
        },
    )
}

fn matches(t: &Row, u: &Row) -> bool {
    t.k.is_some() && t.k == u.k && t.at.zip(u.at).is_some_and(|(t, u)| t < u)
}

fn joined(kind: &str, outer: [bool; 2]) -> View {
    view(
        &format!("SELECT t.b, u.i FROM t {kind} JOIN u ON t.k = u.k AND t.at < u.at"),
        move |Tables { t, u, .. }| {
            let pairs =
                t.iter().flat_map(|t| u.iter().filter(|u| matches(t, u)).map(|u| (t.b, u.i)));
            let left = t
                .iter()
                .filter(|t| outer[0] && !u.iter().any(|u| matches(t, u)))
                .map(|t| (t.b, None));
            let right = u
                .iter()
                .filter(|u| outer[1] && !t.iter().any(|t| matches(t, u)))
                .map(|u| (None, u.i));
            Some(pairs.chain(left).chain(right).map(|(b, i)| vec![text(b), text(i)]).collect())
        },
    )
}

fn filtered(test: &str, passes: fn(&Row, &Tables) -> bool) -> View {
    view(&format!("SELECT k, b FROM t WHERE {test}"), move |tables| {
        Some(
            tables
                .t
                .iter()
                .filter(|row| passes(row, tables))
                .map(|row| vec![text(row.k), text(row.b)])
                .collect(),
        )
    })
}

pub fn views() -> Vec<View> {
    const MATCH: &str = "(SELECT 1 FROM u WHERE t.k = u.k AND t.at < u.at)";
    vec![
        grouped("k", |row| vec![text(row.k)], &CELLS),
        grouped("", |_| Vec::new(), &CELLS[..6]),
        grouped("k", |row| vec![text(row.k)], &LEADERS),
        grouped("", |_| Vec::new(), &LEADERS[..7]),
        grouped("b,s", |row| vec![text(row.b), text(row.s.as_ref())], &WHOLE_GROUPS),
        grouped("f", |row| vec![float(row.f.map(|f| f + 0.0))], &CELLS[..1]),
        view("SELECT DIV(100, i), k FROM t", |tables| {
            tables
                .t
                .iter()
                .map(|row| {
                    (row.i != Some(0)).then(|| vec![text(row.i.map(|i| 100 / i)), text(row.k)])
                })
                .collect()
        }),
        view("SELECT i, s FROM t ORDER BY i DESC LIMIT 5 OFFSET 2", |tables| {
            let rows = sorted(&Vec::from_iter(&tables.t), |r| (Reverse(r.i), &r.s));
            Some(rows.skip(2).take(5).map(|r| vec![text(r.i), text(r.s.as_ref())]).collect())
        }),
        ranked("ROW_NUMBER", |_, at| at + 1),
        ranked("RANK", |rows, at| rows.iter().filter(|other| other.i > rows[at].i).count() + 1),
        ranked("DENSE_RANK", |rows, at| {
            rows[..=at].iter().map(|other| other.i).collect::<BTreeSet<_>>().len()
        }),
        view(
            "SELECT i, LAG(i) OVER w, SUM(i) OVER w FROM u WINDOW w AS (PARTITION BY b ORDER BY i)",
            |tables| {
                let partition = |rows: Vec<&Row>| {
                    let values: Vec<Option<i64>> = sorted(&rows, |r| r.i).map(|r| r.i).collect();
                    let running = |upto: Option<i64>| {
                        total(values.iter().filter(|&&other| other <= upto).flatten().copied())
                    };
                    let row = |at: usize| {
                        vec![
                            text(values[at]),
                            text(at.checked_sub(1).and_then(|at| values[at])),
                            text(running(values[at])),
                        ]
                    };
                    (0..values.len()).map(row).collect::<Table>()
                };
                Some(groups(&tables.u, |row| row.b).into_values().flat_map(partition).collect())
            },
        ),
        joined("INNER", [false, false]),
        joined("LEFT", [true, false]),
        joined("FULL", [true, true]),
        filtered(&format!("EXISTS {MATCH}"), |t, tables| tables.u.iter().any(|u| matches(t, u))),
        filtered(&format!("NOT EXISTS {MATCH}"), |t, tables| {
            !tables.u.iter().any(|u| matches(t, u))
        }),
        filtered(&format!("b OR EXISTS {MATCH}"), |t, tables| {
            t.b == Some(true) || tables.u.iter().any(|u| matches(t, u))
        }),
        filtered("k NOT IN (SELECT k FROM u)", |t, tables| {
            tables.u.iter().all(|u| t.k.zip(u.k).is_some_and(|(t, u)| t != u))
        }),
        filtered(
            "at > now() - INTERVAL '5 seconds' AND at <= now() + INTERVAL '2 seconds'",
            |t, tables| {
                t.at.is_some_and(|at| at > tables.now_seconds - 5 && at <= tables.now_seconds + 2)
            },
        ),
    ]
}
