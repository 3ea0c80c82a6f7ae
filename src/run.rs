//! `viewmill run`: the files and then `-c`, as one script in one session.

use std::io::Read;
use std::path::PathBuf;

use clap::ArgMatches;
use clap::builder::FalseyValueParser;
use viewmill::{Engine, Result};

use crate::output::{Format, Output};
use crate::report::Report;
use crate::setup::{EngineFlags, Script};

#[derive(clap::Args)]
pub struct Run {
    /// SQL files, run in order. With no file and no -c, standard input is run
    #[arg(value_name = "FILE.sql")]
    files: Vec<PathBuf>,

    /// SQL to run after the files
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true)]
    commands: Vec<String>,

    #[command(flatten)]
    engine: EngineFlags,

    /// How results are printed
    #[arg(long, env = "VIEWMILL_FORMAT", value_enum, default_value = "table", ignore_case = true)]
    format: Format,

    /// In CSV, put an apostrophe before text that a spreadsheet would run as a formula
    #[arg(long, env = "VIEWMILL_ESCAPE_FORMULAS", value_parser = FalseyValueParser::new())]
    escape_formulas: bool,

    /// Print records, epochs, speed, epoch latency and peak memory on standard error
    #[arg(long, env = "VIEWMILL_STATS", value_parser = FalseyValueParser::new())]
    stats: bool,
}

impl Run {
    pub fn run(self, given: &ArgMatches) -> Result<()> {
        let storage = self.engine.storage.resolve(given, None);
        let scripts = self.scripts()?;
        self.engine.with_engine(&storage, |engine| self.run_on(engine, &scripts))
    }

    fn run_on(&self, engine: &Engine, scripts: &[Script]) -> Result<()> {
        let (report, mut output) =
            (Report::start(engine.clone()), Output::new(self.format, self.escape_formulas));
        let outcome =
            Script::run_all(scripts, engine.session(), |rows| report.pause(|| output.print(&rows)));
        let outcome = outcome.and_then(|()| engine.close());
        report.finish(self.stats && outcome.is_ok());
        outcome
    }

    /// All are read first, so that a missing file is found before any work is done.
    fn scripts(&self) -> Result<Vec<Script>> {
        if self.files.is_empty() && self.commands.is_empty() {
            let mut bytes = Vec::new();
            let read = std::io::stdin().read_to_end(&mut bytes);
            return Ok(vec![Script::new("stdin", read.map(|_| bytes))?]);
        }
        let files = self.files.iter().map(|path| Script::read(path));
        files
            .chain(self.commands.iter().map(|sql| Script::new("-c", Ok(sql.clone().into()))))
            .collect()
    }
}
