//! Why a value does not fit a type. A fault costs nothing to make, which `TRY_CAST` needs, and is
//! put into words only for the value that is reported.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use crate::{Code, Error, text, types};

/// A value, or why the text is not one.
pub(crate) type Reading<T> = Result<T, Fault>;

#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Syntax,
    Range,
    /// One field of a date, time or interval is out of range.
    Field,
    /// An offset from UTC is out of range.
    Offset,
    UnknownZone,
    Hex,
    /// PostgreSQL has the value and we do not. The text is the hint.
    Unsupported(&'static str),
}

impl Fault {
    /// The error for the first of `values`.
    pub fn error(self, values: &ArrayRef, to: &DataType) -> Error {
        let value = text::excerpt(values, 0);
        let name = types::name(to);
        let code = match self {
            Fault::Syntax if to.is_temporal() => Code::BadTimeText,
            Fault::Syntax => Code::BadText,
            Fault::Field if *to == types::INTERVAL => Code::IntervalOverflow,
            Fault::Range | Fault::Field if to.is_temporal() => Code::TimeOverflow,
            Fault::Range | Fault::Field => Code::Overflow,
            Fault::Offset => Code::BadZoneOffset,
            Fault::UnknownZone | Fault::Hex => Code::BadOption,
            Fault::Unsupported(_) => Code::Unsupported,
        };
        let invalid = format!("{value} is not a valid {name}");
        match self {
            Fault::Syntax if *to == types::UUID => {
                code.error(format!("{invalid}: it must have 32 hexadecimal digits"))
            }
            Fault::Syntax => code.error(invalid),
            Fault::Range => code.error(format!("{value} is out of range for {name}")),
            Fault::Field => code.error(format!("{invalid}: a field is out of range")),
            Fault::Offset => code.error(format!("{invalid}: its offset is out of range")),
            Fault::UnknownZone => code.error(format!("{invalid}: its time zone is unknown")),
            Fault::Hex => code.error(invalid).with_hint("after \\x, each byte is two hex digits"),
            Fault::Unsupported(hint) => {
                code.error(format!("{value} is not supported as a value of {name}")).with_hint(hint)
            }
        }
    }
}
