//! SQL text to statements, and queries to plans. It knows nothing of timely or of running state.
//!
//! A query takes one path whether it runs once or is kept as a view: [`syntax`] rewrites its syntax
//! tree, DataFusion plans it, and [`rules`] rewrite that plan. Only then is it either executed by
//! DataFusion or lowered to our operators, which is why both give the same rows and types.

mod access;
mod bindings;
mod direct;
mod execute;
mod lineage;
mod lookup;
mod lower;
mod metrics;
mod name;
mod parameters;
mod parse;
mod planner;
mod plans;
mod refresh;
mod relation;
mod rewrite;
mod rules;
mod sieve;
mod statement;
mod stored;
mod syntax;
mod types;
mod write;

pub use access::{
    AccessListing, AccessStatement, CreatePolicy, Mask, NamedMask, Password, Privilege, ROW_NUMBER,
    Rule,
};
pub use bindings::Bindings;
pub use execute::{Executor, Fetch, Opener, Rows, Run, Scan};
pub use lineage::Restriction;
pub use lower::ViewPlan;
pub use metrics::{Item, MetricView};
pub use name::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Name, Path};
pub use parse::{MAX_STATEMENT_BYTES, Parsed, Script, holds_statement};
pub use planner::{Definition, Query};
pub use plans::Plans;
pub use refresh::{Cadence, PartitionChange, Partitions, Refresh, Storage, ViewChange};
pub use relation::{Catalog, FILE_NAME, Relation, Tuning};
pub use rewrite::{Candidate, Rewritable};
pub use sieve::Sieve;
pub use statement::{
    ColumnDefinition, CreateConnection, CreateExternalTable, CreateMetricView, CreateSink,
    CreateTable, CreateView, Expression, Kind, Output, Request, Select, Statement,
};
pub use stored::SEMANTICS;
pub use write::{Edit, Target, Write};

/// Room to plan or run the deepest statement that the parser lets through.
pub const STACK_BYTES: usize = 256 << 20;

use datafusion::sql::sqlparser;
pub use datafusion::sql::sqlparser::ast;
use viewmill_change::{Code, Error};

/// The error for a clause that is refused.
fn unsupported(what: impl std::fmt::Display) -> Error {
    Code::Unsupported.error(format!("{what} is not supported"))
}

/// Fails with the name of the first clause that is present.
fn refuse(clauses: &[(bool, &str)]) -> viewmill_change::Result<()> {
    clauses.iter().find(|(present, _)| *present).map_or(Ok(()), |(_, name)| Err(unsupported(name)))
}
