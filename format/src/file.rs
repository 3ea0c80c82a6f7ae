//! Reads one file, or the part of a text file that is new.

use std::fs::File;
use std::io::{Read, Seek};

use viewmill_change::text::Printer;
use viewmill_change::{BATCH_ROWS, Code, Error, Result};

use crate::avro_file::AvroFile;
use crate::columnar::Columnar;
use crate::csv::Csv;
use crate::events::Events;
use crate::json::{JsonFile, Lines};
use crate::objects::Objects;
use crate::parser::Parser;
use crate::{Codec, Decoded, Format, Reading};

/// The bytes of a text file that are to be read.
pub struct Part {
    pub bytes: Box<dyn Read + Send>,
    /// None if they start where the file does.
    pub lines_before: Option<u64>,
    /// More may be written, so a last record that lacks its line's end is held back.
    pub may_grow: bool,
}

pub struct Decoder {
    name: String,
    reading: Reading,
    used: Vec<bool>,
    codec: Box<dyn Codec>,
}

impl Decoder {
    /// `name` is the file's, for messages. A column that is not `used` is not decoded, and has no type.
    pub fn open(
        mut file: File,
        part: Part,
        name: String,
        reading: &Reading,
        used: &[bool],
    ) -> Result<Self> {
        if reading.text.key_format.is_some() {
            return Err(Code::BadOption.error("option \"key_format\" does not apply to files"));
        }
        let (fields, options) = (reading.fields(used), &reading.text);
        let objects = || Objects::new(&fields, reading);
        let parser = || Parser::new(&fields, reading);
        let has_columns =
            reading.debezium && !matches!(reading.format, Format::Json | Format::Avro);
        let asked = has_columns.then(Events::fields);
        let fields = asked.as_ref().unwrap_or(&fields);
        let Part { bytes, lines_before, may_grow } = part;
        let codec = Error::catch(|| -> Result<Box<dyn Codec>> {
            file.rewind()?;
            Ok(match (reading.format, lines_before) {
                (Format::Csv, None) => Box::new(
                    Csv::open(options.open(bytes, &name)?, fields, options)?
                        .with(may_grow, reading.skips_bad),
                ),
                (Format::Csv, Some(lines)) => {
                    let mut csv = Csv::open(options.open(file, &name)?, fields, options)?;
                    csv.jump(options.text(bytes), lines);
                    Box::new(csv.with(may_grow, reading.skips_bad))
                }
                (Format::Json, lines) => {
                    let text = if lines.is_some() {
                        options.text(bytes)
                    } else {
                        options.open(bytes, &name)?
                    };
                    let lines = Lines::new(
                        text,
                        lines.unwrap_or(options.skip_rows as u64),
                        lines.is_none(),
                    )?;
                    Box::new(JsonFile {
                        lines,
                        parser: parser(),
                        objects: objects(),
                        may_grow,
                        keeps_bytes: reading.skips_bad || reading.debezium,
                    })
                }
                (Format::Avro, _) => Box::new(AvroFile::open(file, fields, reading)?),
                (Format::Protobuf, _) => return Err(Format::no_protobuf_files()),
                (format, _) => Box::new(Columnar::open(file, format, fields)?),
            })
        });
        let codec = codec.map_err(|error| error.at(&name))?;
        let codec = if has_columns {
            Box::new(Events { codec, parser: parser(), objects: objects() })
        } else {
            codec
        };
        Ok(Self { name, reading: reading.clone(), used: used.to_vec(), codec })
    }

    /// The next batch, of at most `limit` records. An error here is the file's, and no record after it can be read.
    pub fn read(&mut self, limit: usize) -> Result<Option<Decoded>> {
        let separator = if self.reading.format.is_text() { ":" } else { ": row " };
        let decoded = Error::catch(|| {
            let records = self.codec.read(limit.min(BATCH_ROWS))?;
            let place = |place| format!("{}{separator}{place}", self.name);
            (!records.places.is_empty())
                .then(|| self.reading.decode(records, &self.used, place, |_| None))
                .transpose()
        });
        decoded.map_err(|error| error.at(&self.name))
    }

    /// A checksum of the next `records` as they are written, whatever they would be decoded as.
    pub fn digest(&mut self, mut records: usize) -> Result<u32> {
        let mut sum = crc32fast::Hasher::new();
        while records > 0
            && let read = self.codec.read(records.min(BATCH_ROWS))?
            && !read.places.is_empty()
        {
            records -= read.places.len() - read.seconds.len();
            match read.bytes {
                Some(bytes) => sum.update(bytes.values_slice()),
                None => read.columns.iter().flatten().try_for_each(|values| {
                    Printer::new(values)?.column().map(|texts| sum.update(texts.values()))
                })?,
            }
        }
        Ok(sum.finalize())
    }

    /// At the end, how many lines the file has had. None if an unfinished record was held back.
    pub fn lines(&self) -> Option<u64> {
        self.codec.lines()
    }
}
