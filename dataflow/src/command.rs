//! All that passes between the coordinator and the workers. It is serde data, so that a worker may
//! be in another process.

use serde::{Deserialize, Serialize};
use viewmill_change::{ChangeBatch, Epoch, Error, ErrorCounts, RelationId};
use viewmill_plan::{GroupPart, Plan, StateSize};

#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    /// Builds a view's dataflow, from this worker's share of saved state if there is any.
    Create {
        view: RelationId,
        plan: Plan,
        state: Option<Vec<Saved>>,
    },
    Drop(RelationId),
    Rename(RelationId, RelationId),
    Run(Work),
    /// With keys, only the rows of those groups or partitions. With parts, those of its last
    /// operator's groups in the place of its columns.
    Read(RelationId, Option<ChangeBatch>, Option<Vec<GroupPart>>),
    Save(RelationId),
    Measure(RelationId),
    /// The cluster is about to stop, so a socket that closes is no loss.
    Leave,
}

/// One worker's share of an epoch.
#[derive(Serialize, Deserialize)]
pub(crate) struct Work {
    pub epoch: Epoch,
    pub now_micros: i64,
    pub inputs: Vec<(RelationId, ChangeBatch)>,
    /// The views to run, each after those that it reads.
    pub views: Vec<RelationId>,
    /// The views whose changes are wanted back.
    pub watched: Vec<RelationId>,
}

/// Every command gets one from each worker. Only the parts that it asks for are filled.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub changes: Vec<(RelationId, ChangeBatch)>,
    pub errors: Vec<(RelationId, ErrorCounts)>,
    /// How many changes each view made, and the sum of their diffs.
    pub emitted: Vec<(RelationId, u64, i64)>,
    pub deadlines: Vec<(RelationId, i64)>,
    pub state: Vec<Saved>,
    pub sizes: Vec<StateSize>,
    /// The command was refused, and changed nothing.
    pub refusal: Option<Error>,
}

/// A part of one operator's state. It holds only values, so any number of workers can load it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    /// The operator's place among those of its view that have state.
    pub operator: usize,
    /// Which of the operator's collections this belongs to.
    pub part: u8,
    /// The number of leading columns that decide which worker holds a row, or [`Self::ANYWHERE`].
    pub keys: usize,
    pub rows: ChangeBatch,
}

impl Saved {
    /// Any worker may hold these rows.
    pub(crate) const ANYWHERE: usize = u32::MAX as usize;
}
