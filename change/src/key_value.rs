//! Arrow compares bits, but SQL holds some different bits equal: -0.0 and 0.0, all NaNs,
//! `1 day` and `24 hours`, and `1.0` and `1` in JSON. These functions give such values one form.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::{
    DataType, Float32Type, Float64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit,
    TimestampMicrosecondType,
};
use arrow::row::{Row, RowConverter};

use crate::{Result, json, types};

/// The values as keys: equal values have equal bits, and bit order is SQL's order.
pub fn as_key(array: &ArrayRef) -> ArrayRef {
    map_leaves(array, &|leaf| match leaf.data_type() {
        // Adding zero changes nothing but the sign of -0.0.
        DataType::Float32 | DataType::Float64 => floats(leaf, 0.0),
        &types::JSONB => json::keys(leaf),
        _ => Arc::new(
            leaf.as_primitive::<IntervalMonthDayNanoType>()
                .unary::<_, IntervalMonthDayNanoType>(justified),
        ),
    })
}

/// The columns of rows that `converter` made.
///
/// It leaves the least integer under a NULL, on which `date_trunc` overflows, so timestamps get zero.
pub fn decode_rows<'a>(
    converter: &RowConverter,
    rows: impl IntoIterator<Item = Row<'a>>,
) -> Vec<ArrayRef> {
    let cleared = |column: ArrayRef| match column.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, zone) if column.null_count() > 0 => {
            let times = column.as_primitive::<TimestampMicrosecondType>();
            Arc::new(
                times
                    .unary_opt::<_, TimestampMicrosecondType>(Some)
                    .with_timezone_opt(zone.clone()),
            )
        }
        _ => column,
    };
    let columns = converter.convert_rows(rows).expect("this converter made the bytes");
    columns.into_iter().map(cleared).collect()
}

/// The same values, with every NaN the positive one, which sorts above all numbers.
pub fn one_nan(array: &ArrayRef) -> ArrayRef {
    map_leaves(array, &|leaf| match leaf.data_type() {
        DataType::Float32 | DataType::Float64 => floats(leaf, -0.0),
        _ => leaf.clone(),
    })
}

fn floats(leaf: &ArrayRef, zero: f32) -> ArrayRef {
    match leaf.as_primitive_opt::<Float32Type>() {
        Some(values) => Arc::new(
            values.unary::<_, Float32Type>(|x| if x.is_nan() { f32::NAN } else { x + zero }),
        ),
        None => {
            Arc::new(leaf.as_primitive::<Float64Type>().unary::<_, Float64Type>(|x| {
                if x.is_nan() { f64::NAN } else { x + f64::from(zero) }
            }))
        }
    }
}

/// The interval of the same length in whole months of 30 days, whole days and a rest.
fn justified(interval: IntervalMonthDayNano) -> IntervalMonthDayNano {
    const DAY_NANOS: i128 = 86_400_000_000_000;
    let days = i128::from(interval.months) * 30 + i128::from(interval.days);
    let nanos = days * DAY_NANOS + i128::from(interval.nanoseconds);
    let days = nanos / DAY_NANOS;
    i32::try_from(days / 30).map_or(interval, |months| {
        IntervalMonthDayNano::new(months, (days % 30) as i32, (nanos % DAY_NANOS) as i64)
    })
}

fn map_leaves(array: &ArrayRef, change: &dyn Fn(&ArrayRef) -> ArrayRef) -> ArrayRef {
    match array.data_type() {
        other if !types::has_equal_forms(other) || *other == DataType::Float16 => array.clone(),
        DataType::List(_) => {
            let (field, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::new(field, offsets, map_leaves(&values, change), nulls))
        }
        DataType::Struct(_) => {
            let (fields, columns, nulls) = array.as_struct().clone().into_parts();
            let columns = columns.iter().map(|column| map_leaves(column, change)).collect();
            Arc::new(StructArray::new(fields, columns, nulls))
        }
        _ => change(array),
    }
}

/// Tells whether a row of `these` keys equals a row of `those`, in its bits.
pub fn equality(
    these: &[ArrayRef],
    those: &[ArrayRef],
) -> Result<impl Fn(usize, usize) -> bool + use<>> {
    let mut comparators = Vec::new();
    for (one, other) in these.iter().zip(those) {
        comparators.push(make_comparator(one, other, SortOptions::default())?);
    }
    Ok(move |one, other| comparators.iter().all(|compare| compare(one, other).is_eq()))
}
