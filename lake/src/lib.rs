//! Tables whose files lie in an object store or a folder. Every format comes down to a
//! [`Listing`] of objects, each of which is read on its own. It knows nothing of views or of SQL.

mod columns;
mod deletes;
#[cfg(feature = "delta")]
mod delta;
mod field_ids;
mod hive;
#[cfg(feature = "iceberg")]
mod iceberg;
mod listing;
#[cfg(feature = "orc")]
mod orc;
mod parquet;
mod pattern;
mod place;
mod projection;
mod records;
mod scan;
mod settings;
mod stores;
mod table;
mod widening;

use viewmill_change::{Code, Error};

pub use field_ids::FieldId;
pub use listing::{Listing, Object};
pub use scan::{Judge, Scan};
pub use stores::Stores;
pub use table::{Lake, Layout};
pub use widening::{is_held_by, widened_type};

/// The column that holds each row's file.
pub const FILE_NAME: &str = "_file_name";

fn unreadable(format: &str, cause: impl std::fmt::Display) -> Error {
    Code::BadData.error(format!("it cannot be read as {format}: {cause}"))
}
