//! A connection to another process, on which silence means that the process is lost.
//!
//! The kernel of a frozen process still acknowledges what it is sent, so only bytes from the
//! process itself show that it runs. Bytes therefore travel in frames, each after its length, and
//! a thread that does nothing else sends an empty frame every second: a heartbeat.
//!
//! Silence is counted in reads that have timed out, and not by a clock. A stretch in which this
//! process did not run thus counts as one second at most, however long it was.

use std::io::{self, BufRead, BufReader, ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::Connection;

const BEAT: Duration = Duration::from_secs(1);
/// A process that has sent nothing for this many beats is lost.
const MAX_SILENT_BEATS: u32 = 10;
/// A frame is encrypted under the lock that the reader needs too, so it must not take long.
const MAX_FRAME_BYTES: usize = 256 << 10;
const BUFFER_BYTES: usize = 64 << 10;

/// Says what a failure to read or write tells of the process at the other end.
pub(super) fn cause(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            "it closed its connection".into()
        }
        _ => error.to_string(),
    }
}

/// A blocking socket whose reads fail after a long silence. Its clones share one descriptor.
#[derive(Clone)]
pub(super) struct Socket(Arc<TcpStream>);

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nonblocking(false)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(BEAT))?;
        Ok(Self(Arc::new(stream)))
    }

    /// Closes it for all its clones, and wakes any thread that waits on it.
    pub fn hang_up(&self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }

    fn write_parts(&self, mut parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        while !parts.is_empty() {
            match (&*self.0).write_vectored(parts) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(count) => IoSlice::advance_slices(&mut parts, count),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Read for Socket {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut silent_beats = 0;
        while silent_beats < MAX_SILENT_BEATS {
            match (&*self.0).read(bytes) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => silent_beats += 1,
                outcome => return outcome,
            }
        }
        let seconds = (BEAT * MAX_SILENT_BEATS).as_secs();
        Err(io::Error::new(
            ErrorKind::TimedOut,
            format!("it has been silent for {seconds} seconds"),
        ))
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One thread may read it while others write.
pub(super) struct Link {
    socket: Socket,
    /// This lock is never held while the socket is waited for.
    tls: Option<Mutex<Connection>>,
    incoming: Mutex<Incoming>,
    /// The frame that is being sent, once it is encrypted. Its lock keeps frames whole and in order.
    outgoing: Mutex<Vec<u8>>,
}

struct Incoming {
    socket: BufReader<Socket>,
    /// How much of the present frame has yet to be read.
    frame_bytes: usize,
}

impl Link {
    /// With `tls`, its handshake must be over.
    pub fn new(socket: Socket, mut tls: Option<Connection>) -> Self {
        if let Some(tls) = &mut tls {
            tls.set_buffer_limit(None);
        }
        let buffered = BufReader::with_capacity(BUFFER_BYTES, socket.clone());
        Self {
            socket,
            tls: tls.map(Mutex::new),
            incoming: Mutex::new(Incoming { socket: buffered, frame_bytes: 0 }),
            outgoing: Mutex::default(),
        }
    }

    /// Sends heartbeats from now until the link is closed or dropped.
    pub fn start_heartbeats(self: &Arc<Self>) -> io::Result<()> {
        let link = Arc::downgrade(self);
        let beat = move || {
            while link.upgrade().is_some_and(|link| link.send_frame(&[]).is_ok()) {
                std::thread::sleep(BEAT);
            }
        };
        std::thread::Builder::new().name("heartbeat".into()).spawn(beat).map(drop)
    }

    /// Whether the other process has gone, found without reading. Its kernel answers a heartbeat
    /// that no process will read by resetting the connection.
    pub fn is_broken(&self) -> bool {
        self.socket.0.peer_addr().is_err()
    }

    pub fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.socket.0.shutdown(how)
    }

    fn send_frame(&self, bytes: &[u8]) -> io::Result<()> {
        let length = (bytes.len() as u32).to_le_bytes();
        let mut encrypted = self.outgoing.lock();
        let Some(tls) = &self.tls else {
            return self.socket.write_parts(&mut [IoSlice::new(&length), IoSlice::new(bytes)]);
        };
        encrypted.clear();
        let mut tls = tls.lock();
        tls.writer().write_all(&length)?;
        tls.writer().write_all(bytes)?;
        while tls.wants_write() {
            tls.write_tls(&mut *encrypted)?;
        }
        drop(tls);
        (&*self.socket.0).write_all(&encrypted)
    }
}

impl Read for &Link {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut incoming = self.incoming.lock();
        let Incoming { socket, frame_bytes } = &mut *incoming;
        let mut frames = Decrypted { socket, tls: self.tls.as_ref() };
        while *frame_bytes == 0 {
            let mut length = [0; 4];
            match frames.read_exact(&mut length) {
                Ok(()) => *frame_bytes = u32::from_le_bytes(length) as usize,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(0),
                Err(error) => return Err(error),
            }
        }
        let room = bytes.len().min(*frame_bytes);
        let count = frames.read(&mut bytes[..room])?;
        *frame_bytes -= count;
        Ok(count)
    }
}

impl Write for &Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min(MAX_FRAME_BYTES);
        self.send_frame(&bytes[..count])?;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A socket's bytes as they were before TLS, if it is in use.
struct Decrypted<'a> {
    socket: &'a mut BufReader<Socket>,
    tls: Option<&'a Mutex<Connection>>,
}

impl Read for Decrypted<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = self.tls else {
            return self.socket.read(bytes);
        };
        loop {
            let outcome = tls.lock().reader().read(bytes);
            match outcome {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            let mut encrypted = self.socket.fill_buf()?;
            if encrypted.is_empty() {
                return Ok(0);
            }
            let mut tls = tls.lock();
            let count = tls.read_tls(&mut encrypted)?;
            self.socket.consume(count);
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}
