//! The clients that are being served, so that one's statement can be cancelled and all can be stopped.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use viewmill_change::{Code, Error, Result};
use viewmill_engine::Interrupt;

use crate::backend::{Backend, LOOK_INTERVAL};

/// How long clients get to hear that the server is stopping.
const STOP_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(crate) struct Clients(Arc<Registry>);

struct Entry {
    interrupt: Interrupt,
    /// An HTTP request has none.
    backend: Option<Arc<Backend>>,
}

#[derive(Default)]
struct Registry {
    entries: Mutex<HashMap<u64, Entry>>,
    next_id: AtomicU64,
    is_stopping: AtomicBool,
}

/// A client's place among the others, until it is dropped.
pub(crate) struct Ticket {
    id: u64,
    clients: Clients,
}

pub(crate) fn stopping() -> Error {
    Code::Stopping.error("the server is stopping")
}

pub(crate) fn client_has_gone() -> Error {
    Code::Cancelled.error("the client has gone")
}

impl Clients {
    pub fn enter(&self, interrupt: &Interrupt, backend: Option<Arc<Backend>>) -> Result<Ticket> {
        let id = self.0.next_id.fetch_add(1, Ordering::Relaxed);
        let mut entries = self.0.entries.lock();
        self.check()?;
        entries.insert(id, Entry { interrupt: interrupt.clone(), backend });
        Ok(Ticket { id, clients: self.clone() })
    }

    pub fn check(&self) -> Result<()> {
        if self.0.is_stopping.load(Ordering::SeqCst) { Err(stopping()) } else { Ok(()) }
    }

    pub fn count(&self) -> usize {
        self.0.entries.lock().len()
    }

    pub fn cancel(&self, pid: i32, secret: i32) {
        for Entry { interrupt, backend } in self.0.entries.lock().values() {
            if backend.as_ref().is_some_and(|own| own.pid == pid && own.secret == secret) {
                interrupt.set(Some(
                    Code::Cancelled.error("the statement was cancelled at the client's request"),
                ));
            }
        }
    }

    /// Cancels the statements of PostgreSQL clients that have gone. It never returns.
    pub async fn watch(&self) {
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            self.look_at_backends();
        }
    }

    fn look_at_backends(&self) {
        for Entry { interrupt, backend } in self.0.entries.lock().values() {
            if let Some(backend) = backend {
                backend.look(interrupt);
            }
        }
    }

    pub async fn stop(&self) {
        self.0.is_stopping.store(true, Ordering::SeqCst);
        let started = Instant::now();
        while self.count() > 0 && started.elapsed() < STOP_TIME {
            for Entry { interrupt, backend } in self.0.entries.lock().values() {
                interrupt.set(Some(stopping()));
                if let Some(backend) = backend {
                    backend.terminate();
                }
            }
            tokio::time::sleep(STOP_TIME / 250).await;
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.clients.0.entries.lock().remove(&self.id);
    }
}
