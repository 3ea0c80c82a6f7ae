//! Our accumulators behind DataFusion's two traits, so that a one-off query runs the same code as a view.

use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::DataType;
use datafusion_common::{Result, ScalarValue};
use datafusion_expr::{Accumulator, EmitTo, GroupsAccumulator};
use viewmill_change::{ChangeBatch, Slot, convert};

use crate::{Aggregator, Call, to_datafusion};

pub(super) struct Accumulating {
    call: Call,
    types: Vec<DataType>,
    aggregator: Aggregator,
    groups: usize,
    /// It is given states, not rows.
    of_states: bool,
}

impl std::fmt::Debug for Accumulating {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.call.fmt(f)
    }
}

impl Accumulating {
    pub fn new(call: Call, types: Vec<DataType>) -> Result<Self> {
        let mut aggregator = Aggregator::new(&call, &types, true).map_err(to_datafusion)?;
        aggregator.grow(1);
        Ok(Self { call, types, aggregator, groups: 1, of_states: false })
    }

    pub fn of_states(self) -> Self {
        Self { of_states: true, ..self }
    }

    fn emptied(&self) -> Result<Self> {
        Ok(Self { of_states: self.of_states, ..Self::new(self.call.clone(), self.types.clone())? })
    }

    fn grow(&mut self, groups: usize) {
        self.groups = groups;
        self.aggregator.grow(groups);
    }

    fn update(&mut self, slots: &[Slot], values: &[ArrayRef]) -> Result<()> {
        if self.of_states {
            return self.merge(slots, &values[0]);
        }
        let columns = values.iter().zip(&self.types).map(|(column, to)| convert(column, to));
        let columns = columns.collect::<Result<_, _>>().map_err(to_datafusion)?;
        self.aggregator.update(slots, &ChangeBatch::new(columns, vec![1; slots.len()]));
        Ok(())
    }

    fn results(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        let mut faults = Vec::new();
        let results = self.aggregator.results(slots, &mut faults);
        faults.pop().map_or(Ok(results), |(_, error)| Err(to_datafusion(error)))
    }

    pub fn saved(&mut self, slots: &[Slot]) -> Result<ArrayRef> {
        Ok(self.aggregator.save(slots))
    }

    fn merge(&mut self, slots: &[Slot], saved: &ArrayRef) -> Result<()> {
        self.aggregator.merge(slots, saved).map_err(to_datafusion)
    }

    /// Reads the first groups with `read`, and renumbers the rest from zero.
    fn emit(
        &mut self,
        to: EmitTo,
        read: fn(&mut Self, &[Slot]) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let slots: Vec<Slot> = (0..self.groups as Slot).collect();
        let (first, rest) = slots.split_at(if let EmitTo::First(n) = to { n } else { slots.len() });
        let emitted = read(self, first)?;
        let saved = self.aggregator.save(rest);
        *self = self.emptied()?;
        self.grow(rest.len());
        self.merge(&slots[..rest.len()], &saved)?;
        Ok(emitted)
    }
}

impl Accumulator for Accumulating {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.update(&vec![0; values[0].len()], values)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.results(&[0])?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.saved(&[0])?, 0)?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.merge(&vec![0; states[0].len()], &states[0])
    }

    /// DataFusion asks after every batch, and an exact answer would cost a pass over the state.
    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

fn slots(groups: &[usize]) -> Vec<Slot> {
    groups.iter().map(|&group| group as Slot).collect()
}

impl GroupsAccumulator for Accumulating {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.grow(group_count);
        let Some(filter) = filter else {
            return self.update(&slots(groups), values);
        };
        let kept = groups.iter().zip(filter).filter(|(_, keep)| *keep == Some(true));
        let slots: Vec<Slot> = kept.map(|(&group, _)| group as Slot).collect();
        let values = values.iter().map(|column| arrow::compute::filter(column, filter));
        self.update(&slots, &values.collect::<Result<Vec<_>, _>>()?)
    }

    fn evaluate(&mut self, to: EmitTo) -> Result<ArrayRef> {
        self.emit(to, Self::results)
    }

    fn state(&mut self, to: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.emit(to, Self::saved)?])
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.grow(group_count);
        self.merge(&slots(groups), &states[0])
    }

    fn convert_to_state(
        &self,
        values: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let mut each = self.emptied()?;
        let groups: Vec<usize> = (0..values[0].len()).collect();
        GroupsAccumulator::update_batch(&mut each, values, &groups, filter, groups.len())?;
        GroupsAccumulator::state(&mut each, EmitTo::All)
    }

    fn size(&self) -> usize {
        self.groups * size_of::<u64>()
    }
}
