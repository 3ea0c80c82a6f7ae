//! A running sink. The engine never waits for it, except to close it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use arrow::datatypes::DataType;
use parking_lot::{Condvar, Mutex, MutexGuard};
use viewmill_change::{ChangeBatch, Code, Epoch, Error, Result, Secrets};

use crate::backlog::{Backlog, Waiting};
use crate::destination::{Committed, Delivered, Destination, START_OVER, lost_record};
use crate::{Prepared, Setting};

/// After a failure the sink rests for a time that doubles between these.
const MIN_REST: Duration = Duration::from_millis(100);
const MAX_REST: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Shared {
    status: Mutex<Status>,
    changed: Condvar,
    is_hurried: Arc<AtomicBool>,
}

#[derive(Default)]
struct Status {
    backlog: Backlog,
    /// The last epoch that the destination is known to have committed.
    delivered: Option<Epoch>,
    /// The same, if the destination keeps no record of it and the engine has yet to log it.
    unlogged: Option<Epoch>,
    failure: Option<Error>,
    /// It takes the place of the destination in use.
    next: Option<Prepared>,
    /// It must not touch its destination until it is resumed.
    is_held: bool,
    /// The user has told it to go on, and its thread has yet to hear of that.
    is_resumed: bool,
    ending: Option<Ending>,
}

impl Status {
    /// Whether the sink's thread has been told something that it should act on at once.
    fn has_orders(&self) -> bool {
        self.ending.is_some() || self.next.is_some() || self.is_resumed
    }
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

    /// Keeps it from its destination, which the original of a copied data folder may be using.
    /// This must come before [`Self::start`].
    pub fn hold(&mut self) {
        if self.is_null {
            return;
        }
        let cause = Code::WrongState
            .error(
                "the data folder is a copy, or has moved, and the original may still be delivering",
            )
            .with_hint("once the original has stopped, take over with ALTER SINK ... RESUME");
        self.update(|status| {
            status.is_held = true;
            status.failure = Some(cause);
        });
    }

    /// Has it take its destination over, and try again at once.
    pub fn resume(&mut self) {
        self.update(|status| {
            status.is_held = false;
            status.is_resumed = true;
            status.failure = None;
        });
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
                delivered: if is_new { Delivered::Nothing } else { Delivered::Unknown },
                reported: None,
                is_open: false,
                last_epoch: None,
                types: Vec::new(),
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

    /// The last epoch that has been delivered since this was last called, if only the log can say so.
    pub fn take_delivery(&mut self) -> Option<Epoch> {
        self.shared.status.lock().unlogged.take()
    }

    pub fn restore(&self, delivered: Option<Epoch>) {
        self.update(|status| status.delivered = delivered);
    }

    /// Fails while the sink cannot deliver.
    pub fn check(&self) -> Result<()> {
        self.watch().check()
    }

    /// Someone is about to wait for it to stop, so it must not wait long for an answer itself.
    pub fn hurry(&self) {
        self.shared.is_hurried.store(true, Ordering::Relaxed);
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
        if !drains {
            self.hurry();
        }
        let _ = self.stop(if drains { Ending::Drain } else { Ending::Abandon });
    }
}

/// The sink's thread.
struct Courier {
    shared: Arc<Shared>,
    setting: Setting,
    identity: u64,
    delivered: Delivered,
    /// The stall that the engine was last told of.
    reported: Option<Error>,
    is_open: bool,
    last_epoch: Option<Epoch>,
    /// The destination's. Changes that waited while a column was widened have narrower ones.
    types: Vec<DataType>,
}

/// How one attempt to deliver some epochs went, short of failing.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Finished,
    /// Some of them were committed.
    Advanced,
    /// Nothing was committed, and the destination wants another try.
    Repeat,
}

impl Courier {
    fn run(mut self) {
        let (shared, mut rest, mut due) = (self.shared.clone(), MIN_REST, Instant::now());
        let mut destination: Option<Box<dyn Destination>> = None;
        let mut secrets = Secrets::default();
        let mut status = shared.status.lock();
        if status.is_held {
            self.report(&mut status);
            shared
                .changed
                .wait_while(&mut status, |status| status.is_held && status.ending.is_none());
            if status.is_held {
                return;
            }
        }
        loop {
            shared.changed.wait_while(&mut status, |status| {
                self.is_open && status.backlog.is_empty() && !status.has_orders()
            });
            let can_wait = |status: &mut Status| {
                !status.has_orders() && (status.failure.is_some() || !status.backlog.is_behind())
            };
            shared.changed.wait_while_until(&mut status, can_wait, due);
            if let Some(mut next) = status.next.take() {
                if let Some(old) = destination.as_mut().and_then(|old| old.taken())
                    && let Some(new) = next.destination.as_mut().and_then(|new| new.taken())
                {
                    *new = *old;
                }
                if let Some(old) = destination.as_mut().and_then(|old| old.remembered())
                    && let Some(new) = next.destination.as_mut().and_then(|new| new.remembered())
                {
                    *new = *old;
                }
                if let Some(new) = &mut next.destination {
                    new.heed(shared.is_hurried.clone());
                }
                self.types = next.types;
                (destination, secrets, self.is_open) = (next.destination, next.secrets, false);
            }
            let (ending, first) = (status.ending, status.backlog.first());
            let Some(destination) =
                destination.as_deref_mut().filter(|_| ending != Some(Ending::Abandon))
            else {
                return;
            };
            if std::mem::take(&mut status.is_resumed) {
                destination.resume();
                self.is_open = false;
                rest = MIN_REST;
            }
            let outcome = MutexGuard::unlocked(&mut status, || {
                Error::catch(|| {
                    self.deliver(destination, first.as_ref(), ending == Some(Ending::Close))
                })
            });
            let mut is_over = false;
            match outcome {
                Ok(Step::Repeat) => self.is_open = false,
                Ok(Step::Advanced) => {
                    status.failure = None;
                    rest = MIN_REST;
                }
                Ok(Step::Finished) => {
                    status.failure = None;
                    if first.is_some() {
                        status.backlog.pop();
                        (due, rest) = (Instant::now() + destination.spacing(), MIN_REST);
                    }
                    is_over = ending.is_some() && first.is_none();
                }
                Err(error) => {
                    status.failure = Some(secrets.hide(error));
                    status.backlog.reopen();
                    self.is_open = false;
                    (due, rest) = (Instant::now() + rest, MAX_REST.min(rest * 2));
                    // An attempt that began before the user's remedy is not the last.
                    is_over =
                        status.ending.is_some() && !status.is_resumed && status.next.is_none();
                }
            }
            shared.changed.notify_all();
            self.report(&mut status);
            if is_over {
                return;
            }
        }
    }

    /// Tells the engine if the sink has stalled, has another cause, or has gone on.
    fn report(&mut self, status: &mut MutexGuard<'_, Status>) {
        if status.failure != self.reported {
            self.reported.clone_from(&status.failure);
            MutexGuard::unlocked(status, || {
                (self.setting.report)(self.identity, self.reported.as_ref())
            });
        }
    }

    /// Makes at most one commit of the epochs that are `waiting`.
    fn deliver(
        &mut self,
        destination: &mut dyn Destination,
        waiting: Option<&Waiting>,
        is_closing: bool,
    ) -> Result<Step> {
        let run = self.setting.runs.last().map_or(0, |(run, _)| *run);
        if !self.is_open {
            if self.shared.status.lock().delivered.is_some() {
                self.delivered = Delivered::Something;
            }
            let committed = destination.open(self.identity, run, self.delivered)?;
            if destination.taken().is_none() {
                self.accept(committed)?;
            }
            self.is_open = true;
        }
        let mut epochs = waiting.map_or(Ok(Vec::new()), Waiting::load)?;
        for batch in epochs.iter_mut().flat_map(|(_, changes)| changes) {
            *batch = batch.converted(&self.types)?;
        }
        let delivered = self.shared.status.lock().delivered;
        self.last_epoch = epochs.last().map(|(epoch, _)| *epoch).or(self.last_epoch);
        epochs.retain(|(epoch, changes)| {
            Some(*epoch) > delivered && changes.iter().any(|batch| !batch.is_empty())
        });
        // A relation that never had a row still gets a file, which gives its columns.
        let empty =
            self.last_epoch.filter(|_| is_closing && waiting.is_none() && delivered.is_none());
        let Some(epoch) = epochs.last().map(|(epoch, _)| *epoch).or(empty) else {
            return Ok(Step::Finished);
        };
        (self.setting.saved)()?;
        self.delivered = Delivered::Unknown;
        let goal = Committed { sink: self.identity, run, epoch, part: None };
        let Some(committed) = destination.write(&epochs, goal)? else {
            return Ok(Step::Repeat);
        };
        let reached = committed.whole_epoch();
        let mut status = self.shared.status.lock();
        status.delivered = reached;
        if destination.taken().is_some() {
            status.unlogged = reached;
        }
        Ok(if reached == Some(epoch) { Step::Finished } else { Step::Advanced })
    }

    /// Fails unless the destination's last commit is one that this engine's history has had.
    fn accept(&self, committed: Option<Committed>) -> Result<()> {
        let runs = &self.setting.runs;
        let is_ours = |committed: Committed| {
            runs.iter().position(|(run, _)| *run == committed.run).is_some_and(|at| {
                runs.get(at + 1).is_none_or(|(_, first)| committed.epoch < *first)
            })
        };
        if committed.is_some_and(|committed| !is_ours(committed)) {
            return Err(Code::WrongState
                .error("the destination is ahead of the data folder, which may be an older copy")
                .with_hint(START_OVER));
        }
        let reached = committed.and_then(|committed| committed.whole_epoch());
        let mut status = self.shared.status.lock();
        if reached < status.delivered {
            return Err(lost_record());
        }
        status.delivered = reached;
        Ok(())
    }
}
