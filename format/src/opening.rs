//! Opens a file with the codec for its format, and matches its header with the table.

use arrow::datatypes::DataType;
use viewmill_change::Result;

use crate::avro_file::AvroFile;
use crate::columnar::Columnar;
use crate::csv::{Csv, Wanted};
use crate::events::Events;
use crate::header::{Matched, match_fields};
use crate::input::Bytes;
use crate::json::{JsonFile, Lines};
use crate::objects::Objects;
use crate::parser::Parser;
use crate::plainly::Plainly;
use crate::{Codec, Dialect, Field, Format, Input, Reading};

/// The bytes of a text file that are to be read.
pub struct Part {
    pub bytes: Bytes,
    /// None if they start where the file does.
    pub before: Option<Before>,
    /// More may be written, so a last record that lacks its line's end is held back.
    pub may_grow: bool,
    /// That of a CSV file, if some of its records have been taken before.
    pub dialect: Option<Dialect>,
}

/// What comes before a [`Part`].
#[derive(Clone, Copy)]
pub struct Before {
    pub lines: u64,
    pub last_byte: u8,
}

impl Part {
    pub fn whole(input: &Input) -> Self {
        Self { bytes: input.bytes(), before: None, may_grow: false, dialect: None }
    }
}

/// A codec, and how its file's header, if it has one, matches the table.
pub(crate) struct Opened {
    pub codec: Box<dyn Codec>,
    pub names: Vec<String>,
    pub matched: Matched,
    pub dialect: Option<Dialect>,
}

impl Opened {
    fn new(codec: impl Codec + 'static, names: Vec<String>, matched: Matched) -> Self {
        Self { codec: Box::new(codec), names, matched, dialect: None }
    }
}

pub(crate) fn open_codec(
    input: &Input,
    part: Part,
    name: &str,
    reading: &Reading,
    used: &[bool],
) -> Result<Opened> {
    let mut fields = reading.fields(used);
    if reading.format == Format::Json || reading.debezium {
        // Only a parse can tell whether text is of another type.
        fields.iter_mut().for_each(|field| field.unused &= field.data_type == DataType::Utf8);
    }
    if reading.debezium && !matches!(reading.format, Format::Json | Format::Avro) {
        let opened = open_fields(input, part, name, &Events::reading(reading), Events::fields())?;
        let events = Events {
            codec: opened.codec,
            parser: Parser::new(&fields, reading),
            objects: Objects::new(&fields, reading),
        };
        return Ok(Opened { codec: Box::new(events), ..opened });
    }
    open_fields(input, part, name, reading, fields)
}

fn open_fields(
    input: &Input,
    part: Part,
    name: &str,
    reading: &Reading,
    fields: Vec<Field>,
) -> Result<Opened> {
    let options = &reading.text;
    let Part { bytes, before, may_grow, dialect } = part;
    match reading.format {
        Format::Csv => {
            let csv = match before {
                None => Csv::open(options.open(bytes, name)?, &fields, options, dialect)?,
                Some(before) => {
                    let start = options.open(input.bytes(), name)?;
                    let mut csv = Csv::open(start, &fields, options, dialect)?;
                    csv.jump(options.resume(input, bytes, before.last_byte)?, before.lines);
                    csv
                }
            };
            let mut csv = csv.with(may_grow, reading.may_skip());
            let names = csv.layout.names.clone();
            let mut matched = Matched::default();
            if options.has_header() && !names.is_empty() {
                matched = match_fields(&fields, &names, reading.matching, &reading.ignored)?;
            } else {
                let place = |at: usize| (fields[at].required || at < names.len()).then_some(at);
                matched.places = (0..fields.len()).map(place).collect();
            }
            csv.choose(fields.iter().zip(&matched.places).map(|(field, place)| {
                let place = place.filter(|_| !field.unused || field.data_type != DataType::Utf8)?;
                let unless = Plainly::of(&field.data_type, options).filter(|_| field.unused);
                Some(Wanted { place, is_text: field.is_text(), unless })
            }));
            let numbers =
                fields.iter().zip(&matched.places).filter(|(it, _)| it.data_type.is_numeric());
            let is_there = |place: &usize| *place < names.len();
            csv.expect_numbers(numbers.filter_map(|(_, place)| place.filter(is_there)).collect());
            Ok(Opened { dialect: Some(csv.layout.dialect), ..Opened::new(csv, names, matched) })
        }
        Format::Json => {
            let lines = match before {
                None => Lines::at_start(options.open(bytes, name)?, options)?,
                Some(before) => {
                    Lines::new(options.resume(input, bytes, before.last_byte)?, before.lines)
                }
            };
            let json = JsonFile {
                lines,
                parser: Parser::new(&fields, reading),
                objects: Objects::new(&fields, reading),
                may_grow,
                keeps_bytes: reading.may_skip() || reading.debezium,
            };
            Ok(Opened::new(json, Vec::new(), Matched::default()))
        }
        Format::Avro => {
            let (avro, names, matched) = AvroFile::open(input, fields, reading)?;
            Ok(Opened::new(avro, names, matched))
        }
        Format::Protobuf => Err(Format::no_protobuf_files()),
        Format::Parquet | Format::Arrow => {
            let (columnar, names, matched) = Columnar::open(input.file()?, &fields, reading)?;
            Ok(Opened::new(columnar, names, matched))
        }
    }
}
