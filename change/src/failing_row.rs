//! The row that an error belongs to.

use arrow::array::ArrayRef;
use serde::{Deserialize, Serialize};

use crate::{RelationId, text};

/// One row that makes a view fail.
///
/// Errors are counted and stored by it, so the spelling of `values` is part of a view's state.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FailingRow {
    /// The table or view that has the row, if the failing expression reads it directly.
    pub relation: Option<RelationId>,
    /// The places of the values in that relation's changes. With no relation there are none.
    pub columns: Vec<usize>,
    /// Each value as text, cut short if it is long.
    pub values: Vec<String>,
}

impl FailingRow {
    /// One row of `columns`, which belong to no relation.
    pub fn new(columns: &[ArrayRef], row: usize) -> Self {
        let values = columns.iter().map(|column| text::excerpt(column, row)).collect();
        Self { values, ..Self::default() }
    }
}
