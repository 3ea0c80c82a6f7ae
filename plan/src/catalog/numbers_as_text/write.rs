//! Writes a number by a pattern. Each digit and the point of the pattern is a *cell*, which is worked
//! out first; the other tokens then go between the cells.

use arrow::datatypes::DataType;
use viewmill_change::Result;

use super::pattern::{Anchor, Pattern, Token};

/// A number with its point in place.
struct Digits {
    is_negative: bool,
    whole: String,
    fraction: String,
}

impl Digits {
    fn of(text: &str) -> Self {
        let size = text.trim_start_matches('-');
        let (whole, fraction) = size.split_once('.').unwrap_or((size, ""));
        Self {
            is_negative: size.len() < text.len(),
            whole: whole.into(),
            fraction: fraction.into(),
        }
    }

    /// An exact number times ten to the power of `shift`, rounded away from zero to so many `places`.
    fn rounded(text: &str, shift: isize, places: usize) -> Self {
        let Self { is_negative, whole, fraction } = Self::of(text);
        let padding = shift.min(0).unsigned_abs() + 1;
        let point = (padding + whole.len()).strict_add_signed(shift);
        let mut digits = format!("{}{whole}{fraction}", "0".repeat(padding)).into_bytes();
        let goes_up = digits.get(point + places).is_some_and(|next| *next >= b'5');
        digits.resize(point + places, b'0');
        if goes_up {
            let last =
                digits.iter().rposition(|digit| *digit != b'9').expect("it starts with a zero");
            digits[last] += 1;
            digits[last + 1..].fill(b'0');
        }
        let is_negative = is_negative && digits.iter().any(|digit| *digit != b'0');
        let digits = String::from_utf8(digits).expect("they are digits");
        let whole = format!("{:0>1}", digits[..point].trim_start_matches('0'));
        Self { is_negative, whole, fraction: digits[point..].into() }
    }

    /// A float gets no more places than its type is sure of.
    fn of_float(value: f64, sure_digits: u32, pattern: &Pattern) -> Self {
        let value = value * 10_f64.powi(pattern.shift as i32);
        let whole = format!("{:.0}", value.abs()).len();
        let places = pattern.places.min((sure_digits as usize).saturating_sub(whole));
        Self::of(&format!("{value:.places$}"))
    }
}

/// The number `text` as a float, if its type `of` is one, and the digits that such a float is sure of.
fn float(text: &str, of: &DataType) -> Option<(f64, u32)> {
    match of {
        DataType::Float32 => Some((text.parse::<f32>().ok()?.into(), f32::DIGITS)),
        DataType::Float64 => Some((text.parse().ok()?, f64::DIGITS)),
        _ => None,
    }
}

pub(super) fn write(text: &str, of: &DataType, pattern: &Pattern) -> Result<String> {
    let float = float(text, of);
    if pattern.has_exponent {
        return Ok(with_exponent(text, float.map(|(value, _)| value), pattern));
    }
    let digits = match float {
        Some((value, _)) if pattern.is_roman() => Digits::of(&format!("{value:.0}")),
        Some((value, _)) if !value.is_finite() => Digits::of(text),
        Some((value, sure_digits)) => Digits::of_float(value, sure_digits, pattern),
        None if pattern.is_roman() => Digits::rounded(text, 0, 0),
        None => Digits::rounded(text, pattern.shift as isize, pattern.places),
    };
    let mut cells = cells(&digits, pattern).into_iter();
    let mut out = String::new();
    let mut follows_digit = false;
    let pad = |out: &mut String| out.push_str(if pattern.is_filled { "" } else { " " });
    for token in &pattern.tokens {
        match *token {
            Token::Digit { .. } | Token::Point if pattern.is_roman() => {}
            Token::Digit { .. } | Token::Point => {
                let cell = cells.next().unwrap_or_default();
                out.push_str(&cell.text);
                follows_digit = cell.is_digit;
            }
            Token::Comma if follows_digit => out.push(','),
            Token::Sign { minus: true, .. } if digits.is_negative => out.push('-'),
            Token::Sign { plus: true, .. } if !digits.is_negative => out.push('+'),
            Token::Comma | Token::Sign { .. } => pad(&mut out),
            Token::Currency => out.push(' '),
            Token::Literal(letter) => out.push(letter),
            Token::Roman { is_upper } => {
                let width = if pattern.is_filled { 0 } else { 15 };
                out.push_str(&in_case(&format!("{:>width$}", roman(&digits)), is_upper));
            }
            Token::Ordinal { is_upper } => {
                let fits = digits.whole.len() <= pattern.whole + pattern.shift;
                if fits && !digits.is_negative && !pattern.has_point && !pattern.is_roman() {
                    out.push_str(&in_case(ordinal(&digits.whole), is_upper));
                }
            }
        }
    }
    Ok(out)
}

fn in_case(upper: &str, is_upper: bool) -> String {
    if is_upper { upper.into() } else { upper.to_lowercase() }
}

#[derive(Default)]
struct Cell {
    text: String,
    is_digit: bool,
}

impl Cell {
    fn digit(digit: char) -> Self {
        Self { text: digit.into(), is_digit: true }
    }
}

/// The cells, with the sign in the first and last that show anything.
fn cells(digits: &Digits, pattern: &Pattern) -> Vec<Cell> {
    let width = pattern.whole + pattern.shift;
    let is_finite = digits.whole.starts_with(|first: char| first.is_ascii_digit());
    let places = if is_finite { digits.fraction.len() } else { pattern.places };
    let (whole, fraction) = match digits.whole.len() > width {
        true => ("#".repeat(width), "#".repeat(places)),
        false => (digits.whole.clone(), digits.fraction.clone()),
    };
    let are_kept = Vec::from_iter(pattern.tokens.iter().filter_map(|token| match token {
        Token::Digit { is_kept } => Some(*is_kept),
        _ => None,
    }));
    let first_kept = are_kept[..width].iter().position(|is_kept| *is_kept);
    let mut shown_places = fraction.len();
    if pattern.is_filled {
        let kept =
            are_kept[width..].iter().rposition(|is_kept| *is_kept).map_or(0, |last| last + 1);
        shown_places = fraction.trim_end_matches('0').len().max(kept.min(fraction.len()));
    }
    let hides_zero =
        whole == "0" && first_kept.is_none() && !fraction.is_empty() && shown_places > 0;
    let blanks =
        if hides_zero { width } else { (width - whole.len()).min(first_kept.unwrap_or(width)) };
    let blank = || Cell { text: if pattern.is_filled { "" } else { " " }.into(), is_digit: false };
    let mut cells = Vec::from_iter((0..blanks).map(|_| blank()));
    cells.extend(format!("{whole:0>width$}").chars().skip(blanks).map(Cell::digit));
    cells.extend(
        (pattern.has_point && !fraction.is_empty())
            .then(|| Cell { text: ".".into(), is_digit: false }),
    );
    cells.extend(fraction[..shown_places].chars().map(Cell::digit));
    let (before, after) = match (pattern.anchor, digits.is_negative) {
        (Anchor::Plain | Anchor::Before, true) => ("-", ""),
        (Anchor::Before, false) => ("+", ""),
        (Anchor::After, true) => ("", "-"),
        (Anchor::After, false) => ("", "+"),
        (Anchor::Brackets, true) => ("<", ">"),
        (Anchor::Plain, false) if !pattern.is_filled => (" ", ""),
        (Anchor::Brackets, false) if !pattern.is_filled => (" ", " "),
        _ => ("", ""),
    };
    if let Some(first) = cells.get_mut(blanks) {
        first.text.insert_str(0, before);
    }
    if let Some(last) = cells.last_mut() {
        last.text.push_str(after);
    }
    cells
}

fn with_exponent(text: &str, float: Option<f64>, pattern: &Pattern) -> String {
    let places = pattern.places;
    let (digits, power) = match float {
        Some(value) if !value.is_finite() => {
            return format!(" {}.{}", "#".repeat(pattern.whole), "#".repeat(places + 4));
        }
        Some(value) => {
            let written = format!("{value:.places$e}");
            let (mantissa, power) = written.split_once('e').expect("it has an exponent");
            (Digits::of(mantissa), power.parse().expect("an exponent is an integer"))
        }
        None => {
            let Digits { whole, fraction, .. } = Digits::of(text);
            let first = whole.bytes().chain(fraction.bytes()).position(|digit| digit != b'0');
            let power = first.map_or(0, |first| whole.len() as isize - 1 - first as isize);
            (Digits::rounded(text, -power, places), power)
        }
    };
    let sign = if digits.is_negative { '-' } else { ' ' };
    let point = if places > 0 { "." } else { "" };
    format!("{sign}{}{point}{}e{power:+03}", digits.whole, digits.fraction)
}

fn roman(digits: &Digits) -> String {
    #[rustfmt::skip]
    const VALUES: [(u32, &str); 13] = [
        (1000, "M"), (900, "CM"), (500, "D"), (400, "CD"), (100, "C"), (90, "XC"), (50, "L"), (40, "XL"),
        (10, "X"), (9, "IX"), (5, "V"), (4, "IV"), (1, "I"),
    ];
    let (Ok(mut rest @ 1..=3999), false) = (digits.whole.parse::<u32>(), digits.is_negative) else {
        return "#".repeat(15);
    };
    let mut letters = String::new();
    for (value, own) in VALUES {
        letters += &own.repeat((rest / value) as usize);
        rest %= value;
    }
    letters
}

fn ordinal(whole: &str) -> &'static str {
    match whole.as_bytes() {
        [.., b'1', _] => "TH",
        [.., b'1'] => "ST",
        [.., b'2'] => "ND",
        [.., b'3'] => "RD",
        _ => "TH",
    }
}
