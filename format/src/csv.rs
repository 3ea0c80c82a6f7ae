//! CSV records as columns of text. As in PostgreSQL, an empty field is NULL and `""` is empty text.

use std::sync::Arc;

use arrow::array::{ArrayBuilder, BinaryBuilder, StringArray};
use viewmill_change::{BATCH_ROWS, Code, Result};

use crate::csv_header::{Dialect, Layout};
use crate::csv_split::Splitter;
use crate::digits::{doubtful_point, may_part_thousands};
use crate::options::EmptyRows;
use crate::plainly::Plainly;
use crate::text::{Text, not_utf8};
use crate::{BATCH_BYTES, CTRL_Z, Codec, Field, Records, TextOptions};

pub(crate) struct Csv {
    records: Splitter<Text>,
    pub layout: Layout,
    /// One for each field that is asked for.
    wanted: Vec<Option<Wanted>>,
    /// The places of the numbers in which a point could be a decimal one or could part thousands.
    doubted: Vec<usize>,
    options: TextOptions,
    may_grow: bool,
    /// For each field, about how many bytes a record had in the last batch.
    usual_bytes: Vec<f64>,
    /// The splitter is at a record that has not been taken.
    has_record: bool,
    /// How many empty records come before that one. By default they are rows only if one follows.
    empty_records: u64,
    has_warned: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    /// Its place in a record.
    pub place: usize,
    pub is_text: bool,
    /// Nothing reads it, so a value that has this spelling is left out.
    pub unless: Option<Plainly>,
}

/// A column that is being built. It lacks the NULLs at its end.
struct Building {
    field: usize,
    wanted: Wanted,
    texts: BinaryBuilder,
}

impl Csv {
    /// With no `fields`, the header is found by the shape of the rows.
    pub fn open(
        mut text: Text,
        fields: &[Field],
        options: &TextOptions,
        dialect: Option<Dialect>,
    ) -> Result<Self> {
        let layout = Layout::find(&mut text, fields, options, dialect)?;
        let mut records =
            Splitter::new(text, layout.dialect.delimiter, options, options.skip_rows as u64);
        records.skips_spaces = layout.padded;
        for _ in 0..layout.leading_records {
            records.advance()?;
            let line = records.line;
            records.check_quotes().map_err(|error| error.at(format_args!("line {line}")))?;
        }
        Ok(Self {
            records,
            layout,
            wanted: Vec::new(),
            doubted: Vec::new(),
            options: options.clone(),
            may_grow: false,
            usual_bytes: Vec::new(),
            has_record: false,
            empty_records: 0,
            has_warned: false,
        })
    }

    /// Goes on with `text`, which comes after `lines_before` lines.
    pub fn jump(&mut self, text: Text, lines_before: u64) {
        let delimiter = self.layout.dialect.delimiter;
        self.records = Splitter::new(text, delimiter, &self.options, lines_before);
        self.records.skips_spaces = self.layout.padded;
    }

    pub fn with(mut self, may_grow: bool, keeps_bytes: bool) -> Self {
        self.may_grow = may_grow;
        self.records.written = keeps_bytes.then(Vec::new);
        self
    }

    pub fn choose(&mut self, wanted: impl Iterator<Item = Option<Wanted>>) {
        self.wanted = wanted.collect();
    }

    /// Says at which places the numbers are. Those who write semicolons often write `12.500` for
    /// twelve thousand five hundred, unless the first records show otherwise.
    pub fn expect_numbers(&mut self, places: Vec<usize>) {
        if self.layout.dialect.delimiter == b';'
            && !self.options.is_given("decimal_comma")
            && !places.iter().any(|place| self.layout.pointed.contains(place))
        {
            self.doubted = places;
        }
    }

    /// Moves to the next record that holds something, and counts the empty ones on the way.
    fn advance(&mut self) -> Result<bool> {
        let counts = self.options.empty_rows != Some(EmptyRows::Skip);
        let has_one_column = self.layout.names.len() == 1;
        loop {
            let has_record = self.records.advance()? && !self.holds_back();
            if counts && has_one_column {
                self.empty_records += self.records.blank_lines;
            }
            let records = &self.records;
            if !has_record {
                return Ok(false);
            } else if records.width() == 1 && records.field(0).0 == CTRL_Z {
                continue;
            } else if !records.is_blank_from(0)
                || (0..records.width()).any(|at| records.field(at).1)
            {
                return Ok(true);
            }
            self.empty_records += u64::from(counts && (has_one_column || records.width() > 1));
        }
    }

    fn check_record(&self) -> Result<()> {
        let found = self.records.width();
        let wanted = self.layout.names.len();
        if self.records.input.has_invalid
            && let Some(at) = self.records.fields().position(|field| str::from_utf8(field).is_err())
        {
            let name = self.layout.names.get(at).map_or("", String::as_str);
            return Err(not_utf8().at(format_args!("column \"{name}\"")));
        }
        self.records.check_quotes()?;
        if self.records.lines > self.records.line {
            self.check_line_breaks()?;
        }
        if found < self.layout.least_width && !self.options.allows_short
            || !self.options.allows_long && !self.records.is_blank_from(wanted)
        {
            let error = Code::BadText.error(format!("the record has {found} fields, not {wanted}"));
            return Err(error.with_hint(match found < wanted {
                true => "the line may be cut short",
                false => "a value that holds the delimiter needs double quotes; to pass over a title, set skip_rows",
            }));
        }
        let header = &self.layout.header;
        if (header.len() > 1 || self.records.is_marked && !header.is_empty())
            && self
                .records
                .fields()
                .zip(header)
                .all(|(field, name)| field.trim_ascii() == name.as_bytes())
        {
            return Err(Code::BadText
                .error("the record repeats the header, as where files have been joined")
                .with_hint("read the files apart, or have bad records passed over, as with on_error = 'skip'"));
        }
        for &place in &self.doubted {
            if let Some(Ok(number)) = self.cell(place, false).map(str::from_utf8)
                && may_part_thousands(number.trim()) == Some(true)
            {
                return Err(doubtful_point(&self.layout.names[place], number));
            }
        }
        Ok(())
    }

    /// Checks a record that takes several lines.
    fn check_line_breaks(&self) -> Result<()> {
        if self.options.refuses_breaks {
            return Err(Code::BadText
                .error("a value holds a line break, and allow_quoted_newlines is false"));
        }
        let breaks = (self.records.lines - self.records.line) as usize;
        let tabs = self.records.fields().flatten().filter(|byte| **byte == b'\t').count();
        // Many programs that write tab-separated files quote nothing.
        if self.layout.dialect.delimiter == b'\t'
            && !self.options.is_given("quote")
            && tabs >= (breaks * (self.layout.names.len() - 1)).max(1)
        {
            return Err(Code::BadText
                .error("a quote joins lines that each look like a whole record")
                .with_hint(
                    "if quotes mean nothing here, set quote = ''; otherwise set quote = '\"'",
                ));
        }
        Ok(())
    }

    #[inline]
    fn cell(&self, place: usize, is_text: bool) -> Option<&[u8]> {
        let (bytes, quoted) =
            if place < self.records.width() { self.records.field(place) } else { (&[][..], false) };
        let bytes = if self.layout.padded && !quoted { bytes.trim_ascii() } else { bytes };
        let is_null =
            bytes.is_empty() || self.options.null_text.as_deref().map(str::as_bytes) == Some(bytes);
        (!is_null || quoted && is_text).then_some(bytes)
    }

    /// Adds the record that the splitter is at, and says how many bytes that took.
    fn take_record(&self, columns: &mut [Building], records: &mut Records) -> usize {
        let outcome = self.check_record();
        let is_valid = outcome.is_ok() || !self.records.input.has_invalid;
        let mut bytes = 0;
        let row = records.places.len();
        for Building { wanted, texts, .. } in columns.iter_mut().filter(|_| is_valid) {
            let Some(cell) = self.cell(wanted.place, wanted.is_text) else { continue };
            if wanted.unless.is_some_and(|plainly| plainly.fits(cell)) {
                continue;
            }
            if texts.len() < row {
                texts.append_nulls(row - texts.len());
            }
            texts.append_value(cell);
            bytes += cell.len();
        }
        if let Err(mut fault) = outcome {
            if self.records.lines > self.records.line {
                fault = fault.at(format_args!("up to line {}", self.records.lines));
            }
            records.faults.push((records.places.len(), fault));
        }
        if let Some(written) = &self.records.written {
            records.bytes.get_or_insert_default().append_value(written.trim_ascii_end());
        }
        records.places.push(self.records.line);
        bytes
    }

    fn take_empty_record(&mut self, records: &mut Records) {
        self.warn("is read as a row of NULLs", records);
        if self.records.written.is_some() {
            records.bytes.get_or_insert_default().append_value("");
        }
        records.places.push(self.records.line - self.empty_records);
        self.empty_records -= 1;
    }

    fn warn(&mut self, outcome: &str, records: &mut Records) {
        if self.options.empty_rows.is_none() && !std::mem::replace(&mut self.has_warned, true) {
            let line = self.records.line - self.empty_records;
            records.warnings.push(format!(
                "line {line} is empty, and {outcome}\nhint: set empty_rows to 'skip' or 'null'"
            ));
        }
    }
}

impl Codec for Csv {
    fn lines(&self) -> Option<u64> {
        (!self.holds_back() && self.empty_records == 0).then_some(self.records.lines)
    }

    fn holds_back(&self) -> bool {
        self.may_grow && self.records.is_unfinished
    }

    fn read(&mut self, limit: usize) -> Result<Records> {
        self.usual_bytes.resize(self.wanted.len(), 0.0);
        // Growing a column would copy it, and leave it up to half empty for as long as it is kept.
        let room =
            |bytes: f64| ((bytes * limit.min(BATCH_ROWS) as f64 * 1.05) as usize).min(BATCH_BYTES);
        let mut columns = Vec::new();
        for (field, (wanted, &bytes)) in self.wanted.iter().zip(&self.usual_bytes).enumerate() {
            let rows = if bytes > 0.0 { limit.min(BATCH_ROWS) } else { 0 };
            let texts = BinaryBuilder::with_capacity(rows, room(bytes));
            columns.extend(wanted.map(|wanted| Building { field, wanted, texts }));
        }
        let mut records = Records::default();
        let mut bytes = 0;
        while records.places.len() < limit && bytes < BATCH_BYTES {
            self.has_record = self.has_record || self.advance()?;
            let takes_empty = self.has_record || self.options.empty_rows == Some(EmptyRows::Null);
            if self.empty_records > 0 && takes_empty {
                self.take_empty_record(&mut records);
            } else if std::mem::take(&mut self.has_record) {
                bytes += self.take_record(&mut columns, &mut records);
            } else {
                if self.empty_records > 0 {
                    self.warn("is passed over, as no record follows it", &mut records);
                }
                break;
            }
        }
        let rows = records.places.len();
        records.columns.resize(self.wanted.len(), None);
        for Building { field, wanted, mut texts } in columns {
            // A short batch was the end of what there is, and the next may be as short.
            let total = if rows == limit { texts.values_slice().len() } else { 0 };
            self.usual_bytes[field] = total as f64 / limit as f64;
            if wanted.unless.is_none() || !texts.is_empty() {
                texts.append_nulls(rows - texts.len());
                records.columns[field] =
                    Some(Arc::new(StringArray::try_from_binary(texts.finish())?));
            }
        }
        Ok(records)
    }
}
