//! Sources: which files a table has, and how far they have been read. It knows nothing of views
//! or sinks.

mod file_source;
mod listing;

pub use file_source::{FileSource, Progress, Shape};
