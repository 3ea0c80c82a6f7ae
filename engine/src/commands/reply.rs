//! How the sender of a command waits for its outcome, and gives up on it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded};
use viewmill_change::{Code, Error, Result};

use crate::interrupt::{PATIENCE, Watch};

const WAITING: u8 = 0;
const BEGUN: u8 = 1;
const WITHDRAWN: u8 = 2;

/// Settles whether a command is carried out or withdrawn. It is never both, so a statement that
/// reports a timeout or a cancel has changed nothing.
#[derive(Clone, Default)]
pub(crate) struct Claim(Arc<AtomicU8>);

impl Claim {
    fn settle(&self, outcome: u8) -> bool {
        self.0.compare_exchange(WAITING, outcome, Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }

    pub fn is_waiting(&self) -> bool {
        self.0.load(Ordering::SeqCst) == WAITING
    }

    pub fn is_withdrawn(&self) -> bool {
        self.0.load(Ordering::SeqCst) == WITHDRAWN
    }
}

/// The coordinator's end.
pub(crate) struct Reply<T> {
    sender: Sender<Result<T>>,
    pub claim: Claim,
}

/// The sender's end.
pub(super) struct Awaited<T> {
    receiver: Receiver<Result<T>>,
    claim: Claim,
}

pub(super) fn pair<T>() -> (Reply<T>, Awaited<T>) {
    let (sender, receiver) = bounded(1);
    let claim = Claim::default();
    (Reply { sender, claim: claim.clone() }, Awaited { receiver, claim })
}

pub(crate) fn closed() -> Error {
    Code::Stopping.error("the engine has closed")
}

impl<T> Reply<T> {
    /// Says whether the command is still wanted. If so, it can no longer be withdrawn.
    pub fn begin(&self) -> bool {
        self.claim.settle(BEGUN)
    }

    pub fn send(self, outcome: Result<T>) {
        let _ = self.sender.send(outcome);
    }

    /// Answers a command that changes something, unless it has been withdrawn.
    pub fn change(self, work: impl FnOnce() -> Result<T>) {
        if self.begin() {
            self.send(work());
        }
    }

    /// Answers a command that only looks, whose sender may leave at any time.
    pub fn look(self, work: impl FnOnce() -> Result<T>) {
        if !self.claim.is_withdrawn() {
            self.send(work());
        }
    }
}

impl<T> Awaited<T> {
    pub fn wait(self, watch: Watch) -> Result<T> {
        loop {
            match self.receiver.recv_timeout(PATIENCE) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Disconnected) => return Err(closed()),
                Err(RecvTimeoutError::Timeout) => {
                    if let Err(error) = watch()
                        && self.claim.settle(WITHDRAWN)
                    {
                        return Err(error);
                    }
                }
            }
        }
    }
}
