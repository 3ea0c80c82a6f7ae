//! PostgreSQL's types, and which of them stands for each of ours. A struct, or an array of arrays
//! or of structs, is `json`, which every driver can read. An enum is `text`.

use arrow::datatypes::{DataType, Field};
use viewmill_change::{Code, Column, Result, types};

use crate::Guise;

#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    Bool,
    Bytea,
    Char,
    Name,
    Int8,
    Int2,
    Int4,
    Text,
    Oid,
    Json,
    Float4,
    Float8,
    Bpchar,
    Varchar,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Interval,
    Numeric,
    Uuid,
    Jsonb,
}

/// Each type's number and its array's, its size, and its names in `pg_type` and in SQL.
pub const BASES: [(Base, u32, u32, i16, &str, &str); 22] = [
    (Base::Bool, 16, 1000, 1, "bool", "boolean"),
    (Base::Bytea, 17, 1001, -1, "bytea", "bytea"),
    (Base::Char, 18, 1002, 1, "char", "\"char\""),
    (Base::Name, 19, 1003, 64, "name", "name"),
    (Base::Int8, 20, 1016, 8, "int8", "bigint"),
    (Base::Int2, 21, 1005, 2, "int2", "smallint"),
    (Base::Int4, 23, 1007, 4, "int4", "integer"),
    (Base::Text, 25, 1009, -1, "text", "text"),
    (Base::Oid, 26, 1028, 4, "oid", "oid"),
    (Base::Json, 114, 199, -1, "json", "json"),
    (Base::Float4, 700, 1021, 4, "float4", "real"),
    (Base::Float8, 701, 1022, 8, "float8", "double precision"),
    (Base::Bpchar, 1042, 1014, -1, "bpchar", "character"),
    (Base::Varchar, 1043, 1015, -1, "varchar", "character varying"),
    (Base::Date, 1082, 1182, 4, "date", "date"),
    (Base::Time, 1083, 1183, 8, "time", "time without time zone"),
    (Base::Timestamp, 1114, 1115, 8, "timestamp", "timestamp without time zone"),
    (Base::Timestamptz, 1184, 1185, 8, "timestamptz", "timestamp with time zone"),
    (Base::Interval, 1186, 1187, 16, "interval", "interval"),
    (Base::Numeric, 1700, 1231, -1, "numeric", "numeric"),
    (Base::Uuid, 2950, 2951, 16, "uuid", "uuid"),
    (Base::Jsonb, 3802, 3807, -1, "jsonb", "jsonb"),
];

const UNKNOWN_OID: u32 = 705;
/// What PostgreSQL adds to every type modifier.
const MODIFIER_BASE: i32 = 4;
/// From 1970 to 2000, where PostgreSQL counts from.
pub const SHIFT_DAYS: i32 = 10_957;
pub const SHIFT_MICROS: i64 = SHIFT_DAYS as i64 * 86_400_000_000;

#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    pub base: Base,
    pub is_array: bool,
}

impl Type {
    pub fn of(data_type: &DataType) -> Self {
        let base = match data_type {
            DataType::List(item) if !types::is_composite(item.data_type()) => {
                return Self { is_array: true, ..Self::of(item.data_type()) };
            }
            _ if types::is_composite(data_type) => Base::Json,
            &types::JSONB => Base::Jsonb,
            &types::UUID => Base::Uuid,
            DataType::Boolean => Base::Bool,
            DataType::Binary => Base::Bytea,
            DataType::Int16 => Base::Int2,
            DataType::Int32 => Base::Int4,
            DataType::Int64 => Base::Int8,
            DataType::Float32 => Base::Float4,
            DataType::Float64 => Base::Float8,
            DataType::Decimal128(..) => Base::Numeric,
            DataType::Date32 => Base::Date,
            DataType::Time64(_) => Base::Time,
            DataType::Timestamp(_, None) => Base::Timestamp,
            DataType::Timestamp(..) => Base::Timestamptz,
            DataType::Interval(_) => Base::Interval,
            _ => Base::Text,
        };
        Self { base, is_array: false }
    }

    /// That of a result's column, which may be an `oid` or a `"char"` of the catalog.
    pub fn of_field(field: &Field) -> Self {
        let usual = Self::of(field.data_type());
        match Guise::of(field) {
            Some(Guise::Oid) => Self { base: Base::Oid, ..usual },
            Some(Guise::Name) => Self { base: Base::Name, ..usual },
            Some(Guise::Char) => Self { base: Base::Char, ..usual },
            _ => usual,
        }
    }

    /// That of a table's column, as it was declared.
    pub fn of_column(column: &Column) -> Self {
        let usual = Self::of(&column.data_type);
        if column.max_chars.is_some() { Self { base: Base::Varchar, ..usual } } else { usual }
    }

    /// The one that SQL or `pg_type` calls `text`.
    pub fn named(text: &str) -> Option<Self> {
        let text = text.trim();
        let (element, is_array) = text.strip_suffix("[]").map_or((text, false), |it| (it, true));
        let path = crate::Path::parse(element).map_or(vec![element.to_lowercase()], |path| path.0);
        let ([name] | [_, name]) = &path[..] else { return None };
        let (name, is_array) =
            name.strip_prefix('_').map_or((&name[..], is_array), |it| (it, true));
        if path.len() > 1 && path[0] != "pg_catalog" {
            return None;
        } else if let Some((base, ..)) = BASES.iter().find(|base| [base.4, base.5].contains(&name))
        {
            return Some(Self { base: *base, is_array });
        }
        let written = crate::parse::data_type(text).ok()?;
        let mut column = Column::new("", crate::types::from_sql(&written).ok()?);
        column.max_chars = crate::types::max_chars(&written);
        (!types::contains(&column.data_type, types::is_enum)).then(|| Self::of_column(&column))
    }

    /// Its name in `pg_type`.
    pub fn short_name(self) -> String {
        format!("{}{}", if self.is_array { "_" } else { "" }, BASES[self.base as usize].4)
    }

    pub fn numbered(oid: u32) -> Option<Self> {
        let (base, _, array, ..) =
            BASES.into_iter().find(|(_, own, array, ..)| [*own, *array].contains(&oid))?;
        Some(Self { base, is_array: oid == array })
    }

    /// The type that a client gave a parameter, or None if it left that to us.
    pub fn given(oid: u32) -> Result<Option<Self>> {
        let unknown = || {
            Code::Unsupported
                .error(format!("a parameter of the type with OID {oid} is not supported"))
        };
        (oid != 0 && oid != UNKNOWN_OID)
            .then(|| Self::numbered(oid).ok_or_else(unknown))
            .transpose()
    }

    pub fn oid(self) -> u32 {
        let (_, own, array, ..) = BASES[self.base as usize];
        if self.is_array { array } else { own }
    }

    pub fn size(self) -> i16 {
        if self.is_array { -1 } else { BASES[self.base as usize].3 }
    }

    /// As SQL spells it.
    pub fn name(self, modifier: i32) -> String {
        let brackets = if self.is_array { "[]" } else { "" };
        if let (Base::Time | Base::Timestamp | Base::Timestamptz, 0..) = (self.base, modifier) {
            let name = BASES[self.base as usize].5;
            return name.replacen(' ', &format!("({modifier}) "), 1) + brackets;
        }
        let size = match (self.base, modifier.saturating_sub(MODIFIER_BASE)) {
            (Base::Numeric, size @ 0..) => format!("({},{})", size >> 16, size & 0xffff),
            (Base::Varchar, size @ 0..) => format!("({size})"),
            _ => String::new(),
        };
        format!("{}{size}{brackets}", BASES[self.base as usize].5)
    }

    /// The type of ours that holds its values. A `numeric` gets its real scale from each value.
    pub fn data_type(self) -> DataType {
        let base = match self.base {
            Base::Bool => DataType::Boolean,
            Base::Bytea => DataType::Binary,
            Base::Int2 => DataType::Int16,
            Base::Int4 => DataType::Int32,
            Base::Int8 | Base::Oid => DataType::Int64,
            Base::Float4 => DataType::Float32,
            Base::Float8 => DataType::Float64,
            Base::Numeric => DataType::Decimal128(18, 0),
            Base::Date => DataType::Date32,
            Base::Time => types::TIME,
            Base::Timestamp => types::TIMESTAMP,
            Base::Timestamptz => types::timestamptz(),
            Base::Interval => types::INTERVAL,
            Base::Json | Base::Jsonb => types::JSONB,
            Base::Uuid => types::UUID,
            _ => DataType::Utf8,
        };
        if self.is_array { types::list(base) } else { base }
    }
}

/// A decimal's digits or a text's greatest length, as PostgreSQL packs them.
pub fn modifier(data_type: &DataType, max_chars: Option<usize>) -> i32 {
    match data_type {
        DataType::Decimal128(digits, scale) => {
            (i32::from(*digits) << 16 | i32::from(*scale)) + MODIFIER_BASE
        }
        DataType::List(item) if !item.data_type().is_nested() => modifier(item.data_type(), None),
        _ => max_chars.map_or(-1, |length| (length as i32).saturating_add(MODIFIER_BASE)),
    }
}
