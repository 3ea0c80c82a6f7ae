//! `now()`. A one-off query sees one instant. In a view it may only bound a column, and becomes the
//! time at which a row enters or leaves.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Volatility, lit};
use viewmill_change::{Code, Result, types};
use viewmill_plan::function::Applied;

use crate::algebra::{self, cast, folded, has, is_call, rewritten, type_of, with_expressions};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clock {
    /// Microseconds since 1970.
    At(i64),
    Moving,
}

fn has_now(expr: &Expr) -> bool {
    has(expr, |part| is_call(part, "now"))
}

fn at(expr: Expr, micros: i64) -> Expr {
    if !has_now(&expr) {
        return expr;
    }
    let instant = lit(ScalarValue::TimestampMicrosecond(Some(micros), Some(types::UTC.into())));
    rewritten(expr, |part| if is_call(&part, "now") { instant.clone() } else { folded(part) })
}

impl Clock {
    pub(super) fn rewrite(self, step: LogicalPlan) -> Result<LogicalPlan> {
        let step = match (self, step) {
            (Clock::At(micros), step) => {
                return Ok(with_expressions(step, |expr| at(expr, micros)));
            }
            (_, LogicalPlan::Filter(step)) if has_now(&step.predicate) => {
                let tests = algebra::conjuncts(&step.predicate).into_iter();
                let tests =
                    tests.map(|test| bound(test, step.input.schema()).unwrap_or(test.clone()));
                let tests = tests.collect();
                algebra::filter(Arc::unwrap_or_clone(step.input), tests)
            }
            (_, step) => step,
        };
        let mut outcome = Ok(());
        for expr in step.expressions() {
            algebra::visit(&expr, |part| {
                if outcome.is_ok() {
                    outcome = refuse_changing(part);
                }
            });
        }
        outcome.map(|()| step)
    }
}

fn refuse_changing(expr: &Expr) -> Result<()> {
    let Some((call, _)) = Applied::of(expr) else { return Ok(()) };
    let name = call.function.name;
    let (message, hint) = match call.function.volatility {
        Volatility::Immutable => return Ok(()),
        Volatility::Stable => (
            format!("a view cannot hold {name}(), current_date or the like here"),
            "bound a column by now() and a constant number of days, hours or seconds, as in \
             WHERE ts > now() - INTERVAL '1 hour'",
        ),
        Volatility::Volatile => (
            format!("a view cannot hold {name}(), which is volatile"),
            "store its value in a table",
        ),
    };
    Err(Code::Unsupported.error(message).with_hint(hint))
}

/// The test as a call of `__clock`, if it compares a row's time with `now()` and an offset.
fn bound(test: &Expr, schema: &DFSchema) -> Option<Expr> {
    let (time, op, limit) = match test {
        Expr::Between(range) if !range.negated && has_now(test) => {
            let low = range.expr.clone().gt_eq(*range.low.clone());
            let high = range.expr.clone().lt_eq(*range.high.clone());
            let [low, high] = [low, high].map(|test| bound(&test, schema).unwrap_or(test));
            return Some(low.and(high));
        }
        Expr::BinaryExpr(pair) => match (has_now(&pair.left), has_now(&pair.right)) {
            (false, true) => (&pair.left, pair.op, &pair.right),
            (true, false) => (&pair.right, pair.op.swap()?, &pair.left),
            _ => return None,
        },
        _ => return None,
    };
    let (after, step) = match op {
        Operator::Gt => (false, 0),
        Operator::GtEq => (false, 1),
        Operator::Lt => (true, 1),
        Operator::LtEq => (true, 0),
        _ => return None,
    };
    let shift = lit(i64::checked_sub(step, offset(limit)?)?);
    let time = algebra::resolved("__add", vec![micros(*time.clone(), schema)?, shift], schema)?;
    Some(algebra::call("__clock", vec![time, lit(after)], DataType::Boolean))
}

/// A timestamp as microseconds since 1970.
fn micros(time: Expr, schema: &DFSchema) -> Option<Expr> {
    let data_type = type_of(&time, schema);
    matches!(data_type, DataType::Timestamp(..)).then(|| cast(time, &data_type, &DataType::Int64))
}

/// How far `limit` is from `now()`, in microseconds, if that is always the same.
fn offset(limit: &Expr) -> Option<i64> {
    let shifts = |part: &Expr| {
        ["now", "__add", "__subtract", "__cast"].iter().any(|name| is_call(part, name))
    };
    if has(limit, |part| has_now(part) && !shifts(part)) {
        return None;
    }
    let offset_at = |now: i64| match micros(at(limit.clone(), now), &DFSchema::empty())? {
        Expr::Literal(ScalarValue::Int64(value), _) => value?.checked_sub(now),
        _ => None,
    };
    // Months and years differ in length somewhere among these instants, and a date differs from them.
    const STRIDE_MICROS: i64 = 97 * 86_400_000_000 + 1;
    let first = offset_at(0)?;
    (1..16).all(|step| offset_at(step * STRIDE_MICROS) == Some(first)).then_some(first)
}
