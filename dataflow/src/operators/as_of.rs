//! As-of joins. Both sides' rows come as one input, sorted so that a left row's match is the next right
//! row in its partition. Each side is stored apart, with only its own columns after the sort keys.
//!
//! State: each side's distinct rows, once. Work for one change: logarithmic, and for a right row also
//! the left rows that it is the match of.

use std::ops::ControlFlow::{Break, Continue};

use arrow::array::{ArrayRef, AsArray, BooleanArray, new_null_array};
use arrow::datatypes::DataType;
use viewmill_change::event_time::{micros_of, rows_from};
use viewmill_change::{ChangeBatch, Result, Slot, StateSize};
use viewmill_plan::sorted_groups::{SortedGroups, slot_of};
use viewmill_plan::{WindowCall, Windowing};
use viewmill_spill::{Entries, Memory};

use super::partitions::Partitions;
use super::{Cutoff, Operator, Output, Stateful};

const LEFT: usize = 0;
const RIGHT: usize = 1;

pub(crate) struct AsOf {
    partitions: Partitions,
    sides: [Side; 2],
    /// The types of the input after the keys.
    types: Vec<DataType>,
    /// The input column of each call's value.
    wanted: Vec<usize>,
    key_count: usize,
    /// The entry of a right row that is all NULL, which stands for no match.
    no_match: Vec<u8>,
}

struct Side {
    rows: SortedGroups,
    /// Which of the input's columns after the keys it has. The others are NULL in all its rows.
    columns: Vec<usize>,
    arrived: Entries,
}

/// Left rows that are to be emitted, each with its match at the same place.
#[derive(Default)]
struct Pairs([Entries; 2]);

impl AsOf {
    pub fn new(windowing: &Windowing, input: &[DataType]) -> Result<Self> {
        let key_count = windowing.partition_keys;
        let value = |call: &WindowCall| call.args[0].as_column().expect("it was bound to a column");
        let wanted = Vec::from_iter(windowing.calls.iter().map(value));
        let fields = windowing.sorted_fields(input);
        let side = |side: usize| -> Result<Side> {
            let is_own = |at: &usize| {
                *at < windowing.order.len() || wanted.contains(&(key_count + at)) == (side == RIGHT)
            };
            let columns = Vec::from_iter((0..fields.len()).filter(is_own));
            let rows =
                SortedGroups::new(&Vec::from_iter(columns.iter().map(|&at| fields[at].clone())))?;
            Ok(Side { rows, columns, arrived: Entries::default() })
        };
        let sides = [side(LEFT)?, side(RIGHT)?];
        let nulls = sides[RIGHT].columns.iter().map(|&at| new_null_array(&fields[at].0, 1));
        let mut no_match = Entries::default();
        sides[RIGHT].rows.encode(&[0], &ChangeBatch::new(nulls.collect(), vec![1]), &mut no_match);
        Ok(Self {
            partitions: Partitions::new(&input[..key_count])?,
            sides,
            types: input[key_count..].to_vec(),
            wanted,
            key_count,
            no_match: no_match.get(0).into(),
        })
    }

    fn encode(&mut self, changes: &ChangeBatch) {
        let is_right = changes.columns()[self.key_count + 1].as_boolean().values();
        for (side, is_own) in self.sides.iter_mut().zip([!is_right, is_right.clone()]) {
            let (slots, rows) = self.partitions.split(&changes.filter(&is_own.into()));
            side.rows.encode(&slots, &rows.project(&side.columns), &mut side.arrived);
        }
    }

    /// The stored `rows` of a side with all the input's columns after the keys.
    fn widened(&self, side: usize, rows: &ChangeBatch) -> ChangeBatch {
        let column =
            |(at, data_type): (usize, &DataType)| match self.sides[side].columns.binary_search(&at)
            {
                Ok(own) => rows.columns()[own].clone(),
                Err(_) => new_null_array(data_type, rows.len()),
            };
        rows.with_columns(self.types.iter().enumerate().map(column).collect())
    }

    /// Adds to `matches` the match of each of the sorted `left` entries.
    fn find_matches(&self, left: &Entries, matches: &mut Entries) {
        let mut found: Option<Vec<u8>> = None;
        for (at, (entry, _)) in left.iter().enumerate() {
            let is_same_partition = at > 0 && slot_of(left.get(at - 1)) == slot_of(entry);
            // The match of the entry before is also this one's, unless it lies between them.
            if !is_same_partition || found.as_deref().is_some_and(|found| found < entry) {
                found = None;
                self.sides[RIGHT].rows.from(entry, |right, count| {
                    found = (count > 0).then(|| right.into());
                    if found.is_some() { Break(()) } else { Continue(()) }
                });
            }
            matches.push(found.as_deref().unwrap_or(&self.no_match), 1);
        }
    }

    /// The stored left entries that have one of the sorted `right` changes before any other right row.
    fn affected(&self, right: &Entries) -> Entries {
        let (mut affected, mut between) = (Entries::default(), Entries::default());
        for (at, (entry, _)) in right.iter().enumerate() {
            let mut start = at.checked_sub(1).map_or(Vec::new(), |last| right.get(last).into());
            self.sides[RIGHT].rows.before(entry, |earlier, count| {
                if count > 0 && *earlier > *start {
                    start = earlier.into();
                }
                if *earlier <= *start { Break(()) } else { Continue(()) }
            });
            between.clear();
            self.sides[LEFT].rows.before(entry, |left, count| {
                if *left < *start {
                    return Break(());
                }
                between.push(left, count);
                Continue(())
            });
            between.iter().rev().for_each(|(left, count)| affected.push(left, count));
        }
        affected
    }

    fn add_pair(&self, pairs: &mut Pairs, left: &[u8], right: &[u8], diff: i64, out: &mut Output) {
        pairs.0[LEFT].push(left, diff);
        pairs.0[RIGHT].push(right, diff);
        if pairs.0.iter().any(Entries::is_full) {
            self.emit(pairs, out);
        }
    }

    fn emit(&self, pairs: &mut Pairs, out: &mut Output) {
        let Pairs([left, right]) = std::mem::take(pairs);
        for piece in left.pieces(self.partitions.keys.widest()) {
            let (slots, rows) = self.sides[LEFT].rows.decode(&left, piece.clone());
            let rows = self.partitions.joined(&slots, &self.widened(LEFT, &rows));
            let (_, matches) = self.sides[RIGHT].rows.decode(&right, piece);
            let matches = self.widened(RIGHT, &matches);
            let is_unmatched =
                arrow::compute::is_null(&matches.columns()[1]).expect("any column has flags");
            let value = |&column: &usize| -> ArrayRef {
                match column.checked_sub(self.key_count) {
                    Some(at) => matches.columns()[at].clone(),
                    None => arrow::compute::nullif(&rows.columns()[column], &is_unmatched)
                        .expect("a flag for each row"),
                }
            };
            let values = Vec::from_iter(self.wanted.iter().map(value));
            out.emit(rows.with_columns([rows.columns(), &values].concat()));
        }
    }

    fn take_arrived(&mut self, side: usize) -> Entries {
        std::mem::take(&mut self.sides[side].arrived).sorted()
    }

    fn store(&mut self, side: usize, changes: &Entries) {
        self.partitions.update(&mut self.sides[side].rows, changes, |_, _, _| {});
    }

    /// Gives `visit` the rows of a side as the input had them, with their partitions.
    fn dump(&self, side: usize, mut visit: impl FnMut(&[Slot], ChangeBatch)) {
        self.sides[side].rows.dump(self.partitions.keys.widest(), |slots, rows| {
            visit(&slots, self.partitions.joined(&slots, &self.widened(side, &rows)));
        });
    }
}

impl Operator for AsOf {
    fn receive(&mut self, _: u8, batch: ChangeBatch, _: &mut Output) -> Result<()> {
        self.encode(&batch);
        Ok(())
    }

    /// The right side's changes meet the old left rows, and then the left side's meet the new right rows.
    fn finish(&mut self, out: &mut Output) -> Result<()> {
        let mut pairs = Pairs::default();
        let right = self.take_arrived(RIGHT);
        let affected = self.affected(&right);
        let (mut old, mut new) = (Entries::default(), Entries::default());
        self.find_matches(&affected, &mut old);
        self.store(RIGHT, &right);
        self.find_matches(&affected, &mut new);
        for (at, (left, count)) in affected.iter().enumerate() {
            if old.get(at) != new.get(at) && !out.is_stopped() {
                self.add_pair(&mut pairs, left, old.get(at), -count, out);
                self.add_pair(&mut pairs, left, new.get(at), count, out);
            }
        }

        let left = self.take_arrived(LEFT);
        let mut matches = Entries::default();
        self.find_matches(&left, &mut matches);
        for (at, (entry, diff)) in left.iter().enumerate() {
            self.add_pair(&mut pairs, entry, matches.get(at), diff, out);
        }
        self.emit(&mut pairs, out);
        self.store(LEFT, &left);
        self.partitions.forget_emptied();
        Ok(())
    }
}

impl Stateful for AsOf {
    fn save(&mut self, visit: &mut dyn FnMut(u8, ChangeBatch)) {
        [LEFT, RIGHT].into_iter().for_each(|side| self.dump(side, |_, rows| visit(0, rows)));
    }

    /// Only a join that looks back expires. Of the right rows before the cutoff, each partition's
    /// latest stays, as it may be the match of a left row to come.
    fn save_open(&mut self, cutoffs: &[Cutoff], visit: &mut dyn FnMut(u8, ChangeBatch)) {
        let Some(&Cutoff { column, time, .. }) = cutoffs.first() else { return self.save(visit) };
        self.dump(LEFT, |_, rows| visit(0, rows_from(&rows, column, time)));
        let mut has_latest = None;
        self.dump(RIGHT, |slots, rows| {
            let times = micros_of(&rows.columns()[column]);
            let mut is_kept = Vec::new();
            for (&slot, &own) in slots.iter().zip(&times) {
                is_kept.push(own >= time || has_latest.replace(slot) != Some(slot));
            }
            visit(0, rows.filter(&BooleanArray::from(is_kept)));
        });
    }

    fn load(&mut self, _: u8, saved: &ChangeBatch) -> Result<()> {
        self.encode(saved);
        for side in [LEFT, RIGHT] {
            let changes = self.take_arrived(side);
            self.store(side, &changes);
        }
        self.partitions.forget_emptied();
        Ok(())
    }

    fn replay(&mut self, port: u8, rows: ChangeBatch) -> Result<()> {
        self.load(port, &rows)
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        let [left, right] = &mut self.sides;
        Ok(left.rows.spill(memory, least)? | right.rows.spill(memory, least)?)
    }

    fn is_sparse(&self) -> bool {
        self.partitions.keys.is_sparse()
    }

    fn measure(&self) -> StateSize {
        self.sides.iter().map(|side| side.rows.size()).sum::<StateSize>() + self.partitions.size()
    }
}
