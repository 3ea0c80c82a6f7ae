//! Numbers and dates as people write them, respelt as Arrow reads them. A spelling that could mean
//! two things is never guessed at.

use arrow::datatypes::DataType;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime};

use crate::TextOptions;
use crate::counts::{Count, MICROS, Unit};

/// Patterns with one reading, and the two with the day and month in either order.
const DATES: [&str; 13] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %B %Y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d-%m-%Y",
    "%m-%d-%Y",
    "%A, %B %d, %Y",
];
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
        DataType::Date32 => {
            Some(instant(text, options.date_format.as_deref(), None)?.date().to_string())
        }
        DataType::Timestamp(..) => Some(
            instant(text, options.date_format.as_deref(), options.timestamp_format.as_deref())?
                .to_string(),
        ),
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
    Some(match data_type {
        _ if MISSING.contains(&text.trim().to_lowercase().as_str()) => {
            "if it stands for NULL, set null_text to it"
        }
        DataType::Date32 | DataType::Timestamp(..) if text.ends_with("infinity") => {
            "no date or timestamp is infinite here, so declare the column as TEXT and convert it in a view"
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
        _ => return None,
    })
}

fn is_beyond_a_day(text: &str) -> bool {
    let Some((hours, _)) = text.split_once(':') else { return false };
    hours.starts_with('-') || hours.parse::<u64>().is_ok_and(|hours| hours >= 24)
}

fn number(text: &str, data_type: &DataType, decimal_comma: bool) -> Option<String> {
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

fn time(text: &str) -> Option<NaiveTime> {
    TIMES.iter().find_map(|pattern| NaiveTime::parse_from_str(text, pattern).ok())
}

fn dated(text: &str, pattern: &str) -> Option<NaiveDateTime> {
    let (date, rest) = NaiveDate::parse_and_remainder(text, pattern).ok()?;
    let clock = match rest.trim_end_matches(" UTC") {
        "" => NaiveTime::MIN,
        rest => time(rest.strip_prefix([' ', 'T', ','])?.trim())?,
    };
    // `%Y` would take a year of two digits as one in the first century.
    (date.year() >= 1000).then(|| date.and_time(clock))
}

fn instant(
    text: &str,
    date_format: Option<&str>,
    timestamp_format: Option<&str>,
) -> Option<NaiveDateTime> {
    if let Some(pattern) = timestamp_format {
        let zoned = DateTime::parse_from_str(text, pattern).map(|instant| instant.naive_utc());
        let found = zoned.or_else(|_| NaiveDateTime::parse_from_str(text, pattern)).ok();
        return found.filter(|found| found.year() >= 1000).or_else(|| dated(text, pattern));
    }
    if let Some(pattern) = date_format {
        return dated(text, pattern);
    }
    let mut readings = DATES.iter().filter_map(|pattern| dated(text, pattern));
    readings.next().filter(|first| readings.all(|other| other == *first))
}

/// The type that `text` looks like a date or time of, even if its meaning is not settled.
pub(crate) fn temporal_type(text: &str, options: &TextOptions) -> Option<DataType> {
    use viewmill_change::types;
    let short_years = ["%d/%m/%y", "%m/%d/%y", "%d-%B-%y"];
    let patterns = options.date_format.as_deref().into_iter().chain(DATES).chain(short_years);
    if !text.contains(|c: char| c.is_ascii_digit()) {
        return None;
    }
    if options.timestamp_format.is_some()
        && instant(text, None, options.timestamp_format.as_deref()).is_some()
    {
        return Some(types::TIMESTAMP);
    }
    if patterns.into_iter().any(|pattern| dated(text, pattern).is_some()) {
        return Some(if text.contains(':') { types::TIMESTAMP } else { DataType::Date32 });
    }
    let zoned = text.contains(':')
        && arrow::compute::kernels::cast_utils::string_to_datetime(&chrono::Utc, text).is_ok();
    zoned.then(types::timestamptz)
}
