//! We hold a map as an array of structs with a `key` and a `value`. DataFusion has a type for it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, MapArray, StructArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use viewmill_change::{Code, Result};

/// Whether a function's first argument is a map.
pub(super) fn reads_a_map(name: &str) -> bool {
    name.starts_with("map_")
}

/// Whether a call makes a map from keys and values in turn, and not from an array of each.
pub(super) fn takes_pairs<'a>(
    name: &str,
    mut given: impl ExactSizeIterator<Item = &'a DataType>,
) -> bool {
    let is_array = |data_type: &DataType| matches!(data_type, DataType::List(_));
    name == "make_map" || name == "map" && !(given.len() == 2 && given.all(is_array))
}

/// DataFusion's type for the map that an array of this type stands for, if it can stand for one.
pub(super) fn map_type(data_type: &DataType) -> Option<DataType> {
    let DataType::List(item) = data_type else {
        return None;
    };
    let DataType::Struct(parts) = item.data_type() else {
        return None;
    };
    let [key, value] = &parts[..] else {
        return None;
    };
    let key = Field::new("key", key.data_type().clone(), false);
    let value = Field::new("value", value.data_type().clone(), true);
    Some(DataType::Map(Arc::new(Field::new_struct("entries", vec![key, value], false)), false))
}

/// Arrays of pairs as maps with this `entry`. It fails if a pair or a key is NULL.
pub(super) fn as_map(arrays: &ArrayRef, entry: &FieldRef) -> Result<ArrayRef> {
    let DataType::Struct(parts) = entry.data_type() else {
        return Err(Code::BadOption.error("a map's entries must be structs"));
    };
    let (_, offsets, pairs, nulls) = arrays.as_list::<i32>().clone().into_parts();
    let (_, columns, null_pairs) = pairs.as_struct().clone().into_parts();
    let entries = StructArray::try_new(parts.clone(), columns, null_pairs)?;
    Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, false)?))
}
