//! Each row's frame, as a range of rows. Neither end of a frame is ever before that of the frame of
//! the row before, which is what lets an aggregate slide.

use std::iter::repeat_n;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type};
use viewmill_change::{Code, Result, convert_or_null};

use super::WindowCall;
use super::distance::Distance;
use super::layout::Layout;
use crate::{Scalar, SortKey, check_watch};

/// Which end of a frame is meant. The end is the row after its last one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Side {
    Start,
    End,
}

impl Side {
    pub fn of(self, rows: &Range<usize>) -> u32 {
        match self {
            Side::Start => rows.start as u32,
            Side::End => rows.end as u32,
        }
    }
}

/// One end of a frame. A count is negative if it goes back.
enum Edge {
    /// The partition's own start or end.
    Unbounded(Side),
    Rows(i64),
    /// A number of groups of peers. Zero is the `CURRENT ROW` of a `RANGE` frame too.
    Groups(i64),
    Range(Distance),
}

pub(super) struct Frame {
    start: Edge,
    end: Edge,
}

impl Frame {
    pub fn new(call: &WindowCall, order: &[SortKey]) -> Result<Self> {
        Ok(Self {
            start: Edge::new(&call.units, call.ends[0].as_ref(), order)?,
            end: Edge::new(&call.units, call.ends[1].as_ref(), order)?,
        })
    }

    /// Whether it starts with the partition, and whether it ends with it.
    pub fn is_unbounded(&self) -> [bool; 2] {
        [&self.start, &self.end].map(|edge| matches!(edge, Edge::Unbounded(_)))
    }

    /// The frame of each row. One that would end before it starts is empty.
    pub fn ranges(&self, columns: &[ArrayRef], layout: &Layout) -> Result<Vec<Range<u32>>> {
        let starts = self.start.positions(Side::Start, columns, layout)?;
        check_watch()?;
        let ends = self.end.positions(Side::End, columns, layout)?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect())
    }
}

impl Edge {
    fn new(units: &str, end: Option<&(bool, Scalar)>, order: &[SortKey]) -> Result<Self> {
        let counted = if units == "ROWS" { Edge::Rows } else { Edge::Groups };
        let Some((follows, offset)) = end else {
            return Ok(counted(0));
        };
        let Scalar::Literal(offset) = offset else {
            return Err(Code::Unsupported.error("a frame's offset must be a constant"));
        };
        let offset = &offset[0];
        if offset.logical_null_count() > 0 {
            return Ok(Edge::Unbounded(if *follows { Side::End } else { Side::Start }));
        }
        if units == "RANGE" {
            let Some(&key) = order.first() else {
                return Err(Code::Windowing.error("RANGE with an offset needs one ORDER BY key"));
            };
            return Ok(Edge::Range(Distance { key, offset: offset.clone(), follows: *follows }));
        }
        // A count too large for a BIGINT is past every row, as the largest BIGINT is.
        let (count, _) = convert_or_null(offset, &DataType::Int64)?;
        let count = count.as_primitive::<Int64Type>().iter().flatten().next().unwrap_or(i64::MAX);
        if count < 0 {
            return Err(Code::BadFrameSize.error("a frame's offset must not be negative"));
        }
        Ok(counted(if *follows { count } else { -count }))
    }

    /// Where this edge lies for each row.
    fn positions(&self, side: Side, columns: &[ArrayRef], layout: &Layout) -> Result<Vec<u32>> {
        let mut positions: Vec<u32> = Vec::with_capacity(layout.row_count);
        match self {
            Edge::Unbounded(far) => {
                for rows in &layout.partitions {
                    positions.extend(repeat_n(far.of(rows), rows.len()));
                }
            }
            Edge::Rows(count) => {
                let shift = count.saturating_add(i64::from(side == Side::End));
                for rows in &layout.partitions {
                    for row in rows.clone() {
                        let position = shift.saturating_add(row as i64);
                        positions.push(position.clamp(rows.start as i64, rows.end as i64) as u32);
                    }
                }
            }
            Edge::Groups(count) => {
                for (rows, groups) in layout.peers()? {
                    for (at, group) in groups.iter().enumerate() {
                        let position = match usize::try_from(count.saturating_add(at as i64)) {
                            Ok(wanted) if wanted < groups.len() => side.of(&groups[wanted]),
                            Ok(_) => rows.end as u32,
                            Err(_) => rows.start as u32,
                        };
                        positions.extend(repeat_n(position, group.len()));
                    }
                }
            }
            Edge::Range(distance) => return distance.positions(side, columns, layout),
        }
        Ok(positions)
    }
}
