//! The clients that are being served, so that one's statement can be cancelled and all can be stopped.

use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use viewmill_change::{Code, Error, Result};
use viewmill_engine::Interrupt;

/// How long clients get to hear that the server is stopping.
const STOP_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub(crate) struct Clients(Arc<Registry>);

/// The key that cancels its statement, the means to, and its socket.
type Client = (i32, Interrupt, Option<TcpStream>);

#[derive(Default)]
struct Registry {
    entries: Mutex<HashMap<i32, Client>>,
    last_id: AtomicI32,
    is_stopping: AtomicBool,
}

/// A client's place among the others, until it is dropped.
pub(crate) struct Ticket {
    pub id: i32,
    pub secret: i32,
    clients: Clients,
}

pub(crate) fn stopping() -> Error {
    Code::Stopping.error("the server is stopping")
}

impl Clients {
    /// A `socket` is closed for reading at the stop, which wakes its thread.
    pub fn enter(&self, interrupt: &Interrupt, socket: Option<TcpStream>) -> Result<Ticket> {
        let (id, secret) = (
            self.0.last_id.fetch_add(1, Ordering::Relaxed).wrapping_add(1) & i32::MAX,
            rand::random(),
        );
        let mut entries = self.0.entries.lock();
        self.check()?;
        entries.insert(id, (secret, interrupt.clone(), socket));
        Ok(Ticket { id, secret, clients: self.clone() })
    }

    pub fn check(&self) -> Result<()> {
        if self.0.is_stopping.load(Ordering::SeqCst) { Err(stopping()) } else { Ok(()) }
    }

    pub fn count(&self) -> usize {
        self.0.entries.lock().len()
    }

    pub fn cancel(&self, id: i32, secret: i32) {
        if let Some((_, interrupt, _)) =
            self.0.entries.lock().get(&id).filter(|(own, ..)| *own == secret)
        {
            interrupt.set(Some(
                Code::Cancelled.error("the statement was cancelled at the client's request"),
            ));
        }
    }

    pub async fn stop(&self) {
        self.0.is_stopping.store(true, Ordering::SeqCst);
        let started = Instant::now();
        while self.count() > 0 && started.elapsed() < STOP_TIME {
            for (_, interrupt, socket) in self.0.entries.lock().values() {
                interrupt.set(Some(stopping()));
                let _ = socket.as_ref().map(|socket| socket.shutdown(Shutdown::Read));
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
