//! The places in which things have their names.

use std::collections::{BTreeMap, BTreeSet};

use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Name, Path};

/// A catalog's name and a schema's.
pub type Schema = (String, String);

/// Every name in use, and every schema. This is part of the stored format.
pub type Names = (BTreeMap<Name, RelationId>, BTreeSet<Schema>);

pub fn default_schema() -> Schema {
    (DEFAULT_CATALOG.into(), DEFAULT_SCHEMA.into())
}

pub(crate) fn schema_of(name: &Name) -> Schema {
    (name.catalog.clone(), name.schema.clone())
}

/// The schema that `path` names, in the `current` one's catalog if it names none.
pub fn schema_at(path: &Path, current: &Schema) -> Result<Schema> {
    match &path.0[..] {
        [schema] => Ok((current.0.clone(), schema.clone())),
        [catalog, schema] => Ok((catalog.clone(), schema.clone())),
        _ => Err(Code::Syntax
            .error(format!("{path} is not a schema's name"))
            .with_hint("write schema or catalog.schema")),
    }
}
