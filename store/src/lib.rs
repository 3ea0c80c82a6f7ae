//! The rows of tables, and a transaction's private changes to them. It knows nothing of SQL or
//! connectors.

mod keyed;
mod overlay;
mod table;

pub use overlay::Overlay;
pub use table::Table;
