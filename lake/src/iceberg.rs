//! An Iceberg table's files, from its metadata and manifests. The library reads those, and the
//! data files are read as any other Parquet, by their fields' numbers.

use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Int32Array, Int64Array, StringArray, new_null_array,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use iceberg::spec::{
    DataContentType, DataFile, DataFileFormat, Literal, Manifest, ManifestList, NestedFieldRef,
    PartitionSpec, PrimitiveLiteral, PrimitiveType, TableMetadata, Transform, Type,
};
use parking_lot::Mutex;
use viewmill_change::{Code, Error, Result, convert, types};

use crate::align::FieldId;
use crate::listing::Snapshot;
use crate::stores::{Place, version};
use crate::{Lake, Listing, Object};

const METADATA_END: &str = ".metadata.json";

/// The files in each manifest of the last snapshot that was read, by its path and the schema's number.
pub(crate) type Manifests = Mutex<HashMap<(String, i32), Vec<Arc<Object>>>>;

fn unreadable(place: &Place, cause: impl std::fmt::Display) -> Error {
    crate::unreadable("Iceberg's metadata", cause).at(place.uri())
}

fn refused(what: impl std::fmt::Display) -> Error {
    Code::Unsupported.error(format!("Iceberg's {what} not supported"))
}

fn whole(place: &Place) -> Result<bytes::Bytes> {
    Ok(place.get(vec![None])?.remove(0).0)
}

fn metadata(place: &Place) -> Result<TableMetadata> {
    let (bytes, mut text) = (whole(place)?, Vec::new());
    if [".gz", ".gz.metadata.json"].iter().any(|end| place.path.as_ref().ends_with(end)) {
        flate2::read::GzDecoder::new(&bytes[..])
            .read_to_end(&mut text)
            .map_err(|cause| unreadable(place, cause))?;
    }
    serde_json::from_slice(if text.is_empty() { &bytes } else { &text })
        .map_err(|cause| unreadable(place, cause))
}

/// The number that a metadata file's name starts with, which rises with each commit.
fn commit(uri: &str) -> i64 {
    let number =
        || uri.rsplit('/').next()?.trim_start_matches('v').split(['-', '.']).next()?.parse().ok();
    number().unwrap_or(-1)
}

/// The type that the values have in a file.
fn primitive(of: &PrimitiveType) -> DataType {
    match of {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => {
            DataType::Decimal128(*precision as u8, *scale as i8)
        }
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => types::TIME,
        PrimitiveType::Timestamp => types::TIMESTAMP,
        PrimitiveType::Timestamptz => types::timestamptz(),
        PrimitiveType::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        PrimitiveType::TimestamptzNs => {
            DataType::Timestamp(TimeUnit::Nanosecond, Some(types::UTC.into()))
        }
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Uuid | PrimitiveType::Fixed(_) | PrimitiveType::Binary => DataType::Binary,
    }
}

/// One field's part of a table's name mapping.
#[derive(serde::Deserialize)]
struct Mapped {
    #[serde(rename = "field-id")]
    number: Option<i32>,
    names: Vec<String>,
    #[serde(default)]
    fields: Option<Vec<Mapped>>,
}

fn aliases(mapping: &[Mapped], number: i32) -> Option<Vec<String>> {
    let inside = |mapped: &Mapped| aliases(mapped.fields.as_deref()?, number);
    mapping.iter().find_map(|mapped| {
        if mapped.number == Some(number) { Some(mapped.names.clone()) } else { inside(mapped) }
    })
}

fn field(of: &NestedFieldRef, mapping: Option<&[Mapped]>) -> Result<(Field, FieldId)> {
    let all = |fields: &[NestedFieldRef]| {
        let (fields, ids): (Vec<_>, Vec<_>) = fields
            .iter()
            .map(|inner| field(inner, mapping))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .unzip();
        Ok::<_, Error>((DataType::Struct(fields.into()), ids))
    };
    let (data_type, fields) = match &*of.field_type {
        _ if of.initial_default.is_some() => {
            return Err(refused(format_args!(
                "initial default, which field \"{}\" has, is",
                of.name
            )));
        }
        Type::Primitive(own) => (primitive(own), Vec::new()),
        Type::Struct(own) => all(own.fields())?,
        Type::List(own) => field(&own.element_field, mapping)
            .map(|(item, id)| (types::list(item.data_type().clone()), id.fields))?,
        Type::Map(own) => all(&[own.key_field.clone(), own.value_field.clone()])
            .map(|(entry, ids)| (types::list(entry), ids))?,
        Type::Variant(_) => {
            return Err(refused(format_args!("variant type, which field \"{}\" has, is", of.name)));
        }
    };
    let name = of.name.to_lowercase();
    Ok((
        Field::new(&name, data_type, true),
        FieldId {
            name,
            number: of.id,
            aliases: mapping.map(|mapping| aliases(mapping, of.id).unwrap_or_default()),
            fields,
        },
    ))
}

/// An array of one value, in the layout of `of`. None for the types that nothing is pruned by.
fn value(literal: &PrimitiveLiteral, of: &PrimitiveType) -> Option<ArrayRef> {
    let plain: ArrayRef = match (literal, primitive(of)) {
        (PrimitiveLiteral::Boolean(truth), _) => Arc::new(BooleanArray::from(vec![*truth])),
        (PrimitiveLiteral::Int(_), DataType::Timestamp(..)) => return None,
        (PrimitiveLiteral::Int(number), _) => Arc::new(Int32Array::from(vec![*number])),
        (PrimitiveLiteral::Long(number), _) => Arc::new(Int64Array::from(vec![*number])),
        (PrimitiveLiteral::String(text), _) => Arc::new(StringArray::from(vec![text.as_str()])),
        (PrimitiveLiteral::Int128(number), DataType::Decimal128(digits, scale)) => Arc::new(
            Decimal128Array::from(vec![*number]).with_precision_and_scale(digits, scale).ok()?,
        ),
        _ => return None,
    };
    convert(&cast(&plain, &primitive(of)).ok()?, &types::canonical(&primitive(of))).ok()
}

impl Lake {
    /// The metadata file that the URI names, or else the one in its folder with the highest number.
    pub(crate) fn iceberg_metadata(&self) -> Result<Object> {
        let table = &self.patterns[0].place;
        let mut files = match table.path.as_ref().ends_with(".json") {
            true => Vec::from_iter(table.head()?),
            false => table.at(table.path.clone().join("metadata")).list()?,
        };
        files.retain(|file| {
            file.location == table.path
                || file.location.as_ref().trim_end_matches(".gz").ends_with(METADATA_END)
        });
        let newest = files
            .into_iter()
            .max_by_key(|file| (commit(file.location.as_ref()), file.last_modified));
        let newest = newest.ok_or_else(|| {
            Code::BadData.error("no Iceberg metadata file was found").at(table.uri())
        })?;
        Ok(Object {
            version: version(&newest),
            ..Object::new(table.at(newest.location), newest.size)
        })
    }

    /// A version is one commit, which is one metadata file, and may hold several snapshots.
    pub(crate) fn iceberg(&self, version: Option<i64>) -> Result<Listing> {
        let (taken, file) = (Instant::now(), self.iceberg_metadata()?);
        let mut table = metadata(&file.place)?;
        let mut files = Vec::from_iter(
            table
                .metadata_log()
                .iter()
                .map(|entry| entry.metadata_file.clone())
                .chain([file.uri.clone()]),
        );
        if let Some(version) = version {
            files.truncate(
                files
                    .iter()
                    .position(|uri| commit(uri) == version)
                    .ok_or_else(|| unreadable(&file.place, "the version has expired"))?
                    + 1,
            );
            table = metadata(&self.iceberg_place(&table, &file, &files[files.len() - 1])?)?;
        }
        let mapping = table
            .properties()
            .get("schema.name-mapping.default")
            .map(|text| serde_json::from_str::<Vec<Mapped>>(text));
        let (schema, mapping) = (
            table.current_schema(),
            mapping.transpose().map_err(|cause| unreadable(&file.place, cause))?,
        );
        let (fields, ids): (Vec<_>, Vec<_>) = schema
            .as_struct()
            .fields()
            .iter()
            .map(|own| field(own, mapping.as_deref()))
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .unzip();
        let sources = table
            .default_partition_spec()
            .fields()
            .iter()
            .filter_map(|part| ids.iter().find(|id| id.number == part.source_id));
        let partition_columns = sources.map(|id| id.name.clone()).collect();
        let versions = files.iter().map(|uri| commit(uri)).collect();
        let objects = table.current_snapshot().map_or(Ok(Vec::new()), |snapshot| {
            self.iceberg_files(&table, &file, snapshot.manifest_list())
        })?;
        let columns = viewmill_format::columns_of(&Schema::new(fields))?;
        Ok(Listing::new(
            objects,
            Some(Snapshot { versions, columns, ids, partition_columns }),
            taken,
        ))
    }

    /// A table that has been copied or moved still names its files by where it was made.
    fn iceberg_place(&self, table: &TableMetadata, metadata: &Object, uri: &str) -> Result<Place> {
        let folder = metadata.uri.rsplit_once("/metadata/").map(|(folder, _)| folder);
        let inside = uri
            .strip_prefix(table.location().trim_end_matches('/'))
            .filter(|rest| rest.starts_with('/'));
        self.stores.place_within(
            &metadata.place,
            &folder.zip(inside).map_or(uri.into(), |(folder, rest)| format!("{folder}{rest}")),
        )
    }

    fn iceberg_files(
        &self,
        table: &TableMetadata,
        metadata: &Object,
        list: &str,
    ) -> Result<Vec<Arc<Object>>> {
        let place = |uri: &str| self.iceberg_place(table, metadata, uri);
        let list = place(list)?;
        let listed = ManifestList::parse_with_version(&whole(&list)?, table.format_version())
            .map_err(|cause| unreadable(&list, cause))?;
        let (known, mut manifests) = (self.manifests.lock().clone(), HashMap::new());
        for entry in listed.entries() {
            let read = || {
                let file = place(&entry.manifest_path)?;
                let manifest = Manifest::parse_avro(&whole(&file)?)
                    .map_err(|cause| unreadable(&file, cause))?;
                let files = manifest
                    .entries()
                    .iter()
                    .filter(|entry| entry.is_alive())
                    .map(|entry| entry.data_file());
                files
                    .map(|file| {
                        object(
                            place(file.file_path())?,
                            file,
                            manifest.metadata().partition_spec(),
                            table,
                        )
                    })
                    .collect()
            };
            let key = (entry.manifest_path.clone(), table.current_schema_id());
            let objects = known.get(&key).cloned().map_or_else(read, Ok)?;
            manifests.insert(key, objects);
        }
        let objects = manifests.values().flatten().cloned().collect();
        *self.manifests.lock() = manifests;
        Ok(objects)
    }
}

fn object(
    place: Place,
    file: &DataFile,
    spec: &PartitionSpec,
    table: &TableMetadata,
) -> Result<Arc<Object>> {
    let mut object = Object::new(place, file.file_size_in_bytes());
    if file.content_type() != DataContentType::Data {
        let error = refused("delete files and deletion vectors are")
            .with_hint("have the table's writer compact it, and write with copy-on-write");
        return Err(object.blame(error));
    } else if file.file_format() != DataFileFormat::Parquet
        || file.key_metadata().is_some_and(|key| !key.is_empty())
    {
        return Err(object.blame(refused("data files that are encrypted, or not Parquet, are")));
    }
    for (part, literal) in spec.fields().iter().zip(file.partition().iter()) {
        let source = table.current_schema().as_struct().field_by_id(part.source_id);
        let Some((name, Type::Primitive(of))) =
            source.map(|source| (source.name.to_lowercase(), &*source.field_type))
        else {
            continue;
        };
        let own = match literal {
            Some(Literal::Primitive(literal)) => value(literal, of),
            _ => Some(new_null_array(&types::canonical(&primitive(of)), 1)),
        };
        let bound = |bounds: &HashMap<i32, iceberg::spec::Datum>| {
            bounds.get(&part.source_id).and_then(|bound| value(bound.literal(), bound.data_type()))
        };
        match own.filter(|_| part.transform == Transform::Identity) {
            Some(own) => object.values.push((name, own)),
            None => object.bounds.extend(
                bound(file.lower_bounds())
                    .zip(bound(file.upper_bounds()))
                    .map(|bounds| (name, bounds.into())),
            ),
        }
    }
    Ok(Arc::new(object))
}
