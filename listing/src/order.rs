//! The order of files, in which `part-9` comes before `part-10`.

use std::cmp::Ordering;

/// Compares two names or paths, with each run of digits taken as a number.
pub fn natural_order(one: &[u8], other: &[u8]) -> Ordering {
    pieces(one).cmp(pieces(other)).then_with(|| one.cmp(other))
}

/// Each byte that is no digit, and each number as a zero with its length and its digits.
fn pieces(name: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
    name.chunk_by(|one, next| one.is_ascii_digit() && next.is_ascii_digit()).map(|piece| {
        let digits = &piece[piece.iter().take_while(|digit| **digit == b'0').count()..];
        match piece[0] {
            b'0'..=b'9' => (b'0', digits.len(), digits),
            // A folder's files come before those of a folder whose name only starts the same.
            b'/' => (0, 0, piece),
            byte => (byte, 0, piece),
        }
    })
}
