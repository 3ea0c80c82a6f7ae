//! Writes a column of values, a part at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, LargeBinaryArray, NullBufferBuilder};
use arrow::buffer::OffsetBuffer;

use super::number::{Written, encode_natural};
use super::{Json, LONG_COUNT, MAX_BYTES, MAX_DEPTH, offset_width, parse, tag};
use crate::{Code, Error, Result};

/// The most bytes in one batch's column, as for texts.
const MAX_COLUMN_BYTES: usize = i32::MAX as usize;

/// An array or an object that has been begun.
struct Open {
    /// Where its first member starts, after its tag and one byte for its count.
    start: usize,
    /// The place of its first member among those of all that are open.
    first_member: usize,
    is_object: bool,
    /// The depth of its deepest member.
    depth: u8,
}

#[derive(Clone, Copy)]
struct Member {
    start: usize,
    key_bytes: usize,
}

/// Within [`Self::row`], exactly one value is written. Inside an object, each follows its key.
pub struct Writer {
    bytes: Vec<u8>,
    offsets: Vec<i64>,
    nulls: NullBufferBuilder,
    open: Vec<Open>,
    members: Vec<Member>,
    /// For each depth, the order in which the last object's members were put. The next often has it too.
    orders: Vec<Vec<usize>>,
    spare: Vec<u8>,
}

fn too_deep() -> Error {
    Code::Limit
        .error(format!("JSON may have at most {MAX_DEPTH} arrays and objects inside each other"))
}

fn too_large() -> Error {
    Code::Limit.error(format!("a JSON value may have at most {} MiB", MAX_BYTES >> 20))
}

fn check_text(text: &str) -> Result<()> {
    if text.as_bytes().contains(&0) {
        return Err(Code::Untranslatable.error("JSONB cannot hold the character U+0000"));
    }
    Ok(())
}

impl Writer {
    pub fn new(rows: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self {
            bytes: Vec::new(),
            offsets,
            nulls: NullBufferBuilder::new(rows),
            open: Vec::new(),
            members: Vec::new(),
            orders: Vec::new(),
            spare: Vec::new(),
        }
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    /// The number of rows so far.
    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    /// The bytes of all those rows.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Adds a row with the value that `write` writes. It is NULL if that writes none, or fails.
    #[inline]
    pub fn row(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let start = self.bytes.len();
        let mut outcome = write(self).and_then(|()| self.check_size());
        if outcome.is_ok() && self.bytes.len() > MAX_COLUMN_BYTES {
            outcome = Err(Code::Limit.error("the JSON values of one batch have over 2 GiB"));
        }
        if outcome.is_err() {
            self.bytes.truncate(start);
            self.open.clear();
            self.members.clear();
        }
        self.nulls.append(self.bytes.len() > start);
        self.offsets.push(self.bytes.len() as i64);
        outcome
    }

    /// Adds a row with a value that is finished. None is SQL's NULL.
    #[inline]
    pub fn push(&mut self, value: Option<Json>) {
        self.bytes.extend_from_slice(value.map_or(&[], Json::bytes));
        self.nulls.append(value.is_some());
        self.offsets.push(self.bytes.len() as i64);
    }

    pub fn finish(mut self) -> ArrayRef {
        self.bytes.shrink_to_fit();
        let offsets = OffsetBuffer::new(self.offsets.into());
        Arc::new(LargeBinaryArray::new(offsets, self.bytes.into(), self.nulls.finish()))
    }

    /// The bytes of the one value that `write` writes.
    pub fn single(write: impl FnOnce(&mut Self) -> Result<()>) -> Result<Vec<u8>> {
        let mut writer = Self::new(1);
        writer.row(write).map(|()| writer.bytes)
    }

    #[inline]
    pub(super) fn check_size(&self) -> Result<()> {
        let start = self.offsets[self.offsets.len() - 1] as usize;
        if self.bytes.len() - start > MAX_BYTES { Err(too_large()) } else { Ok(()) }
    }

    #[inline]
    fn begin_value(&mut self) {
        if self.open.last().is_some_and(|open| !open.is_object) {
            self.members.push(Member { start: self.bytes.len(), key_bytes: 0 });
        }
    }

    #[inline]
    pub fn null(&mut self) {
        self.begin_value();
        self.bytes.push(tag::NULL);
    }

    #[inline]
    pub fn boolean(&mut self, truth: bool) {
        self.begin_value();
        self.bytes.push(if truth { tag::TRUE } else { tag::FALSE });
    }

    pub fn text(&mut self, text: &str) -> Result<()> {
        check_text(text)?;
        self.checked_text(text.as_bytes());
        self.check_size()
    }

    #[inline]
    pub(super) fn checked_text(&mut self, text: &[u8]) {
        self.begin_value();
        self.bytes.push(tag::STRING);
        self.bytes.extend_from_slice(text);
        self.bytes.push(0);
    }

    #[inline]
    pub(super) fn number(&mut self, number: &Written) -> Result<()> {
        self.begin_value();
        number.encode(&mut self.bytes)
    }

    #[inline]
    pub(super) fn natural_number(&mut self, digits: &[u8]) {
        self.begin_value();
        encode_natural(digits, &mut self.bytes);
    }

    /// Writes the value that `text` spells in JSON.
    pub fn parse(&mut self, text: &str) -> Result<()> {
        parse::parse(text, self)
    }

    pub fn value(&mut self, value: Json) -> Result<()> {
        self.begin_value();
        self.bytes.extend_from_slice(value.bytes());
        self.note_depth(value.depth())?;
        self.check_size()
    }

    fn note_depth(&mut self, depth: u8) -> Result<()> {
        if self.open.len() + usize::from(depth) > MAX_DEPTH {
            return Err(too_deep());
        }
        if let Some(open) = self.open.last_mut() {
            open.depth = open.depth.max(depth);
        }
        Ok(())
    }

    /// Of two equal keys, the later is kept.
    pub fn key(&mut self, key: &str) -> Result<()> {
        check_text(key).map(|()| self.checked_key(key.as_bytes()))
    }

    #[inline]
    pub(super) fn checked_key(&mut self, key: &[u8]) {
        self.members.push(Member { start: self.bytes.len(), key_bytes: key.len() });
        self.bytes.extend_from_slice(key);
        self.bytes.push(0);
    }

    pub fn array(&mut self, elements: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.container(tag::ARRAY, elements)
    }

    pub fn object(&mut self, members: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.container(tag::OBJECT, members)
    }

    fn container(&mut self, tag: u8, members: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.open.len() == MAX_DEPTH {
            return Err(too_deep());
        }
        self.begin_value();
        self.bytes.extend([tag, 0]);
        let (start, first_member) = (self.bytes.len(), self.members.len());
        self.open.push(Open { start, first_member, is_object: tag == tag::OBJECT, depth: 0 });
        members(self)?;
        self.check_size()?;
        let mut open = self.open.pop().expect("it was just begun");
        if open.is_object {
            self.sort_members(&mut open);
        }
        self.close(&open);
        self.note_depth(open.depth + 1)
    }

    /// Puts the members of an object in the order of their keys, and leaves each key once.
    fn sort_members(&mut self, open: &mut Open) {
        let Self { bytes, members, orders, spare, .. } = self;
        let own = &members[open.first_member..];
        let key = |index: usize| {
            let Member { start, key_bytes } = own[index];
            (key_bytes, &bytes[start..start + key_bytes])
        };
        if (1..own.len()).all(|index| key(index - 1) < key(index)) {
            return;
        }
        if orders.len() <= self.open.len() {
            orders.resize(self.open.len() + 1, Vec::new());
        }
        let order = &mut orders[self.open.len()];
        let fits = order.len() == own.len()
            && order.iter().all(|index| *index < own.len())
            && order.is_sorted_by(|one, next| key(*one) < key(*next));
        if !fits {
            order.clear();
            order.extend(0..own.len());
            order.sort_unstable_by_key(|index| (key(*index), std::cmp::Reverse(*index)));
            order.dedup_by_key(|index| key(*index));
        }
        let (count, end) = (own.len(), bytes.len());
        spare.clear();
        spare.extend_from_slice(&bytes[open.start..]);
        bytes.truncate(open.start);
        // A member that is dropped may have been the deepest.
        open.depth = 0;
        for &index in order.iter() {
            let at = open.first_member + index;
            let Member { start, key_bytes } = members[at];
            let end = if index + 1 < count { members[at + 1].start } else { end };
            let member = &spare[start - open.start..end - open.start];
            open.depth = open.depth.max(Json(&member[key_bytes + 1..]).depth());
            members.push(Member { start: bytes.len(), key_bytes });
            // A copy of a fixed size needs no call.
            match spare[start - open.start..].first_chunk::<32>() {
                Some(chunk) if member.len() <= chunk.len() => {
                    bytes.extend_from_slice(chunk);
                    bytes.truncate(bytes.len() - (chunk.len() - member.len()));
                }
                _ => bytes.extend_from_slice(member),
            }
        }
        members.drain(open.first_member..open.first_member + count);
    }

    /// Writes a container's count, offsets and depth.
    fn close(&mut self, open: &Open) {
        let members = &self.members[open.first_member..];
        let (count, length) = (members.len(), self.bytes.len() - open.start);
        self.bytes[open.start - 1] = u8::try_from(count).unwrap_or(LONG_COUNT);
        let mut other_bytes = length + 3;
        if count >= LONG_COUNT.into() {
            self.bytes.splice(open.start..open.start, (count as u32).to_be_bytes());
            other_bytes += 4;
        }
        let fits = |width: &usize| offset_width(other_bytes + count * width) == *width;
        let width = [1, 2].into_iter().find(fits).unwrap_or(4);
        let starts = members.iter().skip(1).map(|member| member.start - open.start);
        for end in starts.chain([length]).take(count) {
            match width {
                1 => self.bytes.push(end as u8),
                2 => self.bytes.extend((end as u16).to_le_bytes()),
                _ => self.bytes.extend((end as u32).to_le_bytes()),
            }
        }
        self.bytes.push(open.depth + 1);
        self.members.truncate(open.first_member);
    }
}
