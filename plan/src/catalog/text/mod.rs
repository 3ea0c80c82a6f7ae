//! The functions of text and of bytes, and the operators that match patterns.
//!
//! They give PostgreSQL's results under the locale C.UTF-8. Positions count from 1, in characters
//! for a text and in bytes for bytes.

mod bytes;
mod case;
mod columns;
mod composing;
mod cutting;
mod encoding;
mod like;
pub(super) mod quoting;
mod regexp;
mod regular;
mod searching;
mod similar;

pub(super) use self::regular::Patterns;
use super::function::Function;

pub(super) static SECTIONS: &[(&str, &[Function])] = &[
    ("Measuring and cutting text", cutting::FUNCTIONS),
    ("Searching and splitting text", searching::FUNCTIONS),
    ("Composing text", composing::FUNCTIONS),
    ("Letter case", case::FUNCTIONS),
    ("Quoting", quoting::FUNCTIONS),
    ("Regular expressions", regexp::FUNCTIONS),
    ("LIKE", like::FUNCTIONS),
    ("SIMILAR TO", similar::FUNCTIONS),
    ("Bytes", bytes::FUNCTIONS),
    ("Encodings and hashes", encoding::FUNCTIONS),
];

/// Whether a search that has `bytes` of one text before it is to end, as its statement has been
/// stopped. Some searches pass over a text once for each place in it, which only a long text makes slow.
fn gives_up_on(bytes: usize) -> bool {
    const MAX_UNWATCHED_BYTES: usize = 2 << 10;
    bytes > MAX_UNWATCHED_BYTES && crate::running::is_stopped()
}
