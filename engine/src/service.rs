//! An engine as a server holds it: its sources are followed, and it can say what it has and how
//! each thing is doing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use viewmill_change::{Epoch, RelationId, Result};
use viewmill_plan::SortKey;
use viewmill_sql::{ColumnDefinition, Kind, Name};

use crate::catalog::{Body, Catalog};
use crate::epochs::State;
use crate::sources::Feed;
use crate::{Client, Engine, Stats};

/// How long a client's query or write may take, unless it sets `statement_timeout`.
const STATEMENT_TIMEOUT: &str = "5min";

pub struct Service {
    engine: Engine,
    /// The sources that were there at the start.
    first_sources: OnceLock<Vec<Weak<Feed>>>,
    first_lakes: OnceLock<Vec<Weak<AtomicBool>>>,
}

/// A table, view or sink.
pub struct Object {
    pub id: RelationId,
    pub name: Name,
    pub kind: Kind,
    pub sql: String,
    pub columns: Vec<ColumnDefinition>,
    pub key: Vec<usize>,
    /// The order in which it is read.
    pub order: Vec<SortKey>,
    pub reads: Vec<RelationId>,
    pub connector: Option<String>,
    pub is_metric: bool,
}

/// How an [`Object`] is doing.
pub struct Activity {
    /// The records that a table has taken, or the changes that a view has made or a sink been sent.
    pub changes: u64,
    pub state_rows: usize,
    pub state_bytes: usize,
    pub lag_records: Option<u64>,
    pub status: &'static str,
    pub error: Option<String>,
}

pub struct Overview {
    pub epoch: Epoch,
    pub objects: Vec<(Object, Activity)>,
    pub stats: Stats,
    pub memory_bytes: u64,
    pub memory_limit: Option<u64>,
}

impl Service {
    /// From now on the engine's sources may grow, and one that stops fails no query.
    pub fn new(engine: Engine) -> Self {
        engine.0.state.lock().is_serving = true;
        Self { engine, first_sources: OnceLock::new(), first_lakes: OnceLock::new() }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Starts to follow the sources that have been made so far.
    pub fn start(&self) -> Result<()> {
        self.engine.0.follow_sources()?;
        let state = self.engine.0.state.lock();
        let lakes = state
            .catalog
            .entries
            .values()
            .filter_map(|entry| entry.lake())
            .filter(|table| table.kept.cover.is_some());
        self.first_lakes
            .get_or_init(|| lakes.map(|table| Arc::downgrade(&table.has_caught_up)).collect());
        let followed = state.feeds().into_iter().filter(|(_, feed)| feed.follower.get().is_some());
        self.first_sources
            .get_or_init(|| followed.map(|(_, feed)| Arc::downgrade(&feed)).collect());
        Ok(())
    }

    /// How many of the first sources have not yet been read to their ends. It never waits for an epoch.
    pub fn behind(&self) -> usize {
        self.first_sources
            .get()
            .into_iter()
            .flatten()
            .filter_map(Weak::upgrade)
            .filter(|feed| !feed.tally.figures.lock().has_caught_up)
            .count()
            + self
                .first_lakes
                .get()
                .into_iter()
                .flatten()
                .filter_map(Weak::upgrade)
                .filter(|is_current| !is_current.load(Ordering::Relaxed))
                .count()
    }

    pub fn client(&self) -> Client {
        let mut client = Client::new(self.engine.session());
        for (name, value) in [("freshness", "epoch"), ("statement_timeout", STATEMENT_TIMEOUT)] {
            client.configure(name, value).expect("these are settings");
        }
        client
    }

    /// The catalogs' schemas, and what is in them.
    pub fn catalog(&self) -> (Vec<(String, String)>, Vec<Object>) {
        let catalog = &self.engine.0.state.lock().catalog;
        (catalog.schemas.iter().cloned().collect(), objects(catalog).collect())
    }

    pub fn overview(&self) -> Result<Overview> {
        let (mut state, memory) = (self.engine.0.state.lock(), &self.engine.0.memory);
        state.measure()?;
        let objects = objects(&state.catalog)
            .map(|object| (state.activity(object.id), object))
            .map(|(activity, object)| (object, activity))
            .collect();
        Ok(Overview {
            epoch: state.epoch,
            objects,
            stats: self.engine.stats(),
            memory_bytes: memory.resident(),
            memory_limit: memory.limit,
        })
    }

    /// Stops reading the sources, delivers all changes so far, and ends the sinks and subscriptions.
    pub fn stop(&self) -> Result<()> {
        self.engine.0.is_stopping.store(true, Ordering::Relaxed);
        let feeds = self.engine.0.state.lock().feeds();
        let _writers = self.engine.0.writers.lock();
        let _sources: Vec<_> = feeds.iter().map(|(_, feed)| feed.source.lock()).collect();
        self.engine.finish()
    }
}

fn objects(catalog: &Catalog) -> impl Iterator<Item = Object> {
    let is_shown = |id: &RelationId| catalog.entries[id].kind() != Kind::Connection;
    catalog.names.values().copied().filter(is_shown).map(|id| (id, &catalog.entries[&id])).map(
        move |(id, entry)| Object {
            id,
            name: entry.name.clone(),
            kind: entry.kind(),
            is_metric: entry.metric_view().is_some(),
            sql: entry.sql.clone(),
            columns: entry.columns.clone(),
            key: entry.key().unwrap_or_default(),
            order: entry.materialized().map(|view| view.kept.order.clone()).unwrap_or_default(),
            reads: entry.reads.keys().copied().filter(is_shown).collect(),
            connector: entry.connector().and_then(|connector| connector.kind(catalog)),
        },
    )
}

impl State {
    fn activity(&self, id: RelationId) -> Activity {
        let (entry, size) = (
            &self.catalog.entries[&id],
            self.sizes.by_relation.get(&id).copied().unwrap_or_default(),
        );
        let failure = self.check(id).err().map(|error| ("failing", error.message().to_string()));
        let (changes, usual, trouble) = match &entry.body {
            Body::Table(table) => (
                table.intake.records,
                if table.feed.is_some() { "running" } else { "fresh" },
                table.trouble().map(|(status, cause)| (status, cause.to_string())).or(failure),
            ),
            Body::Lake(table) => (
                table.kept.records,
                "running",
                entry.trouble().map(|(status, cause)| (status, cause.to_string())),
            ),
            Body::Sink(_) => {
                let sent = self
                    .outlets
                    .iter()
                    .find(|outlet| outlet.is_sink(id))
                    .map_or(0, |outlet| outlet.sent);
                (sent, "running", self.sink_error(id).map(|cause| ("stalled", cause)))
            }
            _ => (
                self.dataflow.emitted(id),
                self.view_status(id).0,
                failure.or_else(|| Some(("stale", self.halts(id).pop()?))),
            ),
        };
        Activity {
            changes,
            state_rows: size.rows,
            state_bytes: size.bytes,
            lag_records: entry
                .table()
                .and_then(|table| Some(table.feed.as_ref()?.tally.figures.lock().lag_records)),
            status: trouble.as_ref().map_or(usual, |(status, _)| status),
            error: trouble.map(|(_, cause)| cause),
        }
    }
}
