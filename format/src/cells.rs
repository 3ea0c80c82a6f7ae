//! Gathers one column of a batch of JSON or Avro records.
//!
//! A value that plainly has the column's type goes straight into an Arrow builder of that type.
//! Any other is kept as text, which `values.rs` then reads by the same rules as a CSV field, or
//! reports. So each row is NULL in at least one of the two arrays that come out.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayBuilder, ArrayRef, BinaryBuilder, Decimal128Builder, Float64Builder, Int64Builder,
    StringBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, FixedOffset};
use viewmill_change::{Code, DAY_MICROS, Result, one_nan, text, types, uuid};

use crate::TextOptions;
use crate::counts::{Count, MICROS};
use crate::digits::{loses_digits, scaled, short_decimal};
use crate::meaning::Meaning;
use crate::options::Exactness;
use crate::tape::Item;
use crate::values::takes_objects;

enum Typed {
    /// The column takes all its values as text.
    None,
    /// Integers, booleans, dates, times and timestamps.
    Integers(Int64Builder),
    Floats(Float64Builder),
    Decimals(Decimal128Builder, u8, i8),
    Bytes(BinaryBuilder),
}

pub(crate) struct Cells {
    data_type: DataType,
    typed: Typed,
    texts: StringBuilder,
    null_text: Option<String>,
    /// An option changes what JSON's values mean, so they all go by way of text.
    has_own_spelling: bool,
    /// A number that a DOUBLE or a DECIMAL might change goes by way of text, where that is checked.
    keeps_spelling: bool,
    json_texts: Meaning,
    /// The record has JSON's values as strings, as Debezium and all formats with a schema write them.
    pub has_json_texts: bool,
}

impl Cells {
    pub fn new(data_type: DataType, options: &TextOptions) -> Self {
        use DataType::*;
        let typed = match data_type {
            Int16 | Int32 | Int64 | Boolean | Date32 | Time64(_) | Timestamp(..) => {
                Typed::Integers(Int64Builder::new())
            }
            Float32 | Float64 => Typed::Floats(Float64Builder::new()),
            Decimal128(digits, scale) => Typed::Decimals(Decimal128Builder::new(), digits, scale),
            Binary => Typed::Bytes(BinaryBuilder::new()),
            _ => Typed::None,
        };
        Self {
            json_texts: Meaning::of_json_texts(&data_type),
            has_json_texts: false,
            data_type,
            typed,
            texts: StringBuilder::new(),
            null_text: options.null_text.clone(),
            has_own_spelling: options.null_text.is_some() || options.decimal_comma,
            keeps_spelling: options.exactness == Exactness::Spelling,
        }
    }

    /// Sets a row that comes after all that have been set, and says about how many bytes that took.
    pub fn set(&mut self, row: usize, item: Item, meaning: &Meaning) -> Result<usize> {
        let json = match item {
            Item::Null => return Ok(0),
            Item::Json(json) if !meaning.leaves(json) => json,
            _ => return self.set_plain(row, item),
        };
        let mut digits = [0; 24];
        match meaning {
            Meaning::Count(count) if let Ok(number) = json.parse::<i64>() => {
                self.set_plain(row, Item::Count(number, *count))
            }
            Meaning::Decimal(scale)
                if let Some(text) = unquoted(json)
                    && let Ok(length) = BASE64_STANDARD.decode_slice(text, &mut digits) =>
            {
                self.set_plain(row, Item::Decimal(&digits[..length], *scale))
            }
            _ => {
                let respelt = meaning.respelt(json)?;
                self.set_plain(row, Item::Json(respelt.as_deref().unwrap_or(json)))
            }
        }
    }

    fn set_plain(&mut self, row: usize, item: Item) -> Result<usize> {
        let needs_text = match item {
            Item::Json(json) => {
                self.has_own_spelling || self.keeps_spelling && self.may_change(json)
            }
            _ => false,
        };
        if !needs_text && let Some(bytes) = self.set_typed(row, item) {
            return Ok(bytes);
        }
        let text = match item {
            Item::Json(json) if self.has_json_texts && self.json_texts != Meaning::Plain => {
                Some(self.json_texts.column_text(json)?.map_or(json.into(), Cow::Owned))
            }
            Item::Json(json) if self.data_type == types::JSONB => Some(json.into()),
            Item::Bytes(bytes) if self.data_type == types::UUID && bytes.len() == 16 => {
                Some(uuid::text(bytes).into())
            }
            Item::Json(json) if json.starts_with('{') && !takes_objects(&self.data_type) => {
                return Err(Code::BadText
                    .error(format!(
                        "{} is an object, and not an array",
                        text::shortened(json.into())
                    ))
                    .with_hint("declare a map as STRUCT<key TEXT, value ...>[], or as TEXT"));
            }
            Item::Bytes(bytes) if matches!(self.data_type, DataType::Utf8 | types::JSONB) => {
                let invalid = |_| {
                    Code::BadText.error("the bytes are not UTF-8").with_hint("declare it as BYTEA")
                };
                Some(str::from_utf8(bytes).map_err(invalid)?.into())
            }
            _ => item.text()?,
        };
        let text = text.filter(|text| self.null_text.as_deref() != Some(text.as_ref()));
        let Some(text) = text else { return Ok(0) };
        if self.texts.len() < row {
            self.texts.append_nulls(row - self.texts.len());
        }
        self.texts.append_value(&text);
        Ok(text.len())
    }

    fn may_change(&self, json: &str) -> bool {
        match self.typed {
            Typed::Floats(_) => loses_digits(json, &self.data_type),
            Typed::Decimals(..) => json.starts_with('"'),
            _ => false,
        }
    }

    /// None if the value must go by way of text.
    fn set_typed(&mut self, row: usize, item: Item) -> Option<usize> {
        macro_rules! append {
            ($builder:ident, $value:expr) => {{
                let value = $value;
                if $builder.len() < row {
                    $builder.append_nulls(row - $builder.len());
                }
                $builder.append_value(value);
            }};
        }
        match (&mut self.typed, item) {
            (Typed::Integers(builder), _) => append!(builder, integer(item, &self.data_type)?),
            (Typed::Floats(builder), _) => append!(builder, float(item, &self.data_type)?),
            (Typed::Decimals(builder, digits, scale), _) => {
                append!(builder, decimal(item, *digits, *scale)?)
            }
            (Typed::Bytes(builder), Item::Bytes(bytes)) => {
                append!(builder, bytes);
                return Some(bytes.len());
            }
            _ => return None,
        }
        Some(size_of::<i64>())
    }

    /// The values that are text, and those that have the column's type. None has no values.
    pub fn finish(&mut self, rows: usize) -> Result<(Option<ArrayRef>, Option<ArrayRef>)> {
        macro_rules! finished {
            ($builder:expr) => {{
                $builder.append_nulls(rows - $builder.len());
                $builder.finish()
            }};
        }
        let typed = match &mut self.typed {
            Typed::Integers(builder) if !builder.is_empty() => {
                Some(cast(&finished!(builder), &self.data_type)?)
            }
            Typed::Floats(builder) if !builder.is_empty() => {
                Some(one_nan(&cast(&finished!(builder), &self.data_type)?))
            }
            Typed::Decimals(builder, ..) if !builder.is_empty() => {
                Some(Arc::new(finished!(builder).with_data_type(self.data_type.clone())) as ArrayRef)
            }
            Typed::Bytes(builder) if !builder.is_empty() => {
                Some(Arc::new(finished!(builder)) as ArrayRef)
            }
            _ => None,
        };
        if self.texts.is_empty() && typed.is_some() {
            return Ok((None, typed));
        }
        let texts: ArrayRef = Arc::new(finished!(self.texts));
        Ok((Some(texts), typed))
    }
}

fn unquoted(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"')
}

/// The number that a column of `data_type` stores for the value.
fn integer(item: Item, data_type: &DataType) -> Option<i64> {
    let number = match (item, data_type) {
        (Item::Count(number, count), _) => return count.stored(number, data_type),
        (Item::Json("true"), DataType::Boolean) => return Some(1),
        (Item::Json("false"), DataType::Boolean) => return Some(0),
        // Arrow reads neither the end of the day nor a year with a sign.
        (Item::Json("\"24:00:00\""), DataType::Time64(_)) => return Some(DAY_MICROS),
        (Item::Json(_) | Item::Text(_), DataType::Timestamp(..)) => {
            let text = item.word().filter(|text| text.starts_with(['+', '-']))?;
            let micros = text.parse::<DateTime<FixedOffset>>().ok()?.timestamp_micros();
            return Count::Timestamp(MICROS).stored(micros, data_type);
        }
        (Item::Integer(number), _) => number,
        (Item::Json(json), _) => json.parse().ok()?,
        _ => return None,
    };
    match data_type {
        DataType::Int16 => i16::try_from(number).ok().map(i64::from),
        DataType::Int32 => i32::try_from(number).ok().map(i64::from),
        DataType::Int64 => Some(number),
        _ => None,
    }
}

fn float(item: Item, data_type: &DataType) -> Option<f64> {
    let (json, parsed) = match (item, data_type) {
        (Item::Float(number), DataType::Float32) => return Some(number.into()),
        (Item::Double(number), DataType::Float64) => return Some(number),
        (Item::Json(json), DataType::Float32) => (json, f64::from(json.parse::<f32>().ok()?)),
        (Item::Json(json), _) => (json, json.parse::<f64>().ok()?),
        _ => return None,
    };
    (!viewmill_change::is_out_of_range(json, parsed)).then_some(parsed)
}

/// The digits of a value that needs no rounding.
fn decimal(item: Item, precision: u8, scale: i8) -> Option<i128> {
    let (digits, places) = match item {
        Item::Integer(number) => (i128::from(number), 0),
        Item::Decimal(bytes, places) if (1..=16).contains(&bytes.len()) => {
            let mut wide = [if bytes[0] < 0x80 { 0 } else { 0xff }; 16];
            wide[16 - bytes.len()..].copy_from_slice(bytes);
            (i128::from_be_bytes(wide), places)
        }
        Item::Json(json) => short_decimal(unquoted(json).unwrap_or(json))?,
        Item::Text(text) => short_decimal(text)?,
        _ => return None,
    };
    scaled(digits, places, precision, scale)
}
