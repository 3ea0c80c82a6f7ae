//! Reads a record of JSON or Avro onto a tape, in one pass, and takes Kafka Connect's wrapper off.
//!
//! The wrapper repeats its schema in every message, and that is most of the bytes. A message that
//! starts as an earlier one did is only compared that far, and its payload alone is parsed.

use std::sync::Arc;

use serde::de::IgnoredAny;
use viewmill_change::{Code, Error, Result};

use crate::meaning::Meaning;
use crate::members::{Members, check_depth, invalid};
use crate::scan::Scanner;
use crate::tape::{Member, Payload, Span, Stored, Tape};
use crate::{Field, Reading, avro, not_utf8};

const MAX_WRAPPERS: usize = 64;

/// One record's bytes, with no framing around them.
pub(crate) enum Body<'a> {
    /// With `is_plain`, the values have their plain spellings whatever the envelope.
    Json {
        bytes: &'a [u8],
        is_plain: bool,
    },
    Avro(Arc<avro::Schema>, &'a [u8]),
}

impl Body<'_> {
    /// Replaces `json` with the record's JSON.
    pub fn write_json(&self, json: &mut String) -> Result<()> {
        json.clear();
        match self {
            Self::Json { bytes, .. } => {
                json.push_str(str::from_utf8(bytes).map_err(|_| not_utf8())?);
                Ok(())
            }
            Self::Avro(schema, bytes) => schema.read(&mut &bytes[..], json),
        }
    }
}

/// A schema of Kafka Connect that has been seen.
struct Wrapper {
    schema: String,
    /// All that came before the payload, unless the schema came after it.
    start: Option<Vec<u8>>,
    meaning: Option<Meaning>,
}

#[derive(Default)]
pub(crate) struct Parser {
    tape: Tape,
    /// The records are Debezium's events.
    has_events: bool,
    /// The table has a column with the name of one of the wrapper's parts.
    keeps_wrapper: bool,
    wrappers: Vec<Wrapper>,
}

impl Parser {
    pub fn new(fields: &[Field], reading: &Reading) -> Self {
        let is_wrapper_part = |field: &Field| matches!(field.name.as_str(), "schema" | "payload");
        Self {
            has_events: reading.debezium,
            keeps_wrapper: !reading.debezium && fields.iter().any(is_wrapper_part),
            ..Self::default()
        }
    }

    pub fn parse(&mut self, body: &Body) -> Result<Payload<'_>> {
        match body {
            Body::Json { bytes, is_plain } => self.json(bytes, *is_plain),
            Body::Avro(schema, bytes) => {
                let mut rest = *bytes;
                let payload = self.avro(schema, &mut rest)?;
                match rest.len() {
                    0 => Ok(payload),
                    left => Err(avro::bad(format_args!("{left} bytes follow the record"))),
                }
            }
        }
    }

    /// Reads a record from the start of `input`.
    pub fn avro(&mut self, schema: &avro::Schema, input: &mut &[u8]) -> Result<Payload<'_>> {
        let root = schema.record(input, self.has_events, &mut self.tape)?;
        Ok(Payload::plain(self.tape.item(root)))
    }

    pub fn json(&mut self, bytes: &[u8], is_plain: bool) -> Result<Payload<'_>> {
        let bytes = bytes.trim_ascii();
        let (root, wrapper) = match self.in_known_wrapper(bytes) {
            Some((root, wrapper)) => (root, Some(wrapper)),
            None => self.whole(bytes)?,
        };
        let item = self.tape.item(root);
        Ok(match wrapper {
            Some(at) => Payload { item, meaning: self.wrappers[at].meaning.as_ref() },
            None if is_plain => Payload::plain(item),
            None => Payload { item, meaning: None },
        })
    }

    fn in_known_wrapper(&mut self, bytes: &[u8]) -> Option<(Stored, usize)> {
        let open = bytes.strip_suffix(b"}")?;
        let (at, payload) = self.wrappers.iter().enumerate().rev().find_map(|(at, wrapper)| {
            Some((at, open.strip_prefix(wrapper.start.as_deref()?)?.trim_ascii()))
        })?;
        if payload.is_empty() {
            return None;
        }
        Some((self.value(payload).ok()?, at))
    }

    /// Parses all of `bytes`. If they are a wrapper, it gives the payload and the wrapper's number.
    fn whole(&mut self, bytes: &[u8]) -> Result<(Stored, Option<usize>)> {
        let root = self.value(bytes)?;
        if self.keeps_wrapper || self.tape.outer.len() != 2 {
            return Ok((root, None));
        }
        let part = |name: &str| {
            let is_named = |member: &&Member| self.tape.text[member.name.0..member.name.1] == *name;
            self.tape.outer.iter().find(is_named).map(|member| member.value)
        };
        let Some((schema, payload)) = part("schema").zip(part("payload")) else {
            return Ok((root, None));
        };
        let Stored::Json(Span(start, end)) = payload else {
            return Ok((Stored::Null, None));
        };
        let schema = match schema {
            Stored::Json(Span(start, end)) => &self.tape.text[start..end],
            _ => "null",
        };
        let at = match self.wrappers.iter().position(|wrapper| wrapper.schema == schema) {
            Some(at) => at,
            None => {
                let described: serde_json::Value = serde_json::from_str(schema).map_err(invalid)?;
                if self.wrappers.len() == MAX_WRAPPERS {
                    self.wrappers.remove(0);
                }
                let is_last = bytes[end..].trim_ascii() == b"}";
                self.wrappers.push(Wrapper {
                    schema: schema.into(),
                    start: is_last.then(|| bytes[..start].to_vec()),
                    meaning: (!described.is_null()).then(|| Meaning::described(&described).0),
                });
                self.wrappers.len() - 1
            }
        };
        Ok((self.value(&bytes[start..end])?, Some(at)))
    }

    /// Fills the tape from one JSON value with no space around it. No bytes at all are null.
    fn value(&mut self, bytes: &[u8]) -> Result<Stored> {
        let text = str::from_utf8(bytes).map_err(|_| not_utf8())?;
        let mut scanner = Scanner::new(&mut self.tape, text, self.has_events);
        let root = scanner.whole();
        if scanner.may_be_deep || root.is_none() {
            check_depth(bytes)?;
        }
        root.ok_or_else(|| fault(text))
    }
}

/// Says what is wrong with a `text` that the scanner has refused.
fn fault(text: &str) -> Error {
    if text.contains('\0') {
        return not_utf8();
    }
    let error = match text.starts_with('{') {
        true => serde_json::from_str::<Members>(text).err(),
        false => serde_json::from_str::<IgnoredAny>(text).err(),
    };
    error.map(invalid).unwrap_or_else(|| {
        Code::BadData.error("the event's before, after, source or transaction is not an object")
    })
}
