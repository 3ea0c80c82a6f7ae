//! Bytes as UTF-8 text, for files, messages and scripts alike. A byte order mark wins over the
//! encoding that was given, and nothing else is detected.
//!
//! Bytes that are invalid in their encoding stay invalid, so they spoil only the record that they are in.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use encoding_rs::{DecoderResult, Encoding, UTF_8};
use viewmill_change::{Code, Error, Result};

use crate::input::Bytes;

const READ_BYTES: usize = 128 << 10;
/// No UTF-8 has this byte.
const INVALID: u8 = 0xff;

/// The error for a record with invalid bytes.
pub(crate) fn not_utf8() -> Error {
    Code::BadText.error("the text is not UTF-8, or not in the encoding that was given").with_hint(
        "set encoding, as in encoding = 'windows-1252' or 'utf-16le'; \
         or, for a file that is compressed, set compression = 'gzip' or 'zstd'",
    )
}

/// The text of a whole message.
pub(crate) fn decoded<'a>(bytes: &'a [u8], encoding: &'static Encoding) -> Result<Cow<'a, str>> {
    match encoding.decode(bytes) {
        (text, _, false) => Ok(text),
        (_, _, true) => Err(not_utf8()),
    }
}

/// The text of the SQL script that is called `name`.
pub fn script_text(bytes: &[u8], name: &str) -> Result<String> {
    let (text, _, has_invalid) = UTF_8.decode(bytes);
    if !has_invalid {
        return Ok(text.into());
    }
    let valid = text.chars().take_while(|letter| *letter != char::REPLACEMENT_CHARACTER);
    let line = 1 + valid.filter(|letter| *letter == '\n').count();
    let error = Code::BadEncoding.error("the text is not UTF-8").at(format_args!("{name}:{line}"));
    Err(error.with_hint("save the script as UTF-8"))
}

pub(crate) struct Text {
    input: Bytes,
    decoder: encoding_rs::Decoder,
    raw: Vec<u8>,
    /// The text at hand is `start..end` of this, and ends with a whole character.
    text: Vec<u8>,
    start: usize,
    end: usize,
    has_ended: bool,
    /// Until this is set, all the text so far is valid.
    pub has_invalid: bool,
}

impl Text {
    pub fn new(input: Bytes, decoder: encoding_rs::Decoder) -> Self {
        Self {
            input,
            decoder,
            raw: vec![0; READ_BYTES],
            text: Vec::new(),
            start: 0,
            end: 0,
            has_ended: false,
            has_invalid: false,
        }
    }

    /// Adds to the text at hand.
    fn decode_more(&mut self) -> io::Result<()> {
        let count = self.input.read(&mut self.raw)?;
        self.has_ended = count == 0;
        let mut done = 0;
        loop {
            // No byte gives more than three, and the decoder may hold a few from the last read.
            let room = self.end + 3 * (count - done) + 16;
            if self.text.len() < room {
                self.text.resize(room, 0);
            }
            let (result, read, written) = self.decoder.decode_to_utf8_without_replacement(
                &self.raw[done..count],
                &mut self.text[self.end..],
                self.has_ended,
            );
            done += read;
            self.end += written;
            let (length, after) = match result {
                DecoderResult::InputEmpty => return Ok(()),
                DecoderResult::OutputFull => continue,
                DecoderResult::Malformed(length, after) => (length.into(), usize::from(after)),
            };
            // A rejected record of UTF-8 is kept with the bytes that it had.
            let invalid = match done.checked_sub(length + after) {
                Some(first) if self.decoder.encoding() == UTF_8 => &self.raw[first..][..length],
                _ => &[INVALID],
            };
            self.text[self.end..][..invalid.len()].copy_from_slice(invalid);
            self.end += invalid.len();
            self.has_invalid = true;
        }
    }

    /// The next text, with at least so many `lines` unless it is all there is or has over `most` bytes.
    pub fn peek(&mut self, lines: usize, most: usize) -> io::Result<&[u8]> {
        while !self.has_ended
            && self.end - self.start < most
            && memchr::memchr2_iter(b'\n', b'\r', &self.text[self.start..self.end]).count() < lines
        {
            self.decode_more()?;
        }
        Ok(&self.text[self.start..self.end])
    }

    /// Takes `byte` if it comes next.
    pub fn skip(&mut self, byte: u8) -> io::Result<bool> {
        let is_next = self.fill_buf()?.first() == Some(&byte);
        self.consume(is_next.into());
        Ok(is_next)
    }

    /// Takes the rest of a line with its LF, CRLF or CR, and says whether it had one. `take` is
    /// given the line in parts.
    pub fn take_line(&mut self, mut take: impl FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        loop {
            let text = self.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', text);
            let length = end.unwrap_or(text.len());
            take(&text[..length])?;
            self.consume(length);
            if end.is_some() {
                self.skip(b'\r')?;
                self.skip(b'\n')?;
                return Ok(true);
            } else if length == 0 {
                return Ok(false);
            }
        }
    }
}

impl Read for Text {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|count| self.consume(*count))
    }
}

impl BufRead for Text {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.start == self.end && !self.has_ended {
            self.start = 0;
            self.end = 0;
            self.decode_more()?;
        }
        Ok(&self.text[self.start..self.end])
    }

    fn consume(&mut self, count: usize) {
        self.start += count;
    }
}
