//! Takes the fields of one of PostgreSQL's patterns from a text.
//!
//! It is as lenient as PostgreSQL: spaces around a field are skipped, any separator stands for any
//! other or for none, a literal character skips any character, and whatever is left of the pattern or
//! of the text when the other ends is ignored.

use viewmill_change::{Code, Error, Result};

use super::Reading;
use super::found::Found;
use super::tokens::{DAYS, Field, MONTHS, Part, ROMAN_MONTHS, Token, is_separator, is_space};

pub(super) fn read(text: &str, tokens: &[Token]) -> Result<Reading> {
    let mut reader = Reader { text, rest: text, spare: 0, is_exact: false };
    let mut found = Found::default();
    for (at, token) in tokens.iter().enumerate() {
        if reader.rest.is_empty() {
            break;
        }
        match token {
            Token::Field(field) if field.part == Part::Exact => reader.is_exact = true,
            Token::Field(field) => {
                reader.skip_spaces();
                found.note_calendar(field)?;
                reader.field(field, tokens.get(at + 1), &mut found)?;
                reader.spare = 0;
                reader.skip_spaces();
            }
            _ => {
                if at == 0 {
                    reader.skip_spaces();
                }
                reader.skip(token);
            }
        }
    }
    found.reading()
}

struct Reader<'a> {
    text: &'a str,
    rest: &'a str,
    /// How many more characters have been skipped since the last field than the pattern has there.
    spare: i64,
    is_exact: bool,
}

impl Reader<'_> {
    fn skip_spaces(&mut self) {
        if !self.is_exact {
            let rest = self.rest.trim_start_matches(is_space);
            self.spare += (self.rest.len() - rest.len()) as i64;
            self.rest = rest;
        }
    }

    fn skip_character(&mut self) {
        let mut characters = self.rest.chars();
        characters.next();
        self.rest = characters.as_str();
    }

    /// Skips what stands for a character of the pattern.
    fn skip(&mut self, token: &Token) {
        let is_missing = match token {
            Token::Separator(_) => !self.rest.starts_with(is_separator),
            _ => self.spare > 0,
        };
        if is_missing && !self.is_exact {
            self.spare -= 1;
        } else {
            self.skip_character();
        }
    }

    fn field(&mut self, field: &Field, next: Option<&Token>, found: &mut Found) -> Result<()> {
        let value = match field.part {
            Part::Meridiem(names) | Part::Era(names) => self.name(field, names)?,
            Part::MonthName => self.name(field, &MONTHS)? + 1,
            Part::RomanMonth => self.name(field, &ROMAN_MONTHS)? + 1,
            Part::DayName => self.name(field, &DAYS)? + 1,
            Part::ZoneName | Part::ZoneOffset => {
                let error = Code::Unsupported.error(format!("cannot read \"{}\"", field.keyword));
                return Err(error.with_hint("use TZH and TZM"));
            }
            Part::ZoneHour => {
                found.is_west = self.is_west();
                self.number(field, next)?.0
            }
            _ => {
                let value = self.amount(field, next)?;
                if field.ordinal.is_some() {
                    self.skip_character();
                    self.skip_character();
                }
                value
            }
        };
        found.set(field, value)
    }

    /// The place among `names` of the longest that the text starts with.
    fn name(&mut self, field: &Field, names: &[&str]) -> Result<i64> {
        let mut longest: Option<(usize, usize)> = None;
        for (at, name) in names.iter().copied().enumerate() {
            let name = name.get(..field.width).unwrap_or(name);
            if self.rest.get(..name.len()).is_some_and(|start| start.eq_ignore_ascii_case(name)) {
                longest = longest.max(Some((name.len(), at)));
            }
        }
        let (length, at) = longest.ok_or_else(|| self.invalid(field))?;
        self.rest = &self.rest[length..];
        Ok(at as i64)
    }

    /// Takes a zone's sign. A minus may have been skipped as a separator already.
    fn is_west(&mut self) -> bool {
        if self.rest.starts_with(['+', '-', ' ']) {
            let is_minus = self.rest.starts_with('-');
            self.skip_character();
            return is_minus;
        }
        self.spare > 0 && self.text[..self.text.len() - self.rest.len()].ends_with('-')
    }

    /// A number, with the digits that were left out: a short year's first, or a fraction's last.
    fn amount(&mut self, field: &Field, next: Option<&Token>) -> Result<i64> {
        if field.part == Part::YearWithComma {
            let thousands = self.digits(field, usize::MAX)?;
            self.rest = self.rest.strip_prefix(',').ok_or_else(|| self.invalid(field))?;
            return Ok(thousands * 1000 + self.digits(field, field.width)?);
        }
        let (number, length) = self.number(field, next)?;
        let filled = |digits: usize| number * 10_i64.pow(digits.saturating_sub(length) as u32);
        Ok(match field.part {
            Part::Millisecond => filled(3),
            Part::Microsecond | Part::Fraction => filled(6),
            // The year is the one that is nearest to 2020.
            Part::Year | Part::IsoYear if field.width < 4 && length < 4 => match number {
                ..70 | 100..520 => number + 2000,
                70..100 => number + 1900,
                _ => number + 1000,
            },
            _ => number,
        })
    }

    /// A number and the bytes that it took. It has the field's width if digits follow at once.
    fn number(&mut self, field: &Field, next: Option<&Token>) -> Result<(i64, usize)> {
        let before = self.rest.len();
        self.rest = self.rest.trim_start_matches(is_space);
        let has_width = field.is_padded && field.ordinal.is_none() && next.is_some_and(is_digits);
        let start = self.rest;
        let number = self.digits(field, if has_width { field.width } else { usize::MAX })?;
        if has_width && start.len() - self.rest.len() < field.width {
            let message = format!("\"{}\" needs {} digits", field.keyword, field.width);
            return Err(Code::BadTimeText.error(message).with_hint("put FM before it"));
        }
        Ok((number, before - self.rest.len()))
    }

    /// A number with an optional sign, in at most `limit` characters.
    fn digits(&mut self, field: &Field, limit: usize) -> Result<i64> {
        let rest = self.rest.trim_start_matches(is_space);
        let sign = usize::from(rest.starts_with(['+', '-']));
        let digits = rest.bytes().take(limit).skip(sign).take_while(u8::is_ascii_digit).count();
        if digits == 0 {
            return Err(self.invalid(field));
        }
        let (number, rest) = rest.split_at(sign + digits);
        self.rest = rest;
        match number.parse::<i32>() {
            Ok(number) => Ok(number.into()),
            Err(_) => Err(Code::TimeOverflow.error(format!("\"{}\" is too large", field.keyword))),
        }
    }

    fn invalid(&self, field: &Field) -> Error {
        Code::BadTimeText.error(format!("expected \"{}\" at '{}'", field.keyword, self.rest))
    }
}

/// Whether what `token` stands for starts with a digit.
fn is_digits(token: &Token) -> bool {
    match token {
        Token::Field(field) => !matches!(
            field.part,
            Part::Meridiem(_)
                | Part::Era(_)
                | Part::MonthName
                | Part::RomanMonth
                | Part::DayName
                | Part::ZoneName
                | Part::ZoneHour
                | Part::ZoneOffset
                | Part::Exact
        ),
        Token::Separator(_) => false,
        Token::Literal(character) => character.is_ascii_digit(),
    }
}
