//! Puts the fields that were found in a text together as a date and a time.
//!
//! As in PostgreSQL, a field of zero counts as missing, and a missing one has its least value.

use viewmill_change::{Code, Result};

use super::tokens::{Field, Part};
use super::{Reading, Y2K_DAY};
use crate::catalog::time::calendar::{self, Civil, HOUR_MICROS, MINUTE_MICROS, SECOND_MICROS};

#[derive(Default)]
pub(super) struct Found {
    /// Whether the date is by ISO weeks, once a field has shown that.
    is_iso: Option<bool>,
    /// 1 for BC.
    era: i64,
    century: i64,
    year: i64,
    /// The year's field is only the last digits, so that a century can give the first.
    is_short_year: bool,
    month: i64,
    week: i64,
    week_of_month: i64,
    day: i64,
    day_of_year: i64,
    /// 1 for Monday.
    weekday: i64,
    julian: i64,
    has_twelve_hours: bool,
    /// 1 for PM.
    meridiem: i64,
    hour: i64,
    minute: i64,
    second: i64,
    second_of_day: i64,
    milliseconds: i64,
    microseconds: i64,
    /// The digits that the fraction of a second is rounded to.
    precision: Option<usize>,
    pub is_west: bool,
    has_zone: bool,
    zone_hour: i64,
    zone_minute: i64,
}

impl Found {
    /// Refuses a field that counts by another calendar than those before it.
    pub fn note_calendar(&mut self, field: &Field) -> Result<()> {
        use Part::*;
        let is_iso = match field.part {
            IsoYear | IsoWeek | IsoDayOfYear | IsoWeekday => true,
            Year | YearWithComma | Month | MonthName | RomanMonth => false,
            Week | WeekOfMonth | Day | DayOfYear | Weekday => false,
            _ => return Ok(()),
        };
        if *self.is_iso.get_or_insert(is_iso) != is_iso {
            return Err(Code::BadTimeText.error("a pattern cannot mix ISO and Gregorian fields"));
        }
        Ok(())
    }

    pub fn set(&mut self, field: &Field, value: i64) -> Result<()> {
        use Part::*;
        match field.part {
            Hour12 | Meridiem(_) => self.has_twelve_hours = true,
            ZoneHour | ZoneMinute => self.has_zone = true,
            Fraction => self.precision = Some(field.width),
            Year | IsoYear | YearWithComma => self.is_short_year = field.width <= 2,
            _ => {}
        }
        let slot = match field.part {
            Era(_) => &mut self.era,
            Century => &mut self.century,
            Year | IsoYear | YearWithComma => &mut self.year,
            Month | MonthName | RomanMonth => &mut self.month,
            Week | IsoWeek => &mut self.week,
            WeekOfMonth => &mut self.week_of_month,
            Day => &mut self.day,
            DayOfYear | IsoDayOfYear => &mut self.day_of_year,
            DayName | IsoWeekday => &mut self.weekday,
            Julian => &mut self.julian,
            Meridiem(_) => &mut self.meridiem,
            Hour12 | Hour24 => &mut self.hour,
            Minute => &mut self.minute,
            Second => &mut self.second,
            SecondOfDay => &mut self.second_of_day,
            Millisecond => &mut self.milliseconds,
            Microsecond | Fraction => &mut self.microseconds,
            ZoneHour => &mut self.zone_hour,
            ZoneMinute => &mut self.zone_minute,
            Quarter | Weekday | ZoneName | ZoneOffset | Exact => return Ok(()),
        };
        if *slot != 0 && *slot != value {
            let message = format!("\"{}\" contradicts an earlier field", field.keyword);
            return Err(Code::BadTimeText.error(message));
        }
        *slot = value;
        Ok(())
    }

    pub fn reading(&self) -> Result<Reading> {
        let hour = self.hour()?;
        let days = self.days()?;
        let minute = or(self.minute, self.second_of_day / 60 % 60);
        let second = or(self.second, self.second_of_day % 60);
        let mut micros = self.milliseconds * 1000 + self.microseconds;
        check("hour", hour, 0..24)?;
        check("minute", minute, 0..60)?;
        check("second", second, 0..60)?;
        check("fraction of a second", micros, 0..SECOND_MICROS)?;
        if let Some(digits) = self.precision {
            let step = 10_i64.pow(6 - digits as u32);
            let half = if days < Y2K_DAY { (step - 1) / 2 } else { step / 2 };
            micros = (micros + half) / step * step;
        }
        if !(0..16).contains(&self.zone_hour) || !(0..60).contains(&self.zone_minute) {
            return Err(Code::BadZoneOffset.error("the zone's offset is out of range"));
        }
        let offset = self.zone_hour * HOUR_MICROS + self.zone_minute * MINUTE_MICROS;
        Ok(Reading {
            days,
            time: hour * HOUR_MICROS + minute * MINUTE_MICROS + second * SECOND_MICROS + micros,
            offset: self.has_zone.then_some(if self.is_west { -offset } else { offset }),
        })
    }

    fn hour(&self) -> Result<i64> {
        let hour = or(self.hour, self.second_of_day / 3600);
        if !self.has_twelve_hours {
            return Ok(hour);
        }
        if !(1..=12).contains(&hour) {
            let error = Code::BadTimeText.error(format!("a 12-hour clock has no hour {hour}"));
            return Err(error.with_hint("use HH24"));
        }
        Ok(hour % 12 + 12 * self.meridiem)
    }

    /// The year, where 0 is 1 BC, if the text gave one.
    fn year(&self) -> Option<i64> {
        let sign = if self.era == 1 { -1 } else { 1 };
        let century = self.century * sign;
        let year = if century != 0 && (self.year == 0 || self.is_short_year) {
            // A century's years run from 1 to 100, and its earliest BC is the hundredth.
            let earliest = if century > 0 { 1 } else { 100 };
            let within = if self.year == 0 { earliest } else { or(self.year % 100, 100) };
            ((century.abs() - 1) * 100 + within) * century.signum()
        } else if self.year != 0 {
            self.year * sign
        } else {
            return None;
        };
        Some(if year < 0 { year + 1 } else { year })
    }

    fn days(&self) -> Result<i64> {
        let is_iso = self.is_iso == Some(true);
        let year = self.year();
        let mut has_year = year.is_some();
        let mut date = Civil { year: year.unwrap_or(0), month: 1, day: 1 };
        if self.julian != 0 {
            date = Civil::of(calendar::FIRST_DAY + self.julian);
            has_year = true;
        }
        let mut day_of_year = self.day_of_year;
        if self.week != 0 && is_iso {
            let monday = calendar::iso_year_start(date.year) + (self.week - 1) * 7;
            date = Civil::of(monday + self.weekday.clamp(1, 7) - 1);
        } else if self.week != 0 {
            day_of_year = (self.week - 1) * 7 + 1;
        }
        date.month = or(self.month, date.month);
        date.day = or(self.day, date.day);
        if self.week_of_month != 0 {
            date.day = (self.week_of_month - 1) * 7 + 1;
        }
        if day_of_year != 0 && (date.month <= 1 || date.day <= 1) {
            if date.year == 0 && self.era == 0 {
                return Err(Code::BadTimeText.error("a day or a week of the year needs the year"));
            }
            date = with_day_of_year(date, day_of_year, is_iso)?;
        }
        check("month", date.month, 1..13)?;
        let last_day = if has_year { calendar::month_length(date.months()) } else { 31 };
        check("day", date.day, 1..last_day + 1)?;
        Ok(date.days())
    }
}

/// Fills in the month and the day that `date` lacks.
fn with_day_of_year(date: Civil, day_of_year: i64, is_iso: bool) -> Result<Civil> {
    if is_iso {
        return Ok(Civil::of(calendar::iso_year_start(date.year) + day_of_year - 1));
    }
    let start = calendar::year_start(date.year);
    check("day of the year", day_of_year, 1..calendar::year_start(date.year + 1) - start + 1)?;
    let counted = Civil::of(start + day_of_year - 1);
    Ok(Civil {
        year: date.year,
        month: if date.month > 1 { date.month } else { counted.month },
        day: if date.day > 1 { date.day } else { counted.day },
    })
}

/// A field, or `otherwise` if it is missing.
fn or(field: i64, otherwise: i64) -> i64 {
    if field == 0 { otherwise } else { field }
}

fn check(name: &str, value: i64, range: std::ops::Range<i64>) -> Result<()> {
    if !range.contains(&value) {
        return Err(Code::TimeOverflow.error(format!("the {name} {value} is out of range")));
    }
    Ok(())
}
