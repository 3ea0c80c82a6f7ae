//! What the engine has done, kept apart from its state so that asking never waits for an epoch.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

/// The most warnings that wait to be taken.
const MAX_WARNINGS: usize = 100;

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
    /// A server has a log, and nobody takes its warnings.
    is_logged: AtomicBool,
}

impl Counters {
    /// Forgets the epochs that were only played again.
    pub fn restart(&self) {
        *self.stats.lock() = Stats::default();
    }

    /// Sends all warnings to the log, those that wait too.
    pub fn start_logging(&self) {
        self.is_logged.store(true, Ordering::Relaxed);
        let waiting = std::mem::take(&mut *self.warnings.lock());
        waiting.into_iter().for_each(|warning| self.warn(warning));
    }

    /// Logs something that an operator would want to know of, and a script's author knows already.
    pub fn inform(&self, event: std::fmt::Arguments) {
        if self.is_logged.load(Ordering::Relaxed) {
            tracing::info!(target: "viewmill", "{event}");
        } else {
            tracing::debug!(target: "viewmill", "{event}");
        }
    }

    /// Logs a trouble that a script's next statement reports by itself.
    pub fn alert(&self, event: std::fmt::Arguments) {
        if self.is_logged.load(Ordering::Relaxed) {
            tracing::warn!(target: "viewmill", "{event}");
        }
    }

    pub fn end_epoch(&self, latency: Duration) {
        let micros = latency.as_micros() as u64;
        let mut stats = self.stats.lock();
        stats.epochs += 1;
        *stats
            .latencies
            .entry(micros.next_multiple_of(1 << (micros | 1).ilog2().saturating_sub(4)))
            .or_default() += 1;
    }

    pub fn warn(&self, warning: String) {
        if self.is_logged.load(Ordering::Relaxed) {
            return self.alert(format_args!("{warning}"));
        }
        let mut warnings = self.warnings.lock();
        if warnings.len() < MAX_WARNINGS {
            warnings.push(warning);
        }
    }
}
