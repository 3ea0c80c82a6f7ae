//! JSON lines as columns of text. A string gives its content, and any other value its own JSON.

use std::borrow::Cow;
use std::fmt;
use std::io::{BufRead, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use viewmill_change::{BATCH_ROWS, Code, Column, Result};

use crate::{
    BATCH_BYTES, Codec, Field, MAX_RECORD_BYTES, Records, TextOptions, not_utf8, too_long,
};

/// An object's members, in order, with their values unparsed.
pub(crate) struct Members<'a>(pub Vec<(Cow<'a, str>, &'a RawValue)>);

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::with_capacity(16)))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((Key(key), value)) = map.next_entry()? {
            self.0.push((key, value));
        }
        Ok(self)
    }
}

impl<'a> Members<'a> {
    /// The value of `name`, exactly or else in any letter case. `guess` is where it probably is.
    pub fn get(&self, name: &str, guess: &mut usize) -> Option<&'a RawValue> {
        if self.0.get(*guess).is_none_or(|(key, _)| key != name) {
            let any_case = |key: &str| {
                key.eq_ignore_ascii_case(name)
                    || !name.is_ascii() && Column::position(&[key], name).is_some()
            };
            let exact = self.0.iter().rposition(|(key, _)| key == name);
            *guess = exact.or_else(|| self.0.iter().rposition(|(key, _)| any_case(key)))?;
        }
        Some(self.0[*guess].1)
    }
}

/// A value as a cell of text, or None for null.
pub(crate) fn cell(value: &RawValue) -> serde_json::Result<Option<Cow<'_, str>>> {
    match value.get() {
        "null" => Ok(None),
        text if text.starts_with('"') => serde_json::from_str(text).map(|Key(text)| Some(text)),
        text => Ok(Some(text.into())),
    }
}

/// The lines of a file that are not blank.
pub(crate) struct Lines {
    input: Box<dyn BufRead + Send>,
    bytes: Vec<u8>,
    pub number: u64,
}

impl Lines {
    pub fn new(input: Box<dyn BufRead + Send>, options: &TextOptions) -> Self {
        Self { input, bytes: Vec::new(), number: options.skip_rows as u64 }
    }

    pub fn advance(&mut self) -> Result<bool> {
        loop {
            self.bytes.clear();
            self.number += 1;
            match self
                .input
                .by_ref()
                .take(MAX_RECORD_BYTES as u64 + 1)
                .read_until(b'\n', &mut self.bytes)?
            {
                0 => return Ok(false),
                length if length > MAX_RECORD_BYTES => return Err(too_long(self.number)),
                _ if self.bytes.trim_ascii().is_empty() => {}
                _ => return Ok(true),
            }
        }
    }

    pub fn members(&self) -> Result<Members<'_>> {
        serde_json::from_str(str::from_utf8(&self.bytes).map_err(|_| not_utf8())?).map_err(invalid)
    }
}

fn invalid(error: serde_json::Error) -> viewmill_change::Error {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
    Code::BadText
        .error(format!("invalid JSON: {cause}"))
        .with_hint("each line must hold one whole object")
}

pub(crate) struct Json {
    lines: Lines,
    /// For each field that is decoded, its name and where it last was in an object.
    wanted: Vec<Option<(String, usize)>>,
    null_text: Option<String>,
}

impl Json {
    pub fn open(text: Box<dyn BufRead + Send>, fields: &[Field], options: &TextOptions) -> Self {
        let wanted =
            fields.iter().map(|field| (!field.unused).then(|| (field.name.clone(), 0))).collect();
        Self { lines: Lines::new(text, options), wanted, null_text: options.null_text.clone() }
    }
}

impl Codec for Json {
    fn read(&mut self) -> Result<Records> {
        let mut columns: Vec<_> = self
            .wanted
            .iter_mut()
            .map(|wanted| wanted.as_mut().map(|w| (w, StringBuilder::new())))
            .collect();
        let (mut records, mut bytes) = (Records::default(), 0);
        while records.places.len() < BATCH_ROWS && bytes < BATCH_BYTES && self.lines.advance()? {
            let mut fault = |error| records.faults.push((records.places.len(), error));
            let members = self.lines.members().map_err(&mut fault).unwrap_or(Members(Vec::new()));
            for ((name, guess), column) in columns.iter_mut().flatten() {
                let text = members
                    .get(name, guess)
                    .map_or(Ok(None), cell)
                    .map_err(|error| fault(invalid(error)));
                let text =
                    text.unwrap_or(None).filter(|text| self.null_text.as_deref() != Some(text));
                bytes += text.as_ref().map_or(0, |text| text.len());
                column.append_option(text);
            }
            records.places.push(self.lines.number);
        }
        let finish = |(_, mut column): (_, StringBuilder)| Arc::new(column.finish()) as ArrayRef;
        records.columns = columns.into_iter().map(|column| column.map(finish)).collect();
        Ok(records)
    }
}
