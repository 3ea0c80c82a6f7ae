//! Which of our types holds each of PostgreSQL's. Values arrive as text, so any other type is `TEXT`.

use arrow::datatypes::DataType;
use viewmill_change::types::{self, MAX_DIGITS};
use viewmill_postgres::Attribute;

pub(super) const BPCHAR: u32 = 1042;
/// These are `text` and `varchar`.
pub(super) const TEXTS: [u32; 2] = [25, 1043];
const JSON: u32 = 114;
const NUMERIC: u32 = 1700;
/// That of a `DECIMAL` with no size.
const USUAL_SCALE: i8 = 9;

/// The type that a column gets unless it is declared.
pub(super) fn natural(attribute: &Attribute) -> DataType {
    let element = match attribute.base_oid {
        16 => DataType::Boolean,
        17 => DataType::Binary,
        21 => DataType::Int16,
        23 => DataType::Int32,
        20 | 26 => DataType::Int64,
        700 => DataType::Float32,
        701 => DataType::Float64,
        NUMERIC => decimal(attribute.base_modifier),
        1082 => DataType::Date32,
        1083 => types::TIME,
        1114 => types::TIMESTAMP,
        1184 => types::timestamptz(),
        1186 => types::INTERVAL,
        JSON | 3802 => types::JSONB,
        2950 => types::UUID,
        _ => DataType::Utf8,
    };
    (0..attribute.dimensions).fold(element, |element, _| types::list(element))
}

fn decimal(modifier: i32) -> DataType {
    let most = i32::from(MAX_DIGITS);
    if modifier < 4 {
        return DataType::Decimal128(MAX_DIGITS, USUAL_SCALE);
    }
    // The precision is in the upper half, and the scale in the lowest 11 bits, with a sign.
    let precision = (modifier - 4) >> 16;
    let scale = (((modifier - 4) & 0x7ff) ^ 0x400) - 0x400;
    let digits = (precision - scale.min(0)).max(scale);
    if digits <= most {
        DataType::Decimal128(digits as u8, scale.max(0) as i8)
    } else {
        DataType::Decimal128(MAX_DIGITS, scale.clamp(0, most / 2) as i8)
    }
}

/// The type of a value, or of the elements of an array at any depth.
pub(super) fn element(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::List(item) => element(item.data_type()),
        other => other,
    }
}

/// Whether a column that is `declared` so can be read from one with this `natural` type. Each value
/// that does not fit must then be an error, and two keys must never become one.
pub(super) fn can_hold(declared: &DataType, natural: &DataType, is_key: bool) -> bool {
    use DataType::*;
    match (natural, declared) {
        _ if declared == natural => true,
        (_, Utf8) => true,
        (List(_), List(_)) => can_hold(element(declared), element(natural), is_key),
        (Utf8, _) => !is_key && types::fields(element(declared)).is_none(),
        (Float32 | Float64, _) => !is_key && declared.is_numeric(),
        (_, Float32 | Float64) => !is_key && natural.is_numeric(),
        (Date32 | Timestamp(..), Timestamp(..)) => true,
        _ => natural.is_numeric() && declared.is_numeric(),
    }
}

/// Whether a value that can be large gives its own text back, once it is held as `data_type`.
pub(super) fn keeps_text(attribute: &Attribute, data_type: &DataType) -> bool {
    let Attribute { base_oid, base_modifier, dimensions, .. } = *attribute;
    let is_free_form = base_oid == JSON || base_oid == NUMERIC && base_modifier < 0;
    let natural = natural(attribute);
    let can_be_large = dimensions > 0 || matches!(natural, DataType::Utf8 | types::JSONB);
    !can_be_large || *data_type == DataType::Utf8 || *data_type == natural && !is_free_form
}
