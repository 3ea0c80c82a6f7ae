//! The memory limit. It is held against what the process really has resident, so nothing is missed,
//! and the states are measured only to say which are the largest.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::Mutex;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use viewmill_change::{Code, RelationId, Result};
use viewmill_plan::StateSize;

use crate::engine::Shared;
use crate::epochs::State;

/// The share of the limit at which growth is refused. The rest is for the epoch in flight.
const NEAR: f64 = 0.9;
const READING_LIFE: Duration = Duration::from_millis(10);
/// The wait between two measurements of the states, as a multiple of the time that one takes.
const MEASURE_SPACING: u32 = 50;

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
}

impl Memory {
    pub fn new(limit: Option<u64>) -> Self {
        Self { limit, reading: Mutex::new((System::new(), None)) }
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

    pub fn is_tight(&self) -> bool {
        self.limit.is_some_and(|limit| self.resident() as f64 > limit as f64 * NEAR)
    }
}

#[derive(Default)]
pub(crate) struct Sizes {
    pub by_relation: BTreeMap<RelationId, StateSize>,
    /// The epoch and the catalog's version that they are of, and when they may be measured again.
    taken: Option<((u64, u64), Instant)>,
}

impl State {
    /// Brings [`State::sizes`] up to date, unless that would take a noticeable share of the time.
    pub fn measure(&mut self) -> Result<()> {
        let now = (self.epoch, self.catalog.version);
        if self
            .sizes
            .taken
            .is_some_and(|(then, due)| then == now || then.1 == now.1 && Instant::now() < due)
        {
            return Ok(());
        }
        self.settle()?;
        let (started, mut by_relation) = (Instant::now(), BTreeMap::new());
        for (&id, entry) in &self.catalog.entries {
            if let Some((rows, bytes)) = entry
                .table()
                .map(|table| table.rows.size())
                .or(entry.lake().map(|table| table.kept.size()))
            {
                by_relation.insert(id, StateSize { rows, bytes });
            } else if entry.materialized().is_some() {
                let (rows, bytes) = self.gate(id).map(|gate| gate.size()).unwrap_or_default();
                by_relation.insert(
                    id,
                    self.dataflow
                        .measure(id)?
                        .into_iter()
                        .fold(StateSize { rows, bytes }, |a, b| a + b),
                );
            }
        }
        self.sizes = Sizes {
            by_relation,
            taken: Some((now, started + started.elapsed() * MEASURE_SPACING)),
        };
        Ok(())
    }

    /// Fails, naming the largest states, if memory is near its limit.
    pub fn check_memory(&mut self) -> Result<()> {
        const NAMED: usize = 3;
        let Some(limit) = self.memory.limit.filter(|_| self.memory.is_tight()) else {
            return Ok(());
        };
        self.measure()?;
        let mut sizes = Vec::from_iter(&self.sizes.by_relation);
        sizes.sort_by_key(|(_, size)| std::cmp::Reverse(size.bytes));
        let named = sizes.into_iter().take(NAMED).map(|(id, size)| {
            format!("{} ({})", self.catalog.entries[id].title(), ByteSize(size.bytes as u64))
        });
        let largest = named
            .reduce(|a, b| format!("{a}, {b}"))
            .map_or(String::new(), |list| format!("; the largest states are {list}"));
        let message = format!("memory is near its limit of {}{largest}", ByteSize(limit));
        Err(Code::OutOfMemory
            .error(message)
            .with_hint("drop or delete what is not needed, ask for less, or raise --memory-limit"))
    }
}

impl Shared {
    pub fn check_memory(&self) -> Result<()> {
        if self.memory.is_tight() { self.state.lock().check_memory() } else { Ok(()) }
    }
}
