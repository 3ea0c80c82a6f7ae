//! Where snapshots are handed over. Nobody is shown one before the log holds all that led to it, so
//! a crash never takes back what was seen.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use viewmill_change::{Error, Result};

use super::Snapshot;
use crate::journal::Folder;
use crate::memory::Sizes;

pub(crate) struct Published {
    pub folder: Arc<Folder>,
    durable: ArcSwap<Snapshot>,
    latest: ArcSwap<Snapshot>,
    /// They are measured only when someone asks.
    pub sizes: ArcSwap<Sizes>,
    /// When the coordinator began the command that it is at.
    pub busy_since: Mutex<Option<Instant>>,
    /// Why the coordinator has ended, if it broke.
    pub failure: OnceLock<Error>,
}

impl Published {
    pub fn new(folder: Arc<Folder>) -> Self {
        Self {
            folder,
            durable: ArcSwap::default(),
            latest: ArcSwap::default(),
            sizes: ArcSwap::default(),
            busy_since: Mutex::default(),
            failure: OnceLock::new(),
        }
    }

    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// What readers are shown.
    pub fn durable(&self) -> Arc<Snapshot> {
        self.durable.load_full()
    }

    /// What a change is worked out against. It may not be on disk yet.
    pub fn latest(&self) -> Arc<Snapshot> {
        self.latest.load_full()
    }

    pub fn busy_time(&self) -> Duration {
        self.busy_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Makes `snapshot` the latest, and says whether it needs a sync before readers can have it.
    pub fn offer(&self, snapshot: Arc<Snapshot>) -> bool {
        self.latest.store(snapshot.clone());
        let needs_sync = self.durable.load().groups < snapshot.groups;
        if !needs_sync {
            self.show(snapshot);
        }
        needs_sync
    }

    /// Returns once the latest snapshot is on disk and shown. One sync serves all who wait.
    pub fn save(&self) -> Result<()> {
        let Some(log) = self.folder.log.get() else { return Ok(()) };
        let snapshot = self.latest();
        log.save()?;
        self.show(snapshot);
        Ok(())
    }

    fn show(&self, snapshot: Arc<Snapshot>) {
        self.durable.rcu(|shown| {
            if shown.sequence < snapshot.sequence { snapshot.clone() } else { shown.clone() }
        });
    }
}
