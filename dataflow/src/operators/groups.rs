//! The state of one `GROUP BY`: one key table, a row count for each group, and the aggregators.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use viewmill_change::{BATCH_ROWS, ChangeBatch, KeyTable, Result, Slot, warm};
use viewmill_plan::{Aggregator, Faults, GroupPart, Grouping, Plan, StateSize};

pub(super) struct Groups {
    pub keys: KeyTable,
    pub groups: Vec<Group>,
    key_count: usize,
    aggregators: Vec<Aggregator>,
    calls: Vec<Source>,
}

/// Where a call's result comes from.
#[derive(Clone, Copy)]
enum Source {
    RowCount,
    Aggregator(usize),
    /// A MIN and a MAX of the same values keep them once.
    FarEnd(usize),
}

#[derive(Clone, Copy, Default)]
pub(super) struct Group {
    pub rows: i64,
    /// It was there when the last epoch ended.
    pub known: bool,
    /// It has changed in this epoch.
    pub touched: bool,
}

impl Groups {
    pub fn new(grouping: &Grouping, input: &Plan) -> Result<Self> {
        let (mut aggregators, mut calls) = (Vec::new(), Vec::new());
        for call in &grouping.calls {
            let partner =
                grouping.calls.iter().zip(&calls).find_map(|(earlier, source)| match *source {
                    Source::Aggregator(at)
                        if Aggregator::serves(earlier, call, &input.types, input.append_only) =>
                    {
                        Some(at)
                    }
                    _ => None,
                });
            calls.push(match partner {
                _ if call.counts_rows() => Source::RowCount,
                Some(at) => Source::FarEnd(at),
                None => {
                    aggregators.push(Aggregator::new(call, &input.types, input.append_only)?);
                    Source::Aggregator(aggregators.len() - 1)
                }
            });
        }
        Ok(Self {
            keys: KeyTable::new(&input.types[..grouping.keys.len()])?,
            groups: Vec::new(),
            key_count: grouping.keys.len(),
            aggregators,
            calls,
        })
    }

    pub fn is_small(&self) -> bool {
        self.aggregators.iter().all(Aggregator::is_small)
    }

    /// The slot of each row's group, which is added if it is new.
    pub fn slots(&mut self, batch: &ChangeBatch) -> Vec<Slot> {
        let slots = self.keys.insert(&batch.columns()[..self.key_count], batch.len());
        let slot_count = self.keys.slot_count();
        self.groups.resize(slot_count, Group::default());
        self.aggregators.iter_mut().for_each(|aggregator| aggregator.grow(slot_count));
        slots
    }

    pub fn warm(&self, slots: &[Slot]) {
        warm(&self.groups, slots.iter().map(|&slot| slot as usize), |group| group.rows as u64);
    }

    fn count(&mut self, slots: &[Slot], batch: &ChangeBatch) {
        let groups = &mut self.groups[..];
        for (&slot, diff) in slots.iter().zip(batch.diffs()) {
            groups[slot as usize].rows += diff;
        }
    }

    pub fn update(&mut self, slots: &[Slot], changes: &ChangeBatch) {
        self.count(slots, changes);
        self.aggregators.iter_mut().for_each(|aggregator| aggregator.update(slots, changes));
    }

    /// Adds a batch that [`Self::save`] gave.
    pub fn merge(&mut self, slots: &[Slot], saved: &ChangeBatch) -> Result<()> {
        self.count(slots, saved);
        let calls = self.calls.iter().filter(|source| !matches!(source, Source::RowCount));
        calls.zip(&saved.columns()[self.key_count..]).try_for_each(
            |(source, saved)| match *source {
                Source::Aggregator(at) => self.aggregators[at].merge(slots, saved),
                _ => Ok(()),
            },
        )
    }

    /// A row for each group: its key and each call's state, with its row count as the diff.
    pub fn save(&mut self) -> Vec<ChangeBatch> {
        // Finding the values of some groups may take a pass over all, so there are few batches.
        const MAX_BATCHES: usize = 16;
        let slots = self.keys.slots();
        let save = |slots: &[Slot]| {
            let mut columns = self.keys.keys(slots);
            let states = Vec::from_iter(self.aggregators.iter_mut().map(|state| state.save(slots)));
            columns.extend(self.calls.iter().filter_map(|source| match *source {
                Source::RowCount => None,
                Source::Aggregator(at) | Source::FarEnd(at) => Some(states[at].clone()),
            }));
            ChangeBatch::new(
                columns,
                slots.iter().map(|&slot| self.groups[slot as usize].rows).collect::<Vec<_>>(),
            )
        };
        slots.chunks(BATCH_ROWS.max(slots.len().div_ceil(MAX_BATCHES))).map(save).collect()
    }

    /// A column for each aggregate.
    pub fn results(&mut self, slots: &[Slot], faults: &mut Faults) -> Vec<ArrayRef> {
        (0..self.calls.len()).map(|call| self.result(call, slots, faults)).collect()
    }

    fn result(&mut self, call: usize, slots: &[Slot], faults: &mut Faults) -> ArrayRef {
        match self.calls[call] {
            Source::Aggregator(at) => self.aggregators[at].results(slots, faults),
            Source::FarEnd(at) => self.aggregators[at].far_end(slots, Some(faults)),
            Source::RowCount => {
                let counts = slots.iter().map(|&slot| self.groups[slot as usize].rows);
                Arc::new(Int64Array::from_iter_values(counts))
            }
        }
    }

    /// A row for each group. None of them may have a fault.
    pub fn parts(&mut self, slots: &[Slot], parts: &[GroupPart]) -> ChangeBatch {
        let keys = self.keys.keys(slots);
        let column = |part: &GroupPart| match *part {
            GroupPart::Key(at) => keys[at].clone(),
            GroupPart::State(call, limit) if let Source::Aggregator(at) = self.calls[call] => {
                self.aggregators[at].summary(slots, limit)
            }
            GroupPart::State(call, _) if let Source::FarEnd(at) = self.calls[call] => {
                self.aggregators[at].far_end(slots, None)
            }
            GroupPart::Value(call) | GroupPart::State(call, _) => {
                self.result(call, slots, &mut Faults::new())
            }
        };
        ChangeBatch::new(parts.iter().map(column).collect(), vec![1; slots.len()])
    }

    /// Whether nothing is left of the group.
    pub fn is_blank(&mut self, slot: Slot) -> bool {
        self.groups[slot as usize].rows == 0
            && self.aggregators.iter_mut().all(|aggregator| aggregator.is_blank(slot))
    }

    pub fn size(&self) -> StateSize {
        let own = StateSize {
            rows: self.keys.len(),
            bytes: self.keys.bytes() + size_of_val(&self.groups[..]),
        };
        self.aggregators.iter().fold(own, |size, aggregator| size + aggregator.size())
    }
}
