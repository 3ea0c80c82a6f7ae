//! The rows of tables, the versions and copies of them that readers use, a transaction's private
//! changes, and the data folder with its log and checkpoints. It knows nothing of SQL or connectors.

mod batch_list;
mod chain;
mod checkpoint;
mod counted;
mod deaths;
mod disk;
mod folder;
mod frame;
mod gather;
mod hot_keys;
mod key_codes;
mod key_index;
mod keyed;
mod keyed_rows;
mod layer;
mod layers;
mod log;
mod opening;
mod overlay;
mod partitioned;
mod partitions;
mod read_copy;
mod retention;
mod run;
mod run_files;
mod segments;
mod shape;
mod shelf;
mod skipped;
mod table;
mod version;

pub use chain::Chain;
pub use checkpoint::Checkpoint;
pub use counted::Hashed;
pub use disk::{Disk, DiskFile, LocalDisk};
pub use folder::DataFolder;
pub use log::Log;
pub use overlay::Overlay;
pub use partitions::Partitions;
pub use read_copy::ReadCopy;
pub use run::Run;
pub use run_files::{Extent, RunFiles};
pub use shelf::{Shelf, Shelved};
pub use table::Table;
pub use version::Version;
