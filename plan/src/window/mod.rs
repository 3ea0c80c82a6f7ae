//! Window functions and rankings as plain data, and their evaluation over sorted rows, which views
//! and one-off queries share.
//!
//! `layout` finds the partitions and the tied rows, and `frames` each row's frame. A call then
//! numbers the rows (`numbering`), picks another row's value (`picking`), collects its frame
//! (`collecting`), or slides an [`crate::Aggregator`] from each frame to the next. `local` does the same
//! over only a stretch of a partition.

mod collecting;
mod compiled;
mod distance;
mod frames;
mod layout;
mod local;
mod numbering;
mod picking;
mod sessions;

use arrow::array::AsArray;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Int64Type};
use datafusion_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion_expr::{Expr, WindowFrameBound};
use serde::{Deserialize, Serialize};
use viewmill_change::{Result, shared};

use crate::{Scalar, SortKey};
pub use compiled::CompiledWindow;
pub use local::{Evaluated, LocalWindow, Stretch};

/// The functions that `SESSION` is bound to. The argument is the gap, in microseconds.
pub const SESSION_START: &str = "__session_start";
pub const SESSION_END: &str = "__session_end";
/// The function that an as-of join is bound to: its first argument, in the next row where its second is true.
pub const AS_OF: &str = "__as_of";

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

impl Windowing {
    /// The gap between its sessions, if it is a `SESSION`.
    pub fn session_gap(&self) -> Option<i64> {
        let call = self.calls.first()?;
        let is_session = [SESSION_START, SESSION_END].contains(&call.name.as_str());
        call.constant(0).filter(|_| is_session)
    }

    /// Whether a row's results depend on no row with later sort keys.
    pub fn only_looks_back(&self) -> bool {
        self.calls.iter().all(|call| match call.name.as_str() {
            "row_number" | "rank" | "dense_rank" => true,
            "lag" => call.args.len() == 1 || call.constant(1).is_some_and(|offset| offset >= 0),
            "lead" | "ntile" | "percent_rank" | "cume_dist" => false,
            SESSION_START | SESSION_END | AS_OF => false,
            _ => !call.ends.iter().flatten().any(|(follows, _)| *follows),
        })
    }

    /// The types and the order of its input's columns after the partition's keys.
    pub fn sorted_fields(&self, types: &[DataType]) -> Vec<(DataType, SortOptions)> {
        let rest = (self.partition_keys + self.order.len()..types.len()).map(SortKey::ascending);
        let keys = self.order.iter().copied().chain(rest);
        keys.map(|key| (types[key.column].clone(), key.options())).collect()
    }

    /// The same for rows in the [`shared`] layout.
    pub fn shared(&self) -> Result<Self> {
        let mut sharing = self.clone();
        // STRING_AGG writes new texts, and does so in the plain layout.
        for call in sharing.calls.iter_mut().filter(|call| call.name != "string_agg") {
            call.result = shared::data_type(&call.result);
            for arg in &mut call.args {
                if let Scalar::Literal(value) = arg {
                    value[0] = shared::column(&value[0])?;
                }
            }
        }
        Ok(sharing)
    }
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
    /// The argument at this place, if it is a constant integer.
    fn constant(&self, at: usize) -> Option<i64> {
        let Scalar::Literal(value) = self.args.get(at)? else { return None };
        value[0].as_primitive_opt::<Int64Type>()?.iter().next()?
    }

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
