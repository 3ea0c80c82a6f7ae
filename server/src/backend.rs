//! A PostgreSQL connection as other threads see it: they cancel its statement, end it, and notice
//! that its client has gone.
//!
//! The connection's own thread does not read its socket while it runs a statement. It only notes
//! which message it is on, and a task that looks at all connections asks the kernel about those
//! that are on the same message twice running. So a short statement costs no system call.

use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use viewmill_engine::Interrupt;

use crate::clients::client_has_gone;

/// How often [`Backend::look`] is to be called. It takes two looks to find a client gone.
pub(crate) const LOOK_INTERVAL: Duration = Duration::from_millis(75);
/// How many looks, or about five seconds, a terminated connection has to say why it ends.
const FAREWELL_LOOKS: u32 = 66;
const IDLE: u64 = 0;

/// The event of a socket whose other end has closed it, even if input is still waiting.
#[cfg(target_os = "linux")]
const CLOSED: libc::c_short = libc::POLLRDHUP;
#[cfg(not(target_os = "linux"))]
const CLOSED: libc::c_short = libc::POLLHUP;

pub(crate) struct Backend {
    pub pid: i32,
    /// What a request to cancel its statement must have, beside the pid.
    pub secret: i32,
    socket: TcpStream,
    /// The number of the message that it is working on, counted from 1, or else `IDLE`.
    message: AtomicU64,
    message_at_last_look: AtomicU64,
    is_terminated: AtomicBool,
    looks_since_terminated: AtomicU32,
}

impl Backend {
    pub fn new(pid: i32, socket: TcpStream) -> Self {
        Self {
            pid,
            secret: rand::random(),
            socket,
            message: AtomicU64::new(IDLE),
            message_at_last_look: AtomicU64::new(IDLE),
            is_terminated: AtomicBool::new(false),
            looks_since_terminated: AtomicU32::new(0),
        }
    }

    pub fn note_busy(&self, message: u64) {
        self.message.store(message, Ordering::Relaxed);
    }

    pub fn note_idle(&self) {
        self.message.store(IDLE, Ordering::Relaxed);
    }

    /// Wakes its thread if that waits for input. The thread can still send a last error.
    pub fn terminate(&self) {
        self.is_terminated.store(true, Ordering::SeqCst);
        let _ = self.socket.shutdown(Shutdown::Read);
    }

    /// Ends the statement and the connection of a client that has gone. Also frees the thread of a
    /// terminated connection, if it is stuck writing to a client that does not read.
    pub fn look(&self, interrupt: &Interrupt) {
        let message = self.message.load(Ordering::Relaxed);
        let earlier = self.message_at_last_look.swap(message, Ordering::Relaxed);
        let is_closed = message != IDLE && message == earlier && self.is_closed();
        // This is asked second, since `terminate` also makes the socket look closed.
        if self.is_terminated.load(Ordering::SeqCst) {
            if self.looks_since_terminated.fetch_add(1, Ordering::Relaxed) == FAREWELL_LOOKS {
                let _ = self.socket.shutdown(Shutdown::Both);
            }
        } else if is_closed {
            // The error can then not be sent, which keeps pipelined statements from being run.
            let _ = self.socket.shutdown(Shutdown::Both);
            interrupt.set(Some(client_has_gone()));
        }
    }

    /// It reads nothing and changes no mode, so it is safe beside the connection's thread and TLS.
    fn is_closed(&self) -> bool {
        let mut entry = libc::pollfd { fd: self.socket.as_raw_fd(), events: CLOSED, revents: 0 };
        // SAFETY: `entry` is one valid `pollfd`, and `self` keeps its descriptor open.
        let ready = unsafe { libc::poll(&mut entry, 1, 0) };
        ready > 0
    }
}
