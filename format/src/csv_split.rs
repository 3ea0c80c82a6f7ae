//! CSV text as records of fields. A line with no quote is cut at its delimiters here, many bytes at
//! a time, and `csv_core` takes the others.

use std::io::BufRead;

use csv_core::{ReadFieldResult, ReaderBuilder};
use viewmill_change::{Code, Result};

use crate::{MAX_RECORD_BYTES, too_long};

const BLOCK_BYTES: usize = 64;

/// A bit for each byte of `block` that is `wanted`.
fn places(block: &[u8; BLOCK_BYTES], wanted: u8) -> u64 {
    let same = block.map(|byte| u8::from(byte == wanted));
    // The product gathers the low bits of eight bytes in its top byte.
    let bits = |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    same.as_chunks().0.iter().rev().fold(0, |all, word| all << 8 | bits(word))
}

pub(crate) struct Splitter<R> {
    input: R,
    core: csv_core::Reader,
    delimiter: u8,
    quote: Option<u8>,
    bytes: Vec<u8>,
    /// The bytes between two fields in `bytes`.
    gap: usize,
    /// Each field's end in `bytes`, and whether it had quotes.
    ends: Vec<(usize, bool)>,
    /// The line on which the record starts.
    pub line: u64,
    /// Lines that `core` has not counted.
    other_lines: u64,
    last_was_return: bool,
    /// What is wrong with the record's quotes.
    bad_quotes: Option<&'static str>,
    /// Spaces before a field are padding.
    pub skips_spaces: bool,
    /// The text ended before the record's line did.
    pub is_unfinished: bool,
    /// The record as it was written, if that is wanted.
    pub written: Option<Vec<u8>>,
}

impl<R: BufRead> Splitter<R> {
    pub fn new(input: R, delimiter: u8, quote: Option<u8>, skipped_lines: usize) -> Self {
        Self {
            input,
            core: ReaderBuilder::new()
                .delimiter(delimiter)
                .quoting(quote.is_some())
                .quote(quote.unwrap_or(0))
                .build(),
            delimiter,
            quote,
            gap: 0,
            bytes: vec![0; 1024],
            ends: Vec::new(),
            line: 0,
            other_lines: skipped_lines as u64,
            last_was_return: false,
            bad_quotes: None,
            skips_spaces: false,
            is_unfinished: false,
            written: None,
        }
    }

    /// Moves to the next record, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            let Some(&byte) = self.input.fill_buf()?.first() else {
                return Ok(false);
            };
            if byte != b'\n' && byte != b'\r' {
                break;
            }
            self.other_lines += u64::from(byte == b'\r' || !self.last_was_return);
            self.last_was_return = byte == b'\r';
            self.input.consume(1);
        }
        self.ends.clear();
        self.written.iter_mut().for_each(Vec::clear);
        self.line = self.core.line() + self.other_lines;
        self.bad_quotes = None;
        if !self.skips_spaces && self.take_plain_line()? {
            return Ok(true);
        }
        self.gap = 0;
        let (mut filled, mut quoted, mut raw_bytes, mut last_two) = (0, None, 0, [0; 2]);
        loop {
            let buffered = self.input.fill_buf()?;
            // A last line with no end gets one here. If the record goes on past it, a quote is open.
            let (input, at_end) =
                if buffered.is_empty() { (&b"\n"[..], true) } else { (buffered, false) };
            if self.skips_spaces && quoted.is_none() && input[0] == b' ' && !self.ends.is_empty() {
                self.input.consume(1);
                continue;
            }
            let has_quotes = *quoted.get_or_insert(Some(input[0]) == self.quote);
            let (result, read, written) = self.core.read_field(input, &mut self.bytes[filled..]);
            self.last_was_return = read > 0 && input[read - 1] == b'\r';
            input[read.saturating_sub(2)..read]
                .iter()
                .for_each(|&byte| last_two = [last_two[1], byte]);
            self.written.iter_mut().for_each(|written| written.extend_from_slice(&input[..read]));
            self.is_unfinished = at_end;
            self.input.consume(if at_end { 0 } else { read });
            (filled, raw_bytes) = (filled + written, raw_bytes + read);
            if filled + self.ends.len() > MAX_RECORD_BYTES {
                return Err(too_long(self.line).with_hint("look for a quote that is not closed"));
            }
            match result {
                ReadFieldResult::OutputFull => self.bytes.resize(self.bytes.len() * 2, 0),
                ReadFieldResult::InputEmpty if !at_end => {}
                _ => {
                    self.ends.push((filled, has_quotes));
                    let value = self.field(self.width() - 1).0;
                    // The value, with its own quotes doubled, in two more, and then one separator.
                    let well_quoted = || {
                        value.len()
                            + value.iter().filter(|&&byte| Some(byte) == self.quote).count()
                            + 3
                            == raw_bytes
                            && Some(last_two[0]) == self.quote
                    };
                    if result == ReadFieldResult::InputEmpty {
                        self.bad_quotes = Some("a quote is never closed");
                    } else if has_quotes && !well_quoted() {
                        self.bad_quotes = Some("text follows a closing quote");
                    }
                    (quoted, raw_bytes) = (None, 0);
                    if result != (ReadFieldResult::Field { record_end: false }) {
                        self.other_lines += u64::from(self.last_was_return);
                        return Ok(true);
                    }
                }
            }
        }
    }

    /// Takes the next line, if all of it is at hand and it has no quote.
    fn take_plain_line(&mut self) -> Result<bool> {
        let text = self.input.fill_buf()?;
        let end = memchr::memchr3(b'\n', b'\r', self.quote.unwrap_or(b'\n'), text);
        // `csv_core` also drops a byte order mark.
        let Some(end) = end.filter(|&end| {
            Some(text[end]) != self.quote
                && end < MAX_RECORD_BYTES
                && !text.starts_with("\u{feff}".as_bytes())
        }) else {
            return Ok(false);
        };
        let room = end.next_multiple_of(BLOCK_BYTES);
        self.bytes.resize(self.bytes.len().max(room), 0);
        self.bytes[..end].copy_from_slice(&text[..end]);
        for (block, start) in
            self.bytes[..room].as_chunks().0.iter().zip((0..).step_by(BLOCK_BYTES))
        {
            let mut found = places(block, self.delimiter)
                & u64::MAX >> (start + BLOCK_BYTES).saturating_sub(end);
            while found != 0 {
                self.ends.push((start + found.trailing_zeros() as usize, false));
                found &= found - 1;
            }
        }
        self.ends.push((end, false));
        self.written.iter_mut().for_each(|written| written.extend_from_slice(&text[..=end]));
        (self.gap, self.last_was_return, self.is_unfinished) = (1, text[end] == b'\r', false);
        self.other_lines += 1;
        self.input.consume(end + 1);
        Ok(true)
    }

    /// How many lines have been taken.
    pub fn lines(&self) -> u64 {
        self.core.line() - 1 + self.other_lines
    }

    /// Starts again on other text.
    pub fn restart(&mut self, input: R) {
        self.input = input;
        self.core.reset();
    }

    pub fn check_quotes(&self) -> Result<()> {
        self.bad_quotes.map_or(Ok(()), |cause| {
            Err(Code::BadText.error(cause).with_hint("a quote inside quotes is written twice"))
        })
    }

    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// A field's bytes, and whether it had quotes.
    pub fn field(&self, index: usize) -> (&[u8], bool) {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before].0 + self.gap);
        (&self.bytes[start..self.ends[index].0], self.ends[index].1)
    }

    /// Whether there is nothing in the fields from `first` on.
    pub fn is_blank_from(&self, first: usize) -> bool {
        (first..self.width()).all(|index| self.field(index).0.trim_ascii().is_empty())
    }
}
