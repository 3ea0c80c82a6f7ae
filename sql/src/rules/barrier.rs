//! A view may hide rows from a reader who has no grant on what lies under it. The optimizer would
//! move that reader's tests down among those rows, where a failure would tell of them.
//!
//! So such a view's query is marked. Where a test above it can fail, the mark becomes a `LIMIT` that
//! nothing is moved through. Elsewhere it is dropped, and costs nothing.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, Limit, LogicalPlan, SubqueryAlias, lit};

/// The alias that is the mark.
pub(crate) const BARRIER: &str = "\u{1}barrier";
/// Functions that fail on no value.
const SAFE: [&str; 5] = ["__key", "__coalesce", "lower", "upper", "starts_with"];

fn can_fail(node: &LogicalPlan) -> bool {
    use datafusion::logical_expr::Operator::*;
    let schema = merge_schema(&node.inputs());
    let is_risky = |part: &Expr| {
        Ok(match part {
            Expr::ScalarFunction(call) => !SAFE.contains(&call.name()),
            Expr::Cast(cast) => {
                !cast.expr.get_type(&schema)?.is_integer()
                    || *cast.field.data_type() != arrow::datatypes::DataType::Int64
            }
            Expr::BinaryExpr(pair) => !matches!(
                pair.op,
                And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
            ),
            Expr::Like(test) => test.pattern.as_literal().is_none(),
            other => matches!(
                other,
                Expr::Negative(_) | Expr::SimilarTo(_) | Expr::HigherOrderFunction(_)
            ),
        })
    };
    let exprs = if let LogicalPlan::Aggregate(node) = node {
        node.group_expr.clone()
    } else {
        node.expressions()
    };
    exprs.iter().any(|expr| expr.exists(is_risky).unwrap_or(true))
}

pub(super) fn settle(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_marked = plan.exists(|node| {
        Ok(matches!(node, LogicalPlan::SubqueryAlias(node) if node.alias.table() == BARRIER))
    })?;
    if is_marked { visit(plan, false, false) } else { Ok(plan) }
}

/// Above the node there may be a test, and something that it would take down with it that can fail.
fn visit(node: LogicalPlan, is_tested: bool, is_risky: bool) -> Result<LogicalPlan> {
    match node {
        LogicalPlan::SubqueryAlias(SubqueryAlias { input, alias, .. })
            if alias.table() == BARRIER =>
        {
            let mut input = Arc::new(visit(Arc::unwrap_or_clone(input), false, false)?);
            if is_risky {
                input = Arc::new(LogicalPlan::Limit(Limit {
                    skip: None,
                    fetch: Some(Box::new(lit(i64::MAX))),
                    input,
                }));
            }
            SubqueryAlias::try_new(input, alias).map(LogicalPlan::SubqueryAlias)
        }
        node => {
            let is_tested =
                is_tested || matches!(node, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
            let is_risky = is_risky || is_tested && can_fail(&node);
            Ok(node
                .map_children(|child| visit(child, is_tested, is_risky).map(Transformed::yes))?
                .data)
        }
    }
}
