//! The table that a sink makes in PostgreSQL. Its columns take values as our protocol writes them.

use arrow::datatypes::{DataType, SchemaRef};
use viewmill_change::{Code, Result, types};
use viewmill_postgres::{MAX_NAME_BYTES, quoted};

use crate::envelope::Wrapper;

pub(super) fn check_names(rows: &SchemaRef) -> Result<()> {
    match rows.fields().iter().find(|field| field.name().len() > MAX_NAME_BYTES) {
        Some(field) => Err(Code::Limit
            .error(format!("column \"{}\" has a longer name than PostgreSQL keeps", field.name()))
            .with_hint(format!("give it one of at most {MAX_NAME_BYTES} bytes"))),
        None => Ok(()),
    }
}

fn type_name(data_type: &DataType) -> String {
    match data_type {
        _ if types::is_enum(data_type) => "TEXT".into(),
        DataType::Float64 => "DOUBLE PRECISION".into(),
        DataType::List(item) if !types::is_composite(item.data_type()) => {
            format!("{}[]", type_name(item.data_type()))
        }
        DataType::List(_) | DataType::Struct(_) => "JSONB".into(),
        _ => types::name(data_type),
    }
}

/// The statements that make `table`. A group's key may be NULL, so it is no primary key, and the
/// table needs another replica identity in case the database publishes it.
pub(super) fn definition(table: &str, wrapper: &Wrapper) -> String {
    let fields = wrapper.rows.fields();
    let columns =
        fields.iter().map(|it| format!("{} {}", quoted(it.name()), type_name(it.data_type())));
    let mut parts = Vec::from_iter(columns);
    if let Some(key) = &wrapper.key {
        let names = Vec::from_iter(key.iter().map(|&at| quoted(fields[at].name())));
        parts.push(format!("UNIQUE ({})", names.join(", ")));
    }
    format!(
        "CREATE TABLE {table} ({}); ALTER TABLE {table} REPLICA IDENTITY FULL",
        parts.join(", ")
    )
}
