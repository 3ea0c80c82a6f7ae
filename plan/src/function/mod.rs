//! Our functions in the forms that DataFusion's plans hold and its executor runs.

mod accumulating;
mod aggregate;
mod applied;
mod evaluated;
mod merging;
mod over;

use std::sync::{Arc, LazyLock};

use datafusion_common::config::ConfigOptions;
use datafusion_expr::{AggregateUDF, Signature, Volatility};
use viewmill_change::types;

pub(crate) use aggregate::AGGREGATES;
pub use aggregate::Retractable;
pub use applied::Applied;
pub use evaluated::Evaluated;
pub use merging::Merging;
pub use over::Over;

static SETTINGS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
    let mut settings = ConfigOptions::default();
    settings.execution.time_zone = Some(types::UTC.into());
    // Our plans take every column to be nullable, where DataFusion works out that some are not.
    settings.execution.skip_physical_aggregate_schema_check = true;
    Arc::new(settings)
});

/// The settings that DataFusion's kernels and its executor run under.
pub fn settings() -> Arc<ConfigOptions> {
    SETTINGS.clone()
}

/// One of our aggregates, or the one of DataFusion's that a one-off query may use.
pub fn aggregate(name: &str) -> Option<Arc<AggregateUDF>> {
    use datafusion_functions_aggregate::approx_percentile_cont_with_weight as weighted;
    match name {
        "approx_percentile_cont_with_weight" => {
            Some(weighted::approx_percentile_cont_with_weight_udaf())
        }
        _ => Retractable::named(name).map(|ours| Arc::new(ours.into())),
    }
}

/// The signature of a function whose arguments the binder has converted already.
fn own_signature() -> &'static Signature {
    signature(Volatility::Immutable)
}

fn signature(volatility: Volatility) -> &'static Signature {
    static SIGNATURES: LazyLock<[Signature; 3]> = LazyLock::new(|| {
        [Volatility::Immutable, Volatility::Stable, Volatility::Volatile]
            .map(Signature::user_defined)
    });
    &SIGNATURES[volatility as usize]
}
