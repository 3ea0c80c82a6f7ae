//! One client's messages, in turn.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use pgwire::messages::PgWireFrontendMessage as Message;
use pgwire::messages::response::{
    CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus,
};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};
use tokio::sync::Semaphore;
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Error, Result};
use viewmill_engine::{Client, Prepared, Status};

use super::execute::Answer;
use super::extended::{Portal, Statement};
use super::startup;
use super::stream::{Formats, Until};
use super::wire::{Wire, c_string, violation};
use crate::backend::Backend;
use crate::clients::Ticket;
use crate::{Context, GREETING_TIME, too_many_clients};

/// How many recent texts are kept parsed and planned, and the longest of them.
const MAX_RECENT: usize = 128;
const MAX_RECENT_BYTES: usize = 4096;

const REPORTED_SETTINGS: [&str; 9] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "integer_datetimes",
    "IntervalStyle",
    "server_encoding",
    "server_version",
    "standard_conforming_strings",
    "TimeZone",
];

pub(super) struct Connection<'a> {
    pub wire: &'a mut Wire,
    /// The session's zone as the client was last told it.
    reported_zone: Zone,
    pub context: &'a Context,
    pub client: Client,
    backend: Arc<Backend>,
    pub statements: HashMap<String, Rc<Statement>>,
    /// Cursors too.
    pub portals: HashMap<String, Portal>,
    recent: HashMap<Rc<str>, Rc<[Prepared]>>,
    /// The text that an error's position is in.
    pub sql: Rc<str>,
}

/// The caller keeps the `ticket`, so that the server does not stop before the last error is sent.
pub(super) fn serve(
    wire: &mut Wire,
    context: &Context,
    sessions: &Semaphore,
    ticket: &mut Option<Ticket>,
) -> Result<()> {
    wire.socket.set_read_timeout(Some(GREETING_TIME))?;
    let Some(greeting) = startup::greet(wire, context)? else {
        return Ok(());
    };
    let _permit = sessions.try_acquire().map_err(|_| too_many_clients(&context.config))?;
    let login = startup::log_in(wire, &greeting, context)?;
    wire.is_trusted = true;
    wire.socket.set_read_timeout(None)?;
    let mut client = context.service.client(login);
    // As in PostgreSQL, a client that names no database means that of its user's name.
    let database = ["database", "user"].into_iter().find_map(|name| greeting.parameters.get(name));
    database.into_iter().for_each(|name| client.set_database(name));
    startup::configure(&mut client, &greeting)?;
    let backend = Arc::new(Backend::new(client.pid(), wire.socket.try_clone()?));
    // The engine must not keep the socket open through this.
    let terminated = Arc::downgrade(&backend);
    client.on_terminate(move || {
        if let Some(backend) = terminated.upgrade() {
            backend.terminate();
        }
    });
    client.introduce(wire.socket.peer_addr().ok());
    *ticket = Some(context.clients.enter(client.interrupt(), Some(backend.clone()))?);
    for name in REPORTED_SETTINGS {
        wire.send(ParameterStatus::new(name.into(), client.setting(name)?))?;
    }
    wire.send(ParameterStatus::new("session_authorization".into(), client.user_name()?))?;
    wire.send(BackendKeyData::new(backend.pid, SecretKey::I32(backend.secret)))?;
    let reported_zone = client.zone();
    let (statements, portals, recent) = Default::default();
    let mut connection = Connection {
        wire,
        context,
        client,
        backend,
        statements,
        portals,
        recent,
        sql: "".into(),
        reported_zone,
    };
    let outcome = connection.run();
    // A terminated connection is woken by the end of its input, which is not the cause to report.
    outcome.map_err(|error| connection.client.interrupt().check_alive().err().unwrap_or(error))
}

impl Connection<'_> {
    /// An error from here is fatal. An open transaction is rolled back when the client is dropped.
    fn run(&mut self) -> Result<()> {
        self.ready()?;
        // After an error in the extended protocol, all is ignored up to the next Sync.
        let (mut is_skipping, mut is_idle) = (false, true);
        let mut messages = 0;
        loop {
            self.backend.note_idle();
            let kind = self.wire.peek()?;
            // A cancel that comes between a statement's messages is meant for that statement.
            if std::mem::replace(&mut is_idle, matches!(kind, b'Q' | b'S' | b'E')) {
                self.client.interrupt().set(None);
            }
            messages += 1;
            self.backend.note_busy(messages);
            self.context.clients.check()?;
            self.client.interrupt().check_alive()?;
            let outcome = match self.wire.receive() {
                Ok(Message::Terminate(_)) => return Ok(()),
                Ok(_) if is_skipping && kind != b'S' => continue,
                message => Error::catch(|| self.obey(message?)),
            };
            let ends = matches!(kind, b'Q' | b'S');
            let outcome = outcome.and_then(|()| if ends { self.client.sync() } else { Ok(()) });
            is_skipping = outcome.is_err() && !ends;
            if let Err(error) = outcome {
                if self.must_end() {
                    return Err(error);
                }
                self.client.fail();
                self.client.sync()?;
                self.wire.report("ERROR", &error, &self.sql)?;
                self.wire.flush()?;
            }
            if ends {
                self.ready()?;
                self.limit_idle_transaction()?;
            }
        }
    }

    /// Whether a statement's failure ends the connection too.
    fn must_end(&self) -> bool {
        self.wire.is_broken
            || self.context.clients.check().is_err()
            || self.client.interrupt().check_alive().is_err_and(|error| error.is(Code::Terminated))
    }

    /// Fails if a transaction is open, and the client then stays silent for longer than it may.
    fn limit_idle_transaction(&mut self) -> Result<()> {
        if !matches!(self.client.status(), Status::Open | Status::Failed) {
            return Ok(());
        }
        let Some(timeout) = self.client.idle_timeout() else { return Ok(()) };
        self.backend.note_idle();
        if self.wire.wait(timeout)? {
            return Ok(());
        }
        let message = format!(
            "the connection was ended after its idle_in_transaction_session_timeout of {timeout:?}"
        );
        Err(Code::IdleTimeout.error(message).with_hint("its transaction has been rolled back"))
    }

    fn obey(&mut self, message: Message) -> Result<()> {
        match message {
            Message::Query(query) => self.simple(&query.query),
            Message::Parse(parse) => self.parse(parse),
            Message::Bind(bind) => self.bind(bind),
            Message::Describe(describe) => self.describe(describe),
            Message::Execute(execute) => self.execute_portal(execute),
            Message::Close(close) => self.close(close),
            Message::Flush(_) => self.wire.flush(),
            // The rest of a COPY that has failed is passed over.
            Message::Sync(_)
            | Message::CopyData(_)
            | Message::CopyDone(_)
            | Message::CopyFail(_) => Ok(()),
            _ => {
                self.wire.is_broken = true;
                Err(violation("this message was not expected"))
            }
        }
    }

    fn ready(&mut self) -> Result<()> {
        let status = match self.client.status() {
            Status::Open => TransactionStatus::Transaction,
            Status::Failed => TransactionStatus::Error,
            Status::Idle | Status::Implicit => {
                self.portals.retain(|_, portal| portal.outlives_transaction);
                TransactionStatus::Idle
            }
        };
        self.client.note_idle();
        if std::mem::replace(&mut self.reported_zone, self.client.zone()) != self.client.zone() {
            self.wire
                .send(ParameterStatus::new("TimeZone".into(), self.client.setting("timezone")?))?;
        }
        self.wire.send(ReadyForQuery::new(status)).and_then(|()| self.wire.flush())
    }

    /// The statements of `sql`, which are parsed and planned once if it is short and comes again.
    pub fn prepared(&mut self, sql: &str) -> Result<Rc<[Prepared]>> {
        if let Some((text, prepared)) = self.recent.get_key_value(sql) {
            self.sql = text.clone();
            return Ok(prepared.clone());
        }
        self.sql = sql.into();
        let prepared: Rc<[Prepared]> =
            self.client.parse(sql)?.into_iter().map(Prepared::reused).collect();
        if self.recent.len() >= MAX_RECENT {
            self.recent.clear();
        }
        self.recent
            .extend((sql.len() <= MAX_RECENT_BYTES).then(|| (self.sql.clone(), prepared.clone())));
        Ok(prepared)
    }

    fn simple(&mut self, sql: &str) -> Result<()> {
        let all = self.prepared(sql)?;
        for (index, prepared) in all.iter().enumerate() {
            let tag = match self.execute(prepared, &[], index + 1 < all.len())? {
                Answer::Done(tag) => tag,
                Answer::Rows(mut rows) => {
                    rows.describe(self.wire, &Formats::TEXT)?;
                    let count =
                        rows.send(self.wire, self.client.interrupt(), &Formats::TEXT, Until::End)?;
                    rows.tag(count)
                }
            };
            self.complete(&tag)?;
        }
        if all.is_empty() { self.wire.send(EmptyQueryResponse::new()) } else { Ok(()) }
    }

    pub fn complete(&mut self, tag: &str) -> Result<()> {
        self.wire.send(CommandComplete::new(c_string(tag)))
    }
}
