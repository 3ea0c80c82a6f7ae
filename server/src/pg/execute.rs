//! Runs one statement: in the engine or on the connection's own cursors.

use std::time::{Duration, Instant};

use arrow::array::ArrayRef;
use viewmill_change::{Code, Error, OptionList, Result};
use viewmill_engine::{Prepared, Status};
use viewmill_sql::{Output, Request, Statement};

use super::connection::Connection;
use super::extended::{Portal, State, no_portal};
use super::stream::{Formats, Stream};
use crate::tags::{tag, write_verb};

pub(super) enum Answer {
    /// With the statement's tag.
    Done(String),
    Rows(Stream),
}

impl Connection<'_> {
    /// With `more`, further statements follow before the message ends.
    pub fn execute(
        &mut self,
        prepared: &Prepared,
        parameters: &[ArrayRef],
        more: bool,
    ) -> Result<Answer> {
        match &prepared.statement {
            Statement::Request(request) => {
                self.client.note_running(prepared);
                self.client.check_usable()?;
                return self.request(prepared, request, parameters, more);
            }
            Statement::Query(_) => self.client.note_cursors(self.portals.keys()),
            // PostgreSQL takes this for a ROLLBACK, and says so in the tag.
            Statement::Commit if self.client.status() == Status::Failed => {
                return self.execute(&Prepared::all("ROLLBACK")?[0], &[], more);
            }
            _ => {}
        }
        let outcome = self.client.run(prepared, parameters, more)?;
        if !outcome.warnings.is_empty() && self.client.setting("client_min_messages")? != "error" {
            outcome.warnings.iter().try_for_each(|warning| self.wire.warn(warning))?;
        }
        let Some(rows) = outcome.rows else {
            return Ok(Answer::Done(tag(&prepared.statement, outcome.count)));
        };
        let mut stream = Stream::of(&rows);
        if let Statement::Write(write) = &prepared.statement {
            stream.verb = write_verb(write);
        }
        Ok(Answer::Rows(stream))
    }

    fn open(
        &mut self,
        prepared: &Prepared,
        output: &Output,
        parameters: &[ArrayRef],
    ) -> Result<Stream> {
        match output {
            Output::Subscription(subscribe) => {
                let limit = self.context.config.max_subscriptions;
                let client = &mut self.client;
                let started = on_passing_thread(|| client.subscribe(subscribe, parameters, limit));
                let (subscription, warnings) = started.map_err(|error| prepared.located(error))?;
                warnings.iter().try_for_each(|warning| self.wire.warn(warning))?;
                Stream::following(subscription, self.client.zone())
            }
            Output::Query(select) => {
                match self.execute(&prepared.part(select), parameters, true)? {
                    Answer::Rows(rows) => Ok(rows),
                    Answer::Done(_) => unreachable!("a query has rows"),
                }
            }
        }
    }

    pub fn cursor(&mut self, name: &str) -> Result<&mut Stream> {
        match self.portals.get_mut(name) {
            Some(Portal { state: State::Run(Answer::Rows(rows)), .. }) => Ok(rows),
            _ => Err(no_portal(name)),
        }
    }

    /// Takes rows from a cursor. A wait for a subscription's changes ends with no rows at the
    /// `FETCH`'s own `timeout`, or with an error at `statement_timeout`, whichever is first.
    fn fetch(&mut self, cursor: &str, count: usize, timeout: Option<Duration>) -> Result<Stream> {
        // A portal that has only been bound is a cursor too.
        let portal = self.portals.remove(cursor).ok_or_else(|| no_portal(cursor))?;
        let state = State::Run(self.answer(portal.state, true)?);
        self.portals.insert(cursor.into(), Portal { state, ..portal });
        let Some(Portal { state: State::Run(Answer::Rows(rows)), .. }) =
            self.portals.get_mut(cursor)
        else {
            return Err(no_portal(cursor));
        };
        let limit = self.client.statement_timeout();
        let limit = limit.filter(|&limit| timeout.is_none_or(|timeout| limit < timeout));
        let started = Instant::now();
        let fetched = rows.fetch(self.wire, self.client.interrupt(), count, limit.or(timeout))?;
        match limit {
            Some(limit) if fetched.waiting() == 0 && started.elapsed() >= limit => {
                let message =
                    format!("the statement was cancelled after its statement_timeout of {limit:?}");
                let hint = "to get no rows instead, give the FETCH a shorter timeout of its own";
                Err(Code::Cancelled.error(message).with_hint(hint))
            }
            _ => Ok(fetched),
        }
    }

    fn request(
        &mut self,
        prepared: &Prepared,
        request: &Request,
        parameters: &[ArrayRef],
        more: bool,
    ) -> Result<Answer> {
        match request {
            Request::Subscribe(subscribe) => {
                return self
                    .open(prepared, &Output::Subscription(subscribe.clone()), parameters)
                    .map(Answer::Rows);
            }
            Request::CopyIn { table, columns, options } => {
                let loaded = self.copy_in(table, columns, options, more);
                let count = loaded.map_err(|error| self.client.load_error(table, error))?;
                return Ok(Answer::Done(format!("COPY {count}")));
            }
            Request::CopyOut { output, options } => {
                let rows = self.open(prepared, output, parameters)?;
                return Ok(Answer::Done(format!("COPY {}", self.copy_out(rows, options)?)));
            }
            Request::Declare { cursor, output, outlives_transaction } => {
                let state = State::Run(Answer::Rows(self.open(prepared, output, parameters)?));
                let outlives_transaction =
                    *outlives_transaction || self.client.status() != Status::Open;
                self.keep_portal(
                    cursor.clone(),
                    Portal { state, formats: Formats::TEXT, outlives_transaction },
                )?;
            }
            Request::Fetch { cursor, count, returns_rows, options } => {
                let timeout = fetch_timeout(options.clone())?;
                let rows = self.fetch(cursor, count.unwrap_or(usize::MAX), timeout)?;
                return Ok(if *returns_rows {
                    Answer::Rows(rows)
                } else {
                    Answer::Done(format!("MOVE {}", rows.waiting()))
                });
            }
            Request::Close(Some(cursor)) => {
                drop(self.portals.remove(cursor).ok_or_else(|| no_portal(cursor))?)
            }
            Request::Close(None) => self.portals.clear(),
            Request::Deallocate(Some(name)) => {
                self.named_statement(name)?;
                self.statements.remove(name);
            }
            Request::Deallocate(None) => self.statements.retain(|name, _| name.is_empty()),
            Request::DiscardTemporary => self.client.discard_temporary()?,
            Request::Unlisten => {}
            Request::Prepare { name, types, statement, parameters } => {
                self.prepare(name, prepared.inner(statement, *parameters), types)?
            }
            Request::Execute { name, arguments } => {
                return self.execute_named(
                    name,
                    arguments.as_ref().map(|it| prepared.part(it)),
                    parameters,
                    more,
                );
            }
            Request::DiscardAll => {
                self.client.reset()?;
                (self.statements, self.portals) = Default::default();
            }
        }
        Ok(Answer::Done(request.verb().into()))
    }
}

fn fetch_timeout(mut options: OptionList) -> Result<Option<Duration>> {
    let timeout = options.duration("timeout")?;
    options.finish().map(|()| timeout)
}

/// Does `work` on a thread that then ends. A subscriber's own thread may last for days, and would
/// keep all the stack and the allocator's pages that planning has touched.
fn on_passing_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(viewmill_sql::STACK_BYTES);
        let thread = builder.spawn_scoped(scope, || Error::catch(work))?;
        thread.join().expect("its panics are caught")
    })
}
