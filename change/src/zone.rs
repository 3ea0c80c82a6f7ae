//! Time zones: what a zone's name means, and how its clocks stand to UTC at any time.
//!
//! Times are microseconds since 1970. A local time is counted as if its clock were in UTC.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};

const SECOND_MICROS: i64 = 1_000_000;

/// The calendar repeats, weekdays and all, after 400 years, which are this long.
const CYCLE_SECONDS: i64 = 146_097 * 86_400;

/// The zone database lists changes of the clocks up to the start of 2100, and none before 1800.
const LISTED_SECONDS: std::ops::Range<i64> = -5_364_662_400..4_102_444_800;

/// Each abbreviation, with its minutes east of Greenwich. It means the same in summer and winter.
const ABBREVIATIONS: &[(&[&str], i32)] = &[
    (&["UTC", "GMT", "UCT", "UT", "Z", "ZULU", "WET"], 0),
    (&["BST", "CET", "MET", "MEZ", "WAT"], 60),
    (&["CEST", "MEST", "MESZ", "EET", "IST", "SAST"], 120),
    (&["EEST", "EAT", "IDT"], 180),
    (&["PKT"], 300),
    (&["NPT"], 345),
    (&["ICT"], 420),
    (&["AWST", "HKT", "MYT", "PHT"], 480),
    (&["JST", "KST"], 540),
    (&["ACST"], 570),
    (&["AEST"], 600),
    (&["ACDT"], 630),
    (&["AEDT"], 660),
    (&["NZST"], 720),
    (&["NZDT"], 780),
    (&["BRST"], -120),
    (&["NDT"], -150),
    (&["ADT", "BRT"], -180),
    (&["NST"], -210),
    (&["AST", "EDT"], -240),
    (&["EST", "CDT", "COT", "PET"], -300),
    (&["CST", "MDT"], -360),
    (&["MST", "PDT"], -420),
    (&["PST", "AKDT"], -480),
    (&["AKST"], -540),
    (&["HST"], -600),
];

/// A time zone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Zone(Rule);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    /// The clocks are always this many seconds ahead of UTC.
    Fixed(i32),
    Place(Tz),
}

impl Zone {
    pub const UTC: Zone = Zone::east(0);

    /// The zone whose clocks are always `seconds` ahead of UTC.
    pub const fn east(seconds: i32) -> Zone {
        Zone(Rule::Fixed(seconds))
    }

    /// The zone that `name` stands for, in any letter case: a place such as `Europe/Oslo`, an
    /// abbreviation such as `EST`, an offset to the east such as `+03:00`, or letters and an offset
    /// to the west such as `UTC+3`, as POSIX has it.
    pub fn named(name: &str) -> Option<Zone> {
        if name.starts_with(['+', '-']) {
            return iso_offset(name).map(Zone::east);
        }
        for (names, minutes) in ABBREVIATIONS {
            if names.iter().any(|known| known.eq_ignore_ascii_case(name)) {
                return Some(Zone::east(minutes * 60));
            }
        }
        let in_any_case =
            || TZ_VARIANTS.iter().copied().find(|place| place.name().eq_ignore_ascii_case(name));
        if let Some(place) = name.parse().ok().or_else(in_any_case) {
            return Some(Zone(Rule::Place(place)));
        }
        let offset = name.trim_start_matches(|letter: char| letter.is_ascii_alphabetic());
        if offset.len() == name.len() {
            return None;
        }
        Some(Zone::east(-offset_with_colons(offset, 167)?))
    }

    /// What the zone's clocks show at an instant. None is an overflow.
    #[inline]
    pub fn to_local(self, utc_micros: i64) -> Option<i64> {
        let seconds = match self.0 {
            Rule::Fixed(seconds) => seconds,
            Rule::Place(place) => {
                place.offset_from_utc_datetime(&listed(utc_micros)?).fix().local_minus_utc()
            }
        };
        utc_micros.checked_add(i64::from(seconds) * SECOND_MICROS)
    }

    /// The instant at which the zone's clocks show a time. As in PostgreSQL, a repeated time is the
    /// later one, and a skipped time is read by the clocks as they were before. None is an overflow.
    #[inline]
    pub fn to_utc(self, local_micros: i64) -> Option<i64> {
        let seconds = match self.0 {
            Rule::Fixed(seconds) => seconds,
            Rule::Place(place) => {
                let time = listed(local_micros)?;
                let offset = match place.offset_from_local_datetime(&time).latest() {
                    Some(offset) => offset,
                    None => place.offset_from_utc_datetime(&(time - TimeDelta::days(1))),
                };
                offset.fix().local_minus_utc()
            }
        };
        local_micros.checked_sub(i64::from(seconds) * SECOND_MICROS)
    }
}

/// A time that the zone database covers, at which every zone has the same offset as at `micros`.
fn listed(micros: i64) -> Option<NaiveDateTime> {
    let at = |seconds| Some(DateTime::from_timestamp(seconds, 0)?.naive_utc());
    let seconds = micros.div_euclid(SECOND_MICROS);
    if seconds < LISTED_SECONDS.end {
        return at(seconds.max(LISTED_SECONDS.start));
    }
    // Summer time goes by weekdays, so a late listed year whose March starts alike can stand in.
    let time = at(LISTED_SECONDS.end + (seconds - LISTED_SECONDS.end) % CYCLE_SECONDS)?;
    let march = |year| NaiveDate::from_ymd_opt(year, 3, 1);
    let start = march(time.year() - i32::from(time.month() < 3))?;
    let alike = (2088..2099).filter_map(march).find(|day| day.weekday() == start.weekday())?;
    Some(time - (start - alike))
}

/// The seconds in `+03`, `+0330` or `+03:30`.
fn iso_offset(text: &str) -> Option<i32> {
    if text.len() == 5 && text.bytes().skip(1).all(|byte| byte.is_ascii_digit()) {
        return offset_with_colons(&format!("{}:{}", &text[..3], &text[3..]), 23);
    }
    offset_with_colons(text, 23)
}

/// The seconds in hours with an optional sign, minutes and seconds.
fn offset_with_colons(text: &str, max_hours: i32) -> Option<i32> {
    let mut parts = text.strip_prefix(['+', '-']).unwrap_or(text).split(':');
    let mut seconds = 0;
    for (max, unit) in [(max_hours, 3600), (59, 60), (59, 1)] {
        let Some(part) = parts.next() else { break };
        let count: i32 = part.parse().ok()?;
        if count > max || part.starts_with(['+', '-']) {
            return None;
        }
        seconds += count * unit;
    }
    if parts.next().is_some() {
        return None;
    }
    Some(if text.starts_with('-') { -seconds } else { seconds })
}
