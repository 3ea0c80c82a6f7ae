//! Kafka's messages to changes, and rows to messages. A message holds one record.

use std::io::Cursor;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use viewmill_change::text::{self, Printer};
use viewmill_change::{Code, Error, Result};

use crate::csv_split::Splitter;
use crate::objects::{Json, Objects};
use crate::{Decoded, Field, Format, MAX_RECORD_BYTES, Reading, Registry, avro, not_utf8};

#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

pub struct MessageDecoder {
    reading: Reading,
    registry: Option<Registry>,
    csv: Splitter<Cursor<Vec<u8>>>,
}

impl MessageDecoder {
    /// Avro needs the `registry`.
    pub fn new(reading: Reading, registry: Option<Registry>) -> Self {
        Self {
            csv: Splitter::new(
                Cursor::default(),
                reading.text.delimiter.unwrap_or(b','),
                reading.text.quote(),
                0,
            ),
            reading,
            registry,
        }
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// Decodes some of `messages`, from the first on. `place` words the place of one, given its
    /// number among them. An error means that the registry could not be asked.
    pub fn decode(
        &mut self,
        messages: &[Message],
        used: &[bool],
        is_ordered: bool,
        place: impl Fn(usize) -> String,
    ) -> Result<Decoded> {
        let fields = self.reading.fields(used);
        let (mut objects, mut value_text, mut key_text) =
            (Objects::new(&fields, &self.reading), String::new(), String::new());
        objects.no_truncation = (!is_ordered).then(|| {
            Code::Unsupported
                .error("a truncation has no order against the topic's other partitions")
                .with_hint("use one partition, or have Debezium skip truncations")
        });
        for (number, message) in messages.iter().enumerate() {
            if !objects.has_room(usize::MAX) {
                break;
            }
            let value =
                message.value.map(|bytes| self.value(bytes, &fields, &mut value_text)).transpose();
            let key = message.key.filter(|_| !self.reading.key.is_empty()).map(|bytes| {
                match &mut self.registry {
                    Some(registry) if bytes.starts_with(&[0]) => {
                        framed(registry, bytes, &mut key_text)
                    }
                    _ => Ok(Json { bytes, is_plain: false }),
                }
            });
            let causes = [value.as_ref().err(), key.as_ref().and_then(|key| key.as_ref().err())];
            causes
                .into_iter()
                .flatten()
                .find(|cause| cause.is(Code::Unreachable))
                .cloned()
                .map_or(Ok(()), Err)?;
            objects.add(number as u64, value, key);
            objects.keep(message.value.or(message.key).unwrap_or_default());
        }
        self.reading.decode(objects.finish(), used, |number| place(number as usize))
    }

    fn value<'a>(
        &mut self,
        bytes: &'a [u8],
        fields: &[Field],
        json: &'a mut String,
    ) -> Result<Json<'a>> {
        if bytes.len() > MAX_RECORD_BYTES {
            return Err(
                Code::Limit.error(format!("the message has over {} MiB", MAX_RECORD_BYTES >> 20))
            );
        } else if let Some(registry) = self.registry.as_mut().filter(|_| !bytes.is_empty()) {
            return framed(registry, bytes, json);
        } else if bytes.starts_with(&[0]) && self.reading.text.encoding.is_none() {
            return Err(Code::BadText
                .error("the message starts with a schema's id")
                .with_hint("set format = 'avro' and schema_registry"));
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let encoding =
            self.reading.text.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
        let text = encoding.map(|encoding| String::from(encoding.decode(bytes).0));
        if self.reading.format != Format::Csv {
            let Some(text) = text else { return Ok(Json { bytes, is_plain: false }) };
            *json = text;
            return Ok(Json { bytes: json.as_bytes(), is_plain: false });
        }
        self.csv.restart(Cursor::new(text.map_or_else(|| bytes.to_vec(), String::into_bytes)));
        self.record(fields, json)?;
        Ok(Json { bytes: json.as_bytes(), is_plain: true })
    }

    /// The one CSV record of a message, as JSON.
    fn record(&mut self, fields: &[Field], json: &mut String) -> Result<()> {
        let (found, wanted) = (
            if self.csv.advance()? { self.csv.width() } else { 0 },
            fields.iter().filter(|field| field.required).count(),
        );
        self.csv.check_quotes()?;
        if !(wanted..=fields.len()).contains(&found) {
            return Err(Code::BadText
                .error(format!("the record has {found} fields, not {wanted}"))
                .with_hint("if they are not separated by commas, set delimiter"));
        }
        json.clear();
        for (at, field) in fields.iter().enumerate().take(found) {
            let (bytes, quoted) = self.csv.field(at);
            json.push(if at == 0 { '{' } else { ',' });
            text::json_string(&field.name, json);
            json.push(':');
            match str::from_utf8(bytes).map_err(|_| not_utf8())? {
                "" if !(quoted && field.is_text) => json.push_str("null"),
                cell => text::json_string(cell, json),
            }
        }
        json.push('}');
        if self.csv.advance()? {
            Err(Code::BadText.error("the message holds more than one record"))
        } else {
            Ok(())
        }
    }
}

/// Avro after a zero and its schema's id.
fn framed<'a>(registry: &mut Registry, bytes: &[u8], json: &'a mut String) -> Result<Json<'a>> {
    let Some((&[0, a, b, c, d], mut rest)) = bytes.split_first_chunk() else {
        return Err(Code::BadData.error("the message does not start with a zero and a schema's id"));
    };
    registry.schema(u32::from_be_bytes([a, b, c, d]))?.read(&mut rest, json)?;
    match rest.len() {
        0 => Ok(Json { bytes: json.as_bytes(), is_plain: true }),
        left => Err(Code::BadData.error(format!("invalid Avro: {left} bytes follow the record"))),
    }
}

/// Writes the keys or the values of a topic's messages.
pub struct MessageEncoder {
    /// For Avro, the subject, the schema, and its id once it is registered.
    avro: Option<(String, String, Option<u32>)>,
}

impl MessageEncoder {
    /// `part` is `key` or `value`.
    pub fn new(format: Format, topic: &str, part: &str, schema: &SchemaRef) -> Result<Self> {
        let avro = (format == Format::Avro).then(|| {
            Ok::<_, Error>((
                format!("{topic}-{part}"),
                avro::schema_text(part, schema.fields())?,
                None,
            ))
        });
        Ok(Self { avro: avro.transpose()? })
    }

    /// Avro needs the `registry`.
    pub fn encode(
        &mut self,
        rows: &RecordBatch,
        registry: Option<&Registry>,
    ) -> Result<Vec<Vec<u8>>> {
        let Some(((subject, schema, id), registry)) = self.avro.as_mut().zip(registry) else {
            let printers = rows.columns().iter().map(Printer::new).collect::<Result<Vec<_>>>()?;
            let object = |row| {
                let mut json = String::new();
                text::json_object(rows.schema_ref().fields(), &printers, row, &mut json)
                    .map(|()| json.into_bytes())
            };
            return (0..rows.num_rows()).map(object).collect();
        };
        let id = *id.insert(id.map_or_else(|| registry.register(subject, schema), Ok)?);
        let record = |row| {
            let mut bytes = [&[0], &id.to_be_bytes()[..]].concat();
            avro::write_row(rows.columns(), row, &mut bytes).map(|()| bytes)
        };
        (0..rows.num_rows()).map(record).collect()
    }
}
