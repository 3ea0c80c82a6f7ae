//! What the engine has done, kept apart from its state so that asking never waits for an epoch.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use viewmill_change::{Epoch, Error};
use viewmill_format::Rejected;

/// The most warnings that wait to be taken.
const MAX_WARNINGS: usize = 100;
/// How many of a table's skipped records are reported one by one.
const REPORTED_SKIPS: u64 = 5;
/// How many of a table's latest skipped records are kept, and how many of their bytes in all.
const MAX_REJECTED: usize = 10_000;
const MAX_REJECTED_BYTES: usize = 64 << 20;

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
    epoch: Epoch,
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

    /// Each latency that epochs have had, in rising order, and how many had it.
    #[doc(hidden)]
    pub fn latencies(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.latencies.iter().map(|(micros, count)| (Duration::from_micros(*micros), *count))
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
    /// The last epoch that has ended.
    pub fn epoch(&self) -> Epoch {
        self.stats.lock().epoch
    }

    pub fn end_epoch(&self, epoch: Epoch, sealed: Instant) {
        let ended = self.worked_until.lock().take().unwrap_or(sealed);
        let micros = ended.saturating_duration_since(sealed).as_micros() as u64;
        let mut stats = self.stats.lock();
        (stats.epoch, stats.epochs) = (epoch, stats.epochs + 1);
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
pub(crate) struct Tally {
    counters: Arc<Counters>,
    pub figures: Mutex<Figures>,
}

#[derive(Default)]
pub(crate) struct Figures {
    read_bytes: u64,
    found_bytes: u64,
    pub lag_records: u64,
    pub skipped: u64,
    /// The latest records that were skipped, each with the cause.
    pub rejected: VecDeque<(Error, Vec<u8>)>,
    rejected_bytes: usize,
    /// Why it is not being read for the moment, with a word for that.
    pub delay: Option<(&'static str, Error)>,
    /// It has once been read to its end.
    pub has_caught_up: bool,
}

impl Tally {
    pub fn new(counters: &Arc<Counters>) -> Self {
        Self { counters: counters.clone(), figures: Mutex::default() }
    }
}

impl viewmill_ingest::Progress for Tally {
    fn bytes(&self, read: u64, found: u64) {
        let (mut own, mut stats) = (self.figures.lock(), self.counters.stats.lock());
        stats.read_bytes = stats.read_bytes + read - std::mem::replace(&mut own.read_bytes, read);
        stats.found_bytes = stats.found_bytes + found - std::mem::replace(&mut own.found_bytes, found);
    }

    fn lag(&self, records: u64) {
        self.figures.lock().lag_records = records;
    }

    fn skipped(&self, Rejected { cause, bytes, .. }: Rejected) {
        let mut own = self.figures.lock();
        self.counters.stats.lock().skipped_records += 1;
        (own.skipped, own.rejected_bytes) = (own.skipped + 1, own.rejected_bytes + bytes.len());
        if own.skipped <= REPORTED_SKIPS {
            self.counters.warn(format!("skipped {cause}"));
        }
        own.rejected.push_back((cause, bytes));
        while own.rejected.len() > MAX_REJECTED || own.rejected_bytes > MAX_REJECTED_BYTES {
            own.rejected_bytes -= own.rejected.pop_front().map_or(0, |(_, bytes)| bytes.len());
        }
    }

    fn warn(&self, warning: String) {
        self.counters.warn(warning);
    }
}
