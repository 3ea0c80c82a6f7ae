//! An engine as a server holds it: its sources are followed, and it can say what it has and how
//! each thing is doing. All of that comes from a snapshot, so it never waits for long work.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use viewmill_catalog::access::{Change, Principal, UserId, Verifier};
use viewmill_catalog::{Body, Catalog, Entry};
use viewmill_change::{Code, Epoch, Error, RelationId, Result, StateSize};
use viewmill_plan::SortKey;
use viewmill_sql::{ColumnDefinition, Kind, Name};

use crate::client::Client;
use crate::commands::{Alteration, Command};
use crate::condition::Condition;
use crate::engine::Engine;
use crate::feed::Feed;
use crate::interrupt::{Login, to_the_end};
use crate::lake_state::Follower;
use crate::liveness::{Liveness, Problem, problems};
use crate::memory;
use crate::session::{Freshness, Session, Timeout};
use crate::shared::{Shared, log_access};
use crate::snapshot::{Snapshot, SubscriptionCounts};
use crate::sources::follow_sources;
use crate::stats::Stats;

/// How long a client's query or write may take, unless it sets `statement_timeout`.
const STATEMENT_TIMEOUT: &str = "5min";
/// How long a stop waits for an epoch or a source. All that was acknowledged is on disk anyway.
const STOP_WAIT: Duration = Duration::from_secs(5);

pub struct Service {
    engine: Engine,
    /// The sources that were there at the start.
    first_sources: OnceLock<Vec<Weak<Feed>>>,
    first_lakes: OnceLock<Vec<Weak<Follower>>>,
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
    /// It is false for a table with `retain = false`, which cannot be queried.
    pub keeps_rows: bool,
    /// Its own, and those of all that it reads.
    pub problems: Vec<Problem>,
}

/// How an [`Object`] is doing.
pub struct Activity {
    /// The records that a table has taken, or the changes that a view has made or a sink been sent.
    pub changes: u64,
    pub state_rows: usize,
    pub state_bytes: usize,
    pub lag_records: Option<u64>,
    /// How much of its log a table's database keeps for the replication slot.
    pub slot_bytes: Option<u64>,
    pub cpu_seconds: f64,
    /// From 0 to 1, while it is being built.
    pub progress: Option<f64>,
    pub status: Condition,
    pub error: Option<String>,
}

pub struct Overview {
    pub user: String,
    pub epoch: Epoch,
    pub objects: Vec<(Object, Activity)>,
    pub stats: Stats,
    pub memory_bytes: u64,
    pub memory_limit: Option<u64>,
    /// Why the server cannot take a write or run an epoch.
    pub health: Option<Error>,
    pub subscriptions: SubscriptionCounts,
    /// For admin, the names of all who can log in.
    pub users: Vec<String>,
}

/// What one user may read of each relation.
#[derive(Default)]
pub struct Standing {
    version: u64,
    /// The user's name and roles.
    caller: Option<Vec<String>>,
    relations: BTreeMap<RelationId, Vec<String>>,
}

impl Service {
    /// From now on the engine's sources may grow, one that stops fails no query, and warnings go to the log.
    pub fn new(engine: Engine, admin_password: Option<&str>) -> Self {
        let shared = &engine.0;
        shared.environment.counters.start_logging();
        if let Some(password) = admin_password {
            shared.given_password.get_or_init(|| Verifier::new(password));
            if let Err(error) = forget_older_password(shared, password) {
                shared.warn(format!("admin keeps the password that ALTER USER gave: {error}"));
            }
        }
        // If the coordinator has stopped, every later call says so.
        let _ = shared
            .coordinator
            .call(&to_the_end, Command::Serve)
            .and_then(|()| shared.published.save());
        Self { engine, first_sources: OnceLock::new(), first_lakes: OnceLock::new() }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    fn snapshot(&self) -> Arc<Snapshot> {
        self.engine.0.published.durable()
    }

    /// A session for the script that the server starts with. It passes over what the last start's
    /// script had too, and the script ends when it is closed.
    pub fn script_session(&self) -> Session {
        Session::for_start_script(self.engine.0.clone())
    }

    /// Starts to follow the sources that have been made so far.
    pub fn start(&self) -> Result<()> {
        follow_sources(&self.engine.0)?;
        let snapshot = self.engine.0.published.latest();
        let is_followed = !self.engine.0.environment.options.is_safe_mode;
        let lakes =
            snapshot.lakes.values().filter(|table| is_followed && table.kept.cover.is_some());
        self.first_lakes
            .get_or_init(|| lakes.map(|table| Arc::downgrade(&table.follower)).collect());
        let followed =
            snapshot.feeds().into_iter().filter(|(_, feed)| feed.follower.get().is_some());
        self.first_sources
            .get_or_init(|| followed.map(|(_, feed)| Arc::downgrade(&feed)).collect());
        Ok(())
    }

    /// How many of the first sources have not yet been read to their ends.
    pub fn behind(&self) -> usize {
        let feeds = self.first_sources.get().into_iter().flatten().filter_map(Weak::upgrade);
        let lakes = self.first_lakes.get().into_iter().flatten().filter_map(Weak::upgrade);
        feeds.filter(|feed| !feed.tally.figures.lock().has_caught_up).count()
            + lakes.filter(|follower| !follower.has_caught_up.load(Ordering::Relaxed)).count()
    }

    /// Fails while the server cannot take a write or run an epoch.
    pub fn health(&self) -> Result<()> {
        let shared = &self.engine.0;
        shared.published.check()?;
        if let Some(refusal) = shared.published.folder.refusal() {
            return Err(refusal);
        } else if shared.environment.memory.is_tight() {
            return Err(memory::refusal(
                &shared.environment.memory,
                0,
                &shared.published.sizes.load(),
                &self.snapshot().catalog,
            ));
        }
        Ok(())
    }

    /// The user with this name, if there is one, and what a login is checked against. None needs no check.
    pub fn login(&self, name: &str) -> (Option<Login>, Option<Verifier>) {
        let snapshot = self.snapshot();
        let access = &snapshot.catalog.access;
        match access.names.get(name).map(|id| (*id, &access.principals[id].verifier)) {
            Some((UserId::ADMIN, own)) => {
                let verifier = own.as_ref().or(self.engine.0.given_password.get());
                (snapshot.logins.get(&UserId::ADMIN).cloned(), verifier.cloned())
            }
            Some((id, Some(verifier))) => {
                (snapshot.logins.get(&id).cloned(), Some(verifier.clone()))
            }
            _ => (None, Some(Verifier::decoy(name))),
        }
    }

    /// Whether anybody has a password.
    pub fn has_passwords(&self) -> bool {
        self.engine.0.given_password.get().is_some()
            || self.snapshot().catalog.access.has_passwords()
    }

    /// Admin's login, if that needs no password.
    pub fn open_login(&self) -> Option<Login> {
        let (login, verifier) = self.login("admin");
        login.filter(|_| verifier.is_none())
    }

    pub fn log_access(&self, event: std::fmt::Arguments) {
        log_access(event);
    }

    pub fn client(&self, login: Login) -> Client {
        let mut session = Session::new(self.engine.0.clone(), login);
        session.settings.freshness = Freshness::Epoch;
        session.settings.usual_timeout =
            Timeout::parse("", STATEMENT_TIMEOUT).expect("it is a time");
        session.initial_settings = session.settings.clone();
        Client::new(session)
    }

    pub fn overview(&self, user: UserId) -> Result<Overview> {
        let shared = &self.engine.0;
        let sizes = shared.sizes();
        let snapshot = self.snapshot();
        let catalog = &snapshot.catalog;
        let shown = |id: RelationId| match activity(
            &snapshot,
            id,
            sizes.get(&id).copied().unwrap_or_default(),
        ) {
            activity if user.is_admin() => activity,
            activity if catalog.sees_whole(user, id) => Activity {
                error: activity.error.as_ref().map(|_| "admin is shown the cause".into()),
                ..activity
            },
            _ => Activity::of(Condition::Fresh),
        };
        let mut objects = Vec::from_iter(objects(catalog, user).into_iter().map(|mut object| {
            let activity = shown(object.id);
            object.problems = problems(&snapshot, user, &[object.id]);
            (object, activity)
        }));
        // A new view has no name until it is built, so nobody else may know of it.
        for build in snapshot
            .builds
            .iter()
            .filter(|build| user.is_admin() && !catalog.entries.contains_key(&build.id))
        {
            let activity = Activity {
                progress: Some(build.progress),
                cpu_seconds: build.cpu.as_secs_f64(),
                ..Activity::of(Condition::Building)
            };
            let mut object = object(catalog, user, build.id, &build.entry);
            object
                .problems
                .push(Problem::plain(Liveness::Building, "it has no rows until it is built"));
            objects.push((object, activity));
        }
        let health = self.health().err();
        let can_log_in = |id: &UserId| user.is_admin() && snapshot.logins.contains_key(id);
        let users = catalog.access.names.iter().filter(|(_, id)| can_log_in(id));
        Ok(Overview {
            users: users.map(|(name, _)| name.clone()).collect(),
            subscriptions: snapshot.subscriptions,
            user: catalog.access.name(user)?.into(),
            epoch: snapshot.epoch,
            objects,
            stats: if user.is_admin() { self.engine.stats() } else { Stats::default() },
            memory_bytes: shared.environment.memory.resident(),
            memory_limit: shared.environment.memory.limit(),
            health: health.map(|error| {
                if user.is_admin() {
                    error
                } else {
                    error.without_hint().reworded(|_| "admin is shown the cause".into())
                }
            }),
        })
    }

    /// The problems of the relations that a query has read, and of all under them.
    pub fn problems(&self, user: UserId, read: &[RelationId]) -> Vec<Problem> {
        problems(&self.snapshot(), user, read)
    }

    /// It differs whenever a row or a definition may have changed.
    pub fn version(&self) -> (Epoch, u64) {
        let snapshot = self.snapshot();
        (snapshot.epoch, snapshot.catalog.version)
    }

    /// Brings `standing` up to date, and says whether the user would be shown something else of a
    /// relation that it had.
    pub fn review(&self, user: UserId, standing: &mut Standing) -> bool {
        let catalog = &self.snapshot().catalog;
        if user.is_admin()
            || std::mem::replace(&mut standing.version, catalog.version) == catalog.version
        {
            return false;
        }
        let has_changed = standing.relations.iter().any(|(id, old)| {
            catalog.entries.contains_key(id) && catalog.standing(user, *id) != *old
        });
        let shown = catalog.names.values().filter(|id| is_shown(catalog, user, **id));
        standing.relations = shown.map(|id| (*id, catalog.standing(user, *id))).collect();
        let before = std::mem::replace(&mut standing.caller, catalog.access.caller(user));
        has_changed || before.is_some() && before != standing.caller
    }

    /// How many subscribers there are, with some that have just left.
    pub fn subscribers(&self) -> usize {
        self.snapshot().subscriptions.subscribers
    }

    /// The user's present name, unless it has been dropped.
    pub fn user_name(&self, user: UserId) -> Result<String> {
        self.snapshot().catalog.access.name(user).map(String::from)
    }

    /// Stops reading the sources, delivers all changes so far, and ends the sinks and subscriptions.
    pub fn stop(&self) -> Result<()> {
        let shared = &self.engine.0;
        shared.is_stopping.store(true, Ordering::Relaxed);
        let started = Instant::now();
        let watch = || match shared.published.busy_time().min(started.elapsed()) < STOP_WAIT {
            true => Ok(()),
            false => Err(Code::Cancelled
                .error("an epoch was still running at the stop, and runs again at the next start")),
        };
        let feeds = shared.published.latest().feeds();
        let _sources = Vec::from_iter(feeds.iter().map(|(_, feed)| feed.source(&watch)));
        match self.engine.finish(&watch) {
            Err(error) if error.is(Code::Cancelled) && shared.is_durable() => {
                shared.warn(error.to_string())
            }
            outcome => outcome?,
        }
        Ok(())
    }
}

impl Activity {
    /// One with no figures.
    fn of(status: Condition) -> Self {
        Self {
            changes: 0,
            state_rows: 0,
            state_bytes: 0,
            lag_records: None,
            slot_bytes: None,
            cpu_seconds: 0.0,
            progress: None,
            status,
            error: None,
        }
    }
}

/// Lets go of admin's stored password, unless the environment still has the one that it took the place of.
fn forget_older_password(shared: &Shared, given: &str) -> Result<()> {
    let catalog = shared.published.latest().catalog.clone();
    let admin = &catalog.access.principals[&UserId::ADMIN];
    if admin.verifier.is_none() || admin.replaces.as_ref().is_some_and(|it| it.accepts(given)) {
        return Ok(());
    }
    let plain = Principal { verifier: None, replaces: None, ..admin.clone() };
    let edits = catalog.access_edits(vec![Change::Principal(UserId::ADMIN, Some(plain))]);
    shared.alter(Alteration { edits, ..Alteration::on(&catalog) }, &to_the_end)?;
    shared.published.save()
}

fn is_shown(catalog: &Catalog, user: UserId, id: RelationId) -> bool {
    catalog.entries.get(&id).is_some_and(|entry| {
        !entry.name.is_temporary() && (entry.is_relation() || entry.kind() == Kind::Sink)
    }) && catalog.rights(user, id).is_any()
}

fn objects(catalog: &Catalog, user: UserId) -> Vec<Object> {
    let shown = catalog.names.values().filter(|id| is_shown(catalog, user, **id));
    shown.map(|id| object(catalog, user, *id, &catalog.entries[id])).collect()
}

fn object(catalog: &Catalog, user: UserId, id: RelationId, entry: &Entry) -> Object {
    let rights = catalog.rights(user, id);
    let listed = Vec::from_iter(
        (0..entry.columns.len()).filter(|&at| rights.lists(&entry.columns[at].column.name)),
    );
    let place = |at: usize| listed.binary_search(&at).ok();
    let order = match &entry.body {
        Body::Materialized(view) => &view.kept.order,
        Body::View(definition) => definition.order(),
        _ => &[],
    };
    Object {
        id,
        name: entry.name.clone(),
        kind: entry.kind(),
        is_metric: entry.metric_view().is_some(),
        keeps_rows: entry.table().is_none_or(|table| table.retains),
        problems: Vec::new(),
        sql: if catalog.owns(user, id) { entry.sql.clone() } else { String::new() },
        columns: listed.iter().map(|&at| entry.columns[at].clone()).collect(),
        key: entry.key().and_then(|key| key.into_iter().map(place).collect()).unwrap_or_default(),
        order: order
            .iter()
            .map_while(|key| Some(SortKey { column: place(key.column)?, ..*key }))
            .collect(),
        reads: entry.reads.keys().copied().filter(|id| is_shown(catalog, user, *id)).collect(),
        connector: entry.connector().and_then(|connector| catalog.connector_kind(connector)),
    }
}

fn activity(snapshot: &Snapshot, id: RelationId, size: StateSize) -> Activity {
    let failure =
        snapshot.check(id).err().map(|error| (Condition::Failing, error.message().to_string()));
    let halt = snapshot.trouble(id).map(|(condition, cause)| (condition, cause.to_string()));
    let view = snapshot.views.get(&id);
    let (changes, usual, trouble) = match &snapshot.catalog.entries[&id].body {
        Body::Table(_) if snapshot.feed(id).is_some() => {
            (snapshot.tables[&id].records, Condition::Running, halt.or(failure))
        }
        Body::Table(_) => (snapshot.tables[&id].records, Condition::Fresh, failure),
        Body::Lake(_) => (snapshot.lakes[&id].kept.records, Condition::Running, halt),
        Body::Sink(_) => {
            let stall = snapshot
                .check_sink(id)
                .err()
                .map(|error| (Condition::Stalled, error.message().into()));
            (snapshot.sinks.get(&id).map_or(0, |sink| sink.sent), Condition::Running, stall)
        }
        _ => {
            let trouble = failure.or_else(|| Some((Condition::Stale, snapshot.halts(id).pop()?)));
            (view.map_or(0, |view| view.emitted), snapshot.view_status(id).0, trouble)
        }
    };
    let is_plain = !matches!(usual, Condition::Building | Condition::Suspended);
    Activity {
        changes,
        state_rows: size.rows,
        state_bytes: size.bytes,
        lag_records: snapshot.feed(id).map(|feed| feed.tally.figures.lock().lag_records),
        slot_bytes: snapshot.feed(id).and_then(|feed| feed.tally.figures.lock().slot_bytes),
        cpu_seconds: view.map_or(0.0, |view| view.cpu.as_secs_f64()),
        progress: snapshot.build(id).map(|build| build.progress),
        status: trouble.as_ref().filter(|_| is_plain).map_or(usual, |(condition, _)| *condition),
        error: trouble.map(|(_, cause)| cause),
    }
}
