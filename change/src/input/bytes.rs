//! Bytes from text: `\x` and hex digits, or the text's own bytes with `\\` and `\101` as escapes.

use std::borrow::Cow;

use super::scanner::is_space;
use super::{Fault, Reading};

pub(super) fn bytes(text: &str) -> Reading<Cow<'_, [u8]>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        return hex(digits).map(Cow::Owned).ok_or(Fault::Hex);
    }
    if !text.contains('\\') {
        return Ok(Cow::Borrowed(text.as_bytes()));
    }
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [] => return Ok(Cow::Owned(bytes)),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), 4)
            }
            [b'\\', ..] => return Err(Fault::Syntax),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// Reads pairs of digits, which may have white space between them.
fn hex(text: &str) -> Option<Vec<u8>> {
    let value = |digit: u8| char::from(digit).to_digit(16);
    let mut bytes = Vec::with_capacity(text.len() / 2);
    let mut digits = text.bytes();
    while let Some(high) = digits.next() {
        if !is_space(high) {
            bytes.push((value(high)? * 16 + value(digits.next()?)?) as u8);
        }
    }
    Some(bytes)
}
