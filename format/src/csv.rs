//! CSV records as columns of text. As in PostgreSQL, an empty field is NULL and `""` is empty text.

use std::io::{BufRead, Cursor, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, StringBuilder};
use csv_core::{ReadFieldResult, ReaderBuilder};
use viewmill_change::{Code, Error, Result};

use crate::csv_header::Layout;
use crate::{
    BATCH_BYTES, Codec, Field, MAX_RECORD_BYTES, Records, TextOptions, not_utf8, too_long,
};

/// Splits text into records.
pub(crate) struct Splitter<R> {
    input: R,
    core: csv_core::Reader,
    quote: Option<u8>,
    bytes: Vec<u8>,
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
    is_unfinished: bool,
    /// The record as it was written, if that is wanted.
    written: Option<Vec<u8>>,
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
            quote,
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
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before].0);
        (&self.bytes[start..self.ends[index].0], self.ends[index].1)
    }

    /// Whether there is nothing in the fields from `first` on.
    pub fn is_blank_from(&self, first: usize) -> bool {
        (first..self.width()).all(|index| self.field(index).0.trim_ascii().is_empty())
    }
}

pub(crate) struct Csv {
    records: Splitter<Box<dyn BufRead + Send>>,
    pub layout: Layout,
    /// For each field that is decoded, its place in a record and whether it is text.
    wanted: Vec<Option<(usize, bool)>>,
    options: TextOptions,
    may_grow: bool,
}

impl Csv {
    /// With no `fields`, the header is found by the shape of the rows.
    pub fn open(
        mut text: Box<dyn BufRead + Send>,
        fields: &[Field],
        options: &TextOptions,
    ) -> Result<Self> {
        const SAMPLE_BYTES: u64 = 1 << 20;
        let mut sample = Vec::new();
        text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let layout = Layout::find(&sample, fields, options);
        let input: Box<dyn BufRead + Send> = Box::new(Cursor::new(sample).chain(text));
        let mut records =
            Splitter::new(input, layout.delimiter, options.quote(), options.skip_rows);
        records.skips_spaces = layout.padded;
        for _ in 0..layout.leading_records {
            records.advance()?;
            records
                .check_quotes()
                .map_err(|error| error.at(format_args!("line {}", records.line)))?;
        }
        let mut csv =
            Self { records, layout, wanted: Vec::new(), options: options.clone(), may_grow: false };
        csv.choose(fields, options)?;
        Ok(csv)
    }

    /// Goes on with `text`, which comes after `lines_before` lines.
    pub fn jump(&mut self, text: Box<dyn BufRead + Send>, lines_before: u64) {
        self.records =
            Splitter::new(text, self.layout.delimiter, self.options.quote(), lines_before as usize);
        self.records.skips_spaces = self.layout.padded;
    }

    pub fn with(mut self, may_grow: bool, keeps_bytes: bool) -> Self {
        (self.may_grow, self.records.written) = (may_grow, keeps_bytes.then(Vec::new));
        self
    }

    fn holds_back(&self) -> bool {
        self.may_grow && self.records.is_unfinished
    }

    pub fn choose(&mut self, fields: &[Field], options: &TextOptions) -> Result<()> {
        let place = |(index, field): (usize, &Field)| {
            let place = match options.no_header || self.layout.names.is_empty() {
                true => (field.required || index < self.layout.names.len()).then_some(index),
                false => crate::decode::locate(field, &self.layout.names)?,
            };
            Ok(place.filter(|_| !field.unused).map(|place| (place, field.is_text)))
        };
        self.wanted = fields.iter().enumerate().map(place).collect::<Result<_>>()?;
        Ok(())
    }

    fn check_shape(&self) -> Result<()> {
        let (found, wanted) = (self.records.width(), self.layout.names.len());
        self.records.check_quotes()?;
        if self.options.refuses_breaks
            && (0..found).any(|at| self.records.field(at).0.contains(&b'\n'))
        {
            return Err(Code::BadText
                .error("a value holds a line break, and allow_quoted_newlines is false"));
        } else if found < self.layout.least_width && !self.options.allows_short
            || !self.options.allows_long && !self.records.is_blank_from(wanted)
        {
            let error = Code::BadText.error(format!("the record has {found} fields, not {wanted}"));
            return Err(error.with_hint(match found < wanted {
                true => "the line may be cut short",
                false => "a value that holds the delimiter needs double quotes; to pass over a title, set skip_rows",
            }));
        }
        Ok(())
    }

    fn cell(&self, place: usize, is_text: bool) -> Result<Option<&str>> {
        let (bytes, quoted) =
            if place < self.records.width() { self.records.field(place) } else { (&[][..], false) };
        let bytes = if self.layout.padded && !quoted { bytes.trim_ascii() } else { bytes };
        let text = str::from_utf8(bytes).map_err(|_| not_utf8())?;
        let is_null = text.is_empty() || self.options.null_text.as_deref() == Some(text);
        Ok((!is_null || quoted && is_text).then_some(text))
    }
}

impl Codec for Csv {
    fn lines(&self) -> Option<u64> {
        (!self.holds_back()).then(|| self.records.core.line() - 1 + self.records.other_lines)
    }

    fn read(&mut self, limit: usize) -> Result<Records> {
        let mut columns: Vec<_> =
            self.wanted.iter().map(|wanted| wanted.map(|w| (w, StringBuilder::new()))).collect();
        let (mut records, mut bytes) = (Records::default(), 0);
        while records.places.len() < limit
            && bytes < BATCH_BYTES
            && self.records.advance()?
            && !self.holds_back()
        {
            if self.records.is_blank_from(0)
                && (0..self.records.width()).all(|index| !self.records.field(index).1)
            {
                continue;
            }
            let mut fault: Option<Error> = self.check_shape().err();
            for ((place, is_text), column) in columns.iter_mut().flatten() {
                let cell = self.cell(*place, *is_text).unwrap_or_else(|error| {
                    fault.get_or_insert(
                        error.at(format_args!("column \"{}\"", self.layout.names[*place])),
                    );
                    None
                });
                bytes += cell.map_or(0, str::len);
                column.append_option(cell);
            }
            records.faults.extend(fault.map(|fault| (records.places.len(), fault)));
            if let Some(written) = &self.records.written {
                records.bytes.get_or_insert_default().append_value(written.trim_ascii_end());
            }
            records.places.push(self.records.line);
        }
        let finish = |(_, mut column): (_, StringBuilder)| Arc::new(column.finish()) as ArrayRef;
        records.columns = columns.into_iter().map(|column| column.map(finish)).collect();
        Ok(records)
    }
}
