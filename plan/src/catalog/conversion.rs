//! Casts, structs, and the functions that give equal values one form.
//!
//! A cast's second argument is a NULL of the wanted type, which shows that type in a printed plan.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StructArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Int64Type};
use viewmill_change::{
    Column, Result, as_key, cast_in, cast_or_null_in, convert, convert_or_null, one_nan,
};

use super::function::Kind::{Any, Int8};
use super::{Arguments, Function, Given};

pub(super) static SECTIONS: &[(&str, &[Function])] = &[(
    "Conversions",
    &[
        Function::new("__cast", &[Any, Any], Any, |call| {
            cast_in(&call.array(0)?, call.returns, call.zone)
        })
        .returning(second)
        .in_zone(),
        Function::new("__try_cast", &[Any, Any], Any, |call| {
            cast_or_null_in(&call.array(0)?, call.returns, call.zone)
        })
        .returning(second)
        .in_zone()
        .never_fails(),
        // These two are the casts of the plans that were stored under the first semantics.
        Function::new("__convert", &[Any, Any], Any, |call| convert(&call.array(0)?, call.returns))
            .returning(second),
        Function::new("__try_convert", &[Any, Any], Any, try_convert).returning(second),
        // `(time, digits)`: the cast to `TIMESTAMP(digits)` or `TIME(digits)`.
        Function::new("__round_time", &[Any, Int8], Any, round_time).never_fails(),
        Function::new("__key", &[Any], Any, |call| Ok(as_key(&call.array(0)?))).never_fails(),
        Function::new("__one_nan", &[Any], Any, |call| Ok(one_nan(&call.array(0)?))).never_fails(),
        // The binder gives these two their result types, which hold the fields' names.
        Function::new("__struct", &[Any], Any, make_struct).repeating().takes_nulls().never_fails(),
        Function::new("__field", &[Any, Int8], Any, field).never_fails(),
    ],
)];

fn second(given: &[Given]) -> DataType {
    given[1].data_type.clone()
}

fn try_convert(call: &Arguments) -> Result<ArrayRef> {
    let (values, misfits) = convert_or_null(&call.array(0)?, call.returns)?;
    let mut has_failed = vec![false; values.len()];
    for row in misfits {
        has_failed[row] = true;
    }
    Ok(nullif(&values, &BooleanArray::from(has_failed))?)
}

fn round_time(call: &Arguments) -> Result<ArrayRef> {
    let second_digits = Some(call.values[1].as_primitive::<Int64Type>().value(0) as u8);
    Ok(Column { second_digits, ..Column::new("", call.returns.clone()) }.rounded(call.array(0)?))
}

fn make_struct(call: &Arguments) -> Result<ArrayRef> {
    let DataType::Struct(fields) = call.returns else { unreachable!("it is bound as a struct") };
    Ok(Arc::new(StructArray::try_new(fields.clone(), call.arrays()?, None)?))
}

/// The field at a position, counted from zero.
fn field(call: &Arguments) -> Result<ArrayRef> {
    let structs = call.array(0)?;
    let position = call.values[1].as_primitive::<Int64Type>().value(0) as usize;
    let values = structs.as_struct().column(position);
    if structs.null_count() == 0 {
        return Ok(values.clone());
    }
    Ok(nullif(values, &is_null(&structs)?)?)
}
