//! Casts among numbers, booleans, dates and times. The only fault here is a value out of range.

use std::fmt::{LowerExp, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, PrimitiveArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimestampMicrosecondType,
};

use crate::calendar::{DAY_MICROS, day_of, is_infinite, is_infinite_day, midnight};
use crate::convert::nearest_float;
use crate::zone::Zone;
use crate::{Result, convert_or_null, input, types};

/// Whether there is a cast between two canonical types that differ, of which neither is text.
pub(super) fn can_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Date32, Timestamp(..)) | (Timestamp(..), Date32 | Time64(_) | Timestamp(..)) => true,
        (Time64(_), Interval(_)) | (Interval(_), Time64(_)) => true,
        // An integer counts days or microseconds since 1970.
        (Date32, Int32 | Int64) | (Int32 | Int64, Date32) => true,
        (Boolean | Timestamp(..), other) | (other, Boolean | Timestamp(..)) => other.is_integer(),
        _ => from.is_numeric() && to.is_numeric(),
    }
}

/// The values as a type that they can be cast to, with NULL for each that is out of its range.
pub(super) fn cast_or_null(array: &ArrayRef, to: &DataType, zone: Zone) -> Result<ArrayRef> {
    let moved = |times: &ArrayRef, by: fn(Zone, i64) -> Option<i64>, to: &DataType| -> ArrayRef {
        let times = times.as_primitive::<TimestampMicrosecondType>();
        let times = times.unary_opt::<_, TimestampMicrosecondType>(|time| by(zone, time));
        Arc::new(times.with_data_type(to.clone()))
    };
    let from = array.data_type();
    if zone == Zone::UTC || !from.is_temporal() || !to.is_temporal() {
        in_utc(array, to)
    } else if types::is_instant(from) {
        in_utc(&moved(array, Zone::to_local, &types::TIMESTAMP), to)
    } else if types::is_instant(to) {
        Ok(moved(&in_utc(array, to)?, Zone::to_utc, to))
    } else {
        in_utc(array, to)
    }
}

fn in_utc(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let timestamps = || array.as_primitive::<TimestampMicrosecondType>();
    Ok(match (array.data_type(), to) {
        (Float64, Float32) => {
            Arc::new(array.as_primitive::<Float64Type>().unary_opt::<_, Float32Type>(narrowed))
        }
        (Decimal128(_, scale), Float32) => {
            let decimals = array.as_primitive::<Decimal128Type>();
            Arc::new(decimals.unary::<_, Float32Type>(|value| nearest_real(value, *scale)))
        }
        (Float32, Decimal128(precision, scale)) => {
            decimals(array.as_primitive::<Float32Type>(), f32::DIGITS, *precision, *scale)
        }
        (Float64, Decimal128(precision, scale)) => {
            decimals(array.as_primitive::<Float64Type>(), f64::DIGITS, *precision, *scale)
        }
        (Date32, Timestamp(..)) => {
            let dates = array.as_primitive::<Date32Type>();
            let times = dates.unary_opt::<_, TimestampMicrosecondType>(midnight);
            Arc::new(times.with_data_type(to.clone()))
        }
        (Timestamp(..), Timestamp(..)) => Arc::new(timestamps().clone().with_data_type(to.clone())),
        (Timestamp(..), Date32) => Arc::new(timestamps().unary::<_, Date32Type>(day_of)),
        (Timestamp(..), Time64(_)) => {
            let time = |micros: i64| (!is_infinite(micros)).then(|| micros.rem_euclid(DAY_MICROS));
            Arc::new(timestamps().unary_opt::<_, Time64MicrosecondType>(time))
        }
        (Timestamp(..), _) => {
            let finite = |micros: i64| (!is_infinite(micros)).then_some(micros);
            convert_or_null(
                &(Arc::new(timestamps().unary_opt::<_, Int64Type>(finite)) as ArrayRef),
                to,
            )?
            .0
        }
        (Date32, Int32 | Int64) => {
            let finite = |day: i32| (!is_infinite_day(day)).then_some(day.into());
            let days = array.as_primitive::<Date32Type>().unary_opt::<_, Int64Type>(finite);
            convert_or_null(&(Arc::new(days) as ArrayRef), to)?.0
        }
        (Time64(_), Interval(_)) => {
            let interval = |micros: i64| IntervalMonthDayNano::new(0, 0, micros.wrapping_mul(1000));
            let times = array.as_primitive::<Time64MicrosecondType>();
            Arc::new(times.unary::<_, IntervalMonthDayNanoType>(interval))
        }
        (Interval(_), Time64(_)) => {
            let time =
                |value: IntervalMonthDayNano| (value.nanoseconds / 1000).rem_euclid(DAY_MICROS);
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            Arc::new(intervals.unary::<_, Time64MicrosecondType>(time))
        }
        _ => convert_or_null(array, to)?.0,
    })
}

/// A DOUBLE as a REAL, unless it would round to infinity or to zero.
fn narrowed(wide: f64) -> Option<f32> {
    let narrow = wide as f32;
    let is_lost = narrow.is_infinite() != wide.is_infinite() || (narrow == 0.0) != (wide == 0.0);
    if is_lost { None } else { Some(narrow) }
}

/// `value / 10^scale`, rounded once.
fn nearest_real(value: i128, scale: i8) -> f32 {
    // A DOUBLE has 29 more bits. Rounding twice goes wrong only if they are exactly a half.
    let wide = nearest_float(value, scale);
    if wide.to_bits() & ((1 << 29) - 1) != 1 << 28 {
        return wide as f32;
    }
    format!("{value}e{}", -i32::from(scale)).parse().unwrap_or(wide as f32)
}

/// Floats as decimals. As in PostgreSQL, only the `digits` that any such float is sure of are kept,
/// so that 1.005 is not taken for 1.00499999999999989.
fn decimals<T: ArrowPrimitiveType>(
    floats: &PrimitiveArray<T>,
    digits: u32,
    precision: u8,
    scale: i8,
) -> ArrayRef
where
    T::Native: LowerExp,
{
    let places = digits as usize - 1;
    let mut text = String::new();
    let decimal = |float: Option<T::Native>| {
        text.clear();
        write!(text, "{:.places$e}", float?).ok()?;
        input::decimal(&text, precision, scale).ok()
    };
    let decimals: Decimal128Array = floats.iter().map(decimal).collect();
    Arc::new(decimals.with_data_type(DataType::Decimal128(precision, scale)))
}
