//! The statements of the concurrent clients, and a model of what they come to.
//!
//! All clients move money between the same accounts. Each also has a table of its own, a view that
//! joins it to the accounts, a sink of that view, and a source with a view.

use std::collections::BTreeMap;

use rand::prelude::*;

pub const ACCOUNTS: usize = 4;

pub type Balances = [i64; ACCOUNTS];

/// What one client's statements have come to.
#[derive(Clone, Debug)]
pub struct Client {
    pub number: usize,
    pub rows: BTreeMap<i64, i64>,
    /// What it has added to each account.
    pub moved: Balances,
    /// The constant in its view's definition.
    pub factor: i64,
    /// Whether it has a view over that view.
    pub has_total: bool,
}

pub fn create_accounts() -> String {
    format!(
        "CREATE TABLE accounts (k BIGINT PRIMARY KEY, n BIGINT);
         INSERT INTO accounts SELECT k, 0 FROM generate_series(0, {}) AS s(k);",
        ACCOUNTS - 1
    )
}

impl Client {
    pub fn new(number: usize) -> Self {
        Self { number, rows: BTreeMap::new(), moved: [0; ACCOUNTS], factor: 1, has_total: false }
    }

    pub fn create_tables(&self, folder: &str) -> String {
        let own = self.number;
        format!(
            "CREATE TABLE t{own} (k BIGINT PRIMARY KEY, v BIGINT);
             CREATE TABLE fed{own} (v BIGINT)
               WITH (connector = 'file', path = '{folder}/in{own}', format = 'json', envelope = 'append');
             CREATE MATERIALIZED VIEW counted{own} AS SELECT COUNT(*) AS n, COALESCE(SUM(v), 0) AS v FROM fed{own};"
        )
    }

    pub fn create_sink(&self, folder: &str) -> String {
        let own = self.number;
        format!(
            "CREATE SINK s{own} FROM v{own} WITH (connector = 'file', path = '{folder}/out{own}');"
        )
    }

    pub fn create_view(&self) -> String {
        let Self { number, factor, .. } = self;
        format!(
            "CREATE OR REPLACE MATERIALIZED VIEW v{number} AS
             SELECT a.k, COUNT(*) AS n, SUM(t.v * {factor} + a.n) AS s
             FROM t{number} AS t JOIN accounts AS a ON a.k = t.k % {ACCOUNTS} GROUP BY a.k;"
        )
    }

    pub fn create_total(&self) -> String {
        let own = self.number;
        format!(
            "CREATE MATERIALIZED VIEW total{own} AS SELECT COALESCE(SUM(s), 0) AS s FROM v{own};"
        )
    }

    /// Takes a step, and returns the SQL that does the same, all or nothing.
    pub fn step(&mut self, random: &mut StdRng) -> String {
        let own = self.number;
        let key = random.random_range(0..8);
        let value = random.random_range(1..1000);
        match random.random_range(0..14) {
            0 => "CHECKPOINT".into(),
            1 | 2 => {
                self.factor += 1;
                self.create_view()
            }
            3 => format!("ALTER MATERIALIZED VIEW v{own} REBUILD"),
            4 | 5 if std::mem::take(&mut self.has_total) => {
                format!("DROP MATERIALIZED VIEW total{own}")
            }
            4 | 5 => {
                self.has_total = true;
                self.rows.insert(key, value);
                format!("BEGIN; {} {}; COMMIT", self.create_total(), upsert(own, key, value))
            }
            6 => format!(
                "BEGIN; DROP TABLE t{own} CASCADE; CREATE TABLE t{own} (other INT);
                 CREATE MATERIALIZED VIEW v{own} AS SELECT COUNT(*) AS n FROM accounts; ROLLBACK"
            ),
            7 => {
                self.rows.retain(|k, _| k % 8 != key);
                format!("DELETE FROM t{own} WHERE k % 8 = {key}")
            }
            // A build takes these in several slices.
            8 | 9 => {
                let first = self.rows.keys().last().map_or(8, |last| last.max(&7) + 1);
                let last = first + value;
                self.rows.extend((first..=last).map(|k| (k, k % 7)));
                format!(
                    "INSERT INTO t{own} SELECT k, k % 7 FROM generate_series({first}, {last}) AS s(k)"
                )
            }
            _ => {
                let from = random.random_range(0..ACCOUNTS);
                let to = random.random_range(0..ACCOUNTS);
                self.moved[from] -= value;
                self.moved[to] += value;
                self.rows.insert(key, value);
                format!(
                    "BEGIN; UPDATE accounts SET n = n - {value} WHERE k = {from};
                     UPDATE accounts SET n = n + {value} WHERE k = {to}; {}; COMMIT",
                    upsert(own, key, value)
                )
            }
        }
    }

    pub fn table(&self) -> Vec<Vec<i64>> {
        self.rows.iter().map(|(k, v)| vec![*k, *v]).collect()
    }

    pub fn view(&self, balances: &Balances) -> Vec<Vec<i64>> {
        let mut groups = BTreeMap::<i64, (i64, i64)>::new();
        for (k, v) in &self.rows {
            let account = k % ACCOUNTS as i64;
            let (count, sum) = groups.entry(account).or_default();
            *count += 1;
            *sum += v * self.factor + balances[account as usize];
        }
        groups.into_iter().map(|(k, (count, sum))| vec![k, count, sum]).collect()
    }

    pub fn total(&self, balances: &Balances) -> Vec<Vec<i64>> {
        vec![vec![self.view(balances).iter().map(|row| row[2]).sum()]]
    }
}

fn upsert(own: usize, key: i64, value: i64) -> String {
    format!("DELETE FROM t{own} WHERE k = {key}; INSERT INTO t{own} VALUES ({key}, {value})")
}
