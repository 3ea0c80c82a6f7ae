//! Fits the values of files and sources to their columns, and any Arrow layout to ours. It is Arrow's
//! cast, except where Arrow truncates, overflows in silence or spells a value in its own way.
//!
//! Stored plans call it too, so a value that it gives must never change. SQL's `CAST` is in `cast/`.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Float32Array, ListArray, ListBuilder, StringArray,
    StringBuilder, StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, take};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Float32Type, Float64Type, TimeUnit,
    TimestampMicrosecondType,
};

use crate::parse::elements;
use crate::text::{self, Printer};
use crate::{Code, Result, day_of, midnight, parsed, types};

/// The values as another type. The first that does not fit is an error.
pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let (converted, misfits) = convert_or_null(array, to)?;
    let Some(&row) = misfits.first() else {
        return Ok(converted);
    };
    let (value, name) = (text::excerpt(array, row), types::name(to));
    Err(match array.data_type().is_numeric() {
        true => Code::Overflow.error(format!("{value} is out of range for {name}")),
        false => Code::BadText.error(format!("{value} is not a valid {name}")),
    })
}

/// The values as another type, and the rows that do not fit it, which hold NULL in whole or part.
pub fn convert_or_null(array: &ArrayRef, to: &DataType) -> Result<(ArrayRef, Vec<usize>)> {
    match (array.data_type(), to) {
        (from, to) if from == to => Ok((array.clone(), Vec::new())),
        (DataType::Null, _) => Ok((new_null_array(to, array.len()), Vec::new())),
        (DataType::Utf8, DataType::List(_)) => {
            let (mut lists, mut misfits) = (ListBuilder::new(StringBuilder::new()), Vec::new());
            for (row, text) in array.as_string::<i32>().iter().enumerate() {
                let list = text.map(elements);
                misfits.extend((list == Some(None)).then_some(row));
                lists.append_option(list.flatten());
            }
            let (lists, more) = convert_or_null(&(Arc::new(lists.finish()) as ArrayRef), to)?;
            Ok((lists, [misfits, more].concat()))
        }
        // Arrow would work out each day's year and month on the way.
        (DataType::Timestamp(TimeUnit::Microsecond, None), DataType::Date32) => {
            let times = array.as_primitive::<TimestampMicrosecondType>();
            Ok((Arc::new(times.unary::<_, Date32Type>(day_of)), Vec::new()))
        }
        (DataType::Date32, DataType::Timestamp(TimeUnit::Microsecond, _)) => {
            let days = array.as_primitive::<Date32Type>();
            let times = days.unary_opt::<_, TimestampMicrosecondType>(midnight);
            let times: ArrayRef = Arc::new(times.with_data_type(to.clone()));
            Ok((times.clone(), misfits(array, &times)))
        }
        // Only a cast knows these types, whose layouts Arrow would take for bytes or for structs.
        (from, _) if types::is_shown_as_text(from) || types::is_shown_as_text(to) => {
            let values = crate::cast_or_null(array, to)?;
            Ok((values.clone(), misfits(array, &values)))
        }
        (DataType::Map(..), DataType::List(_)) => {
            let (item, offsets, entries, nulls, _) = array.as_map().clone().into_parts();
            convert_or_null(
                &(Arc::new(ListArray::new(item, offsets, Arc::new(entries), nulls)) as ArrayRef),
                to,
            )
        }
        (
            DataType::LargeList(item)
            | DataType::FixedSizeList(item, _)
            | DataType::ListView(item)
            | DataType::LargeListView(item),
            _,
        ) => convert_or_null(&cast(array, &DataType::List(item.clone()))?, to),
        (DataType::List(_), DataType::List(item)) => {
            let list = compact(array.as_list());
            let (values, misfits) = convert_or_null(list.values(), item.data_type())?;
            let row_of = |at: usize| list.offsets().partition_point(|&end| end as usize <= at) - 1;
            let mut rows: Vec<usize> = misfits.into_iter().map(row_of).collect();
            rows.dedup();
            rows.retain(|&row| list.is_valid(row));
            let (_, offsets, _, nulls) = list.into_parts();
            Ok((Arc::new(ListArray::try_new(item.clone(), offsets, values, nulls)?), rows))
        }
        (DataType::Struct(from), DataType::Struct(fields)) => {
            let parts = array.as_struct();
            let named = |name: &str| from.iter().position(|f| f.name().eq_ignore_ascii_case(name));
            let by_name = fields.iter().any(|field| named(field.name()).is_some());
            if !by_name && from.len() != fields.len() {
                return Err(mismatch(array.data_type(), to));
            }
            let (mut columns, mut rows) = (Vec::new(), Vec::new());
            for (position, field) in fields.iter().enumerate() {
                let (column, misfits) =
                    match if by_name { named(field.name()) } else { Some(position) } {
                        Some(index) => convert_or_null(parts.column(index), field.data_type())?,
                        None => (new_null_array(field.data_type(), array.len()), Vec::new()),
                    };
                columns.push(column);
                rows.extend(misfits.into_iter().filter(|&row| parts.is_valid(row)));
            }
            rows.sort_unstable();
            rows.dedup();
            let nulls = parts.nulls().cloned();
            let parts =
                StructArray::try_new_with_length(fields.clone(), columns, nulls, array.len());
            Ok((Arc::new(parts?), rows))
        }
        (from, _) => {
            // Arrow would wrap a value in an array, unwrap one, or give a number's own bytes.
            let odd =
                to.is_nested() || from.is_nested() || from.is_numeric() && *to == DataType::Binary;
            if (odd || !arrow::compute::can_cast_types(from, to)) && *to != DataType::Utf8 {
                return Err(mismatch(from, to));
            }
            let converted = scalars(array, to)?;
            let misfits = misfits(array, &converted);
            Ok((converted, misfits))
        }
    }
}

/// The rows that are NULL in `converted` and were not in `given`.
pub(crate) fn misfits(given: &ArrayRef, converted: &ArrayRef) -> Vec<usize> {
    if converted.logical_null_count() == given.logical_null_count() {
        return Vec::new();
    }
    let nulls = given.logical_nulls();
    let was_given = |row: usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
    (0..given.len()).filter(|&row| converted.is_null(row) && was_given(row)).collect()
}

fn mismatch(from: &DataType, to: &DataType) -> crate::Error {
    let (from, to) = (types::name(from), types::name(to));
    Code::TypeMismatch.error(format!("{from} cannot be converted to {to}"))
}

/// The list without the elements that only other slices of its buffer use.
pub(crate) fn compact(list: &ListArray) -> ListArray {
    let (field, offsets, values, nulls) = list.clone().into_parts();
    let (start, end) = (offsets[0], offsets[list.len()]);
    let offsets = OffsetBuffer::new(offsets.iter().map(|offset| offset - start).collect());
    ListArray::new(field, offsets, values.slice(start as usize, (end - start) as usize), nulls)
}

fn scalars(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    Ok(match (array.data_type(), to) {
        (Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            scalars(&take(dictionary.values(), dictionary.keys(), None)?, to)?
        }
        (LargeUtf8 | Utf8View, _) if *to != Utf8 => scalars(&cast(array, &Utf8)?, to)?,
        (LargeUtf8 | Utf8View | Binary | BinaryView, Utf8) => cast(array, to)?,
        (Utf8, Utf8) => array.clone(),
        (_, Utf8) => Arc::new(Printer::new(array)?.column()?),
        (Utf8, Binary) => Arc::new(
            array.as_string::<i32>().iter().map(|text| bytes(text?)).collect::<BinaryArray>(),
        ),
        (Utf8, LargeUtf8 | Utf8View) => cast(array, to)?,
        (Utf8, _) => {
            let texts = array.as_string::<i32>().iter();
            let trimmed = texts.map(|text| text.map(str::trim).filter(|text| !text.is_empty()));
            parsed(&trimmed.collect::<StringArray>(), to)?
        }
        (Float32 | Float64, _) if to.is_integer() => {
            let floats = cast(array, &Float64)?;
            let floats = floats.as_primitive::<Float64Type>();
            cast(&floats.unary::<_, Float64Type>(f64::round_ties_even), to)?
        }
        // Through the shortest text, so that 1.005 is not taken for 1.00499999999999989.
        (Float32, Decimal128(..)) => cast(&plain_digits::<Float32Type>(array), to)?,
        (Float64, Decimal128(..)) => cast(&plain_digits::<Float64Type>(array), to)?,
        (Decimal128(_, scale), _) if to.is_integer() && *scale > 0 => {
            cast(&cast(array, &Decimal128(types::MAX_DIGITS, 0))?, to)?
        }
        (Decimal128(_, scale), Float64) => {
            let decimals = array.as_primitive::<Decimal128Type>();
            Arc::new(decimals.unary::<_, Float64Type>(|value| nearest_float(value, *scale)))
        }
        (Float64, Float32) => {
            let narrow = |x: f64| (!x.is_finite() || (x as f32).is_finite()).then_some(x as f32);
            let narrowed: Float32Array = array.as_primitive::<Float64Type>().unary_opt(narrow);
            Arc::new(narrowed)
        }
        // The zone is dropped or changed without moving the instant.
        (Timestamp(unit, Some(zone)), _) if zone.as_ref() != types::UTC => {
            scalars(&cast(array, &Timestamp(*unit, Some(types::UTC.into())))?, to)?
        }
        _ => cast(array, to)?,
    })
}

fn plain_digits<T: arrow::datatypes::ArrowPrimitiveType>(array: &ArrayRef) -> StringArray
where
    T::Native: std::fmt::Display,
{
    array.as_primitive::<T>().iter().map(|value| value.map(|value| value.to_string())).collect()
}

/// `value / 10^scale`, rounded once.
pub(crate) fn nearest_float(value: i128, scale: i8) -> f64 {
    // Both operands are exact here, so the division is the only rounding.
    if value.unsigned_abs() < 1 << 53 && (0..=22).contains(&scale) {
        return value as i64 as f64 / 10u128.pow(scale as u32) as f64;
    }
    format!("{value}e{}", -i32::from(scale)).parse().expect("digits and an exponent are a float")
}

/// PostgreSQL's two spellings of bytes: `\x` and hex digits, or the text itself.
fn bytes(text: &str) -> Option<Vec<u8>> {
    let Some(hex) = text.strip_prefix("\\x") else {
        return Some(text.into());
    };
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(&pair[0])? * 16 + digit(pair.get(1)?)?) as u8);
    hex.as_bytes().chunks(2).map(byte).collect()
}
