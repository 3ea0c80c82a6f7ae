//! A filter on `now()`. A row's entering and leaving are changes that wait, in order of time, until
//! an epoch's clock reaches them. Retracting the row cancels those that still wait.
//!
//! State: the rows that have yet to enter or leave. Work for one change: logarithmic.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use viewmill_change::{ChangeBatch, Result, StateSize, rows_that_fit};
use viewmill_plan::SortKey;
use viewmill_plan::ranking::{Cut, Ranking};
use viewmill_spill::Memory;

use super::{Operator, Output, Stateful};

pub(crate) struct Timed {
    /// One group, of each change's time and then its row.
    waiting: Ranking,
    arrived: Vec<ChangeBatch>,
    now_micros: i64,
}

fn times(batch: &ChangeBatch, column: usize) -> &Int64Array {
    batch.columns()[column].as_primitive::<Int64Type>()
}

impl Timed {
    /// The port for the time, which every worker gets by itself.
    pub const TICK: u8 = u8::MAX;

    pub fn tick(now_micros: i64) -> ChangeBatch {
        ChangeBatch::new(vec![Arc::new(Int64Array::from(vec![now_micros]))], vec![1])
    }

    pub fn new(types: &[DataType]) -> Result<Self> {
        let fields = [DataType::Int64]
            .iter()
            .chain(types)
            .map(|t| (t.clone(), SortKey::ascending(0).options()));
        let mut waiting = Ranking::new(fields.collect(), 1, false)?;
        waiting.grow(1);
        Ok(Self { waiting, arrived: Vec::new(), now_micros: i64::MIN })
    }

    fn first(&mut self, limit: usize) -> ChangeBatch {
        self.waiting.first(&[0], Cut { limit, distinct: true }).entries
    }

    fn schedule(&mut self, changes: &ChangeBatch) {
        self.waiting.update(&vec![0; changes.len()], changes);
    }

    /// Emits those of `changes` whose time has come, and returns them.
    fn emit_due(&self, changes: &ChangeBatch, out: &mut Output) -> ChangeBatch {
        let due = changes
            .filter(&BooleanArray::from_unary(times(changes, 0), |time| time <= self.now_micros));
        out.emit(due.with_columns(due.columns()[1..].to_vec()));
        due
    }
}

impl Operator for Timed {
    fn receive(&mut self, port: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        match port {
            Self::TICK => self.now_micros = times(&batch, 0).value(0),
            _ => self.arrived.push(batch),
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        let now = self.now_micros;
        for batch in std::mem::take(&mut self.arrived) {
            let shows =
                BooleanArray::from_binary(times(&batch, 0), times(&batch, 1), |enter, leave| {
                    enter.max(now) < leave
                });
            let batch = batch.filter(&shows);
            let at = |time: usize| {
                batch.with_columns([&batch.columns()[time..=time], &batch.columns()[2..]].concat())
            };
            for changes in [at(0), at(1).negated()] {
                self.emit_due(&changes, out);
                let later = BooleanArray::from_unary(times(&changes, 0), |time| {
                    now < time && time < i64::MAX
                });
                self.schedule(&changes.filter(&later));
            }
        }
        let mut limit = 1;
        loop {
            let first = self.first(limit);
            let due = self.emit_due(&first, out);
            self.schedule(&due.negated());
            if due.len() < limit || out.is_stopped() {
                return Ok(());
            }
            limit = rows_that_fit(self.waiting.widest()).min(limit * 4);
        }
    }
}

impl Stateful for Timed {
    /// The time is given twice, as the input has two columns of times.
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        self.waiting.dump(&mut |_, found| {
            let rows = found.entries;
            visit(0, rows.with_columns([&rows.columns()[..1], rows.columns()].concat()));
        });
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        self.waiting.spill(memory, least)
    }

    fn load(&mut self, _: u8, saved: &ChangeBatch) -> Result<()> {
        self.schedule(&saved.with_columns(saved.columns()[1..].to_vec()));
        Ok(())
    }

    fn replay(&mut self, _: u8, _: ChangeBatch) -> Result<()> {
        unreachable!("it is always saved whole")
    }

    /// What its input comes to depends on when each row came.
    fn allowed_input(&self, _: StateSize) -> usize {
        0
    }

    fn measure(&self) -> StateSize {
        self.waiting.size()
    }

    fn deadline(&mut self) -> Option<i64> {
        times(&self.first(1), 0).values().first().copied()
    }
}
