//! `EMIT ON WINDOW CLOSE`. Changes wait, and cancel each other, until their time is before the horizon.
//! What is then left of them is final, so nothing that this emits is ever retracted.
//!
//! State: the rows of the open windows. Work for one change: logarithmic.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::datatypes::DataType;
use viewmill_change::event_time::micros_of;
use viewmill_change::{ChangeBatch, Result, StateSize};
use viewmill_plan::NO_TIME;
use viewmill_spill::Memory;

use super::schedule::{Schedule, TICK, time_of_tick};
use super::{Operator, Output, Stateful};

pub(crate) struct Closed {
    column: usize,
    waiting: Schedule,
    horizon: i64,
}

impl Closed {
    pub fn new(types: &[DataType], column: usize) -> Result<Self> {
        Ok(Self { column, waiting: Schedule::new(types)?, horizon: NO_TIME })
    }

    fn hold(&mut self, changes: &ChangeBatch) {
        let times = Int64Array::new(micros_of(&changes.columns()[self.column]), None);
        self.waiting
            .add(&changes.with_columns([&[Arc::new(times) as _], changes.columns()].concat()));
    }
}

impl Operator for Closed {
    fn receive(&mut self, port: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        match port {
            TICK => self.horizon = time_of_tick(&batch),
            _ => self.hold(&batch),
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        if let Some(last_closed) = self.horizon.checked_sub(1) {
            self.waiting.emit_until(last_closed, out);
        }
        Ok(())
    }
}

impl Stateful for Closed {
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        self.waiting.dump(|rows| visit(0, rows.with_columns(rows.columns()[1..].to_vec())));
    }

    fn load(&mut self, _: u8, saved: &ChangeBatch) -> Result<()> {
        self.hold(saved);
        Ok(())
    }

    fn replay(&mut self, _: u8, _: ChangeBatch) -> Result<()> {
        unreachable!("it is always saved whole")
    }

    /// Its input does not say what it has emitted.
    fn allowed_input(&self, _: StateSize) -> usize {
        0
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        self.waiting.spill(memory, least)
    }

    fn measure(&self) -> StateSize {
        self.waiting.size()
    }
}
