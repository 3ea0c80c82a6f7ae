//! A table's columns from its files. Their names are those of all the files' headers. Their types
//! are a binary format's own, or for text the narrowest that keep the first records' values.
//! Where a file could mean two things, the option that settles it is asked for.

use std::collections::{BTreeMap, HashMap};

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field as ArrowField, Schema};
use viewmill_change::{BATCH_ROWS, Code, Column, Error, Result, types};

use crate::avro::Container;
use crate::conversions::widens;
use crate::csv::{Csv, Wanted};
use crate::csv_spellings::Spellings;
use crate::date_order::{DateOrders, Evidence};
use crate::guess::{Guess, Guesses};
use crate::header::{disagreement, named_twice};
use crate::json::Lines;
use crate::meaning::Meaning;
use crate::members::{Members, cell};
use crate::parquet_footer::is_uuid;
use crate::parser::Parser;
use crate::{Codec, Format, Input, TextOptions, columnar};

/// How many records are looked at, over all files. A file with a new column has some more.
const SAMPLE_RECORDS: usize = 20_000;

/// What is known of the columns so far.
#[derive(Default)]
pub struct Inference {
    columns: Guesses,
    /// The columns of the first file that has a header.
    first_names: Vec<String>,
    dates: BTreeMap<String, Evidence>,
    records: usize,
    /// Why the columns cannot be told without an option.
    doubt: Option<Error>,
    /// A file that both lacks a column of the first and has a new one. It was left out.
    pub disagreement: Option<Error>,
    /// Guesses that the user should hear of.
    pub warnings: Vec<String>,
}

/// The columns of a table whose files have `schema`.
pub fn columns_of(schema: &Schema) -> Result<Vec<Column>> {
    check_distinct(schema.fields().iter().map(|field| field.name()))?;
    let column = |field: &ArrowField| Column::new(field.name().to_lowercase(), own_type(field));
    Ok(schema.fields().iter().map(|field| column(field)).collect())
}

/// The type that holds a field's values.
fn own_type(field: &ArrowField) -> DataType {
    let named = |name: &str, part: &ArrowField| ArrowField::new(name, own_type(part), true);
    match field.data_type() {
        _ if is_uuid(field) => DataType::Utf8,
        DataType::UInt64 => DataType::Decimal128(20, 0),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            types::list(own_type(item))
        }
        DataType::Map(pair, _) if let DataType::Struct(parts) = pair.data_type() => {
            let parts = ["key", "value"].into_iter().zip(parts);
            types::list(DataType::Struct(parts.map(|(name, part)| named(name, part)).collect()))
        }
        DataType::Struct(parts) => DataType::Struct(
            parts.iter().map(|part| named(&part.name().to_lowercase(), part)).collect(),
        ),
        other => types::of_foreign(other),
    }
}

fn check_distinct<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<()> {
    let mut seen = HashMap::new();
    for name in names {
        if let Some(other) = seen.insert(name.to_lowercase(), name) {
            return Err(named_twice(other, name));
        }
    }
    Ok(())
}

/// The names in a file's header or schema, or in its first record of JSON.
pub fn field_names(
    input: &Input,
    name: &str,
    format: Format,
    options: &TextOptions,
) -> Result<Vec<String>> {
    let names = Error::catch(|| match format {
        Format::Csv => {
            Ok(Csv::open(options.open(input.bytes(), name)?, &[], options, None)?.layout.names)
        }
        Format::Json => {
            let mut lines = Lines::at_start(options.open(input.bytes(), name)?, options)?;
            lines.advance()?;
            let mut parser = Parser::default();
            let record = parser.json(&lines.bytes, false).ok().and_then(|it| it.item.object());
            Ok(record.iter().flat_map(|record| record.names()).map(String::from).collect())
        }
        Format::Avro => Ok(Container::open(input.bytes())?.schema.names()),
        Format::Protobuf => Err(Format::no_protobuf_files()),
        Format::Parquet | Format::Arrow => {
            let schema = columnar::schema(&input.file()?, format)?;
            Ok(schema.fields().iter().map(|field| field.name().clone()).collect())
        }
    });
    names.map_err(|error| error.at(name))
}

impl Inference {
    pub fn wants_records(&self) -> bool {
        self.records < SAMPLE_RECORDS
    }

    /// Has one more batch of records looked at, as for a file with a new column.
    pub fn allow_more(&mut self) {
        self.records = SAMPLE_RECORDS - BATCH_ROWS;
    }

    pub fn knows(&self, names: &[String]) -> bool {
        names.iter().all(|name| self.columns.has(name))
    }

    /// Looks at the start of a file. Its bad records are left for the decoder to report.
    pub fn sample(
        &mut self,
        input: &Input,
        name: &str,
        format: Format,
        options: &TextOptions,
    ) -> Result<()> {
        let text = || options.open(input.bytes(), name);
        let outcome = Error::catch(|| match format {
            Format::Csv => self.csv(Csv::open(text()?, &[], options, None)?, name, options),
            Format::Json if !self.wants_records() => Ok(()),
            Format::Json => self.json(Lines::at_start(text()?, options)?, name, options),
            Format::Avro => {
                self.declare_columns(Container::open(input.bytes())?.schema.columns()?, name)
            }
            Format::Protobuf => Err(Format::no_protobuf_files()),
            Format::Parquet | Format::Arrow => {
                self.declare(&*columnar::schema(&input.file()?, format)?, name)
            }
        });
        outcome
            .map_err(|error| if error.message().starts_with(name) { error } else { error.at(name) })
    }

    /// Adds the columns of a schema, in the file that is called `name`.
    pub fn declare(&mut self, schema: &Schema, name: &str) -> Result<()> {
        let mut columns = columns_of(schema)?;
        // A writer that met only NULLs in a column gives it no type.
        for (column, _) in
            columns.iter_mut().zip(schema.fields()).filter(|(_, it)| it.data_type().is_null())
        {
            column.data_type = DataType::Null;
        }
        self.declare_columns(columns, name)
    }

    fn declare_columns(&mut self, columns: Vec<Column>, name: &str) -> Result<()> {
        self.records = SAMPLE_RECORDS;
        let names = Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        let Some(places) = self.admit(&names, name)? else { return Ok(()) };
        for (place, Column { data_type, .. }) in places.into_iter().zip(columns) {
            let guess = &mut self.columns.all[place].1;
            let is_wider = |known: &DataType| {
                widens(known, &data_type) && !widens(&data_type, known)
                    || known.is_integer() && data_type == DataType::Int64
            };
            match guess {
                _ if data_type.is_null() => {}
                Guess::Known(known) if !is_wider(known) => {}
                _ => *guess = Guess::Known(data_type),
            }
        }
        Ok(())
    }

    /// The places of a header's `names` among the columns, unless its file is left out.
    fn admit(&mut self, names: &[String], file: &str) -> Result<Option<Vec<usize>>> {
        check_distinct(names)?;
        if let Some(new) = names.iter().find(|name| !self.columns.has(name))
            && let Some(lacking) =
                self.first_names.iter().find(|name| Column::position(names, name).is_none())
        {
            self.disagreement.get_or_insert(disagreement(new, lacking).at(file));
            return Ok(None);
        }
        if self.first_names.is_empty() {
            self.first_names = names.to_vec();
        }
        names.iter().map(|name| self.columns.place(name)).collect::<Result<_>>().map(Some)
    }

    /// The columns, unless an option is needed to tell them.
    pub fn columns(&self) -> Result<Vec<Column>> {
        self.doubt.clone().map_or_else(|| Ok(self.likely_columns()), Err)
    }

    pub fn likely_columns(&self) -> Vec<Column> {
        self.columns.all.iter().map(|(name, guess)| Column::new(name, guess.data_type())).collect()
    }

    /// The orders of day and month that the records have shown.
    pub fn date_orders(&self) -> DateOrders {
        let shown = |(name, evidence): (&String, &Evidence)| match evidence {
            Evidence::Shown(order) => Some((name.clone(), *order)),
            _ => None,
        };
        self.dates.iter().filter_map(shown).collect()
    }

    fn csv(&mut self, mut csv: Csv, file: &str, options: &TextOptions) -> Result<()> {
        let is_first = self.columns.all.is_empty();
        if let Some(line) = csv.layout.titled_at.filter(|_| is_first) {
            self.warnings.push(format!(
                "{file}: line {line} was taken as the header, and the lines above it as a title"
            ));
        }
        let mut has_new = !self.knows(&csv.layout.names);
        let Some(places) = self.admit(&csv.layout.names, file)? else { return Ok(()) };
        csv.choose(
            (0..places.len()).map(|place| Some(Wanted { place, is_text: false, unless: None })),
        );
        let mut spellings = Vec::from_iter(places.iter().map(|_| Spellings::default()));
        while std::mem::take(&mut has_new) || self.wants_records() {
            let records = csv.read(BATCH_ROWS)?;
            if records.places.is_empty() {
                break;
            }
            self.records += records.places.len();
            let is_good =
                |row: usize| records.faults.binary_search_by_key(&row, |(bad, _)| *bad).is_err();
            for (at, texts) in records.columns.iter().flatten().enumerate() {
                let (column, guess) = &mut self.columns.all[places[at]];
                let texts = texts.as_string::<i32>();
                let dates = self.dates.entry(column.clone()).or_insert(Evidence::None);
                *dates = dates.and_all(texts);
                if matches!(guess, Guess::Text) {
                    continue;
                }
                for (row, text) in texts.iter().enumerate().filter(|(row, _)| is_good(*row)) {
                    let text = text.unwrap_or_default().trim();
                    let seen = Guess::of_field(text, options);
                    spellings[at].note(text, &seen, records.places[row]);
                    guess.add(seen);
                }
            }
        }
        for (place, spellings) in places.iter().zip(spellings) {
            let (column, guess) = &self.columns.all[*place];
            self.warnings.extend(spellings.warning(file, column, guess));
            if csv.layout.dialect.delimiter == b';' && !options.is_given("decimal_comma") {
                self.doubt = self.doubt.take().or(spellings.doubt(file, column, guess));
            }
        }
        if is_first
            && !options.is_given("header")
            && self.reads_as_data(&csv.layout.header, options)
        {
            let error = Code::BadData.error("the first row looks like data, and not like a header");
            self.doubt = Some(error.at(file).with_hint("set header to true or false"));
        }
        Ok(())
    }

    /// Whether each field of `header` has its column's type, and not all of those are text.
    fn reads_as_data(&self, header: &[String], options: &TextOptions) -> bool {
        let fields = header.iter().zip(&self.columns.all);
        let typed = fields
            .filter(|(field, (_, guess))| !field.is_empty() && guess.data_type() != DataType::Utf8);
        let fits = |(field, (_, guess)): (&String, &(String, Guess))| {
            let alone = Guess::of_field(field, options);
            let mut together = guess.clone();
            together.add(alone.clone());
            alone.data_type() != DataType::Utf8 && together.data_type() != DataType::Utf8
        };
        typed.clone().next().is_some() && typed.into_iter().all(fits)
    }

    fn json(&mut self, mut lines: Lines, name: &str, options: &TextOptions) -> Result<()> {
        let mut first_fault = None;
        while self.wants_records() && lines.advance()? {
            self.records += 1;
            let blame = |error: Error| error.at(format_args!("{name}:{}", lines.number));
            match Members::parse(&lines.bytes) {
                Ok(members) if let Some(DataType::Struct(fields)) = described(&members) => {
                    self.columns = Guesses::default();
                    self.declare_columns(Column::of(&Schema::new(fields).into()), name)?;
                }
                Ok(members) => {
                    self.columns.add_members(&members, 0, options).map_err(blame)?;
                    self.note_dates(&members);
                }
                Err(error) if first_fault.is_none() => first_fault = Some(blame(error)),
                Err(_) => {}
            }
        }
        first_fault.filter(|_| self.columns.all.is_empty()).map_or(Ok(()), Err)
    }

    fn note_dates(&mut self, members: &Members) {
        for (name, value) in &members.0 {
            if let Ok(Some(text)) = cell(value.get())
                && let shown @ Evidence::Shown(_) = Evidence::None.and(&text)
            {
                self.dates.entry(name.to_lowercase()).or_insert(shown);
            }
        }
    }
}

/// The type of the payload, if `members` are Kafka Connect's wrapper with a schema.
fn described(members: &Members) -> Option<DataType> {
    let schema = serde_json::from_str(members.wrapped()?.0.get()).ok()?;
    Some(Meaning::described(&schema).1)
}
