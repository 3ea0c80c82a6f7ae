//! Refuses the calls whose results would be too great to hold or have no meaning, before DataFusion starts on them.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::datatypes::{DataType, Date32Type, IntervalMonthDayNano, TimestampMicrosecondType};
use viewmill_change::{Code, Result, convert, is_infinite, is_infinite_day, types};

use crate::catalog::arguments::Arguments;
use crate::catalog::array::{Budget, bytes};

/// DataFusion may keep an index for each element that it is to make.
const INDEX_BYTES: usize = size_of::<u64>();

const DAY_MICROS: i128 = 86_400_000_000;
const SHORTEST_MONTH_DAYS: i128 = 28;

pub(super) fn check(call: &Arguments) -> Result<()> {
    match (call.name, call.values) {
        (name, values)
            if (name.starts_with("to_") || name == "range")
                && values.iter().any(has_infinite_time) =>
        {
            Err(Code::TimeOverflow.error(format!("{name} cannot take an infinite time")))
        }
        ("array_repeat", [copied, _]) | ("array_resize", [_, _, copied]) => {
            check_copies(call, copied)
        }
        ("array_resize", [arrays, _]) => match arrays.as_list_opt::<i32>() {
            Some(arrays) => check_copies(call, &new_null_array(&arrays.value_type(), 1)),
            None => Ok(()),
        },
        ("range", [_, _, step]) if *step.data_type() == types::INTERVAL => check_steps(call),
        _ => Ok(()),
    }
}

fn has_infinite_time(values: &ArrayRef) -> bool {
    let times = values.as_primitive_opt::<TimestampMicrosecondType>();
    let dates = values.as_primitive_opt::<Date32Type>();
    times.into_iter().flatten().flatten().any(is_infinite)
        || dates.into_iter().flatten().flatten().any(is_infinite_day)
}

/// The second argument is a count of copies of a value.
fn check_copies(call: &Arguments, copied: &ArrayRef) -> Result<()> {
    let counts = [convert(&call.values[1], &DataType::Int64)?];
    let counts = Arguments { values: &counts, ..*call };
    let counts = counts.column::<i64>(0);
    let mut budget = Budget::of(call);
    for row in 0..call.rows {
        let at = if copied.len() == 1 { 0 } else { row };
        let count = counts.get(row).unwrap_or(0).max(0) as usize;
        budget.spend(count, bytes(copied.as_ref(), at..at + 1) + INDEX_BYTES)?;
    }
    Ok(())
}

/// The arguments are two dates or times, and an interval to step by.
fn check_steps(call: &Arguments) -> Result<()> {
    let ends = [
        convert(&call.values[0], &types::TIMESTAMP)?,
        convert(&call.values[1], &types::TIMESTAMP)?,
    ];
    let ends = Arguments { values: &ends, ..*call };
    let starts = ends.column::<i64>(0);
    let stops = ends.column::<i64>(1);
    let steps = call.column::<IntervalMonthDayNano>(2);
    let mut budget = Budget::of(call);
    for row in 0..call.rows {
        let (Some(start), Some(stop), Some(step)) =
            (starts.get(row), stops.get(row), steps.get(row))
        else {
            continue;
        };
        let parts = [
            i128::from(step.months) * SHORTEST_MONTH_DAYS * DAY_MICROS,
            i128::from(step.days) * DAY_MICROS,
            i128::from(step.nanoseconds / 1000),
        ];
        // A step such as a month less 30 days can go round in a circle.
        if parts.iter().any(|&part| part < 0) && parts.iter().any(|&part| part > 0) {
            return Err(Code::BadOption.error("range: the parts of the step must have one sign"));
        }
        let span = i128::from(stop) - i128::from(start);
        let Some(count) = span.checked_div(parts.iter().sum()) else {
            return Err(Code::BadOption.error("range: the step cannot be zero"));
        };
        let count = usize::try_from(count.max(0)).unwrap_or(usize::MAX);
        budget.spend(count, size_of::<i64>() + INDEX_BYTES)?;
    }
    Ok(())
}
