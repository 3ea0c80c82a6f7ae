//! Inner joins. No row needs to know of its matches, so each side keeps only a ranking of the rest
//! of its rows for each key: a change is appended there, and is sorted in when its key is read.
//!
//! An epoch's right changes meet the old left rows, and then its left changes meet the new right
//! rows, so each pair is counted once.
//!
//! State: both inputs. Work for one change: that of a ranking, and the other side's rows with the
//! same key.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use arrow::datatypes::DataType;
use viewmill_change::{BATCH_ROWS, ChangeBatch, KeyTable, Result, Slot, consolidate};
use viewmill_plan::ranking::{Cut, Ranking};
use viewmill_plan::{Joining, SortKey, StateSize, Step};

use super::pairs::{known_keys, paired};
use super::{Map, Operator, Output, Stateful};

const ALL: Cut = Cut { limit: usize::MAX, distinct: true };

pub(crate) struct InnerJoin {
    null_safe: Vec<bool>,
    condition: Option<Map>,
    keys: KeyTable,
    sides: [Side; 2],
}

struct Side {
    rows: Ranking,
    /// The sum of the rows' counts.
    total: i64,
    waiting: Vec<ChangeBatch>,
}

impl InnerJoin {
    pub fn new(joining: &Joining, [left, right]: [&[DataType]; 2]) -> Result<Self> {
        let key_count = joining.null_safe.len();
        let side = |types: &[DataType]| -> Result<Side> {
            let field = |of: &DataType| (of.clone(), SortKey::ascending(0).options());
            let rows = Ranking::new(types[key_count..].iter().map(field).collect(), 1, false)?;
            Ok(Side { rows, total: 0, waiting: Vec::new() })
        };
        let condition = |test| Map::new(&[Step::Filter(test)], &[left, right].concat());
        Ok(Self {
            null_safe: joining.null_safe.clone(),
            condition: joining.condition.clone().map(condition).transpose()?,
            keys: KeyTable::new(&left[..key_count])?,
            sides: [side(left)?, side(right)?],
        })
    }

    /// Adds the batch to its side, and returns each row's key.
    fn store(&mut self, side: usize, batch: &ChangeBatch) -> Vec<Slot> {
        let (keys, rest) = batch.columns().split_at(self.null_safe.len());
        let slots = self.keys.insert(keys, batch.len());
        self.sides.iter_mut().for_each(|side| side.rows.grow(self.keys.slot_count()));
        let Side { rows, total, .. } = &mut self.sides[side];
        rows.update(&slots, &batch.with_columns(rest.to_vec()));
        *total = batch.diffs().iter().fold(*total, |sum, diff| sum.wrapping_add(*diff));
        slots
    }

    fn apply(&mut self, side: usize, batch: &ChangeBatch, out: &mut Output) -> Result<()> {
        let (slots, mut done) = (self.store(side, batch), 0);
        while done < slots.len() {
            let others = &mut self.sides[1 - side].rows;
            let count = others.fitting(&slots[done..], BATCH_ROWS);
            let found = others.first(&slots[done..done + count], ALL);
            let own = match found.groups().all(|matches| matches.len() == 1) {
                true => None,
                false => Some(UInt32Array::from_iter_values(
                    found.groups().zip(0..).flat_map(|(matches, row)| matches.map(move |_| row)),
                )),
            };
            let rows = batch.slice(done, count);
            for (other, start) in found.entries.chunks(BATCH_ROWS).zip((0..).step_by(BATCH_ROWS)) {
                let own = match &own {
                    Some(own) => rows.take(&own.slice(start, other.len()))?,
                    None => rows.slice(start, other.len()),
                };
                let keys = &own.columns()[..self.null_safe.len()];
                let other = other.with_columns([keys, other.columns()].concat());
                match (paired(side, &own, &other, out), &self.condition) {
                    (Some(pairs), Some(condition)) => condition.apply(&pairs, out),
                    (pairs, _) => pairs.into_iter().for_each(|pairs| out.emit(pairs)),
                }
            }
            done += count;
        }
        let mut emptied = slots;
        for side in [side, 1 - side] {
            emptied.retain(|&slot| self.sides[side].rows.is_empty(slot));
        }
        emptied.sort_unstable();
        emptied.dedup();
        emptied.into_iter().for_each(|slot| self.keys.remove(slot));
        Ok(())
    }
}

impl Operator for InnerJoin {
    fn receive(&mut self, side: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        let batch = match known_keys(&batch, &self.null_safe) {
            Some(known) => batch.filter(&known),
            None => batch,
        };
        self.sides[usize::from(side)].waiting.push(batch);
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        for side in [1, 0] {
            let mut batches = std::mem::take(&mut self.sides[side].waiting);
            // A change and its opposite would each meet every match, for nothing.
            let fans_out = self.sides[1 - side].total > self.keys.len() as i64;
            if fans_out && batches.iter().any(|batch| batch.diffs().iter().any(|&diff| diff < 0)) {
                batches = consolidate(&batches)?;
            }
            batches.iter().try_for_each(|batch| self.apply(side, batch, out))?;
        }
        Ok(())
    }
}

impl Stateful for InnerJoin {
    /// As every join's: each row, then a count of its matches, which is not used here.
    fn save(&mut self) -> Vec<(u8, ChangeBatch)> {
        let mut parts = Vec::new();
        for (side, part) in self.sides.iter_mut().zip(0..) {
            for slots in self.keys.slots().chunks(BATCH_ROWS) {
                let found = side.rows.first(slots, ALL);
                let owners =
                    found.groups().zip(slots).flat_map(|(rows, &slot)| rows.map(move |_| slot));
                let owners = Vec::from_iter(owners);
                for (rows, owners) in
                    found.entries.chunks(BATCH_ROWS).zip(owners.chunks(BATCH_ROWS))
                {
                    let matches: ArrayRef = Arc::new(Int64Array::from_value(0, rows.len()));
                    let columns = [&self.keys.keys(owners), rows.columns(), &[matches]].concat();
                    parts.push((part, rows.with_columns(columns)));
                }
            }
        }
        parts
    }

    fn load(&mut self, side: u8, saved: &ChangeBatch) -> Result<()> {
        let (_, columns) = saved.columns().split_last().expect("the matches were saved last");
        self.store(side.into(), &saved.with_columns(columns.to_vec()));
        Ok(())
    }

    fn measure(&self) -> StateSize {
        let keys = StateSize { rows: 0, bytes: self.keys.bytes() };
        keys + self.sides[0].rows.size() + self.sides[1].rows.size()
    }
}
