//! The files that an Iceberg snapshot's manifests list, of data and of deletes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::new_null_array;
use parking_lot::Mutex;
use viewmill_change::{Result, types};

use super::metadata::{Part, Table, Type};
use super::records::{self, File, Holds, Listed};
use super::types::{Literal, can_prune, primitive};
use super::{Version, refused, unreadable, whole};
use crate::deletes::PATH_FIELD;
use crate::{Object, Stores};

/// A partition, as the number of its spec and its values.
pub(super) type Partition = (i32, Vec<Option<Literal>>);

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
        let Some(list) = &table.manifest_list else { return Ok(Vec::new()) };
        let list = version.place(stores, list)?;
        let listed =
            records::manifest_list(&whole(&list)?).map_err(|cause| unreadable(&list, cause))?;
        if listed.is_empty() && table.has_files {
            return Err(unreadable(&list, "it lists no manifest, although its snapshot has files"));
        }
        let mut known = self.0.lock().clone();
        let mut manifests = HashMap::new();
        for manifest in &listed {
            let key = (manifest.path.clone(), table.schema().number);
            let entries = known.remove(&key).map_or_else(|| read(manifest, version, stores), Ok)?;
            manifests.insert(key, entries);
        }
        let mut entries = Vec::from_iter(manifests.values().flatten().cloned());
        entries.sort_by(|one, other| one.written.cmp(&other.written));
        *self.0.lock() = manifests;
        Ok(entries)
    }
}

fn read(listed: &Listed, version: &Version, stores: &Stores) -> Result<Entries> {
    let place = version.place(stores, &listed.path)?;
    let bytes = whole(&place)?;
    // Avro cannot tell a file that is cut between two blocks from a whole one.
    if (bytes.len() as i64) < listed.size {
        let cause = format!("it has {} bytes, and was written with {}", bytes.len(), listed.size);
        return Err(unreadable(&place, cause));
    }
    let (parts, files) = records::manifest(&bytes).map_err(|cause| unreadable(&place, cause))?;
    // Version 1 of the format keeps a part that has been dropped, with this transform.
    let is_partitioned = parts.iter().any(|part| part.transform != "void");
    let mut entries = Vec::new();
    for file in files {
        let mut object = Object::new(version.place(stores, &file.path)?, file.size);
        let content = content(&file).map_err(|error| object.blame(error))?;
        if matches!(content, Content::Data) {
            label(&mut object, &file, &parts, &version.metadata);
        }
        let values = file.partition.into_iter().map(|value| value.map(Literal::widest));
        entries.push(Arc::new(Entry {
            object: object.into(),
            written: file.path,
            sequence: file.sequence.unwrap_or(listed.sequence),
            partition: is_partitioned.then(|| (listed.spec, values.collect())),
            content,
        }));
    }
    Ok(entries)
}

fn content(file: &File) -> Result<Content> {
    match (file.holds, Some(file.format.as_str()).filter(|_| !file.is_encrypted)) {
        (Holds::Data, Some("PARQUET")) => Ok(Content::Data),
        (Holds::PositionDeletes, Some("PUFFIN"))
            if let (Some((start @ 0.., length @ 1..)), Some(name)) =
                (file.vector, &file.target) =>
        {
            Ok(Content::Vector(start as u64..start as u64 + length as u64, name.clone()))
        }
        (Holds::PositionDeletes, Some("PARQUET")) => {
            let name = |bounds: &HashMap<i32, Vec<u8>>| {
                String::from_utf8(bounds.get(&PATH_FIELD)?.clone()).ok()
            };
            let [first, last] = file.bounds.each_ref().map(name);
            let only = file.target.clone().map(|name| (name.clone(), name));
            Ok(Content::Positions(only.or(first.zip(last))))
        }
        (Holds::EqualityDeletes, Some("PARQUET")) if !file.compared.is_empty() => {
            let mut numbers = file.compared.clone();
            numbers.sort_unstable();
            Ok(Content::Equalities(numbers))
        }
        _ => Err(refused("files that are encrypted, or not Parquet or deletion vectors, are")),
    }
}

/// Gives a data file what its manifest says of the columns that the table is partitioned by.
fn label(object: &mut Object, file: &File, parts: &[Part], table: &Table) {
    for (part, literal) in parts.iter().zip(&file.partition) {
        let Some(source) = part.source_id.and_then(|number| table.schema().column(number)) else {
            continue;
        };
        let Type::Named(of) = &source.kind else { continue };
        let name = source.name.to_lowercase();
        let own = match literal {
            _ if part.transform != "identity" => None,
            Some(literal) => literal.array(of),
            None => primitive(of).map(|stored| new_null_array(&types::of_foreign(&stored), 1)),
        };
        let bound =
            |bounds: &HashMap<i32, Vec<u8>>| Literal::bound(bounds.get(&source.id)?, of)?.array(of);
        match own {
            Some(own) if can_prune(of) => object.values.push((name, own)),
            Some(own) => object.fallbacks.push((name, own)),
            None if can_prune(of) => {
                let [least, greatest] = file.bounds.each_ref().map(bound);
                object.bounds.extend(least.zip(greatest).map(|bounds| (name, bounds.into())));
            }
            None => {}
        }
    }
}
