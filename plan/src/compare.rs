//! SQL's comparisons over whole columns.

use std::cmp::Ordering;

use arrow::array::{Array, ArrayRef, BooleanArray, Datum, Scalar, make_comparator};
use arrow::compute::SortOptions;
use arrow::compute::kernels::cmp;
use datafusion_expr::Operator;
use viewmill_change::{Result, as_key};

pub(crate) fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// `left op right`, for two columns of one type. A column of one value stands for every row.
pub(crate) fn compare(left: &ArrayRef, op: Operator, right: &ArrayRef) -> Result<BooleanArray> {
    let left = as_key(left);
    let right = as_key(right);
    if left.data_type().is_nested() {
        return nested(&left, op, &right);
    }
    let datum = |values: ArrayRef| -> Box<dyn Datum> {
        if values.len() == 1 { Box::new(Scalar::new(values)) } else { Box::new(values) }
    };
    let kernel = match op {
        Operator::Eq => cmp::eq,
        Operator::NotEq => cmp::neq,
        Operator::Lt => cmp::lt,
        Operator::LtEq => cmp::lt_eq,
        Operator::Gt => cmp::gt,
        Operator::GtEq => cmp::gt_eq,
        Operator::IsDistinctFrom => cmp::distinct,
        _ => cmp::not_distinct,
    };
    Ok(kernel(datum(left).as_ref(), datum(right).as_ref())?)
}

/// Gives the order of the two values in a row, or None if one is NULL. Inside an array or a struct,
/// NULL equals NULL and is above every value, as in PostgreSQL.
pub(crate) fn comparator(
    left: &ArrayRef,
    right: &ArrayRef,
) -> Result<impl Fn(usize) -> Option<Ordering> + use<>> {
    let left = as_key(left);
    let right = as_key(right);
    let options = SortOptions { descending: false, nulls_first: false };
    let order = make_comparator(&left, &right, options)?;
    Ok(move |row: usize| {
        let [a, b] = [&left, &right].map(|side| row.min(side.len() - 1));
        (left.is_valid(a) && right.is_valid(b)).then(|| order(a, b))
    })
}

fn nested(left: &ArrayRef, op: Operator, right: &ArrayRef) -> Result<BooleanArray> {
    let order = comparator(left, right)?;
    let is_null = |side: &ArrayRef, row: usize| side.is_null(row.min(side.len() - 1));
    let truth = |row: usize| {
        let is_same =
            || order(row).map_or(is_null(left, row) == is_null(right, row), Ordering::is_eq);
        match op {
            Operator::IsNotDistinctFrom => Some(is_same()),
            Operator::IsDistinctFrom => Some(!is_same()),
            Operator::Eq => order(row).map(Ordering::is_eq),
            Operator::NotEq => order(row).map(Ordering::is_ne),
            Operator::Lt => order(row).map(Ordering::is_lt),
            Operator::LtEq => order(row).map(Ordering::is_le),
            Operator::Gt => order(row).map(Ordering::is_gt),
            _ => order(row).map(Ordering::is_ge),
        }
    };
    let rows = if left.len() == 1 { right.len() } else { left.len() };
    Ok((0..rows).map(truth).collect())
}
