//! What a session's names mean: its `search_path`, its temporary tables, and its name for the database.

use viewmill_change::{Code, RelationId, Result};
use viewmill_sql::{DEFAULT_CATALOG, Name, Path, TEMPORARY_CATALOG, TEMPORARY_SCHEMA};

use crate::access::UserId;
use crate::catalog::Catalog;
use crate::schema::{Schema, default_schema, name_in};

/// In a `search_path`, this is the schema that is called as the user is.
const OWN_SCHEMA: &str = "$user";

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Search {
    /// What is hidden from this user hides nothing in a later schema.
    pub user: UserId,
    /// They need not exist.
    pub schemas: Vec<Schema>,
    /// The database that a client has connected to, which is another name for the default catalog.
    pub database: Option<String>,
    /// The name of the schema of the session's temporary tables, once it has made one.
    pub temporary: Option<String>,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            user: UserId::ADMIN,
            schemas: vec![default_schema()],
            database: None,
            temporary: None,
        }
    }
}

impl Search {
    /// One in which [`Name::path`] finds `name`, although it may be a temporary table's.
    pub fn reaching(name: &Name) -> Self {
        Self { temporary: name.is_temporary().then(|| name.schema.clone()), ..Self::default() }
    }

    /// The catalog of a name that has none.
    pub fn catalog(&self) -> &str {
        self.schemas.first().map_or(DEFAULT_CATALOG, |(catalog, _)| catalog)
    }

    /// What the session is told that a catalog is called.
    pub fn shown_catalog<'a>(&'a self, catalog: &'a str) -> &'a str {
        match catalog {
            DEFAULT_CATALOG | TEMPORARY_CATALOG => {
                self.database.as_deref().unwrap_or(DEFAULT_CATALOG)
            }
            other => other,
        }
    }

    pub fn temporary_schema(&self) -> Option<Schema> {
        Some((TEMPORARY_CATALOG.into(), self.temporary.clone()?))
    }

    /// Whether it is any name but that of another session's temporary table.
    pub fn knows(&self, name: &Name) -> bool {
        !name.is_temporary() || self.temporary.as_ref() == Some(&name.schema)
    }

    fn listed(&self, catalog: &Catalog) -> impl Iterator<Item = Schema> {
        self.schemas.iter().map(|(own, schema)| match catalog.access.name(self.user) {
            Ok(user) if schema == OWN_SCHEMA => (own.clone(), user.into()),
            _ => self.meant(catalog, own, schema),
        })
    }

    /// Those of its schemas that exist for its user.
    pub fn present(&self, catalog: &Catalog) -> impl Iterator<Item = Schema> {
        self.listed(catalog)
            .filter(|it| catalog.schemas.contains(it) && catalog.sees_schema(self.user, it))
    }

    /// The schema that is written as `written.name`. One that has just these names goes before any other meaning.
    fn meant(&self, catalog: &Catalog, written: &str, name: &str) -> Schema {
        let plain = (written.to_string(), name.to_string());
        if catalog.schemas.contains(&plain) {
            return plain;
        } else if let Some(own) =
            self.temporary_schema().filter(|own| [TEMPORARY_SCHEMA, &own.1].contains(&name))
        {
            return own;
        }
        // `pg_namespace` lists another catalog's schemas under both their names.
        let split = name.split_once('.').map(|(own, name)| (own.into(), name.into()));
        match split.filter(|schema| catalog.schemas.contains(schema)) {
            Some(schema) => schema,
            None if self.database.as_deref() == Some(written) => (DEFAULT_CATALOG.into(), plain.1),
            None => plain,
        }
    }

    /// The schema that `path` spells out, in the current catalog if it names none.
    pub fn written_schema(&self, path: &Path) -> Result<Schema> {
        match &path.0[..] {
            [schema] => Ok((self.catalog().into(), schema.clone())),
            [catalog, schema] => Ok((catalog.clone(), schema.clone())),
            _ => Err(Code::Syntax
                .error(format!("{path} is not a schema's name"))
                .with_hint("write schema or catalog.schema")),
        }
    }

    /// The schema that `path` names.
    pub fn schema_at(&self, catalog: &Catalog, path: &Path) -> Result<Schema> {
        self.written_schema(path).map(|(own, name)| self.meant(catalog, &own, &name))
    }

    /// The names that `path` may mean, in the order in which they are tried.
    pub fn meanings(&self, catalog: &Catalog, path: &Path) -> Vec<Name> {
        let schemas = match &path.0[..] {
            [_] => self.temporary_schema().into_iter().chain(self.listed(catalog)).collect(),
            [schema, _] => vec![self.meant(catalog, self.catalog(), schema)],
            parts => vec![self.meant(catalog, &parts[0], &parts[1])],
        };
        schemas.into_iter().map(|schema| name_in(schema, &path.0[path.0.len() - 1])).collect()
    }

    /// The name that something which is made as `path` gets.
    pub fn name_of(&self, catalog: &Catalog, path: &Path) -> Name {
        let [name] = &path.0[..] else { return self.meanings(catalog, path).remove(0) };
        let first = self.present(catalog).next().or_else(|| self.listed(catalog).next());
        name_in(first.unwrap_or((DEFAULT_CATALOG.into(), String::new())), name)
    }

    /// What has the first of those names that its user may know of, or else the first that anything has.
    pub fn named(&self, catalog: &Catalog, path: &Path) -> Option<RelationId> {
        let names = self.meanings(catalog, path);
        let mut found = names.iter().filter_map(|name| catalog.names.get(name).copied());
        let is_only = names.len() == 1 || self.user.is_admin();
        found.clone().find(|id| is_only || catalog.knows(self.user, *id)).or_else(|| found.next())
    }
}
