//! Answers the commands that want rows or facts which a snapshot lacks.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, BooleanArray};
use viewmill_catalog::Catalog;
use viewmill_change::{ChangeBatch, KeyTable, RelationId, Result, StateSize, as_key};
use viewmill_spill::consolidate_within;

use super::{Coordinator, partitions};
use crate::commands::{Fetched, Inspection, OperatorSizes, PartitionFacts, Pin, stale};
use crate::memory::{Sizes, refusal};
use crate::snapshot::{Request, Wanted, passing_partitions};

/// The wait between two measurements of the states, as a multiple of the time that one takes.
const MEASURE_SPACING: u32 = 50;

fn projected(rows: &[ChangeBatch], columns: &[usize]) -> Vec<ChangeBatch> {
    rows.iter().map(|rows| rows.project(columns)).collect()
}

/// Those of `changes` whose columns at `places` are among `keys`.
fn with_keys(
    changes: &[ChangeBatch],
    places: &[usize],
    keys: &[ArrayRef],
) -> Result<Vec<ChangeBatch>> {
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let keys = Vec::from_iter(keys.iter().map(as_key));
    let mut wanted =
        KeyTable::new(&Vec::from_iter(keys.iter().map(|key| key.data_type().clone())))?;
    wanted.insert(&keys, keys[0].len());
    let kept = |batch: &ChangeBatch| {
        let own = Vec::from_iter(batch.project(places).columns().iter().map(as_key));
        let found = wanted.find(&own, batch.len());
        batch.filter(&BooleanArray::from(Vec::from_iter(found.iter().map(Option::is_some))))
    };
    Ok(changes.iter().map(kept).collect())
}

impl Coordinator {
    /// Some `columns` of a table's or materialized view's rows, by their places in its changes.
    pub(super) fn rows(&mut self, id: RelationId, columns: &[usize]) -> Result<Vec<ChangeBatch>> {
        let stored = self.tables.all.get(&id).map(|table| &table.rows);
        if let Some(rows) = stored.or(self.views.gate(id).map(|gate| &gate.shown)) {
            rows.scan(columns, None)
        } else if let Some(table) = self.now.lakes.get(&id) {
            Ok(table.kept.batches().map(|rows| rows.project(columns)).collect())
        } else {
            self.now.catalog.get(id)?;
            Ok(projected(&self.views.own_rows(id)?, columns))
        }
    }

    /// The places in a view's changes of the columns that it can be looked up by.
    fn index_of(&self, id: RelationId) -> Result<Vec<usize>> {
        let entry = self.now.catalog.get(id)?;
        let index = entry.materialized().map_or(&[][..], |view| &view.kept.index);
        entry.layout(&Vec::from_iter(index.iter().map(|&at| entry.columns[at].column.name.clone())))
    }

    /// The requests were made under `basis`.
    pub(super) fn read(
        &mut self,
        requests: &[Request],
        basis: &Catalog,
        pin: Option<&Arc<Pin>>,
    ) -> Result<Fetched> {
        // With the disk full the snapshot stays due, and its reader says so.
        let _ = self.catch_up();
        let mut rows = Vec::new();
        for request in requests {
            let id = request.relation;
            if !self.now.catalog.agrees_on(basis, id) {
                return Err(stale());
            }
            // A view whose stored state is damaged says so from now on, as after a write to it.
            if !self.hidden.reserved.contains(&id)
                && !self.now.has_rows(request)
                && let Err(cause) = self.views.dataflow.wake(id)
            {
                self.fail(id, cause, None, None)?;
            }
            rows.push(match pin {
                Some(pin) => Some(self.read_pinned(request, pin)?),
                // Its reader finds the cause in the snapshot.
                None if self.now.views.contains_key(&id) && self.now.check(id).is_err() => {
                    Some(Vec::new())
                }
                None if let Some(rows) = self.look_up(request)? => Some(rows),
                None => {
                    self.copy_if_it_pays(request)?;
                    if self.now.has_rows(request) {
                        None
                    } else {
                        Some(self.read_unpublished(request)?)
                    }
                }
            });
        }
        Ok(Fetched { snapshot: self.publish(), rows })
    }

    /// The rows of a request from an index, if one is ready for it.
    fn look_up(&mut self, request: &Request) -> Result<Option<Vec<ChangeBatch>>> {
        let (Some((places, keys)), Wanted::Columns(columns)) = (&request.look_up, &request.wanted)
        else {
            return Ok(None);
        };
        if self.hidden.reserved.contains(&request.relation) {
            return Ok(None);
        }
        let Some(index) = self.indexes.declared_on(request.relation, places) else {
            return Ok(None);
        };
        let mut rows = index.look_up(keys, columns, &mut self.views.dataflow)?;
        for changes in with_keys(index.waiting(), places, keys)? {
            rows.push(changes.project(columns));
        }
        if rows.iter().flat_map(ChangeBatch::diffs).any(|diff| *diff < 0) {
            rows = consolidate_within(&rows, &self.environment.memory)?;
        }
        Ok(Some(rows))
    }

    fn copy_if_it_pays(&mut self, request: &Request) -> Result<()> {
        let id = request.relation;
        if self.now.has_rows(request)
            || matches!(request.wanted, Wanted::Parts(_))
            || self.environment.memory.is_tight()
            || self.now.catalog.get(id)?.forgets()
        {
            return Ok(());
        }
        let (count, width) =
            match (self.tables.all.get(&id), self.now.catalog.get(id)?.materialized()) {
                // A copy could not pass over partitions.
                (Some(table), _) if table.rows.partitions().is_none() => {
                    (table.rows.count(), table.rows.width())
                }
                (_, Some(view)) if !view.policy.has_gate => {
                    (self.views.dataflow.rows(id).max(0) as usize, view.layout.len())
                }
                _ => return Ok(()),
            };
        let key = self.index_of(id)?;
        let is_look_up = request.keys.is_some() && !key.is_empty();
        if self.copies.count_read(id, count, is_look_up, &self.environment.memory) {
            let rows = self.rows(id, &Vec::from_iter(0..width))?;
            self.copies.add(id, rows, &key, &mut self.now, &self.environment.memory);
        }
        Ok(())
    }

    fn read_unpublished(&mut self, request: &Request) -> Result<Vec<ChangeBatch>> {
        let id = request.relation;
        let columns = match &request.wanted {
            Wanted::Columns(columns) => columns,
            Wanted::Parts(_) if !self.views.is_running(id) => return Err(stale()),
            Wanted::Parts(parts) => {
                return self.views.dataflow.look_up(id, request.keys.as_deref(), Some(parts));
            }
        };
        if let Some(keys) = self.view_keys(request) {
            return Ok(projected(&self.views.dataflow.look_up(id, Some(keys), None)?, columns));
        }
        let stored = self.tables.all.get(&id).map(|table| &table.rows);
        if let Some(rows) = stored.or(self.views.gate(id).map(|gate| &gate.shown))
            && let Some(passing) = passing_partitions(rows.partitions(), request.sieve.as_ref())?
        {
            return Ok(rows.scan_partitions(&passing, columns));
        }
        self.rows(id, columns)
    }

    /// The keys of a request, if the workers can look them up.
    fn view_keys<'a>(&self, request: &'a Request) -> Option<&'a [ArrayRef]> {
        let runs = self.now.views.contains_key(&request.relation)
            && self.views.is_running(request.relation);
        self.now.usable_keys(request).filter(|_| runs)
    }

    /// The present rows, and the opposite of their changes since the pinned moment.
    fn read_pinned(&mut self, request: &Request, pin: &Arc<Pin>) -> Result<Vec<ChangeBatch>> {
        let since = self.pins.changes_since(pin, request.relation);
        let (Wanted::Columns(columns), Some(since)) = (&request.wanted, since) else {
            return Err(Pin::lost().at(self.now.catalog.get(request.relation)?.title()));
        };
        let mut since = since.to_vec();
        if let Some(keys) = self.view_keys(request) {
            since = with_keys(&since, &self.index_of(request.relation)?, keys)?;
        }
        let mut rows = self.read_unpublished(&Request { sieve: None, ..request.clone() })?;
        rows.extend(since.iter().map(|changes| changes.project(columns).negated()));
        Ok(rows)
    }

    pub(super) fn pin(&mut self) -> Result<Arc<Pin>> {
        let _ = self.catch_up();
        let pin = Arc::new(Pin(self.publish()));
        self.pins.add(&pin);
        Ok(pin)
    }

    pub(super) fn inspect(&mut self, inspection: Inspection) {
        match inspection {
            Inspection::Sizes(reply) => {
                // It is of use to the next who asks, even if this one has left.
                self.measure();
                reply.send(Ok(()));
            }
            Inspection::Relief(reply) => {
                self.relieve();
                reply.send(Ok(()));
            }
            Inspection::Operators(id, reply) => reply.look(|| {
                let _ = self.catch_up();
                let title = self.now.catalog.get(id)?.title();
                if !self.views.is_running(id) {
                    self.now.check_view(id).map_err(|error| error.at(title))?;
                }
                self.views.dataflow.wake(id)?;
                Ok(OperatorSizes {
                    operators: self.views.dataflow.measure(id)?,
                    gate: self.gate_size(id),
                    times: self.views.dataflow.times(id)?,
                })
            }),
            Inspection::Partitions(only, reply) => reply.look(|| {
                let _ = self.catch_up();
                Ok(self.partition_facts(only))
            }),
            Inspection::Agendas(reply) => reply.look(|| {
                Ok(self
                    .views
                    .refreshers
                    .iter()
                    .map(|(id, refresher)| (*id, refresher.agenda.clone()))
                    .collect())
            }),
            Inspection::Rejections(reply) => reply.look(|| {
                Ok(self
                    .tables
                    .all
                    .iter()
                    .map(|(id, table)| (*id, table.rejected.parts()))
                    .collect())
            }),
            Inspection::Indexes(reply) => {
                reply.look(|| Ok(self.indexes.facts(&mut self.views.dataflow)))
            }
            Inspection::Filled(id, reply) => self.index_waiters.push((id, reply)),
            Inspection::Marks(id, reply) => {
                reply.look(|| Ok(self.tables.get(id)?.intake.marks.clone()))
            }
        }
    }

    fn partition_facts(&self, only: Option<RelationId>) -> Vec<PartitionFacts> {
        let mut facts = Vec::new();
        for &id in self.now.catalog.entries.keys().filter(|id| only.is_none_or(|only| only == **id))
        {
            if let Some(gate) = self.views.gate(id) {
                facts.extend(partitions::facts(id, &gate.shown, Some(gate)));
            } else if let Some(table) = self.tables.all.get(&id) {
                facts.extend(partitions::facts(id, &table.rows, None));
            }
        }
        facts
    }

    fn gate_size(&self, id: RelationId) -> Option<StateSize> {
        Some(self.views.gate(id)?.size())
    }

    fn measure(&mut self) {
        let of = (self.now.epoch, self.now.catalog.version);
        if self
            .measured
            .is_some_and(|(then, due)| then == of || then.1 == of.1 && Instant::now() < due)
        {
            return;
        }
        let started = Instant::now();
        let mut sizes = Sizes::new();
        let tables = self.tables.all.iter().map(|(id, table)| (*id, table.rows.size()));
        let lakes = self.now.lakes.iter().map(|(id, table)| (*id, table.kept.size()));
        sizes.extend(tables.chain(lakes));
        for &id in &self.now.catalog.order {
            sizes.insert(id, self.gate_size(id).unwrap_or_default() + self.views.size(id));
        }
        for index in self.indexes.facts(&mut self.views.dataflow) {
            let size = sizes.entry(index.relation).or_default();
            *size = *size + StateSize { rows: 0, ..index.size };
        }
        self.published.sizes.store(Arc::new(sizes));
        self.measured = Some((of, started + started.elapsed() * MEASURE_SPACING));
    }

    /// Has tables and views move state to disk. Those that are being written do that by themselves.
    pub(super) fn relieve(&mut self) {
        self.environment.memory.raise_alarm();
        let is_tight = self.environment.memory.is_tight();
        self.copies.drop_unread(&mut self.now, is_tight);
        if is_tight {
            self.subscriptions.end_lagging(&mut self.now);
        }
        for id in Vec::from_iter(self.tables.all.keys().copied()) {
            let table = self.tables.all.get_mut(&id).expect("it was just listed");
            // A large write that is under way must not be shown.
            if table.rows.relieve() && !self.hidden.reserved.contains(&id) {
                self.tables.show(id, &mut self.now);
            }
        }
        // Workers that are lost end the engine after this command.
        let _ = self.views.dataflow.relieve();
        self.publish();
    }

    /// Fails, naming what holds the memory, if that is near its limit although all that can is on disk.
    pub(super) fn check_memory(&mut self) -> Result<()> {
        if self.environment.memory.is_tight() {
            self.relieve();
        }
        if !self.environment.memory.is_tight() {
            return Ok(());
        }
        self.measure();
        Err(refusal(&self.environment.memory, 0, &self.published.sizes.load(), &self.now.catalog))
    }
}
