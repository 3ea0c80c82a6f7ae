//! Builds a query's result from a view that has its rows, if the view also has its values.
//!
//! The view's own columns are tried first. Failing that, the groups of its last operator are read:
//! their keys, each aggregate's value, and the state behind a value. Merging states gives a mean, a
//! float sum or a top-N exactly as the rows themselves would.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, DataFusionError};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate as Group, Expr, ExprSchemable, GroupingSet, JoinType, LogicalPlan,
    LogicalPlanBuilder, SkipType, Sort, lit,
};
use viewmill_change::types;
use viewmill_plan::GroupPart;
use viewmill_plan::function;

use super::implication::{implies, pins};
use super::matching::shown;
use super::shape::{Grouping, Shape, group_column};
use super::{Reason, Rewritable};
use crate::Relation;
use crate::relation::Provider;
use crate::rules::{columns, project, project_as};

use super::reading::{Computed, Conditions, Reading, Regrouping, called};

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

pub(super) fn unplanned(error: DataFusionError) -> Reason {
    format!(
        "the rewritten query could not be planned: {}",
        viewmill_plan::from_datafusion(error).message()
    )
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
        groups: Option<(&[viewmill_plan::Call], &[DataType])>,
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
        let relation = reading.relation(relation().ok_or("it has been dropped")?);
        self.assemble(relation, tests, ons, result).map_err(unplanned)
    }

    pub fn is_other(&self, column: &Column) -> bool {
        self.others.iter().any(|&at| column.relation.as_ref() == Some(&self.query.leaves[at].name))
    }

    pub fn has_equal_forms(&self, expr: &Expr) -> bool {
        expr.get_type(&self.query.schema).is_ok_and(|data_type| types::has_equal_forms(&data_type))
    }

    /// Whether each row of the view is at most one row of the result. It fails if that is needed and not so.
    fn is_exact(&self, reading: &Reading) -> Result<bool, Reason> {
        let (query, view, schema) = (&self.query, &self.view, &self.query.schema);
        let Some((wanted, kept)) = query.grouping.as_ref().zip(view.grouping.as_ref()) else {
            return Ok(query.grouping.is_none() && self.others.is_empty());
        };
        if kept.keys.is_empty()
            && !(wanted.keys.is_empty() && wanted.sets.is_none() && self.others.is_empty())
        {
            return Err("it has no GROUP BY, and the query has".into());
        }
        let is_fixed = |key: &Expr| {
            wanted.keys.contains(key) || query.tests.iter().any(|test| pins(test, key, schema))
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
        let is_needless =
            |test: &Expr| implies(&known, test, schema) && (is_exact || !has_aggregate(test));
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
        let order = |shape: &Shape, order: &[datafusion::logical_expr::SortExpr]| {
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
        relation: Relation,
        mut tests: Vec<Expr>,
        ons: Conditions,
        result: Computed,
    ) -> datafusion::common::Result<LogicalPlan> {
        let filtered = |plan: LogicalPlanBuilder, tests: Vec<Expr>| {
            conjunction(tests).into_iter().try_fold(plan, LogicalPlanBuilder::filter)
        };
        let mut plan = LogicalPlanBuilder::scan(
            VIEW,
            provider_as_source(Arc::new(Provider { relation, rows: None })),
            None,
        )?;
        for (at, on) in ons {
            let leaf = &self.query.leaves[at];
            let named = columns(leaf.plan.schema())
                .into_iter()
                .zip(leaf.columns())
                .map(|(expr, name)| expr.alias_qualified(name.relation, name.name));
            let rows = project(leaf.plan.clone(), named.collect())?;
            plan = match on {
                None => plan.cross_join(rows)?,
                Some(on) => {
                    let ready = tests
                        .extract_if(.., |test| {
                            test.column_refs()
                                .into_iter()
                                .all(|column| plan.schema().has_column(column))
                        })
                        .collect();
                    filtered(plan, ready)?.join_on(
                        rows,
                        JoinType::Left,
                        on.into_iter().chain([lit(true)]).reduce(Expr::and),
                    )?
                }
            };
        }
        let mut plan = filtered(plan, tests)?.build()?;
        if let Some(Regrouping { keys, calls, finishes }) = result.grouping {
            let key = |at: usize| Expr::Column(Column::from_name(format!("key{at}")));
            let (count, named) = (
                keys.len(),
                keys.into_iter().enumerate().map(|(at, expr)| expr.alias(format!("key{at}"))),
            );
            let input =
                project(plan.clone(), columns(plan.schema()).into_iter().chain(named).collect())?;
            let keys =
                match self.query.grouping.as_ref().and_then(|grouping| grouping.sets.as_ref()) {
                    Some(sets) => vec![Expr::GroupingSet(GroupingSet::GroupingSets(
                        sets.iter().map(|set| set.iter().copied().map(key).collect()).collect(),
                    ))],
                    None => (0..count).map(key).collect(),
                };
            let calls =
                calls.into_iter().enumerate().map(|(at, call)| call.alias(format!("call{at}")));
            let grouped =
                LogicalPlan::Aggregate(Group::try_new(Arc::new(input), keys, calls.collect())?);
            let mut exprs = columns(grouped.schema());
            exprs.truncate(exprs.len() - finishes.len());
            plan = project(
                grouped,
                exprs
                    .into_iter()
                    .chain(finishes)
                    .enumerate()
                    .map(|(at, expr)| expr.alias(group_column(at).name))
                    .collect(),
            )?;
        }
        let plan = filtered(plan.into(), result.having)?.build()?;
        let sort = self.query.top.as_ref().and_then(|_| {
            if let LogicalPlan::Sort(sort) = self.query.node.inputs()[0] {
                Some(sort)
            } else {
                None
            }
        });
        let schema = sort.map_or(self.query.node.schema(), |sort| sort.input.schema());
        let outputs = result
            .outputs
            .into_iter()
            .zip(schema.fields())
            .map(|(expr, field)| function::cast(expr, field.data_type()));
        let plan = project_as(plan, outputs.collect::<datafusion::common::Result<_>>()?, schema)?;
        match sort {
            Some(sort) => self.query.node.with_new_exprs(
                self.query.node.expressions(),
                vec![LogicalPlan::Sort(Sort { input: Arc::new(plan), ..sort.clone() })],
            ),
            None => Ok(plan),
        }
    }
}
