//! Views that share indexes, band joins and look-ups, beside nested loops over the same rows. Views
//! and indexes come and go, and the data folder is opened again on other numbers of workers.

use std::collections::BTreeMap;
use std::path::Path;

use rand::prelude::*;
use viewmill::{Engine, Options};

use crate::results::lines;

/// A row's `k`, `x` and `y`, by its id.
type Table = BTreeMap<i64, (Option<i64>, i64, i64)>;

#[derive(Default)]
struct Tables {
    a: Table,
    b: Table,
    /// `e` only grows, until it is truncated.
    e: Table,
}

/// Gives a view's row, which is the number of pairs and a sum over them.
type Model = Box<dyn Fn(&Tables) -> (usize, i64)>;

struct View {
    sql: String,
    model: Model,
}

fn pairs(left: &Table, right: &Table, value: impl Fn([i64; 5]) -> Option<i64>) -> (usize, i64) {
    let mut values = Vec::new();
    for &(k, x, y) in left.values() {
        for &(_, other_x, other_y) in right.values().filter(|other| k.is_some() && other.0 == k) {
            values.extend(value([k.unwrap(), x, y, other_x, other_y]));
        }
    }
    (values.len(), values.iter().sum())
}

/// The number of the `rows` that have a match among the `others`, or that have none, and their `x`s' sum.
fn matched(rows: &Table, others: &Table, has_match: bool) -> (usize, i64) {
    let is_matched = |k: Option<i64>| k.is_some() && others.values().any(|other| other.0 == k);
    let chosen = Vec::from_iter(rows.values().filter(|row| is_matched(row.0) == has_match));
    (chosen.len(), chosen.iter().map(|row| row.1).sum())
}

fn total<const N: usize>(parts: [(usize, i64); N]) -> (usize, i64) {
    parts.into_iter().fold((0, 0), |all, part| (all.0 + part.0, all.1 + part.1))
}

fn above(table: &Table, least: i64) -> Table {
    table.clone().into_iter().filter(|(_, row)| row.1 > least).collect()
}

fn keyless(table: &Table) -> Table {
    table.iter().map(|(id, &(_, x, y))| (*id, (Some(0), x, y))).collect()
}

/// The rows of the view `odd`.
fn odd(tables: &Tables) -> Table {
    tables.b.clone().into_iter().filter(|(id, _)| id % 2 == 1).collect()
}

fn view(random: &mut StdRng) -> View {
    let n = random.random_range(0..20);
    let of = |sum: &str, from: String, model: Model| View {
        sql: format!("SELECT COUNT(*) AS n, COALESCE(SUM({sum}), 0) AS s FROM {from}"),
        model,
    };
    let both = |test: String| format!("a JOIN b ON a.k = b.k WHERE {test}");
    match random.random_range(0..18) {
        0 => of("a.x", both("true".into()), Box::new(|t| pairs(&t.a, &t.b, |row| Some(row[1])))),
        1 => of(
            "a.y + b.x",
            both(format!("a.x > {n}")),
            Box::new(move |t| pairs(&t.a, &t.b, |[_, x, y, u, _]| (x > n).then_some(y + u))),
        ),
        2 => of(
            "b.y",
            both(format!("b.x % 3 = {} AND a.y = 1", n % 3)),
            Box::new(move |t| {
                pairs(&t.a, &t.b, |[_, _, y, u, v]| (u % 3 == n % 3 && y == 1).then_some(v))
            }),
        ),
        3 => of(
            "a.x * c.y",
            "a JOIN a AS c USING (k)".into(),
            Box::new(|t| pairs(&t.a, &t.a, |[_, x, _, _, v]| Some(x * v))),
        ),
        4 => of(
            "a.x + odd.y",
            format!("a JOIN odd USING (k) WHERE odd.x <> {n}"),
            Box::new(move |t| pairs(&t.a, &odd(t), |[_, x, _, u, v]| (u != n).then_some(x + v))),
        ),
        5 => of(
            "e.x + b.y",
            "e JOIN b USING (k)".into(),
            Box::new(|t| pairs(&t.e, &t.b, |[_, x, _, _, v]| Some(x + v))),
        ),
        6 => of(
            "e.y",
            format!("e JOIN odd USING (k) WHERE e.x < {n}"),
            Box::new(move |t| pairs(&t.e, &odd(t), |[_, x, y, ..]| (x < n).then_some(y))),
        ),
        7 => of(
            "a.x + b.y",
            format!("a JOIN b ON a.x BETWEEN b.x - {n} AND b.x + b.y"),
            Box::new(move |t| {
                let within =
                    |[_, x, _, u, v]: [i64; 5]| (u - n <= x && x <= u + v).then_some(x + v);
                pairs(&keyless(&t.a), &keyless(&t.b), within)
            }),
        ),
        8 => of(
            "COALESCE(a.k, 0)",
            both("b.x > a.y AND b.x < a.x".into()),
            Box::new(|t| pairs(&t.a, &t.b, |[k, x, y, u, _]| (y < u && u < x).then_some(k))),
        ),
        9 => of(
            "COALESCE(b.y, a.x)",
            format!("a LEFT JOIN b ON a.k = b.k AND b.x > {}", 2 * n),
            Box::new(move |t| {
                let b = above(&t.b, 2 * n);
                total([pairs(&t.a, &b, |row| Some(row[4])), matched(&t.a, &b, false)])
            }),
        ),
        10 => of(
            "COALESCE(a.y + odd.y, a.x, odd.x)",
            "a FULL JOIN odd USING (k)".into(),
            Box::new(|t| {
                let (a, odd) = (&t.a, &odd(t));
                let both = pairs(a, odd, |[_, _, y, _, v]| Some(y + v));
                total([both, matched(a, odd, false), matched(odd, a, false)])
            }),
        ),
        11 => of(
            "COALESCE(c.y, e.x)",
            format!("(SELECT * FROM b WHERE x > {n}) c RIGHT JOIN e USING (k)"),
            Box::new(move |t| {
                let b = above(&t.b, n);
                total([pairs(&t.e, &b, |row| Some(row[4])), matched(&t.e, &b, false)])
            }),
        ),
        12 => of(
            "COALESCE(a.y + c.y, a.x)",
            format!("a LEFT JOIN a AS c ON a.k = c.k AND c.x > {}", 2 * n),
            Box::new(move |t| {
                let c = above(&t.a, 2 * n);
                total([pairs(&t.a, &c, |[_, _, y, _, v]| Some(y + v)), matched(&t.a, &c, false)])
            }),
        ),
        13 => of(
            "e.x",
            "e WHERE k IN (SELECT k FROM a)".into(),
            Box::new(|t| matched(&t.e, &t.a, true)),
        ),
        14 => of(
            "b.x",
            format!("b WHERE NOT EXISTS (SELECT FROM a WHERE a.k = b.k AND a.x > {n})"),
            Box::new(move |t| matched(&t.b, &above(&t.a, n), false)),
        ),
        // While it is built, its ranking may be given a retraction some epochs before the row.
        15 => of(
            "x",
            "(SELECT a.x FROM a LEFT JOIN (SELECT k, MAX(y) AS y FROM b GROUP BY k) m USING (k)
            WHERE m.y IS NULL ORDER BY a.x LIMIT 3) least"
                .into(),
            Box::new(|t| {
                let has_none = |k: Option<i64>| k.is_none() || t.b.values().all(|row| row.0 != k);
                let mut xs =
                    Vec::from_iter(t.a.values().filter(|it| has_none(it.0)).map(|it| it.1));
                xs.sort_unstable();
                xs.truncate(3);
                (xs.len(), xs.iter().sum())
            }),
        ),
        16 => of(
            "b.x",
            "b WHERE y = 9 OR EXISTS (SELECT FROM e WHERE e.k = b.k)".into(),
            Box::new(|t| matched(&t.b, &t.e, true)),
        ),
        _ => of(
            "a.y",
            "a JOIN (SELECT k, MAX(x) AS x FROM b GROUP BY k) m USING (k) WHERE a.x < m.x".into(),
            Box::new(|t| {
                let mut most = Table::new();
                for &(k, x, _) in t.b.values().filter(|row| row.0.is_some()) {
                    let held = most.entry(k.unwrap()).or_insert((k, x, 0));
                    held.1 = held.1.max(x);
                }
                pairs(&t.a, &most, |[_, x, y, u, _]| (x < u).then_some(y))
            }),
        ),
    }
}

const CREATE: &str = "CREATE TABLE a (id BIGINT PRIMARY KEY, k BIGINT, x BIGINT, y BIGINT);
    CREATE TABLE b (id BIGINT, k BIGINT, x BIGINT, y BIGINT);
    CREATE TABLE e (id BIGINT, k BIGINT, x BIGINT, y BIGINT) WITH (envelope = 'append');";
const ODD: &str =
    "CREATE OR REPLACE MATERIALIZED VIEW odd AS SELECT id, k, x, y FROM b WHERE id % 2 = 1";

/// Changes one table, and returns the SQL that does the same.
fn write(tables: &mut Tables, last_id: &mut i64, random: &mut StdRng) -> String {
    let all = [("a", &mut tables.a), ("b", &mut tables.b), ("e", &mut tables.e)];
    let (name, table) = all.into_iter().nth(random.random_range(0..3)).unwrap();
    let key = random.random_range(0..6);
    match random.random_range(0..5) {
        0 if name != "e" => {
            table.retain(|_, row| row.0 != Some(key));
            format!("DELETE FROM {name} WHERE k = {key};")
        }
        1 if name != "e" => {
            for row in table.values_mut().filter(|row| row.0 == Some(key)) {
                *row = (Some((key + 1) % 6), row.1 + 1, row.2);
            }
            format!("UPDATE {name} SET k = (k + 1) % 6, x = x + 1 WHERE k = {key};")
        }
        _ => {
            let mut rows = Vec::new();
            for _ in 0..random.random_range(1..30) {
                *last_id += 1;
                let k = random.random_bool(0.9).then(|| random.random_range(0..6));
                let (x, y) = (random.random_range(0..40), random.random_range(0..4));
                table.insert(*last_id, (k, x, y));
                let k = k.map_or("NULL".into(), |k| k.to_string());
                rows.push(format!("({last_id}, {k}, {x}, {y})"));
            }
            format!("INSERT INTO {name} (id, k, x, y) VALUES {};", rows.join(", "))
        }
    }
}

fn open(folder: &Path, random: &mut StdRng) -> Engine {
    let options = Options::default().workers(random.random_range(1..=3)).data_dir(folder);
    let options = if random.random_bool(0.3) { options.limits(crate::on_disk()) } else { options };
    Engine::open(options).unwrap()
}

/// Returns how often it found an index that two views read.
fn run(seed: u64) -> usize {
    let random = &mut StdRng::seed_from_u64(seed);
    let folder = tempfile::tempdir().unwrap();
    let mut engine = open(folder.path(), random);
    engine.execute(&format!("{CREATE} {ODD}")).unwrap();
    let (mut tables, mut views) = (Tables::default(), BTreeMap::new());
    let (mut last_id, mut shared) = (0, 0);
    for step in 0..60 {
        let number = random.random_range(0..6);
        let indexed = ["a", "b", "e", "odd"][number % 4];
        let sql = match random.random_range(0..24) {
            0..=5 => {
                let view = view(random);
                let sql = format!("CREATE OR REPLACE MATERIALIZED VIEW v{number} AS {}", view.sql);
                views.insert(number, view);
                sql
            }
            6 => {
                views.remove(&number);
                format!("DROP MATERIALIZED VIEW IF EXISTS v{number}")
            }
            7 => format!("CREATE INDEX IF NOT EXISTS by_k_{indexed} ON {indexed} (k)"),
            8 => format!("DROP INDEX IF EXISTS by_k_{indexed}"),
            9 if number < 2 => {
                tables.e.clear();
                "TRUNCATE e".into()
            }
            9 if number < 4 => format!("ALTER TABLE a ADD COLUMN c{step} TEXT"),
            9 => "ALTER MATERIALIZED VIEW odd REBUILD".into(),
            10..=12 => "CHECKPOINT".into(),
            13 | 14 => {
                drop(engine);
                engine = open(folder.path(), random);
                "SELECT 1".into()
            }
            _ => {
                let writes = (0..=number / 2).map(|_| write(&mut tables, &mut last_id, random));
                format!("BEGIN; {} COMMIT", String::from_iter(writes))
            }
        };
        let place = format!("seed {seed}, step {step}: {sql}");
        engine.execute(&sql).unwrap_or_else(|error| panic!("{place}: {error}"));
        // A view that is not read stays unloaded after a restart.
        for (number, view) in views.iter().filter(|_| step == 59 || random.random_bool(0.7)) {
            let (count, sum) = (view.model)(&tables);
            let found = lines(&engine, &format!("SELECT * FROM v{number}")).unwrap();
            assert_eq!(found, [format!("{count}|{sum}")], "{place}\n{}", view.sql);
        }
        let rows = [tables.a.clone(), tables.b.clone(), tables.e.clone(), odd(&tables)];
        let keyed = rows[number % 4].iter().filter(|(_, row)| matches!(row.0, Some(1 | 4)));
        let mut ids = Vec::from_iter(keyed.map(|(id, _)| id.to_string()));
        let mut found =
            lines(&engine, &format!("SELECT id FROM {indexed} WHERE k IN (1, 4, 1)")).unwrap();
        ids.sort();
        found.sort();
        assert_eq!(found, ids, "{place}");
        let sharing = "SELECT relation FROM information_schema.indexes WHERE used_by LIKE '%,%'";
        shared += lines(&engine, sharing).unwrap().len();
    }
    shared
}

#[test]
fn views_that_share_indexes_follow_the_model() {
    assert!(crate::seeds(12).map(run).sum::<usize>() > 0);
}
