//! The sources that are read together, so that a transaction of their database is within one epoch.
//! Any other source is a group of one.
//!
//! Whoever reads one of a group holds them all. They are taken in the order of their tables' ids, as
//! by everyone who holds several sources, so two readers cannot wait for each other.

use std::sync::Arc;

use parking_lot::FairMutexGuard;
use viewmill_catalog::Catalog;
use viewmill_change::{Error, RelationId, Result};
use viewmill_ingest::Source;

use crate::feed::Feed;
use crate::interrupt::Watch;
use crate::snapshot::Snapshot;

/// A table whose source nobody else can read for the moment.
pub(crate) struct Locked<'a> {
    pub id: RelationId,
    pub feed: &'a Feed,
    pub source: FairMutexGuard<'a, Box<dyn Source>>,
}

/// The sources that may be in one table's group. Only with their locks can that be settled.
pub(crate) struct Group {
    table: RelationId,
    feeds: Vec<(RelationId, Arc<Feed>)>,
}

impl Group {
    pub fn of(snapshot: &Snapshot, table: RelationId, feed: &Arc<Feed>) -> Self {
        let mut feeds = vec![(table, feed.clone())];
        if feed.transaction_topic.is_some() {
            feeds.extend(snapshot.feeds().into_iter().filter(|(id, other)| {
                *id != table && other.transaction_topic == feed.transaction_topic
            }));
            feeds.sort_by_key(|(id, _)| *id);
        }
        Self { table, feeds }
    }

    /// Waits until nobody else is reading them, and returns those that are in the group.
    pub fn lock(&self, watch: Watch) -> Result<Vec<Locked<'_>>> {
        let mut tables = Vec::new();
        for (id, feed) in &self.feeds {
            tables.push(Locked { id: *id, feed, source: feed.source(watch)? });
        }
        if tables.len() > 1 {
            // Another cluster may have a topic with the same name.
            let own = tables.iter().find(|table| table.id == self.table);
            let key = own.and_then(|table| table.source.transaction_group());
            tables.retain(|table| table.source.transaction_group() == key);
        }
        Ok(tables)
    }
}

/// Whether one of the tables has stopped. Then they all have, those that have joined since too.
pub(super) fn has_stopped(tables: &[Locked]) -> bool {
    let cause = tables.iter().find_map(|table| table.feed.tally.figures.lock().stopped.clone());
    let Some(cause) = cause else { return false };
    for table in tables {
        table.feed.tally.figures.lock().stopped.get_or_insert_with(|| cause.clone());
    }
    true
}

/// The group's error as it may be shown. Its hint is for the table whose topic it names, or else for
/// the first.
pub(super) fn worded(tables: &[Locked], catalog: &Catalog, error: Error) -> Error {
    let is_named = |table: &&Locked| {
        let connector = catalog.entries.get(&table.id).and_then(|entry| entry.connector());
        let options = connector.and_then(|connector| catalog.options(connector).resolved().ok());
        let topic = options.and_then(|(mut options, _)| options.text("topic"));
        topic.is_some_and(|topic| error.message().contains(&format!("topic \"{topic}\"")))
    };
    let at_fault = tables.iter().find(is_named).unwrap_or(&tables[0]);
    let hidden = tables.iter().fold(error, |error, table| table.feed.tally.hide(error));
    at_fault.feed.tally.worded(hidden)
}
