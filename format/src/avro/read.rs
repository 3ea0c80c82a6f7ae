//! One value of Avro's binary form, onto a tape or as JSON.

use std::fmt::Write;
use std::io::Read;

use viewmill_change::{Code, Result, text};

use super::schema::{Kind, Node, RecordField};
use super::{MAX_DEPTH, Schema, bad};
use crate::MAX_RECORD_BYTES;
use crate::meaning::{Meaning, decimal, hex};
use crate::tape::{Member, Span, Stored, Tape, is_part_of_event};
use crate::unchanged::PLACEHOLDER;

pub(super) fn long(input: &mut impl Read) -> Result<i64> {
    let (mut value, mut byte) = (0u64, [0]);
    for shift in (0..64).step_by(7) {
        input.read_exact(&mut byte).map_err(|_| cut_short())?;
        value |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    Err(bad("a number has over ten bytes"))
}

pub(super) fn cut_short() -> viewmill_change::Error {
    bad("it is cut short")
}

/// How many items the next block of an array or a map has.
pub(super) fn block(input: &mut impl Read) -> Result<u64> {
    let count = long(input)?;
    if count < 0 {
        long(input)?;
    }
    Ok(count.unsigned_abs())
}

fn take<'a>(input: &mut &'a [u8], count: usize) -> Result<&'a [u8]> {
    input.split_off(..count).ok_or_else(cut_short)
}

fn fixed<const N: usize>(input: &mut &[u8]) -> Result<[u8; N]> {
    Ok(take(input, N)?.try_into().expect("it has that many"))
}

fn bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8]> {
    let count = long(input)?;
    take(input, count as usize)
}

fn string<'a>(input: &mut &'a [u8]) -> Result<&'a str> {
    str::from_utf8(bytes(input)?).map_err(|_| bad("a string is not UTF-8"))
}

fn float(value: impl std::fmt::Debug) -> String {
    match format!("{value:?}") {
        text if text.ends_with(|c: char| c.is_ascii_digit()) => text,
        text => format!("\"{}\"", text.replace("inf", "Infinity")),
    }
}

/// Which of the `count` branches of a union, or symbols of an enum, comes next.
fn choice(input: &mut &[u8], count: usize) -> Result<usize> {
    Some(long(input)? as usize)
        .filter(|at| *at < count)
        .ok_or_else(|| bad("a union or an enum has no such choice"))
}

fn boolean(input: &mut &[u8]) -> Result<bool> {
    match fixed(input)? {
        [0] => Ok(false),
        [1] => Ok(true),
        _ => Err(bad("a boolean is neither 0 nor 1")),
    }
}

fn check_size(depth: usize, text: &str) -> Result<()> {
    if depth > MAX_DEPTH || text.len() > MAX_RECORD_BYTES {
        return Err(Code::Limit.error(format!(
            "the record is nested over {MAX_DEPTH} deep, or has over {} MiB as text",
            MAX_RECORD_BYTES >> 20
        )));
    }
    Ok(())
}

impl Schema {
    /// Fills the tape with a value from the start of `input`. With `is_event`, the parts of a
    /// Debezium event are taken apart too.
    pub fn record(&self, input: &mut &[u8], is_event: bool, tape: &mut Tape) -> Result<Stored> {
        tape.clear();
        let root = self.branch(self.root, input)?;
        let Some(fields) = self.fields(root) else { return self.stored(root, input, 0, tape) };
        for field in fields {
            let at = self.branch(field.node, input)?;
            let value = match self.fields(at).filter(|_| is_event && is_part_of_event(&field.name))
            {
                Some(fields) => {
                    let start = tape.inner.len();
                    for field in fields {
                        let at = self.branch(field.node, input)?;
                        let value = self.stored(at, input, 2, tape)?;
                        for name in field.names() {
                            let name = tape.add_text(name);
                            tape.inner.push(Member { name, value });
                        }
                    }
                    Stored::Inner(Span(start, tape.inner.len()))
                }
                None => self.stored(at, input, 1, tape)?,
            };
            for name in field.names() {
                let name = tape.add_text(name);
                tape.outer.push(Member { name, value });
            }
        }
        Ok(Stored::Outer)
    }

    /// The node of the value that comes next, which is one of its branches if `at` is a union.
    fn branch(&self, at: usize, input: &mut &[u8]) -> Result<usize> {
        match &self.nodes[at].kind {
            Kind::Union(branches) => Ok(branches[choice(input, branches.len())?]),
            _ => Ok(at),
        }
    }

    fn fields(&self, at: usize) -> Option<&[RecordField]> {
        match &self.nodes[at] {
            Node { kind: Kind::Record(fields), meaning: Meaning::Plain, .. } => Some(fields),
            _ => None,
        }
    }

    fn stored(
        &self,
        at: usize,
        input: &mut &[u8],
        depth: usize,
        tape: &mut Tape,
    ) -> Result<Stored> {
        check_size(depth, &tape.text)?;
        let Node { kind, meaning, .. } = &self.nodes[at];
        let binary = |bytes: &[u8], tape: &mut Tape| match meaning {
            Meaning::Decimal(scale) => Stored::Decimal(tape.add_bytes(bytes), *scale),
            _ => Stored::Bytes(tape.add_bytes(bytes)),
        };
        Ok(match (kind, meaning) {
            (Kind::Null, _) => Stored::Null,
            (Kind::Boolean, _) => Stored::Boolean(boolean(input)?),
            (Kind::Long, Meaning::Count(count)) => Stored::Count(long(input)?, *count),
            (Kind::Long, _) => Stored::Integer(long(input)?),
            (Kind::Float, _) => Stored::Float(f32::from_le_bytes(fixed(input)?)),
            (Kind::Double, _) => Stored::Double(f64::from_le_bytes(fixed(input)?)),
            (Kind::Bytes, _) => binary(bytes(input)?, tape),
            (Kind::Fixed(size), _) => binary(take(input, *size)?, tape),
            (Kind::String, Meaning::Plain) => Stored::Text(tape.add_text(string(input)?)),
            (Kind::Array(item), _) if let Some(rest) = self.after_placeholder(*item, input) => {
                *input = rest;
                Stored::Text(tape.add_text(PLACEHOLDER))
            }
            _ => {
                let start = tape.text.len();
                self.value(at, input, depth, &mut tape.text)?;
                match &tape.text[start..] {
                    "null" => Stored::Null,
                    _ => Stored::Json(Span(start, tape.text.len())),
                }
            }
        })
    }

    /// Debezium's placeholder for an array of dates or times has its bytes as their counts. If such
    /// an array comes next, this is what follows it.
    fn after_placeholder<'a>(&self, item: usize, mut input: &'a [u8]) -> Option<&'a [u8]> {
        let counted = self.without_null(item);
        let Node { kind: Kind::Long, meaning: Meaning::Count(_), .. } = self.nodes[counted] else {
            return None;
        };
        let input = &mut input;
        if block(input).ok()? != PLACEHOLDER.len() as u64 {
            return None;
        }
        for byte in PLACEHOLDER.bytes() {
            if self.branch(item, input).ok()? != counted || long(input).ok()? != i64::from(byte) {
                return None;
            }
        }
        (block(input).ok()? == 0).then_some(*input)
    }

    /// Reads a value from the start of `input`, as JSON.
    pub fn read(&self, input: &mut &[u8], json: &mut String) -> Result<()> {
        json.clear();
        self.value(self.root, input, 0, json)
    }

    pub(super) fn value(
        &self,
        at: usize,
        input: &mut &[u8],
        depth: usize,
        json: &mut String,
    ) -> Result<()> {
        check_size(depth, json)?;
        let Node { kind, meaning, .. } = &self.nodes[at];
        let binary = |bytes: &[u8]| {
            if let Meaning::Decimal(scale) = meaning {
                decimal(bytes, *scale)
            } else {
                Ok(hex(bytes))
            }
        };
        match kind {
            Kind::Null => json.push_str("null"),
            Kind::Constant(value) => json.push_str(value),
            Kind::Boolean => json.push_str(if boolean(input)? { "true" } else { "false" }),
            Kind::Long => match meaning {
                Meaning::Count(count) => text::json_string(&count.text(long(input)?), json),
                _ => write!(json, "{}", long(input)?).expect("a string takes any text"),
            },
            Kind::Float => json.push_str(&float(f32::from_le_bytes(fixed(input)?))),
            Kind::Double => json.push_str(&float(f64::from_le_bytes(fixed(input)?))),
            Kind::Bytes => json.push_str(&binary(bytes(input)?)?),
            Kind::Fixed(size) => json.push_str(&binary(take(input, *size)?)?),
            Kind::String => {
                let text = string(input)?;
                text::json_string(meaning.string(text).as_deref().unwrap_or(text), json);
            }
            Kind::Duration => {
                let [months, days, millis] =
                    [fixed(input)?, fixed(input)?, fixed(input)?].map(u32::from_le_bytes);
                json.push_str(&format!("\"{months} months {days} days {millis} milliseconds\""));
            }
            Kind::Uuid => {
                text::json_string(&viewmill_change::uuid::text(&fixed::<16>(input)?), json)
            }
            Kind::Enum(symbols) => json.push_str(&symbols[choice(input, symbols.len())?]),
            Kind::Union(branches) => {
                self.value(branches[choice(input, branches.len())?], input, depth + 1, json)?
            }
            Kind::Record(_) if *meaning == Meaning::ScaledDecimal => {
                let scale = long(input)?;
                json.push_str(&decimal(bytes(input)?, scale)?);
            }
            Kind::Record(fields) => {
                json.push('{');
                let mut separator = "";
                for field in fields {
                    let start = *input;
                    for name in field.names() {
                        *input = start;
                        json.push_str(std::mem::replace(&mut separator, ","));
                        text::json_string(name, json);
                        json.push(':');
                        self.value(field.node, input, depth + 1, json)?;
                    }
                }
                json.push('}');
            }
            Kind::Array(item) | Kind::Map(item) => {
                let (is_map, mut separator) = (matches!(kind, Kind::Map(_)), "");
                json.push(if is_map { '{' } else { '[' });
                while let count @ 1.. = block(input)? {
                    for _ in 0..count {
                        json.push_str(std::mem::replace(&mut separator, ","));
                        if is_map {
                            text::json_string(string(input)?, json);
                            json.push(':');
                        }
                        self.value(*item, input, depth + 1, json)?;
                    }
                }
                json.push(if is_map { '}' } else { ']' });
            }
        }
        Ok(())
    }
}
