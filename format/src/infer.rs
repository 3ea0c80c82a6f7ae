//! A table's columns from its files: Parquet's and Arrow's own, or for text the narrowest types
//! that hold the first records. Names are put in lower case, as SQL puts them.

use std::fs::File;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field as ArrowField};
use serde_json::value::RawValue;
use viewmill_change::{BATCH_ROWS, Code, Column, Error, Result, types};

use crate::csv::Csv;
use crate::json::Lines;
use crate::members::{Members, cell};
use crate::{Codec, Field, Format, TextOptions, columnar, spelling};

/// How many records are looked at, over all files.
const SAMPLE_RECORDS: usize = 20_000;
/// The most columns in a table, or fields in a struct.
const MAX_COLUMNS: usize = 4096;
/// JSON nested deeper than this is kept as text.
const MAX_DEPTH: usize = 16;

/// What is known of the columns so far. `Null` is a type not yet seen.
#[derive(Default)]
pub struct Inference {
    columns: Vec<(String, DataType)>,
    records: usize,
    /// Guesses that the user should hear of.
    pub warnings: Vec<String>,
}

/// The columns of a table whose files have `schema`.
pub fn columns_of(schema: &arrow::datatypes::Schema) -> Result<Vec<Column>> {
    let column = |field: &arrow::datatypes::FieldRef| match field.data_type() {
        DataType::UInt64 => Column::new(field.name().to_lowercase(), DataType::Decimal128(20, 0)),
        other => Column::new(field.name().to_lowercase(), lower_cased(&types::canonical(other))),
    };
    let columns = Vec::from_iter(schema.fields().iter().map(column));
    check_distinct(&Vec::from_iter(columns.iter().map(|column| column.name.clone())))
        .map(|()| columns)
}

impl Inference {
    pub fn wants_more(&self) -> bool {
        self.records < SAMPLE_RECORDS
    }

    /// Looks at the start of a file. Its bad records are left for the decoder to report.
    pub fn sample(
        &mut self,
        file: File,
        name: &str,
        format: Format,
        options: &TextOptions,
    ) -> Result<()> {
        let outcome = Error::catch(|| match format {
            Format::Csv => {
                self.csv(Csv::open(options.open(file, name)?, &[], options)?, name, options)
            }
            Format::Json => self.json(
                Lines::new(options.open(file, name)?, options.skip_rows as u64, true)?,
                name,
                options,
            ),
            Format::Avro => {
                self.declare(crate::avro::Container::open(file)?.schema.columns()?);
                Ok(())
            }
            Format::Protobuf => Err(Format::no_protobuf_files()),
            Format::Parquet | Format::Arrow => {
                self.declare(columns_of(columnar::schema(&file, format)?.as_ref())?);
                Ok(())
            }
        });
        outcome
            .map_err(|error| if error.message().starts_with(name) { error } else { error.at(name) })
    }

    fn declare(&mut self, columns: Vec<Column>) {
        self.records = SAMPLE_RECORDS;
        self.columns = columns.into_iter().map(|column| (column.name, column.data_type)).collect();
    }

    pub fn columns(&self) -> Vec<Column> {
        self.columns
            .iter()
            .map(|(name, data_type)| Column::new(name, types::canonical(data_type)))
            .collect()
    }

    fn csv(&mut self, mut csv: Csv, name: &str, options: &TextOptions) -> Result<()> {
        let names = csv.layout.names.clone();
        if let Some(line) = csv.layout.titled_at.filter(|_| self.columns.is_empty()) {
            self.warnings.push(format!(
                "{name}: line {line} was taken as the header, and the lines above it as a title"
            ));
        }
        check_distinct(&names)?;
        // The first file's header gives the columns, as a later file may not lack one.
        let known: Vec<String> = self.columns.iter().map(|(name, _)| name.clone()).collect();
        let is_column =
            |name: &String| known.is_empty() || Column::position(&known, name).is_some();
        let names: Vec<String> = names.into_iter().filter(is_column).collect();
        let places =
            names.iter().map(|name| place(&mut self.columns, name)).collect::<Result<Vec<_>>>()?;
        let field = |name| Field { name, required: true, unused: false, is_text: false };
        csv.choose(&names.into_iter().map(field).collect::<Vec<_>>(), options)?;
        while self.wants_more() {
            let records = csv.read(BATCH_ROWS)?;
            if records.places.is_empty() {
                break;
            }
            self.records += records.places.len();
            let is_good =
                |row: usize| records.faults.binary_search_by_key(&row, |(bad, _)| *bad).is_err();
            for (&place, texts) in places.iter().zip(records.columns.iter().flatten()) {
                let (column, known) = &mut self.columns[place];
                let cells =
                    texts.as_string::<i32>().iter().enumerate().filter(|(row, _)| is_good(*row));
                let (was_text, mut typed, mut words) = (*known == DataType::Utf8, 0, Vec::new());
                for (row, text) in
                    cells.filter_map(|(row, text)| Some((row, text?))).filter(|_| !was_text)
                {
                    let seen = text_type(text.trim(), options);
                    if seen == DataType::Utf8 {
                        words.push((records.places[row], text))
                    } else {
                        typed += 1
                    }
                    *known = widened(known, seen);
                }
                if let Some((line, word)) = words.first().filter(|_| typed > words.len()) {
                    let word = viewmill_change::text::shortened(format!("{word:?}"));
                    self.warnings.push(format!(
                        "{name}:{line}: column \"{column}\" is taken as TEXT because of {word}\n\
                         hint: set null_text if that stands for NULL, or declare the columns"
                    ));
                }
            }
        }
        Ok(())
    }

    fn json(&mut self, mut lines: Lines, name: &str, options: &TextOptions) -> Result<()> {
        let mut first_fault = None;
        while self.wants_more() && lines.advance()? {
            self.records += 1;
            match lines.members() {
                Ok(members) if let Some(DataType::Struct(fields)) = described(&members) => {
                    self.declare(Column::of(&arrow::datatypes::Schema::new(fields).into()))
                }
                Ok(members) => add_members(&mut self.columns, &members, 0, options)?,
                Err(error) => drop(
                    first_fault.get_or_insert(error.at(format_args!("{name}:{}", lines.number))),
                ),
            }
        }
        first_fault.filter(|_| self.columns.is_empty()).map_or(Ok(()), Err)
    }
}

/// The type of the payload, if `members` are Kafka Connect's wrapper with a schema.
fn described(members: &Members) -> Option<DataType> {
    Some(
        crate::meaning::Meaning::described(&serde_json::from_str(members.wrapped()?.0.get()).ok()?)
            .1,
    )
}

fn check_distinct(names: &[String]) -> Result<()> {
    let mut seen = std::collections::HashSet::new();
    let twice = names.iter().find(|name| !seen.insert(name.to_lowercase()));
    twice.map_or(Ok(()), |name| {
        Err(Code::BadData.error(format!("the header has column \"{name}\" twice")))
    })
}

fn lower_cased(data_type: &DataType) -> DataType {
    match data_type {
        DataType::List(item) => types::list(lower_cased(item.data_type())),
        DataType::Struct(fields) => DataType::Struct(
            fields
                .iter()
                .map(|f| ArrowField::new(f.name().to_lowercase(), lower_cased(f.data_type()), true))
                .collect(),
        ),
        other => other.clone(),
    }
}

fn place(columns: &mut Vec<(String, DataType)>, name: &str) -> Result<usize> {
    let name = name.to_lowercase();
    if let Some(place) = columns.iter().position(|(known, _)| *known == name) {
        return Ok(place);
    }
    if columns.len() == MAX_COLUMNS {
        return Err(Code::Limit
            .error(format!("there are over {MAX_COLUMNS} different fields"))
            .with_hint("declare the columns"));
    }
    columns.push((name, DataType::Null));
    Ok(columns.len() - 1)
}

fn add_members(
    columns: &mut Vec<(String, DataType)>,
    members: &Members,
    depth: usize,
    options: &TextOptions,
) -> Result<()> {
    for (name, value) in &members.0 {
        let place = place(columns, name)?;
        columns[place].1 = json_type(&columns[place].1, value, depth, options)?;
    }
    Ok(())
}

/// The type that holds `value` and what `known` holds.
fn json_type(
    known: &DataType,
    value: &RawValue,
    depth: usize,
    options: &TextOptions,
) -> Result<DataType> {
    let text = value.get();
    Ok(match (text.as_bytes()[0], known) {
        (_, DataType::Utf8) => DataType::Utf8,
        (b'[', DataType::Null | DataType::List(_)) if depth < MAX_DEPTH => {
            let item = if let DataType::List(item) = known {
                item.data_type().clone()
            } else {
                DataType::Null
            };
            let items: Vec<&RawValue> = serde_json::from_str(text).unwrap_or_default();
            types::list(
                items
                    .into_iter()
                    .try_fold(item, |item, value| json_type(&item, value, depth + 1, options))?,
            )
        }
        (b'{', DataType::Null | DataType::Struct(_)) if depth < MAX_DEPTH => {
            let fields = if let DataType::Struct(fields) = known { &fields[..] } else { &[] };
            let mut fields = fields
                .iter()
                .map(|field| (field.name().clone(), field.data_type().clone()))
                .collect();
            add_members(
                &mut fields,
                &serde_json::from_str(text).unwrap_or(Members(Vec::new())),
                depth + 1,
                options,
            )?;
            match fields.is_empty() {
                true => DataType::Null,
                false => DataType::Struct(
                    fields.into_iter().map(|(name, t)| ArrowField::new(name, t, true)).collect(),
                ),
            }
        }
        (first, _) => widened(
            known,
            match cell(text).ok().flatten() {
                Some(text) if options.null_text.as_deref() == Some(&text) => DataType::Null,
                Some(text)
                    if first == b'"' && ["NaN", "Infinity", "-Infinity"].contains(&&*text) =>
                {
                    DataType::Float64
                }
                Some(text) if first == b'"' => {
                    spelling::temporal_type(&text, options).unwrap_or(DataType::Utf8)
                }
                Some(text) => text_type(&text, options),
                None => DataType::Null,
            },
        ),
    })
}

fn text_type(text: &str, options: &TextOptions) -> DataType {
    let digits = text.trim_start_matches(['-', '+']).as_bytes();
    let is_number = |text: &str| spelling::respelt(text, &DataType::Float64, options).is_some();
    match digits {
        [] if text.is_empty() => DataType::Null,
        // A code such as 007 would lose its zeros.
        [b'0', b'0'..=b'9', ..] if digits.iter().all(u8::is_ascii_digit) => DataType::Utf8,
        // And a telephone number its plus.
        _ if text.starts_with('+') && digits.len() > 7 && digits.iter().all(u8::is_ascii_digit) => {
            DataType::Utf8
        }
        _ if text.parse::<i64>().is_ok() => DataType::Int64,
        [_, ..] if digits.iter().all(u8::is_ascii_digit) => {
            match digits.len() <= types::MAX_DIGITS.into() {
                true => DataType::Decimal128(types::MAX_DIGITS, 0),
                false => DataType::Utf8,
            }
        }
        _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => {
            DataType::Boolean
        }
        // A decimal comma makes a number too, so that reading it asks for the option.
        _ if !text.contains(' ')
            && (is_number(text)
                || is_number(&text.replace('.', "").replacen(',', ".", 1))
                    && text.contains(',')) =>
        {
            DataType::Float64
        }
        _ => spelling::temporal_type(text, options).unwrap_or(DataType::Utf8),
    }
}

fn widened(known: &DataType, seen: DataType) -> DataType {
    use DataType::*;
    let rank = |data_type: &DataType| match data_type {
        Int64 | Date32 => 0,
        Decimal128(..) | Timestamp(_, None) => 1,
        _ => 2,
    };
    match (known, &seen) {
        (Null, _) => seen,
        (_, Null) => known.clone(),
        _ if *known == seen
            || known.is_numeric() && seen.is_numeric()
            || known.is_temporal() && seen.is_temporal() =>
        {
            if rank(known) < rank(&seen) {
                seen
            } else {
                known.clone()
            }
        }
        _ => Utf8,
    }
}
