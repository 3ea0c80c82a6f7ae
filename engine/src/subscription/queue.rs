//! What waits for a subscriber, or for the thread that keeps a query. The engine never waits for
//! either: one that falls too far behind is dropped, and told why.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};
use viewmill_change::{ChangeBatch, Code, Result};
use viewmill_spill::Memory;

/// How much may wait in one queue, with `EPOCH_BYTES` for each entry.
const MAX_WAITING_BYTES: usize = 256 << 20;
const EPOCH_BYTES: usize = 2048;
/// Less may wait under a small memory limit: one part in so many of it, and in more while it is near.
const WAITING_PART: u64 = 8;
const TIGHT_WAITING_PART: u64 = 128;

/// About the memory that one epoch's `changes` take while they are kept.
pub(crate) fn epoch_bytes<'a>(changes: impl IntoIterator<Item = &'a ChangeBatch>) -> usize {
    EPOCH_BYTES + changes.into_iter().map(ChangeBatch::bytes).sum::<usize>()
}

/// The most that one entry counts for, and so the most of past epochs that a queue can take at once.
pub(super) fn largest_entry(memory: &Memory) -> usize {
    most_waiting(memory, WAITING_PART) / 2
}

fn most_waiting(memory: &Memory, part: u64) -> usize {
    memory.limit().map_or(MAX_WAITING_BYTES, |limit| MAX_WAITING_BYTES.min((limit / part) as usize))
}

pub(crate) struct Queue<T> {
    state: Mutex<State<T>>,
    arrival: Condvar,
    /// It is called whenever there is something new to take.
    pub waker: OnceLock<Box<dyn Fn() + Send + Sync>>,
    memory: Memory,
}

struct State<T> {
    items: VecDeque<(T, usize)>,
    bytes: usize,
    /// What follows the items, once nothing more can be added.
    end: Option<Result<()>>,
    is_aborted: bool,
}

impl<T> Queue<T> {
    pub fn new(memory: &Memory) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                items: VecDeque::new(),
                bytes: 0,
                end: None,
                is_aborted: false,
            }),
            arrival: Condvar::new(),
            waker: OnceLock::new(),
            memory: memory.clone(),
        })
    }

    /// Says whether the queue is still open.
    pub fn push(&self, item: T, bytes: usize) -> bool {
        let most = most_waiting(&self.memory, WAITING_PART);
        // One epoch may be of any size, as the first holds the whole relation.
        let bytes = bytes.min(largest_entry(&self.memory));
        let mut state = self.state.lock();
        if state.end.is_some() {
            return false;
        } else if state.bytes > most {
            drop(state);
            self.drop_for_lag(format!("the subscriber fell more than {} MiB behind", most >> 20));
            return false;
        }
        state.bytes += bytes;
        state.items.push_back((item, bytes));
        drop(state);
        self.wake();
        true
    }

    /// None means that the `deadline` has passed, or that the queue has ended with no error.
    pub fn pop(&self, deadline: Option<Instant>) -> Result<Option<T>> {
        let mut state = self.state.lock();
        loop {
            if let Some((item, bytes)) = state.items.pop_front() {
                state.bytes -= bytes;
                return Ok(Some(item));
            } else if let Some(end) = &state.end {
                return end.clone().map(|()| None);
            }
            match deadline {
                Some(deadline) if Instant::now() >= deadline => return Ok(None),
                Some(deadline) => _ = self.arrival.wait_until(&mut state, deadline),
                None => self.arrival.wait(&mut state),
            }
        }
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().end.is_none()
    }

    /// Whether it has ended, and all that it had has been taken.
    pub fn is_over(&self) -> bool {
        let state = self.state.lock();
        state.end.is_some() && state.items.is_empty()
    }

    /// How it has ended, if it has.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.state.lock().end.clone()
    }

    /// Fails if what has been taken from it is no longer wanted.
    pub fn check_not_aborted(&self) -> Result<()> {
        let state = self.state.lock();
        match &state.end {
            _ if !state.is_aborted => Ok(()),
            Some(Err(reason)) => Err(reason.clone()),
            _ => Err(Code::Cancelled.error("the subscription has ended")),
        }
    }

    /// Ends the queue after what it has.
    pub fn end(&self, outcome: Result<()>) {
        self.state.lock().end.get_or_insert(outcome);
        self.wake();
    }

    /// Ends the queue, and lets go of what it has.
    pub fn abort(&self, outcome: Result<()>) {
        let mut state = self.state.lock();
        let items = std::mem::take(&mut state.items);
        state.bytes = 0;
        state.is_aborted = true;
        state.end.get_or_insert(outcome);
        drop((state, items));
        self.wake();
    }

    /// It is called while memory is near its limit.
    pub fn end_if_lagging(&self) {
        let state = self.state.lock();
        if state.items.len() > 1 && state.bytes > most_waiting(&self.memory, TIGHT_WAITING_PART) {
            drop(state);
            self.drop_for_lag("the subscriber was behind while memory was near its limit".into());
        }
    }

    fn drop_for_lag(&self, message: String) {
        self.abort(Err(Code::Limit.error(message).with_hint("subscribe again")));
    }

    fn wake(&self) {
        self.arrival.notify_one();
        if let Some(waker) = self.waker.get() {
            waker();
        }
    }
}
