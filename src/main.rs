//! The `viewmill` command.

mod cluster;
mod demo;
mod output;
mod report;
mod run;
mod serve;
mod setup;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Always-fresh SQL views over change streams.
#[derive(Parser)]
#[command(name = "viewmill", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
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

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    // The engine reports a library's panic, as on a damaged file, as an error that names the place.
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = viewmill::Error::catch(|| match command {
        Command::Run(run) => run.run(),
        Command::Serve(serve) => serve.run(false),
        Command::Demo(serve) => serve.run(true),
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
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
