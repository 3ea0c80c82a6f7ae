//! The tables of `information_schema` about columns and constraints, in PostgreSQL's words.

use arrow::datatypes::DataType;
use viewmill_sql::Rows;
use viewmill_sql::postgres::Base;

use super::Lister;
use super::postgres::{Attribute, Class, Enums};
use super::relations::{full_type, yes_or_no};
use crate::listing::Listing;
use crate::query::Reader;

/// A number's digits, their base, and how many follow the point.
fn precision(data_type: &DataType) -> Option<(i32, i32, Option<i32>)> {
    Some(match data_type {
        DataType::Int16 => (16, 2, Some(0)),
        DataType::Int32 => (32, 2, Some(0)),
        DataType::Int64 => (64, 2, Some(0)),
        DataType::Float32 => (24, 2, None),
        DataType::Float64 => (53, 2, None),
        DataType::Decimal128(digits, scale) => ((*digits).into(), 10, Some((*scale).into())),
        _ => return None,
    })
}

pub(super) fn columns(lister: &Lister) -> Rows {
    let reader = lister.reader;
    let classes = if lister.wants_rows { Class::all(reader) } else { Vec::new() };
    let mut items =
        Vec::from_iter(classes.iter().filter(|it| it.index.is_none()).flat_map(Class::attributes));
    // PostgreSQL leaves these out, so Metabase adds them from `pg_attribute` and would get each twice.
    let application = reader.session.and_then(|session| session.setting("application_name").ok());
    if application.is_some_and(|name| name.starts_with("Metabase")) {
        items.retain(|it| it.table.materialized().is_none());
    }
    items.sort_by_key(|it| &it.table.name);
    let enums = Enums::of(reader);
    let own_type = |it: &Attribute| enums.at(enums.type_oid(&it.definition.column));
    let digits = |it: &Attribute| precision(&it.definition.column.data_type);
    let identity = |it: &Attribute| it.definition.identity.filter(|it| !it.is_serial);
    Listing::of(items)
        .named(reader.search, |it| it.table)
        .text("column_name", |it| it.definition.column.name.clone())
        .text("data_type", |it| match it.wire_type() {
            own if own.is_array => "ARRAY".into(),
            _ if own_type(it).is_some() => "USER-DEFINED".into(),
            own => own.name(-1),
        })
        .text("is_nullable", |it| yes_or_no(!it.definition.column.not_null))
        .maybe("column_default", |it| it.default_text(reader, &enums))
        .number("ordinal_position", |it| Some(it.number))
        .text("full_data_type", |it| full_type(&it.definition.column))
        .small_number("character_maximum_length", |it| {
            it.definition.column.max_chars?.try_into().ok()
        })
        .small_number("numeric_precision", |it| Some(digits(it)?.0))
        .small_number("numeric_precision_radix", |it| Some(digits(it)?.1))
        .small_number("numeric_scale", |it| digits(it)?.2)
        .small_number("datetime_precision", |it| match it.wire_type().base {
            _ if !it.definition.column.data_type.is_temporal() => None,
            Base::Date => Some(0),
            _ => Some(it.definition.column.second_digits.unwrap_or(6).into()),
        })
        .text("udt_catalog", |it| reader.search.shown_catalog(&it.table.name.catalog))
        .text("udt_schema", |it| own_type(it).map_or("pg_catalog", |(name, _)| &name.schema))
        .text("udt_name", |it| match own_type(it) {
            Some((name, is_array)) => format!("{}{}", if is_array { "_" } else { "" }, name.name),
            None => it.wire_type().short_name(),
        })
        .text("is_identity", |it| yes_or_no(identity(it).is_some()))
        .maybe("identity_generation", |it| {
            Some(if identity(it)?.is_always { "ALWAYS" } else { "BY DEFAULT" }.into())
        })
        .maybe("identity_start", |it| Some(identity(it)?.start.to_string()))
        .maybe("identity_increment", |it| Some(identity(it)?.step.to_string()))
        .text("is_updatable", |it| {
            yes_or_no(it.table.table().is_some_and(|it| it.connector.is_none()))
        })
        .rows()
}

/// The constraints, or each column of those of some `kinds`.
pub(super) fn constraints(reader: &Reader, kinds: Option<&[&str]>) -> Rows {
    let classes = Class::all(reader);
    let mut items = Vec::new();
    for (class, constraint) in
        classes.iter().flat_map(|class| class.constraints().into_iter().map(move |it| (class, it)))
    {
        let numbers = match kinds {
            None => vec![0],
            Some(kinds) if kinds.contains(&constraint.kind) => constraint.numbers,
            Some(_) => continue,
        };
        items.extend(
            numbers
                .into_iter()
                .zip(1..)
                .map(|it| (class, constraint.name.clone(), constraint.kind, it)),
        );
    }
    let listing = Listing::of(items)
        .text("constraint_schema", |it| it.0.name.schema.clone())
        .text("constraint_name", |it| it.1.clone())
        .named(reader.search, |it| it.0.entry);
    let listing = match kinds {
        None => listing.text("constraint_type", |it| match it.2 {
            "p" => "PRIMARY KEY",
            "u" => "UNIQUE",
            _ => "CHECK",
        }),
        Some(_) => listing
            .maybe("column_name", |(class, .., (number, _))| {
                Some(class.column(*number)?.column.name.clone())
            })
            .number("ordinal_position", |(.., (_, place))| Some(*place)),
    };
    listing.text("constraint_catalog", |it| reader.search.shown_catalog(&it.0.name.catalog)).rows()
}
