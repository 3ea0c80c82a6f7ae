//! Workers in several processes. Once the processes have met, their links are timely's.

mod greeting;
mod handshake;
mod link;
mod meeting;
mod relay;
mod tls;
mod watched;

use std::any::Any;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};
use viewmill_change::{Code, Error, Result};
use viewmill_spill::{Limits, Memory};

pub(crate) use relay::Relay;
use watched::Watched;

use crate::worker;

/// The most processes in a cluster.
const MAX_PEERS: usize = 256;

/// One process's place in a cluster.
#[derive(Clone)]
pub struct Cluster {
    /// Each process's address, as `HOST:PORT`.
    pub peers: Vec<String>,
    /// Which of them this is. The first has the engine.
    pub index: usize,
    /// What each process must prove that it has. It is needed unless all peers are on loopback.
    pub secret: Option<Vec<u8>>,
    /// This process's certificate and key. If one process has them, all must, and they use TLS.
    pub tls: Option<Arc<rustls::ServerConfig>>,
    /// Is told whom this process is waiting for.
    pub on_wait: Arc<dyn Fn(&str) + Send + Sync>,
    /// Is told when the cluster cannot go on. No call that needs the workers returns after that,
    /// so it must end the process.
    pub on_loss: Arc<dyn Fn(Error) + Send + Sync>,
}

/// What timely needs to start this process's workers.
pub(crate) type Network = (Vec<AllocatorBuilder>, Box<dyn Any + Send>);

/// Whether an address is surely this machine's own. No name but `localhost` is taken to be.
fn is_loopback(peer: &str) -> bool {
    match peer.parse::<SocketAddr>() {
        Ok(address) => address.ip().to_canonical().is_loopback(),
        Err(_) => {
            peer.rsplit_once(':').is_some_and(|(host, _)| host.eq_ignore_ascii_case("localhost"))
        }
    }
}

impl Cluster {
    fn name(&self, process: usize) -> String {
        format!("process {process} at {}", self.peers[process])
    }

    /// Finds what is wrong with `peers`, `index` or `secret`, with no use of the network.
    pub fn check(&self) -> Result<()> {
        let repeats = |at: &usize| self.peers[..*at].contains(&self.peers[*at]);
        let lacks_port = |peer: &&String| {
            peer.rsplit_once(':')
                .is_none_or(|(_, port)| port.parse::<std::num::NonZeroU16>().is_err())
        };
        let fault = if !(2..=MAX_PEERS).contains(&self.peers.len()) {
            format!("--peers needs from 2 to {MAX_PEERS} addresses")
        } else if let Some(peer) = self.peers.iter().find(lacks_port) {
            format!("--peers needs HOST:PORT, with a port other than 0, and has \"{peer}\"")
        } else if let Some(at) = (0..self.peers.len()).find(repeats) {
            format!("--peers has {} twice", self.peers[at])
        } else if self.index >= self.peers.len() {
            format!("--index must be from 1 to {}, for these --peers", self.peers.len() - 1)
        } else if self.secret.is_none()
            && let Some(peer) = self.peers.iter().find(|peer| !is_loopback(peer))
        {
            let message = format!("the peer {peer} is not on loopback, and there is no secret");
            let hint = "set VIEWMILL_CLUSTER_SECRET to the same random text for every process";
            return Err(Code::BadOption.error(message).with_hint(hint));
        } else {
            return Ok(());
        };
        Err(Code::BadOption.error(fault))
    }

    /// Waits for the other processes. Until `is_closing`, a link that ends is a loss.
    pub(crate) fn connect(&self, workers: usize, is_closing: &Arc<AtomicBool>) -> Result<Network> {
        self.check()?;
        let cluster = Arc::new(self.clone());
        let mut sockets = Vec::new();
        for (process, link) in meeting::meet(self, workers)?.into_iter().enumerate() {
            sockets.push(link.map(|link| Watched {
                link,
                cluster: cluster.clone(),
                process,
                is_closing: is_closing.clone(),
            }));
        }
        let hooks = Hooks::default();
        let local = ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), None);
        let (builders, threads) =
            initialize_networking_from_sockets(local, sockets, self.index, workers, hooks)?;
        Ok((builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(threads)))
    }

    /// Runs the workers of a process other than the first, until the first dismisses them.
    pub fn work(&self, workers: usize, limits: Limits, on_ready: impl FnOnce()) -> Result<()> {
        let (is_closing, on_loss) = (Arc::<AtomicBool>::default(), self.on_loss.clone());
        let (builders, network) = self.connect(workers, &is_closing)?;
        let memory = Memory::new(limits);
        let run = move |timely: &mut timely::worker::Worker| {
            worker::serve_remotely(timely, workers, &memory, &is_closing, &*on_loss);
        };
        let threads = timely::execute::execute_from(builders, network, Default::default(), run);
        let threads = threads.map_err(worker::not_started)?;
        on_ready();
        threads.join();
        Ok(())
    }
}
