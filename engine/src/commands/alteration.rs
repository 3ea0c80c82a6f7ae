//! A change to the catalog, as a session has worked it out against a snapshot.

use std::sync::Arc;

use viewmill_catalog::properties::take_expiry;
use viewmill_catalog::{Catalog, Edit, Entry};
use viewmill_change::partition::Expiry;
use viewmill_change::{ChangeBatch, Code, Epoch, Error, OptionList, RelationId, Result};
use viewmill_ingest::Marks;
use viewmill_lake::Lake;
use viewmill_sinks::Prepared;
use viewmill_sql::{PartitionChange, Sieve};
use viewmill_store::{Partitions, Table};

use crate::feed::Feed;
use crate::journal::{Digest, Swap};
use crate::refresh::Order;

/// All of it happens at one moment, once its views have been built, or none does.
#[derive(Default)]
pub(crate) struct Alteration {
    /// What it was worked out against. If what it relies on has changed since, it is stale.
    pub basis: Arc<Catalog>,
    /// New and changed definitions, each after those that it reads.
    pub entries: Vec<(RelationId, Entry)>,
    /// The materialized views among them that are to be built.
    pub swaps: Vec<(RelationId, Swap)>,
    /// Those of them that are computed from the others' new rows, in their order.
    pub followers: Vec<RelationId>,
    /// The tables and views among them whose columns change their types or places.
    pub retyped: Vec<RelationId>,
    /// A new entry that these do not name is pending.
    pub edits: Vec<Edit>,
    pub effects: Vec<Effect>,
    /// The statements of `serve`'s script that this carries out.
    pub statements: Vec<Digest>,
}

/// What an alteration does to rows and to running things.
pub(crate) enum Effect {
    NewTable {
        id: RelationId,
        partitions: Option<Box<Partitions>>,
        marks: Marks,
        feed: Option<Arc<Feed>>,
    },
    /// The table's entry has more columns. `rows` have them, and were read when it had last changed at that epoch.
    Widen {
        id: RelationId,
        rows: Vec<ChangeBatch>,
        changed_at: Option<Epoch>,
    },
    Reshape(Box<Reshaped>),
    /// The sink's entry has wider columns, which it is to write with these.
    WidenSink(RelationId, Option<Box<Prepared>>),
    /// Empties tables whose views keep too little to retract their rows.
    Empty(Vec<RelationId>),
    Partitions(RelationId, PartitionEdit),
    /// Has a lake table read with other options, or for the first time.
    Lake(RelationId, Box<Lake>),
    /// The view's entry has another refresh policy, which may call for a refresh.
    Policy(RelationId, Option<Order>),
    /// Gives a new sink its relation's rows. No two may share the `key`.
    OpenSink {
        id: RelationId,
        is_null: bool,
        key: Option<Vec<usize>>,
    },
    StartSink(RelationId, Box<Prepared>),
    /// Has a sink go on to the same destination with other options.
    RedirectSink(RelationId, Box<Prepared>),
    /// Has a sink take its destination over, and try again at once.
    ResumeSink(RelationId),
    /// Lets go of the records that a table's source has skipped.
    ClearRejected(RelationId),
}

/// A table as it is to be once its columns have changed.
pub(crate) struct Reshaped {
    pub id: RelationId,
    /// It is taken as the alteration is carried out.
    pub rows: Option<Table>,
    /// The epoch at which the table had last changed when its old rows were read.
    pub changed_at: Option<Epoch>,
    /// Its counters, if it has no source.
    pub marks: Option<Marks>,
}

pub(crate) enum PartitionEdit {
    Properties(OptionList),
    Statement {
        change: PartitionChange,
        filter: Filter,
        /// Adding what is there or dropping what is not does nothing, as when a script is run again.
        is_lenient: bool,
    },
}

/// The rows that the `WHERE` of `DROP PARTITIONS` passes.
pub(crate) enum Filter {
    None,
    Some(Sieve),
    All,
}

impl Alteration {
    pub fn on(basis: &Arc<Catalog>) -> Self {
        Self { basis: basis.clone(), ..Self::default() }
    }

    /// Adds or replaces an entry. A new one is given its name.
    pub fn put(mut self, id: RelationId, entry: Entry) -> Self {
        if !self.basis.entries.contains_key(&id) {
            self.edits.push(Edit::Name(id));
        }
        self.entries.push((id, entry));
        self
    }

    pub fn reshaped(&self) -> Option<&Reshaped> {
        self.effects
            .iter()
            .find_map(|effect| if let Effect::Reshape(it) = effect { Some(&**it) } else { None })
    }

    pub fn with(mut self, effect: Effect) -> Self {
        self.effects.push(effect);
        self
    }
}

pub(crate) fn unpartitioned() -> Error {
    Code::WrongKind
        .error("it has no partitions")
        .with_hint("only what is created with PARTITION BY has them")
}

/// Takes out of `options` those that are about a table's partitions, and applies them.
pub(crate) fn take_properties(
    options: &mut OptionList,
    partitions: Option<Partitions>,
) -> Result<Option<Partitions>> {
    let mut expiry = partitions.as_ref().map(|partitions| partitions.expiry).unwrap_or_default();
    take_expiry(options, &mut expiry)?;
    let needs_filter = options.flag("require_partition_filter")?;
    match partitions {
        Some(mut partitions) => {
            partitions.needs_filter = needs_filter.unwrap_or(partitions.needs_filter);
            partitions.with_expiry(expiry).map(Some)
        }
        None if expiry == Expiry::default() && needs_filter != Some(true) => Ok(None),
        None => Err(Code::BadOption
            .error("an expiry or require_partition_filter needs a table with partitions")
            .with_hint("create it with PARTITION BY")),
    }
}
