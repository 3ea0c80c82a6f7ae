//! How much a producer sends before it waits for the brokers to acknowledge it.
//!
//! A broker that enforces a quota takes a request, and then ignores the connection for as long as
//! that was worth. Whatever has been sent must get through before the transaction times out, so the
//! window starts small, grows while answers are prompt, and shrinks when they are late.

use std::time::{Duration, Instant};

const MIN_WINDOW_BYTES: usize = 16 << 10;
const MAX_WINDOW_BYTES: usize = 8 << 20;
/// A quota lets a burst through, which would mislead a window that grew in proportion.
const CAREFUL_STEP_BYTES: usize = 4 << 10;
const PROMPT: Duration = Duration::from_secs(1);
/// How long it remembers that a transaction ran short of time.
const MEMORY: Duration = Duration::from_secs(600);

pub(super) struct Pace {
    window_bytes: usize,
    /// How long the producer itself keeps a message back.
    linger: Duration,
    short_of_time_at: Option<Instant>,
}

impl Pace {
    pub fn new(linger: Duration) -> Self {
        Self { window_bytes: MIN_WINDOW_BYTES, linger, short_of_time_at: None }
    }

    pub fn window_bytes(&self) -> usize {
        self.window_bytes
    }

    /// Takes note of how long the end of a full window took to be acknowledged.
    pub fn observe(&mut self, wait: Duration) {
        let next = if wait.saturating_sub(self.linger) > PROMPT {
            self.window_bytes / 4
        } else if self.is_short_of_time() {
            self.window_bytes + CAREFUL_STEP_BYTES
        } else {
            self.window_bytes + self.window_bytes / 4
        };
        self.window_bytes = next.clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES);
    }

    /// Whether a transaction has lately been unable to hold a whole epoch.
    pub fn is_short_of_time(&self) -> bool {
        self.short_of_time_at.is_some_and(|at| at.elapsed() < MEMORY)
    }

    pub fn note_shortage(&mut self) {
        self.short_of_time_at = Some(Instant::now());
    }

    /// Goes back to the smallest window.
    pub fn restart(&mut self) {
        self.window_bytes = MIN_WINDOW_BYTES;
    }
}
