//! All the queries that have subscribers, or have had them lately.
//!
//! An epoch costs each followed relation one entry in its history, and each query that the router
//! finds one event or step. All further work is done on other threads.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use viewmill_change::{Code, Epoch, Error, RelationId, Result};
use viewmill_dataflow::{Outputs, Router};
use viewmill_spill::Memory;

use super::audience::{Audience, Keeping, access_has_changed};
use crate::snapshot::Snapshot;
use crate::subscription::{Entry, History, Key, RESUME_TIME, Step};

/// Of the subscriptions that are allowed, one in so many may have a dataflow of its own.
const SUBSCRIPTIONS_PER_DATAFLOW: usize = 10;

pub(super) type AudienceId = u64;

pub(super) struct Subscriptions {
    audiences: BTreeMap<AudienceId, Audience>,
    /// Those that a new subscriber may join.
    by_key: HashMap<Key, AudienceId>,
    last_id: AudienceId,
    router: Router,
    relations: BTreeMap<RelationId, Followed>,
    /// The queries that follow the clock, and so are run at every epoch.
    timed: BTreeSet<AudienceId>,
    /// Those whose policies look in other tables.
    looking: BTreeSet<AudienceId>,
    /// How many subscribers there are, with some that have left.
    count: usize,
    /// The version of the catalog that the queries were last checked against.
    version: u64,
    /// A new query can resume from no earlier epoch, as it may have meant something else then.
    pub floor: Epoch,
    /// A client may hold rows that it was sent, in this run of the engine or an earlier one.
    pub has_begun: bool,
    /// The numbers that no epoch of this run has had.
    pub skipped: Range<Epoch>,
    memory: Memory,
}

/// A table or materialized view that some query reads.
struct Followed {
    history: History,
    readers: BTreeSet<AudienceId>,
    /// It, or something that it reads, had an error at its last entry.
    is_failing: bool,
}

impl Subscriptions {
    pub fn new(memory: &Memory) -> Self {
        Self {
            audiences: BTreeMap::new(),
            by_key: HashMap::new(),
            last_id: 0,
            router: Router::default(),
            relations: BTreeMap::new(),
            timed: BTreeSet::new(),
            looking: BTreeSet::new(),
            count: 0,
            version: 0,
            floor: 0,
            has_begun: false,
            skipped: 0..0,
            memory: memory.clone(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.audiences.is_empty()
    }

    /// The relations whose changes it wants.
    pub fn followed(&self) -> impl Iterator<Item = RelationId> {
        self.relations.keys().copied()
    }

    pub fn of(&self, relation: RelationId) -> impl Iterator<Item = &Audience> {
        let readers = self.relations.get(&relation).into_iter().flat_map(|it| &it.readers);
        readers.map(|id| &self.audiences[id])
    }

    /// The places of the columns that each query reads of a relation.
    pub fn columns_of(&self, relation: RelationId) -> impl Iterator<Item = Vec<usize>> {
        self.of(relation)
            .map(move |it| it.query.inputs[&relation].columns.keys().copied().collect())
    }

    pub fn history_of(&self, relation: RelationId) -> Option<&History> {
        Some(&self.relations.get(&relation)?.history)
    }

    /// Whether some subscribers wait for an epoch at which an error is gone.
    pub fn is_holding(&self) -> bool {
        self.relations.values().any(|relation| relation.is_failing)
    }

    /// The query with this key, unless its runner has failed.
    pub fn find(&mut self, key: &Key) -> Option<AudienceId> {
        let id = *self.by_key.get(key)?;
        let failure = self.audiences[&id].runner().and_then(|runner| runner.jobs.outcome());
        let Some(outcome) = failure else { return Some(id) };
        self.end(id, outcome);
        None
    }

    pub fn get(&self, id: AudienceId) -> &Audience {
        &self.audiences[&id]
    }

    /// The audience, to which one more subscriber is about to be added.
    pub fn enter(&mut self, id: AudienceId, now: &mut Snapshot) -> &mut Audience {
        self.count += 1;
        now.subscriptions.subscribers = self.count;
        let audience = self.audiences.get_mut(&id).expect("it was just found or added");
        now.subscribed.extend(audience.query.inputs.keys().copied());
        audience
    }

    /// The first epoch from which these relations have been as they are, for a query that is new.
    pub fn unchanged_since<'a>(
        &self,
        relations: impl IntoIterator<Item = &'a RelationId>,
        now: &Snapshot,
    ) -> Epoch {
        let changes = relations.into_iter().filter_map(|id| now.changed_at.get(id).copied());
        changes.fold(self.floor, Epoch::max)
    }

    pub fn add(&mut self, audience: Audience, now: &mut Snapshot) -> AudienceId {
        self.last_id += 1;
        let id = self.last_id;
        let query = &audience.query;
        for input in query.inputs.keys() {
            let history = History::new(self.unchanged_since([input], now));
            let is_failing = now.check(*input).is_err();
            let new = Followed { history, readers: BTreeSet::new(), is_failing };
            self.relations.entry(*input).or_insert(new).readers.insert(id);
        }
        self.router.add(id, &query.routing);
        if query.plan.is_timed() {
            self.timed.insert(id);
        }
        if !query.look_ups.is_empty() {
            self.looking.insert(id);
        }
        now.subscriptions.dataflows += usize::from(audience.runner().is_some());
        self.by_key.insert(query.key(), id);
        self.audiences.insert(id, audience);
        id
    }

    fn end(&mut self, id: AudienceId, outcome: Result<()>) {
        let Some(audience) = self.audiences.remove(&id) else { return };
        audience.end(outcome);
        let key = audience.query.key();
        if self.by_key.get(&key) == Some(&id) {
            self.by_key.remove(&key);
        }
        self.router.remove(id);
        self.timed.remove(&id);
        self.looking.remove(&id);
        for input in audience.query.inputs.keys() {
            let relation = self.relations.get_mut(input).expect("it had this reader");
            relation.readers.remove(&id);
            if relation.readers.is_empty() {
                self.relations.remove(input);
            }
        }
    }

    /// Ends those of a relation's queries for which `reason` gives one.
    pub fn end_those_of(
        &mut self,
        relation: RelationId,
        reason: impl Fn(&Audience) -> Option<Error>,
    ) {
        let readers = self.relations.get(&relation).map(|it| it.readers.clone());
        for id in readers.unwrap_or_default() {
            if let Some(reason) = reason(&self.audiences[&id]) {
                self.end(id, Err(reason));
            }
        }
    }

    /// Lets go of a relation's queries that have no subscriber, so that they stand in no change's way.
    pub fn forget_idle(&mut self, relation: RelationId) {
        let reason = Code::Cancelled.error("the subscription has ended");
        self.end_those_of(relation, |it| (!it.has_subscribers()).then(|| reason.clone()));
    }

    pub fn end_all(&mut self) {
        for id in Vec::from_iter(self.audiences.keys().copied()) {
            self.end(id, Ok(()));
        }
    }

    /// Fails unless there can be one more subscriber, and one more dataflow if it `needs_dataflow`.
    /// Queries that have no subscriber make way, the oldest first.
    pub fn make_room(
        &mut self,
        limit: usize,
        needs_dataflow: bool,
        now: &mut Snapshot,
    ) -> Result<()> {
        let most_dataflows = limit.div_ceil(SUBSCRIPTIONS_PER_DATAFLOW);
        let lacks_dataflow =
            |now: &Snapshot| needs_dataflow && now.subscriptions.dataflows >= most_dataflows;
        if self.count >= limit || lacks_dataflow(now) {
            self.sweep(now);
        }
        if self.count >= limit {
            return Err(Code::TooManyClients
                .error(format!("there are already {limit} subscriptions"))
                .with_hint("end one, or raise --max-subscriptions"));
        }
        if lacks_dataflow(now) {
            if !self.forget_oldest_idle(|audience| audience.runner().is_some()) {
                let message = format!("{most_dataflows} subscribed queries have dataflows already");
                let hint = "subscribe to a filter on a materialized view, which needs none, or raise --max-subscriptions";
                return Err(Code::TooManyClients.error(message).with_hint(hint));
            }
            now.subscriptions.dataflows -= 1;
        } else if self.audiences.len() >= limit.saturating_mul(2) {
            self.audiences.values_mut().for_each(Audience::count_again);
            self.forget_oldest_idle(|_| true);
        }
        Ok(())
    }

    /// Says whether there was one.
    fn forget_oldest_idle(&mut self, is_fit: impl Fn(&Audience) -> bool) -> bool {
        let fit = self.audiences.iter().filter(|(_, audience)| is_fit(audience));
        let oldest = fit.filter_map(|(id, audience)| Some((audience.idle_since?, *id))).min();
        let Some((_, id)) = oldest else { return false };
        self.end(id, Ok(()));
        true
    }

    /// Lets go of the subscribers that have left, and of the queries and changes that are past their time.
    pub fn sweep(&mut self, now: &mut Snapshot) {
        for relation in self.relations.values_mut() {
            relation.history.expire(&self.memory);
        }
        let is_short_of_memory = self.memory.is_pressed();
        let mut ended = Vec::new();
        for (id, audience) in &mut self.audiences {
            audience.count_again();
            let mut may_linger = now.is_serving;
            match &mut audience.keeping {
                Keeping::Filtered(history) => {
                    for input in audience.query.inputs.keys() {
                        history.forget_up_to(self.relations[input].history.since);
                    }
                }
                Keeping::Run(runner) => {
                    ended.extend(runner.jobs.outcome().map(|outcome| (*id, outcome)));
                    may_linger &= runner.is_built() && !is_short_of_memory;
                }
            }
            if audience.idle_since.is_some_and(|it| !may_linger || it.elapsed() > RESUME_TIME) {
                ended.push((*id, Ok(())));
            }
        }
        for (id, outcome) in ended {
            self.end(id, outcome);
        }
        let all = || self.audiences.values();
        self.count = all().map(|audience| audience.subscribers.len()).sum();
        now.subscriptions.subscribers = self.count;
        now.subscriptions.dataflows = all().filter_map(Audience::runner).count();
        let active = all().filter(|audience| audience.idle_since.is_none());
        now.subscribed = active.flat_map(|it| it.query.inputs.keys().copied()).collect();
    }

    /// Frees what waits in memory for the subscribers and runners that are well behind.
    pub fn end_lagging(&mut self, now: &mut Snapshot) {
        for audience in self.audiences.values() {
            audience.subscribers.iter().for_each(|subscriber| subscriber.end_if_lagging());
            if let Some(runner) = audience.runner() {
                runner.jobs.end_if_lagging();
            }
        }
        self.sweep(now);
    }

    /// Has no new query resume from before the present moment.
    pub fn raise_floor(&mut self, now: &Snapshot) {
        // Rows that were sent at this epoch may be from before the change or from after it.
        self.floor = now.epoch + Epoch::from(self.has_begun);
    }

    /// Ends each query whose user would now be shown something else.
    pub fn review(&mut self, now: &Snapshot) {
        let mut ended = Vec::new();
        if std::mem::replace(&mut self.version, now.catalog.version) != now.catalog.version {
            self.raise_floor(now);
            for (id, audience) in &self.audiences {
                ended.extend(audience.check(&now.catalog).err().map(|reason| (*id, reason)));
            }
            // A client that comes by the new name may hold the rows of what had that name before.
            self.by_key.retain(|_, id| !self.audiences[id].is_renamed(&now.catalog));
        }
        for id in &self.looking {
            let audience = &self.audiences[id];
            let has_moved = |table: &RelationId| {
                !now.catalog.entries.contains_key(table)
                    || now.changed_at.get(table).is_some_and(|epoch| *epoch > audience.began)
            };
            if audience.query.look_ups.iter().any(has_moved) {
                ended.push((*id, access_has_changed()));
            }
        }
        for (id, reason) in ended {
            self.end(id, Err(reason));
        }
    }

    /// Gives an epoch's `changes` to the queries that they can reach.
    pub fn deliver(&mut self, changes: &Outputs, now: &Snapshot) {
        self.review(now);
        let mut entries = BTreeMap::new();
        let mut reached = self.timed.clone();
        for (id, relation) in &mut self.relations {
            let own = changes.get(id).map_or(&[][..], Vec::as_slice);
            let has_changed = own.iter().any(|batch| !batch.is_empty());
            // An error further up can take rows from it with no change of its own.
            let may_fail = has_changed || relation.is_failing || !now.irregular.is_empty();
            let is_failing = may_fail && now.check(*id).is_err();
            if std::mem::replace(&mut relation.is_failing, is_failing) != is_failing {
                reached.extend(&relation.readers);
            } else if has_changed {
                reached.extend(self.router.reached(*id, Some(own)));
            } else {
                continue;
            }
            let entry = Entry::new(now.epoch, own.to_vec(), !is_failing);
            if now.is_serving {
                relation.history.add(entry.clone(), &self.memory);
            }
            entries.insert(*id, entry);
        }
        for id in reached {
            let audience = self.audiences.get_mut(&id).expect("the router has no others");
            let inputs = audience.query.inputs.keys();
            let mut own = inputs.clone().filter_map(|input| Some((*input, entries.get(input)?)));
            match &mut audience.keeping {
                Keeping::Run(runner) => runner.step(Step {
                    epoch: now.epoch,
                    now_micros: now.now_micros,
                    inputs: own.map(|(input, entry)| (input, entry.changes.clone())).collect(),
                    is_whole: inputs.into_iter().all(|input| !self.relations[input].is_failing),
                }),
                Keeping::Filtered(history) => {
                    let (_, entry) = own.next().expect("its relation has reached it");
                    if now.is_serving {
                        history.add(Arc::clone(entry), &self.memory);
                    }
                    audience.send(entry, &self.memory);
                }
            }
        }
    }
}

impl Drop for Subscriptions {
    fn drop(&mut self) {
        self.end_all();
    }
}
