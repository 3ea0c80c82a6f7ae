//! One record taken apart into its members, in buffers that serve every record in turn.
//!
//! JSON and Avro are both read onto a tape, so the rules of envelopes and keys are written once.
//! A JSON value stays as its text until a column asks for it, and an Avro value has its type. Only
//! the parts of a Debezium event are taken apart further: any other array or object is JSON.

use std::borrow::Cow;
use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use viewmill_change::Result;

use crate::counts::Count;
use crate::meaning::{Meaning, decimal, hex_digits};
use crate::members::{cell, find_member, invalid};

/// The members of an event that are taken apart.
pub(crate) fn is_part_of_event(name: &str) -> bool {
    matches!(name, "before" | "after" | "source" | "transaction")
}

/// A range of one of the tape's buffers.
#[derive(Clone, Copy)]
pub(crate) struct Span(pub usize, pub usize);

/// An [`Item`] as the tape holds it.
#[derive(Clone, Copy)]
pub(crate) enum Stored {
    Null,
    Boolean(bool),
    Json(Span),
    Text(Span),
    Integer(i64),
    Float(f32),
    Double(f64),
    Bytes(Span),
    Decimal(Span, i64),
    Count(i64, Count),
    /// The object whose members are all of [`Tape::outer`].
    Outer,
    /// An object whose members are among [`Tape::inner`].
    Inner(Span),
}

pub(crate) struct Member {
    pub name: Span,
    pub value: Stored,
}

#[derive(Default)]
pub(crate) struct Tape {
    pub outer: Vec<Member>,
    pub inner: Vec<Member>,
    pub text: String,
    bytes: Vec<u8>,
    /// The places of the outer members, by their names.
    places: HashTable<usize>,
    hasher: RandomState,
}

impl Tape {
    pub fn clear(&mut self) {
        self.outer.clear();
        self.inner.clear();
        self.text.clear();
        self.bytes.clear();
    }

    /// Of the outer members that share a name, keeps the last value, as PostgreSQL's `jsonb` does.
    pub fn merge_namesakes(&mut self) {
        let Self { outer, text, places, hasher, .. } = self;
        let name = |member: &Member| &text.as_bytes()[member.name.0..member.name.1];
        places.clear();
        for at in 0..outer.len() {
            let (own, count) = (name(&outer[at]), places.len());
            let is_same = |other: &usize| name(&outer[*other]) == own;
            match places
                .entry(hasher.hash_one(own), is_same, |it| hasher.hash_one(name(&outer[*it])))
            {
                Entry::Occupied(first) => outer[*first.get()].value = outer[at].value,
                Entry::Vacant(place) => {
                    place.insert(count);
                    outer.swap(count, at);
                }
            }
        }
        outer.truncate(places.len());
    }

    pub fn add_text(&mut self, text: &str) -> Span {
        self.text.push_str(text);
        Span(self.text.len() - text.len(), self.text.len())
    }

    pub fn add_bytes(&mut self, bytes: &[u8]) -> Span {
        self.bytes.extend_from_slice(bytes);
        Span(self.bytes.len() - bytes.len(), self.bytes.len())
    }

    #[inline]
    pub fn item(&self, stored: Stored) -> Item<'_> {
        match stored {
            Stored::Null => Item::Null,
            Stored::Boolean(truth) => Item::Json(if truth { "true" } else { "false" }),
            Stored::Json(Span(start, end)) => Item::Json(&self.text[start..end]),
            Stored::Text(Span(start, end)) => Item::Text(&self.text[start..end]),
            Stored::Integer(number) => Item::Integer(number),
            Stored::Float(number) => Item::Float(number),
            Stored::Double(number) => Item::Double(number),
            Stored::Bytes(Span(start, end)) => Item::Bytes(&self.bytes[start..end]),
            Stored::Decimal(Span(start, end), scale) => {
                Item::Decimal(&self.bytes[start..end], scale)
            }
            Stored::Count(number, count) => Item::Count(number, count),
            Stored::Outer => Item::Object(Object { tape: self, members: &self.outer }),
            Stored::Inner(Span(start, end)) => {
                Item::Object(Object { tape: self, members: &self.inner[start..end] })
            }
        }
    }
}

/// One value of a record.
#[derive(Clone, Copy)]
pub(crate) enum Item<'a> {
    Null,
    /// Any valid JSON but `null`, with no space around it.
    Json(&'a str),
    Text(&'a str),
    Integer(i64),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
    /// A big-endian integer, and how many of its digits follow the point.
    Decimal(&'a [u8], i64),
    Count(i64, Count),
    Object(Object<'a>),
}

impl<'a> Item<'a> {
    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn object(self) -> Option<Object<'a>> {
        match self {
            Self::Object(object) => Some(object),
            _ => None,
        }
    }

    /// The text, to be compared with a word that needs no escapes.
    pub fn word(self) -> Option<&'a str> {
        match self {
            Self::Json(json) => Some(json.trim_matches('"')),
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn integer(self) -> Option<i64> {
        match self {
            Self::Integer(number) | Self::Count(number, _) => Some(number),
            _ => self.word()?.parse().ok(),
        }
    }

    /// The value as a cell of text, in its plain spelling. Null and a whole record have none.
    pub fn text(self) -> Result<Option<Cow<'a, str>>> {
        Ok(Some(match self {
            Self::Null | Self::Object(_) => return Ok(None),
            Self::Json(json) => return cell(json).map_err(invalid),
            Self::Text(text) => text.into(),
            Self::Integer(number) => number.to_string().into(),
            Self::Float(number) => format!("{number:?}").replace("inf", "Infinity").into(),
            Self::Double(number) => format!("{number:?}").replace("inf", "Infinity").into(),
            Self::Bytes(bytes) => format!("\\x{}", hex_digits(bytes)).into(),
            Self::Decimal(bytes, scale) => decimal(bytes, scale)?.into(),
            Self::Count(number, count) => count.text(number).into(),
        }))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Object<'a> {
    tape: &'a Tape,
    members: &'a [Member],
}

impl<'a> Object<'a> {
    pub fn width(self) -> usize {
        self.members.len()
    }

    fn name(self, member: &Member) -> &'a str {
        &self.tape.text[member.name.0..member.name.1]
    }

    pub fn names(self) -> impl Iterator<Item = &'a str> {
        self.members.iter().map(move |member| self.name(member))
    }

    pub fn members(self) -> impl Iterator<Item = (&'a str, Item<'a>)> {
        self.members.iter().map(move |member| (self.name(member), self.tape.item(member.value)))
    }

    /// The value of `name`, exactly or else in any letter case. `guess` is where it probably is.
    /// Two members that have it in different cases are an error.
    #[inline]
    pub fn find(self, name: &str, guess: &mut usize) -> Result<Option<Item<'a>>> {
        let is_exact = |member: &Member| {
            let Span(start, end) = member.name;
            end - start == name.len() && self.tape.text.as_bytes()[start..end] == *name.as_bytes()
        };
        if !self.members.get(*guess).is_some_and(is_exact) {
            let name_of = |at: usize| self.name(&self.members[at]);
            let Some(at) = find_member(self.width(), name_of, name)? else { return Ok(None) };
            *guess = at;
        }
        Ok(Some(self.tape.item(self.members[*guess].value)))
    }

    /// As [`Self::find`], where a name that two members have is one that none has.
    #[inline]
    pub fn get(self, name: &str, guess: &mut usize) -> Option<Item<'a>> {
        self.find(name, guess).unwrap_or(None)
    }

    pub fn has(self, name: &str) -> bool {
        self.get(name, &mut 0).is_some()
    }

    /// The value of `name`, which is null if there is no such member.
    pub fn field(self, name: &str) -> Item<'a> {
        self.get(name, &mut 0).unwrap_or(Item::Null)
    }
}

/// A message's key or value, or a file's record, once it is out of Kafka Connect's wrapper.
#[derive(Clone, Copy)]
pub(crate) struct Payload<'a> {
    pub item: Item<'a>,
    /// What its JSON values stand for. With None, the columns' types and the options say.
    pub meaning: Option<&'a Meaning>,
}

impl<'a> Payload<'a> {
    /// A value in its plain spelling.
    pub fn plain(item: Item<'a>) -> Self {
        Self { item, meaning: Some(&Meaning::Plain) }
    }
}
