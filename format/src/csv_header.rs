//! Finds a CSV file's delimiter and header, which may have a title above it.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Column, Result};

use crate::csv_split::Splitter;
use crate::digits::may_part_thousands;
use crate::text::{Text, not_utf8};
use crate::{Field, TextOptions};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const SAMPLE_RECORDS: usize = 50;
const SAMPLE_BYTES: usize = 1 << 20;

/// What is found from a file's first records, and must not change as the file grows. A file source
/// keeps it, so it is part of the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Dialect {
    pub(crate) delimiter: u8,
    /// How many records with something in them stand above the header.
    titles: usize,
}

pub(crate) struct Layout {
    pub dialect: Dialect,
    /// The header, and the records above it.
    pub leading_records: usize,
    /// The header's line, if text stands above it.
    pub titled_at: Option<u64>,
    /// The header's fields without the spaces around them, if there is a header.
    pub header: Vec<String>,
    /// Empty for an empty file.
    pub names: Vec<String>,
    /// A record may end before the header's last fields if those have no names.
    pub least_width: usize,
    /// The header has spaces around its delimiters, so the values' spaces are padding too.
    pub padded: bool,
    /// The places of the fields in which the first records have a number with a sure decimal point.
    pub pointed: Vec<usize>,
}

struct Record {
    number: usize,
    line: u64,
    /// One that is not valid text is None.
    fields: Vec<Option<String>>,
}

impl Record {
    fn is_filled(&self, at: usize) -> bool {
        self.fields[at].as_ref().is_none_or(|field| !field.trim().is_empty())
    }

    fn filled(&self) -> usize {
        (0..self.fields.len()).filter(|at| self.is_filled(*at)).count()
    }

    /// Whether it has too little in it to be the header of `width` columns.
    fn is_title(&self, width: usize) -> bool {
        self.is_filled(0) && self.filled() * 2 <= width
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().flatten().map(|field| field.trim())
    }

    fn is_wordy(&self) -> bool {
        self.texts().all(|field| field.parse::<f64>().is_err())
    }

    fn names(&self) -> Vec<String> {
        let name = |(at, field): (usize, &str)| match field {
            "" => format!("column{}", at + 1),
            name => name.into(),
        };
        self.texts().enumerate().map(name).collect()
    }
}

/// The first records that have something in them.
fn sample(text: &[u8], delimiter: u8, options: &TextOptions) -> Vec<Record> {
    let mut splitter = Splitter::new(text, delimiter, options, options.skip_rows as u64);
    let mut records = Vec::new();
    while records.len() < SAMPLE_RECORDS && splitter.advance().unwrap_or(false) {
        let fields = splitter.fields().map(|field| String::from_utf8(field.into()).ok()).collect();
        records.push(Record { number: records.len(), line: splitter.line, fields });
    }
    records.retain(|record| record.filled() > 0);
    records
}

/// The most usual number of fields, and how many records have it.
fn usual_width(records: &[Record]) -> (usize, usize) {
    let count = |width: usize| records.iter().filter(|record| record.fields.len() == width).count();
    let best = records.iter().map(|record| (count(record.fields.len()), record.fields.len())).max();
    best.map_or((0, 0), |(count, width)| (width, count))
}

impl Dialect {
    /// The one whose header names most of the `required` fields, and whose records then agree best.
    fn find(text: &[u8], required: &[&Field], options: &TextOptions) -> Result<Self> {
        let named = |record: &Record| {
            let names = record.names();
            required.iter().filter(|field| Column::position(&names, &field.name).is_some()).count()
        };
        let candidate = |&delimiter: &u8| {
            let records = sample(text, delimiter, options);
            let (width, agreeing) = usual_width(&records);
            let could_be = (0..records.len()).take_while(|&at| {
                at == 0 || options.may_have_title() && records[at - 1].is_title(width)
            });
            let titles = match required.is_empty() {
                // With two columns, a title is as likely the header of one column that holds commas.
                true => could_be.last().filter(|&at| {
                    at > 0
                        && records[at].is_wordy()
                        && (width > 2 || records[at].line > records[at - 1].line + 1)
                }),
                false => could_be.max_by_key(|&at| (named(&records[at]), Reverse(at))),
            };
            let titles = titles.unwrap_or(0);
            let matched = records.get(titles).filter(|_| !options.no_header).map_or(0, named);
            let splits = records.get(titles).is_some_and(|header| header.fields.len() > 1);
            let score = (matched, splits.then_some((width > 1, agreeing, Reverse(titles), width)));
            (score, Self { delimiter, titles })
        };
        let delimiters = match &options.delimiter {
            Some(given) => std::slice::from_ref(given),
            None => &DELIMITERS[usize::from(options.decimal_comma)..],
        };
        let mut candidates = Vec::from_iter(delimiters.iter().map(candidate));
        candidates.sort_by_key(|(score, _)| Reverse(*score));
        match candidates[..] {
            [(score @ (_, Some((true, 2.., ..))), one), (next, other), ..] if score == next => {
                let (one, other) = (char::from(one.delimiter), char::from(other.delimiter));
                let message = format!("both {one:?} and {other:?} could part its fields");
                Err(Code::BadData.error(message).with_hint("set delimiter"))
            }
            _ => Ok(candidates[0].1),
        }
    }
}

impl Layout {
    /// Looks at the start of `text`, and takes none of it. A `delimiter` that has been given since
    /// the dialect was `settled` wins.
    pub fn find(
        text: &mut Text,
        fields: &[Field],
        options: &TextOptions,
        settled: Option<Dialect>,
    ) -> Result<Self> {
        let text = text.peek(4 * SAMPLE_RECORDS, SAMPLE_BYTES)?;
        let required = Vec::from_iter(fields.iter().filter(|field| field.required));
        let dialect = match settled {
            Some(settled) if options.delimiter.is_none_or(|given| given == settled.delimiter) => {
                Dialect {
                    titles: if options.may_have_title() { settled.titles } else { 0 },
                    ..settled
                }
            }
            _ => Dialect::find(text, &required, options)?,
        };
        let mut layout = Self {
            dialect,
            leading_records: 0,
            titled_at: None,
            header: Vec::new(),
            names: Vec::new(),
            least_width: 0,
            padded: false,
            pointed: Vec::new(),
        };
        let records = sample(text, dialect.delimiter, options);
        for (place, field) in records.iter().flat_map(|record| record.texts().enumerate()) {
            layout.pointed.extend((may_part_thousands(field) == Some(false)).then_some(place));
        }
        let Some(record) = records.get(dialect.titles) else { return Ok(layout) };
        // UTF-16 with no byte order mark is mostly valid UTF-8, with a NUL beside each letter.
        if record.texts().any(|field| field.contains('\0'))
            || options.has_header() && record.fields.contains(&None)
        {
            return Err(not_utf8().at(format_args!("line {}", record.line)));
        }
        if options.no_header {
            let most = if fields.is_empty() { usize::MAX } else { fields.len() };
            let name = |at: usize| {
                fields.get(at).map_or(format!("column{}", at + 1), |field| field.name.clone())
            };
            layout.least_width = record.fields.len().clamp(required.len(), most);
            layout.names = (0..layout.least_width).map(name).collect();
            return Ok(layout);
        }
        let last_named = (0..record.fields.len()).rfind(|at| record.is_filled(*at));
        layout.least_width = last_named.map_or(0, |last| last + 1);
        layout.header = record.texts().take(layout.least_width).map(String::from).collect();
        layout.names = record.names()[..layout.least_width].to_vec();
        layout.leading_records = record.number + 1;
        layout.titled_at = (dialect.titles > 0).then_some(record.line);
        let spaced = record.fields.iter().flatten().filter(|field| field.trim() != *field).count();
        layout.padded = spaced * 2 >= record.fields.len();
        Ok(layout)
    }
}
