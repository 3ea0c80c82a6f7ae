//! What one statement gathers while it runs.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use viewmill_catalog::Search;
use viewmill_catalog::access::UserId;
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Epoch, RelationId, Result};
use viewmill_lake::{Listing, Scan};
use viewmill_sql::{Plans, Rows, Tuning};

use crate::interrupt::Deadline;

/// All that a prepared statement's plan depends on.
#[derive(Clone, PartialEq)]
pub(crate) struct PlanKey {
    pub catalog_version: u64,
    pub search: Search,
    pub zone: Zone,
    pub tuning: Tuning,
    /// The tables that the transaction has written, and the session's temporary ones.
    pub own_tables: Vec<RelationId>,
    /// The views that are failing or behind.
    pub unfit_views: Vec<RelationId>,
}

#[derive(Default)]
pub(crate) struct Running<'a> {
    pub parameters: &'a [ArrayRef],
    pub plans: Option<&'a Mutex<Plans<PlanKey>>>,
    pub deadline: Deadline,
    /// Its client's number, or 0 for a session that is none.
    pub pid: i32,
    pub zone: Zone,
    /// It must see the sources' ends, and has not waited for them yet.
    pub waits_for_sources: Cell<bool>,
    /// What `now()` is in each of its queries.
    pub now_micros: OnceCell<i64>,
    /// The epoch that it has read.
    pub epoch: Cell<Option<Epoch>>,
    pub warnings: RefCell<Vec<String>>,
    pub tuning: Cell<Tuning>,
    /// Something will look at `read_bytes`, which is not worth adding up otherwise.
    pub counts_bytes: Cell<bool>,
    pub read_bytes: Cell<u64>,
    pub max_bytes: Cell<Option<u64>>,
    pub lakes: LakeReads,
    /// A policy has made its result depend on more than the relations that it reads.
    pub is_uncacheable: Cell<bool>,
    /// Its plan holds its user's name or roles.
    pub names_caller: Cell<bool>,
    /// It computes a materialized view afresh, which no view that is behind may stand in for.
    pub needs_current_rows: Cell<bool>,
    /// It writes a table, so it matters what a user's queries have read.
    pub notes_reads: Cell<bool>,
    pub read_relations: RefCell<BTreeSet<RelationId>>,
    /// The relations that its result comes from, after any rewrite.
    pub answered_from: RefCell<Vec<RelationId>>,
    /// The result of its `RETURNING`.
    pub returned: RefCell<Option<Rows>>,
    /// What `set_config` has asked for.
    pub assignments: RefCell<Vec<Assignment>>,
}

/// One `SET`. With no value, it is a `RESET`.
#[derive(Clone)]
pub(crate) struct Assignment {
    pub name: String,
    pub value: Option<String>,
    pub is_local: bool,
}

/// What a query may ask about the session that runs it.
pub(crate) trait SessionState {
    fn setting(&self, name: &str) -> Result<String>;

    /// Each with its value.
    fn all_settings(&self) -> Vec<(String, String)>;

    /// The value that the setting would have after the assignment. It fails if that would.
    fn tried(&self, assignment: &Assignment) -> Result<String>;

    /// Who has logged in.
    fn login_user(&self) -> UserId;

    fn cursors(&self) -> &[String];
}

/// It lists each lake table once, and all its scans of one read that listing.
#[derive(Default)]
pub(crate) struct LakeReads {
    pub listings: RefCell<BTreeMap<RelationId, Arc<Listing>>>,
    pub scans: RefCell<Vec<Arc<Scan>>>,
    /// What those are expected to read, where that has been worked out.
    pub expected_bytes: Cell<u64>,
    /// The statement names a lake table, whose columns may change with no statement.
    pub is_named: Cell<bool>,
}

impl Running<'_> {
    /// For a query of the engine's own, which ends when `deadline` says.
    pub fn under(deadline: &Deadline) -> Self {
        Self { deadline: deadline.clone(), ..Self::default() }
    }

    /// Adds a warning, unless it has that one.
    pub fn warn(&self, warning: String) {
        let mut warnings = self.warnings.borrow_mut();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn check_bytes(&self, bytes: u64) -> Result<()> {
        match self.max_bytes.get().filter(|max| bytes > *max) {
            Some(max) => Err(Code::Limit
                .error(format!("the query would read {bytes} bytes, and maximum_bytes is {max}"))
                .with_hint("EXPLAIN shows what it reads, and why each view is not used")),
            None => Ok(()),
        }
    }

    /// Fails once it has been cancelled or has run for too long.
    pub fn check(&self) -> Result<()> {
        self.deadline.check()
    }
}
