//! The clients of a server, as `pg_stat_activity` lists them and its two functions reach them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use viewmill_catalog::access::UserId;
use viewmill_change::{Code, Result};
use viewmill_sql::Signal;

use crate::interrupt::Interrupt;

#[derive(Default)]
pub(crate) struct Backends {
    all: Mutex<BTreeMap<i32, Arc<Backend>>>,
    last_pid: AtomicI32,
}

pub(crate) struct Backend {
    pub pid: i32,
    pub user: UserId,
    pub started_micros: i64,
    interrupt: Interrupt,
    pub activity: Mutex<BackendActivity>,
    /// Wakes its thread from a wait on its socket.
    pub wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Clone, Default)]
pub(crate) struct BackendActivity {
    pub address: Option<SocketAddr>,
    pub application_name: String,
    pub phase: Phase,
    /// The statement that is running, or else the last. It may hold a password.
    pub statement: Arc<str>,
    pub statement_micros: Option<i64>,
    pub transaction_micros: Option<i64>,
    pub phase_micros: Option<i64>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Phase {
    #[default]
    Idle,
    Active,
    InTransaction,
    InFailedTransaction,
}

impl Phase {
    /// As PostgreSQL words it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Active => "active",
            Self::InTransaction => "idle in transaction",
            Self::InFailedTransaction => "idle in transaction (aborted)",
        }
    }
}

fn now_micros() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

impl Backend {
    pub fn note_running(&self, statement: &Arc<str>) {
        let now = Some(now_micros());
        let mut activity = self.activity.lock();
        activity.phase = Phase::Active;
        activity.statement = statement.clone();
        activity.statement_micros = now;
        activity.phase_micros = now;
        activity.transaction_micros = activity.transaction_micros.or(now);
    }

    pub fn note_idle(&self, phase: Phase, application_name: &str) {
        let mut activity = self.activity.lock();
        activity.phase = phase;
        activity.phase_micros = Some(now_micros());
        if phase == Phase::Idle {
            activity.transaction_micros = None;
        }
        if activity.application_name != application_name {
            activity.application_name = application_name.into();
        }
    }
}

impl Backends {
    pub fn enter(&self, interrupt: &Interrupt) -> Arc<Backend> {
        let mut all = self.all.lock();
        let next = || self.last_pid.fetch_add(1, Ordering::Relaxed).wrapping_add(1) & i32::MAX;
        let pid = std::iter::repeat_with(next).find(|pid| *pid > 0 && !all.contains_key(pid));
        let backend = Arc::new(Backend {
            pid: pid.expect("there are fewer clients than numbers"),
            user: interrupt.login.user,
            started_micros: now_micros(),
            interrupt: interrupt.clone(),
            activity: Mutex::default(),
            wake: OnceLock::new(),
        });
        all.insert(backend.pid, backend.clone());
        backend
    }

    pub fn leave(&self, pid: i32) {
        self.all.lock().remove(&pid);
    }

    pub fn list(&self) -> Vec<Arc<Backend>> {
        self.all.lock().values().cloned().collect()
    }

    /// Says whether there is such a client. Only admin may reach another user's.
    pub fn signal(&self, sender: UserId, pid: i32, signal: Signal) -> Result<bool> {
        let Some(backend) = self.all.lock().get(&pid).cloned() else { return Ok(false) };
        if !sender.is_admin() && sender != backend.user {
            return Err(Code::Forbidden
                .error("permission denied: only admin may signal another user's session"));
        }
        match signal {
            Signal::Cancel if backend.activity.lock().phase == Phase::Active => {
                backend.interrupt.set(Some(
                    Code::Cancelled.error("the statement was cancelled by pg_cancel_backend"),
                ));
            }
            Signal::Cancel => {}
            Signal::Terminate => {
                backend.interrupt.terminate(
                    Code::Terminated.error("the session was ended by pg_terminate_backend"),
                );
                if let Some(wake) = backend.wake.get() {
                    wake();
                }
            }
        }
        Ok(true)
    }
}
