//! Sources: where a table's records are, and how far they have been read. It knows nothing of
//! views or sinks.

mod bookmark;
mod file_source;
mod listing;
mod shape;

use std::path::Path;

use viewmill_change::{ChangeBatch, Column, OptionList, Result};
use viewmill_format::{Decoded, Rejected};

pub use file_source::FileSource;
pub use shape::Shape;

/// Hears how a source is getting on.
pub trait Progress {
    /// How many bytes it has read, and how many it knows of.
    fn bytes(&self, read: u64, found: u64);
    /// How many records it has yet to read.
    fn lag(&self, records: u64);
    fn skipped(&self, record: Rejected);
    fn warn(&self, warning: String);
}

/// Why a source is being read.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// Nothing more will be written to it.
    Final,
    /// It may grow, and a query is waiting for all that it has now.
    Waited,
    /// It may grow, and nothing is waiting.
    Following,
}

/// Tells a table's files apart.
pub type Origin = u64;

pub enum Taken {
    Records(Origin, ChangeBatch),
    /// These rows take the place of all that came from the origin.
    Replacement(Origin, Vec<ChangeBatch>),
}

pub trait Source: Send {
    fn columns(&self) -> &[Column];
    /// Adds a column that the records to come have.
    fn add_column(&mut self, column: Column);
    fn set_options(&mut self, options: OptionList, base: &Path) -> Result<()>;
    /// Notes where the source ends now.
    fn look(&mut self, pace: Pace, progress: &dyn Progress) -> Result<()>;
    /// At most `limit` records, or None at the end that was noted. A column that is not `used` is
    /// not decoded. After an error the source stays just before its cause.
    fn read(&mut self, used: &[bool], limit: usize, progress: &dyn Progress) -> Result<Option<Taken>>;
    /// Has the next read try again, and with `skip` pass over one bad record.
    fn resume(&mut self, skip: bool);
}

/// What becomes of bad records.
#[derive(Default)]
struct BadRecords {
    skips_all: bool,
    skips_next: bool,
}

impl BadRecords {
    /// The changes up to the first bad record that stops the source, and that record.
    fn sift(&mut self, decoded: Decoded, progress: &dyn Progress) -> (ChangeBatch, Option<Rejected>) {
        let mut skips_next = std::mem::take(&mut self.skips_next);
        for record in decoded.rejected {
            if !self.skips_all && !std::mem::take(&mut skips_next) {
                return (decoded.changes.slice(0, record.changes_before), Some(record));
            }
            progress.skipped(record);
        }
        (decoded.changes, None)
    }
}
