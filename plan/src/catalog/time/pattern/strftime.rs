//! Writes and reads times by the patterns of `strftime`, such as `%Y-%m-%d`.

use std::fmt::Write;

use chrono::format::{Fixed, Item, ParseResult, Parsed, StrftimeItems};
use chrono::{DateTime, FixedOffset, NaiveDateTime};
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Result};

use super::{Reading, Value};
use crate::catalog::time::calendar::{self, SECOND_MICROS, timestamp_overflow};

pub(super) fn items(pattern: &str) -> Result<Vec<Item<'_>>> {
    StrftimeItems::new(pattern)
        .parse()
        .map_err(|_| Code::BadTimeText.error(format!("'{pattern}' is not a pattern for strftime")))
}

pub(super) fn write(out: &mut String, value: Value, items: &[Item]) -> Result<()> {
    let at = |micros: Option<i64>| {
        micros.and_then(DateTime::from_timestamp_micros).ok_or_else(timestamp_overflow)
    };
    let text = match value {
        Value::Timestamp { days, time, .. } => {
            let offset = FixedOffset::east_opt(value.offset()).ok_or_else(timestamp_overflow)?;
            let instant = calendar::join(days, time - i64::from(value.offset()) * SECOND_MICROS);
            at(instant)?.with_timezone(&offset).format_with_items(items.iter())
        }
        Value::Time(time) => at(Some(time))?.time().format_with_items(items.iter()),
        Value::Interval(_) => {
            let error = Code::Unsupported.error("an interval cannot take a pattern with a %");
            return Err(error.with_hint("write it as in 'HH24:MI:SS'"));
        }
    };
    write!(out, "{text}")
        .map_err(|_| Code::BadTimeText.error("the pattern has a field that the value lacks"))
}

/// A reading with a zone is in UTC. A zone's name, `%Z`, can only be the text's last word.
pub(super) fn read(text: &str, items: &[Item]) -> Result<Reading> {
    let zone_at = items.iter().position(|item| *item == Item::Fixed(Fixed::TimezoneName));
    if zone_at.is_some_and(|at| at + 1 < items.len()) {
        return Err(Code::Unsupported.error("%Z can only be read at the end of a pattern"));
    }
    let (local, offset) = local_and_offset(text, items)
        .map_err(|why| Code::BadTimeText.error(format!("it does not fit the pattern: {why}")))?;
    let local = local.and_utc().timestamp_micros();
    let instant = match zone_at {
        Some(_) => {
            let zone = Zone::find(text.rsplit(' ').next().unwrap_or(text))?;
            zone.to_utc(local).ok_or_else(timestamp_overflow)?
        }
        None => local - i64::from(offset.unwrap_or(0)) * SECOND_MICROS,
    };
    let (days, time) = calendar::split(instant);
    Ok(Reading { days, time, offset: (zone_at.is_some() || offset.is_some()).then_some(0) })
}

/// The time that the text shows, and the seconds that this is ahead of UTC if it says so.
fn local_and_offset(text: &str, items: &[Item]) -> ParseResult<(NaiveDateTime, Option<i32>)> {
    let mut fields = Parsed::new();
    chrono::format::parse(&mut fields, text, items.iter())?;
    if fields.timestamp().is_none() {
        if fields.hour_mod_12().is_none() {
            fields.set_hour(0)?;
        }
        if fields.minute().is_none() {
            fields.set_minute(0)?;
        }
    }
    let offset = fields.offset().or(fields.timestamp().map(|_| 0));
    Ok((fields.to_naive_datetime_with_offset(offset.unwrap_or(0))?, offset))
}
