//! The library: batches in, subscriptions out, sessions side by side, and an injected clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use viewmill::arrow::array::{ArrayRef, Int32Array, RecordBatch};
use viewmill::{Engine, Options, Subscription};

use crate::results::{self, lines};

fn pairs(rows: &[(i32, i32)]) -> RecordBatch {
    let column = |pick: fn(&(i32, i32)) -> i32| {
        Arc::new(Int32Array::from_iter_values(rows.iter().map(pick))) as ArrayRef
    };
    RecordBatch::try_from_iter([("V", column(|row| row.1)), ("k", column(|row| row.0))]).unwrap()
}

/// The changes of the next epoch that is waiting, sorted.
fn next(subscription: &mut Subscription, wait: Duration) -> Option<Vec<String>> {
    let changes = subscription.recv_timeout(wait).unwrap()?;
    let rows = results::cells(changes.rows.columns(), changes.diffs.len());
    let mut lines: Vec<String> = rows
        .iter()
        .zip(&changes.diffs)
        .map(|(row, diff)| format!("{diff:+} {}", row.join("|")))
        .collect();
    lines.sort();
    Some(lines)
}

fn waiting(subscription: &mut Subscription) -> Vec<Vec<String>> {
    std::iter::from_fn(|| next(subscription, Duration::ZERO)).collect()
}

#[test]
fn a_subscriber_gets_the_rows_and_then_only_real_changes() {
    let engine = results::engine(3);
    engine.execute("CREATE TABLE t (k BIGINT, v BIGINT); CREATE MATERIALIZED VIEW best AS SELECT k, MAX(v) FROM t GROUP BY k").unwrap();
    engine.append("t", &pairs(&[(1, 5), (1, 9)]), None).unwrap();
    let mut best = engine.subscribe("best").unwrap();
    engine.append("t", &pairs(&[(1, 7)]), None).unwrap();
    engine.append("t", &pairs(&[(1, 9), (2, 0), (3, 3)]), Some(&[-1, 2, 0])).unwrap();
    assert_eq!(waiting(&mut best), [vec!["+1 1|9"], vec!["+1 1|7", "+1 2|0", "-1 1|9"]]);
    engine.execute("DROP TABLE t CASCADE").unwrap();
    assert!(best.recv().unwrap_err().message().contains("was dropped"));
}

#[test]
fn a_batch_is_applied_whole_or_not_at_all() {
    let engine = results::engine(1);
    engine.execute("CREATE TABLE t (k SMALLINT PRIMARY KEY, v BIGINT); CREATE TABLE log (k INT, v INT) WITH (envelope = 'append')").unwrap();
    engine.append("t", &pairs(&[(1, 1), (2, 2), (1, 3)]), None).unwrap();
    engine.append("t", &pairs(&[(2, 4), (2, 2)]), Some(&[1, -1])).unwrap();
    for (table, rows, diffs, cause) in [
        ("t", [(5, 5), (70_000, 1)], &[1, 1][..], "row 2: column \"k\""),
        ("t", [(5, 5), (1, 1)], &[1, -1], "not there"),
        ("t", [(5, 5), (5, 6)], &[1, 1], "duplicate key"),
        ("t", [(5, 5), (6, 6)], &[1], "one diff"),
        ("t", [(5, 5), (6, 6)], &[1, i64::MIN], "one diff"),
        ("log", [(5, 5), (6, 6)], &[1, -1], "no retraction"),
    ] {
        let error = engine.append(table, &pairs(&rows), Some(diffs)).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
    assert_eq!(
        lines(&engine, "SELECT * FROM t UNION ALL SELECT * FROM log").unwrap(),
        ["1|3", "2|4"]
    );
}

#[test]
fn replacing_a_view_sends_only_the_difference_in_one_epoch() {
    let engine = results::engine(2);
    let script = "CREATE TABLE t AS SELECT value AS a FROM generate_series(1, 150000);
        CREATE MATERIALIZED VIEW v AS SELECT a, a * 2 AS unused FROM t WHERE a > 1;
        CREATE VIEW plain AS SELECT a FROM v;
        CREATE MATERIALIZED VIEW w AS SELECT a FROM plain";
    engine.execute(script).unwrap();
    let mut w = engine.subscribe("w").unwrap();
    assert_eq!(w.recv().unwrap().unwrap().diffs.len(), 149_999);
    engine
        .execute(
            "CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT 'new' AS first, a FROM t WHERE a <> 2",
        )
        .unwrap();
    engine.execute("INSERT INTO t VALUES (0)").unwrap();
    engine.execute("CREATE OR REPLACE VIEW plain AS SELECT a FROM v WHERE a > 0").unwrap();
    assert_eq!(waiting(&mut w), [vec!["+1 1", "-1 2"], vec!["+1 0"], vec!["-1 0"]]);
    assert_eq!(
        engine
            .execute("CREATE OR REPLACE MATERIALIZED VIEW w AS SELECT 1 AS b")
            .unwrap_err()
            .sqlstate(),
        "2BP01"
    );
}

#[test]
fn rows_leave_a_now_filter_by_themselves() {
    let seconds = Arc::new(AtomicU64::new(100));
    let clock = seconds.clone();
    let engine = Engine::open(
        Options::default()
            .workers(3)
            .clock(move || UNIX_EPOCH + Duration::from_secs(clock.load(Ordering::SeqCst))),
    )
    .unwrap();
    let query = "SELECT COUNT(*) FROM t WHERE at BETWEEN now() - INTERVAL '1 minute' AND now()";
    let rows = "INSERT INTO t VALUES ('1970-01-01 00:00:39'), ('1970-01-01 00:00:40'), ('1970-01-01 00:01:30'), ('1970-01-01 00:02:00'), (NULL)";
    engine
        .execute(&format!(
            "CREATE TABLE t (at TIMESTAMP); {rows}; CREATE MATERIALIZED VIEW recent AS {query}"
        ))
        .unwrap();
    for (now, count) in
        [(100, "2"), (101, "1"), (119, "1"), (120, "2"), (150, "2"), (151, "1"), (90, "1")]
    {
        seconds.store(now, Ordering::SeqCst);
        assert_eq!(lines(&engine, "SELECT * FROM recent").unwrap(), [count], "at {now}");
        assert_eq!(lines(&engine, query).unwrap(), [count], "at {now}");
    }
    let mut recent = engine.subscribe("recent").unwrap();
    assert_eq!(waiting(&mut recent), [["+1 1"]]);
    seconds.store(1000, Ordering::SeqCst);
    assert_eq!(next(&mut recent, Duration::from_secs(60)).unwrap(), ["+1 0", "-1 1"]);
}

#[test]
fn transactions_are_private_and_no_update_is_lost() {
    let engine = results::engine(2);
    let script = "CREATE TABLE t (k INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 0); CREATE TABLE bag AS SELECT 1 AS a;
        CREATE MATERIALIZED VIEW total AS SELECT SUM(v) FROM t";
    engine.execute(script).unwrap();
    for write in [
        "UPDATE t SET v = v + 1 WHERE k = 1",
        "INSERT INTO t VALUES (2, 10)",
        "UPDATE bag SET a = a + 1",
    ] {
        let before = lines(&engine, "SELECT * FROM total").unwrap();
        let mut slow = engine.session();
        slow.execute(&format!("BEGIN; {write}")).unwrap();
        let own = results::table(&slow.execute("SELECT * FROM total").unwrap()[0]).concat();
        assert_eq!(lines(&engine, "SELECT * FROM total").unwrap(), before);
        assert_eq!(lines(&engine, &format!("{write}; SELECT * FROM total")).unwrap(), own);
        assert_eq!(slow.execute("COMMIT").unwrap_err().sqlstate(), "40001", "{write}");
    }
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                (0..10).for_each(|_| {
                    drop(engine.execute("UPDATE t SET v = v + 1 WHERE k = 1").unwrap())
                })
            });
        }
    });
    assert_eq!(lines(&engine, "SELECT * FROM total, bag").unwrap(), ["51|2"]);
}

#[test]
fn a_write_by_key_fetches_only_its_rows() {
    let engine = results::engine(1);
    engine.execute("CREATE TABLE t (k INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 0), (3, 3)").unwrap();
    // Each would divide by zero if it were tried on the row with key 2.
    engine.execute("MERGE INTO t USING (SELECT 1 AS k, 6 AS q) s ON t.k = s.k AND 6 / t.v > 0 WHEN MATCHED THEN UPDATE SET v = 7").unwrap();
    engine.execute("DELETE FROM t WHERE 6 / v > 0 AND k IN (SELECT 3)").unwrap();
    assert_eq!(lines(&engine, "SELECT * FROM t").unwrap(), ["1|7", "2|0"]);
}

#[test]
fn workers_that_are_slow_to_answer_do_not_shrink_a_builds_slices() {
    const ROWS: usize = 20_000;
    let calls = AtomicU64::new(0);
    let delay = move || {
        std::thread::sleep(Duration::from_millis(15));
        match calls.fetch_add(1, Ordering::Relaxed) {
            ..500 => Ok(()),
            _ => Err(viewmill_change::Code::Limit.error("the build has taken too many slices")),
        }
    };
    let engine = Engine::open(Options::default().workers(1).operator_faults(delay)).unwrap();
    let sql = format!(
        "CREATE TABLE t AS SELECT n FROM generate_series(1, {ROWS}) AS numbers (n);
         CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) FROM t; SELECT * FROM v"
    );
    assert_eq!(lines(&engine, &sql).unwrap(), [ROWS.to_string()]);
}
