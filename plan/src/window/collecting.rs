//! ARRAY_AGG and STRING_AGG in a window, where they collect in the frame's order. With `DISTINCT`,
//! each value stands where the frame first has it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, ListArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::take;
use arrow::datatypes::Field;
use viewmill_change::{Code, KeyTable, Result, as_key};

use crate::accumulator::{Joined, Move, as_bytes, moves, numbered, passing};
use crate::running::until_stopped;
use crate::{MAX_ARRAY_ELEMENTS, check_watch};

/// The most values in all the frames of one call together. They can grow as the square of the rows.
const MAX_COLLECTED_VALUES: usize = 100_000_000;
/// How many frames are collected between two looks at the statement's watch.
const MAX_UNWATCHED_FRAMES: usize = 256;

/// The values that each frame collects.
pub(super) struct Collected {
    values: ArrayRef,
    /// The rows of all frames, end to end.
    rows: Vec<u32>,
    offsets: OffsetBuffer<i32>,
}

impl Collected {
    pub fn new(
        values: &ArrayRef,
        filter: Option<&BooleanArray>,
        ignore_nulls: bool,
        distinct: bool,
        frames: &[Range<u32>],
    ) -> Result<Self> {
        let mut counted = filter.map(passing);
        if ignore_nulls {
            counted = NullBuffer::union(counted.as_ref(), values.logical_nulls().as_ref());
        }
        let moves = moves(frames, counted.as_ref());
        let mut copies = if distinct { Some(Copies::new(values)?) } else { None };
        let mut shown: BTreeSet<u32> = BTreeSet::new();
        let mut rows: Vec<u32> = Vec::new();
        let mut lengths: Vec<usize> = Vec::with_capacity(frames.len());
        for step in until_stopped(moves) {
            match step {
                Move::Enter(row) => {
                    if copies.as_mut().is_none_or(|copies| copies.enter(row)) {
                        shown.insert(row);
                    }
                }
                Move::Leave(row) => {
                    shown.remove(&row);
                    if let Some(copies) = &mut copies {
                        shown.extend(copies.leave(row));
                    }
                }
                Move::Read(frame_count) => {
                    check_size(shown.len(), rows.len() + shown.len() * frame_count as usize)?;
                    for _ in 0..frame_count {
                        if lengths.len().is_multiple_of(MAX_UNWATCHED_FRAMES) {
                            check_watch()?;
                        }
                        rows.extend(&shown);
                        lengths.push(shown.len());
                    }
                }
            }
        }
        Ok(Self { values: values.clone(), rows, offsets: OffsetBuffer::from_lengths(lengths) })
    }

    /// Each frame's array, or NULL if it has no values.
    pub fn arrays(self) -> Result<ArrayRef> {
        let too_large = |_| Code::Limit.error("ARRAY_AGG makes too much over its window's frames");
        let elements =
            take(&self.values, &UInt32Array::from(self.rows), None).map_err(too_large)?;
        let filled: NullBuffer = self.offsets.lengths().map(|length| length > 0).collect();
        let item = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(item, self.offsets, elements, Some(filled))?))
    }

    /// Each frame's values joined, each but the first after the delimiter in its own row.
    pub fn joined(self, delimiters: &ArrayRef) -> Result<ArrayRef> {
        let delimiters = as_bytes(delimiters);
        let delimiter =
            |row: usize| if delimiters.is_valid(row) { delimiters.value(row) } else { &[] };
        let mut results = Joined::new(&self.values);
        for (frame, ends) in self.offsets.windows(2).enumerate() {
            if frame.is_multiple_of(MAX_UNWATCHED_FRAMES) {
                check_watch()?;
            }
            results.push(&self.rows[ends[0] as usize..ends[1] as usize], delimiter)?;
        }
        Ok(results.finish())
    }
}

fn check_size(in_frame: usize, in_all_frames: usize) -> Result<()> {
    let message = if in_frame > MAX_ARRAY_ELEMENTS {
        format!("a frame collects more than {MAX_ARRAY_ELEMENTS} values")
    } else if in_all_frames > MAX_COLLECTED_VALUES {
        format!("a window's frames collect more than {MAX_COLLECTED_VALUES} values in all")
    } else {
        return Ok(());
    };
    Err(Code::Limit.error(message).with_hint("give the window a narrower frame"))
}

/// The rows in the frame that have each value, as a chain from the first to the last.
struct Copies {
    /// The number of each row's value.
    values: Vec<u32>,
    /// The last row in the frame with each value.
    last: Vec<Option<u32>>,
    /// The next row in the frame with the same value as each row.
    next: Vec<Option<u32>>,
}

impl Copies {
    fn new(values: &ArrayRef) -> Result<Self> {
        let mut table = KeyTable::new(std::slice::from_ref(values.data_type()))?;
        let values = numbered(&mut table, &[as_key(values)], values.len())?;
        Ok(Self { last: vec![None; table.slot_count()], next: vec![None; values.len()], values })
    }

    /// Adds a row, and says whether it is the only one with its value.
    fn enter(&mut self, row: u32) -> bool {
        let value = self.values[row as usize] as usize;
        let Some(earlier) = self.last[value].replace(row) else {
            return true;
        };
        self.next[earlier as usize] = Some(row);
        false
    }

    /// Takes out the first row with some value, and gives the one that is then first.
    fn leave(&mut self, row: u32) -> Option<u32> {
        let next = self.next[row as usize];
        if next.is_none() {
            self.last[self.values[row as usize] as usize] = None;
        }
        next
    }
}
