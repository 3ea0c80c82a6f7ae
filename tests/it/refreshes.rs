//! Partitions, expiry and refresh policies on an injected clock, beside a plain model.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use rand::prelude::*;
use viewmill::{Engine, Options, Subscription};

use crate::results::{self, lines};

/// Minutes since 2024-01-01.
#[derive(Clone, Default)]
struct Clock(Arc<AtomicU64>);

const HOUR: u64 = 60;
const DAY: u64 = 24 * HOUR;

impl Clock {
    fn set(&self, minutes: u64) {
        self.0.store(minutes, Ordering::SeqCst);
    }

    fn options(&self, workers: usize) -> Options {
        let minutes = self.0.clone();
        Options::default().workers(workers).clock(move || {
            UNIX_EPOCH + Duration::from_secs(1_704_067_200 + 60 * minutes.load(Ordering::SeqCst))
        })
    }

    fn open(&self, folder: &Path, workers: usize) -> Engine {
        Engine::open(self.options(workers).data_dir(folder)).unwrap()
    }
}

/// A day of January 2024, or NULL.
type Day = Option<u64>;
/// Each row's day, and its other values as text.
type Rows = Vec<(Day, String)>;

fn text(day: Day) -> String {
    day.map_or("NULL".into(), |day| format!("2024-01-{day:02}"))
}

fn literal(day: Day) -> String {
    day.map_or("NULL".into(), |_| format!("DATE '{}'", text(day)))
}

fn partition(day: Day) -> String {
    day.map_or("p$null".into(), |day| format!("p202401{day:02}"))
}

fn sorted(rows: &Rows) -> Vec<String> {
    let mut lines = Vec::from_iter(rows.iter().map(|(day, rest)| format!("{}|{rest}", text(*day))));
    lines.sort();
    lines
}

fn totals(rows: impl Iterator<Item = (Day, u64)>) -> Rows {
    let mut sums = BTreeMap::<Day, u64>::new();
    rows.for_each(|(day, value)| *sums.entry(day).or_default() += value);
    sums.into_iter().map(|(day, sum)| (day, sum.to_string())).collect()
}

const TABLES: &str = "
    CREATE TABLE orders (id INT PRIMARY KEY, day DATE, amount INT) PARTITION BY day OPTIONS (partition_expiration_days = 3);
    CREATE TABLE visits (day DATE, n INT) PARTITION BY date_trunc('day', day) PROPERTIES ('partition_live_number' = '3');
    CREATE TABLE rates (id INT PRIMARY KEY, rate INT)";
const SALES: &str = "SELECT day, SUM(amount) AS total FROM orders GROUP BY day";
const RATED: &str = "SELECT day, amount, rate FROM orders LEFT JOIN rates ON orders.id = rates.id";

/// Name, policy and query. A view stands after those that it reads.
const VIEWS: [(&str, &str, &str); 7] = [
    ("live", "", SALES),
    ("by_hand", "REFRESH MANUAL PROPERTIES ('partition_refresh_number' = '2')", SALES),
    (
        "timed",
        "REFRESH ASYNC START ('2024-01-01 00:00:00') EVERY (INTERVAL 10 HOUR)",
        "SELECT day, n FROM visits",
    ),
    ("untriggered", "REFRESH ASYNC PROPERTIES ('excluded_trigger_tables' = 'rates')", RATED),
    (
        "excluding",
        "REFRESH ASYNC PROPERTIES ('excluded_trigger_tables' = 'rates', 'excluded_refresh_tables' = 'rates')",
        RATED,
    ),
    ("above", "", "SELECT day, total FROM by_hand WHERE day IS NOT NULL"),
    ("second_hand", "REFRESH DEFERRED MANUAL", "SELECT day, total FROM by_hand"),
];

#[derive(Default)]
struct Model {
    now: u64,
    /// Each amount is new, so that every write to `orders` shows in the views over it.
    serial: u64,
    orders: BTreeMap<u64, (Day, u64)>,
    order_days: BTreeSet<Day>,
    late_orders: usize,
    visits: Vec<(Day, u64)>,
    visit_days: BTreeSet<Day>,
    late_visits: usize,
    rates: BTreeMap<u64, u64>,
    shown: BTreeMap<&'static str, Rows>,
    inactive: BTreeSet<&'static str>,
}

impl Model {
    fn today(&self) -> u64 {
        self.now / DAY + 1
    }

    fn shown(&self, view: &str) -> Rows {
        self.shown.get(view).cloned().unwrap_or_default()
    }

    /// What the view's query gives now.
    fn current(&self, view: &str) -> Rows {
        let rate = |id: &u64| self.rates.get(id).map_or("NULL".into(), u64::to_string);
        match view {
            "live" | "by_hand" => totals(self.orders.values().copied()),
            "timed" => self.visits.iter().map(|(day, n)| (*day, n.to_string())).collect(),
            "above" => self.shown("by_hand").into_iter().filter(|row| row.0.is_some()).collect(),
            "second_hand" => self.shown("by_hand"),
            _ => self
                .orders
                .iter()
                .map(|(id, (day, amount))| (*day, format!("{amount}|{}", rate(id))))
                .collect(),
        }
    }

    fn publish(&mut self, view: &'static str, covers: impl Fn(Day) -> bool) {
        if !self.inactive.contains(view) {
            let kept = self.shown(view).into_iter().filter(|row| !covers(row.0));
            let new = self.current(view).into_iter().filter(|row| covers(row.0));
            let rows = kept.chain(new).collect();
            self.shown.insert(view, rows);
        }
    }

    fn expire(&mut self) {
        let today = self.today();
        self.order_days.retain(|day| day.is_none_or(|day| day + 3 >= today));
        self.orders.retain(|_, row| self.order_days.contains(&row.0));
        let begun = self.visit_days.iter().flatten().filter(|&&day| day <= today);
        let oldest = begun.rev().nth(2).copied().unwrap_or(0);
        self.visit_days.retain(|day| day.is_none_or(|day| day >= oldest));
        self.visits.retain(|row| self.visit_days.contains(&row.0));
    }

    fn order(&mut self, id: u64, day: Day) {
        self.orders.insert(id, (day, self.serial));
        self.order_days.insert(day);
        self.expire();
        self.late_orders += usize::from(!self.order_days.contains(&day));
    }

    fn visit(&mut self, day: Day, n: u64, count: usize) {
        self.visits.extend(std::iter::repeat_n((day, n), count));
        self.visit_days.extend((count > 0).then_some(day));
        self.expire();
        self.late_visits += if self.visit_days.contains(&day) { 0 } else { count };
    }

    /// Takes a step, and returns the SQL that does the same. Time passes without any.
    fn act(&mut self, random: &mut StdRng) -> Option<String> {
        self.serial += 1;
        let (id, serial) = (random.random_range(0..8u64), self.serial);
        let near = self.today() + 2 - random.random_range(0..8u64);
        let day = random.random_bool(0.9).then_some(near);
        let (date, name) = (literal(day), partition(day));
        let view = VIEWS[random.random_range(0..VIEWS.len())].0;
        let pausable = ["live", "by_hand", "timed"][random.random_range(0..3usize)];
        Some(match random.random_range(0..24) {
            0 | 1 if self.today() < 25 => {
                self.now += random.random_range(1..40u64) * HOUR;
                self.expire();
                return None;
            }
            2 if self.orders.contains_key(&id) => {
                self.order(id, day);
                format!("UPDATE orders SET day = {date}, amount = {serial} WHERE id = {id}")
            }
            3 => {
                self.orders.remove(&id);
                format!("DELETE FROM orders WHERE id = {id}")
            }
            4 if day.is_some() => {
                self.order_days.remove(&day);
                self.expire();
                format!("ALTER TABLE orders DROP PARTITION IF EXISTS {name}")
            }
            5 if day.is_some() && self.order_days.contains(&day) => {
                self.orders.retain(|_, row| row.0 != day);
                format!("TRUNCATE TABLE orders PARTITION ({name})")
            }
            6 if day.is_some() && self.visit_days.contains(&day) => {
                self.visits.retain(|row| row.0 != day);
                format!("TRUNCATE TABLE visits PARTITION ({name})")
            }
            7..=9 => {
                self.visit(day, id % 3, 2);
                format!("INSERT INTO visits VALUES ({date}, {0}), ({date}, {0})", id % 3)
            }
            10 => {
                let (n, before) = (id % 3, self.visits.len());
                self.visits.retain(|row| row.1 != n);
                self.visit(day, n, before - self.visits.len());
                format!("UPDATE visits SET day = {date} WHERE n = {n}")
            }
            11..=13 => {
                self.rates.insert(id, serial);
                format!(
                    "INSERT INTO rates VALUES ({id}, {serial}) ON CONFLICT (id) DO UPDATE SET rate = excluded.rate"
                )
            }
            14..=17 if !self.inactive.contains(view) => {
                let (is_ranged, is_forced) = (random.random_bool(0.5), random.random_bool(0.4));
                // All that waits in `excluding` comes from `rates`.
                if is_forced || view != "excluding" {
                    let range = Some(near)..Some(near + 2);
                    self.publish(view, |day| !is_ranged || range.contains(&day));
                }
                let (start, end) = (text(Some(near)), text(Some(near + 2)));
                let range = format!("PARTITION START ('{start}') END ('{end}')");
                format!(
                    "REFRESH MATERIALIZED VIEW {view} {} {}",
                    if is_ranged { range.as_str() } else { "" },
                    if is_forced { "FORCE" } else { "" }
                )
            }
            18 | 19 if self.inactive.contains(pausable) => {
                self.inactive.remove(pausable);
                self.publish(pausable, |_| true);
                format!("ALTER MATERIALIZED VIEW {pausable} ACTIVE")
            }
            18 => {
                self.inactive.insert(pausable);
                format!("ALTER MATERIALIZED VIEW {pausable} INACTIVE")
            }
            _ => {
                self.order(id, day);
                format!(
                    "INSERT INTO orders VALUES ({id}, {date}, {serial}) ON CONFLICT (id) DO UPDATE SET day = excluded.day, amount = excluded.amount"
                )
            }
        })
    }

    /// One action, and the refreshes that follow from it.
    fn step(&mut self, random: &mut StdRng) -> Option<String> {
        let (then, before) = (self.now, BTreeSet::from_iter(self.orders.values().copied()));
        let sql = self.act(random);
        let after = BTreeSet::from_iter(self.orders.values().copied());
        let changed = BTreeSet::from_iter(before.symmetric_difference(&after).map(|row| row.0));
        let is_due = self.now / (10 * HOUR) > then / (10 * HOUR);
        self.publish("timed", |_| is_due);
        self.publish("untriggered", |_| !changed.is_empty());
        self.publish("excluding", |day| changed.contains(&day));
        self.publish("live", |_| true);
        self.publish("above", |_| true);
        sql
    }

    fn check_tables(&self, engine: &Engine, place: &str) {
        let read = |sql: &str| lines(engine, sql).unwrap_or_else(|e| panic!("{place}: {e}"));
        let orders = self.orders.iter().map(|(id, row)| (row.0, format!("{id}|{}", row.1)));
        assert_eq!(
            read("SELECT day, id, amount FROM orders"),
            sorted(&orders.collect()),
            "{place}"
        );
        let mut partitions = Vec::new();
        for &day in &self.order_days {
            let rows = self.orders.values().filter(|row| row.0 == day).count();
            partitions.push(format!("orders|{}|{rows}", partition(day)));
        }
        for &day in &self.visit_days {
            let rows = self.visits.iter().filter(|row| row.0 == day).count();
            partitions.push(format!("visits|{}|{rows}", partition(day)));
        }
        partitions.sort();
        let tables = "WHERE table_name IN ('orders', 'visits')";
        assert_eq!(
            read(&format!(
                "SELECT table_name, partition_name, total_rows FROM information_schema.partitions {tables}"
            )),
            partitions,
            "{place}"
        );
        assert_eq!(
            read(&format!(
                "SELECT table_name, expired_records FROM information_schema.tables {tables}"
            )),
            [format!("orders|{}", self.late_orders), format!("visits|{}", self.late_visits)],
            "{place}"
        );
    }
}

/// A subscriber that adds up what it hears.
struct Listener {
    subscription: Subscription,
    counts: BTreeMap<String, i64>,
}

impl Listener {
    fn to_each_view(engine: &Engine) -> Vec<Self> {
        let listen =
            |name| Self { subscription: engine.subscribe(name).unwrap(), counts: BTreeMap::new() };
        VIEWS.iter().map(|view| listen(view.0)).collect()
    }

    fn rows(&mut self) -> Vec<String> {
        while let Some(changes) = self.subscription.recv_timeout(Duration::ZERO).unwrap() {
            let rows = results::cells(changes.rows.columns(), changes.diffs.len());
            for (row, diff) in rows.iter().zip(&changes.diffs) {
                *self.counts.entry(row.join("|")).or_default() += *diff;
            }
        }
        let copies = |count: i64| usize::try_from(count).expect("a count is never negative");
        self.counts.iter().flat_map(|(row, &count)| vec![row.clone(); copies(count)]).collect()
    }
}

fn run(seed: u64) {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Clock::default());
    let mut random = StdRng::seed_from_u64(seed);
    let mut model = Model { now: 7 * DAY + HOUR, ..Model::default() };
    clock.set(model.now);
    let mut engine = clock.open(folder.path(), random.random_range(1..=3));
    engine.execute(TABLES).unwrap();
    for (name, policy, query) in VIEWS {
        let sql = format!("CREATE MATERIALIZED VIEW {name} PARTITION BY day {policy} AS {query}");
        engine.execute(&sql).unwrap();
    }
    let mut listeners = Listener::to_each_view(&engine);
    for step in 0..80 {
        let sql = model.step(&mut random);
        let place = format!("seed {seed}, step {step}, minute {}: {sql:?}", model.now);
        if let Some(sql) = &sql {
            engine.execute(sql).unwrap_or_else(|error| panic!("{place}: {error}"));
        }
        if random.random_bool(0.1) {
            engine.execute("CHECKPOINT").unwrap();
        }
        if random.random_bool(if sql.is_some() { 0.06 } else { 0.3 }) {
            listeners.clear();
            drop(engine);
            clock.set(model.now);
            engine = clock.open(folder.path(), random.random_range(1..=3));
            listeners = Listener::to_each_view(&engine);
        }
        clock.set(model.now);
        model.check_tables(&engine, &place);
        for ((name, ..), listener) in VIEWS.into_iter().zip(&mut listeners) {
            let shown = sorted(&model.shown(name));
            let read = lines(&engine, &format!("SELECT * FROM {name}"));
            assert_eq!(read, Ok(shown.clone()), "{name} at {place}");
            assert_eq!(listener.rows(), shown, "the subscriber of {name} at {place}");
        }
        // Rewrite must pass over the views that are behind.
        let (name, _, query) = VIEWS[step % VIEWS.len()];
        assert_eq!(lines(&engine, query), Ok(sorted(&model.current(name))), "{query} at {place}");
    }
    for (name, _, query) in VIEWS {
        if model.inactive.contains(name) {
            engine.execute(&format!("ALTER MATERIALIZED VIEW {name} ACTIVE")).unwrap();
        }
        let refresh = format!("REFRESH MATERIALIZED VIEW {name} FORCE; SELECT * FROM {name}");
        assert_eq!(
            lines(&engine, &refresh).unwrap(),
            lines(&engine, &format!("SET rewrite = off; {query}")).unwrap(),
            "{name}, seed {seed}"
        );
    }
}

#[test]
fn each_view_shows_what_its_policy_has_published() {
    crate::seeds(3).for_each(run);
}

/// An engine at minute 0, with one row in `t` and the view `v` of its sum.
fn summing(options: Options, policy: &str) -> Engine {
    let engine = Engine::open(options).unwrap();
    let script = format!(
        "CREATE TABLE t (n INT); INSERT INTO t VALUES (1); CREATE MATERIALIZED VIEW v {policy} AS {SUM}"
    );
    engine.execute(&script).unwrap();
    engine
}

const SUM: &str = "SELECT SUM(n) AS n FROM t";
const ADD: &str = "INSERT INTO t VALUES (1)";
const READ: &str = "SELECT n FROM v";

/// Runs each statement at its minute, and compares the rows where some are given.
fn follow(engine: &Engine, clock: &Clock, script: &[(u64, &str, &[&str])]) {
    for &(minute, sql, expected) in script {
        clock.set(minute);
        if expected.is_empty() {
            engine.execute(sql).unwrap();
        } else {
            assert_eq!(lines(engine, sql).unwrap(), expected, "{sql} at minute {minute}");
        }
    }
}

#[test]
fn a_missed_schedule_runs_once() {
    let (folder, clock) = (tempfile::tempdir().unwrap(), Clock::default());
    let runs = "SELECT COUNT(*) FROM information_schema.task_runs WHERE \"trigger\" = 'SCHEDULE'";
    let options = clock.options(1).data_dir(folder.path());
    let engine = summing(options, "REFRESH ASYNC EVERY (INTERVAL 1 HOUR)");
    follow(&engine, &clock, &[(0, ADD, &[]), (59, READ, &["1"]), (59, runs, &["0"])]);
    drop(engine);
    clock.set(5 * HOUR);
    let engine = clock.open(folder.path(), 2);
    follow(&engine, &clock, &[(300, READ, &["2"]), (300, ADD, &[]), (300, runs, &["1"])]);
    drop(engine);
    let engine = clock.open(folder.path(), 3);
    follow(&engine, &clock, &[(359, READ, &["2"]), (360, READ, &["3"]), (360, runs, &["2"])]);
}

#[test]
fn rewrite_reads_a_view_that_is_behind_only_within_its_staleness() {
    let clock = Clock::default();
    let policy = "REFRESH MANUAL PROPERTIES ('mv_rewrite_staleness_second' = '600')";
    let engine = summing(clock.options(2), policy);
    follow(&engine, &clock, &[(1, ADD, &[]), (9, SUM, &["1"]), (11, SUM, &["2"])]);
    follow(&engine, &clock, &[(20, "REFRESH MATERIALIZED VIEW v", &[]), (21, ADD, &[])]);
    follow(&engine, &clock, &[(29, SUM, &["2"]), (31, SUM, &["3"]), (31, READ, &["2"])]);
}

#[test]
fn the_partitions_of_a_view_expire_and_rewrite_then_passes_over_it() {
    let query = "SELECT day, COUNT(*) AS n FROM t GROUP BY day";
    let (read, both) = ("SELECT * FROM v", ["2024-01-01|1", "2024-01-02|1"]);
    for scheme in ["", "REFRESH MANUAL"] {
        let clock = Clock::default();
        let engine = Engine::open(clock.options(2)).unwrap();
        let script = format!(
            "CREATE TABLE t (day DATE); INSERT INTO t VALUES ('2024-01-01'), ('2024-01-02');
            CREATE MATERIALIZED VIEW v PARTITION BY day {scheme} PROPERTIES ('partition_ttl' = '2 DAY') AS {query}"
        );
        engine.execute(&script).unwrap();
        let late = "INSERT INTO t VALUES ('2024-01-01'); REFRESH MATERIALIZED VIEW v FORCE";
        follow(&engine, &clock, &[(3 * DAY - 1, read, &both), (3 * DAY, read, &both[1..])]);
        follow(&engine, &clock, &[(3 * DAY, query, &both), (3 * DAY, late, &[])]);
        follow(&engine, &clock, &[(3 * DAY, read, &both[1..])]);
    }
}

#[test]
fn automatic_refreshes_keep_their_least_gap() {
    let clock = Clock::default();
    let policy = "REFRESH ASYNC EVERY (INTERVAL 1 MINUTE) OPTIONS (refresh_interval_minutes = 30)";
    let engine = summing(clock.options(1), policy);
    follow(&engine, &clock, &[(0, ADD, &[]), (29, READ, &["1"]), (30, READ, &["2"])]);
    follow(&engine, &clock, &[(30, ADD, &[]), (40, READ, &["2"])]);
    follow(&engine, &clock, &[(40, "REFRESH MATERIALIZED VIEW v", &[]), (40, READ, &["3"])]);
}

#[test]
fn max_staleness_forces_a_refresh() {
    let clock = Clock::default();
    let policy = "REFRESH MANUAL OPTIONS (max_staleness = INTERVAL \"4:0:0\" HOUR TO SECOND)";
    let engine = summing(clock.options(1), policy);
    follow(&engine, &clock, &[(0, ADD, &[]), (239, READ, &["1"]), (239, SUM, &["2"])]);
    follow(&engine, &clock, &[(241, READ, &["2"]), (241, ADD, &[]), (300, READ, &["2"])]);
}
