//! A Kafka message, and the columns that take their values from it and not from its record.

use arrow::datatypes::DataType;
use viewmill_change::{Code, Column, Result, text, types};

use crate::counts::{Count, MILLIS, UNITS};
use crate::meaning::hex;
use crate::tape::{Item, Object};

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub topic: &'a str,
    pub partition: i32,
    pub offset: i64,
    pub timestamp_millis: Option<i64>,
    pub headers: &'a [(String, Option<Vec<u8>>)],
}

/// A message, with its key and value as text if a column takes them so.
#[derive(Clone, Copy)]
pub(crate) struct Received<'a> {
    pub message: &'a Message<'a>,
    /// It is the topic's only partition.
    pub is_ordered: bool,
    pub key_text: Option<&'a str>,
    pub value_text: Option<&'a str>,
}

/// What a column that is declared `METADATA` holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Metadata {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Key,
    Headers,
    Value,
    /// The `op` of a Debezium event.
    Op,
    /// A field of the `source` of a Debezium event.
    Source(String),
}

impl Metadata {
    /// The key of `name TYPE METADATA [FROM 'key']`. Refuses an unknown key or an unfit type.
    pub fn parse(key: &str, column: &Column, is_debezium: bool) -> Result<Self> {
        use DataType::*;
        let metadata = Self::named(&key.to_lowercase()).map_err(|error| column.blame(error))?;
        if !is_debezium && matches!(metadata, Self::Op | Self::Source(_)) {
            let message = format!("metadata \"{key}\" needs envelope = 'debezium'");
            return Err(column.blame(Code::BadOption.error(message)));
        }
        let given = &column.data_type;
        let (fits, wanted) = match metadata {
            Self::Topic | Self::Op => (*given == Utf8, "TEXT"),
            Self::Partition => (matches!(given, Int32 | Int64), "INTEGER or BIGINT"),
            Self::Offset => (*given == Int64, "BIGINT"),
            Self::Timestamp => {
                (matches!(given, Timestamp(..) | Int64), "TIMESTAMPTZ, TIMESTAMP or BIGINT")
            }
            Self::Key | Self::Value => (
                matches!(*given, Utf8 | Binary | types::JSONB | types::UUID),
                "TEXT, JSONB or BYTEA",
            ),
            Self::Headers => (
                matches!(*given, Utf8 | types::JSONB) || is_list_of_headers(given),
                "JSONB or STRUCT<key TEXT, value BYTEA>[]",
            ),
            Self::Source(_) => (!types::is_composite(given), "a type that is no array or struct"),
        };
        if !fits {
            let message = format!("metadata \"{key}\" cannot be read as {}", types::name(given));
            let error = Code::TypeMismatch.error(message).with_hint(format!("declare {wanted}"));
            return Err(column.blame(error));
        }
        Ok(metadata)
    }

    fn named(key: &str) -> Result<Self> {
        Ok(match key {
            "topic" => Self::Topic,
            "partition" => Self::Partition,
            "offset" => Self::Offset,
            "timestamp" => Self::Timestamp,
            "key" => Self::Key,
            "headers" => Self::Headers,
            "value" => Self::Value,
            "op" => Self::Op,
            _ => match key.strip_prefix("source.") {
                Some(field) if !field.is_empty() => Self::Source(field.into()),
                _ => {
                    let error = Code::BadOption.error(format!("there is no metadata \"{key}\""));
                    return Err(error.with_hint(
                        "write METADATA FROM 'topic', 'partition', 'offset', 'timestamp', 'key', \
                         'headers' or 'value', or for Debezium 'op' or 'source.FIELD'",
                    ));
                }
            },
        })
    }

    /// The value for a column of `data_type`. It may be written in `spare`.
    pub(crate) fn item<'a>(
        &self,
        data_type: &DataType,
        received: Received<'a>,
        event: Option<Object<'a>>,
        spare: &'a mut String,
    ) -> Item<'a> {
        let message = received.message;
        let is_timestamp = matches!(data_type, DataType::Timestamp(..));
        let item = match self {
            Self::Topic => Some(Item::Text(message.topic)),
            Self::Partition => Some(Item::Integer(message.partition.into())),
            Self::Offset => Some(Item::Integer(message.offset)),
            Self::Timestamp if is_timestamp => {
                message.timestamp_millis.map(|millis| Item::Count(millis, Count::Timestamp(MILLIS)))
            }
            Self::Timestamp => message.timestamp_millis.map(Item::Integer),
            Self::Key if *data_type == DataType::Binary => message.key.map(Item::Bytes),
            Self::Key => received.key_text.map(Item::Text),
            Self::Value if *data_type == DataType::Binary => message.value.map(Item::Bytes),
            Self::Value => received.value_text.map(Item::Text),
            Self::Headers => {
                write_headers(message, data_type.is_nested(), spare);
                Some(Item::Text(spare))
            }
            Self::Op => event.map(|event| event.field("op")),
            Self::Source(name) => {
                let source = event.and_then(|event| event.field("source").object());
                let item = source.map(|source| source.field(name));
                let unit = UNITS.iter().find(|(unit, _)| name.strip_prefix("ts_") == Some(*unit));
                match (unit, item.and_then(Item::integer)) {
                    (Some(&(_, unit)), Some(number)) if is_timestamp => {
                        Some(Item::Count(number, Count::Timestamp(unit)))
                    }
                    _ => item,
                }
            }
        };
        item.unwrap_or(Item::Null)
    }
}

fn is_list_of_headers(data_type: &DataType) -> bool {
    let DataType::List(item) = data_type else { return false };
    let DataType::Struct(fields) = item.data_type() else { return false };
    let parts = fields.iter().map(|field| (field.name().as_str(), field.data_type().clone()));
    parts.eq([("key", DataType::Utf8), ("value", DataType::Binary)])
}

/// Writes the headers as a JSON array of keys and bytes, or else as an object of texts.
fn write_headers(message: &Message, is_list: bool, json: &mut String) {
    json.clear();
    json.push(if is_list { '[' } else { '{' });
    for (at, (name, value)) in message.headers.iter().enumerate() {
        json.push_str(if at > 0 { "," } else { "" });
        json.push_str(if is_list { "{\"key\":" } else { "" });
        text::json_string(name, json);
        json.push_str(if is_list { ",\"value\":" } else { ":" });
        match value.as_deref().map(|bytes| (bytes, str::from_utf8(bytes))) {
            None => json.push_str("null"),
            Some((_, Ok(value))) if !is_list => text::json_string(value, json),
            Some((bytes, _)) => json.push_str(&hex(bytes)),
        }
        json.push_str(if is_list { "}" } else { "" });
    }
    json.push(if is_list { ']' } else { '}' });
}
