//! What becomes of bad records: they are passed over and kept, or the source stops before them.

use viewmill_change::{ChangeBatch, Error, Result};
use viewmill_format::{Advance, Decoded, Rejected};

use crate::{Origin, Progress, Taken};

#[derive(Clone, Copy)]
pub(crate) struct BadRecords {
    /// Every record that cannot be read is passed over.
    skips_all: bool,
    /// How many more of any kind `RESUME SKIP` has allowed to be passed over.
    pub skips: usize,
}

/// A batch up to its first bad record that stops the source.
pub(crate) struct Sifted {
    pub changes: ChangeBatch,
    /// How many records that is, and why the next is bad.
    pub records: usize,
    pub stop: Option<Error>,
    /// The next record is bad only as long as one in another partition has not been read.
    pub is_early: bool,
    /// Those of the whole batch.
    pub advances: Vec<Advance>,
    is_afresh: bool,
}

impl BadRecords {
    pub fn new(skips_all: bool) -> Self {
        Self { skips_all, skips: 0 }
    }

    /// Whether the record is passed over with no `RESUME SKIP`.
    pub fn tolerates(&self, record: &Rejected) -> bool {
        record.is_late || self.skips_all && !record.always_stops
    }

    /// Uses up one `RESUME SKIP`, if there has been one.
    fn take_skip(&mut self) -> bool {
        let has_one = self.skips > 0;
        self.skips -= usize::from(has_one);
        has_one
    }

    pub fn sift(
        &mut self,
        mut decoded: Decoded,
        key: &[usize],
        progress: &dyn Progress,
    ) -> Result<Sifted> {
        decoded.fill(key, |keys| progress.stored(keys))?;
        let (mut records, mut end, mut stop) = (decoded.records, decoded.changes.len(), None);
        for record in decoded.rejected {
            if !self.tolerates(&record) && !self.take_skip() {
                (records, end, stop) =
                    (record.records_before, record.changes_before, Some(record.cause));
                break;
            }
            progress.skipped(record);
        }
        let start = decoded
            .truncations
            .into_iter()
            .rfind(|(before, _)| *before < records)
            .map(|(_, changes)| changes);
        Ok(Sifted {
            changes: decoded.changes.slice(start.unwrap_or(0), end - start.unwrap_or(0)),
            records,
            stop,
            is_early: decoded.early.contains(&records),
            advances: decoded.advances,
            is_afresh: start.is_some(),
        })
    }

    /// Fails with `cause`, which is no unreadable record, unless `RESUME SKIP` has accepted it.
    pub fn lose(&mut self, cause: Error, progress: &dyn Progress) -> Result<()> {
        if !self.take_skip() {
            return Err(cause);
        }
        progress.skipped(Rejected {
            records_before: 0,
            changes_before: 0,
            cause: cause.without_hint(),
            bytes: Vec::new(),
            always_stops: true,
            is_late: false,
        });
        Ok(())
    }
}

impl Sifted {
    pub fn taken(self, origin: Origin) -> Taken {
        if self.is_afresh {
            Taken::Afresh(self.changes)
        } else {
            Taken::Records(origin, self.changes)
        }
    }
}
