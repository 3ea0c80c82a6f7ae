//! `viewmill serve`, and `viewmill demo`, which is that with a shop of its own.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use clap::ArgMatches;
use clap::builder::RangedU64ValueParser;
use viewmill::Result;
use viewmill_engine::Service;
use viewmill_server::{Config, Server};

use crate::demo;
use crate::output::{Format, Output};
use crate::report::log_warnings;
use crate::setup::{EngineFlags, Script};
use crate::storage::{SERVER_FOLDER, Storage};

#[derive(clap::Args)]
pub struct Serve {
    /// SQL files, run in order before clients are served. A statement that the last start ran is passed over
    #[arg(value_name = "FILE.sql")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    engine: EngineFlags,

    /// Where PostgreSQL clients connect. Port 0 picks a free port. Beyond loopback, VIEWMILL_ADMIN_PASSWORD must be set
    #[arg(long, value_name = "ADDR", env = "VIEWMILL_PG", default_value = "127.0.0.1:6543", value_parser = address)]
    pg: String,

    /// Where HTTP and the dashboard are served
    #[arg(long, value_name = "ADDR", env = "VIEWMILL_HTTP", default_value = "127.0.0.1:8642", value_parser = address)]
    http: String,

    /// A web origin whose pages may call the HTTP routes, such as https://app.example.com
    #[arg(long, value_name = "ORIGIN", env = "VIEWMILL_ALLOW_ORIGIN", value_delimiter = ',')]
    allow_origin: Vec<String>,

    /// The most connections on each port
    #[arg(long, value_name = "N", env = "VIEWMILL_MAX_CONNECTIONS", default_value = "256", value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000))]
    max_connections: usize,

    /// The most subscriptions. A tenth as many subscribed queries may have a dataflow of their own
    #[arg(long, value_name = "N", env = "VIEWMILL_MAX_SUBSCRIPTIONS", default_value = "10000", value_parser = RangedU64ValueParser::<usize>::new().range(1..=100_000))]
    max_subscriptions: usize,
}

fn address(text: &str) -> Result<String, &'static str> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    has_port.then(|| text.into()).ok_or("write HOST:PORT")
}

impl Serve {
    /// `given` is what the flags were parsed from.
    pub fn run(self, given: &ArgMatches, with_shop: bool) -> Result<()> {
        let usual_folder = if with_shop { None } else { Some(SERVER_FOLDER) };
        let storage = self.engine.storage.resolve(given, usual_folder);
        let has_open_shop = with_shop && !storage.is_safe_mode;
        let scripts = if storage.is_safe_mode { Vec::new() } else { self.scripts(with_shop)? };
        let password =
            std::env::var("VIEWMILL_ADMIN_PASSWORD").ok().filter(|password| !password.is_empty());
        let tls = self.engine.tls.files();
        let scheme = if tls.is_some() { "https" } else { "http" };
        let limit = self.engine.memory.limits().bytes;
        let server = Server::bind(Config {
            pg: self.pg,
            http: self.http,
            has_password: password.is_some(),
            tls,
            origins: self.allow_origin,
            max_connections: self.max_connections,
            max_subscriptions: self.max_subscriptions,
            on_client_threads: Box::new(move |threads, subscribers| {
                crate::system::choose_page_size(threads, subscribers, limit)
            }),
        })?;
        self.engine.with_engine(&storage, |engine| {
            let service = Arc::new(Service::new(engine.clone(), password.as_deref()));
            log_storage(&storage);
            // These arose as the folder was opened. The service logs later ones itself.
            log_warnings(engine);
            // A start with no script must not make the folder forget the last one.
            if !scripts.is_empty() {
                let mut output = Output::new(Format::Table, false);
                Script::run_all(&scripts, service.script_session(), |rows| output.print(&rows))?;
            }
            if has_open_shop {
                demo::open_shop(engine);
            }
            service.start()?;
            server.serve(service, |pg, http| {
                // Whoever started it may have stopped reading.
                let _ = writeln!(std::io::stdout(), "viewmill ready pg={pg} http={http}");
                if has_open_shop {
                    let psql = format!("psql -h {} -p {} -U admin", pg.ip(), pg.port());
                    tracing::info!(
                        "open {scheme}://{http}/ to watch the shop, or connect with: {psql}"
                    );
                }
            })
        })
    }

    /// All are read first, so that a missing file is found before any work is done.
    fn scripts(&self, with_shop: bool) -> Result<Vec<Script>> {
        let mut scripts = Vec::new();
        if with_shop {
            scripts.push(Script::new("demo", Ok(demo::SQL.into()))?);
        }
        for path in &self.files {
            scripts.push(Script::read(path)?);
        }
        Ok(scripts)
    }
}

fn log_storage(storage: &Storage) {
    match &storage.folder {
        Some(folder) => tracing::info!("tables and views are kept in {}", folder.display()),
        None => {
            tracing::info!("tables and views are kept in memory only; --data-dir makes them last")
        }
    }
    if storage.is_safe_mode {
        tracing::warn!("safe mode: scripts are not run, and no view, source or sink is started");
    }
}
