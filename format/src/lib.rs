//! Records to batches and back: the codecs and the envelopes. It does not know where a file is or
//! when to read it.

mod avro;
mod avro_file;
mod cells;
mod checks;
mod columnar;
mod conversions;
mod copy;
mod counts;
mod csv;
mod csv_header;
mod csv_spellings;
mod csv_split;
mod date_order;
mod debezium;
mod decode;
mod digits;
mod encode;
mod events;
mod external_options;
mod file;
mod framing;
mod guess;
mod habits;
mod header;
mod http_agent;
mod infer;
mod input;
mod json;
mod keys;
mod lanes;
mod lateness;
mod meaning;
mod members;
mod message_encoder;
mod messages;
mod metadata;
mod objects;
mod opening;
mod ops;
mod options;
mod other_fields;
mod packing;
mod parquet_footer;
mod parquet_threads;
mod parser;
mod plainly;
mod protobuf;
mod registry;
mod scan;
mod shapes;
mod spelling;
mod tape;
mod text;
mod unchanged;
mod values;

pub use conversions::{fit, widens};
pub use copy::{BINARY_COPY_HEADER, CopyField, CopyFormat, CopyKind};
pub use csv_header::Dialect;
pub use date_order::DateOrders;
pub use debezium::{CONNECTOR, SnapshotId, SnapshotRow, TAKE_SNAPSHOT};
pub use decode::{Decoded, Fence, Reading, Rejected};
pub use encode::{Encoder, TextEncoder};
pub use external_options::take_external_options;
pub use file::{Decoder, Findings};
pub use guess::check_width;
pub use habits::Habits;
pub use header::{Matching, find_name, match_columns, no_column};
pub use http_agent::{agent_config, system_authorities, take_authorities};
pub use infer::{Inference, columns_of, field_names};
pub use input::{Bytes, Input};
pub use lateness::{Advance, Lateness};
pub use message_encoder::{MessageEncoder, Spelling};
pub use messages::MessageDecoder;
pub use metadata::{Message, Metadata};
pub use opening::{Before, Part};
pub use options::{Format, TextOptions};
pub use packing::Packing;
pub use parquet_footer::{check_parquet_field, parquet_footer};
pub use protobuf::Protobuf;
pub use registry::Registry;
pub use shapes::{always_fits, check_shape};
pub use text::script_text;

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
use arrow::datatypes::DataType;
use viewmill_change::{Column, Error, Result};

use crate::text::not_utf8;

/// Old programs for DOS and Windows end a text file with this.
const CTRL_Z: &[u8] = b"\x1a";

/// A field that a codec is asked for.
struct Field {
    name: String,
    data_type: DataType,
    /// It is no optional field of the envelope's, so a file with no header has it.
    required: bool,
    /// A header may lack it even so.
    may_lack: bool,
    /// Nothing needs its values, so they are decoded only if they could fail to have its type.
    unused: bool,
}

impl Field {
    fn of(column: &Column, matching: Matching) -> Self {
        Self {
            name: column.name.clone(),
            data_type: column.data_type.clone(),
            required: true,
            may_lack: matches!(matching, Matching::Optional | Matching::Inferred)
                && !column.not_null,
            unused: false,
        }
    }

    /// One that is the envelope's own, and no column.
    fn of_envelope(name: &str, required: bool) -> Self {
        Self {
            name: name.into(),
            data_type: DataType::Null,
            required,
            may_lack: false,
            unused: false,
        }
    }

    fn is_text(&self) -> bool {
        matches!(self.data_type, DataType::Utf8 | DataType::Binary)
    }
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
    /// Each column that has a default, with a row whose record lacks it.
    absent: Vec<(usize, usize)>,
    /// The records' fields that are to become columns.
    new_columns: Vec<Column>,
    warnings: Vec<String>,
}

trait Codec: Send {
    /// No records means the end.
    fn read(&mut self, limit: usize) -> Result<Records>;

    /// At the end, how many lines the file has had, if a later reading can start after them.
    fn lines(&self) -> Option<u64> {
        Some(0)
    }

    /// At the end, whether an unfinished record was held back.
    fn holds_back(&self) -> bool {
        false
    }

    fn habits(&mut self) -> Option<&mut Habits> {
        None
    }
}

fn too_long(line: u64) -> Error {
    let message = format!("the record at line {line} has over {} MiB", MAX_RECORD_BYTES >> 20);
    viewmill_change::Code::Limit.error(message)
}
