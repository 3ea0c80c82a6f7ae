//! The rows of tables, a transaction's private changes to them, and the data folder with its log
//! and checkpoints. It knows nothing of SQL or connectors.

mod disk;
mod folder;
mod frame;
mod keyed;
mod log;
mod overlay;
mod partitioned;
mod partitions;
mod table;

pub use disk::{Disk, DiskFile, LocalDisk};
pub use folder::{Checkpoint, DataFolder};
pub use log::Log;
pub use overlay::Overlay;
pub use partitions::Partitions;
pub use table::Table;
