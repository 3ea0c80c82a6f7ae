//! Takes a new subscriber in, at the present epoch or from an earlier one.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use viewmill_change::{Code, Epoch, Result};
use viewmill_dataflow::Outputs;
use viewmill_sql::Start;

use super::Coordinator;
use super::audience::{Audience, Keeping};
use super::subscriptions::AudienceId;
use crate::commands::{Subscribing, stale};
use crate::lake_state::spread;
use crate::subscription::{Advance, Entry, History, LiveQuery, Runner, Step, too_old};

pub(super) fn subscribe(coordinator: &mut Coordinator, subscribing: Subscribing) -> Result<()> {
    let Subscribing { query, subscriber, start, limit, waits_out_errors, advance } = subscribing;
    begin(coordinator);
    // Time has passed since the last epoch, so the rows that follow the clock are another epoch's.
    let mut earliest = 0;
    if query.plan.is_timed() {
        earliest = coordinator.now.epoch + 1;
        coordinator.views.needs_epoch = true;
    }
    // With the disk full no epoch can be made, and the subscriber starts at the last one.
    let _ = coordinator.catch_up();
    let Coordinator { now, subscriptions, .. } = coordinator;
    if query.basis.version != now.catalog.version {
        return Err(stale());
    }
    for input in query.inputs.keys() {
        if start == Start::Rows || query.stateless.is_none() {
            now.check_whole(*input)?;
        }
        // A client's session has found no error, and words one for its user when it starts over.
        if !waits_out_errors && now.check(*input).is_err() {
            return Err(stale());
        }
    }
    if let Start::After(epoch) = start
        && (epoch > now.epoch || subscriptions.skipped.contains(&epoch))
    {
        return Err(Code::TooOld
            .error(format!("this server has had no epoch {epoch}"))
            .with_hint("subscribe without AS OF, and start again from its rows"));
    }

    let key = query.key();
    let needs_dataflow = query.stateless.is_none() && subscriptions.find(&key).is_none();
    subscriptions.make_room(limit, needs_dataflow, now)?;
    let id = match subscriptions.find(&key) {
        Some(id) => id,
        None => add_audience(coordinator, Arc::new(query), start, earliest, advance)?,
    };
    let epoch = coordinator.now.epoch;
    let audience = coordinator.subscriptions.get(id);
    let Keeping::Filtered(history) = &audience.keeping else {
        let audience = coordinator.subscriptions.enter(id, &mut coordinator.now);
        audience.admit_to_runner(subscriber, start, epoch);
        return Ok(());
    };

    let query = audience.query.clone();
    let entries = match start {
        Start::After(after) if after < query.failed_at.load(Ordering::Relaxed) => {
            return Err(too_old(after));
        }
        Start::After(after) => {
            let later = history.after(after).or_else(|| replayed(coordinator, &query, after));
            [vec![Entry::new(after, Vec::new(), true)], later.ok_or_else(|| too_old(after))?]
                .concat()
        }
        Start::Rows => {
            let is_whole = query.inputs.keys().all(|id| coordinator.now.check(*id).is_ok());
            let rows = rows(coordinator, &query)?.into_values().flatten().collect();
            vec![Entry::new(epoch, rows, is_whole)]
        }
        _ => vec![Entry::new(epoch, Vec::new(), true)],
    };
    let audience = coordinator.subscriptions.enter(id, &mut coordinator.now);
    audience.admit(subscriber, &entries, &coordinator.environment.memory);
    Ok(())
}

/// Has the epochs that subscribers are told of stand for one state each, across restarts too.
fn begin(coordinator: &mut Coordinator) {
    let Coordinator { now, subscriptions, journal, environment, views, .. } = coordinator;
    if !now.is_serving {
        return;
    }
    // With no data folder a restart counts epochs from 0 again, while a client holds one of the last run.
    if !std::mem::replace(&mut subscriptions.has_begun, true) && !journal.folder.is_durable() {
        let micros = environment.now_micros(now.now_micros).max(0) as Epoch;
        subscriptions.skipped = now.epoch + 1..micros + 1;
        now.epoch = now.epoch.max(micros);
        views.needs_epoch = true;
    }
    views.needs_epoch |= now.epoch < subscriptions.floor;
}

/// The changes to a new query's relation after `epoch`, if the query would have meant the same then.
fn replayed(coordinator: &Coordinator, query: &LiveQuery, epoch: Epoch) -> Option<Vec<Arc<Entry>>> {
    let Coordinator { subscriptions, now, .. } = coordinator;
    let (&relation, _) = query.inputs.first_key_value()?;
    let history = subscriptions.history_of(relation)?;
    history.after(epoch).filter(|_| epoch >= subscriptions.unchanged_since(&query.look_ups, now))
}

/// Nobody can resume it from before the `earliest` epoch.
fn add_audience(
    coordinator: &mut Coordinator,
    query: Arc<LiveQuery>,
    start: Start,
    earliest: Epoch,
    advance: Advance,
) -> Result<AudienceId> {
    let Coordinator { now, subscriptions, .. } = &*coordinator;
    let epoch = now.epoch;
    let read = query.inputs.keys().chain(&query.look_ups);
    let since = subscriptions.unchanged_since(read, now).max(earliest);
    let keeping = if query.stateless.is_some() {
        Keeping::Filtered(History::new(since))
    } else if let Start::After(after) = start
        && after < since
    {
        return Err(too_old(after));
    } else {
        coordinator.check_memory()?;
        let inputs = rows(coordinator, &query)?;
        let first = Step { epoch, now_micros: coordinator.now.now_micros, inputs, is_whole: true };
        Keeping::Run(Runner::start(query.clone(), first, since, &coordinator.environment, advance)?)
    };
    let audience =
        Audience { query, keeping, subscribers: Vec::new(), idle_since: None, began: epoch };
    Ok(coordinator.subscriptions.add(audience, &mut coordinator.now))
}

/// The present rows of the query's inputs, in the form of their changes.
fn rows(coordinator: &mut Coordinator, query: &LiveQuery) -> Result<Outputs> {
    let mut rows = Outputs::new();
    for (id, input) in &query.inputs {
        let places = Vec::from_iter(input.columns.keys().copied());
        let width = places.last().map_or(0, |last| last + 1);
        let batches = coordinator.rows(*id, &places)?;
        rows.insert(*id, batches.iter().map(|batch| spread(batch, &places, width)).collect());
    }
    Ok(rows)
}
