//! `viewmill worker`, and what every process of a cluster says of the others.

use std::sync::{Arc, Once};
use std::time::Duration;

use viewmill::Result;
use viewmill_engine::{Cluster, usual_workers};

use crate::setup::WorkerCount;

/// How long a process stays after a loss, so that a third sees the same loss before it sees this one.
const LINGER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Worker {
    /// Every process's address, in the same order on each. The first runs `serve` or `run`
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
}

impl Worker {
    pub fn run(self) -> Result<()> {
        let workers = self.count.workers.unwrap_or_else(usual_workers);
        member(&self.peers, self.index.into())
            .work(workers, || say("note: the cluster has met"))?;
        say("note: the first process has stopped");
        Ok(())
    }
}

fn say(line: &str) {
    use std::io::Write;
    // Whoever started it may have stopped reading.
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Flags that describe no cluster end the process, as other wrong usage does.
pub fn member(peers: &[String], index: usize) -> Cluster {
    let (linger, first_loss) = (if peers.len() > 2 { LINGER } else { Duration::ZERO }, Once::new());
    let cluster = Cluster {
        peers: peers.iter().map(|peer| peer.trim().into()).collect(),
        index,
        on_wait: Arc::new(|names| say(&format!("note: waiting for {names}"))),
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
        clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("{error}\n")).exit();
    }
    cluster
}
