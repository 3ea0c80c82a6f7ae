//! The SQL types, each as its one Arrow type.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use viewmill_change::{Code, Enum, Result, types};

use crate::ast::{self, ArrayElemTypeDef, CharacterLength, ExactNumberInfo, TimezoneInfo};
use crate::dialect::Viewmill;
use crate::name::{Path, folded};
use crate::relation::Relations;
use crate::unsupported;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

/// The scale of a DECIMAL that states none, as for BigQuery's NUMERIC.
const DEFAULT_SCALE: i64 = 9;

/// The types that a misspelt one is compared with.
const USUAL: [&str; 11] = [
    "BOOLEAN",
    "SMALLINT",
    "INTEGER",
    "BIGINT",
    "DOUBLE",
    "DECIMAL",
    "TEXT",
    "DATE",
    "TIMESTAMP",
    "JSONB",
    "UUID",
];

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
        | Sql::Character(_) => DataType::Utf8,
        Sql::Uuid => types::UUID,
        Sql::JSON | Sql::JSONB => types::JSONB,
        Sql::Bytea | Sql::Bytes(None) => DataType::Binary,
        Sql::Date => DataType::Date32,
        Sql::Time(_, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => types::TIME,
        Sql::Timestamp(_, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => types::timestamptz(),
        Sql::Timestamp(..) | Sql::Datetime(_) => types::TIMESTAMP,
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
        Sql::Custom(name, sizes) if let Some(own) = built_in(name, sizes) => from_sql(&own)?,
        Sql::Custom(name, sizes) if sizes.is_empty() && !is_among(name, &POSTGRES_ONLY) => {
            match () {
                _ if is_among(name, &["jsonpath"]) => DataType::Utf8,
                _ => Enum { name: Path::new(name)?.quoted(), labels: Vec::new() }.data_type(),
            }
        }
        other => {
            let name = other.to_string();
            let first_word = name.split([' ', '(']).next().unwrap_or_default();
            return Err(unsupported(format!("type {name}"))
                .suggesting(&name, USUAL)
                .naming(first_word));
        }
    })
}

/// The type that `pg_catalog.name` is, if the parser knows it without the schema.
fn built_in(name: &ast::ObjectName, sizes: &[String]) -> Option<ast::DataType> {
    let [schema, name] = &Path::new(name).ok()?.0[..] else { return None };
    let sizes = if sizes.is_empty() { String::new() } else { format!("({})", sizes.join(",")) };
    let name = if name == "bpchar" { "varchar" } else { name };
    let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric());
    if schema != "pg_catalog" || !is_word {
        return None;
    }
    let dialect = Viewmill::default();
    let mut parser = Parser::new(&dialect).try_with_sql(&format!("{name}{sizes}")).ok()?;
    parser.parse_data_type().ok().filter(|_| parser.peek_token().token == Token::EOF)
}

fn is_among(name: &ast::ObjectName, names: &[&str]) -> bool {
    names.contains(&name.to_string().to_lowercase().as_str())
}

/// `written`, which [`from_sql`] has given, with what each user's type in it stands for. Until then
/// such a type is an enum with no labels.
pub fn resolved(written: &DataType, relations: &dyn Relations) -> Result<DataType> {
    let field = |field: &FieldRef| {
        Ok(field.as_ref().clone().with_data_type(resolved(field.data_type(), relations)?))
    };
    Ok(match written {
        _ if let Some(named) = Enum::of(written) => {
            let path = Path::parse(&named.name)?;
            let unknown = || {
                let error = Code::UndefinedObject.error(format!("type \"{path}\" does not exist"));
                error.suggesting(&path.to_string(), USUAL).naming(&path.0[0])
            };
            relations.user_type(&path).ok_or_else(unknown)?
        }
        &types::JSONB | &types::UUID if !relations.has_json() => DataType::Utf8,
        DataType::List(item) => DataType::List(Arc::new(field(item)?)),
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(field).collect::<Result<Vec<_>>>()?.into())
        }
        other => other.clone(),
    })
}

/// The integer type that `SERIAL` or one of its kin stands for.
pub(crate) fn of_serial(sql: &ast::DataType) -> Option<DataType> {
    match sql.to_string().to_lowercase().as_str() {
        "smallserial" | "serial2" => Some(DataType::Int16),
        "serial" | "serial4" => Some(DataType::Int32),
        "bigserial" | "serial8" => Some(DataType::Int64),
        _ => None,
    }
}

/// The `p` of `TIMESTAMP(p)` and its kin, if it is fewer digits than microseconds have.
pub(crate) fn second_digits(sql: &ast::DataType) -> Option<u8> {
    use ast::DataType::{Array, Datetime, Time, Timestamp};
    match sql {
        Time(digits, _) | Timestamp(digits, _) | Datetime(digits) => {
            digits.filter(|digits| *digits < 6).map(|digits| digits as u8)
        }
        Array(ArrayElemTypeDef::AngleBracket(item) | ArrayElemTypeDef::SquareBracket(item, _)) => {
            second_digits(item)
        }
        _ => None,
    }
}

/// What PostgreSQL calls the type.
pub(crate) fn long_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Null => "unknown".into(),
        DataType::Float64 => "double precision".into(),
        DataType::Decimal128(..) => "numeric".into(),
        DataType::Time64(_) => "time without time zone".into(),
        DataType::Timestamp(_, None) => "timestamp without time zone".into(),
        DataType::Timestamp(..) => "timestamp with time zone".into(),
        DataType::List(item) => {
            long_name(item.data_type()).trim_end_matches("[]").to_string() + "[]"
        }
        _ if let Some(named) = Enum::of(data_type) => named.name,
        DataType::Struct(_) => "record".into(),
        other => types::name(other).to_lowercase(),
    }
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
        (Sql::Uuid | Sql::JSON | Sql::JSONB | Sql::Regclass, _) => {
            return sql.to_string().to_lowercase();
        }
        (Sql::Custom(name, _), _) if let Ok(mut path) = Path::new(name) => {
            return path.0.pop().unwrap_or_default();
        }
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
