//! UUIDs, which are 16 bytes each.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray};

/// Reads 32 hexadecimal digits, perhaps in braces, with a hyphen after any group of four.
pub fn parse(text: &str) -> Option<[u8; 16]> {
    let inside = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    let mut rest = inside.unwrap_or(text).as_bytes();
    let mut number = 0u128;
    for group in 0..8 {
        if group > 0 {
            rest = rest.strip_prefix(b"-").unwrap_or(rest);
        }
        for digit in rest.split_off(..4)? {
            number = number << 4 | u128::from(char::from(*digit).to_digit(16)?);
        }
    }
    rest.is_empty().then(|| number.to_be_bytes())
}

/// Appends the usual spelling.
pub fn write(bytes: &[u8], out: &mut String) {
    for (at, byte) in bytes.iter().enumerate() {
        if matches!(at, 4 | 6 | 8 | 10) {
            out.push('-');
        }
        write!(out, "{byte:02x}").expect("a string takes any text");
    }
}

pub fn text(bytes: &[u8]) -> String {
    let mut text = String::new();
    write(bytes, &mut text);
    text
}

pub fn column(values: impl Iterator<Item = Option<[u8; 16]>>) -> ArrayRef {
    let values = FixedSizeBinaryArray::try_from_sparse_iter_with_size(values, 16);
    Arc::new(values.expect("each has 16 bytes"))
}
