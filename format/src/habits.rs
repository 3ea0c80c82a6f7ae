//! What a source's earlier records show of its producer, where a record alone could mean two things.

use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Result};

use crate::SnapshotId;

/// A source keeps it with its position, so it is part of the stored format.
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
    /// The last of Debezium's snapshots in a source's files. A topic's is kept with its position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotId>,
}

impl Habits {
    /// Notes the snapshot that a file's row is of, and says whether it takes the place of an earlier
    /// one. It has no events for the rows that have been deleted since that.
    pub(crate) fn is_superseded_by(&mut self, snapshot: SnapshotId) -> Result<bool> {
        let known = *self.snapshot.get_or_insert(snapshot);
        if snapshot == known {
            return Ok(false);
        }
        let cause = if self.has_several_tables {
            "this row is of another snapshot, and the files hold several of the database's tables"
        } else if snapshot < known {
            "this row is of an older snapshot than one that has been read"
        } else {
            self.snapshot = Some(snapshot);
            return Ok(true);
        };
        Err(Code::WrongState.error(cause).with_hint(
            "so the deleted rows cannot be told: create the table on the files from the latest \
             snapshot on",
        ))
    }

    pub(crate) fn note_table(&mut self, table: u32) {
        self.has_several_tables |= *self.first_table.get_or_insert(table) != table;
    }
}
