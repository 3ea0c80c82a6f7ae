//! Our functions in the forms that DataFusion's plans hold and its executor runs.

mod accumulating;
mod aggregate;
mod applied;
mod evaluated;
mod merging;
mod over;

use std::sync::{Arc, LazyLock};

use datafusion_expr::{AggregateUDF, Signature, Volatility};

pub(crate) use aggregate::AGGREGATES;
pub use aggregate::Retractable;
pub use applied::Applied;
pub use evaluated::Evaluated;
pub use merging::Merging;
pub use over::Over;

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
