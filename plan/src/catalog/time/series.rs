//! Functions that give many timestamps for a row: a series, and the starts of hopping windows.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, TimestampMicrosecondArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Result, is_infinite, types};

use super::calendar::{self, timestamp_overflow};
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Given, Kind::*};
use crate::catalog::interval::{self, Span};

/// The most values that the series of one batch may have together.
const MAX_SERIES_VALUES: usize = 10_000_000;

/// The most windows that one row may fall in.
pub const MAX_HOPS: i64 = 10_000;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("generate_series", &[Timestamptz, Timestamptz, Interval], Array, series)
        .returning(array_of_first)
        .rows()
        .in_zone()
        .doc("A row for each time from the first to the second, a step apart."),
    Function::new("generate_series", &[Timestamp, Timestamp, Interval], Array, series)
        .returning(array_of_first)
        .rows(),
    Function::new("generate_series", &[Date, Date, Interval], Array, date_series)
        .returning(|_| types::list(types::timestamptz()))
        .rows()
        .in_zone(),
    Function::new("hop_starts", &[Timestamp, Interval, Interval], Array, hop_starts)
        .returning(array_of_first)
        .takes_nulls()
        .doc("The starts of the windows that hold a time, given their slide and their size."),
    Function::new("hop_starts", &[Timestamptz, Interval, Interval], Array, hop_starts)
        .returning(array_of_first)
        .takes_nulls(),
];

fn array_of_first(given: &[Given]) -> DataType {
    types::list(given[0].data_type.clone())
}

fn series(call: &Arguments) -> Result<ArrayRef> {
    let firsts = call.column::<i64>(0);
    let lasts = call.column::<i64>(1);
    series_between(call, call.values[0].data_type(), |row| Ok(firsts.get(row).zip(lasts.get(row))))
}

fn date_series(call: &Arguments) -> Result<ArrayRef> {
    let firsts = call.column::<i32>(0);
    let lasts = call.column::<i32>(1);
    let midnight = |date: i32| {
        viewmill_change::midnight(date)
            .and_then(|local| call.zone.to_utc(local))
            .ok_or_else(timestamp_overflow)
    };
    series_between(call, &types::timestamptz(), |row| match (firsts.get(row), lasts.get(row)) {
        (Some(first), Some(last)) => Ok(Some((midnight(first)?, midnight(last)?))),
        _ => Ok(None),
    })
}

fn series_between(
    call: &Arguments,
    element: &DataType,
    bounds: impl Fn(usize) -> Result<Option<(i64, i64)>>,
) -> Result<ArrayRef> {
    let steps = call.column::<IntervalMonthDayNano>(2);
    let mut times = Vec::new();
    let mut counts = Vec::with_capacity(call.rows);
    let mut has_series = Vec::with_capacity(call.rows);
    for row in 0..call.rows {
        let before = times.len();
        let given = bounds(row)?.zip(steps.get(row));
        if let Some(((first, last), step)) = given {
            push_series(&mut times, first, last, Span::of(step), call.zone)?;
        }
        counts.push(times.len() - before);
        has_series.push(given.is_some());
    }
    Ok(lists(times, element, counts, Some(NullBuffer::from(has_series))))
}

fn push_series(times: &mut Vec<i64>, first: i64, last: i64, step: Span, zone: Zone) -> Result<()> {
    if step.length() == 0 {
        return Err(Code::BadOption.error("a series' step cannot be zero"));
    }
    let wanted = if step.length() > 0 { i64::MIN..=last } else { last..=i64::MAX };
    let mut time = first;
    while wanted.contains(&time) {
        if times.len() == MAX_SERIES_VALUES {
            let message = format!("a series may have at most {MAX_SERIES_VALUES} values");
            return Err(Code::Limit.error(message));
        }
        times.push(time);
        time = calendar::shift_in(time, step, zone).ok_or_else(timestamp_overflow)?;
    }
    Ok(())
}

fn hop_starts(call: &Arguments) -> Result<ArrayRef> {
    let times = call.column::<i64>(0);
    let slides = call.column::<IntervalMonthDayNano>(1);
    let sizes = call.column::<IntervalMonthDayNano>(2);
    let mut starts = Vec::new();
    let mut counts = Vec::with_capacity(call.rows);
    for row in 0..call.rows {
        let slide = window_length(slides.get(row))?;
        let size = window_length(sizes.get(row))?;
        if size / slide > MAX_HOPS {
            return Err(Code::Limit.error(format!("a row may be in at most {MAX_HOPS} windows")));
        }
        let before = starts.len();
        if let Some(endless) = times.get(row).filter(|time| is_infinite(*time)) {
            starts.push(endless);
        } else if let Some(time) = times.get(row) {
            let ages = (time.rem_euclid(slide)..size).step_by(slide as usize);
            starts.extend(ages.filter_map(|age| time.checked_sub(age)));
            starts[before..].reverse();
        }
        if i32::try_from(starts.len()).is_err() {
            return Err(Code::Limit.error("the rows of one batch are in too many windows"));
        }
        counts.push(starts.len() - before);
    }
    Ok(lists(starts, call.values[0].data_type(), counts, None))
}

fn window_length(length: Option<IntervalMonthDayNano>) -> Result<i64> {
    match length.and_then(interval::micros) {
        Some(micros @ 1..) => Ok(micros),
        _ => {
            let message = "a window's slide and size must be above zero and have no months";
            Err(Code::BadOption.error(message))
        }
    }
}

/// An array for each of `counts`, with that many of `times`.
fn lists(
    times: Vec<i64>,
    element: &DataType,
    counts: Vec<usize>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    let times = TimestampMicrosecondArray::from(times).with_data_type(element.clone());
    let item = Arc::new(Field::new_list_field(element.clone(), true));
    Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(counts), Arc::new(times), nulls))
}
