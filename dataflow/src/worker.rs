//! One worker's loop: it takes a command, has its shard obey it, and replies. A failure that gets as
//! far as this loop is not that of one view, and ends the worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam::channel::{Receiver, Sender};
use timely::worker::Worker;
use viewmill_change::{Code, Error, Result};
use viewmill_spill::Memory;

use crate::cluster::Relay;
use crate::command::{Command, Reply};
use crate::meter::Watch;
use crate::shard::Shard;

/// Room for the deepest expression that a statement may hold.
const STACK_BYTES: usize = 256 << 20;

/// The workers' ends of their links to the coordinator.
pub(crate) struct Links {
    /// Each command is for the worker itself, or for one at its place in another process.
    pub queues: Vec<Receiver<Vec<(usize, Command)>>>,
    pub reply: Sender<Result<Reply>>,
    /// Frees a worker that waits for a peer which has failed.
    pub stop: Arc<AtomicBool>,
    pub watch: Watch,
    pub memory: Memory,
}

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
        let mut shard = Shard::new(links.watch.clone(), &links.memory);
        let own = worker.index();
        let threads = links.queues.len();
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
                    answer(Ok(shard.obey(command, worker, &links.stop)));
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
    memory: &Memory,
    is_closing: &AtomicBool,
    on_failure: &dyn Fn(Error),
) {
    on_deep_stack(worker, |worker| {
        let mut shard = Shard::new(Arc::new(|_, _| Ok(())), memory);
        let mut unsent = Reply::default();
        let mut relay = Relay::new(worker);
        let never = AtomicBool::new(false);
        let outcome = Error::catch(|| {
            while let Some(command) = relay.receive(worker, || false)? {
                is_closing.fetch_or(matches!(command, Command::Leave), Ordering::SeqCst);
                let reply = match command {
                    Command::More => unsent.next_part(),
                    Command::Read(..) | Command::Save(..) => {
                        unsent = shard.obey(command, worker, &never);
                        unsent.next_part()
                    }
                    _ => shard.obey(command, worker, &never),
                };
                relay.send(worker.index() % threads, &reply)?;
            }
            Ok(())
        });
        outcome.unwrap_or_else(on_failure);
    });
}
