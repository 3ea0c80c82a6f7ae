//! The messages of the Kafka benchmarks: orders as plain JSON, or as Debezium's events.

use rand::prelude::*;

use crate::workload;

/// An insert as Debezium 3.7 sent it from PostgreSQL, with `examples/pipeline/connector.json`. The
/// lines are the key's schema, the value's schema and the value, whose own fields are left to fill in.
const RECORDED: &str = include_str!("orders.txt");

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Json,
    Debezium,
    /// Each key and value repeats its schema, as Kafka Connect's do by default.
    DebeziumWithSchemas,
}

pub struct Order {
    pub id: i64,
    pub shop: i64,
    pub amount: i64,
    is_update: bool,
}

impl Form {
    /// Ids count up from zero. A fifth of Debezium's events update an earlier order.
    pub fn orders(self) -> Vec<Order> {
        let count = match self {
            Self::Json => 2_000_000,
            Self::Debezium => 1_000_000,
            Self::DebeziumWithSchemas => 500_000,
        };
        let mut random = workload::random();
        let mut orders = Vec::with_capacity(count);
        let mut next_id = 0;
        for _ in 0..count {
            let is_update = self != Self::Json && next_id > 0 && random.random_bool(0.2);
            let id = if is_update { random.random_range(0..next_id) } else { next_id };
            next_id = next_id.max(id + 1);
            let shop = workload::skewed_key(&mut random, 1000);
            orders.push(Order {
                id,
                shop,
                amount: random.random_range(0..1_000_000_000),
                is_update,
            });
        }
        orders
    }

    /// The key, if there is one, and the value.
    pub fn message(self, order: &Order) -> (Option<String>, String) {
        let Order { id, shop, amount, is_update } = *order;
        let row =
            format!(r#"{{"id":{id},"shop":{shop},"item":"item {}","amount":{amount}}}"#, id % 5000);
        if self == Self::Json {
            return (None, row);
        }
        let recorded: Vec<&str> = RECORDED.lines().collect();
        let key = format!(r#"{{"id":{id}}}"#);
        let event =
            recorded[2].replace("$row", &row).replace("$op", if is_update { "u" } else { "c" });
        if self == Self::Debezium {
            return (Some(key), event);
        }
        let wrapped =
            |schema: &str, payload: &str| format!(r#"{{"schema":{schema},"payload":{payload}}}"#);
        (Some(wrapped(recorded[0], &key)), wrapped(recorded[1], &event))
    }
}
