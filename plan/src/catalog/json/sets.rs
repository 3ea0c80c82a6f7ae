//! A row for each element or member of a value.

use std::sync::Arc;

use arrow::array::{
    Array as _, ArrayRef, AsArray, BooleanArray, ListArray, StringArray, StructArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{DataType, Field};
use viewmill_change::json::{self, Json, Kind, Writer};
use viewmill_change::{Result, types};

use super::unfit;
use crate::catalog::arguments::Arguments;
use crate::catalog::function::{Function, Given, Kind::*};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new("jsonb_array_elements", &[Jsonb], Array, elements)
        .returning(|_| types::list(types::JSONB))
        .rows_of(&["value"])
        .also(&["json_array_elements"])
        .doc("A row for each element of an array, in the column `value`."),
    Function::new("jsonb_array_elements_text", &[Jsonb], TextArray, elements)
        .rows_of(&["value"])
        .also(&["json_array_elements_text"])
        .doc("The same as texts."),
    Function::new("jsonb_object_keys", &[Jsonb], TextArray, keys)
        .rows()
        .also(&["json_object_keys"])
        .doc("A row for each key of an object."),
    Function::new("jsonb_each", &[Jsonb], Array, members)
        .returning(|_| pairs_type(types::JSONB))
        .rows_of(&["key", "value"])
        .also(&["json_each"])
        .doc("A row for each member of an object, with its `key` and `value`."),
    Function::new("jsonb_each_text", &[Jsonb], Array, members)
        .returning(|_| pairs_type(DataType::Utf8))
        .rows_of(&["key", "value"])
        .also(&["json_each_text"])
        .doc("The same with the values as texts."),
    // `(value, base)`: the struct `base`, with the fields that the object has from that.
    Function::new("__json_record", &[Jsonb, Any], Any, record)
        .returning(|given: &[Given]| given[1].data_type.clone())
        .takes_nulls()
        .in_zone(),
];

fn pairs_type(value: DataType) -> DataType {
    let fields = vec![Field::new("key", DataType::Utf8, true), Field::new("value", value, true)];
    types::list(DataType::Struct(fields.into()))
}

/// Each row's value, which must be of one `kind`. SQL's NULL is `null` here, which has no members.
fn containers<'a>(call: &Arguments<'a>, kind: Kind) -> Result<Vec<Json<'a>>> {
    let values = call.column::<Json>(0);
    let checked = |row: usize| match values.get(row) {
        Some(value) if value.kind() != kind => {
            Err(unfit(&format!("{} needs an {}", call.name, kind.name()), value))
        }
        value => Ok(value.unwrap_or(Json::NULL)),
    };
    (0..call.rows).map(checked).collect()
}

fn item_type<'a>(call: &Arguments<'a>) -> &'a DataType {
    let DataType::List(item) = call.returns else { unreachable!("a set is an array") };
    item.data_type()
}

fn column<'a>(values: impl Iterator<Item = Json<'a>>, to: &DataType) -> Result<ArrayRef> {
    if *to == DataType::Utf8 {
        return json::texts(values.map(Some));
    }
    let mut out = Writer::new(0);
    values.for_each(|value| out.push(Some(value)));
    Ok(out.finish())
}

/// An array for each of `containers`, with as many of `items` as it has members.
fn lists(containers: &[Json], items: ArrayRef) -> Result<ArrayRef> {
    let item = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let offsets = OffsetBuffer::from_lengths(containers.iter().map(|value| value.count()));
    Ok(Arc::new(ListArray::try_new(item, offsets, items, None)?))
}

fn elements(call: &Arguments) -> Result<ArrayRef> {
    let arrays = containers(call, Kind::Array)?;
    lists(&arrays, column(arrays.iter().flat_map(|array| array.elements()), item_type(call))?)
}

fn all_keys(objects: &[Json]) -> ArrayRef {
    let keys = objects.iter().flat_map(|object| object.pairs()).map(|(key, _)| Some(key));
    Arc::new(StringArray::from_iter(keys))
}

fn keys(call: &Arguments) -> Result<ArrayRef> {
    let objects = containers(call, Kind::Object)?;
    lists(&objects, all_keys(&objects))
}

fn members(call: &Arguments) -> Result<ArrayRef> {
    let objects = containers(call, Kind::Object)?;
    let DataType::Struct(fields) = item_type(call) else { unreachable!("a member is a pair") };
    let values =
        column(objects.iter().flat_map(|object| object.children()), fields[1].data_type())?;
    let pairs = StructArray::try_new(fields.clone(), vec![all_keys(&objects), values], None)?;
    lists(&objects, Arc::new(pairs))
}

fn record(call: &Arguments) -> Result<ArrayRef> {
    let column = call.column::<Json>(0);
    let objects = Vec::from_iter((0..call.rows).map(|row| column.get(row)));
    if let Some(other) = objects.iter().flatten().find(|value| value.kind() != Kind::Object) {
        return Err(unfit("a record needs an object", *other));
    }
    let filled = json::parts(&objects, call.returns, call.zone)?;
    let bases = call.array(1)?;
    if bases.null_count() == bases.len() {
        return Ok(filled);
    }
    let (fields, old_columns) = bases.as_struct().flatten();
    let names = json::keys_of_fields(&fields);
    let mut columns = Vec::new();
    for ((name, old), new) in names.iter().zip(old_columns).zip(filled.as_struct().columns()) {
        let has_it =
            objects.iter().map(|object| Some(object.and_then(|it| it.get(name)).is_some()));
        columns.push(zip(&BooleanArray::from_iter(has_it), new, &old)?);
    }
    let is_known = (0..call.rows).map(|row| bases.is_valid(row) || objects[row].is_some());
    let fields = filled.as_struct().fields().clone();
    Ok(Arc::new(StructArray::try_new(fields, columns, Some(is_known.collect()))?))
}
