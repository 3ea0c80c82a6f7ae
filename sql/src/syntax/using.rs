//! `USING` and `NATURAL`, whose join columns become one. DataFusion keeps both, and shows whichever
//! comes first, which after an outer join may be the NULL one.

use std::ops::ControlFlow;

use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{self as logical, JoinType, LogicalPlan};
use viewmill_change::{Code, Result};
use viewmill_plan::function;

use super::template;
use crate::ast::{
    self, Expr, JoinConstraint, JoinOperator, SelectItem, TableFactor, TableWithJoins,
};
use crate::name::folded;
use crate::rules::{columns, project};
use crate::unsupported;

/// The alias that marks a join for [`MergeColumns`].
const MARK: &str = "\u{1}using";

/// A join's constraint, and whether it keeps the unmatched rows of its left side and of its right.
fn constraint(join: &ast::Join) -> Option<(&JoinConstraint, [bool; 2])> {
    use JoinOperator::*;
    match &join.join_operator {
        Join(on) | Inner(on) => Some((on, [false, false])),
        Left(on) | LeftOuter(on) => Some((on, [true, false])),
        Right(on) | RightOuter(on) => Some((on, [false, true])),
        FullOuter(on) => Some((on, [true, true])),
        _ => None,
    }
}

/// Marks the joins of `select` whose columns are to be merged.
pub(super) fn mark(select: &mut ast::Select, order: Option<&ast::OrderBy>) -> Result<()> {
    fn all_joins(
        table: &mut TableWithJoins,
        visit: &mut dyn FnMut(&mut TableWithJoins) -> Result<()>,
    ) -> Result<()> {
        for part in [&mut table.relation]
            .into_iter()
            .chain(table.joins.iter_mut().map(|join| &mut join.relation))
        {
            match part {
                TableFactor::NestedJoin { alias: Some(alias), .. } if alias.name.value == MARK => {}
                TableFactor::NestedJoin { table_with_joins, .. } => {
                    all_joins(table_with_joins, visit)?
                }
                _ => {}
            }
        }
        visit(table)
    }
    if select.from.iter().all(|table| {
        table.joins.is_empty() && !matches!(table.relation, TableFactor::NestedJoin { .. })
    }) {
        return Ok(());
    }
    let mut qualified = Vec::new();
    let mut note = |expr: &Expr| {
        qualified.extend(if let Expr::CompoundIdentifier(parts) = expr {
            parts.last().map(folded)
        } else {
            None
        });
        ControlFlow::<()>::Continue(())
    };
    let _ = ast::visit_expressions(&*select, &mut note);
    let _ = order.map(|order| ast::visit_expressions(order, &mut note));
    let has = |test: fn(&SelectItem) -> bool| select.projection.iter().any(test);
    let (star, table_star) = (
        has(|item| matches!(item, SelectItem::Wildcard(_))),
        has(|item| matches!(item, SelectItem::QualifiedWildcard(..))),
    );
    let mut rewrite = |table: &mut TableWithJoins| {
        for join in std::mem::take(&mut table.joins) {
            let names_a_side = |names: &[ast::ObjectName]| {
                names
                    .iter()
                    .flat_map(|name| name.0.last()?.as_ident())
                    .any(|name| qualified.contains(&folded(name)))
            };
            let (apart, outer) = match constraint(&join) {
                Some((JoinConstraint::None, _)) => {
                    return Err(Code::Syntax
                        .error("a JOIN needs ON or USING")
                        .with_hint("or write CROSS JOIN"));
                }
                Some((JoinConstraint::Using(names), outer)) => {
                    (table_star || names_a_side(names), outer)
                }
                Some((JoinConstraint::Natural, outer)) => (table_star, outer),
                _ => (true, [false; 2]),
            };
            // Kept apart, a bare name means the left side's column, which is right unless that can be NULL.
            if apart && (outer[1] || outer[0] && star) {
                return Err(unsupported(
                    "naming one side's join column in this outer join with USING",
                )
                .with_hint("write the join with ON"));
            }
            table.joins.push(join);
            if !apart {
                let table_with_joins = Box::new(std::mem::replace(
                    table,
                    template::alone(template::table(vec!["t".into()].into())),
                ));
                table.relation = TableFactor::NestedJoin {
                    table_with_joins,
                    alias: Some(template::alias(template::quoted(MARK))),
                };
            }
        }
        Ok(())
    };
    select.from.iter_mut().try_for_each(|table| all_joins(table, &mut rewrite))
}

/// Gives a marked join its merged columns, and then the others of each side.
#[derive(Debug)]
pub(crate) struct MergeColumns;

impl RelationPlanner for MergeColumns {
    fn plan_relation(
        &self,
        table: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> datafusion::common::Result<RelationPlanning> {
        let mut plan = match table {
            TableFactor::NestedJoin { table_with_joins, alias: Some(alias) }
                if alias.name.value == MARK =>
            {
                context.plan(TableFactor::NestedJoin { table_with_joins, alias: None })?
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        if let LogicalPlan::Join(join) = &plan {
            let merged = |(left, right): &(logical::Expr, logical::Expr)| match join.join_type {
                JoinType::Right => right.clone(),
                JoinType::Full => function::named("coalesce")
                    .expect("DataFusion has it")
                    .call(vec![left.clone(), right.clone()])
                    .alias(left.qualified_name().1),
                _ => left.clone(),
            };
            let is_other = |column: &logical::Expr| {
                join.on.iter().all(|(left, right)| column != left && column != right)
            };
            let exprs = join
                .on
                .iter()
                .map(merged)
                .chain(columns(&join.schema).into_iter().filter(is_other))
                .collect();
            // Left as `USING`, it would have `*` hide columns once more.
            let join =
                logical::Join { join_constraint: logical::JoinConstraint::On, ..join.clone() };
            plan = project(LogicalPlan::Join(join), exprs)?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}
