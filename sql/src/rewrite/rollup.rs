//! Builds a query's result from a view that has its rows, if the view also has its values.
//!
//! The view's own columns are tried first. Failing that, the groups of its last operator are read:
//! their keys, each aggregate's value, and the state behind a value. Merging states gives a mean, a
//! float sum or a top-N exactly as the rows themselves would.

use std::borrow::Cow;
use std::collections::HashMap;

use arrow::datatypes::DataType;
use datafusion_common::Column;
use datafusion_common::tree_node::TreeNode;
use datafusion_expr::{Expr, JoinType, LogicalPlan, SkipType, lit};
use viewmill_change::types;
use viewmill_plan::GroupPart;

use super::implication::{implies, pins};
use super::matching::shown;
use super::reading::{Computed, Conditions, Reading, Regrouping, called};
use super::shape::{Grouping, Shape, group_column};
use super::{Reason, Rewritable};
use crate::algebra::{self, Groups, HIDDEN, type_of};
use crate::relation::{Provider, Relation};

const VIEW: &str = "view";

pub(super) struct Match<'a> {
    /// In these two, each column is written as the first of those that the query makes equal.
    pub query: Cow<'a, Shape>,
    pub view: Cow<'a, Shape>,
    /// The view with its own columns.
    pub named: Cow<'a, Shape>,
    pub firsts: HashMap<Column, Column>,
    /// Each class of equal columns, in the parts that the view has made equal already.
    pub equal: Vec<Vec<Vec<Column>>>,
    /// The query's tests that the view has not applied, and its leaves that the view does not have.
    pub tests: Vec<Expr>,
    pub others: Vec<usize>,
    pub is_shown: bool,
}

pub(super) fn stored_column(name: String) -> Expr {
    Expr::Column(Column::new(Some(VIEW), name))
}

fn has_aggregate(expr: &Expr) -> bool {
    expr.exists(|part| Ok(matches!(part, Expr::AggregateFunction(_)))).unwrap_or(true)
}

impl Match<'_> {
    pub fn plan(
        &self,
        stored: &Rewritable,
        relation: &dyn Fn() -> Option<Relation>,
    ) -> Result<LogicalPlan, Reason> {
        let (query, view) = (&self.query, &self.view);
        match (&query.grouping, &view.grouping) {
            (_, Some(Grouping { sets: Some(_), .. })) => return Err("it has grouping sets".into()),
            (None, Some(_)) => return Err("it is grouped, and the query needs single rows".into()),
            (_, None)
                if view.tests.is_empty()
                    && view.top.is_none()
                    && matches!(&view.leaves[..], [leaf] if leaf.relation.as_ref().is_some_and(|relation| relation.is_view)) =>
            {
                return Err("it has as many rows as the view that it reads".into());
            }
            _ => {}
        }
        let names = stored.definition.names.iter().cloned().map(stored_column);
        let outputs = |shape: &Shape| {
            Vec::from_iter(
                shape.outputs.iter().map(|output| shape.inlined(output)).zip(names.clone()),
            )
        };
        let outcome = self.read(outputs(view), outputs(&self.named), None, relation);
        let Some((Grouping { keys, calls, .. }, (key_count, lowered, input))) = view
            .grouping
            .as_ref()
            .zip(stored.groups.as_ref())
            .filter(|_| outcome.is_err() && view.top.is_none())
        else {
            return outcome;
        };
        // The operator was planned apart from this shape, perhaps by an earlier release.
        let is_alike = |(call, lowered): (&Expr, &viewmill_plan::Call)| {
            called(call).is_some_and(|call| {
                call.aggregate == lowered.aggregate
                    && call.distinct == lowered.distinct
                    && call.filter.is_some() == lowered.filter.is_some()
            })
        };
        if keys.len() != *key_count
            || calls.len() != lowered.len()
            || !calls.iter().zip(lowered).all(is_alike)
        {
            return outcome;
        }
        let parts = |shape: &Shape| {
            let parts =
                (0..keys.len()).map(GroupPart::Key).chain((0..calls.len()).map(GroupPart::Value));
            Vec::from_iter(
                shape
                    .grouping
                    .iter()
                    .flat_map(|grouping| grouping.keys.iter().chain(&grouping.calls))
                    .cloned()
                    .zip(parts.map(|part| stored_column(part.name()))),
            )
        };
        self.read(parts(view), parts(&self.named), Some((lowered, input)), relation)
    }

    /// `stored` pairs each column that can be read with what it is, and `named` does so in the view's own terms.
    fn read(
        &self,
        stored: Vec<(Expr, Expr)>,
        named: Vec<(Expr, Expr)>,
        groups: Option<(&[viewmill_plan::Call], &viewmill_plan::Plan)>,
        relation: &dyn Fn() -> Option<Relation>,
    ) -> Result<LogicalPlan, Reason> {
        let view = &self.view;
        let (values, mut plain): (Vec<_>, Vec<_>) =
            stored.into_iter().partition(|(expr, _)| has_aggregate(expr));
        let keys = view.grouping.as_ref().map_or(&[][..], |grouping| &grouping.keys);
        if keys.iter().any(|key| self.has_equal_forms(key)) {
            // What it worked out from one form of a key may not hold for the others.
            plain.retain(|(expr, _)| keys.contains(expr));
        }
        let mut tests = Vec::new();
        for parts in self.equal.iter().filter(|parts| parts.len() > 1) {
            let side = |part: &Vec<Column>| {
                let readable = |column: &Column| {
                    if self.is_other(column) {
                        Some(Expr::Column(column.clone()))
                    } else {
                        named
                            .iter()
                            .find(|(expr, _)| expr.try_as_col() == Some(column))
                            .map(|(_, stored)| stored.clone())
                    }
                };
                part.iter().find_map(readable).ok_or_else(|| {
                    format!("it does not keep {}, on which the query joins", part[0].name)
                })
            };
            let sides = parts.iter().map(side).collect::<Result<Vec<_>, _>>()?;
            tests.extend(sides.windows(2).map(|pair| pair[0].clone().eq(pair[1].clone())));
            plain.push((Expr::Column(self.firsts[&parts[0][0]].clone()), sides[0].clone()));
        }
        let mut reading = Reading { found: self, plain, values, groups, states: Vec::new() };
        for test in &self.tests {
            tests.push(reading.compute(test, false).map_err(|missing| {
                format!("it does not keep {missing}, on which the query filters")
            })?);
        }
        let is_exact = self.is_exact(&reading)?;
        if view.top.is_some() && !(is_exact && tests.is_empty() && self.has_same_top()) {
            return Err("its LIMIT keeps only some rows, and the query may need others".into());
        }
        let (ons, result) = (reading.conditions()?, reading.result(is_exact)?);
        let view = reading.provider(relation().ok_or("it has been dropped")?);
        Ok(self.assemble(view, tests, ons, result))
    }

    pub fn is_other(&self, column: &Column) -> bool {
        self.others.iter().any(|&at| column.relation.as_ref() == Some(&self.query.leaves[at].name))
    }

    pub fn has_equal_forms(&self, expr: &Expr) -> bool {
        types::has_equal_forms(&type_of(expr, &self.query.schema))
    }

    /// Whether each row of the view is at most one row of the result. It fails if that is needed and not so.
    fn is_exact(&self, reading: &Reading) -> Result<bool, Reason> {
        let (query, view) = (&self.query, &self.view);
        let Some((wanted, kept)) = query.grouping.as_ref().zip(view.grouping.as_ref()) else {
            return Ok(query.grouping.is_none() && self.others.is_empty());
        };
        if kept.keys.is_empty()
            && !(wanted.keys.is_empty() && wanted.sets.is_none() && self.others.is_empty())
        {
            return Err("it has no GROUP BY, and the query has".into());
        }
        let is_fixed = |key: &Expr| {
            wanted.keys.contains(key) || query.tests.iter().any(|test| pins(test, key))
        };
        // With no keys there is a row even where no group passes.
        let gives_rows = !wanted.keys.is_empty() || kept.keys.is_empty() && self.tests.is_empty();
        let is_exact = gives_rows
            && wanted.sets.is_none()
            && self.others.is_empty()
            && kept.keys.iter().all(is_fixed)
            && wanted.keys.iter().all(|key| reading.compute(key, true).is_ok());
        let having = Vec::from_iter(
            wanted.having.iter().filter(|_| is_exact).map(|test| query.inlined(test)),
        );
        let known = Vec::from_iter(having.iter().chain(&query.tests));
        let is_needless = |test: &Expr| implies(&known, test) && (is_exact || !has_aggregate(test));
        match kept.having.iter().map(|test| view.inlined(test)).find(|test| !is_needless(test)) {
            Some(test) => Err(format!(
                "it keeps only the groups where {}, and the query needs others",
                shown(&test)
            )),
            None => Ok(is_exact),
        }
    }

    /// Whether the view's first rows begin with the query's.
    fn has_same_top(&self) -> bool {
        let (query, view) = (&self.query, &self.view);
        let (Some((wanted, count)), Some((kept, limit)), LogicalPlan::Limit(node)) =
            (&query.top, &view.top, &view.node)
        else {
            return false;
        };
        let order = |shape: &Shape, order: &[datafusion_expr::SortExpr]| {
            Vec::from_iter(order.iter().map(|key| key.with_expr(shape.inlined(&key.expr))))
        };
        let all = |shape: &Shape, exprs: &[Expr]| {
            Vec::from_iter(exprs.iter().map(|expr| shape.inlined(expr)))
        };
        let having =
            |shape: &Shape| shape.grouping.as_ref().map(|grouping| all(shape, &grouping.having));
        let (order, outputs, is_alike) = (
            order(query, wanted),
            all(query, &query.outputs),
            order(query, wanted) == order(view, kept),
        );
        let is_total = query
            .grouping
            .as_ref()
            .map_or(&outputs, |grouping| &grouping.keys)
            .iter()
            .all(|expr| order.iter().any(|key| key.expr == *expr));
        let ties_agree = is_total || self.is_shown && outputs == all(view, &view.outputs);
        is_alike
            && ties_agree
            && count <= limit
            && having(query) == having(view)
            && matches!(node.get_skip_type(), Ok(SkipType::Literal(0)))
    }

    fn assemble(
        &self,
        view: Provider,
        mut tests: Vec<Expr>,
        ons: Conditions,
        result: Computed,
    ) -> LogicalPlan {
        let mut plan = view.into_step(VIEW);
        for (at, on) in ons {
            let leaf = &self.query.leaves[at];
            let named = algebra::columns(leaf.plan.schema()).into_iter().zip(leaf.columns());
            let rows = algebra::project(leaf.plan.clone(), named.collect());
            plan = match on {
                None => algebra::join(plan, rows, JoinType::Inner, Vec::new()),
                Some(on) => {
                    let ready = tests
                        .extract_if(.., |test| algebra::is_over(test, plan.schema()))
                        .collect();
                    algebra::join(algebra::filter(plan, ready), rows, JoinType::Left, on)
                }
            };
        }
        plan = algebra::filter(plan, tests);
        if let Some(regrouping) = result.grouping {
            plan = self.regrouped(plan, regrouping);
        }
        plan = algebra::filter(plan, result.having);
        let top = match &self.query.node {
            LogicalPlan::Limit(limit)
                if let LogicalPlan::Sort(sort) = limit.input.as_ref()
                    && self.query.top.is_some() =>
            {
                Some((limit, sort))
            }
            _ => None,
        };
        let schema = self.query.node.schema();
        let outputs = result.outputs.into_iter().zip(schema.fields());
        let outputs =
            outputs.map(|(value, field)| converted(value, &plan, field.data_type())).collect();
        plan = algebra::project_as(plan, outputs, schema);
        let Some((limit, sort)) = top else { return plan };
        algebra::limit(
            algebra::sort(plan, sort.expr.clone()),
            limit.skip.as_deref().cloned(),
            limit.fetch.as_deref().cloned(),
        )
    }

    /// The query's groups, under the names of the [`group_column`]s.
    fn regrouped(&self, rows: LogicalPlan, Regrouping { keys, calls }: Regrouping) -> LogicalPlan {
        let wanted = self.query.grouping.as_ref().expect("only a grouping is regrouped");
        let name = |stem: &str, at: usize| Column::from_name(format!("{stem}{HIDDEN}r{at}"));
        let grouped = Groups {
            keys: keys.into_iter().enumerate().map(|(at, key)| (key, name("key", at))).collect(),
            sets: wanted.sets.clone(),
            calls: calls
                .iter()
                .enumerate()
                .map(|(at, (call, _))| (call.clone(), name("call", at)))
                .collect(),
        }
        .over(rows);
        let mut values = algebra::columns(grouped.schema());
        let first_call = values.len() - calls.len();
        for ((value, call), (_, is_count)) in
            values[first_call..].iter_mut().zip(&wanted.calls).zip(calls)
        {
            *value = converted(value.clone(), &grouped, &type_of(call, &self.query.schema));
            if is_count {
                *value = algebra::call("coalesce", vec![value.clone(), lit(0i64)], DataType::Int64);
            }
        }
        algebra::project(grouped, values.into_iter().zip((0..).map(group_column)).collect())
    }
}

/// `value`, which is over the columns of `input`, as a `to`.
fn converted(value: Expr, input: &LogicalPlan, to: &DataType) -> Expr {
    let from = type_of(&value, input.schema());
    algebra::cast(value, &from, to)
}
