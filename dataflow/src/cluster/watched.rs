//! A socket that names its process when that is lost. Timely would panic, and poison its queues to
//! every other process, so it is never told.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use timely::communication::allocator::zero_copy::stream::Stream;
use viewmill_change::Code;

use super::Cluster;

/// A machine that has answered nothing for this long is lost.
const SILENCE_SECONDS: u32 = 8;

pub(super) struct Watched {
    socket: TcpStream,
    cluster: Cluster,
    process: usize,
    is_closing: Arc<AtomicBool>,
}

impl Watched {
    pub fn new(
        socket: TcpStream,
        cluster: &Cluster,
        process: usize,
        is_closing: Arc<AtomicBool>,
    ) -> io::Result<Self> {
        let second = Duration::from_secs(1);
        let probes = TcpKeepalive::new().with_time(second).with_interval(second);
        SockRef::from(&socket).set_tcp_keepalive(&probes.with_retries(SILENCE_SECONDS - 1))?;
        // No probe is sent while data waits to be acknowledged.
        #[cfg(target_os = "linux")]
        SockRef::from(&socket).set_tcp_user_timeout(Some(second * SILENCE_SECONDS))?;
        socket.set_nodelay(true)?;
        Ok(Self { socket, cluster: cluster.clone(), process, is_closing })
    }

    /// Does `transfer`, which moves at least one byte unless the other end has gone.
    fn watch(
        &self,
        mut transfer: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let cause = loop {
            match transfer(&self.socket) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome if self.is_closing.load(Ordering::SeqCst) => return outcome,
                Ok(0) => break "it closed its connection".into(),
                Ok(bytes) => return Ok(bytes),
                Err(error) => break error.kind().to_string(),
            }
        };
        let message = format!("the cluster has lost {}: {cause}", self.cluster.name(self.process));
        let hint = "start every process again; with --data-dir they resume where they were";
        (self.cluster.on_loss)(Code::Unreachable.error(message).with_hint(hint));
        loop {
            std::thread::park();
        }
    }
}

impl Read for Watched {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.watch(|mut socket| socket.read(bytes))
    }
}

impl Write for Watched {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() { Ok(0) } else { self.watch(|mut socket| socket.write(bytes)) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Watched {
    fn try_clone(&self) -> io::Result<Self> {
        let (cluster, is_closing) = (self.cluster.clone(), self.is_closing.clone());
        Ok(Self { socket: self.socket.try_clone()?, cluster, process: self.process, is_closing })
    }

    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.socket.set_nonblocking(nonblocking)
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.socket.shutdown(how)
    }
}
