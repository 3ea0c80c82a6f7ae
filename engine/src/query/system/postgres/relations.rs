//! The tables of `pg_catalog` that are about relations and their parts.

use std::collections::{BTreeMap, BTreeSet};

use viewmill_catalog::schema_of;
use viewmill_change::types;
use viewmill_sql::Rows;

use super::classes::RULE_PART;
use super::objects::{oid_of, role_oid, schema_name, schema_oid, table_oid};
use super::{Class, Enums};
use crate::listing::Listing;
use crate::query::Reader;

const HEAP: i64 = 2;
const BTREE: i64 = 403;

pub(super) fn methods() -> Rows {
    Listing::of([(HEAP, "heap", "t"), (BTREE, "btree", "i")])
        .number("oid", |it| Some(it.0))
        .text("amname", |it| it.1)
        .text("amtype", |it| it.2)
        .rows()
}

fn of_kinds<'a>(reader: &Reader<'a>, kinds: &str) -> Vec<Class<'a>> {
    Class::all(reader).into_iter().filter(|class| kinds.contains(class.kind())).collect()
}

/// The relations among `classes` that have an index among them.
fn indexed(classes: &[Class]) -> BTreeSet<i64> {
    classes.iter().filter(|it| it.index.is_some()).map(Class::relation_oid).collect()
}

/// For one who may read them all.
fn row_count(reader: &Reader, class: &Class) -> Option<i64> {
    let (snapshot, id) = (reader.snapshot, class.id);
    let count = match snapshot.tables.get(&id) {
        Some(table) => table.rows.total(),
        None => snapshot.gate(id).map_or(snapshot.views.get(&id)?.rows, |gate| gate.shown.total()),
    };
    reader.catalog().sees_whole(reader.user, id).then_some(count)
}

/// Gives the number of each class's schema, which is worked out once for each schema.
fn schema_numbers(classes: &[Class]) -> impl Fn(&Class) -> Option<i64> + use<> {
    let schemas = BTreeSet::from_iter(classes.iter().map(|it| schema_of(&it.name)));
    let numbers = BTreeMap::from_iter(schemas.into_iter().map(|it| (it.clone(), schema_oid(&it))));
    move |class| numbers.get(&schema_of(&class.name)).copied()
}

pub(super) fn classes(reader: &Reader) -> Rows {
    let classes = Class::all(reader);
    let (indexed, schema_number) = (indexed(&classes), schema_numbers(&classes));
    Listing::of(classes)
        .number("oid", |it| Some(it.oid))
        .text("relname", |it| it.name.name.clone())
        .number("relnamespace", schema_number)
        .number("relowner", |it| Some(role_oid(reader.catalog().access.owner(it.id))))
        .number("relam", |it| {
            Some(match it.kind() {
                "v" => 0,
                "i" => BTREE,
                _ => HEAP,
            })
        })
        .number("reltuples", |it| row_count(reader, it).or(Some(-1)))
        .flag("relhasindex", |it| Some(indexed.contains(&it.oid)))
        .text("relpersistence", |it| if it.name.is_temporary() { "t" } else { "p" })
        .text("relkind", Class::kind)
        .number("relnatts", |it| Some(it.attributes().count() as i64))
        .number("relchecks", |it| {
            Some(if it.index.is_some() { 0 } else { it.constraints().len() as i64 })
        })
        .rows()
}

pub(super) fn attributes(reader: &Reader) -> Rows {
    let enums = Enums::of(reader);
    let mut items = Vec::new();
    for class in Class::all(reader) {
        items.extend(class.attributes().map(|it| (it, class.index.is_none())));
    }
    Listing::of(items)
        .number("attrelid", |(it, _)| Some(it.class))
        .text("attname", |(it, _)| it.definition.column.name.clone())
        .number("atttypid", |(it, _)| Some(enums.type_oid(&it.definition.column)))
        .number("attlen", |(it, _)| {
            let is_enum = types::is_enum(&it.definition.column.data_type);
            Some(if is_enum { 4 } else { it.wire_type().size().into() })
        })
        .number("attnum", |(it, _)| Some(it.number))
        .number("attndims", |(it, _)| Some(it.wire_type().is_array.into()))
        .number("atttypmod", |(it, _)| Some(it.modifier().into()))
        .flag("attnotnull", |(it, is_own)| Some(*is_own && it.definition.column.not_null))
        .flag("atthasdef", |(it, is_own)| {
            Some(*is_own && it.default_text(reader, &enums).is_some())
        })
        .text("attidentity", |(it, is_own)| if *is_own { it.identity() } else { "" })
        .rows()
}

pub(super) fn defaults(reader: &Reader) -> Rows {
    let enums = Enums::of(reader);
    let columns = of_kinds(reader, "r").into_iter().flat_map(|class| class.attributes());
    Listing::of(columns.filter_map(|it| Some((it.default_text(reader, &enums)?, it))))
        .number("adrelid", |(_, it)| Some(it.class))
        .number("adnum", |(_, it)| Some(it.number))
        .text("adbin", |(text, _)| text.clone())
        .rows()
}

pub(super) fn indexes(reader: &Reader) -> Rows {
    let classes = of_kinds(reader, "i");
    let zeros = |count: usize| vec![0; count];
    Listing::of(classes.iter().filter_map(|class| Some((class, class.index.as_ref()?))))
        .number("indexrelid", |(class, _)| Some(class.oid))
        .number("indrelid", |(class, _)| Some(class.relation_oid()))
        .number("indnatts", |(_, it)| Some(it.numbers.len() as i64))
        .number("indnkeyatts", |(_, it)| Some(it.numbers.len() as i64))
        .flag("indisunique", |(_, it)| Some(it.is_unique))
        .flag("indisprimary", |(_, it)| Some(it.is_primary))
        .numbers("indkey", |(_, it)| it.numbers.clone())
        .numbers("indcollation", |(_, it)| zeros(it.numbers.len()))
        .numbers("indclass", |(_, it)| zeros(it.numbers.len()))
        .numbers("indoption", |(_, it)| zeros(it.numbers.len()))
        .rows()
}

pub(super) fn index_texts(reader: &Reader) -> Rows {
    Listing::of(of_kinds(reader, "i"))
        .text("schemaname", |it| schema_name(&schema_of(&it.name)))
        .text("tablename", |it| it.entry.name.name.clone())
        .text("indexname", |it| it.name.name.clone())
        .maybe("indexdef", |it| it.index_text(false))
        .rows()
}

pub(super) fn constraints(reader: &Reader) -> Rows {
    let classes = Class::all(reader);
    let schema_number = schema_numbers(&classes);
    Listing::of(
        classes.iter().flat_map(|class| class.constraints().into_iter().map(move |it| (class, it))),
    )
    .number("oid", |(_, it)| Some(it.oid))
    .text("conname", |(_, it)| it.name.clone())
    .number("connamespace", |(class, _)| schema_number(class))
    .text("contype", |(_, it)| it.kind)
    .number("conrelid", |(class, _)| Some(class.relation_oid()))
    .number("conindid", |(_, it)| Some(it.index))
    .flag("connoinherit", |(_, it)| Some(it.kind != "c"))
    .numbers("conkey", |(_, it)| it.numbers.clone())
    .rows()
}

/// `pg_tables`, `pg_views` or `pg_matviews`, which have their own words for a name and an owner.
pub(super) fn summary(reader: &Reader, kind: &str, [name, owner]: [&str; 2]) -> Rows {
    let (access, indexed) = (&reader.catalog().access, indexed(&Class::all(reader)));
    Listing::of(of_kinds(reader, kind))
        .text("schemaname", |it| schema_name(&schema_of(&it.name)))
        .text(name, |it| it.name.name.clone())
        .maybe(owner, |it| access.name(access.owner(it.id)).ok().map(String::from))
        .flag("hasindexes", |it| Some(indexed.contains(&it.oid)))
        .maybe("definition", |it| if kind == "r" { None } else { it.query_text() })
        .rows()
}

pub(super) fn statistics(reader: &Reader) -> Rows {
    Listing::of(of_kinds(reader, "rm"))
        .number("relid", |it| Some(it.oid))
        .text("schemaname", |it| schema_name(&schema_of(&it.name)))
        .text("relname", |it| it.name.name.clone())
        .number("n_live_tup", |it| row_count(reader, it))
        .rows()
}

/// In PostgreSQL a view is a table with a rule, and that is what depends on others.
pub(super) fn rules(reader: &Reader) -> Rows {
    Listing::of(of_kinds(reader, "vm"))
        .number("oid", |it| Some(it.oid + RULE_PART))
        .number("ev_class", |it| Some(it.oid))
        .rows()
}

pub(super) fn dependencies(reader: &Reader) -> Rows {
    let mut items = Vec::new();
    for view in of_kinds(reader, "vm") {
        items.push((view.oid, view.oid, "i"));
        let read = view.entry.reads.keys().filter_map(|id| Class::at(reader, oid_of(*id)));
        items.extend(read.map(|it| (view.oid, it.oid, "n")));
    }
    let [rules, classes] = ["pg_rewrite", "pg_class"].map(table_oid);
    Listing::of(items)
        .number("classid", |_| Some(rules))
        .number("objid", |it| Some(it.0 + RULE_PART))
        .number("refclassid", |_| Some(classes))
        .number("refobjid", |it| Some(it.1))
        .text("deptype", |it| it.2)
        .rows()
}
