//! Sources: where a table's records are, and how far they have been read. It knows nothing of
//! views or sinks.

mod bad_records;
mod files;
mod kafka;
pub mod postgres;
mod shape;
mod watermark;

use std::collections::BTreeMap;

use arrow::array::ArrayRef;
use viewmill_change::{ChangeBatch, Column, Result};
use viewmill_format::Rejected;

pub use files::FileSource;
pub use kafka::{KafkaSource, Member, check_kafka, read_together};
pub use shape::Shape;

/// Hears how a source is getting on.
pub trait Progress {
    /// How many bytes it has read, and how many it knows of.
    fn bytes(&self, read: u64, found: u64);
    /// How many records it has yet to read.
    fn lag(&self, records: u64);
    /// A file whose last line has long been without an end, and so is not read, if there is one.
    fn unfinished(&self, file: Option<String>);

    fn skipped(&self, record: Rejected);
    fn warn(&self, warning: String);
    /// The table's rows that have `keys`, followed by the records that it has yet to be given.
    fn stored(&self, keys: &[ArrayRef]) -> Result<Vec<ChangeBatch>>;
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

/// How far a source has been read, in parts that change separately. Only the source knows their form.
pub type Marks = BTreeMap<String, serde_bytes::ByteBuf>;

pub enum Taken {
    /// With no records, the source has nothing for the moment but has not reached its end.
    Records(Origin, ChangeBatch),
    /// These rows take the place of all that came from the origin.
    Replacement(Origin, Vec<ChangeBatch>),
    /// The table is emptied, and then takes these records.
    Afresh(ChangeBatch),
    /// What the table holds is out of date as a whole, as when Debezium has taken a second snapshot.
    /// [`Source::start_afresh`] must follow.
    Superseded,
    /// The next records have fields that the table's inferred columns lack. The table must gain
    /// these, and then a new source goes on from its marks.
    Wider(Vec<Column>),
}

pub trait Source: Send {
    fn columns(&self) -> &[Column];

    /// Notes where the source ends now.
    fn look(&mut self, pace: Pace, progress: &dyn Progress) -> Result<()>;

    /// At most `limit` records, or None at the end that was noted. A column that is not `used` is
    /// not decoded. After an error the source stays just before its cause.
    fn read(
        &mut self,
        used: &[bool],
        limit: usize,
        progress: &dyn Progress,
    ) -> Result<Option<Taken>>;

    /// The marks that have changed since the last call, of which an empty one is gone. A source
    /// that is made with all of them goes on after the records that have been taken.
    fn marks(&mut self) -> Result<Marks>;

    /// The watermark after the records that have been taken, if its table has one and it has any.
    fn watermark(&self) -> Option<i64>;

    /// Has the next read try again, and with `skip` pass over one bad record.
    fn resume(&mut self, skip: bool);

    /// Forgets the position and any stop. The reads that follow give all that the table should hold
    /// from nothing, and None at the end that is noted now. Meanwhile [`Progress::stored`] answers
    /// from those records, and the marks are asked for only at the end. To give that up, make a new
    /// source from the old marks.
    fn start_afresh(&mut self, progress: &dyn Progress) -> Result<()>;

    /// It is equal for the sources that must be read by [`read_together`].
    fn transaction_group(&self) -> Option<String> {
        None
    }

    fn as_kafka(&mut self) -> Option<&mut KafkaSource> {
        None
    }
}
