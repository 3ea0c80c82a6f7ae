//! Series of numbers in equal steps, as one array for each row.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal128Array, Int32Array, Int64Array, ListArray, NullBufferBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use viewmill_change::{Code, Result, types};

use super::exact::Exact;
use crate::catalog::arguments::Arguments;
use crate::catalog::decimal::{self, Size};
use crate::catalog::function::Given;

/// The most values in all the series of one batch.
const MAX_SERIES_VALUES: usize = 10_000_000;

/// One row's series. It holds `end` only if a step lands on it.
struct Series {
    start: i128,
    end: i128,
    step: i128,
}

impl Series {
    fn count(&self) -> u128 {
        if self.start != self.end && (self.start < self.end) != (self.step > 0) {
            return 0;
        }
        self.start.abs_diff(self.end) / self.step.unsigned_abs() + 1
    }
}

pub(super) fn list_type(given: &[Given]) -> DataType {
    types::list(given[0].data_type.clone())
}

/// The values lie between the first two arguments, and have the places of the start and the step.
pub(super) fn decimal_list_type(given: &[Given]) -> DataType {
    let start = Size::of(&given[0].data_type);
    let end = Size::of(&given[1].data_type);
    let step_scale = given.get(2).map_or(0, |step| Size::of(&step.data_type).scale);
    let whole_digits = start.whole_digits().max(end.whole_digits());
    types::list(Size::new(whole_digits, start.scale.max(step_scale)).data_type())
}

/// The integers through the end.
pub(super) fn through<T: Exact>(call: &Arguments) -> Result<ArrayRef> {
    let series = read_series::<T>(call);
    lists(call, |row| Ok(series(row)))
}

/// The integers before the end.
pub(super) fn before(call: &Arguments) -> Result<ArrayRef> {
    let series = read_series::<i64>(call);
    lists(call, |row| Ok(series(row).map(|all| Series { end: all.end - all.step.signum(), ..all })))
}

/// Reads a row's series from `(end)`, `(start, end)` or `(start, end, step)`.
fn read_series<T: Exact>(call: &Arguments) -> impl Fn(usize) -> Option<Series> {
    let columns = Vec::from_iter((0..call.values.len()).map(|at| call.column::<T>(at)));
    move |row| {
        let number = |at: usize| columns[at].get(row).map(Into::<i128>::into);
        Some(match columns.len() {
            1 => Series { start: 0, end: number(0)?, step: 1 },
            2 => Series { start: number(0)?, end: number(1)?, step: 1 },
            _ => Series { start: number(0)?, end: number(1)?, step: number(2)? },
        })
    }
}

pub(super) fn of_decimals(call: &Arguments) -> Result<ArrayRef> {
    let scale = Size::of(element_type(call)).scale;
    let given = read_series::<i128>(call);
    let start_scale = decimal::scale_of(call, 0);
    let end_scale = decimal::scale_of(call, 1);
    let step_scale = if call.values.len() > 2 { decimal::scale_of(call, 2) } else { 0 };
    let rescaled = |digits: i128, from: i8| {
        let wide = decimal::shifted(digits, scale - from);
        wide.and_then(decimal::within_digits).ok_or_else(decimal::overflow)
    };
    // An end with more places than the values have is moved towards the start, to one that they can be.
    let unit = decimal::power_of_ten((end_scale - scale).into()).unwrap_or(1);
    lists(call, |row| {
        let Some(Series { start, end, step }) = given(row) else {
            return Ok(None);
        };
        let end = if step > 0 { end.div_euclid(unit) } else { -(-end).div_euclid(unit) };
        Ok(Some(Series {
            start: rescaled(start, start_scale)?,
            end: rescaled(end, end_scale)?,
            step: rescaled(step, step_scale)?,
        }))
    })
}

fn element_type<'a>(call: &Arguments<'a>) -> &'a DataType {
    match call.returns {
        DataType::List(item) => item.data_type(),
        other => other,
    }
}

/// Writes out each row's series. None is NULL.
fn lists(call: &Arguments, series: impl Fn(usize) -> Result<Option<Series>>) -> Result<ArrayRef> {
    let element = element_type(call);
    let mut all = Vec::with_capacity(call.rows);
    let mut counts = Vec::with_capacity(call.rows);
    let mut nulls = NullBufferBuilder::new(call.rows);
    let mut total = 0;
    for row in 0..call.rows {
        let Some(one) = series(row)? else {
            nulls.append_null();
            counts.push(0);
            continue;
        };
        if one.step == 0 {
            return Err(Code::BadOption.error(format!("{}: the step cannot be zero", call.name)));
        }
        let count = one.count();
        if count > (MAX_SERIES_VALUES - total) as u128 {
            let message = format!("{}: over {MAX_SERIES_VALUES} values at once", call.name);
            return Err(Code::Limit.error(message));
        }
        total += count as usize;
        nulls.append_non_null();
        counts.push(count as usize);
        all.push((one, count as i128));
    }
    // Each value lies between a start and an end, so it fits, even if the product on the way wraps.
    let numbers = all.iter().flat_map(|(one, count)| {
        (0..*count).map(move |at| one.start.wrapping_add(at.wrapping_mul(one.step)))
    });
    let values: ArrayRef = match element {
        DataType::Int32 => Arc::new(Int32Array::from(Vec::from_iter(numbers.map(|n| n as i32)))),
        DataType::Int64 => Arc::new(Int64Array::from(Vec::from_iter(numbers.map(|n| n as i64)))),
        _ => {
            Arc::new(Decimal128Array::from(Vec::from_iter(numbers)).with_data_type(element.clone()))
        }
    };
    let item = Arc::new(Field::new_list_field(element.clone(), true));
    Ok(Arc::new(ListArray::try_new(
        item,
        OffsetBuffer::from_lengths(counts),
        values,
        nulls.finish(),
    )?))
}
