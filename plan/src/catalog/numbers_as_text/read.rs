//! Reads a number by a pattern. As in PostgreSQL, each digit of the pattern takes one character of the
//! text, whatever that is, and what is left of the text is passed over.

use std::iter::Peekable;
use std::str::Chars;

use viewmill_change::{Code, Result};

use super::pattern::{Anchor, Pattern, Token};

struct Reading<'a> {
    pattern: &'a Pattern,
    letters: Peekable<Chars<'a>>,
    sign: Option<char>,
    whole: String,
    /// It is there once the point has been read.
    fraction: Option<String>,
}

/// The number as plain text.
pub(super) fn read(text: &str, pattern: &Pattern) -> Result<String> {
    if pattern.has_exponent || pattern.is_roman() {
        return Err(Code::Unsupported.error("to_number takes neither EEEE nor RN"));
    }
    let letters = text.chars().peekable();
    let mut reading =
        Reading { pattern, letters, sign: None, whole: String::new(), fraction: None };
    for token in &pattern.tokens {
        match *token {
            Token::Digit { .. } | Token::Point => reading.cell(*token != Token::Point),
            Token::Comma if pattern.is_filled => {}
            Token::Comma => drop(reading.letters.next_if_eq(&',')),
            Token::Sign { minus, plus } => {
                match reading.letters.next_if(|it| *it == '-' && minus || *it == '+' && plus) {
                    Some(sign) => reading.sign = Some(sign),
                    None => reading.pass_over(1),
                }
            }
            Token::Currency => reading.pass_over(1),
            Token::Ordinal { .. } if !pattern.has_point => reading.pass_over(2),
            Token::Ordinal { .. } | Token::Roman { .. } => {}
            Token::Literal(_) => drop(reading.letters.next()),
        }
    }
    if !reading.has_digits() {
        return Err(
            Code::BadText.error(format!("'{text}' has no number where the pattern has digits"))
        );
    } else if reading.whole.trim_start_matches('0').len() > pattern.whole + pattern.shift {
        return Err(Code::Overflow.error(format!("'{text}' has more digits than the pattern")));
    }
    let fraction = reading.fraction.unwrap_or_default();
    Ok(format!("{}0{}.{fraction}0e-{}", reading.sign.unwrap_or('+'), reading.whole, pattern.shift))
}

fn is_sign(letter: &char) -> bool {
    matches!(letter, '+' | '-')
}

impl Reading<'_> {
    fn has_digits(&self) -> bool {
        !self.whole.is_empty() || self.fraction.as_ref().is_some_and(|digits| !digits.is_empty())
    }

    /// Passes over up to `count` characters that are no part of a number.
    fn pass_over(&mut self, count: usize) {
        for _ in 0..count {
            self.letters.next_if(|letter| !"0123456789.,+-".contains(*letter));
        }
    }

    fn cell(&mut self, is_digit: bool) {
        let pattern = self.pattern;
        self.letters.next_if_eq(&' ');
        if self.sign.is_none() && is_digit && !self.has_digits() {
            let opens = |it: &char| is_sign(it) || *it == '<' && pattern.anchor == Anchor::Brackets;
            self.sign = self.letters.next_if(opens).map(|sign| if sign == '+' { '+' } else { '-' });
        }
        let Some(letter) = self.letters.next() else { return };
        let was_read = match (letter, &mut self.fraction) {
            ('0'..='9', Some(fraction)) if fraction.len() == pattern.places => return,
            ('0'..='9', fraction) => {
                fraction.as_mut().unwrap_or(&mut self.whole).push(letter);
                true
            }
            ('.', fraction @ None) if pattern.has_point => {
                fraction.replace(String::new()).is_none()
            }
            _ => false,
        };
        if self.sign.is_some() || !self.has_digits() {
            return;
        }
        if was_read && matches!(pattern.anchor, Anchor::Before | Anchor::After) {
            self.sign = self.letters.next_if(is_sign);
        } else if pattern.has_placed_sign() && is_sign(&letter) {
            self.sign = Some(letter);
        }
    }
}
