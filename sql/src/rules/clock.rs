//! `now()`. A one-off query sees one instant. In a view it may only bound a column, and becomes the
//! time at which a row enters or leaves.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Operator, ScalarUDF, Volatility, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use viewmill_change::{Code, types};
use viewmill_plan::function::{self, Arithmetic, Planned};
use viewmill_plan::to_datafusion;

use super::map_expressions;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clock {
    /// Microseconds since 1970.
    At(i64),
    Moving,
}

fn is_now(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == "now")
}

fn has_now(expr: &Expr) -> bool {
    expr.exists(|part| Ok(is_now(part))).unwrap_or(false)
}

fn at(expr: Expr, micros: i64) -> Result<Transformed<Expr>> {
    let instant = lit(ScalarValue::TimestampMicrosecond(Some(micros), Some(types::UTC.into())));
    expr.transform_up(|part| {
        Ok(if is_now(&part) { Transformed::yes(instant.clone()) } else { Transformed::no(part) })
    })
}

impl Clock {
    pub(super) fn rewrite(self, node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
        let node = match (self, node) {
            (Clock::At(micros), node) => return map_expressions(node, |expr, _| at(expr, micros)),
            (_, LogicalPlan::Filter(filter)) if has_now(&filter.predicate) => {
                let tests = split_conjunction_owned(filter.predicate).into_iter().map(bound);
                let predicate =
                    conjunction(tests.collect::<Result<Vec<_>>>()?).expect("there is one");
                LogicalPlan::Filter(Filter::try_new(predicate, filter.input)?)
            }
            (_, node) => node,
        };
        node.apply_expressions(|expr| expr.apply(refuse_changing))?;
        Ok(Transformed::yes(node))
    }
}

fn refuse_changing(expr: &Expr) -> Result<TreeNodeRecursion> {
    let Expr::ScalarFunction(call) = expr else {
        return Ok(TreeNodeRecursion::Continue);
    };
    let name = call.name();
    let (message, hint) = match call.func.signature().volatility {
        Volatility::Immutable => return Ok(TreeNodeRecursion::Continue),
        Volatility::Stable => (
            format!("a view cannot hold {name}() here"),
            "bound a column by now() and a constant number of days, hours or seconds, as in \
             WHERE ts > now() - INTERVAL '1 hour'",
        ),
        Volatility::Volatile => (
            format!("a view cannot hold {name}(), which is volatile"),
            "store its value in a table",
        ),
    };
    Err(to_datafusion(Code::Unsupported.error(message).with_hint(hint)))
}

/// The test as a [`Planned::Clock`], if it compares a row's time with `now()` and an offset.
fn bound(test: Expr) -> Result<Expr> {
    let (time, op, limit) = match &test {
        Expr::Between(range) if !range.negated && has_now(&test) => {
            let (value, low, high) = (*range.expr.clone(), *range.low.clone(), *range.high.clone());
            return Ok(bound(value.clone().gt_eq(low))?.and(bound(value.lt_eq(high))?));
        }
        Expr::BinaryExpr(pair) => match (has_now(&pair.left), pair.op.swap(), has_now(&pair.right))
        {
            (false, _, true) => (&pair.left, pair.op, &pair.right),
            (true, Some(swapped), false) => (&pair.right, swapped, &pair.left),
            _ => return Ok(test),
        },
        _ => return Ok(test),
    };
    let (after, step) = match op {
        Operator::Gt => (false, 0),
        Operator::GtEq => (false, 1),
        Operator::Lt => (true, 1),
        Operator::LtEq => (true, 0),
        _ => return Ok(test),
    };
    let Some(offset) = offset(limit) else {
        return Ok(test);
    };
    let time =
        ScalarUDF::from(Arithmetic::Add).call(vec![micros(*time.clone())?, lit(step - offset)]);
    Ok(ScalarUDF::from(Planned::Clock).call(vec![time, lit(after)]))
}

/// Adding no time refuses a value that is not a date or a timestamp.
fn micros(time: Expr) -> Result<Expr> {
    let instant = ScalarUDF::from(Arithmetic::Add)
        .call(vec![time, lit(ScalarValue::new_interval_mdn(0, 0, 0))]);
    function::cast(instant, &DataType::Int64)
}

/// How far `limit` is from `now()`, in microseconds, if that is always the same.
fn offset(limit: &Expr) -> Option<i64> {
    let shifts = |part: &Expr| match part {
        Expr::ScalarFunction(call) => {
            ["now", "__add", "__subtract", "__cast"].contains(&call.name())
        }
        other => !has_now(other),
    };
    if limit.exists(|part| Ok(has_now(part) && !shifts(part))).ok()? {
        return None;
    }
    let simplifier = ExprSimplifier::new(SimplifyContext::default());
    let offset_at = |now: i64| {
        let value = micros(at(limit.clone(), now).ok()?.data).ok()?;
        match simplifier.simplify(simplifier.coerce(value, &DFSchema::empty()).ok()?).ok()? {
            Expr::Literal(ScalarValue::Int64(value), _) => value?.checked_sub(now),
            _ => None,
        }
    };
    // Months and years differ in length somewhere among these instants, and a date differs from them.
    const STRIDE_MICROS: i64 = 97 * 86_400_000_000 + 1;
    let first = offset_at(0)?;
    (1..16).all(|step| offset_at(step * STRIDE_MICROS) == Some(first)).then_some(first)
}
