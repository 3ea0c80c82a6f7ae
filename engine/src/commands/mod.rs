//! All that the coordinator can be asked to do. It takes one command at a time, in the order of
//! their arrival, and publishes a snapshot that shows a change before it answers.

mod alteration;
mod reply;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crossbeam::channel::Sender;
use viewmill_catalog::{Catalog, Edit};
use viewmill_change::{ChangeBatch, Code, Epoch, Error, RelationId, Result, StateSize};
use viewmill_dataflow::{OperatorTimes, Outputs};
use viewmill_ingest::{Marks, Origin};
use viewmill_lake::Lake;
use viewmill_sinks::{Setting, Sink};
use viewmill_sql::Start;
use viewmill_store::Hashed;

pub(crate) use alteration::{
    Alteration, Effect, Filter, PartitionEdit, Reshaped, take_properties, unpartitioned,
};
pub(crate) use reply::{Claim, Reply, closed};

use crate::feed::{Intake, RejectedPart};
use crate::interrupt::Watch;
use crate::journal::{Digest, Item};
use crate::lake_state::{Cover, FileChanges};
use crate::refresh::{Agenda, Order};
use crate::snapshot::{Request, Snapshot};
use crate::subscription::{Advance, LiveQuery, Subscriber};

pub(crate) enum Command {
    Commit(Box<Commit>, Reply<Changed>),
    Alter(Box<Alteration>, Reply<Changed>),
    /// Removes those of a transaction's entries that it has left with no name.
    Discard(Vec<RelationId>),
    /// One epoch over one or more tables. It is answered as soon as it is logged, so that the sources
    /// decode while the epoch runs.
    Ingest(Vec<Ingest>, Reply<()>),
    /// Ends the reading of a source afresh, in which some records may have been skipped. An `append`
    /// table takes the records in the place of all its rows. For another, they are the difference.
    Reload(Box<Ingest>, Vec<RejectedPart>, Reply<()>),
    /// Puts rows in the place of those that an `append` table has from one file.
    ReplaceFile(Box<Replacement>, Reply<()>),
    ChangeFiles(Box<LakeStep>, Reply<()>),
    /// With `waits`, it is answered once every run of these refreshes is done.
    Refresh {
        orders: Vec<(RelationId, Order)>,
        waits: bool,
        reply: Reply<()>,
    },
    /// Runs the epochs that have fallen due. Its answer also shows that earlier commands are done.
    Tick(Reply<()>),
    /// Gives the rows that the newest snapshot lacks, or with a pin those of that moment.
    Read {
        requests: Vec<Request>,
        basis: Arc<Catalog>,
        pin: Option<Arc<Pin>>,
        reply: Reply<Fetched>,
    },
    Pin(Reply<Arc<Pin>>),
    /// It is stale unless the query was planned under the present catalog.
    Subscribe(Box<Subscribing>, Reply<Arc<Snapshot>>),
    /// Runs an epoch, as a subscribed query has a row that has fallen due. Nobody waits for it.
    Advance,
    Inspect(Inspection),
    /// Gives everything as it is now. A checkpoint's `turn` starts the next log at that moment.
    Save {
        turn: Option<Turn>,
        reply: Reply<Vec<Item>>,
    },
    /// From now on sources may grow, and one that stops fails no query.
    Serve(Reply<()>),
    /// Delivers all changes, and ends the sinks and subscriptions.
    Close(Reply<()>),
    /// Closes all windows, as no row will ever follow.
    EndTime(Reply<()>),
    /// Ends the workers and the coordinator.
    Stop(Reply<()>),
}

pub(crate) type Turn = Box<dyn FnOnce() -> Result<()> + Send>;

/// Asks for something that is too large or too costly to be in every snapshot.
pub(crate) enum Inspection {
    /// Brings the published sizes up to date, unless that would take a noticeable share of the time.
    Sizes(Reply<()>),
    /// Has tables and views move state to disk.
    Relief(Reply<()>),
    Operators(RelationId, Reply<OperatorSizes>),
    /// Of one table or view, or of all.
    Partitions(Option<RelationId>, Reply<Vec<PartitionFacts>>),
    Agendas(Reply<Vec<(RelationId, Agenda)>>),
    Rejections(Reply<Vec<(RelationId, Vec<RejectedPart>)>>),
    Marks(RelationId, Reply<Marks>),
    Indexes(Reply<Vec<IndexFacts>>),
    /// Is answered once the index with this definition has been filled.
    Filled(RelationId, Reply<()>),
}

pub(crate) struct Subscribing {
    pub query: LiveQuery,
    pub subscriber: Subscriber,
    pub start: Start,
    /// The most subscribers that there may be.
    pub limit: usize,
    /// While its relation has an error, it is not refused, but gets its first rows once that is gone.
    pub waits_out_errors: bool,
    pub advance: Advance,
}

/// One index on the workers.
pub(crate) struct IndexFacts {
    pub relation: RelationId,
    /// The places in the relation's changes of the columns that its keys are made from.
    pub places: Vec<usize>,
    /// The definitions that it serves. With none, joins have called for it.
    pub declared: Vec<RelationId>,
    pub readers: Vec<RelationId>,
    pub size: StateSize,
}

/// One transaction.
#[derive(Default)]
pub(crate) struct Commit {
    /// What `records` were checked against. If one of their tables has changed since, it is stale.
    pub basis: Arc<Snapshot>,
    pub records: Outputs,
    /// The error if a table with no key lacks a row that is retracted. With none, the table fails instead.
    pub on_missing_row: Option<Error>,
    /// The rows of the tables with no key that `records` are the first to retract from.
    pub hashed: BTreeMap<RelationId, Hashed>,
    /// For tables that it writes, the counters of their numbered columns, or how far their sources have got.
    pub marks: BTreeMap<RelationId, Marks>,
    pub edits: Vec<Edit>,
    /// The statements of `serve`'s script that this carries out, and whether those are all that it has.
    pub statements: Vec<Digest>,
    pub is_whole_script: bool,
}

pub(crate) struct Changed {
    pub epoch: Epoch,
    /// The sinks that were dropped, each with its title. They have yet to deliver their last changes.
    pub dropped_sinks: Vec<(String, Sink)>,
}

pub(crate) struct Ingest {
    pub table: RelationId,
    pub records: Vec<(Origin, ChangeBatch)>,
    /// How far the source has got with them.
    pub intake: Intake,
}

impl Ingest {
    pub fn count(&self) -> usize {
        self.records.iter().map(|(_, batch)| batch.len()).sum()
    }
}

pub(crate) struct Replacement {
    pub table: RelationId,
    pub origin: Origin,
    pub rows: Vec<ChangeBatch>,
    pub intake: Intake,
}

/// Brings what a lake table keeps up to a listing. It is passed over if the table no longer has
/// this `lake`, or what it covers is no longer as `before`.
pub(crate) struct LakeStep {
    pub table: RelationId,
    pub lake: Arc<Lake>,
    pub before: Option<Cover>,
    pub changes: FileChanges,
    /// When the listing was taken, and its digest.
    pub matched: (Instant, u64),
}

/// The moment that a `REPEATABLE READ` transaction sees. While it is held, the coordinator keeps
/// the later changes of every relation whose rows the snapshot lacks.
pub(crate) struct Pin(pub Arc<Snapshot>);

impl Pin {
    /// The error for a relation that can no longer be seen as it was.
    pub fn lost() -> Error {
        Code::Conflict
            .error("it has been altered since this transaction's first query")
            .with_hint("run the transaction again")
    }
}

pub(crate) struct Fetched {
    pub snapshot: Arc<Snapshot>,
    /// For each request, its rows, or None if the snapshot has them. Under a pin they need consolidating.
    pub rows: Vec<Option<Vec<ChangeBatch>>>,
}

pub(crate) struct OperatorSizes {
    /// As `Dataflow::measure` gives them.
    pub operators: Vec<StateSize>,
    pub gate: Option<StateSize>,
    pub times: OperatorTimes,
}

pub(crate) struct PartitionFacts {
    pub relation: RelationId,
    pub name: String,
    pub bounds: (Option<String>, Option<String>),
    pub rows: i64,
    pub bytes: usize,
    pub expires_at: Option<i64>,
    /// These two are a view's only.
    pub refreshed_at: Option<i64>,
    pub waiting_changes: Option<usize>,
}

/// The error for work that was done against a snapshot which no longer holds. The session does
/// the statement again.
pub(crate) fn stale() -> Error {
    Code::Stale.error("other statements kept changing what this one uses").with_hint("run it again")
}

/// The way to the coordinator.
pub(crate) struct Handle {
    pub commands: Sender<Command>,
    /// What a sink is told of the data folder.
    pub sink_setting: Setting,
}

impl Handle {
    /// Sends a command and waits for its outcome. If `watch` fails first, nothing comes of it.
    pub fn call<T>(&self, watch: Watch, command: impl FnOnce(Reply<T>) -> Command) -> Result<T> {
        let (reply, awaited) = reply::pair();
        self.commands.send(command(reply)).map_err(|_| closed())?;
        awaited.wait(watch)
    }

    pub fn inspect<T>(
        &self,
        watch: Watch,
        inspection: impl FnOnce(Reply<T>) -> Inspection,
    ) -> Result<T> {
        self.call(watch, |reply| Command::Inspect(inspection(reply)))
    }
}
