//! Time zones: what a zone's name means, and how its clocks stand to UTC at any time.
//!
//! Times are microseconds since 1970. A local time is counted as if its clock were in UTC.

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::{TZ_VARIANTS, Tz};

use crate::calendar::{DAY_MICROS, SECOND_MICROS, is_infinite};
use crate::{Code, Result};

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Zone(Rule);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Rule {
    /// The clocks are always this many seconds ahead of UTC.
    Fixed(i32),
    Place(Tz),
    /// The abbreviation `MSK`, which has meant two offsets.
    Msk,
}

/// The seconds since 1970 in which `MSK` was four hours ahead of UTC, and not three.
const MSK_AHEAD: std::ops::Range<i64> = 1_301_180_400..1_414_274_400;

fn msk_offset(utc_micros: i64) -> i32 {
    3600 * (3 + i32::from(MSK_AHEAD.contains(&utc_micros.div_euclid(SECOND_MICROS))))
}

impl Default for Zone {
    fn default() -> Self {
        Self::UTC
    }
}

impl serde::Serialize for Zone {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.arrow_name())
    }
}

impl<'de> serde::Deserialize<'de> for Zone {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of_arrow_name(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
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
        if name.eq_ignore_ascii_case("MSK") {
            return Some(Zone(Rule::Msk));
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

    /// As [`Self::named`], with an error for a name that is not known.
    pub fn find(name: &str) -> Result<Zone> {
        Zone::named(name).ok_or_else(|| {
            let shown = crate::text::shortened(name.into());
            let error = Code::BadOption.error(format!("unknown time zone '{shown}'"));
            error.with_hint("name a place, as in 'Europe/Oslo'")
        })
    }

    /// The zone that a session is set to by `name`, and its usual spelling. A number is hours to the
    /// east. A place goes before an abbreviation, so `CET` has its summer time here.
    pub fn of_session(name: &str) -> Result<(Zone, String)> {
        let place = TZ_VARIANTS.iter().find(|place| place.name().eq_ignore_ascii_case(name));
        let hours = name.parse::<f64>().ok().filter(|hours| hours.abs() < 24.0);
        let zone = match (place, hours) {
            _ if let Some((east, _)) =
                name.strip_prefix('<').and_then(|rest| rest.split_once('>')) =>
            {
                Zone::find(east)?
            }
            (Some(place), _) => Zone(Rule::Place(*place)),
            (_, Some(hours)) => Zone::east((hours * 60.0).round() as i32 * 60),
            _ => Zone::find(name)?,
        };
        match zone.0 {
            Rule::Msk => Zone::of_session("Europe/Moscow"),
            Rule::Place(place) => {
                let is_utc = matches!(
                    zone.abbreviation(LISTED_SECONDS.start * SECOND_MICROS).as_deref(),
                    Some("UTC" | "GMT")
                );
                Ok((if is_utc { Zone::UTC } else { zone }, place.name().into()))
            }
            Rule::Fixed(seconds) if seconds % 60 != 0 || seconds.abs() >= 86_400 => {
                Err(Code::BadOption
                    .error("a session's offset must be whole minutes, and under a day"))
            }
            // Clients read the setting as POSIX does, with the sign turned.
            Rule::Fixed(seconds) => {
                let [east, west] = [seconds, -seconds].map(|seconds| offset_text(seconds, false));
                Ok((zone, format!("<{east}>{west}")))
            }
        }
    }

    /// Its name in the type of an Arrow timestamp, which [`Self::named`] reads too.
    pub fn arrow_name(self) -> String {
        match self.0 {
            Rule::Fixed(seconds) => offset_text(seconds, true),
            Rule::Place(place) => place.name().into(),
            Rule::Msk => "MSK".into(),
        }
    }

    /// The zone that [`Self::arrow_name`] has named. A place goes before an abbreviation.
    pub fn of_arrow_name(name: &str) -> Result<Zone> {
        name.parse().map(|place| Zone(Rule::Place(place))).or_else(|_| Zone::find(name))
    }

    /// The zone that `name` stands for in Java and BigQuery, where `UTC+3` is east of Greenwich.
    pub fn of_java_name(name: &str) -> Result<Zone> {
        let offset = ["UTC", "GMT", "UT"].into_iter().find_map(|start| name.strip_prefix(start));
        Zone::of_arrow_name(offset.filter(|rest| rest.starts_with(['+', '-'])).unwrap_or(name))
    }

    /// Whether its clocks never change.
    pub fn is_fixed(self) -> bool {
        matches!(self.0, Rule::Fixed(_))
    }

    /// The seconds by which its clocks are ahead of UTC at an instant. None is an overflow.
    #[inline]
    pub fn offset(self, utc_micros: i64) -> Option<i32> {
        Some(match self.0 {
            Rule::Fixed(seconds) => seconds,
            Rule::Msk => msk_offset(utc_micros),
            Rule::Place(place) => {
                place.offset_from_utc_datetime(&listed(utc_micros)?).fix().local_minus_utc()
            }
        })
    }

    /// What its time is called at an instant, such as `EDT` or `+03`.
    pub fn abbreviation(self, utc_micros: i64) -> Option<String> {
        Some(match self.0 {
            Rule::Fixed(0) => "UTC".into(),
            Rule::Msk => "MSK".into(),
            Rule::Fixed(seconds) => offset_text(seconds, false),
            Rule::Place(place) => place.offset_from_utc_datetime(&listed(utc_micros)?).to_string(),
        })
    }

    /// What the zone's clocks show at an instant. None is an overflow.
    #[inline]
    pub fn to_local(self, utc_micros: i64) -> Option<i64> {
        if is_infinite(utc_micros) {
            return Some(utc_micros);
        }
        utc_micros.checked_add(i64::from(self.offset(utc_micros)?) * SECOND_MICROS)
    }

    /// The instant at which the zone's clocks show a time. As in PostgreSQL, a repeated time is the
    /// later one, and a skipped time is read by the clocks as they were before. None is an overflow.
    #[inline]
    pub fn to_utc(self, local_micros: i64) -> Option<i64> {
        let seconds = match self.0 {
            _ if is_infinite(local_micros) => 0,
            Rule::Fixed(seconds) => seconds,
            Rule::Msk => msk_offset(local_micros.saturating_sub(3 * 3600 * SECOND_MICROS)),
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

    /// As [`Self::to_utc`], but a repeated time is the earlier one, as it is in Java and BigQuery.
    pub fn to_first_utc(self, local_micros: i64) -> Option<i64> {
        let later = self.to_utc(local_micros)?;
        let Some(before) =
            self.offset(later.saturating_sub(DAY_MICROS)).filter(|_| !is_infinite(later))
        else {
            return Some(later);
        };
        let earlier = local_micros.checked_sub(i64::from(before) * SECOND_MICROS)?;
        Some(if self.to_local(earlier) == Some(local_micros) { earlier } else { later })
    }
}

/// An offset to the east as PostgreSQL writes it: `+03`, `-03:30` or `-04:56:02`.
pub fn offset_text(seconds: i32, needs_minutes: bool) -> String {
    let size = seconds.unsigned_abs();
    let mut text = format!("{}{:02}", if seconds < 0 { '-' } else { '+' }, size / 3600);
    if needs_minutes || !size.is_multiple_of(3600) {
        text += &format!(":{:02}", size / 60 % 60);
    }
    if !size.is_multiple_of(60) {
        text += &format!(":{:02}", size % 60);
    }
    text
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
