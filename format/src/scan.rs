//! Finds the members of a JSON object for a tape. Plain strings, plain numbers, the three words, and
//! arrays and objects of those are nearly all of a record, and are passed over here. Every other
//! value is left to `serde_json`, which takes about twice as long for a short one.

use serde::de::IgnoredAny;

use crate::lanes::{LANES, Lanes};
use crate::members::{MAX_DEPTH, cell};
use crate::tape::{Member, Span, Stored, Tape, is_part_of_event};

/// Fills a tape whose text starts with a copy of the JSON. None from a method means that the JSON is
/// invalid, or that a part of an event is no object, string or null.
pub(crate) struct Scanner<'a> {
    tape: &'a mut Tape,
    text: &'a str,
    at: usize,
    has_events: bool,
    /// Some array or object is long enough to be nested too deeply.
    pub may_be_deep: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(tape: &'a mut Tape, text: &'a str, has_events: bool) -> Self {
        tape.clear();
        tape.text.push_str(text);
        Self { tape, text, at: 0, has_events, may_be_deep: false }
    }

    /// Reads all of the text, which is one value with no space around it.
    pub fn whole(&mut self) -> Option<Stored> {
        let root = match self.peek() {
            None => Stored::Null,
            Some(b'{') => self.object::<true>().map(|()| Stored::Outer)?,
            Some(_) => self.value()?,
        };
        // Debezium gives no name twice.
        if !self.has_events {
            self.tape.merge_namesakes();
        }
        (self.at == self.text.len()).then_some(root)
    }

    #[inline]
    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// Passes over spaces, and gives the byte that follows them.
    #[inline]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\t' | b'\n' | b'\r' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    /// Passes over `byte`, if that comes next.
    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    /// Reads the object that starts here: the record's own, or else a part of an event.
    fn object<const IS_OUTER: bool>(&mut self) -> Option<()> {
        self.at += 1;
        if self.take(b'}') {
            return Some(());
        }
        loop {
            let name = self.string()?;
            self.take(b':').then_some(())?;
            let is_part =
                IS_OUTER && self.has_events && is_part_of_event(&self.tape.text[name.0..name.1]);
            let value = if is_part { self.part()? } else { self.value()? };
            let members = if IS_OUTER { &mut self.tape.outer } else { &mut self.tape.inner };
            members.push(Member { name, value });
            if !self.take(b',') {
                return self.take(b'}').then_some(());
            }
        }
    }

    /// Reads a part of an event. MongoDB's rows are strings.
    fn part(&mut self) -> Option<Stored> {
        match self.peek()? {
            b'{' => {
                let start = self.tape.inner.len();
                self.object::<false>()?;
                Some(Stored::Inner(Span(start, self.tape.inner.len())))
            }
            b'"' => self.string().map(Stored::Text),
            b'n' => self.value(),
            _ => None,
        }
    }

    /// Reads a string, and says where the tape has its text without quotes or escapes.
    #[inline(always)]
    fn string(&mut self) -> Option<Span> {
        self.peek().filter(|&byte| byte == b'"')?;
        let start = self.at;
        if let Some(length) = plain_string(self.rest()) {
            self.at += length;
            return Some(Span(start + 1, self.at - 1));
        }
        self.at += self.any_value()?;
        Some(self.tape.add_text(&cell(&self.text[start..self.at]).ok()??))
    }

    #[inline(always)]
    fn value(&mut self) -> Option<Stored> {
        let first = self.peek()?;
        let start = self.at;
        self.at += plain_value(self.rest(), 0).or_else(|| self.any_value())?;
        if first == b'n' {
            return Some(Stored::Null);
        }
        Some(Stored::Json(Span(start, self.at)))
    }

    /// The length of the value that starts here.
    #[inline(never)]
    fn any_value(&mut self) -> Option<usize> {
        let rest = &self.text[self.at..];
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        self.may_be_deep |= values.byte_offset() > MAX_DEPTH && !rest.starts_with('"');
        Some(values.byte_offset())
    }
}

/// The length of the value that `bytes` start with, if it is valid and all of it is plain. It is
/// inside so many others.
#[inline(always)]
fn plain_value(bytes: &[u8], depth: usize) -> Option<usize> {
    match bytes.first()? {
        b'"' => plain_string(bytes),
        b'-' | b'0'..=b'9' => plain_number(bytes),
        b'{' | b'[' => plain_container(bytes, depth),
        b'n' if bytes.starts_with(b"null") => Some("null".len()),
        b't' if bytes.starts_with(b"true") => Some("true".len()),
        b'f' if bytes.starts_with(b"false") => Some("false".len()),
        _ => None,
    }
}

/// As [`plain_value`], for an array or an object. A deep one is left for the check of its depth.
fn plain_container(bytes: &[u8], depth: usize) -> Option<usize> {
    const MAX_PLAIN_DEPTH: usize = 16;
    let after_spaces = |mut at: usize| {
        while matches!(bytes.get(at), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            at += 1;
        }
        at
    };
    let is_object = bytes[0] == b'{';
    let closer = if is_object { b'}' } else { b']' };
    let mut at = after_spaces(1);
    if depth == MAX_PLAIN_DEPTH {
        return None;
    } else if *bytes.get(at)? == closer {
        return Some(at + 1);
    }
    loop {
        if is_object {
            bytes.get(at).filter(|byte| **byte == b'"')?;
            at = after_spaces(at + plain_string(&bytes[at..])?);
            bytes.get(at).filter(|byte| **byte == b':')?;
            at = after_spaces(at + 1);
        }
        at = after_spaces(at + plain_value(&bytes[at..], depth + 1)?);
        if *bytes.get(at)? != b',' {
            return (bytes[at] == closer).then_some(at + 1);
        }
        at = after_spaces(at + 1);
    }
}

/// The length of the string that `bytes` start with, if it has no escapes.
#[inline(always)]
fn plain_string(bytes: &[u8]) -> Option<usize> {
    let mut at = 1;
    while let Some(lanes) = bytes[at..].first_chunk().map(Lanes) {
        let special = lanes.equal_to(b'"') | lanes.equal_to(b'\\') | lanes.at_most(0x1f);
        if special != 0 {
            at += special.trailing_zeros() as usize;
            return (bytes[at] == b'"').then_some(at + 1);
        }
        at += LANES;
    }
    at += bytes[at..].iter().position(|byte| matches!(byte, b'"' | b'\\' | 0..0x20))?;
    (bytes[at] == b'"').then_some(at + 1)
}

/// The length of the number that `bytes` start with, if it is valid and has no exponent.
#[inline(always)]
fn plain_number(bytes: &[u8]) -> Option<usize> {
    let digits = |from: usize| bytes[from..].iter().take_while(|it| it.is_ascii_digit()).count();
    let start = usize::from(bytes[0] == b'-');
    let whole = digits(start);
    if whole == 0 || whole > 1 && bytes[start] == b'0' {
        return None;
    }
    let mut end = start + whole;
    if bytes.get(end) == Some(&b'.') {
        end += 1 + Some(digits(end + 1)).filter(|&fraction| fraction > 0)?;
    }
    (!matches!(bytes.get(end), Some(b'e' | b'E'))).then_some(end)
}
