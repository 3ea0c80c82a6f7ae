//! Joins each pair of processes by a link, in whatever order they start. A process calls those
//! before it and is called by those after.
//!
//! Each handshake has a thread of its own, so a stranger who stalls holds up no one. A connection
//! takes a process's place only once it has proved the secret.
//!
//! Timely's own meeting compares nothing, and prints to standard output.

use std::collections::HashSet;
use std::net::{IpAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use viewmill_change::{Code, Error, Result};

use super::Cluster;
use super::greeting::Greeting;
use super::handshake::{Proved, Refusal, Role, shake_hands};
use super::link::{Link, Socket};

const MIN_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(100);
const CALL_TIME: Duration = Duration::from_secs(1);
/// How long a process waits to call again after a handshake that failed.
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Beyond this many callers that have proved nothing yet, the oldest is dropped.
const MAX_CALLERS: usize = 512;
/// How many warnings are remembered, so that each is logged once and not at every attempt.
const MAX_WARNINGS: usize = 1000;

type Handshake = Result<Proved, Refusal>;

/// How far this process has got with another.
enum Place {
    /// If this process does the calling, it may do so from this time on.
    Empty(Instant),
    /// The thread gives None if nothing listens at the address.
    Calling(JoinHandle<Option<Handshake>>),
    Met(Arc<Link>),
}

/// A connection that came in, and whose handshake is under way.
struct Caller {
    address: IpAddr,
    socket: Socket,
    thread: JoinHandle<Handshake>,
}

struct Meeting {
    cluster: Arc<Cluster>,
    workers: usize,
    /// One for each process. This process's own stays empty.
    places: Vec<Place>,
    /// The oldest is first.
    callers: Vec<Caller>,
    warnings: HashSet<String>,
}

/// A link to each process but this one.
pub(super) fn meet(cluster: &Cluster, workers: usize) -> Result<Vec<Option<Arc<Link>>>> {
    let address = &cluster.peers[cluster.index];
    let listener = TcpListener::bind(address)
        .map_err(|error| Error::from(error).at(format_args!("listening on {address}")))?;
    listener.set_nonblocking(true)?;
    let mut meeting = Meeting {
        cluster: Arc::new(cluster.clone()),
        workers,
        places: cluster.peers.iter().map(|_| Place::Empty(Instant::now())).collect(),
        callers: Vec::new(),
        warnings: HashSet::new(),
    };
    let mut pause = MIN_PAUSE;
    let mut said = String::new();
    loop {
        meeting.forget_the_departed();
        meeting.hear_callers()?;
        for process in 0..cluster.index {
            meeting.call(process)?;
        }
        let missing = meeting.missing();
        if missing.is_empty() {
            return Ok(meeting.finish());
        }
        meeting.take_calls(&listener)?;
        // Those that are already running answer sooner than this.
        if pause == MAX_PAUSE && missing != said {
            (cluster.on_wait)(&missing);
            said = missing;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(MAX_PAUSE);
    }
}

impl Meeting {
    fn forget_the_departed(&mut self) {
        for place in &mut self.places {
            if matches!(place, Place::Met(link) if link.is_broken()) {
                *place = Place::Empty(Instant::now());
            }
        }
    }

    /// Starts a handshake on each connection that has come in.
    fn take_calls(&mut self, listener: &TcpListener) -> Result<()> {
        for _ in 0..MAX_CALLERS / 2 {
            let Ok((stream, address)) = listener.accept() else { break };
            let Ok(socket) = Socket::new(stream) else { continue };
            if self.callers.len() >= MAX_CALLERS {
                self.callers.remove(0).socket.hang_up();
            }
            let cluster = self.cluster.clone();
            let own = Greeting::own(&cluster, self.workers)?;
            let shared = socket.clone();
            if let Some(thread) = spawn(move || shake_hands(&cluster, &own, shared, Role::Called)) {
                self.callers.push(Caller { address: address.ip(), socket, thread });
            }
        }
        Ok(())
    }

    /// Admits or turns away each caller whose handshake has ended.
    fn hear_callers(&mut self) -> Result<()> {
        let ended = self.callers.extract_if(.., |caller| caller.thread.is_finished());
        let ended: Vec<Caller> = ended.collect();
        for Caller { address, thread, .. } in ended {
            let reason = match thread.join() {
                Ok(Ok(proved)) => {
                    self.admit(proved, None)?;
                    continue;
                }
                Ok(Err(Refusal::Because(reason))) => reason,
                Ok(Err(Refusal::NotAPeer)) | Err(_) => "it is not a Viewmill peer".into(),
            };
            self.warn(format!("turned away a caller from {address}: {reason}"));
        }
        Ok(())
    }

    /// Takes the outcome of a call to `process` that has ended, and calls again if that is due.
    fn call(&mut self, process: usize) -> Result<()> {
        match std::mem::replace(&mut self.places[process], Place::Empty(Instant::now())) {
            Place::Calling(thread) if thread.is_finished() => {
                if let Ok(Some(handshake)) = thread.join() {
                    self.hear_called(process, handshake)?;
                }
            }
            unchanged => self.places[process] = unchanged,
        }
        if matches!(self.places[process], Place::Empty(due) if due <= Instant::now()) {
            let cluster = self.cluster.clone();
            let own = Greeting::own(&cluster, self.workers)?;
            let call = move || {
                let socket = dial(&cluster.peers[process])?;
                Some(shake_hands(&cluster, &own, socket, Role::Caller))
            };
            if let Some(thread) = spawn(call) {
                self.places[process] = Place::Calling(thread);
            }
        }
        Ok(())
    }

    fn hear_called(&mut self, process: usize, handshake: Handshake) -> Result<()> {
        match handshake {
            Ok(proved) => self.admit(proved, Some(process)),
            Err(Refusal::Because(reason)) => {
                self.warn(format!("could not meet {}: {reason}", self.cluster.name(process)));
                self.places[process] = Place::Empty(Instant::now() + RETRY_PAUSE);
                Ok(())
            }
            Err(Refusal::NotAPeer) => {
                let message = format!("{} is not a Viewmill peer", self.cluster.peers[process]);
                let hint = "--peers takes ports of their own, not those of --pg or --http";
                Err(Code::BadOption.error(message).with_hint(hint))
            }
        }
    }

    /// Gives a process its place. `called` is the one whose address this process dialled, if it did.
    fn admit(&mut self, proved: Proved, called: Option<usize>) -> Result<()> {
        // One that has gone in the meantime will call again.
        let Ok((other, link)) = proved.confirm() else { return Ok(()) };
        self.check_fit(&other, called)?;
        let link = Arc::new(link);
        link.start_heartbeats()?;
        self.places[other.index] = Place::Met(link);
        Ok(())
    }

    fn check_fit(&self, other: &Greeting, called: Option<usize>) -> Result<()> {
        let processes = self.places.len();
        let is_expected = match called {
            Some(process) => other.index == process,
            None => (self.cluster.index + 1..processes).contains(&other.index),
        };
        let difference = match Greeting::own(&self.cluster, self.workers)?.difference(other) {
            Some(difference) => difference,
            None if is_expected => return Ok(()),
            None => format!("says that it is process {}, so its --peers differ", other.index),
        };
        let name = match called.unwrap_or(other.index) {
            process if process < processes => self.cluster.name(process),
            process => format!("process {process}"),
        };
        let hint = "every process needs the same build, --peers and --workers";
        Err(Code::BadOption.error(format!("{name} {difference}")).with_hint(hint))
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.contains(&warning) {
            return;
        }
        tracing::warn!("{warning}");
        if self.warnings.len() >= MAX_WARNINGS {
            self.warnings.clear();
        }
        self.warnings.insert(warning);
    }

    /// The names of the processes that have not been met.
    fn missing(&self) -> String {
        let mut names = Vec::new();
        for (process, place) in self.places.iter().enumerate() {
            if process != self.cluster.index && !matches!(place, Place::Met(_)) {
                names.push(self.cluster.name(process));
            }
        }
        names.join(", ")
    }

    fn finish(self) -> Vec<Option<Arc<Link>>> {
        for caller in self.callers {
            caller.socket.hang_up();
        }
        let link = |place: Place| match place {
            Place::Met(link) => Some(link),
            Place::Empty(_) | Place::Calling(_) => None,
        };
        self.places.into_iter().map(link).collect()
    }
}

/// If there is no thread to be had, the connection is dropped and made again later.
fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<JoinHandle<T>> {
    std::thread::Builder::new().name("handshake".into()).spawn(work).ok()
}

/// A name may not resolve until its machine has started.
fn dial(address: &str) -> Option<Socket> {
    let mut places = address.to_socket_addrs().ok()?;
    let stream = places.find_map(|place| TcpStream::connect_timeout(&place, CALL_TIME).ok())?;
    // A call to an unused local port can be given that very port, and reach itself.
    if stream.local_addr().ok()? == stream.peer_addr().ok()? {
        return None;
    }
    Socket::new(stream).ok()
}
