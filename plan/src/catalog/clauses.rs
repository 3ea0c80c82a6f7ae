//! The functions of the statement and its reader, and those that subqueries, set operations and
//! filters on the clock are planned with.

use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{ArrayRef, AsArray, ListArray, NullArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Int64Type};
use viewmill_change::{Code, Result, types};

use super::function::Kind::{Any, Bool, Int8, Text, Timestamptz};
use super::{Arguments, Function};

pub(super) static SECTIONS: &[(&str, &[Function])] = &[(
    "The statement and its reader",
    &[
        // Planning puts values in the place of these three.
        Function::new("now", &[], Timestamptz, unplanned)
            .stable()
            .never_fails()
            .also(&["current_timestamp", "statement_timestamp"])
            .doc("The time at which the statement began. A view can only [bound a column](sql.md#time) by it."),
        Function::new("clock_timestamp", &[], Timestamptz, |call| call.each(|_| Ok(Some(clock_micros()))))
            .volatile()
            .never_fails()
            .doc("The time at which it is called, which goes on during a statement."),
        Function::new("current_user", &[], Text, unplanned)
            .stable()
            .also(&["session_user"])
            .doc("The name of the user who reads the result."),
        Function::new("is_member", &[Text], Bool, unplanned)
            .stable()
            .doc("Whether that user has this name or this role."),
        // `(time, after)`: whether the clock is at or past `time`, or with `after` false, before it.
        // Only a view holds it, and keeps it with an operator.
        Function::new("__clock", &[Int8, Bool], Bool, unplanned),
        // `(value, rows)`: a scalar subquery's value, or an error if it had several rows.
        Function::new("__single", &[Any, Int8], Any, single).takes_nulls(),
        // `(n)`: an array of `n` NULLs, to be unnested.
        Function::new("__copies", &[Int8], Any, copies)
            .returning(|_| types::list(DataType::Null))
            .takes_nulls()
            .rows(),
        // `(id, bit, ...)`: those bits of a grouping set's number, as a number of their own.
        Function::new("__grouping", &[Int8, Int8], Int8, grouping).repeating().never_fails(),
    ],
)];

fn unplanned(_: &Arguments) -> Result<ArrayRef> {
    Err(Code::Unsupported.error("the clock and the reader's name cannot be used here"))
}

fn clock_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

fn single(call: &Arguments) -> Result<ArrayRef> {
    match arrow::compute::max(call.values[1].as_primitive::<Int64Type>()) {
        Some(2..) => Err(Code::Cardinality.error("a scalar subquery gave more than one row")),
        _ => call.array(0),
    }
}

fn copies(call: &Arguments) -> Result<ArrayRef> {
    let counts = call.column::<i64>(0);
    let lengths = (0..call.rows).map(|row| counts.get(row).unwrap_or(0).max(0) as usize);
    let total: usize = lengths.clone().sum();
    if total > i32::MAX as usize {
        return Err(Code::Limit.error(format!("a row may have at most {} copies", i32::MAX)));
    }
    let item = Arc::new(Field::new_list_field(DataType::Null, true));
    let offsets = OffsetBuffer::from_lengths(lengths);
    Ok(Arc::new(ListArray::new(item, offsets, Arc::new(NullArray::new(total)), None)))
}

fn grouping(call: &Arguments) -> Result<ArrayRef> {
    let bits = call.values[1..].iter().map(|bit| bit.as_primitive::<Int64Type>().value(0));
    call.map1(|id: i64| Ok(bits.clone().fold(0, |picked, bit| picked << 1 | id >> bit & 1)))
}
