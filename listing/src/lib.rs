//! Which files a source's path or an external table's URI stands for, and in what order. It knows
//! names and local folders, and nothing of what the files hold.

mod order;
mod selection;
mod tables;
mod walk;

pub use order::natural_order;
pub use selection::Selection;
pub use tables::{is_iceberg_metadata, refuse_listed_tables, refuse_local_tables};
pub use walk::walk;
