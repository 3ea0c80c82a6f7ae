//! A table that forgets its old rows. No scan shows them, and they are let go a batch at a time.

use viewmill_change::ChangeBatch;
use viewmill_change::event_time::rows_from;

/// Only the rows whose time in `column` is not before `earliest` are the table's.
#[derive(Clone, Copy)]
pub(crate) struct Retention {
    pub column: usize,
    pub earliest: i64,
}

impl Retention {
    pub fn kept(self, rows: &ChangeBatch) -> ChangeBatch {
        rows_from(rows, self.column, self.earliest)
    }
}
