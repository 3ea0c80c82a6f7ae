//! Turns bytes into text and back, and hashes them.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::Md5;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};
use viewmill_change::{Code, Result};

use super::columns::{Raw, Writer, write1, write2};
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Given, Kind::*, Typing};

/// A text stands for its UTF-8 bytes only in ruled entries. Listed ones would also draw quoted
/// literals, which PostgreSQL reads as bytes here.
pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("encode", &[Bytes, Text], Text, |call| write2(call, encode)).doc(
        "The bytes as text in the format `hex`, `escape`, `base64`, or `base64pad`, which is \
         `base64` without line breaks.",
    ),
    Function::ruled("encode", ("TEXT, TEXT", "TEXT"), encodes_text, |call| write2(call, encode)),
    Function::new("decode", &[Text, Text], Bytes, |call| write2(call, decode))
        .doc("The bytes that a text stands for in a format of `encode`."),
    Function::new("decode", &[Bytes, Text], Bytes, |call| write2(call, decode)),
    Function::new("convert_to", &[Text, Text], Bytes, |call| call.map2(convert_to))
        .doc("The bytes of a text in an encoding, which must be `UTF8`."),
    Function::new("convert_from", &[Bytes, Text], Text, |call| call.map2(convert_from))
        .doc("The text that bytes hold in an encoding, which must be `UTF8`."),
    Function::new("to_hex", &[Int4], Text, |call| write1(call, int4_to_hex))
        .never_fails()
        .doc("The number in hexadecimal. A negative one is in two's complement."),
    Function::new("to_hex", &[Int8], Text, |call| write1(call, int8_to_hex)).never_fails(),
    Function::new("md5", &[Text], Text, |call| write1(call, md5_in_hex))
        .never_fails()
        .doc("The MD5 hash, in hexadecimal."),
    Function::new("md5", &[Bytes], Text, |call| write1(call, md5_in_hex)).never_fails(),
    Function::new("sha224", &[Bytes], Bytes, hash::<Sha224>).never_fails().doc("The SHA-224 hash."),
    Function::ruled("sha224", ("TEXT", "BYTEA"), hashes_text, hash::<Sha224>).never_fails(),
    Function::new("sha256", &[Bytes], Bytes, hash::<Sha256>).never_fails().doc("The SHA-256 hash."),
    Function::ruled("sha256", ("TEXT", "BYTEA"), hashes_text, hash::<Sha256>).never_fails(),
    Function::new("sha384", &[Bytes], Bytes, hash::<Sha384>).never_fails().doc("The SHA-384 hash."),
    Function::ruled("sha384", ("TEXT", "BYTEA"), hashes_text, hash::<Sha384>).never_fails(),
    Function::new("sha512", &[Bytes], Bytes, hash::<Sha512>).never_fails().doc("The SHA-512 hash."),
    Function::ruled("sha512", ("TEXT", "BYTEA"), hashes_text, hash::<Sha512>).never_fails(),
];

/// The bytes that one line of base64 holds, in 76 characters.
const LINE_BYTES: usize = 57;
const HEX_DIGITS: &[u8; 16] = b"0123456789abcdef";

fn takes_texts(given: &[Given], count: usize, returns: DataType) -> Option<Typing> {
    let is_text = |given: &Given| matches!(given.data_type, DataType::Utf8 | DataType::Null);
    if given.len() != count || !given.iter().all(is_text) {
        return None;
    }
    Some(Typing { takes: vec![DataType::Utf8; count], returns })
}

fn encodes_text(given: &[Given]) -> Option<Typing> {
    takes_texts(given, 2, DataType::Utf8)
}

fn hashes_text(given: &[Given]) -> Option<Typing> {
    takes_texts(given, 1, DataType::Binary)
}

fn hash<D: Digest>(call: &Arguments) -> Result<ArrayRef> {
    write1(call, |value: Raw, out| out.push(&D::digest(value.0)[..]))
}

fn md5_in_hex(value: Raw, out: &mut Writer) -> Result<()> {
    encode_hex(&Md5::digest(value.0)[..], out)
}

fn int4_to_hex(number: i32, out: &mut Writer) -> Result<()> {
    int8_to_hex(i64::from(number as u32), out)
}

fn int8_to_hex(number: i64, out: &mut Writer) -> Result<()> {
    let bits = number as u64;
    for digit in (0..=bits.max(1).ilog2() / 4).rev() {
        out.push([HEX_DIGITS[((bits >> (4 * digit)) & 15) as usize]])?;
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Format {
    Hex,
    Escape,
    Base64 { has_lines: bool },
}

impl Format {
    fn named(name: &str) -> Result<Self> {
        let formats = [
            ("hex", Format::Hex),
            ("base64", Format::Base64 { has_lines: true }),
            ("escape", Format::Escape),
            ("base64pad", Format::Base64 { has_lines: false }),
        ];
        for (known, format) in formats {
            if name.eq_ignore_ascii_case(known) {
                return Ok(format);
            }
        }
        let error = Code::BadOption.error(format!("\"{name}\" is not a format for bytes"));
        Err(error.with_hint("use hex, base64 or escape"))
    }
}

fn encode(value: Raw, format: &str, out: &mut Writer) -> Result<()> {
    match Format::named(format)? {
        Format::Hex => encode_hex(value.0, out),
        Format::Escape => encode_escape(value.0, out),
        Format::Base64 { has_lines } => encode_base64(value.0, has_lines, out),
    }
}

fn decode(value: Raw, format: &str, out: &mut Writer) -> Result<()> {
    match Format::named(format)? {
        Format::Hex => decode_hex(value.0, out),
        Format::Escape => decode_escape(value.0, out),
        Format::Base64 { .. } => decode_base64(value.0, out),
    }
}

fn encode_hex(bytes: &[u8], out: &mut Writer) -> Result<()> {
    for &byte in bytes {
        out.push([HEX_DIGITS[usize::from(byte >> 4)], HEX_DIGITS[usize::from(byte & 15)]])?;
    }
    Ok(())
}

fn encode_escape(bytes: &[u8], out: &mut Writer) -> Result<()> {
    for &byte in bytes {
        match byte {
            b'\\' => out.push(r"\\")?,
            1..=127 => out.push([byte])?,
            _ => out.push([b'\\', b'0' + byte / 64, b'0' + byte / 8 % 8, b'0' + byte % 8])?,
        }
    }
    Ok(())
}

fn encode_base64(bytes: &[u8], has_lines: bool, out: &mut Writer) -> Result<()> {
    let mut line = [0; LINE_BYTES / 3 * 4];
    for chunk in bytes.chunks(LINE_BYTES) {
        let length = STANDARD.encode_slice(chunk, &mut line).expect("a line holds a chunk");
        out.push(&line[..length])?;
        if has_lines && chunk.len() == LINE_BYTES {
            out.push("\n")?;
        }
    }
    Ok(())
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\n' | b'\r')
}

fn decode_hex(text: &[u8], out: &mut Writer) -> Result<()> {
    let mut rest = text.iter().copied();
    while let Some(first) = rest.find(|&byte| !is_blank(byte)) {
        let high = char::from(first).to_digit(16);
        let low = rest.next().and_then(|second| char::from(second).to_digit(16));
        let (Some(high), Some(low)) = (high, low) else {
            return Err(Code::BadOption.error("decode: hex must be pairs of hexadecimal digits"));
        };
        out.push([(high * 16 + low) as u8])?;
    }
    Ok(())
}

fn decode_escape(mut text: &[u8], out: &mut Writer) -> Result<()> {
    loop {
        let (byte, length) = match *text {
            [] => return Ok(()),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', ..] => {
                ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), 4)
            }
            [b'\\', ..] => {
                let message = "decode: a backslash needs another, or three octal digits, after it";
                return Err(Code::BadText.error(message));
            }
            [byte, ..] => (byte, 1),
        };
        out.push([byte])?;
        text = &text[length..];
    }
}

/// PostgreSQL takes more than the standard allows: blanks anywhere, and further groups of four
/// after a padded one, each of which gives as few bytes as that one.
fn decode_base64(text: &[u8], out: &mut Writer) -> Result<()> {
    let invalid = |fault: &str| Code::BadOption.error(format!("decode: the base64 text {fault}"));
    let mut bits = 0_u32;
    let mut symbols = 0;
    let mut group_bytes = 3;
    for &symbol in text {
        let value = match symbol {
            b'A'..=b'Z' => symbol - b'A',
            b'a'..=b'z' => symbol - b'a' + 26,
            b'0'..=b'9' => symbol - b'0' + 52,
            b'+' => 62,
            b'/' => 63,
            b'=' if group_bytes < 3 => 0,
            b'=' if symbols >= 2 => {
                group_bytes = symbols - 1;
                0
            }
            _ if is_blank(symbol) => continue,
            _ => return Err(invalid("has a character that cannot stand there")),
        };
        bits = (bits << 6) | u32::from(value);
        symbols += 1;
        if symbols == 4 {
            out.push(&bits.to_be_bytes()[1..=group_bytes])?;
            symbols = 0;
        }
    }
    if symbols > 0 {
        return Err(invalid("is cut short").with_hint("pad it with \"=\" to a multiple of four"));
    }
    Ok(())
}

fn require_utf8(encoding: &str) -> Result<()> {
    let letters = encoding.bytes().filter(u8::is_ascii_alphanumeric);
    let letters = letters.map(|letter| letter.to_ascii_lowercase());
    if letters.clone().eq(*b"utf8") || letters.eq(*b"unicode") {
        return Ok(());
    }
    let message = format!("the encoding \"{encoding}\" is not supported");
    Err(Code::Unsupported.error(message).with_hint("use UTF8"))
}

fn convert_to<'a>(text: &'a str, encoding: &str) -> Result<&'a [u8]> {
    require_utf8(encoding)?;
    Ok(text.as_bytes())
}

fn convert_from<'a>(bytes: &'a [u8], encoding: &str) -> Result<&'a str> {
    require_utf8(encoding)?;
    match std::str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text),
        _ => Err(Code::BadEncoding.error("convert_from: the bytes are not a text in UTF-8")),
    }
}
