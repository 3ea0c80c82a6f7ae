//! A catalog's entry as a record, and back.

use arrow::datatypes::DataType;
use viewmill_catalog::{Body, Catalog, Entry, Materialized, TableDefinition, definitions};
use viewmill_change::{Code, Column, RelationId};
use viewmill_sql::{ColumnChange, ColumnDefinition, Expression, Script, Statement};

use super::records::{Record, Stored};

pub(crate) fn definition_record(id: RelationId, entry: &Entry) -> Record {
    let body = Box::new(match &entry.body {
        Body::Table(table) => Stored::Table {
            key: table.key.clone(),
            key_name: table.key_name.clone(),
            envelope: table.envelope,
            retain: table.retains,
            event_time: table.event_time,
            connector: table.connector.clone(),
            checks: table.checks.clone(),
            default_zones: table.default_zones.clone(),
        },
        Body::Lake(connector) => Stored::Lake(connector.clone()),
        Body::View(_) | Body::Metrics(_) | Body::Broken(_) => Stored::View,
        Body::Materialized(view) => Stored::Materialized {
            kept: view.kept.clone(),
            layout: view.layout.clone(),
            policy: Box::new(view.policy.clone()),
            semantics: view.semantics,
            fault: view.fault.clone().map(Box::new),
        },
        Body::Index(index) => Stored::Index(index.clone()),
        Body::Function(_) => Stored::Function,
        Body::Type(data_type) => Stored::Type(data_type.clone()),
        Body::Sink(sink) => Stored::Sink(sink.clone()),
        Body::Connection(options) => Stored::Connection(options.clone()),
    });
    Record::Definition {
        id,
        name: entry.name.clone(),
        sql: entry.sql.clone(),
        columns: entry.plain_columns(),
        reads: entry.reads.clone(),
        bindings: entry.bindings.clone(),
        body,
    }
}

/// The entry that a [`Record::Definition`] holds. A view is bound against `catalog`.
pub(crate) fn defined_entry(record: Record, catalog: &Catalog) -> Entry {
    let Record::Definition { name, sql, columns, reads, bindings, body, .. } = record else {
        unreachable!("it is given a definition")
    };
    let columns = match *body {
        Stored::Table { connector: None, .. } => with_defaults(columns, &sql),
        _ => definitions(columns),
    };
    let unbound = Body::Broken(Code::Internal.error("it has not been bound"));
    let mut entry = Entry { columns, reads, bindings, ..Entry::new(name, &sql, unbound) };
    match *body {
        Stored::Table {
            key,
            key_name,
            envelope,
            retain,
            connector,
            checks,
            default_zones,
            event_time,
        } => {
            entry.body = Body::Table(TableDefinition {
                key,
                key_name,
                envelope,
                retains: retain,
                event_time,
                connector,
                checks,
                default_zones,
            });
        }
        Stored::View => entry.define(catalog.bind_stored(&entry)),
        Stored::Materialized { kept, layout, policy, semantics, fault } => {
            let view = Materialized::new(catalog.bind_stored_query(&entry), kept, layout, *policy);
            let fault = fault.map(|fault| *fault);
            entry.body = Body::Materialized(Box::new(Materialized { semantics, fault, ..view }));
        }
        Stored::Function => {
            entry.body = Body::Function(Err(Code::Internal.error("it has not been bound")));
            entry.define(catalog.bind_stored(&entry));
        }
        Stored::Type(data_type) => entry.body = Body::Type(data_type),
        Stored::Lake(connector) => entry.body = Body::Lake(connector),
        Stored::Index(index) => entry.body = Body::Index(index),
        Stored::Sink(definition) => entry.body = Body::Sink(definition),
        Stored::Connection(options) => entry.body = Body::Connection(options),
    }
    entry
}

/// `columns` with the defaults that the statements in `sql` gave them.
fn with_defaults(columns: Vec<Column>, sql: &str) -> Vec<ColumnDefinition> {
    let mut declared = Vec::new();
    // A column whose statement cannot be parsed may have had a default, for which NULL would be wrong.
    let mut unknown = None;
    for parsed in Script::new(sql) {
        match parsed.map(|parsed| parsed.statement) {
            Ok(Statement::CreateTable(create)) => declared.extend(create.columns),
            Ok(Statement::AddColumn { column, .. }) => declared.push(column),
            Ok(Statement::AlterColumn { column: name, change, .. }) => {
                let at = declared.iter().position(|it| it.column.name == name);
                match (at, change) {
                    (Some(at), ColumnChange::Rename(new)) => declared[at].column.name = new,
                    (Some(at), ColumnChange::Drop { .. }) => drop(declared.remove(at)),
                    (Some(at), ColumnChange::Default(default)) => declared[at].default = default,
                    // CREATE TABLE AS declares no columns.
                    (None, ColumnChange::Default(default)) => declared.push(ColumnDefinition {
                        default,
                        ..ColumnDefinition::plain(Column::new(name, DataType::Null))
                    }),
                    _ => {}
                }
            }
            Err(_) if sql.to_lowercase().contains("default") => unknown = Some(Expression::lost()),
            _ => {}
        }
    }
    let definition = |column: Column| match declared.iter().find(|it| it.column.name == column.name)
    {
        Some(found) => ColumnDefinition { column, ..found.clone() },
        None => ColumnDefinition { default: unknown.clone(), ..ColumnDefinition::plain(column) },
    };
    columns.into_iter().map(definition).collect()
}
