//! Reads a value in its binary form, with no copy.

use arrow::array::{ArrayRef, AsArray};

use super::{LONG_COUNT, Number, offset_width, tag};

/// One value, or a part of one.
#[derive(Clone, Copy)]
pub struct Json<'a>(pub(super) &'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    String,
    Number,
    Boolean,
    Array,
    Object,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::String => "string",
            Self::Number => "number",
            Self::Boolean => "boolean",
            Self::Array => "array",
            Self::Object => "object",
        }
    }
}

/// The members of an array or an object.
#[derive(Clone, Copy)]
struct Members<'a> {
    bytes: &'a [u8],
    ends: &'a [u8],
    count: usize,
    width: usize,
}

impl<'a> Members<'a> {
    #[inline]
    fn end(&self, index: usize) -> usize {
        let ends = &self.ends[index * self.width..];
        match self.width {
            1 => ends[0].into(),
            2 => u16::from_le_bytes([ends[0], ends[1]]).into(),
            _ => u32::from_le_bytes([ends[0], ends[1], ends[2], ends[3]]) as usize,
        }
    }

    #[inline]
    fn get(&self, index: usize) -> &'a [u8] {
        let start = if index == 0 { 0 } else { self.end(index - 1) };
        &self.bytes[start..self.end(index)]
    }
}

#[inline]
fn key_and_value(member: &[u8]) -> (&[u8], Json<'_>) {
    let length = member.iter().position(|byte| *byte == 0).expect("a key ends in a zero");
    (&member[..length], Json(&member[length + 1..]))
}

fn utf8(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).expect("it was written from text")
}

impl<'a> Json<'a> {
    pub const NULL: Json<'static> = Json(&[tag::NULL]);

    /// The value with these `bytes`, which a [`super::Writer`] must have written.
    #[inline]
    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    /// Each value of a column. None is SQL's NULL.
    pub fn each(column: &'a ArrayRef) -> impl Iterator<Item = Option<Self>> + Clone {
        let values = column.as_binary::<i64>();
        (0..column.len()).map(move |row| column.is_valid(row).then(|| Self(values.value(row))))
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn kind(self) -> Kind {
        match self.0[0] {
            tag::NULL => Kind::Null,
            tag::STRING => Kind::String,
            tag::NEGATIVE | tag::ZERO | tag::POSITIVE => Kind::Number,
            tag::FALSE | tag::TRUE => Kind::Boolean,
            tag::OBJECT => Kind::Object,
            _ => Kind::Array,
        }
    }

    pub fn is_null(self) -> bool {
        self.0[0] == tag::NULL
    }

    pub fn is_scalar(self) -> bool {
        !matches!(self.kind(), Kind::Array | Kind::Object)
    }

    pub fn as_boolean(self) -> Option<bool> {
        (self.kind() == Kind::Boolean).then_some(self.0[0] == tag::TRUE)
    }

    #[inline]
    pub fn as_text(self) -> Option<&'a str> {
        (self.0[0] == tag::STRING).then(|| utf8(&self.0[1..self.0.len() - 1]))
    }

    #[inline]
    pub fn as_number(self) -> Option<Number<'a>> {
        (self.kind() == Kind::Number).then_some(Number(self.0))
    }

    /// How many arrays and objects are inside each other in it.
    pub(super) fn depth(self) -> u8 {
        if self.is_scalar() { 0 } else { self.0[self.0.len() - 1] }
    }

    /// Its members if it is of this `kind`, and otherwise none.
    #[inline]
    fn members(self, kind: Kind) -> Members<'a> {
        let (count, rest) = match self.0 {
            _ if self.kind() != kind => {
                return Members { bytes: &[], ends: &[], count: 0, width: 1 };
            }
            [_, LONG_COUNT, a, b, c, d, rest @ .., _] => {
                (u32::from_be_bytes([*a, *b, *c, *d]) as usize, rest)
            }
            [_, count, rest @ .., _] => (usize::from(*count), rest),
            _ => unreachable!("a container has a count and a depth"),
        };
        let width = offset_width(self.0.len());
        let (bytes, ends) = rest.split_at(rest.len() - count * width);
        Members { bytes, ends, count, width }
    }

    /// The number of an array's elements or an object's members. A scalar has none.
    pub fn count(self) -> usize {
        if self.is_scalar() { 0 } else { self.members(self.kind()).count }
    }

    /// An array's elements. Any other value has none.
    pub fn elements(self) -> impl ExactSizeIterator<Item = Json<'a>> + Clone {
        let members = self.members(Kind::Array);
        (0..members.count).map(move |index| Json(members.get(index)))
    }

    /// An object's keys and values. Any other value has none.
    pub fn pairs(self) -> impl ExactSizeIterator<Item = (&'a str, Json<'a>)> + Clone {
        let members = self.members(Kind::Object);
        (0..members.count).map(move |index| {
            let (key, value) = key_and_value(members.get(index));
            (utf8(key), value)
        })
    }

    /// The values that are directly inside it.
    pub fn children(self) -> impl Iterator<Item = Json<'a>> {
        let members = self.members(Kind::Object);
        let values = (0..members.count).map(move |index| key_and_value(members.get(index)).1);
        self.elements().chain(values)
    }

    /// An array's element, counted from zero, or from the end if `index` is negative.
    #[inline]
    pub fn element(self, index: i64) -> Option<Json<'a>> {
        let members = self.members(Kind::Array);
        let index = if index < 0 { index + members.count as i64 } else { index };
        (0..members.count as i64).contains(&index).then(|| Json(members.get(index as usize)))
    }

    /// The value that an object has for `key`.
    #[inline]
    pub fn get(self, key: &str) -> Option<Json<'a>> {
        let members = self.members(Kind::Object);
        let mut range = 0..members.count;
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            let (own, value) = key_and_value(members.get(middle));
            match own.len().cmp(&key.len()).then_with(|| own.cmp(key.as_bytes())) {
                std::cmp::Ordering::Less => range.start = middle + 1,
                std::cmp::Ordering::Greater => range.end = middle,
                std::cmp::Ordering::Equal => return Some(value),
            }
        }
        None
    }

    /// The bytes that decide a scalar's order, and whether it equals another.
    pub fn scalar_key(self) -> &'a [u8] {
        self.as_number().map_or(self.0, Number::significant_bytes)
    }
}
