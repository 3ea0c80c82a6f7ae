//! The aggregates that read a group's first values in some order: MIN, MAX, MIN_BY, MAX_BY,
//! ARRAY_AGG, STRING_AGG, MODE and percentiles. Their state and costs are those of
//! [`crate::ranking`]. A sketch of rows that can be retracted is kept in the same way.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, UInt32Array, make_comparator, new_null_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{LexicographicalComparator, SortColumn, cast, interleave, take};
use arrow::datatypes::{DataType, Field};
use viewmill_change::{
    ChangeBatch, Code, Error, Result, Slot, StateSize, as_key, column_bytes, types,
};
use viewmill_spill::Memory;

use super::followed::{Followed, MIN_FOLLOWED_ENTRIES};
use super::joining::Joined;
use super::percentile::{Between, Percentile};
use super::sketches::Sketches;
use super::{Accumulator, Faults, Move, Run, frequencies, slide};
use crate::ranking::{Cut, Leaders, Ranking, Reading};
use crate::sorted_groups::SortedGroups;
use crate::{Aggregate, Call, SortKey};

/// The most values in one group's `ARRAY_AGG` or `STRING_AGG`.
pub const MAX_ARRAY_ELEMENTS: usize = 10_000_000;

/// The most bytes in one group's `ARRAY_AGG` or `STRING_AGG`.
const MAX_COLLECTED_BYTES: usize = 1 << 30;
/// A group whose entries have fewer bytes than this is sure to be within that, however it is packed.
const LARGE_GROUP_BYTES: usize = MAX_COLLECTED_BYTES / 16;

pub(super) struct Ordered {
    aggregate: Aggregate,
    value_type: DataType,
    ranking: Ranking,
    /// The input columns that entries are sorted by. The last one is the value.
    order: Vec<SortKey>,
    /// How many of them, from the first, are put in their form as keys.
    keys: usize,
    cut: Cut,
    bounded: bool,
    /// Only a percentile has this.
    followed: Option<Followed>,
}

impl Ordered {
    pub fn new(call: &Call, types: &[DataType], append_only: bool) -> Result<Self> {
        use Aggregate::*;
        let value = call.args[0];
        // A NULL inside an array or a struct is greater than any value.
        let is_nested = |column: usize| types[column].is_nested();
        let least = |column| SortKey { column, descending: false, nulls_first: !is_nested(column) };
        let greatest =
            |column| SortKey { column, descending: true, nulls_first: is_nested(column) };
        let (mut order, limit) = match call.aggregate {
            Min => (vec![least(value)], Some(1)),
            Max => (vec![greatest(value)], Some(1)),
            MinBy => (vec![least(call.args[1])], Some(1)),
            MaxBy => (vec![greatest(call.args[1])], Some(1)),
            End { last, .. } => {
                let turned = |key: &SortKey| SortKey {
                    descending: key.descending != last,
                    nulls_first: key.nulls_first != last,
                    ..*key
                };
                (call.order.iter().map(turned).collect(), Some(1))
            }
            Array { limit, .. } | String { limit, .. } => (call.order.clone(), limit),
            _ => (call.order.clone(), None),
        };
        let picks_row = matches!(call.aggregate, MinBy | MaxBy);
        let tie_break = SortKey { nulls_first: !picks_row, ..SortKey::ascending(value) };
        let by_value = order.last().is_some_and(|key| key.column == value);
        if !by_value {
            order.push(tie_break);
        }
        // The value settles ties as a key, and is then kept once more only if that changed its bits.
        let bits_will_do = !types::has_telling_forms(&types[value])
            && (!by_value || matches!(call.aggregate, Min | Max));
        let mut keys = order.len();
        if types::has_equal_forms(&types[value]) && !call.distinct {
            match bits_will_do {
                true => keys -= 1,
                false => order.push(tie_break),
            }
        }
        let fields =
            Vec::from_iter(order.iter().map(|key| (types[key.column].clone(), key.options())));
        let cut = Cut { limit: limit.unwrap_or(usize::MAX), distinct: call.distinct };
        let mut followed = None;
        if let Percentile { fraction, continuous } = call.aggregate {
            let percentile = super::percentile::Percentile { fraction, continuous };
            followed = Some(Followed::new(percentile, cut, SortedGroups::new(&fields)?));
        }
        Ok(Self {
            followed,
            aggregate: call.aggregate.clone(),
            value_type: types[value].clone(),
            ranking: Ranking::new(fields, cut.limit, append_only)?,
            order,
            keys,
            cut,
            bounded: append_only && limit.is_some(),
        })
    }

    pub fn input_columns(&self) -> Vec<usize> {
        self.order.iter().map(|key| key.column).collect()
    }

    pub fn is_bounded(&self) -> bool {
        self.bounded
    }

    /// For each group, the entries that are its values, one for each copy, up to the limit.
    fn copies(&self, leaders: &Leaders, faults: &mut Faults) -> (OffsetBuffer<i32>, UInt32Array) {
        let mut entries: Vec<u32> = Vec::with_capacity(leaders.entries.len());
        let length = |(position, group): (usize, Range<usize>)| {
            let start = entries.len();
            for entry in group {
                let taken = entries.len() - start;
                let copies =
                    self.cut.weight(leaders.entries.diffs()[entry]).min(self.cut.limit - taken);
                if taken + copies > MAX_ARRAY_ELEMENTS {
                    let message = format!("a group collects more than {MAX_ARRAY_ELEMENTS} values");
                    faults
                        .push((position, Code::Limit.error(message).with_hint("give it a LIMIT")));
                    entries.truncate(start);
                    break;
                }
                entries.extend(std::iter::repeat_n(entry as u32, copies));
            }
            entries.len() - start
        };
        let offsets = OffsetBuffer::from_lengths(leaders.groups().enumerate().map(length));
        (offsets, entries.into())
    }

    /// For each group, the entries around its percentile.
    fn percentile_entries(
        &self,
        leaders: &Leaders,
        percentile: Percentile,
    ) -> Vec<Option<Between>> {
        let weight = |entry: usize| self.cut.weight(leaders.entries.diffs()[entry]);
        let entries = |group: Range<usize>| {
            let places = percentile.places(group.clone().map(weight).sum())?;
            let entry_at = |place: usize| {
                let mut seen = 0;
                group.clone().find(|&entry| {
                    seen += weight(entry);
                    seen > place
                })
            };
            Some(Between { low: entry_at(places.low)?, high: entry_at(places.high)?, ..places })
        };
        leaders.groups().map(entries).collect()
    }

    /// The columns as entries hold them.
    fn keyed(&self, changes: &ChangeBatch) -> Vec<ArrayRef> {
        let (keys, rest) = changes.columns().split_at(self.keys);
        keys.iter().map(as_key).chain(rest.iter().cloned()).collect()
    }

    /// The bytes that stand between two values in a result.
    fn delimiter_bytes(&self) -> usize {
        match &self.aggregate {
            Aggregate::String { delimiter, .. } => delimiter.len(),
            _ => 0,
        }
    }

    /// How far `reading` goes into a group, and the bytes that it adds to each row.
    fn extent(&self, reading: Reading) -> (Cut, usize) {
        match reading {
            Reading::Result | Reading::FarEnd => (self.cut, self.delimiter_bytes()),
            Reading::State(limit) => {
                let whole = self.ranking.whole();
                (Cut { limit: limit.min(whole.limit), ..whole }, 0)
            }
        }
    }

    fn is_large(&mut self, slot: Slot) -> bool {
        if self.widest(Reading::Result) <= LARGE_GROUP_BYTES {
            return false;
        }
        let mut bytes = [0];
        self.add_bytes(&[slot], Reading::Result, &mut bytes);
        bytes[0] > LARGE_GROUP_BYTES
    }

    /// The result of a group whose entries may be too much for one column.
    fn large_result(&mut self, slot: Slot, faults: &mut Faults) -> Result<ArrayRef> {
        let mut leaders = self.ranking.first_shared(slot, self.cut)?;
        let mut values = leaders.entries.columns().last().expect("the value is a column").clone();
        if matches!(self.aggregate, Aggregate::Array { .. } | Aggregate::String { .. }) {
            self.check_collected(&leaders, &values)?;
            values = cast(&values, &self.value_type)?;
        }
        leaders.entries = leaders.entries.with_columns(vec![values]);
        Ok(cast(&self.values(leaders, faults), &self.result_type())?)
    }

    /// Fails if one group collects too many of `values`, or too many bytes of them.
    fn check_collected(&self, leaders: &Leaders, values: &ArrayRef) -> Result<()> {
        let mut faults = Faults::new();
        let (_, entries) = self.copies(leaders, &mut faults);
        if let Some((_, error)) = faults.pop() {
            return Err(error);
        }
        let bytes = |&entry: &u32| {
            column_bytes(values, entry as usize..entry as usize + 1) + self.delimiter_bytes()
        };
        if entries.values().iter().map(bytes).sum::<usize>() > MAX_COLLECTED_BYTES {
            let error = Code::Limit.error("a group collects more than 1 GiB of values");
            return Err(error.with_hint("give it a LIMIT"));
        }
        Ok(())
    }

    fn result_type(&self) -> DataType {
        self.aggregate.result_type(Some(&self.value_type)).expect("the call was checked")
    }

    /// A sketch of each group's values, and the slots that they are in.
    fn sketched(&self, leaders: &Leaders) -> (Sketches, Vec<Slot>) {
        let groups = Vec::from_iter(0..leaders.groups().count() as Slot);
        let values = leaders.entries.columns().last().expect("the value is a column");
        let counts = leaders.entries.diffs().iter().map(|count| self.cut.weight(*count) as i64);
        let mut sketches = Sketches::new(&self.aggregate, &self.value_type);
        sketches.grow(groups.len());
        let values = ChangeBatch::new(vec![values.clone()], Vec::from_iter(counts));
        sketches.update(&leaders.owners(&groups), &values);
        (sketches, groups)
    }

    /// The results of groups that are each read from their start.
    fn read_results(&mut self, slots: &[Slot], faults: &mut Faults) -> ArrayRef {
        if let [slot] = *slots
            && self.is_large(slot)
        {
            self.followed.iter_mut().for_each(|followed| followed.note_read(slot));
            return self.large_result(slot, faults).unwrap_or_else(|error| {
                faults.push((0, error));
                new_null_array(&self.result_type(), 1)
            });
        }
        let leaders = self.ranking.first(slots, self.cut);
        if let Some(followed) = &mut self.followed {
            for (&slot, entries) in slots.iter().zip(leaders.groups()) {
                if entries.len() >= MIN_FOLLOWED_ENTRIES {
                    followed.note_read(slot);
                }
            }
        }
        self.values(leaders, faults)
    }

    /// The running MIN or MAX at each read, given those of the `runs`' own rows.
    fn with_groups(
        &mut self,
        own: &ArrayRef,
        runs: &[Run],
        faults: &mut Faults,
    ) -> Result<ArrayRef> {
        let slots = Vec::from_iter(runs.iter().filter_map(|run| run.from));
        let earlier = self.results(&slots, faults);
        let compare = make_comparator(&earlier, own, self.order[0].options())?;
        let mut picks = Vec::with_capacity(own.len());
        for (at, run) in runs.iter().enumerate() {
            for _ in run.moves.iter().filter(|step| matches!(step, Move::Read(_))) {
                let read = picks.len();
                let is_earlier =
                    own.is_null(read) || earlier.is_valid(at) && compare(at, read).is_le();
                picks.push(if is_earlier { (0, at) } else { (1, read) });
            }
        }
        Ok(interleave(&[&earlier, own], &picks)?)
    }

    /// The result of each group, given its first entries.
    fn values(&self, leaders: Leaders, faults: &mut Faults) -> ArrayRef {
        let are_single = leaders.are_single();
        if !are_single {
            faults
                .extend(leaders.negative_groups().map(|position| (position, Error::missing_row())));
        }
        let values = leaders.entries.columns().last().expect("the value is a column");
        let pick = |entries: &UInt32Array| take(values, entries, None).expect("entries exist");
        match &self.aggregate {
            Aggregate::Array { .. } => {
                let (offsets, values) = if are_single && values.len() <= MAX_ARRAY_ELEMENTS {
                    (
                        OffsetBuffer::from_lengths(leaders.groups().map(|group| group.len())),
                        values.clone(),
                    )
                } else {
                    let (offsets, entries) = self.copies(&leaders, faults);
                    (offsets, pick(&entries))
                };
                let filled = BooleanBuffer::collect_bool(offsets.len() - 1, |at| {
                    offsets[at] < offsets[at + 1]
                });
                let nulls = Some(NullBuffer::new(filled)).filter(|nulls| nulls.null_count() > 0);
                let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
                Arc::new(ListArray::new(item, offsets, values, nulls))
            }
            Aggregate::String { delimiter, .. } => {
                let (offsets, entries) = self.copies(&leaders, faults);
                joined(values, &offsets, &entries, delimiter, faults)
            }
            &Aggregate::Percentile { fraction, continuous } => {
                let percentile = Percentile { fraction, continuous };
                percentile.results(values, &self.percentile_entries(&leaders, percentile), faults)
            }
            Aggregate::Hll { .. } | Aggregate::Quantiles { .. } => {
                let (mut sketches, groups) = self.sketched(&leaders);
                sketches.results(&groups, faults)
            }
            Aggregate::Mode => pick(&frequencies::modes(&leaders, values, self.cut)),
            &Aggregate::TopCount { limit } => {
                frequencies::top_counts(&leaders, values, self.cut, limit)
            }
            _ if leaders.groups().all(|group| group.len() == 1) => values.clone(),
            _ => {
                pick(&leaders.groups().map(|mut group| group.next().map(|at| at as u32)).collect())
            }
        }
    }
}

/// For each group, its `entries` of `values` with the delimiter between them.
fn joined(
    values: &ArrayRef,
    offsets: &OffsetBuffer<i32>,
    entries: &UInt32Array,
    delimiter: &str,
    faults: &mut Faults,
) -> ArrayRef {
    let delimiter: Vec<u8> = match values.data_type() {
        DataType::Binary => delimiter.chars().map(|byte| byte as u8).collect(),
        _ => delimiter.into(),
    };
    let mut results = Joined::new(values);
    for (position, ends) in offsets.windows(2).enumerate() {
        let group = &entries.values()[ends[0] as usize..ends[1] as usize];
        if let Err(error) = results.push(group, |_| &delimiter[..]) {
            faults.push((position, error));
        }
    }
    results.finish()
}

impl Accumulator for Ordered {
    fn grow(&mut self, slot_count: usize) {
        self.ranking.grow(slot_count);
    }

    fn update(&mut self, slots: &[Slot], changes: &ChangeBatch) {
        let changes = changes.with_columns(self.keyed(changes));
        self.ranking.update(slots, &changes);
        self.followed.iter_mut().for_each(|followed| followed.update(slots, &changes));
    }

    fn slide(&self, rows: &ChangeBatch, moves: &[Move]) -> Result<ArrayRef> {
        let columns = self.keyed(rows);
        let mut sorted_by = Vec::new();
        for (values, key) in columns.iter().zip(&self.order) {
            sorted_by.push(SortColumn { values: values.clone(), options: Some(key.options()) });
        }
        let order = LexicographicalComparator::try_new(&sorted_by)?;
        let values = columns.last().expect("the value is a column");
        match self.aggregate {
            Aggregate::Percentile { fraction, continuous } => {
                let percentile = Percentile { fraction, continuous };
                let picked = percentile.slide(&order, rows.len(), moves, self.cut.distinct);
                let mut faults = Faults::new();
                let results = percentile.results(values, &picked, &mut faults);
                faults.pop().map_or(Ok(results), |(_, error)| Err(error))
            }
            Aggregate::Min | Aggregate::Max | Aggregate::MinBy | Aggregate::MaxBy => {
                Ok(take(values, &slide::first_rows(&order, moves), None)?)
            }
            _ => Err(Code::Unsupported.error("this aggregate cannot be used with OVER")),
        }
    }

    /// Equal values of these types are the same value, so two results can be compared as they are.
    fn can_run_on(&self) -> bool {
        matches!(self.aggregate, Aggregate::Min | Aggregate::Max)
            && self.value_type.is_primitive()
            && self.order.len() == 1
    }

    fn slide_runs(
        &mut self,
        rows: &ChangeBatch,
        runs: &[Run],
        faults: &mut Faults,
    ) -> Result<ArrayRef> {
        let own = self.slide(rows, &slide::joined(runs))?;
        if runs.iter().any(|run| run.from.is_some()) {
            self.with_groups(&own, runs, faults)
        } else {
            Ok(own)
        }
    }

    fn results(&mut self, slots: &[Slot], faults: &mut Faults) -> ArrayRef {
        let Some(followed) = &mut self.followed else { return self.read_results(slots, faults) };
        followed.follow(slots, &mut self.ranking);
        let (near, whole): (Vec<_>, Vec<_>) =
            (0..slots.len()).partition(|&at| followed.has(slots[at]));
        let slots_at = |positions: &[usize]| Vec::from_iter(positions.iter().map(|&at| slots[at]));
        let (mut near_faults, mut whole_faults) = (Faults::new(), Faults::new());
        let (entries, points) = followed.read(&slots_at(&near), &mut near_faults);
        let values = entries.columns().last().expect("the value is a column");
        let near_results = followed.percentile.results(values, &points, &mut near_faults);
        let whole_results = self.read_results(&slots_at(&whole), &mut whole_faults);

        let mut picks = vec![(0, 0); slots.len()];
        for (source, (positions, own)) in
            [(near, near_faults), (whole, whole_faults)].into_iter().enumerate()
        {
            positions.iter().enumerate().for_each(|(at, &position)| picks[position] = (source, at));
            faults.extend(own.into_iter().map(|(at, error)| (positions[at], error)));
        }
        interleave(&[&near_results, &whole_results], &picks).expect("both are of the result's type")
    }

    fn far_end(&mut self, slots: &[Slot], faults: Option<&mut Faults>) -> ArrayRef {
        let leaders = self.ranking.last(slots);
        match faults {
            Some(faults) => self.values(leaders, faults),
            None => leaders.into_lists(),
        }
    }

    fn is_blank(&mut self, slot: Slot) -> bool {
        self.ranking.is_empty(slot)
    }

    fn save(&mut self, slots: &[Slot]) -> ArrayRef {
        self.ranking.save(slots)
    }

    fn dump(&self, visit: &mut dyn FnMut(&[Slot], ArrayRef)) {
        self.ranking.dump(&mut |slots, leaders| visit(slots, leaders.into_lists()));
    }

    fn spill(&mut self, memory: &Memory, least: usize) -> Result<bool> {
        let followed = self.followed.as_mut().map(|followed| followed.spill(memory, least));
        Ok(followed.transpose()?.unwrap_or(false) | self.ranking.spill(memory, least)?)
    }

    fn widest(&self, reading: Reading) -> usize {
        let (cut, beside) = self.extent(reading);
        cut.limit.saturating_mul(self.ranking.widest() + beside)
    }

    fn add_bytes(&mut self, slots: &[Slot], reading: Reading, totals: &mut [usize]) {
        let (cut, beside) = self.extent(reading);
        let sizes = match reading {
            Reading::FarEnd => vec![self.ranking.widest(); slots.len()],
            Reading::Result if let Some(followed) = &self.followed => {
                let bytes = |&slot: &Slot| match followed.has(slot) {
                    true => 2 * self.ranking.widest(),
                    false => self.ranking.bytes(&[slot], cut, &|_| beside)[0],
                };
                slots.iter().map(bytes).collect()
            }
            _ => self.ranking.bytes(slots, cut, &|_| beside),
        };
        for (total, bytes) in totals.iter_mut().zip(sizes) {
            *total = total.saturating_add(bytes);
        }
    }

    fn summary(&mut self, slots: &[Slot], limit: usize) -> ArrayRef {
        if self.aggregate.is_sketch() {
            let leaders = self.ranking.first(slots, self.cut);
            let (mut sketches, groups) = self.sketched(&leaders);
            return sketches.save(&groups);
        }
        self.ranking.first(slots, Cut { limit, ..self.cut }).into_lists()
    }

    fn merge(&mut self, slots: &[Slot], saved: &ArrayRef) -> Result<()> {
        let (slots, entries) = Leaders::from_lists(slots, saved);
        self.ranking.update(&slots, &entries);
        self.followed.iter_mut().for_each(|followed| followed.update(&slots, &entries));
        Ok(())
    }

    fn size(&self) -> StateSize {
        self.ranking.size() + self.followed.as_ref().map(Followed::size).unwrap_or_default()
    }
}
