//! Iceberg's fields and values as Arrow's.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int32Array,
    Int64Array, StringArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, TimeUnit};
use iceberg::spec::{NestedFieldRef, PrimitiveLiteral, PrimitiveType, Type};
use viewmill_change::{Error, Result, convert, types};

use super::refused;
use crate::field_ids::FieldId;

/// The type that the values have in a file.
pub(super) fn primitive(of: &PrimitiveType) -> DataType {
    match of {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => {
            DataType::Decimal128(*precision as u8, *scale as i8)
        }
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => types::TIME,
        PrimitiveType::Timestamp => types::TIMESTAMP,
        PrimitiveType::Timestamptz => types::timestamptz(),
        PrimitiveType::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        PrimitiveType::TimestamptzNs => {
            DataType::Timestamp(TimeUnit::Nanosecond, Some(types::UTC.into()))
        }
        PrimitiveType::String | PrimitiveType::Uuid => DataType::Utf8,
        PrimitiveType::Fixed(_) | PrimitiveType::Binary => DataType::Binary,
    }
}

/// One field's part of a table's name mapping.
#[derive(serde::Deserialize)]
pub(super) struct Mapped {
    #[serde(rename = "field-id")]
    number: Option<i32>,
    names: Vec<String>,
    #[serde(default)]
    fields: Option<Vec<Mapped>>,
}

fn aliases(mapping: &[Mapped], number: i32) -> Option<Vec<String>> {
    let inside = |mapped: &Mapped| aliases(mapped.fields.as_deref()?, number);
    mapping.iter().find_map(|mapped| {
        if mapped.number == Some(number) { Some(mapped.names.clone()) } else { inside(mapped) }
    })
}

pub(super) fn field(of: &NestedFieldRef, mapping: Option<&[Mapped]>) -> Result<(Field, FieldId)> {
    let all = |fields: &[NestedFieldRef]| {
        let (fields, ids): (Vec<_>, Vec<_>) = fields
            .iter()
            .map(|inner| field(inner, mapping))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .unzip();
        Ok::<_, Error>((DataType::Struct(fields.into()), ids))
    };
    let (data_type, fields) = match &*of.field_type {
        _ if of.initial_default.is_some() => {
            return Err(refused(format_args!(
                "initial default, which field \"{}\" has, is",
                of.name
            )));
        }
        Type::Primitive(own) => (primitive(own), Vec::new()),
        Type::Struct(own) => all(own.fields())?,
        Type::List(own) => field(&own.element_field, mapping)
            .map(|(item, id)| (types::list(item.data_type().clone()), id.fields))?,
        Type::Map(own) => all(&[own.key_field.clone(), own.value_field.clone()])
            .map(|(entry, ids)| (types::list(entry), ids))?,
        Type::Variant(_) => {
            return Err(refused(format_args!("variant type, which field \"{}\" has, is", of.name)));
        }
    };
    let name = of.name.to_lowercase();
    Ok((
        Field::new(&of.name, data_type, true),
        FieldId {
            name,
            number: Some(of.id),
            aliases: mapping.map(|mapping| aliases(mapping, of.id).unwrap_or_default()),
            fields,
        },
    ))
}

/// An array of one value, with the column's type for `of`.
pub(super) fn value(literal: &PrimitiveLiteral, of: &PrimitiveType) -> Option<ArrayRef> {
    let plain: ArrayRef = match (literal, primitive(of)) {
        (PrimitiveLiteral::Boolean(truth), _) => Arc::new(BooleanArray::from(vec![*truth])),
        (PrimitiveLiteral::Int(_), DataType::Timestamp(..)) => return None,
        (PrimitiveLiteral::Int(number), _) => Arc::new(Int32Array::from(vec![*number])),
        (PrimitiveLiteral::Long(number), _) => Arc::new(Int64Array::from(vec![*number])),
        (PrimitiveLiteral::Float(number), _) => Arc::new(Float32Array::from(vec![number.0])),
        (PrimitiveLiteral::Double(number), _) => Arc::new(Float64Array::from(vec![number.0])),
        (PrimitiveLiteral::String(text), _) => Arc::new(StringArray::from(vec![text.as_str()])),
        (PrimitiveLiteral::Binary(bytes), _) => Arc::new(BinaryArray::from(vec![&bytes[..]])),
        (PrimitiveLiteral::UInt128(number), _) => {
            Arc::new(StringArray::from(vec![viewmill_change::uuid::text(&number.to_be_bytes())]))
        }
        (PrimitiveLiteral::Int128(number), DataType::Decimal128(digits, scale)) => Arc::new(
            Decimal128Array::from(vec![*number]).with_precision_and_scale(digits, scale).ok()?,
        ),
        _ => return None,
    };
    convert(&cast(&plain, &primitive(of)).ok()?, &types::of_foreign(&primitive(of))).ok()
}

/// Whether files can be skipped by a manifest's values of this type. Writers round floats there,
/// and differ in how they order the others.
pub(super) fn can_prune(of: &PrimitiveType) -> bool {
    use PrimitiveType::*;
    !matches!(of, Float | Double | Uuid | Fixed(_) | Binary)
}
