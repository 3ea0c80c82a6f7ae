//! A constant series of integers in `FROM`, made a batch at a time so that it can be of any length.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use datafusion_common::ScalarValue;
use datafusion_expr::{Expr, LogicalPlan, Unnest};
use viewmill_change::{ChangeBatch, convert};

use crate::algebra::bare;
use crate::relation;
use crate::supply::Opener;

const BATCH_ROWS: i128 = 8192;

/// The rows of `step`, if all that it does is to unnest such a series.
pub(super) fn streamed(step: &Unnest) -> Option<LogicalPlan> {
    let LogicalPlan::Projection(made) = step.input.as_ref() else { return None };
    let ([array], LogicalPlan::EmptyRelation(input)) = (&made.expr[..], made.input.as_ref()) else {
        return None;
    };
    let Expr::ScalarFunction(call) = bare(array) else { return None };
    let number = |arg: &Expr| match *arg.as_literal()? {
        ScalarValue::Int32(number) => number.map(i128::from),
        ScalarValue::Int64(number) => number.map(i128::from),
        _ => None,
    };
    let (first, end, stride) = match call.args.iter().map(number).collect::<Option<Vec<_>>>()?[..] {
        [end] => (0, end, 1),
        [first, end] => (first, end, 1),
        [first, end, stride] if stride != 0 => (first, end, stride),
        _ => return None,
    };
    let last = match call.name() {
        "generate_series" if input.produce_one_row => end,
        "range" if input.produce_one_row => end - stride.signum(),
        _ => return None,
    };
    let count = ((last - first + stride) / stride).max(0);
    let data_type = step.schema.field(0).data_type().clone();
    let batch = move |start: i128| {
        let places = start..count.min(start + BATCH_ROWS);
        let numbers = Int64Array::from_iter_values(places.map(|at| (first + at * stride) as i64));
        let rows = numbers.len();
        Ok(ChangeBatch::each_once(
            vec![convert(&(Arc::new(numbers) as ArrayRef), &data_type)?],
            rows,
        ))
    };
    let rows: Opener = Arc::new(move || {
        Box::pin(futures::stream::iter((0..count).step_by(BATCH_ROWS as usize).map(batch.clone())))
    });
    Some(relation::supplied(&step.schema, rows.into()))
}
