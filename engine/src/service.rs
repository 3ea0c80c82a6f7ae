//! An engine as a server holds it: its sources are followed, and it can say what it has and how
//! each thing is doing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use viewmill_change::{Epoch, RelationId, Result};
use viewmill_plan::SortKey;
use viewmill_sql::{ColumnDefinition, Kind, Name};

use crate::catalog::Body;
use crate::epochs::State;
use crate::sources::Feed;
use crate::{Client, Engine, Login, Session, Stats, UserId, Verifier};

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
    pub user: String,
    pub epoch: Epoch,
    pub objects: Vec<(Object, Activity)>,
    pub stats: Stats,
    pub memory_bytes: u64,
    pub memory_limit: Option<u64>,
}

impl Service {
    /// From now on the engine's sources may grow, and one that stops fails no query.
    /// `log` is told of logins, refusals and changes to access.
    pub fn new(engine: Engine, admin_password: Option<&str>, log: fn(&str)) -> Self {
        engine.0.access_log.get_or_init(|| log);
        let mut state = engine.0.state.lock();
        (state.is_serving, state.access.admin_verifier) = (true, admin_password.map(Verifier::new));
        drop(state);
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

    /// The user with this name, if there is one, and what a login is checked against. None needs no check.
    pub fn login(&self, name: &str) -> (Option<Login>, Option<Verifier>) {
        self.engine.0.state.lock().access.login(name)
    }

    pub fn has_passwords(&self) -> bool {
        self.engine.0.state.lock().access.has_passwords()
    }

    pub fn log_access(&self, event: std::fmt::Arguments) {
        self.engine.0.log_access(event)
    }

    pub fn client(&self, login: Login) -> Client {
        let mut client = Client::new(Session::new(self.engine.clone(), login));
        for (name, value) in [("freshness", "epoch"), ("statement_timeout", STATEMENT_TIMEOUT)] {
            client.configure(name, value).expect("these are settings");
        }
        client
    }

    /// The schemas that the user may know of, and what of that is in them.
    pub fn catalog(&self, user: UserId) -> (Vec<(String, String)>, Vec<Object>) {
        let state = self.engine.0.state.lock();
        (
            state
                .catalog
                .schemas
                .iter()
                .filter(|schema| state.sees_schema(user, schema))
                .cloned()
                .collect(),
            state.objects(user).collect(),
        )
    }

    pub fn overview(&self, user: UserId) -> Result<Overview> {
        let (mut state, memory) = (self.engine.0.state.lock(), &self.engine.0.memory);
        state.measure()?;
        let shown = |id: RelationId| match state.activity(id) {
            activity if user.is_admin() => activity,
            activity if state.sees_whole(user, id) => Activity {
                error: activity.error.as_ref().map(|_| "admin is shown the cause".into()),
                ..activity
            },
            _ => Activity {
                changes: 0,
                state_rows: 0,
                state_bytes: 0,
                lag_records: None,
                status: "fresh",
                error: None,
            },
        };
        let objects = state
            .objects(user)
            .map(|object| (shown(object.id), object))
            .map(|(activity, object)| (object, activity))
            .collect();
        Ok(Overview {
            user: state.access.name(user)?.into(),
            epoch: state.epoch,
            objects,
            stats: if user.is_admin() { self.engine.stats() } else { Stats::default() },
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

impl State {
    fn objects(&self, user: UserId) -> impl Iterator<Item = Object> {
        let is_shown = move |id: &RelationId| {
            self.catalog.entries[id].kind() != Kind::Connection && self.rights(user, *id).is_any()
        };
        self.catalog.names.values().copied().filter(is_shown).map(move |id| {
            let (entry, rights) = (&self.catalog.entries[&id], self.rights(user, id));
            let listed = Vec::from_iter(
                (0..entry.columns.len()).filter(|&at| rights.lists(&entry.columns[at].column.name)),
            );
            let place = |at: usize| listed.binary_search(&at).ok();
            let order = entry.materialized().into_iter().flat_map(|view| &view.kept.order);
            Object {
                id,
                name: entry.name.clone(),
                kind: entry.kind(),
                is_metric: entry.metric_view().is_some(),
                sql: if user.is_admin() { entry.sql.clone() } else { String::new() },
                columns: listed.iter().map(|&at| entry.columns[at].clone()).collect(),
                key: entry
                    .key()
                    .and_then(|key| key.into_iter().map(place).collect())
                    .unwrap_or_default(),
                order: order
                    .map_while(|key| Some(SortKey { column: place(key.column)?, ..*key }))
                    .collect(),
                reads: entry.reads.keys().copied().filter(is_shown).collect(),
                connector: entry.connector().and_then(|connector| connector.kind(&self.catalog)),
            }
        })
    }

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
