//! The SQL types, each as its one Arrow type.

use arrow::datatypes::{DataType, Field};
use viewmill_change::{Code, Result, types};

use crate::ast::{self, ArrayElemTypeDef, CharacterLength, ExactNumberInfo, TimezoneInfo};
use crate::name::folded;
use crate::unsupported;

/// The scale of a DECIMAL that states none, as for BigQuery's NUMERIC.
const DEFAULT_SCALE: i64 = 9;

/// Types that PostgreSQL has and that the parser does not know.
const POSTGRES_ONLY: [&str; 16] = [
    "bigserial",
    "box",
    "cidr",
    "circle",
    "inet",
    "line",
    "lseg",
    "macaddr",
    "money",
    "name",
    "oid",
    "path",
    "point",
    "polygon",
    "serial",
    "xml",
];

pub(crate) fn from_sql(sql: &ast::DataType) -> Result<DataType> {
    use ast::DataType as Sql;
    Ok(match sql {
        Sql::Boolean | Sql::Bool => DataType::Boolean,
        Sql::TinyInt(_) | Sql::SmallInt(_) | Sql::Int2(_) => DataType::Int16,
        Sql::Int(_) | Sql::Integer(_) | Sql::Int4(_) => DataType::Int32,
        Sql::BigInt(_) | Sql::Int8(_) | Sql::Int64 => DataType::Int64,
        Sql::Real | Sql::Float4 | Sql::Float(ExactNumberInfo::Precision(1..=24)) => {
            DataType::Float32
        }
        Sql::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53))
        | Sql::Double(ExactNumberInfo::None)
        | Sql::DoublePrecision
        | Sql::Float8
        | Sql::Float64 => DataType::Float64,
        Sql::Numeric(size) | Sql::Decimal(size) | Sql::Dec(size) => {
            let (digits, scale) = match *size {
                ExactNumberInfo::None => (types::MAX_DIGITS.into(), DEFAULT_SCALE),
                ExactNumberInfo::Precision(digits) => (digits, 0),
                ExactNumberInfo::PrecisionAndScale(digits, scale) => (digits, scale),
            };
            if !(1..=types::MAX_DIGITS.into()).contains(&digits)
                || !(0..=digits as i64).contains(&scale)
            {
                return Err(unsupported(sql)
                    .with_hint("a DECIMAL has 1 to 38 digits, and a scale within them"));
            }
            DataType::Decimal128(digits as u8, scale as i8)
        }
        Sql::Text
        | Sql::String(_)
        | Sql::Varchar(_)
        | Sql::CharacterVarying(_)
        | Sql::Char(_)
        | Sql::Character(_)
        | Sql::Uuid
        | Sql::JSON
        | Sql::JSONB => DataType::Utf8,
        Sql::Bytea | Sql::Bytes(None) => DataType::Binary,
        Sql::Date => DataType::Date32,
        Sql::Time(None | Some(6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            types::TIME
        }
        Sql::Timestamp(None | Some(6), TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            types::timestamptz()
        }
        Sql::Timestamp(None | Some(6), _) | Sql::Datetime(None | Some(6)) => types::TIMESTAMP,
        Sql::Timestamp(..) | Sql::Datetime(_) => {
            return Err(
                unsupported(sql).with_hint("leave out the precision: it is always microseconds")
            );
        }
        Sql::Interval { fields: None, precision: None } => types::INTERVAL,
        Sql::Array(
            ArrayElemTypeDef::AngleBracket(item) | ArrayElemTypeDef::SquareBracket(item, _),
        ) => types::list(from_sql(item)?),
        Sql::Struct(fields, _) if !fields.is_empty() => {
            let field = |(index, field): (usize, &ast::StructField)| {
                let name = field.field_name.as_ref().map_or(format!("c{index}"), folded);
                Ok(Field::new(name, from_sql(&field.field_type)?, true))
            };
            DataType::Struct(fields.iter().enumerate().map(field).collect::<Result<_>>()?)
        }
        other => {
            let known = [
                "BOOLEAN",
                "SMALLINT",
                "INTEGER",
                "BIGINT",
                "DOUBLE",
                "DECIMAL",
                "TEXT",
                "DATE",
                "TIMESTAMP",
            ];
            let name = other.to_string();
            let error = match other {
                Sql::Custom(..) if !POSTGRES_ONLY.contains(&name.to_lowercase().as_str()) => {
                    Code::UndefinedObject.error(format!("type \"{name}\" does not exist"))
                }
                _ => unsupported(format!("type {name}")),
            };
            let first_word = name.split([' ', '(']).next().unwrap_or_default();
            return Err(error.suggesting(&name, known).naming(first_word));
        }
    })
}

/// The `n` of `VARCHAR(n)` and its kin.
pub(crate) fn max_chars(sql: &ast::DataType) -> Option<usize> {
    use ast::DataType::{Char, Character, CharacterVarying, String, Varchar};
    match sql {
        Varchar(Some(size))
        | CharacterVarying(Some(size))
        | Char(Some(size))
        | Character(Some(size)) => match size {
            CharacterLength::IntegerLength { length, .. } => Some(*length as usize),
            CharacterLength::Max => None,
        },
        String(length) => length.map(|length| length as usize),
        _ => None,
    }
}

/// Whether it is the type of a quoted literal or a NULL, or of an array of only those.
pub(crate) fn is_open(data_type: &DataType) -> bool {
    types::contains(data_type, DataType::is_null)
}

/// What PostgreSQL calls the column of a cast to this type.
pub(crate) fn column_name(sql: &ast::DataType) -> String {
    use ast::DataType as Sql;
    let name = match (sql, from_sql(sql)) {
        (
            Sql::Array(
                ArrayElemTypeDef::AngleBracket(item) | ArrayElemTypeDef::SquareBracket(item, _),
            ),
            _,
        ) => {
            return column_name(item);
        }
        (Sql::Varchar(_) | Sql::CharacterVarying(_), _) => "varchar",
        (Sql::Char(_) | Sql::Character(_), _) => "bpchar",
        (Sql::Uuid | Sql::JSON | Sql::JSONB, _) => return sql.to_string().to_lowercase(),
        (Sql::Interval { .. }, _) => "interval",
        (_, Ok(DataType::Boolean)) => "bool",
        (_, Ok(DataType::Int16)) => "int2",
        (_, Ok(DataType::Int32)) => "int4",
        (_, Ok(DataType::Int64)) => "int8",
        (_, Ok(DataType::Float32)) => "float4",
        (_, Ok(DataType::Float64)) => "float8",
        (_, Ok(DataType::Decimal128(..))) => "numeric",
        (_, Ok(DataType::Binary)) => "bytea",
        (_, Ok(DataType::Date32)) => "date",
        (_, Ok(DataType::Time64(_))) => "time",
        (_, Ok(DataType::Timestamp(_, None))) => "timestamp",
        (_, Ok(DataType::Timestamp(..))) => "timestamptz",
        (_, Ok(DataType::Struct(_))) => "struct",
        _ => "text",
    };
    name.into()
}
