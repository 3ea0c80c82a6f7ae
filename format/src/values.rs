//! Text as a column's type, with the rows that do not fit it. Each value is read on its own, so
//! its neighbours never change what it means.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Decimal128Array, ListArray, StringArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef, Fields};
use serde_json::value::RawValue;
use viewmill_change::{Column, Result, array_elements, convert_or_null, parsed, types};

use crate::conversions::Fitted;
use crate::digits::{is_code, loses_digits, scaled, short_decimal};
use crate::members::{Members, cell};
use crate::options::Exactness;
use crate::{TextOptions, spelling};

/// The text of one item of an array or one field of a struct.
type Part<'a> = Option<Cow<'a, str>>;

pub(crate) fn from_text(
    texts: &StringArray,
    to: &DataType,
    options: &TextOptions,
) -> Result<Fitted> {
    match to {
        DataType::Utf8 | DataType::Binary => {
            let (values, misfits) = convert_or_null(&(Arc::new(texts.clone()) as ArrayRef), to)?;
            Ok(Fitted::new(values, misfits))
        }
        _ if types::is_shown_as_text(to) => {
            let (values, mut misfits) = converted_on_all_cores(texts, to)?;
            misfits.retain(|row| !texts.value(*row).trim().is_empty());
            Ok(Fitted::new(values, misfits))
        }
        DataType::List(item) => lists(texts, item, &options.inside_json()),
        DataType::Struct(fields) => structs(texts, fields, &options.inside_json()),
        _ => scalars(texts, to, options),
    }
}

/// As [`convert_or_null`]. Parsing a batch of JSON documents is most of the work of reading it.
fn converted_on_all_cores(texts: &StringArray, to: &DataType) -> Result<(ArrayRef, Vec<usize>)> {
    /// A thread is worth starting for this much text.
    const PART_BYTES: usize = 512 << 10;
    let convert = |texts: StringArray| convert_or_null(&(Arc::new(texts) as ArrayRef), to);
    let mut threads = texts.values().len() / PART_BYTES;
    if threads > 1 {
        threads = threads.min(std::thread::available_parallelism().map_or(1, usize::from));
    }
    if threads <= 1 || texts.len() < threads {
        return convert(texts.clone());
    }
    let size = texts.len().div_ceil(threads);
    let part = |start: usize| texts.slice(start, size.min(texts.len() - start));
    let parts = std::thread::scope(|scope| {
        let starts = (size..texts.len()).step_by(size);
        let others = Vec::from_iter(starts.map(|start| scope.spawn(move || convert(part(start)))));
        let mut parts = vec![convert(part(0))];
        for other in others {
            parts.push(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        parts.into_iter().collect::<Result<Vec<_>>>()
    })?;
    let mut misfits = Vec::new();
    for (number, (_, own)) in parts.iter().enumerate() {
        misfits.extend(own.iter().map(|row| number * size + row));
    }
    let columns = Vec::from_iter(parts.iter().map(|(values, _)| values.as_ref()));
    Ok((arrow::compute::concat(&columns)?, misfits))
}

fn scalars(texts: &StringArray, to: &DataType, options: &TextOptions) -> Result<Fitted> {
    let has_own_spelling = match to {
        DataType::Timestamp(..) | DataType::Time64(_) if options.timestamp_unit.is_some() => true,
        DataType::Date32 | DataType::Timestamp(..) => {
            options.date_format.is_some() || options.timestamp_format.is_some()
        }
        _ => to.is_numeric() && options.decimal_comma,
    };
    let plain = match short_decimals(texts, to).filter(|_| !has_own_spelling) {
        None if !has_own_spelling => Some(parsed(texts, to)?),
        decimals => decimals,
    };
    if let Some(plain) = plain.as_ref().filter(|plain| plain.null_count() == texts.null_count()) {
        return Ok(Fitted::new(plain.clone(), changed(texts, to, options)));
    }
    let given = |row: usize| {
        texts.is_valid(row).then(|| texts.value(row).trim()).filter(|text| !text.is_empty())
    };
    let respelt = |row: usize| match (given(row)?, &plain) {
        (text, Some(plain)) if plain.is_valid(row) => Some(text.into()),
        (text, Some(_)) => spelling::respelt(text, to, options).or(Some(text.into())),
        // A date that starts with its year has one reading, whatever the pattern.
        (text, None) => spelling::respelt(text, to, options).or((to.is_temporal()
            && (text.get(4..5) == Some("-")
                || text.starts_with(['+', '-'])
                || text == "infinity"))
            .then(|| text.into())),
    };
    let respelt = StringArray::from_iter((0..texts.len()).map(respelt));
    let values = parsed(&respelt, to)?;
    let mut misfits = changed(&respelt, to, options);
    misfits.retain(|row| values.is_valid(*row));
    misfits.extend((0..texts.len()).filter(|&row| values.is_null(row) && given(row).is_some()));
    Ok(Fitted::new(values, misfits))
}

/// A column of decimals that are all short and need no rounding. Arrow's parser is far slower.
fn short_decimals(texts: &StringArray, to: &DataType) -> Option<ArrayRef> {
    let DataType::Decimal128(precision, scale) = *to else { return None };
    let mut values = Vec::with_capacity(texts.len());
    for text in texts {
        let (digits, places) = text.map_or(Some((0, 0)), short_decimal)?;
        values.push(scaled(digits, places, precision, scale)?);
    }
    let values = Decimal128Array::new(values.into(), texts.nulls().cloned());
    Some(Arc::new(values.with_data_type(to.clone())))
}

/// The rows whose plain spellings say more than the type `to` keeps.
fn changed(texts: &StringArray, to: &DataType, options: &TextOptions) -> Vec<usize> {
    fn rows(texts: &StringArray, is_changed: impl Fn(&str) -> bool) -> Vec<usize> {
        (0..texts.len())
            .filter(|&row| is_changed(texts.value(row)) && texts.is_valid(row))
            .collect()
    }
    match (to, options.exactness) {
        (_, Exactness::Assignment) => Vec::new(),
        (DataType::Date32, _) => rows(texts, spelling::has_time_of_day),
        (DataType::Timestamp(_, None), _) => rows(texts, spelling::has_offset),
        (DataType::Timestamp(..), Exactness::Spelling) if options.timestamp_unit.is_none() => {
            rows(texts, |text| spelling::zone(text).is_empty() && !text.ends_with("infinity"))
        }
        (_, Exactness::Spelling) if to.is_integer() => rows(texts, is_code),
        (_, Exactness::Spelling) if to.is_numeric() => {
            rows(texts, |text| is_code(text) || loses_digits(text, to))
        }
        (_, Exactness::Digits) => rows(texts, |text| loses_digits(text, to)),
        _ => Vec::new(),
    }
}

/// Whether a JSON object can be a value of the type: a struct, text, or a map as its pairs.
pub(crate) fn takes_objects(data_type: &DataType) -> bool {
    let DataType::List(item) = data_type else { return true };
    matches!(item.data_type(), DataType::Struct(parts)
        if parts.iter().map(|part| part.name()).eq(["key", "value"]))
}

/// The outer None is JSON that cannot be a value of the type `to`.
fn part<'a>(json: &'a RawValue, to: &DataType) -> Option<Part<'a>> {
    if json.get().starts_with('{') && !takes_objects(to) {
        return None;
    }
    if *to == types::JSONB && json.get() != "null" {
        return Some(Some(json.get().into()));
    }
    cell(json.get()).ok()
}

/// The items of a JSON array, of an array in PostgreSQL's braces, or of a map. `null` has none.
fn items<'a>(text: &'a str, item: &FieldRef) -> Option<Option<Vec<Part<'a>>>> {
    if !text.starts_with('{') {
        let Some(values) = serde_json::from_str::<Option<Vec<&RawValue>>>(text).ok()? else {
            return Some(None);
        };
        let parts = values.into_iter().map(|value| part(value, item.data_type()));
        return parts.collect::<Option<_>>().map(Some);
    }
    let parts = match serde_json::from_str(text) {
        Ok(Members(members)) if !members.is_empty() => {
            let pair = |(key, value): (Cow<str>, &RawValue)| {
                let key = serde_json::Value::from(key);
                Some(format!(r#"{{"key":{key},"value":{value}}}"#).into())
            };
            takes_objects(&DataType::List(item.clone())).then_some(())?;
            members.into_iter().map(pair).collect()
        }
        _ => array_elements(text)?.into_iter().map(|element| element.map(Cow::Owned)).collect(),
    };
    Some(Some(parts))
}

fn lists(texts: &StringArray, item: &FieldRef, options: &TextOptions) -> Result<Fitted> {
    let mut misfits = Vec::new();
    let mut lists = Vec::new();
    for (row, text) in texts.iter().enumerate() {
        let found = text.map_or(Some(None), |text| items(text, item));
        if found.is_none() {
            misfits.push(row);
        }
        lists.push(found.flatten());
    }
    let cells = lists.iter().flatten().flatten().map(|part| part.as_deref()).collect();
    let fitted = from_text(&cells, item.data_type(), options)?;
    let offsets: OffsetBuffer<i32> =
        OffsetBuffer::from_lengths(lists.iter().map(|list| list.as_ref().map_or(0, Vec::len)));
    let row_of = |at: &usize| offsets.partition_point(|&end| end as usize <= *at) - 1;
    misfits.extend(fitted.misfits.iter().map(row_of));
    let nulls = NullBuffer::from_iter(lists.iter().map(Option::is_some));
    let values = ListArray::try_new(item.clone(), offsets, fitted.values, Some(nulls))?;
    Ok(Fitted { values: Arc::new(values), misfits, unknown_field: fitted.unknown_field })
}

fn structs(texts: &StringArray, fields: &Fields, options: &TextOptions) -> Result<Fitted> {
    let mut misfits = Vec::new();
    let mut objects = Vec::<Option<Members>>::new();
    for (row, text) in texts.iter().enumerate() {
        let found = text.map_or(Ok(None), serde_json::from_str);
        if found.is_err() {
            misfits.push(row);
        }
        objects.push(found.unwrap_or_default());
    }
    let mut unknown_field = None;
    if options.exactness == Exactness::Spelling {
        let names = Vec::from_iter(fields.iter().map(|field| field.name()));
        let is_unknown = |(name, value): &&(Cow<str>, &RawValue)| {
            value.get() != "null" && Column::position(&names, name).is_none()
        };
        let mut members = objects.iter().flatten().flat_map(|object| &object.0);
        unknown_field = members.find(is_unknown).map(|(name, _)| name.to_string());
    }
    let mut columns = Vec::new();
    for field in fields {
        let mut cells = Vec::with_capacity(objects.len());
        for (row, object) in objects.iter().enumerate() {
            let found = match object.as_ref().map(|object| object.get(field.name())) {
                None | Some(Ok(None)) => Some(None),
                Some(Ok(Some(value))) => part(value, field.data_type()),
                Some(Err(_)) => None,
            };
            if found.is_none() {
                misfits.push(row);
            }
            cells.push(found.flatten());
        }
        let fitted = from_text(&StringArray::from_iter(cells), field.data_type(), options)?;
        misfits.extend(fitted.misfits);
        unknown_field = unknown_field.or(fitted.unknown_field);
        columns.push(fitted.values);
    }
    let nulls = NullBuffer::from_iter(objects.iter().map(Option::is_some));
    let values = StructArray::try_new(fields.clone(), columns, Some(nulls))?;
    Ok(Fitted { values: Arc::new(values), misfits, unknown_field })
}
