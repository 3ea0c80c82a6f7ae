//! The demo's shop. It writes plain SQL, as any client would, and what it sells is random.
//!
//! Visitors write to `orders` too, with any ids. So the shop changes or deletes a row only if it is
//! in every column as the shop left it: a row that a visitor has added or changed is theirs. The
//! table `demo.written` has a copy of the shop's rows, by which the next start knows them.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rand::prelude::*;
use viewmill::{Engine, Result};

pub const SQL: &str = include_str!("demo.sql");

const TICK: Duration = Duration::from_millis(250);
/// The ticks from one cancellation of a shop's biggest order to the next.
const CANCEL_TICKS: usize = 6;
/// Older orders are deleted, so that it can run for ever.
const KEPT_ORDERS: u32 = 600;
/// An order that is shipped is one of this many newest.
const SHIPPED_AMONG: usize = 40;
const SHIPPING_CENTS: u32 = 450;
/// Ids wrap round here, well short of the greatest `BIGINT`.
const ID_LIMIT: u64 = 1 << 62;
const SHOPS: [&str; 6] = ["Amsterdam", "Lisbon", "Nairobi", "Osaka", "Toronto", "Lima"];
/// Each has its usual price in cents.
const ITEMS: [(&str, u32); 8] = [
    ("Bicycle", 62_000),
    ("Camera", 54_000),
    ("Guitar", 48_000),
    ("Kayak", 70_000),
    ("Lamp", 6_000),
    ("Rug", 24_000),
    ("Telescope", 58_000),
    ("Tent", 31_000),
];

/// Every change is made to both.
const TABLES: [&str; 2] = ["orders", "demo.written"];
const COLUMNS: [&str; 6] = ["id", "shop", "item", "amount", "status", "placed"];

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Placed,
    Shipped,
    Cancelled,
}

#[derive(Clone, Copy)]
struct Order {
    id: u64,
    shop: &'static str,
    item: &'static str,
    cents: u32,
    status: Status,
    placed: SystemTime,
}

impl Order {
    fn random(id: u64, placed: SystemTime) -> Self {
        let mut random = rand::rng();
        let shop = SHOPS[random.random_range(0..SHOPS.len())];
        let (item, price) = ITEMS[random.random_range(0..ITEMS.len())];
        let cents = random.random_range(price / 2..price * 9 / 5);
        Self { id, shop, item, cents, status: Status::Placed, placed }
    }

    /// The SQL of its value in each of `COLUMNS`.
    fn values(&self) -> [String; 6] {
        let status = match self.status {
            Status::Placed => "'placed'",
            Status::Shipped => "'shipped'",
            Status::Cancelled => "'cancelled'",
        };
        let micros = self.placed.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        [
            self.id.to_string(),
            format!("'{}'", self.shop),
            format!("'{}'", self.item),
            format!("{}.{:02}", self.cents / 100, self.cents % 100),
            status.into(),
            format!("to_timestamp_micros({micros})"),
        ]
    }

    /// A condition that only this very row meets.
    fn condition(&self) -> String {
        let tests =
            COLUMNS.iter().zip(self.values()).map(|(column, value)| format!("{column} = {value}"));
        Vec::from_iter(tests).join(" AND ")
    }
}

fn insertion(table: &str, orders: &[Order]) -> String {
    let rows =
        Vec::from_iter(orders.iter().map(|order| format!("({})", order.values().join(", "))));
    format!("INSERT INTO {table} ({}) VALUES {};", COLUMNS.join(", "), rows.join(", "))
}

/// The first of `count` ids in a row that no order has, at `first` or after it. The steps double,
/// so a long stretch of a visitor's ids is passed quickly.
fn free_ids(engine: &Engine, mut first: u64, count: u32) -> Result<u64> {
    let mut step = u64::from(count);
    while step < ID_LIMIT {
        let last = first + u64::from(count) - 1;
        let taken = engine.execute(&format!(
            "SET freshness = 'epoch'; SELECT id FROM orders WHERE id BETWEEN {first} AND {last} LIMIT 1"
        ))?;
        if taken.iter().all(|rows| rows.is_empty()) {
            return Ok(first);
        }
        first = (first + step) % ID_LIMIT;
        step *= 2;
    }
    // If one of these is taken too, the insert fails and changes nothing.
    Ok(rand::random_range(0..ID_LIMIT))
}

struct Shop {
    engine: Engine,
    /// The rows of `demo.written`, the oldest first. There are always `KEPT_ORDERS`.
    orders: VecDeque<Order>,
    next_id: u64,
}

impl Shop {
    /// Replaces the orders that an earlier start left with a new past.
    fn open(engine: Engine) -> Result<Self> {
        let is_same = COLUMNS.map(|column| format!("own.{column} = orders.{column}")).join(" AND ");
        engine.execute(&format!(
            "BEGIN; DELETE FROM orders WHERE EXISTS (SELECT 1 FROM demo.written AS own WHERE {is_same}); DELETE FROM demo.written; COMMIT"
        ))?;
        let first = free_ids(&engine, 0, KEPT_ORDERS)?;
        let start = SystemTime::now() - TICK * KEPT_ORDERS;
        let past =
            (0..KEPT_ORDERS).map(|at| Order::random(first + u64::from(at), start + TICK * at));
        let past = Vec::from_iter(past);
        let insertions = TABLES.map(|table| insertion(table, &past)).concat();
        engine.execute(&format!("BEGIN; {insertions} COMMIT"))?;
        Ok(Self { engine, orders: past.into(), next_id: first + u64::from(KEPT_ORDERS) })
    }

    /// The order that this tick cancels or ships, if any: its place, and what it becomes.
    fn change(&self, tick: usize) -> Option<(usize, Order)> {
        if tick.is_multiple_of(CANCEL_TICKS) {
            let shop = SHOPS[tick / CANCEL_TICKS % SHOPS.len()];
            let (at, biggest) = self
                .orders
                .iter()
                .enumerate()
                .filter(|(_, order)| order.shop == shop && order.status != Status::Cancelled)
                .max_by_key(|(_, order)| order.cents)?;
            return Some((at, Order { status: Status::Cancelled, ..*biggest }));
        }
        let at = self.orders.len() - rand::random_range(1..=SHIPPED_AMONG);
        let order = self.orders[at];
        if order.status != Status::Placed {
            return None;
        }
        Some((at, Order { status: Status::Shipped, cents: order.cents + SHIPPING_CENTS, ..order }))
    }

    /// Takes one order, changes one and deletes the oldest, in one transaction.
    fn trade(&mut self, tick: usize) -> Result<()> {
        let new = Order::random(free_ids(&self.engine, self.next_id, 1)?, SystemTime::now());
        // An id that fails, such as one that `demo.written` still has, is not tried again.
        self.next_id = new.id + 1;
        let change = self.change(tick);
        let mut sql = String::new();
        for table in TABLES {
            sql += &insertion(table, &[new]);
            sql += &format!("DELETE FROM {table} WHERE {};", self.orders[0].condition());
            if let Some((at, changed)) = change {
                let [_, _, _, amount, status, _] = changed.values();
                let condition = self.orders[at].condition();
                sql += &format!(
                    "UPDATE {table} SET amount = {amount}, status = {status} WHERE {condition};"
                );
            }
        }
        self.engine.execute(&format!("BEGIN; {sql} COMMIT"))?;
        if let Some((at, changed)) = change {
            self.orders[at] = changed;
        }
        self.orders.pop_front();
        self.orders.push_back(new);
        Ok(())
    }
}

/// Fills the shop with its past, and has a thread keep it busy. A visitor may have dropped its
/// tables, which must not keep their own from being served.
pub fn open_shop(engine: &Engine) {
    let mut shop = match Shop::open(engine.clone()) {
        Ok(shop) => shop,
        Err(error) => {
            tracing::warn!("the demo's shop stays closed: {}", error.message());
            return;
        }
    };
    std::thread::spawn(move || {
        let mut tick: usize = 0;
        loop {
            std::thread::sleep(TICK);
            if let Err(error) = shop.trade(tick) {
                tracing::debug!("the demo's shop missed an order: {}", error.message());
            }
            tick = tick.wrapping_add(1);
        }
    });
}
