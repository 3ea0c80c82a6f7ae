//! The records of a JSON file: its lines, or the elements of its one array.

use std::io::BufRead;

use viewmill_change::{Code, Result};

use crate::members::Nesting;
use crate::objects::Objects;
use crate::parser::Parser;
use crate::text::Text;
use crate::{CTRL_Z, Codec, Habits, MAX_RECORD_BYTES, Records, TextOptions, too_long};

/// The lines of a file that are not blank, or the elements of the one array that it holds.
pub(crate) struct Lines {
    input: Text,
    pub bytes: Vec<u8>,
    /// The line on which the record starts.
    pub number: u64,
    ended_lines: u64,
    /// Whether the array is still open, if there is one.
    array: Option<bool>,
    /// The last line lacks its end.
    is_unfinished: bool,
}

impl Lines {
    pub fn new(input: Text, lines_before: u64) -> Self {
        Self {
            input,
            bytes: Vec::new(),
            number: 0,
            ended_lines: lines_before,
            array: None,
            is_unfinished: false,
        }
    }

    /// For the whole of a file, which may be an array.
    pub fn at_start(input: Text, options: &TextOptions) -> Result<Self> {
        let mut lines = Self::new(input, options.skip_rows as u64);
        if lines.skip_space()? == Some(b'[') {
            lines.input.consume(1);
            lines.array = Some(true);
        }
        Ok(lines)
    }

    /// Moves to the next byte that is not white space.
    fn skip_space(&mut self) -> Result<Option<u8>> {
        loop {
            match self.input.fill_buf()?.first().copied() {
                Some(b'\n' | b'\r') => {
                    self.input.take_line(|_| Ok(()))?;
                    self.ended_lines += 1;
                }
                Some(byte) if byte.is_ascii_whitespace() || [byte] == CTRL_Z => {
                    self.input.consume(1)
                }
                other => return Ok(other),
            }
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
        let has_end = self.input.take_line(|part| {
            self.bytes.extend_from_slice(part);
            if self.bytes.len() > MAX_RECORD_BYTES { Err(too_long(self.number)) } else { Ok(()) }
        })?;
        self.is_unfinished = !has_end;
        self.ended_lines += 1;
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
        (!self.holds_back()).then_some(self.lines.ended_lines)
    }

    fn holds_back(&self) -> bool {
        self.may_grow && self.lines.is_unfinished
    }

    fn habits(&mut self) -> Option<&mut Habits> {
        Some(&mut self.objects.habits)
    }

    fn read(&mut self, limit: usize) -> Result<Records> {
        while self.objects.has_room(limit) && self.lines.advance()? && !self.holds_back() {
            self.objects.add(self.lines.number, self.parser.json(&self.lines.bytes, false));
            if self.keeps_bytes {
                self.objects.keep(self.lines.bytes.trim_ascii_end());
            }
        }
        self.objects.finish()
    }
}
