//! Changes that wait, in order of time, until some clock reaches them. Each is a time and then a row.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, Int64Array};
use arrow::datatypes::{DataType, Int64Type};
use viewmill_change::{ChangeBatch, Result, StateSize, rows_that_fit};
use viewmill_plan::SortKey;
use viewmill_plan::ranking::{Cut, Ranking};
use viewmill_spill::Memory;

use super::Output;

/// The port for an operator's clock, which every worker gets by itself.
pub(crate) const TICK: u8 = u8::MAX;

pub(crate) fn tick(time: i64) -> ChangeBatch {
    ChangeBatch::new(vec![Arc::new(Int64Array::from(vec![time]))], vec![1])
}

pub(super) fn time_of_tick(tick: &ChangeBatch) -> i64 {
    times(tick, 0).value(0)
}

pub(super) fn times(batch: &ChangeBatch, column: usize) -> &Int64Array {
    batch.columns()[column].as_primitive::<Int64Type>()
}

/// Emits the rows of those `changes` whose time is not after `now`, and returns those changes.
pub(super) fn emit_due(changes: &ChangeBatch, now: i64, out: &mut Output) -> ChangeBatch {
    let due = changes.filter(&BooleanArray::from_unary(times(changes, 0), |time| time <= now));
    out.emit(due.with_columns(due.columns()[1..].to_vec()));
    due
}

/// It has one group.
pub(super) struct Schedule(Ranking);

impl Schedule {
    /// For rows of `types`.
    pub fn new(types: &[DataType]) -> Result<Self> {
        let fields = [DataType::Int64].iter().chain(types);
        let fields = fields.map(|of| (of.clone(), SortKey::ascending(0).options()));
        let mut waiting = Ranking::new(fields.collect(), 1, false)?;
        waiting.grow(1);
        Ok(Self(waiting))
    }

    pub fn add(&mut self, changes: &ChangeBatch) {
        self.0.update(&vec![0; changes.len()], changes);
    }

    fn first(&mut self, limit: usize) -> ChangeBatch {
        self.0.first(&[0], Cut { limit, distinct: true }).entries
    }

    pub fn next_time(&mut self) -> Option<i64> {
        times(&self.first(1), 0).values().first().copied()
    }

    /// Takes out the changes whose time is not after `now`, and emits their rows.
    pub fn emit_until(&mut self, now: i64, out: &mut Output) {
        let mut limit = 1;
        loop {
            let due = emit_due(&self.first(limit), now, out);
            self.add(&due.negated());
            if due.len() < limit || out.is_stopped() {
                return;
            }
            limit = rows_that_fit(self.0.widest()).min(limit * 4);
        }
    }

    pub fn dump(&self, mut visit: impl FnMut(ChangeBatch)) {
        self.0.dump(&mut |_, found| visit(found.entries));
    }

    pub fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        self.0.spill(memory, least)
    }

    pub fn size(&self) -> StateSize {
        self.0.size()
    }
}
