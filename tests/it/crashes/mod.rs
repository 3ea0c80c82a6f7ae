//! A script is run once for each write, sync, rename and removal that it causes, and that one fails.
//! What is recovered must be the model's state after the last acknowledged statement, or the next.

mod bank;
mod concurrent;
mod disk;
mod migration;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rand::prelude::*;
use viewmill::{Engine, Options, Result};

use crate::results::lines;
use disk::Simulated;

const CREATE: &str = "BEGIN; CREATE TABLE t (k INT PRIMARY KEY, v INT); CREATE TABLE e (v INT) WITH (envelope = 'append', retain = false);
    CREATE MATERIALIZED VIEW total AS SELECT COUNT(*) AS n, COALESCE(SUM(v), 0) AS v FROM e;
    CREATE MATERIALIZED VIEW top AS SELECT ARRAY_AGG(v ORDER BY v DESC LIMIT 2) AS vs FROM t; COMMIT";

#[derive(Clone, Default)]
struct Model {
    exists: bool,
    rows: BTreeMap<i32, i32>,
    events: Vec<i32>,
    limit: usize,
    has_copy: Option<usize>,
}

impl Model {
    /// Takes a step, and returns the SQL that does the same.
    fn step(&mut self, random: &mut StdRng) -> String {
        let (k, v) = (random.random_range(0..5), random.random_range(0..100));
        match random.random_range(0..10) {
            _ if !std::mem::replace(&mut self.exists, true) => {
                self.limit = 2;
                CREATE.into()
            }
            0 | 1 => "CHECKPOINT".into(),
            2 => {
                self.rows.remove(&k);
                format!("DELETE FROM t WHERE k = {k}")
            }
            3 => {
                self.limit = k as usize + 1;
                format!(
                    "CREATE OR REPLACE MATERIALIZED VIEW top AS SELECT ARRAY_AGG(v ORDER BY v DESC LIMIT {}) AS vs FROM t",
                    self.limit
                )
            }
            4 if self.has_copy.take().is_some() => "DROP TABLE copied".into(),
            4 => {
                self.has_copy = Some(self.rows.len());
                "CREATE TABLE copied AS SELECT * FROM t".into()
            }
            5 if k == 0 => {
                self.events.clear();
                "TRUNCATE e".into()
            }
            _ => {
                self.rows.insert(k, v);
                self.events.push(v);
                format!(
                    "BEGIN; DELETE FROM t WHERE k = {k}; INSERT INTO t VALUES ({k}, {v}); INSERT INTO e VALUES ({v}); COMMIT"
                )
            }
        }
    }

    fn seen(&self) -> Vec<Option<Vec<String>>> {
        let mut values = Vec::from_iter(self.rows.values());
        values.sort_by(|a, b| b.cmp(a));
        values.truncate(self.limit);
        let top =
            if values.is_empty() { "NULL".into() } else { format!("{values:?}").replace(' ', "") };
        let rows = self.rows.iter().map(|(k, v)| format!("{k}|{v}")).collect();
        let relations = [
            rows,
            vec![format!("{}|{}", self.events.len(), self.events.iter().sum::<i32>())],
            vec![top],
        ];
        relations
            .map(|lines| self.exists.then_some(lines))
            .into_iter()
            .chain([self.has_copy.map(|count| vec![count.to_string()])])
            .collect()
    }
}

/// None stands for a relation that does not exist.
fn seen(engine: &Engine) -> Result<Vec<Option<Vec<String>>>> {
    let read = |query| {
        lines(engine, query)
            .map(Some)
            .or_else(|error| if error.sqlstate() == "42P01" { Ok(None) } else { Err(error) })
    };
    ["SELECT * FROM t", "SELECT * FROM total", "SELECT * FROM top", "SELECT COUNT(*) FROM copied"]
        .into_iter()
        .map(read)
        .collect()
}

fn open(disk: &Simulated, random: &mut StdRng) -> Result<Engine> {
    Engine::open(
        Options::default().workers(random.random_range(1..=3)).disk(Arc::new(disk.clone())),
    )
}

/// Says whether the script got as far as the failure.
fn run(seed: u64, step: usize, lasts: bool) -> bool {
    let (place, mut random, mut model) =
        (format!("seed {seed}, step {step}"), StdRng::seed_from_u64(seed), Model::default());
    let (mut models, mut script) = (vec![model.clone()], Vec::new());
    for _ in 0..10 {
        script.push(model.step(&mut random));
        models.push(model.clone());
    }
    let (disk, mut random) = (
        Simulated::default().failing(step, lasts),
        StdRng::seed_from_u64(seed << 16 | step as u64),
    );
    let (mut acknowledged, mut heard) = (0, None);
    if let Ok(engine) = open(&disk, &mut random) {
        let mut subscription = None;
        while script.get(acknowledged).is_some_and(|sql| engine.execute(sql).is_ok()) {
            acknowledged += 1;
            subscription = subscription.or_else(|| engine.subscribe("total").ok());
        }
        while let Some(Ok(Some(changes))) =
            subscription.as_mut().map(|subscription| subscription.recv_timeout(Duration::ZERO))
        {
            heard = crate::results::cells(changes.rows.columns(), changes.diffs.len())
                .pop()
                .map(|row| vec![row.join("|")]);
        }
        // What could not be saved is not shown either.
        let shown = seen(&engine);
        assert!(shown.is_err() || shown == Ok(models[acknowledged].seen()), "{place}: {shown:?}");
    }
    assert!(disk.has_failed() || acknowledged == script.len(), "{place}");
    let crash = |disk: &Simulated, random: &mut StdRng| {
        if random.random_bool(0.3) { disk.after_kill() } else { disk.after_power_cut(random) }
    };
    let recovering = crash(&disk, &mut random).failing(random.random_range(1..8), true);
    drop(open(&recovering, &mut random));
    let recovered = crash(&recovering, &mut random);
    let engine = open(&recovered, &mut random).unwrap_or_else(|error| panic!("{place}: {error}"));
    let found = seen(&engine).unwrap();
    let done = (acknowledged..models.len()).take(2).find(|&done| models[done].seen() == found);
    let done =
        done.unwrap_or_else(|| panic!("{place}: {found:?} after {:?}", &script[..acknowledged]));
    assert!(
        heard.is_none() || [acknowledged, done].iter().any(|&at| models[at].seen()[1] == heard),
        "{place}: a subscriber heard {heard:?}"
    );
    // The state must also be right for what comes after.
    let later = script.len().min(done + 2);
    script[done..later].iter().for_each(|sql| {
        drop(engine.execute(sql).unwrap_or_else(|error| panic!("{place}: {error}")))
    });
    let engine = open(&recovered.after_power_cut(&mut random), &mut random)
        .unwrap_or_else(|error| panic!("{place}: {error}"));
    assert_eq!(seen(&engine).unwrap(), models[later].seen(), "{place}");
    disk.has_failed()
}

#[test]
fn a_crash_at_any_step_loses_nothing_that_was_acknowledged() {
    for seed in crate::seeds(2) {
        assert!((1..).take_while(|&step| run(seed, step, true)).count() > 20);
    }
}

#[test]
fn one_failure_at_any_step_acknowledges_nothing_unsaved() {
    for seed in crate::seeds(1) {
        assert!((1..).take_while(|&step| run(seed + 1000, step, false)).count() > 20);
    }
}
