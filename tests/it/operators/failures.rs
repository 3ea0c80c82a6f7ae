//! A view that fails does so alone. Each round is compared with that of a twin, in which nothing
//! fails and the views that did are simply not run.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::prelude::*;
use viewmill_change::{BATCH_BYTES, ChangeBatch, Code, RelationId, Result, types};
use viewmill_dataflow::{Dataflow, Outputs, Round, Transport};
use viewmill_plan::{Node, Plan};

use super::model::Tables;
use super::{
    Counts, T, U, V, W, attempt, change, changes_of, counts, input, plan, rows, run, start,
};

/// The views that follow `v`, from the id [`W`] on. The last does not read it.
const OTHERS: [&str; 5] = [
    "SELECT * FROM v UNION ALL SELECT * FROM u",
    "SELECT k, COUNT(*) AS n, MAX(i) AS most FROM w GROUP BY k",
    "SELECT DIV(100, i) AS share FROM v",
    "SELECT v.i, t.s FROM v LEFT JOIN t ON v.i = t.i",
    "SELECT k, COUNT(*) AS n FROM t GROUP BY k",
];

const TOTALS: &str = "SELECT k, MAX(i) AS i, MIN(f) AS f, MAX(s) AS s, BOOL_OR(b) AS b, \
                      MAX(at) AS latest FROM t GROUP BY k";

/// For some views, how many more times the watch lets them go on. It then refuses one worker once.
#[derive(Default)]
struct Fuses(Mutex<BTreeMap<RelationId, usize>>);

impl Fuses {
    fn burn(&self, view: RelationId) -> Result<()> {
        let mut fuses = self.0.lock().unwrap();
        match fuses.remove(&view) {
            Some(0) => return Err(Code::Cancelled.error("the fuse has blown")),
            Some(left) => _ = fuses.insert(view, left - 1),
            None => {}
        }
        Ok(())
    }
}

fn fail_once(seed: u64, plans: &[Plan], transport: Transport) {
    let fuses = Arc::new(Fuses::default());
    let burning = fuses.clone();
    let mut dataflow =
        Dataflow::start(transport, Arc::new(move |view, _| burning.burn(view)), Default::default())
            .unwrap();
    let mut twin = start(Transport::Thread);
    let mut views = Vec::from_iter((V..).take(plans.len()));
    for (&view, plan) in views.iter().zip(plans) {
        dataflow.create(view, plan, None).unwrap();
        twin.create(view, plan, None).unwrap();
    }

    let mut random = StdRng::seed_from_u64(seed);
    let mut tables = Tables::default();
    let mut fuse: usize = random.random_range(0..24);
    let mut rounds_since_failure = 0;
    for round in 0..40 {
        let t = change(&mut tables.t, 30, false, &mut random);
        let u = change(&mut tables.u, 4, false, &mut random);
        let inputs: Outputs = [(T, vec![rows::batch(&t)]), (U, vec![rows::batch(&u)])].into();
        let mut lit = BTreeMap::new();
        if round >= 2 && views.contains(&V) {
            lit.insert(V, fuse);
            fuse = fuse * 2 / 3;
            // A reader may fail too: in the round itself, or as it takes back what `v` gave it.
            if random.random_bool(0.3) {
                lit.insert(W, random.random_range(0..12));
            }
        }
        *fuses.0.lock().unwrap() = lit;

        let context = format!("seed {seed}, round {round}");
        let finished = attempt(&mut dataflow, inputs.clone(), &views, 0);
        for failure in &finished.failures {
            assert!(failure.cause.is(Code::Cancelled), "{}, {context}", failure.cause);
            let before = counts(&twin.read(failure.view).unwrap());
            assert_eq!(failure.rows.as_deref().map(counts), Some(before), "{context}");
            assert!(!finished.changes.contains_key(&failure.view), "{context}");
            assert!(dataflow.read(failure.view).is_err(), "{context}");
            views.retain(|&view| view != failure.view);
        }
        let expected = run(&mut twin, inputs, &views, 0);
        for &view in &views {
            let context = format!("view {view}, {context}");
            let changes = changes_of(view, &finished.changes);
            assert_eq!(changes, changes_of(view, &expected), "{context}");
            let rows = counts(&dataflow.read(view).unwrap());
            assert_eq!(rows, counts(&twin.read(view).unwrap()), "{context}");
            assert_eq!(dataflow.check(view), twin.check(view), "{context}");
            assert_eq!(dataflow.rows(view), twin.rows(view), "{context}");
        }
        rounds_since_failure += usize::from(!views.contains(&V));
        if rounds_since_failure == 3 {
            return;
        }
    }
    panic!("seed {seed} never made the view fail");
}

/// `sql` defines `v`, and must give the types of a row.
fn fail_at_seeded_moments(sql: &str) {
    let texts = std::iter::once(sql).chain(OTHERS);
    let plans = Vec::from_iter(texts.map(|sql| plan(sql, false).plan));
    assert_eq!(plans[0].types, types::of(&rows::schema()));
    let transports = [Transport::Process(3), Transport::ProcessBinary(2), Transport::Thread];
    for seed in crate::seeds(9) {
        fail_once(seed, &plans, transports[seed as usize % 3].clone());
    }
}

#[test]
fn a_filter_fails_alone() {
    fail_at_seeded_moments("SELECT * FROM t WHERE i > -400");
}

#[test]
fn an_aggregate_fails_alone() {
    fail_at_seeded_moments(TOTALS);
}

#[test]
fn an_aggregate_under_a_filter_fails_alone() {
    fail_at_seeded_moments(&format!("{TOTALS} HAVING COUNT(*) > 1"));
}

#[test]
fn a_top_n_fails_alone() {
    fail_at_seeded_moments(
        "SELECT * FROM t QUALIFY ROW_NUMBER() OVER (PARTITION BY k ORDER BY i) <= 3",
    );
}

#[test]
fn joins_fail_alone() {
    for kind in ["INNER", "LEFT"] {
        fail_at_seeded_moments(&format!(
            "SELECT t.k, u.i, t.f, t.s, u.b, t.at FROM t {kind} JOIN u ON t.k = u.k"
        ));
    }
}

/// A view that only stores some columns of `t`.
fn copy_of(columns: &[usize]) -> Plan {
    let all = types::of(&rows::schema());
    Plan {
        expiries: Vec::new(),
        node: Node::Scan { relation: T, name: "t".into(), columns: columns.to_vec() },
        types: columns.iter().map(|&column| all[column].clone()).collect(),
        append_only: false,
    }
}

#[test]
fn a_panic_fails_one_view_and_a_torn_operator_gives_no_rows() {
    let mut dataflow = start(Transport::Thread);
    for (view, columns) in [(10, [0, 1]), (11, [0, 3]), (12, [0, 5])] {
        dataflow.create(view, &copy_of(&columns), None).unwrap();
    }
    let row = [(rows::of(1, 2, "a"), 1)];
    run(&mut dataflow, input(T, &row), &[10, 11, 12], 0);

    // View 11 finds numbers where it stores texts, and view 12 finds no column at all.
    let misfit = rows::batch(&row).project(&[0, 1, 1, 1]).negated();
    let finished = attempt(&mut dataflow, [(T, vec![misfit])].into(), &[10, 11, 12], 0);
    assert_eq!(changes_of(10, &finished.changes), Counts::from([("1|2".to_string(), -1)]));
    let [torn, whole] = &finished.failures[..] else { panic!("{:?}", finished.failures) };
    assert!(torn.view == 11 && torn.cause.is(Code::Internal) && torn.rows.is_none(), "{torn:?}");
    assert_eq!(whole.view, 12);
    assert_eq!(counts(whole.rows.as_ref().unwrap()), Counts::from([("1|NULL".to_string(), 1)]));
    assert!(dataflow.failure().is_none());
}

#[test]
fn rows_are_read_only_for_a_view_that_needs_them() {
    let refuse = |_: RelationId, _: usize| -> Result<()> { Err(Code::Cancelled.error("no")) };
    let mut dataflow =
        Dataflow::start(Transport::Process(2), Arc::new(refuse), Default::default()).unwrap();
    dataflow.create(10, &copy_of(&[0]), None).unwrap();
    dataflow.create(11, &copy_of(&[1]), None).unwrap();
    let inputs = input(T, &[(rows::of(1, 2, "a"), 1)]);
    let round = Round {
        now_micros: 0,
        inputs,
        is_caught_up: true,
        views: vec![10, 11],
        watched: Vec::new(),
    };
    let failures = dataflow.run(round, &|view| view == 11).unwrap().failures;
    let given = Vec::from_iter(failures.iter().map(|each| (each.view, each.rows.is_some())));
    assert_eq!(given, [(10, false), (11, true)]);
}

#[test]
fn a_command_that_fails_leaves_the_workers_running() {
    let mut dataflow = start(Transport::Process(2));
    let totals = plan("SELECT k, MAX(i) AS most FROM t GROUP BY k", false).plan;
    dataflow.create(10, &totals, None).unwrap();
    run(&mut dataflow, input(T, &[(rows::of(1, 2, "a"), 1)]), &[10], 0);

    let mut state = dataflow.save(10).unwrap();
    state.operators.iter_mut().for_each(|saved| saved.operator = 7);
    assert!(dataflow.create(11, &totals, Some(state)).is_err());
    assert!(dataflow.read(11).is_err() && dataflow.save(11).is_err());
    assert!(dataflow.measure(11).is_err() && dataflow.replace(11, 10).is_err());
    dataflow.remove(11).unwrap();
    assert!(dataflow.failure().is_none());

    let cpu = dataflow.cpu(10);
    assert!(cpu > Duration::ZERO);
    dataflow.replace(10, 12).unwrap();
    assert_eq!((dataflow.cpu(10), dataflow.cpu(12)), (Duration::ZERO, cpu));
    assert_eq!(counts(&dataflow.read(12).unwrap()), Counts::from([("1|2".to_string(), 1)]));

    dataflow.stop();
    assert!(dataflow.failure().is_some());
}

/// Both tables get `rows` rows with one key.
fn one_hot_key(rows: i64) -> Outputs {
    let changes = Vec::from_iter((0..rows).map(|i| (rows::of(1, i, ""), 1)));
    let batches: Vec<ChangeBatch> = vec![rows::batch(&changes)];
    [(T, batches.clone()), (U, batches)].into()
}

#[test]
fn the_watch_ends_an_exploding_join_within_a_few_batches() {
    // The condition of the second passes no pair, so it has nothing to show to the watch.
    for (kind, test) in [("INNER", ""), ("INNER", "AND t.i + u.i < 0"), ("LEFT", "")] {
        let most_bytes = Arc::new(AtomicUsize::new(0));
        let seen = most_bytes.clone();
        let calls = AtomicUsize::new(0);
        let watch = move |_: RelationId, bytes: usize| -> Result<()> {
            seen.fetch_max(bytes, Ordering::SeqCst);
            match calls.fetch_add(1, Ordering::SeqCst) {
                0..40 => Ok(()),
                _ => Err(Code::OutOfMemory.error("it has grown too large")),
            }
        };
        let mut dataflow =
            Dataflow::start(Transport::Thread, Arc::new(watch), Default::default()).unwrap();
        let sql = format!("SELECT SUM(t.i + u.i) AS n FROM t {kind} JOIN u ON t.k = u.k {test}");
        dataflow.create(10, &plan(&sql, false).plan, None).unwrap();
        let finished = attempt(&mut dataflow, one_hot_key(8000), &[10], 0);
        assert!(finished.failures[0].cause.is(Code::OutOfMemory), "{sql}");
        assert!(most_bytes.load(Ordering::SeqCst) < BATCH_BYTES, "{sql}");
    }
}

#[test]
fn a_join_that_pauses_makes_each_pair_once() {
    for kind in ["INNER", "LEFT"] {
        let mut dataflow = start(Transport::Process(2));
        let sql =
            format!("SELECT COUNT(*) AS n, SUM(t.i - u.i) AS gap FROM t {kind} JOIN u USING (k)");
        dataflow.create(10, &plan(&sql, false).plan, None).unwrap();
        // Each row of `t` has more matches than go in one batch.
        let many = Vec::from_iter((0..9000).map(|i| (rows::of(1, i, ""), 1)));
        let few = Vec::from_iter((0..11).map(|i| (rows::of(1, i, ""), 1)));
        run(&mut dataflow, input(U, &many), &[10], 0);
        run(&mut dataflow, input(T, &few), &[10], 0);
        let gap = 9000 * (0..11).sum::<i64>() - 11 * (0..9000).sum::<i64>();
        assert_eq!(
            counts(&dataflow.read(10).unwrap()),
            Counts::from([(format!("99000|{gap}"), 1)])
        );
    }
}
