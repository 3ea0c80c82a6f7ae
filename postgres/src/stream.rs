//! A replication session: the commands that make slots, and then the stream of committed transactions.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
pub use pgwire_replication::ReplicationEvent as Event;
use pgwire_replication::{ReplicationClient, ReplicationConfig};
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};
use viewmill_change::Result;

use crate::names::quoted;
use crate::settings::{CONNECT_TIMEOUT, NO_TIME_LIMITS, SPELLING, Settings};
use crate::{Lsn, Watch, new_runtime, wait};

/// The most events that are read ahead. The rest wait in the socket and in the database.
const MAX_EVENTS: usize = 128;
/// How soon the database hears of a confirmed position.
const STATUS_INTERVAL: Duration = Duration::from_millis(100);
/// While nobody reads the stream, the database is told this often that its client is alive.
const HEARTBEAT: Duration = Duration::from_millis(500);

/// Ends a wait for events from another thread.
#[derive(Clone, Default)]
pub struct Bell(Arc<Notify>);

impl Bell {
    pub fn ring(&self) {
        self.0.notify_one();
    }
}

pub struct Stream {
    client: ReplicationClient,
    runtime: Arc<Runtime>,
    settings: Settings,
    events: VecDeque<Event>,
    confirmed: Lsn,
    /// It differs between servers, other than a server and its standbys.
    pub system: String,
    /// Where the log ended when the session began.
    pub end: Lsn,
}

impl Stream {
    /// A session that will read `publication` from `slot` once it is started, and give the
    /// transactions that commit at `start` or later.
    pub(crate) fn connect(
        settings: &Settings,
        (slot, publication): (&str, &str),
        start: Lsn,
        watch: Watch,
    ) -> Result<Self> {
        let password = settings.password.clone().unwrap_or_default();
        let mut config = ReplicationConfig::new(
            &settings.host,
            &settings.user,
            password,
            &settings.database,
            quoted(slot),
            quoted(publication),
        );
        config.port = settings.port;
        config.tls = settings.tls.clone();
        config.start_lsn = start.into();
        // The server takes no notice of zero, so nothing is confirmed by starting.
        config.ack_lsn = Some(0.into());
        config.status_interval = STATUS_INTERVAL;
        config.buffer_events = MAX_EVENTS;
        config.application_name = Some(settings.application_name());
        let sets = SPELLING.map(|(name, value)| format!("-c {name}={value} "));
        config.options = Some(format!("{}-c search_path=pg_catalog", sets.concat()));
        let runtime = Arc::new(new_runtime()?);
        let (client, identity) = wait(&runtime, watch, async {
            let opened = timeout(CONNECT_TIMEOUT, async {
                let mut client = ReplicationClient::connect_gated(config).await?;
                let identity = client.identify_system().await?;
                // With this, a sender that waits to make a slot notices that its client has gone.
                // A server on Windows refuses it. The statement after it starts its timer.
                let _ = client.simple_query("SET client_connection_check_interval = '1s'").await;
                client.simple_query(NO_TIME_LIMITS).await?;
                Ok((client, identity))
            });
            let opened = opened.await.map_err(|_| settings.unreachable("it does not answer"))?;
            opened.map_err(|error| settings.stream_error(error))
        })?;
        Ok(Self {
            client,
            runtime,
            settings: settings.clone(),
            events: VecDeque::new(),
            confirmed: 0,
            system: identity.system_id,
            end: identity.xlogpos.as_u64(),
        })
    }

    /// Makes a slot, once the transactions that are writing have ended. Returns where it starts,
    /// and with `EXPORT_SNAPSHOT` the name of the snapshot that has all before that.
    pub(crate) fn create_slot(
        &mut self,
        name: &str,
        (lifetime, snapshot): (&str, &str),
        watch: Watch,
    ) -> Result<(Lsn, String)> {
        let sql = format!(
            "CREATE_REPLICATION_SLOT {} {lifetime} LOGICAL pgoutput {snapshot}",
            quoted(name)
        );
        let Self { client, runtime, settings, .. } = self;
        let rows = wait(runtime, watch, async {
            client.simple_query(&sql).await.map_err(|error| settings.stream_error(error))
        })?;
        let text = |column: usize| {
            let value = rows.first().and_then(|row| row.get(column)?.as_deref());
            String::from_utf8_lossy(value.unwrap_or_default()).into_owned()
        };
        let start = pgwire_replication::Lsn::parse(&text(1));
        Ok((start.map_err(|error| settings.unreachable(error))?.as_u64(), text(2)))
    }

    pub fn start(&mut self, watch: Watch) -> Result<()> {
        let Self { client, runtime, settings, .. } = self;
        wait(runtime, watch, async {
            let started = async {
                client.start().await?;
                client.wait_started().await
            };
            started.await.map_err(|error| settings.stream_error(error))
        })?;
        let runtime = Arc::downgrade(runtime);
        std::thread::Builder::new().name("heartbeat".into()).spawn(move || beat(&runtime))?;
        Ok(())
    }

    /// The next event, unless none comes within `patience` or before the bell rings.
    pub fn next(&mut self, patience: Duration, bell: &Bell) -> Result<Option<Event>> {
        if let Some(event) = self.events.pop_front() {
            return Ok(Some(event));
        }
        let Self { client, runtime, settings, events, .. } = self;
        runtime.block_on(unconstrained(async {
            let mut next = client.recv().now_or_never();
            // The first turn looks at the socket, and the second lets the library read it.
            for _ in 0..2 {
                if next.is_none() {
                    tokio::task::yield_now().await;
                    next = client.recv().now_or_never();
                }
            }
            if next.is_none() && !patience.is_zero() {
                next = tokio::select! {
                    event = client.recv() => Some(event),
                    () = bell.0.notified() => None,
                    () = sleep(patience) => None,
                };
            }
            while let Some(event) = next {
                let event = event.map_err(|error| settings.stream_error(error))?;
                events
                    .push_back(event.ok_or_else(|| settings.unreachable("the stream has ended"))?);
                next = client.recv().now_or_never();
            }
            Ok(events.pop_front())
        }))
    }

    /// Lets the database remove its log before `position`.
    pub fn confirm(&mut self, position: Lsn) {
        self.confirmed = position;
        self.client.update_applied_lsn(position.into());
    }
}

fn beat(runtime: &Weak<Runtime>) {
    loop {
        std::thread::sleep(HEARTBEAT);
        let Some(runtime) = runtime.upgrade() else { return };
        // A reader that needs the runtime meanwhile has its turn within a moment.
        runtime.block_on(tokio::task::yield_now());
    }
}

impl Drop for Stream {
    /// Gives the last confirmed position a moment to leave.
    fn drop(&mut self) {
        let deadline = Instant::now() + 3 * STATUS_INTERVAL;
        let metrics = self.client.metrics();
        self.runtime.block_on(async {
            while metrics.last_applied_lsn().as_u64() < self.confirmed
                && self.client.is_running()
                && Instant::now() < deadline
            {
                sleep(Duration::from_millis(2)).await;
            }
        });
    }
}
