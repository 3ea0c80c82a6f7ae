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
use crate::json::{self, Json, Writer};
use crate::zone::Zone;
use crate::{Code, Enum, Error, Result, Showing, convert_or_null, text, types};

/// The values as another type. The first that does not fit is an error.
pub fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    cast_in(array, to, Zone::UTC)
}

/// The values as another type, with NULL for each that does not fit in whole or in part.
pub fn cast_or_null(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    cast_or_null_in(array, to, Zone::UTC)
}

/// As [`cast`], where an instant's date, time and text are those of `zone`.
pub fn cast_in(array: &ArrayRef, to: &DataType, zone: Zone) -> Result<ArrayRef> {
    let values = cast_or_null_in(array, to, zone)?;
    let is_meant = |row: &usize| match array.data_type() {
        &types::JSONB => {
            types::is_composite(to)
                && Json::from_bytes(array.as_binary::<i64>().value(*row)).is_null()
        }
        // An infinite timestamp has no time of day.
        DataType::Timestamp(..) => *to == types::TIME,
        _ => false,
    };
    match misfits(array, &values).into_iter().find(|row| !is_meant(row)) {
        Some(row) => Err(explain(&array.slice(row, 1), &types::canonical(to), zone)),
        None => Ok(values),
    }
}

/// As [`cast_or_null`], in `zone`.
pub fn cast_or_null_in(array: &ArrayRef, to: &DataType, zone: Zone) -> Result<ArrayRef> {
    let from = array.data_type();
    if from == to {
        return Ok(array.clone());
    }
    if !can_cast(from, to) {
        let message = format!("{} cannot be cast to {}", types::name(from), types::name(to));
        return Err(Code::CannotCast.error(message));
    }
    let again = |array: &ArrayRef, to: &DataType| cast_or_null_in(array, to, zone);
    let shown = || Showing::InZone(zone).column(array);
    match (from, to) {
        (DataType::Null, _) => Ok(new_null_array(to, array.len())),
        (DataType::List(_), DataType::List(item)) => nested::lists(array.as_list(), item, &again),
        (DataType::Struct(_), DataType::Struct(fields)) => {
            nested::structs(array.as_struct(), fields, &again)
        }
        _ if types::canonical(from) != *from => {
            again(&convert_or_null(array, &types::canonical(from))?.0, to)
        }
        _ if types::canonical(to) != *to => {
            Ok(convert_or_null(&again(array, &types::canonical(to))?, to)?.0)
        }
        (_, DataType::Utf8) => Ok(Arc::new(text::cast_to_text(&shown()?)?)),
        (DataType::Utf8, DataType::List(_)) => {
            again(&Reader::new(array.as_string(), zone).read(to), to)
        }
        (DataType::Utf8, _) => Ok(Reader::new(array.as_string(), zone).read(to)),
        (&types::JSONB, _) => json::typed(array, to, zone),
        (_, &types::JSONB) => json::Source::new(&shown()?)?.column(),
        _ => scalar::cast_or_null(array, to, zone),
    }
}

/// Whether there is a cast between two types.
pub fn can_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        _ if from == to => true,
        (Null, _) | (_, Utf8) => true,
        (Utf8, _) if types::is_enum(to) => true,
        _ if types::is_enum(from) || types::is_enum(to) => false,
        (&types::JSONB, _) => json::can_become(to),
        (List(_) | Struct(_), &types::JSONB) => true,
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
fn explain(value: &ArrayRef, to: &DataType, zone: Zone) -> Error {
    let cast = |part: &ArrayRef, to: &DataType| cast_in(part, to, zone);
    let invalid = || format!("{} is not a valid {}", text::excerpt(value, 0), types::name(to));
    let error = match (value.data_type(), to) {
        (&types::JSONB, _) => json::mismatch(value, to, zone),
        (DataType::Utf8, &types::JSONB) => {
            let parsed = Writer::single(|out| out.parse(value.as_string::<i32>().value(0)));
            parsed.err().map(|error| error.at(invalid()))
        }
        (DataType::Utf8, _) if let Some(own) = Enum::of(to) => {
            let labels = text::shortened(own.labels.join(", "));
            Some(Code::BadText.error(invalid()).with_hint(format!("its labels are {labels}")))
        }
        (DataType::List(_), DataType::List(item)) => {
            cast(&value.as_list::<i32>().value(0), item.data_type()).err()
        }
        (DataType::Struct(from), DataType::Struct(fields)) => {
            let places = nested::places(from, fields).unwrap_or_default();
            let mut parts = value.as_struct().columns().iter().zip(places);
            parts.find_map(|(part, at)| cast(part, fields[at].data_type()).err())
        }
        (DataType::Utf8, _) => {
            let mut reader = Reader::new(value.as_string(), zone);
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
