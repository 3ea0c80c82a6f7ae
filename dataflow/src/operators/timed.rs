//! A filter on `now()`. A row's entering and leaving are changes that wait, in order of time, until
//! an epoch's clock reaches them. Retracting the row cancels those that still wait.
//!
//! State: the rows that have yet to enter or leave. Work for one change: logarithmic.

use arrow::array::BooleanArray;
use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, Result, StateSize};
use viewmill_spill::Memory;

use super::schedule::{Schedule, TICK, emit_due, time_of_tick, times};
use super::{Operator, Output, Stateful};

pub(crate) struct Timed {
    waiting: Schedule,
    arrived: Vec<ChangeBatch>,
    now_micros: i64,
}

impl Timed {
    pub fn new(types: &[DataType]) -> Result<Self> {
        Ok(Self { waiting: Schedule::new(types)?, arrived: Vec::new(), now_micros: i64::MIN })
    }
}

impl Operator for Timed {
    fn receive(&mut self, port: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        match port {
            TICK => self.now_micros = time_of_tick(&batch),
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
                emit_due(&changes, now, out);
                let later = BooleanArray::from_unary(times(&changes, 0), |time| {
                    now < time && time < i64::MAX
                });
                self.waiting.add(&changes.filter(&later));
            }
        }
        self.waiting.emit_until(now, out);
        Ok(())
    }
}

impl Stateful for Timed {
    /// The time is given twice, as the input has two columns of times.
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        self.waiting.dump(|rows| {
            visit(0, rows.with_columns([&rows.columns()[..1], rows.columns()].concat()));
        });
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        self.waiting.spill(memory, least)
    }

    fn load(&mut self, _: u8, saved: &ChangeBatch) -> Result<()> {
        self.waiting.add(&saved.with_columns(saved.columns()[1..].to_vec()));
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
        self.waiting.next_time()
    }
}
