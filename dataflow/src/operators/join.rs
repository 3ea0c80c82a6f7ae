//! Inner joins, and the other joins that test only their keys. No row keeps anything about its
//! matches, so each [side](super::sides) is only rows by key, and may be an index that others read too.
//! Whether a row has a match follows from the other side's [count for its key](super::key_counts).
//!
//! It makes its pairs a batch at a time, and pauses whenever its output is full. So a join that
//! explodes under a SUM never holds more than a few batches of them.
//!
//! State: both inputs. Work for one change: that of a ranking, and the other side's rows with the
//! same key, or with a [band](super::band) those of them that are within it.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, Result, Slot, StateSize};
use viewmill_plan::{Joining, Step};
use viewmill_spill::Memory;

use super::arrivals::Arrivals;
use super::index::IndexReader;
use super::key_counts::KeyCounts;
use super::pairs::{Loners, paired};
use super::sides::{Reading, Sides};
use super::{Map, Operator, Output, Stateful};
use crate::command::Form;

pub(crate) struct Join {
    null_safe: Vec<bool>,
    condition: Option<Map>,
    loners: Loners,
    sides: Sides,
    counts: [KeyCounts; 2],
    /// Its view is being built, and the rows that come for an indexed side are in the index already.
    is_filling: bool,
    arrivals: Arrivals,
    probe: Option<Probe>,
}

/// A batch that has been stored, and is meeting the other side's rows.
struct Probe {
    side: usize,
    /// Its rows' keys, if its side holds it.
    slots: Option<Vec<Slot>>,
    pairs: Option<Reading>,
    /// The other side's rows that it gives their first match or takes their last from.
    flips: Option<Reading>,
}

impl Join {
    pub fn new(joining: &Joining, types: [&[DataType]; 2]) -> Result<Self> {
        let condition = |test| Map::new(&[Step::Filter(test)], &types.concat());
        let sides = Sides::new(joining, types)?;
        Ok(Self {
            null_safe: joining.null_safe.clone(),
            condition: joining.condition.clone().map(condition).transpose()?,
            loners: Loners::new(joining.kind, types),
            counts: [KeyCounts::new(0, sides.key_types())?, KeyCounts::new(1, sides.key_types())?],
            sides,
            is_filling: false,
            arrivals: Arrivals::default(),
            probe: None,
        })
    }

    /// Whether `side` already has all the rows that are coming for it.
    fn is_whole(&self, side: usize) -> bool {
        self.is_filling && self.sides.is_indexed(side)
    }

    /// Whether the rows that come for `side` make pairs. While a view is built, each pair is made by
    /// the row that is not in an index, or else by that of the larger index.
    fn makes_pairs(&self, side: usize) -> bool {
        let larger = || usize::from(self.sides.total(0) < self.sides.total(1));
        self.loners.has_pairs()
            && (!self.is_whole(side) || self.is_whole(1 - side) && side == larger())
    }

    /// The batch that was paused, or else the next one that has arrived.
    fn next_probe(&mut self, out: &mut Output) -> Result<Option<Probe>> {
        if self.probe.is_some() {
            return Ok(self.probe.take());
        }
        let fans_out = [1, 0].map(|other| self.sides.repeats_keys(other));
        let Some((side, batch)) = self.arrivals.take(fans_out)? else {
            return Ok(None);
        };
        let other = 1 - side;
        let batch = self.loners.without_null_keys(side, batch, &self.null_safe, out);
        let batch = self.sides.prepared(side, batch)?;
        if self.loners.tracks(side) {
            // The rows of a whole side count as there first, and the other's then take this back.
            let matches = match self.is_whole(side) && !self.is_whole(other) {
                true => vec![0; batch.len()],
                false => self.counts[other].matches(&mut self.sides, &batch, out)?,
            };
            self.loners.emit_each(side, &batch, &matches, out);
        }
        let mut probe = Probe { side, slots: None, pairs: None, flips: None };
        if !self.is_whole(side) {
            let mut flipped = None;
            if self.loners.tracks(other) {
                flipped = Some(self.counts[side].change(&mut self.sides, &batch, out)?);
            }
            probe.slots = self.sides.store(side, &batch);
            probe.flips = flipped.map(|keys| self.sides.read(other, &keys, None)).transpose()?;
        }
        if self.makes_pairs(side) {
            probe.pairs = Some(self.sides.read(other, &batch, probe.slots.as_deref())?);
        }
        Ok(Some(probe))
    }

    /// Emits the probe's next batch, and says whether it may have another.
    fn meet(&mut self, probe: &mut Probe, out: &mut Output) -> Result<bool> {
        let is_open = |reading: &&mut Reading| !reading.is_over();
        if let Some(reading) = probe.pairs.as_mut().filter(is_open) {
            for [own, others] in self.sides.next_matches(reading)? {
                match (paired(probe.side, &own, &others, out), &self.condition) {
                    (Some(pairs), Some(condition)) => condition.apply(&pairs, out),
                    (Some(pairs), None) => out.emit(pairs),
                    (None, _) => {}
                }
            }
        } else if let Some(reading) = probe.flips.as_mut().filter(is_open) {
            for [keys, rows] in self.sides.next_matches(reading)? {
                let diffs = keys.diffs().iter().zip(rows.diffs()).map(|(a, b)| a.wrapping_mul(*b));
                let matched = ChangeBatch::new(rows.columns().to_vec(), Vec::from_iter(diffs));
                self.loners.emit(1 - probe.side, matched.negated(), false, out);
                self.loners.emit(1 - probe.side, matched, true, out);
            }
        } else {
            return Ok(false);
        }
        Ok(true)
    }
}

impl Operator for Join {
    fn receive(&mut self, side: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        let own = usize::from(side);
        if !self.is_whole(own) || self.makes_pairs(own) || self.loners.tracks(own) {
            self.arrivals.add(side, batch);
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        while !out.is_full() && out.may_go_on() {
            let Some(mut probe) = self.next_probe(out)? else { break };
            if self.meet(&mut probe, out)? {
                self.probe = Some(probe);
            } else if let Some(slots) = probe.slots {
                self.sides.forget_emptied(probe.side, slots);
            }
        }
        if !self.has_more() {
            self.sides.shrink();
        }
        Ok(())
    }

    fn has_more(&self) -> bool {
        self.probe.is_some() || !self.arrivals.is_empty()
    }
}

impl Stateful for Join {
    /// As every join's: each row, then a count of its matches, which is not used here.
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        for side in [0, 1] {
            self.sides.all_rows(side.into(), &mut |rows| {
                let matches: ArrayRef = Arc::new(Int64Array::from_value(0, rows.len()));
                visit(side, rows.with_columns([rows.columns(), &[matches]].concat()));
            });
        }
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        let large = self.counts.iter_mut().filter(|counts| counts.bytes() >= least);
        large.for_each(KeyCounts::forget);
        self.sides.spill(memory, least)
    }

    fn load(&mut self, side: u8, saved: &ChangeBatch) -> Result<()> {
        let (_, columns) = saved.columns().split_last().expect("the matches were saved last");
        self.replay(side, saved.with_columns(columns.to_vec()))
    }

    fn replay(&mut self, side: u8, rows: ChangeBatch) -> Result<()> {
        let side = usize::from(side);
        let rows =
            self.loners.without_null_keys(side, rows, &self.null_safe, &mut Output::default());
        let rows = self.sides.prepared(side, rows)?;
        if let Some(slots) = self.sides.store(side, &rows) {
            self.sides.forget_emptied(side, slots);
        }
        Ok(())
    }

    fn form_of(&self, side: u8) -> Option<Form> {
        (!self.sides.is_indexed(side.into())).then_some(Form::Changes)
    }

    fn measure(&self) -> StateSize {
        StateSize::in_memory(0, self.counts.iter().map(KeyCounts::bytes).sum()) + self.sides.size()
    }

    fn read_index(&mut self, side: usize, reader: IndexReader) {
        self.sides.read_index(side, reader);
    }

    fn set_filling(&mut self, is_filling: bool) {
        self.is_filling = is_filling;
    }
}
