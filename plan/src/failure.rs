//! Carries our errors through DataFusion, and words DataFusion's as ours.

use datafusion_common::DataFusionError;
use viewmill_change::{Code, Error};

/// Wraps `error` so that [`from_datafusion`] gives it back unchanged.
pub fn to_datafusion(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

/// The cause of `error`, without the stages that it passed through.
pub fn from_datafusion(error: DataFusionError) -> Error {
    match error.iter().next().unwrap_or(&error).find_root() {
        DataFusionError::External(cause) => match cause.downcast_ref::<Error>() {
            Some(ours) => ours.clone(),
            None => Code::BadData.error(cause.to_string()),
        },
        DataFusionError::ArrowError(cause, _) => Error::from(cause.as_ref()),
        DataFusionError::NotImplemented(why) if why.contains("Multiple recursive references") => {
            Code::Unsupported
                .error("a recursive step that reads its own rows twice is not supported in a one-off query")
        }
        DataFusionError::NotImplemented(_) => {
            Code::Unsupported.error("the query has a step that cannot run on values of its types")
        }
        DataFusionError::Execution(why) => Code::BadData.error(why),
        DataFusionError::ResourcesExhausted(why) => Code::Limit.error(why),
        // The binder has checked the query, so any other complaint is of a fault in our plan.
        other => Code::Internal.error(format!("internal error: {}", other.message())),
    }
}
