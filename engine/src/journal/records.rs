//! What the log and the checkpoints hold. Each change is a group of records, which is logged and
//! only then applied, by the same code that applies it in a recovery.
//!
//! These types are the stored format, which `docs/data-folder.md` describes. A field may be added
//! with a default; none may be renamed or given another meaning.

use std::collections::BTreeMap;

use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use viewmill_catalog::access::Change;
use viewmill_catalog::{Connector, IndexDefinition, Names, RefreshPolicy, SinkDefinition};
use viewmill_change::event_time::EventTime;
use viewmill_change::partition::Key;
use viewmill_change::zone::Zone;
use viewmill_change::{
    ChangeBatch, Column, Envelope, Epoch, Error, ErrorCounts, OptionList, RelationId,
};
use viewmill_dataflow::{Form, Outputs, Saved};
use viewmill_sinks::Waiting;
use viewmill_sql::{Bindings, Check, Name, ViewPlan};
use viewmill_store::{Extent, Partitions, Shelf, Shelved};

use crate::feed::{Intake, RejectedPart};
use crate::lake_state::FileChanges;
use crate::outlet::SavedOutlet;
use crate::refresh::{Agenda, Order, SavedGate};

#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    Epoch {
        epoch: Epoch,
        now_micros: i64,
        input: Input,
    },
    Clock {
        epoch: Epoch,
        now_micros: i64,
        last_id: RelationId,
    },
    /// Each time that the folder was opened: a random number, and the first epoch of that time.
    Runs(Vec<(u64, Epoch)>),
    /// The same, where the last time was in safe mode, so that no sink has had its epochs.
    SafeRuns(Vec<(u64, Epoch)>),
    /// The names that have been committed. What has none at the end of the log is dropped.
    Names(Names),
    Definition {
        id: RelationId,
        name: Name,
        sql: String,
        columns: Vec<Column>,
        reads: BTreeMap<RelationId, Vec<String>>,
        bindings: Bindings,
        body: Box<Stored>,
    },
    /// Empties a table, whose `Rows` follow.
    Table {
        id: RelationId,
        intake: Intake,
        is_whole: bool,
    },
    Rows(RelationId, ChangeBatch),
    /// How far a source has got with the epoch in the same group, if there is one.
    Intake(RelationId, Intake),
    /// The runs that hold some state. Only a checkpoint has this.
    Kept(Owner, Vec<Shelved<Extent>>),
    /// A part of the state of the next `View`, as format version 1 holds it.
    Operator(Saved),
    /// The joins of the next `View` whose state lacks a side, as an index held that. Each is an
    /// operator and the side.
    Indexed(Vec<(usize, usize)>),
    /// With its errors, and the number of its rows.
    View(RelationId, ErrorCounts, i64),
    Sink {
        id: RelationId,
        identity: u64,
        is_null: bool,
        outlet: SavedOutlet,
    },
    Backlog(RelationId, Waiting),
    Delivered(RelationId, Option<Epoch>),
    Removal(RelationId),
    /// A table's partitions, which its rows are in.
    Partitions(RelationId, Box<Partitions>),
    /// A view's refreshes. If it has a gate, the parts of that follow.
    Agenda(RelationId, Box<Agenda>),
    Gate(RelationId, SavedGate),
    /// What a lake table keeps for its views changes, and they see no difference.
    Files(RelationId, FileChanges),
    Access(Box<Change>),
    /// Views are computed from what they read, and take the places of those with their ids. That
    /// counts as the next epoch. Their dependants get the differences in `epoch`.
    Swap {
        epoch: Epoch,
        now_micros: i64,
        views: Vec<(RelationId, Swap)>,
        /// The differences of tables that were given other rows, for their sinks and subscribers.
        outward: Outputs,
        /// Those of the views that are computed from the others' new rows, and so get no differences.
        #[serde(default)]
        followers: Vec<RelationId>,
    },
    /// A view's operators have failed for good, in an epoch or between two.
    Suspended {
        id: RelationId,
        epoch: Option<Epoch>,
        suspension: Box<Suspension>,
    },
    /// A view's definition has just been given another refresh policy than this one.
    FormerPolicy(RelationId, Box<RefreshPolicy>),
    /// A new sink is given its relation's rows. No two may share the `key`.
    OpenSink {
        id: RelationId,
        identity: u64,
        is_null: bool,
        key: Option<Vec<usize>>,
    },
    /// Statements of the script that `serve` starts with have run. If it `is_whole`, no others count.
    Script {
        statements: Vec<Digest>,
        is_whole: bool,
    },
    /// Adds to the skipped records that a table keeps. Its intake has counted them.
    Rejected(RelationId, RejectedPart),
    ClearRejected(RelationId),
    /// Where the folder was last opened, which is empty in a backup, and the sinks that have not been
    /// resumed since it was opened in a new place.
    Home {
        path: ByteBuf,
        held_sinks: Vec<RelationId>,
    },
    /// A large write begins. Until it or the run ends, nothing else changes these relations.
    Reserve {
        write: WriteId,
        relations: Vec<RelationId>,
    },
    /// Some of its records, which count only if its `Finish` follows.
    Part {
        write: WriteId,
        table: RelationId,
        records: ChangeBatch,
    },
    /// It has been refused or withdrawn.
    Release(WriteId),
    /// Its tables and views take its parts, which counts as the next epoch. Gates, sinks and
    /// subscribers get the changes in `epoch`.
    Finish {
        write: WriteId,
        epoch: Epoch,
        now_micros: i64,
    },
}

/// Whose state some runs are.
#[derive(Serialize, Deserialize)]
pub(crate) enum Owner {
    Table(RelationId),
    /// The rows that a view's gate shows.
    Gate(RelationId),
    /// The rows that a lake table keeps of one file.
    File {
        table: RelationId,
        uri: String,
        version: String,
    },
    /// A part of the next `View`. If that `is_cold`, it is loaded only when it is wanted.
    Operator {
        part: OperatorPart,
        is_cold: bool,
    },
}

/// All but the rows of a [`Saved`]. Whole states sort before the input that follows them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct OperatorPart {
    pub form: Form,
    pub operator: usize,
    pub part: u8,
    pub keys: usize,
}

/// One thing that a checkpoint holds.
pub(crate) enum Item {
    Record(Box<Record>),
    /// It becomes a [`Record::Kept`] once its runs have their places.
    Shelf(Owner, Shelf),
}

impl From<Record> for Item {
    fn from(record: Record) -> Self {
        Self::Record(Box::new(record))
    }
}

/// Tells apart the large writes of one run.
pub(crate) type WriteId = u64;

/// Stands for one statement of a script.
pub(crate) type Digest = ByteBuf;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Swap {
    /// There was no view with this id.
    Fresh,
    /// It gets a new gate if its policy has one, and its readers get the difference at once.
    Replaced,
    /// It keeps its gate, and the difference waits there as any change does.
    Rebuilt,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Suspension {
    pub cause: Error,
    /// The rows that its dependants and sinks have been given, if it has any and they are known.
    pub rows: Option<Vec<ChangeBatch>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Stored {
    Table {
        key: Vec<usize>,
        envelope: Envelope,
        retain: bool,
        connector: Option<Connector>,
        #[serde(default)]
        checks: Vec<Check>,
        #[serde(default)]
        default_zones: BTreeMap<String, Zone>,
        #[serde(default)]
        event_time: Option<EventTime>,
        #[serde(default)]
        key_name: Option<String>,
    },
    View,
    Materialized {
        kept: ViewPlan,
        layout: Vec<Column>,
        #[serde(default)]
        policy: Box<RefreshPolicy>,
        #[serde(default = "first_semantics")]
        semantics: u32,
        /// It is logged, and not found again, because it decides what sinks and refreshes do in a replay.
        #[serde(default)]
        fault: Option<Box<Error>>,
    },
    Sink(SinkDefinition),
    Connection(OptionList),
    Lake(Connector),
    Index(IndexDefinition),
    Function,
    Type(DataType),
}

/// The release that recorded no version of the semantics had this one.
fn first_semantics() -> u32 {
    1
}

/// What an epoch starts from.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Input {
    /// What tables take under their envelopes.
    pub records: Outputs,
    /// The changes of views that have been built again.
    pub changes: Outputs,
    /// Changes that only sinks and subscribers are to see.
    pub outward: Outputs,
    /// The changes of views that have been replaced, which pass no gate.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shown: Outputs,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removals: Vec<Removal>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refreshes: Vec<(RelationId, Order)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<(RelationId, FileChanges)>,
    /// The views whose rows follow from these changes already.
    #[serde(skip)]
    pub followers: Vec<RelationId>,
}

/// Some partitions of a table that an epoch empties.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Removal {
    pub table: RelationId,
    pub keys: Vec<Key>,
    /// They are truncated, and not dropped.
    pub stay: bool,
}
