//! The column types that a Protobuf message type calls for.

use arrow::datatypes::{DataType, Field};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use viewmill_change::{Code, Column, Result, types};

use super::MAX_DEPTH;
use super::json::WellKnown;

/// Types that each use the next one twice would otherwise make a struct of any size.
const MAX_FIELDS: usize = 100_000;

/// A column for each field, in lower case.
pub(super) fn of(message: &MessageDescriptor) -> Result<Vec<Column>> {
    match (Walk { path: Vec::new(), fields: 0 }).message(message) {
        DataType::Struct(fields) => Ok(fields
            .iter()
            .map(|field| Column::new(field.name(), field.data_type().clone()))
            .collect()),
        _ => Err(Code::BadData
            .error(format!("{} has no fields to take the columns from", message.full_name()))
            .with_hint("declare them")),
    }
}

struct Walk {
    /// The types that the current field is inside.
    path: Vec<MessageDescriptor>,
    /// How many fields it has met.
    fields: usize,
}

impl Walk {
    /// What has no type of its own in SQL, such as a message inside itself, is its JSON as text.
    fn message(&mut self, message: &MessageDescriptor) -> DataType {
        if self.path.contains(message) || self.path.len() > MAX_DEPTH || self.fields > MAX_FIELDS {
            return DataType::Utf8;
        }
        self.path.push(message.clone());
        let data_type = match WellKnown::of(message) {
            Some(WellKnown::Timestamp) => types::timestamptz(),
            Some(WellKnown::Duration) => types::INTERVAL,
            Some(WellKnown::Date) => DataType::Date32,
            Some(WellKnown::TimeOfDay) => types::TIME,
            Some(WellKnown::Wrapper) => {
                message.get_field(1).map_or(DataType::Utf8, |inner| self.field(&inner))
            }
            // Each value of a decimal has a scale of its own, which only text can keep.
            Some(WellKnown::Decimal | WellKnown::DecimalText) => DataType::Utf8,
            Some(WellKnown::JsonContainer | WellKnown::JsonValue) => DataType::Utf8,
            None if message.fields().next().is_none() => DataType::Utf8,
            None => DataType::Struct(
                message
                    .fields()
                    .map(|field| Field::new(field.name().to_lowercase(), self.field(&field), true))
                    .collect(),
            ),
        };
        self.path.pop();
        data_type
    }

    fn field(&mut self, field: &FieldDescriptor) -> DataType {
        self.fields += 1;
        if field.is_map() {
            return DataType::Utf8;
        }
        let one = match field.kind() {
            Kind::Bool => DataType::Boolean,
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => DataType::Int32,
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => {
                DataType::Int64
            }
            Kind::Uint64 | Kind::Fixed64 => DataType::Decimal128(20, 0),
            Kind::Float => DataType::Float32,
            Kind::Double => DataType::Float64,
            Kind::String | Kind::Enum(_) => DataType::Utf8,
            Kind::Bytes => DataType::Binary,
            Kind::Message(message) => self.message(&message),
        };
        if field.is_list() { types::list(one) } else { one }
    }
}
