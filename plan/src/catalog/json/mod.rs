//! The functions and operators of `JSONB`. `JSON` is the same type, so each `json_` name is another
//! name of the `jsonb_` function.

mod building;
mod editing;
mod path;
mod reading;
mod sets;
mod testing;

use arrow::array::ArrayRef;
use viewmill_change::json::{Json, Writer};
use viewmill_change::{Code, Error, Result};

use super::{Arguments, Function};
use crate::running::make_room;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[
    ("Reading JSON", reading::FUNCTIONS),
    ("Testing JSON", testing::FUNCTIONS),
    ("Rows from JSON", sets::FUNCTIONS),
    ("Building JSON", building::FUNCTIONS),
    ("Changing JSON", editing::FUNCTIONS),
    ("JSON paths", path::FUNCTIONS),
];

/// The result, from the value that `write` writes for each row. A row for which it writes none is NULL.
fn write_each(
    call: &Arguments,
    mut write: impl FnMut(usize, &mut Writer) -> Result<()>,
) -> Result<ArrayRef> {
    let mut out = Writer::new(call.rows);
    let mut allowed_bytes = 0;
    for stride in call.strides() {
        for row in stride? {
            out.row(|out| write(row, out))?;
            if out.size() > allowed_bytes {
                make_room(out.size())?;
                allowed_bytes = 2 * out.size();
            }
        }
    }
    Ok(out.finish())
}

/// The error of a function that `needs` another kind of value.
fn unfit(needs: &str, value: Json) -> Error {
    Code::BadOption.error(format!("{needs}, not a JSON {}", value.kind().name()))
}

/// A step of a path such as `{a,0}` as an array's index.
fn index_of(step: &str) -> Option<i64> {
    step.trim_ascii_start().parse::<i32>().ok().map(i64::from)
}
