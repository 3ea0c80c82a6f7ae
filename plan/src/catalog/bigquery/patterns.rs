//! Times to and from text by BigQuery's patterns, which are `strftime`'s with a few more elements.

use std::fmt::Write;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use chrono::format::{Item, ParseResult, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, FixedOffset, NaiveDateTime, Timelike};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, DAY_MICROS, Result, day_of, midnight};

use crate::catalog::arguments::{Arguments, Input, Output};
use crate::catalog::function::{Function, Kind::*};
use crate::catalog::time::batch::Meanings;
use crate::catalog::time::calendar::timestamp_overflow;

const MAX_PATTERN_BYTES: usize = 10_000;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("format_date", &[Text, Date], Text, |call| format(call, midnight))
        .also(&["format_datetime", "format_time"])
        .doc("A date or time as text, by a pattern such as `'%Y-%m-%d'`."),
    Function::new("format_date", &[Text, Timestamp], Text, |call| format(call, Some)),
    Function::new("format_date", &[Text, Timestamptz], Text, |call| format(call, Some)).in_zone(),
    Function::new("format_date", &[Text, Time], Text, |call| format(call, Some)),
    Function::new("format_timestamp", &[Text, Timestamptz], Text, |call| format(call, Some))
        .in_zone()
        .doc("An instant as text, in the session's zone or in the given one."),
    Function::new("format_timestamp", &[Text, Timestamptz, Text], Text, |call| format(call, Some)),
    Function::new("parse_date", &[Text, Text], Date, |call| parse(call, day_of))
        .doc("Reads a date by such a pattern. What it lacks is that of 1970-01-01."),
    Function::new("parse_datetime", &[Text, Text], Timestamp, |call| parse(call, |time| time))
        .doc("Reads a date and a time."),
    Function::new("parse_time", &[Text, Text], Time, |call| {
        parse(call, |time| time.rem_euclid(DAY_MICROS))
    })
    .doc("Reads a time of day."),
    Function::new("parse_timestamp", &[Text, Text], Timestamptz, |call| parse(call, |time| time))
        .in_zone()
        .doc("Reads an instant. A text with no zone is in the session's, or in the given one."),
    Function::new("parse_timestamp", &[Text, Text, Text], Timestamptz, |call| {
        parse(call, |time| time)
    }),
];

enum Piece {
    Usual(Vec<Item<'static>>),
    /// `%Q`.
    Quarter,
    /// `%E3S` has three places after the seconds, and `%E*S` as many as are needed.
    Seconds(Option<usize>),
    /// `%Z`.
    ZoneName,
}

/// `is_read` says that the pattern is for reading.
fn pieces(pattern: &str, is_read: bool) -> Result<Vec<Piece>> {
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(
            Code::Limit.error(format!("a date pattern may have at most {MAX_PATTERN_BYTES} bytes"))
        );
    }
    let invalid =
        || Code::BadTimeText.error(format!("'{pattern}' has an element that is not known"));
    let usual = |text: &str| {
        StrftimeItems::new(text).parse_to_owned().map(Piece::Usual).map_err(|_| invalid())
    };
    let mut pieces = Vec::new();
    let mut rest = pattern;
    while let Some(at) = rest.find('%') {
        pieces.push(usual(&rest[..at])?);
        let last = rest[at + 1..]
            .find(|letter: char| letter == '%' || letter.is_ascii_alphabetic() && letter != 'E');
        let (element, after) = rest[at..].split_at(last.ok_or_else(invalid)? + 2);
        rest = after;
        let places = element.strip_prefix("%E").and_then(|rest| rest.strip_suffix('S'));
        pieces.push(match element {
            "%Q" if is_read => usual("%q")?,
            "%Q" => Piece::Quarter,
            "%Z" => Piece::ZoneName,
            "%E4Y" => usual("%Y")?,
            "%Y" | "%G" if !is_read => usual(&element.replace('%', "%-"))?,
            "%z" | "%Ez" if is_read => usual("%#z")?,
            "%Ez" => usual("%:z")?,
            _ if places.is_some() && is_read => usual("%S%.f")?,
            "%E*S" => Piece::Seconds(None),
            _ if let Some(places) = places => {
                Piece::Seconds(Some(places.parse::<u8>().map_err(|_| invalid())?.into()))
            }
            _ => usual(element)?,
        });
    }
    pieces.push(usual(rest)?);
    Ok(pieces)
}

/// The zone of each row: the third argument, or else the call's own.
fn zones<'a>(call: &Arguments<'a>) -> impl FnMut(usize) -> Result<Option<Zone>> {
    let names = (call.values.len() > 2).then(|| call.column::<&str>(2));
    let mut known = Meanings::new();
    move |row| match &names {
        None => Ok(Some(call.zone)),
        Some(names) => {
            names.get(row).map(|name| known.of(name, Zone::of_java_name).copied()).transpose()
        }
    }
}

fn format<'a, T: Input<'a>>(
    call: &Arguments<'a>,
    micros: fn(T) -> Option<i64>,
) -> Result<ArrayRef> {
    let patterns = call.column::<&str>(0);
    let times = call.column::<T>(1);
    let mut zones = zones(call);
    let mut known = Meanings::new();
    call.each(|row| {
        let (Some(pattern), Some(time), Some(zone)) =
            (patterns.get(row), times.get(row), zones(row)?)
        else {
            return Ok(None);
        };
        let shown = |micros: i64| {
            let offset = FixedOffset::east_opt(zone.offset(micros)?)?;
            Some(DateTime::from_timestamp_micros(micros)?.with_timezone(&offset))
        };
        let time = micros(time).and_then(shown).ok_or_else(timestamp_overflow)?;
        let mut text = String::new();
        for piece in known.of(pattern, |pattern| pieces(pattern, false))? {
            write_piece(piece, time, &mut text)
                .map_err(|_| Code::BadTimeText.error(format!("'{pattern}' cannot be written")))?;
        }
        Ok(Some(text))
    })
}

fn write_piece(piece: &Piece, time: DateTime<FixedOffset>, out: &mut String) -> std::fmt::Result {
    match piece {
        Piece::Usual(items) => write!(out, "{}", time.format_with_items(items.iter())),
        Piece::Quarter => write!(out, "{}", time.month0() / 3 + 1),
        Piece::Seconds(places) => {
            let all = format!("{:06}", time.nanosecond() / 1000);
            let places = places.unwrap_or(all.trim_end_matches('0').len());
            write!(
                out,
                "{:02}{}{all:0<places$.places$}",
                time.second(),
                if places > 0 { "." } else { "" }
            )
        }
        Piece::ZoneName => match time.offset().local_minus_utc() {
            0 => write!(out, "UTC"),
            seconds if seconds % 3600 == 0 => write!(out, "UTC{:+}", seconds / 3600),
            _ => write!(out, "UTC{}", time.format("%z")),
        },
    }
}

fn parse<R: Output>(call: &Arguments, finish: fn(i64) -> R) -> Result<ArrayRef> {
    let [patterns, texts] = [0, 1].map(|at| call.column::<&str>(at));
    let mut zones = zones(call);
    let mut known = Meanings::new();
    let is_instant = matches!(call.returns, DataType::Timestamp(_, Some(_)));
    call.each(|row| {
        let (Some(pattern), Some(text), Some(zone)) =
            (patterns.get(row), texts.get(row), zones(row)?)
        else {
            return Ok(None);
        };
        let unfit = |why: &dyn std::fmt::Display| {
            let text = viewmill_change::text::shortened(text.into());
            Code::BadTimeText.error(format!("'{text}' does not fit the pattern '{pattern}': {why}"))
        };
        let mut fields = Parsed::new();
        let mut own_zone = None;
        let mut rest = text.trim();
        for piece in known.of(pattern, |pattern| pieces(pattern.trim(), true))? {
            if let Piece::Usual(items) = piece {
                rest = chrono::format::parse_and_remainder(&mut fields, rest, items.iter())
                    .map_err(|why| unfit(&why))?;
            } else {
                let (name, after) = rest.split_at(rest.find(' ').unwrap_or(rest.len()));
                own_zone = Some(Zone::of_java_name(name)?);
                rest = after;
            }
        }
        let own_zone =
            own_zone.or(fields.offset().map(Zone::east)).or(fields.timestamp().map(|_| Zone::UTC));
        if !rest.is_empty() {
            return Err(unfit(&"it goes on after the pattern"));
        } else if own_zone.is_some() && !is_instant {
            return Err(unfit(&"only parse_timestamp takes a zone"));
        }
        let local = completed(fields).map_err(|why| unfit(&why))?.and_utc().timestamp_micros();
        Ok(Some(finish(
            own_zone.unwrap_or(zone).to_first_utc(local).ok_or_else(timestamp_overflow)?,
        )))
    })
}

/// The time that the `fields` show, with those of 1970-01-01 00:00:00 for the ones that are missing.
fn completed(mut fields: Parsed) -> ParseResult<NaiveDateTime> {
    if fields.timestamp().is_some() {
        return fields.to_naive_datetime_with_offset(fields.offset().unwrap_or(0));
    }
    let has_weeks =
        fields.isoweek().or(fields.week_from_sun()).or(fields.week_from_mon()).is_some();
    let is_iso = fields.isoyear().or(fields.isoyear_mod_100()).is_some();
    if fields.year_mod_100() == Some(69) && fields.year_div_100().is_none() {
        fields.set_year_div_100(19)?;
    } else if fields.year().or(fields.year_mod_100()).is_none() && !is_iso {
        fields.set_year(1970)?;
    }
    // Setting a field that has another value already changes nothing.
    if has_weeks || is_iso {
        let first = if fields.week_from_sun().is_some() {
            chrono::Weekday::Sun
        } else {
            chrono::Weekday::Mon
        };
        let _ = fields.set_weekday(first);
    } else if fields.ordinal().is_none() {
        let _ = fields.set_month(fields.quarter().map_or(1, |quarter| 3 * i64::from(quarter) - 2));
        let _ = fields.set_day(1);
    }
    let _ = fields.set_ampm(false);
    let _ = fields.set_hour12(12);
    let _ = fields.set_minute(0);
    let _ = fields.set_second(0);
    fields.to_naive_datetime_with_offset(0)
}
