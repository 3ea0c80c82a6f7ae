//! Joins each pair of processes by a socket, in whatever order they start. A process calls those
//! before it and is called by those after. Both ends first send a line that says what they are.
//!
//! Timely's own meeting compares nothing, and prints to standard output.

use std::fmt::{self, Display};
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, StringArray};
use viewmill_change::{Code, Error, Result, hash_rows};

use super::Cluster;

const MIN_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(100);
const CALL_TIME: Duration = Duration::from_secs(1);
const MAX_GREETING_BYTES: usize = 200;
/// Beyond this many callers that have not said who they are, the oldest is dropped.
const MAX_STRANGERS: usize = 512;

struct Greeting {
    version: String,
    index: usize,
    processes: usize,
    workers: usize,
    /// Processes that hash a key differently would each keep a part of its group.
    hash: u64,
}

impl Display for Greeting {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { version, index, processes, workers, hash } = self;
        writeln!(out, "viewmill {version} {index} {processes} {workers} {hash}")
    }
}

impl Greeting {
    fn parse(line: &str) -> Option<Self> {
        let mut words = line.strip_prefix("viewmill ")?.split_whitespace();
        Some(Self {
            version: words.next()?.escape_default().to_string(),
            index: words.next()?.parse().ok()?,
            processes: words.next()?.parse().ok()?,
            workers: words.next()?.parse().ok()?,
            hash: words.next()?.parse().ok()?,
        })
    }

    /// How `other` differs from this one, if they cannot work together.
    fn difference(&self, other: &Self) -> Option<String> {
        Some(if other.version != self.version {
            format!("runs version {}, and this one {}", other.version, self.version)
        } else if other.hash != self.hash {
            format!("runs another build of version {}", self.version)
        } else if other.processes != self.processes {
            format!("has {} addresses in --peers, and this one {}", other.processes, self.processes)
        } else if other.workers != self.workers {
            format!("has --workers {}, and this one {}", other.workers, self.workers)
        } else {
            return None;
        })
    }
}

enum Heard {
    Nothing,
    Greeting(Greeting),
    Nonsense,
    HungUp,
}

/// Takes a greeting if a whole one has come, and none of what follows it.
fn listen(mut socket: &TcpStream) -> Heard {
    let mut bytes = [0; MAX_GREETING_BYTES];
    let count = match socket.peek(&mut bytes) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Heard::Nothing,
        Ok(0) | Err(_) => return Heard::HungUp,
        Ok(count) => count,
    };
    match bytes[..count].iter().position(|&byte| byte == b'\n') {
        Some(end) if socket.read_exact(&mut bytes[..=end]).is_ok() => {
            let greeting = Greeting::parse(&String::from_utf8_lossy(&bytes[..end]));
            greeting.map_or(Heard::Nonsense, Heard::Greeting)
        }
        None if count < MAX_GREETING_BYTES => Heard::Nothing,
        _ => Heard::Nonsense,
    }
}

fn has_hung_up(socket: &TcpStream) -> bool {
    socket.peek(&mut [0]).map_or_else(|error| error.kind() != ErrorKind::WouldBlock, |n| n == 0)
}

/// A name may not resolve until its machine has started.
fn call(address: &str) -> Option<TcpStream> {
    let mut places = address.to_socket_addrs().ok()?;
    let socket = places.find_map(|place| TcpStream::connect_timeout(&place, CALL_TIME).ok())?;
    // A call to an unused local port can be given that very port, and reach itself.
    (socket.local_addr().ok()? != socket.peer_addr().ok()?).then_some(socket)
}

/// A socket to each process but this one.
pub(super) fn meet(cluster: &Cluster, workers: usize) -> Result<Vec<Option<TcpStream>>> {
    let (Cluster { peers, index, .. }, version) = (cluster, env!("CARGO_PKG_VERSION").into());
    let sample: ArrayRef = Arc::new(StringArray::from(vec!["a key that is longer than a word"]));
    let hash = hash_rows(&[sample], 1)?[0];
    let own = Greeting { version, index: *index, processes: peers.len(), workers, hash };
    let listener = TcpListener::bind(&peers[*index])
        .map_err(|error| Error::from(error).at(format_args!("listening on {}", peers[*index])))?;
    listener.set_nonblocking(true)?;
    let greet = |mut socket: TcpStream| {
        socket.write_all(own.to_string().as_bytes()).and(socket.set_nonblocking(true)).ok()?;
        Some(socket)
    };
    let mut met = Vec::from_iter(peers.iter().map(|_| None::<TcpStream>));
    // Each with the process that was called, unless the other end did the calling.
    let mut greeted: Vec<(TcpStream, Option<usize>)> = Vec::new();
    let (mut pause, mut said) = (MIN_PAUSE, String::new());
    loop {
        met.iter_mut().for_each(|socket| drop(socket.take_if(|socket| has_hung_up(socket))));
        for process in (0..*index).filter(|&process| met[process].is_none()) {
            if greeted.iter().all(|(_, called)| *called != Some(process)) {
                greeted.extend(call(&peers[process]).and_then(greet).map(|s| (s, Some(process))));
            }
        }
        let callers = listener.incoming().map_while(Result::ok).take(MAX_STRANGERS);
        greeted.extend(callers.filter_map(greet).map(|socket| (socket, None)));
        for (socket, called) in std::mem::take(&mut greeted) {
            match (listen(&socket), called) {
                (Heard::Nothing, _) => greeted.push((socket, called)),
                (Heard::Greeting(other), _) => {
                    admit(cluster, &own, &other, called)?;
                    met[other.index] = Some(socket);
                }
                (Heard::Nonsense, Some(process)) => {
                    let message = format!("{} is not a Viewmill peer", peers[process]);
                    let hint = "--peers takes ports of their own, not those of --pg or --http";
                    return Err(Code::BadOption.error(message).with_hint(hint));
                }
                _ => {}
            }
        }
        greeted.drain(..greeted.len().saturating_sub(MAX_STRANGERS));
        let missing =
            (0..peers.len()).filter(|process| process != index && met[*process].is_none());
        let missing = Vec::from_iter(missing.map(|process| cluster.name(process))).join(", ");
        if missing.is_empty() {
            return Ok(met);
        }
        // Those that are already running answer sooner than this.
        if pause == MAX_PAUSE && missing != said {
            (cluster.on_wait)(&missing);
            said = missing;
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(MAX_PAUSE);
    }
}

fn admit(cluster: &Cluster, own: &Greeting, other: &Greeting, called: Option<usize>) -> Result<()> {
    let is_expected = match called {
        Some(process) => other.index == process,
        None => (own.index + 1..own.processes).contains(&other.index),
    };
    let misplaced = || format!("says that it is process {}, so its --peers differ", other.index);
    let Some(difference) = own.difference(other).or((!is_expected).then(misplaced)) else {
        return Ok(());
    };
    let name = match called.unwrap_or(other.index) {
        process if process < own.processes => cluster.name(process),
        process => format!("process {process}"),
    };
    let hint = "every process needs the same build, --peers and --workers";
    Err(Code::BadOption.error(format!("{name} {difference}")).with_hint(hint))
}
