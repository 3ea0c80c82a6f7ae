//! What a number or a string in an event stands for, and its plain spelling. Kafka Connect, Debezium
//! and Avro write dates, times and decimals as counts and bytes, and only a schema or an option
//! says of what. Nothing is guessed from a value's size.

use arrow::datatypes::{DataType, Field};
use base64::prelude::{BASE64_STANDARD, Engine};
use num_bigint::BigInt;
use serde_json::Value;
use serde_json::value::RawValue;
use viewmill_change::{Code, Error, Result, text, types};

use crate::TextOptions;
use crate::counts::{Count, MICROS, MILLIS, NANOS, Unit};
use crate::members::{Members, cell, invalid};
use crate::options::{DecimalMode, of_column};

/// What is known of how one column's values are written where there is no schema.
#[derive(Clone, Copy)]
pub(crate) struct Declaration {
    debezium: bool,
    decimal_mode: Option<DecimalMode>,
    scale: Option<i64>,
    unit: Option<Unit>,
}

impl Declaration {
    /// Debezium picks each column's unit by its precision. So a unit that is given for all columns
    /// only holds if the table `has_one_count`: one column that Debezium may write as a count.
    pub fn new(column: &str, options: &TextOptions, debezium: bool, has_one_count: bool) -> Self {
        let common_unit = options.timestamp_unit.filter(|_| has_one_count);
        Self {
            debezium,
            decimal_mode: options.decimal_mode,
            scale: of_column(&options.decimal_scales, column),
            unit: of_column(&options.timestamp_units, column).or(common_unit),
        }
    }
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
    Count(Count),
    /// A time or a timestamp whose unit neither a schema nor an option gives.
    UnknownCount,
    /// A date, a time or a timestamp that ends in `Z`.
    Zulu,
    /// A string that holds the text of a JSON value.
    JsonText,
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
            "Date" => (Self::Count(Count::Days), DataType::Date32),
            "Timestamp" => (Self::Count(Count::Timestamp(MILLIS)), types::TIMESTAMP),
            "MicroTimestamp" => (Self::Count(Count::Timestamp(MICROS)), types::TIMESTAMP),
            "NanoTimestamp" => (Self::Count(Count::Timestamp(NANOS)), types::TIMESTAMP),
            "Time" => (Self::Count(Count::Time(MILLIS)), types::TIME),
            "MicroTime" => (Self::Count(Count::Time(MICROS)), types::TIME),
            "NanoTime" => (Self::Count(Count::Time(NANOS)), types::TIME),
            "MicroDuration" | "Interval" => (Self::Count(Count::Interval(MICROS)), types::INTERVAL),
            "NanoDuration" => (Self::Count(Count::Interval(NANOS)), types::INTERVAL),
            "ZonedTimestamp" => (Self::Plain, types::timestamptz()),
            "IsoTimestamp" => (Self::Zulu, types::TIMESTAMP),
            "ZonedTime" | "IsoTime" => (Self::Zulu, types::TIME),
            "IsoDate" => (Self::Zulu, DataType::Date32),
            _ => return None,
        })
    }

    /// A decimal with more digits than a DECIMAL has is held as text, which loses none.
    pub fn decimal(precision: Option<i64>, scale: i64) -> (Self, DataType) {
        let most = i64::from(types::MAX_DIGITS);
        if precision.unwrap_or(0).max(scale) > most {
            return (Self::Decimal(scale), DataType::Utf8);
        }
        let digits =
            precision.filter(|&digits| scale >= 0 && digits >= scale).unwrap_or(most).max(1);
        (Self::Decimal(scale), DataType::Decimal128(digits as u8, scale.clamp(0, digits) as i8))
    }

    /// From a schema of Kafka Connect, with the type that holds its values.
    pub fn described(schema: &Value) -> (Self, DataType) {
        let (meaning, data_type) = Self::described_part(schema);
        let mut parts = schema["fields"].as_array().into_iter().flatten();
        let is_mysql = parts.any(|part| part["name"].as_str().is_some_and(is_source_of_mysql));
        (meaning, if is_mysql { with_mysql_times(&data_type) } else { data_type })
    }

    fn described_part(schema: &Value) -> (Self, DataType) {
        if let Some(named) =
            schema["name"].as_str().and_then(|name| Self::named(name, &schema["parameters"]))
        {
            return named;
        }
        match schema["type"].as_str().unwrap_or_default() {
            "bytes" => (Self::Bytes, DataType::Binary),
            "array" => {
                let (meaning, data_type) = Self::described_part(&schema["items"]);
                (Self::list(meaning), types::list(data_type))
            }
            "struct" => {
                let part = |field: &Value| {
                    let (name, (meaning, data_type)) =
                        (field["field"].as_str().unwrap_or_default(), Self::described_part(field));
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
    pub fn declared(data_type: &DataType, declaration: Declaration) -> Self {
        let Declaration { debezium, decimal_mode, scale, unit } = declaration;
        let inner = |field: &Field| Self::declared(field.data_type(), declaration);
        match (data_type, decimal_mode) {
            (DataType::List(item), _) => Self::list(inner(item)),
            (DataType::Struct(fields), _) => Self::structure(
                fields.iter().map(|field| (field.name().clone(), inner(field))).collect(),
            ),
            _ if let Some(scale) = scale
                && (data_type.is_numeric() || *data_type == DataType::Utf8) =>
            {
                Self::Decimal(scale)
            }
            (DataType::Decimal128(..), Some(DecimalMode::Precise)) => Self::UnknownDecimal,
            _ if !debezium => Self::Plain,
            (_, Some(DecimalMode::Written)) if data_type.is_numeric() => Self::ScaledDecimal,
            _ if data_type.is_numeric() => Self::UnknownDecimal,
            (DataType::Binary, _) => Self::Bytes,
            (DataType::Date32, _) => Self::Count(Count::Days),
            (DataType::Time64(_), _) => {
                unit.map(Count::Time).map_or(Self::UnknownCount, Self::Count)
            }
            (DataType::Timestamp(..), _) => {
                unit.map(Count::Timestamp).map_or(Self::UnknownCount, Self::Count)
            }
            (DataType::Interval(_), _) => Self::Count(Count::Interval(MICROS)),
            _ => Self::Plain,
        }
    }

    /// Where a column has JSON, for a format that writes each such value as a string.
    pub fn of_json_texts(data_type: &DataType) -> Self {
        match data_type {
            &types::JSONB => Self::JsonText,
            DataType::List(item) => Self::list(Self::of_json_texts(item.data_type())),
            DataType::Struct(fields) => Self::structure(
                fields
                    .iter()
                    .map(|it| (it.name().clone(), Self::of_json_texts(it.data_type())))
                    .collect(),
            ),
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

    /// Whether `json` plainly has its plain spelling already.
    #[inline]
    pub fn leaves(&self, json: &str) -> bool {
        match self {
            Self::Plain => true,
            Self::Zulu | Self::UnknownCount | Self::Count(Count::Timestamp(_)) => {
                json.as_bytes().get("\"2025-03-01".len()) == Some(&b'T')
            }
            Self::ScaledDecimal => !json.starts_with('{'),
            Self::Decimal(_) => !json.starts_with(['{', '"']),
            // Base64 has no point.
            Self::UnknownDecimal if json.starts_with('"') => json.contains('.'),
            Self::UnknownDecimal => !json.starts_with('{'),
            _ => false,
        }
    }

    /// The text for a string that is not yet in its plain spelling.
    pub fn string(&self, text: &str) -> Option<String> {
        match self {
            Self::Count(Count::Interval(_)) => {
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
            Self::Zulu | Self::UnknownCount | Self::Count(_) => match text {
                // Debezium writes PostgreSQL's infinities so under `time.precision.mode=isostring`.
                "+5877611-06-21Z" | "+292278994-08-16T23:00:00Z" => Some("infinity".into()),
                "-5877611-06-22Z" | "-292275055-05-16T23:00:00Z" => Some("-infinity".into()),
                _ if text.contains('T') => None,
                _ => text.strip_suffix('Z').map(String::from),
            },
            _ => None,
        }
    }

    /// The text of a column's value, if `self` is from [`Self::of_json_texts`]. An array of JSON is
    /// put in PostgreSQL's braces, which tell JSON's `null` from SQL's NULL.
    pub fn column_text(&self, json: &str) -> Result<Option<String>> {
        if !matches!(self, Self::List(item) if **item == Self::JsonText) || !json.starts_with('[') {
            return self.respelt(json);
        }
        let mut elements = Vec::new();
        for item in serde_json::from_str::<Vec<&RawValue>>(json).map_err(invalid)? {
            let text = Self::JsonText.respelt(item.get())?;
            elements.push(match text.as_deref().unwrap_or(item.get()) {
                _ if item.get() == "null" => "NULL".into(),
                text => format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
            });
        }
        Ok(Some(format!("{{{}}}", elements.join(","))))
    }

    /// `json` in the plain spelling. None if it has that already.
    pub fn respelt(&self, json: &str) -> Result<Option<String>> {
        let quoted = |text: String| Value::from(text).to_string();
        let part = |meaning: &Self, value: &RawValue| {
            Ok(meaning.respelt(value.get())?.unwrap_or_else(|| value.get().into()))
        };
        let string = || Ok::<_, Error>(cell(json).map_err(invalid)?.unwrap_or_default());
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
                let hint = "if decimals are written as text, set decimal_mode = 'string' and no decimal_scale";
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
                return Err(error.with_hint("if it is, give the column's scale in the database, as in decimal_scale = 'price = 2, rate = 6'; if it is text, set decimal_mode = 'string'; then ALTER TABLE ... RESUME"));
            }
            (Self::Bytes, b'"') if !json.starts_with(r#""\\x"#) => Some(hex(&bytes(&string()?)?)),
            (Self::JsonText, b'"') => {
                let text = string()?;
                Some(serde_json::from_str::<&RawValue>(&text).map_err(invalid)?.get().into())
            }
            (_, b'"') => self.string(&string()?).map(quoted),
            (Self::Count(count), _) => match (json.parse(), count) {
                (Ok(number), _) => Some(quoted(count.text(number))),
                // Seconds may have a fraction, which is read with the other spellings of text.
                (Err(_), Count::Timestamp(1) | Count::Time(1)) => None,
                (Err(_), _) => {
                    let json = text::shortened(json.into());
                    return Err(
                        Code::Overflow.error(format!("{json} is no count of a date or time"))
                    );
                }
            },
            (Self::UnknownCount, b'-' | b'0'..=b'9') => {
                let json = text::shortened(json.into());
                let message =
                    format!("{json} is a count, and the event has no schema to give its unit");
                return Err(Code::BadText.error(message).with_hint(
                    "give each column's unit, as in timestamp_unit = 'placed = ms, paid = us', \
                     then ALTER TABLE ... RESUME",
                ));
            }
            _ => None,
        })
    }
}

/// Whether `name` is that of the schema of the `source` in events from MySQL or MariaDB.
pub(crate) fn is_source_of_mysql(name: &str) -> bool {
    matches!(name, "io.debezium.connector.mysql.Source" | "io.debezium.connector.mariadb.Source")
}

/// The type with INTERVAL in the place of TIME, since MySQL's TIME runs to 838 hours either way.
pub(crate) fn with_mysql_times(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Time64(_) => types::INTERVAL,
        DataType::Struct(fields) => {
            let parts = fields
                .iter()
                .map(|field| Field::new(field.name(), with_mysql_times(field.data_type()), true));
            DataType::Struct(parts.collect())
        }
        other => other.clone(),
    }
}

pub(crate) fn hex_digits(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])).collect()
}

/// Bytes as a JSON string.
pub(crate) fn hex(bytes: &[u8]) -> String {
    format!(r#""\\x{}""#, hex_digits(bytes))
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
