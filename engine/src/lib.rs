//! The engine. It joins the other crates, and knows nothing of protocols or terminals.
//!
//! One thread, the [`coordinator`], owns all that changes: the log, the tables, the dataflow, builds
//! and outlets. Everyone else sends it [`commands`], and reads the [`snapshot`]s that it publishes.
//! The modules below are in layers, and each uses only those of its own group or an earlier one.

// Values and handles.
mod condition;
mod databases;
mod environment;
mod feed;
mod interrupt;
mod lake_state;
mod listing;
mod memory;
mod numbers;
mod options;
mod outlet;
mod refresh;
mod stats;
mod subscription;

// What passes to and from the coordinator, and the coordinator itself.
mod commands;
mod coordinator;
mod journal;
mod snapshot;

// What sessions share, and the threads that work beside them.
mod backends;
mod cache;
mod guard;
mod keeper;
mod liveness;
mod shared;
mod sources;
mod turns;

// Statements.
mod ddl;
mod query;
mod session;

// The public faces.
mod client;
mod engine;
mod service;

pub use client::{Client, Loading};
pub use condition::Condition;
pub use engine::Engine;
pub use interrupt::{Interrupt, Login};
pub use liveness::{Liveness, Problem};
pub use options::{MAX_WORKERS, Options, usual_workers};
pub use service::{Activity, Object, Overview, Service, Standing};
pub use session::{Outcome, Prepared, Session, Status};
pub use snapshot::SubscriptionCounts;
pub use stats::Stats;
pub use subscription::{Changes, Event, Subscription};
pub use viewmill_catalog::access::{UserId, Verifier};
pub use viewmill_dataflow::Cluster;
pub use viewmill_sql::Rows;
