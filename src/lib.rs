//! Always-fresh SQL views over change streams.
//!
//! Open an [`Engine`], [`execute`](Engine::execute) SQL on it, [`append`](Engine::append) Arrow
//! batches with diffs to its tables, and [`subscribe`](Engine::subscribe) to its views.
//! `examples/leaderboard.rs` does all four.

/// The version of Arrow that batches must be made with.
pub use arrow;
pub use viewmill_change::{Epoch, Error, Result};
pub use viewmill_engine::{Changes, Engine, Options, Rows, Session, Stats, Subscription};
