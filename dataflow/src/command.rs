//! All that passes between the coordinator and the workers. It is serde data, so that a worker may
//! be in another process.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use viewmill_change::event_time::Watermarks;
use viewmill_change::{ChangeBatch, Epoch, Error, ErrorCounts, RelationId, StateSize};
use viewmill_plan::{GroupPart, Plan, Step};

use crate::timers::OperatorTimes;

#[derive(Serialize, Deserialize)]
pub(crate) enum Command {
    /// Builds a view's dataflow, whose saved state follows if it `is_loaded`. With `has_trails`,
    /// its operators keep their input for the next save.
    Create {
        view: RelationId,
        plan: Plan,
        is_loaded: bool,
        has_trails: bool,
    },
    /// Some of this worker's share of a view's saved state.
    Load(RelationId, Vec<Saved>),
    Drop(RelationId),
    Rename(RelationId, RelationId),
    /// Has a side of one of a view's joins read an index, whose rows the `steps` make its own.
    /// With `had_rows`, what has been saved of that join no longer holds.
    Attach {
        view: RelationId,
        place: (usize, usize),
        index: RelationId,
        steps: Vec<Step>,
        had_rows: bool,
    },
    /// Says whether a view's input is the rows that its relations had when its build began.
    Fill(RelationId, bool),
    Run(Work),
    /// Has the recursions of a view that has been loaded work their state out, at this timestamp.
    Refill(RelationId, Epoch),
    /// Asks for the rows that a view which has just failed had before the round.
    Recall(RelationId),
    /// The round is over, so what its views emitted will not be needed to undo it.
    Forget,
    /// With keys, only the rows of those groups or partitions. With parts, those of its last
    /// operator's groups in the place of its columns.
    Read(RelationId, Option<ChangeBatch>, Option<Vec<GroupPart>>, Watermarks),
    /// Asks how long each operator's trail is.
    Survey(RelationId),
    /// Asks for each operator's trail or, where flagged, its whole state. Its trail begins again.
    Save(RelationId, Vec<bool>),
    Measure(RelationId),
    Times(RelationId),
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
    pub watermarks: Watermarks,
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
    pub times: OperatorTimes,
    pub surveys: Vec<Survey>,
    /// The rest of the `changes` or the `state` has to be asked for.
    pub has_more: bool,
    /// The command failed, and the worker goes on.
    pub refusal: Option<Error>,
}

/// About the most rows that go to or from another process in one message, in bytes.
pub(crate) const PART_BYTES: usize = 4 << 20;

/// Takes the first of `items` that make up one part.
fn take_part<T>(items: &mut Vec<T>, rows: impl Fn(&T) -> &ChangeBatch) -> Vec<T> {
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
    /// Which of the operator's collections this belongs to, or which port it came to.
    pub part: u8,
    #[serde(default)]
    pub form: Form,
    /// The number of leading columns that decide which worker holds a row, or [`Self::ANYWHERE`].
    pub keys: usize,
    pub rows: ChangeBatch,
}

/// What some saved rows are to their operator. This is part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Form {
    /// Its state, as it was at some time.
    #[default]
    State,
    /// Changes that it has taken since, which add up.
    Changes,
    /// Groups that it has taken since, each with the states of its aggregates.
    Groups,
}

/// What one operator has taken since it was last saved.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Survey {
    pub rows: usize,
    /// It has not kept those rows.
    pub is_lost: bool,
    /// With more rows than this stored beside its state, it is better saved whole.
    pub allowed_rows: usize,
    pub is_on_disk: bool,
}

impl Saved {
    /// Any worker may hold these rows.
    pub(crate) const ANYWHERE: usize = u32::MAX as usize;
}
