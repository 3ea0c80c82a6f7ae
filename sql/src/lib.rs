//! SQL text to statements, and queries to plans. It knows nothing of timely or of running state.
//!
//! A query takes one path whether it runs once or is kept as a view: [`bind`] settles its names and
//! types, [`rules`] turn its subqueries into joins, and [`optimize`] makes the plan cheaper. Only then
//! is it either run by [`execute`] or lowered to our operators by [`lower`], which is why both give
//! the same rows and types.

mod access;
mod algebra;
mod bind;
mod bindings;
mod constraints;
mod definition;
mod dialect;
mod execute;
mod guise;
mod keeping;
mod lineage;
mod lookup;
mod lower;
mod metrics;
mod name;
mod optimize;
mod parameters;
mod parse;
mod planner;
mod plans;
pub mod postgres;
mod progress;
mod refresh;
mod relation;
mod rewrite;
mod routine;
mod rows;
mod rules;
mod sieve;
mod statement;
mod stored;
mod subscribe;
mod supply;
mod template;
mod types;
mod unbound;
mod walk;
mod write;

pub use access::{
    AccessListing, AccessStatement, CreatePolicy, Mask, NamedMask, Password, Privilege, ROW_NUMBER,
    Rule,
};
pub use bindings::{Bindings, Finder, WrittenOut};
pub use constraints::{Check, Constraints, DIFF, Identity, Unique, repeated_values};
pub use definition::{Definition, Views};
pub use execute::{Executor, Fetch, Run, Scan};
pub use guise::Guise;
pub use keeping::Keeping;
pub use lineage::Restriction;
pub use lower::ViewPlan;
pub use metrics::{Catalog, Item, MetricView};
pub use name::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Name, Path, TEMPORARY_CATALOG, TEMPORARY_SCHEMA};
pub use parse::{
    MAX_STATEMENT_BYTES, Parsed, Script, canonical_text, holds_statement, located, parsing_bytes,
    query_of_sink, search_path, without_secrets,
};
pub use planner::Query;
pub use plans::Plans;
pub use progress::Progress;
pub use refresh::{Cadence, PartitionChange, Partitions, Refresh, Storage, ViewChange};
pub use relation::{FILE_NAME, Facts, Relation, Relations};
pub use rewrite::{Candidate, Rewritable, Summaries, Tuning};
pub use routine::{Routine, function_title};
pub use rows::Rows;
pub use sieve::Sieve;
pub use statement::{
    ColumnChange, CreateConnection, CreateExternalTable, CreateFunction, CreateIndex,
    CreateMetricView, CreateSink, CreateTable, CreateView, ImportSchema, Isolation, Kind, Lifetime,
    Modes, Output, Request, Resumption, SinkInput, Statement, Watermark,
};
pub use stored::SEMANTICS;
pub use subscribe::{Followed, Start, Subscribe};
pub use supply::Opener;
pub use types::resolved as resolved_type;
pub use unbound::{ColumnDefinition, Expression, Select};
pub use viewmill_plan::{Backends, Signal};
pub use write::{Edit, Target, Write, can_assign};

/// Room to plan or run the deepest statement that the parser lets through.
pub const STACK_BYTES: usize = 256 << 20;

pub use sqlparser::ast;
use viewmill_change::{Code, Error};

/// The error for a clause that is refused.
fn unsupported(what: impl std::fmt::Display) -> Error {
    Code::Unsupported.error(format!("{what} is not supported"))
}

/// Fails with the name of the first clause that is present.
fn refuse(clauses: &[(bool, &str)]) -> viewmill_change::Result<()> {
    let Some((_, name)) = clauses.iter().find(|(present, _)| *present) else { return Ok(()) };
    // The last keyword in a clause's name is the one that sets it apart.
    let is_keyword =
        |word: &&str| word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_uppercase());
    Err(name.split(' ').rfind(is_keyword).into_iter().fold(unsupported(name), Error::naming))
}
