//! A compiled `.proto` file, and the ways to pick one of its message types.

use std::collections::HashMap;
use std::path::Path;

use prost_reflect::{Cardinality, FileDescriptor, Kind, MessageDescriptor};
use protox::Compiler;
use viewmill_change::{Code, Column, Result};

use super::columns;
use super::imports::Imports;

#[derive(Clone)]
pub(crate) struct ProtoFile(FileDescriptor);

impl ProtoFile {
    /// Its imports are looked for in its folder, and then in each folder above.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(path).map_err(|error| {
            Code::BadOption.error(format!("{} cannot be read as text: {error}", path.display()))
        })?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let folders = path.ancestors().skip(1).map(Path::to_path_buf).collect();
        Self::compile(&name, Imports { texts: HashMap::from([(name.clone(), text)]), folders })
    }

    /// A registry's schema, with the name and text of each file that it imports.
    pub fn registered(text: &str, references: Vec<(String, String)>) -> Result<Self> {
        // It has no name of its own, and no import can have this one.
        const NAME: &str = "<schema>";
        let mut texts: HashMap<String, String> = references.into_iter().collect();
        texts.insert(NAME.into(), text.into());
        Self::compile(NAME, Imports { texts, folders: Vec::new() })
    }

    fn compile(name: &str, imports: Imports) -> Result<Self> {
        let mut compiler = Compiler::with_file_resolver(imports);
        // Only an error's Debug form has the file and the line.
        compiler.open_file(name).map_err(|error| Code::BadOption.error(format!("{error:?}")))?;
        let pool = compiler.descriptor_pool();
        if let Some(entry) = pool.all_messages().find(is_broken_map_entry) {
            return Err(Code::BadOption.error(format!(
                "{} is marked as a map's entry, and is not a key and a value",
                entry.full_name()
            )));
        }
        let file = pool
            .get_file_by_name(name)
            .ok_or_else(|| Code::BadOption.error(format!("{name} cannot be a schema's name")))?;
        // The registry takes a file that only passes on another's types for that other file.
        let passed_on: Vec<FileDescriptor> = file.public_dependencies().collect();
        Ok(Self(match &passed_on[..] {
            [other] if file.messages().next().is_none() => other.clone(),
            _ => file,
        }))
    }

    /// The type that a frame's indexes stand for.
    pub(super) fn at(&self, indexes: &[usize]) -> Option<MessageDescriptor> {
        let (first, rest) = indexes.split_first()?;
        let mut message = self.0.messages().nth(*first)?;
        for index in rest {
            let child = message.child_messages().nth(*index)?;
            message = child;
        }
        Some(message)
    }

    /// The type that the option `message` names, or with no name the file's only one.
    pub(super) fn choose(&self, name: Option<&str>) -> Result<MessageDescriptor> {
        let outermost: Vec<MessageDescriptor> = self.0.messages().collect();
        let found = match (name, &outermost[..]) {
            (Some(name), _) => {
                let pool = self.0.parent_pool();
                let in_package = format!("{}.{name}", self.0.package_name());
                pool.get_message_by_name(&in_package).or_else(|| pool.get_message_by_name(name))
            }
            (None, [only]) => Some(only.clone()),
            (None, _) => None,
        };
        found.ok_or_else(|| {
            let error = Code::BadOption.error(match name {
                Some(name) => format!("option \"message\": the schema has no message type {name}"),
                None => format!(
                    "option \"message\" is required, as the schema has {} message types",
                    outermost.len()
                ),
            });
            let names: Vec<&str> = outermost.iter().map(MessageDescriptor::full_name).collect();
            if names.is_empty() {
                error
            } else {
                error.with_hint(format!("it has {}", names.join(", ")))
            }
        })
    }

    /// The columns of the type that the option `message` names.
    pub fn columns(&self, name: Option<&str>) -> Result<Vec<Column>> {
        columns::of(&self.choose(name)?)
    }
}

/// Whether `name` is the type's, with or without its package.
pub(super) fn is_called(message: &MessageDescriptor, name: &str) -> bool {
    let full = message.full_name();
    let local = full.strip_prefix(message.package_name()).and_then(|rest| rest.strip_prefix('.'));
    full == name.trim_start_matches('.') || local == Some(name)
}

/// The registry writes a map's entry out as a message with an option, so any message may claim to be
/// one. `prost-reflect` panics on a false claim.
fn is_broken_map_entry(message: &MessageDescriptor) -> bool {
    if !message.is_map_entry() {
        return false;
    }
    let (Some(key), Some(value)) = (message.get_field(1), message.get_field(2)) else {
        return true;
    };
    let cannot_be_key = matches!(
        key.kind(),
        Kind::Double | Kind::Float | Kind::Bytes | Kind::Message(_) | Kind::Enum(_)
    );
    cannot_be_key
        || key.cardinality() == Cardinality::Repeated
        || value.cardinality() == Cardinality::Repeated
}
