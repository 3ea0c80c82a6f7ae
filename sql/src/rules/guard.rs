//! An expression that can fail runs only on the rows that reach it. DataFusion would run the right
//! side of `b <> 0 AND a / b > 1`, or the argument of a filtered aggregate, on a whole batch.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    BinaryExpr, Case, Expr, ExprSchemable, LogicalPlan, Operator, ScalarUDF, binary_expr, lit,
};
use viewmill_plan::function::Conversion;

use super::map_expressions;

pub(super) fn rewrite(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let node = match node {
        LogicalPlan::Filter(mut filter) => {
            filter.predicate = test(filter.predicate);
            LogicalPlan::Filter(filter)
        }
        LogicalPlan::Join(mut join) => {
            join.filter = join.filter.map(test);
            LogicalPlan::Join(join)
        }
        other => other,
    };
    map_expressions(node, |expr, schema| {
        expr.transform_up(|part| value(part, schema).map(Transformed::yes))
    })
}

fn can_fail(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::ScalarFunction(_) | Expr::Cast(_)))).unwrap_or(true)
}

fn case(arms: Vec<(Expr, Expr)>, operand: Option<Expr>, other: Option<Expr>) -> Expr {
    let arms = arms.into_iter().map(|(when, then)| (Box::new(when), Box::new(then))).collect();
    Expr::Case(Case::new(operand.map(Box::new), arms, other.map(Box::new)))
}

/// The tests that must all hold for `test` to, in the order in which they are tried.
pub(crate) fn conjuncts(test: &Expr) -> Vec<&Expr> {
    match test {
        Expr::Alias(alias) => conjuncts(&alias.expr),
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            [conjuncts(left), conjuncts(right)].concat()
        }
        Expr::Case(Case { expr: None, when_then_expr, else_expr: None })
            if when_then_expr.len() == 1 =>
        {
            [conjuncts(&when_then_expr[0].0), conjuncts(&when_then_expr[0].1)].concat()
        }
        other => vec![other],
    }
}

/// Guards a test of which only truth matters, so that NULL is as good as false.
fn test(expr: Expr) -> Expr {
    let mut tests: Vec<Expr> = conjuncts(&expr).into_iter().cloned().collect();
    tests.sort_by_key(can_fail);
    let either = |part: Expr| match part {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => match can_fail(&right) {
            true => case(vec![(test(*left), lit(true))], None, Some(test(*right))),
            false => test(*left).or(*right),
        },
        other => other,
    };
    let both = |before: Expr, next: Expr| {
        if can_fail(&next) { case(vec![(before, next)], None, None) } else { before.and(next) }
    };
    tests.into_iter().map(either).reduce(both).expect("there is a test")
}

fn value(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(match expr {
        // The right side is written twice, so one that is itself guarded is left, or they would pile up.
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right })
            if can_fail(&right) && !right.exists(|part| Ok(matches!(part, Expr::Case(_))))? =>
        {
            let decides = op == Operator::Or;
            let unknown = binary_expr(lit(ScalarValue::Boolean(None)), op, *right.clone());
            case(
                vec![(lit(decides), lit(decides)), (lit(!decides), *right)],
                Some(*left),
                Some(unknown),
            )
        }
        Expr::AggregateFunction(mut call) => {
            let params = &mut call.params;
            let inputs =
                params.args.iter_mut().chain(params.order_by.iter_mut().map(|sort| &mut sort.expr));
            if let Some(filter) = &params.filter {
                for input in inputs.filter(|input| can_fail(input)) {
                    *input = case(vec![(*filter.clone(), std::mem::take(input))], None, None);
                }
            }
            Expr::AggregateFunction(call)
        }
        // A processor may make a NaN with its sign set, which would sort below every number.
        Expr::ScalarFunction(ref call)
            if !call.name().starts_with("__")
                && expr.get_type(schema).is_ok_and(|t| t.is_floating()) =>
        {
            ScalarUDF::from(Conversion::OneNan).call(vec![expr])
        }
        other => other,
    })
}
