//! The memory limit, and the places on disk for the state that passes it.
//!
//! All that is written here is immutable, and is read through a mapping of its file. So it costs no
//! memory but the system's cache, which the system takes back as it needs. The files have no names,
//! and end with the process: the data folder never relies on them.

mod bag;
mod cold_rows;
mod entries;
mod files;
mod filter;
mod memory;
mod page;
mod parked;
mod resident;
mod run;
mod sorted;
mod spans;
mod staging;
mod sums;
mod trail;

pub use bag::Bag;
pub use cold_rows::{ColdRows, Matches, Writer, Written};
pub use entries::Entries;
pub use files::{REGION_BYTES, Region};
pub use memory::{Limits, Memory, Relief};
pub use resident::usual_memory_limit;
pub use sorted::Sorted;
pub use sums::{consolidate_within, is_large};
pub use trail::Trail;
