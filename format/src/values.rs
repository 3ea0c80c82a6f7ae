//! A codec's column as the table's type, with the rows that do not fit it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, DecimalType, Float64Type, Int64Type};
use serde_json::value::RawValue;
use viewmill_change::{Code, Result, convert_or_null, one_nan, parsed, types};

use crate::counts::{MAX_DAYS, MAX_MICROS};
use crate::members::{Members, cell};
use crate::{TextOptions, spelling};

type Fitted = (ArrayRef, Vec<usize>);

pub(crate) fn typed(values: &ArrayRef, to: &DataType, options: &TextOptions) -> Result<Fitted> {
    let from = values.data_type();
    if !from.is_null() && types::canonical(from) == DataType::Utf8 {
        return from_text(cast(values, &DataType::Utf8)?.as_string(), to, options);
    }
    let from = &types::canonical(from);
    let fractional = |data_type: &DataType| {
        types::contains(data_type, |part| part.is_floating() || part.is_decimal())
    };
    let rounds_inside = to.is_nested()
        && fractional(from)
        && !fractional(to)
        && types::contains(to, DataType::is_integer);
    if from.is_numeric() && to.is_temporal()
        || from.is_temporal() && to.is_numeric()
        || rounds_inside
    {
        let error = Code::TypeMismatch.error(format!(
            "{} cannot be read as {}",
            types::name(from),
            types::name(to)
        ));
        return Err(error.with_hint("declare the file's own type, and convert it in a view"));
    }
    let (converted, mut misfits) = convert_or_null(values, to)?;
    if (from.is_floating() || from.is_decimal()) && to.is_integer() {
        let floats = cast(values, &DataType::Float64)?;
        let floats = floats.as_primitive::<Float64Type>().iter().enumerate();
        misfits.extend(
            floats
                .filter(|(_, value)| value.is_some_and(|value| value.fract() != 0.0))
                .map(|(row, _)| row),
        );
    }
    if let Some(decimals) = converted.as_primitive_opt::<Decimal128Type>() {
        let too_long =
            |value| !Decimal128Type::is_valid_decimal_precision(value, decimals.precision());
        misfits.extend(
            decimals
                .iter()
                .enumerate()
                .filter(|(_, value)| value.is_some_and(too_long))
                .map(|(row, _)| row),
        );
    }
    // Some writers mark an infinite date with the greatest number, which is no day of the calendar.
    if let Some(limit) = [
        (DataType::Date32, MAX_DAYS),
        (types::TIMESTAMP, MAX_MICROS),
        (types::timestamptz(), MAX_MICROS),
    ]
    .iter()
    .find(|(t, _)| t == to)
    {
        let numbers = cast(&converted, &DataType::Int64)?;
        let numbers = numbers.as_primitive::<Int64Type>().iter().enumerate();
        misfits.extend(
            numbers
                .filter(|(_, number)| number.is_some_and(|n| n.unsigned_abs() > limit.1))
                .map(|(row, _)| row),
        );
    }
    Ok((one_nan(&converted), misfits))
}

fn from_text(texts: &StringArray, to: &DataType, options: &TextOptions) -> Result<Fitted> {
    match to {
        DataType::Utf8 | DataType::Binary => {
            return convert_or_null(&(Arc::new(texts.clone()) as ArrayRef), to);
        }
        // PostgreSQL writes an array in braces.
        DataType::List(_) if texts.iter().flatten().any(|text| text.starts_with('{')) => {
            return convert_or_null(&(Arc::new(texts.clone()) as ArrayRef), to);
        }
        DataType::List(_) | DataType::Struct(_) => return from_json(texts, to, options),
        _ => {}
    }
    let has_own_spelling = match to {
        DataType::Timestamp(..) | DataType::Time64(_) if options.timestamp_unit.is_some() => true,
        DataType::Date32 | DataType::Timestamp(..) => {
            options.date_format.is_some() || options.timestamp_format.is_some()
        }
        _ => to.is_numeric() && options.decimal_comma,
    };
    let plain = if has_own_spelling { None } else { Some(parsed(texts, to)?) };
    if let Some(plain) = plain.as_ref().filter(|plain| plain.null_count() == texts.null_count()) {
        return Ok((plain.clone(), Vec::new()));
    }
    let given = |row: usize| {
        texts.is_valid(row).then(|| texts.value(row).trim()).filter(|text| !text.is_empty())
    };
    let respelt = |row: usize| match (given(row)?, &plain) {
        (text, Some(plain)) if plain.is_valid(row) => Some(text.into()),
        (text, Some(_)) => spelling::respelt(text, to, options).or(Some(text.into())),
        // A date that starts with its year has one reading, whatever the pattern.
        (text, None) => spelling::respelt(text, to, options).or((to.is_temporal()
            && (text.get(4..5) == Some("-") || text.starts_with(['+', '-'])))
        .then(|| text.into())),
    };
    let values = parsed(&(0..texts.len()).map(respelt).collect(), to)?;
    let misfits =
        (0..texts.len()).filter(|&row| values.is_null(row) && given(row).is_some()).collect();
    Ok((values, misfits))
}

/// Arrays or structs from their JSON.
fn from_json(texts: &StringArray, to: &DataType, options: &TextOptions) -> Result<Fitted> {
    fn parse<'a, T: serde::Deserialize<'a>>(
        texts: &'a StringArray,
        misfits: &mut Vec<usize>,
    ) -> Vec<Option<T>> {
        let one = |(row, text): (usize, Option<&'a str>)| {
            serde_json::from_str(text?).map_err(|_| misfits.push(row)).ok()?
        };
        texts.iter().enumerate().map(one).collect()
    }
    // JSON's own numbers always have a point.
    let mut options = options.clone();
    options.decimal_comma = false;
    let part = |cells: &mut dyn Iterator<Item = (usize, Option<&RawValue>)>,
                to: &DataType,
                misfits: &mut Vec<usize>| {
        let (rows, cells): (Vec<usize>, Vec<_>) = cells.unzip();
        let text = |(at, value): (usize, Option<_>)| {
            cell(RawValue::get(value?)).map_err(|_| misfits.push(rows[at])).ok()?
        };
        let (values, bad) =
            from_text(&cells.into_iter().enumerate().map(text).collect(), to, &options)?;
        misfits.extend(bad.into_iter().map(|at| rows[at]));
        Ok(values)
    };
    let mut misfits = Vec::new();
    let values: ArrayRef = match to {
        DataType::List(item) => {
            let lists: Vec<Option<Vec<&RawValue>>> = parse(texts, &mut misfits);
            let mut cells = lists
                .iter()
                .enumerate()
                .flat_map(|(row, list)| list.iter().flatten().map(move |&v| (row, Some(v))));
            let values: Result<_> = part(&mut cells, item.data_type(), &mut misfits);
            let offsets = OffsetBuffer::from_lengths(
                lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)),
            );
            let nulls: NullBuffer = lists.iter().map(Option::is_some).collect();
            Arc::new(ListArray::try_new(item.clone(), offsets, values?, Some(nulls))?)
        }
        DataType::Struct(fields) => {
            let objects: Vec<Option<Members>> = parse(texts, &mut misfits);
            let column = |field: &arrow::datatypes::FieldRef| {
                let mut guess = 0;
                let mut cells = objects
                    .iter()
                    .map(|object| object.as_ref()?.get(field.name(), &mut guess))
                    .enumerate();
                part(&mut cells, field.data_type(), &mut misfits)
            };
            let columns = fields.iter().map(column).collect::<Result<_>>()?;
            let nulls: NullBuffer = objects.iter().map(Option::is_some).collect();
            Arc::new(StructArray::try_new(fields.clone(), columns, Some(nulls))?)
        }
        _ => unreachable!("only arrays and structs are JSON"),
    };
    Ok((values, misfits))
}
