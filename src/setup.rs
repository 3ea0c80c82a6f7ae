//! What the subcommands share: the engine's flags, and scripts.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use viewmill::{Engine, Error, Options, Result, Rows, Session};
use viewmill_engine::MAX_WORKERS;
use viewmill_spill::{Limits, usual_memory_limit};

use crate::logging::say;
use crate::report::Recovery;
use crate::storage::{Storage, StorageFlags};

/// Ends the process as a flag that cannot be parsed does.
pub fn refuse_usage(message: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("{message}\n")).exit()
}

#[derive(clap::Args)]
pub struct WorkerCount {
    /// Dataflow threads, the same in each process of a cluster [default: the cores]
    #[arg(long, value_name = "N", env = "VIEWMILL_WORKERS", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_WORKERS as u64))]
    pub workers: Option<usize>,
}

#[derive(clap::Args)]
pub struct TlsFlags {
    /// A certificate chain in PEM form. With it, clients and a cluster's peers must use TLS
    #[arg(long, value_name = "FILE", env = "VIEWMILL_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key in PEM form
    #[arg(long, value_name = "FILE", env = "VIEWMILL_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

impl TlsFlags {
    /// The files of the certificate and of its key.
    pub fn files(&self) -> Option<(PathBuf, PathBuf)> {
        self.tls_cert.clone().zip(self.tls_key.clone())
    }
}

#[derive(clap::Args)]
pub struct EngineFlags {
    #[command(flatten)]
    count: WorkerCount,

    /// Each process of a cluster, this one first. The others run `viewmill worker`. Beyond loopback, VIEWMILL_CLUSTER_SECRET must be set
    #[arg(long, value_name = "HOST:PORT,...", env = "VIEWMILL_PEERS", value_delimiter = ',')]
    peers: Vec<String>,

    #[command(flatten)]
    pub tls: TlsFlags,

    #[command(flatten)]
    pub storage: StorageFlags,

    /// The most source records in one epoch [default: adaptive]
    #[arg(long, value_name = "N", env = "VIEWMILL_EPOCH_ROWS", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    epoch_rows: Option<usize>,

    #[command(flatten)]
    pub memory: MemoryFlags,
}

#[derive(clap::Args)]
pub struct MemoryFlags {
    /// The memory to stay within, such as 4GiB [default: 90% of the machine's or the container's]
    #[arg(long, value_name = "SIZE", env = "VIEWMILL_MEMORY_LIMIT")]
    memory_limit: Option<ByteSize>,

    /// Where state goes that memory cannot hold [default: the data folder, or else the system's temporary folder]
    #[arg(long, value_name = "DIR", env = "VIEWMILL_SPILL_DIR")]
    spill_dir: Option<PathBuf>,

    /// For tests: keep all state on disk that can be, however small it is
    #[arg(long, env = "VIEWMILL_SPILL_ALL", hide = true)]
    spill_all: bool,
}

impl MemoryFlags {
    pub fn limits(&self) -> Limits {
        Limits {
            bytes: self.memory_limit.map(|size| size.0).or_else(usual_memory_limit),
            folder: self.spill_dir.clone(),
            release: crate::system::release_memory,
            set_frugal: crate::system::set_frugal,
            spills_all: self.spill_all,
        }
    }
}

impl EngineFlags {
    /// Does `work` on the engine, and then lets a cluster's other processes go.
    pub fn with_engine(
        &self,
        storage: &Storage,
        work: impl FnOnce(&Engine) -> Result<()>,
    ) -> Result<()> {
        let engine = self.open(storage)?;
        let outcome = work(&engine);
        if !self.peers.is_empty() {
            engine.dismiss_peers();
        }
        outcome
    }

    fn open(&self, storage: &Storage) -> Result<Engine> {
        let mut options = Options::default().safe_mode(storage.is_safe_mode).on_failure(|error| {
            // Nothing may be served from state that is half changed.
            say(&format!("error: {error}"));
            std::process::exit(1);
        });
        if let Some(workers) = self.count.workers {
            options = options.workers(workers);
        }
        if !self.peers.is_empty() {
            options = options.cluster(crate::cluster::member(&self.peers, 0, &self.tls)?);
        }
        if let Some(rows) = self.epoch_rows {
            options = options.epoch_rows(rows);
        }
        options = options.limits(self.memory.limits());
        let Some(folder) = &storage.folder else {
            return Engine::open(options);
        };
        let recovery = Recovery::start(folder);
        let engine = Engine::open(options.data_dir(folder).on_recovery(recovery.listener()));
        recovery.finish(engine.is_ok());
        engine
    }
}

pub struct Script {
    name: String,
    folder: PathBuf,
    sql: String,
}

impl Script {
    /// One whose paths are relative to the working directory.
    pub fn new(name: &str, bytes: std::io::Result<Vec<u8>>) -> Result<Self> {
        let bytes = bytes.map_err(|error| Error::from(error).at(name))?;
        Ok(Self {
            sql: viewmill_format::script_text(&bytes, name)?,
            folder: PathBuf::new(),
            name: name.into(),
        })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let script = Self::new(&path.display().to_string(), std::fs::read(path))?;
        Ok(Self { folder: path.parent().map(PathBuf::from).unwrap_or_default(), ..script })
    }

    /// Runs them in one session.
    pub fn run_all(
        scripts: &[Self],
        mut session: Session,
        mut result: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        for Self { name, folder, sql } in scripts {
            session.run_script(sql, folder, &mut result).map_err(|error| {
                match error.position() {
                    Some((line, column)) => error.at(format_args!("{name}:{line}:{column}")),
                    None => error,
                }
            })?;
        }
        session.close()
    }
}
