//! The memory limit. It is held against what the process really has resident, so nothing is missed,
//! and the states are measured only to say which are the largest.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::Mutex;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use viewmill_catalog::Catalog;
use viewmill_change::{Code, Error, RelationId};
use viewmill_plan::StateSize;

/// The share of the limit at which growth is refused. The rest is for the epoch in flight.
const NEAR: f64 = 0.9;
const READING_LIFE: Duration = Duration::from_millis(10);

/// What each table and view holds.
pub(crate) type Sizes = BTreeMap<RelationId, StateSize>;

/// Most of what the machine or the container has.
pub fn usual_memory_limit() -> Option<u64> {
    let mut system = System::new();
    system.refresh_memory();
    let bytes = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    (bytes > 0).then_some(bytes / 10 * 9)
}

pub(crate) struct Memory {
    pub limit: Option<u64>,
    reading: Mutex<(System, Option<(Instant, u64)>)>,
    release: fn(),
    released_at: Mutex<Option<Instant>>,
}

impl Memory {
    pub fn new(limit: Option<u64>, release: fn()) -> Self {
        Self {
            limit,
            reading: Mutex::new((System::new(), None)),
            release,
            released_at: Mutex::default(),
        }
    }

    pub fn resident(&self) -> u64 {
        let (system, last) = &mut *self.reading.lock();
        if let Some((_, bytes)) = last.filter(|(at, _)| at.elapsed() < READING_LIFE) {
            return bytes;
        }
        let (own, what) = (
            sysinfo::Pid::from_u32(std::process::id()),
            ProcessRefreshKind::nothing().with_memory().without_tasks(),
        );
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, what);
        last.insert((Instant::now(), system.process(own).map_or(0, sysinfo::Process::memory))).1
    }

    /// Whether memory is near the limit, even once the allocator has given back what is free.
    pub fn is_tight(&self) -> bool {
        let Some(limit) = self.limit else { return false };
        let is_near = || self.resident() as f64 > limit as f64 * NEAR;
        if !is_near() {
            return false;
        }
        let mut released_at = self.released_at.lock();
        if released_at.is_none_or(|at| at.elapsed() > READING_LIFE) {
            (self.release)();
            *released_at = Some(Instant::now());
            self.reading.lock().1 = None;
        }
        is_near()
    }

    /// The error for work that is refused while memory is tight. It names the largest states.
    pub fn refusal(&self, sizes: &Sizes, catalog: &Catalog) -> Error {
        const NAMED: usize = 3;
        let mut sizes = Vec::from_iter(sizes.iter().filter(|(id, _)| catalog.is_named(**id)));
        sizes.sort_by_key(|(_, size)| std::cmp::Reverse(size.bytes));
        let mut message =
            format!("memory is near its limit of {}", ByteSize(self.limit.unwrap_or(0)));
        for (place, (id, size)) in sizes.into_iter().take(NAMED).enumerate() {
            message += if place == 0 { "; the largest states are " } else { ", " };
            message +=
                &format!("{} ({})", catalog.entries[id].title(), ByteSize(size.bytes as u64));
        }
        Code::OutOfMemory
            .error(message)
            .with_hint("drop or delete what is not needed, ask for less, or raise --memory-limit")
    }
}
