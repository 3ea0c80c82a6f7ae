//! The list of views that a replay passes over, which safe mode leaves beside the log.
//!
//! It is a file of its own because it must be known before the first record is applied. The file
//! has the number of the log that was being written, and counts for as long as that log does. So
//! it ends at the very moment that a later checkpoint is in place, wherever a crash falls.

use std::collections::BTreeSet;

use viewmill_change::Result;

use crate::folder::{DRAFT, DataFolder, SKIPPED, number};
use crate::frame::Kind;
use crate::log::Log;

impl DataFolder {
    /// The ids that [`Log::skip_views`] has been given since the last finished checkpoint began,
    /// in order. It changes nothing, and is called before [`Self::open`].
    pub fn skipped_views(&self) -> Result<Vec<u64>> {
        let names = self.names()?;
        let first = names.iter().filter_map(|name| number(name, "checkpoint")).max().unwrap_or(0);
        let mut ids = BTreeSet::new();
        for name in &names {
            if let Some(log) = number(name, SKIPPED)
                && log >= first
            {
                self.read_skipped(name, log, &mut ids)?;
            }
        }
        Ok(ids.into_iter().collect())
    }

    fn read_skipped(&self, name: &str, log: u64, ids: &mut BTreeSet<u64>) -> Result<()> {
        let mut add = |record: &[u8]| -> Result<()> {
            for id in record.as_chunks::<8>().0 {
                ids.insert(u64::from_le_bytes(*id));
            }
            Ok(())
        };
        self.replay(name, log, false, &mut add, &|_| {})?;
        Ok(())
    }
}

impl Log {
    /// Adds to the views that a replay passes over. They last once this has returned, and a crash
    /// before that leaves all of them or none.
    pub fn skip_views(&self, ids: &[u64]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let folder = DataFolder::new(self.disk.clone());
        self.while_paused(|log| {
            let name = format!("{SKIPPED}-{log:010}");
            let draft = format!("{name}{DRAFT}");
            let mut all: BTreeSet<u64> = ids.iter().copied().collect();
            if folder.names()?.contains(&name) {
                folder.read_skipped(&name, log, &mut all)?;
            }
            let record: Vec<u8> = all.into_iter().flat_map(u64::to_le_bytes).collect();
            let mut writer = folder.create(&draft, log)?;
            folder.on(&name, || {
                writer.write(Kind::Last, &record)?;
                writer.write(Kind::End, &[])?;
                writer.file.sync()?;
                self.disk.rename(&draft, &name)?;
                self.disk.sync()
            })
        })
    }
}
