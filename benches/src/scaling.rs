//! The time of one change, with much state against little.

use std::collections::BinaryHeap;
use std::time::Instant;

use rand::prelude::*;

use crate::Pair;
use crate::workload::{self, Change, batch};

/// Each step retracts the group's greatest value and adds one somewhere below it, so the group
/// keeps its size and every retraction is of the leader.
pub fn leader_deletion(epoch_rows: usize, changes: usize) -> Pair {
    const SPREAD: i64 = 1 << 40;
    let micros_each = |size: usize| {
        let mut random = workload::random();
        let mut group: BinaryHeap<i64> =
            (0..size).map(|_| random.random_range(0..SPREAD)).collect();
        let engine = workload::engine(
            "CREATE TABLE t (k BIGINT, v BIGINT) WITH (envelope = 'diff', retain = false);
             CREATE MATERIALIZED VIEW result AS SELECT k, ARRAY_AGG(v ORDER BY v DESC LIMIT 10) FROM t GROUP BY k",
        );
        let mut values = group.clone().into_vec();
        values.shuffle(&mut random);
        engine
            .append("t", &batch([("k", vec![0; size]), ("v", values)]), None)
            .expect("the rows fit");
        let step = |_| {
            let leader = group.pop().expect("the group keeps its size");
            let added = leader - random.random_range(1..SPREAD);
            group.push(added);
            [(0, leader, -1), (0, added, 1)]
        };
        let epochs =
            workload::epochs(&(0..changes / 2).flat_map(step).collect::<Vec<Change>>(), epoch_rows);
        let started = Instant::now();
        for (rows, diffs) in &epochs {
            engine.append("t", rows, Some(diffs)).expect("the changes fit");
        }
        let elapsed = started.elapsed();
        let top = std::iter::from_fn(|| group.pop()).take(10);
        assert_eq!(workload::result(&engine), [[0].into_iter().chain(top).collect::<Vec<_>>()]);
        elapsed.as_secs_f64() * 1e6 / changes as f64
    };
    Pair::of("µs", || micros_each(1_000_000), || micros_each(1000))
}

/// Orders that belong to customers, summed by the customers' regions, and a model of that.
pub struct Shop {
    pub engine: viewmill::Engine,
    amounts: Vec<i64>,
}

const CUSTOMERS: i64 = 10_000;
const REGIONS: i64 = 100;

impl Shop {
    pub fn new(orders: usize) -> Self {
        let engine = workload::engine(
            "CREATE TABLE orders (id BIGINT PRIMARY KEY, customer BIGINT, amount BIGINT);
             CREATE TABLE customers (id BIGINT PRIMARY KEY, region BIGINT);
             CREATE MATERIALIZED VIEW result AS
             SELECT region, SUM(amount), MAX(amount) FROM orders JOIN customers c ON customer = c.id GROUP BY region",
        );
        let customers = batch([
            ("id", (0..CUSTOMERS).collect()),
            ("region", (0..CUSTOMERS).map(|id| id % REGIONS).collect()),
        ]);
        engine.append("customers", &customers, None).expect("the customers fit");
        let (mut shop, mut random) =
            (Self { engine, amounts: vec![0; orders] }, workload::random());
        Vec::from_iter(0..orders as i64).chunks(10_000).for_each(|ids| shop.set(ids, &mut random));
        shop
    }

    /// Gives the orders new amounts.
    pub fn set(&mut self, ids: &[i64], random: &mut StdRng) {
        ids.iter()
            .for_each(|&id| self.amounts[id as usize] = random.random_range(0..1_000_000_000));
        let column = |value: &dyn Fn(i64) -> i64| ids.iter().map(|&id| value(id)).collect();
        let rows = batch([
            ("id", ids.to_vec()),
            ("customer", column(&|id| id % CUSTOMERS)),
            ("amount", column(&|id| self.amounts[id as usize])),
        ]);
        self.engine.append("orders", &rows, None).expect("the orders fit");
    }

    pub fn check(&self) {
        let region = |region: i64| {
            let amounts =
                || self.amounts.iter().copied().skip(region as usize).step_by(REGIONS as usize);
            vec![region, amounts().sum(), amounts().max().expect("each region has orders")]
        };
        assert_eq!(workload::result(&self.engine), (0..REGIONS).map(region).collect::<Vec<_>>());
    }
}

pub fn change_by_key(by_sql: bool) -> Pair {
    const CHANGES: usize = 3000;
    let timer = |orders: usize| {
        let (mut shop, mut random) = (Shop::new(orders), StdRng::seed_from_u64(1));
        move || {
            let started = Instant::now();
            for _ in 0..CHANGES {
                let id = random.random_range(0..orders);
                if by_sql {
                    shop.amounts[id] += 1;
                    shop.engine
                        .execute(&format!("UPDATE orders SET amount = amount + 1 WHERE id = {id}"))
                        .expect("the update runs");
                } else {
                    shop.set(&[id as i64], &mut random);
                }
            }
            let elapsed = started.elapsed();
            shop.check();
            elapsed.as_secs_f64() * 1e6 / CHANGES as f64
        }
    };
    Pair::of("µs", timer(10_000_000), timer(100_000))
}
