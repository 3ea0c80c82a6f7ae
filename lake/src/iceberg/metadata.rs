//! What a reader needs of an Iceberg table's metadata file, in versions 1 to 3 of the format.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

/// Each of a table's metadata files describes the whole of it.
pub(super) struct Table {
    pub uuid: Option<String>,
    pub location: String,
    /// The current one is last, and the others come before it in the order of their numbers.
    pub schemas: Vec<Schema>,
    /// How new files are partitioned.
    pub partitioning: Vec<Part>,
    pub properties: HashMap<String, String>,
    /// That of the current snapshot, if there is one.
    pub manifest_list: Option<String>,
    /// That snapshot says that it has some data files.
    pub has_files: bool,
    /// The last few of the earlier metadata files.
    pub earlier_files: Vec<String>,
}

#[derive(Deserialize)]
pub(super) struct Schema {
    #[serde(rename = "schema-id", default)]
    pub number: i32,
    pub fields: Vec<Field>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Field {
    pub id: i32,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Type,
    pub initial_default: Option<Value>,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "a field's type is neither a name nor a struct, list or map")]
pub(super) enum Type {
    Named(String),
    Nested(Box<Nested>),
}

#[derive(Clone, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase", rename_all_fields = "kebab-case")]
pub(super) enum Nested {
    Struct { fields: Vec<Field> },
    List { element_id: i32, element: Type },
    Map { key_id: i32, key: Type, value_id: i32, value: Type },
}

/// One of the values by which files are partitioned.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Part {
    /// A transform of several columns has none.
    pub source_id: Option<i32>,
    pub transform: String,
}

/// The file as it is spelt. Version 1 may have a lone `schema` and `partition_spec`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Written {
    format_version: u32,
    table_uuid: Option<String>,
    location: String,
    schema: Option<Schema>,
    schemas: Option<Vec<Schema>>,
    current_schema_id: Option<i32>,
    partition_spec: Option<Vec<Part>>,
    partition_specs: Option<Vec<Spec>>,
    default_spec_id: Option<i32>,
    properties: Option<HashMap<String, String>>,
    current_snapshot_id: Option<i64>,
    snapshots: Option<Vec<Snapshot>>,
    metadata_log: Option<Vec<Logged>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Spec {
    spec_id: i32,
    fields: Vec<Part>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Snapshot {
    snapshot_id: i64,
    manifest_list: Option<String>,
    #[serde(default)]
    summary: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Logged {
    metadata_file: String,
}

/// Some writers give this number where there is no current snapshot.
const NO_SNAPSHOT: i64 = -1;

impl Table {
    /// The error says how `json` breaks the specification.
    pub fn new(json: &Value) -> Result<Self, String> {
        let snapshots = json["snapshots"].as_array().into_iter().flatten();
        if let Some(id) = snapshots.map(|it| &it["snapshot-id"]).find(|id| !id.is_i64()) {
            return Err(format!("the snapshot id {id} is no signed 64-bit number"));
        }
        let written = Written::deserialize(json).map_err(|cause| cause.to_string())?;
        let version = written.format_version;
        if !(1..=3).contains(&version) {
            return Err(format!("it is in version {version} of the format, and not 1, 2 or 3"));
        }
        let lacks = |name: &str| format!("it lacks \"{name}\"");
        let schemas = match (written.schemas, written.current_schema_id, written.schema) {
            (Some(mut schemas), Some(current), _) => {
                schemas.sort_by_key(|schema| (schema.number == current, schema.number));
                if schemas.last().is_none_or(|schema| schema.number != current) {
                    return Err(format!("it lacks its current schema, which is {current}"));
                }
                schemas
            }
            (_, _, Some(schema)) => vec![schema],
            (None, ..) => return Err(lacks("schemas")),
            (_, None, _) => return Err(lacks("current-schema-id")),
        };
        let mut specs = written.partition_specs.into_iter().flatten();
        let spec = specs.find(|spec| Some(spec.spec_id) == written.default_spec_id);
        let current_id = written.current_snapshot_id.filter(|id| *id != NO_SNAPSHOT);
        if json["refs"]["main"]["snapshot-id"].as_i64().is_some_and(|id| Some(id) != current_id) {
            return Err("its current snapshot is not that of its branch \"main\"".into());
        }
        let mut has_files = false;
        let manifest_list = match current_id {
            None => None,
            Some(id) => {
                let mut snapshots = written.snapshots.into_iter().flatten();
                let current = snapshots.find(|snapshot| snapshot.snapshot_id == id);
                let current =
                    current.ok_or(format!("it lacks its current snapshot, which is {id}"))?;
                let files = current.summary["total-data-files"].as_str();
                has_files = files.is_some_and(|count| count != "0");
                Some(current.manifest_list.ok_or(lacks("manifest-list"))?)
            }
        };
        let log = written.metadata_log.into_iter().flatten();
        Ok(Self {
            uuid: written.table_uuid,
            location: written.location,
            schemas,
            partitioning: spec.map(|it| it.fields).or(written.partition_spec).unwrap_or_default(),
            properties: written.properties.unwrap_or_default(),
            manifest_list,
            has_files,
            earlier_files: log.map(|entry| entry.metadata_file).collect(),
        })
    }

    pub fn schema(&self) -> &Schema {
        self.schemas.last().expect("there is a current one")
    }
}

impl Schema {
    /// The field with this number, unless it is inside another.
    pub fn column(&self, number: i32) -> Option<&Field> {
        self.fields.iter().find(|field| field.id == number)
    }
}
