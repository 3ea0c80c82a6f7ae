//! `pg_catalog`, for psql's `\d` and for drivers that reflect on tables.
//!
//! Their queries lean on PostgreSQL's own types, casts and functions, which the engine's dialect
//! does not have, and read only a few rows. So a small interpreter answers them. It evaluates an
//! expression only when a row reaches it, and refuses by name one that it does not know.

mod expression;
mod from;
mod functions;
mod query;
mod tables;
mod value;

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, ListBuilder, RecordBatch, StringArray, StringBuilder, new_null_array,
};
use arrow::datatypes::{DataType, SchemaRef};
use viewmill_change::{ChangeBatch, Code, Error, Result, convert, types};
use viewmill_engine::Prepared;
use viewmill_engine::Rows;
use viewmill_sql::{Select, Statement, ast};

use super::connection::Connection;
use super::encode::Encoder;
use tables::Snapshot;
use value::Value;

/// The functions that tell of the session, which make a query with no table one of ours.
const SESSION_FUNCTIONS: [&str; 13] = [
    "version",
    "current_schema",
    "current_schemas",
    "current_database",
    "current_catalog",
    "current_user",
    "session_user",
    "user",
    "current_setting",
    "pg_is_in_recovery",
    "to_regclass",
    "format_type",
    "pg_get_viewdef",
];
/// Only the engine has these functions, and `pg_stat_activity`.
const ENGINE_FUNCTIONS: [&str; 3] = ["is_member", "pg_cancel_backend", "pg_terminate_backend"];
/// The most expressions that one query may evaluate, and the most rows that it may join.
const MAX_STEPS: usize = 100_000_000;
const MAX_ROWS: usize = 500_000;

struct Interpreter<'a> {
    connection: &'a Connection<'a>,
    snapshot: Snapshot,
    parameters: Vec<Value>,
    steps: Cell<usize>,
}

fn folded(ident: &ast::Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_lowercase() }
}

fn last_name(name: &ast::ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(folded).unwrap_or_default()
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Code::Unsupported.error(format!(
        "{} is not supported in a query on pg_catalog",
        viewmill_change::text::shortened(what.to_string())
    ))
}

fn too_big() -> Error {
    Code::Limit.error("the query on pg_catalog is too big").with_hint("query information_schema")
}

/// Whether the query reads `pg_catalog`, or only asks about the session, and needs nothing that only
/// the engine has.
pub(super) fn is_for(prepared: &Prepared) -> bool {
    let Statement::Query(select) = &prepared.statement else { return false };
    *prepared.is_for_server.get_or_init(|| is_about_catalog(select))
}

fn is_about_catalog(select: &Select) -> bool {
    let (query, mut has_tables) = (select.syntax(), false);
    let is_qualified = |name: &ast::ObjectName| {
        name.0.len() == 2
            && name.0[0]
                .as_ident()
                .is_some_and(|schema| schema.value.eq_ignore_ascii_case("pg_catalog"))
    };
    let reads = ast::visit_relations(query, |name| {
        has_tables = true;
        if is_qualified(name) || name.0.len() == 1 && tables::exists(&last_name(name)) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    let asks = |expr: &ast::Expr| match expr {
        ast::Expr::Function(call)
            if is_qualified(&call.name)
                || SESSION_FUNCTIONS.contains(&last_name(&call.name).as_str()) =>
        {
            ControlFlow::Break(())
        }
        ast::Expr::Identifier(name) if folded(name) == "current_schema" => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    let needs_engine = |expr: &ast::Expr| match expr {
        ast::Expr::Function(call) if ENGINE_FUNCTIONS.contains(&last_name(&call.name).as_str()) => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    let reads_activity = |name: &ast::ObjectName| {
        if last_name(name) == "pg_stat_activity" {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    };
    let is_ours = reads.is_break() || !has_tables && ast::visit_expressions(query, asks).is_break();
    is_ours
        && ast::visit_relations(query, reads_activity).is_continue()
        && ast::visit_expressions(query, needs_engine).is_continue()
}

/// The columns of the answer. One with no value to go by is TEXT.
pub(super) fn columns(
    connection: &Connection,
    select: &Select,
    parameters: usize,
) -> Result<SchemaRef> {
    Ok(answer(connection, select, &vec![new_null_array(&DataType::Utf8, 1); parameters])?
        .schema()
        .clone())
}

pub(super) fn answer(
    connection: &Connection,
    select: &Select,
    parameters: &[ArrayRef],
) -> Result<Rows> {
    // A parameter is text until it is compared, as a literal is.
    let value = |values: &ArrayRef| match values.data_type() {
        DataType::Boolean => {
            Ok(Encoder::new(values)?.text(0)?.map_or(Value::Null, |text| (text == "t").into()))
        }
        _ => Ok(Encoder::new(values)?.text(0)?.map_or(Value::Null, Value::from)),
    };
    let parameters = parameters.iter().map(value).collect::<Result<_>>()?;
    let interpreter = Interpreter {
        connection,
        snapshot: Snapshot::new(connection)?,
        parameters,
        steps: Cell::new(0),
    };
    let result = interpreter.query(select.syntax(), &query::Scope::default())?;
    let columns = (0..result.columns.len())
        .map(|at| column(&Vec::from_iter(result.rows.iter().map(|row| &row[at]))))
        .collect::<Result<Vec<_>>>()?;
    let schema = types::schema(
        result
            .columns
            .iter()
            .zip(&columns)
            .map(|((_, name), values)| (name, values.data_type().clone())),
    );
    let batch: RecordBatch = ChangeBatch::new(columns, vec![1; result.rows.len()]).rows(&schema)?;
    Ok(Rows::new(schema, vec![batch]))
}

/// The values, as the type that they all have or else as text.
fn column(values: &[&Value]) -> Result<ArrayRef> {
    let all = |test: fn(&Value) -> bool| {
        values.iter().any(|value| test(value))
            && values.iter().all(|value| test(value) || **value == Value::Null)
    };
    if all(|value| matches!(value, Value::Array(_))) {
        let (mut lists, mut elements) = (ListBuilder::new(StringBuilder::new()), Vec::new());
        for value in values {
            let list = value.elements()?;
            lists.append_option(list.as_ref().map(|list| list.iter().map(Value::text)));
            elements.extend(list.into_iter().flatten());
        }
        let element_type = column(&Vec::from_iter(&elements))?.data_type().clone();
        return convert(&(Arc::new(lists.finish()) as ArrayRef), &types::list(element_type));
    }
    let data_type = match () {
        _ if all(|value| matches!(value, Value::Bool(_))) => DataType::Boolean,
        _ if all(|value| matches!(value, Value::Int(_))) => DataType::Int64,
        _ => DataType::Utf8,
    };
    convert(
        &(Arc::new(values.iter().map(|value| value.text()).collect::<StringArray>()) as ArrayRef),
        &data_type,
    )
}
