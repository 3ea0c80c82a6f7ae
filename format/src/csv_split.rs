//! CSV text as records of fields. A line with no quote is cut at its delimiters many bytes at a
//! time. Nothing is mended: a record whose quotes are wrong says so.

use std::io::BufRead;

use viewmill_change::{Code, Result};

use crate::lanes::{LANES, Lanes};
use crate::{MAX_RECORD_BYTES, TextOptions, too_long};

const BLOCK_BYTES: usize = 64;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A bit for each byte of `block` that passes `test`.
#[inline(always)]
fn places(block: &[u8; BLOCK_BYTES], test: impl Fn(Lanes) -> u32) -> u64 {
    let parts = block.as_chunks().0.iter().rev();
    parts.fold(0, |all, part| all << LANES | u64::from(test(Lanes(part))))
}

/// Where in a field the last byte was.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Start,
    Plain,
    Quoted,
    AfterEscape,
    AfterQuote,
}

pub(crate) struct Splitter<R> {
    pub input: R,
    delimiter: u8,
    quote: Option<u8>,
    escape: Option<u8>,
    /// The record's fields, with one byte between each two.
    bytes: Vec<u8>,
    /// Each field's end in `bytes`, and whether it had quotes.
    ends: Vec<(usize, bool)>,
    /// The line on which the record starts.
    pub line: u64,
    /// How many lines have been taken.
    pub lines: u64,
    /// How many lines with nothing on them came before the record, or before the end.
    pub blank_lines: u64,
    last_was_return: bool,
    /// What is wrong with the record's quotes.
    bad_quotes: Option<&'static str>,
    /// The record follows a byte order mark, as where files have been joined.
    pub is_marked: bool,
    /// Spaces before a field are padding.
    pub skips_spaces: bool,
    /// The text ended before the record's line did.
    pub is_unfinished: bool,
    /// The record as it was written, if that is wanted.
    pub written: Option<Vec<u8>>,
}

impl<R: BufRead> Splitter<R> {
    pub fn new(input: R, delimiter: u8, options: &TextOptions, lines_before: u64) -> Self {
        Self {
            input,
            delimiter,
            quote: options.quote(),
            escape: options.escape,
            bytes: Vec::new(),
            ends: Vec::new(),
            line: 0,
            lines: lines_before,
            blank_lines: 0,
            last_was_return: false,
            bad_quotes: None,
            is_marked: false,
            skips_spaces: false,
            is_unfinished: false,
            written: None,
        }
    }

    /// Moves to the next record, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        self.blank_lines = 0;
        self.is_marked = false;
        let has_record = loop {
            let text = self.input.fill_buf()?;
            match text.first() {
                None => break false,
                Some(&byte @ (b'\n' | b'\r')) => {
                    self.blank_lines += u64::from(byte == b'\r' || !self.last_was_return);
                    self.last_was_return = byte == b'\r';
                    self.input.consume(1);
                }
                Some(_) if text.starts_with(BYTE_ORDER_MARK) => {
                    self.is_marked = true;
                    self.input.consume(BYTE_ORDER_MARK.len());
                }
                Some(_) => break true,
            }
        };
        self.lines += self.blank_lines;
        self.line = self.lines + 1;
        if !has_record {
            return Ok(false);
        }
        self.ends.clear();
        self.written.iter_mut().for_each(Vec::clear);
        self.bad_quotes = None;
        self.is_unfinished = false;
        if self.skips_spaces || !self.take_plain_line()? {
            self.take_any_record()?;
        }
        self.lines += 1;
        Ok(true)
    }

    /// Takes the next line, if all of it is at hand and it has no quote.
    fn take_plain_line(&mut self) -> Result<bool> {
        let text = self.input.fill_buf()?;
        let (quote, mut start) = (self.quote.unwrap_or(b'\n'), 0);
        let is_stop = |it: Lanes| it.equal_to(b'\n') | it.equal_to(b'\r') | it.equal_to(quote);
        let mut last = [b'\n'; BLOCK_BYTES];
        let end = loop {
            let block = text[start..].first_chunk().unwrap_or_else(|| {
                last[..text.len() - start].copy_from_slice(&text[start..]);
                &last
            });
            let stops = places(block, is_stop);
            let before_stop = stops.wrapping_sub(1) & !stops;
            let mut found = places(block, |it| it.equal_to(self.delimiter)) & before_stop;
            while found != 0 {
                self.ends.push((start + found.trailing_zeros() as usize, false));
                found &= found - 1;
            }
            start += stops.trailing_zeros() as usize;
            if stops != 0 || start >= MAX_RECORD_BYTES {
                break start;
            }
        };
        if end >= text.len().min(MAX_RECORD_BYTES) || Some(text[end]) == self.quote {
            self.ends.clear();
            return Ok(false);
        }
        self.bytes.clear();
        self.bytes.extend_from_slice(&text[..end]);
        self.ends.push((end, false));
        self.written.iter_mut().for_each(|written| written.extend_from_slice(&text[..=end]));
        self.last_was_return = text[end] == b'\r';
        self.input.consume(end + 1);
        Ok(true)
    }

    /// As in PostgreSQL, the escape stands for itself unless a quote or another escape follows it.
    fn take_any_record(&mut self) -> Result<()> {
        self.bytes.clear();
        let mut state = State::Start;
        let mut has_quotes = false;
        let mut has_ended = false;
        while !has_ended {
            let text = self.input.fill_buf()?;
            if text.is_empty() {
                if matches!(state, State::Quoted | State::AfterEscape) {
                    self.bad_quotes = Some("a quote is never closed");
                }
                self.is_unfinished = true;
                break;
            }
            let mut taken = 0;
            for &byte in text {
                taken += 1;
                let is_quote = Some(byte) == self.quote;
                state = match state {
                    State::Quoted if is_quote => State::AfterQuote,
                    State::Quoted if Some(byte) == self.escape => State::AfterEscape,
                    State::Quoted | State::AfterEscape => {
                        if state == State::AfterEscape && !is_quote && Some(byte) != self.escape {
                            self.bytes.extend(self.escape);
                        }
                        self.lines += u64::from(byte == b'\n');
                        self.bytes.push(byte);
                        State::Quoted
                    }
                    _ if byte == self.delimiter => {
                        self.ends.push((self.bytes.len(), std::mem::take(&mut has_quotes)));
                        self.bytes.push(byte);
                        State::Start
                    }
                    _ if byte == b'\n' || byte == b'\r' => {
                        self.last_was_return = byte == b'\r';
                        has_ended = true;
                        break;
                    }
                    State::AfterQuote if is_quote => {
                        self.bytes.push(byte);
                        State::Quoted
                    }
                    State::Start if is_quote => {
                        has_quotes = true;
                        State::Quoted
                    }
                    State::Start if byte == b' ' && self.skips_spaces => State::Start,
                    _ => {
                        if state == State::AfterQuote {
                            self.bad_quotes = Some("text follows a closing quote");
                        }
                        self.bytes.push(byte);
                        State::Plain
                    }
                };
            }
            self.written.iter_mut().for_each(|written| written.extend_from_slice(&text[..taken]));
            self.input.consume(taken);
            if self.bytes.len() > MAX_RECORD_BYTES {
                return Err(too_long(self.line).with_hint("look for a quote that is not closed"));
            }
        }
        self.ends.push((self.bytes.len(), has_quotes));
        Ok(())
    }

    pub fn check_quotes(&self) -> Result<()> {
        let Some(cause) = self.bad_quotes else { return Ok(()) };
        Err(Code::BadText.error(cause).with_hint(
            "a quote inside quotes is written twice; if it follows a backslash, set escape = '\\', \
             and if quotes mean nothing here, set quote = ''",
        ))
    }

    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// A field's bytes, and whether it had quotes.
    #[inline]
    pub fn field(&self, index: usize) -> (&[u8], bool) {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before].0 + 1);
        (&self.bytes[start..self.ends[index].0], self.ends[index].1)
    }

    pub fn fields(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.width()).map(|index| self.field(index).0)
    }

    /// Whether there is nothing in the fields from `first` on.
    pub fn is_blank_from(&self, first: usize) -> bool {
        (first..self.width()).all(|index| self.field(index).0.trim_ascii().is_empty())
    }
}
