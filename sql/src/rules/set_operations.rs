//! `INTERSECT`, `EXCEPT` and `DISTINCT ON`. DataFusion plans the first two without counting copies,
//! and the third with an aggregate that cannot be retracted.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{NullEquality, Result};
use datafusion::logical_expr::{
    Distinct, Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, ScalarUDF, col, lit, when,
};
use viewmill_plan::function::{Arithmetic, Planned};

use super::{aggregate, columns, numbered, project, project_as};

pub(super) fn rewrite(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    Ok(Transformed::yes(match node {
        // Only a set operation makes a join in which NULL equals NULL.
        LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull => {
            counted(&join)?
        }
        LogicalPlan::Distinct(Distinct::On(on)) => {
            let mut keys = on.sort_expr.unwrap_or_default();
            let order = keys.split_off(on.on_expr.len().min(keys.len()));
            let first = numbered(Arc::unwrap_or_clone(on.input), on.on_expr, order, 0, 1)?;
            let sorted = if keys.is_empty() {
                first
            } else {
                LogicalPlanBuilder::new(first).sort(keys)?.build()?
            };
            project_as(sorted, on.select_expr, &on.schema)?
        }
        other => other,
    }))
}

/// Counts each row's copies on both sides, and repeats it as often as is left.
fn counted(join: &Join) -> Result<LogicalPlan> {
    let names: Vec<String> =
        (0..join.on.len()).map(|position| format!("__set{position}")).collect();
    let values: Vec<Expr> = names.iter().map(col).collect();
    let tagged = |side: &LogicalPlan, is_left: bool| {
        let renamed =
            columns(side.schema()).into_iter().zip(&names).map(|(value, name)| value.alias(name));
        project(side.clone(), renamed.chain([lit(is_left).alias("__left")]).collect())
    };
    let counts = [
        aggregate("countif", col("__left")).alias("__a"),
        aggregate("countif", !col("__left")).alias("__b"),
    ];
    let (left, right) = (col("__a"), col("__b"));
    let copies = match join.join_type {
        JoinType::LeftSemi => when(left.clone().lt(right.clone()), left).otherwise(right)?,
        _ => ScalarUDF::from(Arithmetic::Subtract).call(vec![left, right]),
    };
    let copies = ScalarUDF::from(Planned::Copies).call(vec![copies]).alias("__copies");
    let repeated = LogicalPlanBuilder::new(tagged(&join.left, true)?)
        .union(tagged(&join.right, false)?)?
        .aggregate(values.clone(), counts)?
        .project(values.iter().cloned().chain([copies]))?
        .unnest_column("__copies")?;
    project_as(repeated.build()?, values, &join.schema)
}
