//! Keeps the [indexes](super::indexes) in step with the catalog, the views and the epochs.

use std::time::Duration;

use viewmill_change::{Code, Error, RelationId, Result};
use viewmill_dataflow::{Dataflow, Holder, JoinSide, Outputs, Shape};

use super::Coordinator;
use super::index::Index;
use super::indexes::readers;

/// Starts the indexes that are wanted, also for views with `planned` sides, has joins change over to
/// those that are ready, and drops the others. It is called between two epochs.
pub(super) fn review(coordinator: &mut Coordinator, planned: &[JoinSide]) -> Result<()> {
    if coordinator.environment.options.is_safe_mode {
        return Ok(());
    }
    let waiting = coordinator.jobs.iter().flat_map(|job| job.planned_sides());
    let planned = Vec::from_iter(waiting.chain(planned).cloned());
    let wanted = coordinator.indexes.wanted(&coordinator.views.dataflow, &planned);
    for (shape, is_awake) in &wanted {
        let Coordinator { indexes, .. } = coordinator;
        if let Some(index) = indexes.all.iter_mut().rfind(|index| index.shape.covers(shape)) {
            index.is_dormant &= !is_awake;
        } else if indexes.failure(shape).is_none() && can_index(coordinator, shape.relation) {
            match start(coordinator, shape) {
                Ok(mut index) => {
                    index.is_dormant = !is_awake;
                    coordinator.indexes.all.push(index);
                }
                Err(cause) => coordinator.indexes.failed.push((shape.clone(), cause)),
            }
        }
    }
    let Coordinator { indexes, views, .. } = coordinator;
    indexes.attach(&mut views.dataflow)?;
    indexes.drop_unused(&wanted, &mut views.dataflow)
}

/// As [`review`], with the catalog's own indexes too. The workers must run the catalog's views.
pub(super) fn review_all(coordinator: &mut Coordinator) -> Result<()> {
    coordinator.indexes.declare(&coordinator.now.catalog);
    review(coordinator, &[])?;
    follow(coordinator, &Outputs::new())
}

/// Whether all the relation's rows are at hand, and will be after a restart.
fn can_index(coordinator: &Coordinator, relation: RelationId) -> bool {
    let Coordinator { now, tables, views, hidden, .. } = coordinator;
    let is_kept = match (tables.all.get(&relation), now.views.get(&relation)) {
        (Some(table), _) => table.rows.retains(),
        (None, view) => view
            .is_some_and(|it| !views.skips(relation) && (!it.has_lost_rows || it.gate.is_some())),
    };
    let forgets = now.catalog.entries.get(&relation).is_some_and(|entry| entry.forgets());
    is_kept && !forgets && !hidden.reserved.contains(&relation)
}

fn start(coordinator: &mut Coordinator, shape: &Shape) -> Result<Index> {
    let pinned =
        coordinator.pin_rows(shape.relation, shape.columns.keys().copied().collect(), &[])?;
    let id = coordinator.views.start_index(&shape.plan()?)?;
    Ok(Index::new(id, shape.clone(), pinned))
}

/// Gives each index that is being filled one slice, which is to take `time`.
pub(super) fn step(coordinator: &mut Coordinator, time: Duration) -> Result<()> {
    let is_due = |index: &Index| !index.is_filled() && !index.is_dormant;
    each(coordinator, is_due, |index, dataflow| index.fill(dataflow, Some(time)))?;
    follow(coordinator, &Outputs::new())?;
    if coordinator.indexes.has_work() { Ok(()) } else { review_all(coordinator) }
}

/// Answers those who wait for an index that is ready, or has failed.
pub(super) fn answer(coordinator: &mut Coordinator) {
    for (id, reply) in std::mem::take(&mut coordinator.index_waiters) {
        match coordinator.indexes.is_ready(id) {
            Ok(false) => coordinator.index_waiters.push((id, reply)),
            outcome => reply.send(outcome.map(drop)),
        }
    }
}

/// Fills with no pause the indexes that are `wanted`.
pub(super) fn fill(coordinator: &mut Coordinator, wanted: impl Fn(&Index) -> bool) -> Result<()> {
    each(coordinator, wanted, |index, dataflow| {
        while !index.is_filled() {
            index.fill(dataflow, None)?;
        }
        Ok(())
    })
}

/// Fills the indexes that one of `views` reads, which are about to run.
pub(super) fn fill_for(coordinator: &mut Coordinator, views: &[RelationId]) -> Result<()> {
    if coordinator.indexes.all.iter().all(Index::is_filled) {
        return Ok(());
    }
    let sides = views.iter().flat_map(|view| coordinator.views.dataflow.sides(*view));
    let read = Vec::from_iter(sides.filter_map(|(_, holder)| holder.index()));
    fill(coordinator, |index| read.contains(&index.id))
}

/// Lets go of a relation's indexes. A join goes on with the one that it reads, so that must be whole.
pub(super) fn retire(coordinator: &mut Coordinator, relation: RelationId) -> Result<()> {
    if coordinator.indexes.reads(relation) {
        let sides = coordinator.views.dataflow.all_sides().into_iter();
        let own = sides.filter(|(_, side, _)| side.shape.relation == relation);
        let read = Vec::from_iter(own.filter_map(|(.., holder)| holder.index()));
        fill(coordinator, |index| read.contains(&index.id))?;
    }
    coordinator.indexes.retire(relation, &mut coordinator.views.dataflow)
}

/// Gives the indexes some `changes` that every view has had, but for those that a build relies on.
pub(super) fn follow(coordinator: &mut Coordinator, changes: &Outputs) -> Result<()> {
    if coordinator.indexes.all.is_empty() {
        return Ok(());
    }
    coordinator.indexes.queue(changes);
    let held = coordinator.views.indexes_of_builds();
    each(coordinator, |index| !held.contains(&index.id), Index::catch_up)?;
    let Coordinator { indexes, environment, .. } = coordinator;
    indexes.all.iter_mut().for_each(|index| index.keep_waiting(&environment.memory));
    Ok(())
}

/// Does `work` on the indexes that are `chosen`. One that fails is gone, and its readers are suspended.
fn each(
    coordinator: &mut Coordinator,
    chosen: impl Fn(&Index) -> bool,
    work: impl Fn(&mut Index, &mut Dataflow) -> Result<()>,
) -> Result<()> {
    let Coordinator { indexes, views, .. } = coordinator;
    let mut failures = Vec::new();
    indexes.all.retain_mut(|index| {
        let outcome = if chosen(index) { work(index, &mut views.dataflow) } else { Ok(()) };
        outcome.map_err(|cause| failures.push((index.id, index.shape.clone(), cause))).is_ok()
    });
    for (index, shape, cause) in failures {
        let title = coordinator.now.catalog.get(shape.relation)?.title();
        let cause = cause.at(format_args!("an index of {title}"));
        coordinator.environment.counters.warn(cause.to_string());
        let views = readers(index, &coordinator.views.dataflow);
        coordinator.views.dataflow.remove(index)?;
        suspend(coordinator, views, &cause)?;
        coordinator.indexes.failed.push((shape, cause));
    }
    Ok(())
}

/// Gives the views of a checkpoint that has just been read the indexes that their joins had.
pub(super) fn restore(coordinator: &mut Coordinator) -> Result<()> {
    let lacking = |coordinator: &Coordinator| {
        let sides = coordinator.views.dataflow.all_sides().into_iter();
        Vec::from_iter(sides.filter(|it| it.2 == Holder::Nothing).map(|it| it.0))
    };
    if lacking(coordinator).is_empty() {
        return Ok(());
    }
    review_all(coordinator)?;
    let cause = Code::WrongState.error("the rows of a view that it joins are not known");
    suspend(coordinator, lacking(coordinator), &cause)
}

/// Ends a recovery by filling the indexes, but for those that would load cold state.
pub(super) fn fill_hot(coordinator: &mut Coordinator) -> Result<()> {
    review_all(coordinator)?;
    let tables = coordinator.tables.all.iter().filter(|(id, _)| coordinator.indexes.reads(**id));
    let cold = tables.filter(|(_, table)| table.rows.size().disk_bytes > 0).map(|(id, _)| *id);
    let cold = Vec::from_iter(cold);
    fill(coordinator, |index| !index.is_dormant && !cold.contains(&index.shape.relation))?;
    follow(coordinator, &Outputs::new())?;
    review_all(coordinator)
}

fn suspend(coordinator: &mut Coordinator, views: Vec<RelationId>, cause: &Error) -> Result<()> {
    for id in views {
        if coordinator.now.views.contains_key(&id) && coordinator.views.is_running(id) {
            let rows = coordinator.needs_rows(id).then(|| coordinator.views.own_rows(id).ok());
            coordinator.fail(id, cause.clone(), rows.flatten(), None)?;
        }
    }
    Ok(())
}
