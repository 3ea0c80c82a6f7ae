//! One wide row of `u` meets many rows of `t`. Every answer must be right, and every batch that is
//! emitted, read or saved must have been cut by bytes.

use rand::prelude::*;
use viewmill::arrow::array::{Array, ArrayRef, AsArray};
use viewmill::arrow::compute::cast;
use viewmill::arrow::datatypes::{DataType, Int64Type};
use viewmill_change::{BATCH_BYTES, ChangeBatch, Code};
use viewmill_dataflow::{Outputs, Transport};

use super::rows::{self, Row};
use super::{T, U, input, plan, run, start};

const WIDTH: i64 = 270_000;
/// So many copies of the wide row are a little more than one batch.
const FEW_HITS: i64 = 70;
const JOIN: &str = "FROM t JOIN u ON t.k = u.k";

/// The rows of `t`. The wide row starts with the text of every second one.
fn hits(count: i64) -> Vec<(Row, i64)> {
    (0..count).map(|i| (rows::of(1, i, if i % 2 == 0 { "aa" } else { "ab" }), 1)).collect()
}

/// The wide row. Its commas part it into `parts` texts.
fn document(parts: i64, diff: i64) -> Outputs {
    let commas = parts as usize - 1;
    let body = "a".repeat(WIDTH as usize - commas) + &",".repeat(commas);
    input(U, &[(rows::of(1, -1, &body), diff)])
}

/// A number itself, the length of a text, or the sum of these over an array.
fn weight(column: &ArrayRef, row: usize) -> i64 {
    match column.data_type() {
        _ if column.is_null(row) => 0,
        DataType::Utf8 => column.as_string::<i32>().value(row).len() as i64,
        DataType::List(_) => {
            let elements = column.as_list::<i32>().value(row);
            (0..elements.len()).map(|at| weight(&elements, at)).sum()
        }
        _ => {
            let number = cast(&column.slice(row, 1), &DataType::Int64).unwrap();
            number.as_primitive::<Int64Type>().value(0)
        }
    }
}

/// The number of rows, and the sum of the weights of all their values.
fn digest(batches: &[ChangeBatch]) -> (i64, i64) {
    let mut rows = 0_i64;
    let mut total = 0_i64;
    for batch in batches {
        assert!(batch.len() == 1 || batch.bytes() <= BATCH_BYTES, "{} bytes", batch.bytes());
        for (row, diff) in batch.diffs().iter().enumerate() {
            rows += diff;
            total += diff * batch.columns().iter().map(|column| weight(column, row)).sum::<i64>();
        }
    }
    (rows, total)
}

/// Builds the view, with either table first. Then it saves and loads it, and retracts the wide row.
fn check(sql: &str, count: i64, expected: (i64, i64), is_document_first: bool) {
    let plan = plan(sql, false).plan;
    let mut dataflow = start(Transport::Process(2));
    dataflow.create(10, &plan, None).unwrap();
    let mut inputs = [input(T, &hits(count)), document(count, 1)];
    if is_document_first {
        inputs.reverse();
    }
    let mut changes = Vec::new();
    for inputs in inputs {
        changes.extend(run(&mut dataflow, inputs, &[10], 0).remove(&10).unwrap_or_default());
    }
    dataflow.check(10).unwrap_or_else(|error| panic!("{sql}: {error}"));
    assert_eq!(digest(&changes), expected, "the changes of {sql}");
    drop(changes);

    let state = dataflow.save(10).unwrap();
    for saved in &state.operators {
        assert!(saved.rows.bytes() <= BATCH_BYTES + WIDTH as usize, "the state of {sql}");
    }
    dataflow = start(Transport::Process(3));
    dataflow.create(10, &plan, Some(state)).unwrap();
    assert_eq!(digest(&dataflow.read(10).unwrap()), expected, "the loaded rows of {sql}");

    run(&mut dataflow, document(count, -1), &[10], 0);
    dataflow.check(10).unwrap_or_else(|error| panic!("{sql}: {error}"));
    let mut without = start(Transport::Thread);
    without.create(10, &plan, None).unwrap();
    run(&mut without, input(T, &hits(count)), &[10], 0);
    let rest = digest(&without.read(10).unwrap());
    assert_eq!(digest(&dataflow.read(10).unwrap()), rest, "what is left of {sql}");
}

/// Some views, each with its digest where `t` has `n` rows.
type Cases = Vec<(String, (i64, i64))>;

fn joins(n: i64) -> Cases {
    let test = "starts_with(u.s, t.s)";
    vec![
        (format!("SELECT COUNT(*) AS n {JOIN} WHERE {test}"), (1, n / 2)),
        (format!("SELECT COUNT(u.k) AS n FROM t LEFT JOIN u ON t.k = u.k AND {test}"), (1, n / 2)),
        ("SELECT t.i, u.s FROM t LEFT JOIN u ON t.k = u.k".into(), (n, n * WIDTH + sum_below(n))),
    ]
}

fn aggregates(n: i64) -> Cases {
    let distinct = "COUNT(DISTINCT CAST(t.i AS TEXT) || u.s) AS texts";
    let leaders = "ARRAY_AGG(u.s ORDER BY t.i LIMIT 3) AS leaders";
    vec![
        (
            format!("SELECT t.i, ARRAY_AGG(u.s) AS bodies {JOIN} GROUP BY t.i"),
            (n, n * WIDTH + sum_below(n)),
        ),
        (
            format!("SELECT COUNT(*) AS n, SUM(t.i) AS total, {leaders} {JOIN}"),
            (1, n + sum_below(n) + 3 * WIDTH),
        ),
        (format!("SELECT MIN(t.i + 1) AS first_hit, {distinct} {JOIN}"), (1, 1 + n)),
    ]
}

fn windows(n: i64) -> Cases {
    let both = "(SELECT i, s FROM t UNION ALL SELECT i, s FROM u) AS mixed";
    vec![
        (
            format!("SELECT ROW_NUMBER() OVER (PARTITION BY t.k ORDER BY t.i) AS n, u.s {JOIN}"),
            (n, n * WIDTH + sum_below(n + 1)),
        ),
        (
            format!("SELECT LAG(u.s, 1, 'first') OVER (ORDER BY t.i) AS earlier {JOIN}"),
            (n, (n - 1) * WIDTH + 5),
        ),
        (
            format!("SELECT FIRST_VALUE(s) OVER (ORDER BY i) AS leader FROM {both}"),
            (n + 1, (n + 1) * WIDTH),
        ),
    ]
}

fn top_n_and_unnest(n: i64) -> Cases {
    vec![
        (format!("SELECT t.i, u.s {JOIN} ORDER BY t.i LIMIT 3"), (3, 3 + 3 * WIDTH)),
        (
            "SELECT s, UNNEST(string_to_array(s, ',')) AS part FROM u".into(),
            (n, n * WIDTH + WIDTH - (n - 1)),
        ),
    ]
}

fn sum_below(n: i64) -> i64 {
    n * (n - 1) / 2
}

fn check_in_seeded_order(cases: fn(i64) -> Cases) {
    for seed in crate::seeds(1) {
        let mut random = StdRng::seed_from_u64(seed);
        for (sql, expected) in cases(FEW_HITS) {
            check(&sql, FEW_HITS, expected, random.random_bool(0.5));
        }
    }
}

#[test]
fn joins_cut_their_pairs_in_either_order_of_arrival() {
    for (sql, expected) in joins(FEW_HITS) {
        check(&sql, FEW_HITS, expected, false);
        check(&sql, FEW_HITS, expected, true);
    }
}

#[test]
fn aggregates_cut_their_results_and_their_state() {
    check_in_seeded_order(aggregates);
}

#[test]
fn windows_take_a_partition_that_is_larger_than_a_batch() {
    check_in_seeded_order(windows);
}

#[test]
fn a_top_n_cuts_its_state_and_an_unnest_its_copies() {
    check_in_seeded_order(top_n_and_unnest);
}

#[test]
fn a_group_may_be_sorted_by_more_than_a_column_holds() {
    // This many make a group that is read in the shared layout.
    let n = 260;
    let sql = format!("SELECT ARRAY_AGG(t.i ORDER BY u.s, t.i) AS sorted {JOIN}");
    check(&sql, n, (1, sum_below(n)), false);
}

#[test]
fn an_array_of_over_a_gibibyte_is_an_error_of_its_group() {
    let mut dataflow = start(Transport::Thread);
    let sql = format!("SELECT t.k, ARRAY_AGG(u.s) AS bodies {JOIN} GROUP BY t.k");
    dataflow.create(10, &plan(&sql, false).plan, None).unwrap();
    run(&mut dataflow, document(1, 1), &[10], 0);
    run(&mut dataflow, input(T, &[(rows::of(1, 0, ""), 9000)]), &[10], 0);
    let error = dataflow.check(10).unwrap_err();
    assert!(error.is(Code::Limit), "{error}");
    assert_eq!(error.row().unwrap().values, ["1"]);

    run(&mut dataflow, input(T, &[(rows::of(1, 0, ""), -8998)]), &[10], 0);
    dataflow.check(10).unwrap();
    assert_eq!(digest(&dataflow.read(10).unwrap()), (1, 1 + 2 * WIDTH));
}
