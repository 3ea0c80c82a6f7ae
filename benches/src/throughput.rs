//! Changes a second, from Arrow batches to a null sink, against stock differential.

use std::sync::Arc;
use std::time::Instant;

use crate::baseline::{self, Job, REGIONS};
use crate::{Pair, workload};

const CHANGES: usize = 5_000_000;
const EPOCH_ROWS: usize = 100_000;

pub fn against_stock(job: Job, keys: i64) -> Pair {
    let view = match job {
        Job::Sums => "SELECT k, COUNT(*), SUM(v) FROM t GROUP BY k",
        Job::TopTen => "SELECT k, ARRAY_AGG(v ORDER BY v DESC LIMIT 10) FROM t GROUP BY k",
        Job::Join => {
            "SELECT region, COUNT(*), SUM(v) FROM t JOIN regions USING (k) GROUP BY region"
        }
        Job::Rows => "SELECT k, v FROM t WHERE v > 0",
    };
    let changes = Arc::new(workload::changes(CHANGES, keys));
    let epochs = workload::epochs(&changes, EPOCH_ROWS);
    let (_, expected) = baseline::run(job, changes.clone(), keys, EPOCH_ROWS, true);
    let ours = || {
        let engine = workload::engine(&format!(
            "CREATE TABLE t (k BIGINT, v BIGINT) WITH (envelope = 'diff', retain = false);
             CREATE TABLE regions (k BIGINT, region BIGINT) WITH (envelope = 'diff', retain = false);
             CREATE MATERIALIZED VIEW result AS {view}"
        ));
        if job == Job::Join {
            let regions = workload::batch([
                ("k", (0..keys).collect()),
                ("region", (0..keys).map(|key| key % REGIONS).collect()),
            ]);
            engine.append("regions", &regions, None).expect("the regions fit");
        }
        let started = Instant::now();
        for (rows, diffs) in &epochs {
            engine.append("t", rows, Some(diffs)).expect("the changes fit");
        }
        let elapsed = started.elapsed();
        assert!(workload::result(&engine) == expected, "the results differ");
        elapsed
    };
    let rate = |elapsed: std::time::Duration| CHANGES as f64 / elapsed.as_secs_f64() / 1e6;
    Pair::of(
        "M/s",
        || rate(ours()),
        || rate(baseline::run(job, changes.clone(), keys, EPOCH_ROWS, false).0),
    )
}
