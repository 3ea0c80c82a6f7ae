//! The text in files and messages as values. Arrow does the parsing; this file adds PostgreSQL's
//! spellings that it lacks, and refuses the ones that it would misread. SQL's own are in `input/`.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, StringArray, TimestampMicrosecondArray,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cast_utils::Parser;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, is_null, nullif};
use arrow::datatypes::{DataType, Date32Type, Float64Type, TimeUnit};

use crate::input::infinity;
use crate::{Result, one_nan};

/// Texts with no space around them as a scalar type, with NULL for each that does not fit.
pub fn parsed(texts: &StringArray, to: &DataType) -> Result<ArrayRef> {
    let respelt = |respell: fn(&str) -> Option<Cow<str>>| {
        cast(&texts.iter().map(|text| respell(text?)).collect::<StringArray>(), to)
    };
    Ok(match to {
        DataType::Date32 => with_infinities(texts, respelt(date)?)?,
        DataType::Timestamp(TimeUnit::Microsecond, None)
            if let Some(times) = plain_timestamps(texts) =>
        {
            Arc::new(times)
        }
        DataType::Timestamp(TimeUnit::Microsecond, Some(zone))
            if let Some(times) = timestamps(texts, without_utc) =>
        {
            Arc::new(times.with_timezone(zone.clone()))
        }
        DataType::Int16 | DataType::Int32 | DataType::Int64
            if let Some(numbers) = plain_integers(texts) =>
        {
            cast(&numbers, to)?
        }
        DataType::Timestamp(..) => with_infinities(texts, respelt(timestamp)?)?,
        // Arrow would take a bare number for microseconds.
        DataType::Time64(_) => respelt(|text| text.contains(':').then_some(text.into()))?,
        DataType::Interval(_) => respelt(interval)?,
        DataType::Decimal128(..) if texts.values().iter().any(|byte| b"eE".contains(byte)) => {
            respelt(without_exponent)?
        }
        DataType::Float32 | DataType::Float64 => {
            let values = cast(texts, to)?;
            let wide = cast(&values, &DataType::Float64)?;
            let wide = wide.as_primitive::<Float64Type>();
            let is_lost = |row: usize| is_out_of_range(texts.value(row), wide.value(row));
            let lost = BooleanBuffer::collect_bool(texts.len(), is_lost);
            one_nan(&nullif(&values, &BooleanArray::new(lost, None))?)
        }
        _ => cast(texts, to)?,
    })
}

/// The `times` that were read from `texts`, and the infinite ones, which Arrow does not read.
fn with_infinities(texts: &StringArray, times: ArrayRef) -> Result<ArrayRef> {
    if times.null_count() == texts.null_count() {
        return Ok(times);
    }
    let words = texts.iter().map(|text| text.filter(|text| infinity(text).is_some()));
    let infinite = crate::cast_or_null(
        &(Arc::new(StringArray::from_iter(words)) as ArrayRef),
        times.data_type(),
    )?;
    Ok(zip(&is_null(&times)?, &infinite, &times)?)
}

/// Whether the number `text` is too large or too small for a float, and was rounded to `value`.
#[inline]
pub fn is_out_of_range(text: &str, value: f64) -> bool {
    let mut mantissa = text.bytes().take_while(|byte| !matches!(byte, b'e' | b'E'));
    (value == 0.0 || value.is_infinite()) && mantissa.any(|byte| matches!(byte, b'1'..=b'9'))
}

/// A number with its point moved as its exponent says.
pub fn without_exponent(text: &str) -> Option<Cow<'_, str>> {
    let Some((digits, exponent)) = text.split_once(['e', 'E']) else {
        return Some(text.into());
    };
    let (sign, digits) = digits.split_at(digits.find(|c| c != '-' && c != '+')?);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let exponent = exponent.parse::<i32>().ok().filter(|_| digits.is_ascii() && digits != ".")?;
    let point = whole.len() as isize + exponent as isize;
    if exponent > i8::MAX.into() {
        return None;
    } else if point < -isize::from(crate::types::MAX_DIGITS) {
        // No decimal has so many places.
        return digits.parse::<f64>().is_ok().then_some("0".into());
    }
    let digits = format!("{}{whole}{fraction}", "0".repeat(point.min(0).unsigned_abs()));
    let digits = format!("{digits:0<0$}", point.max(0) as usize);
    let (whole, fraction) = digits.split_at(point.max(0) as usize);
    Some(
        format!("{sign}{whole:0>1}{}{fraction}", if fraction.is_empty() { "" } else { "." }).into(),
    )
}

/// The day as it is written, which Arrow would move by the time's offset.
fn date(text: &str) -> Option<Cow<'_, str>> {
    let has_time = matches!(text.as_bytes().get(10..14), Some([b' ' | b'T', _, _, b':']));
    Some(if has_time { &text[..10] } else { text }.into())
}

/// The texts, if all are a few digits, with or without a minus sign.
fn plain_integers(texts: &StringArray) -> Option<Int64Array> {
    const ONES: u64 = u64::MAX / 255;
    let bytes = texts.value_data();
    // The eight bytes before an `end` are read as one word, and all but the last `count` as zeros.
    let eight = |end: usize, count: usize| {
        let word = match bytes[..end].last_chunk() {
            Some(last) => u64::from_le_bytes(*last),
            None => bytes[..end].iter().fold(0, |word, &byte| word >> 8 | u64::from(byte) << 56),
        };
        let digits = (word ^ (ONES * u64::from(b'0'))) & u64::MAX << (8 * (8 - count));
        ((digits | digits.wrapping_add(ONES * 0x76)) & (ONES * 0x80) == 0).then_some(())?;
        // Neighbours are put together, and then neighbouring pairs and fours.
        let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
        Some((fours.wrapping_mul(10_000) + (fours >> 32)) as u32 as i64)
    };
    let mut numbers = Vec::with_capacity(texts.len());
    for (row, ends) in texts.value_offsets().windows(2).enumerate() {
        let (start, end) = (ends[0] as usize, ends[1] as usize);
        let is_negative = start < end && bytes[start] == b'-';
        let size = match end - start - usize::from(is_negative) {
            count @ 1..=8 => eight(end, count)?,
            count @ 9..=16 => eight(end - 8, count - 8)? * 100_000_000 + eight(end, 8)?,
            _ => texts.is_null(row).then_some(0)?,
        };
        numbers.push(if is_negative { -size } else { size });
    }
    Some(Int64Array::new(numbers.into(), texts.nulls().cloned()))
}

/// The texts, if all are like `2025-03-04 05:06:07.891`.
pub(crate) fn plain_timestamps(texts: &StringArray) -> Option<TimestampMicrosecondArray> {
    timestamps(texts, |text| Some(text))
}

/// What comes before the end of `text`, if that says that it is in UTC.
fn without_utc(text: &str) -> Option<&str> {
    text.strip_suffix('Z')
        .or_else(|| text.strip_suffix("+00"))
        .or_else(|| text.strip_suffix("+00:00"))
}

/// The texts, if the `local` part of each is a plain timestamp. Neighbours mostly share their day,
/// which is most of the work.
fn timestamps(
    texts: &StringArray,
    local: impl Fn(&str) -> Option<&str>,
) -> Option<TimestampMicrosecondArray> {
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0, |sum, digit| {
            digit.is_ascii_digit().then(|| sum * 10 + i64::from(digit - b'0'))
        })
    };
    let mut last_day = None;
    let micros = |row: usize| {
        if texts.is_null(row) {
            return Some(0);
        }
        let (day, time) = local(texts.value(row))?.split_at_checked(10)?;
        if last_day.is_none_or(|(text, _)| text != day) {
            let is_plain = matches!(day.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _]);
            last_day = Some((day, Date32Type::parse(day).filter(|_| is_plain)?));
        }
        let ([b' ' | b'T', a, b, b':', c, d, b':', e, f], rest) =
            time.as_bytes().split_first_chunk()?
        else {
            return None;
        };
        let part =
            |digits: [&u8; 2], end| number(&digits.map(|digit| *digit)).filter(|part| *part < end);
        let seconds = part([a, b], 24)? * 3600 + part([c, d], 60)? * 60 + part([e, f], 60)?;
        let fraction = match rest {
            [] => 0,
            [b'.', digits @ ..] if (1..=6).contains(&digits.len()) => {
                number(digits)? * 10_i64.pow(6 - digits.len() as u32)
            }
            _ => return None,
        };
        Some((i64::from(last_day?.1) * 86_400 + seconds) * 1_000_000 + fraction)
    };
    let values = (0..texts.len()).map(micros).collect::<Option<Vec<_>>>()?;
    Some(TimestampMicrosecondArray::new(values.into(), texts.nulls().cloned()))
}

/// With seconds, which Arrow insists on.
fn timestamp(text: &str) -> Option<Cow<'_, str>> {
    Some(match text.split_at_checked(16) {
        Some((minutes, rest)) if minutes.as_bytes()[13] == b':' && !rest.starts_with(':') => {
            format!("{minutes}:00{rest}").into()
        }
        _ => text.into(),
    })
}

/// With `04:05:06` in units, and a bare number as seconds.
fn interval(text: &str) -> Option<Cow<'_, str>> {
    if text.parse::<f64>().is_ok() {
        return Some(format!("{text} seconds").into());
    }
    let word = |word: &str| {
        let (sign, digits) =
            (if word.starts_with('-') { "-" } else { "" }, word.trim_start_matches(['-', '+']));
        Some(match digits.split(':').collect::<Vec<_>>()[..] {
            [_] => word.trim_start_matches('+').to_string(),
            [hours, minutes] => format!("{sign}{hours} hours {sign}{minutes} minutes"),
            [hours, minutes, seconds] => {
                format!("{sign}{hours} hours {sign}{minutes} minutes {sign}{seconds} seconds")
            }
            _ => return None,
        })
    };
    Some(text.split_whitespace().map(word).collect::<Option<Vec<_>>>()?.join(" ").into())
}

/// The elements of an array that is written `{1,"a b",NULL}`, or in square brackets.
pub fn elements(text: &str) -> Option<Vec<Option<String>>> {
    let text = text.trim();
    let inside = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    let inside = inside.or_else(|| text.strip_prefix('[')?.strip_suffix(']'))?;
    let (mut parts, mut start, mut depth, mut quoted, mut escaped) =
        (Vec::new(), 0, 0usize, false, false);
    for (at, c) in inside.char_indices() {
        match c {
            _ if std::mem::take(&mut escaped) => {}
            '\\' => escaped = true,
            '"' => quoted = !quoted,
            '{' | '[' if !quoted => depth += 1,
            '}' | ']' if !quoted => depth = depth.checked_sub(1)?,
            ',' if !quoted && depth == 0 => {
                parts.push(&inside[std::mem::replace(&mut start, at + 1)..at])
            }
            _ => {}
        }
    }
    parts.extend(Some(&inside[start..]).filter(|_| !inside.trim().is_empty()));
    let element = |part: &str| match part.trim() {
        "" => None,
        null if null.eq_ignore_ascii_case("null") => Some(None),
        // In braces, a backslash only quotes the next character.
        quoted if quoted.starts_with('"') && text.starts_with('{') => {
            let mut chars = quoted[1..].strip_suffix('"')?.chars();
            Some(Some(
                std::iter::from_fn(|| {
                    chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) })
                })
                .collect(),
            ))
        }
        text if text.starts_with('"') => serde_json::from_str(text).ok(),
        text => Some(Some(text.into())),
    };
    parts.into_iter().map(element).collect::<Option<_>>().filter(|_| !quoted && depth == 0)
}
