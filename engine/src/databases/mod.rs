//! The connections to PostgreSQL that tables are read from. Each has one stream, which one thread at a
//! time reads: its follower, or a statement that must see the database's present.

mod gathered;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use parking_lot::{FairMutex, FairMutexGuard, Mutex};
use viewmill_catalog::{Body, Catalog, Entry};
use viewmill_change::{Code, RelationId, Result, Secrets};
use viewmill_ingest::Marks;
use viewmill_ingest::postgres::{Definition, Replica, drop_what_was_made};
use viewmill_postgres::{Bell, Settings};

pub(crate) use gathered::Gathered;

use crate::feed::Feed;
use crate::interrupt::{PATIENCE, Watch};

/// How long a `DROP` or a stop waits to remove what was made in a database.
const MAX_RELEASE_TIME: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(crate) struct Databases(Mutex<BTreeMap<RelationId, Arc<Database>>>);

#[derive(Default)]
pub(crate) struct Database {
    /// It is None before the first read, and after an error.
    replication: FairMutex<Option<Replication>>,
    /// How many threads other than the follower hold the replication or wait for it.
    wanting: AtomicUsize,
    pub bell: Bell,
    /// How often the log that the slot holds back has doubled since it was first worth a warning.
    pub warnings: AtomicU32,
    /// This process may have made something in the database.
    pub was_read: AtomicBool,
    pub follower: OnceLock<Thread>,
}

pub(crate) struct Replication {
    pub replica: Replica,
    /// The catalog that `connection` and `members` are from.
    pub catalog: Arc<Catalog>,
    pub connection: Arc<Entry>,
    pub members: BTreeMap<RelationId, (Arc<Entry>, Arc<Feed>)>,
    /// What the tables have of the transactions that are not yet in an epoch.
    pub gathered: BTreeMap<RelationId, Gathered>,
    pub confirmed_at: Instant,
}

pub(crate) struct Held<'a> {
    pub replication: FairMutexGuard<'a, Option<Replication>>,
    _want: Option<Want<'a>>,
}

/// It counts among its database's `wanting`.
struct Want<'a>(&'a Database);

/// The settings of a connection to PostgreSQL, and the secrets among them.
pub(crate) fn database_settings(catalog: &Catalog, id: RelationId) -> Result<(Settings, Secrets)> {
    let entry = catalog.get(id)?;
    match &entry.body {
        Body::Connection(options) if Settings::is_meant(options) => {
            let (options, secrets) = options.clone().resolved()?;
            Ok((Settings::new(options).map_err(|error| secrets.hide(error))?, secrets))
        }
        _ => {
            Err(Code::WrongKind
                .error(format!("{} is not a connection to PostgreSQL", entry.title())))
        }
    }
}

/// The tables that are read over a connection, and that have names.
pub(crate) fn tables_of(catalog: &Catalog, id: RelationId) -> impl Iterator<Item = RelationId> {
    catalog.dependants(id).filter(|(_, entry)| entry.table().is_some()).map(|(table, _)| table)
}

pub(crate) fn has_tables(catalog: &Catalog, id: RelationId) -> bool {
    tables_of(catalog, id).next().is_some()
}

/// The connections to PostgreSQL.
pub(crate) fn databases_in(catalog: &Catalog) -> impl Iterator<Item = RelationId> {
    let is_database = |entry: &Entry| matches!(&entry.body, Body::Connection(options) if Settings::is_meant(options));
    catalog.entries.iter().filter(move |(_, entry)| is_database(entry)).map(|(id, _)| *id)
}

/// How a `table` that has these `marks` is read from its database.
pub(crate) fn definition_of(catalog: &Catalog, table: &Entry, marks: &Marks) -> Result<Definition> {
    let options = catalog.options(table.connector().expect("it reads a connection"));
    Definition::new(options, table.plain_columns(), table.key().unwrap_or_default(), marks)
}

impl Database {
    /// Waits until nobody else is reading the stream. The follower gives way at once.
    pub fn hold(&self, watch: Watch) -> Result<Held<'_>> {
        self.wanting.fetch_add(1, Ordering::SeqCst);
        let want = Want(self);
        self.bell.ring();
        loop {
            match self.replication.try_lock_for(PATIENCE) {
                Some(replication) => return Ok(Held { replication, _want: Some(want) }),
                None => watch()?,
            }
        }
    }

    /// For the follower, which is unparked when the others have done.
    pub fn hold_if_unwanted(&self) -> Option<Held<'_>> {
        if self.wanting.load(Ordering::SeqCst) > 0 {
            return None;
        }
        Some(Held { replication: self.replication.try_lock()?, _want: None })
    }
}

impl Drop for Want<'_> {
    fn drop(&mut self) {
        self.0.wanting.fetch_sub(1, Ordering::SeqCst);
        if let Some(follower) = self.0.follower.get() {
            follower.unpark();
        }
    }
}

impl Databases {
    pub fn get(&self, id: RelationId) -> Arc<Database> {
        self.0.lock().entry(id).or_default().clone()
    }

    /// Removes what was made in the databases of the connections that have lost their last table, or
    /// their names, since `before`. Returns a warning for each that failed.
    pub fn release_unused(
        &self,
        before: &Catalog,
        latest: &dyn Fn() -> Arc<Catalog>,
        is_durable: bool,
    ) -> Vec<String> {
        let mut warnings = Vec::new();
        for id in databases_in(before) {
            let is_unused = || {
                let now = latest();
                !has_tables(&now, id)
                    && (has_tables(before, id) || before.is_named(id) && !now.is_named(id))
            };
            warnings.extend(self.release(before, id, &is_unused, is_durable).err());
            if !latest().entries.contains_key(&id) {
                self.0.lock().remove(&id);
            }
        }
        warnings
    }

    /// Closes the streams. With no data folder, nothing could go on from what was made for them.
    pub fn close(&self, catalog: &Catalog, is_durable: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        let ids = Vec::from_iter(self.0.lock().keys().copied());
        for id in ids {
            let database = self.get(id);
            if let Ok(mut held) = database.hold(&for_a_while()) {
                *held.replication = None;
            }
            if database.was_read.swap(false, Ordering::Relaxed) && !is_durable {
                warnings.extend(self.release(catalog, id, &|| true, false).err());
            }
        }
        warnings
    }

    fn release(
        &self,
        catalog: &Catalog,
        id: RelationId,
        is_unused: &dyn Fn() -> bool,
        is_durable: bool,
    ) -> Result<(), String> {
        if !is_unused() {
            return Ok(());
        }
        let database = self.get(id);
        let watch = for_a_while();
        let outcome = database.hold(&watch).and_then(|mut held| {
            // Another session may have made a table meanwhile.
            if !is_unused() {
                return Ok(());
            }
            *held.replication = None;
            let (settings, secrets) = database_settings(catalog, id)?;
            drop_what_was_made(&settings, is_durable, &watch).map_err(|error| secrets.hide(error))
        });
        let title = catalog.get(id).map(Entry::title).unwrap_or_default();
        outcome.map_err(|error| format!("{title} may have left a slot or a publication: {error}"))
    }
}

fn for_a_while() -> impl Fn() -> Result<()> {
    let deadline = Instant::now() + MAX_RELEASE_TIME;
    move || match Instant::now() < deadline {
        true => Ok(()),
        false => Err(Code::Cancelled.error("PostgreSQL has not answered in time")),
    }
}
