//! Kafka's topics as sources.
//!
//! A `reader` gives the messages of some topics, each of which is a `stream` with a `position`.
//! `records` decodes them. The `source` takes them as they come, or leaves that to `transactions`,
//! which reads several tables in step. `snapshots` finds where to begin when a table is read afresh,
//! and `asides` holds back a partition that needs something from another.

mod asides;
mod options;
mod position;
mod reader;
mod records;
mod snapshots;
mod source;
mod stream;
mod transactions;

pub use options::check_kafka;
pub use source::KafkaSource;
pub use transactions::together::{Member, read_together};
