//! The formats, and the options of the text ones.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use chrono::format::StrftimeItems;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use viewmill_change::{Code, Column, Error, OptionList, Result};

use crate::counts::{UNITS, Unit};

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Format {
    Csv,
    /// One object a line.
    Json,
    Parquet,
    Arrow,
    Avro,
    /// Only messages have it.
    Protobuf,
}

impl Format {
    const NAMES: [(&str, Self); 6] = [
        ("csv", Self::Csv),
        ("json", Self::Json),
        ("parquet", Self::Parquet),
        ("arrow", Self::Arrow),
        ("avro", Self::Avro),
        ("protobuf", Self::Protobuf),
    ];

    pub fn take(options: &mut OptionList) -> Result<Option<Self>> {
        options.choice("format", &Self::NAMES)
    }

    /// The format that a file's extension stands for.
    pub fn of(path: &Path) -> Option<Self> {
        let path = if Packing::of(path).is_some() { Path::new(path.file_stem()?) } else { path };
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "csv" | "tsv" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" | "pq" => Some(Self::Parquet),
            "arrow" | "arrows" | "feather" | "ipc" => Some(Self::Arrow),
            "avro" => Some(Self::Avro),
            _ => None,
        }
    }

    pub(crate) fn no_protobuf_files() -> Error {
        Code::Unsupported.error("format 'protobuf' is for Kafka's messages, and not for files")
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Csv | Self::Json)
    }

    /// Its name, which is also its usual extension.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

pub fn is_compressed(path: &Path) -> bool {
    Packing::of(path).is_some()
}

#[derive(Clone, Copy, Debug)]
enum Packing {
    Gzip,
    Zstd,
}

impl Packing {
    fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_lowercase().as_str() {
            "gz" => Some(Self::Gzip),
            "zst" => Some(Self::Zstd),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum DecimalMode {
    /// The bytes of the digits, with the scale left out.
    Precise,
    /// As text or as a number.
    Written,
}

/// How the keys of messages are read, where that is not told from their bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum KeyFormat {
    /// As Java's serializer for the key column's type writes them.
    Raw,
    Ignored,
}

/// Reads an option that gives some columns a value each, as `'a = 2, b = 4'` does.
fn by_column<T>(
    name: &'static str,
    text: &str,
    example: &'static str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<Vec<(String, T)>> {
    let pair = |pair: &str| {
        let (column, value) = pair.rsplit_once('=')?;
        Some((column.trim().to_string(), read(value.trim())?))
    };
    let pairs: Option<Vec<_>> = text.split(',').map(pair).collect();
    pairs.ok_or_else(|| OptionList::invalid(name, text, example))
}

fn of_unit(name: &str) -> Option<Unit> {
    UNITS.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, unit)| *unit)
}

/// The value that [`by_column`] has read for a column.
pub(crate) fn of_column<T: Copy>(values: &[(String, T)], column: &str) -> Option<T> {
    values.iter().find(|(name, _)| name.eq_ignore_ascii_case(column)).map(|(_, value)| *value)
}

/// How a text file or a message is written.
#[derive(Clone, Debug, Default)]
pub struct TextOptions {
    /// None is found from the file.
    pub(crate) delimiter: Option<u8>,
    pub(crate) no_header: bool,
    pub(crate) skip_rows: usize,
    pub(crate) null_text: Option<String>,
    pub(crate) decimal_comma: bool,
    pub(crate) date_format: Option<String>,
    pub(crate) timestamp_format: Option<String>,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) decimal_mode: Option<DecimalMode>,
    /// The scales of the decimals that come as bytes with no schema.
    pub(crate) decimal_scales: Vec<(String, i64)>,
    /// The unit of times that come as counts: for all columns, or else for each by its name.
    pub(crate) timestamp_unit: Option<Unit>,
    pub(crate) timestamp_units: Vec<(String, Unit)>,
    pub(crate) key_format: Option<KeyFormat>,
    /// The database's table has `REPLICA IDENTITY FULL`, which a flattened event cannot show.
    pub(crate) has_full_identity: bool,
    /// Where it is not the double quote. The inner None is no quoting.
    quote: Option<Option<u8>>,
    /// A CSV record may have fewer fields than the header, or more, and may not have a line break.
    pub(crate) allows_short: bool,
    pub(crate) allows_long: bool,
    pub(crate) refuses_breaks: bool,
    /// Where a file's name does not say.
    packing: Option<Packing>,
    /// The options that were given, each with whether only CSV has it.
    given: Vec<(&'static str, bool)>,
}

impl TextOptions {
    pub fn take(options: &mut OptionList) -> Result<Self> {
        let names = [
            "delimiter",
            "header",
            "decimal_comma",
            "skip_rows",
            "null_text",
            "date_format",
            "timestamp_format",
            "encoding",
        ];
        let given = names.into_iter().filter(|name| options.iter().any(|(given, _)| given == name));
        let given = given.map(|name| (name, names[..3].contains(&name))).collect();
        let delimiter = |text: String| match text.as_bytes() {
            b"\\t" | b"tab" => Ok(b'\t'),
            [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
            _ => Err(OptionList::invalid("delimiter", &text, "one ASCII character, or '\\t'")),
        };
        let encoding = |label: String| {
            let wanted = "a name such as 'windows-1252' or 'utf-16le'";
            Encoding::for_label(label.as_bytes())
                .ok_or_else(|| OptionList::invalid("encoding", &label, wanted))
        };
        let (mut timestamp_unit, mut timestamp_units) = (None, Vec::new());
        if let Some(text) = options.text("timestamp_unit") {
            timestamp_unit = of_unit(&text);
            if timestamp_unit.is_none() {
                let example = "'s', 'ms', 'us' or 'ns', or a list such as 'placed = ms, paid = us'";
                timestamp_units = by_column("timestamp_unit", &text, example, of_unit)?;
            }
        }
        let mut decimal_scales = Vec::new();
        if let Some(text) = options.text("decimal_scale") {
            let example = "a list such as 'price = 2, rate = 6'";
            let scale = |scale: &str| scale.parse::<i16>().ok().map(i64::from);
            decimal_scales = by_column("decimal_scale", &text, example, scale)?;
        }
        let mut pattern = |name| match options.text(name) {
            Some(text) if !text.contains('%') || StrftimeItems::new(&text).parse().is_err() => {
                Err(OptionList::invalid(
                    name,
                    &text,
                    "a pattern such as '%d/%m/%Y' or '%m/%d/%y %H:%M'",
                ))
            }
            text => Ok(text),
        };
        Ok(Self {
            date_format: pattern("date_format")?,
            timestamp_format: pattern("timestamp_format")?,
            delimiter: options.text("delimiter").map(delimiter).transpose()?,
            no_header: options.flag("header")? == Some(false),
            skip_rows: options.count("skip_rows")?.unwrap_or(0),
            null_text: options.text("null_text"),
            decimal_comma: options.flag("decimal_comma")?.unwrap_or(false),
            encoding: options.text("encoding").map(encoding).transpose()?,
            decimal_mode: options.choice(
                "decimal_mode",
                &[
                    ("precise", DecimalMode::Precise),
                    ("string", DecimalMode::Written),
                    ("double", DecimalMode::Written),
                ],
            )?,
            decimal_scales,
            timestamp_unit,
            timestamp_units,
            key_format: options
                .choice("key_format", &[("raw", KeyFormat::Raw), ("none", KeyFormat::Ignored)])?,
            has_full_identity: options.choice("replica_identity", &[("full", ())])?.is_some(),
            given,
            ..Self::default()
        })
    }

    /// Fails if an option gives a value to something that is none of the `columns`.
    pub fn check_names(&self, columns: &[Column]) -> Result<()> {
        let scales = self.decimal_scales.iter().map(|(name, _)| ("decimal_scale", name));
        let units = self.timestamp_units.iter().map(|(name, _)| ("timestamp_unit", name));
        let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        for (option, name) in scales.chain(units) {
            if !names.iter().any(|column| column.eq_ignore_ascii_case(name)) {
                let message = format!("option \"{option}\": the table has no column \"{name}\"");
                return Err(Code::BadOption.error(message).suggesting(name, &names));
            }
        }
        Ok(())
    }

    /// An external table's options, which may also have BigQuery's names. With `has_columns`, those
    /// are found by position once `skip_leading_rows` is given.
    pub fn take_external(
        options: &mut OptionList,
        format: Format,
        has_columns: bool,
    ) -> Result<Self> {
        let mut renamed = Vec::new();
        if format == Format::Csv {
            renamed.extend(options.text("field_delimiter").map(|text| ("delimiter", text)));
            renamed.extend(options.text("null_marker").map(|text| ("null_text", text)));
            if let Some(rows) = options.count("skip_leading_rows")? {
                let has_header = rows > 0 && !has_columns;
                renamed.extend([
                    ("header", has_header.to_string()),
                    ("skip_rows", (rows - usize::from(has_header)).to_string()),
                ]);
            }
        }
        if let Some((name, _)) =
            renamed.into_iter().find(|(name, value)| options.set((*name).into(), value.clone()))
        {
            return Err(Code::BadOption
                .error(format!("option \"{name}\" is also set by one of BigQuery's names")));
        }
        let (mut text, ignores_unknown) =
            (Self::take(options)?, options.flag("ignore_unknown_values")?);
        if format.is_text() {
            text.packing = options
                .choice(
                    "compression",
                    &[("GZIP", Some(Packing::Gzip)), ("ZSTD", Some(Packing::Zstd)), ("NONE", None)],
                )?
                .flatten();
        }
        if format == Format::Csv {
            let quote = |given: String| match given.as_bytes() {
                [] | [_] => Ok(given.bytes().next()),
                _ => {
                    Err(OptionList::invalid("quote", &given, "one ASCII character, or '' for none"))
                }
            };
            text.quote = options.text("quote").map(quote).transpose()?;
            (text.allows_short, text.allows_long) =
                (options.flag("allow_jagged_rows")? == Some(true), ignores_unknown == Some(true));
            text.refuses_breaks = options.flag("allow_quoted_newlines")? == Some(false);
        } else if ignores_unknown == Some(false) {
            return Err(OptionList::invalid(
                "ignore_unknown_values",
                "false",
                "only true in this format, whose unknown fields are always passed over",
            ));
        }
        text.check(format).map(|()| text)
    }

    /// The options as they apply to one column.
    pub(crate) fn for_column(&self, name: &str) -> Cow<'_, Self> {
        match of_column(&self.timestamp_units, name) {
            Some(unit) => Cow::Owned(Self { timestamp_unit: Some(unit), ..self.clone() }),
            None => Cow::Borrowed(self),
        }
    }

    pub(crate) fn quote(&self) -> Option<u8> {
        self.quote.unwrap_or(Some(b'"'))
    }

    pub fn has_header(&self) -> bool {
        !self.no_header
    }

    /// Whether the header may have a title above it that no option tells of.
    pub(crate) fn may_have_title(&self) -> bool {
        self.has_header() && self.given.iter().all(|(name, _)| *name != "skip_rows")
    }

    /// Fails if an option was given that `format` does not have.
    pub fn check(&self, format: Format) -> Result<()> {
        let unfit = match format {
            Format::Csv if self.decimal_mode == Some(DecimalMode::Precise) => Some("decimal_mode"),
            Format::Csv | Format::Parquet | Format::Arrow if !self.decimal_scales.is_empty() => {
                Some("decimal_scale")
            }
            Format::Parquet | Format::Arrow if !self.timestamp_units.is_empty() => {
                Some("timestamp_unit")
            }
            Format::Parquet | Format::Arrow => self
                .decimal_mode
                .map(|_| "decimal_mode")
                .or(self.timestamp_unit.map(|_| "timestamp_unit")),
            _ => None,
        };
        let fits = |only_csv: bool| format == Format::Csv || format == Format::Json && !only_csv;
        match self
            .given
            .iter()
            .find(|(_, only_csv)| !fits(*only_csv))
            .map(|(name, _)| *name)
            .or(unfit)
        {
            Some(name) => Err(Code::BadOption
                .error(format!("option \"{name}\" does not apply to {}", format.name()))),
            None => Ok(()),
        }
    }

    /// Whether a text file that begins with `start` can be read from any of its line breaks.
    pub fn can_tail(&self, format: Format, path: &Path, start: &[u8]) -> bool {
        let (marked, mark_bytes) = Encoding::for_bom(start).unzip();
        let is_array = format == Format::Json
            && start[mark_bytes.unwrap_or(0)..].trim_ascii().starts_with(b"[");
        format.is_text()
            && !is_array
            && Packing::of(path).is_none()
            && marked.or(self.encoding).is_none_or(Encoding::is_ascii_compatible)
    }

    /// The start of the file called `name` as UTF-8, after the rows that are skipped.
    pub(crate) fn open(
        &self,
        bytes: impl Read + Send + 'static,
        name: &str,
    ) -> Result<Box<dyn BufRead + Send>> {
        let mut text = match self.packing.or(Packing::of(Path::new(name))) {
            Some(Packing::Gzip) => self.text(flate2::read::MultiGzDecoder::new(bytes)),
            Some(Packing::Zstd) => self.text(zstd::Decoder::new(bytes)?),
            None => self.text(bytes),
        };
        for _ in 0..self.skip_rows {
            if text.skip_until(b'\n')? == 0 {
                break;
            }
        }
        Ok(text)
    }

    pub(crate) fn text(&self, file: impl Read + Send + 'static) -> Box<dyn BufRead + Send> {
        const BUFFER_BYTES: usize = 256 << 10;
        let encoding = self.encoding.filter(|&encoding| encoding != encoding_rs::UTF_8);
        let text = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file);
        Box::new(BufReader::with_capacity(BUFFER_BYTES, text))
    }
}
