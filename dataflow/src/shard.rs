//! One worker's part of every view, and what each command does to it.
//!
//! Each view is a dataflow of its own. Its changes reach the views that read it on the worker that
//! made them, with no exchange and without waiting to hear whether it failed on another worker. So
//! each worker keeps what it passed on until the round is over, in case that must be taken back.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use timely::worker::Worker;
use viewmill_change::{ChangeBatch, Error, RelationId, Result};
use viewmill_plan::Node;
use viewmill_spill::{Memory, Relief};

use crate::command::{Command, Reply, Report, Task, Work};
use crate::held::Held;
use crate::meter::{Watch, thread_time};
use crate::render;
use crate::timers::OperatorTimes;
use crate::trails::Trails;
use crate::view::{Emitted, View, unknown_view};

pub(crate) struct Shard {
    watch: Watch,
    relief: Relief,
    views: HashMap<RelationId, View>,
    /// What each view has emitted in the last round and its follow-ups.
    trails: HashMap<RelationId, Trail>,
}

#[derive(Default)]
struct Trail {
    /// The changes that the view's readers were given.
    passed: Vec<ChangeBatch>,
    /// The changes of the operator that holds its rows.
    held: Vec<ChangeBatch>,
}

impl Shard {
    pub fn new(watch: Watch, memory: &Memory) -> Self {
        Self { watch, relief: Relief::new(memory), views: HashMap::new(), trails: HashMap::new() }
    }

    /// Carries out a command. `stop` frees a worker that waits for a peer which has gone.
    pub fn obey(&mut self, command: Command, worker: &mut Worker, stop: &AtomicBool) -> Reply {
        // A view's panic in a round is caught by its meter. Any other is timely's, and ends the worker.
        if let Command::Run(work) = command {
            return self.run(work, worker, stop);
        } else if let Command::Refill(id, epoch) = command {
            let view = self.views.get_mut(&id).expect("the view was created");
            view.refill(id, epoch);
            worker.step_or_park_while(None, || {
                view.is_running(epoch) && !stop.load(Ordering::SeqCst)
            });
            return Reply::default();
        }
        Error::catch(|| self.answer(command, worker))
            .unwrap_or_else(|error| Reply { refusal: Some(error), ..Reply::default() })
    }

    fn answer(&mut self, command: Command, worker: &mut Worker) -> Result<Reply> {
        let mut reply = Reply::default();
        match command {
            Command::Create { view, plan, is_loaded, has_trails } => {
                let memory = self.relief.memory().clone();
                // An index only keeps its input, and its failure would be that of all its readers.
                let (has_trails, watch): (bool, Watch) = match plan.node {
                    Node::Index { .. } => (false, Arc::new(|_, _| Ok(()))),
                    _ => (has_trails, self.watch.clone()),
                };
                let new = View::new(worker, is_loaded, has_trails, watch, memory);
                let built = render::build(worker, &plan, new)?;
                self.install(view, built, worker);
            }
            Command::Load(view, state) => {
                state.into_iter().try_for_each(|saved| self.view(view)?.load(saved))?;
                self.relieve();
            }
            Command::Attach { view, place: (operator, side), index, steps, had_rows } => {
                let reader = self.view(index)?.holder().borrow_mut().reader(&steps)?;
                let Held { state, trails, .. } = &self.view(view)?.operators[operator];
                state.borrow_mut().read_index(side, reader);
                if had_rows {
                    *trails.borrow_mut() = Trails::new(false);
                    self.relief.memory().release();
                }
            }
            Command::Fill(view, is_filling) => {
                for held in &self.view(view)?.operators {
                    held.state.borrow_mut().set_filling(is_filling);
                }
            }
            Command::Relieve => {
                self.relieve();
                self.views.values_mut().for_each(View::shrink);
            }
            Command::Drop(view) => {
                if let Some(dropped) = self.views.remove(&view) {
                    dropped.dismantle(worker);
                    self.relief.memory().release();
                }
                if let Some(trail) = self.trails.get_mut(&view) {
                    trail.held.clear();
                }
            }
            Command::Rename(from, to) => {
                let view = self.views.remove(&from).ok_or_else(|| unknown_view(from))?;
                self.install(to, view, worker);
            }
            Command::Recall(view) => {
                let held = self.trails.get(&view).map_or(&[][..], |trail| &trail.held[..]);
                let rows = self.view(view)?.rows_before(held)?;
                reply.changes = rows.into_iter().map(|rows| (view, rows)).collect();
            }
            Command::Forget => self.trails = HashMap::new(),
            Command::Read(view, keys, parts, watermarks) => {
                let rows = self.view(view)?.rows(keys.as_ref(), parts.as_deref(), &watermarks)?;
                reply.changes = rows.into_iter().map(|rows| (view, rows)).collect();
            }
            Command::Survey(view) => reply.surveys = self.view(view)?.survey(),
            Command::Save(view, is_whole) => reply.state = self.view(view)?.save(&is_whole),
            Command::Times(id) => {
                let view = self.views.get(&id).ok_or_else(|| unknown_view(id))?;
                reply.times = OperatorTimes::read(&view.timers);
            }
            Command::Measure(id) => {
                let view = self.views.get_mut(&id).ok_or_else(|| unknown_view(id))?;
                view.expire(true);
                reply.sizes = view.measure();
            }
            Command::Leave | Command::More => {}
            Command::Run(_) | Command::Refill(..) => {
                unreachable!("a round is run apart from the other commands")
            }
        }
        Ok(reply)
    }

    fn relieve(&mut self) {
        if let Some(least) = self.relief.begin() {
            let spill = |has_moved, view: &View| Ok(view.spill(least)? | has_moved);
            self.relief.end(self.views.values().try_fold(false, spill));
        }
    }

    fn view(&self, id: RelationId) -> Result<&View> {
        self.views.get(&id).ok_or_else(|| unknown_view(id))
    }

    fn install(&mut self, id: RelationId, view: View, worker: &mut Worker) {
        if let Some(replaced) = self.views.insert(id, view) {
            replaced.dismantle(worker);
        }
    }

    fn run(&mut self, mut work: Work, worker: &mut Worker, stop: &AtomicBool) -> Reply {
        let started = thread_time();
        let mut changes: HashMap<RelationId, Vec<ChangeBatch>> = HashMap::new();
        for (relation, batch) in std::mem::take(&mut work.inputs) {
            changes.entry(relation).or_default().push(batch);
        }
        if work.undone.is_empty() {
            self.trails = HashMap::new();
            self.relieve();
        }
        for &view in &work.undone {
            let passed = self.trails.remove(&view).unwrap_or_default().passed;
            changes.insert(view, passed.iter().map(ChangeBatch::negated).collect());
        }
        let mut reply = Reply::default();
        for wave in self.waves(&work.views) {
            for task in &wave {
                let view = self.views.get_mut(&task.view).expect("the view was created");
                view.feed(task.view, &work, &changes);
            }
            for task in wave {
                let view = &self.views[&task.view];
                let is_busy = || view.is_running(work.epoch) && !stop.load(Ordering::SeqCst);
                worker.step_or_park_while(None, is_busy);
                let passed = self.report(task, &mut reply);
                changes.entry(task.view).or_default().extend(passed);
            }
        }
        share_out(thread_time().saturating_sub(started), &mut reply.reports);
        reply
    }

    /// Groups the views so that each reads only those of earlier groups. A group runs together.
    fn waves(&self, tasks: &[Task]) -> Vec<Vec<Task>> {
        let mut waves: Vec<Vec<Task>> = Vec::new();
        let mut wave_of: HashMap<RelationId, usize> = HashMap::new();
        for &task in tasks {
            let inputs = self.views[&task.view].inputs();
            let latest = inputs.filter_map(|input| wave_of.get(&input).copied()).max();
            let wave = latest.map_or(0, |latest| latest + 1);
            if wave == waves.len() {
                waves.push(Vec::new());
            }
            waves[wave].push(task);
            wave_of.insert(task.view, wave);
        }
        waves
    }

    /// Adds a view that has run to the reply, and returns the changes for its readers.
    fn report(&mut self, task: Task, reply: &mut Reply) -> Vec<ChangeBatch> {
        let view = self.views.get_mut(&task.view).expect("the view has run");
        view.expire(false);
        let growth = -view.forget();
        view.shrink();
        let Emitted { mut changes, held, errors } = view.emitted.take();
        let deadline = view.deadline();
        let failure = view.meter.failure().cloned();
        if failure.is_some() {
            changes.clear();
        }
        let mut report = Report {
            growth,
            errors,
            deadline,
            failure,
            cpu: view.meter.busy(),
            ..Report::default()
        };
        for batch in &changes {
            report.emitted += batch.len() as u64;
            report.growth =
                batch.diffs().iter().fold(report.growth, |sum, diff| sum.wrapping_add(*diff));
            if task.is_watched {
                reply.changes.push((task.view, batch.clone()));
            }
        }
        reply.reports.push((task.view, report));
        reply.kept_bytes += changes.iter().chain(&held).map(ChangeBatch::bytes).sum::<usize>();
        let trail = self.trails.entry(task.view).or_default();
        trail.passed.extend_from_slice(&changes);
        trail.held.extend(held);
        changes
    }
}

/// Divides the processor time of a round among its views, in proportion to how long each was busy.
/// Reading the thread's time around each operator instead would cost more than a small change does.
fn share_out(cpu: Duration, reports: &mut [(RelationId, Report)]) {
    // Even a view with no input takes some time to step through.
    let weight = |report: &Report| (report.cpu + Duration::from_micros(1)).as_secs_f64();
    let total: f64 = reports.iter().map(|(_, report)| weight(report)).sum();
    for (_, report) in reports {
        report.cpu = cpu.mul_f64(weight(report) / total);
    }
}
