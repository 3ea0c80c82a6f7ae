//! The formats, and the options of the text ones.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use chrono::format::StrftimeItems;
use encoding_rs::{Encoding, UTF_8};
use viewmill_change::{Code, Column, Error, OptionList, Result};

use crate::counts::{UNITS, Unit};
use crate::date_order::{DateOrder, DateOrders};
use crate::input::{Bytes, Input};
use crate::packing::Packing;
use crate::text::Text;

/// The options that only some formats have, each with whether CSV is the only one.
const TEXT_OPTIONS: [(&str, bool); 12] = [
    ("delimiter", true),
    ("header", true),
    ("decimal_comma", true),
    ("quote", true),
    ("escape", true),
    ("empty_rows", true),
    ("skip_rows", false),
    ("null_text", false),
    ("date_format", false),
    ("timestamp_format", false),
    ("encoding", false),
    ("compression", false),
];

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

/// What becomes of a CSV record with nothing in it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum EmptyRows {
    Skip,
    Null,
}

/// How much of a value must be kept for it to fit its column.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Exactness {
    /// Any value may be rounded, as by `INSERT`, though not to an integer.
    Assignment,
    /// All of it, but text is rounded to a declared scale.
    #[default]
    Value,
    /// Every digit, as the text stands for a binary format's number.
    Digits,
    /// Leading zeros and the lack of a zone too, as nobody has chosen the type.
    Spelling,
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
    /// Inside quotes, it comes before a quote or itself.
    pub(crate) escape: Option<u8>,
    pub(crate) empty_rows: Option<EmptyRows>,
    pub(crate) exactness: Exactness,
    /// The orders of day and month that have been settled, and that of the column at hand.
    pub date_orders: DateOrders,
    pub(crate) date_order: Option<DateOrder>,
    /// A CSV record may have fewer fields than the header, or more, and may not have a line break.
    pub(crate) allows_short: bool,
    pub(crate) allows_long: bool,
    pub(crate) refuses_breaks: bool,
    /// Where a file's name is not to say. The inner None is no compression.
    packing: Option<Option<Packing>>,
    /// The options that were given, each with whether only CSV has it.
    given: Vec<(&'static str, bool)>,
}

impl TextOptions {
    pub fn take(options: &mut OptionList) -> Result<Self> {
        let given =
            TEXT_OPTIONS.into_iter().filter(|(name, _)| options.get(name).is_some()).collect();
        let mut character = |name| match options.text(name) {
            Some(text) if text.len() > 1 || text.contains(['\r', '\n']) => {
                Err(OptionList::invalid(name, &text, "one ASCII character, or '' for none"))
            }
            text => Ok(text.map(|text| text.bytes().next())),
        };
        let quote = character("quote")?;
        let escape = character("escape")?.flatten();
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
            // The library reads a zone's name, and then takes the time for UTC.
            Some(text) if text.replace("%%", "").contains("%Z") => Err(OptionList::invalid(
                name,
                &text,
                "%z for an offset, but no %Z for a zone's name",
            )),
            text => Ok(text),
        };
        let packings =
            [("gzip", Some(Packing::Gzip)), ("zstd", Some(Packing::Zstd)), ("none", None)];
        Ok(Self {
            quote,
            escape,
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
            packing: options.choice("compression", &packings)?,
            empty_rows: options
                .choice("empty_rows", &[("skip", EmptyRows::Skip), ("null", EmptyRows::Null)])?,
            given,
            ..Self::default()
        })
    }

    /// For the values that a program gives, which are rounded as `INSERT` would round them.
    pub fn for_assignment() -> Self {
        Self::with_exactness(Exactness::Assignment)
    }

    /// For text whose type was inferred.
    pub fn for_inferred() -> Self {
        Self::with_exactness(Exactness::Spelling)
    }

    pub(crate) fn with_exactness(exactness: Exactness) -> Self {
        Self { exactness, ..Self::default() }
    }

    /// Has empty records passed over, whatever was given.
    pub fn skip_empty_rows(&mut self) {
        self.empty_rows = Some(EmptyRows::Skip);
    }

    pub(crate) fn is_given(&self, option: &str) -> bool {
        self.given.iter().any(|(name, _)| *name == option)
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

    /// The options as they apply to one column.
    pub(crate) fn for_column(&self, name: &str) -> Cow<'_, Self> {
        let mut options = Cow::Borrowed(self);
        if let Some(unit) = of_column(&self.timestamp_units, name) {
            options.to_mut().timestamp_unit = Some(unit);
        }
        if let Some(order) = self.date_orders.get(&name.to_lowercase()) {
            options.to_mut().date_order = Some(*order);
        }
        options
    }

    /// The options as they apply inside an array or a struct, where a number always has a point.
    pub(crate) fn inside_json(&self) -> Self {
        Self { decimal_comma: false, ..self.clone() }
    }

    pub(crate) fn quote(&self) -> Option<u8> {
        self.quote.unwrap_or(Some(b'"'))
    }

    pub fn has_header(&self) -> bool {
        !self.no_header
    }

    /// Whether the header may have a title above it that no option tells of.
    pub(crate) fn may_have_title(&self) -> bool {
        self.has_header() && !self.is_given("skip_rows")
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

    /// Fails if an option was given that only files have.
    pub fn check_for_messages(&self) -> Result<()> {
        match ["compression", "empty_rows"].into_iter().find(|name| self.is_given(name)) {
            Some(name) => {
                Err(Code::BadOption.error(format!("option \"{name}\" only applies to files")))
            }
            None => Ok(()),
        }
    }

    /// How the text file at `path` is compressed.
    pub fn packing(&self, path: &Path) -> Option<Packing> {
        self.packing.unwrap_or_else(|| Packing::of(path))
    }

    /// The encoding of a file that begins with `start`.
    fn encoding_of(&self, start: &[u8]) -> &'static Encoding {
        Encoding::for_bom(start).map(|(marked, _)| marked).or(self.encoding).unwrap_or(UTF_8)
    }

    /// Whether a text file that begins with `start` can be read from any of its line breaks.
    pub fn can_tail(&self, format: Format, path: &Path, start: &[u8]) -> bool {
        let encoding = self.encoding_of(start);
        let is_array =
            || format == Format::Json && encoding.decode(start).0.trim().starts_with('[');
        format.is_text()
            && self.packing(path).is_none()
            && encoding.is_ascii_compatible()
            && !is_array()
    }

    /// The text of the file called `name`, after the rows that are skipped.
    pub(crate) fn open(&self, mut bytes: Bytes, name: &str) -> Result<Text> {
        if let Some(packing) = self.packing(Path::new(name)) {
            bytes = packing.unpack(bytes)?;
        }
        let mut text = Text::new(bytes, self.encoding.unwrap_or(UTF_8).new_decoder());
        for _ in 0..self.skip_rows {
            if !text.take_line(|_| Ok(()))? {
                break;
            }
        }
        Ok(text)
    }

    /// The text of the `rest` of `file`, without what is left of the line that `last_byte` was on.
    pub(crate) fn resume(&self, file: &Input, rest: Bytes, last_byte: u8) -> Result<Text> {
        let mut start = Vec::new();
        file.bytes().take(3).read_to_end(&mut start)?;
        let mut text = Text::new(rest, self.encoding_of(&start).new_decoder_without_bom_handling());
        if last_byte != b'\n' {
            if last_byte != b'\r' {
                text.skip(b'\r')?;
            }
            text.skip(b'\n')?;
        }
        Ok(text)
    }
}
