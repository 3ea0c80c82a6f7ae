//! One value of Avro's binary form, as JSON.

use std::fmt::Write;
use std::io::Read;

use viewmill_change::{Code, Result, text};

use super::schema::{Kind, Node};
use super::{MAX_DEPTH, Schema, bad};
use crate::MAX_RECORD_BYTES;
use crate::meaning::{Meaning, decimal, hex, out_of_range};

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

impl Schema {
    /// Reads a value from the start of `input`.
    pub fn read(&self, input: &mut &[u8], json: &mut String) -> Result<()> {
        json.clear();
        self.value(self.root, input, 0, json)
    }

    fn value(&self, at: usize, input: &mut &[u8], depth: usize, json: &mut String) -> Result<()> {
        if depth > MAX_DEPTH || json.len() > MAX_RECORD_BYTES {
            return Err(Code::Limit.error(format!(
                "the record is nested over {MAX_DEPTH} deep, or has over {} MiB as text",
                MAX_RECORD_BYTES >> 20
            )));
        }
        let Node { kind, meaning, .. } = &self.nodes[at];
        let binary = |bytes: &[u8]| {
            if let Meaning::Decimal(scale) = meaning {
                decimal(bytes, *scale)
            } else {
                Ok(hex(bytes))
            }
        };
        let choice = |input: &mut &[u8], count: usize| {
            Some(long(input)? as usize)
                .filter(|at| *at < count)
                .ok_or_else(|| bad("a union or an enum has no such choice"))
        };
        match kind {
            Kind::Null => json.push_str("null"),
            Kind::Boolean => json.push_str(match fixed(input)? {
                [0] => "false",
                [1] => "true",
                _ => return Err(bad("a boolean is neither 0 nor 1")),
            }),
            Kind::Long if *meaning == Meaning::Plain => {
                write!(json, "{}", long(input)?).expect("a string takes any text")
            }
            Kind::Long => {
                let count = long(input)?;
                // One that is out of range only matters if a column takes it.
                text::json_string(
                    &meaning.count(count).unwrap_or_else(|| out_of_range(count).to_string()),
                    json,
                );
            }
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
                let digits = format!("{:032x}", u128::from_be_bytes(fixed(input)?));
                text::json_string(
                    &[0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &digits[part]).join("-"),
                    json,
                );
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
                for (index, (name, field)) in fields.iter().enumerate() {
                    json.push_str(if index > 0 { "," } else { "" });
                    text::json_string(name, json);
                    json.push(':');
                    self.value(*field, input, depth + 1, json)?;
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
