//! Arrow has several layouts for most SQL types. Tables, views and results use one for each.

use std::sync::Arc;

use arrow::datatypes::{
    DataType, Field, FieldRef, Fields, IntervalUnit, Schema, SchemaRef, TimeUnit,
};

use crate::enums::{self, Enum};

/// The zone in the type of every instant that is stored or computed.
pub const UTC: &str = "+00:00";

pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// These two layouts are ours alone. Values that arrive in them from elsewhere are bytes: see [`of_foreign`].
pub const JSONB: DataType = DataType::LargeBinary;
pub const UUID: DataType = DataType::FixedSizeBinary(16);

/// The most digits in a DECIMAL.
pub const MAX_DIGITS: u8 = 38;

pub fn timestamptz() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into()))
}

pub fn list(element: DataType) -> DataType {
    DataType::new_list(element, true)
}

/// The layout in which values of `data_type` are stored and returned.
pub fn canonical(data_type: &DataType) -> DataType {
    layout(data_type, false)
}

/// Likewise for a type that a file or a program has given.
pub fn of_foreign(data_type: &DataType) -> DataType {
    layout(data_type, true)
}

fn layout(data_type: &DataType, is_foreign: bool) -> DataType {
    use DataType::*;
    let canonical = |part: &DataType| layout(part, is_foreign);
    match data_type {
        &JSONB | &UUID if !is_foreign => data_type.clone(),
        Int8 | UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Null | LargeUtf8 | Utf8View => Utf8,
        LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Decimal32(digits, scale) | Decimal64(digits, scale) => Decimal128(*digits, *scale),
        Decimal256(digits, scale) => {
            Decimal128(MAX_DIGITS.min(*digits), (MAX_DIGITS as i8).min(*scale))
        }
        Date64 => Date32,
        Time32(_) | Time64(_) => TIME,
        Timestamp(_, None) => TIMESTAMP,
        Timestamp(_, Some(_)) => timestamptz(),
        Duration(_) | Interval(_) => INTERVAL,
        Dictionary(_, values) => canonical(values),
        RunEndEncoded(_, values) => canonical(values.data_type()),
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _) => list(canonical(item.data_type())),
        // Writers differ in what they call a map's two parts.
        Map(pair, _) if let Struct(parts) = pair.data_type() => {
            let part =
                |(name, part): (_, &FieldRef)| Field::new(name, canonical(part.data_type()), true);
            list(Struct(["key", "value"].into_iter().zip(parts).map(part).collect()))
        }
        Struct(fields) => Struct(
            fields.iter().map(|f| Field::new(f.name(), canonical(f.data_type()), true)).collect(),
        ),
        other => other.clone(),
    }
}

/// Whether `data_type`, or a type inside it, passes `test`.
pub fn contains(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    test(data_type)
        || match data_type {
            DataType::List(item) => contains(item.data_type(), test),
            DataType::Struct(fields) => fields.iter().any(|f| contains(f.data_type(), test)),
            _ => false,
        }
}

pub fn is_enum(data_type: &DataType) -> bool {
    enums::description(data_type).is_some()
}

/// The fields of a struct. An enum has none, although its layout is a struct's.
pub fn fields(data_type: &DataType) -> Option<&Fields> {
    match data_type {
        DataType::Struct(fields) if !is_enum(data_type) => Some(fields),
        _ => None,
    }
}

/// Whether these are the fields of a row such as `ROW(1, 2)`, which are named after their places.
pub fn is_row(fields: &[FieldRef]) -> bool {
    fields.iter().enumerate().all(|(at, field)| *field.name() == format!("c{at}"))
}

/// Whether it is an array or a struct.
pub fn is_composite(data_type: &DataType) -> bool {
    data_type.is_nested() && !is_enum(data_type)
}

/// Whether formats that have no such type hold its values as text.
pub fn is_shown_as_text(data_type: &DataType) -> bool {
    matches!(data_type, &JSONB | &UUID) || is_enum(data_type)
}

pub fn is_instant(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}

/// Whether values of `data_type` can be equal although their bits differ.
pub fn has_equal_forms(data_type: &DataType) -> bool {
    contains(data_type, DataType::is_floating) || has_telling_forms(data_type)
}

/// Whether equal values can be told apart, as `1 day` can from `24 hours`, and `1.0` from `1` in JSON.
/// The form that such a value has as a key cannot be shown in its place.
pub fn has_telling_forms(data_type: &DataType) -> bool {
    contains(data_type, |part| matches!(part, &INTERVAL | &JSONB))
}

/// The type of each column.
pub fn of(schema: &Schema) -> Vec<DataType> {
    schema.fields().iter().map(|field| field.data_type().clone()).collect()
}

/// A schema of columns that may all hold NULL.
pub fn schema<S: Into<String>>(columns: impl IntoIterator<Item = (S, DataType)>) -> SchemaRef {
    let fields = columns.into_iter().map(|(name, data_type)| Field::new(name, data_type, true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// The type as SQL spells it.
pub fn name(data_type: &DataType) -> String {
    use DataType::*;
    match canonical(data_type) {
        Boolean => "BOOLEAN".into(),
        Int16 => "SMALLINT".into(),
        Int32 => "INTEGER".into(),
        Int64 => "BIGINT".into(),
        Float32 => "REAL".into(),
        Float64 => "DOUBLE".into(),
        Decimal128(digits, scale) => format!("DECIMAL({digits},{scale})"),
        Utf8 => "TEXT".into(),
        Binary => "BYTEA".into(),
        JSONB => "JSONB".into(),
        UUID => "UUID".into(),
        _ if let Some(own) = Enum::of(data_type) => own.name,
        Date32 => "DATE".into(),
        Time64(_) => "TIME".into(),
        Timestamp(_, None) => "TIMESTAMP".into(),
        Timestamp(_, Some(_)) => "TIMESTAMPTZ".into(),
        Interval(_) => "INTERVAL".into(),
        List(item) => format!("{}[]", name(item.data_type())),
        Struct(fields) => {
            let fields = fields.iter().map(|f| format!("{} {}", f.name(), name(f.data_type())));
            format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        other => other.to_string(),
    }
}
