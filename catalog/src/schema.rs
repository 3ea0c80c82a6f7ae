//! The places in which things have their names.

use std::collections::{BTreeMap, BTreeSet};

use viewmill_change::RelationId;
use viewmill_sql::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Name};

/// A catalog's name and a schema's.
pub type Schema = (String, String);

/// Every name in use, and every schema. This is part of the stored format.
pub type Names = (BTreeMap<Name, RelationId>, BTreeSet<Schema>);

pub fn default_schema() -> Schema {
    (DEFAULT_CATALOG.into(), DEFAULT_SCHEMA.into())
}

pub fn schema_of(name: &Name) -> Schema {
    (name.catalog.clone(), name.schema.clone())
}

pub fn name_in((catalog, schema): Schema, name: &str) -> Name {
    Name { catalog, schema, name: name.into() }
}
