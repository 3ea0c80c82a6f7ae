//! `JSONB` values, in a binary form that is parsed once. The form is part of the stored format.
//!
//! It is made so that the order of two values' bytes is PostgreSQL's order of the values, and so that
//! one member can be found without reading the others. That is why a container's offsets come last.
//!
//! | Value | Bytes after its tag |
//! |---|---|
//! | `null`, `false`, `true` | None |
//! | A string | Its UTF-8, and a zero |
//! | A number | See [`Number`] |
//! | An array | Its count, its elements, where each of those ends, and its depth |
//! | An object | The same, where a member is its key, a zero and its value. Shorter keys come first |
//!
//! A count is one byte, or 255 and four more. Offsets take one, two or four bytes each, as the
//! container's whole length needs.

mod from_column;
mod key;
mod number;
mod parse;
mod print;
mod to_column;
mod value;
mod writer;

pub use from_column::{Source, keys_of_fields};
pub(crate) use key::keys;
pub use number::Number;
pub use print::Style;
pub(crate) use to_column::{can_become, mismatch, typed};
pub use to_column::{parts, texts};
pub use value::{Json, Kind};
pub use writer::Writer;

/// The most arrays and objects that may be inside each other.
pub const MAX_DEPTH: usize = 250;

/// The most bytes in the binary form of one value.
pub const MAX_BYTES: usize = 64 << 20;

/// A value's first byte.
mod tag {
    /// In a key, an empty array that is the whole value. PostgreSQL sorts that below `null`.
    pub const LEAST: u8 = 0;
    pub const NULL: u8 = 1;
    pub const STRING: u8 = 2;
    pub const NEGATIVE: u8 = 3;
    pub const ZERO: u8 = 4;
    pub const POSITIVE: u8 = 5;
    pub const FALSE: u8 = 6;
    pub const TRUE: u8 = 7;
    pub const ARRAY: u8 = 8;
    pub const OBJECT: u8 = 9;
}

/// The count's byte that says that four more follow.
const LONG_COUNT: u8 = u8::MAX;

/// The bytes of each offset in a container of so many `bytes`.
fn offset_width(bytes: usize) -> usize {
    match bytes {
        ..=0xff => 1,
        0x100..=0xffff => 2,
        _ => 4,
    }
}
