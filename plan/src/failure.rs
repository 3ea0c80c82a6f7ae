//! Carries our errors through DataFusion, and words DataFusion's as ours.

use datafusion_common::{DataFusionError, SchemaError};
use viewmill_change::{Code, Error};

/// Wraps `error` so that [`from_datafusion`] gives it back unchanged.
pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// The cause of `error`, without the stages that it passed through.
pub fn from_datafusion(error: DataFusionError) -> Error {
    let start = error.diagnostic().and_then(|diagnostic| diagnostic.span).map(|span| span.start);
    let cause = cause(error.iter().next().unwrap_or(&error));
    match start {
        Some(start) => cause.near(start.line, start.column),
        None => cause,
    }
}

fn cause(error: &DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(cause) => match cause.downcast_ref::<Error>() {
            Some(ours) => ours.clone(),
            None => Code::BadData.error(cause.to_string()),
        },
        DataFusionError::ArrowError(cause, _) => Error::from(cause.as_ref()),
        DataFusionError::SQL(cause, _) => Code::Syntax.error(cause.to_string()),
        DataFusionError::NotImplemented(what) => {
            Code::Unsupported.error(format!("not supported: {}", first_line(what)))
        }
        DataFusionError::SchemaError(cause, _) => match cause.as_ref() {
            SchemaError::FieldNotFound { field, valid_fields } => Code::UndefinedColumn
                .error(format!("column \"{}\" does not exist", field.flat_name()))
                .suggesting(&field.name, valid_fields.iter().map(|column| &column.name)),
            other => Code::BadStatement.error(other.to_string()),
        },
        DataFusionError::Plan(why) => Code::BadStatement.error(first_line(why)),
        DataFusionError::Execution(why) => Code::BadData.error(why),
        DataFusionError::ResourcesExhausted(why) => Code::Limit.error(why),
        DataFusionError::Internal(why) => Code::Internal.error(format!("internal error: {why}")),
        other => Code::BadData.error(other.message()),
    }
}

/// Drops the lists of signatures and the dumps of syntax trees that follow some messages.
fn first_line(message: &str) -> String {
    const MAX_BYTES: usize = 400;
    let line = message.lines().next().unwrap_or_default();
    let dump = line.find(" { ").map(|brace| line[..brace].find(['(', '{']).unwrap_or(brace));
    let line = line[..dump.unwrap_or(line.len())].replace('\u{1}', "#");
    line[..line.floor_char_boundary(MAX_BYTES)].into()
}
