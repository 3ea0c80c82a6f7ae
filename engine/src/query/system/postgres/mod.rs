//! `pg_catalog`, and the parts of `information_schema` that only tools read. Each is listed afresh for a
//! scan, with what its reader may know of. Those for things that Viewmill has none of are empty.

mod classes;
mod declared;
mod functions;
mod kinds;
mod objects;
mod principals;
mod relations;

use viewmill_change::Result;
use viewmill_sql::Rows;

pub(super) use classes::{Attribute, Class};
pub(super) use declared::{DECLARED, Declared};
pub(crate) use functions::look_up;
pub(super) use kinds::Enums;

use crate::query::Reader;

/// The version whose dialect and catalog Viewmill has.
pub(crate) const POSTGRES_VERSION: &str = "15.0";

pub(super) fn rows(table: &Declared, reader: &Reader) -> Result<Rows> {
    table.completed(&match table.name {
        "pg_am" => relations::methods(),
        "pg_attrdef" => relations::defaults(reader),
        "pg_attribute" => relations::attributes(reader),
        "pg_auth_members" => principals::members(reader),
        "pg_class" => relations::classes(reader),
        "pg_constraint" => relations::constraints(reader),
        "pg_cursors" => principals::cursors(reader),
        "pg_database" => principals::database(reader),
        "pg_depend" => relations::dependencies(reader),
        "pg_description" => objects::comments(reader),
        "pg_enum" => kinds::labels(reader),
        "pg_index" => relations::indexes(reader),
        "pg_indexes" => relations::index_texts(reader),
        "pg_matviews" => relations::summary(reader, "m", ["matviewname", "matviewowner"]),
        "pg_namespace" => objects::schemas(reader),
        "pg_proc" => kinds::functions(reader),
        "pg_rewrite" => relations::rules(reader),
        "pg_roles" | "pg_user" => principals::roles(reader, table.name == "pg_user"),
        "pg_settings" => principals::settings(reader),
        "pg_stat_all_tables"
        | "pg_stat_user_tables"
        | "pg_statio_all_tables"
        | "pg_statio_user_tables" => relations::statistics(reader),
        "pg_tables" => relations::summary(reader, "r", ["tablename", "tableowner"]),
        "pg_type" => kinds::types(reader),
        "pg_views" => relations::summary(reader, "v", ["viewname", "viewowner"]),
        "role_table_grants" | "table_privileges" => principals::grants(reader),
        "constraint_column_usage" => super::standard::constraints(reader, Some(&["p", "u", "c"])),
        _ => Rows::new(table.columns.clone(), Vec::new()),
    })
}
