//! Running only the views that the router names must come to the same as running them all.

use std::collections::BTreeSet;
use std::sync::Arc;

use rand::prelude::*;
use viewmill::arrow::array::{
    ArrayRef, Float64Array, Int16Array, Int32Array, IntervalMonthDayNanoArray,
};
use viewmill::arrow::datatypes::{DataType, IntervalMonthDayNano};
use viewmill_change::{ChangeBatch, RelationId};
use viewmill_dataflow::{Outputs, Router, Transport};
use viewmill_plan::{Node, Plan, Scalar, Step};

use super::model::Tables;
use super::{T, U, change, changes_of, plan, rows, run, start};

/// In each, `#` stands for a small number.
const VIEWS: [&str; 18] = [
    "SELECT i FROM t WHERE k = #",
    "SELECT i FROM t WHERE # = k AND i > 0",
    "SELECT i FROM t WHERE i > 0 AND k = #",
    "SELECT COUNT(*) AS n, MAX(i) AS most FROM t WHERE k IN (#, #, NULL)",
    "SELECT s FROM t WHERE i IN (#, -#, 7, 8, 9, 10)",
    "SELECT i FROM t WHERE k = # OR k = #",
    "SELECT i FROM t WHERE k = # OR i = #",
    "SELECT i FROM t WHERE k NOT IN (#, #)",
    "SELECT i FROM t WHERE k IS NULL",
    "SELECT i FROM t WHERE s = 'a' AND b",
    "SELECT i FROM t WHERE f = 0",
    "SELECT i FROM t WHERE CAST(k AS TEXT) = '#'",
    "SELECT i FROM t WHERE k = # AND DIV(100, i) > 1",
    "SELECT i FROM t WHERE DIV(100, i) > 1 AND k = #",
    "SELECT i FROM t WHERE k = # UNION ALL SELECT k FROM t WHERE i = #",
    "SELECT i FROM t WHERE k = # UNION ALL SELECT k FROM t",
    "SELECT t.i, u.s FROM t JOIN u ON t.b = u.b WHERE t.k = #",
    "SELECT t.i, u.s FROM t LEFT JOIN u ON t.b = u.b AND u.k = #",
];

fn follow_every_view(seed: u64) {
    let mut random = StdRng::seed_from_u64(seed);
    let mut router = Router::default();
    let mut routed = start(Transport::Thread);
    let mut all = start(Transport::Thread);
    let mut texts = Vec::new();
    for (view, pattern) in (10..).zip(VIEWS) {
        let mut sql = pattern.to_string();
        while sql.contains('#') {
            sql = sql.replacen('#', &random.random_range(0..4_u8).to_string(), 1);
        }
        let plan = plan(&sql, false).plan;
        router.add(view, &plan);
        routed.create(view, &plan, None).unwrap();
        all.create(view, &plan, None).unwrap();
        texts.push((view, sql));
    }
    let views: Vec<RelationId> = texts.iter().map(|(view, _)| *view).collect();
    run(&mut routed, Outputs::new(), &views, 0);
    run(&mut all, Outputs::new(), &views, 0);

    let mut tables = Tables::default();
    let mut left_out = 0;
    for round in 0..80 {
        let t = change(&mut tables.t, 4, false, &mut random);
        let u = change(&mut tables.u, 1, false, &mut random);
        let inputs: Outputs = [(T, vec![rows::batch(&t)]), (U, vec![rows::batch(&u)])].into();
        let mut reached: BTreeSet<RelationId> = BTreeSet::new();
        for (&table, changes) in &inputs {
            reached.extend(router.reached(table, Some(changes.as_slice())));
        }
        if !t.is_empty() {
            left_out += views.len() - reached.len();
        }
        let changes = run(&mut routed, inputs.clone(), &Vec::from_iter(reached), 0);
        let expected = run(&mut all, inputs, &views, 0);
        for (view, sql) in &texts {
            let context = format!("seed {seed}, round {round}: {sql}");
            assert_eq!(changes_of(*view, &changes), changes_of(*view, &expected), "{context}");
            assert_eq!(routed.check(*view), all.check(*view), "{context}");
        }
    }
    assert!(left_out > 80, "seed {seed} left out only {left_out} views");
}

#[test]
fn leaving_views_out_changes_no_row_and_no_error() {
    crate::seeds(2).for_each(follow_every_view);
}

fn tenants(keys: &[i64]) -> Vec<ChangeBatch> {
    vec![rows::batch(&Vec::from_iter(keys.iter().map(|&k| (rows::of(k, 0, ""), 1))))]
}

#[test]
fn a_change_reaches_only_its_own_tenant() {
    let mut router = Router::default();
    for tenant in 0..20 {
        let sql = format!("SELECT COUNT(*) AS n FROM t WHERE k = {tenant}");
        router.add(100 + tenant, &plan(&sql, false).plan);
    }
    router.add(50, &plan("SELECT i FROM t", false).plan);
    assert_eq!(router.reached(T, Some(&tenants(&[7, 3, 7, 99]))), [50, 103, 107]);
    assert_eq!(router.reached(T, None).len(), 21);
    assert!(router.reached(U, None).is_empty());

    router.remove(50);
    router.remove(103);
    router.add(107, &plan("SELECT i FROM t WHERE k IN (99, 98)", false).plan);
    assert!(router.reached(T, Some(&tenants(&[7, 3]))).is_empty());
    assert_eq!(router.reached(T, Some(&tenants(&[99, 4]))), [104, 107]);
}

/// Whether a row with `value` reaches a view that tests `column = constant`.
fn reaches(value: ArrayRef, column: Scalar, constant: ArrayRef) -> bool {
    let node = Node::Scan { relation: T, name: "t".into(), columns: vec![0] };
    let scan = Plan::new(node, vec![value.data_type().clone()], false);
    let constant = Scalar::Literal(vec![constant]);
    let test = Scalar::Binary(Box::new(column), "=".into(), Box::new(constant));
    let mut router = Router::default();
    router.add(10, &scan.then(Step::Filter(test)).unwrap());
    !router.reached(T, Some(&[ChangeBatch::new(vec![value], vec![1])])).is_empty()
}

#[test]
fn equal_values_with_other_bits_are_routed_alike() {
    let float = |value: f64| -> ArrayRef { Arc::new(Float64Array::from(vec![value])) };
    assert!(reaches(float(-0.0), Scalar::Column(0), float(0.0)));
    assert!(reaches(float(f64::NAN), Scalar::Column(0), float(-f64::NAN)));
    assert!(!reaches(float(1.0), Scalar::Column(0), float(0.0)));

    let interval = |days: i32, hours: i64| -> ArrayRef {
        let value = IntervalMonthDayNano::new(0, days, hours * 3_600_000_000_000);
        Arc::new(IntervalMonthDayNanoArray::from(vec![value]))
    };
    assert!(reaches(interval(0, 24), Scalar::Column(0), interval(1, 0)));
    assert!(!reaches(interval(0, 23), Scalar::Column(0), interval(1, 0)));
}

#[test]
fn an_integer_column_is_routed_through_a_widening_cast() {
    let small = |value: i16| -> ArrayRef { Arc::new(Int16Array::from(vec![value])) };
    let wide = |value: i32| -> ArrayRef { Arc::new(Int32Array::from(vec![value])) };
    let widened = || Scalar::Column(0).cast(&DataType::Int32);
    assert!(reaches(small(5), widened(), wide(5)));
    assert!(!reaches(small(6), widened(), wide(5)));
    assert!(!reaches(small(5), widened(), wide(65_541)));
    // A narrowing cast may fail, whatever the constant.
    assert!(reaches(wide(70_000), Scalar::Column(0).cast(&DataType::Int16), small(5)));
}
