//! The workers' threads, and the channels to them. They all get the same commands in the same order,
//! and the next only once each has answered the last.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam::channel::{Receiver, Sender, bounded};
use timely::communication::WorkerGuards;
use viewmill_change::{Code, Error, Result};
use viewmill_spill::Memory;

use crate::cluster::Network;
use crate::command::{Command, Reply};
use crate::meter::Watch;
use crate::worker;

pub(crate) struct Pool {
    /// One for each worker of this process.
    queues: Vec<Sender<Vec<(usize, Command)>>>,
    /// The number of workers in all processes.
    pub workers: usize,
    is_closing: Arc<AtomicBool>,
    replies: Receiver<Result<Reply>>,
    threads: Option<WorkerGuards<()>>,
    stop: Arc<AtomicBool>,
    memory: Memory,
    /// Why the workers stopped, if they did.
    failure: Option<Error>,
}

impl Pool {
    pub fn start(
        (builders, network): Network,
        processes: usize,
        is_closing: Arc<AtomicBool>,
        watch: Watch,
        memory: Memory,
    ) -> Result<Self> {
        let workers = builders.len() * processes;
        let (senders, queues) = builders.iter().map(|_| bounded(1)).unzip();
        let (reply, replies) = bounded(workers + builders.len());
        let stop = Arc::new(AtomicBool::new(false));
        let links =
            worker::Links { queues, reply, stop: stop.clone(), watch, memory: memory.clone() };
        let run = move |worker: &mut timely::worker::Worker| worker::serve(worker, &links);
        let threads = timely::execute::execute_from(builders, network, Default::default(), run);
        let threads = Some(threads.map_err(worker::not_started)?);
        Ok(Self {
            queues: senders,
            workers,
            is_closing,
            replies,
            threads,
            stop,
            memory,
            failure: None,
        })
    }

    /// The number of workers in this process, which are the first.
    pub fn own_workers(&self) -> usize {
        self.queues.len()
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Gives each command to its worker, and waits for all their replies. It fails if one of them
    /// refuses, or if the workers are lost.
    pub fn ask_each(
        &mut self,
        commands: impl IntoIterator<Item = (usize, Command)>,
    ) -> Result<Vec<Reply>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let mut shares = Vec::from_iter(self.queues.iter().map(|_| Vec::new()));
        let mut awaited = 0;
        for (worker, command) in commands {
            shares[worker % self.queues.len()].push((worker, command));
            awaited += 1;
        }
        for (queue, share) in self.queues.iter().zip(shares) {
            if !share.is_empty() {
                // A worker that has gone has left its reason among the replies.
                let _ = queue.send(share);
            }
        }
        let gone = |_| Err(Code::Internal.error("the workers have stopped"));
        let replies = (0..awaited).map(|_| self.replies.recv().unwrap_or_else(gone));
        let replies = replies.collect::<Result<Vec<_>>>();
        let replies = replies.inspect_err(|error| self.failure = Some(error.clone()))?;
        replies.iter().find_map(|reply| reply.refusal.clone()).map_or(Ok(replies), Err)
    }

    /// As [`Self::ask_each`], for replies that may come in parts. Those of other processes go to
    /// disk as far as memory is pressed.
    pub fn ask_for_rows(
        &mut self,
        commands: impl IntoIterator<Item = (usize, Command)>,
    ) -> Result<Vec<Reply>> {
        let mut all = self.ask_each(commands)?;
        let mut has_more = all.iter().any(|reply| reply.has_more);
        while has_more {
            let mut replies = self.ask_all(|_| Command::More)?;
            has_more = replies.iter().any(|reply| reply.has_more);
            for Reply { changes, state, .. } in &mut replies {
                let rows = changes.iter_mut().map(|(_, rows)| rows);
                for rows in rows.chain(state.iter_mut().map(|saved| &mut saved.rows)) {
                    *rows = self.memory.keep(rows.clone());
                }
            }
            all.extend(replies);
        }
        Ok(all)
    }

    /// As [`Self::ask_each`], with a command for every worker.
    pub fn ask_all(&mut self, command: impl FnMut(usize) -> Command) -> Result<Vec<Reply>> {
        self.ask_each((0..self.workers).map(command).enumerate())
    }

    /// Ends the workers, and so a cluster's other processes.
    pub fn stop(&mut self) {
        if self.workers > self.queues.len() {
            self.is_closing.store(true, Ordering::SeqCst);
            _ = self.ask_all(|_| Command::Leave);
        }
        self.failure.get_or_insert_with(|| Code::Stopping.error("the workers have stopped"));
        self.stop.store(true, Ordering::SeqCst);
        self.queues.clear();
        if let Some(threads) = self.threads.take() {
            threads.guards().iter().for_each(|guard| guard.thread().unpark());
            // Timely panics if a process is lost while they take their leave.
            _ = Error::catch(|| Ok(threads.join()));
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.stop();
    }
}
