//! Takes a JSON object apart into its members, and leaves their values unparsed. Nested values,
//! and the samples from which columns are inferred, are read through this.

use std::borrow::Cow;
use std::fmt;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use viewmill_change::{Code, Column, Error, Result};

use crate::header::named_twice;
use crate::not_utf8;

/// An object's members, in order, with their values unparsed. A name that comes twice has its last value.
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
        let mut places = HashTable::new();
        let hasher = RandomState::default();
        while let Some((Key(key), value)) = map.next_entry()? {
            let is_same = |at: &usize| self.0[*at].0 == key;
            match places.entry(hasher.hash_one(&key), is_same, |at| hasher.hash_one(&self.0[*at].0))
            {
                Entry::Occupied(first) => self.0[*first.get()].1 = value,
                Entry::Vacant(place) => {
                    place.insert(self.0.len());
                    self.0.push((key, value));
                }
            }
        }
        Ok(self)
    }
}

impl<'a> Members<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        check_depth(bytes)?;
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        serde_json::from_str(text.ok_or_else(not_utf8)?).map_err(invalid)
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

    /// The value of `name`, exactly or else in any letter case.
    pub fn get(&self, name: &str) -> Result<Option<&'a RawValue>> {
        Ok(find_member(self.0.len(), |at| &self.0[at].0, name)?.map(|at| self.0[at].1))
    }
}

/// Which of `count` members has `name`: the last that has it exactly, or else the one that has it
/// in another letter case.
pub(crate) fn find_member<'a>(
    count: usize,
    name_of: impl Fn(usize) -> &'a str,
    name: &str,
) -> Result<Option<usize>> {
    let is_ascii = name.is_ascii();
    let mut alike = None;
    let mut rival = None;
    for at in (0..count).rev() {
        let other = name_of(at);
        if other.eq_ignore_ascii_case(name)
            || !is_ascii && Column::position(&[other], name).is_some()
        {
            if other == name {
                return Ok(Some(at));
            } else if name_of(*alike.get_or_insert(at)) != other {
                rival = Some(other);
            }
        }
    }
    match alike.zip(rival) {
        Some((at, rival)) => Err(named_twice(rival, name_of(at))),
        None => Ok(alike),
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
        && memchr::memchr2_iter(b'{', b'[', bytes).count() > MAX_DEPTH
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
