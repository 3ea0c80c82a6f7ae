//! A table's source, and what it is made from.

mod intake;
mod rejected;
mod tally;

use std::sync::{Arc, OnceLock};
use std::thread::Thread;

use parking_lot::{FairMutex, FairMutexGuard};
use viewmill_catalog::{Catalog, Connector, Entry, storage};
use viewmill_change::event_time::EventTime;
use viewmill_change::{Code, Column, OptionList, RelationId, Result};
use viewmill_ingest::{FileSource, KafkaSource, Marks, Shape, Source};

pub(crate) use intake::{Intake, Rejections, Runs};
pub(crate) use rejected::{RejectedPart, RejectedRecords, Rejection};
pub(crate) use tally::{Reporter, Tally};

use crate::interrupt::{PATIENCE, Watch};

pub(crate) struct Feed {
    supply: Supply,
    pub tally: Tally,
    /// The thread that follows it.
    pub follower: Arc<OnceLock<Thread>>,
    /// Its `transaction_topic`, which never changes. It is read together only with sources that name the same.
    pub transaction_topic: Option<String>,
}

enum Supply {
    Own(FairMutex<Box<dyn Source>>),
    /// It is filled from the one stream of this connection to PostgreSQL.
    Database(RelationId),
}

impl Feed {
    pub fn of_database(connection: RelationId, tally: Tally) -> Self {
        let supply = Supply::Database(connection);
        Self { supply, tally, follower: Arc::default(), transaction_topic: None }
    }

    /// The connection whose stream fills the table, which then has no source of its own.
    pub fn database(&self) -> Option<RelationId> {
        if let Supply::Database(connection) = self.supply { Some(connection) } else { None }
    }

    /// Waits until nobody else is reading the source.
    pub fn source(&self, watch: Watch) -> Result<FairMutexGuard<'_, Box<dyn Source>>> {
        let Supply::Own(source) = &self.supply else {
            return Err(Code::Internal.error("the table is read with its connection's others"));
        };
        loop {
            match source.try_lock_for(PATIENCE) {
                Some(source) => return Ok(source),
                None => watch()?,
            }
        }
    }
}

/// All that a source is made from.
pub(crate) struct Recipe {
    pub connector: Connector,
    pub options: OptionList,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    pub event_time: Option<EventTime>,
    pub marks: Marks,
    pub may_grow: bool,
}

impl Recipe {
    /// For a table that exists, whose source has got as far as `marks`.
    pub fn of(entry: &Entry, catalog: &Catalog, marks: Marks) -> Self {
        let connector = entry.connector().cloned().unwrap_or_default();
        let key = entry.key().unwrap_or_default();
        Self {
            options: catalog.options(&connector),
            connector,
            columns: entry.plain_columns(),
            primary_key: key.iter().map(|&at| entry.columns[at].column.name.clone()).collect(),
            event_time: entry.event_time(),
            marks,
            may_grow: true,
        }
    }

    fn source(self, tally: &Tally, follower: &Arc<OnceLock<Thread>>) -> Result<Box<dyn Source>> {
        let (mut options, mut secrets) = self.options.resolved()?;
        let paths = self.connector.paths(&mut secrets)?;
        tally.figures.lock().secrets.extend(secrets);
        let make = || -> Result<Box<dyn Source>> {
            let connectors = ["file", "kafka", "postgres"].map(|word| (word, word));
            let is_kafka = match options.choice("connector", &connectors)? {
                None => return Err(options.missing("connector")),
                Some("postgres") => return Err(options.missing("connection")),
                Some(word) => word == "kafka",
            };
            let mut event_time = self.event_time;
            let (envelope, debezium, retains) =
                storage(&mut options, true, !self.primary_key.is_empty(), event_time.as_mut())?;
            let table = tally.table.lock().to_string();
            let shape = Shape {
                table: &table,
                metadata: &self.connector.metadata,
                columns: self.columns,
                primary_key: &self.primary_key,
                envelope,
                debezium,
                retains,
                event_time,
                may_grow: self.may_grow,
                marks: &self.marks,
                fence: tally.fence.clone(),
            };
            Ok(if is_kafka {
                Box::new(KafkaSource::new(options, shape, follower.clone())?)
            } else {
                Box::new(FileSource::new(options, paths, shape, &tally.reporter())?)
            })
        };
        make().map_err(|error| tally.worded(error))
    }

    pub fn feed(self, tally: Tally) -> Result<Feed> {
        let follower = Arc::default();
        let transaction_topic = self.options.clone().resolved()?.0.text("transaction_topic");
        let supply = Supply::Own(FairMutex::new(self.source(&tally, &follower)?));
        Ok(Feed { supply, tally, follower, transaction_topic })
    }

    /// A source to take the place of the one that `feed` has.
    pub fn successor(self, feed: &Feed) -> Result<Box<dyn Source>> {
        self.source(&feed.tally, &feed.follower)
    }
}
