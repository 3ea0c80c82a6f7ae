//! `viewmill run`: the files and then `-c`, as one script in one session.

use std::path::{Path, PathBuf};

use clap::builder::{FalseyValueParser, RangedU64ValueParser};
use viewmill::{Engine, Error, Options, Result};
use viewmill_engine::MAX_WORKERS;

use crate::output::{Format, Output};
use crate::report::Report;

#[derive(clap::Args)]
pub struct Run {
    /// SQL files, run in order. With no file and no -c, standard input is run
    #[arg(value_name = "FILE.sql")]
    files: Vec<PathBuf>,

    /// SQL to run after the files
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true)]
    commands: Vec<String>,

    /// Dataflow threads [default: the cores]
    #[arg(long, value_name = "N", env = "VIEWMILL_WORKERS", value_parser = RangedU64ValueParser::<usize>::new().range(1..=MAX_WORKERS as u64))]
    workers: Option<usize>,

    /// The most source records in one epoch [default: adaptive]
    #[arg(long, value_name = "N", env = "VIEWMILL_EPOCH_ROWS", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    epoch_rows: Option<usize>,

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

struct Script {
    name: String,
    folder: PathBuf,
    sql: String,
}

impl Run {
    pub fn run(self) -> Result<()> {
        let scripts = self.scripts()?;
        let options = self.workers.into_iter().fold(Options::default(), Options::workers);
        let engine = Engine::open(self.epoch_rows.into_iter().fold(options, Options::epoch_rows))?;
        let report = Report::start(engine.clone());
        let (mut session, mut output) =
            (engine.session(), Output::new(self.format, self.escape_formulas));
        let outcome = scripts.iter().try_for_each(|Script { name, folder, sql }| {
            let outcome =
                session.execute_script(sql, folder, |rows| report.pause(|| output.print(&rows)));
            outcome.map_err(|error| match error.position() {
                Some((line, column)) => error.at(format_args!("{name}:{line}:{column}")),
                None => error,
            })
        });
        let outcome = outcome.and_then(|()| session.close()).and_then(|()| engine.close());
        report.finish(self.stats && outcome.is_ok());
        outcome
    }

    /// All are read first, so that a missing file is found before any work is done.
    fn scripts(&self) -> Result<Vec<Script>> {
        let read = |name: String, folder: &Path, sql: std::io::Result<String>| {
            Ok(Script {
                sql: sql.map_err(|error| Error::from(error).at(&name))?,
                folder: folder.into(),
                name,
            })
        };
        let here = Path::new("");
        if self.files.is_empty() && self.commands.is_empty() {
            return Ok(vec![read(
                "stdin".into(),
                here,
                std::io::read_to_string(std::io::stdin()),
            )?]);
        }
        let file = |path: &PathBuf| {
            read(
                path.display().to_string(),
                path.parent().unwrap_or(here),
                std::fs::read_to_string(path),
            )
        };
        self.files
            .iter()
            .map(file)
            .chain(self.commands.iter().map(|sql| read("-c".into(), here, Ok(sql.clone()))))
            .collect()
    }
}
