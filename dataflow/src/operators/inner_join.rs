//! Inner joins. No row needs to know of its matches, so each side keeps only a ranking of the rest
//! of its rows for each key: a change is appended there, and is sorted in when its key is read.
//!
//! It makes its pairs a batch at a time, and pauses whenever its output is full. So a join that
//! explodes under a SUM never holds more than a few batches of them.
//!
//! A side's rows can go to disk, and are read there in place. A later retraction of one of them is
//! stored as any change is, and the pairs that the two make cancel.
//!
//! State: both inputs. Work for one change: that of a ranking, and the other side's rows with the
//! same key.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use arrow::datatypes::DataType;
use viewmill_change::{ChangeBatch, KeyTable, Result, Slot, StateSize};
use viewmill_plan::ranking::{Leaders, Ranking};
use viewmill_plan::{Joining, SortKey, Step};
use viewmill_spill::{ColdRows, Matches, Memory};

use super::arrivals::Arrivals;
use super::pairs::{known_keys, paired};
use super::{Map, Operator, Output, Stateful, Visit};

pub(crate) struct InnerJoin {
    null_safe: Vec<bool>,
    condition: Option<Map>,
    keys: KeyTable,
    sides: [Side; 2],
    arrivals: Arrivals,
    probe: Option<Probe>,
}

struct Side {
    types: Vec<DataType>,
    rows: Ranking,
    cold: Option<ColdRows>,
    /// The sum of the rows' counts.
    total: i64,
}

/// A batch that has been stored, and is meeting the other side's rows.
struct Probe {
    side: usize,
    batch: ChangeBatch,
    widest_row: usize,
    cursor: Cursor,
    cold: Option<Matches>,
}

/// Reads the rows that a side has for some keys, a batch at a time.
struct Cursor {
    slots: Vec<Slot>,
    /// How many of the keys have been read whole.
    done: usize,
    /// How many rows of the next key have been read.
    rows_read: usize,
}

impl Cursor {
    fn new(slots: Vec<Slot>) -> Self {
        Self { slots, done: 0, rows_read: 0 }
    }

    fn is_done(&self) -> bool {
        self.done == self.slots.len()
    }

    /// The next rows, with room for `beside` more bytes each, and the places of their keys.
    fn read(&mut self, rows: &mut Ranking, beside: usize) -> (Range<usize>, Leaders) {
        let start = self.done;
        let slots = &self.slots[start..];
        let count = if self.rows_read == 0 { rows.fitting(slots, beside) } else { 0 };
        if count > 0 {
            self.done += count;
            return (start..self.done, rows.first(&slots[..count], rows.whole()));
        }
        let page = rows.page(slots[0], self.rows_read, beside);
        self.rows_read += page.len();
        if page.is_empty() {
            self.done += 1;
            self.rows_read = 0;
        }
        (start..start + 1, Leaders::from_lengths([page.len()], page))
    }
}

impl InnerJoin {
    pub fn new(joining: &Joining, [left, right]: [&[DataType]; 2]) -> Result<Self> {
        let key_count = joining.null_safe.len();
        let side = |types: &[DataType]| -> Result<Side> {
            let field = |of: &DataType| (of.clone(), SortKey::ascending(0).options());
            let rows = Ranking::new(types[key_count..].iter().map(field).collect(), 1, false)?;
            Ok(Side { types: types.to_vec(), rows, cold: None, total: 0 })
        };
        let condition = |test| Map::new(&[Step::Filter(test)], &[left, right].concat());
        Ok(Self {
            null_safe: joining.null_safe.clone(),
            condition: joining.condition.clone().map(condition).transpose()?,
            keys: KeyTable::new(&left[..key_count])?,
            sides: [side(left)?, side(right)?],
            arrivals: Arrivals::default(),
            probe: None,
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

    /// The batch that was paused, or else the next one that has arrived.
    fn next_probe(&mut self) -> Result<Option<Probe>> {
        if self.probe.is_some() {
            return Ok(self.probe.take());
        }
        let fans_out = [1, 0].map(|other: usize| self.sides[other].total > self.keys.len() as i64);
        let Some((side, batch)) = self.arrivals.take(fans_out)? else {
            return Ok(None);
        };
        let cursor = Cursor::new(self.store(side, &batch));
        for cold in self.sides.iter_mut().filter_map(|side| side.cold.as_mut()) {
            cold.tidy(batch.len());
        }
        let keys = &batch.columns()[..self.null_safe.len()];
        let cold = self.sides[1 - side].cold.as_ref().map(|cold| cold.matches(keys, batch.len()));
        Ok(Some(Probe { side, widest_row: batch.widest_row(), batch, cursor, cold }))
    }

    /// Makes the probe's next batch of pairs, and emits those that pass.
    fn meet(&mut self, probe: &mut Probe, out: &mut Output) -> Result<()> {
        if let Some(cold) = &mut probe.cold
            && let Some((rows, others)) = cold.next_batch(probe.widest_row)
        {
            self.emit_pairs(probe.side, &probe.batch.take(&rows)?, &others, out);
            return Ok(());
        }
        let others = &mut self.sides[1 - probe.side].rows;
        let (rows, found) = probe.cursor.read(others, probe.widest_row);
        if found.entries.is_empty() {
            return Ok(());
        }
        let mut own = probe.batch.slice(rows.start, rows.len());
        if found.groups().any(|matches| matches.len() != 1) {
            let copies =
                found.groups().zip(0..).flat_map(|(matches, row)| matches.map(move |_| row));
            own = own.take(&UInt32Array::from_iter_values(copies))?;
        }
        self.emit_pairs(probe.side, &own, &found.entries, out);
        Ok(())
    }

    /// Emits those that pass of the pairs of `own` rows and `others`, which come without their keys.
    fn emit_pairs(&self, side: usize, own: &ChangeBatch, others: &ChangeBatch, out: &mut Output) {
        let keys = &own.columns()[..self.null_safe.len()];
        let others = others.with_columns([keys, others.columns()].concat());
        match (paired(side, own, &others, out), &self.condition) {
            (Some(pairs), Some(condition)) => condition.apply(&pairs, out),
            (Some(pairs), None) => out.emit(pairs),
            (None, _) => {}
        }
    }

    /// Gives `visit` the rows that a side has in memory.
    fn hot_rows(keys: &KeyTable, rows: &Ranking, visit: Visit) {
        rows.dump(&mut |slots, found| {
            let mut start = 0;
            for owners in keys.cut(&found.owners(slots)) {
                let rows = found.entries.slice(start, owners.len());
                visit(rows.with_columns([&keys.keys(owners), rows.columns()].concat()));
                start += owners.len();
            }
        });
    }

    fn move_to_disk(&mut self, side: usize, memory: &Memory) -> Result<()> {
        let Side { types, rows, cold, .. } = &mut self.sides[side];
        let cold = match cold {
            Some(cold) => cold,
            none => none.insert(ColdRows::new(types, self.null_safe.len(), memory)?),
        };
        let mut writer = cold.writer();
        Self::hot_rows(&self.keys, rows, &mut |batch| writer.add(&batch));
        let written = writer.finish()?;
        cold.add(written);
        *rows = rows.emptied();
        rows.grow(self.keys.slot_count());
        Ok(())
    }

    /// Makes the table of keys anew, with only those that have rows in memory.
    fn drop_idle_keys(&mut self) {
        let emptied = self.keys.emptied();
        let keys = std::mem::replace(&mut self.keys, emptied);
        let old = self.sides.each_mut().map(|side| {
            let emptied = side.rows.emptied();
            (std::mem::replace(&mut side.rows, emptied), side.total)
        });
        for (side, (rows, total)) in old.into_iter().enumerate() {
            Self::hot_rows(&keys, &rows, &mut |batch| drop(self.store(side, &batch)));
            self.sides[side].total = total;
        }
    }

    /// Forgets those of the keys in `slots` that have no row left, after a change to `side`.
    fn forget_emptied(&mut self, side: usize, mut slots: Vec<Slot>) {
        for side in [side, 1 - side] {
            slots.retain(|&slot| self.sides[side].rows.is_empty(slot));
        }
        slots.sort_unstable();
        slots.dedup();
        slots.into_iter().for_each(|slot| self.keys.remove(slot));
    }
}

impl Operator for InnerJoin {
    fn receive(&mut self, side: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        let batch = match known_keys(&batch, &self.null_safe) {
            Some(known) => batch.filter(&known),
            None => batch,
        };
        self.arrivals.add(side, batch);
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        while !out.is_full() && out.may_go_on() {
            let Some(mut probe) = self.next_probe()? else { break };
            self.meet(&mut probe, out)?;
            if probe.cursor.is_done() {
                self.forget_emptied(probe.side, probe.cursor.slots);
            } else {
                self.probe = Some(probe);
            }
        }
        Ok(())
    }

    fn has_more(&self) -> bool {
        self.probe.is_some() || !self.arrivals.is_empty()
    }
}

impl Stateful for InnerJoin {
    /// As every join's: each row, then a count of its matches, which is not used here.
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        for (side, part) in self.sides.iter().zip(0..) {
            let mut visit = |rows: ChangeBatch| {
                let matches: ArrayRef = Arc::new(Int64Array::from_value(0, rows.len()));
                visit(part, rows.with_columns([rows.columns(), &[matches]].concat()));
            };
            Self::hot_rows(&self.keys, &side.rows, &mut visit);
            side.cold.iter().flat_map(ColdRows::batches).for_each(visit);
        }
    }

    /// A side that is small beside the other stays in memory.
    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        let sizes = self.sides.each_ref().map(|side| side.rows.size());
        let rows = sizes[0].rows + sizes[1].rows;
        if rows == 0 || self.keys.bytes() + sizes[0].bytes + sizes[1].bytes < least {
            return Ok(false);
        }
        for side in [0, 1].into_iter().filter(|&side| 8 * sizes[side].rows >= rows) {
            self.move_to_disk(side, memory)?;
        }
        self.drop_idle_keys();
        Ok(true)
    }

    fn is_sparse(&self) -> bool {
        self.keys.is_sparse()
    }

    fn load(&mut self, side: u8, saved: &ChangeBatch) -> Result<()> {
        let (_, columns) = saved.columns().split_last().expect("the matches were saved last");
        self.store(side.into(), &saved.with_columns(columns.to_vec()));
        Ok(())
    }

    fn measure(&self) -> StateSize {
        let cold = self.sides.iter().filter_map(|side| side.cold.as_ref()).map(ColdRows::size);
        let hot = self.sides.iter().map(|side| side.rows.size());
        StateSize::in_memory(0, self.keys.bytes()) + hot.chain(cold).sum()
    }
}
