//! Outer, semi and anti joins. Each side keeps its distinct rows in a list for each key, and with
//! each row the number of its matches, whose passing through zero changes what stands for it.
//!
//! An epoch's right changes meet the old left rows, and then its left changes meet the new right
//! rows, so each pair is counted once.
//!
//! State: both inputs. Work for one change: the other side's rows with the same key.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, UInt32Array, new_null_array};
use arrow::datatypes::{DataType, Int64Type, UInt32Type};
use viewmill_change::{BATCH_ROWS, ChangeBatch, KeyTable, Result, Slot, consolidate, warm};
use viewmill_plan::{JoinKind, Joining, StateSize, Step};

use super::pairs::{known_keys, ordered, paired};
use super::{Map, Operator, Output, Stateful};

const NONE: Slot = Slot::MAX;

pub(crate) struct Join {
    joining: Joining,
    /// Takes both rows and a pair's number, and gives the number if the pair passes.
    condition: Option<Map>,
    keys: KeyTable,
    /// For each key, the first row of each side.
    firsts: Vec<[Slot; 2]>,
    sides: [Side; 2],
}

struct Side {
    types: Vec<DataType>,
    rows: KeyTable,
    entries: Vec<Entry>,
    waiting: Vec<ChangeBatch>,
}

#[derive(Clone, Copy)]
struct Entry {
    count: i64,
    matches: i64,
    /// [`NONE`] while the slot holds no row.
    key: Slot,
    previous: Slot,
    next: Slot,
}

const VACANT: Entry = Entry { count: 0, matches: 0, key: NONE, previous: NONE, next: NONE };

impl Side {
    fn new(types: &[DataType]) -> Result<Self> {
        Ok(Self {
            types: types.to_vec(),
            rows: KeyTable::new(types)?,
            entries: Vec::new(),
            waiting: Vec::new(),
        })
    }

    fn stored(&self, slots: &[Slot]) -> ChangeBatch {
        let counts: Vec<i64> =
            slots.iter().map(|&slot| self.entries[slot as usize].count).collect();
        ChangeBatch::new(self.rows.keys(slots), counts)
    }
}

impl Join {
    pub fn new(joining: &Joining, [left, right]: [&[DataType]; 2]) -> Result<Self> {
        let condition = |test: &viewmill_plan::Scalar| {
            let number = viewmill_plan::Scalar::Column(left.len() + right.len());
            Map::new(
                &[Step::Filter(test.clone()), Step::Project(vec![number])],
                &[left, right, &[DataType::UInt32]].concat(),
            )
        };
        Ok(Self {
            joining: joining.clone(),
            condition: joining.condition.as_ref().map(condition).transpose()?,
            keys: KeyTable::new(&left[..joining.null_safe.len()])?,
            firsts: Vec::new(),
            sides: [Side::new(left)?, Side::new(right)?],
        })
    }

    /// Whether it shows if a row of `side` has a match.
    fn tracks(&self, side: usize) -> bool {
        match self.joining.kind {
            JoinKind::Pairs { outer } => outer[side],
            _ => side == 0,
        }
    }

    /// Emits what stands for `rows` of a tracked side by themselves, given whether they have a match.
    fn emit_alone(&self, side: usize, rows: ChangeBatch, matched: bool, out: &mut Output) {
        let more: Vec<ArrayRef> = match (self.joining.kind, matched) {
            (JoinKind::Pairs { .. }, false) => {
                self.sides[1 - side].types.iter().map(|t| new_null_array(t, rows.len())).collect()
            }
            (JoinKind::Semi, true) | (JoinKind::Anti, false) => Vec::new(),
            (JoinKind::Mark, _) => vec![Arc::new(BooleanArray::from(vec![matched; rows.len()]))],
            _ => return,
        };
        out.emit(rows.with_columns(ordered(side, rows.columns(), &more)));
    }

    fn key_slots(&mut self, batch: &ChangeBatch) -> Vec<Slot> {
        let keys = self.keys.insert(&batch.columns()[..self.joining.null_safe.len()], batch.len());
        self.firsts.resize(self.keys.slot_count(), [NONE; 2]);
        keys
    }

    fn apply(&mut self, side: usize, mut batch: ChangeBatch, out: &mut Output) -> Result<()> {
        if let Some(known) = known_keys(&batch, &self.joining.null_safe) {
            // A NULL key never matches, so its row need not be stored.
            if self.tracks(side) {
                self.emit_alone(side, batch.filter(&(!known.values()).into()), false, out);
            }
            batch = batch.filter(&known);
        }
        let keys = self.key_slots(&batch);
        for (side, Side { entries, .. }) in self.sides.iter().enumerate() {
            warm(
                entries,
                keys.iter().map(|&key| self.firsts[key as usize][side] as usize),
                |entry| entry.count as u64,
            );
        }
        let (mut matches, mut rows, mut others) = (vec![0; batch.len()], Vec::new(), Vec::new());
        for (row, &key) in keys.iter().enumerate() {
            let mut other = self.firsts[key as usize][1 - side];
            while other != NONE {
                rows.push(row as u32);
                others.push(other);
                other = self.sides[1 - side].entries[other as usize].next;
                if rows.len() == BATCH_ROWS {
                    self.meet(
                        side,
                        &batch,
                        std::mem::take(&mut rows),
                        std::mem::take(&mut others),
                        &mut matches,
                        out,
                    )?;
                }
            }
        }
        self.meet(side, &batch, rows, others, &mut matches, out)?;
        for matched in [false, true].into_iter().filter(|_| self.tracks(side)) {
            let chosen: Vec<bool> = matches.iter().map(|&count| (count != 0) == matched).collect();
            self.emit_alone(side, batch.filter(&chosen.into()), matched, out);
        }
        self.store(side, &batch, &keys, &matches);
        Ok(())
    }

    /// Pairs each of `rows` of the batch with the stored row at the same place in `others`.
    fn meet(
        &mut self,
        side: usize,
        batch: &ChangeBatch,
        rows: Vec<u32>,
        others: Vec<Slot>,
        matches: &mut [i64],
        out: &mut Output,
    ) -> Result<()> {
        let rows = UInt32Array::from(rows);
        let mut passed = UInt32Array::from_iter_values(0..rows.len() as u32);
        let emits_pairs = matches!(self.joining.kind, JoinKind::Pairs { .. });
        if !rows.is_empty() && (emits_pairs || self.condition.is_some()) {
            let (own, other) = (batch.take(&rows)?, self.sides[1 - side].stored(&others));
            let Some(mut pairs) = paired(side, &own, &other, out) else { return Ok(()) };
            if let Some(condition) = &self.condition {
                let mut tested = Output::default();
                condition.apply(
                    &pairs.with_columns([pairs.columns(), &[Arc::new(passed)]].concat()),
                    &mut tested,
                );
                let numbers = tested
                    .batches
                    .iter()
                    .flat_map(|(_, kept)| kept.columns()[0].as_primitive::<UInt32Type>().values());
                passed = UInt32Array::from_iter_values(numbers.copied());
                out.errors.absorb(tested.errors);
                pairs = pairs.take(&passed)?;
            }
            if emits_pairs {
                out.emit(pairs);
            }
        }
        // The stored rows that lost their last match, and those that found their first.
        let mut flipped = [Vec::new(), Vec::new()];
        for &pair in passed.values() {
            let (row, slot) = (rows.value(pair as usize) as usize, others[pair as usize]);
            let other = &mut self.sides[1 - side].entries[slot as usize];
            let had_match = other.matches != 0;
            matches[row] += other.count;
            other.matches += batch.diffs()[row];
            if had_match != (other.matches != 0) {
                flipped[usize::from(!had_match)].push(slot);
            }
        }
        for (slots, matched) in flipped
            .iter()
            .zip([false, true])
            .filter(|(slots, _)| self.tracks(1 - side) && !slots.is_empty())
        {
            let rows = self.sides[1 - side].stored(slots);
            self.emit_alone(1 - side, rows.negated(), !matched, out);
            self.emit_alone(1 - side, rows, matched, out);
        }
        Ok(())
    }

    fn store(&mut self, side: usize, batch: &ChangeBatch, keys: &[Slot], matches: &[i64]) {
        let Side { rows, entries, .. } = &mut self.sides[side];
        let slots = rows.insert(batch.columns(), batch.len());
        entries.resize(rows.slot_count(), VACANT);
        for neighbour in [|entry: &Entry| entry.previous, |entry: &Entry| entry.next] {
            warm(
                entries,
                slots.iter().map(|&slot| neighbour(&entries[slot as usize]) as usize),
                |entry| entry.count as u64,
            );
        }
        for (row, &slot) in slots.iter().enumerate() {
            if entries[slot as usize].key == NONE {
                let next = std::mem::replace(&mut self.firsts[keys[row] as usize][side], slot);
                entries[slot as usize] = Entry { key: keys[row], next, ..VACANT };
                entries.get_mut(next as usize).into_iter().for_each(|next| next.previous = slot);
            }
            entries[slot as usize].count += batch.diffs()[row];
            entries[slot as usize].matches = matches[row];
        }
        for &slot in &slots {
            let Entry { count, key, previous, next, .. } = entries[slot as usize];
            if count != 0 || key == NONE {
                continue;
            }
            match entries.get_mut(previous as usize) {
                Some(previous) => previous.next = next,
                None => self.firsts[key as usize][side] = next,
            }
            entries.get_mut(next as usize).into_iter().for_each(|next| next.previous = previous);
            entries[slot as usize] = VACANT;
            rows.remove(slot);
            if self.firsts[key as usize] == [NONE; 2] {
                self.keys.remove(key);
            }
        }
    }
}

impl Operator for Join {
    fn receive(&mut self, side: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        self.sides[usize::from(side)].waiting.push(batch);
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        for side in [1, 0] {
            let mut batches = std::mem::take(&mut self.sides[side].waiting);
            // A change and its opposite would each meet every match, for nothing. Finding them
            // costs about as much as one match each.
            let fans_out = self.sides[1 - side].rows.len() > self.keys.len();
            if fans_out && batches.iter().any(|batch| batch.diffs().iter().any(|&diff| diff < 0)) {
                batches = consolidate(&batches)?;
            }
            batches.into_iter().try_for_each(|batch| self.apply(side, batch, out))?;
        }
        Ok(())
    }
}

impl Stateful for Join {
    fn save(&mut self) -> Vec<(u8, ChangeBatch)> {
        let mut parts = Vec::new();
        for (side, part) in self.sides.iter().zip(0..) {
            for slots in side.rows.slots().chunks(BATCH_ROWS) {
                let matches = slots.iter().map(|&slot| side.entries[slot as usize].matches);
                let (rows, matches) =
                    (side.stored(slots), Arc::new(Int64Array::from_iter_values(matches)));
                parts.push((part, rows.with_columns([rows.columns(), &[matches]].concat())));
            }
        }
        parts
    }

    fn load(&mut self, side: u8, saved: &ChangeBatch) -> Result<()> {
        let (matches, columns) = saved.columns().split_last().expect("the matches were saved last");
        let (rows, keys) = (saved.with_columns(columns.to_vec()), self.key_slots(saved));
        self.store(side.into(), &rows, &keys, matches.as_primitive::<Int64Type>().values());
        Ok(())
    }

    fn measure(&self) -> StateSize {
        let side = |side: &Side| StateSize {
            rows: side.rows.len(),
            bytes: side.rows.bytes() + size_of_val(&side.entries[..]),
        };
        let keys = StateSize { rows: 0, bytes: self.keys.bytes() + size_of_val(&self.firsts[..]) };
        keys + side(&self.sides[0]) + side(&self.sides[1])
    }
}
