//! What the engine has done, kept apart from its state so that asking never waits for an epoch.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use viewmill_change::Error;

/// The most warnings that wait to be taken.
const MAX_WARNINGS: usize = 100;
/// How many of a table's skipped records are reported one by one.
const REPORTED_SKIPS: u64 = 5;

/// Totals since the engine was opened.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Records read from sources, appended or written.
    pub records: u64,
    /// Bad records that sources passed over.
    pub skipped_records: u64,
    /// Epochs that have ended.
    pub epochs: u64,
    /// The size of the files that sources have found.
    pub found_bytes: u64,
    /// How much of that they have read.
    pub read_bytes: u64,
    /// How many epochs took each number of microseconds, rounded up to five leading bits.
    latencies: BTreeMap<u64, u64>,
}

impl Stats {
    /// The time from sealing to the last view's result that `fraction` of the epochs stayed within.
    pub fn epoch_latency(&self, fraction: f64) -> Duration {
        let mut seen = 0;
        let found = self.latencies.iter().find(|(_, count)| {
            seen += **count;
            seen as f64 >= fraction * self.epochs as f64
        });
        Duration::from_micros(found.map_or(0, |(micros, _)| *micros))
    }
}

#[derive(Default)]
pub(crate) struct Counters {
    pub stats: Mutex<Stats>,
    pub warnings: Mutex<Vec<String>>,
    /// When a worker last finished its share of an epoch.
    pub worked_until: Mutex<Option<Instant>>,
}

impl Counters {
    pub fn end_epoch(&self, sealed: Instant) {
        let ended = self.worked_until.lock().take().unwrap_or(sealed);
        let micros = ended.saturating_duration_since(sealed).as_micros() as u64;
        let mut stats = self.stats.lock();
        stats.epochs += 1;
        *stats
            .latencies
            .entry(micros.next_multiple_of(1 << (micros | 1).ilog2().saturating_sub(4)))
            .or_default() += 1;
    }

    pub fn warn(&self, warning: String) {
        let mut warnings = self.warnings.lock();
        if warnings.len() < MAX_WARNINGS {
            warnings.push(warning);
        }
    }
}

/// One source's progress, as a part of the engine's.
pub(crate) struct SourceProgress<'a> {
    pub counters: &'a Counters,
    pub skipped: std::cell::Cell<u64>,
}

impl<'a> SourceProgress<'a> {
    pub fn new(counters: &'a Counters) -> Self {
        Self { counters, skipped: 0.into() }
    }
}

impl viewmill_ingest::Progress for SourceProgress<'_> {
    fn advance(&self, found_bytes: u64, read_bytes: u64) {
        let mut stats = self.counters.stats.lock();
        stats.found_bytes += found_bytes;
        stats.read_bytes += read_bytes;
    }

    fn skipped(&self, cause: Error) {
        self.counters.stats.lock().skipped_records += 1;
        if self.skipped.replace(self.skipped.get() + 1) < REPORTED_SKIPS {
            self.counters.warn(format!("skipped {cause}"));
        }
    }

    fn warn(&self, warning: String) {
        self.counters.warn(warning);
    }
}
