//! JSON as values of SQL's types.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, ListArray, StringBuilder, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef, Fields};

use super::{Json, Kind, Style, Writer};
use crate::zone::Zone;
use crate::{Code, Error, Result, cast_in, cast_or_null_in, text, types};

/// Whether JSON can be cast to the type. To text it is always cast as a whole.
pub(crate) fn can_become(to: &DataType) -> bool {
    to.is_numeric() || *to == DataType::Boolean || types::is_composite(to)
}

/// Strings without their quotes, and other values as JSON. `null` is SQL's NULL.
pub fn texts<'a>(values: impl Iterator<Item = Option<Json<'a>>>) -> Result<ArrayRef> {
    let rows = values.size_hint().0;
    let mut texts = StringBuilder::with_capacity(rows, rows * 8);
    let mut spelt = String::new();
    for value in values {
        let text = match value.filter(|value| !value.is_null()) {
            None => None,
            Some(value) if let Some(text) = value.as_text() => Some(text),
            Some(value) => {
                spelt.clear();
                value.write(Style::Spaced, &mut spelt)?;
                Some(spelt.as_str())
            }
        };
        text::push_text(text, &mut texts)?;
    }
    Ok(Arc::new(texts.finish()))
}

/// The cast of a column, with NULL for each value that does not fit.
pub(crate) fn typed(column: &ArrayRef, to: &DataType, zone: Zone) -> Result<ArrayRef> {
    let values = Json::each(column);
    if *to == DataType::Boolean {
        return Ok(Arc::new(BooleanArray::from_iter(values.map(|value| value?.as_boolean()))));
    } else if to.is_numeric() {
        let numbers = texts(values.map(|value| value.filter(|it| it.kind() == Kind::Number)))?;
        // A fraction is rounded, as it is not in a text.
        let exact = if to.is_integer() { &DataType::Decimal128(types::MAX_DIGITS, 0) } else { to };
        return cast_or_null_in(&cast_or_null_in(&numbers, exact, zone)?, to, zone);
    }
    Filler { zone, is_strict: false }.fill(&Vec::from_iter(values), to).map(|filled| filled.values)
}

/// Why the one `value` cannot be cast to `to`.
pub(crate) fn mismatch(value: &ArrayRef, to: &DataType, zone: Zone) -> Option<Error> {
    let json = Json::each(value).next()??;
    if types::is_composite(to) {
        return parts(&[Some(json)], to, zone).err();
    }
    (json.kind() != Kind::Number || !to.is_numeric()).then(|| wrong_kind(json, to))
}

/// The values as the elements of an array or the fields of a struct take them: `null` is SQL's NULL,
/// and a string is read as a quoted literal is. The first that does not fit is an error.
pub fn parts(values: &[Option<Json>], to: &DataType, zone: Zone) -> Result<ArrayRef> {
    Filler { zone, is_strict: true }.fill(values, to).map(|filled| filled.values)
}

fn wrong_kind(value: Json, to: &DataType) -> Error {
    let message = format!("a JSON {} cannot be cast to {}", value.kind().name(), types::name(to));
    let error = Code::BadOption.error(message);
    if value.is_scalar() {
        error.with_hint("take it as text with ->>, and cast that")
    } else {
        error
    }
}

#[derive(Clone, Copy)]
struct Filler {
    zone: Zone,
    /// A value that does not fit is an error, and not NULL.
    is_strict: bool,
}

struct Filled {
    values: ArrayRef,
    /// For each value, whether it is NULL because it does not fit.
    misfits: Vec<bool>,
}

impl Filler {
    fn fill(self, values: &[Option<Json>], to: &DataType) -> Result<Filled> {
        let values = Vec::from_iter(values.iter().map(|value| value.filter(|it| !it.is_null())));
        let filled = match to {
            &types::JSONB => {
                let mut out = Writer::new(values.len());
                values.iter().for_each(|value| out.push(*value));
                out.finish()
            }
            DataType::List(item) => self.lists(&values, item, to)?,
            _ if let Some(fields) = types::fields(to) => self.structs(&values, fields, to)?,
            _ if self.is_strict => cast_in(&texts(values.iter().copied())?, to, self.zone)?,
            _ => cast_or_null_in(&texts(values.iter().copied())?, to, self.zone)?,
        };
        let misfits = (0..values.len()).map(|row| values[row].is_some() && filled.is_null(row));
        Ok(Filled { misfits: misfits.collect(), values: filled })
    }

    /// Whether each value is of the `kind` that the type `to` needs.
    fn have_kind(self, values: &[Option<Json>], kind: Kind, to: &DataType) -> Result<Vec<bool>> {
        match values.iter().flatten().find(|value| value.kind() != kind) {
            Some(other) if self.is_strict => Err(wrong_kind(*other, to)),
            _ => Ok(values.iter().map(|value| value.is_some_and(|it| it.kind() == kind)).collect()),
        }
    }

    fn lists(self, values: &[Option<Json>], item: &FieldRef, to: &DataType) -> Result<ArrayRef> {
        let mut fits = self.have_kind(values, Kind::Array, to)?;
        let lists = values.iter().map(|value| value.unwrap_or(Json::NULL).elements());
        let offsets = OffsetBuffer::<i32>::from_lengths(lists.clone().map(|list| list.len()));
        let elements = self.fill(&Vec::from_iter(lists.flatten().map(Some)), item.data_type())?;
        for (row, ends) in offsets.windows(2).enumerate() {
            fits[row] &= !elements.misfits[ends[0] as usize..ends[1] as usize].contains(&true);
        }
        let nulls = Some(NullBuffer::from(fits));
        Ok(Arc::new(ListArray::try_new(item.clone(), offsets, elements.values, nulls)?))
    }

    fn structs(self, values: &[Option<Json>], fields: &Fields, to: &DataType) -> Result<ArrayRef> {
        let mut fits = self.have_kind(values, Kind::Object, to)?;
        let mut columns = Vec::new();
        for (name, field) in super::keys_of_fields(fields).iter().zip(fields) {
            let members = Vec::from_iter(values.iter().map(|value| value.as_ref()?.get(name)));
            let filled = self.fill(&members, field.data_type());
            let filled = filled.map_err(|error| error.at(format_args!("key \"{name}\"")))?;
            fits.iter_mut().zip(filled.misfits).for_each(|(fits, is_misfit)| *fits &= !is_misfit);
            columns.push(filled.values);
        }
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns, Some(fits.into()))?))
    }
}
