//! What a pattern for a number asks for.

use viewmill_change::{Code, Result};

const MAX_PATTERN_BYTES: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Token {
    /// `9`, or `0`, which is written even where it is a leading zero.
    Digit {
        is_kept: bool,
    },
    Point,
    Comma,
    /// `MI`, `PL` or `SG`: the signs that it shows at its own place.
    Sign {
        minus: bool,
        plus: bool,
    },
    Currency,
    Roman {
        is_upper: bool,
    },
    Ordinal {
        is_upper: bool,
    },
    Literal(char),
}

/// How the sign goes with the digits.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Anchor {
    /// A minus or a space comes before them.
    #[default]
    Plain,
    /// `S`, before or after them.
    Before,
    After,
    /// `PR`: a negative number is in angle brackets.
    Brackets,
    /// The pattern has a place of its own for the minus.
    Apart,
}

#[derive(Default)]
pub(super) struct Pattern {
    pub tokens: Vec<Token>,
    /// The digits before the point, those after it, and those after a `V`.
    pub whole: usize,
    pub places: usize,
    pub shift: usize,
    pub has_point: bool,
    pub anchor: Anchor,
    /// `FM`: it has no padding.
    pub is_filled: bool,
    /// `EEEE`.
    pub has_exponent: bool,
}

impl Pattern {
    pub fn parse(text: &str) -> Result<Self> {
        if text.len() > MAX_PATTERN_BYTES {
            return Err(
                Code::Limit.error(format!("a pattern may have at most {MAX_PATTERN_BYTES} bytes"))
            );
        }
        let mut reader = Reader {
            rest: text,
            pattern: Self::default(),
            has_shift: false,
            digits_before_sign: None,
        };
        while !reader.rest.is_empty() {
            reader
                .next()
                .map_err(|why| Code::Syntax.error(format!("in the pattern '{text}', {why}")))?;
        }
        let mut pattern = reader.pattern;
        if reader.digits_before_sign == Some(pattern.whole) {
            pattern.anchor = Anchor::After;
        }
        Ok(pattern)
    }

    pub fn is_roman(&self) -> bool {
        self.tokens.iter().any(|token| matches!(token, Token::Roman { .. }))
    }

    pub fn has_placed_sign(&self) -> bool {
        self.tokens.iter().any(|token| matches!(token, Token::Sign { .. }))
    }
}

struct Reader<'a> {
    rest: &'a str,
    pattern: Pattern,
    has_shift: bool,
    /// How many digits came before an `S` that is before the point.
    digits_before_sign: Option<usize>,
}

impl Reader<'_> {
    /// Takes a keyword in capitals or in small letters, and says which.
    fn keyword(&mut self, word: &str) -> Option<bool> {
        let upper = self.rest.strip_prefix(word);
        self.rest = upper.or_else(|| self.rest.strip_prefix(&word.to_lowercase()))?;
        Some(upper.is_some())
    }

    fn takes(&mut self, word: &str) -> bool {
        self.keyword(word).is_some()
    }

    fn next(&mut self) -> Result<(), &'static str> {
        let before = self.rest;
        let had_exponent = self.pattern.has_exponent;
        if !self.next_keyword()? {
            self.literal();
        } else if had_exponent || self.pattern.has_exponent && self.has_options() {
            self.rest = before;
            return Err("EEEE must be last, and goes only with digits and a point");
        }
        Ok(())
    }

    fn has_options(&self) -> bool {
        let pattern = &self.pattern;
        pattern.is_filled
            || pattern.anchor != Anchor::Plain
            || pattern.has_placed_sign()
            || pattern.is_roman()
            || self.has_shift
    }

    /// Says whether a keyword was next.
    fn next_keyword(&mut self) -> Result<bool, &'static str> {
        const ONE_SIGN: &str = "S and PR go with no other sign";
        let is_anchored = !matches!(self.pattern.anchor, Anchor::Plain | Anchor::Apart);
        let signs = [("MI", true, false), ("PL", false, true), ("SG", true, true)];
        let token = if let Some(digit) = ["9", "0"].into_iter().find(|digit| self.takes(digit)) {
            match () {
                _ if self.pattern.anchor == Anchor::Brackets => {
                    return Err("PR must follow the digits");
                }
                _ if self.has_shift && digit == "9" => self.pattern.shift += 1,
                _ if self.pattern.has_point => self.pattern.places += 1,
                _ => self.pattern.whole += 1,
            }
            Token::Digit { is_kept: digit == "0" }
        } else if self.takes(".") || self.takes("D") {
            if std::mem::replace(&mut self.pattern.has_point, true) || self.has_shift {
                return Err("there can be only one point or V");
            }
            Token::Point
        } else if let Some((_, minus, plus)) = signs.into_iter().find(|(word, ..)| self.takes(word))
        {
            if is_anchored {
                return Err(ONE_SIGN);
            } else if minus {
                self.pattern.anchor = Anchor::Apart;
            }
            Token::Sign { minus, plus }
        } else if self.takes(",") || self.takes("G") {
            Token::Comma
        } else if self.takes("L") {
            Token::Currency
        } else if let Some(is_upper) = self.keyword("RN") {
            Token::Roman { is_upper }
        } else if let Some(is_upper) = self.keyword("TH") {
            Token::Ordinal { is_upper }
        } else {
            let has_sign = is_anchored || self.pattern.has_placed_sign();
            match ["SP", "S", "PR", "V", "FM", "EEEE", "B", "C"]
                .into_iter()
                .find(|word| self.takes(word))
            {
                None => return Ok(false),
                Some("S" | "PR") if has_sign => return Err(ONE_SIGN),
                Some("S") if self.pattern.has_point => self.pattern.anchor = Anchor::After,
                Some("S") => {
                    self.pattern.anchor = Anchor::Before;
                    self.digits_before_sign = Some(self.pattern.whole);
                }
                Some("PR") => self.pattern.anchor = Anchor::Brackets,
                Some("V") if self.pattern.has_point => {
                    return Err("there can be only one point or V");
                }
                Some("V") => self.has_shift = true,
                Some("FM") => self.pattern.is_filled = true,
                Some("EEEE") => self.pattern.has_exponent = true,
                // PostgreSQL knows these and does nothing for them.
                Some(_) => {}
            }
            return Ok(true);
        };
        self.pattern.tokens.push(token);
        Ok(true)
    }

    /// Takes a text in double quotes, or else one character.
    fn literal(&mut self) {
        let mut letters = self.rest.chars();
        let tokens = &mut self.pattern.tokens;
        match letters.next() {
            Some('"') => {
                while let Some(letter) = letters.next().filter(|letter| *letter != '"') {
                    let escaped = if letter == '\\' { letters.next() } else { None };
                    tokens.push(Token::Literal(escaped.unwrap_or(letter)));
                }
            }
            Some('\\') if letters.as_str().starts_with('"') => {
                tokens.extend(letters.next().map(Token::Literal))
            }
            letter => tokens.extend(letter.map(Token::Literal)),
        }
        self.rest = letters.as_str();
    }
}
