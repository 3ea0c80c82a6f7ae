//! Iceberg's fields and values as Arrow's.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int32Array, Int64Array,
    StringArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, TimeUnit};
use viewmill_change::{Error, Result, convert, types};

use super::metadata::{self, Nested, Type};
use super::refused;
use crate::field_ids::FieldId;

/// The type that the values have in a file, for one of Iceberg's names for types.
pub(super) fn primitive(name: &str) -> Option<DataType> {
    Some(match name {
        "boolean" => DataType::Boolean,
        "int" => DataType::Int32,
        "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" => DataType::Float64,
        "date" => DataType::Date32,
        "time" => types::TIME,
        "timestamp" => types::TIMESTAMP,
        "timestamptz" => types::timestamptz(),
        "timestamp_ns" => DataType::Timestamp(TimeUnit::Nanosecond, None),
        "timestamptz_ns" => DataType::Timestamp(TimeUnit::Nanosecond, Some(types::UTC.into())),
        "string" | "uuid" => DataType::Utf8,
        _ if name == "binary" || name.starts_with("fixed[") => DataType::Binary,
        _ => {
            let sizes = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (digits, scale): (u8, u8) =
                (sizes.0.trim().parse().ok()?, sizes.1.trim().parse().ok()?);
            let is_valid = (1..=types::MAX_DIGITS).contains(&digits) && scale <= digits;
            is_valid.then_some(DataType::Decimal128(digits, scale as i8))?
        }
    })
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

pub(super) fn field(of: &metadata::Field, mapping: Option<&[Mapped]>) -> Result<(Field, FieldId)> {
    let all = |fields: &[metadata::Field]| {
        let (fields, ids): (Vec<_>, Vec<_>) = fields
            .iter()
            .map(|inner| field(inner, mapping))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .unzip();
        Ok::<_, Error>((DataType::Struct(fields.into()), ids))
    };
    let inner = |id: &i32, name: &str, kind: &Type| metadata::Field {
        id: *id,
        name: name.into(),
        kind: kind.clone(),
        initial_default: None,
    };
    let (data_type, fields) = match &of.kind {
        _ if of.initial_default.is_some() => {
            return Err(refused(format_args!(
                "initial default, which field \"{}\" has, is",
                of.name
            )));
        }
        Type::Named(name) => {
            let unknown =
                || refused(format_args!("{name} type, which field \"{}\" has, is", of.name));
            (primitive(name).ok_or_else(unknown)?, Vec::new())
        }
        Type::Nested(nested) => match &**nested {
            Nested::Struct { fields } => all(fields)?,
            Nested::List { element_id, element } => {
                let (item, id) = field(&inner(element_id, "element", element), mapping)?;
                (types::list(item.data_type().clone()), id.fields)
            }
            Nested::Map { key_id, key, value_id, value } => {
                let (entry, ids) =
                    all(&[inner(key_id, "key", key), inner(value_id, "value", value)])?;
                (types::list(entry), ids)
            }
        },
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

/// A value in a manifest.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Literal {
    Boolean(bool),
    Int(i32),
    Long(i64),
    /// The bits of a double.
    Float(u64),
    /// Its digits, without the point.
    Decimal(i128),
    /// Text and UUIDs too.
    Bytes(Vec<u8>),
}

impl Literal {
    /// All NaNs are one partition.
    pub fn float(number: f64) -> Self {
        Self::Float(if number.is_nan() { f64::NAN } else { number }.to_bits())
    }

    /// From two's complement, with the highest byte first.
    pub fn decimal(bytes: &[u8]) -> Option<Self> {
        let mut wide = [if *bytes.first()? < 0x80 { 0 } else { 0xff }; 16];
        wide[16_usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
        Some(Self::Decimal(i128::from_be_bytes(wide)))
    }

    /// A bound of a column that [`can_prune`]. A file from before the column was promoted to the type
    /// `of` has fewer bytes.
    pub fn bound(bytes: &[u8], of: &str) -> Option<Self> {
        match (primitive(of)?, bytes) {
            (DataType::Boolean, [byte]) => Some(Self::Boolean(*byte != 0)),
            (DataType::Decimal128(..), _) => Self::decimal(bytes),
            (DataType::Utf8, _) => Some(Self::Bytes(bytes.into())),
            (_, &[a, b, c, d]) => Some(Self::Int(i32::from_le_bytes([a, b, c, d]))),
            _ => Some(Self::Long(i64::from_le_bytes(bytes.try_into().ok()?))),
        }
    }

    /// A partition is the same one after its column's type has been promoted.
    pub fn widest(self) -> Self {
        match self {
            Self::Int(number) => Self::Long(number.into()),
            other => other,
        }
    }

    /// An array of one value, with the column's type for `of`.
    pub fn array(&self, of: &str) -> Option<ArrayRef> {
        let stored = primitive(of)?;
        let plain: ArrayRef = match (self, &stored) {
            (Self::Boolean(truth), _) => Arc::new(BooleanArray::from(vec![*truth])),
            (Self::Int(_), DataType::Timestamp(..)) => return None,
            (Self::Int(number), _) => Arc::new(Int32Array::from(vec![*number])),
            (Self::Long(number), _) => Arc::new(Int64Array::from(vec![*number])),
            (Self::Float(bits), _) => Arc::new(Float64Array::from(vec![f64::from_bits(*bits)])),
            (Self::Decimal(number), DataType::Decimal128(..)) => {
                Arc::new(Decimal128Array::from(vec![*number]).with_data_type(stored.clone()))
            }
            (Self::Decimal(_), _) => return None,
            (Self::Bytes(bytes), DataType::Decimal128(..)) => {
                return Self::decimal(bytes)?.array(of);
            }
            (Self::Bytes(bytes), _) if of == "uuid" && bytes.len() == 16 => {
                Arc::new(StringArray::from(vec![viewmill_change::uuid::text(bytes)]))
            }
            (Self::Bytes(bytes), _) => Arc::new(BinaryArray::from(vec![&bytes[..]])),
        };
        let value = cast(&plain, &stored).ok().filter(|value| value.null_count() == 0)?;
        convert(&value, &types::of_foreign(&stored)).ok()
    }
}

/// Whether files can be skipped by a manifest's values of this type. Writers round floats there,
/// and differ in how they order the others.
pub(super) fn can_prune(of: &str) -> bool {
    !matches!(of, "float" | "double" | "uuid" | "binary") && !of.starts_with("fixed[")
}
