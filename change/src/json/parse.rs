//! Reads JSON text straight into the binary form. A library's tree would cost an allocation for each
//! value, and would not keep a number's digits.

use super::Writer;
use super::number::Written;
use crate::{Code, Error, Result};

pub(super) fn parse(text: &str, out: &mut Writer) -> Result<()> {
    let mut parser = Parser { bytes: text.as_bytes(), at: 0, unescaped: Vec::new() };
    parser.value(out)?;
    match parser.next_letter() {
        None => Ok(()),
        Some(_) => Err(parser.expected("the end")),
    }
}

struct Parser<'a> {
    bytes: &'a [u8],
    at: usize,
    unescaped: Vec<u8>,
}

/// How many of `bytes` come before the first quote, backslash or control character.
#[inline(always)]
fn plain_length(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        // Each byte that is below `bound` has its highest bit set here, and no byte before the first has.
        let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
        let equal = |letter: u8| below(word ^ (ONES * u64::from(letter)), 1);
        let found = (equal(b'"') | equal(b'\\') | below(word, b' ')) & (ONES << 7);
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    let is_plain = |byte: &&u8| !matches!(byte, b'"' | b'\\' | ..b' ');
    words.len() * 8 + rest.iter().take_while(is_plain).count()
}

impl<'a> Parser<'a> {
    #[cold]
    fn expected(&self, what: &str) -> Error {
        let is_first_byte = |byte: &&u8| !matches!(byte, 0x80..0xc0);
        let place = match self.at < self.bytes.len() {
            true => {
                format!("character {}", self.bytes[..=self.at].iter().filter(is_first_byte).count())
            }
            false => "its end".into(),
        };
        Code::BadText.error(format!("expected {what} at {place}"))
    }

    /// Passes over spaces, and gives what follows without taking it.
    #[inline]
    fn next_letter(&mut self) -> Option<u8> {
        loop {
            match *self.bytes.get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                letter => return Some(letter),
            }
        }
    }

    #[inline]
    fn takes(&mut self, letter: u8) -> bool {
        let is_next = self.next_letter() == Some(letter);
        self.at += usize::from(is_next);
        is_next
    }

    #[inline]
    fn takes_word(&mut self, word: &str) -> bool {
        let is_next = self.bytes[self.at..].starts_with(word.as_bytes());
        self.at += if is_next { word.len() } else { 0 };
        is_next
    }

    #[inline(always)]
    fn value(&mut self, out: &mut Writer) -> Result<()> {
        match self.next_letter() {
            Some(b'"') => out.checked_text(self.string()?),
            Some(b'1'..=b'9') if let Some(digits) = self.natural_number() => {
                out.natural_number(digits)
            }
            _ => self.rarer_value(out)?,
        }
        out.check_size()
    }

    fn rarer_value(&mut self, out: &mut Writer) -> Result<()> {
        match self.next_letter() {
            Some(b'-' | b'0'..=b'9') => out.number(&self.number()?)?,
            Some(b'{') => out.object(|out| self.members(out))?,
            Some(b'[') => out.array(|out| self.elements(out))?,
            _ if self.takes_word("true") => out.boolean(true),
            _ if self.takes_word("false") => out.boolean(false),
            _ if self.takes_word("null") => out.null(),
            _ => return Err(self.expected("a value")),
        }
        Ok(())
    }

    fn elements(&mut self, out: &mut Writer) -> Result<()> {
        self.at += 1;
        if self.takes(b']') {
            return Ok(());
        }
        loop {
            self.value(out)?;
            if !self.takes(b',') {
                return if self.takes(b']') { Ok(()) } else { Err(self.expected("a comma or ]")) };
            }
        }
    }

    fn members(&mut self, out: &mut Writer) -> Result<()> {
        self.at += 1;
        if self.takes(b'}') {
            return Ok(());
        }
        loop {
            if self.next_letter() != Some(b'"') {
                return Err(self.expected("a key in double quotes"));
            }
            out.checked_key(self.string()?);
            if !self.takes(b':') {
                return Err(self.expected("a colon"));
            }
            self.value(out)?;
            if !self.takes(b',') {
                return if self.takes(b'}') { Ok(()) } else { Err(self.expected("a comma or }")) };
            }
        }
    }

    /// Reads a string from its opening quote on.
    #[inline(always)]
    fn string(&mut self) -> Result<&[u8]> {
        let start = self.at + 1;
        self.at = start + plain_length(&self.bytes[start..]);
        let plain = &self.bytes[start..self.at];
        if self.takes_word("\"") { Ok(plain) } else { self.escaped_string(plain) }
    }

    #[inline(never)]
    fn escaped_string(&mut self, mut plain: &'a [u8]) -> Result<&[u8]> {
        self.unescaped.clear();
        loop {
            self.unescaped.extend_from_slice(plain);
            if self.takes_word("\"") {
                return Ok(&self.unescaped);
            } else if !self.takes_word("\\") {
                return Err(self.expected("a closing quote"));
            }
            let letter = self.escape()?;
            self.unescaped.extend_from_slice(letter.encode_utf8(&mut [0; 4]).as_bytes());
            plain = &self.bytes[self.at..self.at + plain_length(&self.bytes[self.at..])];
            self.at += plain.len();
        }
    }

    /// Reads what follows a backslash.
    fn escape(&mut self) -> Result<char> {
        let letter = match self.bytes.get(self.at) {
            Some(b'u') => return self.code_point(),
            Some(letter @ (b'"' | b'\\' | b'/')) => char::from(*letter),
            Some(b'b') => '\u{8}',
            Some(b'f') => '\u{c}',
            Some(b'n') => '\n',
            Some(b'r') => '\r',
            Some(b't') => '\t',
            _ => return Err(self.expected("an escape such as \\n")),
        };
        self.at += 1;
        Ok(letter)
    }

    fn code_point(&mut self) -> Result<char> {
        let mut units = vec![self.code_unit()?];
        if (0xd800..0xdc00).contains(&units[0]) && self.takes_word("\\") {
            units.push(self.code_unit()?);
        }
        match char::decode_utf16(units).next() {
            Some(Ok('\0')) => Err(Code::Untranslatable.error("JSONB cannot hold \\u0000")),
            Some(Ok(letter)) => Ok(letter),
            _ => Err(self.expected("both halves of a surrogate pair")),
        }
    }

    fn code_unit(&mut self) -> Result<u16> {
        let digit = |unit: u16, byte: &u8| Some(unit << 4 | char::from(*byte).to_digit(16)? as u16);
        let unit = match self.bytes.get(self.at..self.at + 5) {
            Some([b'u', digits @ ..]) => digits.iter().try_fold(0, digit),
            _ => None,
        };
        let unit = unit.ok_or_else(|| self.expected("\\u and four hexadecimal digits"))?;
        self.at += 5;
        Ok(unit)
    }

    #[inline]
    fn digits(&mut self) -> Result<&'a [u8]> {
        let rest = &self.bytes[self.at..];
        match rest.iter().take_while(|byte| byte.is_ascii_digit()).count() {
            0 => Err(self.expected("a digit")),
            count => {
                self.at += count;
                Ok(&rest[..count])
            }
        }
    }

    /// Takes a number that starts with a digit other than zero, if it is only a few digits.
    #[inline(always)]
    fn natural_number(&mut self) -> Option<&'a [u8]> {
        let rest = &self.bytes[self.at..];
        let count = rest.iter().take(40).position(|byte| !byte.is_ascii_digit())?;
        if matches!(rest[count], b'.' | b'e' | b'E') {
            return None;
        }
        self.at += count;
        Some(&rest[..count])
    }

    #[inline]
    fn number(&mut self) -> Result<Written<'a>> {
        /// An exponent past this is out of range whatever its further digits.
        const MAX_EXPONENT: i64 = 1 << 40;
        let is_negative = self.takes_word("-");
        let whole = if self.takes_word("0") { &[] } else { self.digits()? };
        let fraction = if self.takes_word(".") { self.digits()? } else { &[] };
        let mut exponent = 0;
        if self.takes_word("e") || self.takes_word("E") {
            let sign = if !self.takes_word("+") && self.takes_word("-") { -1 } else { 1 };
            let add = |sum: i64, digit: &u8| (sum * 10 + i64::from(digit - b'0')).min(MAX_EXPONENT);
            exponent = sign * self.digits()?.iter().fold(0, add);
        }
        Ok(Written { is_negative, whole, fraction, exponent })
    }
}
