//! A table in PostgreSQL that has the relation's rows. Each transaction there holds whole epochs,
//! and moves the table's row in `viewmill_progress`. It does so only from where this sink last left
//! that row, so of two writers one fails.

mod columns;
mod statements;

use std::time::Duration;

use arrow::datatypes::SchemaRef;
use viewmill_change::{Code, Error, OptionList, Result};
use viewmill_postgres::{Client, Parameter, Settings, TableName};

use self::statements::Target;
use crate::backlog::Delivery;
use crate::destination::{Committed, Delivered, Destination, START_OVER, lost_record};
use crate::envelope::{Envelope, Order, Wrapper};

const PROGRESS_TABLE: &str = "viewmill_progress";

/// A commit must last, a writer that has vanished must let go of its locks, and a wait must show.
const SESSION: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET idle_in_transaction_session_timeout = '1min';
    SET lock_timeout = '5s';
    SET default_transaction_isolation = 'read committed'";

pub(crate) struct Database {
    settings: Settings,
    table: TableName,
    progress: TableName,
    wrapper: Wrapper,
    session: Option<Session>,
}

struct Session {
    client: Client,
    target: Target,
    last: Option<Committed>,
}

/// The client has a time limit of its own.
fn unwatched() -> Result<()> {
    Ok(())
}

/// A commit as the progress table has it.
fn record(committed: Option<Committed>) -> String {
    serde_json::to_string(&committed).expect("it is plain data")
}

impl Database {
    /// It writes by key if the rows have one, and otherwise adds and removes copies.
    pub fn wrapper(
        options: &mut OptionList,
        rows: &SchemaRef,
        key: Option<&[usize]>,
    ) -> Result<Wrapper> {
        let has_key = options.get("key").is_some() || key.is_some_and(|key| !key.is_empty());
        let mut own = OptionList::default();
        let envelope =
            options.choice("envelope", &["append", "upsert"].map(|word| (word, word)))?;
        // A relation of one row has a key of no columns, which is of no use there.
        let wants_key = has_key || envelope.is_some() && key.is_none();
        if envelope != Some("append") && !wants_key {
            return Ok(Wrapper::bare(rows));
        }
        own.set("envelope".into(), envelope.unwrap_or("upsert").into());
        if envelope != Some("append")
            && let Some(key) = options.text("key")
        {
            own.set("key".into(), key);
        }
        Wrapper::new(&mut own, rows, key, true)
    }

    pub fn new(options: &mut OptionList, connection: OptionList, wrapper: Wrapper) -> Result<Self> {
        let table = TableName::take(options)?;
        columns::check_names(&wrapper.rows)?;
        let progress = TableName { schema: table.schema.clone(), name: PROGRESS_TABLE.into() };
        if table == progress {
            return Err(OptionList::invalid("table", PROGRESS_TABLE, "any other name"));
        }
        Ok(Self { settings: Settings::new(connection)?, table, progress, wrapper, session: None })
    }

    /// A session with a transaction open, in which the progress table exists and no other sink is starting.
    fn begin_opening(&self) -> Result<Client> {
        let client = Client::connect(&self.settings, &unwatched)?;
        client.run(SESSION, &unwatched)?;
        let lock = format!("BEGIN; SELECT pg_advisory_xact_lock(hashtext('{PROGRESS_TABLE}'))");
        client.run(&lock, &unwatched)?;
        if !exists(&client, &self.progress)? {
            let progress = self.progress.quoted();
            let sql = format!(
                "CREATE TABLE {progress} (relation regclass PRIMARY KEY, committed text NOT NULL)"
            );
            client.run(&sql, &unwatched)?;
        }
        Ok(client)
    }

    /// Makes the table if it is missing, and fails if it has rows.
    fn provide_empty(&self, client: &Client) -> Result<Target> {
        let table = self.table.quoted();
        if !exists(client, &self.table)? {
            client.run(&columns::definition(&table, &self.wrapper), &unwatched)?;
        } else if !client
            .query(&format!("SELECT FROM {table} LIMIT 1"), &[], &unwatched)?
            .is_empty()
        {
            return Err(Code::WrongState
                .error("the table has rows that are not this sink's")
                .with_hint(format!(
                    "choose another table, or in PostgreSQL run TRUNCATE {}",
                    self.table
                )));
        }
        Target::new(client, &self.table, &self.wrapper)
    }

    /// Takes a lock on the table's name that lasts as long as the session. Each writer holds it
    /// shared, and a sink that is yet to write must for a moment be its only holder.
    fn lock_name(&self, client: &Client, is_new: bool) -> Result<()> {
        let table = self.table.quoted();
        let name = [Parameter::Text(&table)];
        let lock = |function: &str| {
            let sql =
                format!("SELECT {function}(hashtext('{PROGRESS_TABLE}'), hashtext($1))::text");
            client.query(&sql, &name, &unwatched).map(drop)
        };
        if is_new {
            lock("pg_advisory_xact_lock").map_err(|error| match error.is(Code::Conflict) {
                true => Code::WrongState
                    .error("another sink is writing to it")
                    .with_hint("drop that sink, or choose another table"),
                false => error,
            })?;
        }
        lock("pg_advisory_lock_shared")
    }

    fn start(&self, sink: u64, delivered: Delivered) -> Result<Session> {
        let client = self.begin_opening()?;
        let progress = self.progress.quoted();
        let table = self.table.quoted();
        let name = [Parameter::Text(&table)];
        // The lock waits for a commit that an earlier session may still be making.
        let sql =
            format!("SELECT committed FROM {progress} WHERE relation = to_regclass($1) FOR UPDATE");
        let rows = client.query(&sql, &name, &unwatched)?;
        let last = rows.first().and_then(|row| serde_json::from_str(row.try_get(0).ok()?).ok()?);
        let last = last.filter(|last: &Committed| last.sink == sink);
        let target = if last.is_some() {
            self.lock_name(&client, false)?;
            Target::new(&client, &self.table, &self.wrapper)?
        } else if delivered == Delivered::Something {
            return Err(lost_record().followed_by(", as when the table is dropped"));
        } else {
            self.lock_name(&client, true)?;
            let target = self.provide_empty(&client)?;
            let sql = format!(
                "DELETE FROM {progress} WHERE relation = $1::regclass \
                 OR NOT EXISTS (SELECT FROM pg_class WHERE oid = relation)"
            );
            client.change(&sql, &name, &unwatched)?;
            let sql = format!("INSERT INTO {progress} VALUES ($1::regclass, '{}')", record(None));
            client.change(&sql, &name, &unwatched)?;
            target
        };
        client.run("COMMIT", &unwatched)?;
        Ok(Session { client, target, last })
    }

    /// Says whether it has committed, which it does not if the progress is not as the session left it.
    fn commit(&self, session: &Session, epochs: &[Delivery], goal: Committed) -> Result<bool> {
        let Session { client, target, last } = session;
        let changes = Vec::from_iter(epochs.iter().flat_map(|(_, changes)| changes).cloned());
        let net = self.wrapper.wrap(goal.epoch, &changes, Order::Any)?;
        client.run("BEGIN", &unwatched)?;
        let sql = format!(
            "UPDATE {} SET committed = $3 WHERE relation = to_regclass($1) AND committed = $2",
            self.progress.quoted()
        );
        let texts = [self.table.quoted(), record(*last), record(Some(goal))];
        if client.change(&sql, &texts.each_ref().map(|text| Parameter::Text(text)), &unwatched)?
            == 0
        {
            return Ok(false);
        }
        for wrapped in net {
            target.apply(client, &wrapped.changes, last.is_none()).map_err(with_remedy)?;
        }
        client.run("COMMIT", &unwatched).map(|()| true)
    }

    fn blame(&self, mut error: Error) -> Error {
        if error.is(Code::Forbidden) {
            error = error.with_hint(format!(
                "the role {} needs SELECT, INSERT, UPDATE and DELETE on the table and on {}, or CREATE on their schema to make them",
                self.settings.role(),
                self.progress
            ));
        }
        error.at(format_args!("table {}", self.table))
    }
}

/// For an error in writing rows.
fn with_remedy(error: Error) -> Error {
    match error.is(Code::WrongState) || error.is(Code::BadEncoding) {
        true => error.with_hint(format!(
            "mend the row here or the table there; if the sink then stays stalled, {START_OVER}"
        )),
        false => error,
    }
}

fn exists(client: &Client, table: &TableName) -> Result<bool> {
    let name = table.quoted();
    let sql = "SELECT to_regclass($1) IS NOT NULL";
    Ok(client.one(sql, &[Parameter::Text(&name)], &unwatched)?.get(0))
}

impl Destination for Database {
    /// It goes through the start, and leaves without a commit.
    fn claim(&mut self) -> Result<()> {
        let tried = self.begin_opening().and_then(|client| {
            let only_inserts = self.wrapper.envelope == Envelope::Append;
            self.provide_empty(&client)?.try_out(&client, only_inserts)?;
            let progress = self.progress.quoted();
            client.run(
                &format!("UPDATE {progress} SET committed = '' WHERE false; ROLLBACK"),
                &unwatched,
            )
        });
        tried.map_err(|error| self.blame(error))
    }

    fn open(&mut self, sink: u64, _: u64, delivered: Delivered) -> Result<Option<Committed>> {
        self.session = None;
        let session = self.start(sink, delivered).map_err(|error| self.blame(error))?;
        Ok(self.session.insert(session).last)
    }

    fn write(&mut self, epochs: &[Delivery], goal: Committed) -> Result<Option<Committed>> {
        let mut session = self.session.take().expect("it was opened");
        if !self.commit(&session, epochs, goal).map_err(|error| self.blame(error))? {
            return Ok(None);
        }
        session.last = Some(goal);
        self.session = Some(session);
        Ok(Some(goal))
    }

    fn spacing(&self) -> Duration {
        Duration::from_millis(20)
    }
}
