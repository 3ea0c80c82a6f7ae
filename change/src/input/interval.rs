//! Intervals from text: `1 day 2 hours ago`, SQL's `1-2 3 4:05:06`, or ISO 8601's `P1DT2H`.
//!
//! A fraction of a year is rounded to months. A fraction of a month, taken as 30 days, or of a week
//! or a day runs over into days and microseconds.

use arrow::datatypes::IntervalMonthDayNano;

use super::clock::{Clock, count, fraction_value};
use super::scanner::{Scanner, is_digits, is_space};
use super::{Fault, Reading};
use crate::calendar::{DAY_MICROS, HOUR_MICROS, MINUTE_MICROS, SECOND_MICROS};

/// A unit, as a number of one of the counts that an interval is gathered in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Years(i64),
    Month,
    Days(i64),
    Micros(i64),
}

const YEAR: Unit = Unit::Years(1);
const WEEK: Unit = Unit::Days(7);
const DAY: Unit = Unit::Days(1);
const HOUR: Unit = Unit::Micros(HOUR_MICROS);
const MINUTE: Unit = Unit::Micros(MINUTE_MICROS);
const SECOND: Unit = Unit::Micros(SECOND_MICROS);
const MILLISECOND: Unit = Unit::Micros(1000);
const MICROSECOND: Unit = Unit::Micros(1);

const UNITS: [(Unit, &[&str]); 12] = [
    (DAY, &["day", "days", "d"]),
    (HOUR, &["hour", "hours", "h", "hr", "hrs"]),
    (MINUTE, &["minute", "minutes", "m", "min", "mins"]),
    (SECOND, &["second", "seconds", "s", "sec", "secs"]),
    (Unit::Month, &["month", "months", "mon", "mons"]),
    (YEAR, &["year", "years", "y", "yr", "yrs"]),
    (WEEK, &["week", "weeks", "w"]),
    (MILLISECOND, &["millisecond", "milliseconds", "ms", "msec", "msecs", "msecond", "mseconds"]),
    (MICROSECOND, &["microsecond", "microseconds", "us", "usec", "usecs", "usecond", "useconds"]),
    (Unit::Years(10), &["decade", "decades", "dec", "decs"]),
    (Unit::Years(100), &["century", "centuries", "c", "cent"]),
    (Unit::Years(1000), &["millennium", "millenniums", "millennia", "mil", "mils"]),
];

impl Unit {
    pub fn named(word: &str) -> Option<Unit> {
        let is_named = |names: &[&str]| names.iter().any(|name| word.eq_ignore_ascii_case(name));
        UNITS.into_iter().find(|(_, names)| is_named(names)).map(|(unit, _)| unit)
    }
}

pub(super) fn interval(text: &str) -> Reading<IntervalMonthDayNano> {
    read(text, SECOND, false)
}

/// A last number with no unit counts in `unit`, and whatever is finer than that is dropped, except
/// for a fraction of a second. With `pair_has_seconds`, `1:02` is minutes and seconds.
pub(crate) fn in_unit(
    text: &str,
    unit: Unit,
    pair_has_seconds: bool,
) -> Reading<IntervalMonthDayNano> {
    let IntervalMonthDayNano { months, days, nanoseconds } = read(text, unit, pair_has_seconds)?;
    Ok(match unit {
        YEAR => IntervalMonthDayNano::new(months / 12 * 12, 0, 0),
        Unit::Month => IntervalMonthDayNano::new(months, 0, 0),
        DAY => IntervalMonthDayNano::new(months, days, 0),
        Unit::Micros(size) if size > SECOND_MICROS => {
            IntervalMonthDayNano::new(months, days, nanoseconds - nanoseconds % (size * 1000))
        }
        _ => IntervalMonthDayNano::new(months, days, nanoseconds),
    })
}

fn read(text: &str, last_unit: Unit, pair_has_seconds: bool) -> Reading<IntervalMonthDayNano> {
    match text.strip_prefix('P') {
        Some(rest) => iso(rest)?.finish(1),
        None => in_words(&tokens(text, pair_has_seconds)?, last_unit),
    }
}

/// A number whose two parts have the same sign.
#[derive(Clone, Copy)]
struct Amount {
    whole: i64,
    fraction: f64,
}

impl Amount {
    fn whole(whole: i64) -> Amount {
        Amount { whole, fraction: 0.0 }
    }

    fn read(scanner: &mut Scanner, sign: i64) -> Reading<Amount> {
        let digits = scanner.digits();
        let fraction = scanner.fraction();
        if (digits.is_empty() && fraction.len() < 2) || scanner.peek() == Some(b'.') {
            return Err(Fault::Syntax);
        }
        Ok(Amount {
            whole: sign * count(digits)?,
            fraction: sign as f64 * fraction_value(fraction),
        })
    }
}

/// The counts so far. All but the microseconds must fit 32 bits.
#[derive(Default)]
struct Total {
    years: i64,
    months: i64,
    days: i64,
    micros: i64,
}

impl Total {
    fn add(&mut self, amount: Amount, unit: Unit) -> Reading<()> {
        let Amount { whole, fraction } = amount;
        match unit {
            Unit::Years(size) => {
                add_to(&mut self.years, whole, size)?;
                add_to(
                    &mut self.months,
                    (fraction * size as f64 * 12.0).round_ties_even() as i64,
                    1,
                )
            }
            Unit::Month => {
                add_to(&mut self.months, whole, 1)?;
                self.add_days(fraction * 30.0)
            }
            Unit::Days(size) => {
                add_to(&mut self.days, whole, size)?;
                self.add_days(fraction * size as f64)
            }
            Unit::Micros(size) => {
                add_to(&mut self.micros, whole, size)?;
                self.add_micros(fraction * size as f64)
            }
        }
    }

    fn add_days(&mut self, days: f64) -> Reading<()> {
        add_to(&mut self.days, days as i64, 1)?;
        self.add_micros(days.fract() * DAY_MICROS as f64)
    }

    /// Exactly half a microsecond is dropped, as in PostgreSQL.
    fn add_micros(&mut self, micros: f64) -> Reading<()> {
        let rounded = if micros.fract().abs() > 0.5 { micros.round() } else { micros.trunc() };
        add_to(&mut self.micros, rounded as i64, 1)
    }

    fn finish(self, sign: i64) -> Reading<IntervalMonthDayNano> {
        let narrow =
            |count: i64| i32::try_from(count.saturating_mul(sign)).map_err(|_| Fault::Field);
        let months = i64::from(narrow(self.years)?) * 12 + i64::from(narrow(self.months)?);
        let days = narrow(self.days)?;
        let months = i32::try_from(months).map_err(|_| Fault::Range)?;
        let nanoseconds = self.micros.checked_mul(sign * 1000).ok_or(Fault::Field)?;
        Ok(IntervalMonthDayNano::new(months, days, nanoseconds))
    }
}

fn add_to(sum: &mut i64, count: i64, size: i64) -> Reading<()> {
    *sum = count.checked_mul(size).and_then(|more| sum.checked_add(more)).ok_or(Fault::Field)?;
    Ok(())
}

#[derive(Clone, Copy)]
enum Token {
    Number(Amount),
    Unit(Unit),
    /// The microseconds in `4:05:06`.
    Clock(i64),
    /// The months in `1-2`.
    Months(i64),
    Ago,
}

fn tokens(text: &str, pair_has_seconds: bool) -> Reading<Vec<Token>> {
    // Each unit comes once, with its number.
    const MAX_TOKENS: usize = 2 * UNITS.len() + 1;
    let mut tokens = Vec::new();
    let mut scanner = Scanner::new(text);
    while tokens.len() <= MAX_TOKENS {
        scanner.skip_separators();
        if scanner.peek().is_none() {
            return Ok(tokens);
        }
        let word = scanner.letters();
        // In `1h-30m`, the hyphen may or may not be meant as a sign.
        if !word.is_empty() && matches!(scanner.peek(), Some(b'+' | b'-')) {
            return Err(Fault::Syntax);
        }
        tokens.push(match word {
            "" => numeric_token(&mut scanner, pair_has_seconds)?,
            word if word.eq_ignore_ascii_case("ago") => Token::Ago,
            word => Token::Unit(Unit::named(word).ok_or(Fault::Syntax)?),
        });
    }
    Err(Fault::Syntax)
}

fn numeric_token(scanner: &mut Scanner, pair_has_seconds: bool) -> Reading<Token> {
    let sign = if scanner.skip(b'-') { -1 } else { 1 };
    if sign == 1 {
        scanner.skip(b'+');
    }
    scanner.take(is_space);
    let mut ahead = *scanner;
    let digits = ahead.digits();
    if !digits.is_empty() && ahead.peek() == Some(b':') {
        return Ok(Token::Clock(sign * Clock::read(scanner, pair_has_seconds)?.micros()?));
    }
    if !digits.is_empty() && ahead.skip(b'-') {
        let mut months = count(ahead.digits())?;
        if months > 11 {
            return Err(Fault::Field);
        }
        if matches!(ahead.peek(), Some(b'-' | b'.' | b':')) {
            return Err(Fault::Syntax);
        }
        add_to(&mut months, count(digits)?, 12)?;
        *scanner = ahead;
        return Ok(Token::Months(sign * months));
    }
    Ok(Token::Number(Amount::read(scanner, sign)?))
}

fn in_words(mut tokens: &[Token], last_unit: Unit) -> Reading<IntervalMonthDayNano> {
    let mut total = Total::default();
    let mut used = Vec::new();
    let mut sign = 1;
    while let Some((first, rest)) = tokens.split_first() {
        tokens = rest;
        let (amount, unit) = match (*first, rest) {
            (Token::Number(amount), [Token::Unit(unit), rest @ ..]) => {
                tokens = rest;
                (amount, *unit)
            }
            (Token::Number(amount), []) => (amount, last_unit),
            // A bare number before the hours is the days.
            (
                Token::Number(amount),
                [Token::Clock(_), ..] | [Token::Number(_), Token::Unit(HOUR), ..],
            ) => (amount, DAY),
            (Token::Number(amount), [Token::Number(_)]) if last_unit == HOUR => (amount, DAY),
            (Token::Months(months), _) => (Amount::whole(months), Unit::Month),
            (Token::Clock(micros), _) => {
                used.extend([HOUR, MINUTE, SECOND, MILLISECOND]);
                (Amount::whole(micros), MICROSECOND)
            }
            (Token::Ago, _) => {
                sign = -1;
                continue;
            }
            _ => return Err(Fault::Syntax),
        };
        used.push(unit);
        if unit == SECOND && amount.fraction != 0.0 {
            used.extend([MILLISECOND, MICROSECOND]);
        }
        total.add(amount, unit)?;
    }
    let is_repeated = |at: usize| used[..at].contains(&used[at]);
    if used.is_empty() || (1..used.len()).any(is_repeated) {
        return Err(Fault::Syntax);
    }
    total.finish(sign)
}

/// Reads what follows the `P` in `P1Y2M3DT4H5M6S`, `P0001-02-03T04:05:06` or `P00010203T040506`.
fn iso(text: &str) -> Reading<Total> {
    const DATE: [(u8, Unit); 4] = [(b'Y', YEAR), (b'M', Unit::Month), (b'D', DAY), (b'W', WEEK)];
    const TIME: [(u8, Unit); 3] = [(b'H', HOUR), (b'M', MINUTE), (b'S', SECOND)];
    if text.is_empty() {
        return Err(Fault::Syntax);
    }
    let (date, time) = text.split_once('T').unwrap_or((text, ""));
    let mut total = Total::default();
    iso_half(date, &DATE, b'-', 8, &mut total)?;
    iso_half(time, &TIME, b':', 6, &mut total)?;
    Ok(total)
}

/// Adds the date or the time. Its numbers each have a letter after them, or are the first three of
/// `units` with `joint` between them, or are those run together into `compact_length` digits.
fn iso_half(
    text: &str,
    units: &[(u8, Unit)],
    joint: u8,
    compact_length: usize,
    total: &mut Total,
) -> Reading<()> {
    if text.len() == compact_length && is_digits(text) {
        let number = count(text)?;
        for (part, (_, unit)) in
            [number / 10_000, number / 100 % 100, number % 100].iter().zip(units)
        {
            total.add(Amount::whole(*part), *unit)?;
        }
        return Ok(());
    }
    // PostgreSQL takes this for the compact form with a fraction, and not for one large number.
    if let Some((whole, fraction)) = text.split_once('.')
        && whole.len() == compact_length
        && is_digits(whole)
        && is_digits(fraction)
    {
        return Err(Fault::Syntax);
    }
    let has_letters = text.ends_with(|last: char| last.is_ascii_alphabetic());
    let mut in_order = units[..3].iter();
    let mut scanner = Scanner::new(text);
    while scanner.peek().is_some() {
        let sign = if scanner.skip(b'-') { -1 } else { 1 };
        let amount = Amount::read(&mut scanner, sign)?;
        let unit = if has_letters {
            units.iter().find(|(letter, _)| scanner.peek() == Some(*letter))
        } else {
            in_order.next()
        };
        let &(letter, unit) = unit.ok_or(Fault::Syntax)?;
        scanner.skip(if has_letters { letter } else { joint });
        total.add(amount, unit)?;
    }
    Ok(())
}
