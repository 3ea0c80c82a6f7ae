//! Evaluates a correlated subquery for all outer rows at once. The distinct outer values that it
//! uses, its domain, are joined in at its leaves and carried up as extra columns. The method is
//! known as unnesting by a dependent join.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, FetchType, Filter, Join, JoinType, Limit,
    LogicalPlan, LogicalPlanBuilder, Operator, SkipType, binary_expr, lit, when,
};

use super::subqueries::Names;
use super::{columns, named_as, numbered, project, project_as, unsupported};

pub(super) fn filter(input: LogicalPlan, tests: Vec<Expr>) -> Result<LogicalPlan> {
    match conjunction(tests) {
        Some(test) => Filter::try_new(test, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

pub(super) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    tests: Vec<Expr>,
) -> Result<LogicalPlan> {
    let tests = if tests.is_empty() && kind != JoinType::Inner { vec![lit(true)] } else { tests };
    match tests.is_empty() {
        true => LogicalPlanBuilder::new(left).cross_join(right)?.build(),
        false => LogicalPlanBuilder::new(left).join_on(right, kind, tests)?.build(),
    }
}

/// The columns of `outer` that `plan` refers to.
fn references(plan: &LogicalPlan, outer: &DFSchema) -> Vec<Column> {
    let mut found = Vec::new();
    let mut note = |part: &Expr| {
        if let Expr::OuterReferenceColumn(_, column) = part
            && outer.has_column(column)
            && !found.contains(column)
        {
            found.push(column.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(|node| node.apply_expressions(|expr| expr.apply(&mut note)))
        .expect("nothing here fails");
    found
}

pub(super) fn is_correlated(plan: &LogicalPlan, outer: &DFSchema) -> bool {
    !references(plan, outer).is_empty()
}

/// `expr` over `schema` as one over `values`, and with its references to `outer` as plain columns.
pub(super) fn rebased(
    expr: Expr,
    schema: &DFSchema,
    values: &[Expr],
    outer: &DFSchema,
) -> Result<Expr> {
    let rebased = expr.transform_up(|part| {
        Ok(match part {
            Expr::Column(column) => {
                Transformed::yes(values[schema.index_of_column(&column)?].clone())
            }
            Expr::OuterReferenceColumn(_, column) if outer.has_column(&column) => {
                Transformed::yes(Expr::Column(column))
            }
            other => Transformed::no(other),
        })
    });
    Ok(rebased?.data)
}

/// The `results` of aggregate `calls` after an outer join: a count of no rows is 0, not NULL.
pub(super) fn defaulted(calls: &[Expr], results: Vec<Expr>, input: &DFSchema) -> Result<Vec<Expr>> {
    let one = |(call, result): (&Expr, Expr)| {
        let Expr::AggregateFunction(aggregate) = call.clone().unalias_nested().data else {
            return Ok(result);
        };
        match aggregate.func.default_value(&call.get_type(input)?)? {
            none if none.is_null() => Ok(result),
            zero => when(result.clone().is_null(), lit(zero)).otherwise(result),
        }
    };
    calls.iter().zip(results).map(one).collect()
}

fn same(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

/// A join whose right side refers to its left.
pub(super) fn lateral(node: Join, names: &mut Names) -> Result<LogicalPlan> {
    let (left, mut tests) = (node.left.as_ref().clone(), Vec::from_iter(node.filter));
    tests.extend(node.on.into_iter().map(|(left, right)| left.eq(right)));
    let row_by_row = |step: &LogicalPlan| {
        use LogicalPlan::{EmptyRelation, Filter, Projection, Subquery, SubqueryAlias, Unnest};
        matches!(
            step,
            Projection(_)
                | Filter(_)
                | Unnest(_)
                | SubqueryAlias(_)
                | Subquery(_)
                | EmptyRelation(_)
        )
    };
    if node.join_type == JoinType::Inner && !node.right.exists(|step| Ok(!row_by_row(step)))? {
        // The left rows themselves can pass through, with no join.
        let domain = Domain::over(left.clone(), left.schema().columns(), names)?;
        let pushed = domain.push(&node.right, names)?;
        let mut exprs = columns(pushed.schema());
        exprs.rotate_right(domain.width());
        return filter(project_as(pushed, exprs, &node.schema)?, tests);
    }
    if !matches!(node.join_type, JoinType::Inner | JoinType::Left) {
        return unsupported("a RIGHT or FULL join with LATERAL");
    }
    let domain = Domain::new(&left, &node.right, names)?;
    tests.extend(domain.matching(domain.carried()));
    project(
        join(left, domain.push(&node.right, names)?, node.join_type, tests)?,
        columns(&node.schema),
    )
}

pub(super) struct Domain {
    /// Its rows, under the names that are carried.
    plan: LogicalPlan,
    outer: Vec<Column>,
    outer_schema: DFSchema,
}

impl Domain {
    /// The distinct values of `rows` that `subquery` uses.
    pub fn new(rows: &LogicalPlan, subquery: &LogicalPlan, names: &mut Names) -> Result<Self> {
        let domain = Self::over(rows.clone(), references(subquery, rows.schema()), names)?;
        Ok(Self { plan: LogicalPlanBuilder::new(domain.plan).distinct()?.build()?, ..domain })
    }

    fn over(rows: LogicalPlan, outer: Vec<Column>, names: &mut Names) -> Result<Self> {
        let outer_schema = rows.schema().as_ref().clone();
        let renamed = outer.iter().map(|column| Expr::Column(column.clone()).alias(names.next()));
        Ok(Self { plan: project(rows, renamed.collect())?, outer, outer_schema })
    }

    pub fn width(&self) -> usize {
        self.outer.len()
    }

    fn carried(&self) -> Vec<Expr> {
        columns(self.plan.schema())
    }

    /// The tests that pair an outer row with its part of the subquery.
    pub fn matching(&self, carried: Vec<Expr>) -> Vec<Expr> {
        self.outer
            .iter()
            .cloned()
            .map(Expr::Column)
            .zip(carried)
            .map(|(outer, inner)| same(outer, inner))
            .collect()
    }

    fn position(&self, expr: &Expr) -> Option<usize> {
        self.outer.iter().position(
            |outer| matches!(expr, Expr::OuterReferenceColumn(_, column) if column == outer),
        )
    }

    /// `expr` with the carried columns in place of its outer references.
    fn bound(&self, expr: &Expr) -> Result<Expr> {
        let carried = self.carried();
        let bind = |part: Expr| match self.position(&part) {
            Some(at) => Ok(Transformed::yes(carried[at].clone())),
            None => Ok(Transformed::no(part)),
        };
        Ok(expr.clone().transform_up(bind)?.data)
    }

    fn all_bound(&self, exprs: &[Expr]) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.bound(expr)).collect()
    }

    /// `exprs` under the names of `schema`, then `carried` under the domain's.
    fn output(
        &self,
        input: LogicalPlan,
        exprs: Vec<Expr>,
        schema: &DFSchema,
        carried: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        project(input, [named_as(exprs, schema), named_as(carried, self.plan.schema())].concat())
    }

    /// The rows of `plan` for each value of the domain, with that value after them.
    pub fn push(&self, plan: &LogicalPlan, names: &mut Names) -> Result<LogicalPlan> {
        let (schema, width) = (plan.schema(), plan.schema().fields().len());
        if self.outer.is_empty() {
            return Ok(plan.clone());
        }
        if !is_correlated(plan, &self.outer_schema) {
            return join(plan.clone(), self.plan.clone(), JoinType::Inner, Vec::new());
        }
        match plan {
            LogicalPlan::Subquery(node) => self.push(&node.subquery, names),
            LogicalPlan::Sort(node) => self.push(&node.input, names),
            LogicalPlan::SubqueryAlias(node) => {
                let input = self.push(&node.input, names)?;
                let exprs = columns(input.schema())[..width].to_vec();
                self.output(input, exprs, schema, self.carried())
            }
            LogicalPlan::Projection(node) => self.output(
                self.push(&node.input, names)?,
                self.all_bound(&node.expr)?,
                schema,
                self.carried(),
            ),
            LogicalPlan::Filter(node) => {
                let mut tests = split_conjunction_owned(node.predicate.clone());
                let input = match self.substituted(&node.input, &mut tests)? {
                    Some(input) => input,
                    None => self.push(&node.input, names)?,
                };
                filter(input, self.all_bound(&tests)?)
            }
            LogicalPlan::Aggregate(node) => self.aggregate(node, names),
            LogicalPlan::Distinct(Distinct::All(input)) => {
                LogicalPlanBuilder::new(self.push(input, names)?).distinct()?.build()
            }
            LogicalPlan::Union(node) => {
                let (left, right) =
                    (self.push(&node.inputs[0], names)?, self.push(&node.inputs[1], names)?);
                let union = LogicalPlanBuilder::new(left).union(right)?.build()?;
                let exprs = columns(union.schema())[..width].to_vec();
                self.output(union, exprs, schema, self.carried())
            }
            LogicalPlan::Unnest(node) => {
                let input = LogicalPlanBuilder::new(self.push(&node.input, names)?);
                input
                    .unnest_columns_with_options(node.exec_columns.clone(), node.options.clone())?
                    .build()
            }
            LogicalPlan::Window(node) => {
                let mut calls = self.all_bound(&node.window_expr)?;
                for call in &mut calls {
                    *call = std::mem::take(call).unalias_nested().data;
                    if let Expr::WindowFunction(call) = call {
                        call.params.partition_by.extend(self.carried());
                    }
                }
                let before = node.input.schema().fields().len();
                let window = LogicalPlanBuilder::new(self.push(&node.input, names)?)
                    .window(calls)?
                    .build()?;
                let mut exprs = columns(window.schema());
                exprs.drain(before..before + self.width());
                self.output(window, exprs, schema, self.carried())
            }
            LogicalPlan::Limit(node) => self.limit(node, &node.input, names),
            LogicalPlan::Join(node) => self.join(node, names),
            _ => unsupported("an outer reference in this part of a subquery"),
        }
    }

    /// Where `tests` equate each outer column with an inner value of its type, those values are the
    /// domain, and no join is needed.
    fn substituted(
        &self,
        input: &LogicalPlan,
        tests: &mut Vec<Expr>,
    ) -> Result<Option<LogicalPlan>> {
        if is_correlated(input, &self.outer_schema) {
            return Ok(None);
        }
        let equated = |at: usize| {
            tests.iter().enumerate().find_map(|(place, test)| {
                let Expr::BinaryExpr(pair) = test else { return None };
                let (_, inner) = [(&pair.left, &pair.right), (&pair.right, &pair.left)]
                    .into_iter()
                    .find(|(outer, inner)| {
                        self.position(outer) == Some(at) && !inner.contains_outer()
                    })?;
                let same_type = inner.get_type(input.schema()).ok()?
                    == *self.plan.schema().field(at).data_type();
                (pair.op == Operator::Eq && same_type).then(|| (place, inner.as_ref().clone()))
            })
        };
        let Some(found) = (0..self.width()).map(equated).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        found.iter().for_each(|(place, inner)| tests[*place] = inner.clone().is_not_null());
        let own: Vec<Expr> = tests.extract_if(.., |test| !test.contains_outer()).collect();
        let values = found.into_iter().map(|(_, inner)| inner).collect();
        self.output(filter(input.clone(), own)?, columns(input.schema()), input.schema(), values)
            .map(Some)
    }

    /// The keys and aggregates for each value of the domain that has rows, then that value.
    pub fn group(
        &self,
        input: &LogicalPlan,
        keys: Vec<Expr>,
        calls: Vec<Expr>,
        names: &mut Names,
    ) -> Result<LogicalPlan> {
        let renamed = |exprs: Vec<Expr>, names: &mut Names| -> Result<Vec<Expr>> {
            exprs.iter().map(|expr| Ok(self.bound(expr)?.unalias().alias(names.next()))).collect()
        };
        let (keys, calls) =
            ([self.carried(), renamed(keys, names)?].concat(), renamed(calls, names)?);
        let grouped = LogicalPlan::Aggregate(Aggregate::try_new(
            Arc::new(self.push(input, names)?),
            keys,
            calls,
        )?);
        let mut exprs = columns(grouped.schema());
        exprs.rotate_left(self.width());
        project(grouped, exprs)
    }

    fn aggregate(&self, node: &Aggregate, names: &mut Names) -> Result<LogicalPlan> {
        if matches!(node.group_expr[..], [Expr::GroupingSet(_)]) {
            return unsupported("grouping sets in a correlated subquery");
        }
        let grouped =
            self.group(&node.input, node.group_expr.clone(), node.aggr_expr.clone(), names)?;
        let results = columns(grouped.schema())[..node.schema.fields().len()].to_vec();
        if !node.group_expr.is_empty() {
            return self.output(grouped, results, &node.schema, self.carried());
        }
        // With no keys there is a row even for a value that has no input.
        let (values, tests) = self.apart(self.plan.clone(), names)?;
        let carried = columns(values.schema());
        let results = defaulted(&node.aggr_expr, results, node.input.schema())?;
        self.output(join(values, grouped, JoinType::Left, tests)?, results, &node.schema, carried)
    }

    /// `plan` with new names for its carried columns, and the tests that they equal another's.
    fn apart(&self, plan: LogicalPlan, names: &mut Names) -> Result<(LogicalPlan, Vec<Expr>)> {
        let (mut exprs, mut tests) = (columns(plan.schema()), Vec::new());
        // A mark is named after its right side's table, whichever columns of that are pruned.
        let table = plan.schema().iter().find_map(|(table, _)| table.cloned());
        for carried in exprs.iter_mut().rev().take(self.width()) {
            let name = names.next();
            tests.push(same(Expr::Column(Column::new(table.clone(), &name)), carried.clone()));
            *carried = std::mem::take(carried).alias_qualified(table.clone(), name);
        }
        Ok((project(plan, exprs)?, tests))
    }

    fn limit(&self, node: &Limit, input: &LogicalPlan, names: &mut Names) -> Result<LogicalPlan> {
        let (SkipType::Literal(skip), FetchType::Literal(fetch)) =
            (node.get_skip_type()?, node.get_fetch_type()?)
        else {
            return unsupported("a LIMIT that is not a number, in a correlated subquery,");
        };
        let order = match input {
            LogicalPlan::Projection(select) if matches!(*select.input, LogicalPlan::Sort(_)) => {
                let limited = self.limit(node, &select.input, names)?;
                return self.output(
                    limited,
                    self.all_bound(&select.expr)?,
                    &select.schema,
                    self.carried(),
                );
            }
            LogicalPlan::Sort(sort) => sort
                .expr
                .iter()
                .map(|key| Ok(key.with_expr(self.bound(&key.expr)?)))
                .collect::<Result<_>>()?,
            _ => Vec::new(),
        };
        let last = fetch.map_or(i64::MAX, |fetch| (skip as i64).saturating_add(fetch as i64));
        numbered(self.push(input, names)?, self.carried(), order, skip as i64, last)
    }

    fn join(&self, node: &Join, names: &mut Names) -> Result<LogicalPlan> {
        let on = node.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
        let mut tests = self.all_bound(&on.chain(node.filter.clone()).collect::<Vec<_>>())?;
        let (mut kept, mut other, kind) = match node.join_type {
            JoinType::Full => return unsupported("an outer reference under a FULL JOIN"),
            JoinType::Right => (&node.right, &node.left, JoinType::Left),
            kind => (&node.left, &node.right, kind),
        };
        if kind == JoinType::Inner && !is_correlated(kept, &self.outer_schema) {
            std::mem::swap(&mut kept, &mut other);
        }
        let mut other = other.as_ref().clone();
        if is_correlated(&other, &self.outer_schema) {
            let (apart, same) = self.apart(self.push(&other, names)?, names)?;
            other = apart;
            tests.extend(same);
        }
        let joined = join(self.push(kept, names)?, other, kind, tests)?;
        let mut exprs = columns(&node.schema);
        if kind == JoinType::LeftMark {
            exprs.pop();
            exprs.extend(columns(joined.schema()).pop());
        }
        self.output(joined, exprs, &node.schema, self.carried())
    }
}
