//! Pins the state that each operator's header promises.

use viewmill_dataflow::Transport;

use super::rows::{self, Row};
use super::{T, U, plan, run, start};

const GROUPS: i64 = 10;
const ROWS: i64 = 5000;

/// The rows that the view's operators hold, after each epoch of one of `diffs` for the same rows.
fn held(sql: &str, append_only: bool, diffs: &[i64]) -> Vec<usize> {
    let mut dataflow = start(Transport::Process(2));
    dataflow.create(9, &plan(sql, append_only).plan, None).unwrap();
    let step = |&diff: &i64| {
        let row = |i| {
            (
                Row {
                    k: Some(i % GROUPS),
                    i: Some(i * 7919 % ROWS),
                    f: None,
                    s: None,
                    b: None,
                    at: Some(i),
                },
                diff,
            )
        };
        let changes = rows::batch(&(0..ROWS).map(row).collect::<Vec<_>>());
        let inputs = [(T, vec![changes.clone()]), (U, vec![changes])].into();
        run(&mut dataflow, inputs, &[9], 4000);
        dataflow.measure(9).unwrap().iter().map(|size| size.rows).sum()
    };
    diffs.iter().map(step).collect()
}

#[test]
fn sums_hold_only_groups() {
    assert_eq!(
        held("SELECT k, COUNT(*), SUM(i), AVG(i) FROM t GROUP BY k", false, &[1, 1, -2]),
        [10, 10, 0]
    );
}

#[test]
fn distinct_holds_each_pair_once() {
    assert_eq!(
        held("SELECT k, COUNT(DISTINCT i) FROM t GROUP BY k", false, &[1, 1, -2]),
        [5010, 5010, 0]
    );
}

#[test]
fn a_top_n_holds_every_row_unless_the_table_only_grows() {
    let array = "SELECT k, ARRAY_AGG(i ORDER BY i DESC LIMIT 3) FROM t GROUP BY k";
    assert_eq!(held(array, false, &[1, -1]), [5010, 0]);
    assert_eq!(held(array, true, &[1, 1]), [40, 40]);
    let ranking = "SELECT k, i FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY i) <= 3";
    assert_eq!(held(ranking, false, &[1, -1]), [5000, 0]);
    assert_eq!(held(ranking, true, &[1, 1]), [30, 30]);
}

#[test]
fn retractions_in_a_tail_do_not_pile_up() {
    let churn: Vec<i64> = [1].into_iter().chain([1, -1].repeat(10)).collect();
    let most = held("SELECT k, MAX(i) FROM t GROUP BY k", false, &churn).into_iter().max();
    // Each row is there up to twice, and at most half of a tail may be dead.
    assert!(most < Some(2 * 2 * ROWS as usize), "{most:?}");
}

#[test]
fn a_join_holds_both_inputs() {
    assert_eq!(held("SELECT COUNT(*) FROM t JOIN u USING (i)", false, &[1, -1]), [10_001, 1]);
}

#[test]
fn a_now_filter_forgets_the_rows_that_have_left() {
    assert_eq!(
        held("SELECT COUNT(*) FROM t WHERE at > now() - INTERVAL '100 seconds'", false, &[1]),
        [1100]
    );
}
