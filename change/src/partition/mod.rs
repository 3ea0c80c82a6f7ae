//! How a table or view is divided into partitions: which one a row is in, what each is called,
//! which values it can hold and when it expires.
//!
//! A partition is known by its [`Key`]: the values that its rows share, or the lower bound or the
//! first value of one that was declared.

mod declared;
mod point;
mod scheme;
mod span;
mod term;

use arrow::array::ArrayRef;

pub use declared::{Declaration, Stride};
pub use point::{Key, Point};
pub use scheme::{Division, Expiry, Method, Place, Routes, Scheme};
pub use span::Span;
pub use term::{Step, Term};

/// What is known of one column in each of some groups of rows, such as partitions or files.
pub struct Zone {
    pub column: String,
    /// No value is outside these two. NULL is no bound.
    pub least: ArrayRef,
    pub greatest: ArrayRef,
    pub has_null: Vec<bool>,
    pub has_value: Vec<bool>,
    /// Every row of a group has the value in `least`, be it NULL.
    pub is_exact: bool,
}

impl Zone {
    pub fn exact(column: String, values: ArrayRef) -> Self {
        let has_null = Vec::from_iter((0..values.len()).map(|at| values.is_null(at)));
        let has_value = has_null.iter().map(|is_null| !is_null).collect();
        Self {
            column,
            least: values.clone(),
            greatest: values,
            has_null,
            has_value,
            is_exact: true,
        }
    }
}
