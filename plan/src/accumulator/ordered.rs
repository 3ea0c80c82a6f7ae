//! The aggregates that read a group's first values in some order: MIN, MAX, MIN_BY, MAX_BY,
//! ARRAY_AGG, STRING_AGG and percentiles. Their state and costs are those of [`crate::ranking`].

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, ListArray, StringArray, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::{DataType, Field, Float64Type};
use viewmill_change::{ChangeBatch, Code, Error, Result, Slot, as_key, convert, types};

use super::{Accumulator, Faults};
use crate::ranking::{Cut, Leaders, Ranking};
use crate::{Aggregate, Call, SortKey, StateSize};

/// The most values in one group's `ARRAY_AGG` or `STRING_AGG`.
pub const MAX_ARRAY_ELEMENTS: usize = 10_000_000;

pub(super) struct Ordered {
    aggregate: Aggregate,
    ranking: Ranking,
    /// The input columns that entries are sorted by. The last one is the value.
    columns: Vec<usize>,
    /// How many of them, from the first, are put in their form as keys.
    keys: usize,
    cut: Cut,
    bounded: bool,
}

impl Ordered {
    pub fn new(call: &Call, types: &[DataType], append_only: bool) -> Result<Self> {
        use Aggregate::*;
        let value = call.args[0];
        let greatest = |column| SortKey { column, descending: true, nulls_first: false };
        let (mut order, limit) = match call.aggregate {
            Min => (vec![SortKey::ascending(value)], Some(1)),
            Max => (vec![greatest(value)], Some(1)),
            MinBy => (vec![SortKey::ascending(call.args[1])], Some(1)),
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
        let has_intervals = types::contains(&types[value], |part| *part == types::INTERVAL);
        let bits_will_do = !has_intervals && (!by_value || matches!(call.aggregate, Min | Max));
        let mut keys = order.len();
        if types::has_equal_forms(&types[value]) && !call.distinct {
            match bits_will_do {
                true => keys -= 1,
                false => order.push(tie_break),
            }
        }
        let fields = order.iter().map(|key| (types[key.column].clone(), key.options())).collect();
        let cut = Cut { limit: limit.unwrap_or(usize::MAX), distinct: call.distinct };
        Ok(Self {
            aggregate: call.aggregate.clone(),
            ranking: Ranking::new(fields, cut.limit, append_only)?,
            columns: order.iter().map(|key| key.column).collect(),
            keys,
            cut,
            bounded: append_only && limit.is_some(),
        })
    }

    pub fn input_columns(&self) -> Vec<usize> {
        self.columns.clone()
    }

    pub fn is_bounded(&self) -> bool {
        self.bounded
    }

    /// For each group, the entries that are its values, one for each copy, up to the limit.
    fn copies(&self, leaders: &Leaders, faults: &mut Faults) -> (OffsetBuffer<i32>, UInt32Array) {
        let mut entries: Vec<u32> = Vec::with_capacity(leaders.entries.len());
        let length = |(position, group): (usize, std::ops::Range<usize>)| {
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

    /// For each group, the entry that holds the value at `rank(count)`, counted from zero.
    fn at_rank(&self, leaders: &Leaders, rank: impl Fn(usize) -> usize) -> UInt32Array {
        let weight = |entry: usize| self.cut.weight(leaders.entries.diffs()[entry]);
        let entry = |mut group: std::ops::Range<usize>| {
            let (wanted, mut seen) = (rank(group.clone().map(weight).sum()), 0);
            let found = group.find(|&entry| {
                seen += weight(entry);
                seen > wanted
            });
            found.map(|entry| entry as u32)
        };
        leaders.groups().map(entry).collect()
    }

    fn interpolated(&self, leaders: &Leaders, values: &ArrayRef, fraction: f64) -> Float64Array {
        let values = convert(values, &DataType::Float64).expect("every number has a nearest float");
        let values = values.as_primitive::<Float64Type>();
        let place = |count: usize| fraction * count.saturating_sub(1) as f64;
        let lows = self.at_rank(leaders, |count| place(count).floor() as usize);
        let highs = self.at_rank(leaders, |count| place(count).ceil() as usize);
        let between = |(group, ends): (std::ops::Range<usize>, (Option<u32>, Option<u32>))| {
            let (low, high) = (values.value(ends.0? as usize), values.value(ends.1? as usize));
            let count = group.map(|entry| self.cut.weight(leaders.entries.diffs()[entry])).sum();
            let part = place(count).fract();
            let value = match high - low {
                gap if gap.is_finite() => low + gap * part,
                _ if part == 0.0 => low,
                _ => low * (1.0 - part) + high * part,
            };
            Some(if value.is_nan() { f64::NAN } else { value })
        };
        leaders.groups().zip(lows.iter().zip(&highs)).map(between).collect()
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
                let join = |ends: &[i32]| {
                    let group = &entries.values()[ends[0] as usize..ends[1] as usize];
                    let texts =
                        group.iter().map(|&entry| values.as_string::<i32>().value(entry as usize));
                    (!group.is_empty()).then(|| texts.collect::<Vec<_>>().join(delimiter))
                };
                Arc::new(offsets.windows(2).map(join).collect::<StringArray>())
            }
            &Aggregate::Percentile { fraction, continuous: true } => {
                Arc::new(self.interpolated(&leaders, values, fraction))
            }
            &Aggregate::Percentile { fraction, continuous: false } => {
                let rank = |count| ((fraction * count as f64).ceil() as usize).saturating_sub(1);
                pick(&self.at_rank(&leaders, rank))
            }
            _ if leaders.groups().all(|group| group.len() == 1) => values.clone(),
            _ => {
                pick(&leaders.groups().map(|mut group| group.next().map(|at| at as u32)).collect())
            }
        }
    }
}

impl Accumulator for Ordered {
    fn grow(&mut self, slot_count: usize) {
        self.ranking.grow(slot_count);
    }

    fn update(&mut self, slots: &[Slot], changes: &ChangeBatch) {
        let (keys, rest) = changes.columns().split_at(self.keys);
        let columns = keys.iter().map(as_key).chain(rest.iter().cloned()).collect();
        self.ranking.update(slots, &changes.with_columns(columns));
    }

    fn results(&mut self, slots: &[Slot], faults: &mut Faults) -> ArrayRef {
        let leaders = self.ranking.first(slots, self.cut);
        self.values(leaders, faults)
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

    fn summary(&mut self, slots: &[Slot], limit: usize) -> ArrayRef {
        self.ranking.first(slots, Cut { limit, ..self.cut }).into_lists()
    }

    fn merge(&mut self, slots: &[Slot], saved: &ArrayRef) -> Result<()> {
        self.ranking.merge(slots, saved);
        Ok(())
    }

    fn size(&self) -> StateSize {
        self.ranking.size()
    }
}
