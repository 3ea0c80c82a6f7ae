//! The aggregates that can be retracted, and the type that each returns.

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field};
use serde::{Deserialize, Serialize};
use viewmill_change::{Code, Result, types};

use crate::catalog::decimal;

/// An aggregate with its constant arguments.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Aggregate {
    /// Of the rows in which no argument is NULL.
    Count,
    CountIf,
    Sum,
    Avg,
    Min,
    Max,
    /// The first argument, in the row where the second is least.
    MinBy,
    MaxBy,
    BitAnd,
    BitOr,
    BitXor,
    BoolAnd,
    BoolOr,
    /// With `root`, the standard deviation.
    Variance {
        sample: bool,
        root: bool,
    },
    Array {
        ignore_nulls: bool,
        limit: Option<usize>,
    },
    /// Over BYTEA, each character of the delimiter stands for the byte with its number.
    String {
        delimiter: String,
        limit: Option<usize>,
    },
    Regression(Statistic),
    /// The first value in the call's order, or the last.
    End {
        last: bool,
        ignore_nulls: bool,
    },
    /// With `continuous`, interpolated between the two nearest values.
    Percentile {
        fraction: f64,
        continuous: bool,
    },
    /// The most frequent value, and of several such the first in the call's order.
    Mode,
    /// The `limit` most frequent values, each with its count.
    TopCount {
        limit: usize,
    },
    /// A sketch of the distinct values or, with no `precision`, of those of the sketches that it is
    /// given. Unless it `gives_sketch`, its result is their estimated number.
    Hll {
        precision: Option<u8>,
        gives_sketch: bool,
    },
    /// About the values that cut the rows into so many `parts`, with the least and the greatest.
    Quantiles {
        parts: usize,
    },
}

/// What can be asked of pairs `(y, x)`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Statistic {
    CovariancePopulation,
    CovarianceSample,
    Correlation,
    /// The square of the correlation.
    Fit,
    Slope,
    Intercept,
    MeanX,
    MeanY,
    SquaresX,
    SquaresY,
    Products,
}

/// A column and the direction to sort it in.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    /// Smallest first, and NULL is smallest.
    pub fn ascending(column: usize) -> Self {
        Self { column, descending: false, nulls_first: true }
    }

    pub fn options(&self) -> SortOptions {
        SortOptions { descending: self.descending, nulls_first: self.nulls_first }
    }
}

/// One use of an aggregate. Its numbers are columns of the input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub aggregate: Aggregate,
    pub args: Vec<usize>,
    pub distinct: bool,
    pub order: Vec<SortKey>,
    pub filter: Option<usize>,
}

impl Call {
    /// The aggregate over `args`, with no clause.
    pub fn new(aggregate: Aggregate, args: &[usize]) -> Self {
        Self { aggregate, args: args.to_vec(), distinct: false, order: Vec::new(), filter: None }
    }

    /// Whether this is `COUNT(*)`, which every group has anyway.
    pub fn counts_rows(&self) -> bool {
        self.aggregate == Aggregate::Count && self.args.is_empty() && self.filter.is_none()
    }
}

impl Aggregate {
    pub fn is_sketch(&self) -> bool {
        matches!(self, Self::Hll { .. } | Self::Quantiles { .. })
    }

    /// The result's type, given that of the first argument.
    pub fn result_type(&self, input: Option<&DataType>) -> Result<DataType> {
        use Aggregate::*;
        use DataType::{Binary, Boolean, Decimal128, Float32, Float64, Int16, Int32, Int64, Utf8};
        let Some(input) = input.filter(|_| *self != Count) else {
            return Ok(Int64);
        };
        let number = matches!(input, Int16 | Int32 | Int64 | Float32 | Float64 | Decimal128(..));
        Ok(match (self, input) {
            (CountIf, Boolean) | (Sum, Int16 | Int32) => Int64,
            (Sum, Int64) => Decimal128(types::MAX_DIGITS, 0),
            (Sum, Decimal128(_, scale)) => Decimal128(types::MAX_DIGITS, *scale),
            (Avg, Decimal128(_, scale)) => decimal::quotient_type(*scale),
            (Sum | Avg | Percentile { .. }, &types::INTERVAL) => types::INTERVAL,
            (
                Sum | Avg | Variance { .. } | Regression(_) | Percentile { continuous: true, .. },
                _,
            ) if number => Float64,
            (Min | Max | MinBy | MaxBy | Mode | End { .. }, _)
            | (Percentile { continuous: false, .. }, _)
            | (BitAnd | BitOr | BitXor, Int16 | Int32 | Int64)
            | (BoolAnd | BoolOr, Boolean)
            | (String { .. }, Utf8 | Binary) => input.clone(),
            (Hll { precision: None, gives_sketch: false }, Binary) => Int64,
            (Hll { precision: None, .. }, Binary) | (Hll { precision: Some(_), .. }, _) => Binary,
            (Quantiles { .. }, _) if number => types::list(input.clone()),
            (Array { .. }, _) => types::list(input.clone()),
            (TopCount { .. }, _) => {
                let fields = vec![
                    Field::new("value", input.clone(), true),
                    Field::new("count", Int64, true),
                ];
                types::list(DataType::Struct(fields.into()))
            }
            _ => {
                let message = format!("cannot take {}", types::name(input));
                return Err(Code::UndefinedFunction.error(message));
            }
        })
    }
}
