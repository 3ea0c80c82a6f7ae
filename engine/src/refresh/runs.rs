//! One view's refreshes: those that wait, the one that each epoch runs, and those that are done.
//! All of it follows from the epochs' input and time, so a replay of the log gives the same again.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use viewmill_catalog::RefreshPolicy;
use viewmill_change::partition::{Key, Point};
use viewmill_change::{ChangeBatch, Error, Result};
use viewmill_sql::Cadence;

use super::Gate;
use super::gate::overlap;

/// How many runs are remembered, and how many of each one's partitions by name.
const MAX_RUNS: usize = 1000;
const MAX_NAMES: usize = 1000;

#[derive(Default)]
pub(crate) struct Refresher {
    pub gate: Option<Gate>,
    pub agenda: Agenda,
}

/// This is part of the stored format, with all that it holds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Agenda {
    pub queue: VecDeque<Task>,
    pub runs: VecDeque<Arc<Run>>,
    pub last_job: u64,
    last_run: u64,
    pub scheduled_at: Option<i64>,
    /// A change has called for a refresh that has not started.
    pub is_triggered: bool,
    last_automatic_at: Option<i64>,
    pub has_begun: bool,
    /// When a refresh last left nothing waiting.
    pub level_at: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Trigger {
    Create,
    Manual,
    Schedule,
    Change,
    Alter,
}

/// A refresh that has been asked for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub trigger: Trigger,
    pub is_forced: bool,
    pub range: Option<(Point, Point)>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Task {
    pub job: u64,
    pub order: Order,
    pub time: i64,
    /// The partitions still to be covered, once they have been chosen.
    remaining: Option<VecDeque<Key>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Run {
    pub number: u64,
    pub job: u64,
    pub order: Order,
    pub time: i64,
    pub partitions: Vec<String>,
    pub partition_count: usize,
    pub changes: usize,
    pub error: Option<Error>,
}

impl Order {
    pub fn new(trigger: Trigger, is_forced: bool) -> Self {
        Self { trigger, is_forced, range: None }
    }
}

impl Run {
    /// One that has not started, and so has no number.
    pub fn pending(Task { job, order, time, .. }: &Task) -> Self {
        Self {
            number: 0,
            job: *job,
            order: order.clone(),
            time: *time,
            partitions: Vec::new(),
            partition_count: 0,
            changes: 0,
            error: None,
        }
    }
}

impl Agenda {
    pub fn add(&mut self, order: Order, now: i64) {
        self.last_job += 1;
        self.queue.push_back(Task { job: self.last_job, order, time: now, remaining: None });
    }

    /// For a view with another gate. Only its history stays.
    pub fn anew(self) -> Self {
        Self {
            runs: self.runs,
            last_job: self.last_job,
            last_run: self.last_run,
            ..Self::default()
        }
    }

    /// Sets the next scheduled time, however many have been missed.
    pub fn schedule(&mut self, cadence: Cadence, now: i64) {
        self.scheduled_at = match cadence {
            Cadence::Every { start, span } => {
                Some(span.next_after(start.or(self.scheduled_at).unwrap_or(now), now))
            }
            _ => None,
        };
    }
}

impl Refresher {
    /// Whether the view shows its last refresh, and not its query's rows.
    pub fn is_held(&self, policy: &RefreshPolicy) -> bool {
        self.gate.is_some() && (policy.holds() || policy.is_deferred && !self.agenda.has_begun)
    }

    /// When the next automatic refresh starts, and what it is.
    pub fn automatic(&self, policy: &RefreshPolicy) -> Option<(i64, Order)> {
        let (gate, agenda) = (self.gate.as_ref().filter(|_| !policy.is_inactive)?, &self.agenda);
        let allowed = agenda
            .last_automatic_at
            .zip(policy.least_gap)
            .map_or(i64::MIN, |(last, gap)| gap.shift(last, 1));
        let usual = agenda
            .scheduled_at
            .map(|time| (time, Trigger::Schedule))
            .or(agenda.is_triggered.then_some((i64::MIN, Trigger::Change)));
        let usual = usual
            .filter(|_| !policy.is_paused)
            .map(|(time, trigger)| (time.max(allowed), Order::new(trigger, false)));
        let overdue = gate.history.waiting_since.zip(policy.max_staleness);
        let overdue = overdue
            .map(|(since, most)| (most.shift(since, 1), Order::new(Trigger::Schedule, true)));
        overdue.into_iter().chain(usual).min_by_key(|(time, _)| *time)
    }

    /// The next time at which it needs an epoch.
    pub fn deadline(&self, policy: &RefreshPolicy) -> Option<i64> {
        let expiry = self.gate.as_ref().and_then(|gate| gate.shown.partitions()?.deadline());
        let run = if self.agenda.queue.is_empty() {
            self.automatic(policy).map(|(time, _)| time)
        } else {
            Some(i64::MIN)
        };
        expiry.into_iter().chain(run).min()
    }

    /// Does one epoch's work, and returns the changes that are published. `health` is that of the view's query.
    pub fn step(
        &mut self,
        policy: &RefreshPolicy,
        now: i64,
        health: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<ChangeBatch>> {
        let mut changes = self.gate.as_mut().map_or(Ok(Vec::new()), |gate| gate.expire(now))?;
        if self.agenda.queue.is_empty()
            && let Some((_, order)) = self.automatic(policy).filter(|(time, _)| *time <= now)
        {
            match self.gate.as_mut().filter(|_| order.is_forced) {
                // Should it fail, it is tried again after as long a wait.
                Some(gate) => gate.history.waiting_since = Some(now),
                None => {
                    self.agenda.is_triggered = false;
                    self.agenda.schedule(policy.cadence, now);
                }
            }
            self.agenda.add(order, now);
        }
        if let Some(task) = self.agenda.queue.pop_front() {
            changes.extend(self.run(task, policy, now, health())?);
        }
        let is_held = self.is_held(policy);
        if let Some(gate) = self.gate.as_mut().filter(|_| !is_held) {
            changes.extend(gate.release_all(now)?);
        }
        Ok(changes)
    }

    /// The partitions that a refresh covers, oldest first.
    fn covered(&self, order: &Order, policy: &RefreshPolicy) -> VecDeque<Key> {
        let Some(gate) = &self.gate else { return VecDeque::new() };
        let mut keys =
            if order.is_forced { Vec::from_iter(gate.partitions()) } else { gate.due().collect() };
        if let Some(scheme) = gate.scheme() {
            let is_automatic = matches!(order.trigger, Trigger::Change | Trigger::Schedule);
            let oldest = policy.newest_partitions.filter(|_| is_automatic).and_then(|count| {
                let starts = std::collections::BTreeSet::from_iter(
                    gate.partitions().into_iter().map(|key| scheme.extent(key).0),
                );
                starts.into_iter().nth_back(count - 1)
            });
            keys.retain(|key| {
                let extent = scheme.extent(key);
                order.range.as_ref().is_none_or(|range| overlap(range, &extent))
                    && oldest.as_ref().is_none_or(|oldest| extent.0 >= *oldest)
            });
        }
        keys.into_iter().cloned().collect()
    }

    /// Covers as many of the task's partitions as one run may. A failure ends the task.
    fn run(
        &mut self,
        mut task: Task,
        policy: &RefreshPolicy,
        now: i64,
        health: Result<()>,
    ) -> Result<Vec<ChangeBatch>> {
        task.order.is_forced |= policy.is_full;
        let mut remaining =
            task.remaining.take().unwrap_or_else(|| self.covered(&task.order, policy));
        let keys = Vec::from_iter(
            remaining.drain(..policy.run_partitions.unwrap_or(usize::MAX).min(remaining.len())),
        );
        let (agenda, error) = (&mut self.agenda, health.err());
        let last_error = agenda.runs.back().and_then(|run| run.error.as_ref());
        // A stream of changes that publish nothing would push every other run out of the history.
        let is_news = error.as_ref() != last_error
            || error.is_none() && (!keys.is_empty() || !agenda.has_begun);
        if task.order.trigger == Trigger::Change && !is_news {
            return Ok(Vec::new());
        }
        let scheme = self.gate.as_ref().and_then(Gate::scheme);
        let partitions = scheme.map_or(Vec::new(), |scheme| {
            keys.iter().take(MAX_NAMES).map(|key| scheme.name(key)).collect()
        });
        let partition_count = scheme.map_or(0, |_| keys.len());
        let mut changes = Vec::new();
        if let Some(gate) = self.gate.as_mut().filter(|_| error.is_none()) {
            changes = gate.release(&keys, now)?;
            agenda.level_at = gate.is_level().then_some(now).or(agenda.level_at);
            agenda.has_begun |= remaining.is_empty();
            if !remaining.is_empty() {
                agenda.queue.push_front(Task { remaining: Some(remaining), ..task.clone() });
            }
        }
        if task.order.trigger != Trigger::Manual {
            agenda.last_automatic_at = Some(now);
        }
        agenda.last_run += 1;
        // No two have the same time, so that it gives their order.
        let time = agenda.runs.back().map_or(now, |last| now.max(last.time + 1));
        agenda.runs.drain(..agenda.runs.len().saturating_sub(MAX_RUNS - 1));
        agenda.runs.push_back(Arc::new(Run {
            number: agenda.last_run,
            job: task.job,
            order: task.order,
            time,
            partitions,
            partition_count,
            changes: changes.iter().map(ChangeBatch::len).sum(),
            error,
        }));
        Ok(changes)
    }
}
