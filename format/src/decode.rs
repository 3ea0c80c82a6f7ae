//! Records as changes to a table: typed, checked and taken out of their envelope. A record
//! goes into all columns or none.

use std::cell::LazyCell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullArray, new_null_array};
use arrow::datatypes::{DataType, Int64Type};
use viewmill_change::partition::Scheme;
use viewmill_change::{
    ChangeBatch, Code, Column, Envelope, Error, MAX_DIFF, Result, convert, text, types,
};

use crate::debezium::{Unchanged, no_earlier_row};
use crate::{DIFF_FIELD, Field, Format, OP_FIELD, Records, TextOptions, spelling, values};

/// A table's partitions as they are now. A record that fits none is bad.
pub type Fence = Arc<parking_lot::Mutex<Option<Scheme>>>;

/// How to read a table's records.
#[derive(Clone, Debug)]
pub struct Reading {
    pub format: Format,
    pub text: TextOptions,
    pub envelope: Envelope,
    /// The upserts are Debezium's events.
    pub debezium: bool,
    pub op_column: Option<String>,
    pub columns: Vec<Column>,
    /// Where the envelope's own field stands among the columns in a file with no header.
    pub envelope_place: usize,
    pub key: Vec<usize>,
    /// The types were guessed from the first records.
    pub inferred: bool,
    /// A bad record is passed over, so its bytes are wanted.
    pub skips_bad: bool,
    pub fence: Fence,
}

/// The good records of a batch, and why each of the others is bad.
pub struct Decoded {
    /// Under `upsert`, a diff of -1 deletes the row with that key.
    pub changes: ChangeBatch,
    pub rejected: Vec<Rejected>,
    /// How many records there were, of any kind.
    pub records: usize,
    /// For each record that empties the table, how many records and how many changes come before it.
    pub truncations: Vec<(usize, usize)>,
    /// Until [`Self::fill`] is called, these changes have NULLs in the place of some values.
    pub unchanged: Vec<Unchanged>,
}

pub struct Rejected {
    /// How many records, and how many changes, come before it in its batch.
    pub records_before: usize,
    pub changes_before: usize,
    pub cause: Error,
    pub bytes: Vec<u8>,
    /// It is passed over even where a bad record stops the table.
    pub is_harmless: bool,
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

impl Reading {
    /// What a codec is asked for. A column that is not `used` is not decoded, and has no type.
    pub(crate) fn fields(&self, used: &[bool]) -> Vec<Field> {
        let field = |(column, used): (&Column, &bool)| Field {
            name: column.name.clone(),
            required: true,
            unused: !used,
            is_text: matches!(column.data_type, DataType::Utf8 | DataType::Binary),
        };
        let mut fields: Vec<Field> = self.columns.iter().zip(used).map(field).collect();
        let own = match self.envelope {
            Envelope::Append => None,
            _ if self.debezium => None,
            Envelope::Diff => Some((DIFF_FIELD, true)),
            Envelope::Upsert => {
                Some(self.op_column.as_deref().map_or((OP_FIELD, false), |name| (name, true)))
            }
        };
        if let Some((name, required)) =
            own.filter(|(name, _)| self.columns.iter().all(|column| column.name != *name))
        {
            fields.insert(
                self.envelope_place,
                Field { name: name.into(), required, unused: false, is_text: false },
            );
        }
        fields
    }

    /// `place` words a record's place, given the codec's number for it.
    pub(crate) fn decode(
        &self,
        records: Records,
        used: &[bool],
        place: impl Fn(u64) -> String,
    ) -> Result<Decoded> {
        let Records {
            mut columns,
            places,
            mut faults,
            bytes,
            signs,
            seconds,
            truncations,
            null_keys,
            unchanged,
        } = records;
        let rows = places.len();
        let (bytes, given) = (
            bytes.map(|mut bytes| bytes.finish()),
            Vec::from_iter(columns.iter().flatten().cloned()),
        );
        let own = match columns.len() > self.columns.len() {
            true => columns.remove(self.envelope_place),
            false => self
                .columns
                .iter()
                .position(|c| Some(&c.name) == self.op_column.as_ref())
                .and_then(|at| columns[at].clone()),
        };
        // Avro and events come as text too.
        let is_text = self.format.is_text() || !signs.is_empty();
        let from_sink = self.envelope == Envelope::Upsert
            && self.op_column.is_none()
            && own.as_ref().is_some_and(|ops| ops.null_count() == 0);
        let mut diffs = self.diffs(own, rows, &mut faults)?;
        diffs
            .iter_mut()
            .zip(signs)
            .filter(|(_, sign)| *sign <= 0)
            .for_each(|(diff, sign)| *diff = sign);
        let mut typed = Vec::new();
        for (position, (column, values)) in self.columns.iter().zip(columns).enumerate() {
            if !used[position] {
                typed.push(Arc::new(NullArray::new(rows)) as ArrayRef);
                continue;
            }
            let values = values.unwrap_or_else(|| new_null_array(&column.data_type, rows));
            let found = types::canonical(values.data_type());
            let alike = found == column.data_type
                || values.data_type().is_null()
                || values.data_type().is_integer() && column.data_type.is_numeric();
            if self.inferred && !is_text && !alike && !found.is_nested() {
                let message = format!(
                    "it is {} here, but {} in the first file",
                    types::name(&found),
                    types::name(&column.data_type)
                );
                return Err(column
                    .blame(Code::TypeMismatch.error(message))
                    .with_hint("declare the columns"));
            }
            let (values, mut misfits) = fit(&values, column, &self.text)?;
            for (_, error) in misfits.iter_mut().filter(|_| self.inferred && self.format.is_text())
            {
                let hint = "this type was inferred from the first records, so you may need to declare the columns";
                *error = error
                    .clone()
                    .with_hint(error.hint().map_or(hint.into(), |own| format!("{own}; {hint}")));
            }
            // An upsert sink marks its records, and its key may be a group's, which can be NULL.
            let may_be_null = |row: usize| match self.key.contains(&position) {
                true => values.is_null(row) && (from_sink || null_keys.binary_search(&row).is_ok()),
                false => unchanged
                    .binary_search_by_key(&(row, position), |&(row, column, _)| (row, column))
                    .is_ok(),
            };
            misfits.extend(
                column.violations(&values).into_iter().filter(|(row, _)| !may_be_null(*row)),
            );
            // A delete needs only its key.
            let matters = |row: usize| {
                diffs[row] > 0
                    || self.envelope != Envelope::Upsert
                    || diffs[row] < 0 && self.key.contains(&position)
            };
            faults.extend(misfits.into_iter().filter(|(row, _)| matters(*row)));
            typed.push(values);
        }
        if let Some(scheme) = &*self.fence.lock() {
            let matters =
                |row: usize| diffs[row] > 0 || diffs[row] < 0 && self.envelope != Envelope::Upsert;
            faults.extend(scheme.misfits(&typed)?.into_iter().filter(|(row, _)| matters(*row)));
        }
        let record_of = |row: usize| row - seconds.partition_point(|&second| second <= row);
        faults.sort_by_key(|(row, _)| *row);
        faults.dedup_by_key(|(row, _)| record_of(*row));
        let mut keep = match diffs.iter().fold(1, |all, diff| all & diff) {
            // Each is odd, as nearly all are, so none is zero.
            1 => vec![true; rows],
            _ => diffs.iter().map(|&diff| diff != 0).collect(),
        };
        for &(row, _) in &faults {
            (row.saturating_sub(1)..rows.min(row + 2))
                .filter(|&other| record_of(other) == record_of(row))
                .for_each(|other| keep[other] = false);
        }
        let kept = LazyCell::new(|| Vec::from_iter((0..rows).filter(|&row| keep[row])));
        let changes_before = |row: usize| kept.partition_point(|&other| other < row);
        let reject = |row: usize, error: Error, is_harmless: bool| {
            let values = || {
                given.iter().map(|values| text::excerpt(values, row)).collect::<Vec<_>>().join(",")
            };
            let bytes = bytes
                .as_ref()
                .map_or_else(|| values().into(), |bytes| bytes.value(record_of(row)).into());
            Rejected {
                records_before: record_of(row),
                changes_before: changes_before(row),
                cause: error.at(place(places[row])),
                bytes,
                is_harmless,
            }
        };
        // An update with no row to take from is one that was delivered again after the row's delete.
        let lacking = |values: &[(usize, usize, bool)]| {
            let (row, column, is_update) = values[0];
            let otherwise = reject(row, no_earlier_row(&self.columns[column].name), is_update);
            Unchanged {
                has_moved: seconds.binary_search(&row).is_ok(),
                columns: values.iter().map(|&(_, column, _)| column).collect(),
                otherwise,
            }
        };
        Ok(Decoded {
            rejected: faults.into_iter().map(|(row, error)| reject(row, error, false)).collect(),
            records: rows - seconds.len(),
            truncations: truncations
                .into_iter()
                .map(|row| (record_of(row), changes_before(row)))
                .collect(),
            unchanged: unchanged
                .chunk_by(|a, b| a.0 == b.0)
                .filter(|values| keep[values[0].0])
                .map(lacking)
                .collect(),
            changes: match keep.iter().fold(true, |all, keep| all & keep) {
                false => ChangeBatch::new(typed, diffs).filter(&BooleanArray::from(keep.clone())),
                true => ChangeBatch::new(typed, diffs),
            },
        })
    }

    /// Each record's diff, from the envelope's `own` field. Zero passes the record over.
    fn diffs(
        &self,
        own: Option<ArrayRef>,
        rows: usize,
        faults: &mut Vec<(usize, Error)>,
    ) -> Result<Vec<i64>> {
        Ok(match (self.envelope, own) {
            (Envelope::Diff, Some(own)) => {
                let column = Column::new(DIFF_FIELD, DataType::Int64);
                let (diffs, misfits) = fit(&own, &column, &self.text)?;
                faults.extend(misfits);
                let diffs = diffs.as_primitive::<Int64Type>();
                let spread = diffs.values().iter().fold(0, |all, diff| all | diff.unsigned_abs());
                if diffs.null_count() == 0 && spread <= MAX_DIFF as u64 {
                    return Ok(diffs.values().to_vec());
                }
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
                diffs.iter().enumerate().map(diff).collect()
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
