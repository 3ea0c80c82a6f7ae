//! Takes a JSON object apart into its members, and leaves their values unparsed. Nested values,
//! and the samples from which columns are inferred, are read through this.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use viewmill_change::{Code, Column, Error, Result};

use crate::not_utf8;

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
        check_depth(bytes)?;
        serde_json::from_str(str::from_utf8(bytes).map_err(|_| not_utf8())?).map_err(invalid)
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

pub(crate) const MAX_DEPTH: usize = 128;

pub(crate) fn check_depth(bytes: &[u8]) -> Result<()> {
    if is_too_deep(bytes) {
        return Err(Code::Limit.error(format!("the record is nested over {MAX_DEPTH} deep")));
    }
    Ok(())
}

fn is_too_deep(bytes: &[u8]) -> bool {
    let mut nesting = Nesting::default();
    bytes.len() > 2 * MAX_DEPTH
        && bytes.iter().filter(|&&byte| byte | 0x20 == b'{').count() > MAX_DEPTH
        && bytes.iter().any(|&byte| {
            nesting.ends_element(byte);
            nesting.depth > MAX_DEPTH
        })
}

/// How far inside brackets and quotes some JSON is, after the bytes that it has been given.
#[derive(Default)]
pub(crate) struct Nesting {
    depth: usize,
    quoted: bool,
    escaped: bool,
}

impl Nesting {
    /// Takes the next byte, and says whether it ends an element of the array that the text is in.
    pub fn ends_element(&mut self, byte: u8) -> bool {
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

/// A JSON value as a cell of text, or None for null.
pub(crate) fn cell(json: &str) -> serde_json::Result<Option<Cow<'_, str>>> {
    match json {
        "null" => Ok(None),
        text if text.starts_with('"') && !text.contains('\\') => {
            Ok(Some(text[1..text.len() - 1].into()))
        }
        text if text.starts_with('"') => serde_json::from_str(text).map(|Key(text)| Some(text)),
        text => Ok(Some(text.into())),
    }
}

pub(crate) fn invalid(error: serde_json::Error) -> Error {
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
