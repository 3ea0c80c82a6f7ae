//! The end of a `RANGE` frame that lies some distance from the row's sort key.
//!
//! The keys, and the limits that the distance makes of them, are put on one line of wide integers
//! in SQL's order. Nothing is rounded to the key's type, and no number overflows.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimestampMicrosecondType, i256,
};
use viewmill_change::{Code, Error, Result, convert, types};

use super::frames::Side;
use super::layout::Layout;
use crate::SortKey;
use crate::catalog::interval::Span;
use crate::catalog::time::calendar;
use crate::running::{check_watch, until_stopped};

/// `offset PRECEDING` or `offset FOLLOWING`.
pub(super) struct Distance {
    pub key: SortKey,
    /// One value, which is not NULL.
    pub offset: ArrayRef,
    pub follows: bool,
}

/// For each row, its key and how far its frame reaches. Neither means anything under a NULL.
struct Line {
    keys: Vec<i256>,
    limits: Vec<i256>,
}

impl Distance {
    /// Where the frame of each row starts or ends.
    pub fn positions(&self, side: Side, columns: &[ArrayRef], layout: &Layout) -> Result<Vec<u32>> {
        let column = &columns[self.key.column];
        let Line { keys, limits } = self.line(column, side)?;
        check_watch()?;
        let mut positions = Vec::with_capacity(layout.row_count);
        for rows in &layout.partitions {
            // The rows whose key is NULL are each other's frame, and in no other's reach.
            let null_count = rows.clone().filter(|&row| column.is_null(row)).count();
            let (nulls, known) = if self.key.nulls_first {
                (rows.start..rows.start + null_count, rows.start + null_count..rows.end)
            } else {
                (rows.end - null_count..rows.end, rows.start..rows.end - null_count)
            };
            // Adding months can put two times out of order. As in PostgreSQL, an end never goes back.
            let mut position = known.start;
            for row in rows.clone() {
                if nulls.contains(&row) {
                    positions.push(side.of(&nulls));
                    continue;
                }
                while position < known.end && self.is_passed(keys[position], limits[row], side) {
                    position += 1;
                }
                positions.push(position as u32);
            }
        }
        Ok(positions)
    }

    /// Whether the row with `key` comes before this side of a frame that reaches to `limit`.
    fn is_passed(&self, key: i256, limit: i256, side: Side) -> bool {
        if key == limit {
            return side == Side::End;
        }
        (key < limit) != self.key.descending
    }

    /// Whether the offset is added to the key, and not taken from it.
    fn adds(&self) -> bool {
        self.follows != self.key.descending
    }

    fn line(&self, column: &ArrayRef, side: Side) -> Result<Line> {
        let is_exact = |t: &DataType| t.is_integer() || matches!(t, DataType::Decimal128(..));
        let offset_type = self.offset.data_type();
        match column.data_type() {
            key if is_exact(key) && is_exact(offset_type) => self.exact_line(column),
            key if key.is_numeric() && offset_type.is_numeric() => self.float_line(column, side),
            key if key.is_temporal() && offset_type.is_temporal() => self.time_line(column),
            key => Err(Code::Unsupported.error(format!(
                "RANGE over {} cannot have an offset of type {}",
                types::name(key),
                types::name(offset_type)
            ))),
        }
    }

    /// The line on which each limit is the same `length` from its key.
    fn evenly(&self, keys: Vec<i256>, length: i256) -> Result<Line> {
        if length.is_negative() {
            return Err(bad_offset());
        }
        let shift = if self.adds() { length } else { length.wrapping_neg() };
        let limits = keys.iter().map(|key| key.wrapping_add(shift)).collect();
        Ok(Line { keys, limits })
    }

    fn exact_line(&self, column: &ArrayRef) -> Result<Line> {
        let scale = scale_of(column).max(scale_of(&self.offset));
        self.evenly(digits(column, scale)?, digits(&self.offset, scale)?[0])
    }

    fn float_line(&self, column: &ArrayRef, side: Side) -> Result<Line> {
        let offset = convert(&self.offset, &DataType::Float64)?;
        let offset = offset.as_primitive::<Float64Type>().value(0);
        if offset.is_nan() || offset < 0.0 {
            return Err(bad_offset());
        }
        let shift = if self.adds() { offset } else { -offset };
        // An infinite way back from an infinite key leaves out no number.
        let is_lower = (side == Side::Start) != self.key.descending;
        let widest = if is_lower { f64::NEG_INFINITY } else { f64::INFINITY };
        let limit =
            |key: f64| if key.is_infinite() && key == -shift { widest } else { key + shift };
        let keys = convert(column, &DataType::Float64)?;
        let keys = keys.as_primitive::<Float64Type>().values();
        Ok(Line {
            keys: keys.iter().map(|&key| float_place(key)).collect(),
            limits: keys.iter().map(|&key| float_place(limit(key))).collect(),
        })
    }

    fn time_line(&self, column: &ArrayRef) -> Result<Line> {
        let offset = convert(&self.offset, &types::INTERVAL)?;
        let offset = Span::of(offset.as_primitive::<IntervalMonthDayNanoType>().value(0));
        let length = |span: Span| i256::from(span.length());
        if let Some(intervals) = column.as_primitive_opt::<IntervalMonthDayNanoType>() {
            let keys = intervals.values().iter().map(|&key| length(Span::of(key))).collect();
            return self.evenly(keys, length(offset));
        }
        if let Some(times) = column.as_primitive_opt::<Time64MicrosecondType>() {
            // A time of day heeds no months or days, and its frame stops at midnight.
            let keys = times.values().iter().map(|&key| i256::from(key)).collect();
            return self.evenly(keys, i256::from(offset.micros));
        }
        if offset.length() < 0 {
            return Err(bad_offset());
        }
        let shift = if self.adds() { offset } else { offset.negated() };
        let moments = convert(column, &types::TIMESTAMP)?;
        let mut line = Line { keys: Vec::new(), limits: Vec::new() };
        for key in until_stopped(moments.as_primitive::<TimestampMicrosecondType>()) {
            let limit = match key {
                Some(key) => {
                    calendar::shift(key, shift).ok_or_else(calendar::timestamp_overflow)?
                }
                None => 0,
            };
            line.keys.push(i256::from(key.unwrap_or(0)));
            line.limits.push(i256::from(limit));
        }
        Ok(line)
    }
}

fn bad_offset() -> Error {
    Code::BadFrameSize.error("a frame's offset must not be negative or NaN")
}

fn scale_of(numbers: &ArrayRef) -> i8 {
    match numbers.data_type() {
        DataType::Decimal128(_, scale) => (*scale).max(0),
        _ => 0,
    }
}

/// Integers or decimals in units of a `scale` that is at least their own. Each has at most 76 digits.
fn digits(numbers: &ArrayRef, scale: i8) -> Result<Vec<i256>> {
    let own = scale_of(numbers);
    let numbers = convert(numbers, &DataType::Decimal128(types::MAX_DIGITS, own))?;
    let unit = i256::from_i128(10).wrapping_pow((scale - own) as u32);
    let numbers = numbers.as_primitive::<Decimal128Type>().values();
    Ok(numbers.iter().map(|&number| i256::from_i128(number).wrapping_mul(unit)).collect())
}

/// A float's place in SQL's order, in which NaN is above infinity and the zeros are equal.
fn float_place(value: f64) -> i256 {
    if value.is_nan() {
        return i256::from(i64::MAX);
    }
    let size = value.abs().to_bits() as i64;
    i256::from(if value < 0.0 { -size } else { size })
}
