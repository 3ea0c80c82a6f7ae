//! Evaluates a correlated subquery for all outer rows at once. The distinct outer values that it
//! uses, its domain, are joined in at its leaves and carried up as extra columns. The method is
//! known as unnesting by a dependent join.

use arrow::datatypes::DataType;
use datafusion_common::tree_node::TreeNode;
use datafusion_common::{Column, DFSchema};
use datafusion_expr::{
    Aggregate, Expr, FetchType, Join, JoinType, Limit, LogicalPlan, Operator, SkipType, Volatility,
    lit,
};
use viewmill_change::{Result, types};
use viewmill_plan::from_datafusion;

use super::check_size;
use crate::algebra::{
    self, Groups, Names, Output, columns, filter, join, project, rewritten, same, type_of,
};
use crate::optimize::optimize;
use crate::unsupported;

/// The columns of `outer` that `plan` refers to.
fn references(plan: &LogicalPlan, outer: &DFSchema) -> Vec<Column> {
    let mut found = Vec::new();
    algebra::visit_plan(plan, |part| {
        if let Expr::OuterReferenceColumn(_, column) = part
            && outer.has_column(column)
            && !found.contains(column)
        {
            found.push(column.clone());
        }
    });
    found
}

/// The references of `plan` to the queries around the one whose rows are `outer`.
fn further_references(plan: &LogicalPlan, outer: &DFSchema) -> Vec<Expr> {
    let mut found = Vec::new();
    algebra::visit_plan(plan, |part| {
        if let Expr::OuterReferenceColumn(_, column) = part
            && !outer.has_column(column)
            && !found.contains(part)
        {
            found.push(part.clone());
        }
    });
    found
}

pub(crate) fn is_correlated(plan: &LogicalPlan, outer: &DFSchema) -> bool {
    !references(plan, outer).is_empty()
}

/// Whether some values can make an expression of `plan` fail.
pub(super) fn can_fail(plan: &LogicalPlan) -> bool {
    let mut is_found = false;
    algebra::visit_plan(plan, |part| is_found |= algebra::is_fallible(part));
    is_found
}

/// `expr` over `schema` as one over `values`, and with its references to `outer` as plain columns.
pub(super) fn rebased(expr: Expr, schema: &DFSchema, values: &[Expr], outer: &DFSchema) -> Expr {
    rewritten(expr.unalias(), |part| match part {
        Expr::Column(column) if let Some(at) = schema.maybe_index_of_column(&column) => {
            values[at].clone()
        }
        Expr::OuterReferenceColumn(_, column) if outer.has_column(&column) => Expr::Column(column),
        other => other,
    })
}

/// The `results` of aggregate `calls` after an outer join: a count of no rows is 0, not NULL.
pub(super) fn defaulted(calls: &[Expr], results: Vec<Expr>) -> Vec<Expr> {
    let one = |(call, result): (&Expr, Expr)| match algebra::bare(call) {
        Expr::AggregateFunction(call)
            if call.func.default_value(&DataType::Int64).is_ok_and(|value| !value.is_null()) =>
        {
            algebra::call("coalesce", vec![result, lit(0i64)], DataType::Int64)
        }
        _ => result,
    };
    calls.iter().zip(results).map(one).collect()
}

/// A join whose right side refers to its left.
pub(super) fn lateral(step: &Join, names: &mut Names) -> Result<LogicalPlan> {
    use LogicalPlan::{EmptyRelation, Filter, Projection, Unnest};
    let left = step.left.as_ref().clone();
    let mut tests = algebra::join_tests(step);
    let is_whole = |step: &LogicalPlan| {
        Ok(!matches!(step, Projection(_) | Filter(_) | Unnest(_) | EmptyRelation(_)))
    };
    if step.join_type == JoinType::Inner && !step.right.exists(is_whole).map_err(from_datafusion)? {
        // It works row by row, so the left rows themselves can pass through it with no join.
        let domain = Domain::over(left, columns(step.left.schema()), names);
        let pushed = domain.push(&step.right, names)?;
        let mut exprs = columns(pushed.schema());
        exprs.rotate_right(domain.width());
        return Ok(filter(algebra::project_as(pushed, exprs, &step.schema), tests));
    }
    if !matches!(step.join_type, JoinType::Inner | JoinType::Left) {
        return Err(unsupported("a RIGHT or FULL join with LATERAL"));
    }
    let domain = Domain::new(&left, &step.right, names)?;
    tests.extend(domain.matching(domain.carried()));
    let joined = join(left, domain.push(&step.right, names)?, step.join_type, tests);
    Ok(algebra::select(joined, step.schema.columns()))
}

pub(super) struct Domain {
    /// Its rows, under the names that are carried.
    plan: LogicalPlan,
    /// Each of its columns, as a value of the outer rows.
    outer: Vec<Expr>,
    /// The subquery cannot fail, so it does no harm to run it for more values than these.
    may_widen: bool,
    /// The recursive query whose last round's rows carry it already.
    round: Option<String>,
}

impl Domain {
    /// The distinct values of `rows` that `subquery` uses.
    pub fn new(rows: &LogicalPlan, subquery: &LogicalPlan, names: &mut Names) -> Result<Self> {
        check_size(rows)?;
        let may_widen = !can_fail(subquery);
        let mut values =
            Vec::from_iter(references(subquery, rows.schema()).into_iter().map(Expr::Column));
        let has_one_row = matches!(rows, LogicalPlan::EmptyRelation(step) if step.produce_one_row);
        if !may_widen && !has_one_row {
            // A value of a query further out must not reach the subquery unless one of `rows` does.
            values.extend(further_references(subquery, rows.schema()));
        }
        let mut outer = Vec::new();
        for value in values {
            let data_type = type_of(&value, rows.schema());
            // A subquery can tell equal intervals apart, and so can their text.
            if types::has_telling_forms(&data_type) {
                outer.push(algebra::cast(value.clone(), &data_type, &DataType::Utf8));
            }
            outer.push(value);
        }
        let domain = Self::over(rows.clone(), outer, names);
        // The outer rows are computed once more for the domain, and must come out the same.
        let is_volatile = |plan: &LogicalPlan| algebra::calls(plan, Volatility::Volatile);
        if domain.width() > 0 && is_volatile(rows) && is_volatile(&optimize(domain.plan.clone())) {
            return Err(unsupported(
                "a subquery that is correlated with the result of a volatile function",
            )
            .with_hint("store those rows in a table first"));
        }
        Ok(Self { plan: algebra::distinct(domain.plan), may_widen, ..domain })
    }

    fn over(rows: LogicalPlan, outer: Vec<Expr>, names: &mut Names) -> Self {
        let renamed = outer.iter().map(|value| (value.clone(), names.column("outer"))).collect();
        Self { plan: project(rows, renamed), outer, may_widen: false, round: None }
    }

    pub fn width(&self) -> usize {
        self.outer.len()
    }

    fn carried(&self) -> Vec<Expr> {
        columns(self.plan.schema())
    }

    /// The tests that pair an outer row with its part of the subquery.
    pub fn matching(&self, carried: Vec<Expr>) -> Vec<Expr> {
        self.outer.iter().cloned().zip(carried).map(|(outer, inner)| same(outer, inner)).collect()
    }

    fn position(&self, expr: &Expr) -> Option<usize> {
        let Expr::OuterReferenceColumn(_, column) = expr else { return None };
        self.outer.iter().position(|outer| outer == expr || outer.try_as_col() == Some(column))
    }

    /// Whether `plan` refers to one of its columns.
    fn is_used_by(&self, plan: &LogicalPlan) -> bool {
        let mut is_found = false;
        algebra::visit_plan(plan, |part| is_found |= self.position(part).is_some());
        is_found
            || self.round.is_some() && plan.exists(|step| Ok(self.is_round(step))).unwrap_or(false)
    }

    fn is_round(&self, step: &LogicalPlan) -> bool {
        matches!(step, LogicalPlan::TableScan(scan) if Some(scan.table_name.table()) == self.round.as_deref())
    }

    /// `input`, which has the columns of `schema` and then the domain's, under those names.
    fn renamed(&self, input: LogicalPlan, schema: &DFSchema) -> LogicalPlan {
        let mut own = columns(input.schema());
        let carried = own.split_off(schema.fields().len());
        self.output(input, own, schema, carried)
    }

    /// `expr` with the carried columns in place of its outer references.
    fn bound(&self, expr: &Expr) -> Expr {
        rewritten(expr.clone(), |part| match self.position(&part) {
            Some(at) => Expr::Column(self.plan.schema().qualified_field(at).into()),
            None => part,
        })
    }

    fn all_bound(&self, exprs: &[Expr]) -> Vec<Expr> {
        exprs.iter().map(|expr| self.bound(expr)).collect()
    }

    /// `exprs` under the names of `schema`, then `carried` under the domain's.
    fn output(
        &self,
        input: LogicalPlan,
        exprs: Vec<Expr>,
        schema: &DFSchema,
        carried: Vec<Expr>,
    ) -> LogicalPlan {
        let own = exprs.into_iter().zip(schema.columns());
        project(input, own.chain(carried.into_iter().zip(self.plan.schema().columns())).collect())
    }

    /// The columns of `schema` and then the domain's, which `input` has in some order.
    fn arranged(&self, input: LogicalPlan, schema: &DFSchema) -> LogicalPlan {
        algebra::select(input, [schema.columns(), self.plan.schema().columns()].concat())
    }

    /// The rows of `plan` for each value of the domain, with that value after them.
    pub fn push(&self, plan: &LogicalPlan, names: &mut Names) -> Result<LogicalPlan> {
        let schema = plan.schema();
        if self.outer.is_empty() {
            return Ok(plan.clone());
        }
        if !self.is_used_by(plan) {
            return Ok(join(plan.clone(), self.plan.clone(), JoinType::Inner, Vec::new()));
        }
        Ok(match plan {
            LogicalPlan::Sort(step) => self.push(&step.input, names)?,
            LogicalPlan::SubqueryAlias(mark) => {
                algebra::marked(self.push(&mark.input, names)?, mark.alias.table())
            }
            LogicalPlan::Projection(step) => {
                let input = self.push(&step.input, names)?;
                self.output(input, self.all_bound(&step.expr), schema, self.carried())
            }
            LogicalPlan::Filter(step) => {
                let mut tests =
                    Vec::from_iter(algebra::conjuncts(&step.predicate).into_iter().cloned());
                let input = match self.substituted(&step.input, &mut tests) {
                    Some(input) => input,
                    None => self.push(&step.input, names)?,
                };
                filter(input, self.all_bound(&tests))
            }
            LogicalPlan::Aggregate(step) => self.aggregate(step, names)?,
            LogicalPlan::Union(step) => {
                let inputs = step.inputs.iter().map(|input| self.push(input, names));
                let all = [schema.columns(), self.plan.schema().columns()].concat();
                algebra::union(inputs.collect::<Result<_>>()?, &all)
            }
            LogicalPlan::Unnest(step) => {
                algebra::unnest(self.push(&step.input, names)?, step.exec_columns.clone())
            }
            LogicalPlan::Window(step) => {
                let mut calls = algebra::window_calls(step);
                for (call, _) in &mut calls {
                    *call = self.bound(call);
                    if let Expr::WindowFunction(call) = call {
                        call.params.partition_by.extend(self.carried());
                    }
                }
                self.arranged(algebra::window(self.push(&step.input, names)?, calls), schema)
            }
            LogicalPlan::Limit(step) => self.limit(step, names)?,
            LogicalPlan::Join(step) => self.join(step, names)?,
            LogicalPlan::RecursiveQuery(step) if self.round.is_none() => {
                let first = self.push(&step.static_term, names)?;
                let (plan, outer, round) =
                    (self.plan.clone(), self.outer.clone(), Some(step.name.clone()));
                let inside = Self { plan, outer, may_widen: false, round };
                let next = inside.push(&step.recursive_term, names)?;
                self.renamed(
                    algebra::recursive(step.name.clone(), first, next, step.is_distinct),
                    schema,
                )
            }
            LogicalPlan::TableScan(scan) if self.is_round(plan) => {
                let all = [schema, self.plan.schema()].map(|it| types::of(it.as_arrow())).concat();
                self.renamed(algebra::work_table(scan.table_name.table(), &all)?, schema)
            }
            _ => {
                return Err(unsupported("an outer reference in one WITH RECURSIVE inside another"));
            }
        })
    }

    /// Where `tests` equate each outer column with an inner value, those values are the domain, and
    /// no join is needed. The subquery then also runs for values that no outer row has.
    fn substituted(&self, input: &LogicalPlan, tests: &mut Vec<Expr>) -> Option<LogicalPlan> {
        if !self.may_widen || self.is_used_by(input) {
            return None;
        }
        let equated = |at: usize| {
            tests.iter().enumerate().find_map(|(place, test)| {
                let Expr::BinaryExpr(pair) = test else { return None };
                let (_, inner) = [(&pair.left, &pair.right), (&pair.right, &pair.left)]
                    .into_iter()
                    .find(|(outer, inner)| {
                        self.position(outer) == Some(at) && !inner.contains_outer()
                    })?;
                (pair.op == Operator::Eq).then(|| (place, inner.as_ref().clone()))
            })
        };
        let found = (0..self.width()).map(equated).collect::<Option<Vec<_>>>()?;
        for (place, inner) in &found {
            tests[*place] = inner.clone().is_not_null();
        }
        let own = tests.extract_if(.., |test| !test.contains_outer()).collect();
        let values = found.into_iter().map(|(_, inner)| inner).collect();
        Some(self.output(
            filter(input.clone(), own),
            columns(input.schema()),
            input.schema(),
            values,
        ))
    }

    /// The keys and calls for each value of the domain that has rows, then that value.
    pub fn group(
        &self,
        input: &LogicalPlan,
        keys: Vec<Output>,
        calls: Vec<Output>,
        names: &mut Names,
    ) -> Result<LogicalPlan> {
        let bound = |(expr, column): Output| (self.bound(&expr), column);
        let own = keys.iter().chain(&calls).map(|(_, column)| column.clone());
        let shown = own.chain(self.plan.schema().columns()).collect();
        let keys =
            algebra::carried(self.plan.schema()).into_iter().chain(keys.into_iter().map(bound));
        let calls = calls.into_iter().map(bound).collect();
        Ok(algebra::select(
            algebra::aggregate(self.push(input, names)?, keys.collect(), calls),
            shown,
        ))
    }

    fn aggregate(&self, step: &Aggregate, names: &mut Names) -> Result<LogicalPlan> {
        let Groups { keys, sets: None, calls } = Groups::of(step) else {
            return Err(unsupported("grouping sets in a correlated subquery"));
        };
        let grouped = self.group(&step.input, keys, calls, names)?;
        if !step.group_expr.is_empty() {
            return Ok(grouped);
        }
        // With no keys there is a row even for a value that has no input.
        let (values, tests) = self.apart(self.plan.clone(), names);
        let carried = columns(values.schema());
        let results = defaulted(&step.aggr_expr, columns(&step.schema));
        Ok(self.output(
            join(values, grouped, JoinType::Left, tests),
            results,
            &step.schema,
            carried,
        ))
    }

    /// `plan` with new names for its carried columns, and the tests that they equal another's.
    fn apart(&self, plan: LogicalPlan, names: &mut Names) -> (LogicalPlan, Vec<Expr>) {
        let mut outputs = algebra::carried(plan.schema());
        let mut tests = Vec::new();
        for (carried, column) in outputs.iter_mut().rev().take(self.width()) {
            *column = names.column("outer");
            tests.push(same(column.clone().into(), carried.clone()));
        }
        (project(plan, outputs), tests)
    }

    fn limit(&self, step: &Limit, names: &mut Names) -> Result<LogicalPlan> {
        let (Ok(SkipType::Literal(skip)), Ok(FetchType::Literal(fetch))) =
            (step.get_skip_type(), step.get_fetch_type())
        else {
            return Err(unsupported("a LIMIT that is not a constant"));
        };
        let order = match step.input.as_ref() {
            LogicalPlan::Sort(sort) => {
                sort.expr.iter().map(|key| key.with_expr(self.bound(&key.expr))).collect()
            }
            _ => Vec::new(),
        };
        let skip = skip as i64;
        let last = fetch.map_or(i64::MAX, |fetch| skip.saturating_add(fetch as i64));
        let rows = self.push(&step.input, names)?;
        Ok(algebra::numbered(rows, (self.carried(), order), (skip, last), names.column("number")))
    }

    fn join(&self, step: &Join, names: &mut Names) -> Result<LogicalPlan> {
        let mut tests = self.all_bound(&algebra::join_tests(step));
        let (mut kept, mut other, kind) = match algebra::join_kind(step) {
            (JoinType::Full, _) => return self.full_join(step, tests, names),
            (JoinType::Right, _) => (&step.right, &step.left, (JoinType::Left, None)),
            kind => (&step.left, &step.right, kind),
        };
        if kind.0 == JoinType::Inner && !self.is_used_by(kept) {
            std::mem::swap(&mut kept, &mut other);
        }
        let mut other = other.as_ref().clone();
        if self.is_used_by(&other) {
            let (apart, same) = self.apart(self.push(&other, names)?, names);
            other = apart;
            tests.extend(same);
        }
        let joined = algebra::join_with(self.push(kept, names)?, other, kind, Vec::new(), tests);
        Ok(self.arranged(joined, &step.schema))
    }

    /// Both sides carry the domain, and a row has the value of whichever side it has.
    fn full_join(&self, step: &Join, tests: Vec<Expr>, names: &mut Names) -> Result<LogicalPlan> {
        let (right, same) = self.apart(self.push(&step.right, names)?, names);
        let others = columns(right.schema()).split_off(step.right.schema().fields().len());
        let joined =
            join(self.push(&step.left, names)?, right, JoinType::Full, [tests, same].concat());
        let either = |(own, other): (Expr, Expr)| {
            let data_type = type_of(&own, self.plan.schema());
            algebra::call("coalesce", vec![own, other], data_type)
        };
        let carried = self.carried().into_iter().zip(others).map(either).collect();
        Ok(self.output(joined, columns(&step.schema), &step.schema, carried))
    }
}
