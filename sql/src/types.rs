//! The SQL types, each as its one Arrow type.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::logical_expr::planner::TypePlanner;
use viewmill_change::{Code, Result, types};
use viewmill_plan::to_datafusion;

use crate::ast::{self, ArrayElemTypeDef, CharacterLength, ExactNumberInfo, TimezoneInfo};
use crate::name::folded;
use crate::unsupported;

/// The scale of a DECIMAL that states none, as for BigQuery's NUMERIC.
const DEFAULT_SCALE: i64 = 9;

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
            let error = Code::Unsupported.error(format!("type {other} is not supported"));
            return Err(error.suggesting(&other.to_string(), known));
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

/// Has DataFusion use [`from_sql`].
#[derive(Debug)]
pub(crate) struct Types;

impl TypePlanner for Types {
    fn plan_type_field(&self, sql: &ast::DataType) -> datafusion::common::Result<Option<FieldRef>> {
        Ok(Some(Arc::new(Field::new("", from_sql(sql).map_err(to_datafusion)?, true))))
    }
}
