//! `GROUP BY`. A group's old row is worked out when an epoch first touches it, and its new row when
//! the epoch ends; only if they differ are they emitted. So no output is stored.
//!
//! State: groups, and what their aggregates keep. Work for one change: a hash look-up and each
//! aggregate's own.

use arrow::array::{ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp;
use viewmill_change::{BATCH_ROWS, ChangeBatch, Error, ErrorCounts, Result, Slot, text};
use viewmill_plan::{Faults, GroupPart, Grouping, Plan, StateSize};

use super::groups::Groups;
use super::{Operator, Output, Stateful};

pub(crate) struct Aggregate {
    groups: Groups,
    key_names: Vec<String>,
    /// The groups that this epoch has touched, and their results before it.
    touched: Vec<(Vec<Slot>, Results)>,
    touched_count: usize,
}

struct Results {
    columns: Vec<ArrayRef>,
    /// Which groups have a row: not the empty ones, nor those with an error.
    present: BooleanBuffer,
    /// The groups of which nothing is left.
    blank: Vec<Slot>,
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
            touched: Vec::new(),
            touched_count: 0,
        })
    }

    /// Whether each group's state stays small, so that combining before the exchange can pay.
    pub fn is_small(&self) -> bool {
        self.groups.is_small()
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
            if !self.key_names.is_empty() {
                let key = self.groups.keys.keys(&slots[position..=position]);
                error =
                    error.at(format_args!("group {}", text::describe(&self.key_names, &key, 0)));
            }
            errors.add(error, diff);
        }
        Results { columns, present: present.finish(), blank }
    }

    fn rows_of(keys: &[ArrayRef], results: Results, keep: BooleanBuffer, diff: i64) -> ChangeBatch {
        let rows = ChangeBatch::new([keys, &results.columns].concat(), vec![diff; keep.len()]);
        rows.filter(&BooleanArray::new(keep, None))
    }
}

fn differs(old: &ArrayRef, new: &ArrayRef) -> Result<BooleanBuffer> {
    if !old.data_type().is_nested() {
        return Ok(cmp::distinct(old, new)?.values().clone());
    }
    let compare = make_comparator(old, new, Default::default())?;
    // Most arrays that change, change in length.
    let lengths = old.as_list_opt::<i32>().zip(new.as_list_opt::<i32>());
    Ok(BooleanBuffer::collect_bool(old.len(), |row| {
        lengths.is_some_and(|(old, new)| old.value_length(row) != new.value_length(row))
            || compare(row, row).is_ne()
    }))
}

impl Operator for Aggregate {
    fn receive(&mut self, port: u8, batch: ChangeBatch, out: &mut Output) -> Result<()> {
        let slots = self.groups.slots(&batch);
        let first_touched = self.touch(&slots);
        if !first_touched.is_empty() {
            let old = self.results(&first_touched, &mut out.errors, -1);
            self.touched.push((first_touched, old));
        }
        match port {
            Self::CHANGES => self.groups.update(&slots, &batch),
            Self::COMBINED => self.groups.merge(&slots, &batch)?,
            _ => {}
        }
        Ok(())
    }

    fn finish(&mut self, out: &mut Output) -> Result<()> {
        self.touched_count = 0;
        for (slots, old) in std::mem::take(&mut self.touched) {
            self.groups.warm(&slots);
            for &slot in &slots {
                let group = &mut self.groups.groups[slot as usize];
                (group.known, group.touched) = (true, false);
            }
            let mut new = self.results(&slots, &mut out.errors, 1);
            let mut changed = &old.present ^ &new.present;
            for (old, new) in old.columns.iter().zip(&new.columns) {
                if changed.count_set_bits() < slots.len() {
                    changed = &changed | &differs(old, new)?;
                }
            }
            let keys = self.groups.keys.keys(&slots);
            for slot in std::mem::take(&mut new.blank) {
                self.groups.keys.remove(slot);
                self.groups.groups[slot as usize].known = false;
            }
            for (results, diff) in [(old, -1), (new, 1)] {
                let keep = &results.present & &changed;
                out.emit(Self::rows_of(&keys, results, keep, diff));
            }
        }
        Ok(())
    }
}

impl Stateful for Aggregate {
    fn save(&mut self) -> Vec<(u8, ChangeBatch)> {
        self.groups.save().into_iter().map(|groups| (0, groups)).collect()
    }

    fn load(&mut self, _: u8, saved: &ChangeBatch) -> Result<()> {
        let slots = self.groups.slots(saved);
        slots.iter().for_each(|&slot| self.groups.groups[slot as usize].known = true);
        self.groups.merge(&slots, saved)
    }

    fn measure(&self) -> StateSize {
        self.groups.size()
    }

    fn groups(&mut self, keys: Option<&ChangeBatch>, parts: &[GroupPart]) -> Vec<ChangeBatch> {
        let slots = super::wanted_slots(&self.groups.keys, keys);
        slots.chunks(BATCH_ROWS).map(|slots| self.groups.parts(slots, parts)).collect()
    }

    fn rows(&mut self, keys: Option<&ChangeBatch>) -> Result<Vec<ChangeBatch>> {
        let slots = super::wanted_slots(&self.groups.keys, keys);
        let rows = |slots: &[Slot]| {
            let results = self.results(slots, &mut ErrorCounts::default(), 0);
            let keep = results.present.clone();
            Self::rows_of(&self.groups.keys.keys(slots), results, keep, 1)
        };
        Ok(slots.chunks(BATCH_ROWS).map(rows).collect())
    }
}
