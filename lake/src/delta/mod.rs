//! A Delta Lake table's files, from its log.

mod log_cache;
mod partition_zone;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use deltalake_core::DeltaTable;
use deltalake_core::kernel::{DeletionVectorDescriptor, StorageType};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;
use viewmill_change::zone::Zone;
use viewmill_change::{Code, Column, Error, Result};

use self::log_cache::LogCache;
use self::partition_zone::PartitionZone;
use crate::deletes::Positions;
use crate::field_ids::{FieldId, named};
use crate::listing::Snapshot;
use crate::place::{Place, wait};
use crate::{Listing, Object, Stores, hive};

/// How far back the versions before the newest are offered.
const MAX_VERSIONS: i64 = 1000;
/// The length of a UUID in the Z85 alphabet.
const UUID_LETTERS: usize = 20;

fn unreadable(cause: impl std::fmt::Display) -> Error {
    // The library may add a backtrace.
    crate::unreadable("Delta Lake", cause.to_string().lines().next().unwrap_or_default())
}

fn url(table: &Place) -> Option<Url> {
    let mut url = Url::parse(if table.is_local() { "file:///" } else { &table.root }).ok()?;
    url.path_segments_mut()
        .ok()?
        .pop_if_empty()
        .extend(table.path.as_ref().split('/').filter(|part| !part.is_empty()))
        .push("");
    Some(url)
}

/// Text that changes when the log does.
pub(crate) fn state(table: &Place) -> Result<String> {
    let files = table.list_folder("_delta_log")?;
    if files.is_empty() {
        let error = Code::BadData.error("it has no _delta_log, so it is no Delta Lake table");
        return Err(error.at(table.uri()));
    }
    let mut digest = DefaultHasher::new();
    files.iter().for_each(|file| (&file.place.path, &file.tag).hash(&mut digest));
    Ok(digest.finish().to_string())
}

fn load(place: &Place, version: Option<i64>) -> Result<DeltaTable> {
    let url = url(place).ok_or_else(|| unreadable("its URL is not valid"))?;
    let store: Arc<dyn ObjectStore> = match &place.bucket {
        Some(bucket) => Arc::new(LogCache::new(bucket.clone())),
        None => Arc::new(LocalFileSystem::new()),
    };
    let own = Arc::new(PrefixStore::new(store.clone(), place.path.clone()));
    let mut table = DeltaTable::new(default_logstore(own, store, &url, &StorageConfig::default()));
    wait(async move {
        table.update_incremental(version.map(|version| version as _)).await.map_err(unreadable)?;
        Ok(table)
    })
}

/// One of the table's versions, or with none given the newest. `zone` is the table's `timezone`.
pub(crate) fn listing(
    place: &Place,
    stores: &Stores,
    version: Option<i64>,
    zone: Option<Zone>,
) -> Result<Listing> {
    let taken = Instant::now();
    let table = load(place, version)?;
    let state = table.snapshot().map_err(unreadable)?;
    let mapping = state.metadata().configuration().get("delta.columnMapping.mode");
    let mapping = mapping.map_or("none".into(), |mode| mode.to_lowercase());
    let schema = serde_json::to_value(&*state.schema()).map_err(unreadable)?;
    let mut ids = field_ids(&schema, mapping == "id")?;
    if mapping == "none" {
        ids.clear();
    }
    let columns = viewmill_format::columns_of(&state.snapshot().arrow_schema())?;
    let partition_columns =
        Vec::from_iter(state.metadata().partition_columns().iter().map(|name| name.to_lowercase()));
    let mut objects = Vec::new();
    let mut zone = PartitionZone::new(&table, zone);
    for file in state.snapshot().try_log_data().map_err(unreadable)?.iter() {
        let mut object = Object::new(stores.place_within(place, &file.path())?, file.size() as u64);
        if let Some(vector) = file.deletion_vector_descriptor() {
            let positions =
                positions(&vector, place, stores).map_err(|error| object.blame(error))?;
            object.deletes.positions.push(positions);
            object.version = object.deletes.version();
        }
        let texts = file.partition_values_map();
        for column in columns.iter().filter(|column| partition_columns.contains(&column.name)) {
            let physical = named(&ids, &column.name).and_then(|id| id.aliases.as_ref()?.first());
            let own = physical.unwrap_or(&column.name).to_lowercase();
            let text = texts.iter().find(|(name, _)| name.to_lowercase() == own);
            let text = text.and_then(|(_, text)| text.as_deref()).filter(|text| !text.is_empty());
            let value =
                partition_value(text, column, &mut zone).map_err(|error| object.blame(error))?;
            object.values.push((column.name.clone(), value));
        }
        objects.push(Arc::new(object));
    }
    let last = state.version() as i64;
    let versions = ((last - MAX_VERSIONS).max(0)..=last).collect();
    let snapshot = Snapshot { versions, columns, ids, partition_columns, ..Snapshot::default() };
    Ok(Listing::new(objects, Some(snapshot), taken))
}

fn partition_value(
    text: Option<&str>,
    column: &Column,
    zone: &mut PartitionZone,
) -> Result<ArrayRef> {
    let Some(zone) = text.map_or(Ok(None), |text| zone.of(text, column))? else {
        return hive::typed(text, column, &Default::default());
    };
    let data_type = DataType::Timestamp(TimeUnit::Microsecond, None);
    let local = hive::typed(text, &Column { data_type, ..column.clone() }, &Default::default())?;
    let instant = local
        .as_primitive::<TimestampMicrosecondType>()
        .try_unary::<_, TimestampMicrosecondType, _>(|micros| {
            zone.to_first_utc(micros)
                .ok_or_else(|| unreadable("a partition's time is out of range"))
        })?;
    Ok(Arc::new(instant.with_data_type(column.data_type.clone())))
}

/// Those of the fields inside a type of the log's schema, as column mapping would know them.
fn field_ids(of: &Value, has_numbers: bool) -> Result<Vec<FieldId>> {
    let id = |name: &str, metadata: &Value, of: &Value| {
        if of == "variant" {
            let message =
                format!("Delta Lake's variant type, which field \"{name}\" has, is not supported");
            return Err(Code::Unsupported.error(message));
        }
        let number = metadata["delta.columnMapping.id"].as_i64().filter(|_| has_numbers);
        let physical = metadata["delta.columnMapping.physicalName"].as_str();
        Ok(FieldId {
            name: name.to_lowercase(),
            number: number.map(|number| number as i32),
            aliases: physical.map(|name| vec![name.into()]),
            fields: field_ids(of, has_numbers)?,
        })
    };
    match of["type"].as_str() {
        Some("struct") => {
            let field = |field: &Value| {
                id(field["name"].as_str().unwrap_or_default(), &field["metadata"], &field["type"])
            };
            of["fields"].as_array().into_iter().flatten().map(field).collect()
        }
        Some("array") => Ok(id("element", &Value::Null, &of["elementType"])?.fields),
        Some("map") => Ok(vec![
            id("key", &Value::Null, &of["keyType"])?,
            id("value", &Value::Null, &of["valueType"])?,
        ]),
        _ => Ok(Vec::new()),
    }
}

fn positions(
    vector: &DeletionVectorDescriptor,
    table: &Place,
    stores: &Stores,
) -> Result<Positions> {
    let text = &vector.path_or_inline_dv;
    let invalid = || unreadable("the log's description of its deletion vector is not valid");
    let path = match vector.storage_type {
        StorageType::Inline => {
            return Ok(Positions::Inline(z85::decode(text).map_err(|_| invalid())?));
        }
        StorageType::AbsolutePath => percent_decode_str(text).decode_utf8_lossy().into(),
        StorageType::UuidRelativePath => {
            let at = text.len().checked_sub(UUID_LETTERS).ok_or_else(invalid)?;
            let (folder, letters) = text.split_at_checked(at).ok_or_else(invalid)?;
            let bytes = z85::decode(letters).ok();
            let name = format!(
                "deletion_vector_{}.bin",
                viewmill_change::uuid::text(
                    &bytes.filter(|it| it.len() == 16).ok_or_else(invalid)?
                )
            );
            if folder.is_empty() { name } else { format!("{folder}/{name}") }
        }
    };
    // A file's first byte is its version. A vector has its length before it, and a checksum after.
    let start = u64::try_from(vector.offset.unwrap_or(1)).map_err(|_| invalid())?;
    let length = u64::try_from(vector.size_in_bytes).map_err(|_| invalid())? + 8;
    Ok(Positions::Vector(stores.place_within(table, &path)?, start..start + length))
}
