//! The engine: the catalog, epochs, reads and writes. It joins the other crates, and knows nothing
//! of protocols or terminals.
//!
//! Two locks order everything. `writers` lets one write or definition run at a time, from planning
//! to commit. `state` is held to seal an epoch or to take snapshots, and never while a query runs.

mod catalog;
mod describe;
mod drops;
mod engine;
mod epochs;
mod explain;
mod options;
mod outlets;
mod reads;
mod session;
mod sources;
mod stats;
mod subscription;
mod tables;
mod views;
mod writes;

pub use engine::Engine;
pub use options::{MAX_WORKERS, Options};
pub use session::Session;
pub use stats::Stats;
pub use subscription::{Changes, Subscription};
pub use viewmill_sql::Rows;
