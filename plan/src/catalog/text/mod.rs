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
mod quoting;
mod regexp;
mod regular;
mod searching;
mod similar;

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
