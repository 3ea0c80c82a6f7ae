//! `viewmill worker`, and what every process of a cluster says of the others.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use viewmill::Result;
use viewmill_engine::{Cluster, usual_workers};
use viewmill_server::{load_tls, on_stop_signal};

use crate::logging::say;
use crate::setup::{MemoryFlags, TlsFlags, WorkerCount, refuse_usage};

/// How long a process stays after a loss, so that a third sees the same loss before it sees this one.
const LINGER: Duration = Duration::from_secs(2);
/// How long a worker goes on after a signal. If the first process was sent one too, that lets it
/// finish its sinks and end the cluster in order.
const STOP_TIME: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Worker {
    /// Every process's address, in the same order on each. The first runs `serve` or `run`. Beyond loopback, VIEWMILL_CLUSTER_SECRET must be set
    #[arg(
        long,
        value_name = "HOST:PORT,...",
        env = "VIEWMILL_PEERS",
        value_delimiter = ',',
        required = true
    )]
    peers: Vec<String>,

    /// This process's place among the peers, where the first has 0
    #[arg(long, value_name = "N", env = "VIEWMILL_INDEX", value_parser = clap::value_parser!(u16).range(1..))]
    index: u16,

    #[command(flatten)]
    count: WorkerCount,

    #[command(flatten)]
    memory: MemoryFlags,

    #[command(flatten)]
    tls: TlsFlags,
}

impl Worker {
    pub fn run(self) -> Result<()> {
        let workers = self.count.workers.unwrap_or_else(usual_workers);
        let cluster = member(&self.peers, self.index.into(), &self.tls)?;
        let has_met = Arc::new(AtomicBool::new(false));
        let is_needed = has_met.clone();
        on_stop_signal(move || {
            tracing::info!("stopping at a signal");
            if is_needed.load(Ordering::SeqCst) {
                std::thread::sleep(STOP_TIME);
            }
            // A worker keeps nothing, so there is nothing to finish.
            std::process::exit(0);
        })?;
        cluster.work(workers, self.memory.limits(), || {
            has_met.store(true, Ordering::SeqCst);
            tracing::info!("the cluster has met");
        })?;
        tracing::info!("the first process has stopped");
        Ok(())
    }
}

/// Flags that describe no cluster end the process, as other wrong usage does.
pub fn member(peers: &[String], index: usize, tls: &TlsFlags) -> Result<Cluster> {
    let linger = if peers.len() > 2 { LINGER } else { Duration::ZERO };
    let first_loss = Once::new();
    // It has no flag, since other users of a machine can read a command line.
    let secret = std::env::var_os("VIEWMILL_CLUSTER_SECRET").filter(|secret| !secret.is_empty());
    let cluster = Cluster {
        peers: peers.iter().map(|peer| peer.trim().into()).collect(),
        index,
        secret: secret.map(OsString::into_encoded_bytes),
        tls: tls.files().map(|(certificates, key)| load_tls(&certificates, &key)).transpose()?,
        on_wait: Arc::new(|names| tracing::info!("waiting for {names}")),
        // All that was acknowledged is on disk, so this is as safe as any crash.
        on_loss: Arc::new(move |error| {
            first_loss.call_once(|| {
                say(&format!("error: {error}"));
                std::thread::sleep(linger);
                std::process::exit(1);
            });
        }),
    };
    if let Err(error) = cluster.check() {
        refuse_usage(&error.to_string());
    }
    Ok(cluster)
}
