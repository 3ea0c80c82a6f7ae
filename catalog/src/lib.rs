//! Definitions, names, grants and policies, as one immutable value. A [`Catalog`] holds no rows,
//! threads or handles, so any thread can plan against one while the next is being made.

pub mod access;
mod catalog;
mod closed;
mod connections;
mod connector;
mod edit;
mod entry;
mod followers;
mod hints;
pub mod properties;
mod refresh_policy;
mod rights;
mod schema;
mod search;
mod stored;

pub use catalog::Catalog;
pub use connections::REGISTRY_OPTIONS;
pub use connector::{Connector, redacted, storage};
pub use edit::Edit;
pub use entry::{
    Body, Entry, IndexDefinition, Materialized, QUERY_SUFFIX, SinkDefinition, TableDefinition,
    definitions,
};
pub use followers::followers;
pub use hints::with_name;
pub use refresh_policy::{Consistency, RefreshPolicy};
pub use rights::Rights;
pub use schema::{Names, Schema, default_schema, name_in, schema_of};
pub use search::Search;
pub use stored::{Defined, defined, refused};
