//! The Avro records of Iceberg's manifest lists and manifests.

use std::collections::HashMap;

use apache_avro::types::Value;
use apache_avro::validator::{RecordFieldNameValidator, set_record_field_name_validator};
use apache_avro::{AvroResult, Reader};
use viewmill_change::Error;

use super::metadata::Part;
use super::types::Literal;

/// The error is the cause alone, and the caller names the file.
type Result<T> = std::result::Result<T, String>;

/// A manifest, as a snapshot lists it.
pub(super) struct Listed {
    pub path: String,
    pub size: i64,
    pub spec: i32,
    /// That of the commit that added it.
    pub sequence: i64,
}

/// What a manifest says of a file.
pub(super) struct File {
    pub path: String,
    pub size: u64,
    /// In capitals.
    pub format: String,
    pub holds: Holds,
    /// None is that of its manifest.
    pub sequence: Option<i64>,
    pub is_encrypted: bool,
    pub partition: Vec<Option<Literal>>,
    /// The least and the greatest value of some fields, by their numbers, as bytes.
    pub bounds: [HashMap<i32, Vec<u8>>; 2],
    /// The fields that equality deletes compare.
    pub compared: Vec<i32>,
    /// The only data file that it deletes from.
    pub target: Option<String>,
    /// Where a deletion vector starts in it, and its length.
    pub vector: Option<(i64, i64)>,
}

#[derive(Clone, Copy)]
pub(super) enum Holds {
    Data,
    PositionDeletes,
    EqualityDeletes,
}

/// The status of a file that a manifest lists only to say that it has gone.
const DELETED: i32 = 2;

pub(super) fn manifest_list(bytes: &[u8]) -> Result<Vec<Listed>> {
    let listed = |mut record: Record| {
        Ok(Listed {
            path: record.required("manifest_path")?,
            size: record.required("manifest_length")?,
            spec: record.required("partition_spec_id")?,
            sequence: record.optional("sequence_number")?.unwrap_or(0),
        })
    };
    records(reader(bytes)?).map(|record| listed(record?)).collect()
}

/// How a manifest's files are partitioned, and those of them that the table has.
pub(super) fn manifest(bytes: &[u8]) -> Result<(Vec<Part>, Vec<File>)> {
    let reader = reader(bytes)?;
    let spec = reader.user_metadata().get("partition-spec").ok_or(lacks("partition-spec"))?;
    let parts: Vec<Part> = serde_json::from_slice(spec).map_err(text)?;
    let mut files = Vec::new();
    for entry in records(reader) {
        let mut entry = entry?;
        if entry.required::<i32>("status")? == DELETED {
            continue;
        }
        let file = file(Record::new(entry.take("data_file"))?, entry.optional("sequence_number")?)?;
        if file.partition.len() != parts.len() {
            return Err(format!("the partition of {} does not fit its spec", file.path));
        }
        files.push(file);
    }
    Ok((parts, files))
}

fn file(mut record: Record, sequence: Option<i64>) -> Result<File> {
    let holds = match record.optional::<i32>("content")? {
        None | Some(0) => Holds::Data,
        Some(1) => Holds::PositionDeletes,
        Some(2) => Holds::EqualityDeletes,
        Some(other) => return Err(format!("a file has the unknown kind of content {other}")),
    };
    let Record(partition) = Record::new(record.take("partition"))?;
    let mut bounds = |name: &str| -> Result<HashMap<i32, Vec<u8>>> {
        let Value::Array(pairs) = record.take(name) else { return Ok(HashMap::new()) };
        let pair = |pair: Value| {
            let mut pair = Record::new(pair)?;
            match pair.take("value") {
                Value::Bytes(bytes) => Ok((pair.required("key")?, bytes)),
                _ => Err(format!("a value in \"{name}\" is not bytes")),
            }
        };
        pairs.into_iter().map(pair).collect()
    };
    Ok(File {
        bounds: [bounds("lower_bounds")?, bounds("upper_bounds")?],
        path: record.required("file_path")?,
        size: u64::try_from(record.required::<i64>("file_size_in_bytes")?).map_err(text)?,
        format: record.required::<String>("file_format")?.to_uppercase(),
        holds,
        sequence,
        is_encrypted: matches!(record.take("key_metadata"), Value::Bytes(key) if !key.is_empty()),
        partition: partition.into_iter().map(|(_, it)| literal(it)).collect::<Result<_>>()?,
        compared: record.optional("equality_ids")?.unwrap_or_default(),
        target: record.optional("referenced_data_file")?,
        vector: record.optional("content_offset")?.zip(record.optional("content_size_in_bytes")?),
    })
}

fn literal(value: Value) -> Result<Option<Literal>> {
    Ok(Some(match value {
        Value::Null => return Ok(None),
        Value::Union(_, inner) => return literal(*inner),
        Value::Boolean(truth) => Literal::Boolean(truth),
        Value::Int(number) | Value::Date(number) => Literal::Int(number),
        Value::Long(number)
        | Value::TimeMicros(number)
        | Value::TimestampMicros(number)
        | Value::TimestampNanos(number)
        | Value::LocalTimestampMicros(number)
        | Value::LocalTimestampNanos(number) => Literal::Long(number),
        Value::Float(number) => Literal::float(number.into()),
        Value::Double(number) => Literal::float(number),
        Value::String(text) => Literal::Bytes(text.into()),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => Literal::Bytes(bytes),
        Value::Uuid(uuid) => Literal::Bytes(uuid.as_bytes().into()),
        Value::Decimal(number) => Literal::decimal(&Vec::try_from(&number).map_err(text)?)
            .ok_or("a partition's decimal has over 38 digits")?,
        _ => return Err("a partition's value has a type that Iceberg lacks".into()),
    }))
}

fn text(cause: impl ToString) -> String {
    cause.to_string()
}

fn lacks(name: &str) -> String {
    format!("it lacks \"{name}\"")
}

/// Some writers put a column's name in a schema as it is, whatever Avro allows.
struct AnyName;

impl RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

fn reader(bytes: &[u8]) -> Result<Reader<'_, &[u8]>> {
    // Only the first call has an effect.
    _ = set_record_field_name_validator(Box::new(AnyName));
    // The library panics at a record's name that is not valid.
    let opened = Error::catch(|| Ok(Reader::new(bytes)));
    opened.map_err(|_| "its Avro schema is not valid")?.map_err(text)
}

fn records(reader: Reader<'_, &[u8]>) -> impl Iterator<Item = Result<Record>> {
    reader.map(|value| Record::new(value.map_err(text)?))
}

struct Record(Vec<(String, Value)>);

impl Record {
    fn new(value: Value) -> Result<Self> {
        match value {
            Value::Record(fields) => Ok(Self(fields)),
            _ => Err("it has something else where a record belongs".into()),
        }
    }

    /// A field that it lacks is NULL.
    fn take(&mut self, name: &str) -> Value {
        let at = self.0.iter().position(|(other, _)| other == name);
        match at.map_or(Value::Null, |at| self.0.swap_remove(at).1) {
            Value::Union(_, inner) => *inner,
            plain => plain,
        }
    }

    fn optional<T: serde::de::DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        match self.take(name) {
            Value::Null => Ok(None),
            value => apache_avro::from_value(&value)
                .map(Some)
                .map_err(|cause| format!("\"{name}\": {cause}")),
        }
    }

    fn required<T: serde::de::DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| lacks(name))
    }
}
