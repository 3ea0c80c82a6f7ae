//! A link that names its process when that is lost. Timely would panic, and poison its queues to
//! every other process, so it is never told.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use timely::communication::allocator::zero_copy::stream::Stream;
use viewmill_change::Code;

use super::Cluster;
use super::link::{Link, cause};

#[derive(Clone)]
pub(super) struct Watched {
    pub link: Arc<Link>,
    pub cluster: Arc<Cluster>,
    pub process: usize,
    pub is_closing: Arc<AtomicBool>,
}

impl Watched {
    /// Passes on the outcome of a read or a write, unless it shows that the process is lost.
    fn watch(&self, outcome: io::Result<usize>) -> io::Result<usize> {
        let is_closing = self.is_closing.load(Ordering::SeqCst);
        let error = match outcome {
            Ok(0) if !is_closing => io::Error::from(ErrorKind::UnexpectedEof),
            Ok(bytes) => return Ok(bytes),
            Err(error) => error,
        };
        let name = self.cluster.name(self.process);
        let message = format!("the cluster has lost {name}: {}", cause(&error));
        if is_closing {
            if error.kind() == ErrorKind::TimedOut {
                tracing::warn!("{message}");
                // This frees a thread that is still writing to it.
                let _ = self.link.shutdown(Shutdown::Both);
            }
            return Err(error);
        }
        let hint = "start every process again; with a data folder they resume where they were";
        (self.cluster.on_loss)(Code::Unreachable.error(message).with_hint(hint));
        loop {
            std::thread::park();
        }
    }
}

impl Read for Watched {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let outcome = (&*self.link).read(bytes);
        self.watch(outcome)
    }
}

impl Write for Watched {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let outcome = (&*self.link).write(bytes);
        self.watch(outcome)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Watched {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(self.clone())
    }

    /// A link always blocks, which is all that timely asks for.
    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        if nonblocking { Err(ErrorKind::Unsupported.into()) } else { Ok(()) }
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.link.shutdown(how)
    }
}
