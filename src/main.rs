//! The `viewmill` command.

mod allocator;
mod cluster;
mod demo;
mod logging;
mod output;
mod report;
mod run;
mod serve;
mod setup;
mod storage;
mod system;

use std::backtrace::Backtrace;
use std::io::Write;
use std::panic::PanicHookInfo;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use logging::{LogFlags, Style, say};

/// Always-fresh SQL views over change streams.
#[derive(Parser)]
#[command(name = "viewmill", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    log: LogFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Runs SQL, reads every source to its end, drains the sinks and exits.
    Run(run::Run),
    /// Runs SQL files, then keeps following the sources and serves clients.
    Serve(serve::Serve),
    /// Serves a shop whose orders arrive, change and get cancelled.
    Demo(serve::Serve),
    /// Is one more process of a cluster.
    Worker(cluster::Worker),
    /// Prints a script that completes this command's words in a shell.
    Completions { shell: clap_complete::Shell },
}

/// A panic of the coordinator ends the process. Any other, such as a library's on a damaged file,
/// is caught and becomes the error of the statement, view or source that met it.
fn report_panic(panic: &PanicHookInfo<'_>) {
    if std::thread::current().name() == Some("coordinator") {
        say(&format!("the coordinator {panic}\nbacktrace:\n{}", Backtrace::force_capture()));
    } else {
        tracing::debug!("a thread {panic}");
    }
}

fn main() -> ExitCode {
    let matches = Arguments::command().get_matches();
    let Arguments { command, log } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let (_, given) = matches.subcommand().expect("a subcommand is required");
    log.start(if matches!(command, Command::Run(_)) { Style::Plain } else { Style::Timed });
    system::survive_file_limits();
    std::panic::set_hook(Box::new(report_panic));
    let outcome = viewmill::Error::catch(|| match command {
        Command::Run(run) => run.run(given),
        Command::Serve(serve) => serve.run(given, false),
        Command::Demo(serve) => serve.run(given, true),
        Command::Worker(worker) => worker.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "viewmill", &mut script);
            Ok(std::io::stdout().write_all(&script)?)
        }
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            say(&format!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}
