//! Protobuf messages, read as JSON in the plain spelling.
//!
//! A *framed* message starts with a zero, its schema's id in the registry, and indexes that say
//! which of that schema's message types it is. A *bare* one needs a `.proto` file. It never starts
//! with a zero, since no field has that number, so the two cannot be mistaken.

mod columns;
mod imports;
mod json;
mod proto_file;
mod renames;

use std::path::Path;

use arrow::datatypes::DataType;
use prost_reflect::prost::decode_length_delimiter;
use prost_reflect::{DynamicMessage, MessageDescriptor};
use viewmill_change::{Code, Column, Error, OptionList, Result};

pub(crate) use self::proto_file::ProtoFile;
use self::renames::Renames;
use crate::{Format, Registry};

/// The deepest value, where a message, a list and a map each count as a level.
const MAX_DEPTH: usize = 64;

/// How a source reads Protobuf.
pub struct Protobuf {
    /// The option `message`.
    name: Option<String>,
    /// The file of the option `descriptor`, and the type in it that the topic holds.
    declared: Option<(ProtoFile, MessageDescriptor)>,
    renames: Renames,
}

impl Protobuf {
    /// Takes `descriptor`, which is already a full path, and `message`. None unless the format is
    /// Protobuf.
    pub fn for_format(
        format: Format,
        options: &mut OptionList,
        has_registry: bool,
    ) -> Result<Option<Self>> {
        if format != Format::Protobuf {
            return match ["descriptor", "message"].iter().find(|name| options.get(name).is_some()) {
                Some(name) => {
                    Err(Code::BadOption
                        .error(format!("option \"{name}\" needs format = 'protobuf'")))
                }
                None => Ok(None),
            };
        }
        let name = options.text("message");
        let declared = match options.text("descriptor") {
            Some(path) => {
                let file = ProtoFile::open(Path::new(&path))
                    .map_err(|error| error.at("option \"descriptor\""))?;
                let message = file.choose(name.as_deref())?;
                Some((file, message))
            }
            None if has_registry => None,
            None => {
                let error = Code::BadOption.error("format = 'protobuf' needs the messages' schema");
                return Err(error.with_hint("set schema_registry, or descriptor to a .proto file"));
            }
        };
        Ok(Some(Self { name, declared, renames: Renames::default() }))
    }

    /// The columns that the descriptor calls for, if there is one.
    pub fn columns(&self) -> Option<Result<Vec<Column>>> {
        self.declared.as_ref().map(|(_, message)| columns::of(message))
    }

    /// Replaces `json` with a message's value. A field that is absent has its default, unless the
    /// schema tells absence apart, and then it is null. The table that reads the `topic` has the
    /// fields of the struct `wanted`.
    pub(crate) fn read(
        &mut self,
        bytes: &[u8],
        registry: Option<&mut Registry>,
        topic: Option<&str>,
        wanted: &DataType,
        json: &mut String,
    ) -> Result<()> {
        let mut renamed: &[_] = &[];
        let message = match (Frame::of(bytes)?, registry) {
            (Some(frame), Some(registry)) => {
                let written = frame.registered_type(registry)?;
                if let Some(name) = &self.name
                    && !proto_file::is_called(&written, name)
                {
                    let found = written.full_name();
                    return Err(
                        Code::BadData.error(format!("the message is a {found}, not a {name}"))
                    );
                }
                if let Some(topic) = topic {
                    renamed = self.renames.of(frame.id, &written, topic, wanted, registry)?;
                }
                decode(written, frame.body)?
            }
            (frame, _) => self.decode_as_declared(bytes, frame)?,
        };
        json::write(&message, renamed, json)
    }

    /// Replaces `json` with a framed key, whose type is its own and not the one that the options
    /// name.
    pub(crate) fn read_key(bytes: &[u8], registry: &mut Registry, json: &mut String) -> Result<()> {
        let frame = Frame::of(bytes)?.ok_or_else(not_framed)?;
        json::write(&decode(frame.registered_type(registry)?, frame.body)?, &[], json)
    }

    /// Nothing in a message names its type, so this looks for the signs of another one.
    fn decode_as_declared(&self, bytes: &[u8], frame: Option<Frame>) -> Result<DynamicMessage> {
        let Some((file, declared)) = &self.declared else {
            return Err(
                not_framed().with_hint("for bare Protobuf, set descriptor to a .proto file")
            );
        };
        let name = declared.full_name();
        if let Some(frame) = &frame
            && file.at(&frame.indexes).as_ref() != Some(declared)
        {
            let error = Code::WrongState.error(format!(
                "the message's type is at {:?} in schema {}, which is not where {name} is in the \
                 descriptor",
                frame.indexes, frame.id
            ));
            return Err(error.with_hint(
                "set schema_registry with ALTER TABLE ... SET OPTIONS, and then run \
                 ALTER TABLE ... RESUME",
            ));
        }
        let message = decode(declared.clone(), frame.map_or(bytes, |frame| frame.body))?;
        if message.fields().next().is_none() && message.unknown_fields().next().is_some() {
            let error = Code::WrongState
                .error(format!("the message has fields, and none of them is one of {name}"));
            return Err(error.with_hint(
                "set descriptor and message to the producer's with ALTER TABLE ... SET OPTIONS, \
                 and then run ALTER TABLE ... RESUME",
            ));
        }
        Ok(message)
    }
}

/// A framed message, taken apart.
struct Frame<'a> {
    id: u32,
    /// The place of its type among the file's, and then among those nested in that one.
    indexes: Vec<usize>,
    body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// None for a bare message.
    fn of(bytes: &'a [u8]) -> Result<Option<Self>> {
        if bytes.first() != Some(&0) {
            return Ok(None);
        }
        let Some((&[_, a, b, c, d], mut body)) = bytes.split_first_chunk() else {
            return Err(bad("the schema's id is cut short"));
        };
        let count = index(&mut body)?;
        if count > MAX_DEPTH {
            return Err(bad_indexes());
        }
        let mut indexes = (0..count).map(|_| index(&mut body)).collect::<Result<Vec<_>>>()?;
        // Writers shorten the most common list, which is of one zero, to an empty one.
        if indexes.is_empty() {
            indexes.push(0);
        }
        Ok(Some(Self { id: u32::from_be_bytes([a, b, c, d]), indexes, body }))
    }

    fn registered_type(&self, registry: &mut Registry) -> Result<MessageDescriptor> {
        registry.protobuf(self.id)?.at(&self.indexes).ok_or_else(|| {
            bad(format_args!("schema {} has no message type at {:?}", self.id, self.indexes))
        })
    }
}

/// A varint in zigzag form, whose lowest bit is its sign.
fn index(input: &mut &[u8]) -> Result<usize> {
    match decode_length_delimiter(input) {
        Ok(zigzag) if zigzag & 1 == 0 => Ok(zigzag >> 1),
        _ => Err(bad_indexes()),
    }
}

fn decode(descriptor: MessageDescriptor, body: &[u8]) -> Result<DynamicMessage> {
    DynamicMessage::decode(descriptor, body).map_err(|error| {
        bad(error.to_string().trim_start_matches("failed to decode Protobuf message: "))
    })
}

fn not_framed() -> Error {
    Code::BadData.error("the message does not start with a zero and a schema's id")
}

fn bad_indexes() -> Error {
    bad("the schema's id is not followed by the indexes of a message type")
}

fn bad(cause: impl std::fmt::Display) -> Error {
    Code::BadData.error(format!("invalid Protobuf: {cause}"))
}
