//! Finds a CSV file's delimiter and header, which may have a title above it.

use std::cmp::Reverse;

use viewmill_change::Column;

use crate::csv_split::Splitter;
use crate::{Field, TextOptions};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const SAMPLE_RECORDS: usize = 50;

pub(crate) struct Layout {
    pub delimiter: u8,
    /// The header, and the records above it.
    pub leading_records: usize,
    /// The header's line, if text stands above it.
    pub titled_at: Option<u64>,
    /// Empty for an empty file.
    pub names: Vec<String>,
    /// A record may end before the header's last fields if those have no names.
    pub least_width: usize,
    /// The header has spaces around its delimiters, so the values' spaces are padding too.
    pub padded: bool,
}

struct Record {
    number: usize,
    line: u64,
    fields: Vec<String>,
}

impl Record {
    fn filled(&self) -> usize {
        self.fields.iter().filter(|field| !field.trim().is_empty()).count()
    }

    /// Whether it has too little in it to be the header of `width` columns.
    fn is_title(&self, width: usize) -> bool {
        !self.fields[0].trim().is_empty() && self.filled() * 2 <= width
    }

    fn is_wordy(&self) -> bool {
        self.fields.iter().all(|field| field.trim().parse::<f64>().is_err())
    }

    fn names(&self) -> Vec<String> {
        let name = |(at, field): (usize, &String)| match field.trim() {
            "" => format!("column{}", at + 1),
            name => name.into(),
        };
        self.fields.iter().enumerate().map(name).collect()
    }
}

fn sample(text: &[u8], delimiter: u8, options: &TextOptions) -> Vec<Record> {
    let (mut splitter, mut records) =
        (Splitter::new(text, delimiter, options.quote(), options.skip_rows), Vec::new());
    while records.len() < SAMPLE_RECORDS && splitter.advance().unwrap_or(false) {
        let fields = (0..splitter.width())
            .map(|at| String::from_utf8_lossy(splitter.field(at).0).into())
            .collect();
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

impl Layout {
    pub fn find(text: &[u8], fields: &[Field], options: &TextOptions) -> Self {
        let required: Vec<&Field> = fields.iter().filter(|field| field.required).collect();
        let candidate = |delimiter: u8| {
            let records = sample(text, delimiter, options);
            let (width, agreeing) = usual_width(&records);
            let named = |record: &Record| {
                let names = record.names();
                required
                    .iter()
                    .filter(|field| Column::position(&names, &field.name).is_some())
                    .count()
            };
            let could_be = (0..records.len()).take_while(|&at| {
                at == 0 || options.may_have_title() && records[at - 1].is_title(width)
            });
            let header = match required.is_empty() {
                // With two columns, a title is as likely the header of one column that holds commas.
                true => could_be.last().filter(|&at| {
                    at > 0
                        && records[at].is_wordy()
                        && (width > 2 || records[at].line > records[at - 1].line + 1)
                }),
                false => could_be.max_by_key(|&at| (named(&records[at]), Reverse(at))),
            };
            let header = header.unwrap_or(0);
            let matched = records.get(header).filter(|_| !options.no_header).map_or(0, named);
            let splits = records.get(header).is_some_and(|header| header.fields.len() > 1);
            let score = (matched, splits.then_some((width > 1, agreeing, Reverse(header), width)));
            (score, delimiter, records, header)
        };
        let delimiters = options
            .delimiter
            .as_ref()
            .map_or(&DELIMITERS[usize::from(options.decimal_comma)..], std::slice::from_ref);
        let best = delimiters
            .iter()
            .rev()
            .map(|&delimiter| candidate(delimiter))
            .max_by_key(|found| found.0);
        let (_, delimiter, records, header) = best.expect("there is a delimiter to try");
        let mut layout = Self {
            delimiter,
            leading_records: 0,
            titled_at: None,
            names: Vec::new(),
            least_width: 0,
            padded: false,
        };
        let Some(record) = records.get(header) else {
            return layout;
        };
        if options.no_header {
            let width = record
                .fields
                .len()
                .clamp(required.len(), if fields.is_empty() { usize::MAX } else { fields.len() });
            let name = |at: usize| {
                fields.get(at).map_or(format!("column{}", at + 1), |field| field.name.clone())
            };
            return Self { names: (0..width).map(name).collect(), least_width: width, ..layout };
        }
        layout.least_width = record
            .fields
            .iter()
            .rposition(|field| !field.trim().is_empty())
            .map_or(0, |last| last + 1);
        layout.names = record.names()[..layout.least_width].to_vec();
        layout.leading_records = record.number + 1;
        layout.titled_at = (header > 0).then_some(record.line);
        layout.padded = record.fields.iter().filter(|field| field.trim() != field.as_str()).count()
            * 2
            >= record.fields.len();
        layout
    }
}
