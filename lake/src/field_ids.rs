//! Iceberg, and Delta Lake with column mapping, know a field by a number or by a name that never
//! changes. So a file's fields are given the table's present names before they are converted.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Error, Result};
use viewmill_format::find_name;

/// Views keep those of their columns, so it is part of the stored format.
#[derive(Clone, Hash, PartialEq, Serialize, Deserialize)]
pub struct FieldId {
    /// The table's name for it, in lower case.
    pub(crate) name: String,
    pub(crate) number: Option<i32>,
    /// What files with no numbers call it, if the table says.
    pub(crate) aliases: Option<Vec<String>>,
    /// Those of the fields inside it. A list's are those of its items, and a map has two.
    pub(crate) fields: Vec<FieldId>,
}

pub(crate) fn named<'a>(ids: &'a [FieldId], name: &str) -> Option<&'a FieldId> {
    let name = name.to_lowercase();
    ids.iter().find(|id| id.name == name)
}

pub(crate) fn not_in_schema(name: &str) -> Error {
    Code::UndefinedColumn
        .error(format!("column \"{name}\" is not in the table's current schema"))
        .with_hint("make again, without it, each view that reads it and a table that declares it")
}

impl FieldId {
    pub(crate) fn is_same_field(&self, other: &Self) -> bool {
        match self.number {
            Some(_) => self.number == other.number,
            None if self.aliases.is_some() => self.aliases == other.aliases,
            None => self.name == other.name,
        }
    }

    /// Where it is among a file's `fields`.
    pub(crate) fn find(&self, fields: &Fields) -> Result<Option<usize>> {
        let number =
            |field: &Field| field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse::<i32>().ok();
        if self.number.is_some() && fields.iter().any(|field| number(field).is_some()) {
            return Ok(fields.iter().position(|field| number(field) == self.number));
        }
        let names = Vec::from_iter(fields.iter().map(|field| field.name()));
        match &self.aliases {
            Some(aliases) => Ok(names.iter().position(|name| aliases.contains(name))),
            None => find_name(&names, &self.name),
        }
    }
}

/// The `current` fields, and also under their `former` names those that have been renamed, at any
/// depth. A name that another field has taken is that field's.
pub(crate) fn with_former_names(current: &[FieldId], former: &[FieldId]) -> Vec<FieldId> {
    let mut all = current.to_vec();
    for old in former {
        let Some(now) = current.iter().find(|now| now.is_same_field(old)) else { continue };
        let fields = with_former_names(&now.fields, &old.fields);
        match all.iter_mut().find(|other| other.name == old.name) {
            Some(same) if same.is_same_field(old) => same.fields = fields,
            Some(_) => {}
            None => all.push(FieldId { name: old.name.clone(), fields, ..now.clone() }),
        }
    }
    all
}

/// The `known` fields, and those of the `current` ones whose names they lack, at any depth.
pub(crate) fn with_new_names(known: &[FieldId], current: &[FieldId]) -> Vec<FieldId> {
    let mut all = known.to_vec();
    for now in current {
        match all.iter_mut().find(|old| old.name == now.name) {
            Some(old) if old.is_same_field(now) => {
                old.fields = with_new_names(&old.fields, &now.fields)
            }
            Some(_) => {}
            None => all.push(now.clone()),
        }
    }
    all
}

/// The `current` fields, and those of the `known` ones whose names they lack, at any depth. A renamed
/// one has the fields inside it as they now are.
pub(crate) fn with_old_names(current: &[FieldId], known: &[FieldId]) -> Vec<FieldId> {
    let mut all = current.to_vec();
    for old in known {
        let now = current.iter().find(|now| now.is_same_field(old));
        let fields =
            now.map_or_else(|| old.fields.clone(), |now| with_old_names(&now.fields, &old.fields));
        match all.iter_mut().find(|other| other.name == old.name) {
            Some(same) if same.is_same_field(old) => same.fields = fields,
            Some(_) => {}
            None => all.push(FieldId { fields, ..old.clone() }),
        }
    }
    all
}

/// Whether the name of `old`, or a name inside it, now stands for another of the `current` fields.
/// That counts also where `old` itself has been renamed, as a view then still reads it.
pub(crate) fn has_lost_name(old: &FieldId, current: &[FieldId]) -> bool {
    let has_lost_part =
        |now: &FieldId| old.fields.iter().any(|part| has_lost_name(part, &now.fields));
    named(current, &old.name).is_some_and(|now| !now.is_same_field(old))
        || current.iter().find(|now| now.is_same_field(old)).is_some_and(has_lost_part)
}

/// `values` with the names that the type `to` has for the fields inside them, which have these `ids`.
pub(crate) fn renamed(values: &ArrayRef, to: &DataType, ids: &[FieldId]) -> Result<ArrayRef> {
    use DataType::*;
    match (values.data_type(), to) {
        _ if ids.is_empty() => Ok(values.clone()),
        (Struct(own), Struct(fields)) => {
            let mut parts = Vec::new();
            for field in fields {
                let id = named(ids, field.name()).ok_or_else(|| not_in_schema(field.name()))?;
                if let Some(at) = id.find(own)? {
                    let part =
                        renamed(values.as_struct().column(at), field.data_type(), &id.fields)?;
                    parts.push((field.name(), part));
                }
            }
            structure(parts, values)
        }
        (List(_), List(item)) => {
            let (_, offsets, items, nulls) = values.as_list::<i32>().clone().into_parts();
            let items = renamed(&items, item.data_type(), ids)?;
            let item = Field::new_list_field(items.data_type().clone(), true);
            Ok(Arc::new(ListArray::try_new(item.into(), offsets, items, nulls)?))
        }
        (LargeList(own) | FixedSizeList(own, _), List(_)) => {
            renamed(&cast(values, &List(own.clone()))?, to, ids)
        }
        (Map(..), List(item)) if let Struct(fields) = item.data_type() => {
            let (_, offsets, entries, nulls, _) = values.as_map().clone().into_parts();
            let mut parts = Vec::new();
            for ((field, part), id) in fields.iter().zip(entries.columns()).zip(ids) {
                parts.push((field.name(), renamed(part, field.data_type(), &id.fields)?));
            }
            let pairs = structure(parts, &entries)?;
            let item = Field::new_list_field(pairs.data_type().clone(), true);
            Ok(Arc::new(ListArray::try_new(item.into(), offsets, pairs, nulls)?))
        }
        _ => Ok(values.clone()),
    }
}

/// A struct of `parts`, which is NULL where `old` is.
fn structure(parts: Vec<(&String, ArrayRef)>, old: &dyn Array) -> Result<ArrayRef> {
    let field =
        |(name, part): &(&String, ArrayRef)| Field::new(*name, part.data_type().clone(), true);
    let fields = parts.iter().map(field).collect();
    let columns = parts.into_iter().map(|(_, part)| part).collect();
    Ok(Arc::new(StructArray::try_new_with_length(
        fields,
        columns,
        old.nulls().cloned(),
        old.len(),
    )?))
}
