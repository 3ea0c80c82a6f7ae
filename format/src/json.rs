//! JSON lines as columns of text. A string gives its content, and any other value its own JSON.

use std::borrow::Cow;
use std::fmt;
use std::io::{BufRead, Read};

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use viewmill_change::{Code, Column, Result};

use crate::objects::{Json, Objects};
use crate::{Codec, MAX_RECORD_BYTES, Records, not_utf8, too_long};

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
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        if is_too_deep(bytes) {
            return Err(Code::Limit.error(format!("the record is nested over {MAX_DEPTH} deep")));
        }
        serde_json::from_str(str::from_utf8(bytes).map_err(|_| not_utf8())?).map_err(invalid)
    }

    /// The JSON of `name`, unless it is null.
    pub fn given(&self, name: &str) -> Option<&'a str> {
        self.get(name, &mut 0).map(RawValue::get).filter(|json| *json != "null")
    }

    /// The schema and the payload, if this is Kafka Connect's wrapper.
    pub fn wrapped(&self) -> Option<(&'a RawValue, &'a RawValue)> {
        match &self.0[..] {
            [(a, schema), (b, payload)] | [(b, payload), (a, schema)]
                if a == "schema" && b == "payload" =>
            {
                Some((schema, payload))
            }
            _ => None,
        }
    }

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

const MAX_DEPTH: usize = 128;

fn is_too_deep(bytes: &[u8]) -> bool {
    let mut nesting = Nesting::default();
    bytes.len() > 2 * MAX_DEPTH
        && bytes.iter().filter(|&&byte| byte | 0x20 == b'{').count() > MAX_DEPTH
        && bytes.iter().any(|&byte| {
            nesting.ends_element(byte);
            nesting.depth > MAX_DEPTH
        })
}

#[derive(Default)]
struct Nesting {
    depth: usize,
    quoted: bool,
    escaped: bool,
}

impl Nesting {
    /// Takes the next byte, and says whether it ends an element of the array that the text is in.
    fn ends_element(&mut self, byte: u8) -> bool {
        match byte {
            _ if std::mem::take(&mut self.escaped) => {}
            b'\\' => self.escaped = self.quoted,
            b'"' => self.quoted = !self.quoted,
            _ if self.quoted => {}
            b',' | b']' if self.depth == 0 => return true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        false
    }
}

/// A value as a cell of text, or None for null.
pub(crate) fn cell(value: &RawValue) -> serde_json::Result<Option<Cow<'_, str>>> {
    match value.get() {
        "null" => Ok(None),
        text if text.starts_with('"') && !text.contains('\\') => {
            Ok(Some(text[1..text.len() - 1].into()))
        }
        text if text.starts_with('"') => serde_json::from_str(text).map(|Key(text)| Some(text)),
        text => Ok(Some(text.into())),
    }
}

/// The lines of a file that are not blank, or the elements of the one array that it holds.
pub(crate) struct Lines {
    input: Box<dyn BufRead + Send>,
    bytes: Vec<u8>,
    /// The line on which the record starts.
    pub number: u64,
    ended_lines: u64,
    /// Whether the array is still open, if there is one.
    array: Option<bool>,
    /// The last line lacks its end.
    is_unfinished: bool,
}

impl Lines {
    pub fn new(input: Box<dyn BufRead + Send>, lines_before: u64, at_start: bool) -> Result<Self> {
        let mut lines = Self {
            input,
            bytes: Vec::new(),
            number: 0,
            ended_lines: lines_before,
            array: None,
            is_unfinished: false,
        };
        if at_start && lines.skip_space()? == Some(b'[') {
            lines.input.consume(1);
            lines.array = Some(true);
        }
        Ok(lines)
    }

    /// Moves to the next byte that is not white space.
    fn skip_space(&mut self) -> Result<Option<u8>> {
        loop {
            match self.input.fill_buf()?.first().copied() {
                Some(byte) if byte.is_ascii_whitespace() => {
                    self.ended_lines += u64::from(byte == b'\n')
                }
                other => return Ok(other),
            }
            self.input.consume(1);
        }
    }

    pub fn advance(&mut self) -> Result<bool> {
        self.bytes.clear();
        let first = self.skip_space()?;
        self.number = self.ended_lines + 1;
        match (self.array, first) {
            (None | Some(false), None) => return Ok(false),
            (Some(false), Some(_)) => {
                return Err(Code::BadText
                    .error(format!("line {} follows the end of the array", self.number))
                    .with_hint("write one object a line, or one array of objects"));
            }
            (Some(true), _) => return self.element(),
            (None, Some(_)) => {}
        }
        if self
            .input
            .by_ref()
            .take(MAX_RECORD_BYTES as u64 + 1)
            .read_until(b'\n', &mut self.bytes)?
            > MAX_RECORD_BYTES
        {
            return Err(too_long(self.number));
        }
        self.is_unfinished = !self.bytes.ends_with(b"\n");
        self.ended_lines += u64::from(!self.is_unfinished);
        Ok(true)
    }

    /// Takes the text up to the array's next comma or its end.
    fn element(&mut self) -> Result<bool> {
        let mut nesting = Nesting::default();
        loop {
            let buffered = self.input.fill_buf()?;
            if buffered.is_empty() {
                return Err(Code::BadText
                    .error(format!("the array is cut short after line {}", self.number)));
            }
            let end = buffered.iter().position(|&byte| {
                self.ended_lines += u64::from(byte == b'\n');
                nesting.ends_element(byte)
            });
            let taken = end.unwrap_or(buffered.len());
            self.bytes.extend_from_slice(&buffered[..taken]);
            self.array = Some(end.is_none_or(|end| buffered[end] == b','));
            self.input.consume(taken + usize::from(end.is_some()));
            if self.bytes.len() > MAX_RECORD_BYTES {
                return Err(too_long(self.number));
            } else if end.is_some() {
                return if self.bytes.is_empty() && self.array == Some(false) {
                    self.advance()
                } else {
                    Ok(true)
                };
            }
        }
    }

    pub fn members(&self) -> Result<Members<'_>> {
        Members::parse(&self.bytes)
    }
}

pub(crate) fn invalid(error: serde_json::Error) -> viewmill_change::Error {
    let text = error.to_string();
    let cause = text.rsplit_once(" at line ").map_or(text.as_str(), |(cause, _)| cause);
    let hint = match cause {
        "expected value" | "invalid number" => {
            "text needs double quotes, and so do NaN and Infinity"
        }
        _ => "write one whole object a line, or one array of objects",
    };
    Code::BadText.error(format!("invalid JSON: {cause}")).with_hint(hint)
}

pub(crate) struct JsonFile {
    pub lines: Lines,
    pub objects: Objects,
    pub may_grow: bool,
    pub keeps_bytes: bool,
}

impl Codec for JsonFile {
    fn lines(&self) -> Option<u64> {
        (!(self.may_grow && self.lines.is_unfinished)).then_some(self.lines.ended_lines)
    }

    fn read(&mut self, limit: usize) -> Result<Records> {
        while self.objects.has_room(limit)
            && self.lines.advance()?
            && !(self.may_grow && self.lines.is_unfinished)
        {
            self.objects.add(
                self.lines.number,
                Ok(Some(Json { bytes: &self.lines.bytes, is_plain: false })),
                None,
            );
            if self.keeps_bytes {
                self.objects.keep(self.lines.bytes.trim_ascii_end());
            }
        }
        Ok(self.objects.finish())
    }
}
