//! One worker's loop. Each view is a dataflow of its own; a view's changes reach those that read
//! it on the worker that made them, with no exchange.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam::channel::{Receiver, Sender};
use timely::worker::Worker;
use viewmill_change::{ChangeBatch, Code, Error, RelationId, Result};

use crate::cluster::Relay;
use crate::command::{Command, Reply, Work};
use crate::render::View;

/// Room for the deepest expression that a statement may hold.
const STACK_BYTES: usize = 256 << 20;

/// The workers' ends of their links to the coordinator.
pub(crate) struct Links {
    /// Each command is for the worker itself, or for one at its place in another process.
    pub queues: Vec<Receiver<Vec<(usize, Command)>>>,
    pub reply: Sender<Result<Reply>>,
    /// Frees a worker that waits for a peer which has failed.
    pub stop: Arc<AtomicBool>,
    pub on_epoch: Arc<dyn Fn() + Send + Sync>,
}

type Views = HashMap<RelationId, View>;

pub(crate) fn not_started(why: String) -> Error {
    Code::Internal.error(format!("the workers could not start: {why}"))
}

fn on_deep_stack(worker: &mut Worker, work: impl FnOnce(&mut Worker)) {
    stacker::grow(STACK_BYTES, || {
        work(worker);
        worker.installed_dataflows().into_iter().for_each(|index| worker.drop_dataflow(index));
    });
}

/// A worker of the process that has the coordinator.
pub(crate) fn serve(worker: &mut Worker, links: &Links) {
    on_deep_stack(worker, |worker| {
        let (mut views, own, threads) = (Views::new(), worker.index(), links.queues.len());
        let mut relay = (worker.peers() > threads).then(|| Relay::new(worker));
        let answer = |reply| drop(links.reply.send(reply));
        let outcome = Error::catch(|| {
            for commands in &links.queues[own] {
                let (local, remote): (Vec<_>, Vec<_>) =
                    commands.into_iter().partition(|(index, _)| *index == own);
                let awaited = remote.len();
                if let Some(relay) = &mut relay {
                    remote
                        .into_iter()
                        .try_for_each(|(to, command)| relay.send(to, &Some(command)))?;
                }
                for (_, command) in local {
                    let is_epoch = matches!(command, Command::Run(_));
                    let reply = obey(command, worker, &mut views, &links.stop)?;
                    is_epoch.then(|| (links.on_epoch)());
                    answer(Ok(reply));
                }
                if let Some(relay) = &mut relay {
                    for _ in 0..awaited {
                        answer(Ok(relay.receive(worker, || links.stop.load(Ordering::SeqCst))?));
                    }
                }
            }
            let mut others = (own..worker.peers()).step_by(threads).skip(1);
            relay
                .iter_mut()
                .try_for_each(|relay| others.try_for_each(|to| relay.send(to, &None::<Command>)))
        });
        outcome.unwrap_or_else(|error| answer(Err(error)));
    });
}

/// A worker of another process, which has `threads` of them as each has.
pub(crate) fn serve_remotely(
    worker: &mut Worker,
    threads: usize,
    is_closing: &AtomicBool,
    on_failure: &dyn Fn(Error),
) {
    on_deep_stack(worker, |worker| {
        let (mut views, mut relay, never) = (Views::new(), Relay::new(worker), false.into());
        let outcome = Error::catch(|| {
            while let Some(command) = relay.receive(worker, || false)? {
                is_closing.fetch_or(matches!(command, Command::Leave), Ordering::SeqCst);
                let reply = obey(command, worker, &mut views, &never)?;
                relay.send(worker.index() % threads, &reply)?;
            }
            Ok(())
        });
        outcome.unwrap_or_else(on_failure);
    });
}

/// An error here leaves the worker's state unknown, and ends it.
fn obey(
    command: Command,
    worker: &mut Worker,
    views: &mut Views,
    stop: &AtomicBool,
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
        Command::Run(work) => reply = run(work, worker, views, stop)?,
        Command::Read(view, keys, parts) => {
            reply.changes = views[&view]
                .rows(keys.as_ref(), parts.as_deref())?
                .into_iter()
                .map(|rows| (view, rows))
                .collect();
        }
        Command::Save(view) => reply.state = views[&view].save(),
        Command::Measure(view) => reply.sizes = views[&view].measure(),
        Command::Leave => {}
    }
    Ok(reply)
}

fn run(work: Work, worker: &mut Worker, views: &mut Views, stop: &AtomicBool) -> Result<Reply> {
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
