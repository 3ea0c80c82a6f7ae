//! Protobuf knows a field by its number, so a producer may rename it. A column or a struct's field
//! that a message's own schema lacks is looked for in the other versions of its subject, which give the number.

use std::collections::HashMap;

use arrow::datatypes::DataType;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use viewmill_change::Result;

use super::json::WellKnown;
use crate::Registry;

const MAX_KNOWN_TYPES: usize = 4096;

/// A field that the table knows by another name, or that has such fields inside it.
pub(super) struct Rename {
    pub name: String,
    pub field: FieldDescriptor,
    pub inside: Vec<Rename>,
}

impl Rename {
    pub fn has_other_name(&self) -> bool {
        !self.field.name().eq_ignore_ascii_case(&self.name)
    }
}

/// For each schema's id, the renames of those of its types that have been met.
#[derive(Default)]
pub(super) struct Renames(HashMap<u32, Vec<(MessageDescriptor, Vec<Rename>)>>);

impl Renames {
    /// What `written`, a type of the schema `id`, calls the fields of the struct `wanted`.
    pub fn of(
        &mut self,
        id: u32,
        written: &MessageDescriptor,
        topic: &str,
        wanted: &DataType,
        registry: &Registry,
    ) -> Result<&[Rename]> {
        // A newer schema may have the names that the older ones lack.
        let is_newest = !self.0.contains_key(&id) && self.0.keys().all(|other| *other < id);
        if self.0.len() == MAX_KNOWN_TYPES || is_newest {
            self.0.clear();
        }
        let known = self.0.entry(id).or_default();
        let is_written =
            |(other, _): &(MessageDescriptor, _)| other.full_name() == written.full_name();
        if let Some(at) = known.iter().position(is_written) {
            return Ok(&known[at].1);
        }
        let mut versions = Vec::new();
        if lacks(written, wanted) {
            for file in registry.protobuf_versions(&format!("{topic}-value"))? {
                versions.extend(file.choose(Some(written.full_name())).ok());
            }
        }
        known.push((written.clone(), find(written, wanted, &versions)));
        Ok(&known[known.len() - 1].1)
    }
}

fn field_called(message: &MessageDescriptor, name: &str) -> Option<FieldDescriptor> {
    message.fields().find(|field| field.name().eq_ignore_ascii_case(name))
}

fn message_in(field: &FieldDescriptor) -> Option<MessageDescriptor> {
    field.kind().as_message().filter(|_| !field.is_map()).cloned()
}

/// The fields that are wanted of a message, if it is read as a struct or as an item of an array of them.
fn wanted_of<'a>(
    message: &MessageDescriptor,
    wanted: &'a DataType,
) -> &'a [arrow::datatypes::FieldRef] {
    match wanted {
        DataType::List(item) => wanted_of(message, item.data_type()),
        DataType::Struct(fields) if WellKnown::of(message).is_none() => fields,
        _ => &[],
    }
}

fn lacks(written: &MessageDescriptor, wanted: &DataType) -> bool {
    wanted_of(written, wanted).iter().any(|wanted| match field_called(written, wanted.name()) {
        Some(field) => message_in(&field).is_some_and(|inner| lacks(&inner, wanted.data_type())),
        None => true,
    })
}

/// The field of `written` that another `version` calls `name`. Its number may instead have been given
/// to a new field, which shows if that has another type, or if the version still has the old name.
fn renamed_in(
    written: &MessageDescriptor,
    version: &MessageDescriptor,
    name: &str,
) -> Option<FieldDescriptor> {
    let other = field_called(version, name)?;
    let own = written.get_field(other.number())?;
    let form = |field: &FieldDescriptor| {
        let is_text = field.kind() == Kind::String;
        (field.kind().wire_type(), is_text, field.kind().as_message().is_some(), field.is_list())
    };
    (form(&own) == form(&other) && field_called(version, own.name()).is_none()).then_some(own)
}

fn find(
    written: &MessageDescriptor,
    wanted: &DataType,
    versions: &[MessageDescriptor],
) -> Vec<Rename> {
    let mut renames = Vec::new();
    for wanted in wanted_of(written, wanted) {
        let by_number = || versions.iter().find_map(|it| renamed_in(written, it, wanted.name()));
        let Some(field) = field_called(written, wanted.name()).or_else(by_number) else { continue };
        let mut inside = Vec::new();
        if let Some(inner) = message_in(&field) {
            let inner_version =
                |version: &MessageDescriptor| message_in(&version.get_field(field.number())?);
            let versions = Vec::from_iter(versions.iter().filter_map(inner_version));
            inside = find(&inner, wanted.data_type(), &versions);
        }
        let rename = Rename { name: wanted.name().clone(), field, inside };
        if rename.has_other_name() || !rename.inside.is_empty() {
            renames.push(rename);
        }
    }
    renames
}
