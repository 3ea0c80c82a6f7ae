//! Each group's rows in order, such that its first N are always at hand, whatever is retracted.
//!
//! A group has a short sorted head and a packed tail, and all of the head sorts before all of the
//! tail. A change below the head is one comparison and an append. When retractions shorten the
//! head, it is refilled from the fronts of the tail's sorted runs.
//!
//! State: the distinct rows, or only N for each group if the input can only grow.
//! Work for one change: amortised logarithmic in the group's size at worst. Reading a group costs N.

mod entry;
mod heads;
mod leaders;
mod tail;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use viewmill_change::{ChangeBatch, Code, Result, Slot, types};

use crate::StateSize;
use entry::{Entry, Long};
use heads::Heads;
pub use leaders::Leaders;

/// Where to stop reading a group.
#[derive(Clone, Copy, Debug)]
pub struct Cut {
    /// Stop once this many rows are covered.
    pub limit: usize,
    /// Count equal rows as one.
    pub distinct: bool,
}

impl Cut {
    /// How many rows an entry with this count stands for.
    pub fn weight(&self, count: i64) -> usize {
        if self.distinct { 1 } else { count.max(1) as usize }
    }
}

/// Rows by group, sorted by all their columns.
pub struct Ranking {
    converter: RowConverter,
    groups: Box<dyn Groups>,
    /// How many entries of a group can ever be read.
    kept: usize,
}

/// [`Heads`], whatever the type of its entries.
trait Groups: Send + Sync {
    fn grow(&mut self, slot_count: usize);
    fn update(&mut self, slots: &[Slot], rows: &Rows, diffs: &[i64]);
    fn first(&mut self, slots: &[Slot], cut: Cut, found: &mut Found);
    fn size(&self) -> StateSize;
}

/// Entries as they are read, before they are decoded together.
#[derive(Default)]
struct Found {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    counts: Vec<i64>,
    group_lengths: Vec<usize>,
}

fn is_fixed_width(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().all(|field| is_fixed_width(field.data_type())),
        other => other.is_primitive() || *other == DataType::Boolean,
    }
}

impl Ranking {
    /// For reading about `limit` rows of a group. With `append_only`, no more can be read.
    pub fn new(
        fields: Vec<(DataType, SortOptions)>,
        limit: usize,
        append_only: bool,
    ) -> Result<Self> {
        let sort_field =
            |(t, options): &(DataType, _)| SortField::new_with_options(t.clone(), *options);
        let converter =
            RowConverter::new(fields.iter().map(sort_field).collect()).map_err(|_| {
                let names: Vec<String> = fields.iter().map(|(t, _)| types::name(t)).collect();
                Code::Unsupported
                    .error(format!("rows of type ({}) cannot be sorted", names.join(", ")))
            })?;
        let width = match fields.iter().all(|(data_type, _)| is_fixed_width(data_type)) {
            true => {
                let nulls: Vec<ArrayRef> =
                    fields.iter().map(|(t, _)| new_null_array(t, 1)).collect();
                converter.convert_columns(&nulls)?.row_len(0)
            }
            false => usize::MAX,
        };
        let kept = if append_only { limit } else { usize::MAX };
        let groups: Box<dyn Groups> = match width.div_ceil(8) {
            0..=2 => Box::new(Heads::<[u64; 2]>::new(width, limit, kept)),
            3 => Box::new(Heads::<[u64; 3]>::new(width, limit, kept)),
            4..=5 => Box::new(Heads::<[u64; 5]>::new(width, limit, kept)),
            _ => Box::new(Heads::<Long>::new(width, limit, kept)),
        };
        Ok(Self { converter, groups, kept })
    }

    /// Makes room for slots below `slot_count`.
    pub fn grow(&mut self, slot_count: usize) {
        self.groups.grow(slot_count);
    }

    /// Applies each change to the group in its place in `slots`.
    pub fn update(&mut self, slots: &[Slot], changes: &ChangeBatch) {
        let rows = self.converter.convert_columns(changes.columns());
        self.groups.update(slots, &rows.expect("the columns have their types"), changes.diffs());
    }

    /// The first entries of each group. A count is negative where a missing row was retracted.
    pub fn first(&mut self, slots: &[Slot], cut: Cut) -> Leaders {
        let mut found = Found { ends: vec![0], ..Found::default() };
        self.groups.first(slots, cut, &mut found);
        let parser = self.converter.parser();
        let rows = found.ends.windows(2).map(|ends| parser.parse(&found.bytes[ends[0]..ends[1]]));
        let columns = viewmill_change::decode_rows(&self.converter, rows);
        Leaders::from_lengths(found.group_lengths, ChangeBatch::new(columns, found.counts))
    }

    pub fn is_empty(&mut self, slot: Slot) -> bool {
        let mut found = Found::default();
        self.groups.first(&[slot], Cut { limit: self.kept.min(1), distinct: true }, &mut found);
        found.counts.is_empty()
    }

    /// Each group's entries, as one list.
    pub fn save(&mut self, slots: &[Slot]) -> ArrayRef {
        self.first(slots, Cut { limit: self.kept, distinct: true }).into_lists()
    }

    /// Adds what [`Self::save`] gave.
    pub fn merge(&mut self, slots: &[Slot], saved: &ArrayRef) {
        let (slots, entries) = Leaders::from_lists(slots, saved);
        self.update(&slots, &entries);
    }

    pub fn size(&self) -> StateSize {
        self.groups.size()
    }
}

impl<E: Entry> Groups for Heads<E> {
    fn grow(&mut self, slot_count: usize) {
        self.grow(slot_count);
    }

    fn update(&mut self, slots: &[Slot], rows: &Rows, diffs: &[i64]) {
        self.warm(slots);
        for ((&slot, row), &diff) in slots.iter().zip(rows).zip(diffs) {
            self.change(slot, E::pack(row.data()), diff);
        }
    }

    fn first(&mut self, slots: &[Slot], cut: Cut, found: &mut Found) {
        self.warm(slots);
        let width = self.width();
        for &slot in slots {
            let before = found.counts.len();
            self.read(slot, cut, |entry, count| {
                entry.unpack(width, &mut found.bytes);
                found.ends.push(found.bytes.len());
                found.counts.push(count);
            });
            found.group_lengths.push(found.counts.len() - before);
        }
    }

    fn size(&self) -> StateSize {
        self.size()
    }
}
