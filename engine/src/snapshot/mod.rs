//! Everything that a statement can see, as of one epoch. The coordinator keeps one up to date and
//! publishes clones of it. Its maps are persistent, so a clone costs nothing, and an epoch costs only
//! the relations that it changes.

mod health;
mod published;
mod rows;
mod timely;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use viewmill_catalog::access::UserId;
use viewmill_catalog::{Catalog, Entry};
use viewmill_change::{Epoch, Error, RelationId, Result};
use viewmill_store::Version;

pub(crate) use published::Published;
pub(crate) use rows::{Copied, Request, Wanted, passing_partitions};
pub(crate) use timely::check_timely;

use crate::feed::Feed;
use crate::interrupt::Login;
use crate::lake_state::LakeState;
use crate::refresh::Run;

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    /// It grows with each snapshot that is published.
    pub sequence: u64,
    /// It may be shown once this many of the log's groups are on disk.
    pub groups: u64,
    pub epoch: Epoch,
    /// The time of the last epoch, or a later one at which nothing had fallen due.
    pub now_micros: i64,
    /// The next time at which something changes with no input.
    pub deadline: Option<i64>,
    /// Sources are followed, and one that stops fails no query.
    pub is_serving: bool,
    pub catalog: Arc<Catalog>,
    /// It grows with each change to users, grants or policies.
    pub access_changes: u64,
    /// Each user has one under their present password.
    pub logins: Arc<BTreeMap<UserId, Login>>,
    pub tables: OrdMap<RelationId, Arc<TableState>>,
    pub lakes: OrdMap<RelationId, Arc<LakeState>>,
    pub views: OrdMap<RelationId, Arc<ViewState>>,
    pub sinks: OrdMap<RelationId, Arc<SinkState>>,
    /// The sinks that touch nothing until they are resumed, as the data folder may be a copy.
    pub held_sinks: OrdSet<RelationId>,
    /// Copies of the rows that only the coordinator has otherwise, for as long as clients read them.
    pub copies: OrdMap<RelationId, Arc<Copied>>,
    /// The last epoch that may have changed each table and view.
    pub changed_at: OrdMap<RelationId, Epoch>,
    /// The views that fail or have refreshes, and so are not always fit to be read.
    pub irregular: OrdSet<RelationId>,
    /// The relations that subscribers follow, or did a moment ago.
    pub subscribed: OrdSet<RelationId>,
    pub subscriptions: SubscriptionCounts,
    pub builds: Arc<Vec<BuildState>>,
}

#[derive(Clone, Copy, Default)]
pub struct SubscriptionCounts {
    pub subscribers: usize,
    /// The subscribed queries that have a dataflow of their own.
    pub dataflows: usize,
}

pub(crate) struct TableState {
    pub rows: Version,
    /// Why its records do not add up to a table.
    pub fault: Option<Error>,
    pub feed: Option<Arc<Feed>>,
    pub records: u64,
    pub skipped_records: u64,
    pub late_records: u64,
    pub watermark: Option<i64>,
    /// Some of the rows that it has had are past its `retain`.
    pub has_forgotten: bool,
}

#[derive(Default)]
pub(crate) struct ViewState {
    /// Why one of its own operators fails.
    pub error: Option<Error>,
    pub is_suspended: bool,
    /// It is suspended, and the rows that its readers were given are not known.
    pub has_lost_rows: bool,
    pub rows: i64,
    pub emitted: u64,
    pub cpu: Duration,
    /// It shows its last refresh, whatever has become of what it reads.
    pub is_held: bool,
    pub last_run: Option<Arc<Run>>,
    pub next_refresh_micros: Option<i64>,
    pub gate: Option<GateState>,
}

pub(crate) struct GateState {
    pub shown: Version,
    /// Its expiry has dropped rows that its query has.
    pub has_expired_rows: bool,
    /// When a refresh last left nothing waiting.
    pub level_at: Option<i64>,
    pub waiting_partitions: usize,
    pub waiting_changes: usize,
}

pub(crate) struct SinkState {
    pub identity: u64,
    pub watch: viewmill_sinks::Watch,
    pub sent: u64,
    /// Its relation does not promise its key, so it counts the rows under each.
    pub counts_keys: bool,
    /// Several rows have one key.
    pub fault: Option<Error>,
}

/// A view that is being built. If it is new, the catalog does not have it yet.
pub(crate) struct BuildState {
    pub id: RelationId,
    pub entry: Arc<Entry>,
    /// From 0 to 1.
    pub progress: f64,
    pub cpu: Duration,
}

impl GateState {
    pub fn is_level(&self) -> bool {
        self.waiting_partitions == 0
    }
}

impl Snapshot {
    /// The same rows under another catalog, such as a transaction's draft.
    pub fn with_catalog(&self, catalog: Arc<Catalog>) -> Self {
        Self { catalog, ..self.clone() }
    }

    /// It fails for anything but a table that keeps its own rows.
    pub fn table(&self, id: RelationId) -> Result<&TableState> {
        self.catalog.get(id)?.stored_table()?;
        Ok(&self.tables[&id])
    }

    pub fn lake(&self, id: RelationId) -> Result<&LakeState> {
        self.catalog.get(id)?.lake()?;
        Ok(&self.lakes[&id])
    }

    pub fn gate(&self, id: RelationId) -> Option<&GateState> {
        self.views.get(&id)?.gate.as_ref()
    }

    pub fn feed(&self, id: RelationId) -> Option<&Arc<Feed>> {
        self.tables.get(&id)?.feed.as_ref()
    }

    /// The sources of the tables that have names.
    pub fn feeds(&self) -> Vec<(RelationId, Arc<Feed>)> {
        let fed = self.tables.iter().filter_map(|(id, table)| Some((*id, table.feed.clone()?)));
        fed.filter(|(id, _)| self.catalog.is_named(*id)).collect()
    }

    /// Whether the table's source decodes only the columns that its views read. Under `serve` a client
    /// may add a view at any moment, until some rows have passed.
    pub fn is_pruned(&self, id: RelationId) -> bool {
        self.tables.get(&id).is_some_and(|table| {
            let may_gain_views = self.is_serving && table.rows.is_whole();
            table.feed.is_some() && !table.rows.retains() && !may_gain_views
        })
    }

    pub fn build(&self, id: RelationId) -> Option<&BuildState> {
        self.builds.iter().find(|build| build.id == id)
    }

    /// Whether an epoch has fallen due by `now_micros`.
    pub fn is_due(&self, now_micros: i64) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now_micros)
    }
}
