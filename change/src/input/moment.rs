//! Dates, times and timestamps from text. All three take the same pieces, in almost any order: a
//! date, a time of day, AM or PM, an era, a weekday and a zone. Each type keeps what it has room for.

use std::ops::RangeInclusive;

use super::clock::{Clock, count};
use super::date::{Date, month_named};
use super::scanner::{Scanner, is_space, trimmed};
use super::{Fault, Reading};
use crate::calendar::{self, DAY_MICROS, INFINITE_DAYS, INFINITE_MICROS};
use crate::zone::Zone;

/// PostgreSQL's dates, from 4714-11-24 BC to 5874897-12-31.
const DAYS: RangeInclusive<i64> = -2_440_588..=2_145_042_905;

const MAX_OFFSET_HOURS: i64 = 15;

const NOT_A_CONSTANT: Fault = Fault::Unsupported("use now() or current_date");

/// The sign of the text, if it is `infinity` or `-infinity`.
pub(crate) fn infinity(text: &str) -> Option<i8> {
    let is = |word: &str| trimmed(text).eq_ignore_ascii_case(word);
    if is("infinity") { Some(1) } else { is("-infinity").then_some(-1) }
}

/// The days since 1970.
pub(super) fn date(text: &str) -> Reading<i32> {
    if let Some(days) = plain_date(text) {
        return Ok(days as i32);
    } else if let Some(sign) = infinity(text) {
        return Ok(INFINITE_DAYS * i32::from(sign));
    }
    let (days, _) = Moment::read(text, false)?.days_and_micros()?;
    if DAYS.contains(&days) { Ok(days as i32) } else { Err(Fault::Range) }
}

/// The days to a valid date in the usual form, `2025-03-04`.
fn plain_date(text: &str) -> Option<i64> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text.as_bytes() else {
        return None;
    };
    let number = |digits: &[u8]| {
        digits.iter().try_fold(0u32, |sum, digit| Some(sum * 10 + char::from(*digit).to_digit(10)?))
    };
    let year = number(&[a, b, c, d]).filter(|year| *year > 0)?;
    calendar::days(year as i32, number(&[e, f])?, number(&[g, h])?)
}

/// The microseconds since midnight, up to and with 24:00:00.
pub(super) fn time(text: &str) -> Reading<i64> {
    let moment = Moment::read(text, true)?;
    if moment.clock.is_none() {
        return Err(Fault::Syntax);
    }
    if !moment.date.is_empty() {
        moment.date.days(moment.is_bc == Some(true))?;
    }
    moment.micros()
}

/// The microseconds since 1970. For an instant, `usual_zone` is that of a text which names none. For a
/// `TIMESTAMP` it is None, and a zone in the text does not count.
pub(super) fn timestamp(text: &str, usual_zone: Option<Zone>) -> Reading<i64> {
    if let Some(sign) = infinity(text) {
        return Ok(INFINITE_MICROS * i64::from(sign));
    }
    let moment = Moment::read(text, false)?;
    let (days, micros) = moment.days_and_micros()?;
    let mut instant = days.checked_mul(DAY_MICROS).and_then(|start| start.checked_add(micros));
    if let Some(usual) = usual_zone {
        let zone = moment.zone.unwrap_or(if moment.is_epoch { Zone::UTC } else { usual });
        instant = instant.and_then(|local| zone.to_utc(local));
    }
    instant.filter(|instant| *instant >= DAYS.start() * DAY_MICROS).ok_or(Fault::Range)
}

/// The pieces that a text has given so far.
#[derive(Default)]
struct Moment {
    /// A TIME is being read, so digits on their own are never a date.
    is_time: bool,
    date: Date,
    clock: Option<Clock>,
    is_pm: Option<bool>,
    is_bc: Option<bool>,
    is_epoch: bool,
    zone: Option<Zone>,
}

impl Moment {
    fn read(text: &str, is_time: bool) -> Reading<Moment> {
        let mut moment = Moment { is_time, ..Moment::default() };
        let mut scanner = Scanner::new(text);
        loop {
            scanner.skip_separators();
            match scanner.peek() {
                None => return Ok(moment),
                Some(b'0'..=b'9') => moment.read_digits(&mut scanner)?,
                Some(b'+' | b'-') => set_once(&mut moment.zone, offset(&mut scanner)?)?,
                Some(b'a'..=b'z' | b'A'..=b'Z') => moment.read_word(&mut scanner)?,
                Some(_) => return Err(Fault::Syntax),
            }
        }
    }

    /// Reads a piece that starts with a digit.
    fn read_digits(&mut self, scanner: &mut Scanner) -> Reading<()> {
        let start = *scanner;
        let digits = scanner.digits();
        let next = scanner.peek();
        if next == Some(b':') {
            *scanner = start;
            return set_once(&mut self.clock, Clock::read(scanner, false)?);
        }
        if let Some(joint @ (b'-' | b'/' | b'.')) = next
            && !self.date.is_complete()
        {
            let mut end = *scanner;
            end.skip(joint);
            if end.digits().is_empty() {
                end.take(|byte| byte.is_ascii_alphanumeric() || byte == joint);
            } else {
                end.take(|byte| byte.is_ascii_digit() || byte == joint);
            }
            let joined = end.since(start);
            // In a TIME, `040506.7` has a fraction and `040506-08` an offset.
            if !self.is_time || joined.bytes().filter(|byte| *byte == joint).count() > 1 {
                *scanner = end;
                return self.add_joined_date(joined);
            }
        }
        if self.is_time || self.date.is_complete() {
            set_once(&mut self.clock, Clock::compact(digits, scanner.fraction())?)
        } else if digits.len() >= 6 {
            self.date.add_compact(digits)
        } else {
            self.date.add_number(digits)
        }
    }

    fn add_joined_date(&mut self, joined: &str) -> Reading<()> {
        if self.clock.is_some() {
            return Err(Fault::Syntax);
        }
        self.date.add_joined(joined)
    }

    /// Reads a piece that starts with a letter.
    fn read_word(&mut self, scanner: &mut Scanner) -> Reading<()> {
        let start = *scanner;
        let word = scanner.letters();
        let is = |known: &[&str]| known.iter().any(|known| word.eq_ignore_ascii_case(known));
        if is(&["t"]) {
            scanner.take(is_space);
            let is_placed =
                if self.is_time { self.date.is_empty() } else { self.date.is_complete() };
            let has_time = scanner.peek().is_some_and(|byte| byte.is_ascii_digit());
            return if is_placed && has_time { Ok(()) } else { Err(Fault::Syntax) };
        }
        if is(&["z", "utc"]) && scanner.peek().is_none() {
            return set_once(&mut self.zone, Zone::UTC);
        }
        if is(&["am", "pm"]) {
            return set_once(&mut self.is_pm, is(&["pm"]));
        }
        if is(&["ad", "bc"]) {
            return set_once(&mut self.is_bc, is(&["bc"]));
        }
        if is(&["allballs"]) {
            return set_once(&mut self.clock, Clock::default());
        }
        if is(&["now"]) {
            return Err(NOT_A_CONSTANT);
        }
        if self.is_time && month_named(word).is_some() {
            return Err(Fault::Syntax);
        }
        if !self.is_time {
            if let Some(month) = month_named(word) {
                let Some(joint @ (b'-' | b'/' | b'.')) = scanner.peek() else {
                    return self.date.add_month(month);
                };
                scanner.take(|byte| byte.is_ascii_digit() || byte == joint);
                return self.add_joined_date(scanner.since(start));
            }
            if is(&["at", "on"]) || is_weekday(word) {
                return Ok(());
            }
            if is(&["epoch"]) {
                self.is_epoch = true;
                set_once(&mut self.clock, Clock::default())?;
                return self.date.add_compact("19700101");
            }
            if is(&["today", "tomorrow", "yesterday"]) {
                return Err(NOT_A_CONSTANT);
            }
        }
        if matches!(scanner.peek(), Some(b'/' | b'+' | b'-' | b'.' | b'0'..=b'9')) {
            scanner.take(|byte| byte.is_ascii_alphanumeric() || b"/_+-.:".contains(&byte));
        }
        self.add_zone(scanner.since(start), word)
    }

    /// Takes the zone called `name`, which starts with the letters `word`.
    fn add_zone(&mut self, name: &str, word: &str) -> Reading<()> {
        let is_one_word = name.len() == word.len();
        if !is_one_word && !self.is_time && !self.date.has_month_and_day() {
            return Err(Fault::Syntax);
        }
        match Zone::named(name) {
            Some(zone) => set_once(&mut self.zone, zone),
            None if is_one_word => Err(Fault::Syntax),
            None => Err(Fault::UnknownZone),
        }
    }

    /// The time of day, which is midnight if none was given.
    fn micros(&self) -> Reading<i64> {
        let mut clock = self.clock.unwrap_or_default();
        if let Some(is_pm) = self.is_pm {
            if clock.hours > 12 {
                return Err(Fault::Field);
            }
            clock.hours = clock.hours % 12 + if is_pm { 12 } else { 0 };
        }
        let micros = clock.micros()?;
        if micros > DAY_MICROS { Err(Fault::Field) } else { Ok(micros) }
    }

    fn days_and_micros(&self) -> Reading<(i64, i64)> {
        let micros = self.micros()?;
        Ok((self.date.days(self.is_bc == Some(true))?, micros))
    }
}

fn set_once<T>(piece: &mut Option<T>, value: T) -> Reading<()> {
    if piece.replace(value).is_some() { Err(Fault::Syntax) } else { Ok(()) }
}

fn is_weekday(word: &str) -> bool {
    const NAMES: [&[&str]; 7] = [
        &["monday", "mon"],
        &["tuesday", "tue", "tues"],
        &["wednesday", "wed", "weds"],
        &["thursday", "thu", "thur", "thurs"],
        &["friday", "fri"],
        &["saturday", "sat"],
        &["sunday", "sun"],
    ];
    NAMES.into_iter().flatten().any(|name| word.eq_ignore_ascii_case(name))
}

/// Reads `+03`, `+0330`, `+03:30` or `+03:30:15`.
fn offset(scanner: &mut Scanner) -> Reading<Zone> {
    let is_west = scanner.skip(b'-');
    if !is_west {
        scanner.skip(b'+');
    }
    scanner.take(is_space);
    let digits = scanner.digits();
    if digits.is_empty() {
        return Err(Fault::Syntax);
    }
    let number = |digits: &str| count(digits).map_err(|_| Fault::Offset);
    let mut hours = number(digits)?;
    let mut minutes = 0;
    let mut seconds = 0;
    if scanner.skip(b':') {
        minutes = number(scanner.digits())?;
        if scanner.skip(b':') {
            seconds = number(scanner.digits())?;
        }
    } else if digits.len() > 2 && scanner.peek() != Some(b'-') {
        minutes = hours % 100;
        hours /= 100;
    }
    if hours > MAX_OFFSET_HOURS || minutes > 59 || seconds > 59 {
        return Err(Fault::Offset);
    }
    let size = (hours * 3600 + minutes * 60 + seconds) as i32;
    Ok(Zone::east(if is_west { -size } else { size }))
}
