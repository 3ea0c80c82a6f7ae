//! `now()`. A one-off query sees one instant. In a view it may only bound a column, and becomes the
//! time at which a row enters or leaves.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::{Column, DFSchema, ScalarValue};
use datafusion_expr::{Expr, LogicalPlan, Operator, Volatility, lit};
use viewmill_change::{Code, Result, cbor, types};
use viewmill_plan::Scalar;
use viewmill_plan::function::Applied;

use super::limits::{grain, local_days};
use crate::algebra::{
    self, HIDDEN, cast, folded, has, is_call, rewritten, type_of, with_expressions,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clock {
    /// Microseconds since 1970.
    At(i64),
    Moving,
}

pub(super) fn has_now(expr: &Expr) -> bool {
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
                let (mut rows, mut tests) = (Arc::unwrap_or_clone(step.input), Vec::new());
                let columns = rows.schema().columns();
                for test in algebra::conjuncts(&step.predicate) {
                    tests.push(bound(test, &mut rows).unwrap_or(test.clone()));
                }
                let is_wider = rows.schema().fields().len() > columns.len();
                let rows = algebra::filter(rows, tests);
                if is_wider { algebra::select(rows, columns) } else { rows }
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
            "bound a column by a time that never goes back, as in WHERE ts > now() - INTERVAL '1 hour' \
             or WHERE ts >= date_trunc('month', now())",
        ),
        Volatility::Volatile => (
            format!("a view cannot hold {name}(), which is volatile"),
            "store its value in a table",
        ),
    };
    Err(Code::Unsupported.error(message).with_hint(hint))
}

/// The test as calls of `__clock`, if it compares a row's time with one that follows `now()`. It may
/// need further columns in `rows`.
fn bound(test: &Expr, rows: &mut LogicalPlan) -> Option<Expr> {
    let mut both = |time: &Expr, low: &Expr, high: &Expr| {
        let tests = [time.clone().gt_eq(low.clone()), time.clone().lt_eq(high.clone())];
        Some(algebra::all_of(tests.map(|test| bound(&test, rows).unwrap_or(test)).into()))
    };
    let (time, op, limit) = match test {
        Expr::Between(range) if !range.negated && has_now(test) => {
            return both(&range.expr, &range.low, &range.high);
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
        Operator::Eq => {
            return grain(limit).filter(|grain| *grain > 1).and_then(|_| both(time, limit, limit));
        }
        _ => return None,
    };
    let time = timestamp(*time.clone(), rows.schema())?;
    let moment =
        |shift: i64| algebra::call("__moment", vec![time.clone(), lit(shift)], DataType::Int64);
    let clock = |moment: Expr, after: bool| {
        algebra::call("__clock", vec![moment, lit(after)], DataType::Boolean)
    };
    if let Some(offset) = offset(limit) {
        return Some(clock(moment(i64::checked_sub(step, offset)?), after));
    }
    if let Some((zone, days, rest)) = local_days(limit)
        && let Some(offset) = offset(&rest)
    {
        let args = vec![moment(i64::checked_sub(step, offset)?), lit(zone), lit(days), lit(after)];
        let ends = ["start", "end"].map(|name| Field::new(name, DataType::Int64, true));
        let stretches = algebra::call(
            "__stretches",
            args,
            types::list(DataType::Struct(Vec::from(ends).into())),
        );
        let column = Column::from_name(format!("stretch{HIDDEN}t{}", rows.schema().fields().len()));
        let wider = algebra::extend(rows.clone(), vec![(stretches, column.clone())]);
        *rows = algebra::unnest(wider, vec![column.clone()]);
        let [start, end] =
            [0, 1].map(|at| algebra::field(column.clone().into(), at, DataType::Int64));
        return Some(clock(start, true).and(clock(end, false)));
    }
    let grain = grain(limit)?;
    let now = Column::from_name("now");
    let schema = algebra::schema([(now.clone(), types::timestamptz())]);
    let limit =
        rewritten(
            *limit.clone(),
            |part| if is_call(&part, "now") { now.clone().into() } else { part },
        );
    let limit = cbor::encode(&Scalar::new(&timestamp(limit, &schema)?, &schema).ok()?).ok()?;
    let args = vec![moment(step), lit(ScalarValue::Binary(Some(limit))), lit(grain)];
    Some(clock(algebra::call("__reached", args, DataType::Int64), after))
}

/// A date or a timestamp as a timestamp.
fn timestamp(time: Expr, schema: &DFSchema) -> Option<Expr> {
    match type_of(&time, schema) {
        DataType::Timestamp(..) => Some(time),
        DataType::Date32 => Some(cast(time, &DataType::Date32, &types::TIMESTAMP)),
        _ => None,
    }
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
