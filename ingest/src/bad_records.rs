//! What becomes of bad records: they are passed over and kept, or the source stops before them.

use viewmill_change::{ChangeBatch, Error, Result};
use viewmill_format::{Decoded, Rejected};

use crate::{Origin, Progress, Taken};

pub(crate) struct BadRecords {
    pub skips_all: bool,
    pub skips_next: bool,
}

/// A batch up to its first bad record that stops the source.
pub(crate) struct Sifted {
    pub changes: ChangeBatch,
    /// How many records that is, and why the next is bad.
    pub records: usize,
    pub stop: Option<Error>,
    is_afresh: bool,
}

impl BadRecords {
    pub fn sift(
        &mut self,
        mut decoded: Decoded,
        key: &[usize],
        progress: &dyn Progress,
    ) -> Result<Sifted> {
        decoded.fill(key, |keys| progress.stored(keys))?;
        let (mut records, mut end, mut stop, mut skips_next) =
            (decoded.records, decoded.changes.len(), None, std::mem::take(&mut self.skips_next));
        for record in decoded.rejected {
            if !self.skips_all && !record.is_harmless && !std::mem::take(&mut skips_next) {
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
            is_afresh: start.is_some(),
        })
    }

    /// Treats records that can no longer be read as a bad one.
    pub fn lose(&mut self, cause: Error, progress: &dyn Progress) -> Result<()> {
        if !self.skips_all && !std::mem::take(&mut self.skips_next) {
            return Err(cause.with_hint("ALTER TABLE ... RESUME SKIP goes on without them"));
        }
        progress.skipped(Rejected {
            records_before: 0,
            changes_before: 0,
            cause,
            bytes: Vec::new(),
            is_harmless: false,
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
