//! `LIKE` and `ILIKE`.
//!
//! A pattern is cut at each `%` into segments of a fixed number of characters. The first must match
//! at the start and the last at the end, and each other is taken at its earliest place, so matching
//! never backtracks.
//!
//! A pattern that ends in its escape character matches nothing. PostgreSQL fails on it for some
//! texts, but a `LIKE` that cannot fail may be moved below joins and policies.

use std::sync::Arc;

use arrow::array::{ArrayRef, Scalar};
use arrow::datatypes::DataType;
use memchr::memmem::Finder;
use viewmill_change::{Code, Result};

use super::case::to_lower;
use super::columns::{Optional, Raw};
use super::gives_up_on;
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("__like", &[Text, Text], Bool, like).never_fails(),
    Function::new("__like", &[Text, Text, Text], Bool, like),
    Function::new("__like", &[Bytes, Bytes], Bool, like).never_fails(),
    Function::new("__like", &[Bytes, Bytes, Bytes], Bool, like),
    Function::new("__ilike", &[Text, Text], Bool, |call| compare(call, true)).never_fails(),
    Function::new("__ilike", &[Text, Text, Text], Bool, |call| compare(call, true)),
];

fn like(call: &Arguments) -> Result<ArrayRef> {
    if let [texts, pattern] = call.values
        && *texts.data_type() == DataType::Utf8
        && pattern.len() == 1
        && call.column::<&str>(1).get(0).is_some_and(is_plain)
    {
        return Ok(Arc::new(arrow::compute::like(texts, &Scalar::new(pattern.clone()))?));
    }
    compare(call, false)
}

/// Says whether a pattern only asks for a text, a prefix, a suffix or an infix. Arrow is fast at
/// these, and compiles a regular expression in each batch for any other.
fn is_plain(pattern: &str) -> bool {
    let pattern = pattern.strip_prefix('%').unwrap_or(pattern);
    let pattern = pattern.strip_suffix('%').unwrap_or(pattern);
    !pattern.contains(['%', '_', '\\'])
}

fn compare(call: &Arguments, ignores_case: bool) -> Result<ArrayRef> {
    let unit = if *call.values[0].data_type() == DataType::Utf8 { Unit::Char } else { Unit::Byte };
    let values = call.column::<Raw>(0);
    let sources = call.column::<Raw>(1);
    let escapes = Optional::new(call, 2, Raw(b"\\"));
    let is_constant = call.values[1..].iter().all(|argument| argument.len() == 1);
    let mut compiled_from = None;
    let mut pattern = None;
    let mut lowered = Vec::new();
    call.each(|row| {
        let (Some(Raw(value)), Some(Raw(source)), Some(Raw(escape))) =
            (values.get(row), sources.get(row), escapes.get(row))
        else {
            return Ok(None);
        };
        if compiled_from.is_none_or(|last| !is_constant && last != (source, escape)) {
            pattern = Pattern::compile(source, escape, unit, ignores_case)?;
            compiled_from = Some((source, escape));
        }
        let Some(pattern) = &pattern else { return Ok(Some(false)) };
        if !ignores_case {
            return Ok(Some(pattern.matches(value)));
        }
        lowered.clear();
        push_lowered(value, &mut lowered);
        Ok(Some(pattern.matches(&lowered)))
    })
}

fn push_lowered(text: &[u8], out: &mut Vec<u8>) {
    if text.is_ascii() {
        out.extend(text.iter().map(u8::to_ascii_lowercase));
        return;
    }
    for c in String::from_utf8_lossy(text).chars() {
        out.extend_from_slice(to_lower(c).encode_utf8(&mut [0; 4]).as_bytes());
    }
}

/// What `_` stands for.
#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Byte,
    Char,
}

impl Unit {
    /// The first unit, and what follows it.
    fn split_first(self, bytes: &[u8]) -> Option<(&[u8], &[u8])> {
        let first = *bytes.first()?;
        let length = if self == Unit::Char { first.leading_ones().max(1) } else { 1 };
        bytes.split_at_checked(length as usize)
    }

    /// All but the last unit.
    fn drop_last(self, bytes: &[u8]) -> Option<&[u8]> {
        let start =
            bytes.iter().rposition(|byte| self == Unit::Byte || byte.leading_ones() != 1)?;
        Some(&bytes[..start])
    }
}

/// The literals of a segment, between each two of which stands one `_`.
type Segment = Vec<Vec<u8>>;

struct Pattern {
    unit: Unit,
    first: Segment,
    /// Each has a searcher for its first literal.
    middle: Vec<(Finder<'static>, Segment)>,
    /// What follows the last `%`, if there is one.
    last: Option<Segment>,
}

impl Pattern {
    /// Gives None for a pattern that ends in its escape character.
    fn compile(
        mut source: &[u8],
        escape: &[u8],
        unit: Unit,
        ignores_case: bool,
    ) -> Result<Option<Self>> {
        if unit.split_first(escape).is_some_and(|(_, rest)| !rest.is_empty()) {
            return Err(Code::BadEscape.error("ESCAPE takes at most one character"));
        }
        let mut segments = Vec::new();
        let mut segment = Segment::new();
        let mut literal = Vec::new();
        let mut is_escaped = false;
        while let Some((symbol, rest)) = unit.split_first(source) {
            source = rest;
            if !is_escaped && symbol == escape {
                is_escaped = true;
                continue;
            }
            if !is_escaped && matches!(symbol, b"_" | b"%") {
                segment.push(std::mem::take(&mut literal));
                if symbol == b"%" {
                    segments.push(std::mem::take(&mut segment));
                }
            } else if ignores_case {
                push_lowered(symbol, &mut literal);
            } else {
                literal.extend_from_slice(symbol);
            }
            is_escaped = false;
        }
        if is_escaped {
            return Ok(None);
        }
        segment.push(literal);
        segments.push(segment);

        let first = segments.remove(0);
        let last = segments.pop();
        let mut middle = Vec::new();
        for segment in segments {
            middle.push((Finder::new(&segment[0]).into_owned(), segment));
        }
        Ok(Some(Self { unit, first, middle, last }))
    }

    fn matches(&self, value: &[u8]) -> bool {
        let Some(rest) = self.strip_front(value, &self.first) else { return false };
        let Some(last) = &self.last else { return rest.is_empty() };
        let Some(mut rest) = self.strip_back(rest, last) else { return false };
        for (finder, segment) in &self.middle {
            match self.after_earliest(rest, finder, segment) {
                Some(after) => rest = after,
                None => return false,
            }
        }
        true
    }

    fn strip_front<'a>(&self, mut value: &'a [u8], segment: &Segment) -> Option<&'a [u8]> {
        for (at, literal) in segment.iter().enumerate() {
            if at > 0 {
                value = self.unit.split_first(value)?.1;
            }
            value = value.strip_prefix(literal.as_slice())?;
        }
        Some(value)
    }

    fn strip_back<'a>(&self, mut value: &'a [u8], segment: &Segment) -> Option<&'a [u8]> {
        for (at, literal) in segment.iter().rev().enumerate() {
            if at > 0 {
                value = self.unit.drop_last(value)?;
            }
            value = value.strip_suffix(literal.as_slice())?;
        }
        Some(value)
    }

    fn after_earliest<'a>(
        &self,
        mut value: &'a [u8],
        finder: &Finder,
        segment: &Segment,
    ) -> Option<&'a [u8]> {
        loop {
            value = &value[finder.find(value)?..];
            if let Some(after) = self.strip_front(value, segment) {
                return Some(after);
            }
            if gives_up_on(value.len()) {
                return None;
            }
            value = self.unit.split_first(value)?.1;
        }
    }
}
