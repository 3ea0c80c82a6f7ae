//! Finds the record in a message: past the id of its schema, in UTF-8, and as JSON if it is CSV or
//! Protobuf.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Cursor;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field as ArrowField};
use viewmill_change::{Code, Result, text};

use crate::avro::Schema;
use crate::csv_split::Splitter;
use crate::parser::Body;
use crate::text::decoded;
use crate::{Field, Format, MAX_RECORD_BYTES, Protobuf, Reading, Registry, not_utf8};

const MAX_RESOLVED_SCHEMAS: usize = 4096;

/// The id and the rest of a message in Confluent's framing. No schema has the id 0.
pub(crate) fn framed(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (&[0, a, b, c, d], rest) = bytes.split_first_chunk::<5>()? else { return None };
    let id = u32::from_be_bytes([a, b, c, d]);
    (id != 0).then_some((id, rest))
}

pub(crate) struct Framing {
    format: Format,
    encoding: Option<&'static encoding_rs::Encoding>,
    pub registry: Option<Registry>,
    pub protobuf: Option<Protobuf>,
    csv: Splitter<Cursor<Vec<u8>>>,
    /// The fields that a record holds, which leaves out the metadata columns.
    fields: Vec<Field>,
    /// The struct that the table asks of an Avro or Protobuf record.
    wanted: DataType,
    /// For each topic and id, the writer's schema with the reader's defaults and aliases.
    resolved: HashMap<String, HashMap<u32, Arc<Schema>>>,
}

impl Framing {
    pub fn new(reading: &Reading, fields: Vec<Field>, registry: Option<Registry>) -> Self {
        let typed = |field: &Field| {
            let column = reading.columns.iter().find(|column| column.name == field.name)?;
            Some(ArrowField::new(&column.name, column.data_type.clone(), true))
        };
        let mut wanted = DataType::Struct(fields.iter().filter_map(typed).collect());
        if reading.debezium {
            wanted = DataType::Struct(vec![ArrowField::new("after", wanted, true)].into());
        }
        let delimiter = reading.text.delimiter.unwrap_or(b',');
        Self {
            format: reading.format,
            encoding: reading.text.encoding,
            registry,
            protobuf: None,
            csv: Splitter::new(Cursor::default(), delimiter, &reading.text, 0),
            fields,
            wanted,
            resolved: HashMap::new(),
        }
    }

    /// The record in a message's value. `topic` is None where the record is no row of the table.
    pub fn value<'a>(
        &mut self,
        bytes: &'a [u8],
        topic: Option<&str>,
        spare: &'a mut String,
    ) -> Result<Body<'a>> {
        if bytes.len() > MAX_RECORD_BYTES {
            let message = format!("the message has over {} MiB", MAX_RECORD_BYTES >> 20);
            return Err(Code::Limit.error(message));
        }
        if let Some(protobuf) = &mut self.protobuf {
            protobuf.read(bytes, self.registry.as_mut(), topic, &self.wanted, spare)?;
            return Ok(Body::Json { bytes: spare.as_bytes(), is_plain: true });
        }
        if self.encoding.is_none()
            && let Some((id, rest)) = framed(bytes)
        {
            return self.registered(id, rest, topic);
        }
        if self.format == Format::Avro && !bytes.is_empty() {
            let message = "the message does not start with a zero and a schema's id";
            return Err(Code::BadData.error(message));
        }
        self.text(bytes, spare)
    }

    /// The record in a message's key, if that starts with a schema's id.
    pub fn key<'a>(&mut self, bytes: &'a [u8], spare: &'a mut String) -> Result<Option<Body<'a>>> {
        let Some((id, rest)) = framed(bytes) else { return Ok(None) };
        match (self.format, &mut self.registry) {
            (Format::Protobuf, Some(registry)) => {
                Protobuf::read_key(bytes, registry, spare)?;
                Ok(Some(Body::Json { bytes: spare.as_bytes(), is_plain: true }))
            }
            _ => self.registered(id, rest, None).map(Some),
        }
    }

    fn registered<'a>(
        &mut self,
        id: u32,
        bytes: &'a [u8],
        topic: Option<&str>,
    ) -> Result<Body<'a>> {
        match (self.format, &mut self.registry) {
            (Format::Avro, Some(registry)) => {
                let Some(topic) = topic else { return Ok(Body::Avro(registry.avro(id)?, bytes)) };
                if let Some(schema) = self.resolved.get(topic).and_then(|known| known.get(&id)) {
                    return Ok(Body::Avro(schema.clone(), bytes));
                }
                let mut schema = registry.avro(id)?;
                if schema.lacks(&self.wanted)
                    && let Some(reader) = registry.latest_avro(&format!("{topic}-value"))?
                {
                    schema = Arc::new(schema.resolved(&reader, &self.wanted)?);
                }
                let known = self.resolved.entry(topic.into()).or_default();
                // A newer schema may be the reader's now, with defaults for the older ones.
                if known.len() == MAX_RESOLVED_SCHEMAS || known.keys().all(|other| *other < id) {
                    known.clear();
                }
                known.insert(id, schema.clone());
                Ok(Body::Avro(schema, bytes))
            }
            (Format::Json, Some(registry)) => {
                registry.check_json(id)?;
                Ok(Body::Json { bytes, is_plain: false })
            }
            (Format::Json, None) if bytes.starts_with(b"{") && bytes.ends_with(b"}") => {
                Ok(Body::Json { bytes, is_plain: false })
            }
            _ => Err(Code::WrongState.error("the message starts with a schema's id").with_hint(
                "create the table with schema_registry, and with format = 'avro' or 'protobuf' \
                 if the topic holds those",
            )),
        }
    }

    /// The text of a key or a value.
    pub fn decoded<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
        decoded(bytes, self.encoding.unwrap_or(encoding_rs::UTF_8))
    }

    fn text<'a>(&mut self, bytes: &'a [u8], spare: &'a mut String) -> Result<Body<'a>> {
        let text = match self.encoding {
            // The parser checks that this is UTF-8, so it need not be gone through twice.
            None if self.format != Format::Csv && bytes.first().is_none_or(u8::is_ascii) => {
                return Ok(Body::Json { bytes, is_plain: false });
            }
            _ => self.decoded(bytes)?,
        };
        if self.format != Format::Csv {
            *spare = text.into();
            return Ok(Body::Json { bytes: spare.as_bytes(), is_plain: false });
        }
        self.csv.input = Cursor::new(text.into_owned().into_bytes());
        self.csv_record(spare)?;
        Ok(Body::Json { bytes: spare.as_bytes(), is_plain: true })
    }

    /// The one CSV record of a message, as JSON.
    fn csv_record(&mut self, json: &mut String) -> Result<()> {
        let mut found = if self.csv.advance()? { self.csv.width() } else { 0 };
        if found > self.fields.len() && self.csv.is_blank_from(self.fields.len()) {
            found = self.fields.len();
        }
        let wanted = self.fields.iter().filter(|field| field.required).count();
        self.csv.check_quotes()?;
        if !(wanted..=self.fields.len()).contains(&found) {
            return Err(Code::BadText
                .error(format!("the record has {found} fields, not {wanted}"))
                .with_hint("if they are not separated by commas, set delimiter"));
        }
        json.clear();
        json.push('{');
        for (at, field) in self.fields.iter().enumerate().take(found) {
            let (bytes, quoted) = self.csv.field(at);
            json.push_str(if at > 0 { "," } else { "" });
            text::json_string(&field.name, json);
            json.push(':');
            match str::from_utf8(bytes).map_err(|_| not_utf8())? {
                "" if !(quoted && field.is_text()) => json.push_str("null"),
                cell => text::json_string(cell, json),
            }
        }
        json.push('}');
        if self.csv.advance()? {
            return Err(Code::BadText.error("the message holds more than one record"));
        }
        Ok(())
    }
}
