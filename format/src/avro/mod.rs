//! Avro. A value is read as JSON in the plain spelling, and written straight from Arrow.
//!
//! The `apache-avro` crate is not used: it drops the `connect.name` that gives Debezium's units, and
//! recurses without limit on a schema that refers to itself.

mod container;
mod read;
mod schema;
mod write;

pub(crate) use container::{Container, ContainerWriter, FileCodec};
pub(crate) use schema::Schema;
pub(crate) use write::{schema_text, write_row};

/// The deepest schema or value.
const MAX_DEPTH: usize = 64;

fn bad(cause: impl std::fmt::Display) -> viewmill_change::Error {
    viewmill_change::Code::BadData.error(format!("invalid Avro: {cause}"))
}
