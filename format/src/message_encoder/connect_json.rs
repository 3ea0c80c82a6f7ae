//! Rows as Kafka Connect's `JsonConverter` reads them by default: a schema and a payload, in which
//! dates and times are counts, and bytes and decimals are base64. Every field is optional.
//!
//! Connect has no type for microseconds, so they get the names that Debezium gives them.

use std::fmt::{Display, Write};

use arrow::array::{Array, ArrayRef, AsArray, ListArray};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Fields, Time32MillisecondType, Time64MicrosecondType,
    TimeUnit, TimestampMicrosecondType, TimestampMillisecondType,
};
use base64::prelude::{BASE64_STANDARD, Engine};
use num_bigint::BigInt;
use serde_json::{Value, json};
use viewmill_change::text::{self, Printer};
use viewmill_change::{Code, Result, types};

/// The schema of a struct called `name`.
pub(super) fn schema_text(name: &str, fields: &Fields) -> Result<String> {
    let mut schema = structure(fields)?;
    schema["optional"] = false.into();
    schema["name"] = format!("viewmill.{name}").into();
    Ok(schema.to_string())
}

fn structure(fields: &Fields) -> Result<Value> {
    let mut described = Vec::new();
    for field in fields {
        let mut schema = optional(field.data_type())?;
        schema["field"] = field.name().as_str().into();
        described.push(schema);
    }
    Ok(json!({"type": "struct", "fields": described}))
}

fn optional(data_type: &DataType) -> Result<Value> {
    let plain = |base: &str| json!({"type": base});
    let named = |base: &str, name: &str| json!({"type": base, "name": name, "version": 1});
    let mut schema = match data_type {
        DataType::Boolean => plain("boolean"),
        DataType::Int16 => plain("int16"),
        DataType::Int32 => plain("int32"),
        DataType::Int64 => plain("int64"),
        DataType::Float32 => plain("float"),
        DataType::Float64 => plain("double"),
        DataType::Utf8 | DataType::Interval(_) => plain("string"),
        &types::JSONB => named("string", "io.debezium.data.Json"),
        &types::UUID => named("string", "io.debezium.data.Uuid"),
        _ if types::is_enum(data_type) => plain("string"),
        DataType::Binary => plain("bytes"),
        DataType::Decimal128(digits, scale) => {
            let mut schema = named("bytes", "org.apache.kafka.connect.data.Decimal");
            schema["parameters"] = json!({
                "scale": scale.to_string(),
                "connect.decimal.precision": digits.to_string(),
            });
            schema
        }
        DataType::Date32 => named("int32", "org.apache.kafka.connect.data.Date"),
        DataType::Time32(_) => named("int32", "org.apache.kafka.connect.data.Time"),
        DataType::Time64(_) => named("int64", "io.debezium.time.MicroTime"),
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            named("int64", "org.apache.kafka.connect.data.Timestamp")
        }
        DataType::Timestamp(..) => named("int64", "io.debezium.time.MicroTimestamp"),
        DataType::List(item) => json!({"type": "array", "items": optional(item.data_type())?}),
        DataType::Struct(fields) => structure(fields)?,
        other => {
            return Err(Code::Unsupported
                .error(format!("{} cannot be written with json_schema", types::name(other))));
        }
    };
    schema["optional"] = true.into();
    Ok(schema)
}

/// A message for each of the `rows` rows of `columns`.
pub(super) fn encode(
    schema: &str,
    fields: &Fields,
    columns: &[ArrayRef],
    rows: usize,
) -> Result<Vec<Vec<u8>>> {
    let writers = writers(columns)?;
    let mut messages = Vec::with_capacity(rows);
    let mut json = String::new();
    for row in 0..rows {
        json.clear();
        json.extend(["{\"schema\":", schema, ",\"payload\":"]);
        write_object(fields, &writers, row, &mut json)?;
        json.push('}');
        messages.push(json.as_bytes().to_vec());
    }
    Ok(messages)
}

/// Writes the values of one array.
struct Writer<'a> {
    values: &'a ArrayRef,
    shape: Shape<'a>,
}

enum Shape<'a> {
    Scalar(Printer<'a>),
    List(&'a ListArray, Box<Writer<'a>>),
    Struct(&'a Fields, Vec<Writer<'a>>),
}

fn writers(columns: &[ArrayRef]) -> Result<Vec<Writer<'_>>> {
    columns.iter().map(Writer::new).collect()
}

impl<'a> Writer<'a> {
    fn new(values: &'a ArrayRef) -> Result<Self> {
        let shape = match values.data_type() {
            DataType::List(_) => {
                let lists = values.as_list::<i32>();
                Shape::List(lists, Box::new(Writer::new(lists.values())?))
            }
            DataType::Struct(fields) => {
                Shape::Struct(fields, writers(values.as_struct().columns())?)
            }
            _ => Shape::Scalar(Printer::new(values)?),
        };
        Ok(Self { values, shape })
    }

    fn write(&self, row: usize, json: &mut String) -> Result<()> {
        match &self.shape {
            _ if self.values.is_null(row) => json.push_str("null"),
            Shape::Scalar(printer) => write_scalar(self.values, printer, row, json)?,
            Shape::Struct(fields, writers) => write_object(fields, writers, row, json)?,
            Shape::List(lists, items) => {
                let start = lists.value_offsets()[row] as usize;
                let end = lists.value_offsets()[row + 1] as usize;
                json.push('[');
                for item in start..end {
                    json.push_str(if item > start { "," } else { "" });
                    items.write(item, json)?;
                }
                json.push(']');
            }
        }
        Ok(())
    }
}

fn write_object(fields: &Fields, writers: &[Writer], row: usize, json: &mut String) -> Result<()> {
    json.push('{');
    for (at, (field, writer)) in fields.iter().zip(writers).enumerate() {
        json.push_str(if at > 0 { "," } else { "" });
        text::json_string(field.name(), json);
        json.push(':');
        writer
            .write(row, json)
            .map_err(|error| error.at(format_args!("column \"{}\"", field.name())))?;
    }
    json.push('}');
    Ok(())
}

fn write_scalar(values: &ArrayRef, printer: &Printer, row: usize, json: &mut String) -> Result<()> {
    match values.data_type() {
        DataType::Binary => put_base64(values.as_binary::<i32>().value(row), json),
        DataType::Decimal128(..) => {
            let digits = BigInt::from(values.as_primitive::<Decimal128Type>().value(row));
            put_base64(&digits.to_signed_bytes_be(), json);
        }
        DataType::Date32 => put(values.as_primitive::<Date32Type>().value(row), json),
        DataType::Time32(_) => put(values.as_primitive::<Time32MillisecondType>().value(row), json),
        DataType::Time64(_) => put(values.as_primitive::<Time64MicrosecondType>().value(row), json),
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            put(values.as_primitive::<TimestampMillisecondType>().value(row), json);
        }
        DataType::Timestamp(..) => {
            put(values.as_primitive::<TimestampMicrosecondType>().value(row), json);
        }
        other => {
            let start = json.len();
            printer.json(row, json)?;
            // JSON has NaN and the infinities only as strings, which the converter reads as zero.
            if other.is_floating() && json.ends_with('"') {
                let error = Code::BadData
                    .error(format!("Kafka Connect would read {} as 0", &json[start..]));
                return Err(error.with_hint(
                    "drop the sink, and create it with format = 'avro' or over a query that makes \
                     such values NULL",
                ));
            }
        }
    }
    Ok(())
}

fn put(count: impl Display, json: &mut String) {
    write!(json, "{count}").expect("a string takes any text");
}

fn put_base64(bytes: &[u8], json: &mut String) {
    json.push('"');
    BASE64_STANDARD.encode_string(bytes, json);
    json.push('"');
}
