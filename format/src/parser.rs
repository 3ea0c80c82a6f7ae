//! Reads a record of JSON or Avro onto a tape, in one pass, and takes Kafka Connect's wrapper off.
//!
//! The wrapper repeats its schema in every message, and that is most of the bytes. A message that
//! starts as an earlier one did is only compared that far, and its payload alone is parsed.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use viewmill_change::Result;

use crate::meaning::Meaning;
use crate::members::{Key, MAX_DEPTH, check_depth, invalid};
use crate::tape::{Member, Payload, Span, Stored, Tape, is_part_of_event};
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
        self.tape.clear();
        self.tape.text.push_str(text);
        let mut filler =
            Filler { tape: &mut self.tape, text, has_events: self.has_events, may_be_deep: false };
        let root = match bytes.first() {
            None => Ok(Stored::Null),
            Some(b'{') => {
                let mut input = serde_json::Deserializer::from_str(text);
                let root = input.deserialize_map(Outer(&mut filler));
                root.and_then(|root| input.end().map(|()| root))
            }
            Some(_) => serde_json::from_str(text).map(|value| filler.raw(value)),
        };
        if filler.may_be_deep || root.is_err() {
            check_depth(bytes)?;
        }
        root.map_err(invalid)
    }
}

/// Fills a tape whose text starts with a copy of the JSON that is being parsed.
struct Filler<'a> {
    tape: &'a mut Tape,
    text: &'a str,
    has_events: bool,
    /// Some array or object is long enough to be nested too deeply.
    may_be_deep: bool,
}

impl Filler<'_> {
    /// Where `part`, which is a slice of the JSON, is in the copy.
    fn span(&self, part: &str) -> Span {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        Span(start, start + part.len())
    }

    fn name(&mut self, Key(name): Key) -> Span {
        match name {
            Cow::Borrowed(name) => self.span(name),
            Cow::Owned(name) => self.tape.add_text(&name),
        }
    }

    fn raw(&mut self, value: &RawValue) -> Stored {
        let json = value.get();
        self.may_be_deep |= json.len() > MAX_DEPTH && !json.starts_with('"');
        if json == "null" { Stored::Null } else { Stored::Json(self.span(json)) }
    }
}

/// Visits the record's own object.
struct Outer<'f, 'a>(&'f mut Filler<'a>);

impl<'de> Visitor<'de> for Outer<'_, '_> {
    type Value = Stored;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Stored, A::Error> {
        let filler = self.0;
        while let Some(key) = map.next_key::<Key>()? {
            let value = match filler.has_events && is_part_of_event(&key.0) {
                true => map.next_value_seed(Inner(&mut *filler))?,
                false => filler.raw(map.next_value()?),
            };
            let name = filler.name(key);
            filler.tape.outer.push(Member { name, value });
        }
        Ok(Stored::Outer)
    }
}

/// Visits a part of an event. MongoDB's rows are strings.
struct Inner<'f, 'a>(&'f mut Filler<'a>);

impl<'de> DeserializeSeed<'de> for Inner<'_, '_> {
    type Value = Stored;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<Stored, D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Inner<'_, '_> {
    type Value = Stored;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object as a part of a Debezium event")
    }

    fn visit_unit<E: serde::de::Error>(self) -> Result<Stored, E> {
        Ok(Stored::Null)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Stored, E> {
        Ok(Stored::Text(self.0.tape.add_text(text)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Stored, A::Error> {
        let filler = self.0;
        let start = filler.tape.inner.len();
        while let Some(key) = map.next_key::<Key>()? {
            let name = filler.name(key);
            let value = filler.raw(map.next_value()?);
            filler.tape.inner.push(Member { name, value });
        }
        Ok(Stored::Inner(Span(start, filler.tape.inner.len())))
    }
}
