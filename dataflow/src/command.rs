//! All that passes between the coordinator and the workers. It is serde data, so that a worker may
//! be in another process.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use viewmill_change::{ChangeBatch, Epoch, Error, ErrorCounts, RelationId, StateSize};
use viewmill_plan::{GroupPart, Plan};

#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    /// Builds a view's dataflow, whose saved state follows if it `is_loaded`.
    Create {
        view: RelationId,
        plan: Plan,
        is_loaded: bool,
    },
    /// Some of this worker's share of a view's saved state.
    Load(RelationId, Vec<Saved>),
    Drop(RelationId),
    Rename(RelationId, RelationId),
    Run(Work),
    /// Asks for the rows that a view which has just failed had before the round.
    Recall(RelationId),
    /// The round is over, so what its views emitted will not be needed to undo it.
    Forget,
    /// With keys, only the rows of those groups or partitions. With parts, those of its last
    /// operator's groups in the place of its columns.
    Read(RelationId, Option<ChangeBatch>, Option<Vec<GroupPart>>),
    Save(RelationId),
    Measure(RelationId),
    /// Asks for the next part of a reply that was too large to send at once.
    More,
    /// Has state go to disk, if memory is pressed. A round does that by itself.
    Relieve,
    /// The cluster is about to stop, so a socket that closes is no loss.
    Leave,
}

/// One worker's share of a round.
#[derive(Serialize, Deserialize)]
pub(crate) struct Work {
    /// Timely's timestamp, which rises with every command to run.
    pub epoch: Epoch,
    pub now_micros: i64,
    pub inputs: Vec<(RelationId, ChangeBatch)>,
    /// Views that have failed. With any, this follows up the last round, and its input is the
    /// opposite of what they passed on in it.
    pub undone: Vec<RelationId>,
    /// The views to run, each after those that it reads.
    pub views: Vec<Task>,
}

/// A view to run.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Task {
    pub view: RelationId,
    /// Its changes are wanted back.
    pub is_watched: bool,
}

/// Every command gets one from each worker. Only the parts that it asks for are filled.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Reply {
    pub changes: Vec<(RelationId, ChangeBatch)>,
    pub reports: Vec<(RelationId, Report)>,
    /// What the worker keeps so that the round can be undone.
    pub kept_bytes: usize,
    pub state: Vec<Saved>,
    pub sizes: Vec<StateSize>,
    /// The rest of the `changes` or the `state` has to be asked for.
    pub has_more: bool,
    /// The command failed, and the worker goes on.
    pub refusal: Option<Error>,
}

/// About the most rows that go to or from another process in one message, in bytes.
const PART_BYTES: usize = 4 << 20;

/// Takes the first of `items` that make up one part.
pub(crate) fn take_part<T>(items: &mut Vec<T>, rows: impl Fn(&T) -> &ChangeBatch) -> Vec<T> {
    let mut bytes = 0;
    let mut count = 0;
    while count < items.len() && bytes < PART_BYTES {
        bytes += rows(&items[count]).bytes();
        count += 1;
    }
    items.drain(..count).collect()
}

impl Reply {
    /// Takes out as much of the reply to a read or a save as goes in one message.
    pub fn next_part(&mut self) -> Self {
        let changes = take_part(&mut self.changes, |(_, rows)| rows);
        let state = take_part(&mut self.state, |saved| &saved.rows);
        let has_more = !self.changes.is_empty() || !self.state.is_empty();
        Self { changes, state, has_more, refusal: self.refusal.take(), ..Self::default() }
    }
}

/// What came of running a view.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// How many changes it passed on.
    pub emitted: u64,
    /// The sum of their diffs.
    pub growth: i64,
    pub errors: ErrorCounts,
    pub deadline: Option<i64>,
    pub cpu: Duration,
    pub failure: Option<Error>,
}

impl Report {
    /// Adds the report of another worker, or of a follow-up.
    pub fn absorb(&mut self, other: Report) {
        self.emitted += other.emitted;
        self.growth = self.growth.wrapping_add(other.growth);
        self.errors.absorb(other.errors);
        self.deadline = self.deadline.into_iter().chain(other.deadline).min();
        self.cpu += other.cpu;
        self.failure = self.failure.take().or(other.failure);
    }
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
