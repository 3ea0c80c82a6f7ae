//! The `viewmill` command.

mod demo;
mod output;
mod report;
mod run;
mod serve;
mod setup;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
}

fn main() -> ExitCode {
    let command = Arguments::parse().command;
    // The engine reports a library's panic, as on a damaged file, as an error that names the place.
    std::panic::set_hook(Box::new(|_| {}));
    let outcome = viewmill::Error::catch(|| match command {
        Command::Run(run) => run.run(),
        Command::Serve(serve) => serve.run(false),
        Command::Demo(serve) => serve.run(true),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
