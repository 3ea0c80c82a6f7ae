//! Outer, semi and anti joins that test more than their keys. Each side keeps its distinct rows in a
//! list for each key, and with each row the number of its matches, whose passing through zero changes
//! what stands for it.
//!
//! It makes its pairs a batch at a time, and pauses whenever its output is full.
//!
//! A side's rows can go to disk with their matches. They come back before a change with their key
//! arrives on the other side, which is all that could alter those.
//!
//! State: both inputs. Work for one change: the other side's rows with the same key.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, UInt32Array};
use arrow::datatypes::{DataType, Int64Type, UInt32Type};
use viewmill_change::{
    BATCH_BYTES, BATCH_ROWS, ChangeBatch, KeyTable, Result, Slot, StateSize, rows_that_fit, warm,
};
use viewmill_plan::{Joining, Scalar, Step};
use viewmill_spill::{ColdRows, Memory};

use super::arrivals::Arrivals;
use super::pairs::{Loners, paired};
use super::{Map, Operator, Output, Stateful};

const NONE: Slot = Slot::MAX;

pub(crate) struct TestedJoin {
    joining: Joining,
    /// Takes both rows and a pair's number, and gives the number if the pair passes.
    condition: Map,
    loners: Loners,
    keys: KeyTable,
    /// For each key, the first row of each side.
    firsts: Vec<[Slot; 2]>,
    sides: [Side; 2],
    arrivals: Arrivals,
    probe: Option<Probe>,
}

/// A batch that is meeting the other side's rows, and will be stored once it has met them all.
struct Probe {
    side: usize,
    batch: ChangeBatch,
    widest_row: usize,
    /// Each row's key, and its matches so far.
    keys: Vec<Slot>,
    matches: Vec<i64>,
    /// The next pair: a row of the batch, and a stored row or [`NONE`] for the first with its key.
    row: usize,
    other: Slot,
}

struct Side {
    types: Vec<DataType>,
    rows: KeyTable,
    entries: Vec<Entry>,
    /// Each row ends in its matches.
    cold: Option<ColdRows>,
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
            cold: None,
        })
    }

    fn stored(&self, slots: &[Slot]) -> ChangeBatch {
        let counts: Vec<i64> =
            slots.iter().map(|&slot| self.entries[slot as usize].count).collect();
        ChangeBatch::new(self.rows.keys(slots), counts)
    }

    /// The rows in memory, each with its matches.
    fn hot_rows(&self) -> impl Iterator<Item = ChangeBatch> {
        self.rows.batches(self.rows.slots(), |slots| {
            let matches = slots.iter().map(|&slot| self.entries[slot as usize].matches);
            let matches: ArrayRef = Arc::new(Int64Array::from_iter_values(matches));
            let rows = self.stored(slots);
            rows.with_columns([rows.columns(), &[matches]].concat())
        })
    }

    fn hot_bytes(&self) -> usize {
        self.rows.bytes() + size_of_val(&self.entries[..])
    }

    fn move_to_disk(&mut self, key_count: usize, memory: &Memory) -> Result<()> {
        let types = [&self.types[..], &[DataType::Int64]].concat();
        let mut cold =
            self.cold.take().map_or_else(|| ColdRows::new(&types, key_count, memory), Ok)?;
        let outcome = cold.write(self.hot_rows()).map(|written| cold.add(written));
        self.cold = Some(cold);
        outcome
    }
}

impl TestedJoin {
    pub fn new(joining: &Joining, [left, right]: [&[DataType]; 2]) -> Result<Self> {
        let test = joining.condition.clone().expect("any other join is a plain one");
        let number = Scalar::Column(left.len() + right.len());
        let steps = [Step::Filter(test), Step::Project(vec![number])];
        let condition = Map::new(&steps, &[left, right, &[DataType::UInt32]].concat())?;
        Ok(Self {
            joining: joining.clone(),
            condition: condition.with_numbered_rows(),
            loners: Loners::new(joining.kind, [left, right]),
            keys: KeyTable::new(&left[..joining.null_safe.len()])?,
            firsts: Vec::new(),
            sides: [Side::new(left)?, Side::new(right)?],
            arrivals: Arrivals::default(),
            probe: None,
        })
    }

    fn key_slots(&mut self, batch: &ChangeBatch) -> Vec<Slot> {
        let keys = self.keys.insert(&batch.columns()[..self.joining.null_safe.len()], batch.len());
        self.firsts.resize(self.keys.slot_count(), [NONE; 2]);
        keys
    }

    /// Brings back from disk the rows of `side` that have the keys of `batch`.
    fn fetch(&mut self, side: usize, batch: &ChangeBatch, out: &mut Output) -> Result<()> {
        if let Some(cold) = &mut self.sides[1 - side].cold {
            cold.tidy(batch.len());
        }
        let Some(cold) = &mut self.sides[side].cold else { return Ok(()) };
        for rows in cold.take(&batch.columns()[..self.joining.null_safe.len()], batch.len()) {
            out.count(&rows);
            if out.is_stopped() {
                break;
            }
            self.load(side as u8, &rows)?;
        }
        Ok(())
    }

    /// The batch that was paused, or else the next one that has arrived.
    fn next_probe(&mut self, out: &mut Output) -> Result<Option<Probe>> {
        if self.probe.is_some() {
            return Ok(self.probe.take());
        }
        let fans_out = [1, 0].map(|other: usize| self.sides[other].rows.len() > self.keys.len());
        let Some((side, batch)) = self.arrivals.take(fans_out)? else {
            return Ok(None);
        };
        let batch = self.loners.without_null_keys(side, batch, &self.joining.null_safe, out);
        self.fetch(1 - side, &batch, out)?;
        let keys = self.key_slots(&batch);
        for (side, Side { entries, .. }) in self.sides.iter().enumerate() {
            warm(
                entries,
                keys.iter().map(|&key| self.firsts[key as usize][side] as usize),
                |entry| entry.count as u64,
            );
        }
        let matches = vec![0; batch.len()];
        let widest_row = batch.widest_row();
        Ok(Some(Probe { side, batch, widest_row, keys, matches, row: 0, other: NONE }))
    }

    /// Makes one more batch of pairs.
    fn step(&mut self, out: &mut Output) -> Result<()> {
        let Some(mut probe) = self.next_probe(out)? else { return Ok(()) };
        self.meet(&mut probe, out)?;
        if probe.row == probe.keys.len() {
            self.end_probe(probe, out);
        } else {
            self.probe = Some(probe);
        }
        Ok(())
    }

    /// The probe's next batch of pairs: its own rows, and the stored rows at the same places.
    fn next_pairs(&self, probe: &mut Probe) -> (Vec<u32>, Vec<Slot>) {
        let stored = &self.sides[1 - probe.side];
        let is_wide = rows_that_fit(probe.widest_row + stored.rows.widest()) < BATCH_ROWS;
        let mut rows = Vec::new();
        let mut others = Vec::new();
        let mut bytes = 0;
        let mut other = probe.other;
        for (row, &key) in probe.keys.iter().enumerate().skip(probe.row) {
            if other == NONE {
                other = self.firsts[key as usize][1 - probe.side];
            }
            while other != NONE {
                if rows.len() == BATCH_ROWS || bytes >= BATCH_BYTES {
                    probe.row = row;
                    probe.other = other;
                    return (rows, others);
                }
                if is_wide {
                    bytes += probe.widest_row + stored.rows.key_bytes(other);
                }
                rows.push(row as u32);
                others.push(other);
                other = stored.entries[other as usize].next;
            }
        }
        probe.row = probe.keys.len();
        (rows, others)
    }

    /// Emits what stands for each row of a probe that has met all its matches, and stores them.
    fn end_probe(&mut self, probe: Probe, out: &mut Output) {
        let Probe { side, batch, keys, matches, .. } = probe;
        self.loners.emit_each(side, &batch, &matches, out);
        self.store(side, &batch, &keys, &matches);
    }

    /// Makes the probe's next batch of pairs, and counts and emits those that pass.
    fn meet(&mut self, probe: &mut Probe, out: &mut Output) -> Result<()> {
        let (rows, others) = self.next_pairs(probe);
        let side = probe.side;
        let Probe { batch, matches, .. } = probe;
        let rows = UInt32Array::from(rows);
        if rows.is_empty() {
            return Ok(());
        }
        let (own, other) = (batch.take(&rows)?, self.sides[1 - side].stored(&others));
        let Some(pairs) = paired(side, &own, &other, out) else { return Ok(()) };
        let numbers = Arc::new(UInt32Array::from_iter_values(0..rows.len() as u32));
        let mut tested = Output::default();
        self.condition
            .apply(&pairs.with_columns([pairs.columns(), &[numbers]].concat()), &mut tested);
        let numbers =
            tested.batches.iter().map(|(_, kept)| kept.columns()[0].as_primitive::<UInt32Type>());
        let passed = UInt32Array::from_iter_values(numbers.flat_map(|it| it.values()).copied());
        out.errors.absorb(tested.errors);
        if self.loners.has_pairs() {
            out.emit(pairs.take(&passed)?);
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
            .filter(|(slots, _)| self.loners.tracks(1 - side) && !slots.is_empty())
        {
            let rows = self.sides[1 - side].stored(slots);
            self.loners.emit(1 - side, rows.negated(), !matched, out);
            self.loners.emit(1 - side, rows, matched, out);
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

impl Operator for TestedJoin {
    fn receive(&mut self, side: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        self.arrivals.add(side, batch);
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        while !out.is_full() && out.may_go_on() && self.has_more() {
            self.step(out)?;
        }
        Ok(())
    }

    fn has_more(&self) -> bool {
        self.probe.is_some() || !self.arrivals.is_empty()
    }
}

impl Stateful for TestedJoin {
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        for (side, part) in self.sides.iter().zip(0..) {
            let cold = side.cold.iter().flat_map(ColdRows::batches);
            side.hot_rows().chain(cold).for_each(|rows| visit(part, rows));
        }
    }

    /// A side that is small beside the other stays in memory.
    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        let rows = self.sides[0].rows.len() + self.sides[1].rows.len();
        if rows == 0
            || self.keys.bytes() + self.sides.iter().map(Side::hot_bytes).sum::<usize>() < least
        {
            return Ok(false);
        }
        let mut outcome = Ok(true);
        let mut staying = Vec::new();
        for (side, part) in self.sides.iter_mut().zip(0..) {
            let moves = 8 * side.rows.len() >= rows && outcome.is_ok();
            if moves {
                outcome = side.move_to_disk(self.joining.null_safe.len(), memory).map(|()| true);
            }
            if part == 0 && outcome.is_err() {
                return outcome;
            }
            let emptied = Side { cold: side.cold.take(), ..Side::new(&side.types)? };
            let old = std::mem::replace(side, emptied);
            staying.extend((!moves || outcome.is_err()).then_some((part, old)));
        }
        self.keys = self.keys.emptied();
        self.firsts = Vec::new();
        for (part, side) in staying {
            side.hot_rows().try_for_each(|rows| self.load(part, &rows))?;
        }
        outcome
    }

    fn is_sparse(&self) -> bool {
        self.sides.iter().any(|side| side.rows.is_sparse())
    }

    fn load(&mut self, side: u8, saved: &ChangeBatch) -> Result<()> {
        let (matches, columns) = saved.columns().split_last().expect("the matches were saved last");
        let (rows, keys) = (saved.with_columns(columns.to_vec()), self.key_slots(saved));
        self.store(side.into(), &rows, &keys, matches.as_primitive::<Int64Type>().values());
        Ok(())
    }

    /// The rows must meet again, to count their matches.
    fn replay(&mut self, side: u8, rows: ChangeBatch) -> Result<()> {
        self.arrivals.add(side, rows);
        while self.has_more() {
            self.step(&mut Output::default())?;
        }
        Ok(())
    }

    fn measure(&self) -> StateSize {
        let side = |side: &Side| {
            let cold = side.cold.as_ref().map(ColdRows::size).unwrap_or_default();
            StateSize::in_memory(side.rows.len(), side.hot_bytes()) + cold
        };
        let keys = StateSize::in_memory(0, self.keys.bytes() + size_of_val(&self.firsts[..]));
        keys + side(&self.sides[0]) + side(&self.sides[1])
    }
}
