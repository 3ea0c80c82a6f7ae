//! The vocabulary that every other crate speaks: epochs, changes, column types and errors, and
//! what it means for two rows to be the same.

mod batch;
mod calendar;
mod cast;
pub mod cbor;
mod column;
mod convert;
mod enums;
mod error;
mod error_counts;
pub mod event_time;
mod failing_row;
mod hashing;
mod index;
mod input;
pub mod ipc;
pub mod json;
mod key_arena;
mod key_table;
mod key_value;
mod options;
mod parse;
pub mod partition;
mod picking;
mod row_chunks;
mod row_set;
pub mod shared;
mod showing;
mod size;
pub mod text;
pub mod types;
pub mod uuid;
mod word_index;
pub mod zone;

pub use batch::{ChangeBatch, MAX_DIFF};
pub use calendar::{
    DAY_MICROS, INFINITE_DAYS, INFINITE_MICROS, day_of, is_infinite, is_infinite_day, midnight,
    rounded_time,
};
pub use cast::{can_cast, cast, cast_in, cast_or_null, cast_or_null_in, interval_in_unit};
pub use column::Column;
pub use convert::{convert, convert_or_null};
pub use enums::Enum;
pub use error::{Code, Error, Result, nearest};
pub use error_counts::ErrorCounts;
pub use failing_row::FailingRow;
pub use hashing::{hash_rows, hash_rows_with, lasting_hashes};
pub use index::warm;
pub use key_table::{KeyTable, Slot, natives};
pub use key_value::{as_key, decode_rows, equality, one_nan};
pub use options::{OptionList, Secrets, duration};
pub use parse::{elements as array_elements, is_out_of_range, parsed, without_exponent};
pub use picking::picked;
pub use row_set::{RowSet, consolidate};
pub use showing::Showing;
pub use size::{BATCH_BYTES, BATCH_ROWS, StateSize, column_bytes, cut_to_fit, rows_that_fit};

/// The one clock of an engine. All changes of an epoch become visible together.
pub type Epoch = u64;

/// Names a table or view for as long as it exists, and is never used again.
pub type RelationId = u64;

/// How a stream of records stands for changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Envelope {
    /// Each record adds a row.
    Append,
    /// Each record adds a row `_diff` times, and a negative `_diff` retracts it.
    Diff,
    /// Each record replaces or deletes the row with its key.
    Upsert,
}
