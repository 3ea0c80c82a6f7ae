//! The materialized views: their dataflows, their gates, and those that are suspended.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use viewmill_catalog::{Catalog, Materialized, RefreshPolicy};
use viewmill_change::partition::Point;
use viewmill_change::{ChangeBatch, Error, RelationId, Result, StateSize};
use viewmill_dataflow::{Dataflow, Holder, Router, ViewChanges};
use viewmill_plan::Plan;
use viewmill_sql::{Cadence, FILE_NAME};
use viewmill_store::Partitions;

use super::view_runs::ViewRuns;
use crate::environment::{Environment, not_in_safe_mode};
use crate::journal::{Record, Suspension};
use crate::refresh::{Gate, Order, Refresher, SavedGate, Trigger};
use crate::snapshot::{GateState, Snapshot, ViewState};

/// The workers know a view that is being built by an id above this, which no relation has.
const FIRST_STAGED: RelationId = 1 << 62;
/// They know an index by one above this.
const FIRST_INDEX: RelationId = 1 << 61;

pub(super) fn is_staged(id: RelationId) -> bool {
    id > FIRST_STAGED
}

pub(super) struct Views {
    pub dataflow: Dataflow,
    /// It has the views that run.
    pub router: Router,
    /// The refresh queue and history of each view that has a gate or has been refreshed.
    pub refreshers: BTreeMap<RelationId, Refresher>,
    /// What the data folder holds of each view that runs.
    pub runs: BTreeMap<RelationId, ViewRuns>,
    pub suspended: BTreeMap<RelationId, Suspension>,
    /// A recovery passes over these views, which were dropped in safe mode further on in the log.
    pub skipped: BTreeSet<RelationId>,
    /// An epoch is due, whatever the time.
    pub needs_epoch: bool,
    last_staged: RelationId,
    last_index: RelationId,
    /// The views that are being built and have joins, and some that no longer are.
    joining_builds: Vec<RelationId>,
    environment: Arc<Environment>,
}

/// Where an epoch's changes came from.
#[derive(Default)]
pub(super) struct Causes {
    /// The tables, gates and replaced views that have changes of their own.
    pub origins: BTreeSet<RelationId>,
    /// The extents of the partitions that they are in, where some view asks.
    pub extents: BTreeMap<RelationId, Vec<(Point, Point)>>,
}

fn view_of(catalog: &Catalog, id: RelationId) -> &Materialized {
    catalog.entries[&id].materialized().expect("it is a materialized view")
}

/// `error` with the values of a row that causes it, if it knows one.
fn with_row_named(error: Error, catalog: &Catalog) -> Error {
    let Some(row) = error.row().filter(|row| !row.values.is_empty()) else { return error };
    let entry = row.relation.and_then(|id| catalog.entries.get(&id));
    let shown = match entry {
        Some(entry) => {
            let mut names = match entry.materialized() {
                Some(view) => Vec::from_iter(view.layout.iter().map(|column| column.name.clone())),
                None => entry.column_names(),
            };
            if entry.is_lake() {
                names.insert(0, FILE_NAME.into());
            }
            let named = row.columns.iter().zip(&row.values);
            let named =
                named.filter_map(|(at, value)| Some(format!("{} = {value}", names.get(*at)?)));
            format!("the row of \"{}\" with {}", entry.name, Vec::from_iter(named).join(", "))
        }
        None => format!("a row with the values {}", row.values.join(", ")),
    };
    error.without_row().followed_by(format_args!(", for {shown}"))
}

impl Views {
    pub fn new(dataflow: Dataflow, environment: Arc<Environment>) -> Self {
        Self {
            dataflow,
            router: Router::default(),
            refreshers: BTreeMap::new(),
            runs: BTreeMap::new(),
            suspended: BTreeMap::new(),
            skipped: BTreeSet::new(),
            needs_epoch: false,
            last_staged: FIRST_STAGED,
            last_index: FIRST_INDEX,
            joining_builds: Vec::new(),
            environment,
        }
    }

    /// Whether the records of this view's state are passed over.
    pub fn skips(&self, id: RelationId) -> bool {
        self.environment.options.is_safe_mode || self.skipped.contains(&id)
    }

    pub fn is_running(&self, id: RelationId) -> bool {
        !self.skips(id) && !self.suspended.contains_key(&id)
    }

    pub fn gate(&self, id: RelationId) -> Option<&Gate> {
        self.refreshers.get(&id)?.gate.as_ref()
    }

    /// Starts a dataflow that no epoch reaches, and returns its id.
    pub fn stage(&mut self, plan: &Plan) -> Result<RelationId> {
        self.last_staged += 1;
        self.dataflow.create(self.last_staged, plan, None)?;
        self.joining_builds.push(self.last_staged);
        self.joining_builds.retain(|id| !self.dataflow.sides(*id).is_empty());
        Ok(self.last_staged)
    }

    pub fn start_index(&mut self, plan: &Plan) -> Result<RelationId> {
        self.last_index += 1;
        self.dataflow.create(self.last_index, plan, None)?;
        Ok(self.last_index)
    }

    /// The indexes that a view which is being built reads.
    pub fn indexes_of_builds(&self) -> Vec<RelationId> {
        let sides = self.joining_builds.iter().flat_map(|id| self.dataflow.sides(*id));
        sides.filter_map(|(_, holder)| holder.index()).collect()
    }

    /// Lets epochs reach the view, whose dataflow is in place.
    pub fn connect(&mut self, id: RelationId, catalog: &Catalog) {
        self.runs.remove(&id);
        self.suspended.remove(&id);
        self.router.remove(id);
        self.router.add(id, &view_of(catalog, id).kept.plan);
    }

    pub fn disconnect(&mut self, id: RelationId) -> Result<()> {
        self.runs.remove(&id);
        self.router.remove(id);
        self.dataflow.remove(id)
    }

    /// Brings the view's runs up to date, and returns the records that follow them.
    pub fn save(&mut self, id: RelationId) -> Result<Vec<Record>> {
        let runs = self.runs.entry(id).or_default();
        let ViewChanges { renewed, state, is_cold } =
            self.dataflow.save_changes(id, &|operator| runs.input_rows(operator))?;
        runs.add(&renewed, state.operators);
        runs.is_cold = is_cold;
        let indexed = self.dataflow.sides(id).iter().filter(|(_, holder)| *holder != Holder::Join);
        let places = Vec::from_iter(indexed.map(|(side, _)| side.place));
        let indexed = (!places.is_empty()).then_some(Record::Indexed(places));
        Ok(indexed.into_iter().chain([Record::View(id, state.errors, state.rows)]).collect())
    }

    /// What the view's operators hold, wherever that is.
    pub fn size(&mut self, id: RelationId) -> StateSize {
        match self.runs.get(&id) {
            _ if !self.is_running(id) => StateSize::default(),
            Some(runs) if !self.dataflow.is_loaded(id) => runs.size(),
            _ => self.dataflow.measure(id).unwrap_or_default().into_iter().sum(),
        }
    }

    /// The rows that the view's operators have given, whatever its gate shows.
    pub fn own_rows(&mut self, id: RelationId) -> Result<Vec<ChangeBatch>> {
        match self.suspended.get(&id) {
            Some(Suspension { rows: Some(rows), .. }) => Ok(rows.clone()),
            Some(Suspension { cause, .. }) => Err(cause.clone()),
            None if self.skips(id) => Err(not_in_safe_mode()),
            None => self.dataflow.read(id),
        }
    }

    /// The next time at which a view that is not `reserved` changes with no input.
    pub fn deadline(&self, now: &Snapshot, reserved: &BTreeSet<RelationId>) -> Option<i64> {
        let refreshes = self
            .refreshers
            .iter()
            .filter_map(|(id, refresher)| Some((*id, refresher.deadline(now.policy(*id)?)?)));
        // No epoch reaches a view that is being built. Its own slices move its clock on.
        let timed =
            self.dataflow.deadlines().filter(|(id, _)| now.catalog.entries.contains_key(id));
        let deadlines = refreshes.chain(timed);
        let free = deadlines.filter(|(id, _)| !reserved.contains(id)).map(|(_, time)| time);
        free.chain(self.needs_epoch.then_some(i64::MIN)).min()
    }

    /// Has the next snapshot show the view as it is now.
    pub fn show(&self, id: RelationId, now: &mut Snapshot) {
        let suspension = self.suspended.get(&id);
        let error = match suspension {
            Some(suspension) => Some(suspension.cause.clone()),
            None if self.skips(id) => Some(not_in_safe_mode()),
            None => self.dataflow.check(id).err().map(|error| with_row_named(error, &now.catalog)),
        };
        let was_failing = now.views.get(&id).is_some_and(|view| view.error.is_some());
        if self.is_running(id) && was_failing != error.is_some() {
            let title = now.catalog.entries[&id].title();
            match &error {
                Some(error) => self
                    .environment
                    .counters
                    .alert(format_args!("{title} is failing: {}", error.message())),
                None => {
                    self.environment.counters.inform(format_args!("{title} has stopped failing"))
                }
            }
        }
        let mut state = ViewState {
            error,
            is_suspended: !self.is_running(id),
            has_lost_rows: suspension.is_some_and(|suspension| suspension.rows.is_none()),
            rows: self.dataflow.rows(id),
            emitted: self.dataflow.emitted(id),
            cpu: self.dataflow.cpu(id),
            ..ViewState::default()
        };
        let refresher = self.refreshers.get(&id);
        if let Some(refresher) = refresher {
            let policy = &view_of(&now.catalog, id).policy;
            state.is_held = refresher.is_held(policy);
            state.last_run = refresher.agenda.runs.back().cloned();
            state.next_refresh_micros = refresher.automatic(policy).map(|(time, _)| time);
            state.gate = refresher.gate.as_ref().map(|gate| GateState {
                shown: gate.shown.version(),
                has_expired_rows: gate.history.has_lost_rows,
                level_at: refresher.agenda.level_at,
                waiting_partitions: gate.waiting().count(),
                waiting_changes: gate.waiting().map(|(_, count)| count).sum(),
            });
        }
        let is_irregular = state.error.is_some() || refresher.is_some();
        if is_irregular && !now.irregular.contains(&id) {
            now.irregular.insert(id);
        } else if !is_irregular && now.irregular.contains(&id) {
            now.irregular.remove(&id);
        }
        now.views.insert(id, Arc::new(state));
    }

    /// Gives a view, whose operators have these `rows`, the gate that its policy calls for. With
    /// `is_shown` those rows have readers already.
    pub fn open_gate(
        &mut self,
        id: RelationId,
        rows: &[ChangeBatch],
        is_shown: bool,
        snapshot: &Snapshot,
    ) -> Result<()> {
        let view = view_of(&snapshot.catalog, id);
        let policy = &view.policy;
        let now = snapshot.now_micros;
        let mut refresher = Refresher::default();
        if let Some(old) = self.refreshers.remove(&id) {
            refresher.agenda = old.agenda.anew();
        } else if !policy.has_gate {
            return Ok(());
        }
        if policy.has_gate {
            let partitions = policy
                .scheme
                .clone()
                .map(|scheme| Partitions::new(scheme, policy.expiry))
                .transpose()?;
            let gate = refresher.gate.insert(Gate::new(
                &view.layout,
                partitions,
                Default::default(),
                &self.environment.memory,
            )?);
            gate.hold(rows, true, now)?;
            refresher.agenda.schedule(policy.cadence, now);
            if is_shown {
                gate.release_all(now)?;
                (refresher.agenda.has_begun, refresher.agenda.level_at) = (true, Some(now));
            } else if policy.holds() && !policy.is_deferred {
                refresher.agenda.add(Order::new(Trigger::Create, false), now);
            }
            while refresher
                .step(policy, now, || snapshot.check_query(id))
                .map(|_| !refresher.agenda.queue.is_empty())?
            {}
        }
        self.refreshers.insert(id, refresher);
        Ok(())
    }

    /// Gives a view's gate the `changes` of its dataflow in this epoch, and returns what is published.
    pub fn pass(
        &mut self,
        id: RelationId,
        changes: &[ChangeBatch],
        causes: &Causes,
        snapshot: &Snapshot,
    ) -> Result<Vec<ChangeBatch>> {
        self.hold(id, changes, causes, snapshot)?;
        let (refresher, policy) =
            (self.refreshers.entry(id).or_default(), &view_of(&snapshot.catalog, id).policy);
        refresher.step(policy, snapshot.now_micros, || snapshot.check_query(id))
    }

    /// As [`Self::pass`], but nothing is published yet.
    pub fn hold(
        &mut self,
        id: RelationId,
        changes: &[ChangeBatch],
        causes: &Causes,
        snapshot: &Snapshot,
    ) -> Result<()> {
        let refresher = self.refreshers.entry(id).or_default();
        let policy = &view_of(&snapshot.catalog, id).policy;
        let reads = &snapshot.catalog.entries[&id].reads;
        let now = snapshot.now_micros;
        let is_held = refresher.is_held(policy);
        let Some(gate) = &mut refresher.gate else { return Ok(()) };
        if !is_held {
            return gate.hold(changes, true, now);
        }
        let origins = |excluded: &[RelationId]| {
            let ends = |id: RelationId| excluded.contains(&id) || snapshot.is_held(id);
            let mut under = snapshot.catalog.upstream_until(reads.keys().copied(), ends);
            under.retain(|id| causes.origins.contains(id) && !excluded.contains(id));
            under
        };
        // The clock and a new definition are causes too, and nothing excludes them.
        let is_spontaneous =
            changes.iter().any(|batch| !batch.is_empty()) && origins(&[]).is_empty();
        let adding = origins(&policy.excluded_refreshes);
        // Where an excluded table has changed too, the others' own partitions tell which changes are theirs.
        let is_mixed = gate.scheme().is_some() && origins(&[]).len() > adding.len();
        let is_due = adding.iter().any(|id| !is_mixed || !causes.extents.contains_key(id));
        gate.hold(changes, is_spontaneous || is_due, now)?;
        gate.stir(&Vec::from_iter(adding.iter().filter_map(|id| causes.extents.get(id)).flatten()));
        refresher.agenda.is_triggered |= policy.cadence == Cadence::OnChange
            && (is_spontaneous || !origins(&policy.excluded_triggers).is_empty());
        Ok(())
    }

    /// Has a view's gate follow its present policy, which was `old` until now.
    pub fn follow_policy(
        &mut self,
        id: RelationId,
        old: &RefreshPolicy,
        snapshot: &Snapshot,
    ) -> Result<()> {
        let policy = &view_of(&snapshot.catalog, id).policy;
        let now = snapshot.now_micros;
        let needs_rows = policy.has_gate && (!old.has_gate || policy.expiry != old.expiry);
        let rows = if needs_rows { self.own_rows(id)? } else { Vec::new() };
        if policy.has_gate != old.has_gate {
            return self.open_gate(id, &rows, true, snapshot);
        }
        let Some(refresher) = self.refreshers.get_mut(&id) else { return Ok(()) };
        let was_held = refresher.is_held(old);
        let Refresher { gate: Some(gate), agenda } = refresher else { return Ok(()) };
        if policy.cadence != old.cadence {
            agenda.scheduled_at = None;
            agenda.schedule(policy.cadence, now);
        }
        agenda.is_triggered &= policy.cadence == Cadence::OnChange;
        if !was_held {
            agenda.level_at = Some(now);
        }
        if policy.expiry != old.expiry {
            gate.set_expiry(policy.expiry, &rows, now)?;
        }
        Ok(())
    }

    /// Takes back a part of a view's gate.
    pub fn load_gate(
        &mut self,
        id: RelationId,
        saved: SavedGate,
        now: &Snapshot,
    ) -> Option<Result<()>> {
        let (view, gate) = (
            now.catalog.entries.get(&id)?.materialized()?,
            &mut self.refreshers.get_mut(&id)?.gate,
        );
        Some(match saved {
            SavedGate::Head(partitions, history) => Gate::new(
                &view.layout,
                partitions.map(|partitions| *partitions),
                history,
                &self.environment.memory,
            )
            .map(|new| *gate = Some(new)),
            SavedGate::Shown(rows) => gate.as_mut()?.shown.apply(rows).map(drop),
            SavedGate::Held { changes, is_due } => {
                gate.as_mut()?.hold(&[changes], is_due, now.now_micros)
            }
        })
    }
}
