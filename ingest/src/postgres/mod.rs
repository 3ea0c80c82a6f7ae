//! The tables of one PostgreSQL connection, kept by logical replication.
//!
//! A [`Replica`] reads the connection's one stream, and gives all its tables whole transactions.
//! A table starts with a *load*: a snapshot at a known place in the log, read on a thread of its own,
//! while the stream goes on and the table's later changes are held. Once the stream has passed that
//! place, the rows and the held changes take the place of what the table had.
//!
//! The log has no DDL, so the database's catalog is also *inspected* every few seconds.

mod computed;
mod decoder;
mod definition;
mod history;
mod inspection;
mod link;
mod load;
mod loading;
mod plan;
mod receiver;
mod replica;
mod survey;
mod table;
mod texts;
mod types;
mod unchanged;

use arrow::array::ArrayRef;
use viewmill_change::{ChangeBatch, RelationId, Result};

pub use definition::Definition;
pub use link::drop_what_was_made;
pub use receiver::Limits;
pub use replica::Replica;
pub use survey::Survey;
pub use table::{Standing, without_column};

/// The tables that a replica fills. They gather what they are given, until it says that this is whole.
pub trait Tables {
    /// Under a key, a record replaces or deletes the row with its key. With none, it is a change.
    fn add(&mut self, table: RelationId, records: ChangeBatch);

    /// Removes all of the table's rows, and all that it has gathered.
    fn empty(&mut self, table: RelationId);

    /// Lets go of what the table has gathered, and leaves its rows.
    fn forget(&mut self, table: RelationId);

    /// The rows that have `keys`, with what has been gathered. Of two with one key, the later holds.
    fn rows(&mut self, table: RelationId, keys: &[ArrayRef]) -> Result<Vec<ChangeBatch>>;

    fn warn(&self, table: RelationId, warning: String);
}
