//! A file's records as changes to a table: typed, checked and taken out of their envelope. A record
//! goes into all columns or none.

use std::fs::File;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullArray, new_null_array};
use arrow::datatypes::{DataType, Int64Type};
use viewmill_change::{
    ChangeBatch, Code, Column, Envelope, Error, MAX_DIFF, Result, convert, text, types,
};

use crate::columnar::Columnar;
use crate::csv::Csv;
use crate::json::Json;
use crate::{Codec, DIFF_FIELD, Field, Format, OP_FIELD, Records, TextOptions, spelling, values};

/// How to read a table's files.
#[derive(Clone, Debug)]
pub struct Reading {
    pub format: Format,
    pub text: TextOptions,
    pub envelope: Envelope,
    pub op_column: Option<String>,
    pub columns: Vec<Column>,
    /// Where the envelope's own field stands among the columns in a file with no header.
    pub envelope_place: usize,
    pub key: Vec<usize>,
    /// The types were guessed from the first records.
    pub inferred: bool,
}

/// The good records of a batch, and why each of the others is bad.
pub struct Decoded {
    /// Under `upsert`, a diff of -1 deletes the row with that key.
    pub changes: ChangeBatch,
    /// Each with the number of good records before it.
    pub rejected: Vec<(usize, Error)>,
}

/// Reads one file.
pub struct Decoder {
    name: String,
    reading: Reading,
    used: Vec<bool>,
    codec: Box<dyn Codec>,
}

/// Where `field` is among a header's `names`.
pub(crate) fn locate(field: &Field, names: &[String]) -> Result<Option<usize>> {
    let name = &field.name;
    match Column::position(names, name) {
        Some(at) if names[at + 1..].contains(&names[at]) => {
            Err(Code::BadData.error(format!("the header has column \"{name}\" twice")))
        }
        None if field.required => {
            let error =
                Code::UndefinedColumn.error(format!("column \"{name}\" is not in the file"));
            let has = text::shortened(names.join(", "));
            let error = error.with_hint(format!(
                "its first row has {has}; if that is no header, set header = false"
            ));
            Err(if name.len() > 1 { error.suggesting(name, names) } else { error })
        }
        found => Ok(found),
    }
}

/// `values` as the type of `column`, and the rows that do not fit it, each with the cause.
pub fn fit(
    values: &ArrayRef,
    column: &Column,
    options: &TextOptions,
) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
    let (typed, misfits) =
        values::typed(values, &column.data_type, options).map_err(|error| column.blame(error))?;
    let fault = |row: usize| {
        let message = format!(
            "{} is not a valid {}",
            text::excerpt(values, row),
            types::name(&column.data_type)
        );
        let error = column.blame(Code::BadText.error(message));
        let hint = values
            .as_string_opt::<i32>()
            .and_then(|texts| spelling::hint(texts.value(row), &column.data_type, options));
        (row, hint.into_iter().fold(error, Error::with_hint))
    };
    Ok((typed, misfits.into_iter().map(fault).collect()))
}

impl Decoder {
    /// `name` is the file's, for messages. A column that is not `used` is not decoded, and has no type.
    pub fn open(file: File, name: String, reading: &Reading, used: &[bool]) -> Result<Self> {
        let field = |(column, used): (&Column, &bool)| Field {
            name: column.name.clone(),
            required: true,
            unused: !used,
            is_text: matches!(column.data_type, DataType::Utf8 | DataType::Binary),
        };
        let mut fields: Vec<Field> = reading.columns.iter().zip(used).map(field).collect();
        let own = match reading.envelope {
            Envelope::Append => None,
            Envelope::Diff => Some((DIFF_FIELD, true)),
            Envelope::Upsert => {
                Some(reading.op_column.as_deref().map_or((OP_FIELD, false), |name| (name, true)))
            }
        };
        if let Some((name, required)) =
            own.filter(|(name, _)| reading.columns.iter().all(|column| column.name != *name))
        {
            fields.insert(
                reading.envelope_place,
                Field { name: name.into(), required, unused: false, is_text: false },
            );
        }
        let codec = Error::catch(|| -> Result<Box<dyn Codec>> {
            Ok(match reading.format {
                Format::Csv => {
                    Box::new(Csv::open(reading.text.open(file)?, &fields, &reading.text)?)
                }
                Format::Json => {
                    Box::new(Json::open(reading.text.open(file)?, &fields, &reading.text))
                }
                format => Box::new(Columnar::open(file, format, &fields)?),
            })
        });
        let codec = codec.map_err(|error| error.at(&name))?;
        Ok(Self { name, reading: reading.clone(), used: used.to_vec(), codec })
    }

    /// The next batch. An error here is the file's, and no record after it can be read.
    pub fn read(&mut self) -> Result<Option<Decoded>> {
        let decoded = Error::catch(|| {
            let records = self.codec.read()?;
            (!records.places.is_empty()).then(|| self.decode(records)).transpose()
        });
        decoded.map_err(|error| error.at(&self.name))
    }

    fn decode(&self, Records { mut columns, places, mut faults }: Records) -> Result<Decoded> {
        let (reading, rows) = (&self.reading, places.len());
        let own = match columns.len() > reading.columns.len() {
            true => columns.remove(reading.envelope_place),
            false => reading
                .columns
                .iter()
                .position(|c| Some(&c.name) == reading.op_column.as_ref())
                .and_then(|at| columns[at].clone()),
        };
        let is_text = matches!(reading.format, Format::Csv | Format::Json);
        let from_sink = reading.envelope == Envelope::Upsert
            && reading.op_column.is_none()
            && own.as_ref().is_some_and(|ops| ops.null_count() == 0);
        let diffs = self.diffs(own, rows, &mut faults)?;
        let mut typed = Vec::new();
        for (position, (column, values)) in reading.columns.iter().zip(columns).enumerate() {
            if !self.used[position] {
                typed.push(Arc::new(NullArray::new(rows)) as ArrayRef);
                continue;
            }
            let values = values.unwrap_or_else(|| new_null_array(&column.data_type, rows));
            let found = types::canonical(values.data_type());
            let alike = found == column.data_type
                || values.data_type().is_null()
                || values.data_type().is_integer() && column.data_type.is_numeric();
            if reading.inferred && !is_text && !alike && !found.is_nested() {
                let message = format!(
                    "it is {} here, but {} in the first file",
                    types::name(&found),
                    types::name(&column.data_type)
                );
                return Err(column
                    .blame(Code::TypeMismatch.error(message))
                    .with_hint("declare the columns"));
            }
            let (values, mut misfits) = fit(&values, column, &reading.text)?;
            for (_, error) in misfits.iter_mut().filter(|_| reading.inferred && is_text) {
                let hint = "this type was inferred from the first records, so you may need to declare the columns";
                *error = error
                    .clone()
                    .with_hint(error.hint().map_or(hint.into(), |own| format!("{own}; {hint}")));
            }
            // An upsert sink marks its records, and its key may be a group's, which can be NULL.
            let may_be_null =
                |row: usize| from_sink && reading.key.contains(&position) && values.is_null(row);
            misfits.extend(
                column.violations(&values).into_iter().filter(|(row, _)| !may_be_null(*row)),
            );
            // A delete needs only its key.
            let matters = |row: usize| {
                diffs[row] > 0
                    || reading.envelope != Envelope::Upsert
                    || diffs[row] < 0 && reading.key.contains(&position)
            };
            faults.extend(misfits.into_iter().filter(|(row, _)| matters(*row)));
            typed.push(values);
        }
        faults.sort_by_key(|(row, _)| *row);
        faults.dedup_by_key(|(row, _)| *row);
        let mut keep: Vec<bool> = diffs.iter().map(|&diff| diff != 0).collect();
        let (mut good, mut counted) = (0, 0);
        let reject = |(row, error): (usize, Error)| {
            good += keep[counted..row].iter().filter(|&&kept| kept).count();
            (counted, keep[row]) = (row, false);
            let separator = if is_text { ":" } else { ": row " };
            (good, error.at(format_args!("{}{separator}{}", self.name, places[row])))
        };
        let rejected = faults.into_iter().map(reject).collect();
        Ok(Decoded {
            changes: ChangeBatch::new(typed, diffs).filter(&BooleanArray::from(keep)),
            rejected,
        })
    }

    /// Each record's diff, from the envelope's `own` field. Zero passes the record over.
    fn diffs(
        &self,
        own: Option<ArrayRef>,
        rows: usize,
        faults: &mut Vec<(usize, Error)>,
    ) -> Result<Vec<i64>> {
        Ok(match (self.reading.envelope, own) {
            (Envelope::Diff, Some(own)) => {
                let column = Column::new(DIFF_FIELD, DataType::Int64);
                let (diffs, misfits) = fit(&own, &column, &self.reading.text)?;
                faults.extend(misfits);
                let diff = |(row, diff): (usize, Option<i64>)| {
                    let cause = match diff {
                        Some(diff) if diff.unsigned_abs() <= MAX_DIFF as u64 => return diff,
                        Some(diff) => {
                            Code::Overflow.error(format!("{diff} is beyond {MAX_DIFF} either way"))
                        }
                        None => Code::NotNull.error("the record has no diff"),
                    };
                    faults.push((row, column.blame(cause)));
                    0
                };
                diffs.as_primitive::<Int64Type>().iter().enumerate().map(diff).collect()
            }
            (Envelope::Upsert, Some(own)) => {
                let diff = |op: Option<&str>| match op.map(str::trim) {
                    Some(op)
                        if ["d", "-d", "delete"]
                            .iter()
                            .any(|delete| op.eq_ignore_ascii_case(delete)) =>
                    {
                        -1
                    }
                    Some("-U") => 0,
                    _ => 1,
                };
                convert(&own, &DataType::Utf8)?.as_string::<i32>().iter().map(diff).collect()
            }
            _ => vec![1; rows],
        })
    }
}
