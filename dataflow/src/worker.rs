//! One worker's loop. Each view is a dataflow of its own; a view's changes reach those that read
//! it on the worker that made them, with no exchange.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam::channel::{Receiver, Sender};
use timely::worker::Worker;
use viewmill_change::{ChangeBatch, Error, RelationId, Result};

use crate::command::{Command, Reply, Work};
use crate::render::View;

/// Room for the deepest expression that a statement may hold.
const STACK_BYTES: usize = 256 << 20;

/// The workers' ends of their links to the coordinator.
pub(crate) struct Links {
    pub queues: Vec<Receiver<Command>>,
    pub reply: Sender<Result<Reply>>,
    /// Frees a worker that waits for a peer which has failed.
    pub stop: Arc<AtomicBool>,
    pub on_epoch: Arc<dyn Fn() + Send + Sync>,
}

pub(crate) fn serve(worker: &mut Worker, links: &Links) {
    stacker::grow(STACK_BYTES, || {
        let mut views = HashMap::new();
        for command in &links.queues[worker.index()] {
            let reply = Error::catch(|| obey(command, worker, &mut views, links));
            let failed = reply.is_err();
            if links.reply.send(reply).is_err() || failed {
                break;
            }
        }
        worker.installed_dataflows().into_iter().for_each(|index| worker.drop_dataflow(index));
    });
}

/// An error here leaves the worker's state unknown, and ends it.
fn obey(
    command: Command,
    worker: &mut Worker,
    views: &mut HashMap<RelationId, View>,
    links: &Links,
) -> Result<Reply> {
    let mut reply = Reply::default();
    match command {
        Command::Create { view, plan, state } => match View::build(worker, &plan, state) {
            Ok(built) => drop(views.insert(view, built)),
            Err(error) => reply.refusal = Some(error),
        },
        Command::Drop(view) => {
            views.remove(&view).into_iter().for_each(|view| view.dismantle(worker))
        }
        Command::Rename(from, to) => {
            let view = views.remove(&from).expect("the view was created");
            views.insert(to, view);
        }
        Command::Run(work) => {
            reply = run(work, worker, views, &links.stop)?;
            (links.on_epoch)();
        }
        Command::Read(view, keys, parts) => {
            reply.changes = views[&view]
                .rows(keys.as_ref(), parts.as_deref())?
                .into_iter()
                .map(|rows| (view, rows))
                .collect();
        }
        Command::Save(view) => reply.state = views[&view].save(),
        Command::Measure(view) => reply.sizes = views[&view].measure(),
    }
    Ok(reply)
}

fn run(
    work: Work,
    worker: &mut Worker,
    views: &mut HashMap<RelationId, View>,
    stop: &AtomicBool,
) -> Result<Reply> {
    let mut changes: HashMap<RelationId, Vec<ChangeBatch>> = HashMap::new();
    for (relation, batch) in work.inputs {
        changes.entry(relation).or_default().push(batch);
    }
    let mut reply = Reply::default();
    let mut waiting = &work.views[..];
    while !waiting.is_empty() {
        // Views that do not read each other run together.
        let dependent =
            |at: &usize| waiting[..*at].iter().any(|&id| views[&waiting[*at]].reads(id));
        let wave;
        (wave, waiting) =
            waiting.split_at((0..waiting.len()).find(dependent).unwrap_or(waiting.len()));
        for id in wave {
            views.get_mut(id).expect("the view was created").feed(
                work.epoch,
                work.now_micros,
                &changes,
            );
        }
        let busy = || wave.iter().any(|id| views[id].is_running(work.epoch));
        worker.step_or_park_while(None, || busy() && !stop.load(Ordering::SeqCst));
        for &id in wave {
            let (output, errors) = views[&id].take_output()?;
            if work.watched.contains(&id) {
                reply.changes.extend(output.iter().map(|batch| (id, batch.clone())));
            }
            reply.errors.push((id, errors));
            let growth = output
                .iter()
                .flat_map(ChangeBatch::diffs)
                .fold(0, |sum: i64, diff| sum.wrapping_add(*diff));
            reply.emitted.push((id, output.iter().map(|batch| batch.len() as u64).sum(), growth));
            reply.deadlines.extend(views[&id].deadline().map(|deadline| (id, deadline)));
            changes.entry(id).or_default().extend(output);
        }
    }
    Ok(reply)
}
