//! Sessions, and the window functions that look only at nearby rows or at a running total.
//!
//! The [stretch](super::stretches) of a partition around each change is evaluated before and after it,
//! and the difference is emitted. A row near a stretch's end may get a wrong result, but gets the same
//! both times unless it reaches a change. If one does, the partition is tried again with wider margins.
//!
//! State: the distinct rows, and each partition's totals. Work for one change: logarithmic, and once an
//! epoch the rows that it can affect: its session, its frames, or under a running call all later rows.

use std::collections::VecDeque;
use std::iter::repeat_n;

use arrow::array::{BooleanArray, UInt32Array};
use arrow::datatypes::DataType;
use viewmill_change::event_time::micros_of;
use viewmill_change::{ChangeBatch, Code, Error, FailingRow, Result, Slot, StateSize, shared};
use viewmill_plan::sorted_groups::{SortedGroups, slot_of};
use viewmill_plan::{Evaluated, LocalWindow, Stretch, Windowing};
use viewmill_spill::{Entries, Memory};

use super::partitions::Partitions;
use super::stretches::{Stretches, Touch};
use super::window::MAX_PARTITION_ROWS;
use super::{Cutoff, Operator, Output, Stateful, differs, unexpired};

/// It is enough for a `LAG` and a `LEAD`, and is multiplied whenever it is not.
const FIRST_MARGIN: usize = 3;
const MARGIN_GROWTH: usize = 4;

pub(crate) struct Sequence {
    partitions: Partitions,
    rows: SortedGroups,
    calls: LocalWindow,
    /// The types of the output.
    types: Vec<DataType>,
    session_gap: Option<i64>,
    arrived: Entries,
}

/// Some stretches as they are before their changes, or after them, with a row for each copy.
struct Version {
    /// Each row's entry.
    entries: Vec<u32>,
    stretches: Vec<Stretch>,
    /// The rows, and then their results.
    rows: ChangeBatch,
    evaluated: Evaluated,
}

fn copies(count: i64) -> usize {
    count.max(0) as usize
}

impl Sequence {
    pub fn new(windowing: &Windowing, input: &[DataType]) -> Result<Self> {
        let results = windowing.calls.iter().map(|call| call.result.clone());
        Ok(Self {
            partitions: Partitions::new(&input[..windowing.partition_keys])?,
            rows: SortedGroups::new(&windowing.sorted_fields(input))?,
            calls: LocalWindow::new(windowing, input)?
                .expect("the plan has found its calls to be local"),
            types: input.iter().cloned().chain(results).collect(),
            session_gap: windowing.session_gap(),
            arrived: Entries::default(),
        })
    }

    fn encode(&mut self, changes: &ChangeBatch) {
        let (slots, rows) = self.partitions.split(changes);
        self.calls.grow(self.partitions.keys.slot_count());
        self.rows.encode(&slots, &rows, &mut self.arrived);
    }

    /// The rows of `entries` with their keys, in the shared layout, and their partitions.
    fn decode(&self, entries: &Entries) -> Result<(Vec<Slot>, ChangeBatch)> {
        let (mut slots, mut pages) = (Vec::new(), Vec::new());
        for piece in entries.pieces(self.partitions.keys.widest()) {
            let (own, rows) = self.rows.decode(entries, piece);
            pages.push(shared::batch(&self.partitions.joined(&own, &rows))?);
            slots.extend(own);
        }
        Ok((slots, ChangeBatch::concat(&pages)?))
    }

    /// Stores sorted `changes`. A row that has been retracted more often than added is an error, and
    /// counts for nothing until it arrives.
    fn store(&mut self, changes: &Entries, out: &mut Output) -> Result<()> {
        let mut counted = Entries::default();
        let is_running = self.calls.is_running();
        self.partitions.update(&mut self.rows, changes, |entry, before, after| {
            if (before < 0) != (after < 0) {
                let error = Error::missing_row().with_row(FailingRow::default());
                out.errors.add(error, if after < 0 { 1 } else { -1 });
            }
            if is_running && before.max(0) != after.max(0) {
                counted.push(entry, after.max(0) - before.max(0));
            }
        });
        if !counted.is_empty() {
            let (slots, rows) = self.decode(&counted)?;
            self.calls.count(&slots, &rows)?;
        }
        self.partitions.forget_emptied();
        Ok(())
    }

    /// Evaluates the stretches with these `counts` for their entries, whose rows are `all`.
    fn version(
        &mut self,
        stretches: &Stretches,
        all: &ChangeBatch,
        counts: &[i64],
    ) -> Result<Version> {
        let mut entries = Vec::new();
        let mut ranges = Vec::new();
        for piece in &stretches.pieces {
            let start = entries.len();
            if piece.entries.clone().map(|at| copies(counts[at])).sum::<usize>()
                > MAX_PARTITION_ROWS
            {
                return Err(
                    Code::Limit.error(format!("a partition has over {MAX_PARTITION_ROWS} rows"))
                );
            }
            entries.extend(
                piece.entries.clone().flat_map(|at| repeat_n(at as u32, copies(counts[at]))),
            );
            ranges.push(Stretch { rows: start..entries.len(), slot: piece.slot });
        }
        let rows = all.take(&UInt32Array::from(entries.clone()))?;
        let rows = ChangeBatch::each_once(rows.columns().to_vec(), rows.len());
        let evaluated = self.calls.evaluate(&rows, &ranges)?;
        let rows = rows.with_columns([rows.columns(), &evaluated.results].concat());
        Ok(Version { entries, stretches: ranges, rows, evaluated })
    }

    /// Emits what the changes in `stretches` come to. It returns the partitions whose margins were too narrow.
    fn emit(&mut self, stretches: &Stretches, out: &mut Output) -> Result<Vec<Touch>> {
        let (slots, all) = self.decode(&stretches.entries)?;
        let (old_counts, new_counts) = (stretches.entries.counts(), &stretches.new_counts);
        let is_stored = old_counts.iter().map(|count| Some(*count > 0)).collect();
        let stored =
            ChangeBatch::new(all.columns().to_vec(), old_counts.to_vec()).filter(&is_stored);
        let slots = Vec::from_iter(
            slots.iter().zip(old_counts).filter(|(_, count)| **count > 0).map(|(slot, _)| *slot),
        );
        self.calls.count(&slots, &stored.negated())?;
        let old = self.version(stretches, &all, old_counts)?;
        let new = self.version(stretches, &all, new_counts)?;
        self.calls.count(&slots, &stored)?;

        let is_changed = [old.changed_rows(new_counts), new.changed_rows(old_counts)];
        let mut is_narrow = vec![false; stretches.touches.len()];
        for (version, is_changed) in [&old, &new].into_iter().zip(&is_changed) {
            for (piece, stretch) in stretches.pieces.iter().zip(&version.stretches) {
                is_narrow[piece.touch] |= version.misses_rows(stretch, piece.is_cut, is_changed);
            }
        }
        let is_different = different_rows([&old, &new], is_changed)?;
        for ((version, mut is_shown), sign) in
            [&old, &new].into_iter().zip(is_different).zip([-1, 1])
        {
            let mut is_settled = vec![true; version.entries.len()];
            for (piece, stretch) in stretches.pieces.iter().zip(&version.stretches) {
                if is_narrow[piece.touch] {
                    is_settled[stretch.rows.clone()].fill(false);
                    is_shown[stretch.rows.clone()].fill(false);
                }
            }
            for (row, error) in version.evaluated.faults.iter().filter(|(row, _)| is_settled[*row])
            {
                is_shown[*row] = false;
                let values = &version.rows.columns()[..all.columns().len()];
                out.errors.add(error.clone().with_row(FailingRow::new(values, *row)), sign);
            }
            let rows = version.rows.filter(&BooleanArray::from(is_shown));
            let changes = if sign < 0 { rows.negated() } else { rows };
            for batch in shared::plain_batches(&changes, &self.types) {
                if !out.is_stopped() {
                    out.emit(batch?);
                }
            }
        }
        let narrow = stretches.touches.iter().zip(is_narrow).filter(|(_, is_narrow)| *is_narrow);
        Ok(narrow
            .map(|(touch, _)| Touch { margin: touch.margin * MARGIN_GROWTH, ..touch.clone() })
            .collect())
    }

    /// For each partition, the time of the first row of its first session that has not ended before `horizon`.
    fn open_from(&self, gap: i64, horizon: i64) -> Vec<i64> {
        let mut starts = vec![i64::MAX; self.partitions.keys.slot_count()];
        // The partition, the first time and the last of the session that the rows so far end in.
        let mut session = None;
        self.rows.dump(0, |slots, rows| {
            for (slot, &time) in slots.into_iter().zip(&micros_of(&rows.columns()[0])) {
                let start = match session {
                    Some((own, start, last)) if own == slot && time.abs_diff(last) < gap as u64 => {
                        start
                    }
                    _ => time,
                };
                session = Some((slot, start, time));
                if time.saturating_add(gap) >= horizon {
                    starts[slot as usize] = starts[slot as usize].min(start);
                }
            }
        });
        starts
    }
}

impl Version {
    /// Which of its rows the version with the `other_counts` lacks.
    fn changed_rows(&self, other_counts: &[i64]) -> Vec<bool> {
        let of_entry = |rows: &[u32]| {
            let shared = copies(other_counts[rows[0] as usize]);
            (0..rows.len()).map(move |copy| copy >= shared)
        };
        self.entries.chunk_by(u32::eq).flat_map(of_entry).collect()
    }

    /// Whether a row of the `stretch` reaches both a changed row and an end at which that `is_cut`.
    fn misses_rows(&self, stretch: &Stretch, is_cut: [bool; 2], is_changed: &[bool]) -> bool {
        let mut changed = stretch.rows.clone().filter(|row| is_changed[*row]);
        let Some(first) = changed.next() else { return false };
        let last = changed.next_back().unwrap_or(first);
        self.evaluated.reaches[stretch.rows.clone()].iter().any(|reach| {
            let (start, end) = (reach.start as usize, reach.end as usize);
            is_cut[0] && start == stretch.rows.start && first < end
                || is_cut[1] && end == stretch.rows.end && start <= last
        })
    }
}

/// For each version, which rows the other lacks, has other results for, or has a fault for.
fn different_rows(
    versions: [&Version; 2],
    mut is_different: [Vec<bool>; 2],
) -> Result<[Vec<bool>; 2]> {
    let shared = is_different.each_ref().map(|is_changed| {
        UInt32Array::from_iter_values(
            (0..is_changed.len() as u32).filter(|row| !is_changed[*row as usize]),
        )
    });
    for (version, is_different) in versions.iter().zip(&mut is_different) {
        version.evaluated.faults.iter().for_each(|(row, _)| is_different[*row] = true);
    }
    let results = |side: usize| {
        arrow::compute::take_arrays(&versions[side].evaluated.results, &shared[side], None)
    };
    let mut changes = Vec::new();
    for (old, new) in results(0)?.iter().zip(&results(1)?) {
        changes.push(differs(old, new)?);
    }
    for (pair, (&old, &new)) in shared[0].values().iter().zip(shared[1].values()).enumerate() {
        let (old, new) = (old as usize, new as usize);
        let differs =
            is_different[0][old] || is_different[1][new] || changes.iter().any(|it| it.value(pair));
        (is_different[0][old], is_different[1][new]) = (differs, differs);
    }
    Ok(is_different)
}

impl Operator for Sequence {
    fn receive(&mut self, _: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        self.encode(&batch);
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        let changes = std::mem::take(&mut self.arrived).sorted();
        let mut waiting = VecDeque::<Touch>::new();
        for (at, (entry, _)) in changes.iter().enumerate() {
            match waiting.back_mut() {
                Some(touch) if slot_of(changes.get(at - 1)) == slot_of(entry) => {
                    touch.changes.end += 1
                }
                _ => waiting.push_back(Touch { changes: at..at + 1, margin: FIRST_MARGIN }),
            }
        }
        while !waiting.is_empty() && out.may_go_on() {
            let mut stretches = Stretches::default();
            while let Some(touch) = waiting.pop_front_if(|_| !stretches.entries.is_full()) {
                stretches.add(&self.rows, &changes, touch, self.calls.is_running());
            }
            waiting.extend(self.emit(&stretches, out)?);
        }
        self.store(&changes, out)
    }
}

impl Stateful for Sequence {
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        let beside = self.partitions.keys.widest();
        self.rows.dump(beside, |slots, rows| visit(0, self.partitions.joined(&slots, &rows)));
    }

    /// For sessions, the cutoff is for their ends.
    fn save_open(&mut self, cutoffs: &[Cutoff], visit: &mut dyn FnMut(u8, ChangeBatch)) {
        let Some((gap, cutoff)) = self.session_gap.zip(cutoffs.first()) else {
            return self.save(&mut |part, rows| visit(part, unexpired(rows, part, cutoffs)));
        };
        let starts = self.open_from(gap, cutoff.time);
        self.rows.dump(self.partitions.keys.widest(), |slots, rows| {
            let times = micros_of(&rows.columns()[0]);
            let is_open =
                slots.iter().zip(&times).map(|(slot, time)| Some(*time >= starts[*slot as usize]));
            visit(0, self.partitions.joined(&slots, &rows).filter(&is_open.collect()));
        });
    }

    fn load(&mut self, _: u8, saved: &ChangeBatch) -> Result<()> {
        self.encode(saved);
        let changes = std::mem::take(&mut self.arrived).sorted();
        self.store(&changes, &mut Output::default())
    }

    fn replay(&mut self, port: u8, rows: ChangeBatch) -> Result<()> {
        self.load(port, &rows)
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        Ok(self.rows.spill(memory, least)? | self.calls.spill(memory, least)?)
    }

    fn is_sparse(&self) -> bool {
        self.partitions.keys.is_sparse()
    }

    fn measure(&self) -> StateSize {
        self.rows.size() + self.partitions.size() + self.calls.size()
    }
}
