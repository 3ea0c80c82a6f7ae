//! Window functions and rankings as plain data, and their evaluation over sorted rows, which views
//! and one-off queries share.
//!
//! `layout` finds the partitions and the tied rows, and `frames` each row's frame. A call then
//! numbers the rows (`numbering`), picks another row's value (`picking`), collects its frame
//! (`collecting`), or slides an [`crate::Aggregator`] from each frame to the next.

mod collecting;
mod compiled;
mod distance;
mod frames;
mod layout;
mod numbering;
mod picking;

use arrow::datatypes::DataType;
use datafusion_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion_expr::{Expr, WindowFrameBound};
use serde::{Deserialize, Serialize};
use viewmill_change::Result;

use crate::{Scalar, SortKey};
pub use compiled::CompiledWindow;

/// One `PARTITION BY` and `ORDER BY`. The input's first columns are the partition's keys, and the
/// sort keys follow them; the rest settle ties. The output is the input, then one column a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Windowing {
    pub partition_keys: usize,
    pub order: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
    /// With one, only a partition's first rows are read, and this is a top-N.
    pub bound: Option<Bound>,
}

/// The rows of a partition that are wanted: those whose rank is above `skip` and at most `last`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bound {
    pub ranks: Ranks,
    pub skip: usize,
    pub last: usize,
}

/// How tied rows are ranked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ranks {
    RowNumber,
    Rank,
    DenseRank,
}

impl Ranks {
    /// The ranks that the window function `name` gives, if it gives any.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "row_number" => Some(Self::RowNumber),
            "rank" => Some(Self::Rank),
            "dense_rank" => Some(Self::DenseRank),
            _ => None,
        }
    }
}

/// One window function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WindowCall {
    pub name: String,
    /// Columns and constants.
    pub args: Vec<Scalar>,
    pub filter: Option<Scalar>,
    pub ignore_nulls: bool,
    pub distinct: bool,
    pub result: DataType,
    /// `ROWS`, `RANGE` or `GROUPS`.
    units: String,
    /// The frame's start and end: whether it follows the row, and by how much. `None` is the
    /// row itself, and a NULL offset is `UNBOUNDED`.
    ends: Vec<Option<(bool, Scalar)>>,
}

impl WindowCall {
    /// Translates a bound call. `column` says where the input will hold a value that is no constant.
    pub fn bound(
        call: &WindowFunction,
        result: DataType,
        mut column: impl FnMut(&Expr) -> Result<usize>,
    ) -> Result<Self> {
        let WindowFunctionParams {
            args,
            partition_by: _,
            order_by: _,
            window_frame: frame,
            filter,
            null_treatment,
            distinct,
        } = &call.params;
        let mut argument = |expr: &Expr| match expr.as_literal() {
            Some(constant) => Scalar::literal(constant),
            None => column(expr).map(Scalar::Column),
        };
        let end = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::CurrentRow => Ok(None),
            WindowFrameBound::Preceding(by) => Ok(Some((false, Scalar::literal(by)?))),
            WindowFrameBound::Following(by) => Ok(Some((true, Scalar::literal(by)?))),
        };
        Ok(Self {
            name: call.fun.name().into(),
            args: args.iter().map(&mut argument).collect::<Result<_>>()?,
            filter: filter.as_deref().map(argument).transpose()?,
            ignore_nulls: *null_treatment == Some(NullTreatment::IgnoreNulls),
            distinct: *distinct,
            result,
            units: frame.units.to_string(),
            ends: [&frame.start_bound, &frame.end_bound]
                .into_iter()
                .map(end)
                .collect::<Result<_>>()?,
        })
    }
}
