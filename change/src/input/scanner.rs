//! Takes a text apart from left to right.

/// Whether PostgreSQL skips the byte as white space.
pub(super) fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// The text with no white space around it.
pub(super) fn trimmed(text: &str) -> &str {
    let start = text.bytes().take_while(|byte| is_space(*byte)).count();
    let spaces = text[start..].bytes().rev().take_while(|byte| is_space(*byte)).count();
    &text[start..text.len() - spaces]
}

pub(super) fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A place in a text. It passes only over ASCII, so it never stops inside a character.
#[derive(Clone, Copy)]
pub(super) struct Scanner<'a> {
    rest: &'a str,
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { rest: text }
    }

    pub fn peek(self) -> Option<u8> {
        self.rest.bytes().next()
    }

    /// Passes over `byte` if it is next, and returns whether it was.
    pub fn skip(&mut self, byte: u8) -> bool {
        let is_next = byte.is_ascii() && self.peek() == Some(byte);
        if is_next {
            self.rest = &self.rest[1..];
        }
        is_next
    }

    /// Passes over the bytes that pass `test`, and returns them.
    pub fn take(&mut self, test: impl Fn(u8) -> bool) -> &'a str {
        let length = self.rest.bytes().take_while(|byte| byte.is_ascii() && test(*byte)).count();
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    pub fn digits(&mut self) -> &'a str {
        self.take(|byte| byte.is_ascii_digit())
    }

    pub fn letters(&mut self) -> &'a str {
        self.take(|byte| byte.is_ascii_alphabetic())
    }

    /// Passes over a point and the digits after it, if they are next, and returns both.
    pub fn fraction(&mut self) -> &'a str {
        let start = *self;
        if self.skip(b'.') {
            self.digits();
        }
        self.since(start)
    }

    /// Passes over white space, and over punctuation that is not part of a number.
    pub fn skip_separators(&mut self) {
        self.take(|byte| {
            is_space(byte) || (byte.is_ascii_punctuation() && !matches!(byte, b'+' | b'-' | b'.'))
        });
    }

    /// What has been passed over since the scanner was at `start`.
    pub fn since(self, start: Scanner<'a>) -> &'a str {
        &start.rest[..start.rest.len() - self.rest.len()]
    }
}
