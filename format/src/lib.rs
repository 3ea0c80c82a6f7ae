//! Records to batches and back: the codecs and the envelopes. It does not know where a file is or
//! when to read it.

mod avro;
mod avro_file;
mod cells;
mod checks;
mod columnar;
mod counts;
mod csv;
mod csv_header;
mod csv_split;
mod debezium;
mod decode;
mod encode;
mod events;
mod file;
mod framing;
mod habits;
mod infer;
mod json;
mod keys;
mod meaning;
mod members;
mod message_encoder;
mod messages;
mod metadata;
mod objects;
mod ops;
mod options;
mod parquet_threads;
mod parser;
mod protobuf;
mod registry;
mod scan;
mod spelling;
mod tape;
mod unchanged;
mod values;

pub use columnar::parquet_footer;
pub use debezium::{CONNECTOR, SnapshotId, SnapshotRow, TAKE_SNAPSHOT};
pub use decode::{Decoded, Fence, Reading, Rejected, fit};
pub use encode::{Encoder, TextEncoder};
pub use file::{Decoder, Part};
pub use habits::Habits;
pub use infer::{Inference, columns_of};
pub use message_encoder::{MessageEncoder, Spelling};
pub use messages::MessageDecoder;
pub use metadata::{Message, Metadata};
pub use options::{Format, TextOptions, is_compressed};
pub use protobuf::Protobuf;
pub use registry::Registry;

/// The longest line of JSON or record of CSV.
pub const MAX_RECORD_BYTES: usize = 16 << 20;

/// A batch of text ends once it has this much, however few its records.
const BATCH_BYTES: usize = 4 << 20;

/// The field of the `diff` envelope that holds a record's diff.
pub const DIFF_FIELD: &str = "_diff";
/// The field in which a `diff` sink gives a change's epoch.
pub const EPOCH_FIELD: &str = "_epoch";
/// The field of the `upsert` envelope that marks a delete, unless `op_column` names another.
pub const OP_FIELD: &str = "_op";

use arrow::array::{ArrayRef, BinaryBuilder};
use viewmill_change::{Error, Result};

/// A field that a codec is asked for.
struct Field {
    name: String,
    /// A header that lacks it is an error.
    required: bool,
    /// It is only looked for, not decoded.
    unused: bool,
    /// Its column's type is TEXT.
    is_text: bool,
}

/// Some records as a codec gives them, before they have their columns' types.
#[derive(Default)]
struct Records {
    /// One for each field. None is all NULL.
    columns: Vec<Option<ArrayRef>>,
    /// For some of the table's columns, by their places, the values that have the column's type
    /// already. Those rows are NULL in `columns`.
    typed: Vec<(usize, ArrayRef)>,
    /// Each record's line or row number.
    places: Vec<u64>,
    /// The records that could not be read, each with the cause.
    faults: Vec<(usize, Error)>,
    /// Each record as it was written, where that is wanted and the format has such a thing.
    bytes: Option<BinaryBuilder>,
    /// Where the codec knows, whether each row is put (1), deleted (-1) or passed over (0).
    signs: Vec<i64>,
    /// The rows that come from the same record as the one before them.
    seconds: Vec<usize>,
    /// The rows that stand for emptying the table.
    truncations: Vec<usize>,
    /// The rows whose keys may hold NULL.
    null_keys: Vec<usize>,
    /// The rows that need the table's row with their key, in order.
    lookups: Vec<unchanged::Lookup>,
    /// The records at which a run of equal rows of a snapshot starts.
    snapshots: Vec<(usize, SnapshotRow)>,
}

trait Codec: Send {
    /// No records means the end.
    fn read(&mut self, limit: usize) -> Result<Records>;

    /// At the end, how many lines the file has had. None if an unfinished record was held back.
    fn lines(&self) -> Option<u64> {
        Some(0)
    }
}

fn too_long(line: u64) -> Error {
    let message = format!("the record at line {line} has over {} MiB", MAX_RECORD_BYTES >> 20);
    viewmill_change::Code::Limit.error(message)
}

fn not_utf8() -> Error {
    viewmill_change::Code::BadText
        .error("the text is not UTF-8")
        .with_hint("set encoding, as in encoding = 'windows-1252'")
}
