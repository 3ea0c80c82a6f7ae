//! The three formats of `COPY`, exactly as PostgreSQL has them: nothing is detected or passed over.

mod encoding;

use std::borrow::Cow;

use bytes::{Buf, BufMut, BytesMut};
use viewmill_change::{Code, OptionList, Result, text};

use encoding::CopyEncoding;

pub const BINARY_COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

#[derive(Clone, Copy, PartialEq)]
pub enum CopyKind {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, PartialEq)]
enum Header {
    None,
    Any,
    /// It must have the columns' names.
    Matching,
}

pub struct CopyFormat {
    pub kind: CopyKind,
    /// The names of the columns that are copied.
    names: Vec<String>,
    header: Header,
    delimiter: u8,
    null: String,
    quote: u8,
    escape: u8,
    encoding: CopyEncoding,
    /// For each column, whether `FORCE_QUOTE`, `FORCE_NULL` and `FORCE_NOT_NULL` name it.
    forces_quotes: Vec<bool>,
    forces_null: Vec<bool>,
    forces_not_null: Vec<bool>,
}

/// None is NULL.
pub type CopyField<'a> = Option<Cow<'a, [u8]>>;

fn character(options: &mut OptionList, name: &'static str) -> Result<Option<u8>> {
    match options.text(name) {
        Some(text) if text.len() != 1 || text.contains(['\r', '\n']) => {
            Err(OptionList::invalid(name, &text, "one ASCII character"))
        }
        text => Ok(text.map(|text| text.as_bytes()[0])),
    }
}

/// For each of the columns that are `copied`, whether the option lists it. The table has `all`.
fn listed(
    options: &mut OptionList,
    option: &'static str,
    copied: &[String],
    all: &[String],
) -> Result<Vec<bool>> {
    let names = options.list(option).unwrap_or_default();
    if names == ["*"] {
        return Ok(vec![true; copied.len()]);
    }
    match names.iter().find(|name| !copied.contains(name)) {
        None => Ok(copied.iter().map(|name| names.contains(name)).collect()),
        Some(name) if all.contains(name) => Err(Code::BadColumnReference
            .error(format!("option \"{option}\": column \"{name}\" is not copied"))),
        Some(name) => Err(crate::header::no_column(name, all.iter())),
    }
}

impl CopyFormat {
    /// For a `COPY` of the columns with these `names`. One into a table gives `all` that has.
    pub fn new(
        mut options: OptionList,
        names: Vec<String>,
        all: Option<&[String]>,
    ) -> Result<Self> {
        let kinds =
            [("text", CopyKind::Text), ("csv", CopyKind::Csv), ("binary", CopyKind::Binary)];
        let kind = options.choice("format", &kinds)?.unwrap_or(CopyKind::Text);
        let is_csv = kind == CopyKind::Csv;
        let mut format = Self {
            kind,
            header: Header::None,
            delimiter: if is_csv { b',' } else { b'\t' },
            null: if is_csv { "" } else { "\\N" }.into(),
            quote: b'"',
            escape: b'"',
            encoding: CopyEncoding::UTF8,
            forces_quotes: Vec::new(),
            forces_null: Vec::new(),
            forces_not_null: Vec::new(),
            names,
        };
        let mut switches = Vec::from_iter(["true", "on", "1"].map(|word| (word, Header::Any)));
        switches.extend(["false", "off", "0"].map(|word| (word, Header::None)));
        // It only spares PostgreSQL some work.
        options.choice("freeze", &switches)?;
        if kind != CopyKind::Binary {
            switches.extend(all.map(|_| ("match", Header::Matching)));
            format.header = options.choice("header", &switches)?.unwrap_or(Header::None);
            format.null = options.text("null").unwrap_or(format.null);
            format.delimiter = character(&mut options, "delimiter")?.unwrap_or(format.delimiter);
            if let Some(name) = options.text("encoding") {
                format.encoding = CopyEncoding::named(&name)?;
            }
        }
        let (own, misplaced): (_, &[_]) = match all {
            Some(_) => ("COPY TO", &["force_quote"]),
            None => ("COPY FROM", &["force_null", "force_not_null"]),
        };
        if let Some(name) = misplaced.iter().find(|name| options.get(name).is_some()) {
            let message = format!("{} can be used only with {own}", name.to_uppercase());
            return Err(Code::Unsupported.error(message));
        }
        if is_csv {
            format.quote = character(&mut options, "quote")?.unwrap_or(format.quote);
            format.escape = character(&mut options, "escape")?.unwrap_or(format.quote);
            let names = &format.names;
            if let Some(all) = all {
                format.forces_null = listed(&mut options, "force_null", names, all)?;
                format.forces_not_null = listed(&mut options, "force_not_null", names, all)?;
            } else {
                format.forces_quotes = listed(&mut options, "force_quote", names, names)?;
            }
        }
        if format.delimiter == if is_csv { format.quote } else { b'\\' } {
            let given = char::from(format.delimiter).to_string();
            return Err(OptionList::invalid(
                "delimiter",
                &given,
                "a character with no other meaning",
            ));
        }
        options.finish().map(|()| format)
    }

    pub fn has_header(&self) -> bool {
        self.header != Header::None
    }

    pub fn write_header(&self, out: &mut BytesMut) -> Result<()> {
        let start = out.len();
        for (index, name) in self.names.iter().enumerate() {
            self.write_quoted(index, Some(name), false, out);
        }
        self.end_line(start, out)
    }

    /// Appends the field at `index` of a line of text or CSV.
    pub fn write(&self, index: usize, field: Option<&str>, out: &mut BytesMut) {
        self.write_quoted(index, field, self.forces_quotes.get(index) == Some(&true), out);
    }

    fn write_quoted(&self, index: usize, field: Option<&str>, is_forced: bool, out: &mut BytesMut) {
        if index > 0 {
            out.put_u8(self.delimiter);
        }
        let Some(text) = field else {
            return out.put_slice(self.null.as_bytes());
        };
        let is_special = |byte: u8| [self.delimiter, self.quote, b'\n', b'\r'].contains(&byte);
        let is_quoted = self.kind == CopyKind::Csv
            && (is_forced || text == self.null || text == "\\." || text.bytes().any(is_special));
        out.put_bytes(self.quote, is_quoted.into());
        for byte in text.bytes() {
            match (self.kind, byte) {
                _ if is_quoted && (byte == self.quote || byte == self.escape) => {
                    out.put_slice(&[self.escape, byte])
                }
                (CopyKind::Csv, _) => out.put_u8(byte),
                (_, b'\n') => out.put_slice(b"\\n"),
                (_, b'\r') => out.put_slice(b"\\r"),
                (_, b'\t') => out.put_slice(b"\\t"),
                _ if byte == b'\\' || byte == self.delimiter => out.put_slice(&[b'\\', byte]),
                _ => out.put_u8(byte),
            }
        }
        out.put_bytes(self.quote, is_quoted.into());
    }

    /// Ends the line that began at `start` of `out`, and puts it in its encoding.
    pub fn end_line(&self, start: usize, out: &mut BytesMut) -> Result<()> {
        out.put_u8(b'\n');
        if let Some(bytes) = self.encoding.encode(&out[start..])? {
            out.truncate(start);
            out.put_slice(&bytes);
        }
        Ok(())
    }

    /// The data as [`Self::read`] takes it, which is UTF-8 unless it is binary.
    pub fn decoded<'a>(&self, data: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        if self.kind == CopyKind::Binary {
            return Ok(data.into());
        }
        Ok(match self.encoding.decode(data)? {
            Cow::Borrowed(text) => text.as_bytes().into(),
            Cow::Owned(text) => text.into_bytes().into(),
        })
    }

    /// Takes what comes before the first row.
    pub fn read_header(&self, data: &mut &[u8]) -> Result<()> {
        if self.kind == CopyKind::Binary {
            let lacking = || Code::BadCopy.error("the data lacks the header of a binary COPY");
            *data = data.strip_prefix(BINARY_COPY_HEADER).ok_or_else(lacking)?;
        } else if self.has_header() {
            let found = self.read(data)?.unwrap_or_default();
            let names = self.names.iter().map(|name| Some(name.as_bytes()));
            if self.header == Header::Matching && !found.iter().map(|it| it.as_deref()).eq(names) {
                let names = text::shortened(self.names.join(", "));
                return Err(
                    Code::BadCopy.error(format!("the header does not have just the names {names}"))
                );
            }
        }
        Ok(())
    }

    /// Takes the next row, if there is one.
    pub fn read<'a>(&self, data: &mut &'a [u8]) -> Result<Option<Vec<CopyField<'a>>>> {
        if self.kind == CopyKind::Binary {
            if data.is_empty() || *data == [0xff, 0xff] {
                return Ok(None);
            }
            return binary_row(data)
                .map(Some)
                .ok_or_else(|| Code::BadCopy.error("the row is cut short"));
        }
        if data.is_empty() || data.len() < 5 && data.trim_ascii_end() == b"\\." {
            return Ok(None);
        }
        let mut row = Vec::new();
        loop {
            let (end, is_plain) = self.field_end(data)?;
            let (written, rest) = data.split_at(end);
            let value = if is_plain { Cow::from(written) } else { self.unescaped(written).into() };
            let is_null = match written == self.null.as_bytes() {
                true => self.forces_not_null.get(row.len()) != Some(&true),
                false => {
                    self.forces_null.get(row.len()) == Some(&true) && value == self.null.as_bytes()
                }
            };
            row.push((!is_null).then_some(value));
            *data = rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or_default();
            if rest.first() != Some(&self.delimiter) {
                return Ok(Some(row));
            }
        }
    }

    /// Whether the byte before `rest`, which is inside quotes, only escapes the next one.
    fn escapes(&self, byte: u8, rest: &[u8]) -> bool {
        byte == self.escape
            && rest.first().is_some_and(|next| [self.quote, self.escape].contains(next))
    }

    /// Where the field at the start of `data` ends, and whether it is written as it is.
    fn field_end(&self, data: &[u8]) -> Result<(usize, bool)> {
        let mut is_quoted = false;
        let mut is_plain = true;
        let mut at = 0;
        while let Some(&byte) = data.get(at) {
            match self.kind {
                _ if is_quoted && self.escapes(byte, &data[at + 1..]) => at += 1,
                CopyKind::Csv if byte == self.quote => {
                    is_quoted = !is_quoted;
                    is_plain = false;
                }
                CopyKind::Text if byte == b'\\' => {
                    at += 1;
                    is_plain = false;
                }
                _ if !is_quoted && [self.delimiter, b'\n', b'\r'].contains(&byte) => break,
                _ => {}
            }
            at += 1;
        }
        if is_quoted {
            return Err(Code::BadCopy.error("a quote is never closed"));
        }
        Ok((at.min(data.len()), is_plain))
    }

    fn unescaped(&self, mut written: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut is_quoted = false;
        while let Some(&byte) = written.split_off_first() {
            if is_quoted && self.escapes(byte, written) {
                bytes.extend(written.split_off_first());
            } else if self.kind == CopyKind::Csv && byte == self.quote {
                is_quoted = !is_quoted;
            } else if self.kind == CopyKind::Text && byte == b'\\' && !written.is_empty() {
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

/// None if the bytes end too soon.
fn binary_row<'a>(data: &mut &'a [u8]) -> Option<Vec<CopyField<'a>>> {
    let count = data.try_get_u16().ok()?;
    let field = |_| match data.try_get_i32().ok()? {
        -1 => Some(None),
        length => Some(Some(data.split_off(..usize::try_from(length).ok()?)?.into())),
    };
    (0..count).map(field).collect()
}
