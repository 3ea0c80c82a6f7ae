//! The window functions that give another row's value: LAG, LEAD, FIRST_VALUE, LAST_VALUE and
//! NTH_VALUE. Each finds its row in constant time, with `IGNORE NULLS` too.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Int64Array, UInt32Array, UInt32Builder};
use arrow::buffer::NullBuffer;
use arrow::compute::{concat, take};
use viewmill_change::{Code, Result};

use super::layout::Layout;

/// The values to pick from.
pub(super) struct Candidates {
    values: ArrayRef,
    /// This is `None` if every row can be picked.
    present: Option<Present>,
}

/// The rows that are not NULL.
struct Present {
    rows: Vec<u32>,
    /// How many of them come before each row, and before the end.
    before: Vec<u32>,
}

impl Candidates {
    pub fn new(values: ArrayRef, ignore_nulls: bool) -> Self {
        let mut present = None;
        if ignore_nulls && let Some(known) = values.logical_nulls() {
            let mut rows = Vec::new();
            let mut before = vec![0];
            for (row, is_known) in known.iter().enumerate() {
                if is_known {
                    rows.push(row as u32);
                }
                before.push(rows.len() as u32);
            }
            present = Some(Present { rows, before });
        }
        Self { values, present }
    }

    /// The numbers of so many rows, of which only those that are `present` can be picked.
    pub fn places(present: Option<NullBuffer>, row_count: usize) -> Self {
        Self::new(Arc::new(UInt32Array::new((0..row_count as u32).collect(), present)), true)
    }

    /// The candidate among `rows` that has `skipped` others before it, or with `from_end` after it.
    fn find(&self, rows: Range<u32>, skipped: u64, from_end: bool) -> Option<u32> {
        let places = match &self.present {
            Some(present) => present.before[rows.start as usize]..present.before[rows.end as usize],
            None => rows,
        };
        if skipped >= u64::from(places.end - places.start) {
            return None;
        }
        let skipped = skipped as u32;
        let place = if from_end { places.end - 1 - skipped } else { places.start + skipped };
        Some(self.present.as_ref().map_or(place, |present| present.rows[place as usize]))
    }

    /// LAG, or with `forward` LEAD. With no `offsets`, each is one.
    pub fn shifted(
        &self,
        forward: bool,
        offsets: Option<&Int64Array>,
        defaults: Option<&ArrayRef>,
        layout: &Layout,
    ) -> Result<ArrayRef> {
        let mut picked = UInt32Builder::with_capacity(layout.row_count);
        for rows in &layout.partitions {
            let start = rows.start as u32;
            let end = rows.end as u32;
            for row in start..end {
                let offset = match offsets {
                    None => 1,
                    Some(offsets) if offsets.is_valid(row as usize) => offsets.value(row as usize),
                    Some(_) => {
                        picked.append_null();
                        continue;
                    }
                };
                let found = if offset == 0 {
                    Some(row)
                } else if (offset > 0) == forward {
                    self.find(row + 1..end, offset.unsigned_abs() - 1, false)
                } else {
                    self.find(start..row, offset.unsigned_abs() - 1, true)
                };
                // The defaults are put after the values.
                let default = defaults.map(|_| layout.row_count as u32 + row);
                picked.append_option(found.or(default));
            }
        }
        let choices = match defaults {
            Some(defaults) => concat(&[self.values.as_ref(), defaults.as_ref()])?,
            None => self.values.clone(),
        };
        Ok(take(&choices, &picked.finish(), None)?)
    }

    /// FIRST_VALUE, or with `last` LAST_VALUE.
    pub fn ends(&self, last: bool, frames: &[Range<u32>]) -> Result<ArrayRef> {
        let picked: UInt32Array =
            frames.iter().map(|frame| self.find(frame.clone(), 0, last)).collect();
        Ok(take(&self.values, &picked, None)?)
    }

    /// NTH_VALUE, whose `positions` count from one.
    pub fn nth(&self, positions: &Int64Array, frames: &[Range<u32>]) -> Result<ArrayRef> {
        let mut picked = UInt32Builder::with_capacity(frames.len());
        for (frame, position) in frames.iter().zip(positions) {
            match position {
                None => picked.append_null(),
                Some(position @ 1..) => {
                    picked.append_option(self.find(frame.clone(), position as u64 - 1, false));
                }
                Some(_) => {
                    let message = "NTH_VALUE: the position must be above zero";
                    return Err(Code::BadNthValue.error(message));
                }
            }
        }
        Ok(take(&self.values, &picked.finish(), None)?)
    }
}
