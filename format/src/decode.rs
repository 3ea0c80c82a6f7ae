//! Records as changes to a table: typed, checked and taken out of their envelope. A record
//! goes into all columns or none.

use std::cell::LazyCell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, NullArray, new_null_array};
use arrow::compute::is_not_null;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Int64Type};
use viewmill_change::partition::Scheme;
use viewmill_change::{
    ChangeBatch, Code, Column, Envelope, Error, MAX_DIFF, Result, convert, text,
};

use crate::conversions::{converted, fit};
use crate::lateness::{Advance, Lateness, Verdicts};
use crate::options::Exactness;
use crate::shapes::unread_field;
use crate::unchanged::{Candidate, Lookup, Unfilled};
use crate::{
    DIFF_FIELD, Field, Format, Matching, Metadata, OP_FIELD, Records, SnapshotRow, TextOptions, ops,
};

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
    pub matching: Matching,
    /// The fields that a record may have, and that are no columns.
    pub ignored: Vec<String>,
    /// The columns, by their places, that take a default where a record of JSON lacks them.
    pub defaulted: Vec<usize>,
    /// A bad record is passed over, so its bytes are wanted.
    pub skips_bad: bool,
    pub fence: Fence,
    /// If the table has a watermark. Its source brings this up to date before each batch.
    pub lateness: Option<Arc<parking_lot::Mutex<Lateness>>>,
    /// The columns, by their places, that come from a message and are never looked for in its record.
    pub metadata: Vec<(usize, Metadata)>,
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
    /// For the rows of a whole (not incremental) snapshot, the record's number and the snapshot. A
    /// run of equal values is given by its first alone.
    pub snapshots: Vec<(usize, SnapshotRow)>,
    /// After [`Self::fill`], the records that are rejected only because the delete of their old key
    /// may be in another partition, and has not been read. They can be given again once it has.
    pub early: Vec<usize>,
    /// Some of the columns that have defaults, each with the changes whose records lack it.
    pub absent: Vec<(usize, BooleanArray)>,
    pub advances: Vec<Advance>,
    pub(crate) warnings: Vec<String>,
    /// Until [`Self::fill`] is called, some changes have NULLs in the place of some values.
    pub(crate) unfilled: Unfilled,
}

pub struct Rejected {
    /// How many records, and how many changes, come before it in its batch.
    pub records_before: usize,
    pub changes_before: usize,
    pub cause: Error,
    pub bytes: Vec<u8>,
    /// It shows that the source is set up wrongly, or it is no unreadable record, so it stops the
    /// source even under `on_error = 'skip'`. `RESUME SKIP` still passes it.
    pub always_stops: bool,
    /// It is only late, which never stops a source.
    pub is_late: bool,
}

/// A column from its values that are `given` as a codec has them, and those that are `typed` already.
fn merged(
    given: Option<&ArrayRef>,
    typed: Option<&ArrayRef>,
    rows: usize,
    column: &Column,
    options: &TextOptions,
    warnings: &mut Vec<String>,
) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
    let Some(given) = given else {
        let nulls = || new_null_array(&column.data_type, rows);
        return Ok((typed.cloned().unwrap_or_else(nulls), Vec::new()));
    };
    let options = &*options.for_column(&column.name);
    let fitted =
        converted(given, &column.data_type, options).map_err(|error| column.blame(error))?;
    warnings.extend(fitted.unknown_field.iter().map(|field| unread_field(&column.name, field)));
    let mut faults = fitted.faults(given, column, options);
    if options.exactness == Exactness::Spelling {
        const HINT: &str =
            "this type was inferred from the first records, so you may need to declare the columns";
        for (_, error) in &mut faults {
            let hint = error.hint().map_or(HINT.into(), |own| format!("{own}; {HINT}"));
            *error = error.clone().with_hint(hint);
        }
    }
    match typed {
        Some(typed) => Ok((zip(&is_not_null(typed)?, typed, &fitted.values)?, faults)),
        None => Ok((fitted.values, faults)),
    }
}

impl Reading {
    /// For plain rows with no envelope.
    pub fn new(
        format: Format,
        text: TextOptions,
        columns: Vec<Column>,
        matching: Matching,
    ) -> Self {
        Self {
            format,
            text,
            envelope: Envelope::Append,
            debezium: false,
            op_column: None,
            envelope_place: columns.len(),
            columns,
            key: Vec::new(),
            matching,
            ignored: Vec::new(),
            defaulted: Vec::new(),
            skips_bad: false,
            fence: Fence::default(),
            lateness: None,
            metadata: Vec::new(),
        }
    }

    /// Whether a record may be passed over, so that its bytes are wanted.
    pub(crate) fn may_skip(&self) -> bool {
        self.skips_bad || self.lateness.is_some()
    }

    pub(crate) fn metadata_of(&self, name: &str) -> Option<&Metadata> {
        let found = self.metadata.iter().find(|(at, _)| self.columns[*at].name == name);
        found.map(|(_, metadata)| metadata)
    }

    /// What a codec is asked for. Which records are passed over must not depend on what is `used`.
    pub(crate) fn fields(&self, used: &[bool]) -> Vec<Field> {
        let field = |(column, used): (&Column, &bool)| Field {
            unused: !used && !self.may_skip() && !column.has_rules(),
            ..Field::of(column, self.matching)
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
            fields.insert(self.envelope_place, Field::of_envelope(name, required));
        }
        fields
    }

    /// `place` words a record's place, and `partition` finds that, given the codec's number for it. `written` gives a record's
    /// bytes, given how many come before it, if the caller has them.
    pub(crate) fn decode(
        &self,
        records: Records,
        used: &[bool],
        place: impl Fn(u64) -> String,
        partition: impl Fn(u64) -> usize,
        written: impl Fn(usize) -> Option<Vec<u8>>,
    ) -> Result<Decoded> {
        let Records {
            mut columns,
            typed: ready,
            places,
            mut faults,
            bytes,
            signs,
            seconds,
            truncations,
            null_keys,
            lookups,
            snapshots,
            mut absent,
            ..
        } = records;
        absent.sort_unstable();
        let mut warnings = Vec::new();
        let rows = places.len();
        let bytes = bytes.map(|mut bytes| bytes.finish());
        let all_given = columns.clone();
        let has_own = columns.len() > self.columns.len();
        let own = match has_own {
            true => columns.remove(self.envelope_place),
            false => self
                .columns
                .iter()
                .position(|c| Some(&c.name) == self.op_column.as_ref())
                .and_then(|at| columns[at].clone()),
        };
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
        for (position, (column, values)) in self.columns.iter().zip(&columns).enumerate() {
            let ready = ready.iter().find(|(at, _)| *at == position).map(|(_, values)| values);
            let no_type = || Arc::new(NullArray::new(rows)) as ArrayRef;
            if !used[position] && values.is_none() && ready.is_none() {
                typed.push(no_type());
                continue;
            }
            let (values, mut misfits) =
                merged(values.as_ref(), ready, rows, column, &self.text, &mut warnings)?;
            let values = column.rounded(values);
            // An upsert sink marks its records, and its key may be a group's, which can be NULL.
            let may_be_null = |row: usize| match self.key.contains(&position) {
                true => values.is_null(row) && (from_sink || null_keys.binary_search(&row).is_ok()),
                false => lookups
                    .binary_search_by_key(&row, |lookup| lookup.row)
                    .is_ok_and(|at| lookups[at].columns.contains(&position)),
            };
            misfits.extend(column.violations(&values).into_iter().filter(|(row, _)| {
                !may_be_null(*row) && absent.binary_search(&(position, *row)).is_err()
            }));
            // A delete needs only its key.
            let matters = |row: usize| {
                diffs[row] > 0
                    || self.envelope != Envelope::Upsert
                    || diffs[row] < 0 && self.key.contains(&position)
            };
            faults.extend(misfits.into_iter().filter(|(row, _)| matters(*row)));
            typed.push(if used[position] { values } else { no_type() });
        }
        if let Some(scheme) = &*self.fence.lock() {
            let matters =
                |row: usize| diffs[row] > 0 || diffs[row] < 0 && self.envelope != Envelope::Upsert;
            faults.extend(scheme.misfits(&typed)?.into_iter().filter(|(row, _)| matters(*row)));
        }
        let record_of = |row: usize| row - seconds.partition_point(|&second| second <= row);
        faults.sort_by_key(|(row, _)| *row);
        let is_good = |row: &usize| {
            diffs[*row] > 0 && faults.binary_search_by_key(row, |(it, _)| *it).is_err()
        };
        let good = (0..rows).filter(is_good).map(|row| (row, partition(places[row])));
        let verdicts = self.lateness.as_ref().map(|lateness| lateness.lock().judge(&typed, good));
        let Verdicts { faults: untimely, late, advances } = verdicts.unwrap_or_default();
        faults.extend(untimely);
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
        let bytes_of = |row: usize| {
            let record = record_of(row);
            let kept = || bytes.as_ref().map(|bytes| bytes.value(record).to_vec());
            written(record).or_else(kept).unwrap_or_else(|| {
                let cell = |(at, given): (usize, &Option<ArrayRef>)| {
                    let position = at - usize::from(has_own && at > self.envelope_place);
                    let is_own = has_own && at == self.envelope_place;
                    let ready = ready.iter().find(|(other, _)| !is_own && *other == position);
                    let given =
                        given.as_ref().filter(|given| given.is_valid(row) || ready.is_none());
                    Some(text::excerpt(given.or(ready.map(|(_, values)| values))?, row))
                };
                Vec::from_iter(all_given.iter().enumerate().filter_map(cell)).join(",").into()
            })
        };
        let reject = |row: usize, error: Error| Rejected {
            records_before: record_of(row),
            changes_before: changes_before(row),
            always_stops: error.is(Code::WrongState),
            is_late: late.binary_search(&row).is_ok(),
            cause: error.at(place(places[row])),
            bytes: bytes_of(row),
        };
        let mut unfilled = Unfilled::default();
        for lookup in lookups.into_iter().filter(|lookup| keep[lookup.row]) {
            let row = lookup.row;
            let record = Candidate {
                records_before: record_of(row),
                place: place(places[row]),
                bytes: bytes_of(row),
            };
            unfilled.lookups.push((Lookup { row: changes_before(row), ..lookup }, record));
        }
        if !unfilled.lookups.is_empty() {
            unfilled.columns.clone_from(&self.columns);
        }
        let mask = |lacking: &[(usize, usize)]| {
            let column = lacking[0].0;
            let is_absent = |row: &usize| Some(lacking.binary_search(&(column, *row)).is_ok());
            (column, BooleanArray::from_iter(kept.iter().map(is_absent)))
        };
        Ok(Decoded {
            absent: absent.chunk_by(|one, other| one.0 == other.0).map(mask).collect(),
            warnings,
            rejected: faults.into_iter().map(|(row, error)| reject(row, error)).collect(),
            records: rows - seconds.len(),
            truncations: truncations
                .into_iter()
                .map(|row| (record_of(row), changes_before(row)))
                .collect(),
            snapshots,
            early: Vec::new(),
            advances,
            unfilled,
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
                let name = self.op_column.as_deref().unwrap_or(OP_FIELD);
                let mut diffs = Vec::with_capacity(rows);
                for op in convert(&own, &DataType::Utf8)?.as_string::<i32>() {
                    diffs.push(ops::sign(op, name).unwrap_or_else(|error| {
                        faults.push((diffs.len(), error));
                        0
                    }));
                }
                diffs
            }
            _ => vec![1; rows],
        })
    }
}
