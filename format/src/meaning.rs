//! What a number or a string in an event stands for, and its plain spelling. Kafka Connect, Debezium
//! and Avro write dates, times and decimals as counts and bytes, and only a schema or an option
//! says of what. Nothing is guessed from a value's size.

use arrow::datatypes::{DataType, Field};
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, NaiveTime};
use num_bigint::BigInt;
use serde_json::Value;
use serde_json::value::RawValue;
use viewmill_change::{Code, Error, Result, text, types};

use crate::members::{Members, cell, invalid};

/// How many of a unit there are in a second.
pub(crate) type Unit = i64;
pub(crate) const UNITS: [(&str, Unit); 4] =
    [("s", 1), ("ms", MILLIS), ("us", MICROS), ("ns", NANOS)];
pub(crate) const MILLIS: Unit = 1_000;
pub(crate) const MICROS: Unit = 1_000_000;
pub(crate) const NANOS: Unit = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DecimalMode {
    /// The bytes of the digits, with the scale left out.
    Precise,
    /// As text or as a number.
    Written,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Meaning {
    Plain,
    Bytes,
    /// The bytes of an integer, and how many of its digits follow the point.
    Decimal(i64),
    /// A decimal in a form that neither a schema nor an option gives.
    UnknownDecimal,
    /// A `scale` and a `value`.
    ScaledDecimal,
    Days,
    Timestamp(Unit),
    Time(Unit),
    Interval(Unit),
    /// A date or time of day that ends in `Z`.
    Zulu,
    List(Box<Meaning>),
    Struct(Vec<(String, Meaning)>),
}

impl Meaning {
    /// From the name of a logical type of Kafka Connect or Debezium, with the type that holds it.
    pub fn named(name: &str, parameters: &Value) -> Option<(Self, DataType)> {
        let prefixes = ["org.apache.kafka.connect.data.", "io.debezium.time.", "io.debezium.data."];
        let number =
            |name| parameters[name].as_i64().or_else(|| parameters[name].as_str()?.parse().ok());
        Some(match prefixes.iter().find_map(|prefix| name.strip_prefix(prefix))? {
            "Decimal" => Self::decimal(number("connect.decimal.precision"), number("scale")?),
            "VariableScaleDecimal" => (Self::ScaledDecimal, DataType::Utf8),
            "Date" => (Self::Days, DataType::Date32),
            "Timestamp" => (Self::Timestamp(MILLIS), types::TIMESTAMP),
            "MicroTimestamp" => (Self::Timestamp(MICROS), types::TIMESTAMP),
            "NanoTimestamp" => (Self::Timestamp(NANOS), types::TIMESTAMP),
            "Time" => (Self::Time(MILLIS), types::TIME),
            "MicroTime" => (Self::Time(MICROS), types::TIME),
            "NanoTime" => (Self::Time(NANOS), types::TIME),
            "MicroDuration" | "Interval" => (Self::Interval(MICROS), types::INTERVAL),
            "NanoDuration" => (Self::Interval(NANOS), types::INTERVAL),
            "ZonedTimestamp" => (Self::Plain, types::timestamptz()),
            "IsoTimestamp" => (Self::Plain, types::TIMESTAMP),
            "ZonedTime" | "IsoTime" => (Self::Zulu, types::TIME),
            "IsoDate" => (Self::Zulu, DataType::Date32),
            _ => return None,
        })
    }

    pub fn decimal(precision: Option<i64>, scale: i64) -> (Self, DataType) {
        let most = i64::from(types::MAX_DIGITS);
        let digits = precision
            .filter(|&digits| scale >= 0 && digits >= scale)
            .unwrap_or(most)
            .clamp(1, most);
        (Self::Decimal(scale), DataType::Decimal128(digits as u8, scale.clamp(0, digits) as i8))
    }

    /// From a schema of Kafka Connect, with the type that holds its values.
    pub fn described(schema: &Value) -> (Self, DataType) {
        if let Some(named) =
            schema["name"].as_str().and_then(|name| Self::named(name, &schema["parameters"]))
        {
            return named;
        }
        match schema["type"].as_str().unwrap_or_default() {
            "bytes" => (Self::Bytes, DataType::Binary),
            "array" => {
                let (meaning, data_type) = Self::described(&schema["items"]);
                (Self::list(meaning), types::list(data_type))
            }
            "struct" => {
                let part = |field: &Value| {
                    let (name, (meaning, data_type)) =
                        (field["field"].as_str().unwrap_or_default(), Self::described(field));
                    ((name.to_string(), meaning), Field::new(name.to_lowercase(), data_type, true))
                };
                let (meanings, fields): (Vec<_>, Vec<_>) =
                    schema["fields"].as_array().into_iter().flatten().map(part).unzip();
                (
                    Self::structure(meanings),
                    if fields.is_empty() {
                        DataType::Utf8
                    } else {
                        DataType::Struct(fields.into())
                    },
                )
            }
            "boolean" => (Self::Plain, DataType::Boolean),
            "int8" | "int16" => (Self::Plain, DataType::Int16),
            "int32" => (Self::Plain, DataType::Int32),
            "int64" => (Self::Plain, DataType::Int64),
            "float" | "float32" => (Self::Plain, DataType::Float32),
            "double" | "float64" => (Self::Plain, DataType::Float64),
            _ => (Self::Plain, DataType::Utf8),
        }
    }

    /// From a column's type, for an event with no schema.
    pub fn declared(data_type: &DataType, mode: Option<DecimalMode>, debezium: bool) -> Self {
        let inner = |field: &Field| Self::declared(field.data_type(), mode, debezium);
        match (data_type, mode) {
            (DataType::List(item), _) => Self::list(inner(item)),
            (DataType::Struct(fields), _) => Self::structure(
                fields.iter().map(|field| (field.name().clone(), inner(field))).collect(),
            ),
            (DataType::Decimal128(_, scale), Some(DecimalMode::Precise)) => {
                Self::Decimal((*scale).into())
            }
            _ if !debezium => Self::Plain,
            (_, Some(DecimalMode::Written)) if data_type.is_numeric() => Self::ScaledDecimal,
            _ if data_type.is_numeric() => Self::UnknownDecimal,
            (DataType::Binary, _) => Self::Bytes,
            (DataType::Date32, _) => Self::Days,
            (DataType::Time64(_), _) => Self::Zulu,
            (DataType::Interval(_), _) => Self::Interval(MICROS),
            _ => Self::Plain,
        }
    }

    fn list(item: Self) -> Self {
        if item == Self::Plain { item } else { Self::List(Box::new(item)) }
    }

    fn structure(mut fields: Vec<(String, Self)>) -> Self {
        fields.retain(|(_, meaning)| *meaning != Self::Plain);
        if fields.is_empty() { Self::Plain } else { Self::Struct(fields) }
    }

    /// The meaning of one of a struct's fields.
    pub fn field(&self, name: &str) -> &Self {
        let Self::Struct(fields) = self else { return &Self::Plain };
        let exact = fields.iter().find(|(other, _)| other == name);
        exact
            .or_else(|| fields.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)))
            .map_or(&Self::Plain, |(_, meaning)| meaning)
    }

    /// The text for a count of its units. None if it has no units, or the count is out of range.
    pub fn count(&self, count: i64) -> Option<String> {
        let split =
            |unit: Unit| (count.div_euclid(unit), (count.rem_euclid(unit) * (NANOS / unit)) as u32);
        Some(match *self {
            Self::Days => {
                DateTime::from_timestamp(count.checked_mul(86_400)?, 0)?.date_naive().to_string()
            }
            Self::Timestamp(unit) => {
                DateTime::from_timestamp(split(unit).0, split(unit).1)?.naive_utc().to_string()
            }
            Self::Time(unit) => NaiveTime::from_num_seconds_from_midnight_opt(
                split(unit).0.try_into().ok()?,
                split(unit).1,
            )?
            .to_string(),
            Self::Interval(unit) => format!(
                "{} days {} nanoseconds",
                count / (86_400 * unit),
                count % (86_400 * unit) * (NANOS / unit)
            ),
            _ => return None,
        })
    }

    /// The text for a string that is not yet in its plain spelling.
    pub fn string(&self, text: &str) -> Option<String> {
        match self {
            Self::Zulu | Self::Days => text.strip_suffix('Z').map(String::from),
            Self::Interval(_) => {
                let (date, time) =
                    text.strip_prefix('P')?.split_once('T').unwrap_or((&text[1..], ""));
                let date = date
                    .replace('Y', " years ")
                    .replace('M', " months ")
                    .replace('W', " weeks ")
                    .replace('D', " days ");
                Some(
                    date + &time
                        .replace('H', " hours ")
                        .replace('M', " minutes ")
                        .replace('S', " seconds"),
                )
            }
            _ => None,
        }
    }

    /// `value` as JSON in the plain spelling. None if it has that already.
    pub fn respelt(&self, value: &RawValue) -> Result<Option<String>> {
        let json = value.get();
        let quoted = |text: String| Value::from(text).to_string();
        let part = |meaning: &Self, value: &RawValue| {
            Ok(meaning.respelt(value)?.unwrap_or_else(|| value.get().into()))
        };
        let string = || Ok::<_, Error>(cell(value).map_err(invalid)?.unwrap_or_default());
        let bytes = |text: &str| {
            BASE64_STANDARD.decode(text).map_err(|_| {
                Code::BadText.error(format!("{} is not base64", text::shortened(json.into())))
            })
        };
        Ok(match (self, json.as_bytes()[0]) {
            (Self::Plain, _) | (_, b'n') => None,
            (Self::List(item), b'[') => {
                let items: Vec<&RawValue> = serde_json::from_str(json).map_err(invalid)?;
                Some(format!(
                    "[{}]",
                    items
                        .into_iter()
                        .map(|value| part(item, value))
                        .collect::<Result<Vec<_>>>()?
                        .join(",")
                ))
            }
            (Self::Struct(_), b'{') => {
                let Members(members) = serde_json::from_str(json).map_err(invalid)?;
                let members = members.into_iter().map(|(name, value)| {
                    Ok(format!("{}:{}", quoted(name.to_string()), part(self.field(&name), value)?))
                });
                Some(format!("{{{}}}", members.collect::<Result<Vec<_>>>()?.join(",")))
            }
            (Self::Decimal(_) | Self::UnknownDecimal | Self::ScaledDecimal, b'{') => {
                #[derive(serde::Deserialize)]
                struct Scaled {
                    scale: i64,
                    value: String,
                }
                let Scaled { scale, value } = serde_json::from_str(json).map_err(invalid)?;
                Some(decimal(&bytes(&value)?, scale)?)
            }
            (Self::Decimal(scale), b'"') => {
                let hint = "if decimals are written as text, set decimal_mode = 'string'";
                Some(decimal(&bytes(&string()?).map_err(|error| error.with_hint(hint))?, *scale)?)
            }
            (Self::UnknownDecimal, b'"')
                if json != "\"Infinity\""
                    && bytes(&string()?).is_ok_and(|bytes| !bytes.is_empty()) =>
            {
                let error = Code::BadText.error(format!(
                    "{} may be a decimal's bytes, and the event has no schema",
                    text::shortened(json.into())
                ));
                return Err(error.with_hint("set decimal_mode = 'precise' and declare the DECIMAL with its scale in the database, or set decimal_mode = 'string'"));
            }
            (Self::Bytes, b'"') if !json.starts_with(r#""\\x"#) => Some(hex(&bytes(&string()?)?)),
            (_, b'"') => self.string(&string()?).map(quoted),
            (Self::Days | Self::Timestamp(_) | Self::Time(_) | Self::Interval(_), _) => {
                Some(quoted(
                    json.parse()
                        .ok()
                        .and_then(|count| self.count(count))
                        .ok_or_else(|| out_of_range(json))?,
                ))
            }
            _ => None,
        })
    }
}

pub(crate) fn out_of_range(count: impl ToString) -> Error {
    Code::Overflow
        .error(format!("{} is out of range for a date or time", text::shortened(count.to_string())))
}

/// Bytes as a JSON string.
pub(crate) fn hex(bytes: &[u8]) -> String {
    let digits = bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)]));
    r#""\\x"#.chars().chain(digits).chain(['"']).collect()
}

/// A big-endian integer with `scale` digits after the point, as a JSON number.
pub(crate) fn decimal(bytes: &[u8], scale: i64) -> Result<String> {
    const MAX_DIGITS: usize = 1000;
    let places = scale.unsigned_abs() as usize;
    if bytes.is_empty() || bytes.len() > MAX_DIGITS / 2 || places > MAX_DIGITS {
        return Err(
            Code::Overflow.error(format!("a decimal must have from 1 to {MAX_DIGITS} digits"))
        );
    }
    let number = BigInt::from_signed_bytes_be(bytes);
    if scale <= 0 {
        return Ok((number * BigInt::from(10).pow(places as u32)).to_string());
    }
    let digits = format!("{:0>1$}", number.magnitude().to_string(), places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    Ok(format!("{}{whole}.{fraction}", if number < BigInt::ZERO { "-" } else { "" }))
}
