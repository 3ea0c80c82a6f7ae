//! Reads one file, or the part of a text file that is new, for sources, external tables and loads.

use arrow::array::AsArray;
use arrow::datatypes::DataType;
use viewmill_change::text::Printer;
use viewmill_change::{BATCH_ROWS, Code, Column, Envelope, Error, Result, types};

use crate::date_order::Evidence;
use crate::opening::{Opened, open_codec};
use crate::options::{EmptyRows, Exactness};
use crate::{
    Codec, DateOrders, Decoded, Dialect, Format, Habits, Inference, Input, Matching, Part, Reading,
    Records,
};

/// What a file has shown beside its rows.
#[derive(Default)]
pub struct Findings {
    pub warnings: Vec<String>,
    /// The fields that a table with inferred columns has yet to gain. The rows lack them.
    pub new_columns: Vec<Column>,
}

pub struct Decoder {
    input: Input,
    name: String,
    reading: Reading,
    used: Vec<bool>,
    codec: Box<dyn Codec>,
    dialect: Option<Dialect>,
    /// The fields with dates whose order of day and month is yet to be looked for, by their places.
    open_dates: Vec<(usize, String)>,
    findings: Findings,
}

impl Decoder {
    /// `name` is the file's, for messages. A column that is not `used` has no type, and is decoded
    /// only if one of its values could be bad.
    pub fn open(
        input: Input,
        part: Part,
        name: String,
        reading: &Reading,
        used: &[bool],
    ) -> Result<Self> {
        if reading.text.key_format.is_some() {
            return Err(Code::BadOption.error("option \"key_format\" does not apply to files"));
        }
        let reading = for_files(reading);
        let opened = Error::catch(|| open_codec(&input, part, &name, &reading, used));
        let Opened { codec, names, matched, dialect } = opened.map_err(|error| error.at(&name))?;
        let mut findings = Findings::default();
        findings.warnings.extend(matched.warnings.iter().map(|text| format!("{name}: {text}")));
        if !matched.new_fields.is_empty() {
            let mut inference = Inference::default();
            inference.sample(&input, &name, reading.format, &reading.text)?;
            let is_new = |column: &Column| {
                matched.new_fields.iter().any(|at| names[*at].to_lowercase() == column.name)
            };
            findings.new_columns = inference.columns()?.into_iter().filter(is_new).collect();
        }
        let open_dates = open_dates(&reading, used);
        Ok(Self { input, name, reading, used: used.to_vec(), codec, dialect, open_dates, findings })
    }

    /// The next batch, of at most `limit` records. An error here is the file's, and no record after it can be read.
    pub fn read(&mut self, limit: usize) -> Result<Option<Decoded>> {
        let decoded = Error::catch(|| {
            let mut records = self.codec.read(limit.min(BATCH_ROWS))?;
            self.findings.new_columns.append(&mut records.new_columns);
            self.warn(std::mem::take(&mut records.warnings));
            if records.places.is_empty() {
                return Ok(None);
            }
            self.settle_dates(&records);
            let separator = if self.reading.format.is_text() { ":" } else { ": row " };
            let place = |place| format!("{}{separator}{place}", self.name);
            let mut decoded = self.reading.decode(records, &self.used, place, |_| 0, |_| None)?;
            self.warn(std::mem::take(&mut decoded.warnings));
            Ok(Some(decoded))
        });
        decoded.map_err(|error| error.at(&self.name))
    }

    fn warn(&mut self, warnings: Vec<String>) {
        self.findings.warnings.extend(warnings.iter().map(|text| format!("{}: {text}", self.name)));
    }

    /// Settles the order of each column in which `records` have a date that depends on it.
    fn settle_dates(&mut self, records: &Records) {
        for (at, name) in std::mem::take(&mut self.open_dates) {
            let evidence = match evidence_in(records, at, Evidence::None) {
                Evidence::None => {
                    self.open_dates.push((at, name));
                    continue;
                }
                open @ Evidence::Open { .. } => self.look_ahead(at, open),
                shown => shown,
            };
            if let Some(order) = evidence.order() {
                self.reading.text.date_orders.insert(name.to_lowercase(), order);
            }
        }
    }

    /// What the whole file shows of the field `at`. A fault in it is left for the reading to meet.
    fn look_ahead(&self, at: usize, mut evidence: Evidence) -> Evidence {
        let part = Part { dialect: self.dialect, ..Part::whole(&self.input) };
        let opened = open_codec(&self.input, part, &self.name, &self.reading, &self.used);
        let Ok(Opened { mut codec, .. }) = opened else { return evidence };
        while matches!(evidence, Evidence::Open { .. })
            && let Ok(records) = codec.read(BATCH_ROWS)
            && !records.places.is_empty()
        {
            evidence = evidence_in(&records, at, evidence);
        }
        evidence
    }

    /// Takes up to `most` records, gives `look` each batch of them, and says how many there were.
    fn skim(&mut self, most: u64, mut look: impl FnMut(Records) -> Result<()>) -> Result<u64> {
        let mut count = 0;
        while count < most {
            let limit = (most - count).min(BATCH_ROWS as u64) as usize;
            let read =
                Error::catch(|| self.codec.read(limit)).map_err(|error| error.at(&self.name))?;
            if read.places.is_empty() {
                break;
            }
            count += (read.places.len() - read.seconds.len()) as u64;
            look(read)?;
        }
        Ok(count)
    }

    /// Passes over up to `most` records, and says how many there were.
    pub fn pass(&mut self, most: u64) -> Result<u64> {
        self.skim(most, |_| Ok(()))
    }

    /// A checksum of the next `records` as they are written, whatever they would be decoded as.
    pub fn digest(&mut self, records: u64) -> Result<u32> {
        let mut sum = crc32fast::Hasher::new();
        self.skim(records, |read| {
            if let Some(bytes) = read.bytes {
                sum.update(bytes.values_slice());
                return Ok(());
            }
            for values in read.columns.iter().flatten() {
                sum.update(Printer::new(values)?.column()?.values());
            }
            Ok(())
        })?;
        Ok(sum.finalize())
    }

    /// At the end, how many lines the file has had, if a later reading can start after them.
    pub fn lines(&self) -> Option<u64> {
        self.codec.lines()
    }

    /// At the end, whether an unfinished record was held back.
    pub fn holds_back(&self) -> bool {
        self.codec.holds_back()
    }

    pub fn dialect(&self) -> Option<Dialect> {
        self.dialect
    }

    /// Those that it was given, and those that it has settled.
    pub fn date_orders(&self) -> &DateOrders {
        &self.reading.text.date_orders
    }

    /// None in a format that has no use for them.
    pub fn habits(&mut self) -> Option<&mut Habits> {
        self.codec.habits()
    }

    /// What the file has shown since this was last called.
    pub fn take_findings(&mut self) -> Findings {
        std::mem::take(&mut self.findings)
    }
}

/// The reading with the options that follow from its table.
fn for_files(reading: &Reading) -> Reading {
    let mut reading = reading.clone();
    if reading.matching == Matching::Inferred && reading.format.is_text() {
        reading.text.exactness = Exactness::Spelling;
    } else if reading.format == Format::Avro {
        reading.text.exactness = Exactness::Digits;
    }
    if reading.envelope != Envelope::Append || reading.columns.iter().any(|it| it.not_null) {
        reading.text.empty_rows.get_or_insert(EmptyRows::Skip);
    }
    reading
}

fn open_dates(reading: &Reading, used: &[bool]) -> Vec<(usize, String)> {
    if !reading.format.is_text() || reading.text.date_format.is_some() {
        return Vec::new();
    }
    let has_date = |part: &DataType| matches!(part, DataType::Date32 | DataType::Timestamp(..));
    let mut open = Vec::new();
    for (at, field) in reading.fields(used).into_iter().enumerate() {
        let is_settled = reading.text.date_orders.contains_key(&field.name.to_lowercase());
        if types::contains(&field.data_type, has_date) && !is_settled {
            open.push((at, field.name));
        }
    }
    open
}

fn evidence_in(records: &Records, at: usize, known: Evidence) -> Evidence {
    let texts = records.columns[at].as_ref().and_then(|values| values.as_string_opt());
    texts.map_or(known, |texts| known.and_all(texts))
}
