//! The files that an Iceberg snapshot's manifests list, of data and of deletes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::new_null_array;
use iceberg::spec::{
    DataContentType, DataFile, DataFileFormat, Datum, Literal, Manifest, ManifestFile,
    ManifestList, PartitionSpec, PrimitiveLiteral, TableMetadata, Transform, Type,
};
use parking_lot::Mutex;
use viewmill_change::{Result, types};

use super::types::{can_prune, primitive, value};
use super::{Version, refused, unreadable, whole};
use crate::deletes::PATH_FIELD;
use crate::{Object, Stores};

/// A partition, as the number of its spec and its values.
pub(super) type Partition = (i32, Vec<Option<PrimitiveLiteral>>);

pub(super) struct Entry {
    pub object: Arc<Object>,
    /// Its path as the manifest spells it, by which deletes name it.
    pub written: String,
    pub sequence: i64,
    /// None if its spec has no partitions.
    pub partition: Option<Partition>,
    pub content: Content,
}

pub(super) enum Content {
    Data,
    /// Position deletes for the data files between these two names, if that much is known.
    Positions(Option<(String, String)>),
    /// A deletion vector in these bytes, for the data file with this name.
    Vector(Range<u64>, String),
    /// Equality deletes, which compare the fields with these numbers.
    Equalities(Vec<i32>),
}

type Entries = Vec<Arc<Entry>>;

/// The entries of each manifest of the last snapshot that was read, by its path and the schema's number.
#[derive(Default)]
pub(crate) struct Manifests(Mutex<HashMap<(String, i32), Entries>>);

impl Manifests {
    pub(super) fn entries(&self, version: &Version, stores: &Stores) -> Result<Entries> {
        let table = &version.metadata;
        let Some(snapshot) = table.current_snapshot() else { return Ok(Vec::new()) };
        let list = version.place(stores, snapshot.manifest_list())?;
        let listed = ManifestList::parse_with_version(&whole(&list)?, table.format_version())
            .map_err(|cause| unreadable(&list, cause))?;
        let mut known = self.0.lock().clone();
        let mut manifests = HashMap::new();
        for manifest in listed.entries() {
            let key = (manifest.manifest_path.clone(), table.current_schema_id());
            let entries = known.remove(&key).map_or_else(|| read(manifest, version, stores), Ok)?;
            manifests.insert(key, entries);
        }
        let mut entries = Vec::from_iter(manifests.values().flatten().cloned());
        entries.sort_by(|one, other| one.written.cmp(&other.written));
        *self.0.lock() = manifests;
        Ok(entries)
    }
}

fn read(listed: &ManifestFile, version: &Version, stores: &Stores) -> Result<Entries> {
    let place = version.place(stores, &listed.manifest_path)?;
    let manifest =
        Manifest::parse_avro(&whole(&place)?).map_err(|cause| unreadable(&place, cause))?;
    let spec = manifest.metadata().partition_spec();
    let mut entries = Vec::new();
    for entry in manifest.entries().iter().filter(|entry| entry.is_alive()) {
        let file = entry.data_file();
        let mut object =
            Object::new(version.place(stores, file.file_path())?, file.file_size_in_bytes());
        let content = content(file).map_err(|error| object.blame(error))?;
        if matches!(content, Content::Data) {
            label(&mut object, file, spec, &version.metadata);
        }
        let values =
            file.partition().iter().map(|literal| literal?.as_primitive_literal().map(widest));
        entries.push(Arc::new(Entry {
            object: object.into(),
            written: file.file_path().into(),
            // A file that its own commit added has its manifest's number.
            sequence: entry.sequence_number().unwrap_or(listed.sequence_number),
            partition: (!spec.is_unpartitioned())
                .then(|| (listed.partition_spec_id, values.collect())),
            content,
        }));
    }
    Ok(entries)
}

/// A partition is the same one after its column's type has been promoted.
fn widest(literal: PrimitiveLiteral) -> PrimitiveLiteral {
    match literal {
        PrimitiveLiteral::Int(number) => PrimitiveLiteral::Long(number.into()),
        PrimitiveLiteral::Float(number) => PrimitiveLiteral::Double(f64::from(number.0).into()),
        other => other,
    }
}

fn content(file: &DataFile) -> Result<Content> {
    let is_encrypted = file.key_metadata().is_some_and(|key| !key.is_empty());
    let format = Some(file.file_format()).filter(|_| !is_encrypted);
    let vector =
        file.content_offset().zip(file.content_size_in_bytes()).zip(file.referenced_data_file());
    match (file.content_type(), format) {
        (DataContentType::Data, Some(DataFileFormat::Parquet)) => Ok(Content::Data),
        (DataContentType::PositionDeletes, Some(DataFileFormat::Puffin))
            if let Some(((start @ 0.., length @ 1..), name)) = vector =>
        {
            Ok(Content::Vector(start as u64..start as u64 + length as u64, name))
        }
        (DataContentType::PositionDeletes, Some(DataFileFormat::Parquet)) => {
            let bound = |bounds: &HashMap<i32, Datum>| match bounds.get(&PATH_FIELD)?.literal() {
                PrimitiveLiteral::String(name) => Some(name.clone()),
                _ => None,
            };
            let only = file.referenced_data_file().map(|name| (name.clone(), name));
            Ok(Content::Positions(
                only.or(bound(file.lower_bounds()).zip(bound(file.upper_bounds()))),
            ))
        }
        (DataContentType::EqualityDeletes, Some(DataFileFormat::Parquet))
            if let Some(mut numbers) =
                file.equality_ids().filter(|numbers| !numbers.is_empty()) =>
        {
            numbers.sort_unstable();
            Ok(Content::Equalities(numbers))
        }
        _ => Err(refused("files that are encrypted, or not Parquet or deletion vectors, are")),
    }
}

/// Gives a data file what its manifest says of the columns that the table is partitioned by.
fn label(object: &mut Object, file: &DataFile, spec: &PartitionSpec, table: &TableMetadata) {
    for (part, literal) in spec.fields().iter().zip(file.partition().iter()) {
        let Some(source) = table.current_schema().as_struct().field_by_id(part.source_id) else {
            continue;
        };
        let Type::Primitive(of) = &*source.field_type else { continue };
        let name = source.name.to_lowercase();
        let own = match literal {
            _ if part.transform != Transform::Identity => None,
            Some(Literal::Primitive(literal)) => value(literal, of),
            _ => Some(new_null_array(&types::of_foreign(&primitive(of)), 1)),
        };
        let bound = |bounds: &HashMap<i32, Datum>| {
            let bound = bounds.get(&part.source_id)?;
            value(bound.literal(), bound.data_type())
        };
        match own {
            Some(own) if can_prune(of) => object.values.push((name, own)),
            Some(own) => object.fallbacks.push((name, own)),
            None if can_prune(of) => {
                let bounds = bound(file.lower_bounds()).zip(bound(file.upper_bounds()));
                object.bounds.extend(bounds.map(|bounds| (name, bounds.into())));
            }
            None => {}
        }
    }
}
