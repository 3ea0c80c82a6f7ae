//! Numbers and dates as people write them, respelt as Arrow reads them. A spelling that could mean
//! two things is never guessed at.

use std::cell::RefCell;

use arrow::datatypes::DataType;
use chrono::format::{Item, Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, NaiveDateTime, NaiveTime};
use viewmill_change::types;

use crate::TextOptions;
use crate::counts::{Count, MICROS, Unit};
use crate::date_order::DateOrder;

/// The patterns with one reading.
const DATES: [&str; 8] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%A, %B %d, %Y",
];
const DAY_FIRST: [&str; 3] = ["%d/%m/%Y", "%d-%m-%Y", "%d.%m.%Y"];
const MONTH_FIRST: [&str; 3] = ["%m/%d/%Y", "%m-%d-%Y", "%m.%d.%Y"];
const TIMES: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

/// `text` in the plain spelling of `data_type`, if it has just one meaning as that.
pub(crate) fn respelt(text: &str, data_type: &DataType, options: &TextOptions) -> Option<String> {
    match data_type {
        DataType::Timestamp(..) | DataType::Time64(_)
            if let Some(text) =
                options.timestamp_unit.and_then(|unit| counted(text, data_type, unit)) =>
        {
            Some(text)
        }
        DataType::Date32 => Some(date_and_time(text, options)?.to_string()),
        DataType::Timestamp(..) => match options.timestamp_format.as_deref() {
            Some(pattern) => patterned(text, pattern),
            None => Some(date_and_time(text, options)?.to_string()),
        },
        DataType::Time64(_) => Some(time(text)?.to_string()),
        _ if data_type.is_numeric() => number(text, data_type, options.decimal_comma),
        _ => Some(text.into()),
    }
}

/// A count of `unit`s since 1970 or since midnight. A count of seconds may have a fraction.
fn counted(text: &str, data_type: &DataType, unit: Unit) -> Option<String> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let places = if unit == 1 { 6 } else { 0 };
    let fraction = fraction.trim_end_matches('0');
    let count = format!("{whole}{:0<places$}", &fraction[..fraction.floor_char_boundary(places)])
        .parse()
        .ok()?;
    let unit = if unit == 1 { MICROS } else { unit };
    let is_time = matches!(data_type, DataType::Time64(_));
    Some(if is_time { Count::Time(unit) } else { Count::Timestamp(unit) }.text(count))
}

/// The option that would settle why `text` is not a `data_type`.
pub(crate) fn hint(
    text: &str,
    data_type: &DataType,
    options: &TextOptions,
) -> Option<&'static str> {
    const MISSING: [&str; 8] = ["na", "n/a", "null", "none", "nan", "-", "\\n", "#n/a"];
    let plain = respelt(text, data_type, options).unwrap_or_else(|| text.into());
    Some(match data_type {
        _ if MISSING.contains(&text.trim().to_lowercase().as_str()) => {
            "if it stands for NULL, set null_text to it"
        }
        DataType::Timestamp(..) | DataType::Time64(_) if text.trim().parse::<f64>().is_ok() => {
            match options.timestamp_unit {
                None => "if it is a count, set timestamp_unit to 's', 'ms', 'us' or 'ns'",
                Some(_) => "it is out of range in this timestamp_unit",
            }
        }
        DataType::Time64(_) if is_beyond_a_day(text) => {
            "declare a time that may be negative or longer than a day, as MySQL's may, as INTERVAL"
        }
        DataType::Date32 if has_time_of_day(&plain) => {
            "it has a time of day, so declare it as TIMESTAMP"
        }
        DataType::Timestamp(_, None) if has_offset(&plain) && plain.get(4..5) == Some("-") => {
            "it has a time zone, so declare it as TIMESTAMPTZ"
        }
        DataType::Timestamp(..) if options.timestamp_format.as_deref().is_some_and(lacks_noon) => {
            "an hour that is given by %I needs %p too, and %H is for hours up to 23"
        }
        DataType::Date32 | DataType::Timestamp(..)
            if options.date_order.is_some() && is_in_either_order(text) =>
        {
            "another of the column's dates has its day and month in the other order; \
             give the pattern, as in date_format = '%d/%m/%Y'"
        }
        DataType::Date32 => {
            "give its pattern, as in date_format = '%d/%m/%Y', with %y for a year of two digits"
        }
        DataType::Timestamp(..) => "give its pattern, as in timestamp_format = '%d/%m/%Y %H:%M'",
        _ if data_type.is_numeric()
            && !options.decimal_comma
            && number(text, &DataType::Float64, true).is_some()
            && text.contains(',') =>
        {
            "if the comma is a decimal point, set decimal_comma = true; if it separates thousands, remove it"
        }
        _ if data_type.is_numeric() && options.decimal_comma && text.parse::<f64>().is_ok() => {
            "with decimal_comma = true, a point may only part thousands"
        }
        _ => return None,
    })
}

fn lacks_noon(pattern: &str) -> bool {
    pattern.contains("%I") && !pattern.to_lowercase().contains("%p")
}

fn is_beyond_a_day(text: &str) -> bool {
    let Some((hours, _)) = text.split_once(':') else { return false };
    hours.starts_with('-') || hours.parse::<u64>().is_ok_and(|hours| hours >= 24)
}

pub(crate) fn number(text: &str, data_type: &DataType, decimal_comma: bool) -> Option<String> {
    let (point, group) = if decimal_comma { (',', '.') } else { ('.', ',') };
    let text = text.replace('\u{2212}', "-");
    let (whole, fraction) =
        text.split_once(point).map_or((text.as_str(), None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<&str> = whole.split([group, ' ', '\u{a0}', '\u{202f}', '\'']).collect();
    let lead = groups[0].trim_start_matches(['-', '+']);
    let grouped = (1..=3).contains(&lead.len())
        && !lead.starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    // 1,234 alone is also how much of the world writes 1.234.
    let ambiguous =
        !decimal_comma && groups.len() == 2 && fraction.is_none() && whole.contains(',');
    if groups.len() > 1 && (!grouped || ambiguous) {
        return None;
    }
    let mut plain = [groups.concat()]
        .into_iter()
        .chain(fraction.map(String::from))
        .collect::<Vec<_>>()
        .join(".");
    plain.parse::<f64>().ok()?;
    if !data_type.is_floating() {
        plain = viewmill_change::without_exponent(&plain)?.into();
    }
    match plain.split_once('.') {
        Some((whole, zeros))
            if data_type.is_integer() && zeros.bytes().all(|digit| digit == b'0') =>
        {
            Some(whole.into())
        }
        _ => Some(plain),
    }
}

/// What the start of `text` says under `pattern`, and the rest of it. A pattern is taken apart once,
/// and not for each value.
fn parts_of<'a>(text: &'a str, pattern: &str) -> Option<(Parsed, &'a str)> {
    const MAX_KNOWN_PATTERNS: usize = 64;
    thread_local! {
        static KNOWN: RefCell<foldhash::HashMap<String, Vec<Item<'static>>>> = RefCell::default();
    }
    KNOWN.with_borrow_mut(|known| {
        if !known.contains_key(pattern) {
            if known.len() == MAX_KNOWN_PATTERNS {
                known.clear();
            }
            known.insert(pattern.into(), StrftimeItems::new(pattern).parse_to_owned().ok()?);
        }
        let mut parts = Parsed::new();
        let rest = parse_and_remainder(&mut parts, text, known[pattern].iter()).ok()?;
        Some((parts, rest))
    })
}

/// What `text` says under `pattern`, if nothing is left over.
fn all_parts_of(text: &str, pattern: &str) -> Option<Parsed> {
    parts_of(text, pattern).filter(|(_, rest)| rest.is_empty()).map(|(parts, _)| parts)
}

fn time(text: &str) -> Option<NaiveTime> {
    TIMES.iter().find_map(|pattern| all_parts_of(text, pattern)?.to_naive_time().ok())
}

/// The time of day is in the pattern, or comes after it, or is midnight.
fn dated(text: &str, pattern: &str) -> Option<NaiveDateTime> {
    let (mut parts, rest) = parts_of(text, pattern)?;
    let date = parts.to_naive_date().ok().filter(|_| parts.offset().unwrap_or(0) == 0)?;
    let has_time = parts.hour_mod_12().or(parts.minute()).or(parts.second()).is_some();
    let clock = match (rest.trim_end_matches(" UTC"), has_time) {
        ("", true) => {
            parts.set_minute(parts.minute().unwrap_or(0).into()).ok()?;
            parts.to_naive_time().ok()?
        }
        ("", false) => NaiveTime::MIN,
        (rest, false) => time(rest.strip_prefix([' ', 'T', ','])?.trim())?,
        (_, true) => return None,
    };
    // `%Y` would take a year of two digits as one in the first century.
    (date.year() >= 1000).then(|| date.and_time(clock))
}

/// A timestamp in its plain spelling, with its offset if the `pattern` has one.
fn patterned(text: &str, pattern: &str) -> Option<String> {
    let parts = all_parts_of(text, pattern).unwrap_or_default();
    if let Some(zoned) = parts.to_datetime().ok().filter(|found| found.year() >= 1000) {
        return Some(zoned.to_rfc3339());
    }
    let found = parts.to_naive_datetime_with_offset(0).ok().filter(|found| found.year() >= 1000);
    Some(found.or_else(|| dated(text, pattern))?.to_string())
}

fn first_reading(text: &str, patterns: &[&str]) -> Option<NaiveDateTime> {
    patterns.iter().find_map(|pattern| dated(text, pattern))
}

fn is_in_either_order(text: &str) -> bool {
    first_reading(text, &DAY_FIRST).or_else(|| first_reading(text, &MONTH_FIRST)).is_some()
}

fn date_and_time(text: &str, options: &TextOptions) -> Option<NaiveDateTime> {
    if let Some(pattern) = &options.date_format {
        return dated(text, pattern);
    }
    let ordered = match options.date_order {
        Some(DateOrder::DayFirst) => first_reading(text, &DAY_FIRST),
        Some(DateOrder::MonthFirst) => first_reading(text, &MONTH_FIRST),
        // Until the order is settled, dots are day-first and the others must have one reading.
        None => match (first_reading(text, &DAY_FIRST), first_reading(text, &MONTH_FIRST[..2])) {
            (Some(one), Some(other)) if one != other => return None,
            (one, other) => one.or(other),
        },
    };
    ordered.or_else(|| first_reading(text, &DATES))
}

/// The bytes that follow the time in a timestamp's plain spelling.
#[inline]
pub(crate) fn zone(text: &str) -> &[u8] {
    let after_minutes = text.as_bytes().get("2025-03-01 10:00".len()..).unwrap_or_default();
    let is_of_time = |byte: &u8| matches!(byte, b'0'..=b':' | b'.' | b' ');
    &after_minutes[after_minutes.iter().take_while(|byte| is_of_time(byte)).count()..]
}

/// Whether a timestamp's plain spelling names another zone than UTC.
#[inline]
pub(crate) fn has_offset(text: &str) -> bool {
    match zone(text) {
        [] | b"Z" | b"z" | b"UTC" => false,
        offset => !offset.iter().all(|byte| b"+-0:".contains(byte)),
    }
}

/// Whether a date's plain spelling goes on with another time than midnight.
#[inline]
pub(crate) fn has_time_of_day(text: &str) -> bool {
    let Some([b' ' | b'T' | b't', time @ ..]) = text.as_bytes().get("2025-03-01".len()..) else {
        return false;
    };
    let time = time.iter().take_while(|byte| matches!(byte, b'0'..=b':' | b'.'));
    time.into_iter().any(|byte| matches!(byte, b'1'..=b'9'))
}

/// The type of `text`, if it has one of the patterns that were given.
pub(crate) fn patterned_type(text: &str, options: &TextOptions) -> Option<DataType> {
    match &options.timestamp_format {
        Some(pattern) if let Some(plain) = patterned(text, pattern) => {
            Some(if zone(&plain).is_empty() { types::TIMESTAMP } else { types::timestamptz() })
        }
        _ => match dated(text, options.date_format.as_ref()?)?.time() {
            NaiveTime::MIN => Some(dated_type(text)),
            _ => Some(types::TIMESTAMP),
        },
    }
}

fn dated_type(text: &str) -> DataType {
    if text.contains(':') { types::TIMESTAMP } else { DataType::Date32 }
}

/// The type that `text` looks like a date or time of, even if its meaning is not settled.
pub(crate) fn temporal_type(text: &str) -> Option<DataType> {
    const SHORT_YEARS: [&str; 3] = ["%d/%m/%y", "%m/%d/%y", "%d-%B-%y"];
    if !text.contains(|c: char| c.is_ascii_digit()) {
        return None;
    }
    let known = [&DATES[..], &DAY_FIRST, &MONTH_FIRST, &SHORT_YEARS];
    if known.into_iter().any(|patterns| first_reading(text, patterns).is_some()) {
        return Some(dated_type(text));
    }
    let zoned = text.contains(':')
        && arrow::compute::kernels::cast_utils::string_to_datetime(&chrono::Utc, text).is_ok();
    zoned.then(|| if zone(text).is_empty() { types::TIMESTAMP } else { types::timestamptz() })
}
