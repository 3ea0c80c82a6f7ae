//! The three formats of `COPY`, exactly as PostgreSQL has them: nothing is detected or passed over.

use std::borrow::Cow;

use bytes::{Buf, BufMut, BytesMut};
use viewmill_change::{Code, OptionList, Result};

use super::decode::sized;

pub(super) const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Text,
    Csv,
    Binary,
}

pub(super) struct CopyFormat {
    pub kind: Kind,
    pub header: bool,
    delimiter: u8,
    null: String,
    quote: u8,
}

/// None is NULL.
pub(super) type Field<'a> = Option<Cow<'a, [u8]>>;

impl CopyFormat {
    pub fn new(mut options: OptionList) -> Result<Self> {
        let kind = options
            .choice(
                "format",
                &[("text", Kind::Text), ("csv", Kind::Csv), ("binary", Kind::Binary)],
            )?
            .unwrap_or(Kind::Text);
        let mut format = match kind {
            Kind::Csv => {
                Self { kind, header: false, delimiter: b',', null: String::new(), quote: b'"' }
            }
            _ => Self { kind, header: false, delimiter: b'\t', null: "\\N".into(), quote: b'"' },
        };
        let switches = [
            ("true", true),
            ("on", true),
            ("1", true),
            ("false", false),
            ("off", false),
            ("0", false),
        ];
        // It only spares PostgreSQL some work.
        options.choice("freeze", &switches)?;
        if kind != Kind::Binary {
            format.header = options.choice("header", &switches)?.unwrap_or(false);
            format.null = options.text("null").unwrap_or(format.null);
            options.choice("encoding", &[("UTF8", ()), ("UTF-8", ())])?;
            for (name, byte) in [("delimiter", &mut format.delimiter), ("quote", &mut format.quote)]
                .into_iter()
                .take(1 + usize::from(kind == Kind::Csv))
            {
                match options.text(name) {
                    Some(text) if text.len() == 1 && !text.contains(['\r', '\n', '\\']) => {
                        *byte = text.as_bytes()[0]
                    }
                    Some(text) => {
                        return Err(OptionList::invalid(name, &text, "one ASCII character"));
                    }
                    None => {}
                }
            }
        }
        options.finish().map(|()| format)
    }

    /// Appends the field at `index` of a line of text or CSV.
    pub fn write(&self, index: usize, field: Option<&str>, out: &mut BytesMut) {
        if index > 0 {
            out.put_u8(self.delimiter);
        }
        let Some(text) = field else {
            return out.put_slice(self.null.as_bytes());
        };
        let is_special = |byte: u8| [self.delimiter, self.quote, b'\n', b'\r'].contains(&byte);
        let quotes = usize::from(
            self.kind == Kind::Csv
                && (text == self.null || text == "\\." || text.bytes().any(is_special)),
        );
        out.put_bytes(self.quote, quotes);
        for byte in text.bytes() {
            match (self.kind, byte) {
                (Kind::Csv, _) => out.put_bytes(byte, 1 + usize::from(byte == self.quote)),
                (_, b'\n') => out.put_slice(b"\\n"),
                (_, b'\r') => out.put_slice(b"\\r"),
                (_, b'\t') => out.put_slice(b"\\t"),
                _ if byte == b'\\' || byte == self.delimiter => out.put_slice(&[b'\\', byte]),
                _ => out.put_u8(byte),
            }
        }
        out.put_bytes(self.quote, quotes);
    }

    /// The data without what comes before its first row.
    pub fn body<'a>(&self, mut data: &'a [u8]) -> Result<&'a [u8]> {
        if self.kind == Kind::Binary {
            return data
                .strip_prefix(BINARY_HEADER)
                .ok_or_else(|| Code::BadText.error("the data lacks the header of a binary COPY"));
        }
        data = data.strip_prefix("\u{feff}".as_bytes()).unwrap_or(data);
        if self.header {
            self.read(&mut data)?;
        }
        Ok(data)
    }

    /// Takes the next row, if there is one.
    pub fn read<'a>(&self, data: &mut &'a [u8]) -> Result<Option<Vec<Field<'a>>>> {
        if self.kind == Kind::Binary {
            if data.is_empty() || *data == [0xff, 0xff] {
                return Ok(None);
            }
            let row = data
                .try_get_u16()
                .ok()
                .and_then(|count| (0..count).map(|_| Some(sized(data)?.map(Cow::from))).collect());
            return row.map(Some).ok_or_else(|| Code::BadText.error("the row is cut short"));
        }
        if data.is_empty() || data.len() < 5 && data.trim_ascii_end() == b"\\." {
            return Ok(None);
        }
        let mut row = Vec::new();
        loop {
            let (mut quoted, mut escaped, mut is_plain) = (false, false, true);
            let end = data.iter().position(|&byte| {
                match self.kind {
                    _ if std::mem::take(&mut escaped) => {}
                    Kind::Csv if byte == self.quote => (quoted, is_plain) = (!quoted, false),
                    Kind::Text if byte == b'\\' => (escaped, is_plain) = (true, false),
                    _ => return !quoted && [self.delimiter, b'\n', b'\r'].contains(&byte),
                }
                false
            });
            if quoted {
                return Err(Code::BadText.error("a quote is never closed"));
            }
            let (written, rest) = data.split_at(end.unwrap_or(data.len()));
            row.push(
                (written != self.null.as_bytes()).then(|| {
                    if is_plain { written.into() } else { self.unescaped(written).into() }
                }),
            );
            *data = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
            if rest.first() != Some(&self.delimiter) {
                return Ok(Some(row));
            }
        }
    }

    fn unescaped(&self, mut written: &[u8]) -> Vec<u8> {
        let (mut bytes, mut quoted) = (Vec::new(), false);
        while let Some(&byte) = written.split_off_first() {
            if self.kind == Kind::Csv && byte == self.quote {
                let is_doubled = quoted && written.first() == Some(&self.quote);
                if is_doubled { bytes.extend(written.split_off_first()) } else { quoted = !quoted }
            } else if self.kind == Kind::Text && byte == b'\\' && !written.is_empty() {
                let (skip, radix, most) = if written[0] == b'x' { (1, 16, 2) } else { (0, 8, 3) };
                let digits = Vec::from_iter(
                    written[skip..]
                        .iter()
                        .take(most)
                        .map_while(|&digit| char::from(digit).to_digit(radix)),
                );
                let control = b"bfnrtv"
                    .iter()
                    .position(|letter| *letter == written[0])
                    .map(|at| b"\x08\x0c\n\r\t\x0b"[at]);
                let code = digits.iter().copied().reduce(|code, digit| code * radix + digit);
                bytes.push(code.map_or(control.unwrap_or(written[0]), |code| code as u8));
                written = &written[code.map_or(1, |_| skip + digits.len())..];
            } else {
                bytes.push(byte);
            }
        }
        bytes
    }
}
