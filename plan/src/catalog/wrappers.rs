//! Entries that run another entry: in a time zone, or with NULL in the place of its errors.
//!
//! Each takes the other's signature first. Having names of their own keeps the rules that know
//! `date_trunc` or a cast from taking such a call for the plain one.

use arrow::array::{Array, ArrayRef, AsArray, new_null_array};
use arrow::compute::concat;
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Result, Showing};

use super::function::Kind::{Any, Text};
use super::function::Zoning;
use super::{Arguments, Function, spread, with_signature};
use crate::running::check_watch;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[(
    "Wrappers",
    &[
        // `(signature, zone, argument, ...)`
        Function::new("__zoned", &[Text, Text, Any], Any, zoned).repeating().takes_nulls(),
        // `(signature, argument, ...)`
        Function::new("__safe", &[Text, Any], Any, safe).repeating().takes_nulls(),
    ],
)];

fn constant<'a>(call: &Arguments<'a>, at: usize) -> &'a str {
    call.values[at].as_string::<i32>().value(0)
}

fn wrapped(call: &Arguments) -> Result<&'static Function> {
    let signature = constant(call, 0);
    let unknown = || format!("a stored plan calls {signature}, which does not exist");
    with_signature(signature).ok_or_else(|| Code::UndefinedFunction.error(unknown()))
}

fn zoned(call: &Arguments) -> Result<ArrayRef> {
    let function = wrapped(call)?;
    let zone = Zone::of_arrow_name(constant(call, 1))?;
    let mut values = call.values[2..].to_vec();
    if function.zoning == Zoning::Shows {
        values = values.iter().map(|it| Showing::InZone(zone).column(it)).collect::<Result<_>>()?;
    }
    (function.kernel)(&Arguments { values: &values, name: function.name, zone, ..*call })
}

fn safe(call: &Arguments) -> Result<ArrayRef> {
    let function = wrapped(call)?;
    or_null(function, &Arguments { values: &call.values[1..], name: function.name, ..*call })
}

/// Halves the rows until those that fail stand alone.
fn or_null(function: &Function, call: &Arguments) -> Result<ArrayRef> {
    let error = match (function.kernel)(call) {
        Ok(results) => return spread(&results, call.rows),
        Err(error) => error,
    };
    // A statement that is being stopped has not failed on a value.
    check_watch()?;
    if call.rows == 1 {
        return if error.is(Code::Limit) {
            Err(error)
        } else {
            Ok(new_null_array(call.returns, 1))
        };
    }
    let part = |start: usize, rows: usize| {
        let slice = |it: &ArrayRef| if it.len() == 1 { it.clone() } else { it.slice(start, rows) };
        let values = Vec::from_iter(call.values.iter().map(slice));
        or_null(function, &Arguments { values: &values, rows, ..*call })
    };
    let half = call.rows / 2;
    Ok(concat(&[&part(0, half)?, &part(half, call.rows - half)?])?)
}
