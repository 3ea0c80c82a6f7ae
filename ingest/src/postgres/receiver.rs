//! Takes the stream's events, and hands each change to the decoders of its table.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_postgres::pgoutput::{self, Message, Relation};
use viewmill_postgres::{Bell, Event, Stream};

use super::decoder::{Decoder, Outlet};
use super::history::{History, Transaction, broken};
use super::load::{Load, Outcome, is_tables_fault};

/// A transaction that is sent this long after its commit is part of a backlog.
const BACKLOG_MICROS: i64 = 100_000;
/// In a backlog, events gather in the socket for this long, which spares both sides many wake-ups.
const BACKLOG_REST: Duration = Duration::from_millis(1);
/// A read returns after about this long, so that others get their turn.
const MAX_READ_TIME: Duration = Duration::from_millis(50);

/// A read ends at the first commit after so many changes or bytes.
#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub bytes: usize,
    /// How long it waits for its first event.
    pub patience: Duration,
}

/// A partition is described after its root, before the first change that is sent in the root's name.
pub(super) struct Partition {
    pub root: u32,
    pub oid: u32,
    pub transaction: Transaction,
}

struct Open {
    transaction: Transaction,
    /// It is known from its first change on. One that is not new has been applied before.
    is_new: Option<bool>,
}

/// How much has come since the tables last had whole transactions.
#[derive(Default)]
struct Taken {
    changes: usize,
    bytes: usize,
}

pub(super) struct Receiver {
    stream: Stream,
    pub history: History,
    open: Option<Open>,
    /// The last description of each of the database's tables, beside its message.
    relations: BTreeMap<u32, (Relation, Bytes)>,
    /// The live tables, under the database's table that each is read from.
    decoders: BTreeMap<u32, Vec<Decoder>>,
    pub load: Option<Load>,
    /// The tables that have been left for an error, and that have yet to be stopped.
    pub failures: Vec<(RelationId, Error)>,
    /// The partitions that changes have come from, as far as their tables have yet to hear of them.
    pub partitions: Vec<Partition>,
    /// The table that was last described, if no change has come since.
    described: Option<u32>,
    is_behind: bool,
    taken: Taken,
    /// The tables that the open transaction has changed.
    touched: Vec<u32>,
}

impl Receiver {
    pub fn new(stream: Stream, history: History) -> Self {
        Self {
            stream,
            history,
            open: None,
            relations: BTreeMap::new(),
            decoders: BTreeMap::new(),
            load: None,
            failures: Vec::new(),
            partitions: Vec::new(),
            described: None,
            is_behind: false,
            taken: Taken::default(),
            touched: Vec::new(),
        }
    }

    pub fn is_in_transaction(&self) -> bool {
        self.open.is_some()
    }

    /// The database's tables whose changes are applied.
    pub fn oids(&self) -> Vec<u32> {
        self.decoders.keys().copied().collect()
    }

    pub fn follow(&mut self, decoder: Decoder) {
        self.decoders.entry(decoder.plan.origin.oid).or_default().push(decoder);
    }

    fn unfollow(&mut self, table: RelationId) {
        self.decoders.retain(|_, decoders| {
            decoders.retain(|decoder| decoder.table != table);
            !decoders.is_empty()
        });
    }

    /// Gives the table no more changes, and no snapshot that is being read.
    pub fn leave(&mut self, table: RelationId) {
        self.unfollow(table);
        if let Some(load) = &mut self.load {
            load.tables.retain(|other| *other != table);
        }
        self.load.take_if(|load| load.tables.is_empty());
    }

    pub fn hold_for(&mut self, mut load: Load) {
        for oid in Vec::from_iter(load.oids()) {
            if let Some((_, message)) = self.relations.get(&oid) {
                load.hold(oid, 0, message);
            }
        }
        self.load = Some(load);
    }

    /// The load, if it has failed, or has its snapshot and the stream has passed that.
    pub fn take_ended_load(&mut self) -> Result<Option<Load>> {
        self.load.iter_mut().try_for_each(Load::poll)?;
        Ok(self.load.take_if(|load| match &load.outcome {
            Some(Outcome::Read(snapshot)) => self.history.has_reached(snapshot.place),
            outcome => outcome.is_some(),
        }))
    }

    pub fn confirm(&mut self) {
        if self.history.has_reached(0) {
            self.stream.confirm(self.history.position.reach);
        }
    }

    /// Says whether it has ended between transactions. The tables then have all that it has read.
    pub fn read(&mut self, outlet: &mut Outlet, limits: Limits, bell: &Bell) -> Result<bool> {
        let deadline = Instant::now() + MAX_READ_TIME;
        let was_open = self.open.is_some();
        let mut patience = limits.patience;
        let mut has_rested = false;
        for count in 1usize.. {
            let Some(event) = self.stream.next(patience, bell).map_err(lasting)? else {
                if self.is_behind && !has_rested && Instant::now() < deadline {
                    std::thread::sleep(BACKLOG_REST);
                    has_rested = true;
                    continue;
                } else if self.open.is_some() && patience.is_zero() {
                    patience = MAX_READ_TIME;
                    continue;
                }
                break;
            };
            patience = Duration::ZERO;
            has_rested = false;
            self.take(event, outlet)?;
            let is_full = self.taken.changes >= limits.rows || self.taken.bytes >= limits.bytes;
            if self.open.is_none() && (is_full || was_open)
                || count.is_multiple_of(256) && Instant::now() >= deadline
            {
                break;
            }
        }
        if self.open.is_some() {
            return Ok(false);
        }
        if std::mem::take(&mut self.taken).changes > 0 {
            for oid in self.oids() {
                self.each_decoder(oid, outlet, |decoder, outlet| decoder.flush(outlet))?;
            }
        }
        Ok(true)
    }

    fn take(&mut self, event: Event, outlet: &mut Outlet) -> Result<()> {
        match event {
            Event::Begin { final_lsn, xid, commit_time_micros: micros } => {
                let transaction = Transaction { commit: final_lsn.as_u64(), xid, micros };
                self.open = Some(Open { transaction, is_new: None });
                self.touched.clear();
            }
            Event::XLogData { data, server_time_micros, .. } => {
                if let Some(open) = &self.open {
                    self.is_behind = server_time_micros - open.transaction.micros > BACKLOG_MICROS;
                }
                self.take_message(&data, outlet)?;
            }
            Event::Commit { end_lsn, .. } => {
                if let Some(Open { transaction, is_new: Some(_) }) = self.open.take() {
                    self.history.note(transaction);
                }
                self.history.pass(end_lsn.as_u64())?;
            }
            Event::KeepAlive { wal_end, .. } if self.open.is_none() => {
                self.is_behind = false;
                self.history.pass(wal_end.as_u64())?;
            }
            _ => {}
        }
        Ok(())
    }

    fn take_message(&mut self, bytes: &Bytes, outlet: &mut Outlet) -> Result<()> {
        let message = pgoutput::parse(bytes)?;
        if let Some((oid, open)) = self.described.take().zip(self.open.as_ref())
            && let Message::Change(root, _) = message
            && root != oid
        {
            self.partitions.push(Partition { root, oid, transaction: open.transaction });
        }
        match message {
            Message::Relation(relation) => {
                let oid = relation.oid;
                self.described = Some(oid);
                for decoder in self.decoders.get_mut(&oid).into_iter().flatten() {
                    decoder.forget_relation();
                }
                self.load.iter_mut().for_each(|load| load.hold(oid, 0, bytes));
                // A slice would keep the socket's whole buffer.
                self.relations.insert(oid, (relation, Bytes::copy_from_slice(bytes)));
            }
            Message::Change(oid, change) if self.is_wanted(oid, bytes)? => {
                self.match_relation(oid, outlet);
                self.each_decoder(oid, outlet, |decoder, outlet| decoder.take(change, outlet))?;
            }
            Message::Truncate(oids) => {
                for oid in oids {
                    if self.is_wanted(oid, bytes)? {
                        self.match_relation(oid, outlet);
                        self.each_decoder(oid, outlet, |decoder, outlet| {
                            decoder.truncate(outlet);
                            Ok(())
                        })?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Says whether a change is one to apply. If so it is counted, and held for a load that needs it.
    fn is_wanted(&mut self, oid: u32, message: &[u8]) -> Result<bool> {
        let Some(open) = self.open.as_mut().filter(|_| self.relations.contains_key(&oid)) else {
            return Err(Code::Protocol.error("PostgreSQL has sent a change out of its order"));
        };
        let is_new = match open.is_new {
            Some(is_new) => is_new,
            None => *open.is_new.insert(self.history.is_new(open.transaction)?),
        };
        if is_new {
            self.taken.changes += 1;
            self.taken.bytes += message.len();
            self.load.iter_mut().for_each(|load| load.hold(oid, open.transaction.commit, message));
        }
        Ok(is_new)
    }

    /// Leaves the tables that a new description of `oid` does not fit. Each keeps the earlier
    /// transactions, unless the open one has changed it already.
    fn match_relation(&mut self, oid: u32, outlet: &mut Outlet) {
        let is_touched = self.touched.contains(&oid);
        if !is_touched {
            self.touched.push(oid);
        }
        let mut misfits = Vec::new();
        for decoder in self.decoders.get_mut(&oid).into_iter().flatten() {
            if let Err(cause) = decoder.match_relation(&self.relations[&oid].0) {
                if is_touched || decoder.flush(outlet).is_err() {
                    outlet.tables.forget(decoder.table);
                }
                misfits.push((decoder.table, cause));
            }
        }
        misfits.into_iter().for_each(|(table, cause)| self.fail(table, cause));
    }

    /// A table for which `work` fails is left where its last epoch ended.
    fn each_decoder(
        &mut self,
        oid: u32,
        outlet: &mut Outlet,
        mut work: impl FnMut(&mut Decoder, &mut Outlet) -> Result<()>,
    ) -> Result<()> {
        let mut failures = Vec::new();
        for decoder in self.decoders.get_mut(&oid).into_iter().flatten() {
            match work(decoder, outlet) {
                Err(error) if is_tables_fault(&error) => failures.push((decoder.table, error)),
                outcome => outcome?,
            }
        }
        for (table, cause) in failures {
            outlet.tables.forget(table);
            self.fail(table, cause);
        }
        Ok(())
    }

    /// Gives a table no more changes, but leaves it any snapshot that is being read.
    fn fail(&mut self, table: RelationId, cause: Error) {
        self.unfollow(table);
        self.failures.push((table, cause));
    }
}

/// Any new stream would meet the same change: one from a time when the publication was gone, or one
/// with a text that is not in its encoding.
fn lasting(error: Error) -> Error {
    if error.is(Code::UndefinedObject) || error.is(Code::BadEncoding) {
        let cause = broken(format!("the stream cannot go on: {}", error.message()));
        return error.hint().into_iter().fold(cause, Error::with_hint);
    }
    error
}
