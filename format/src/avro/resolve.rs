//! Brings a writer's schema up to the reader's, which is the latest of its subject. A field that
//! the table wants and the writer lacks is taken from the field that the reader gives as its alias,
//! or else has the reader's default. The table may also know a field by one of those aliases.

use arrow::datatypes::DataType;
use serde_json::Value;
use viewmill_change::{Result, text};

use super::schema::{Kind, RecordField};
use super::{MAX_DEPTH, Schema, bad, write};

fn position(fields: &[RecordField], name: &str) -> Option<usize> {
    fields.iter().position(|field| field.name.eq_ignore_ascii_case(name))
}

impl Schema {
    /// Whether the struct `wanted` has a field, at any depth, that this schema has not.
    pub fn lacks(&self, wanted: &DataType) -> bool {
        self.lacks_at(self.root, wanted)
    }

    fn lacks_at(&self, at: usize, wanted: &DataType) -> bool {
        match (&self.nodes[self.without_null(at)].kind, wanted) {
            (Kind::Array(item), DataType::List(wanted)) => self.lacks_at(*item, wanted.data_type()),
            (Kind::Record(fields), DataType::Struct(wanted)) => wanted.iter().any(|wanted| {
                position(fields, wanted.name())
                    .is_none_or(|at| self.lacks_at(fields[at].node, wanted.data_type()))
            }),
            _ => false,
        }
    }

    /// A schema that reads the same bytes, and gives the `wanted` fields as `reader` would.
    pub fn resolved(&self, reader: &Schema, wanted: &DataType) -> Result<Schema> {
        let mut resolved = self.clone();
        resolved.resolve(self.root, reader, reader.root, wanted)?;
        Ok(resolved)
    }

    fn resolve(
        &mut self,
        at: usize,
        reader: &Schema,
        theirs: usize,
        wanted: &DataType,
    ) -> Result<()> {
        let at = self.without_null(at);
        let theirs = &reader.nodes[reader.without_null(theirs)].kind;
        match (self.nodes[at].kind.clone(), theirs, wanted) {
            (Kind::Array(item), Kind::Array(their_item), DataType::List(wanted)) => {
                self.resolve(item, reader, *their_item, wanted.data_type())?;
            }
            (Kind::Record(mut fields), Kind::Record(their_fields), DataType::Struct(wanted)) => {
                let mut parts = Vec::new();
                for wanted in wanted.iter() {
                    let was_called = |field: &RecordField| {
                        field.aliases.iter().any(|it| it.eq_ignore_ascii_case(wanted.name()))
                    };
                    let their_at = position(their_fields, wanted.name())
                        .or_else(|| their_fields.iter().position(was_called));
                    let Some(their_at) = their_at else { continue };
                    let theirs = &their_fields[their_at];
                    let aliased = || theirs.aliases.iter().find_map(|name| position(&fields, name));
                    if let Some(own) = position(&fields, wanted.name()) {
                        parts.push((fields[own].node, theirs.node, wanted.data_type()));
                    } else if let Some(own) = position(&fields, &theirs.name).or_else(aliased) {
                        fields[own].other_names.push(wanted.name().clone());
                        parts.push((fields[own].node, theirs.node, wanted.data_type()));
                    } else if let Some(default) = theirs.default.as_ref().filter(|it| !it.is_null())
                    {
                        let node = self.constant(reader.default_json(theirs, default)?);
                        fields.push(RecordField {
                            node,
                            name: wanted.name().clone(),
                            ..theirs.clone()
                        });
                    }
                }
                self.nodes[at].kind = Kind::Record(fields);
                for (own, theirs, wanted) in parts {
                    self.resolve(own, reader, theirs, wanted)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// A default in its plain spelling. It is written as Avro and read back, as any value would be.
    fn default_json(&self, field: &RecordField, default: &Value) -> Result<String> {
        const MAX_PARTS: usize = 100_000;
        let mut budget = MAX_PARTS;
        let mut bytes = Vec::new();
        let mut json = String::new();
        self.encode(field.node, default, &mut budget, 0, &mut bytes).ok_or_else(|| {
            let default = text::shortened(default.to_string());
            bad(format_args!("{default} is no valid default for the field \"{}\"", field.name))
        })?;
        self.value(field.node, &mut &bytes[..], 0, &mut json)?;
        Ok(json)
    }

    /// None if `value` is not of the type, or has more parts than `budget`.
    fn encode(
        &self,
        at: usize,
        value: &Value,
        budget: &mut usize,
        depth: usize,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        *budget = budget.checked_sub(1).filter(|_| depth <= MAX_DEPTH)?;
        // Each character of a default stands for one byte.
        let bytes = || -> Option<Vec<u8>> {
            value.as_str()?.chars().map(|char| u8::try_from(char).ok()).collect()
        };
        let float = || value.as_f64().or_else(|| value.as_str()?.parse().ok());
        match &self.nodes[at].kind {
            Kind::Null => value.as_null()?,
            Kind::Constant(_) => {}
            Kind::Boolean => out.push(value.as_bool()?.into()),
            Kind::Long => write::long(value.as_i64()?, out),
            Kind::Float => out.extend((float()? as f32).to_le_bytes()),
            Kind::Double => out.extend(float()?.to_le_bytes()),
            Kind::Bytes => write::bytes(&bytes()?, out),
            Kind::String => write::bytes(value.as_str()?.as_bytes(), out),
            Kind::Fixed(_) | Kind::Duration | Kind::Uuid => out.extend(bytes()?),
            Kind::Enum(symbols) => {
                let json = value.to_string();
                write::long(symbols.iter().position(|symbol| *symbol == json)? as i64, out);
            }
            Kind::Union(branches) => {
                let start = out.len();
                return branches.iter().enumerate().find_map(|(number, branch)| {
                    out.truncate(start);
                    write::long(number as i64, out);
                    self.encode(*branch, value, budget, depth + 1, out)
                });
            }
            Kind::Record(fields) => {
                for field in fields {
                    let value = value.as_object()?.get(&field.name).or(field.default.as_ref())?;
                    self.encode(field.node, value, budget, depth + 1, out)?;
                }
            }
            Kind::Array(item) => {
                for value in value.as_array()? {
                    write::long(1, out);
                    self.encode(*item, value, budget, depth + 1, out)?;
                }
                write::long(0, out);
            }
            Kind::Map(item) => {
                for (key, value) in value.as_object()? {
                    write::long(1, out);
                    write::bytes(key.as_bytes(), out);
                    self.encode(*item, value, budget, depth + 1, out)?;
                }
                write::long(0, out);
            }
        }
        Some(())
    }
}
