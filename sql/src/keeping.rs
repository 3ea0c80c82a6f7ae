//! The options of a materialized view that its planning needs.

/// What a view's statement says, beside its query, that changes its plan.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Keeping {
    /// `EMIT ON WINDOW CLOSE`.
    pub emits_on_close: bool,
    /// A row is forgotten this long after its window has closed.
    pub retain_micros: Option<i64>,
    pub max_recursion: u64,
}

impl Keeping {
    /// Whether the view may lack rows that its query has.
    pub fn leaves_rows_out(&self) -> bool {
        self.emits_on_close || self.retain_micros.is_some()
    }
}

impl Default for Keeping {
    fn default() -> Self {
        Self { emits_on_close: false, retain_micros: None, max_recursion: 10_000 }
    }
}
