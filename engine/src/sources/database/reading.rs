//! Takes turns at a connection's stream, and keeps its replica in step with the catalog.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::FairMutexGuard;
use viewmill_change::{Error, RelationId, Result};
use viewmill_ingest::postgres::{Limits, Replica, Standing};
use viewmill_postgres::Lsn;

use super::epoch::{self, Gathering};
use super::status;
use crate::commands::Inspection;
use crate::databases::{
    Database, Held, Replication, database_settings, definition_of, has_tables, tables_of,
};
use crate::interrupt::{PATIENCE, Watch, to_the_end};
use crate::shared::Shared;
use crate::sources::reading::{max_epoch_bytes, max_epoch_rows, wait_for_sinks};

/// How often the position is made durable for all tables, and confirmed to the database.
const CONFIRM_INTERVAL: Duration = Duration::from_secs(1);

/// One thread's hold on a connection's stream.
pub(crate) struct Reading<'a> {
    pub(super) shared: &'a Shared,
    pub(super) id: RelationId,
    pub(super) database: &'a Database,
    pub(super) held: Held<'a>,
    pub(super) watch: Watch<'a>,
}

impl<'a> Reading<'a> {
    pub fn begin(
        shared: &'a Shared,
        id: RelationId,
        database: &'a Database,
        watch: Watch<'a>,
    ) -> Result<Self> {
        Ok(Self { shared, id, database, held: database.hold(watch)?, watch })
    }

    fn replica(&self) -> Option<&Replica> {
        self.held.replication.as_ref().map(|replication| &replication.replica)
    }

    /// Does `work` on the replication as the catalog has it now. An error other than the watch's ends
    /// the replication, and the next is made from what the tables have.
    pub(super) fn attempt<T>(
        &mut self,
        work: impl FnOnce(&mut Replication) -> Result<T>,
    ) -> Result<T> {
        let Self { shared, id, database, held, watch } = self;
        let outcome =
            Error::catch(|| work(replication(shared, *id, database, &mut held.replication)?));
        let error = match outcome {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        if watch().err().is_some_and(|own| own == error) {
            return Err(error);
        }
        if let Some(replication) = held.replication.take() {
            status::report_slot(shared, database, &replication);
        }
        Err(status::report_failure(shared, *id, error))
    }

    /// Reads once, and commits an epoch unless that ends inside a transaction.
    pub(super) fn turn(&mut self, patience: Duration) -> Result<()> {
        let Self { shared, database, watch, .. } = *self;
        self.attempt(|replication| {
            wait_for_sinks(&shared.published.latest(), |id| replication.members.contains_key(&id));
            let rows = max_epoch_rows(shared, u32::MAX);
            let limits = Limits { rows, bytes: max_epoch_bytes(shared), patience };
            let Replication { replica, members, gathered, .. } = replication;
            if replica.read(&mut Gathering { shared, members, gathered }, limits, watch)? {
                let confirms = replication.confirmed_at.elapsed() >= CONFIRM_INTERVAL;
                epoch::commit(shared, replication, confirms)?;
            }
            status::report_slot(shared, database, replication);
            status::report(shared, replication)
        })
    }

    /// Reads on to the end of a transaction, if one has been begun. A table can be altered only then.
    pub fn finish_transaction(&mut self) -> Result<()> {
        while self.replica().is_some_and(Replica::is_in_transaction) {
            (self.watch)()?;
            self.turn(PATIENCE)?;
        }
        Ok(())
    }

    pub(super) fn present_end(&mut self) -> Result<Lsn> {
        let watch = self.watch;
        self.attempt(|replication| replication.replica.present_end(watch))
    }

    pub(super) fn has_reached(&self, end: Lsn) -> bool {
        self.replica().is_some_and(|replica| replica.has_reached(end))
    }

    /// Returns once the tables have all that the database has committed so far.
    pub fn read_to_end(&mut self) -> Result<()> {
        let end = self.present_end()?;
        let mut patience = Duration::ZERO;
        loop {
            (self.watch)()?;
            self.shared.check_memory()?;
            if !has_tables(&self.shared.published.latest().catalog, self.id) {
                return Ok(());
            }
            self.turn(patience)?;
            if self.has_reached(end) {
                break;
            } else if !patience.is_zero() {
                FairMutexGuard::bump(&mut self.held.replication);
            }
            patience = PATIENCE;
        }
        let shared = self.shared;
        if shared.published.latest().is_serving {
            return Ok(());
        }
        // No follower will confirm it later.
        self.attempt(|replication| epoch::commit(shared, replication, true))
    }

    /// Gives a table a new snapshot, and fails if that leaves it stopped.
    pub fn read_again(&mut self, table: RelationId) -> Result<()> {
        let shared = self.shared;
        self.finish_transaction()?;
        self.attempt(|replication| {
            replication.replica.ask_for_snapshot(table);
            epoch::commit(shared, replication, true)
        })?;
        self.read_to_end()?;
        shared.settle(self.watch)?;
        match self.replica().and_then(|replica| replica.standing(table)) {
            Some(Standing::Stopped(cause)) => Err(cause),
            _ => Ok(()),
        }
    }
}

/// The replication, with the connection's settings and the tables that the catalog has now.
fn replication<'a>(
    shared: &Shared,
    id: RelationId,
    database: &Database,
    held: &'a mut Option<Replication>,
) -> Result<&'a mut Replication> {
    let snapshot = shared.published.latest();
    let catalog = &snapshot.catalog;
    catalog.get(id)?;
    let connection = &catalog.entries[&id];
    held.take_if(|replication| !Arc::ptr_eq(&replication.connection, connection));
    let replication = match held {
        Some(replication) => replication,
        None => {
            let (settings, _) = database_settings(catalog, id)?;
            let memory = shared.environment.memory.clone();
            database.was_read.store(true, Ordering::Relaxed);
            held.insert(Replication {
                replica: Replica::new(settings, shared.is_durable(), memory, database.bell.clone()),
                catalog: Arc::default(),
                connection: connection.clone(),
                members: Default::default(),
                gathered: Default::default(),
                confirmed_at: Instant::now(),
            })
        }
    };
    if Arc::ptr_eq(&replication.catalog, catalog) {
        return Ok(replication);
    }
    let Replication { replica, members, gathered, .. } = replication;
    for (table, _) in members.extract_if(.., |table, _| !catalog.is_named(*table)) {
        replica.remove(table);
        gathered.remove(&table);
    }
    for table in tables_of(catalog, id) {
        let entry = &catalog.entries[&table];
        if members.get(&table).is_some_and(|(known, _)| Arc::ptr_eq(known, entry)) {
            continue;
        }
        let Ok(marks) =
            shared.coordinator.inspect(&to_the_end, |reply| Inspection::Marks(table, reply))
        else {
            // It has just been dropped, or the engine has closed.
            continue;
        };
        replica.put(table, definition_of(catalog, entry, &marks)?, &marks)?;
        let feed = snapshot.feed(table).expect("outside safe mode, a connector has its feed");
        members.insert(table, (entry.clone(), feed.clone()));
    }
    replication.catalog = catalog.clone();
    Ok(replication)
}
