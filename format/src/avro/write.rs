//! Rows in Avro's binary form. Every field may be null.
//!
//! Kafka Connect's `AvroConverter` knows Avro's logical types for decimals, dates and milliseconds.
//! It has none for microseconds, so those also get the `connect.name` that Debezium gives them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Fields, Float32Type, Float64Type, Int16Type, Int32Type,
    Int64Type, Time32MillisecondType, Time64MicrosecondType, TimeUnit, TimestampMicrosecondType,
    TimestampMillisecondType,
};
use num_bigint::BigInt;
use serde_json::{Value, json};
use viewmill_change::text::Printer;
use viewmill_change::{Code, Result, types};

/// The schema of a record called `name`.
///
/// A record inside it is named by its field's path, as `viewmill.value_fields.a.b_record` is for
/// `a.b`. Schemas are compatible only if their records' names match, so no name may depend on
/// which other columns there are.
pub(crate) fn schema_text(name: &str, fields: &Fields) -> Result<String> {
    Ok(record("viewmill", name, &format!("viewmill.{name}_fields"), fields)?.to_string())
}

/// `path` is the namespace of the records that are its fields.
fn record(namespace: &str, name: &str, path: &str, fields: &Fields) -> Result<Value> {
    let mut written = Vec::new();
    for field in fields {
        let own = field.name();
        if !own.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            || !own.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            let error =
                Code::Unsupported.error(format!("\"{own}\" cannot be the name of a field in Avro"));
            return Err(
                error.with_hint("rename it with AS, in ASCII letters, digits and underscores")
            );
        }
        let schema = nullable(path, own, field.data_type())?;
        written.push(json!({"name": own, "type": schema, "default": null}));
    }
    Ok(json!({"type": "record", "name": name, "namespace": namespace, "fields": written}))
}

/// The schema of the field `name` of the record at `path`.
fn nullable(path: &str, name: &str, data_type: &DataType) -> Result<Value> {
    let logical = |base: &str, logical: &str| json!({"type": base, "logicalType": logical});
    let micros = |logical: &str, named: &str| {
        let named = format!("io.debezium.time.{named}");
        json!({"type": "long", "logicalType": logical, "connect.name": named, "connect.version": 1})
    };
    let schema = match data_type {
        DataType::Boolean => json!("boolean"),
        DataType::Int16 => json!({"type": "int", "connect.type": "int16"}),
        DataType::Int32 => json!("int"),
        DataType::Int64 => json!("long"),
        DataType::Float32 => json!("float"),
        DataType::Float64 => json!("double"),
        DataType::Decimal128(digits, scale @ 0..) => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": digits, "scale": scale})
        }
        &types::JSONB => {
            json!({"type": "string", "connect.name": "io.debezium.data.Json", "connect.version": 1})
        }
        &types::UUID => logical("string", "uuid"),
        _ if *data_type == DataType::Utf8 || types::is_enum(data_type) => json!("string"),
        DataType::Binary => json!("bytes"),
        DataType::Date32 => logical("int", "date"),
        DataType::Time32(_) => logical("int", "time-millis"),
        DataType::Time64(_) => micros("time-micros", "MicroTime"),
        // Connect does not know `local-timestamp-millis`, and takes every timestamp for one in UTC.
        DataType::Timestamp(TimeUnit::Millisecond, _) => logical("long", "timestamp-millis"),
        DataType::Timestamp(_, None) => micros("local-timestamp-micros", "MicroTimestamp"),
        DataType::Timestamp(_, Some(_)) => micros("timestamp-micros", "MicroTimestamp"),
        // Avro's own duration has no sign and only milliseconds.
        DataType::Interval(_) => logical("string", "interval"),
        DataType::List(item) => {
            json!({"type": "array", "items": nullable(path, name, item.data_type())?})
        }
        DataType::Struct(fields) => {
            record(path, &format!("{name}_record"), &format!("{path}.{name}"), fields)?
        }
        other => {
            return Err(Code::Unsupported
                .error(format!("{} cannot be written as Avro", types::name(other))));
        }
    };
    Ok(json!(["null", schema]))
}

pub(super) fn long(value: i64, out: &mut Vec<u8>) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

pub(super) fn bytes(bytes: &[u8], out: &mut Vec<u8>) {
    long(bytes.len() as i64, out);
    out.extend(bytes);
}

pub(crate) fn write_row(columns: &[ArrayRef], row: usize, out: &mut Vec<u8>) -> Result<()> {
    columns.iter().try_for_each(|values| value(values, row, out))
}

fn value(values: &ArrayRef, row: usize, out: &mut Vec<u8>) -> Result<()> {
    long(values.is_valid(row).into(), out);
    match values.data_type() {
        _ if values.is_null(row) => {}
        DataType::Boolean => out.push(values.as_boolean().value(row).into()),
        DataType::Int16 => long(values.as_primitive::<Int16Type>().value(row).into(), out),
        DataType::Int32 => long(values.as_primitive::<Int32Type>().value(row).into(), out),
        DataType::Int64 => long(values.as_primitive::<Int64Type>().value(row), out),
        DataType::Float32 => {
            out.extend(values.as_primitive::<Float32Type>().value(row).to_le_bytes())
        }
        DataType::Float64 => {
            out.extend(values.as_primitive::<Float64Type>().value(row).to_le_bytes())
        }
        DataType::Decimal128(..) => bytes(
            &BigInt::from(values.as_primitive::<Decimal128Type>().value(row)).to_signed_bytes_be(),
            out,
        ),
        DataType::Utf8 => bytes(values.as_string::<i32>().value(row).as_bytes(), out),
        DataType::Binary => bytes(values.as_binary::<i32>().value(row), out),
        DataType::Date32 => long(values.as_primitive::<Date32Type>().value(row).into(), out),
        DataType::Time32(_) => {
            long(values.as_primitive::<Time32MillisecondType>().value(row).into(), out)
        }
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            long(values.as_primitive::<TimestampMillisecondType>().value(row), out)
        }
        DataType::Time64(_) => long(values.as_primitive::<Time64MicrosecondType>().value(row), out),
        DataType::Timestamp(..) => {
            long(values.as_primitive::<TimestampMicrosecondType>().value(row), out)
        }
        DataType::Struct(_) if !types::is_enum(values.data_type()) => {
            write_row(values.as_struct().columns(), row, out)?
        }
        DataType::List(_) => {
            let items = values.as_list::<i32>().value(row);
            if !items.is_empty() {
                long(items.len() as i64, out);
                (0..items.len()).try_for_each(|item| value(&items, item, out))?;
            }
            long(0, out);
        }
        _ => {
            let mut text = String::new();
            Printer::new(values)?.text(row, &mut text)?;
            bytes(text.as_bytes(), out);
        }
    }
    Ok(())
}
