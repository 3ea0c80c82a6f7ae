//! Protobuf knows a field by its number, so a producer may rename it. A column that a message's own
//! schema lacks is looked for in the other versions of its subject, which give the number.

use std::collections::HashMap;

use prost_reflect::{FieldDescriptor, MessageDescriptor};
use viewmill_change::Result;

use super::Frame;
use super::json::WellKnown;
use crate::{Field, Registry};

const MAX_KNOWN_TYPES: usize = 4096;

/// A column's name, and the field that holds it.
pub(super) type Rename = (String, FieldDescriptor);

/// For each schema's id and type's place in it, the columns that its fields have under other names.
#[derive(Default)]
pub(super) struct Renames(HashMap<(u32, Vec<usize>), Vec<Rename>>);

fn field_called(message: &MessageDescriptor, name: &str) -> Option<FieldDescriptor> {
    message.fields().find(|field| field.name().eq_ignore_ascii_case(name))
}

impl Renames {
    /// The `wanted` names that `written`, the type of the `frame`, has changed, each with its field.
    pub fn of(
        &mut self,
        frame: &Frame,
        written: &MessageDescriptor,
        topic: &str,
        wanted: &[Field],
        registry: &Registry,
    ) -> Result<&[Rename]> {
        let key = (frame.id, frame.indexes.clone());
        if !self.0.contains_key(&key) {
            if self.0.len() == MAX_KNOWN_TYPES {
                self.0.clear();
            }
            self.0.insert(key.clone(), find(written, topic, wanted, registry)?);
        }
        Ok(&self.0[&key])
    }
}

fn find(
    written: &MessageDescriptor,
    topic: &str,
    wanted: &[Field],
    registry: &Registry,
) -> Result<Vec<Rename>> {
    let is_lacking =
        |field: &&Field| field.required && field_called(written, &field.name).is_none();
    let lacking = Vec::from_iter(wanted.iter().filter(is_lacking));
    if lacking.is_empty() || WellKnown::of(written).is_some() {
        return Ok(Vec::new());
    }
    let files = registry.protobuf_versions(&format!("{topic}-value"))?;
    let versions =
        Vec::from_iter(files.iter().filter_map(|file| file.choose(Some(written.full_name())).ok()));
    let renamed = |field: &Field| {
        let other = versions.iter().find_map(|version| field_called(version, &field.name))?;
        Some((field.name.clone(), written.get_field(other.number())?))
    };
    Ok(lacking.into_iter().filter_map(renamed).collect())
}
