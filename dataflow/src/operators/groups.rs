//! The state of one `GROUP BY`: one key table, a row count for each group, and the aggregators.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use arrow::compute::take;
use viewmill_change::{ChangeBatch, KeyTable, Result, Slot, StateSize, cut_to_fit, warm};
use viewmill_plan::ranking::Reading;
use viewmill_plan::{Aggregator, Faults, GroupPart, Grouping, Plan};
use viewmill_spill::Memory;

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

    /// Cuts `slots` into runs for each of which the keys and these `parts` go in one batch.
    pub fn cut<'a>(&mut self, slots: &'a [Slot], parts: &[GroupPart]) -> Vec<&'a [Slot]> {
        let mut readings = Vec::new();
        for part in parts {
            let (call, reading) = match *part {
                GroupPart::Key(_) => continue,
                GroupPart::Value(call) => (call, Reading::Result),
                GroupPart::State(call, limit) => (call, Reading::State(limit)),
            };
            match self.calls[call] {
                Source::Aggregator(at) => readings.push((at, reading)),
                Source::FarEnd(at) => readings.push((at, Reading::FarEnd)),
                Source::RowCount => {}
            }
        }
        let widths = readings.iter().map(|&(at, reading)| self.aggregators[at].widest(reading));
        let widest = widths.fold(self.keys.widest(), usize::saturating_add);
        cut_to_fit(slots, widest, |slots| {
            let mut totals = Vec::from_iter(slots.iter().map(|&slot| self.keys.key_bytes(slot)));
            for &(at, reading) in &readings {
                self.aggregators[at].add_bytes(slots, reading, &mut totals);
            }
            totals
        })
    }

    /// As [`Self::cut`], for [`Self::results`].
    pub fn cut_results<'a>(&mut self, slots: &'a [Slot]) -> Vec<&'a [Slot]> {
        let values = Vec::from_iter((0..self.calls.len()).map(GroupPart::Value));
        self.cut(slots, &values)
    }

    /// A row for each group: its key and each call's state, with its row count as the diff. The
    /// values that an aggregate keeps may follow in further rows of the group, which add up.
    pub fn save(&mut self, visit: &mut dyn FnMut(ChangeBatch)) {
        let is_whole = Vec::from_iter(self.aggregators.iter().map(Aggregator::saves_whole));
        let blanks = if is_whole.contains(&false) { self.blank_states() } else { Vec::new() };
        let blank = |at: usize, rows: usize| {
            take(&blanks[at], &UInt32Array::from_value(0, rows), None).expect("it has one row")
        };
        let is_saved_here = |&call: &usize| match self.calls[call] {
            Source::Aggregator(at) | Source::FarEnd(at) => is_whole[at],
            Source::RowCount => false,
        };
        let calls = (0..self.calls.len()).filter(is_saved_here);
        let parts = Vec::from_iter(calls.map(|call| GroupPart::State(call, usize::MAX)));
        let slots = self.keys.slots();
        for slots in self.cut(&slots, &parts) {
            let state = |(at, aggregator): (usize, &mut Aggregator)| match is_whole[at] {
                true => aggregator.save(slots),
                false => blank(at, slots.len()),
            };
            let states = Vec::from_iter(self.aggregators.iter_mut().enumerate().map(state));
            let rows = slots.iter().map(|&slot| self.groups[slot as usize].rows).collect();
            visit(self.saved(slots, &states, rows));
        }
        for (at, aggregator) in self.aggregators.iter().enumerate().filter(|(at, _)| !is_whole[*at])
        {
            aggregator.dump(&mut |slots, own| {
                let mut start = 0;
                for run in self.keys.cut(slots) {
                    let mut states =
                        Vec::from_iter((0..blanks.len()).map(|at| blank(at, run.len())));
                    states[at] = own.slice(start, run.len());
                    visit(self.saved(run, &states, vec![0; run.len()]));
                    start += run.len();
                }
            });
        }
    }

    /// Each aggregator's state for one group that has never had a row.
    fn blank_states(&mut self) -> Vec<ArrayRef> {
        let slot_count = self.keys.slot_count();
        let blank = |aggregator: &mut Aggregator| {
            aggregator.grow(slot_count + 1);
            let state = aggregator.save(&[slot_count as Slot]);
            aggregator.grow(slot_count);
            state
        };
        self.aggregators.iter_mut().map(blank).collect()
    }

    pub fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        let mut has_moved = false;
        for aggregator in &mut self.aggregators {
            has_moved |= aggregator.spill(memory, least)?;
        }
        Ok(has_moved)
    }

    pub fn is_sparse(&self) -> bool {
        self.keys.is_sparse() || self.aggregators.iter().any(Aggregator::is_sparse)
    }

    /// Must come before [`Self::parts`].
    pub fn prepare(&mut self, parts: &[GroupPart]) -> Result<()> {
        for part in parts {
            if let GroupPart::State(call, _) = *part
                && let Source::Aggregator(at) = self.calls[call]
            {
                self.aggregators[at].prepare_summaries()?;
            }
        }
        Ok(())
    }

    /// The saved form of some groups, given the state of each aggregator and their row counts.
    fn saved(&self, slots: &[Slot], states: &[ArrayRef], rows: Vec<i64>) -> ChangeBatch {
        let mut columns = self.keys.keys(slots);
        columns.extend(self.calls.iter().filter_map(|source| match *source {
            Source::RowCount => None,
            Source::Aggregator(at) | Source::FarEnd(at) => Some(states[at].clone()),
        }));
        ChangeBatch::new(columns, rows)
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
        let own = StateSize::in_memory(
            self.keys.len(),
            self.keys.bytes() + size_of_val(&self.groups[..]),
        );
        self.aggregators.iter().fold(own, |size, aggregator| size + aggregator.size())
    }
}
