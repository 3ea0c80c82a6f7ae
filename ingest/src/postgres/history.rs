//! How far the stream has been applied, and whether the database still has the history that led there.
//!
//! A database that was restored to an earlier point uses the same places in its log again. So a new
//! stream starts at the last transaction that was applied. If the slot still has that, it must come
//! again as it was, and no other may come before the place that had been reached.

use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Error, Result};
use viewmill_postgres::Lsn;

/// It is part of the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    pub system: String,
    /// Every transaction that committed before this has been applied.
    pub reach: Lsn,
    /// Where the `last` committed, or with none where the stream first started.
    pub start: Lsn,
    /// The last transaction that changed a published table.
    last: Option<Transaction>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Transaction {
    pub commit: Lsn,
    pub xid: u32,
    pub micros: i64,
}

pub(super) struct History {
    pub position: Position,
    /// The stream has yet to repeat the last transaction.
    awaits_last: bool,
}

/// The error for a stream that cannot go on from where the tables are.
pub(super) fn broken(cause: impl Into<String>) -> Error {
    Code::Damaged.error(cause)
}

pub(super) fn restored() -> Error {
    broken(
        "the database lacks changes that it has sent, so it has been restored to an earlier point",
    )
}

impl History {
    pub fn fresh(system: String, start: Lsn) -> Self {
        Self { position: Position { system, reach: start, start, last: None }, awaits_last: false }
    }

    /// Goes on from `position`, with a slot that has the transactions from `confirmed` on.
    pub fn resumed(position: Position, confirmed: Lsn) -> Self {
        Self { awaits_last: position.last.is_some() && confirmed <= position.start, position }
    }

    /// Whether every transaction that committed before `place` is known to have been applied.
    pub fn has_reached(&self, place: Lsn) -> bool {
        !self.awaits_last && self.position.reach >= place
    }

    /// Says whether a transaction that has changes is one to apply.
    pub fn is_new(&self, transaction: Transaction) -> Result<bool> {
        if self.position.last == Some(transaction) {
            Ok(false)
        } else if self.awaits_last || transaction.commit < self.position.reach {
            Err(restored())
        } else {
            Ok(true)
        }
    }

    /// Notes the end of a transaction that had changes.
    pub fn note(&mut self, transaction: Transaction) {
        self.awaits_last = false;
        self.position.start = transaction.commit;
        self.position.last = Some(transaction);
    }

    /// Notes that the stream has had all before `place`.
    pub fn pass(&mut self, place: Lsn) -> Result<()> {
        if self.awaits_last && place > self.position.start {
            return Err(restored());
        }
        self.position.reach = self.position.reach.max(place);
        Ok(())
    }
}
