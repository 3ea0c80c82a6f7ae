//! A view as plain data, and the functions and accumulators that views and one-off queries share,
//! so that both give the same answer. Nothing here knows SQL text or timely.

mod accumulator;
mod aggregate;
mod bounds;
pub mod catalog;
mod compare;
mod evaluate;
mod failure;
pub mod function;
mod horizon;
mod manual;
mod node;
pub mod ranking;
mod recursion;
mod running;
mod scalar;
mod settings;
pub mod sorted_groups;
mod window;

pub use accumulator::{Aggregator, Faults, MAX_ARRAY_ELEMENTS};
pub use aggregate::{Aggregate, Call, SortKey, Statistic};
pub use evaluate::Compiled;
pub use failure::{from_datafusion, to_datafusion};
pub use horizon::{Expiry, Horizon, NO_TIME, TimeStep};
pub use manual::{FORMS, WINDOW_FUNCTIONS, manual};
pub use node::{Band, GroupPart, Grouping, Hop, JoinKind, Joining, Node, Plan, Step};
pub use recursion::{LoopNode, Looped, Recursion};
pub use running::{
    Backends, Room, SMALL_BYTES, Signal, WATCH_INTERVAL, check_watch, make_room, watched,
};
pub use scalar::Scalar;
pub use settings::settings;
pub use window::{
    AS_OF, Bound, CompiledWindow, Evaluated, LocalWindow, Ranks, SESSION_END, SESSION_START,
    Stretch, WindowCall, Windowing,
};
