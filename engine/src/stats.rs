//! What the engine has done, kept apart from its state so that asking never waits for an epoch.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use serde_bytes::ByteBuf;
use viewmill_change::{ChangeBatch, Epoch, Error, Result, Secrets};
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

    /// Forgets the epochs that were only played again.
    pub fn restart(&self, epoch: Epoch) {
        *self.stats.lock() = Stats { epoch, ..Stats::default() };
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
    pub fence: viewmill_format::Fence,
}

#[derive(Default)]
pub(crate) struct Figures {
    read_bytes: u64,
    found_bytes: u64,
    pub lag_records: u64,
    skipped: u64,
    /// The records that were skipped since the table last took them.
    pub rejected: Rejections,
    pub secrets: Secrets,
    /// Why it is not being read for the moment, with a word for that.
    pub delay: Option<(&'static str, Error)>,
    pub has_been_read: bool,
    /// It has once been read to its end.
    pub has_caught_up: bool,
}

impl Tally {
    pub fn new(counters: &Arc<Counters>) -> Self {
        Self { counters: counters.clone(), figures: Mutex::default(), fence: Default::default() }
    }
}

/// How many records were skipped, and the latest of them, each with the cause.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Rejections {
    pub count: u64,
    pub latest: VecDeque<(Error, ByteBuf)>,
    bytes: usize,
}

impl Rejections {
    pub fn absorb(&mut self, later: Self) {
        (self.count, self.bytes) = (self.count + later.count, self.bytes + later.bytes);
        self.latest.extend(later.latest);
        while self.latest.len() > MAX_REJECTED || self.bytes > MAX_REJECTED_BYTES {
            self.bytes -= self.latest.pop_front().map_or(0, |(_, bytes)| bytes.len());
        }
    }
}

pub(crate) type Stored<'a> = &'a dyn Fn(&[ArrayRef]) -> Result<Vec<ChangeBatch>>;

/// A source's tally, with a way to look its table's rows up.
pub(crate) struct Reporter<'a>(pub &'a Tally, pub Stored<'a>);

impl Tally {
    /// For a source that is not reading records.
    pub fn reporter(&self) -> Reporter<'_> {
        Reporter(self, &|_| Ok(Vec::new()))
    }

    pub fn hide(&self, error: Error) -> Error {
        self.figures.lock().secrets.hide(error)
    }
}

impl viewmill_ingest::Progress for Reporter<'_> {
    fn bytes(&self, read: u64, found: u64) {
        let (mut own, mut stats) = (self.0.figures.lock(), self.0.counters.stats.lock());
        stats.read_bytes = stats.read_bytes + read - std::mem::replace(&mut own.read_bytes, read);
        stats.found_bytes =
            stats.found_bytes + found - std::mem::replace(&mut own.found_bytes, found);
    }

    fn lag(&self, records: u64) {
        self.0.figures.lock().lag_records = records;
    }

    fn skipped(&self, Rejected { cause, bytes, .. }: Rejected) {
        let (cause, mut own) = (self.0.hide(cause), self.0.figures.lock());
        self.0.counters.stats.lock().skipped_records += 1;
        own.skipped += 1;
        if own.skipped <= REPORTED_SKIPS {
            self.0.counters.warn(format!("skipped {cause}"));
        }
        own.rejected.absorb(Rejections {
            count: 1,
            bytes: bytes.len(),
            latest: [(cause, bytes.into())].into(),
        });
    }

    fn warn(&self, warning: String) {
        self.0.counters.warn(self.0.figures.lock().secrets.hide_in(warning));
    }

    fn stored(&self, keys: &[ArrayRef]) -> Result<Vec<ChangeBatch>> {
        self.1(keys)
    }
}
