//! CSV records as columns of text. As in PostgreSQL, an empty field is NULL and `""` is empty text.

use std::io::{BufRead, Cursor, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryBuilder, StringArray};
use viewmill_change::{BATCH_ROWS, Code, Error, Result};

use crate::csv_header::Layout;
use crate::csv_split::Splitter;
use crate::{BATCH_BYTES, Codec, Field, Records, TextOptions, not_utf8};

pub(crate) struct Csv {
    records: Splitter<Box<dyn BufRead + Send>>,
    pub layout: Layout,
    /// For each field that is decoded, its place in a record and whether it is text.
    wanted: Vec<Option<(usize, bool)>>,
    options: TextOptions,
    may_grow: bool,
    /// For each field, about how many bytes a record had in the last batch.
    usual_bytes: Vec<f64>,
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
        let mut csv = Self {
            records,
            layout,
            wanted: Vec::new(),
            options: options.clone(),
            may_grow: false,
            usual_bytes: Vec::new(),
        };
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

    fn cell(&self, place: usize, is_text: bool) -> Result<Option<&[u8]>> {
        let (bytes, quoted) =
            if place < self.records.width() { self.records.field(place) } else { (&[][..], false) };
        let bytes = if self.layout.padded && !quoted { bytes.trim_ascii() } else { bytes };
        if !bytes.is_ascii() {
            str::from_utf8(bytes).map_err(|_| not_utf8())?;
        }
        let is_null =
            bytes.is_empty() || self.options.null_text.as_deref().map(str::as_bytes) == Some(bytes);
        Ok((!is_null || quoted && is_text).then_some(bytes))
    }
}

impl Codec for Csv {
    fn lines(&self) -> Option<u64> {
        (!self.holds_back()).then(|| self.records.lines())
    }

    fn read(&mut self, limit: usize) -> Result<Records> {
        self.usual_bytes.resize(self.wanted.len(), 0.0);
        // Growing a column would copy it, and leave it up to half empty for as long as it is kept.
        let room =
            |bytes: f64| ((bytes * limit.min(BATCH_ROWS) as f64 * 1.05) as usize).min(BATCH_BYTES);
        let column = |(wanted, &bytes): (&Option<_>, &f64)| {
            let rows = if bytes > 0.0 { limit.min(BATCH_ROWS) } else { 0 };
            wanted.map(|wanted| (wanted, BinaryBuilder::with_capacity(rows, room(bytes))))
        };
        let mut columns = Vec::from_iter(self.wanted.iter().zip(&self.usual_bytes).map(column));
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
                bytes += cell.map_or(0, <[u8]>::len);
                column.append_option(cell);
            }
            records.faults.extend(fault.map(|fault| (records.places.len(), fault)));
            if let Some(written) = &self.records.written {
                records.bytes.get_or_insert_default().append_value(written.trim_ascii_end());
            }
            records.places.push(self.records.line);
        }
        for (column, usual) in columns.into_iter().zip(&mut self.usual_bytes) {
            let texts = column
                .map(|(_, mut column)| StringArray::try_from_binary(column.finish()))
                .transpose()?;
            let total = texts.as_ref().map_or(0, |texts| texts.values().len());
            // A short batch was the end of what there is, and the next may be as short.
            *usual = if records.places.len() == limit { total as f64 / limit as f64 } else { 0.0 };
            records.columns.push(texts.map(|texts| Arc::new(texts) as ArrayRef));
        }
        Ok(records)
    }
}
