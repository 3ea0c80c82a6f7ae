//! The line with which each end of a connection says what it is. Nothing in it is believed until
//! the handshake has proved it.

use std::fmt::{self, Display};
use std::sync::Arc;

use arrow::array::{ArrayRef, StringArray};
use viewmill_change::{Result, hash_rows};

use super::Cluster;

/// How the greeting of every version starts.
pub(super) const PREFIX: &str = "viewmill ";

pub(super) struct Greeting {
    version: String,
    pub index: usize,
    processes: usize,
    workers: usize,
    /// Processes that hash a key differently would each keep a part of its group.
    hash: u64,
    pub has_tls: bool,
    /// A random number that is new for each connection, so that no proof can be used twice.
    challenge: u128,
}

impl Display for Greeting {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { version, index, processes, workers, hash, has_tls, challenge } = self;
        writeln!(
            out,
            "{PREFIX}{version} {index} {processes} {workers} {hash} {has_tls} {challenge}"
        )
    }
}

impl Greeting {
    /// This process's greeting, with a new challenge.
    pub fn own(cluster: &Cluster, workers: usize) -> Result<Self> {
        let sample: ArrayRef =
            Arc::new(StringArray::from(vec!["a key that is longer than a word"]));
        Ok(Self {
            version: env!("CARGO_PKG_VERSION").into(),
            index: cluster.index,
            processes: cluster.peers.len(),
            workers,
            hash: hash_rows(&[sample], 1)?[0],
            has_tls: cluster.tls.is_some(),
            challenge: rand::random(),
        })
    }

    pub fn parse(line: &str) -> Option<Self> {
        let mut words = line.strip_prefix(PREFIX)?.split_whitespace();
        Some(Self {
            version: words.next()?.escape_default().to_string(),
            index: words.next()?.parse().ok()?,
            processes: words.next()?.parse().ok()?,
            workers: words.next()?.parse().ok()?,
            hash: words.next()?.parse().ok()?,
            has_tls: words.next()?.parse().ok()?,
            challenge: words.next()?.parse().ok()?,
        })
    }

    /// How `other` differs from this one, if they cannot work together.
    pub fn difference(&self, other: &Self) -> Option<String> {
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
