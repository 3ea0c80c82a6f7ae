//! A running sink. The engine never waits for it, except to close it.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use viewmill_change::{ChangeBatch, Code, Epoch, Error, Result, Secrets};

use crate::backlog::{Backlog, Waiting};
use crate::{Committed, Destination, Prepared, Setting};

/// After a failure the sink rests for a time that doubles between these.
const MIN_REST: Duration = Duration::from_millis(100);
const MAX_REST: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Shared {
    status: Mutex<Status>,
    changed: Condvar,
}

#[derive(Default)]
struct Status {
    backlog: Backlog,
    /// The last epoch that the destination is known to have committed.
    delivered: Option<Epoch>,
    failure: Option<Error>,
    /// It takes the place of the destination in use.
    next: Option<Prepared>,
    ending: Option<Ending>,
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// All is delivered, even if that is nothing.
    Close,
    /// What waits is delivered.
    Drain,
    Abandon,
}

pub struct Sink {
    /// Tells it from every other sink there has been.
    pub identity: u64,
    shared: Arc<Shared>,
    setting: Setting,
    pub is_null: bool,
    thread: Option<JoinHandle<()>>,
}

/// Lets a source wait for a sink that is slower, and anyone ask how it is doing.
pub struct Watch(Arc<Shared>);

impl Watch {
    /// Fails while the sink cannot deliver.
    pub fn check(&self) -> Result<()> {
        self.0.status.lock().failure.clone().map_or(Ok(()), Err)
    }

    pub fn wait_until(&self, deadline: Instant) {
        self.0.changed.wait_while_until(
            &mut self.0.status.lock(),
            |status| {
                status.backlog.is_behind() && status.failure.is_none() && status.ending.is_none()
            },
            deadline,
        );
    }
}

impl Sink {
    /// It keeps what it is sent, unless it `is_null`, and delivers nothing until it is started.
    pub fn new(identity: u64, is_null: bool, setting: Setting) -> Self {
        Self { identity, shared: Arc::default(), setting, is_null, thread: None }
    }

    /// Has it reach the same destination with other options.
    pub fn redirect(&self, prepared: Prepared) {
        self.update(|status| status.next = Some(prepared));
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut self.shared.status.lock());
        self.shared.changed.notify_all();
    }

    /// A sink that `is_new` was made by this process.
    pub fn start(&mut self, prepared: Prepared, setting: Setting, is_new: bool) -> Result<()> {
        self.redirect(prepared);
        self.setting = setting.clone();
        if !self.is_null {
            let courier = Courier {
                shared: self.shared.clone(),
                setting,
                identity: self.identity,
                is_new,
                is_open: false,
                last_epoch: None,
            };
            self.thread =
                Some(std::thread::Builder::new().name("sink".into()).spawn(move || courier.run())?);
        }
        Ok(())
    }

    /// Hands over one epoch's changes.
    pub fn send(&self, epoch: Epoch, changes: Vec<ChangeBatch>) {
        if !self.is_null {
            self.update(|status| {
                status.backlog.push((epoch, changes), self.setting.folder.as_deref())
            });
        }
    }

    pub fn watch(&self) -> Watch {
        Watch(self.shared.clone())
    }

    /// The last epoch that is known to be delivered, and what waits.
    pub fn save(&self) -> (Option<Epoch>, Vec<Waiting>) {
        let status = self.shared.status.lock();
        (status.delivered, status.backlog.all())
    }

    pub fn restore(&self, delivered: Option<Epoch>) {
        self.update(|status| status.delivered = delivered);
    }

    /// Fails while the sink cannot deliver.
    pub fn check(&self) -> Result<()> {
        self.watch().check()
    }

    /// Delivers all that waits, up to the first failure, and stops.
    pub fn close(&mut self) -> Result<()> {
        self.stop(Ending::Close)
    }

    fn stop(&mut self, ending: Ending) -> Result<()> {
        self.update(|status| status.ending = Some(ending));
        if let Some(thread) = self.thread.take() {
            thread.join().map_err(|_| Code::Internal.error("the sink's thread was lost"))?;
        }
        self.check()
    }
}

impl Drop for Sink {
    /// With a data folder, what waits is delivered after the next start.
    fn drop(&mut self) {
        let drains = self.setting.folder.is_none() && self.check().is_ok();
        let _ = self.stop(if drains { Ending::Drain } else { Ending::Abandon });
    }
}

/// The sink's thread.
struct Courier {
    shared: Arc<Shared>,
    setting: Setting,
    identity: u64,
    /// Nothing can have been committed yet.
    is_new: bool,
    is_open: bool,
    last_epoch: Option<Epoch>,
}

impl Courier {
    fn run(mut self) {
        let (shared, mut rest, mut due) = (self.shared.clone(), MIN_REST, Instant::now());
        let (mut destination, mut secrets) = (None, Secrets::default());
        let mut status = shared.status.lock();
        loop {
            shared.changed.wait_while(&mut status, |status| {
                self.is_open
                    && status.backlog.is_empty()
                    && status.ending.is_none()
                    && status.next.is_none()
            });
            let can_wait = |status: &mut Status| {
                status.ending.is_none()
                    && status.next.is_none()
                    && (status.failure.is_some() || !status.backlog.is_behind())
            };
            shared.changed.wait_while_until(&mut status, can_wait, due);
            if let Some(next) = status.next.take() {
                (destination, secrets, self.is_open) = (next.destination, next.secrets, false);
            }
            let (ending, first) = (status.ending, status.backlog.first());
            let Some(destination) =
                destination.as_deref_mut().filter(|_| ending != Some(Ending::Abandon))
            else {
                return;
            };
            let outcome = MutexGuard::unlocked(&mut status, || {
                Error::catch(|| {
                    self.deliver(destination, first.as_ref(), ending == Some(Ending::Close))
                })
            });
            status.failure = outcome.err().map(|error| secrets.hide(error));
            if status.failure.is_some() {
                (self.is_open, due, rest) = (false, Instant::now() + rest, MAX_REST.min(rest * 2));
            } else if first.is_some() {
                status.backlog.pop();
                (due, rest) = (Instant::now() + destination.spacing(), MIN_REST);
            }
            shared.changed.notify_all();
            if status.ending.is_some()
                && (status.failure.is_some() || ending.is_some() && first.is_none())
            {
                return;
            }
        }
    }

    fn deliver(
        &mut self,
        destination: &mut dyn Destination,
        waiting: Option<&Waiting>,
        is_closing: bool,
    ) -> Result<()> {
        let run = self.setting.runs.last().map_or(0, |(run, _)| *run);
        if !self.is_open {
            let committed = destination.open(self.identity, run, self.is_new)?;
            self.accept(committed)?;
            self.is_open = true;
        }
        let (mut epochs, delivered) =
            (waiting.map_or(Ok(Vec::new()), Waiting::load)?, self.shared.status.lock().delivered);
        self.last_epoch = epochs.last().map(|(epoch, _)| *epoch).or(self.last_epoch);
        epochs.retain(|(epoch, changes)| {
            Some(*epoch) > delivered && changes.iter().any(|batch| !batch.is_empty())
        });
        // A relation that never had a row still gets a file, which gives its columns.
        let empty =
            self.last_epoch.filter(|_| is_closing && waiting.is_none() && delivered.is_none());
        if let Some(epoch) = epochs.last().map(|(epoch, _)| *epoch).or(empty) {
            (self.setting.saved)()?;
            self.is_new = false;
            destination.write(&epochs, Committed { sink: self.identity, run, epoch })?;
            self.shared.status.lock().delivered = Some(epoch);
        }
        Ok(())
    }

    /// Fails unless the destination's last commit is one that this engine's history has had.
    fn accept(&self, committed: Option<Committed>) -> Result<()> {
        let (mut status, runs) = (self.shared.status.lock(), &self.setting.runs);
        let is_ours = |committed: Committed| {
            runs.iter().position(|(run, _)| *run == committed.run).is_some_and(|at| {
                runs.get(at + 1).is_none_or(|(_, first)| committed.epoch < *first)
            })
        };
        let fault = match committed.map(|committed| committed.epoch) {
            _ if committed.is_some_and(|committed| !is_ours(committed)) => {
                "the destination is ahead of the data folder, which may be an older copy"
            }
            epoch if epoch < status.delivered => {
                "the destination has lost its record of what was delivered"
            }
            epoch => {
                status.delivered = epoch;
                return Ok(());
            }
        };
        Err(Code::WrongState
            .error(fault)
            .with_hint("drop the sink and create it again, with a destination that is empty"))
    }
}
