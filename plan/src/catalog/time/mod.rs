//! Functions and operators of dates, times, timestamps and intervals. An entry for
//! `TIMESTAMPTZ` that needs a calendar asks for the session's zone. In UTC it is no slower than the one
//! for `TIMESTAMP`.

pub(super) mod batch;
pub(crate) mod calendar;
mod extract;
mod field;
mod justify;
mod make;
mod operators;
mod pattern;
pub(super) mod series;
mod truncate;
mod zones;

use super::function::Function;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[
    ("Rounding times", truncate::FUNCTIONS),
    ("Parts of times", extract::FUNCTIONS),
    ("Making times", make::FUNCTIONS),
    ("Times as text", pattern::FUNCTIONS),
    ("Time zones", zones::FUNCTIONS),
    ("Intervals", justify::FUNCTIONS),
    ("Series of times", series::FUNCTIONS),
    ("Operators on times", operators::FUNCTIONS),
];
