//! One word for how a table, view or sink is doing.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Condition {
    Fresh,
    /// A source or a sink is at work.
    Running,
    Building,
    /// A view has changes that wait for a refresh.
    Waiting,
    Inactive,
    /// A row makes it fail, and it heals when that row goes.
    Failing,
    /// A view's operators have stopped for good. It needs a rebuild.
    Suspended,
    /// A source under a view is not being read.
    Stale,
    /// A sink cannot deliver.
    Stalled,
    /// A source needs `RESUME`.
    Stopped,
    /// A source cannot reach what it reads.
    Retrying,
    /// A source waits for memory or for room on the disk.
    Paused,
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}
