//! Window functions and rankings as plain data. DataFusion computes them, a partition at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::ScalarValue;
use datafusion_expr::{
    Expr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition,
};
use datafusion_physical_expr::PhysicalSortExpr;
use datafusion_physical_expr::window::WindowExpr;
use datafusion_physical_plan::windows::create_window_expr;
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Result, convert};

use crate::{Scalar, SortKey, from_datafusion, function};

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
    units: String,
    /// The frame's start and end: whether it follows the row, and by how much. `None` is the row.
    ends: Vec<Option<(bool, Scalar)>>,
}

impl WindowCall {
    /// A call with no arguments or clauses but its frame.
    pub fn new(name: &str, frame: &WindowFrame, result: DataType) -> Result<Self> {
        let end = |bound: &WindowFrameBound| match bound {
            WindowFrameBound::CurrentRow => Ok(None),
            WindowFrameBound::Preceding(by) => Ok(Some((false, Scalar::literal(by)?))),
            WindowFrameBound::Following(by) => Ok(Some((true, Scalar::literal(by)?))),
        };
        Ok(Self {
            name: name.into(),
            args: Vec::new(),
            filter: None,
            ignore_nulls: false,
            distinct: false,
            result,
            units: frame.units.to_string(),
            ends: [&frame.start_bound, &frame.end_bound]
                .into_iter()
                .map(end)
                .collect::<Result<_>>()?,
        })
    }

    fn frame(&self) -> Result<WindowFrame> {
        let end = |end: &Option<(bool, Scalar)>| -> Result<WindowFrameBound> {
            let Some((follows, by)) = end else {
                return Ok(WindowFrameBound::CurrentRow);
            };
            let by = if let Expr::Literal(by, _) = by.expr()? { by } else { ScalarValue::Null };
            Ok(if *follows {
                WindowFrameBound::Following(by)
            } else {
                WindowFrameBound::Preceding(by)
            })
        };
        let units = match self.units.as_str() {
            "ROWS" => WindowFrameUnits::Rows,
            "RANGE" => WindowFrameUnits::Range,
            _ => WindowFrameUnits::Groups,
        };
        Ok(WindowFrame::new_bounds(units, end(&self.ends[0])?, end(&self.ends[1])?))
    }

    /// The function called `name` in a window. There, the two that collect do so in frame order.
    pub fn function(name: &str) -> Option<WindowFunctionDefinition> {
        match name {
            "array_agg" | "string_agg" => function::stock_aggregate(name).map(Into::into),
            _ => function::window(name)
                .map(Into::into)
                .or_else(|| function::aggregate(name).map(Into::into)),
        }
    }
}

/// The calls of a [`Windowing`], ready to run.
pub struct CompiledWindow {
    calls: Vec<(Arc<dyn WindowExpr>, DataType)>,
}

impl CompiledWindow {
    /// For partitions under a [`Scalar::schema`].
    pub fn new(windowing: &Windowing, schema: &SchemaRef) -> Result<Self> {
        let physical = |scalar: &Scalar| Ok(scalar.compile(schema)?.expr);
        let sort = |key: &SortKey| {
            Ok(PhysicalSortExpr::new(physical(&Scalar::Column(key.column))?, key.options()))
        };
        let order = windowing.order.iter().map(sort).collect::<Result<Vec<_>>>()?;
        let compile = |call: &WindowCall| {
            let unknown =
                || Code::UndefinedFunction.error(format!("a view cannot hold {}", call.name));
            let expr = create_window_expr(
                &WindowCall::function(&call.name).ok_or_else(unknown)?,
                call.name.clone(),
                &call.args.iter().map(physical).collect::<Result<Vec<_>>>()?,
                &[],
                &order,
                Arc::new(call.frame()?),
                schema.clone(),
                call.ignore_nulls,
                call.distinct,
                call.filter.as_ref().map(physical).transpose()?,
            );
            Ok((expr.map_err(from_datafusion)?, call.result.clone()))
        };
        Ok(Self { calls: windowing.calls.iter().map(compile).collect::<Result<_>>()? })
    }

    /// A column for each call, over one whole partition in order.
    pub fn evaluate(&self, partition: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let column = |(call, result): &(Arc<dyn WindowExpr>, DataType)| {
            convert(&call.evaluate(partition).map_err(from_datafusion)?, result)
        };
        self.calls.iter().map(column).collect()
    }
}
