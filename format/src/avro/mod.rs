//! Avro. A record's scalars are read with their types, and its arrays, maps and structs as JSON in
//! the plain spelling. A record is written straight from Arrow.
//!
//! The `apache-avro` crate is not used: it drops the `connect.name` that gives Debezium's units, and
//! recurses without limit on a schema that refers to itself. Nor is `arrow-avro`: it decodes whole
//! batches, and a source must be able to reject one message and go on.

mod container;
mod read;
mod resolve;
mod schema;
mod write;

pub(crate) use container::{Container, ContainerWriter};
pub(crate) use schema::Schema;
pub(crate) use write::{schema_text, write_row};

/// The deepest schema or value.
const MAX_DEPTH: usize = 64;

pub(crate) fn bad(cause: impl std::fmt::Display) -> viewmill_change::Error {
    viewmill_change::Code::BadData.error(format!("invalid Avro: {cause}"))
}
