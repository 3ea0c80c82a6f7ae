//! The date in a text, gathered from numbers and a month's name in the order that they come. A
//! first number of three digits or more is the year; otherwise the order is month, day, year.

use super::clock::count;
use super::scanner::Scanner;
use super::{Fault, Reading};
use crate::calendar;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];

/// The number of the month that `word` names in full or in short.
pub(super) fn month_named(word: &str) -> Option<i32> {
    if word.eq_ignore_ascii_case("sept") {
        return Some(9);
    }
    let is_named =
        |month: &&str| word.eq_ignore_ascii_case(month) || word.eq_ignore_ascii_case(&month[..3]);
    MONTHS.iter().position(is_named).map(|at| at as i32 + 1)
}

#[derive(Default)]
pub(super) struct Date {
    year: Option<i32>,
    month: Option<i32>,
    day: Option<i32>,
    has_short_year: bool,
    has_month_name: bool,
    /// The day is counted from the start of the year.
    is_ordinal: bool,
}

impl Date {
    pub fn is_empty(&self) -> bool {
        self.year.is_none() && self.month.is_none() && self.day.is_none()
    }

    pub fn has_month_and_day(&self) -> bool {
        self.month.is_some() && self.day.is_some()
    }

    pub fn is_complete(&self) -> bool {
        self.year.is_some() && self.has_month_and_day()
    }

    /// Takes a number for the next field.
    pub fn add_number(&mut self, digits: &str) -> Reading<()> {
        let number = field(digits)?;
        let is_long = digits.len() > 2;
        match (self.year, self.month, self.day) {
            (None, None, _) if is_long => self.set_year(digits)?,
            (Some(_), None, _) if digits.len() == 3 && (1..=366).contains(&number) => {
                self.month = Some(1);
                self.day = Some(number);
                self.is_ordinal = true;
            }
            (_, None, _) => self.month = Some(number),
            (None, Some(_), None) if is_long && self.has_month_name => self.set_year(digits)?,
            (_, Some(_), None) => self.day = Some(number),
            (None, Some(_), Some(_)) => self.set_year(digits)?,
            (Some(_), Some(_), Some(_)) => return Err(Fault::Syntax),
        }
        Ok(())
    }

    /// Takes a month by its name. A number that was taken for the month is then the day.
    pub fn add_month(&mut self, month: i32) -> Reading<()> {
        if let Some(number) = self.month {
            if self.has_month_name || self.day.is_some() || !(1..=31).contains(&number) {
                return Err(Fault::Syntax);
            }
            self.day = Some(number);
        }
        self.month = Some(month);
        self.has_month_name = true;
        Ok(())
    }

    /// Takes six digits or more as the whole date: `20250304`.
    pub fn add_compact(&mut self, digits: &str) -> Reading<()> {
        if !self.is_empty() {
            return Err(Fault::Syntax);
        }
        let (year, rest) = digits.split_at(digits.len() - 4);
        self.month = Some(field(&rest[..2])?);
        self.day = Some(field(&rest[2..])?);
        self.set_year(year)
    }

    /// Takes fields that are joined by punctuation, and complete the date: `04-Mar-2025`.
    pub fn add_joined(&mut self, text: &str) -> Reading<()> {
        let mut scanner = Scanner::new(text);
        while scanner.peek().is_some() {
            scanner.take(|byte| !byte.is_ascii_alphabetic());
            let word = scanner.letters();
            if !word.is_empty() {
                self.add_month(month_named(word).ok_or(Fault::Syntax)?)?;
            }
        }
        let mut scanner = Scanner::new(text);
        while scanner.peek().is_some() {
            scanner.take(|byte| !byte.is_ascii_digit());
            let digits = scanner.digits();
            if !digits.is_empty() {
                self.add_number(digits)?;
            }
        }
        if self.is_complete() { Ok(()) } else { Err(Fault::Syntax) }
    }

    fn set_year(&mut self, digits: &str) -> Reading<()> {
        self.year = Some(field(digits)?);
        self.has_short_year = digits.len() <= 2;
        Ok(())
    }

    /// The days since 1970. A year of two digits is one from 1970 to 2069.
    pub fn days(&self, is_bc: bool) -> Reading<i64> {
        let (Some(year), Some(month), Some(day)) = (self.year, self.month, self.day) else {
            let is_wild = self.month.is_some_and(|month| !(1..=12).contains(&month))
                || self.day.is_some_and(|day| !(1..=31).contains(&day));
            return Err(if is_wild { Fault::Field } else { Fault::Syntax });
        };
        let year = match year {
            ..70 if self.has_short_year && !is_bc => year + 2000,
            _ if self.has_short_year && !is_bc => year + 1900,
            0 => return Err(Fault::Field),
            _ if is_bc => 1 - year,
            _ => year,
        };
        if self.is_ordinal {
            return Ok(calendar::days(year, 1, 1).ok_or(Fault::Field)? + i64::from(day) - 1);
        }
        calendar::days(year, month as u32, day as u32).ok_or(Fault::Field)
    }
}

fn field(digits: &str) -> Reading<i32> {
    i32::try_from(count(digits)?).map_err(|_| Fault::Field)
}
