//! The settings that DataFusion's kernels and its executor run under.

use std::sync::{Arc, LazyLock};

use datafusion_common::config::ConfigOptions;
use viewmill_change::types;

static SETTINGS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
    let mut settings = ConfigOptions::default();
    settings.execution.time_zone = Some(types::UTC.into());
    Arc::new(settings)
});

pub fn settings() -> Arc<ConfigOptions> {
    SETTINGS.clone()
}
