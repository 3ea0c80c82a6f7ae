//! Turns every subquery into joins, innermost first, with SQL's rules for NULL and for no rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::expr::SetQuantifier;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Case, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, ScalarUDF, binary_expr, col,
    lit, when,
};
use viewmill_plan::function::Planned;
use viewmill_plan::to_datafusion;

use super::domain::{self, Domain, filter, join};
use super::{aggregate, check_size, columns, project, unsupported};

pub(super) fn remove(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut names = Names(0);
    Ok(plan
        .transform_up_with_subqueries(|node| rewrite(node, &mut names).map(Transformed::yes))?
        .data)
}

/// Makes names that no other column or table has.
pub(super) struct Names(usize);

impl Names {
    pub fn next(&mut self) -> String {
        self.0 += 1;
        format!("__sq{}", self.0)
    }
}

fn has_subquery(expr: &Expr) -> bool {
    let is_one = |part: &Expr| {
        Ok(matches!(
            part,
            Expr::Exists(_)
                | Expr::InSubquery(_)
                | Expr::SetComparison(_)
                | Expr::ScalarSubquery(_)
        ))
    };
    expr.exists(is_one).unwrap_or(false)
}

fn rewrite(node: LogicalPlan, names: &mut Names) -> Result<LogicalPlan> {
    let node = match node {
        LogicalPlan::Aggregate(node)
            if node
                .aggr_expr
                .iter()
                .any(|call| call.contains_outer() && !call.any_column_refs()) =>
        {
            return unsupported(
                "an aggregate of only an outer query's columns, inside a subquery,",
            );
        }
        LogicalPlan::Join(join) if domain::is_correlated(&join.right, join.left.schema()) => {
            if join.filter.as_ref().is_some_and(has_subquery) {
                return unsupported("a subquery in the condition of a LATERAL join");
            }
            return domain::lateral(join, names);
        }
        node if !node.expressions().iter().any(has_subquery) => return Ok(node),
        node => node,
    };
    check_size(&node).map_err(to_datafusion)?;
    let output = columns(node.schema());
    let joined = match node {
        LogicalPlan::Filter(node) => {
            let (hard, plain): (Vec<_>, _) =
                split_conjunction_owned(node.predicate).into_iter().partition(has_subquery);
            let mut outer = Outer::new(filter(Arc::unwrap_or_clone(node.input), plain)?, names);
            hard.into_iter().try_for_each(|test| outer.require(test))?;
            outer.plan
        }
        LogicalPlan::Join(mut node) if node.join_type == JoinType::Inner => {
            let test = node.filter.take().into_iter().collect();
            return rewrite(filter(LogicalPlan::Join(node), test)?, names);
        }
        LogicalPlan::Join(node) => {
            let mut sides = [node.left, node.right].map(Arc::unwrap_or_clone);
            let mut tests = Vec::new();
            for test in split_conjunction_owned(node.filter.unwrap_or(lit(true))) {
                let test = test.transform_up(|part| on_one_side(part, &mut sides, names))?;
                tests.push(test.data);
            }
            let [left, right] = sides;
            join(left, right, node.join_type, tests)?
        }
        LogicalPlan::Projection(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Window(_) => {
            let mut outer = Outer::new(node.inputs()[0].clone(), names);
            let names = NamePreserver::new(&node);
            let node = node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(Transformed::yes(name.restore(outer.replace(expr)?)))
            })?;
            let node = node.data.map_children(|_| Ok(Transformed::yes(outer.plan.clone())))?.data;
            node.recompute_schema()?
        }
        _ => return unsupported("a subquery in VALUES or LIMIT"),
    };
    if columns(joined.schema()) == output { Ok(joined) } else { project(joined, output) }
}

/// Computes a subquery in an outer join's condition beside the one input that it uses.
fn on_one_side(
    part: Expr,
    sides: &mut [LogicalPlan; 2],
    names: &mut Names,
) -> Result<Transformed<Expr>> {
    let subquery = match &part {
        Expr::Exists(test) => &test.subquery,
        Expr::InSubquery(test) => &test.subquery,
        Expr::SetComparison(test) => &test.subquery,
        Expr::ScalarSubquery(subquery) => subquery,
        _ => return Ok(Transformed::no(part)),
    };
    let uses = |side: &LogicalPlan| {
        domain::is_correlated(&subquery.subquery, side.schema())
            || part.column_refs().iter().any(|column| side.schema().has_column(column))
    };
    let side = match (uses(&sides[0]), uses(&sides[1])) {
        (true, true) => {
            return unsupported("a subquery on both sides of an outer join, in its condition,");
        }
        (_, right) => &mut sides[usize::from(right)],
    };
    let mut outer = Outer::new(side.clone(), names);
    let value = outer.replace(part)?;
    *side = outer.plan;
    Ok(Transformed::yes(value))
}

/// The rows that subqueries are evaluated for, with a join for each so far.
struct Outer<'a> {
    rows: LogicalPlan,
    plan: LogicalPlan,
    names: &'a mut Names,
}

/// A subquery with no outer reference left, ready to be joined.
#[derive(Clone)]
struct Opened {
    plan: LogicalPlan,
    /// Its result columns.
    values: Vec<Expr>,
    /// Which of its rows belong to which outer row.
    condition: Vec<Expr>,
}

impl<'a> Outer<'a> {
    fn new(rows: LogicalPlan, names: &'a mut Names) -> Self {
        Self { plan: rows.clone(), rows, names }
    }

    fn join(&mut self, right: Opened, kind: JoinType, more: Vec<Expr>) -> Result<()> {
        self.plan = join(
            std::mem::take(&mut self.plan),
            right.plan,
            kind,
            [right.condition, more].concat(),
        )?;
        Ok(())
    }

    /// Keeps the rows that pass `test`.
    fn require(&mut self, test: Expr) -> Result<()> {
        match test {
            Expr::Exists(test)
                if domain::is_correlated(&test.subquery.subquery, self.rows.schema()) =>
            {
                let right = self.open(&test.subquery.subquery)?;
                self.join(
                    right,
                    if test.negated { JoinType::LeftAnti } else { JoinType::LeftSemi },
                    Vec::new(),
                )
            }
            Expr::InSubquery(test) if !test.negated => {
                let (value, right) =
                    (self.replace(*test.expr)?, self.open(&test.subquery.subquery)?);
                let equal = value.eq(only(&right.values)?);
                self.join(right, JoinType::LeftSemi, vec![equal])
            }
            // A row's `IN`, of which only the first arm can be true.
            Expr::Case(mut case) if case.expr.is_none() && is_true_only_at_first(&case) => {
                self.require(*case.when_then_expr.swap_remove(0).0)
            }
            other => {
                let test = self.replace(other)?;
                self.plan = filter(std::mem::take(&mut self.plan), vec![test])?;
                Ok(())
            }
        }
    }

    /// `expr` with a column or two in place of each subquery.
    fn replace(&mut self, expr: Expr) -> Result<Expr> {
        let negated = |negated: bool, test: Expr| if negated { !test } else { test };
        let replaced = expr.transform_up(|part| {
            Ok(Transformed::yes(match part {
                Expr::ScalarSubquery(subquery) => self.scalar(&subquery.subquery)?,
                Expr::Exists(test) => {
                    let right = self.open(&test.subquery.subquery)?;
                    negated(test.negated, self.exists(right, None)?)
                }
                Expr::InSubquery(test) => negated(
                    test.negated,
                    self.any(*test.expr, Operator::Eq, &test.subquery.subquery)?,
                ),
                Expr::SetComparison(test) => {
                    let all = test.quantifier == SetQuantifier::All;
                    let Some(op) = (if all { test.op.negate() } else { Some(test.op) }) else {
                        return unsupported("this operator before ALL");
                    };
                    negated(all, self.any(*test.expr, op, &test.subquery.subquery)?)
                }
                other => return Ok(Transformed::no(other)),
            }))
        });
        Ok(replaced?.data)
    }

    /// `value op ANY (subquery)`: true for a match; otherwise NULL if a NULL could have hidden one.
    fn any(&mut self, value: Expr, op: Operator, subquery: &LogicalPlan) -> Result<Expr> {
        let right = self.open(subquery)?;
        let other = only(&right.values)?;
        let matches =
            self.exists(right.clone(), Some(binary_expr(value.clone(), op, other.clone())))?;
        let has_null = self.exists(right.clone(), Some(other.is_null()))?;
        let unknown = has_null.or(value.is_null().and(self.exists(right, None)?));
        when(matches, lit(true))
            .when(unknown, lit(ScalarValue::Boolean(None)))
            .otherwise(lit(false))
    }

    /// Whether the subquery has a row that passes `test`.
    fn exists(&mut self, mut right: Opened, test: Option<Expr>) -> Result<Expr> {
        let name = self.names.next();
        let inner = |test: &Expr| {
            test.column_refs().iter().all(|column| right.plan.schema().has_column(column))
        };
        let (own, shared): (Vec<_>, Vec<_>) =
            right.condition.iter().cloned().chain(test).partition(inner);
        (right.plan, right.condition) = (filter(right.plan, own)?, shared);
        if right.condition.is_empty() {
            let count = LogicalPlanBuilder::new(right.plan)
                .aggregate(Vec::<Expr>::new(), [aggregate("count", lit(1i64))])?;
            let some = columns(count.schema()).remove(0).gt(lit(0i64)).alias(&name);
            self.join(
                Opened { plan: project(count.build()?, vec![some])?, ..right },
                JoinType::Inner,
                Vec::new(),
            )?;
        } else {
            self.join(right, JoinType::LeftMark, Vec::new())?;
            let mut kept = columns(self.plan.schema());
            let mark = kept.pop().expect("the join added a column").alias(&name);
            self.plan = project(std::mem::take(&mut self.plan), [kept, vec![mark]].concat())?;
        }
        Ok(col(name))
    }

    fn scalar(&mut self, subquery: &LogicalPlan) -> Result<Expr> {
        only(&columns(subquery.schema()))?;
        // An aggregate with no keys has one row, so it needs no check, and is known for no rows.
        let (value, input, calls) = match subquery {
            LogicalPlan::Projection(select)
                if let LogicalPlan::Aggregate(all) = select.input.as_ref()
                    && all.group_expr.is_empty() =>
            {
                (Some((&select.expr[0], &all.schema)), all.input.as_ref(), all.aggr_expr.clone())
            }
            _ => (
                None,
                subquery,
                vec![
                    aggregate("min", columns(subquery.schema()).remove(0)),
                    aggregate("count", lit(1i64)),
                ],
            ),
        };
        let domain = Domain::new(&self.rows, subquery, self.names)?;
        let grouped = domain.group(input, Vec::new(), calls.clone(), self.names)?;
        let right = self.aliased(grouped, &domain)?;
        let results = domain::defaulted(&calls, right.values.clone(), input.schema())?;
        let kind = if right.condition.is_empty() { JoinType::Inner } else { JoinType::Left };
        self.join(right, kind, Vec::new())?;
        match value {
            Some((value, schema)) => {
                domain::rebased(value.clone().unalias(), schema, &results, self.rows.schema())
            }
            None => Ok(ScalarUDF::from(Planned::Single).call(results)),
        }
    }

    fn open(&mut self, subquery: &LogicalPlan) -> Result<Opened> {
        // Most often only the WHERE clause looks outside, and it can be the join's condition.
        if let LogicalPlan::Projection(select) = subquery
            && let LogicalPlan::Filter(filtered) = select.input.as_ref()
            && domain::is_correlated(subquery, self.rows.schema())
            && !domain::is_correlated(&filtered.input, self.rows.schema())
        {
            let (outward, own): (Vec<_>, _) = split_conjunction_owned(filtered.predicate.clone())
                .into_iter()
                .partition(Expr::contains_outer);
            let plan = self.renamed(filter(filtered.input.as_ref().clone(), own)?)?;
            let new = columns(plan.schema());
            let rebased = |expr: Expr| {
                domain::rebased(expr.unalias(), filtered.input.schema(), &new, self.rows.schema())
            };
            let values = select.expr.iter().cloned().map(rebased).collect::<Result<_>>()?;
            let condition = conjunction(outward)
                .map(rebased)
                .transpose()?
                .map(split_conjunction_owned)
                .unwrap_or_default();
            return Ok(Opened { plan, values, condition });
        }
        let domain = Domain::new(&self.rows, subquery, self.names)?;
        let pushed = domain.push(subquery, self.names)?;
        self.aliased(pushed, &domain)
    }

    /// A subquery whose last columns are the domain's.
    fn aliased(&mut self, pushed: LogicalPlan, domain: &Domain) -> Result<Opened> {
        let plan = self.renamed(pushed)?;
        let mut values = columns(plan.schema());
        let condition = domain.matching(values.split_off(values.len() - domain.width()));
        Ok(Opened { plan, values, condition })
    }

    fn renamed(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let name = self.names.next();
        let renamed = |(at, column): (usize, Expr)| column.alias(format!("{name}_{at}"));
        let exprs = columns(plan.schema()).into_iter().enumerate().map(renamed).collect();
        LogicalPlanBuilder::new(project(plan, exprs)?).alias(name)?.build()
    }
}

fn is_true_only_at_first(case: &Case) -> bool {
    let mut results = case.when_then_expr.iter().map(|(_, result)| result).chain(&case.else_expr);
    results.next().is_some_and(|first| **first == lit(true))
        && results.all(|other| {
            **other == lit(false) || other.as_literal().is_some_and(ScalarValue::is_null)
        })
}

fn only(values: &[Expr]) -> Result<Expr> {
    match values {
        [value] => Ok(value.clone()),
        _ => plan_err!("a subquery must give one column here, not {}", values.len()),
    }
}
