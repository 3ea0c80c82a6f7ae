//! The named masks, as BigQuery defines them.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, ListArray, StringArray, StructArray, UInt32Array,
    new_empty_array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::take;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use base64::prelude::{BASE64_STANDARD, Engine};
use viewmill_catalog::access::sha256;
use viewmill_change::partition::Span;
use viewmill_change::{Code, Enum, Result, convert, is_infinite, types};
use viewmill_sql::NamedMask;

const HIDDEN: &str = "XXXXX";

fn masked_text(mask: NamedMask, text: &str) -> String {
    let is_part = |part: &str| {
        !part.is_empty() && !part.contains(|letter: char| letter == '@' || letter.is_whitespace())
    };
    let is_long = text.chars().nth(4).is_some();
    match mask {
        NamedMask::Email
            if let Some((own, domain)) = text.split_once('@')
                && is_part(own)
                && is_part(domain) =>
        {
            format!("{HIDDEN}@{domain}")
        }
        NamedMask::FirstFour if is_long => text.chars().take(4).chain(HIDDEN.chars()).collect(),
        NamedMask::LastFour if is_long => {
            HIDDEN.chars().chain(text.chars().skip(text.chars().count() - 4)).collect()
        }
        _ => BASE64_STANDARD.encode(sha256(text.as_bytes())),
    }
}

/// The emptiest value of a type, as an array of one.
fn blank(data_type: &DataType) -> Result<ArrayRef> {
    let text = match data_type {
        _ if let Some(known) = Enum::of(data_type) => {
            return Ok(known.read(&StringArray::from(vec![known.labels[0].as_str()])));
        }
        &types::JSONB => "null",
        &types::UUID => "00000000-0000-0000-0000-000000000000",
        DataType::List(item) => {
            return Ok(Arc::new(ListArray::try_new(
                item.clone(),
                OffsetBuffer::new_zeroed(1),
                new_empty_array(item.data_type()),
                None,
            )?));
        }
        DataType::Struct(fields) => {
            let values =
                fields.iter().map(|field| blank(field.data_type())).collect::<Result<_>>()?;
            return Ok(Arc::new(StructArray::try_new(fields.clone(), values, None)?));
        }
        DataType::Utf8 | DataType::Binary => "",
        DataType::Boolean => "false",
        DataType::Date32 | DataType::Timestamp(..) => "1970-01-01",
        DataType::Time64(_) => "00:00:00",
        DataType::Interval(_) => "0 days",
        _ => "0",
    };
    convert(&(Arc::new(StringArray::from(vec![text])) as ArrayRef), data_type)
}

/// It fails for a type that the mask has no meaning for, even with no values.
pub(crate) fn masked(mask: NamedMask, values: &ArrayRef) -> Result<ArrayRef> {
    use NamedMask::{Default, Email, FirstFour, LastFour, Null, Sha256, Year};
    let data_type = values.data_type();
    Ok(match (mask, data_type) {
        (Null, _) => new_null_array(data_type, values.len()),
        (Default, _) => take(&blank(data_type)?, &UInt32Array::from_value(0, values.len()), None)?,
        (Sha256 | Email | FirstFour | LastFour, DataType::Utf8) => Arc::new(
            values
                .as_string::<i32>()
                .iter()
                .map(|text| text.map(|text| masked_text(mask, text)))
                .collect::<StringArray>(),
        ),
        (Sha256, DataType::Binary) => Arc::new(
            values
                .as_binary::<i32>()
                .iter()
                .map(|bytes| bytes.map(sha256))
                .collect::<BinaryArray>(),
        ),
        (Year, DataType::Date32 | DataType::Timestamp(..)) => {
            let times = convert(values, &types::TIMESTAMP)?;
            let years = times
                .as_primitive::<TimestampMicrosecondType>()
                .unary::<_, TimestampMicrosecondType>(|time| {
                    if is_infinite(time) { time } else { Span::Months(12).floor(time) }
                });
            convert(&(Arc::new(years) as ArrayRef), data_type)?
        }
        _ => {
            return Err(Code::TypeMismatch
                .error(format!("this mask does not apply to {}", types::name(data_type)))
                .with_hint("DEFAULT, NULL and (expression) apply to any type"));
        }
    })
}
