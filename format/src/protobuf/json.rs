//! A decoded Protobuf message as JSON in the plain spelling. Protobuf's own JSON would not do: it
//! has bytes in base64, and spells durations, dates and decimals in ways that no column reads.

use std::fmt::{Debug, Display, Write};

use chrono::DateTime;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};
use viewmill_change::{Code, Result, text};

use super::renames::Rename;
use super::{MAX_DEPTH, bad};
use crate::MAX_RECORD_BYTES;
use crate::meaning::{decimal, hex};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// The message types that stand for one value, and not for a struct of their fields.
#[derive(Clone, Copy)]
pub(super) enum WellKnown {
    Timestamp,
    Duration,
    Date,
    TimeOfDay,
    /// Confluent's, of bytes and a scale.
    Decimal,
    /// Google's decimal, where empty text is zero.
    DecimalText,
    /// It stands for its first field.
    Wrapper,
    /// An object or an array of any JSON, in its first field.
    JsonContainer,
    /// Any JSON, in whichever of its fields is set.
    JsonValue,
}

impl WellKnown {
    pub fn of(message: &MessageDescriptor) -> Option<Self> {
        let name = message.full_name();
        Some(match name.strip_prefix("google.protobuf.") {
            Some("Timestamp") => Self::Timestamp,
            Some("Duration") => Self::Duration,
            Some("Struct" | "ListValue") => Self::JsonContainer,
            Some("Value") => Self::JsonValue,
            Some(
                "BoolValue" | "BytesValue" | "DoubleValue" | "FloatValue" | "Int32Value"
                | "Int64Value" | "StringValue" | "UInt32Value" | "UInt64Value",
            ) => Self::Wrapper,
            _ => match name {
                "google.type.Date" => Self::Date,
                "google.type.TimeOfDay" => Self::TimeOfDay,
                "google.type.Decimal" => Self::DecimalText,
                "confluent.type.Decimal" => Self::Decimal,
                _ => return None,
            },
        })
    }
}

/// Replaces `json` with the message. It has the `renamed` fields under their other names too.
pub(super) fn write(message: &DynamicMessage, renamed: &[Rename], json: &mut String) -> Result<()> {
    json.clear();
    write_message(message, renamed, 0, json)
}

fn write_message(
    message: &DynamicMessage,
    renamed: &[Rename],
    depth: usize,
    json: &mut String,
) -> Result<()> {
    let descriptor = message.descriptor();
    if let Some(known) = WellKnown::of(&descriptor) {
        return write_well_known(known, message, depth, json);
    }
    json.push('{');
    for (at, field) in descriptor.fields().enumerate() {
        json.push_str(if at > 0 { "," } else { "" });
        let own = renamed.iter().find(|rename| rename.field == field && !rename.has_other_name());
        write_member(
            message,
            field.name(),
            &field,
            own.map_or(&[], |own| &own.inside),
            depth,
            json,
        )?;
    }
    for Rename { name, field, inside } in renamed.iter().filter(|rename| rename.has_other_name()) {
        json.push(',');
        write_member(message, name, field, inside, depth, json)?;
    }
    json.push('}');
    Ok(())
}

fn write_member(
    message: &DynamicMessage,
    name: &str,
    field: &FieldDescriptor,
    renamed: &[Rename],
    depth: usize,
    json: &mut String,
) -> Result<()> {
    text::json_string(name, json);
    json.push(':');
    write_field(message, field, renamed, depth, json).map_err(|error| match depth {
        0 => error.at(format_args!("field \"{}\"", field.name())),
        _ => error,
    })
}

fn write_field(
    message: &DynamicMessage,
    field: &FieldDescriptor,
    renamed: &[Rename],
    depth: usize,
    json: &mut String,
) -> Result<()> {
    if field.supports_presence() && !message.has_field(field) {
        if field.is_required() {
            return Err(bad(format_args!("{} is required and absent", field.full_name())));
        }
        let has_default = field.field_descriptor_proto().default_value.is_some();
        if !has_default || field.containing_oneof().is_some() {
            json.push_str("null");
            return Ok(());
        }
    }
    write_value(&message.get_field(field), field, renamed, depth + 1, json)
}

/// `value` is that of `field`, or one of its items.
fn write_value(
    value: &Value,
    field: &FieldDescriptor,
    renamed: &[Rename],
    depth: usize,
    json: &mut String,
) -> Result<()> {
    if depth > MAX_DEPTH || json.len() > MAX_RECORD_BYTES {
        return Err(Code::Limit.error(format!(
            "the record is nested over {MAX_DEPTH} deep, or has over {} MiB as text",
            MAX_RECORD_BYTES >> 20
        )));
    }
    match value {
        Value::Bool(value) => put(value, json),
        Value::I32(value) => put(value, json),
        Value::I64(value) => put(value, json),
        Value::U32(value) => put(value, json),
        Value::U64(value) => put(value, json),
        Value::F32(value) => put_float(*value, json),
        Value::F64(value) => put_float(*value, json),
        Value::String(value) => text::json_string(value, json),
        Value::Bytes(value) => json.push_str(&hex(value)),
        Value::EnumNumber(number) => match field.kind() {
            Kind::Enum(names) if names.full_name() == "google.protobuf.NullValue" => {
                json.push_str("null");
            }
            Kind::Enum(names) if let Some(named) = names.get_value(*number) => {
                text::json_string(named.name(), json);
            }
            _ => put(number, json),
        },
        Value::Message(message) => write_message(message, renamed, depth, json)?,
        Value::List(items) => {
            json.push('[');
            for (at, item) in items.iter().enumerate() {
                json.push_str(if at > 0 { "," } else { "" });
                write_value(item, field, renamed, depth + 1, json)?;
            }
            json.push(']');
        }
        Value::Map(entries) => {
            let value_field = field.kind().as_message().and_then(|entry| entry.get_field(2));
            // Equal maps must give equal text, or a retraction would miss its row.
            let mut entries: Vec<(&MapKey, &Value)> = entries.iter().collect();
            entries.sort_unstable_by_key(|&(key, _)| key);
            json.push('{');
            for (at, (key, item)) in entries.into_iter().enumerate() {
                json.push_str(if at > 0 { "," } else { "" });
                put_key(key, json);
                json.push(':');
                write_value(item, value_field.as_ref().unwrap_or(field), &[], depth + 1, json)?;
            }
            json.push('}');
        }
    }
    Ok(())
}

fn write_well_known(
    known: WellKnown,
    message: &DynamicMessage,
    depth: usize,
    json: &mut String,
) -> Result<()> {
    let integer = |number: u32| match message.get_field_by_number(number).as_deref() {
        Some(Value::I32(value)) => i64::from(*value),
        Some(Value::I64(value)) => *value,
        _ => 0,
    };
    let out_of_range = || bad(format_args!("a {} is out of range", message.descriptor().name()));
    match known {
        WellKnown::Timestamp => {
            let nanos = integer(2);
            if !(0..NANOS_PER_SECOND).contains(&nanos) {
                return Err(out_of_range());
            }
            let instant =
                DateTime::from_timestamp(integer(1), nanos as u32).ok_or_else(out_of_range)?;
            put(format_args!("\"{}+00:00\"", instant.naive_utc()), json);
        }
        WellKnown::Duration => {
            let second = i128::from(NANOS_PER_SECOND);
            let nanos = i128::from(integer(1)) * second + i128::from(integer(2));
            let sign = if nanos < 0 { "-" } else { "" };
            let (whole, fraction) = (nanos.abs() / second, nanos.abs() % second);
            put(format_args!("\"{sign}{whole}.{fraction:09} seconds\""), json);
        }
        // A year of zero means a day of any year, which a DATE must not take for one in antiquity.
        WellKnown::Date if integer(1) == 0 => {
            put(format_args!("\"--{:02}-{:02}\"", integer(2), integer(3)), json);
        }
        WellKnown::Date => {
            put(format_args!("\"{:04}-{:02}-{:02}\"", integer(1), integer(2), integer(3)), json);
        }
        WellKnown::TimeOfDay => {
            let [hours, minutes, seconds, nanos] = [1, 2, 3, 4].map(integer);
            if !(0..NANOS_PER_SECOND).contains(&nanos) {
                return Err(out_of_range());
            }
            put(format_args!("\"{hours:02}:{minutes:02}:{seconds:02}.{nanos:09}\""), json);
        }
        WellKnown::Decimal => {
            let digits = message.get_field_by_number(1);
            let digits: &[u8] = match digits.as_deref() {
                Some(Value::Bytes(digits)) if !digits.is_empty() => digits,
                _ => &[0],
            };
            json.push_str(&decimal(digits, integer(3))?);
        }
        WellKnown::DecimalText => match message.get_field_by_number(1).as_deref() {
            Some(Value::String(digits)) if !digits.is_empty() => text::json_string(digits, json),
            _ => json.push('0'),
        },
        WellKnown::Wrapper | WellKnown::JsonContainer => match message.descriptor().get_field(1) {
            Some(field) => write_field(message, &field, &[], depth, json)?,
            None => json.push_str("null"),
        },
        WellKnown::JsonValue => match message.fields().next() {
            Some((field, value)) => write_value(value, &field, &[], depth + 1, json)?,
            None => json.push_str("null"),
        },
    }
    Ok(())
}

fn put(value: impl Display, json: &mut String) {
    write!(json, "{value}").expect("a string takes any text");
}

/// The Debug form of a float is its shortest, with an exponent where that is shorter.
fn put_float(value: impl Into<f64> + Debug + Copy, json: &mut String) {
    let wide: f64 = value.into();
    if wide.is_finite() {
        put(format_args!("{value:?}"), json);
    } else if wide.is_nan() {
        json.push_str("\"NaN\"");
    } else if wide > 0.0 {
        json.push_str("\"Infinity\"");
    } else {
        json.push_str("\"-Infinity\"");
    }
}

fn put_key(key: &MapKey, json: &mut String) {
    let shown: &dyn Display = match key {
        MapKey::String(key) => return text::json_string(key, json),
        MapKey::Bool(key) => key,
        MapKey::I32(key) => key,
        MapKey::I64(key) => key,
        MapKey::U32(key) => key,
        MapKey::U64(key) => key,
    };
    put(format_args!("\"{shown}\""), json);
}
