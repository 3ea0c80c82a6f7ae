//! Turns every subquery into joins, innermost first, with SQL's rules for NULL and for no rows.
//!
//! A correlated subquery that can fail runs only for the outer rows that reach it, such as those for
//! which its arm of a `CASE` is taken.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::expr::SetComparison;
use datafusion_expr::{Expr, JoinType, LogicalPlan, Operator, lit};
use viewmill_change::Result;
use viewmill_plan::{from_datafusion, to_datafusion};

use super::domain::{self, Domain, is_correlated};
use super::{Watch, check_size};
use crate::algebra::{
    self, Groups, Names, Output, aggregate_call, columns, conjuncts, filter, has, is_over, same,
    subquery_of,
};
use crate::unsupported;

pub(super) fn remove(plan: LogicalPlan, watch: Watch) -> Result<LogicalPlan> {
    removed(plan, &mut Names::new("s"), watch)
}

fn removed(step: LogicalPlan, names: &mut Names, watch: Watch) -> Result<LogicalPlan> {
    watch()?;
    let step = algebra::try_with_inputs(step, |input| removed(input, names, watch))?;
    // The copies of one subquery stay equal, so that the step joins it only once.
    let mut done = Vec::<(Arc<LogicalPlan>, Arc<LogicalPlan>)>::new();
    let each = |inner: LogicalPlan| {
        let LogicalPlan::Subquery(mut inner) = inner else {
            unreachable!("it is given subqueries")
        };
        inner.subquery = match done.iter().find(|(before, _)| *before == inner.subquery) {
            Some((_, after)) => after.clone(),
            None => {
                let after = removed(inner.subquery.as_ref().clone(), names, watch);
                let after = Arc::new(after.map_err(to_datafusion)?);
                done.push((inner.subquery, after.clone()));
                after
            }
        };
        Ok(Transformed::yes(LogicalPlan::Subquery(inner)))
    };
    let step = step.map_subqueries(each).map_err(from_datafusion)?.data;
    rewrite(step, names)
}

fn has_subquery(expr: &Expr) -> bool {
    has(expr, |part| subquery_of(part).is_some())
}

fn rewrite(step: LogicalPlan, names: &mut Names) -> Result<LogicalPlan> {
    let has_own = step.expressions().iter().any(has_subquery);
    let is_lateral =
        matches!(&step, LogicalPlan::Join(join) if is_correlated(&join.right, join.left.schema()));
    if !has_own && !is_lateral {
        return Ok(step);
    }
    check_size(&step)?;
    let shown = step.schema().columns();
    let owned = Arc::unwrap_or_clone;
    let joined = match step {
        LogicalPlan::Join(mut join) if join.join_type == JoinType::Inner && has_own => {
            let tests = join.filter.take().into_iter().collect();
            return rewrite(filter(rewrite(LogicalPlan::Join(join), names)?, tests), names);
        }
        LogicalPlan::Join(join) if is_lateral && has_own => {
            // The condition of a left join only chooses among the rows of its right side.
            let as_outer = |part: Expr| match part {
                Expr::Column(column)
                    if let Ok((_, field)) =
                        join.left.schema().qualified_field_from_column(&column) =>
                {
                    Expr::OuterReferenceColumn(field.clone(), column)
                }
                other => other,
            };
            let tests = algebra::join_tests(&join)
                .into_iter()
                .map(|test| algebra::rewritten(test, as_outer));
            let right = rewrite(filter(join.right.as_ref().clone(), tests.collect()), names)?;
            return rewrite(
                algebra::join(owned(join.left), right, join.join_type, Vec::new()),
                names,
            );
        }
        LogicalPlan::Join(join) if is_lateral => match super::nearest::as_of(&join, names) {
            Some(joined) => joined,
            None => domain::lateral(&join, names)?,
        },
        LogicalPlan::Join(join) => {
            let tests = algebra::join_tests(&join);
            let mut sides = [join.left, join.right].map(owned);
            let tests = tests.into_iter().map(|test| on_one_side(test, &mut sides, names));
            let tests = tests.collect::<Result<_>>()?;
            let [left, right] = sides;
            algebra::join(left, right, join.join_type, tests)
        }
        LogicalPlan::Filter(step) => {
            // The rows so far may be computed twice, so a test that is left to chance comes last.
            let waits = |test: &Expr| has_subquery(test) || test.is_volatile();
            let (mut hard, plain): (Vec<_>, _) =
                conjuncts(&step.predicate).into_iter().cloned().partition(waits);
            hard.sort_by_key(Expr::is_volatile);
            let mut outer = Outer::new(filter(owned(step.input), plain), names);
            for test in hard {
                outer.require(test)?;
            }
            outer.plan
        }
        LogicalPlan::Projection(step) => {
            let mut outer = Outer::new(step.input.as_ref().clone(), names);
            let outputs = outer.replace_all(algebra::outputs(&step))?;
            algebra::project(outer.plan, outputs)
        }
        LogicalPlan::Aggregate(step) => {
            let mut outer = Outer::new(step.input.as_ref().clone(), names);
            let Groups { keys, sets, calls } = Groups::of(&step);
            let groups =
                Groups { keys: outer.replace_all(keys)?, sets, calls: outer.replace_all(calls)? };
            groups.over(outer.plan)
        }
        LogicalPlan::Window(step) => {
            let mut outer = Outer::new(step.input.as_ref().clone(), names);
            let mut calls = algebra::window_calls(&step);
            // The calls go on sharing their keys, and so one order among tied rows.
            let mut shared = None;
            for (call, _) in &mut calls {
                if let (Expr::WindowFunction(call), Some((partition, order))) =
                    (&mut *call, shared.clone())
                {
                    call.params.partition_by = partition;
                    call.params.order_by = order;
                }
                *call = outer.replace(std::mem::take(call), &[])?;
                if let Expr::WindowFunction(call) = call {
                    shared = Some((call.params.partition_by.clone(), call.params.order_by.clone()));
                }
            }
            algebra::window(outer.plan, calls)
        }
        _ => return Err(unsupported("a subquery in LIMIT or OFFSET")),
    };
    Ok(algebra::select(joined, shown))
}

/// Computes each subquery in an outer join's condition beside the one input that it uses.
fn on_one_side(test: Expr, sides: &mut [LogicalPlan; 2], names: &mut Names) -> Result<Expr> {
    let mut replace = |part: Expr| {
        let Some(subquery) = subquery_of(&part) else { return Ok(part) };
        let uses = |side: &LogicalPlan| {
            is_correlated(subquery, side.schema())
                || algebra::reads(&part).iter().any(|column| side.schema().has_column(column))
        };
        let side = match (uses(&sides[0]), uses(&sides[1])) {
            (true, true) => {
                return Err(unsupported(
                    "a subquery on both sides of an outer join, in its condition,",
                ));
            }
            (_, right) => &mut sides[usize::from(right)],
        };
        let mut outer = Outer::new(side.clone(), names);
        let value = outer.replace(part, &[])?;
        *side = outer.plan;
        Ok(value)
    };
    let replaced =
        test.transform_up(|part| replace(part).map(Transformed::yes).map_err(to_datafusion));
    Ok(replaced.map_err(from_datafusion)?.data)
}

/// The rows that subqueries are evaluated for, with a join for each so far.
struct Outer<'a> {
    rows: LogicalPlan,
    plan: LogicalPlan,
    /// Some of `rows` are no longer in `plan`.
    is_filtered: bool,
    /// Each scalar subquery that has been joined, with its guards and its value.
    scalars: Vec<(Arc<LogicalPlan>, Vec<Expr>, Expr)>,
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
        Self { plan: rows.clone(), rows, is_filtered: false, scalars: Vec::new(), names }
    }

    fn join(&mut self, right: Opened, kind: JoinType, more: Vec<Expr>) {
        let tests = [right.condition, more].concat();
        self.plan = algebra::join(std::mem::take(&mut self.plan), right.plan, kind, tests);
    }

    /// Keeps the rows that pass `test`.
    fn require(&mut self, test: Expr) -> Result<()> {
        match test {
            Expr::Exists(test) if is_correlated(&test.subquery.subquery, self.rows.schema()) => {
                let right = self.open(&test.subquery.subquery, &[])?;
                let kind = if test.negated { JoinType::LeftAnti } else { JoinType::LeftSemi };
                self.join(right, kind, Vec::new());
            }
            Expr::SetComparison(test) => {
                let (value, right) = self.operands(&test, &[])?;
                let matches = algebra::rows_compared(
                    value.into_iter().zip(right.values.clone()).collect(),
                    test.op,
                );
                self.join(
                    right,
                    JoinType::LeftSemi,
                    conjuncts(&matches).into_iter().cloned().collect(),
                );
            }
            other => {
                let test = self.replace(other, &[])?;
                self.plan = filter(std::mem::take(&mut self.plan), vec![test]);
            }
        }
        self.is_filtered = true;
        Ok(())
    }

    fn replace_all(&mut self, outputs: Vec<Output>) -> Result<Vec<Output>> {
        outputs.into_iter().map(|(expr, column)| Ok((self.replace(expr, &[])?, column))).collect()
    }

    /// `expr` with a column or two in place of each subquery. Only the rows that pass all of `guards`
    /// need its value.
    fn replace(&mut self, expr: Expr, guards: &[Expr]) -> Result<Expr> {
        if !has_subquery(&expr) {
            return Ok(expr);
        }
        let mut guards = guards.to_vec();
        let differs = |test: &Expr, truth: bool| {
            algebra::compared(test.clone(), Operator::IsDistinctFrom, lit(truth))
        };
        Ok(match expr {
            Expr::ScalarSubquery(query) => {
                let known = self.scalars.iter().find(|(other, theirs, _)| {
                    *other == query.subquery && guards.starts_with(theirs)
                });
                if let Some((_, _, value)) = known {
                    return Ok(value.clone());
                }
                let value = self.scalar(&query.subquery, &guards)?;
                self.scalars.push((query.subquery, guards, value.clone()));
                value
            }
            Expr::Exists(test) => {
                let right = self.open(&test.subquery.subquery, &guards)?;
                algebra::not_if(test.negated, self.exists(right, None))
            }
            Expr::SetComparison(test) => self.any(&test, &guards)?,
            Expr::BinaryExpr(mut pair) if matches!(pair.op, Operator::And | Operator::Or) => {
                *pair.left = self.replace(*pair.left, &guards)?;
                guards.push(differs(&pair.left, pair.op == Operator::Or));
                *pair.right = self.replace(*pair.right, &guards)?;
                Expr::BinaryExpr(pair)
            }
            Expr::Case(mut case) => {
                if let Some(operand) = &mut case.expr {
                    **operand = self.replace(std::mem::take(operand), &guards)?;
                }
                for (when, then) in &mut case.when_then_expr {
                    **when = self.replace(std::mem::take(when), &guards)?;
                    let test = match &case.expr {
                        Some(operand) => operand.as_ref().clone().eq(*when.clone()),
                        None => *when.clone(),
                    };
                    guards.push(test.clone());
                    **then = self.replace(std::mem::take(then), &guards)?;
                    guards.pop();
                    guards.push(differs(&test, true));
                }
                if let Some(other) = &mut case.else_expr {
                    **other = self.replace(std::mem::take(other), &guards)?;
                }
                Expr::Case(case)
            }
            Expr::ScalarFunction(mut call) if call.name() == "coalesce" => {
                for arg in &mut call.args {
                    *arg = self.replace(std::mem::take(arg), &guards)?;
                    guards.push(arg.clone().is_null());
                }
                Expr::ScalarFunction(call)
            }
            Expr::AggregateFunction(mut call) if let Some(test) = call.params.filter.clone() => {
                call.params.filter = None;
                let test = self.replace(*test, &guards)?;
                let mut replaced =
                    self.replace(Expr::AggregateFunction(call), std::slice::from_ref(&test))?;
                if let Expr::AggregateFunction(call) = &mut replaced {
                    call.params.filter = Some(Box::new(test));
                }
                replaced
            }
            other => {
                let each =
                    |part| self.replace(part, &guards).map(Transformed::yes).map_err(to_datafusion);
                other.map_children(each).map_err(from_datafusion)?.data
            }
        })
    }

    /// The fields of the value that is compared with a subquery's rows, and that subquery.
    fn operands(&mut self, test: &SetComparison, guards: &[Expr]) -> Result<(Vec<Expr>, Opened)> {
        let mut value = self.replace(*test.expr.clone(), guards)?;
        let right = self.open(&test.subquery.subquery, guards)?;
        // A key is computed for every row, so the guards move into it.
        if !guards.is_empty() && algebra::can_fail(&value) {
            value = guarded(value, guards);
        }
        let fields = test.subquery.subquery.schema().fields();
        let field = |at: usize| algebra::field(value.clone(), at, fields[at].data_type().clone());
        Ok((
            if fields.len() == 1 {
                vec![value.clone()]
            } else {
                (0..fields.len()).map(field).collect()
            },
            right,
        ))
    }

    /// `value op ANY (subquery)`: true for a match; otherwise NULL if a NULL could have hidden one.
    fn any(&mut self, test: &SetComparison, guards: &[Expr]) -> Result<Expr> {
        let (value, right) = self.operands(test, guards)?;
        let pairs = Vec::from_iter(value.into_iter().zip(right.values.clone()));
        let compared = algebra::rows_compared(pairs.clone(), test.op);
        let matches = self.exists(right.clone(), Some(compared.clone()));
        let unknown = match &pairs[..] {
            [(value, other)]
                if right.condition.is_empty() && is_over(other, right.plan.schema()) =>
            {
                let [all, known] = self.counted(right.plan, [lit(1i64), other.clone()]);
                all.clone().gt(known).or(value.clone().is_null().and(all.gt(lit(0i64))))
            }
            [(value, other)] => {
                let has_null = self.exists(right.clone(), Some(other.clone().is_null()));
                has_null.or(value.clone().is_null().and(self.exists(right, None)))
            }
            _ => self.exists(right, Some(compared.is_null())),
        };
        let arms = vec![(matches, lit(true)), (unknown, algebra::null(&DataType::Boolean))];
        Ok(algebra::case(arms, Some(lit(false))))
    }

    /// Whether the subquery has a row that passes `test`.
    fn exists(&mut self, right: Opened, test: Option<Expr>) -> Expr {
        let tests = right.condition.into_iter().chain(test.iter().flat_map(conjuncts).cloned());
        let (own, shared): (Vec<_>, Vec<_>) =
            tests.partition(|test| is_over(test, right.plan.schema()));
        let right = filter(right.plan, own);
        if shared.is_empty() {
            let [count] = self.counted(right, [lit(1i64)]);
            return count.gt(lit(0i64));
        }
        let mark = self.names.column("exists");
        let left = std::mem::take(&mut self.plan);
        self.plan = algebra::join_with(
            left,
            right,
            (JoinType::LeftMark, Some(mark.clone())),
            Vec::new(),
            shared,
        );
        Expr::Column(mark)
    }

    /// For each of `values`, the number of `rows` in which it is not NULL.
    fn counted<const N: usize>(&mut self, rows: LogicalPlan, values: [Expr; N]) -> [Expr; N] {
        let calls =
            values.map(|value| (aggregate_call("count", value), self.names.column("count")));
        let counts = algebra::aggregate(rows, Vec::new(), calls.to_vec());
        self.plan =
            algebra::join(std::mem::take(&mut self.plan), counts, JoinType::Inner, Vec::new());
        calls.map(|(_, count)| Expr::Column(count))
    }

    fn scalar(&mut self, subquery: &LogicalPlan, guards: &[Expr]) -> Result<Expr> {
        // An aggregate with no keys has one row, so it needs no check, and is known for no rows.
        let total = match subquery {
            LogicalPlan::Projection(step) => Some((&step.expr[0], step.input.as_ref())),
            _ => None,
        };
        let only = columns(subquery.schema()).remove(0);
        let (total, whole, input, calls) = match total.unwrap_or((&only, subquery)) {
            (value, whole @ LogicalPlan::Aggregate(all)) if all.group_expr.is_empty() => {
                (Some((value, &all.schema)), whole, all.input.as_ref(), all.aggr_expr.clone())
            }
            _ => (
                None,
                subquery,
                subquery,
                vec![aggregate_call("min", only.clone()), aggregate_call("count", lit(1i64))],
            ),
        };
        let domain = self.domain(whole, guards)?;
        let named =
            calls.iter().map(|call| (call.clone().unalias(), self.names.column("value"))).collect();
        let grouped = domain.group(input, Vec::new(), named, self.names)?;
        let right = self.aliased(grouped, &domain);
        let results = domain::defaulted(&calls, right.values.clone());
        let kind = if right.condition.is_empty() { JoinType::Inner } else { JoinType::Left };
        self.join(right, kind, Vec::new());
        Ok(match total {
            Some((value, schema)) => {
                domain::rebased(value.clone(), schema, &results, self.rows.schema())
            }
            None => {
                algebra::call("__single", results, subquery.schema().field(0).data_type().clone())
            }
        })
    }

    /// Whether the subquery must be kept from some of the outer rows.
    fn needs_guard(&self, subquery: &LogicalPlan, guards: &[Expr]) -> bool {
        (self.is_filtered || !guards.is_empty()) && domain::can_fail(subquery)
    }

    fn domain(&mut self, subquery: &LogicalPlan, guards: &[Expr]) -> Result<Domain> {
        if !self.needs_guard(subquery, guards) {
            return Domain::new(&self.rows, subquery, self.names);
        }
        let reaches = if guards.is_empty() { lit(true) } else { guarded(lit(true), guards) };
        let is_plain = !self.is_filtered && is_over(&reaches, self.rows.schema());
        let rows = if is_plain { &self.rows } else { &self.plan };
        Domain::new(&filter(rows.clone(), vec![reaches]), subquery, self.names)
    }

    fn open(&mut self, subquery: &LogicalPlan, guards: &[Expr]) -> Result<Opened> {
        // Most often only the WHERE clause looks outside, and it can be the join's condition.
        let (values, rows) = match subquery {
            LogicalPlan::Projection(step) => (step.expr.clone(), step.input.as_ref()),
            other => (columns(other.schema()), other),
        };
        if let LogicalPlan::Filter(filtered) = rows
            && is_correlated(subquery, self.rows.schema())
            && !is_correlated(&filtered.input, self.rows.schema())
            && !self.needs_guard(subquery, guards)
        {
            let tests = conjuncts(&filtered.predicate).into_iter().cloned();
            let (outward, own): (Vec<_>, _) = tests.partition(Expr::contains_outer);
            let plan = self.renamed(filter(filtered.input.as_ref().clone(), own));
            let new = columns(plan.schema());
            let rebased =
                |expr| domain::rebased(expr, filtered.input.schema(), &new, self.rows.schema());
            let values = values.into_iter().map(rebased).collect();
            return Ok(Opened {
                plan,
                values,
                condition: outward.into_iter().map(rebased).collect(),
            });
        }
        let domain = self.domain(subquery, guards)?;
        let pushed = domain.push(subquery, self.names)?;
        Ok(self.aliased(pushed, &domain))
    }

    /// A subquery whose last columns are the domain's.
    fn aliased(&mut self, pushed: LogicalPlan, domain: &Domain) -> Opened {
        let plan = self.renamed(pushed);
        let mut values = columns(plan.schema());
        let condition = domain.matching(values.split_off(values.len() - domain.width()));
        Opened { plan, values, condition }
    }

    fn renamed(&mut self, plan: LogicalPlan) -> LogicalPlan {
        let mut outputs = algebra::carried(plan.schema());
        for (_, column) in &mut outputs {
            *column = self.names.column(&column.name);
        }
        algebra::project(plan, outputs)
    }
}

/// `value` for the rows that pass `guards`, each of which is only tried on those that passed the last.
fn guarded(value: Expr, guards: &[Expr]) -> Expr {
    let tests = guards.iter().map(|test| same(test.clone(), lit(true))).collect();
    algebra::case(vec![(algebra::all_of(tests), value)], None)
}
