//! The flags that say where an engine keeps its state.

use std::path::PathBuf;

use clap::ArgMatches;
use clap::builder::FalseyValueParser;

use crate::setup::refuse_usage;

/// Where `serve` keeps its data unless it is told otherwise.
pub const SERVER_FOLDER: &str = "./viewmill-data";

#[derive(clap::Args)]
pub struct StorageFlags {
    /// The folder in which tables, views and positions last [default: ./viewmill-data for serve, and none for run and demo]
    #[arg(long, value_name = "DIR", env = "VIEWMILL_DATA_DIR")]
    data_dir: Option<PathBuf>,

    /// Keep nothing on disk
    #[arg(long, env = "VIEWMILL_IN_MEMORY", value_parser = FalseyValueParser::new())]
    in_memory: bool,

    /// Open the data folder's tables and catalog, but run no view, source or sink, so that one can be dropped
    #[arg(long, env = "VIEWMILL_SAFE_MODE", value_parser = FalseyValueParser::new())]
    safe_mode: bool,
}

/// What the flags come to.
pub struct Storage {
    pub folder: Option<PathBuf>,
    pub is_safe_mode: bool,
}

impl StorageFlags {
    /// `given` is what the flags were parsed from. It tells a flag from a variable, which matters
    /// when they disagree: the flag wins. Wrong usage ends the process.
    pub fn resolve(&self, given: &ArgMatches, usual_folder: Option<&str>) -> Storage {
        let memory_source = given.value_source("in_memory");
        let folder_source = given.value_source("data_dir");
        let folder = match (&self.data_dir, self.in_memory) {
            (None, false) => usual_folder.map(PathBuf::from),
            (None, true) => None,
            (Some(_), true) if memory_source == folder_source => refuse_usage(
                "--in-memory (VIEWMILL_IN_MEMORY) cannot be used with --data-dir (VIEWMILL_DATA_DIR)",
            ),
            (Some(_), true) if memory_source > folder_source => None,
            (Some(folder), _) => Some(folder.clone()),
        };
        if self.safe_mode && folder.is_none() {
            refuse_usage("--safe-mode needs a data folder\nhint: name it with --data-dir");
        }
        Storage { folder, is_safe_mode: self.safe_mode }
    }
}
