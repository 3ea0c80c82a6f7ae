//! `GROUP BY`. A group's old row is worked out when an epoch first touches it, and its new row when
//! the epoch ends; only if they differ are they emitted. So no output is stored.
//!
//! State: groups, and what their aggregates keep. Work for one change: a hash look-up and each
//! aggregate's own.

use std::collections::VecDeque;

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use viewmill_change::{ChangeBatch, Error, ErrorCounts, FailingRow, Result, Slot, StateSize, text};
use viewmill_plan::{Faults, GroupPart, Grouping, Plan};
use viewmill_spill::Memory;

use super::groups::Groups;
use super::{Operator, Output, Stateful, Visit, differs};
use crate::command::Form;

pub(crate) struct Aggregate {
    groups: Groups,
    key_names: Vec<String>,
    /// The groups that this epoch has touched, and their results before it.
    touched: VecDeque<(Vec<Slot>, Results)>,
    touched_count: usize,
}

struct Results {
    columns: Vec<ArrayRef>,
    /// Which groups have a row: not the empty ones, nor those with an error.
    present: BooleanBuffer,
    /// The groups of which nothing is left.
    blank: Vec<Slot>,
}

impl Results {
    /// Those of `len` groups, from the one at `start`. It does not say which are blank.
    fn slice(&self, start: usize, len: usize) -> Self {
        Self {
            columns: self.columns.iter().map(|column| column.slice(start, len)).collect(),
            present: self.present.slice(start, len),
            blank: Vec::new(),
        }
    }
}

impl Aggregate {
    /// The port for rows.
    pub const CHANGES: u8 = 0;
    /// The port for groups that were combined before the exchange.
    pub const COMBINED: u8 = 1;
    /// The port that calls the only group of an aggregate with no keys into being.
    pub const SEED: u8 = 2;

    pub fn new(grouping: &Grouping, input: &Plan) -> Result<Self> {
        Ok(Self {
            groups: Groups::new(grouping, input)?,
            key_names: grouping.keys.clone(),
            touched: VecDeque::new(),
            touched_count: 0,
        })
    }

    /// Whether each group's state stays small, so that combining before the exchange can pay.
    pub fn is_small(&self) -> bool {
        self.groups.is_small()
    }

    /// Adds a batch that came to `port` to the groups in `slots`.
    fn take(&mut self, port: u8, slots: &[Slot], batch: &ChangeBatch) -> Result<()> {
        match port {
            Self::CHANGES => self.groups.update(slots, batch),
            Self::COMBINED => self.groups.merge(slots, batch)?,
            _ => {}
        }
        Ok(())
    }

    /// Those of `slots` that the epoch had not touched, each once.
    fn touch(&mut self, slots: &[Slot]) -> Vec<Slot> {
        if self.touched_count == self.groups.keys.len() {
            return Vec::new();
        }
        // Written without a branch, as whether a group is new to the epoch is hard to predict.
        self.groups.warm(slots);
        let (groups, mut first_touched, mut count) =
            (&mut self.groups.groups[..], vec![0; slots.len()], 0);
        for &slot in slots {
            first_touched[count] = slot;
            count += usize::from(!std::mem::replace(&mut groups[slot as usize].touched, true));
        }
        first_touched.truncate(count);
        self.touched_count += count;
        first_touched
    }

    /// The results of the known groups among `slots`. Their errors are added `diff` times.
    fn results(&mut self, slots: &[Slot], errors: &mut ErrorCounts, diff: i64) -> Results {
        let (mut faults, mut blank) = (Faults::new(), Vec::new());
        let groups = &self.groups.groups;
        let group = |position: usize| groups[slots[position] as usize];
        let filled =
            BooleanBuffer::collect_bool(slots.len(), |at| group(at).known & (group(at).rows > 0));
        let empty =
            BooleanBuffer::collect_bool(slots.len(), |at| group(at).known & (group(at).rows <= 0));
        let mut present = BooleanBufferBuilder::new(slots.len());
        present.append_buffer(&filled);
        for position in empty.set_indices() {
            match self.groups.is_blank(slots[position]) {
                false => faults.push((position, Error::missing_row())),
                true if self.key_names.is_empty() => present.set_bit(position, true),
                true => blank.push(slots[position]),
            }
        }
        let columns = self.groups.results(slots, &mut faults);
        faults.sort_by_key(|(position, _)| *position);
        faults.dedup_by_key(|(position, _)| *position);
        for (position, mut error) in faults {
            present.set_bit(position, false);
            let key = self.groups.keys.keys(&slots[position..=position]);
            if !self.key_names.is_empty() {
                error =
                    error.at(format_args!("group {}", text::describe(&self.key_names, &key, 0)));
            }
            errors.add(error.with_row(FailingRow::new(&key, 0)), diff);
        }
        Results { columns, present: present.finish(), blank }
    }

    fn rows_of(keys: &[ArrayRef], results: Results, keep: BooleanBuffer, diff: i64) -> ChangeBatch {
        let rows = ChangeBatch::new([keys, &results.columns].concat(), vec![diff; keep.len()]);
        rows.filter(&BooleanArray::new(keep, None))
    }

    /// Ends the epoch for some touched groups, and emits how they differ from their `old` results.
    fn emit_changes(&mut self, slots: &[Slot], old: Results, out: &mut Output) -> Result<()> {
        self.groups.warm(slots);
        for &slot in slots {
            let group = &mut self.groups.groups[slot as usize];
            (group.known, group.touched) = (true, false);
        }
        let mut new = self.results(slots, &mut out.errors, 1);
        let mut changed = &old.present ^ &new.present;
        for (old, new) in old.columns.iter().zip(&new.columns) {
            if changed.count_set_bits() < slots.len() {
                changed = &changed | &differs(old, new)?;
            }
        }
        let keys = self.groups.keys.keys(slots);
        for slot in std::mem::take(&mut new.blank) {
            self.groups.keys.remove(slot);
            self.groups.groups[slot as usize].known = false;
        }
        for (results, diff) in [(old, -1), (new, 1)] {
            let keep = &results.present & &changed;
            out.emit(Self::rows_of(&keys, results, keep, diff));
        }
        Ok(())
    }

    /// The present rows of the groups in `slots`.
    fn present_rows(&mut self, slots: &[Slot], visit: Visit) {
        for slots in self.groups.cut_results(slots) {
            let results = self.results(slots, &mut ErrorCounts::default(), 0);
            let keep = results.present.clone();
            visit(Self::rows_of(&self.groups.keys.keys(slots), results, keep, 1));
        }
    }
}

impl Operator for Aggregate {
    fn receive(&mut self, port: u8, batch: ChangeBatch, out: &mut Output) -> Result<()> {
        let slots = self.groups.slots(&batch);
        let first_touched = self.touch(&slots);
        for slots in self.groups.cut_results(&first_touched) {
            let old = self.results(slots, &mut out.errors, -1);
            self.touched.push_back((slots.to_vec(), old));
        }
        self.take(port, &slots, &batch)
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.touched_count = 0;
        while let Some((slots, old)) = self.touched.pop_front() {
            // The groups may have grown, so that their new results need more batches than the old.
            let mut done = 0;
            for piece in self.groups.cut_results(&slots) {
                if out.is_stopped() {
                    let rest = old.slice(done, slots.len() - done);
                    self.touched.push_front((slots[done..].to_vec(), rest));
                    return Ok(());
                }
                self.emit_changes(piece, old.slice(done, piece.len()), out)?;
                done += piece.len();
            }
        }
        Ok(())
    }
}

impl Stateful for Aggregate {
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        self.groups.save(&mut |groups| visit(0, groups));
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        self.groups.spill(memory, least)
    }

    fn is_sparse(&self) -> bool {
        self.groups.is_sparse()
    }

    fn load(&mut self, _: u8, saved: &ChangeBatch) -> Result<()> {
        let slots = self.groups.slots(saved);
        slots.iter().for_each(|&slot| self.groups.groups[slot as usize].known = true);
        self.groups.merge(&slots, saved)
    }

    fn replay(&mut self, port: u8, rows: ChangeBatch) -> Result<()> {
        let slots = self.groups.slots(&rows);
        slots.iter().for_each(|&slot| self.groups.groups[slot as usize].known = true);
        self.take(port, &slots, &rows)?;
        let mut emptied = slots;
        emptied.retain(|&slot| self.groups.groups[slot as usize].rows == 0);
        for slot in super::each_once(emptied) {
            if !self.key_names.is_empty() && self.groups.is_blank(slot) {
                self.groups.keys.remove(slot);
                self.groups.groups[slot as usize].known = false;
            }
        }
        Ok(())
    }

    fn form_of(&self, port: u8) -> Option<Form> {
        Some(if port == Self::COMBINED { Form::Groups } else { Form::Changes })
    }

    /// Groups of a fixed size are quick to save.
    fn allowed_input(&self, size: StateSize) -> usize {
        if self.is_small() { size.rows / 2 } else { 4 * size.rows }
    }

    fn measure(&self) -> StateSize {
        self.groups.size()
    }

    fn groups(
        &mut self,
        keys: Option<&ChangeBatch>,
        parts: &[GroupPart],
        visit: Visit,
    ) -> Result<()> {
        self.groups.prepare(parts)?;
        let slots = super::wanted_slots(&self.groups.keys, keys);
        for slots in self.groups.cut(&slots, parts) {
            visit(self.groups.parts(slots, parts));
        }
        Ok(())
    }

    fn rows(&mut self, keys: Option<&ChangeBatch>, visit: Visit) -> Result<()> {
        let slots = super::wanted_slots(&self.groups.keys, keys);
        self.present_rows(&slots, visit);
        Ok(())
    }

    fn rows_before(&mut self, emitted: &[ChangeBatch]) -> Result<Vec<ChangeBatch>> {
        let mut untouched = self.groups.keys.slots();
        untouched.retain(|&slot| !self.groups.groups[slot as usize].touched);
        let mut rows = Vec::new();
        self.present_rows(&untouched, &mut |batch| rows.push(batch));
        // Nothing has been emitted yet for the groups that are still touched.
        for (slots, old) in std::mem::take(&mut self.touched) {
            let keep = old.present.clone();
            rows.push(Self::rows_of(&self.groups.keys.keys(&slots), old, keep, 1));
        }
        super::difference(rows, emitted)
    }
}
