//! The names of tables, views and sinks.

use std::fmt;

use viewmill_change::{Code, Result};

use crate::ast::{Ident, ObjectName};

pub const DEFAULT_CATALOG: &str = "viewmill";
pub const DEFAULT_SCHEMA: &str = "public";
/// The catalog of each session's schema for temporary tables. No statement can name it.
pub const TEMPORARY_CATALOG: &str = "";
/// What a session calls that schema.
pub const TEMPORARY_SCHEMA: &str = "pg_temp";

/// A name as it was written: one to three parts.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Path(pub Vec<String>);

/// A name in full.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
pub struct Name {
    pub catalog: String,
    pub schema: String,
    pub name: String,
}

/// A name without quotes is in lower case.
pub(crate) fn folded(ident: &Ident) -> String {
    match ident.quote_style {
        Some(_) => ident.value.clone(),
        None => ident.value.to_ascii_lowercase(),
    }
}

impl Path {
    pub(crate) fn new(name: &ObjectName) -> Result<Self> {
        let mut parts = Vec::new();
        for ident in name.0.iter().filter_map(|part| part.as_ident()) {
            match ident.quote_style {
                Some('`') => parts.extend(ident.value.split('.').map(String::from)),
                _ => parts.push(folded(ident)),
            }
        }
        match parts.len() {
            1..=3 if parts.iter().all(|part| !part.is_empty()) => Ok(Self(parts)),
            _ => Err(Code::Syntax
                .error(format!("{name} is not a valid name"))
                .with_hint("write name, schema.name or catalog.schema.name")),
        }
    }

    /// As SQL that means just this name.
    pub fn quoted(&self) -> String {
        self.0
            .iter()
            .map(|part| format!("\"{}\"", part.replace('"', "\"\"")))
            .collect::<Vec<_>>()
            .join(".")
    }

    pub(crate) fn to_ast(&self) -> ObjectName {
        self.0.iter().map(|part| Ident::with_quote('"', part)).collect::<Vec<_>>().into()
    }

    /// The name, with the parts that were left out taken from the current catalog and schema.
    pub fn complete(&self, (catalog, schema): &(String, String)) -> Name {
        let mut parts = self.0.iter().rev();
        let mut next = |default: &String| parts.next().unwrap_or(default).clone();
        let (name, schema, catalog) = (next(schema), next(schema), next(catalog));
        Name { catalog, schema, name }
    }
}

impl Name {
    pub fn is_temporary(&self) -> bool {
        self.catalog == TEMPORARY_CATALOG
    }

    /// The path that finds it from any schema.
    pub fn path(&self) -> Path {
        Path(match self.is_temporary() {
            true => vec![TEMPORARY_SCHEMA.into(), self.name.clone()],
            false => vec![self.catalog.clone(), self.schema.clone(), self.name.clone()],
        })
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("."))
    }
}

/// Without the parts that are the default.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.catalog.as_str(), self.schema.as_str()) {
            (DEFAULT_CATALOG, DEFAULT_SCHEMA) | (TEMPORARY_CATALOG, _) => f.write_str(&self.name),
            (DEFAULT_CATALOG, schema) => write!(f, "{schema}.{}", self.name),
            (catalog, schema) => write!(f, "{catalog}.{schema}.{}", self.name),
        }
    }
}
