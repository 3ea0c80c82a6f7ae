//! Each group's rows in order, such that its first N are always at hand, whatever is retracted.
//!
//! A group has a short sorted head and a packed tail, and all of the head sorts before all of the
//! tail. A change below the head is one comparison and an append. When retractions shorten the
//! head, it is refilled from the fronts of the tail's sorted runs.
//!
//! Rows of narrow values are kept as [`words`] until one comes that has no such form. All then
//! become `arrow-row` bytes, as other rows are from the start.
//!
//! A reader first asks how many bytes some groups would give, and reads only as many as go in one
//! batch. A group that is larger than a batch is read by itself: in pages, or whole in the shared
//! layout.
//!
//! State: the distinct rows, or only N for each group if the input can only grow. The tails
//! can go to disk.
//! Work for one change: amortised logarithmic in the group's size at worst. Reading a group costs N.

mod cold;
mod entry;
mod heads;
mod leaders;
mod packed;
mod tail;
mod unsorted;
mod words;

use arrow::array::{ArrayRef, new_null_array};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use viewmill_change::{
    BATCH_BYTES, BATCH_ROWS, ChangeBatch, Code, Result, Slot, StateSize, rows_that_fit, shared,
    types,
};
use viewmill_spill::{Memory, Relief};

pub use leaders::Leaders;
use packed::{Found, Groups, Packed, Width};
use words::Filling;

/// Encoding a row of this many bytes costs more than ranking its first column twice.
const WIDE_ROW_BYTES: usize = 128;
const TYPED: &str = "the columns have their types";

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

/// The entries of one group whose first column is within some `values`.
pub struct Span {
    pub slot: Slot,
    pub values: std::ops::RangeInclusive<i64>,
    /// How many of them have been read, or None if all have.
    pub read: Option<usize>,
}

/// What an aggregate is about to read of some groups, which decides how far into each it goes.
#[derive(Clone, Copy)]
pub enum Reading {
    Result,
    /// The result of the opposite order.
    FarEnd,
    /// The state, with enough for a result of this many values.
    State(usize),
}

/// Rows by group, sorted by all their columns.
pub struct Ranking {
    fields: Vec<(DataType, SortOptions)>,
    converter: RowConverter,
    /// For the first column alone, if that can rule a row out.
    first_converter: Option<RowConverter>,
    width: Width,
    groups: Box<dyn Groups>,
    slot_count: usize,
    limit: usize,
    /// How many entries of a group can ever be read.
    kept: usize,
    /// The length of the longest row that it has ever held as bytes.
    longest: usize,
    /// It is known once the ranking has been asked to spill.
    memory: Option<Memory>,
}

/// What turns rows into bytes that sort by `fields`.
pub fn converter(fields: &[(DataType, SortOptions)]) -> Result<RowConverter> {
    let sort_field =
        |(t, options): &(DataType, _)| SortField::new_with_options(t.clone(), *options);
    RowConverter::new(fields.iter().map(sort_field).collect()).map_err(|_| {
        let names: Vec<String> = fields.iter().map(|(t, _)| types::name(t)).collect();
        Code::Unsupported.error(format!("rows of type ({}) cannot be sorted", names.join(", ")))
    })
}

fn is_fixed_width(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().all(|field| is_fixed_width(field.data_type())),
        other => other.is_primitive() || *other == DataType::Boolean,
    }
}

fn byte_width(fields: &[(DataType, SortOptions)], converter: &RowConverter) -> Width {
    let nulls = Vec::from_iter(fields.iter().map(|(t, _)| new_null_array(t, 1)));
    let is_fixed = fields.iter().all(|(data_type, _)| is_fixed_width(data_type));
    let row = converter.convert_columns(&nulls).ok().filter(|_| is_fixed);
    Width::Bytes(row.map_or(usize::MAX, |row| row.row_len(0)))
}

impl Ranking {
    /// For reading about `limit` rows of a group. With `append_only`, no more can be read.
    pub fn new(
        fields: Vec<(DataType, SortOptions)>,
        limit: usize,
        append_only: bool,
    ) -> Result<Self> {
        let can_rule_out = append_only && limit <= heads::MAX_HEAD_ENTRIES && fields.len() > 1;
        let first_converter = can_rule_out.then(|| converter(&fields[..1])).transpose()?;
        let converter = converter(&fields)?;
        let mut filling = Filling::default();
        let width = match fields.iter().try_for_each(|(data_type, _)| filling.add(data_type)) {
            Some(()) if filling.words <= packed::MAX_WORDS => Width::Words(filling.words),
            _ => byte_width(&fields, &converter),
        };
        let kept = if append_only { limit } else { usize::MAX };
        let groups = packed::groups(width, limit, kept);
        Ok(Self {
            fields,
            converter,
            first_converter,
            width,
            groups,
            slot_count: 0,
            limit,
            kept,
            longest: 0,
            memory: None,
        })
    }

    /// Makes room for slots below `slot_count`.
    pub fn grow(&mut self, slot_count: usize) {
        self.slot_count = slot_count;
        self.groups.grow(slot_count);
    }

    /// Applies each change to the group in its place in `slots`.
    pub fn update(&mut self, slots: &[Slot], changes: &ChangeBatch) {
        if let Width::Words(_) = self.width {
            let (mut filling, mut leaves) = (Filling::default(), Vec::new());
            let pack = |(column, (_, order)): (_, &(_, SortOptions))| {
                filling.pack(column, order.descending, &mut leaves)
            };
            match changes.columns().iter().zip(&self.fields).try_for_each(pack) {
                Some(()) => {
                    return self.groups.update(slots, Packed::Words(&leaves), changes.diffs());
                }
                None => self.widen(),
            }
        }
        let contenders = self.contenders(slots, changes);
        let (slots, changes) = contenders.as_ref().map_or((slots, changes), |(a, b)| (&a[..], b));
        let rows = self.converter.convert_columns(changes.columns()).expect(TYPED);
        self.longest = rows.lengths().fold(self.longest, usize::max);
        self.groups.update(slots, Packed::Bytes(&rows), changes.diffs());
    }

    /// Where only each group's first rows are kept, the `changes` that could be among those by their first
    /// column alone, with their slots. The others' remaining columns then need no encoding.
    fn contenders(
        &self,
        slots: &[Slot],
        changes: &ChangeBatch,
    ) -> Option<(Vec<Slot>, ChangeBatch)> {
        let firsts = self.first_converter.as_ref()?.convert_columns(&changes.columns()[..1]);
        let firsts = firsts.expect(TYPED);
        let mut keep = self.groups.may_keep(slots, &firsts);
        if self.longest > WIDE_ROW_BYTES && 8 * keep.count_set_bits() > slots.len() {
            keep = &keep & &packed::lead_their_batch(slots, &firsts, self.kept);
        }
        (2 * keep.count_set_bits() < slots.len()).then(|| {
            let slots = keep.set_indices().map(|row| slots[row]).collect();
            (slots, changes.filter(&keep.into()))
        })
    }

    /// Moves every entry from words to bytes.
    fn widen(&mut self) {
        let mut wide = Self { memory: self.memory.take(), ..self.emptied() };
        wide.width = byte_width(&self.fields, &self.converter);
        wide.groups = packed::groups(wide.width, self.limit, self.kept);
        wide.grow(self.slot_count);
        let mut relief = wide.memory.as_ref().map(Relief::new);
        self.dump(&mut |slots, leaders| {
            wide.update(&leaders.owners(slots), &leaders.entries);
            if let Some(relief) = &mut relief
                && let Some(least) = relief.begin()
            {
                let outcome = wide.spill(relief.memory(), least);
                relief.end(outcome);
            }
        });
        *self = wide;
    }

    /// The first entries of each group. A count is negative where a missing row was retracted.
    pub fn first(&mut self, slots: &[Slot], cut: Cut) -> Leaders {
        let found = self.groups.first(slots, cut);
        self.decode(found)
    }

    /// The last entry of each group. The input must be one that can shrink.
    pub fn last(&mut self, slots: &[Slot]) -> Leaders {
        let found = self.groups.last(slots);
        self.decode(found)
    }

    /// The cut that covers all that can be read of a group, with each entry once.
    pub fn whole(&self) -> Cut {
        Cut { limit: self.kept, distinct: true }
    }

    /// As [`Self::first`], for one group of any size. Its columns are in the [`shared`] layout.
    pub fn first_shared(&mut self, slot: Slot, cut: Cut) -> Result<Leaders> {
        let mut pages = Vec::new();
        let mut read = 0;
        let mut wanted = cut.limit;
        loop {
            let page = self.page(slot, read, 0);
            let mut taken = 0;
            while taken < page.len() && wanted > 0 {
                wanted = wanted.saturating_sub(cut.weight(page.diffs()[taken]));
                taken += 1;
            }
            pages.push(shared::batch(&page.slice(0, taken))?);
            read += taken;
            if taken == 0 || wanted == 0 {
                return Ok(Leaders::from_lengths([read], ChangeBatch::concat(&pages)?));
            }
        }
    }

    /// The entries of one group that follow its first `skipped`: as many as go in one batch if each
    /// is given `beside` more bytes. There are none only at the group's end.
    pub fn page(&mut self, slot: Slot, skipped: usize, beside: usize) -> ChangeBatch {
        let found = self.groups.page(slot, skipped, beside);
        self.decode(found).entries
    }

    /// The entries within each of `spans`, from the first, as far as they go in one batch if each is
    /// given `beside` more bytes. What has been read is taken off the spans. The entries of a span
    /// are not in order, and one may come several times with counts that add up.
    ///
    /// The first column must be a `BIGINT` that is never NULL, and whose lowest byte is always zero.
    /// No tail may be on disk, and nothing may change between two reads of one span.
    pub fn within(&mut self, spans: &mut [Span], beside: usize) -> Leaders {
        let found = self.groups.within(spans, rows_that_fit(self.widest() + beside));
        self.decode(found)
    }

    /// How many of `slots`, from the first, go whole in one batch if each entry is given `beside`
    /// more bytes. With none, the first must be read in pages.
    pub fn fitting(&mut self, slots: &[Slot], beside: usize) -> usize {
        let count = self.groups.fitting(slots, rows_that_fit(beside));
        if rows_that_fit(self.widest() + beside) == BATCH_ROWS {
            return count;
        }
        let mut total = 0;
        for (at, &slot) in slots[..count].iter().enumerate() {
            total += self.bytes(&[slot], self.whole(), &|_| beside)[0];
            if total > BATCH_BYTES {
                return at;
            }
        }
        count
    }

    /// About the bytes of each group's rows up to `cut`, if each row is given `beside` more. Unless
    /// the cut is distinct, every copy of a row counts.
    pub fn bytes(
        &mut self,
        slots: &[Slot],
        cut: Cut,
        beside: &dyn Fn(Slot) -> usize,
    ) -> Vec<usize> {
        self.groups.bytes(slots, cut, beside)
    }

    /// At least what any one row counts for in [`Self::bytes`].
    pub fn widest(&self) -> usize {
        self.groups.entry_bytes() + self.longest
    }

    fn decode(&self, found: Found) -> Leaders {
        let columns = match self.width {
            Width::Words(_) => {
                let (rows, mut filling) = (found.entries(), Filling::default());
                let column = |(data_type, order): &(_, SortOptions)| {
                    filling.unpack(data_type, order.descending, rows.clone())
                };
                self.fields.iter().map(column).collect()
            }
            Width::Bytes(_) => {
                let (parser, starts) =
                    (self.converter.parser(), [&0].into_iter().chain(&found.ends));
                let rows = starts.zip(&found.ends).map(|(&a, &b)| parser.parse(&found.bytes[a..b]));
                viewmill_change::decode_rows(&self.converter, rows)
            }
        };
        Leaders::from_offsets(found.offsets, ChangeBatch::new(columns, found.counts))
    }

    pub fn is_empty(&mut self, slot: Slot) -> bool {
        self.groups.is_empty(slot)
    }

    /// Each group's entries, as one list.
    pub fn save(&mut self, slots: &[Slot]) -> ArrayRef {
        self.first(slots, self.whole()).into_lists()
    }

    /// Gives `visit` all the entries, a batch at a time, with the slots of their groups. They are not
    /// in order, and one may come several times with counts that add up.
    pub fn dump(&self, visit: &mut dyn FnMut(&[Slot], Leaders)) {
        self.groups.dump(&mut |slots, found| visit(slots, self.decode(found)));
    }

    /// Moves the tails to disk if they take at least `least` bytes, and says whether it did.
    pub fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        self.memory.get_or_insert_with(|| memory.clone());
        self.groups.spill(memory, least)
    }

    /// One for the same rows and reads, with no groups.
    pub fn emptied(&self) -> Self {
        Self::new(self.fields.clone(), self.limit, self.kept < usize::MAX)
            .expect("these types made one before")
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
