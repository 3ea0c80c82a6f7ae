//! Kafka's messages to changes. A message holds one record.

use std::sync::Arc;

use arrow::datatypes::DataType;
use parking_lot::Mutex;
use viewmill_change::{Code, Result};

use crate::debezium::{self, Event, TransactionEnd};
use crate::framing::Framing;
use crate::keys::{KeyReader, Keys};
use crate::metadata::Received;
use crate::objects::Objects;
use crate::parser::Parser;
use crate::tape::Payload;
use crate::unchanged::MovedRows;
use crate::{Decoded, Habits, Message, Metadata, Protobuf, Reading, Registry};

pub struct MessageDecoder {
    reading: Reading,
    framing: Framing,
    parser: Parser,
    keys: Keys,
    /// Holds a record that had to be made into JSON.
    spare: String,
    moved: Arc<Mutex<MovedRows>>,
    pub habits: Habits,
}

impl MessageDecoder {
    /// Avro needs the `registry`.
    pub fn new(reading: Reading, registry: Option<Registry>) -> Self {
        let mut fields = reading.fields(&vec![true; reading.columns.len()]);
        fields.retain(|field| reading.metadata_of(&field.name).is_none());
        Self {
            parser: Parser::new(&fields, &reading),
            framing: Framing::new(&reading, fields, registry),
            keys: Keys::new(&reading),
            spare: String::new(),
            moved: Arc::default(),
            habits: Habits::default(),
            reading,
        }
    }

    pub fn with_protobuf(mut self, protobuf: Option<Protobuf>) -> Self {
        self.framing.protobuf = protobuf;
        self
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    /// Decodes some of `messages`, from the first on. They are `is_ordered` if they come from the
    /// only partition. `place` words the place of one, given its number among them. An error means
    /// that the registry could not be asked.
    pub fn decode(
        &mut self,
        messages: &[Message],
        used: &[bool],
        is_ordered: bool,
        place: impl Fn(usize) -> String,
    ) -> Result<Decoded> {
        let Self { reading, framing, parser, keys, spare, moved, habits } = self;
        let mut objects = Objects::new(&reading.fields(used), reading);
        objects.habits = *habits;
        let text_for = |wanted: Metadata| {
            let takes_text = |(at, kind): &(usize, Metadata)| {
                *kind == wanted && used[*at] && reading.columns[*at].data_type != DataType::Binary
            };
            reading.metadata.iter().any(takes_text).then(String::new)
        };
        let mut key_text = text_for(Metadata::Key);
        let mut value_text = text_for(Metadata::Value);
        for message in messages {
            if !objects.has_room(usize::MAX) {
                break;
            }
            let mut value = match message.value {
                Some(bytes) => match framing.value(bytes, Some(message.topic), spare) {
                    Ok(body) => match value_text.as_mut().map(|text| body.write_json(text)) {
                        Some(Err(error)) => Err(error),
                        _ => parser.parse(&body).map(Some),
                    },
                    Err(error) => Err(error),
                },
                None => Ok(None),
            };
            if let Some((bytes, text)) = message.key.zip(key_text.as_mut())
                && value.is_ok()
                && let Err(error) = keys.write_text(bytes, framing, text)
            {
                value = Err(error);
            }
            let received = Received {
                message,
                is_ordered,
                key_text: message.key.and(key_text.as_deref()),
                value_text: message.value.and(value_text.as_deref()),
            };
            let key = KeyReader { bytes: message.key, keys: &mut *keys, framing: &mut *framing };
            objects.add_message(value.map(|value| (value, received)), key)?;
        }
        *habits = objects.habits;
        let written = |record: usize| {
            let message = &messages[record];
            Some(message.value.or(message.key).unwrap_or_default().to_vec())
        };
        let partition = |number: u64| messages[number as usize].partition as usize;
        let mut decoded = reading.decode(
            objects.finish()?,
            used,
            |number| place(number as usize),
            partition,
            written,
        )?;
        decoded.unfilled.moved = moved.clone();
        Ok(decoded)
    }

    /// The id of the source database's transaction that a Debezium event is part of, and its table
    /// as the END event spells `data_collection`. None for a snapshot's row, a tombstone or a bad
    /// record. An error means that the registry could not be asked.
    pub fn transaction_of(&mut self, message: &Message) -> Result<Option<(String, String)>> {
        let members = match self.payload(message) {
            Ok(payload) => payload.and_then(|payload| payload.item.object()),
            Err(error) if error.is(Code::Unreachable) => return Err(error),
            Err(_) => None,
        };
        Ok(members.and_then(|members| Event::new(members).ok()?.transaction()))
    }

    /// Reads a message of Debezium's transaction topic: for an END, its id and each
    /// `data_collection`'s `event_count`. The id equals that of the transaction's events.
    pub fn transaction_end(&mut self, message: &Message) -> Result<Option<TransactionEnd>> {
        match self.payload(message)? {
            Some(payload) => debezium::transaction_end(payload.item),
            None => Ok(None),
        }
    }

    fn payload(&mut self, message: &Message) -> Result<Option<Payload<'_>>> {
        let Some(bytes) = message.value else { return Ok(None) };
        let body = self.framing.value(bytes, None, &mut self.spare)?;
        self.parser.parse(&body).map(Some)
    }
}
