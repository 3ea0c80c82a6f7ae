//! `viewmill serve`, and `viewmill demo`, which is that with a shop of its own.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use viewmill::Result;
use viewmill_engine::Service;
use viewmill_server::{Config, Server};

use crate::demo;
use crate::output::{Format, Output};
use crate::report::print_warnings;
use crate::setup::{EngineFlags, Script};

const WARNING_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Serve {
    /// SQL files, run in order before clients are served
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

    /// A certificate chain in PEM form. With it, both ports take only TLS
    #[arg(long, value_name = "FILE", env = "VIEWMILL_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key in PEM form
    #[arg(long, value_name = "FILE", env = "VIEWMILL_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The most connections on each port
    #[arg(long, value_name = "N", env = "VIEWMILL_MAX_CONNECTIONS", default_value = "256", value_parser = RangedU64ValueParser::<usize>::new().range(1..=10_000))]
    max_connections: usize,
}

fn address(text: &str) -> Result<String, &'static str> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    has_port.then(|| text.into()).ok_or("write HOST:PORT")
}

fn log(event: &str) {
    // Whoever started it may have stopped reading.
    let _ = writeln!(std::io::stderr(), "access: {event}");
}

impl Serve {
    pub fn run(self, with_shop: bool) -> Result<()> {
        let shop = with_shop.then(|| Script::new("demo", Ok(demo::SQL.into())));
        let scripts = shop
            .into_iter()
            .chain(self.files.iter().map(|path| Script::read(path)))
            .collect::<Result<Vec<_>>>()?;
        let password =
            std::env::var("VIEWMILL_ADMIN_PASSWORD").ok().filter(|password| !password.is_empty());
        let scheme = if self.tls_cert.is_some() { "https" } else { "http" };
        let server = Server::bind(Config {
            pg: self.pg,
            http: self.http,
            has_password: password.is_some(),
            tls: self.tls_cert.zip(self.tls_key),
            origins: self.allow_origin,
            max_connections: self.max_connections,
        })?;
        self.engine.with_engine(|engine| {
            let mut output = Output::new(Format::Table, false);
            let service = Arc::new(Service::new(engine.clone(), password.as_deref(), log));
            if self.engine.data_dir.is_none() {
                eprintln!(
                    "note: tables and views are kept in memory only; --data-dir makes them last"
                );
            }
            let watched = engine.clone();
            std::thread::spawn(move || {
                loop {
                    print_warnings(&watched);
                    std::thread::sleep(WARNING_INTERVAL);
                }
            });
            Script::run_all(&scripts, engine.session(), |rows| output.print(&rows))?;
            if with_shop {
                demo::open_shop(engine)?;
            }
            service.start()?;
            let outcome = server.serve(service, |pg, http| {
                // Whoever started it may have stopped reading.
                let _ = writeln!(std::io::stdout(), "viewmill ready pg={pg} http={http}");
                if with_shop {
                    let psql = format!("psql -h {} -p {} -U admin", pg.ip(), pg.port());
                    eprintln!("Open {scheme}://{http}/ to watch the shop, or connect with: {psql}");
                }
            });
            print_warnings(engine);
            outcome
        })
    }
}
