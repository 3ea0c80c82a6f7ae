//! The one table of conversions, from a file's values to its table's types. A value that would
//! change does not fit, at any depth. The exceptions are text, which `values.rs` rounds to a declared
//! scale as PostgreSQL does, and nanoseconds. A struct's fields go by name, never by position.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::cmp::distinct;
use arrow::compute::{cast, take};
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, FieldRef, Fields, Float64Type, TimestampMicrosecondType,
};
use viewmill_change::{Code, Column, Error, Result, convert_or_null, one_nan, text, types};
use viewmill_change::{is_infinite, is_infinite_day, json};

use crate::counts::{MAX_DAYS, MAX_MICROS};
use crate::digits::loses_digits;
use crate::header::{disagreement, find_name};
use crate::options::Exactness;
use crate::values::from_text;
use crate::{TextOptions, spelling};

/// Values in their new type.
pub(crate) struct Fitted {
    pub values: ArrayRef,
    /// The rows that do not fit, in any order. Their values are of no use.
    pub misfits: Vec<usize>,
    /// A field of JSON that an inferred struct has no place for.
    pub unknown_field: Option<String>,
}

impl Fitted {
    pub fn new(values: ArrayRef, misfits: Vec<usize>) -> Self {
        Self { values, misfits, unknown_field: None }
    }

    /// The rows that do not fit `column`, each with the cause, given the values as they were.
    pub fn faults(
        &self,
        given: &ArrayRef,
        column: &Column,
        options: &TextOptions,
    ) -> Vec<(usize, Error)> {
        let fault = |&row: &usize| {
            // A cast says where the JSON is at fault, and which labels an enum has.
            if types::is_shown_as_text(&column.data_type)
                && *given.data_type() == DataType::Utf8
                && let Err(error) = viewmill_change::cast(&given.slice(row, 1), &column.data_type)
            {
                return (row, column.blame(error));
            }
            let value = text::excerpt(given, row);
            let message = format!("{value} is not a valid {}", types::name(&column.data_type));
            let hint = match given.as_string_opt::<i32>() {
                Some(texts) => spelling::hint(texts.value(row), &column.data_type, options),
                None => Some("declare a type that holds it, and convert it in a view"),
            };
            let error = column.blame(Code::BadText.error(message));
            (row, hint.into_iter().fold(error, Error::with_hint))
        };
        self.misfits.iter().map(fault).collect()
    }
}

/// `values` as the type of `column`, and the rows that do not fit it, each with the cause.
pub fn fit(
    values: &ArrayRef,
    column: &Column,
    options: &TextOptions,
) -> Result<(ArrayRef, Vec<(usize, Error)>)> {
    let options = &*options.for_column(&column.name);
    let fitted =
        converted(values, &column.data_type, options).map_err(|error| column.blame(error))?;
    let faults = fitted.faults(values, column, options);
    Ok((column.rounded(fitted.values), faults))
}

pub(crate) fn converted(values: &ArrayRef, to: &DataType, options: &TextOptions) -> Result<Fitted> {
    use DataType::*;
    let by_way_of = |plain: &DataType| converted(&cast(values, plain)?, to, options);
    match (values.data_type(), to) {
        (Null, _) => Ok(Fitted::new(new_null_array(to, values.len()), Vec::new())),
        (Utf8, _) => from_text(values.as_string(), to, options),
        (LargeUtf8 | Utf8View, _) => by_way_of(&Utf8),
        (Dictionary(..), _) => {
            let dictionary = values.as_any_dictionary();
            converted(&take(dictionary.values(), dictionary.keys(), None)?, to, options)
        }
        (RunEndEncoded(_, runs), _) => by_way_of(runs.data_type()),
        (LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item), _) => {
            by_way_of(&List(item.clone()))
        }
        (FixedSizeBinary(16), &types::UUID | Utf8) => {
            Ok(Fitted::new(viewmill_change::cast(values, to)?, Vec::new()))
        }
        (LargeBinary | BinaryView, _) => by_way_of(&Binary),
        (Binary, &types::JSONB) => {
            let texts = converted(values, &Utf8, options)?;
            let fitted = converted(&texts.values, to, options)?;
            Ok(Fitted::new(fitted.values, [texts.misfits, fitted.misfits].concat()))
        }
        (_, &types::JSONB) => as_json(values, options),
        (from, _) if types::is_shown_as_text(to) => {
            let message = format!(
                "{} cannot be read as {}",
                types::name(&types::of_foreign(from)),
                types::name(to)
            );
            Err(Code::TypeMismatch.error(message))
        }
        (Map(..), List(item)) => list(&pairs(values, item)?, item, options),
        (List(_), List(item)) => list(values.as_list(), item, options),
        (Struct(_), Struct(fields)) => structure(values.as_struct(), fields, options),
        (FixedSizeBinary(_), _) => by_way_of(&Binary),
        (Decimal256(..), _) if to.is_numeric() => {
            let options = TextOptions::with_exactness(Exactness::Digits);
            converted(&cast(values, &Utf8)?, to, &options)
        }
        _ => scalars(values, to, options),
    }
}

/// Values that are not text as `to_jsonb` gives them, except that a map is an object.
fn as_json(values: &ArrayRef, options: &TextOptions) -> Result<Fitted> {
    let plain = converted(values, &types::of_foreign(values.data_type()), options)?;
    if !matches!(values.data_type(), DataType::Map(..)) {
        return Ok(Fitted { values: json::Source::new(&plain.values)?.column()?, ..plain });
    }
    let lists = plain.values.as_list::<i32>();
    let pairs = lists.values().as_struct();
    let keys = viewmill_change::cast(pairs.column(0), &DataType::Utf8)?;
    let mut members = json::Source::new(pairs.column(1))?;
    let mut out = json::Writer::new(lists.len());
    for row in 0..lists.len() {
        let mut places = lists.offsets()[row] as usize..lists.offsets()[row + 1] as usize;
        out.row(|out| match lists.is_null(row) {
            true => Ok(()),
            false => out.object(|out| {
                places.try_for_each(|at| {
                    out.key(keys.as_string::<i32>().value(at))?;
                    members.write(at, out)
                })
            }),
        })?;
    }
    Ok(Fitted { values: out.finish(), ..plain })
}

/// A map as an array of pairs, whose two parts have the names that `item` gives them.
fn pairs(map: &ArrayRef, item: &FieldRef) -> Result<ListArray> {
    let (pair, offsets, mut entries, nulls, _) = map.as_map().clone().into_parts();
    if let DataType::Struct(wanted) = item.data_type()
        && wanted.len() == 2
    {
        let renamed =
            |(own, wanted): (&FieldRef, &FieldRef)| own.as_ref().clone().with_name(wanted.name());
        let fields = entries.fields().iter().zip(wanted).map(renamed).collect();
        entries = StructArray::try_new(fields, entries.columns().to_vec(), None)?;
    }
    let pair = pair.as_ref().clone().with_data_type(entries.data_type().clone());
    Ok(ListArray::try_new(pair.into(), offsets, Arc::new(entries), nulls)?)
}

fn list(lists: &ListArray, item: &FieldRef, options: &TextOptions) -> Result<Fitted> {
    let first = lists.offsets()[0];
    let offsets = OffsetBuffer::new(lists.offsets().iter().map(|offset| offset - first).collect());
    let items = lists.values().slice(first as usize, offsets[lists.len()] as usize);
    let mut fitted = converted(&items, item.data_type(), options)?;
    for misfit in &mut fitted.misfits {
        *misfit = offsets.partition_point(|&end| end as usize <= *misfit) - 1;
    }
    fitted.misfits.retain(|row| lists.is_valid(*row));
    let values = ListArray::try_new(item.clone(), offsets, fitted.values, lists.nulls().cloned())?;
    Ok(Fitted { values: Arc::new(values), ..fitted })
}

fn structure(parts: &StructArray, fields: &Fields, options: &TextOptions) -> Result<Fitted> {
    let names = parts.column_names();
    let mut columns = Vec::new();
    let mut misfits = Vec::new();
    let mut has_any = false;
    for field in fields {
        let Some(at) = find_name(&names, field.name())? else {
            columns.push(new_null_array(field.data_type(), parts.len()));
            continue;
        };
        has_any = true;
        let fitted = converted(parts.column(at), field.data_type(), options)?;
        misfits.extend(fitted.misfits.into_iter().filter(|row| parts.is_valid(*row)));
        columns.push(fitted.values);
    }
    if let (Some(name), Some(field), false) = (names.first(), fields.first(), has_any) {
        return Err(disagreement(name, field.name()).with_hint("declare the fields by their names"));
    }
    let nulls = parts.nulls().cloned();
    let values = StructArray::try_new_with_length(fields.clone(), columns, nulls, parts.len())?;
    Ok(Fitted::new(Arc::new(values), misfits))
}

fn scalars(values: &ArrayRef, to: &DataType, options: &TextOptions) -> Result<Fitted> {
    let from = &types::of_foreign(values.data_type());
    let is_timestamp = matches!(from, DataType::Timestamp(..));
    if from.is_numeric() && to.is_temporal()
        || from.is_temporal() && to.is_numeric()
        || is_timestamp && *to == types::TIME
    {
        let message = format!("{} cannot be read as {}", types::name(from), types::name(to));
        let error = Code::TypeMismatch.error(message);
        return Err(error.with_hint("declare the file's own type, and convert it in a view"));
    }
    let (fitted, mut misfits) = convert_or_null(values, to)?;
    let may_change = match options.exactness {
        Exactness::Assignment => from.is_numeric() && to.is_integer(),
        _ => from.is_numeric() && *to != DataType::Utf8 || is_timestamp && *to == DataType::Date32,
    };
    if may_change && !widens(from, to) {
        misfits.extend(changed(values, &fitted)?);
    }
    misfits.extend(out_of_range(&fitted));
    Ok(Fitted::new(one_nan(&fitted), misfits))
}

/// The rows whose `fitted` values, converted back, are not the `given` ones.
fn changed(given: &ArrayRef, fitted: &ArrayRef) -> Result<Vec<usize>> {
    let given = match given.data_type() {
        DataType::UInt64 => cast(given, &DataType::Decimal128(20, 0))?,
        other => convert_or_null(given, &types::of_foreign(other))?.0,
    };
    let back = convert_or_null(fitted, given.data_type())?.0;
    let differs = distinct(&given, &back)?;
    let mut rows = Vec::from_iter(differs.values().set_indices());
    if given.data_type().is_floating() && !rows.is_empty() {
        let wide = cast(&given, &DataType::Float64)?;
        let is_kept = |value: f64| match fitted.data_type() {
            // A double that was read from `0.1` is the REAL that is spelt so too.
            DataType::Float32 => !loses_digits(&value.to_string(), &DataType::Float32),
            _ => value == 0.0,
        };
        rows.retain(|row| !is_kept(wide.as_primitive::<Float64Type>().value(*row)));
    }
    Ok(rows)
}

/// The rows that are beyond the calendar or have too many digits. The greatest number is infinity.
fn out_of_range(values: &ArrayRef) -> Vec<usize> {
    fn rows<T: Copy>(values: &dyn Array, numbers: &[T], fits: impl Fn(T) -> bool) -> Vec<usize> {
        if numbers.iter().fold(true, |all, number| all & fits(*number)) {
            return Vec::new();
        }
        (0..numbers.len()).filter(|&row| !fits(numbers[row]) && values.is_valid(row)).collect()
    }
    if let Some(days) = values.as_primitive_opt::<Date32Type>() {
        rows(days, days.values(), |days| {
            u64::from(days.unsigned_abs()) <= MAX_DAYS || is_infinite_day(days)
        })
    } else if let Some(times) = values.as_primitive_opt::<TimestampMicrosecondType>() {
        rows(times, times.values(), |micros| {
            micros.unsigned_abs() <= MAX_MICROS || is_infinite(micros)
        })
    } else if let Some(decimals) = values.as_primitive_opt::<Decimal128Type>() {
        let end = 10_u128.saturating_pow(decimals.precision().into());
        rows(decimals, decimals.values(), |digits| digits.unsigned_abs() < end)
    } else {
        Vec::new()
    }
}

/// Whether every value of the one type is exactly one of the other, as far as it is in range.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (&types::of_foreign(from), to) {
        (Decimal128(_, own), Decimal128(_, scale)) => own <= scale,
        (Int16 | Int32 | Float32, Float64) | (Timestamp(..) | Date32, Timestamp(..)) => true,
        (own, to) => {
            own == to || from.is_null() || own.is_integer() && (to.is_integer() || to.is_decimal())
        }
    }
}
