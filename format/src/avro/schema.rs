//! A writer's schema, and the column types that it calls for.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};
use serde_json::Value;
use viewmill_change::{Code, Column, Result, text, types};

use super::{MAX_DEPTH, bad};
use crate::counts::{Count, MICROS, MILLIS, NANOS};
use crate::meaning::{Meaning, is_source_of_mysql, with_mysql_times};

/// Nodes refer to each other by their places in [`Schema::nodes`].
#[derive(Clone)]
pub(super) enum Kind {
    Null,
    Boolean,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Duration,
    Uuid,
    Enum(Vec<String>),
    Array(usize),
    Map(usize),
    Union(Vec<usize>),
    Record(Vec<RecordField>),
    /// The JSON of a reader's default, which takes no bytes of a record.
    Constant(String),
}

#[derive(Clone)]
pub(super) struct RecordField {
    pub name: String,
    pub node: usize,
    pub aliases: Vec<String>,
    pub default: Option<Value>,
    /// The other names by which a table knows it. Its value is given under each.
    pub other_names: Vec<String>,
}

impl RecordField {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.other_names)
    }
}

#[derive(Clone)]
pub(super) struct Node {
    pub kind: Kind,
    pub meaning: Meaning,
    /// None where its parts decide.
    data_type: Option<DataType>,
}

#[derive(Clone, Default)]
pub(crate) struct Schema {
    pub(super) nodes: Vec<Node>,
    pub(super) root: usize,
    names: HashMap<String, usize>,
}

fn logical(json: &Value) -> Option<(Meaning, DataType)> {
    // Viewmill's sinks also give this a `connect.name`, which would lose the time zone.
    if json["logicalType"] == "timestamp-micros" {
        return Some((Meaning::Count(Count::Timestamp(MICROS)), types::timestamptz()));
    }
    if let Some(named) = json["connect.name"]
        .as_str()
        .or(json["name"].as_str())
        .and_then(|name| Meaning::named(name, &json["connect.parameters"]))
    {
        return Some(named);
    }
    let name = json["logicalType"].as_str()?;
    let unit = || {
        [("millis", MILLIS), ("micros", MICROS), ("nanos", NANOS)]
            .into_iter()
            .find(|(end, _)| name.ends_with(end))
            .map(|(_, unit)| unit)
    };
    Some(match name.rsplit_once('-').map_or(name, |(start, _)| start) {
        "decimal" => {
            Meaning::decimal(json["precision"].as_i64(), json["scale"].as_i64().unwrap_or(0))
        }
        "date" => (Meaning::Count(Count::Days), DataType::Date32),
        "time" => (Meaning::Count(Count::Time(unit()?)), types::TIME),
        "timestamp" => (Meaning::Count(Count::Timestamp(unit()?)), types::timestamptz()),
        "local-timestamp" => (Meaning::Count(Count::Timestamp(unit()?)), types::TIMESTAMP),
        _ => return None,
    })
}

impl Schema {
    /// Reads a schema that may refer to those read before it, and makes it the root.
    pub fn add(&mut self, text: &[u8]) -> Result<()> {
        let json = serde_json::from_slice(text)
            .map_err(|error| bad(format_args!("the schema is not JSON: {error}")))?;
        self.root = self.node(&json, "")?;
        Ok(())
    }

    fn node(&mut self, json: &Value, namespace: &str) -> Result<usize> {
        let odd = || bad(format_args!("the schema has {}", text::shortened(json.to_string())));
        let own = if json.is_object() { &json["type"] } else { json };
        let (at, mut namespace) = (self.nodes.len(), namespace);
        self.nodes.push(Node { kind: Kind::Null, meaning: Meaning::Plain, data_type: None });
        if let Some(name) = json["name"]
            .as_str()
            .filter(|_| matches!(own.as_str(), Some("record" | "error" | "enum" | "fixed")))
        {
            let short;
            (namespace, short) = name
                .rsplit_once('.')
                .unwrap_or((json["namespace"].as_str().unwrap_or(namespace), name));
            self.names.insert(format!("{namespace}.{short}"), at);
        }
        let list = |name| json[name].as_array().ok_or_else(odd);
        let (kind, data_type) = match own.as_str() {
            Some("null") => (Kind::Null, None),
            Some("boolean") => (Kind::Boolean, Some(DataType::Boolean)),
            Some("int") if json["connect.type"] == "int16" => (Kind::Long, Some(DataType::Int16)),
            Some("int") => (Kind::Long, Some(DataType::Int32)),
            Some("long") => (Kind::Long, Some(DataType::Int64)),
            Some("float") => (Kind::Float, Some(DataType::Float32)),
            Some("double") => (Kind::Double, Some(DataType::Float64)),
            Some("bytes") => (Kind::Bytes, Some(DataType::Binary)),
            Some("string") => {
                (Kind::String, (json["logicalType"] == "interval").then_some(types::INTERVAL))
            }
            Some("fixed") => {
                match (json["size"].as_u64().ok_or_else(odd)?, json["logicalType"].as_str()) {
                    (12, Some("duration")) => (Kind::Duration, Some(types::INTERVAL)),
                    (16, Some("uuid")) => (Kind::Uuid, None),
                    (size, _) => (Kind::Fixed(size as usize), Some(DataType::Binary)),
                }
            }
            Some("enum") => {
                (Kind::Enum(list("symbols")?.iter().map(Value::to_string).collect()), None)
            }
            Some("array") => (Kind::Array(self.node(&json["items"], namespace)?), None),
            Some("map") => (Kind::Map(self.node(&json["values"], namespace)?), None),
            Some("record" | "error") => {
                let field = |field: &Value| {
                    let aliases = field["aliases"].as_array().into_iter().flatten();
                    Ok(RecordField {
                        name: field["name"].as_str().ok_or_else(odd)?.into(),
                        node: self.node(&field["type"], namespace)?,
                        aliases: aliases.filter_map(Value::as_str).map(String::from).collect(),
                        default: field.get("default").cloned(),
                        other_names: Vec::new(),
                    })
                };
                (Kind::Record(list("fields")?.iter().map(field).collect::<Result<_>>()?), None)
            }
            Some(name) => {
                let spellings = [name.into(), format!("{namespace}.{name}"), format!(".{name}")];
                return spellings
                    .iter()
                    .find_map(|name| self.names.get(name))
                    .copied()
                    .ok_or_else(odd);
            }
            None if own.is_object() => return self.node(own, namespace),
            None => {
                let branches = own
                    .as_array()
                    .ok_or_else(odd)?
                    .iter()
                    .map(|branch| self.node(branch, namespace));
                (Kind::Union(branches.collect::<Result<_>>()?), None)
            }
        };
        let (meaning, logical_type) = logical(json).unzip();
        self.nodes[at] = Node {
            kind,
            meaning: meaning.unwrap_or(Meaning::Plain),
            data_type: logical_type.or(data_type),
        };
        Ok(at)
    }

    /// Adds a node that always has the value `json`.
    pub(super) fn constant(&mut self, json: String) -> usize {
        let kind = Kind::Constant(json);
        self.nodes.push(Node { kind, meaning: Meaning::Plain, data_type: None });
        self.nodes.len() - 1
    }

    /// The other branch, if the node at `at` is a union of null and one type.
    pub(super) fn without_null(&self, at: usize) -> usize {
        let Kind::Union(branches) = &self.nodes[at].kind else { return at };
        let mut others = branches.iter().filter(|at| !matches!(self.nodes[**at].kind, Kind::Null));
        match (others.next(), others.next()) {
            (Some(only), None) => *only,
            _ => at,
        }
    }

    /// The names of a record's fields, as they are written.
    pub fn names(&self) -> Vec<String> {
        match &self.nodes[self.without_null(self.root)].kind {
            Kind::Record(fields) => fields.iter().map(|field| field.name.clone()).collect(),
            _ => Vec::new(),
        }
    }

    /// The columns of a record, in lower case.
    pub fn columns(&self) -> Result<Vec<Column>> {
        let mut data_type = self.data_type(self.root, &mut Vec::new(), &mut 100_000);
        if self.names.keys().any(|name| is_source_of_mysql(name)) {
            data_type = with_mysql_times(&data_type);
        }
        match data_type {
            DataType::Struct(fields) => Ok(fields
                .iter()
                .map(|field| Column::new(field.name(), field.data_type().clone()))
                .collect()),
            _ => Err(Code::BadData.error("the Avro schema is not that of a record")),
        }
    }

    /// What has no type of its own in SQL, such as a map or a record inside itself, is its JSON as text.
    fn data_type(&self, at: usize, path: &mut Vec<usize>, budget: &mut usize) -> DataType {
        if path.contains(&at) || path.len() > MAX_DEPTH || *budget == 0 {
            return DataType::Utf8;
        }
        *budget -= 1;
        path.push(at);
        let is_integer_or_null = |at: &usize| {
            matches!(
                self.nodes[*at],
                Node { kind: Kind::Long | Kind::Null, meaning: Meaning::Plain, .. }
            )
        };
        let mut inner = |at| self.data_type(at, path, budget);
        let data_type =
            self.nodes[at].data_type.clone().unwrap_or_else(|| match &self.nodes[at].kind {
                Kind::Array(item) => types::list(inner(*item)),
                Kind::Record(fields) if !fields.is_empty() => DataType::Struct(
                    fields
                        .iter()
                        .map(|field| Field::new(field.name.to_lowercase(), inner(field.node), true))
                        .collect(),
                ),
                Kind::Union(_) if self.without_null(at) != at => inner(self.without_null(at)),
                Kind::Union(branches) if branches.iter().all(is_integer_or_null) => DataType::Int64,
                _ => DataType::Utf8,
            });
        path.pop();
        data_type
    }
}
