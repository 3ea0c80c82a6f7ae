//! Lake tables. A query reads their files where they are. For the views over one, its listings are
//! compared, and each difference becomes one epoch.
//!
//! In a lake table's changes the first column is each row's file, and the table's own follow.

mod copy;
mod follow;
mod reads;
mod statements;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_lake::Lake;

pub(crate) use copy::FileChanges;
use copy::Kept;
pub(crate) use reads::LakeReads;

use crate::catalog::{Body, Catalog, Entry};
use crate::connectors::Connector;
use crate::epochs::State;
use crate::journal::Record;

/// A session's own external tables.
pub(crate) type Temporary = BTreeMap<RelationId, Entry>;

pub(crate) struct LakeTable {
    pub connector: Connector,
    pub lake: Arc<Lake>,
    pub kept: Kept,
    /// Why its views are not being brought up to date.
    pub trouble: Option<Error>,
    /// Is held from a listing until the views have it.
    turn: Arc<Mutex<()>>,
    follower: Option<std::thread::Thread>,
    /// Its views have matched a listing since the start.
    pub has_caught_up: Arc<AtomicBool>,
}

/// Does `work`, which waits on a store, on a thread of its own, so that `watch` can end the wait.
fn watched<T: Send + 'static>(
    watch: &dyn Fn() -> Result<()>,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = crossbeam::channel::bounded(1);
    std::thread::Builder::new()
        .name("listing".into())
        .spawn(move || sender.send(Error::catch(work)).is_ok())?;
    loop {
        match outcome.recv_timeout(std::time::Duration::from_millis(20)) {
            Ok(outcome) => return outcome,
            Err(_) => watch()?,
        }
    }
}

impl LakeTable {
    pub fn new(connector: Connector, lake: Lake) -> Self {
        Self {
            connector,
            lake: Arc::new(lake),
            kept: Kept::default(),
            trouble: None,
            turn: Arc::default(),
            follower: None,
            has_caught_up: Arc::default(),
        }
    }

    /// One that is being read from the data folder. It must be redirected before it is listed.
    pub fn unopened(connector: Connector, kept: Kept) -> Result<Self> {
        let mut options = viewmill_change::OptionList::default();
        [("format", "PARQUET"), ("uris", "/")]
            .into_iter()
            .for_each(|(name, value)| _ = options.set(name.into(), value.into()));
        let lake = Lake::open(options, "".as_ref(), Default::default(), Default::default())?;
        Ok(Self { kept, ..Self::new(connector, lake) })
    }

    /// Has its follower find that it is gone, and says how many bytes it kept.
    pub fn leave(&self) -> usize {
        self.follower.iter().for_each(std::thread::Thread::unpark);
        self.kept.size().1
    }

    /// Goes on with other options or another connection.
    pub fn redirect(&mut self, connector: Connector, lake: Lake) {
        (self.connector, self.lake, self.kept.matched) = (connector, Arc::new(lake), None);
        self.follower.iter().for_each(std::thread::Thread::unpark);
    }
}

impl Catalog {
    pub fn lake_mut(&mut self, id: RelationId) -> Result<&mut LakeTable> {
        let title = self.get(id)?.title();
        match self.entries.get_mut(&id).map(|entry| &mut entry.body) {
            Some(Body::Lake(table)) => Ok(table),
            _ => Err(Code::WrongKind.error(format!("{title} is not an external table"))),
        }
    }

    /// The lake tables among `ids` and under them.
    pub fn lakes_under(&self, ids: impl IntoIterator<Item = RelationId>) -> Vec<RelationId> {
        let mut under = if self.lakes.is_empty() { Vec::new() } else { self.upstream(ids) };
        under.retain(|id| self.lakes.contains(id));
        under
    }
}

impl State {
    /// Why a view over a lake table may not have the rows that a query on the table would read.
    pub fn lake_lag(&self, id: RelationId) -> Option<String> {
        self.catalog.lakes_under([id]).into_iter().find_map(|id| {
            let (entry, table) = (&self.catalog.entries[&id], self.catalog.entries[&id].lake()?);
            let is_ahead = table.lake.cached().zip(table.kept.matched).is_some_and(
                |(cached, (taken, digest))| cached.taken < taken && cached.digest != digest,
            );
            let why = if is_ahead {
                "has a cache that lists other files"
            } else {
                table.trouble.as_ref().map(|_| "cannot be followed at the moment")?
            };
            Some(format!("{} {why}", entry.title()))
        })
    }

    /// Lets go of what lake tables have kept for views that are gone.
    pub fn release_lakes(&mut self) -> Result<()> {
        for id in self.catalog.lakes.clone() {
            let is_read = self
                .catalog
                .entries
                .values()
                .filter_map(Entry::materialized)
                .any(|view| view.inputs.contains(&id));
            let table = self.catalog.lake_mut(id)?;
            if !is_read && table.kept.cover.is_some() {
                let bytes = table.kept.size().1;
                (table.kept, table.trouble) = Default::default();
                self.journal.note(Record::Files(id, FileChanges::default()));
                self.journal.waste(bytes);
            }
        }
        Ok(())
    }
}
