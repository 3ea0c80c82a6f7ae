//! One query and all who subscribe to it.

use std::sync::Arc;
use std::time::Instant;

use viewmill_catalog::{Catalog, Entry as Definition};
use viewmill_change::{Code, Column, Epoch, Error, RelationId, Result};
use viewmill_spill::Memory;
use viewmill_sql::Start;

use crate::subscription::{Entry, Event, History, Job, LiveQuery, Runner, Subscriber};

pub(super) struct Audience {
    pub query: Arc<LiveQuery>,
    pub keeping: Keeping,
    pub subscribers: Vec<Subscriber>,
    /// When it was found to have lost its last subscriber.
    pub idle_since: Option<Instant>,
    /// The epoch at which the first of them came.
    pub began: Epoch,
}

pub(super) enum Keeping {
    /// The query needs no dataflow. These are the changes to its relation that have reached it.
    Filtered(History),
    Run(Runner),
}

impl Audience {
    pub fn runner(&self) -> Option<&Runner> {
        if let Keeping::Run(runner) = &self.keeping { Some(runner) } else { None }
    }

    pub fn has_subscribers(&self) -> bool {
        self.subscribers.iter().any(|subscriber| subscriber.is_open())
    }

    /// Lets go of the subscribers that have left.
    pub fn count_again(&mut self) {
        self.subscribers.retain(|subscriber| subscriber.is_open());
        if self.subscribers.is_empty() {
            self.idle_since.get_or_insert_with(Instant::now);
        }
    }

    /// The event that some changes to its relation make for a query that needs no dataflow.
    fn event(&self, entry: &Arc<Entry>, memory: &Memory) -> Arc<Event> {
        let query = self.query.clone();
        let own = entry.clone();
        Event::new(entry.epoch, entry.is_whole, memory, move || {
            query.apply(own.epoch, own.changes.clone())
        })
    }

    /// Gives the subscribers of such a query some changes to its relation.
    pub fn send(&mut self, entry: &Arc<Entry>, memory: &Memory) {
        if !self.subscribers.is_empty() {
            let event = self.event(entry, memory);
            for subscriber in &self.subscribers {
                subscriber.push(event.clone(), entry.bytes);
            }
        }
    }

    /// Adds a subscriber to such a query, who is first given `entries`.
    pub fn admit(&mut self, subscriber: Subscriber, entries: &[Arc<Entry>], memory: &Memory) {
        for entry in entries {
            subscriber.push(self.event(entry, memory), entry.bytes);
        }
        self.add(subscriber);
    }

    /// Adds a subscriber to a query that has a runner, which sends it all that it gets.
    pub fn admit_to_runner(&mut self, subscriber: Subscriber, start: Start, now: Epoch) {
        let jobs = &self.runner().expect("it has one").jobs;
        if !jobs.push(Job::Admit(subscriber.clone(), start, now), 0) {
            subscriber.end(jobs.outcome().unwrap_or(Ok(())));
        }
        self.add(subscriber);
    }

    fn add(&mut self, subscriber: Subscriber) {
        self.subscribers.push(subscriber);
        self.idle_since = None;
    }

    /// Its subscribers still get the epochs so far, unless their user may no longer see those.
    pub fn end(&self, outcome: Result<()>) {
        let is_forbidden = outcome.as_ref().is_err_and(|reason| reason.is(Code::Forbidden));
        match self.runner() {
            Some(runner) if !is_forbidden && runner.jobs.is_open() && self.has_subscribers() => {
                return runner.jobs.end(outcome);
            }
            Some(runner) => runner.jobs.abort(outcome.clone()),
            None => {}
        }
        for subscriber in &self.subscribers {
            if is_forbidden {
                subscriber.abort(outcome.clone());
            } else {
                subscriber.end(outcome.clone());
            }
        }
    }

    /// Whether the columns that it reads of the relation `id` are in their places under `definition`.
    pub fn fits(&self, id: RelationId, definition: &Definition) -> bool {
        let layout = definition.changed_columns();
        // A column that a view has lost may still hold its place, with no values.
        let shown = definition.plain_columns();
        self.query.inputs[&id].columns.iter().all(|(at, old)| {
            let is_same = |new: &Column| new.name == old.name && new.data_type == old.data_type;
            layout.get(*at).is_some_and(is_same) && shown.iter().any(is_same)
        })
    }

    /// Whether it follows a relation that has another name under `catalog` than it had at first.
    pub fn is_renamed(&self, catalog: &Catalog) -> bool {
        let LiveQuery { names, inputs, basis, .. } = &*self.query;
        let has_its_name = |id| catalog.names.get(&basis.entries[id].name) == Some(id);
        names.is_none() && !inputs.keys().all(has_its_name)
    }

    /// Fails if its user would be shown something else under `catalog`.
    pub fn check(&self, catalog: &Catalog) -> Result<()> {
        let LiveQuery { user, basis, written_out, standings, caller, names, .. } = &*self.query;
        if caller.is_some() && *caller != catalog.access.caller(*user) {
            return Err(access_has_changed());
        }
        for id in written_out {
            if catalog.agrees_on(basis, *id) {
                continue;
            } else if !basis.knows(*user, *id) {
                return Err(access_has_changed());
            }
            let title = basis.entries[id].title();
            return Err(match catalog.entries.get(id) {
                None => Code::UndefinedRelation.error(format!("{title} was dropped")),
                Some(_) => Code::WrongState
                    .error(format!("{title} has been redefined"))
                    .with_hint("subscribe again"),
            });
        }
        for (id, name) in names.iter().flatten() {
            if catalog.names.get(name) != Some(id) {
                let error =
                    Code::WrongState.error(format!("\"{name}\" no longer names what it did"));
                return Err(error.with_hint("subscribe again"));
            }
        }
        for (id, standing) in standings {
            if catalog.entries.contains_key(id) && catalog.standing(*user, *id) != *standing {
                return Err(access_has_changed());
            }
        }
        Ok(())
    }
}

pub(super) fn access_has_changed() -> Error {
    Code::Forbidden
        .error("permission denied: what the user may SELECT of this has changed")
        .with_hint("subscribe again")
}
