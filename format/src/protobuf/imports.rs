//! Finds and parses the files of a Protobuf schema, and keeps of each what decoding needs.

use std::collections::HashMap;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FileDescriptorProto, UninterpretedOption,
};
use protox::Error;
use protox::file::{File, FileResolver, GoogleFileResolver};

/// Files that the registry knows by heart, so that no schema refers to them: each one's name,
/// package and types. `meta.proto` only declares options, which are dropped.
const BUILT_IN: [(&str, &str, &str); 7] = [
    ("confluent/meta.proto", "confluent", ""),
    (
        "confluent/type/decimal.proto",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "google.type",
        "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    ("google/type/decimal.proto", "google.type", "message Decimal { string value = 1; }"),
    (
        "google/type/latlng.proto",
        "google.type",
        "message LatLng { double latitude = 1; double longitude = 2; }",
    ),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

/// Where the files are, in the order that they are looked for. The built-in ones come last.
pub(super) struct Imports {
    pub texts: HashMap<String, String>,
    pub folders: Vec<PathBuf>,
}

impl Imports {
    fn find(&self, name: &str) -> Result<FileDescriptorProto, Error> {
        if let Some(text) = self.texts.get(name) {
            return parse(name, text);
        }
        let mut paths = self.folders.iter().map(|folder| folder.join(name));
        if let Some(path) = paths.find(|path| path.is_file()) {
            return File::open(name, &path).map(FileDescriptorProto::from);
        }
        match BUILT_IN.iter().find(|(known, ..)| *known == name) {
            Some((_, package, types)) => {
                parse(name, &format!("syntax = \"proto3\"; package {package}; {types}"))
            }
            None => Err(Error::file_not_found(name)),
        }
    }
}

impl FileResolver for Imports {
    fn open_file(&self, name: &str) -> Result<File, Error> {
        if let Ok(file) = GoogleFileResolver::new().open_file(name) {
            return Ok(file);
        }
        let mut file = self.find(name)?;
        file.name = Some(name.into());
        file.source_code_info = None;
        file.options = None;
        file.service.clear();
        file.extension.clear();
        file.message_type.iter_mut().for_each(trim_message);
        file.enum_type.iter_mut().for_each(trim_enum);
        Ok(File::from_file_descriptor_proto(file))
    }
}

/// Some clients register a compiled file in base64, and some registries give it back so.
fn parse(name: &str, text: &str) -> Result<FileDescriptorProto, Error> {
    let bytes = BASE64_STANDARD.decode(text).ok();
    if let Some(file) = bytes.and_then(|bytes| FileDescriptorProto::decode(&bytes[..]).ok()) {
        return Ok(file);
    }
    let mut file = FileDescriptorProto::from(File::from_source(name, text)?);
    file.message_type.iter_mut().for_each(put_map_entries_last);
    Ok(file)
}

/// A frame's indexes count the types that the schema's text spells out, and not those that the
/// parser makes for its `map` fields.
fn put_map_entries_last(message: &mut DescriptorProto) {
    message
        .nested_type
        .sort_by_key(|nested| nested.options.as_ref().is_some_and(|options| options.map_entry()));
    message.nested_type.iter_mut().for_each(put_map_entries_last);
}

/// Drops extensions and custom options. They do not change how a field is read, and their
/// declarations need not be at hand.
fn trim_message(message: &mut DescriptorProto) {
    message.extension.clear();
    if let Some(options) = &mut message.options {
        options.uninterpreted_option.retain(|option| is_named(option, "map_entry"));
    }
    for field in &mut message.field {
        field.options = None;
    }
    for oneof in &mut message.oneof_decl {
        oneof.options = None;
    }
    for range in &mut message.extension_range {
        range.options = None;
    }
    message.nested_type.iter_mut().for_each(trim_message);
    message.enum_type.iter_mut().for_each(trim_enum);
}

fn trim_enum(enumeration: &mut EnumDescriptorProto) {
    if let Some(options) = &mut enumeration.options {
        options.uninterpreted_option.retain(|option| is_named(option, "allow_alias"));
    }
    for value in &mut enumeration.value {
        value.options = None;
    }
}

fn is_named(option: &UninterpretedOption, name: &str) -> bool {
    matches!(&option.name[..], [only] if !only.is_extension && only.name_part == name)
}
