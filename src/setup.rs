//! What `run`, `serve` and `demo` share: the engine's flags, and scripts.

use std::path::{Path, PathBuf};

use bytesize::ByteSize;
use clap::builder::RangedU64ValueParser;
use viewmill::{Engine, Error, Options, Result, Rows, Session};
use viewmill_engine::{MAX_WORKERS, usual_memory_limit};

use crate::report::Recovery;

#[derive(clap::Args)]
pub struct WorkerCount {
    /// Dataflow threads, the same in each process of a cluster [default: the cores]
    #[arg(long, value_name = "N", env = "VIEWMILL_WORKERS", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_WORKERS as u64))]
    pub workers: Option<usize>,
}

#[derive(clap::Args)]
pub struct EngineFlags {
    #[command(flatten)]
    count: WorkerCount,

    /// Each process of a cluster, this one first. The others run `viewmill worker`
    #[arg(long, value_name = "HOST:PORT,...", env = "VIEWMILL_PEERS", value_delimiter = ',')]
    peers: Vec<String>,

    /// The folder in which tables, views and positions last [default: none, so memory only]
    #[arg(long, value_name = "DIR", env = "VIEWMILL_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    /// The most source records in one epoch [default: adaptive]
    #[arg(long, value_name = "N", env = "VIEWMILL_EPOCH_ROWS", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    epoch_rows: Option<usize>,

    /// The memory to stay within, such as 4GiB [default: 90% of the machine's or the container's]
    #[arg(long, value_name = "SIZE", env = "VIEWMILL_MEMORY_LIMIT")]
    memory_limit: Option<ByteSize>,
}

impl EngineFlags {
    /// Does `work` on the engine, and then lets a cluster's other processes go.
    pub fn with_engine(&self, work: impl FnOnce(&Engine) -> Result<()>) -> Result<()> {
        let engine = self.open()?;
        let outcome = work(&engine);
        if !self.peers.is_empty() {
            engine.dismiss_peers();
        }
        outcome
    }

    fn open(&self) -> Result<Engine> {
        let options = self.count.workers.into_iter().fold(Options::default(), Options::workers);
        let cluster = (!self.peers.is_empty()).then(|| crate::cluster::member(&self.peers, 0));
        let options = cluster.into_iter().fold(options, Options::cluster);
        let options = self.epoch_rows.into_iter().fold(options, Options::epoch_rows);
        let limit = self.memory_limit.map(|size| size.0).or_else(usual_memory_limit);
        let options = limit.into_iter().fold(options, Options::memory_limit);
        let Some(folder) = &self.data_dir else {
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
    pub fn new(name: &str, sql: std::io::Result<String>) -> Result<Self> {
        Ok(Self {
            sql: sql.map_err(|error| Error::from(error).at(name))?,
            folder: PathBuf::new(),
            name: name.into(),
        })
    }

    pub fn read(path: &Path) -> Result<Self> {
        let script = Self::new(&path.display().to_string(), std::fs::read_to_string(path))?;
        Ok(Self { folder: path.parent().map(PathBuf::from).unwrap_or_default(), ..script })
    }

    /// Runs them in one session.
    pub fn run_all(
        scripts: &[Self],
        mut session: Session,
        mut result: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        for Self { name, folder, sql } in scripts {
            session.execute_script(sql, folder, &mut result).map_err(|error| {
                match error.position() {
                    Some((line, column)) => error.at(format_args!("{name}:{line}:{column}")),
                    None => error,
                }
            })?;
        }
        session.close()
    }
}
