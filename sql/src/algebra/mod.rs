//! The vocabulary of bound plans: how their steps and expressions are made, and what can be asked
//! of them.
//!
//! The types are DataFusion's, but its constructors are not used, since they name a column after its
//! printed expression and derive facts that do not survive `UNNEST`. Here:
//!
//! - A column's name is unique within its step, and means nothing else. See [`Names`].
//! - Both sides of a comparison, and all results of a `CASE`, have one type already.
//! - Every call is an entry of the catalog that knows its type, and one of constants is folded.
//! - Every column may hold NULL.

mod as_of;
mod display;
mod expressions;
mod properties;
mod recursion;
mod steps;

use datafusion_common::Column;

pub(crate) use as_of::AsOf;
pub(crate) use display::display;
pub(crate) use expressions::*;
pub(crate) use properties::*;
pub(crate) use recursion::{recursive, work_table};
pub(crate) use steps::*;

/// Stands before the number that makes a column's name unique, and marks the other names that we
/// make. No name in a statement may hold it.
pub(crate) const HIDDEN: char = '\u{1}';

/// The alias that marks the query of a view which may hide rows from its reader.
pub(crate) const BARRIER: &str = "\u{1}barrier";

/// Ends the alias of a table that matches each row at most once.
pub(crate) const AT_MOST_ONE: &str = "\u{1}one";

/// Makes columns that no other has the name of.
pub(crate) struct Names {
    /// Keeps the names of two makers apart.
    series: &'static str,
    count: usize,
}

impl Names {
    pub fn new(series: &'static str) -> Self {
        Self { series, count: 0 }
    }

    /// A new name, which shows as `stem`.
    pub fn name(&mut self, stem: &str) -> String {
        self.count += 1;
        format!("{}{HIDDEN}{}{}", shown_name(stem), self.series, self.count)
    }

    pub fn column(&mut self, stem: &str) -> Column {
        Column::from_name(self.name(stem))
    }
}

/// A column's name without what makes it unique.
pub(crate) fn shown_name(name: &str) -> &str {
    name.split(HIDDEN).next().unwrap_or(name)
}
