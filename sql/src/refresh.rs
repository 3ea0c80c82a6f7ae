//! What statements say of partitions and of when a view is refreshed.

use viewmill_change::OptionList;
use viewmill_change::partition::{Declaration, Division, Span};

use crate::{Path, Select};

/// The clauses between a table's or a materialized view's columns and its query.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    pub division: Option<Division>,
    pub cadence: Option<Cadence>,
    /// `REFRESH DEFERRED`.
    pub is_deferred: bool,
    /// Its query ends with `EMIT ON WINDOW CLOSE`.
    pub emits_on_close: bool,
    /// Those of `PROPERTIES` and of `OPTIONS`.
    pub properties: OptionList,
    /// The clauses that have no effect.
    pub hints: Vec<&'static str>,
}

/// What starts a refresh. This is part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Cadence {
    #[default]
    OnChange,
    Every {
        start: Option<i64>,
        span: Span,
    },
    Manual,
}

/// `REFRESH MATERIALIZED VIEW`.
#[derive(Clone, Debug)]
pub struct Refresh {
    pub path: Path,
    /// Its start and its end, which is left out.
    pub range: Option<(String, String)>,
    pub is_forced: bool,
    pub waits: bool,
}

/// `ALTER MATERIALIZED VIEW`.
#[derive(Clone, Debug)]
pub enum ViewChange {
    Active(bool),
    Swap(Path),
    Set(OptionList),
    Cadence(Cadence),
    /// Computes it again from its inputs.
    Rebuild,
}

#[derive(Clone, Debug)]
pub enum PartitionChange {
    Add { declarations: Vec<Declaration>, if_not_exists: bool },
    Drop { which: Partitions, if_exists: bool },
    Truncate(Vec<String>),
}

/// Some of a table's partitions.
#[derive(Clone, Debug)]
pub enum Partitions {
    Named(Vec<String>),
    Series(Declaration),
    /// Those all of whose rows this query's filter would pass.
    Within(Select),
}
