//! One worker's part of one view: the ends of its dataflow, and its operators' state.
//!
//! The last operator with state holds the view's rows. After it there may be one map, the *ending*,
//! which a read applies again.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use timely::container::CapacityContainerBuilder;
use timely::dataflow::{InputHandle, ProbeHandle};
use timely::worker::Worker;
use viewmill_change::event_time::{END_OF_TIME, Watermarks};
use viewmill_change::{
    ChangeBatch, Code, Epoch, Error, ErrorCounts, RelationId, Result, StateSize,
};
use viewmill_plan::{GroupPart, Horizon};
use viewmill_spill::Memory;

use crate::command::{Form, Saved, Survey, Work};
use crate::held::Held;
use crate::meter::{Meter, Watch};
use crate::operators::{Map, Output, Shared, Stateful, tick, unexpired};
use crate::timers::Timer;

pub(crate) type Input = InputHandle<Epoch, CapacityContainerBuilder<Vec<ChangeBatch>>>;

pub(crate) struct View {
    dataflow: usize,
    pub scans: Vec<(RelationId, Vec<usize>, Input)>,
    /// Each gets one row with no columns in the view's first round, on the first worker.
    pub seeds: Vec<Input>,
    needs_seed: bool,
    /// Each gets a time in every round, on every worker: that of its horizon, or else of the clock.
    pub ticks: Vec<(Option<Horizon>, Input)>,
    /// Each input of a recursion that is given the rows of this operator again once those are loaded.
    pub refills: Vec<(Shared<dyn Stateful>, Input)>,
    /// Its recursions are working out what they have emitted before.
    pub is_refilling: Rc<Cell<bool>>,
    /// Those of its last round.
    watermarks: Watermarks,
    pub probe: ProbeHandle<Epoch>,
    pub operators: Vec<Held>,
    pub has_trails: bool,
    pub memory: Memory,
    /// The last of them has failed half way through a change, so its rows cannot be trusted.
    pub is_torn: Rc<Cell<bool>>,
    pub ending: Option<Rc<Map>>,
    pub meter: Rc<Meter>,
    pub timers: Vec<(u64, Timer)>,
    pub emitted: Shared<Emitted>,
}

/// What has come out of a view since this was last taken.
#[derive(Default)]
pub(crate) struct Emitted {
    pub changes: Vec<ChangeBatch>,
    /// The changes as they were before the ending.
    pub held: Vec<ChangeBatch>,
    pub errors: ErrorCounts,
}

/// Gives `input` all its `batches` of one round.
fn send(input: &mut Input, epoch: Epoch, mut batches: Vec<ChangeBatch>) {
    input.advance_to(epoch);
    input.send_batch(&mut batches);
    input.advance_to(epoch + 1);
}

pub(crate) fn unknown_view(id: RelationId) -> Error {
    Code::Internal.error(format!("internal error: view {id} is not on the workers"))
}

impl View {
    /// One that is about to be rendered as the worker's next dataflow. One that `is_loaded` is given
    /// its state next.
    pub fn new(
        worker: &Worker,
        is_loaded: bool,
        has_trails: bool,
        watch: Watch,
        memory: Memory,
    ) -> Self {
        Self {
            dataflow: worker.next_dataflow_index(),
            scans: Vec::new(),
            seeds: Vec::new(),
            needs_seed: !is_loaded && worker.index() == 0,
            ticks: Vec::new(),
            refills: Vec::new(),
            is_refilling: Rc::default(),
            watermarks: Watermarks::new(),
            probe: ProbeHandle::default(),
            operators: Vec::new(),
            has_trails,
            meter: Rc::new(Meter::new(watch, memory.clone())),
            memory,
            is_torn: Rc::default(),
            ending: None,
            timers: Vec::new(),
            emitted: Rc::default(),
        }
    }

    pub fn dismantle(self, worker: &mut Worker) {
        worker.drop_dataflow(self.dataflow);
    }

    /// The relations that it reads.
    pub fn inputs(&self) -> impl Iterator<Item = RelationId> {
        self.scans.iter().map(|(relation, ..)| *relation)
    }

    /// Gives the view all of its input for a round.
    pub fn feed(
        &mut self,
        id: RelationId,
        work: &Work,
        changes: &HashMap<RelationId, Vec<ChangeBatch>>,
    ) {
        let epoch = work.epoch;
        self.meter.start_round(id);
        self.is_refilling.set(false);
        for (relation, columns, input) in &mut self.scans {
            let mut scanned = Vec::new();
            if let Some(batches) = changes.get(relation) {
                self.meter.guard(|| {
                    scanned = batches.iter().map(|batch| batch.project(columns)).collect();
                    Ok(())
                });
            }
            send(input, epoch, scanned);
        }
        let seed =
            std::mem::take(&mut self.needs_seed).then(|| ChangeBatch::new(Vec::new(), vec![1]));
        self.seeds.iter_mut().for_each(|input| send(input, epoch, seed.iter().cloned().collect()));
        self.refills.iter_mut().for_each(|(_, input)| send(input, epoch, Vec::new()));
        for (horizon, input) in &mut self.ticks {
            let time = horizon.as_ref().map_or(work.now_micros, |it| it.at(&work.watermarks));
            send(input, epoch, vec![tick(time)]);
        }
        if self.operators.iter().any(|held| !held.expiries.is_empty()) {
            self.watermarks.clone_from(&work.watermarks);
        }
    }

    /// Starts a round in which its recursions get their loaded inputs, and nothing else happens.
    pub fn refill(&mut self, id: RelationId, epoch: Epoch) {
        self.meter.start_round(id);
        self.is_refilling.set(true);
        for (stored, input) in &mut self.refills {
            let mut rows = Vec::new();
            self.meter.guard(|| stored.borrow_mut().rows(None, &mut |batch| rows.push(batch)));
            send(input, epoch, rows);
        }
        let scans = self.scans.iter_mut().map(|(.., input)| input);
        let ticks = self.ticks.iter_mut().map(|(_, input)| input);
        scans.chain(ticks).chain(&mut self.seeds).for_each(|input| send(input, epoch, Vec::new()));
    }

    pub fn is_running(&self, epoch: Epoch) -> bool {
        self.probe.less_equal(&epoch)
    }

    /// The next time at which it will change with no input.
    pub fn deadline(&self) -> Option<i64> {
        let mut deadline = None;
        if !self.ticks.is_empty() {
            self.meter.guard(|| {
                let operators = self.operators.iter();
                deadline = operators.filter_map(|held| held.state.borrow_mut().deadline()).min();
                Ok(())
            });
        }
        deadline
    }

    /// The operator that holds its rows.
    pub fn holder(&self) -> &Shared<dyn Stateful> {
        &self.operators.last().expect("every view stores its rows").state
    }

    /// The view's rows, given those of the operator that holds them.
    fn ended(&self, rows: Vec<ChangeBatch>) -> Vec<ChangeBatch> {
        let Some(ending) = &self.ending else {
            return rows;
        };
        let mut out = Output::default();
        rows.iter().for_each(|batch| ending.apply(batch, &mut out));
        out.into_batches()
    }

    pub fn rows(
        &self,
        keys: Option<&ChangeBatch>,
        parts: Option<&[GroupPart]>,
        watermarks: &Watermarks,
    ) -> Result<Vec<ChangeBatch>> {
        // Rows that have expired are let go only now and then, but are never shown.
        let cutoffs =
            self.operators.last().map(|held| held.cutoffs(watermarks)).unwrap_or_default();
        let mut holder = self.holder().borrow_mut();
        let mut rows = Vec::new();
        match parts {
            Some(parts) => {
                holder.groups(keys, parts, &mut |batch| rows.push(self.memory.keep(batch)))?
            }
            None => holder.rows(keys, &mut |batch| {
                rows.extend(self.memory.keep_all(self.ended(vec![unexpired(batch, 0, &cutoffs)])))
            })?,
        }
        Ok(rows)
    }

    /// Its rows as they were before the changes that were `held` since. It must not run again.
    pub fn rows_before(&self, held: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        if self.is_torn.get() {
            return Err(Code::Internal.error("the view's rows were left half changed"));
        }
        let rows = self.holder().borrow_mut().rows_before(held)?;
        Ok(self.ended(rows))
    }

    pub fn survey(&self) -> Vec<Survey> {
        self.operators
            .iter()
            .map(|held| held.trails.borrow().survey(&*held.state.borrow()))
            .collect()
    }

    /// Each operator's trails, or its state unless `is_whole` says otherwise of it.
    pub fn save(&self, is_whole: &[bool]) -> Vec<Saved> {
        let mut saved = Vec::new();
        for (operator, Held { state, trails, keys, .. }) in self.operators.iter().enumerate() {
            let mut add =
                |form, part, rows| saved.push(Saved { operator, part, form, keys: *keys, rows });
            let input = trails.borrow_mut().take();
            if is_whole.get(operator) == Some(&false) {
                input.into_iter().for_each(|(form, port, rows)| add(form, port, rows));
            } else {
                state
                    .borrow_mut()
                    .save(&mut |part, rows| add(Form::State, part, self.memory.keep(rows)));
            }
        }
        saved
    }

    pub fn load(&self, saved: Saved) -> Result<()> {
        let mut state = self.operators[saved.operator].state.borrow_mut();
        match saved.form {
            Form::State => state.load(saved.part, &saved.rows),
            Form::Changes | Form::Groups => state.replay(saved.part, saved.rows),
        }
    }

    pub fn measure(&self) -> Vec<StateSize> {
        self.operators.iter().map(|held| held.state.borrow().measure()).collect()
    }

    /// Moves to disk each part of its state that takes at least `least` bytes, and says whether there
    /// was one. An error is the disk's. If the state is found damaged, the view fails in its next round.
    pub fn spill(&self, least: usize) -> Result<bool> {
        let mut outcome = Ok(false);
        for held in &self.operators {
            self.meter.guard(|| {
                held.trails.borrow_mut().spill(&self.memory, least);
                if let Ok(has_moved) = outcome {
                    outcome =
                        held.state.borrow_mut().spill(&self.memory, least).map(|it| it | has_moved);
                }
                Ok(())
            });
        }
        outcome
    }

    /// Lets go of the operators' state that has expired, as far as that pays or if it `is_urgent`.
    pub fn expire(&mut self, is_urgent: bool) {
        let Some((_, others)) = self.operators.split_last_mut() else { return };
        for held in others {
            let cutoffs = held.cutoffs(&self.watermarks);
            // Once the input has ended, the state grows no further, and will soon go as a whole.
            let has_ended = cutoffs.iter().all(|cutoff| cutoff.time == END_OF_TIME);
            if held.is_behind(&cutoffs) && (is_urgent || !has_ended && held.may_renew()) {
                self.meter.guard(|| held.expire(&cutoffs, &self.memory));
            }
        }
    }

    /// The same for the view's own rows. It says how many it has let go.
    pub fn forget(&mut self) -> i64 {
        let last = self.operators.len() - 1;
        let cutoffs = self.operators[last].cutoffs(&self.watermarks);
        if !self.operators[last].is_behind(&cutoffs) || !self.operators[last].may_renew() {
            return 0;
        }
        let mut forgotten = 0;
        let meter = self.meter.clone();
        meter.guard(|| {
            let before = self.count()?;
            self.operators[last].expire(&cutoffs, &self.memory)?;
            forgotten = before - self.count()?;
            Ok(())
        });
        forgotten
    }

    /// How many rows it holds, whether they have expired or not.
    fn count(&self) -> Result<i64> {
        let mut count = 0;
        self.holder().borrow_mut().rows(None, &mut |batch| {
            count += self.ended(vec![batch]).iter().flat_map(ChangeBatch::diffs).sum::<i64>();
        })?;
        Ok(count)
    }

    /// Gives back the memory of the state that a round has deleted, and of trails that are too long.
    pub fn shrink(&mut self) {
        for held in self.operators.iter().filter(|_| self.meter.failure().is_none()) {
            held.trails.borrow_mut().review(&*held.state.borrow());
        }
        for held in self.operators.iter_mut().filter(|held| held.state.borrow().is_sparse()) {
            self.meter.guard(|| {
                if held.shrink(&self.memory)? {
                    self.memory.release();
                }
                Ok(())
            });
        }
    }
}
