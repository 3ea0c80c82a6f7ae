//! SQL's `CAST`, which also reads quoted literals and fits values to their columns. It gives
//! PostgreSQL's values and SQLSTATEs.
//!
//! Every cast first makes NULL of what does not fit, which is all that `TRY_CAST` needs. `CAST` then
//! looks for a value that has become NULL, and goes over that one again to say what is wrong.

mod nested;
mod scalar;

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, IntervalMonthDayNanoArray, StringArray, new_null_array,
};
use arrow::datatypes::DataType;

use crate::convert::misfits;
use crate::input::interval::{self, Unit};
use crate::input::{Fault, Reader};
use crate::{Code, Error, Result, convert_or_null, text, types};

/// The values as another type. The first that does not fit is an error.
pub fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let values = cast_or_null(array, to)?;
    match misfits(array, &values).first() {
        Some(&row) => Err(explain(&array.slice(row, 1), &types::canonical(to))),
        None => Ok(values),
    }
}

/// The values as another type, with NULL for each that does not fit in whole or in part.
pub fn cast_or_null(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let from = array.data_type();
    if from == to {
        return Ok(array.clone());
    }
    if !can_cast(from, to) {
        let message = format!("{} cannot be cast to {}", types::name(from), types::name(to));
        return Err(Code::CannotCast.error(message));
    }
    match (from, to) {
        (DataType::Null, _) => Ok(new_null_array(to, array.len())),
        (DataType::List(_), DataType::List(item)) => {
            nested::lists(array.as_list(), item, cast_or_null)
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            nested::structs(array.as_struct(), fields, cast_or_null)
        }
        _ if types::canonical(from) != *from => {
            cast_or_null(&convert_or_null(array, &types::canonical(from))?.0, to)
        }
        _ if types::canonical(to) != *to => {
            Ok(convert_or_null(&cast_or_null(array, &types::canonical(to))?, to)?.0)
        }
        (_, DataType::Utf8) => Ok(Arc::new(text::cast_to_text(array)?)),
        (DataType::Utf8, DataType::List(_)) => {
            cast_or_null(&Reader::new(array.as_string()).read(to), to)
        }
        (DataType::Utf8, _) => Ok(Reader::new(array.as_string()).read(to)),
        _ => scalar::cast_or_null(array, to),
    }
}

/// Whether there is a cast between two types.
pub fn can_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        _ if from == to => true,
        (Null, _) | (_, Utf8) => true,
        (List(from), List(to)) => can_cast(from.data_type(), to.data_type()),
        (Struct(from), Struct(to)) => nested::places(from, to).is_some_and(|places| {
            from.iter()
                .zip(places)
                .all(|(field, at)| can_cast(field.data_type(), to[at].data_type()))
        }),
        (Utf8, List(item)) => can_cast(from, item.data_type()),
        _ if types::canonical(from) != *from || types::canonical(to) != *to => {
            can_cast(&types::canonical(from), &types::canonical(to))
        }
        (Utf8, _) => !to.is_nested(),
        _ => scalar::can_cast(from, to),
    }
}

/// The error for the one value in `value`, which does not fit. In an array or a struct, it names the
/// part that is at fault.
fn explain(value: &ArrayRef, to: &DataType) -> Error {
    let error = match (value.data_type(), to) {
        (DataType::List(_), DataType::List(item)) => {
            cast(&value.as_list::<i32>().value(0), item.data_type()).err()
        }
        (DataType::Struct(from), DataType::Struct(fields)) => {
            let places = nested::places(from, fields).unwrap_or_default();
            let mut parts = value.as_struct().columns().iter().zip(places);
            parts.find_map(|(part, at)| cast(part, fields[at].data_type()).err())
        }
        (DataType::Utf8, _) => {
            let mut reader = Reader::new(value.as_string());
            let read = reader.read(to);
            match reader.fault {
                Some(fault) => Some(fault.error(value, to)),
                None => cast(&read, to).err(),
            }
        }
        _ => None,
    };
    error.unwrap_or_else(|| Fault::Range.error(value, to))
}

/// The one value of `INTERVAL 'text' unit`.
///
/// `unit` is the last field, such as `month` for `YEAR TO MONTH`. It is `minute to second` for that
/// range, the only one whose first field matters: there, `1:02` is not hours and minutes.
pub fn interval_in_unit(text: &str, unit: &str) -> Result<ArrayRef> {
    let pair_has_seconds = unit == "minute to second";
    let Some(unit) = Unit::named(if pair_has_seconds { "second" } else { unit }) else {
        return Err(Code::Syntax.error(format!("{unit} is not a unit of an interval")));
    };
    match interval::in_unit(text, unit, pair_has_seconds) {
        Ok(value) => Ok(Arc::new(IntervalMonthDayNanoArray::from(vec![value]))),
        Err(fault) => {
            let value: ArrayRef = Arc::new(StringArray::from(vec![text]));
            Err(fault.error(&value, &types::INTERVAL))
        }
    }
}
