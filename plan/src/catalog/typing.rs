//! Which types meet, and as what. The rules are PostgreSQL's, for decimals of a fixed scale.
//!
//! `DataType::Null` is the type of what has none yet, also inside an array or a struct.

use arrow::datatypes::{DataType, Field};
use viewmill_change::types::{self, MAX_DIGITS};

use super::{Given, quotient_type};

/// The digits before the point and after it that hold every value of an exact type.
pub(super) fn digits(data_type: &DataType) -> Option<(u8, i8)> {
    match *data_type {
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => {
            Some((precision.saturating_sub(scale.max(0) as u8), scale))
        }
        _ => None,
    }
}

/// The decimal with these digits. Where they are too many, a large value fails and none is rounded.
pub(super) fn decimal((whole, scale): (u8, i8)) -> DataType {
    DataType::Decimal128((whole + scale as u8).clamp(1, MAX_DIGITS), scale)
}

/// A type's family, and its place there. A value converts by itself to a later place in its family.
pub(super) fn rank(data_type: &DataType) -> Option<(char, u32)> {
    use DataType::*;
    Some(match data_type {
        Int16 => ('n', 0),
        Int32 => ('n', 1),
        Int64 => ('n', 2),
        Decimal128(..) => ('n', 3),
        Float32 => ('n', 4),
        Float64 => ('n', 5),
        Date32 => ('t', 0),
        Timestamp(_, None) => ('t', 1),
        Timestamp(_, Some(_)) => ('t', 2),
        _ => return None,
    })
}

/// Whether a value of `from` may stand where one of `to` is wanted, with no `CAST`.
pub fn converts_implicitly(from: &DataType, to: &DataType) -> bool {
    match (from, to) {
        _ if from == to || from.is_null() => true,
        (&types::UUID, DataType::Utf8) => true,
        _ if types::is_enum(from) || types::is_enum(to) => false,
        (DataType::List(from), DataType::List(to)) => {
            converts_implicitly(from.data_type(), to.data_type())
        }
        (DataType::Struct(from), DataType::Struct(to)) => {
            from.len() == to.len()
                && from
                    .iter()
                    .zip(to)
                    .all(|(a, b)| converts_implicitly(a.data_type(), b.data_type()))
        }
        _ => rank(from).zip(rank(to)).is_some_and(|(a, b)| a.0 == b.0 && a.1 <= b.1),
    }
}

/// Whether every value of `from` is the same number as a `to`.
pub fn is_lossless(from: &DataType, to: &DataType) -> bool {
    converts_implicitly(from, to)
        && digits(from).zip(digits(to)).is_some_and(|(a, b)| a.0 <= b.0 && a.1 <= b.1)
}

fn common(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{List, Null, Struct};
    match (a, b) {
        _ if a == b => Some(a.clone()),
        (Null, other) | (other, Null) => Some(other.clone()),
        (&types::UUID, DataType::Utf8) | (DataType::Utf8, &types::UUID) => Some(DataType::Utf8),
        _ if types::is_enum(a) || types::is_enum(b) => None,
        (List(a), List(b)) => common(a.data_type(), b.data_type()).map(types::list),
        (Struct(first), Struct(second)) if first.len() == second.len() => {
            // A cast pairs the fields by name if both have the same names, and otherwise by position.
            let has_same_names = first.iter().all(|field| second.find(field.name()).is_some());
            let mut fields = Vec::new();
            for (position, field) in first.iter().enumerate() {
                let other =
                    if has_same_names { second.find(field.name())?.1 } else { &second[position] };
                let data_type = common(field.data_type(), other.data_type())?;
                fields.push(Field::new(field.name(), data_type, true));
            }
            Some(Struct(fields.into()))
        }
        _ => {
            let (first, second) = rank(a).zip(rank(b)).filter(|(a, b)| a.0 == b.0)?;
            let wider = if first.1 < second.1 { b } else { a };
            match digits(a).zip(digits(b)) {
                Some((a, b)) if wider.is_decimal() => Some(decimal((a.0.max(b.0), a.1.max(b.1)))),
                _ => Some(wider.clone()),
            }
        }
    }
}

/// The type that all of `values` are converted to where they meet, as in a `CASE` or a `UNION`.
pub fn common_type(values: &[Given]) -> Option<DataType> {
    let mut known = DataType::Null;
    for value in values {
        known = common(&known, &value.data_type)?;
    }
    for value in values.iter().filter(|value| value.data_type.is_null()) {
        known = common(&known, &literal_type(value, &known))?;
    }
    Some(types::canonical(&known))
}

/// The type that a value with none takes beside one of type `like`. It is `like`, except that a
/// decimal gets the digits that the value's own text needs.
pub fn literal_type(value: &Given, like: &DataType) -> DataType {
    match (like, &value.constant, value.text()) {
        (DataType::List(item), ..) => types::list(literal_type(value, item.data_type())),
        (DataType::Decimal128(..), _, Some(text)) => {
            let numbers = text.split(|c: char| !c.is_ascii_digit() && !".eE+-".contains(c));
            let sizes = numbers.map(digits_of);
            decimal(sizes.fold((0, 0), |a, b| (a.0.max(b.0), a.1.max(b.1))))
        }
        (DataType::Decimal128(_, scale), None, _) => quotient_type(*scale),
        _ => like.clone(),
    }
}

/// The digits before and after the point of a number as it is written.
fn digits_of(number: &str) -> (u8, i8) {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let exponent = i64::from(exponent.parse::<i16>().unwrap_or(0));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let whole = whole.trim_start_matches(['+', '-', '0']).len() as i64 + exponent;
    let whole = whole.clamp(0, MAX_DIGITS.into());
    let scale = (fraction.len() as i64 - exponent).clamp(0, i64::from(MAX_DIGITS) - whole);
    (whole as u8, scale as i8)
}
