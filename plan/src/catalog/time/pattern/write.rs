//! Writes a timestamp, a time or an interval by one of PostgreSQL's patterns.

use viewmill_change::{Code, Result};

use super::Value;
use super::tokens::{Case, DAYS, Field, MONTHS, Part, ROMAN_MONTHS, Token};
use crate::catalog::time::calendar::{self, Civil, HOUR_MICROS, MINUTE_MICROS, SECOND_MICROS};

/// A value in its parts. Those of an interval may be zero or negative.
struct Moment {
    date: Civil,
    time: i64,
    /// The day since 1970, which a time and an interval lack.
    days: Option<i64>,
    value: Value,
}

impl Moment {
    fn of(value: Value) -> Self {
        let undated = |months: i64, day: i64, time: i64| {
            let date = Civil { year: months / 12, month: months % 12, day };
            Self { date, time, days: None, value }
        };
        match value {
            Value::Timestamp { days, time, .. } => {
                Self { date: Civil::of(days), time, days: Some(days), value }
            }
            Value::Time(time) => undated(0, 0, time),
            Value::Interval(span) => undated(span.months, span.days, span.micros),
        }
    }

    /// The day, for a field that has no meaning without one.
    fn days_for(&self, field: &Field) -> Result<i64> {
        self.days.ok_or_else(|| {
            Code::BadTimeText.error(format!("a time or an interval has no \"{}\"", field.keyword))
        })
    }

    /// A year before the year 1 is written as it is counted BC.
    fn shown_year(&self, year: i64) -> i64 {
        if self.days.is_some() { calendar::without_year_zero(year).abs() } else { year }
    }

    fn day_of_year(&self) -> i64 {
        match self.days {
            Some(days) => days - calendar::year_start(self.date.year) + 1,
            None => (self.date.year * 12 + self.date.month) * 30 + self.date.day,
        }
    }
}

pub(super) fn write(out: &mut String, value: Value, tokens: &[Token]) -> Result<()> {
    let moment = Moment::of(value);
    for token in tokens {
        match token {
            Token::Field(field) => write_field(out, &moment, field)?,
            Token::Separator(character) | Token::Literal(character) => out.push(*character),
        }
    }
    Ok(())
}

fn write_field(out: &mut String, moment: &Moment, field: &Field) -> Result<()> {
    let Moment { date, time, .. } = *moment;
    let days = || moment.days_for(field);
    let hour = time / HOUR_MICROS;
    let width = if field.is_padded { field.width } else { 0 };
    // Some fields leave room for a minus sign, and in the others it takes a digit's place.
    let with_sign = |number: i64| (number, width + usize::from(number < 0));
    let last_digits = |year: i64| {
        let digits = if field.width < 4 { year % 10_i64.pow(field.width as u32) } else { year };
        (digits, with_sign(year).1)
    };
    let (number, width) = match field.part {
        Part::Hour12 if hour % 12 == 0 => (12, with_sign(hour).1),
        Part::Hour12 => with_sign(hour % 12),
        Part::Hour24 => with_sign(hour),
        Part::Minute => with_sign(time / MINUTE_MICROS % 60),
        Part::Second => with_sign(time / SECOND_MICROS % 60),
        Part::SecondOfDay => (time / SECOND_MICROS, 0),
        Part::Millisecond | Part::Microsecond | Part::Fraction => {
            (time % SECOND_MICROS / 10_i64.pow(6 - field.width as u32), field.width)
        }
        Part::Century if moment.days.is_none() => with_sign(date.year / 100),
        Part::Century => with_sign(calendar::period(date.year, 100)),
        Part::Year => last_digits(moment.shown_year(date.year)),
        Part::YearWithComma => {
            let year = moment.shown_year(date.year);
            push_number(out, year / 1000, 0);
            out.push(',');
            (year % 1000, field.width)
        }
        Part::Quarter if date.month == 0 => return Ok(()),
        Part::Quarter => ((date.month - 1) / 3 + 1, 0),
        Part::Month => with_sign(date.month),
        Part::Week => ((moment.day_of_year() - 1) / 7 + 1, width),
        Part::WeekOfMonth => ((date.day - 1) / 7 + 1, 0),
        Part::Day => (date.day, width),
        Part::DayOfYear => (moment.day_of_year(), width),
        Part::Weekday => ((calendar::weekday(days()?) + 1) % 7 + 1, 0),
        Part::IsoYear => last_digits(moment.shown_year(calendar::iso_week(days()?).0)),
        Part::IsoWeek => (calendar::iso_week(days()?).1, width),
        Part::IsoDayOfYear => {
            let days = days()?;
            (days - calendar::iso_year_start(calendar::iso_week(days).0) + 1, width)
        }
        Part::IsoWeekday => (calendar::weekday(days()?) + 1, 0),
        Part::Julian => (days()? - calendar::FIRST_DAY, 0),
        Part::ZoneName | Part::ZoneOffset | Part::ZoneHour | Part::ZoneMinute => {
            days()?;
            push_word(out, &zone_word(moment.value, field), field);
            return Ok(());
        }
        _ => {
            push_word(out, word(moment, field)?, field);
            return Ok(());
        }
    };
    push_number(out, number, width);
    push_ordinal(out, number, field);
    Ok(())
}

/// The text of a field that is not a number.
fn word(moment: &Moment, field: &Field) -> Result<&'static str> {
    let date = moment.date;
    match field.part {
        Part::Meridiem(names) => return Ok(names[usize::from(moment.time / HOUR_MICROS % 24 > 11)]),
        Part::RomanMonth => return Ok(roman_month(date)),
        Part::Exact => return Ok(""),
        _ => {}
    }
    let days = moment.days_for(field)?;
    let cut = |name: &'static str| name.get(..field.width).unwrap_or(name);
    Ok(match field.part {
        Part::Era(names) => names[usize::from(date.year <= 0)],
        Part::MonthName => cut(MONTHS[date.month as usize - 1]),
        Part::DayName => cut(DAYS[calendar::weekday(days) as usize]),
        _ => "",
    })
}

fn zone_word(value: Value, field: &Field) -> String {
    let sign = if value.offset() < 0 { '-' } else { '+' };
    let (hours, minutes) = (value.offset().abs() / 3600, value.offset().abs() / 60 % 60);
    let width = if field.is_padded { 2 } else { 0 };
    match (field.part, value) {
        (Part::ZoneName, Value::Timestamp { instant: Some((zone, micros)), .. }) => {
            zone.abbreviation(micros).unwrap_or_default()
        }
        (Part::ZoneName, _) => String::new(),
        (Part::ZoneMinute, _) => format!("{minutes:02}"),
        (Part::ZoneHour, _) => format!("{sign}{hours:02}"),
        _ if value.offset() % 3600 == 0 => format!("{sign}{hours:0width$}"),
        _ => format!("{sign}{hours:0width$}:{minutes:02}"),
    }
}

/// The months of a negative interval are counted back from the end of a year.
fn roman_month(date: Civil) -> &'static str {
    match (date.month, date.year) {
        (0, 0) => "",
        (0, ..0) => "I",
        (0, _) => "XII",
        (month @ ..0, _) => ROMAN_MONTHS[(month + 12) as usize],
        (month, _) => ROMAN_MONTHS[month as usize - 1],
    }
}

fn push_word(out: &mut String, word: &str, field: &Field) {
    let start = out.len();
    out.push_str(word);
    match field.case {
        Case::Upper => out[start..].make_ascii_uppercase(),
        Case::Lower => out[start..].make_ascii_lowercase(),
        Case::Capitalized => {}
    }
    if field.is_padded && !word.is_empty() {
        out.extend(std::iter::repeat_n(' ', field.width.saturating_sub(word.len())));
    }
}

/// Pads with zeros to `width`, which counts a minus sign too.
fn push_number(out: &mut String, number: i64, mut width: usize) {
    if number < 0 {
        out.push('-');
        width = width.saturating_sub(1);
    }
    let mut digits = [b'0'; 20];
    let mut start = digits.len();
    let mut rest = number.unsigned_abs();
    while rest > 0 {
        start -= 1;
        digits[start] += (rest % 10) as u8;
        rest /= 10;
    }
    for digit in &digits[start.min(digits.len() - width.max(1))..] {
        out.push(char::from(*digit));
    }
}

fn push_ordinal(out: &mut String, number: i64, field: &Field) {
    let Some(case) = field.ordinal else { return };
    let (upper, lower) = match (number.unsigned_abs() % 100, number.unsigned_abs() % 10) {
        (11..=13, _) => ("TH", "th"),
        (_, 1) => ("ST", "st"),
        (_, 2) => ("ND", "nd"),
        (_, 3) => ("RD", "rd"),
        _ => ("TH", "th"),
    };
    out.push_str(if case == Case::Upper { upper } else { lower });
}
