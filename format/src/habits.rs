//! What a source's earlier records show of its producer, where a record alone could mean two things.

use serde::{Deserialize, Serialize};

/// A Kafka source keeps it with its position, so it is part of the stored format.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Habits {
    /// A checksum of the name of the database's table that the first event came from.
    first_table: Option<u32>,
    /// Events have come from another table too, so a truncation does not remove every row.
    pub(crate) has_several_tables: bool,
    /// The last row that held its own integer key had Java's bytes for it as its message's key. So
    /// a tombstone's key is no text, even if its bytes are all digits.
    pub(crate) has_binary_keys: bool,
    /// A record has had the field that `op_column` names, so one that lacks it is a put.
    #[serde(default)]
    pub(crate) has_had_op: bool,
}

impl Habits {
    pub(crate) fn note_table(&mut self, table: u32) {
        self.has_several_tables |= *self.first_table.get_or_insert(table) != table;
    }
}
