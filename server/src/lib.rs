//! The PostgreSQL protocol, HTTP and the dashboard, over an engine's [`Service`].

mod backend;
mod clients;
mod http;
mod logins;
mod pg;
mod signals;
mod tags;
mod tls;

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;
use viewmill_change::{Code, Error, Result};
use viewmill_engine::Service;

use clients::Clients;
use signals::Signals;
pub use signals::on_stop_signal;
pub use tls::load_tls;

const ADMIN: &str = "admin";
/// The most that one `COPY` or HTTP request may load.
const MAX_LOAD_BYTES: usize = 1 << 30;
/// How long a new connection may take to log in, or to send its request's headers.
const GREETING_TIME: Duration = Duration::from_secs(30);

pub struct Config {
    pub pg: String,
    pub http: String,
    /// Whether admin has one. If not, both addresses must be on loopback.
    pub has_password: bool,
    /// The files of a certificate and its key. With them, both ports take only TLS.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// The other web origins whose pages may call the HTTP routes.
    pub origins: Vec<String>,
    /// On each port.
    pub max_connections: usize,
    /// On both ports together.
    pub max_subscriptions: usize,
    /// Is told how many threads serve clients, and how many subscribers there are, before another
    /// thread is started.
    pub on_client_threads: Box<dyn Fn(usize, usize) + Send + Sync>,
}

/// Both ports, bound but not yet answering.
pub struct Server {
    config: Config,
    pg: TcpListener,
    http: TcpListener,
    tls: Option<Arc<rustls::ServerConfig>>,
}

/// What every connection shares.
struct Context {
    config: Config,
    service: Arc<Service>,
    clients: Clients,
    logins: logins::Logins,
    page_logins: http::PageLogins,
    downloads: http::Downloads,
    tls: Option<Arc<rustls::ServerConfig>>,
}

fn bind(address: &str, flag: &str, has_password: bool) -> Result<TcpListener> {
    let invalid = |cause| {
        Code::BadOption.error(format!("{flag} {address}: {cause}")).with_hint("write HOST:PORT")
    };
    let addresses: Vec<SocketAddr> = address.to_socket_addrs().map_err(invalid)?.collect();
    if !has_password && addresses.iter().any(|address| !address.ip().to_canonical().is_loopback()) {
        let error = Code::Forbidden.error(format!(
            "{flag} {address} can be reached from other machines, and there is no password"
        ));
        return Err(error.with_hint("set VIEWMILL_ADMIN_PASSWORD, or listen on 127.0.0.1"));
    }
    TcpListener::bind(&addresses[..]).map_err(|cause| {
        let what = if cause.kind() == ErrorKind::AddrInUse { "port" } else { "address" };
        Error::from(cause)
            .at(format_args!("cannot listen on {address}"))
            .with_hint(format!("choose another {what} with {flag}"))
    })
}

/// Each subscriber has a socket, and many systems allow 1,024 open files unless a process asks for more.
fn raise_file_limit() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: each call is given one valid `rlimit`. If either fails, the limit stays as it was.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// So that a peer which vanishes without a word is noticed.
fn tune(socket: socket2::SockRef) -> std::io::Result<()> {
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(Duration::from_secs(60)))
}

impl Server {
    pub fn bind(config: Config) -> Result<Self> {
        raise_file_limit();
        let has_password = config.has_password;
        Ok(Self {
            tls: config
                .tls
                .as_ref()
                .map(|(certificates, key)| load_tls(certificates, key))
                .transpose()?,
            pg: bind(&config.pg, "--pg", has_password)?,
            http: bind(&config.http, "--http", has_password)?,
            config,
        })
    }

    /// Serves until SIGINT or SIGTERM, and then ends the connections. `ready` is given the
    /// PostgreSQL and HTTP addresses once both answer.
    pub fn serve(
        self,
        service: Arc<Service>,
        ready: impl FnOnce(SocketAddr, SocketAddr),
    ) -> Result<()> {
        let Self { config, pg, http, tls } = self;
        let runtime = runtime(config.max_connections)?;
        let context = Arc::new(Context {
            config,
            service,
            clients: Clients::default(),
            logins: Default::default(),
            page_logins: Default::default(),
            downloads: Default::default(),
            tls,
        });
        let outcome = runtime.block_on(async {
            let (mut signals, addresses) =
                (Signals::new()?, (pg.local_addr()?, http.local_addr()?));
            let [pg, http] = [pg, http].map(|listener| {
                listener
                    .set_nonblocking(true)
                    .and_then(|()| tokio::net::TcpListener::from_std(listener))
            });
            let accepting =
                futures::future::join(pg::accept(pg?, &context), http::accept(http?, &context));
            ready(addresses.0, addresses.1);
            tokio::select! {
                _ = accepting => {}
                () = context.clients.watch() => {}
                () = signals.next() => {}
            }
            // A second one does not wait for the sinks.
            tokio::spawn(async move {
                signals.next().await;
                std::process::exit(1);
            });
            context.clients.stop().await;
            Ok(())
        });
        let outcome = outcome.and_then(|()| context.service.stop());
        runtime.shutdown_background();
        outcome
    }
}

fn runtime(max_connections: usize) -> Result<Runtime> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime
        .worker_threads(2)
        .max_blocking_threads(2 * max_connections)
        .thread_stack_size(viewmill_sql::STACK_BYTES);
    Ok(runtime.thread_name("http").enable_all().build()?)
}

/// The next connection. A failure, such as too many open files, only makes it wait.
async fn next_connection(listener: &tokio::net::TcpListener) -> tokio::net::TcpStream {
    loop {
        match listener
            .accept()
            .await
            .and_then(|(stream, _)| tune((&stream).into()).map(|()| stream))
        {
            Ok(stream) => return stream,
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

fn too_many_clients(config: &Config) -> Error {
    let message = format!("there are already {} connections", config.max_connections);
    Code::TooManyClients.error(message).with_hint("close one, or raise --max-connections")
}

fn too_much_to_load() -> Error {
    Code::Limit
        .error(format!("one load may have at most {} GiB", MAX_LOAD_BYTES >> 30))
        .with_hint("send it in parts, or read it as a file source")
}

/// Fails if a relation's changes could not be told from the fields that are added to them.
fn check_no_diff(schema: &arrow::datatypes::Schema) -> Result<()> {
    match schema.index_of(viewmill_format::DIFF_FIELD) {
        Ok(_) => Err(Code::BadStatement
            .error("a relation with a column called _diff cannot be followed")
            .with_hint("follow a query that renames it")),
        Err(_) => Ok(()),
    }
}
