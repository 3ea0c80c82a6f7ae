//! Reads a message's key: a record, or for a primary key of one column just its value, as JSON,
//! as text, or as Java's serializers write it.

use arrow::datatypes::DataType;
use viewmill_change::{Code, Result, types};

use crate::framing::{Framing, framed};
use crate::members::{cell, invalid};
use crate::options::KeyFormat;
use crate::parser::Parser;
use crate::tape::{Item, Payload};
use crate::{Habits, Reading};

pub(crate) struct Keys {
    format: Option<KeyFormat>,
    /// The type of the primary key, if that is one column.
    only_type: Option<DataType>,
    parser: Parser,
    spare: String,
    /// The last key that had no schema, in UTF-8 if it was text.
    text: Vec<u8>,
}

/// The key of one message, which is only read if it is needed.
pub(crate) struct KeyReader<'a> {
    pub bytes: Option<&'a [u8]>,
    pub keys: &'a mut Keys,
    pub framing: &'a mut Framing,
}

impl<'a> KeyReader<'a> {
    /// None if there is no key, or keys are ignored. `known` is the key that the row itself holds,
    /// if it is an integer.
    pub fn read(self, known: Option<i64>, habits: &mut Habits) -> Result<Option<Payload<'a>>> {
        let Self { bytes, keys, framing } = self;
        let Some(bytes) = bytes else { return Ok(None) };
        let payload = match keys.format {
            Some(KeyFormat::Ignored) => return Ok(None),
            Some(KeyFormat::Raw) => raw(bytes, keys.only_type.as_ref()).map(Payload::plain),
            None => keys.recognised(bytes, known, habits, framing),
        };
        payload.map(Some).map_err(|error| error.at("the message's key"))
    }
}

impl Keys {
    pub fn new(reading: &Reading) -> Self {
        let only_type = match reading.key[..] {
            [only] => Some(reading.columns[only].data_type.clone()),
            _ => None,
        };
        Self {
            format: reading.text.key_format,
            only_type,
            parser: Parser::default(),
            spare: String::new(),
            text: Vec::new(),
        }
    }

    fn recognised<'a>(
        &'a mut self,
        bytes: &'a [u8],
        known: Option<i64>,
        habits: &mut Habits,
        framing: &mut Framing,
    ) -> Result<Payload<'a>> {
        let is_integer = self.only_type.as_ref().is_some_and(DataType::is_integer);
        let number = big_endian(bytes).filter(|_| is_integer);
        let as_number = |number| Ok(Payload::plain(Item::Integer(number)));
        if known.is_some() {
            habits.has_binary_keys = known == number;
        }
        if let Some(number) = number {
            let may_be_text = bytes.iter().all(|byte| matches!(byte, b' '..=b'~'));
            let may_be_framed = framing.registry.is_some() && framed(bytes).is_some();
            if habits.has_binary_keys || !(may_be_text || may_be_framed) {
                return as_number(number);
            }
        }
        let outcome = match framing.key(bytes, &mut self.spare) {
            Ok(Some(body)) => self.parser.parse(&body),
            Ok(None) if self.only_type == Some(DataType::Binary) => {
                return unframed(&mut self.parser, bytes, self.only_type.as_ref());
            }
            Ok(None) => {
                self.text =
                    framing.decoded(bytes).map_or(bytes.into(), |text| text.into_owned().into());
                return unframed(&mut self.parser, &self.text, None);
            }
            Err(error) => Err(error),
        };
        match (outcome, number) {
            // A Long starts with a zero too, and what seemed to be an id was a part of it.
            (Err(error), Some(number)) if !error.is(Code::Unreachable) => as_number(number),
            (outcome, _) => outcome,
        }
    }

    /// Replaces `text` with the key, for a metadata column. A record with a schema becomes JSON.
    pub fn write_text(
        &mut self,
        bytes: &[u8],
        framing: &mut Framing,
        text: &mut String,
    ) -> Result<()> {
        if self.format != Some(KeyFormat::Raw)
            && let Some(body) = framing.key(bytes, &mut self.spare)?
        {
            body.write_json(text)?;
            if text.starts_with('"') {
                let string = cell(text).map_err(invalid)?.unwrap_or_default().into_owned();
                *text = string;
            }
            return Ok(());
        }
        text.clear();
        text.push_str(&framing.decoded(bytes).map_err(|_| {
            Code::BadText
                .error("the message's key is not UTF-8")
                .with_hint("declare its metadata column as BYTEA")
        })?);
        Ok(())
    }
}

fn unframed<'a>(
    parser: &'a mut Parser,
    bytes: &'a [u8],
    only_type: Option<&DataType>,
) -> Result<Payload<'a>> {
    // Most keys that are plain words are told from JSON here, without the cost of an error.
    let may_be_json = match bytes.trim_ascii() {
        [b'{' | b'[' | b'"', ..] | b"null" => true,
        [b'-' | b'0'..=b'9', rest @ ..] => {
            rest.iter().all(|byte| byte.is_ascii_digit() || *byte == b'.')
        }
        _ => false,
    };
    if may_be_json && let Ok(payload) = parser.json(bytes, false) {
        return Ok(payload);
    }
    match str::from_utf8(bytes) {
        Ok(text) => Ok(Payload::plain(Item::Text(text))),
        Err(_) if only_type == Some(&DataType::Binary) => Ok(Payload::plain(Item::Bytes(bytes))),
        Err(_) => Err(Code::BadText.error("it is neither JSON nor text").with_hint(
            "set key_format to 'raw' for Java's serializers, or to 'none' to ignore the keys, \
             then ALTER TABLE ... RESUME",
        )),
    }
}

/// The number that Java's `ShortSerializer`, `IntegerSerializer` or `LongSerializer` wrote.
fn big_endian(bytes: &[u8]) -> Option<i64> {
    match bytes.len() {
        2 => Some(i16::from_be_bytes(bytes.try_into().ok()?).into()),
        4 => Some(i32::from_be_bytes(bytes.try_into().ok()?).into()),
        _ => Some(i64::from_be_bytes(bytes.try_into().ok()?)),
    }
}

fn raw<'a>(bytes: &'a [u8], only_type: Option<&DataType>) -> Result<Item<'a>> {
    let Some(data_type) = only_type else {
        return Err(Code::WrongState.error("key_format = 'raw' needs a primary key of one column"));
    };
    let item = match (data_type, bytes) {
        _ if data_type.is_integer() => big_endian(bytes).map(Item::Integer),
        (DataType::Float32, _) => bytes.try_into().ok().map(f32::from_be_bytes).map(Item::Float),
        (DataType::Float64, _) => bytes.try_into().ok().map(f64::from_be_bytes).map(Item::Double),
        (DataType::Boolean, [0]) => Some(Item::Json("false")),
        (DataType::Boolean, [1]) => Some(Item::Json("true")),
        (DataType::Binary, _) => Some(Item::Bytes(bytes)),
        _ => str::from_utf8(bytes).ok().map(Item::Text),
    };
    item.ok_or_else(|| {
        let name = types::name(data_type);
        Code::BadData.error(format!("its {} bytes are no raw {name}", bytes.len()))
    })
}
