//! Peak memory at ten times the work. Each figure is that of a process of its own, on Linux.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;

use rand::prelude::*;

use crate::scaling::Shop;
use crate::{Pair, kafka, workload};

pub const CHILD_FLAG: &str = "--child";

const GROUPS: i64 = 1000;

fn rows(count: usize) -> impl Iterator<Item = (i64, i64)> {
    let mut random = workload::random();
    (0..count).map(move |_| {
        (workload::skewed_key(&mut random, GROUPS), random.random_range(0..1_000_000_000))
    })
}

fn peak_mebibytes(job: &str, input: &str) -> f64 {
    let child = Command::new(std::env::current_exe().expect("we have a path"))
        .args([CHILD_FLAG, job, input])
        .output();
    let child = child.expect("the child starts");
    assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stderr));
    String::from_utf8_lossy(&child.stdout).trim().parse::<f64>().expect("it prints a number")
        / 1024.0
}

/// Sums and top 10 over CSV files of twenty million rows, against two million.
pub fn appends() -> Pair {
    over_files("appends", [20_000_000, 2_000_000])
}

/// Five million rows from a file to Kafka, which takes them more slowly, against one million.
pub fn slow_sink() -> Pair {
    over_files("sink", [5_000_000, 1_000_000])
}

fn over_files(job: &str, counts: [usize; 2]) -> Pair {
    let folder = tempfile::tempdir().expect("there is a temporary folder");
    let [large, small] = counts.map(|count| {
        let path = folder.path().join(format!("{count}.csv"));
        let mut file = BufWriter::new(File::create(&path).expect("the file is made"));
        let written = writeln!(file, "k,v").and_then(|()| {
            rows(count).try_for_each(|(key, value)| writeln!(file, "{key},{value}"))
        });
        written.and_then(|()| file.flush()).expect("the file is written");
        path.display().to_string()
    });
    Pair::of("MiB", || peak_mebibytes(job, &large), || peak_mebibytes(job, &small))
}

/// Ten million updates to 100,000 orders under a join and an aggregate, against one million.
pub fn updates() -> Pair {
    Pair::of(
        "MiB",
        || peak_mebibytes("updates", "10000000"),
        || peak_mebibytes("updates", "1000000"),
    )
}

pub fn child(job: &str, input: &str) {
    match job {
        "appends" => read_file(input, ""),
        "sink" => read_file(
            input,
            &format!(
                "CREATE SINK s FROM t WITH (connector = 'kafka', brokers = '{}', topic = '{}')",
                kafka::brokers(),
                kafka::topic_name()
            ),
        ),
        _ => {
            const ORDERS: usize = 100_000;
            const EPOCH_ROWS: usize = 1000;
            let (mut shop, mut random) = (Shop::new(ORDERS), StdRng::seed_from_u64(1));
            for _ in 0..input.parse::<usize>().expect("a count") / EPOCH_ROWS {
                let ids: Vec<i64> =
                    (0..EPOCH_ROWS).map(|_| random.random_range(0..ORDERS as i64)).collect();
                shop.set(&ids, &mut random);
            }
            shop.check();
        }
    }
    let status = std::fs::read_to_string("/proc/self/status").expect("this is Linux");
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("the peak is listed");
    println!("{}", peak.trim_end_matches("kB").trim());
}

fn read_file(path: &str, sink: &str) {
    let engine = workload::engine(&format!(
        "CREATE TABLE t (k BIGINT, v BIGINT) WITH (connector = 'file', path = '{}', retain = false);
         CREATE MATERIALIZED VIEW result AS SELECT k, SUM(v), ARRAY_AGG(v ORDER BY v DESC LIMIT 10) FROM t GROUP BY k; {sink}",
        path.replace('\'', "''")
    ));
    let result = workload::result(&engine);
    engine.close().expect("the sinks deliver");
    let mut model = BTreeMap::<i64, Vec<i64>>::new();
    for (key, value) in rows(engine.stats().records as usize) {
        workload::add_to_top_ten(&mut model, key, value);
    }
    assert!(!model.is_empty() && result.iter().eq(model.values()), "the results differ");
}
