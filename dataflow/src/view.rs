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
use viewmill_change::{
    ChangeBatch, Code, Epoch, Error, ErrorCounts, RelationId, Result, StateSize,
};
use viewmill_plan::GroupPart;
use viewmill_spill::Memory;

use crate::command::{Form, Saved, Survey};
use crate::held::Held;
use crate::meter::{Meter, Watch};
use crate::operators::{Map, Output, Shared, Stateful, Timed};

pub(crate) type Input = InputHandle<Epoch, CapacityContainerBuilder<Vec<ChangeBatch>>>;

pub(crate) struct View {
    dataflow: usize,
    pub scans: Vec<(RelationId, Vec<usize>, Input)>,
    /// Each gets one row with no columns in the view's first round, on the first worker.
    pub seeds: Vec<Input>,
    needs_seed: bool,
    /// Each gets the time in every round, on every worker.
    pub ticks: Vec<Input>,
    pub probe: ProbeHandle<Epoch>,
    pub operators: Vec<Held>,
    pub has_trails: bool,
    pub memory: Memory,
    /// The last of them has failed half way through a change, so its rows cannot be trusted.
    pub is_torn: Rc<Cell<bool>>,
    pub ending: Option<Rc<Map>>,
    pub meter: Rc<Meter>,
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
            probe: ProbeHandle::default(),
            operators: Vec::new(),
            has_trails,
            meter: Rc::new(Meter::new(watch, memory.clone())),
            memory,
            is_torn: Rc::default(),
            ending: None,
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

    /// Gives the view all of its input for `epoch`.
    pub fn feed(
        &mut self,
        id: RelationId,
        epoch: Epoch,
        now_micros: i64,
        changes: &HashMap<RelationId, Vec<ChangeBatch>>,
    ) {
        let send = |input: &mut Input, mut batches: Vec<ChangeBatch>| {
            input.advance_to(epoch);
            input.send_batch(&mut batches);
            input.advance_to(epoch + 1);
        };
        self.meter.start_round(id);
        for (relation, columns, input) in &mut self.scans {
            let mut scanned = Vec::new();
            if let Some(batches) = changes.get(relation) {
                self.meter.guard(|| {
                    scanned = batches.iter().map(|batch| batch.project(columns)).collect();
                    Ok(())
                });
            }
            send(input, scanned);
        }
        let seed =
            std::mem::take(&mut self.needs_seed).then(|| ChangeBatch::new(Vec::new(), vec![1]));
        self.seeds.iter_mut().for_each(|input| send(input, seed.iter().cloned().collect()));
        self.ticks.iter_mut().for_each(|input| send(input, vec![Timed::tick(now_micros)]));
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
    ) -> Result<Vec<ChangeBatch>> {
        let mut holder = self.holder().borrow_mut();
        let mut rows = Vec::new();
        match parts {
            Some(parts) => {
                holder.groups(keys, parts, &mut |batch| rows.push(self.memory.keep(batch)))?
            }
            None => holder.rows(keys, &mut |batch| {
                rows.extend(self.memory.keep_all(self.ended(vec![batch])))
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

    /// Gives back the memory of the state that a round has deleted, and of trails that are too long.
    pub fn shrink(&mut self) {
        for held in self.operators.iter().filter(|_| self.meter.failure().is_none()) {
            held.trails.borrow_mut().review(&*held.state.borrow());
        }
        for held in self.operators.iter_mut().filter(|held| held.state.borrow().is_sparse()) {
            self.meter.guard(|| {
                if held.shrink()? {
                    self.memory.release();
                }
                Ok(())
            });
        }
    }
}
