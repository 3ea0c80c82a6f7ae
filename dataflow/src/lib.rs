//! The timely workers that keep views, each by following its plan.
//!
//! This crate never reads SQL text or a file of its users, and no result of it depends on a clock. Its workers
//! take one command at a time, so every read falls between two rounds and no operator needs history.

mod cluster;
mod command;
mod coordinator;
mod exchange;
mod held;
mod meter;
mod operators;
mod pool;
mod recursion;
mod render;
mod router;
mod shapes;
mod shard;
mod stateless;
mod timers;
mod trails;
mod view;
mod worker;

pub use cluster::Cluster;
pub use command::{Form, Saved};
pub use coordinator::{
    Dataflow, Failure, Finished, Holder, Loader, Outputs, Round, ViewChanges, ViewState,
};
pub use meter::Watch;
pub use router::Router;
pub use shapes::{JoinSide, Shape};
pub use stateless::Stateless;
pub use timely::CommunicationConfig as Transport;
pub use timers::OperatorTimes;
