//! The `viewmill` command.

mod output;
mod report;
mod run;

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
}

fn main() -> ExitCode {
    let Command::Run(run) = Arguments::parse().command;
    // The engine reports a library's panic, as on a damaged file, as an error that names the place.
    std::panic::set_hook(Box::new(|_| {}));
    match viewmill::Error::catch(|| run.run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
