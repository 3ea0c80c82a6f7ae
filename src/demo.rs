//! The demo's shop. It writes plain SQL, as any client would, and what it sells is random.

use std::time::Duration;

use rand::prelude::*;
use viewmill::{Engine, Result};

pub const SQL: &str = include_str!("demo.sql");

const TICK: Duration = Duration::from_millis(250);
/// The ticks from one cancellation of a shop's biggest order to the next.
const CANCEL_TICKS: u64 = 6;
/// Older orders are deleted, so that it can run for ever.
const KEPT_ORDERS: u64 = 600;
const SHOPS: [&str; 6] = ["Amsterdam", "Lisbon", "Nairobi", "Osaka", "Toronto", "Lima"];
const ITEMS: [(&str, f64); 8] = [
    ("Bicycle", 620.0),
    ("Camera", 540.0),
    ("Guitar", 480.0),
    ("Kayak", 700.0),
    ("Lamp", 60.0),
    ("Rug", 240.0),
    ("Telescope", 580.0),
    ("Tent", 310.0),
];

fn order(id: u64, ticks_ago: u64) -> String {
    let mut random = rand::rng();
    let (shop, (item, price)) =
        (SHOPS[random.random_range(0..SHOPS.len())], ITEMS[random.random_range(0..ITEMS.len())]);
    let (amount, age) =
        (price * random.random_range(0.5..1.8), TICK.as_millis() * u128::from(ticks_ago));
    format!(
        "({id}, '{shop}', '{item}', {amount:.2}, 'placed', now() - INTERVAL '{age} milliseconds')"
    )
}

/// Fills the shop with its past, and has a thread keep it busy.
pub fn open_shop(engine: &Engine) -> Result<()> {
    let past = Vec::from_iter((0..KEPT_ORDERS).map(|id| order(id, KEPT_ORDERS - id)));
    // A data folder may hold the orders of an earlier start.
    engine
        .execute(&format!("DELETE FROM orders; INSERT INTO orders VALUES {}", past.join(", ")))?;
    let engine = engine.clone();
    std::thread::spawn(move || {
        for id in KEPT_ORDERS.. {
            std::thread::sleep(TICK);
            let change = match id % CANCEL_TICKS {
                0 => format!(
                    "UPDATE orders SET status = 'cancelled' WHERE id = (SELECT MAX_BY(id, amount) FROM orders WHERE status <> 'cancelled' AND shop = '{}')",
                    SHOPS[(id / CANCEL_TICKS) as usize % SHOPS.len()]
                ),
                _ => format!(
                    "UPDATE orders SET status = 'shipped', amount = amount + 4.50 WHERE id = {} AND status = 'placed'",
                    id - rand::random_range(1..40)
                ),
            };
            let sql = format!(
                "BEGIN; INSERT INTO orders VALUES {}; {change}; DELETE FROM orders WHERE id = {}; COMMIT",
                order(id, 0),
                id - KEPT_ORDERS
            );
            // A visitor may have written the same rows, or dropped the table.
            let _ = engine.execute(&sql);
        }
    });
    Ok(())
}
