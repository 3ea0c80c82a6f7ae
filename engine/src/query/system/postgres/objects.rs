//! The numbers by which the catalog knows things, and the schemas and comments that it lists.

use viewmill_catalog::access::{Target, UserId, sha256};
use viewmill_catalog::{Schema, default_schema, schema_of};
use viewmill_change::RelationId;
use viewmill_plan::catalog::identifier;
use viewmill_sql::{DEFAULT_CATALOG, Name, Rows, TEMPORARY_CATALOG};

use super::kinds::Enums;
use super::{Class, Declared};
use crate::listing::Listing;
use crate::query::Reader;

/// As in PostgreSQL, what users make has numbers from here on.
const FIRST_OID: i64 = 16_384;
/// An entry has so many, for itself and its parts.
pub(super) const OIDS_OF_ENTRY: i64 = 64;
pub(super) const CATALOG_SCHEMA: i64 = 11;
const STANDARD_SCHEMA: i64 = 13_000;
const PUBLIC_SCHEMA: i64 = 2200;

pub(super) fn oid_of(id: RelationId) -> i64 {
    FIRST_OID + OIDS_OF_ENTRY * id as i64
}

/// The entry that has the number, and which of its numbers that is.
pub(super) fn entry_at(oid: i64) -> Option<(RelationId, i64)> {
    let number = oid.checked_sub(FIRST_OID).filter(|number| *number >= 0)?;
    Some(((number / OIDS_OF_ENTRY) as RelationId, number % OIDS_OF_ENTRY))
}

/// The number of one of the catalog's own tables.
pub(super) fn table_oid(name: &str) -> i64 {
    Declared::named("pg_catalog", name).expect("it is declared").oid
}

pub(super) fn role_oid(user: UserId) -> i64 {
    if user.is_admin() { 10 } else { FIRST_OID + user.number() as i64 }
}

/// A schema has no id, so its number follows from its name. It fits a driver's signed 32 bits.
pub(super) fn schema_oid(schema: &Schema) -> i64 {
    if *schema == default_schema() {
        return PUBLIC_SCHEMA;
    }
    let digest = sha256(format!("{schema:?}").as_bytes());
    i64::from(u32::from_le_bytes([digest[0], digest[1], digest[2], digest[3]]) >> 2 | 1 << 30)
}

/// A schema of another catalog has that in its name.
pub(super) fn schema_name((catalog, schema): &Schema) -> String {
    match catalog.as_str() {
        DEFAULT_CATALOG | TEMPORARY_CATALOG => schema.clone(),
        _ => format!("{catalog}.{schema}"),
    }
}

/// As SQL, with no schema if it `is_visible`.
pub(super) fn spelt(name: &Name, is_visible: bool) -> String {
    let own = identifier(&name.name);
    let schema = schema_name(&schema_of(name));
    if is_visible { own } else { format!("{}.{own}", identifier(&schema)) }
}

/// The schemas that users have made and the reader may know of.
pub(super) fn own_schemas(reader: &Reader) -> Vec<Schema> {
    let catalog = reader.catalog();
    let seen = catalog.schemas.iter().filter(|schema| catalog.sees_schema(reader.user, schema));
    seen.cloned().chain(reader.search.temporary_schema()).collect()
}

/// All of them, each with its number.
pub(super) fn namespaces(reader: &Reader) -> Vec<(i64, String)> {
    let built_in =
        [(CATALOG_SCHEMA, "pg_catalog".into()), (STANDARD_SCHEMA, "information_schema".into())];
    built_in
        .into_iter()
        .chain(own_schemas(reader).iter().map(|it| (schema_oid(it), schema_name(it))))
        .collect()
}

pub(super) fn schemas(reader: &Reader) -> Rows {
    Listing::of(namespaces(reader))
        .number("oid", |it| Some(it.0))
        .text("nspname", |it| it.1.clone())
        .rows()
}

/// The comment on what has the number `oid`, and the table of the catalog that lists that.
pub(super) fn comment_on(reader: &Reader, oid: i64) -> Option<(String, &'static str)> {
    let own = entry_at(oid).filter(|(_, part)| *part == 0).map(|(id, _)| Target::Relation(id));
    let (target, table) = match own {
        Some(target) if Class::at(reader, oid).is_some() => (target, "pg_class"),
        Some(target) if Enums::of(reader).at(oid).is_some() => (target, "pg_type"),
        _ => (
            Target::Schema(own_schemas(reader).into_iter().find(|it| schema_oid(it) == oid)?),
            "pg_namespace",
        ),
    };
    Some((reader.catalog().access.comments.get(&(target, None))?.clone(), table))
}

pub(super) fn comments(reader: &Reader) -> Rows {
    let listed = |((target, column), text): (&(Target, Option<String>), &String)| {
        let oid = match target {
            Target::Relation(id) => oid_of(*id),
            Target::Schema(schema) => schema_oid(schema),
        };
        let Some(name) = column else {
            return Some((oid, comment_on(reader, oid)?.1, 0, text.clone()));
        };
        let column =
            Class::at(reader, oid)?.attributes().find(|it| it.definition.column.name == *name)?;
        Some((oid, "pg_class", column.number, text.clone()))
    };
    Listing::of(reader.catalog().access.comments.iter().filter_map(listed))
        .number("objoid", |it| Some(it.0))
        .number("classoid", |it| Some(table_oid(it.1)))
        .number("objsubid", |it| Some(it.2))
        .text("description", |it| it.3.clone())
        .rows()
}
