//! The engine: the catalog, epochs, reads and writes. It joins the other crates, and knows nothing
//! of protocols or terminals.
//!
//! Locks are taken in this order: the turn to change the catalog; `writers`, which lets one write
//! or definition run at a time, from planning to commit; a source's own, or the one
//! that lets one checkpoint be taken at a time; and `state`, which is held
//! to seal an epoch or to take snapshots, and never while a query runs.

mod access;
mod cache;
mod catalog;
mod checkpoints;
mod client;
mod connectors;
mod definitions;
mod describe;
mod drops;
mod engine;
mod epochs;
mod explain;
mod health;
mod journal;
mod lakes;
mod memory;
mod metric_views;
mod names;
mod options;
mod outlets;
mod partitions;
mod queries;
mod reads;
mod recovery;
mod redefine;
mod refresh;
mod service;
mod session;
mod settings;
mod sinks;
mod sources;
mod stats;
mod subscription;
mod tables;
mod transaction;
mod upgrades;
mod views;
mod writes;

pub use access::{Login, UserId, Verifier};
pub use client::{Client, Interrupt, Loading, Prepared};
pub use engine::Engine;
pub use memory::usual_memory_limit;
pub use options::{MAX_WORKERS, Options, usual_workers};
pub use service::{Activity, Object, Overview, Service};
pub use session::{Outcome, Session};
pub use stats::Stats;
pub use subscription::{Changes, Subscription};
pub use transaction::Status;
pub use viewmill_dataflow::Cluster;
pub use viewmill_sql::Rows;
