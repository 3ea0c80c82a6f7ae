//! The records of a JSON file: its lines, or the elements of its one array.

use std::io::{BufRead, Read};

use viewmill_change::{Code, Result};

use crate::members::{Members, Nesting};
use crate::objects::Objects;
use crate::parser::Parser;
use crate::{Codec, MAX_RECORD_BYTES, Records, too_long};

/// The lines of a file that are not blank, or the elements of the one array that it holds.
pub(crate) struct Lines {
    input: Box<dyn BufRead + Send>,
    bytes: Vec<u8>,
    /// The line on which the record starts.
    pub number: u64,
    ended_lines: u64,
    /// Whether the array is still open, if there is one.
    array: Option<bool>,
    /// The last line lacks its end.
    is_unfinished: bool,
}

impl Lines {
    pub fn new(input: Box<dyn BufRead + Send>, lines_before: u64, at_start: bool) -> Result<Self> {
        let mut lines = Self {
            input,
            bytes: Vec::new(),
            number: 0,
            ended_lines: lines_before,
            array: None,
            is_unfinished: false,
        };
        if at_start && lines.skip_space()? == Some(b'[') {
            lines.input.consume(1);
            lines.array = Some(true);
        }
        Ok(lines)
    }

    /// Moves to the next byte that is not white space.
    fn skip_space(&mut self) -> Result<Option<u8>> {
        loop {
            match self.input.fill_buf()?.first().copied() {
                Some(byte) if byte.is_ascii_whitespace() => {
                    self.ended_lines += u64::from(byte == b'\n')
                }
                other => return Ok(other),
            }
            self.input.consume(1);
        }
    }

    pub fn advance(&mut self) -> Result<bool> {
        self.bytes.clear();
        let first = self.skip_space()?;
        self.number = self.ended_lines + 1;
        match (self.array, first) {
            (None | Some(false), None) => return Ok(false),
            (Some(false), Some(_)) => {
                return Err(Code::BadText
                    .error(format!("line {} follows the end of the array", self.number))
                    .with_hint("write one object a line, or one array of objects"));
            }
            (Some(true), _) => return self.element(),
            (None, Some(_)) => {}
        }
        if self
            .input
            .by_ref()
            .take(MAX_RECORD_BYTES as u64 + 1)
            .read_until(b'\n', &mut self.bytes)?
            > MAX_RECORD_BYTES
        {
            return Err(too_long(self.number));
        }
        self.is_unfinished = !self.bytes.ends_with(b"\n");
        self.ended_lines += u64::from(!self.is_unfinished);
        Ok(true)
    }

    /// Takes the text up to the array's next comma or its end.
    fn element(&mut self) -> Result<bool> {
        let mut nesting = Nesting::default();
        loop {
            let buffered = self.input.fill_buf()?;
            if buffered.is_empty() {
                return Err(Code::BadText
                    .error(format!("the array is cut short after line {}", self.number)));
            }
            let end = buffered.iter().position(|&byte| {
                self.ended_lines += u64::from(byte == b'\n');
                nesting.ends_element(byte)
            });
            let taken = end.unwrap_or(buffered.len());
            self.bytes.extend_from_slice(&buffered[..taken]);
            self.array = Some(end.is_none_or(|end| buffered[end] == b','));
            self.input.consume(taken + usize::from(end.is_some()));
            if self.bytes.len() > MAX_RECORD_BYTES {
                return Err(too_long(self.number));
            } else if end.is_some() {
                return if self.bytes.is_empty() && self.array == Some(false) {
                    self.advance()
                } else {
                    Ok(true)
                };
            }
        }
    }

    pub fn members(&self) -> Result<Members<'_>> {
        Members::parse(&self.bytes)
    }
}

pub(crate) struct JsonFile {
    pub lines: Lines,
    pub parser: Parser,
    pub objects: Objects,
    pub may_grow: bool,
    pub keeps_bytes: bool,
}

impl Codec for JsonFile {
    fn lines(&self) -> Option<u64> {
        (!(self.may_grow && self.lines.is_unfinished)).then_some(self.lines.ended_lines)
    }

    fn read(&mut self, limit: usize) -> Result<Records> {
        while self.objects.has_room(limit)
            && self.lines.advance()?
            && !(self.may_grow && self.lines.is_unfinished)
        {
            self.objects.add(self.lines.number, self.parser.json(&self.lines.bytes, false));
            if self.keeps_bytes {
                self.objects.keep(self.lines.bytes.trim_ascii_end());
            }
        }
        self.objects.finish()
    }
}
