//! The error of a failing view names a row that still fails, and is retracted whatever its wording.

use viewmill_change::{Code, ErrorCounts, FailingRow};
use viewmill_dataflow::{Dataflow, Transport};

use super::rows::{self, Row};
use super::{T, U, input, plan, run, start};

const SHARES: &str = "SELECT k, DIV(100, i) AS share FROM t";

fn started(sql: &str) -> Dataflow {
    let mut dataflow = start(Transport::Process(2));
    dataflow.create(10, &plan(sql, false).plan, None).unwrap();
    dataflow
}

fn zero(k: i64, diff: i64) -> (Row, i64) {
    (rows::of(k, 0, "a"), diff)
}

/// Saves the view and loads it again, with its errors as `rewrite` leaves them.
fn reload(dataflow: &mut Dataflow, rewrite: impl FnOnce(ErrorCounts) -> ErrorCounts) {
    let mut state = dataflow.save(10).unwrap();
    state.errors = rewrite(state.errors);
    dataflow.remove(10).unwrap();
    dataflow.create(10, &plan(SHARES, false).plan, Some(state)).unwrap();
}

#[test]
fn the_named_row_is_one_that_still_fails() {
    let mut dataflow = started(SHARES);
    run(&mut dataflow, input(T, &[zero(1, 1), (rows::of(2, 5, "a"), 1), zero(3, 1)]), &[10], 0);
    for k in [1, 3] {
        let error = dataflow.check(10).unwrap_err();
        let values = vec![k.to_string(), "0".into()];
        assert_eq!(
            error.row(),
            Some(&FailingRow { relation: Some(T), columns: vec![0, 1], values })
        );
        assert_eq!(error.to_string(), error.clone().without_row().to_string());
        run(&mut dataflow, input(T, &[zero(k, -1)]), &[10], 0);
    }
    dataflow.check(10).unwrap();
}

#[test]
fn a_pair_that_fails_is_retracted_from_any_place_in_a_batch() {
    let mut dataflow =
        started("SELECT t.k, u.s FROM t LEFT JOIN u ON t.k = u.k AND DIV(u.i, t.i) > 0");
    run(&mut dataflow, input(U, &[(rows::of(1, 7, "a"), 1)]), &[10], 0);
    run(&mut dataflow, input(T, &[(rows::of(1, 5, "a"), 1), zero(1, 1)]), &[10], 0);
    let error = dataflow.check(10).unwrap_err();
    let row = error.row().unwrap();
    assert!(row.relation.is_none() && row.columns.is_empty(), "{row:?}");
    run(&mut dataflow, input(T, &[zero(1, -1)]), &[10], 0);
    dataflow.check(10).unwrap();
}

#[test]
fn a_stored_error_in_other_words_is_retracted() {
    let mut dataflow = started(SHARES);
    run(&mut dataflow, input(T, &[zero(1, 1)]), &[10], 0);
    reload(&mut dataflow, |errors| {
        let mut reworded = ErrorCounts::default();
        reworded.add(errors.check().unwrap_err().reworded(|_| "nought will not do".into()), 1);
        reworded
    });
    assert!(dataflow.check(10).is_err());
    run(&mut dataflow, input(T, &[zero(1, -1)]), &[10], 0);
    dataflow.check(10).unwrap();
}

#[test]
fn stored_errors_that_name_no_row_are_retracted() {
    let mut dataflow = started(SHARES);
    run(&mut dataflow, input(T, &[zero(1, 1), zero(2, 1), zero(3, 1)]), &[10], 0);
    reload(&mut dataflow, |errors| {
        let mut older = ErrorCounts::default();
        older.add(errors.check().unwrap_err().without_row(), 1);
        older.add(Code::DivisionByZero.error("in other words"), 1);
        older.add(Code::BadData.error("with another code"), 1);
        older
    });
    for k in 1..=3 {
        assert!(dataflow.check(10).unwrap_err().row().is_none());
        run(&mut dataflow, input(T, &[zero(k, -1)]), &[10], 0);
    }
    dataflow.check(10).unwrap();
}
