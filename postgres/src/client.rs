//! An ordinary session with the database.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use pgwire_replication::tls::rustls::maybe_upgrade_to_tls;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
pub use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Config, NoTls};
use viewmill_change::{Code, Result};

use crate::settings::{CONNECT_TIMEOUT, NO_TIME_LIMITS, SPELLING, Settings};
use crate::{PATIENCE, Watch, new_runtime, wait};

const MAX_SILENCE: Duration = Duration::from_secs(120);
const READ_BYTES: usize = 256 << 10;
/// An earlier `pgoutput` refuses the options that the replication library sends.
const MIN_VERSION: i32 = 14;

/// A statement's `$n`.
pub enum Parameter<'a> {
    Text(&'a str),
    Texts(&'a [Option<&'a str>]),
}

pub struct Client {
    /// It is dropped before the driver, which then finds the connection ready to end.
    client: tokio_postgres::Client,
    driver: Driver,
    pub settings: Settings,
    /// The server's major version.
    pub version: i32,
    /// A server that takes longer over one statement is taken to be gone.
    pub max_silence: Duration,
}

struct Driver {
    connection: JoinHandle<()>,
    runtime: Runtime,
}

impl Client {
    pub fn connect(settings: &Settings, watch: Watch) -> Result<Self> {
        let runtime = new_runtime()?;
        let (client, connection) = wait(&runtime, watch, async {
            let opened = tokio::time::timeout(CONNECT_TIMEOUT, open(settings)).await;
            opened.unwrap_or_else(|_| Err(settings.unreachable("it does not answer")))
        })?;
        let driver = Driver { connection, runtime };
        let settings = settings.clone();
        let mut client = Self { client, driver, settings, version: 0, max_silence: MAX_SILENCE };
        let sets = SPELLING.map(|(name, value)| format!("SET {name} = '{value}'; "));
        client.run(&format!("{}SET jit = off; {NO_TIME_LIMITS}", sets.concat()), watch)?;
        let sql = "SELECT current_setting('server_version_num')::int / 10000";
        client.version = client.one(sql, &[], watch)?.get(0);
        Ok(client)
    }

    /// A session for a source. It finds only PostgreSQL's own functions by their bare names, fails
    /// where a row policy would hide a row, and holds no lock while it waits for a standby.
    pub fn for_source(settings: &Settings, watch: Watch) -> Result<Self> {
        let client = Self::connect(settings, watch)?;
        let sql = "SET search_path = pg_catalog, pg_temp; SET row_security = off; SET synchronous_commit = local";
        client.run(sql, watch)?;
        if client.version < MIN_VERSION {
            let message = "a source needs PostgreSQL 14 or later";
            return Err(Code::Unsupported.error(message));
        }
        Ok(client)
    }

    fn wait<T>(
        &self,
        watch: Watch,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        let started = Instant::now();
        let watch = || self.check_silence(started).and_then(|()| watch());
        wait(&self.driver.runtime, &watch, async {
            work.await.map_err(|error| self.settings.client_error(error))
        })
    }

    fn check_silence(&self, since: Instant) -> Result<()> {
        if since.elapsed() > self.max_silence {
            return Err(self.settings.unreachable("it has stopped answering"));
        }
        Ok(())
    }

    /// Runs statements that have no parameters.
    pub fn run(&self, sql: &str, watch: Watch) -> Result<()> {
        self.wait(watch, self.client.batch_execute(sql))
    }

    pub fn query(&self, sql: &str, parameters: &[Parameter], watch: Watch) -> Result<Vec<Row>> {
        self.wait(watch, self.client.query_typed(sql, &typed(parameters)))
    }

    /// For a query that has exactly one row.
    pub fn one(&self, sql: &str, parameters: &[Parameter], watch: Watch) -> Result<Row> {
        self.wait(watch, self.client.query_typed_one(sql, &typed(parameters)))
    }

    /// Says how many rows the statement has changed.
    pub fn change(&self, sql: &str, parameters: &[Parameter], watch: Watch) -> Result<u64> {
        self.wait(watch, self.client.execute_typed(sql, &typed(parameters)))
    }

    /// Runs a `COPY ... TO STDOUT`, and gives `take` each line. After an error the session is of no use.
    pub fn copy_out(
        &self,
        sql: &str,
        watch: Watch,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut lines = pin!(self.wait(watch, self.client.copy_out(sql))?);
        let failed = |error| self.settings.client_error(error);
        wait(&self.driver.runtime, watch, async {
            while let Some(line) = lines.try_next().await.map_err(failed)? {
                take(&line)?;
            }
            Ok(())
        })
    }
}

impl Drop for Driver {
    /// Lets the connection say goodbye, so that the server's log has no complaint of a lost client.
    fn drop(&mut self) {
        let ended = async { tokio::time::timeout(PATIENCE, &mut self.connection).await };
        let _ = self.runtime.block_on(ended);
    }
}

fn typed<'a>(parameters: &'a [Parameter]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    let typed = |parameter: &'a Parameter| -> (&'a (dyn ToSql + Sync), Type) {
        match parameter {
            Parameter::Text(text) => (text, Type::TEXT),
            Parameter::Texts(texts) => (texts, Type::TEXT_ARRAY),
        }
    };
    parameters.iter().map(typed).collect()
}

/// It gets its TLS as the replication stream does, so that the two accept the same servers.
async fn open(settings: &Settings) -> Result<(tokio_postgres::Client, JoinHandle<()>)> {
    let lost = |error: std::io::Error| {
        settings.unreachable(error).with_hint("check the connection's host and port")
    };
    let socket = TcpStream::connect((settings.host.as_str(), settings.port)).await.map_err(lost)?;
    socket.set_nodelay(true).map_err(lost)?;
    let probes = TcpKeepalive::new()
        .with_time(Duration::from_secs(30))
        .with_interval(Duration::from_secs(10));
    SockRef::from(&socket).set_tcp_keepalive(&probes).map_err(lost)?;
    let socket = maybe_upgrade_to_tls(socket, &settings.tls, &settings.host).await;
    let socket = socket.map_err(|error| settings.stream_error(error))?;
    let mut config = Config::new();
    config.user(&settings.user).dbname(&settings.database);
    config.application_name(settings.application_name());
    if let Some(password) = &settings.password {
        config.password(password);
    }
    let opened = config.connect_raw(BufReader::with_capacity(READ_BYTES, socket), NoTls).await;
    let (client, connection) = opened.map_err(|error| settings.client_error(error))?;
    // Its error also reaches whoever waits for the client.
    Ok((client, tokio::spawn(async move { drop(connection.await) })))
}
