//! The timely workers that keep views, each by following its plan.
//!
//! This crate never reads a clock, a file or SQL text. Its workers take one command at a time, so
//! every read falls between two epochs and no operator needs history.

mod cluster;
mod command;
mod coordinator;
mod errors;
mod exchange;
mod operators;
mod render;
mod worker;

pub use cluster::Cluster;
pub use command::Saved;
pub use coordinator::{Dataflow, Outputs, Round, ViewState};
pub use timely::CommunicationConfig as Transport;
