//! `AT TIME ZONE`: an instant as the time on a zone's clocks, or such a time as an instant.

use arrow::array::ArrayRef;
use arrow::datatypes::IntervalMonthDayNano;
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Result};

use super::batch::map_named;
use super::calendar::{self, SECOND_MICROS, timestamp_overflow};
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Kind::*};
use crate::catalog::interval::{self, Span};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("timezone", &[Text, Timestamptz], Timestamp, |call| {
        map_named(call, Zone::find, to_local, timestamp_overflow)
    })
    .doc(
        "`value AT TIME ZONE zone` is an instant as the time in that zone, or a time in that zone \
         as an instant.",
    ),
    Function::new("timezone", &[Text, Timestamp], Timestamptz, |call| {
        map_named(call, Zone::find, to_utc, timestamp_overflow)
    }),
    Function::new("timezone", &[Text, Date], Timestamp, |call| {
        map_named(
            call,
            Zone::find,
            |zone, date| midnight_to_local(call, zone, date),
            timestamp_overflow,
        )
    })
    .in_zone(),
    Function::new("timezone", &[Interval, Timestamptz], Timestamp, |call| {
        at_offset(call, to_local)
    }),
    Function::new("timezone", &[Interval, Timestamp], Timestamptz, |call| at_offset(call, to_utc)),
    Function::new("timezone", &[Interval, Date], Timestamp, |call| {
        call.map2(|offset: IntervalMonthDayNano, date: i32| {
            midnight_to_local(call, east_by(offset)?, date).ok_or_else(timestamp_overflow)
        })
    })
    .in_zone(),
    // `(zone, time)`: the same two for BigQuery's names of zones, and its choice of a repeated time.
    Function::new("__local_in", &[Text, Timestamptz], Timestamp, |call| {
        map_named(call, Zone::of_java_name, to_local, timestamp_overflow)
    }),
    Function::new("__instant_in", &[Text, Timestamp], Timestamptz, |call| {
        map_named(call, Zone::of_java_name, Zone::to_first_utc, timestamp_overflow)
    }),
];

fn east_by(offset: IntervalMonthDayNano) -> Result<Zone> {
    let span = Span::of(offset);
    if span.months != 0 || span.days != 0 {
        return Err(Code::BadOption.error("a time zone's offset cannot have months or days"));
    }
    let seconds = i32::try_from(span.micros / SECOND_MICROS).map_err(|_| interval::overflow())?;
    Ok(Zone::east(seconds))
}

fn at_offset(call: &Arguments, convert: fn(Zone, i64) -> Option<i64>) -> Result<ArrayRef> {
    call.map2(|offset: IntervalMonthDayNano, time: i64| {
        convert(east_by(offset)?, time).ok_or_else(timestamp_overflow)
    })
}

#[inline]
fn to_local(zone: Zone, instant: i64) -> Option<i64> {
    calendar::checked_timestamp(zone.to_local(instant)?)
}

#[inline]
pub(super) fn to_utc(zone: Zone, local: i64) -> Option<i64> {
    calendar::checked_timestamp(zone.to_utc(local)?)
}

/// A date is the instant at which it starts in the session's zone.
fn midnight_to_local(call: &Arguments, zone: Zone, date: i32) -> Option<i64> {
    to_local(zone, call.zone.to_utc(viewmill_change::midnight(date)?)?)
}
