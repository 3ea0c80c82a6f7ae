//! One process's memory limit. It is held against what the process really has resident, so nothing
//! is missed. Well below the limit, whoever holds much state is asked to move it to disk.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use viewmill_change::{ChangeBatch, Error, Result};

use crate::files::{Files, Region};
use crate::parked;
use crate::resident::anonymous_bytes;

/// The share of the limit at which state goes to disk. A hash table that doubles must fit above it.
const PRESSED: f64 = 0.6;
/// From this share until memory is no longer pressed, the allocator keeps no free pages.
const FRUGAL: f64 = 0.7;
/// The share at which growth is refused. The rest is for the epoch in flight.
const TIGHT: f64 = 0.9;
/// From each share of the limit on, a state is moved if it is at least this part of the limit.
const LEAST_MOVED: [(f64, u64); 3] = [(0.8, 4096), (0.7, 512), (0.0, 32)];
/// Rows that take over this part of the limit are not held in memory for long.
const MANY_PART: u64 = 4;
/// A smaller batch is not worth a region.
const MIN_PARKED_BYTES: usize = 16 << 10;
const READING_LIFE: Duration = Duration::from_millis(5);
/// The allocator is asked for its free pages at most this often, while memory is only pressed.
const RELEASE_SPACING: Duration = Duration::from_millis(250);

/// How much memory a process may take, and where its state goes beyond that.
#[derive(Clone)]
pub struct Limits {
    pub bytes: Option<u64>,
    /// With None, it is the system's temporary folder.
    pub folder: Option<PathBuf>,
    /// Has the allocator return its free pages to the system.
    pub release: fn(),
    /// Tells the allocator whether to return each page as soon as it is free, which is slower.
    pub set_frugal: fn(bool),
    /// All state that can go to disk does so at once, however little it is.
    pub spills_all: bool,
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes: None, folder: None, release: || {}, set_frugal: |_| {}, spills_all: false }
    }
}

/// It is cheap to clone. The default one has no limit.
#[derive(Clone)]
pub struct Memory(Arc<Shared>);

struct Shared {
    limits: Limits,
    files: Files,
    reading: Mutex<Option<(Instant, u64)>>,
    released_at: Mutex<Option<Instant>>,
    /// How often memory has been found to be pressed.
    alarms: AtomicU64,
    /// Why the last write to disk failed, if it did.
    failure: Mutex<Option<Error>>,
}

impl Default for Memory {
    fn default() -> Self {
        Self::new(Limits::default())
    }
}

impl Memory {
    pub fn new(limits: Limits) -> Self {
        Self(Arc::new(Shared {
            files: Files::new(limits.folder.clone().unwrap_or_else(std::env::temp_dir)),
            limits,
            reading: Mutex::default(),
            released_at: Mutex::default(),
            alarms: 0.into(),
            failure: Mutex::default(),
        }))
    }

    pub fn limit(&self) -> Option<u64> {
        self.0.limits.bytes
    }

    /// The process's anonymous resident memory.
    pub fn resident(&self) -> u64 {
        let mut reading = self.0.reading.lock();
        match reading.filter(|(at, _)| at.elapsed() < READING_LIFE) {
            Some((_, bytes)) => bytes,
            None => {
                let bytes = anonymous_bytes();
                self.tell_allocator(bytes);
                reading.insert((Instant::now(), bytes)).1
            }
        }
    }

    fn tell_allocator(&self, resident: u64) {
        let Some(limit) = self.limit() else { return };
        let share = resident as f64 / limit as f64;
        if !(PRESSED..FRUGAL).contains(&share) {
            (self.0.limits.set_frugal)(share >= FRUGAL);
        }
    }

    pub fn disk_bytes(&self) -> usize {
        self.0.files.used_bytes()
    }

    /// Why state is not going to disk, if it is not.
    pub fn failure(&self) -> Option<Error> {
        self.0.failure.lock().clone()
    }

    /// Returns the free pages to the system. It is called on the thread that has freed them.
    pub fn release(&self) {
        (self.0.limits.release)();
        *self.0.released_at.lock() = Some(Instant::now());
        *self.0.reading.lock() = None;
    }

    /// Long work that frees many buffers calls this as it goes, so that they do not add up.
    pub fn release_if_tight(&self) {
        self.is_over(TIGHT, 0, READING_LIFE);
    }

    /// Whether over a `share` of the limit is taken with so many `more` bytes, even after a release
    /// within the last `spacing`.
    fn is_over(&self, share: f64, more: usize, spacing: Duration) -> bool {
        let Some(limit) = self.limit() else { return false };
        let is_over = || self.resident() as f64 + more as f64 > limit as f64 * share;
        let released_at = || *self.0.released_at.lock();
        if is_over() && released_at().is_none_or(|at| at.elapsed() > spacing) {
            self.release();
        }
        is_over()
    }

    /// Whether state should go to disk.
    pub fn is_pressed(&self) -> bool {
        let is_pressed = self.0.limits.spills_all || self.is_over(PRESSED, 0, RELEASE_SPACING);
        if is_pressed {
            self.raise_alarm();
        }
        is_pressed
    }

    /// Whether work that needs more memory should be refused.
    pub fn is_tight(&self) -> bool {
        !self.has_room(0)
    }

    /// Whether memory would not be tight with so many more `bytes`.
    pub fn has_room(&self, bytes: usize) -> bool {
        !self.is_over(TIGHT, bytes, READING_LIFE)
    }

    /// Has all who hold much state move it to disk at their next chance, to make room for other work.
    pub fn raise_alarm(&self) {
        self.0.alarms.fetch_add(1, Ordering::Relaxed);
    }

    /// The bytes of the smallest state that is worth moving now.
    fn least_moved(&self) -> usize {
        let Some(limit) = self.limit().filter(|_| !self.0.limits.spills_all) else { return 1 };
        let share = self.resident() as f64 / limit as f64;
        let part = LEAST_MOVED.iter().find(|(from, _)| share >= *from).map_or(1, |step| step.1);
        (limit / part).max(1) as usize
    }

    pub fn write(&self, bytes: &[u8]) -> Result<Arc<Region>> {
        self.release_if_tight();
        let region = self.0.files.write(bytes);
        *self.0.failure.lock() = region.as_ref().err().cloned();
        region.map(Arc::new)
    }

    /// The same rows on disk, with their region. It lasts for as long as any of their columns do.
    pub fn park(&self, rows: &ChangeBatch) -> Result<(ChangeBatch, Arc<Region>)> {
        let region = self.write(&viewmill_change::ipc::encode(&rows.stored_arrays())?)?;
        Ok((parked::batch(&region)?, region))
    }

    /// The same rows, for one who gathers many: on disk if memory is pressed and there is room.
    pub fn keep(&self, rows: ChangeBatch) -> ChangeBatch {
        let is_small = |rows: &ChangeBatch| match self.0.limits.spills_all {
            true => rows.is_empty(),
            false => self.limit().is_none() || rows.bytes() < MIN_PARKED_BYTES,
        };
        if is_small(&rows) || !self.is_pressed() {
            return rows;
        } else if parked::is_parked(&rows, &self.0.files) {
            return rows.with_shared_diffs();
        }
        self.park(&rows).map_or(rows, |(parked, _)| parked)
    }

    /// The same rows, for one who holds them while others need room: all on disk if they are many.
    pub fn set_aside(&self, batches: Vec<ChangeBatch>) -> Vec<ChangeBatch> {
        let bytes = || batches.iter().map(ChangeBatch::bytes).sum::<usize>() as u64;
        if self.limit().is_none_or(|limit| bytes() <= limit / MANY_PART) {
            return batches;
        }
        let parked = |rows: ChangeBatch| {
            if rows.bytes() < MIN_PARKED_BYTES || parked::is_parked(&rows, &self.0.files) {
                return rows;
            }
            self.park(&rows).map_or(rows, |(parked, _)| parked)
        };
        batches.into_iter().map(parked).collect()
    }

    /// Gathers `batches`, each by [`Self::keep`].
    pub fn keep_all(&self, batches: impl IntoIterator<Item = ChangeBatch>) -> Vec<ChangeBatch> {
        batches.into_iter().map(|rows| self.keep(rows)).collect()
    }
}

/// Tells one holder of state when to move some to disk. It does so whenever memory has been pressed
/// since it last did, even if another holder has been quicker.
pub struct Relief {
    memory: Memory,
    answered_alarms: u64,
    began: Instant,
    rest: Option<Rest>,
}

/// A pause after a look that moved nothing.
struct Rest {
    until: Instant,
    /// It ends early once so many bytes are resident, as quick work can fill the memory meanwhile.
    most_resident: u64,
}

impl Relief {
    pub fn new(memory: &Memory) -> Self {
        let answered_alarms = memory.0.alarms.load(Ordering::Relaxed);
        Self { memory: memory.clone(), answered_alarms, began: Instant::now(), rest: None }
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// If it is time to spill, the bytes of the smallest state to move. [`Self::end`] must follow.
    pub fn begin(&mut self) -> Option<usize> {
        let Shared { limits, alarms, .. } = &*self.memory.0;
        let lasts = |rest: &Rest| {
            Instant::now() < rest.until && self.memory.resident() < rest.most_resident
        };
        if !limits.spills_all && (limits.bytes.is_none() || self.rest.as_ref().is_some_and(lasts)) {
            return None;
        }
        self.memory.is_pressed();
        if alarms.load(Ordering::Relaxed) == self.answered_alarms {
            return None;
        }
        self.began = Instant::now();
        Some(self.memory.least_moved())
    }

    /// Takes whether anything was moved. After a failure all is still in memory, and
    /// [`Memory::failure`] has the cause.
    pub fn end(&mut self, outcome: Result<bool>) {
        /// Finding nothing to move may take about one part in this many of the time.
        const MEASURE_SPACING: u32 = 20;
        const RETRY: Duration = Duration::from_millis(500);
        /// The part of the limit by which memory may grow during a rest.
        const GROWTH_PART: u64 = 64;
        self.rest = match outcome {
            Ok(true) if self.memory.0.limits.spills_all => None,
            Ok(true) => {
                self.memory.release();
                None
            }
            Ok(false) => self.memory.limit().map(|limit| Rest {
                until: Instant::now()
                    + (self.began.elapsed() * MEASURE_SPACING).clamp(READING_LIFE, RETRY),
                most_resident: self.memory.resident() + limit / GROWTH_PART,
            }),
            Err(_) => Some(Rest { until: Instant::now() + RETRY, most_resident: u64::MAX }),
        };
        self.answered_alarms = self.memory.0.alarms.load(Ordering::Relaxed);
    }
}
