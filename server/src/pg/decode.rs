//! Values from PostgreSQL's text and binary forms, a column at a time.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, PrimitiveArray, StringArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Field, Float32Type, Float64Type, Int16Type,
    Int32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType,
    TimestampMicrosecondType,
};
use bytes::Buf;
use viewmill_change::zone::Zone;
use viewmill_change::{
    Code, Column, DAY_MICROS, Error, INFINITE_DAYS, INFINITE_MICROS, Result, cast, cast_in,
    one_nan, types,
};
use viewmill_format::TextOptions;

use viewmill_sql::postgres::{BASES, Base, SHIFT_DAYS, SHIFT_MICROS, Type};

/// None is NULL.
pub(crate) type Cell<'a> = Option<&'a [u8]>;

/// A parameter's value. `found` is the type that it was given or that its place has.
pub(crate) fn parameter(
    pg: Type,
    found: &DataType,
    cell: Cell,
    binary: bool,
    zone: Zone,
) -> Result<ArrayRef> {
    let values = raw(pg, &[cell], binary)?;
    if pg.base != Base::Numeric {
        return typed(&values, found, zone);
    }
    // Like a literal, it has the digits that it was written with.
    let texts = if pg.is_array {
        cast(&values, &types::list(DataType::Utf8))?.as_list::<i32>().values().clone()
    } else {
        values.clone()
    };
    let (mut whole, mut scale, mut is_plain) = (0, 0, true);
    for text in texts
        .as_string::<i32>()
        .iter()
        .flatten()
        .map(|text| text.trim().trim_start_matches(['-', '+']))
    {
        // A number with too many places for any decimal is written out as 0.
        let written = viewmill_change::without_exponent(text).filter(|written| written != "0");
        let text = written.unwrap_or(text.into());
        let (before, after) = text.split_once('.').unwrap_or((&text, ""));
        (whole, scale) = (whole.max(before.trim_start_matches('0').len()), scale.max(after.len()));
        is_plain &= !text.contains(char::is_alphabetic);
    }
    let exact = is_plain && whole + scale <= types::MAX_DIGITS.into();
    let number = if exact {
        DataType::Decimal128((whole + scale).max(18) as u8, scale as i8)
    } else {
        DataType::Float64
    };
    cast(&values, &if pg.is_array { types::list(number) } else { number })
}

/// The values of a column of type `to`.
pub(super) fn column(to: &DataType, cells: &[Cell], binary: bool, zone: Zone) -> Result<ArrayRef> {
    typed(&raw(Type::of(to), cells, binary)?, to, zone)
}

/// A text with no offset is a time in `zone`.
fn typed(values: &ArrayRef, to: &DataType, zone: Zone) -> Result<ArrayRef> {
    if Type::of(to).base != Base::Json {
        return cast_in(values, to, zone).map(|values| one_nan(&values));
    }
    let (values, faults) = viewmill_format::fit(
        values,
        &Column::new("json", to.clone()),
        &TextOptions::for_assignment(),
    )?;
    faults.into_iter().next().map_or(Ok(values), |(_, error)| Err(error))
}

/// The values, as text where that is what they are or the easiest to convert.
fn raw(pg: Type, cells: &[Cell], binary: bool) -> Result<ArrayRef> {
    let invalid =
        || Code::BadText.error(format!("the binary value is not a valid {}", pg.name(-1)));
    let texts = |text: &dyn Fn(&[u8]) -> Option<String>| {
        Ok(Arc::new(StringArray::from(each(cells, text).ok_or_else(invalid)?)) as ArrayRef)
    };
    let values = match pg.base {
        _ if !binary => {
            let not_text = |_| Code::BadText.error("the text is not UTF-8");
            let texts =
                cells.iter().map(|cell| cell.map(str::from_utf8).transpose().map_err(not_text));
            return Ok(Arc::new(texts.collect::<Result<StringArray, Error>>()?));
        }
        _ if pg.is_array => {
            let lists = each(cells, |bytes| elements(bytes, pg.base)).ok_or_else(invalid)?;
            let values = raw(
                Type { is_array: false, ..pg },
                &lists.iter().flatten().flatten().copied().collect::<Vec<_>>(),
                true,
            )?;
            let offsets = OffsetBuffer::from_lengths(
                lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)),
            );
            let (item, nulls) = (
                Field::new_list_field(values.data_type().clone(), true),
                lists.iter().map(Option::is_some).collect(),
            );
            return Ok(Arc::new(ListArray::try_new(item.into(), offsets, values, Some(nulls))?));
        }
        Base::Bytea => return Ok(Arc::new(BinaryArray::from(cells.to_vec()))),
        Base::Bool => each(cells, |bytes| (bytes.len() == 1).then(|| bytes[0] != 0))
            .map(|truths| Arc::new(BooleanArray::from(truths)) as ArrayRef),
        Base::Int2 => fixed::<Int16Type, _>(cells, |bytes| Some(i16::from_be_bytes(bytes))),
        Base::Int4 => fixed::<Int32Type, _>(cells, |bytes| Some(i32::from_be_bytes(bytes))),
        Base::Int8 => fixed::<Int64Type, _>(cells, |bytes| Some(i64::from_be_bytes(bytes))),
        Base::Oid => fixed::<Int64Type, _>(cells, |bytes| Some(u32::from_be_bytes(bytes).into())),
        Base::Float4 => fixed::<Float32Type, _>(cells, |bytes| Some(f32::from_be_bytes(bytes))),
        Base::Float8 => fixed::<Float64Type, _>(cells, |bytes| Some(f64::from_be_bytes(bytes))),
        Base::Date => fixed::<Date32Type, _>(cells, |bytes| match i32::from_be_bytes(bytes) {
            days @ (i32::MIN | i32::MAX) => Some(days.signum() * INFINITE_DAYS),
            days => (days.unsigned_abs() < MAX_DAYS).then(|| days + SHIFT_DAYS),
        }),
        Base::Time => fixed::<Time64MicrosecondType, _>(cells, |bytes| {
            Some(i64::from_be_bytes(bytes)).filter(|micros| (0..DAY_MICROS).contains(micros))
        }),
        Base::Timestamp | Base::Timestamptz => {
            let times =
                fixed::<TimestampMicrosecondType, _>(cells, |bytes| {
                    match i64::from_be_bytes(bytes) {
                        micros @ (i64::MIN | i64::MAX) => Some(micros.signum() * INFINITE_MICROS),
                        micros => ((micros / DAY_MICROS).unsigned_abs() < MAX_DAYS.into())
                            .then(|| micros + SHIFT_MICROS),
                    }
                });
            return cast(&times.ok_or_else(invalid)?, &pg.data_type());
        }
        Base::Interval => fixed::<IntervalMonthDayNanoType, 16>(cells, |bytes| {
            let mut bytes = &bytes[..];
            Some(IntervalMonthDayNano {
                nanoseconds: bytes.get_i64().checked_mul(1000)?,
                days: bytes.get_i32(),
                months: bytes.get_i32(),
            })
        }),
        Base::Numeric => return texts(&numeric),
        Base::Uuid => {
            return texts(&|bytes| {
                let hex = format!("{:032x}", u128::from_be_bytes(bytes.try_into().ok()?));
                Some([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
            });
        }
        Base::Jsonb => {
            return texts(&|bytes| String::from_utf8(bytes.strip_prefix(&[1])?.into()).ok());
        }
        _ => return raw(pg, cells, false),
    };
    values.ok_or_else(invalid)
}

/// Past this are days that cannot be printed.
const MAX_DAYS: u32 = 90_000_000;

fn each<'a, T>(
    cells: &[Cell<'a>],
    value: impl Fn(&'a [u8]) -> Option<T>,
) -> Option<Vec<Option<T>>> {
    cells.iter().map(|cell| cell.map_or(Some(None), |bytes| value(bytes).map(Some))).collect()
}

fn fixed<T: ArrowPrimitiveType, const N: usize>(
    cells: &[Cell],
    value: impl Fn([u8; N]) -> Option<T::Native>,
) -> Option<ArrayRef> {
    Some(Arc::new(PrimitiveArray::<T>::from_iter(each(cells, |bytes| {
        value(bytes.try_into().ok()?)
    })?)))
}

/// Takes a value that follows its length. The outer None is bytes that end too soon.
fn sized<'a>(bytes: &mut &'a [u8]) -> Option<Cell<'a>> {
    match bytes.try_get_i32().ok()? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// The elements of an array of one dimension.
fn elements(mut bytes: &[u8], base: Base) -> Option<Vec<Cell<'_>>> {
    let (dimensions, _has_null, oid) =
        (bytes.try_get_i32().ok()?, bytes.try_get_i32().ok()?, bytes.try_get_u32().ok()?);
    let count = match dimensions {
        _ if oid != BASES[base as usize].1 => return None,
        0 => 0,
        1 => bytes.try_get_u64().ok()? >> 32,
        _ => return None,
    };
    (0..count).map(|_| sized(&mut bytes)).collect()
}

fn numeric(mut bytes: &[u8]) -> Option<String> {
    let mut word = || bytes.try_get_i16().ok();
    let (count, power, sign, scale) =
        (word()?, i32::from(word()?), word()? as u16, usize::try_from(word()?).ok()?);
    let digits = (0..count)
        .map(|_| word().filter(|digit| (0..10_000).contains(digit)))
        .collect::<Option<Vec<_>>>()?;
    let digit = |place: i32| {
        format!(
            "{:04}",
            usize::try_from(power - place).ok().and_then(|at| digits.get(at)).unwrap_or(&0)
        )
    };
    let whole: String = (0..=power).rev().map(digit).collect();
    let fraction: String = (1..=scale.div_ceil(4) as i32).map(|place| digit(-place)).collect();
    let number = format!(
        "{:0>1}{}{}",
        whole.trim_start_matches('0'),
        if scale > 0 { "." } else { "" },
        &fraction[..scale]
    );
    Some(match sign {
        0 => number,
        0x4000 => format!("-{number}"),
        0xc000 => "NaN".into(),
        0xd000 => "Infinity".into(),
        0xf000 => "-Infinity".into(),
        _ => return None,
    })
}
