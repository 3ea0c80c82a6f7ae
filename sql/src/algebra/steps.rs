//! Makes the steps of a plan, each with a schema that holds only its columns' names and types.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_common::{Column, DFSchema, DFSchemaRef, NullEquality, UnnestOptions};
use datafusion_expr::{
    Aggregate, EmptyRelation, Expr, Filter, GroupingSet, Join, JoinConstraint, JoinType, Limit,
    LogicalPlan, Projection, Sort, SortExpr, Subquery, SubqueryAlias, Union, Unnest, Window, lit,
};

use super::{all_of, over, type_of, window_call};

/// An expression, and the column that is to hold its value.
pub(crate) type Output = (Expr, Column);

pub(crate) fn schema(columns: impl IntoIterator<Item = (Column, DataType)>) -> DFSchemaRef {
    let field = |(column, data_type): (Column, DataType)| {
        (column.relation, Arc::new(Field::new(column.name, data_type, true)))
    };
    let schema =
        DFSchema::new_with_metadata(columns.into_iter().map(field).collect(), HashMap::new());
    Arc::new(schema.expect("the columns of a step have different names"))
}

pub(crate) fn typed_columns(schema: &DFSchema) -> Vec<(Column, DataType)> {
    let types = schema.fields().iter().map(|field| field.data_type().clone());
    schema.columns().into_iter().zip(types).collect()
}

pub(crate) fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

/// Each column of `schema`, under the name that it has.
pub(crate) fn carried(schema: &DFSchema) -> Vec<Output> {
    schema.columns().into_iter().map(kept).collect()
}

pub(crate) fn kept(column: Column) -> Output {
    (Expr::Column(column.clone()), column)
}

/// The expression of an output, with the column's name on it.
fn named((expr, column): Output) -> Expr {
    match expr.unalias() {
        Expr::Column(same) if same == column => Expr::Column(same),
        other => other.alias_qualified(column.relation, column.name),
    }
}

fn described(outputs: &[Output], input: &DFSchema) -> Vec<(Column, DataType)> {
    outputs.iter().map(|(expr, column)| (column.clone(), type_of(expr, input))).collect()
}

/// One row with no columns.
pub(crate) fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: true, schema: schema([]) })
}

pub(crate) fn no_rows(schema: DFSchemaRef) -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation { produce_one_row: false, schema })
}

pub(crate) fn project(input: LogicalPlan, outputs: Vec<Output>) -> LogicalPlan {
    let schema = schema(described(&outputs, input.schema()));
    let exprs = outputs.into_iter().map(named).collect();
    let step = Projection::try_new_with_schema(exprs, Arc::new(input), schema);
    LogicalPlan::Projection(step.expect("there is a column for each expression"))
}

/// `exprs` under the names of the columns of `schema`.
pub(crate) fn project_as(input: LogicalPlan, exprs: Vec<Expr>, schema: &DFSchema) -> LogicalPlan {
    project(input, exprs.into_iter().zip(schema.columns()).collect())
}

/// Just these columns of `input`.
pub(crate) fn select(input: LogicalPlan, wanted: Vec<Column>) -> LogicalPlan {
    if input.schema().columns() == wanted {
        return input;
    }
    project(input, wanted.into_iter().map(kept).collect())
}

/// The columns of `input`, and then `more`.
pub(crate) fn extend(input: LogicalPlan, more: Vec<Output>) -> LogicalPlan {
    if more.is_empty() {
        return input;
    }
    let mut outputs = carried(input.schema());
    outputs.extend(more);
    project(input, outputs)
}

/// What a projection computes.
pub(crate) fn outputs(step: &Projection) -> Vec<Output> {
    step.expr.iter().map(|expr| expr.clone().unalias()).zip(step.schema.columns()).collect()
}

pub(crate) fn filter(input: LogicalPlan, tests: Vec<Expr>) -> LogicalPlan {
    match all_of(tests) {
        always if always == lit(true) => input,
        test => LogicalPlan::Filter(Filter::new(test, Arc::new(input))),
    }
}

/// A join of any kind but a mark join, on all of `tests`.
pub(crate) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    tests: Vec<Expr>,
) -> LogicalPlan {
    join_with(left, right, (kind, None), Vec::new(), tests)
}

/// A join on equal `keys` and on `tests`. A mark join has the column that holds its mark.
pub(crate) fn join_with(
    left: LogicalPlan,
    right: LogicalPlan,
    (kind, mark): (JoinType, Option<Column>),
    keys: Vec<(Expr, Expr)>,
    tests: Vec<Expr>,
) -> LogicalPlan {
    let mut columns = typed_columns(left.schema());
    if matches!(kind, JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full) {
        columns.extend(typed_columns(right.schema()));
    }
    columns.extend(mark.map(|mark| (mark, DataType::Boolean)));
    let needs_test = kind != JoinType::Inner && keys.is_empty();
    LogicalPlan::Join(Join {
        left: Arc::new(left),
        right: Arc::new(right),
        filter: Some(all_of(tests)).filter(|test| needs_test || *test != lit(true)),
        on: keys,
        join_type: kind,
        join_constraint: JoinConstraint::On,
        schema: schema(columns),
        null_equality: NullEquality::NullEqualsNothing,
        null_aware: false,
    })
}

/// A join's kind, with the column of its mark if it has one.
pub(crate) fn join_kind(step: &Join) -> (JoinType, Option<Column>) {
    let is_marked = step.join_type == JoinType::LeftMark;
    (step.join_type, if is_marked { step.schema.columns().pop() } else { None })
}

/// Everything that a pair of rows must pass.
pub(crate) fn join_tests(step: &Join) -> Vec<Expr> {
    let keys = step.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    keys.chain(step.filter.iter().flat_map(super::conjuncts).cloned()).collect()
}

/// A `GROUP BY`, taken apart.
#[derive(Clone)]
pub(crate) struct Groups {
    pub keys: Vec<Output>,
    /// Each grouping set, as places among the keys. The keys are in the order in which the sets first
    /// have them, and the output has [`Aggregate::INTERNAL_GROUPING_ID`] after them.
    pub sets: Option<Vec<Vec<usize>>>,
    pub calls: Vec<Output>,
}

impl Groups {
    pub fn of(step: &Aggregate) -> Self {
        let mut keys = Vec::<&Expr>::new();
        let mut sets = None;
        if let [Expr::GroupingSet(GroupingSet::GroupingSets(written))] = &step.group_expr[..] {
            let mut places = Vec::new();
            for set in written {
                for key in set {
                    if !keys.contains(&key) {
                        keys.push(key);
                    }
                }
                let place = |key| keys.iter().position(|other| *other == key);
                places.push(set.iter().filter_map(place).collect());
            }
            sets = Some(places);
        } else {
            keys.extend(&step.group_expr);
        }
        let mut names = step.schema.columns();
        let call_names = names.split_off(names.len() - step.aggr_expr.len());
        let unnamed = |expr: &Expr| expr.clone().unalias();
        Self {
            keys: keys.into_iter().map(unnamed).zip(names).collect(),
            sets,
            calls: step.aggr_expr.iter().map(unnamed).zip(call_names).collect(),
        }
    }

    pub fn over(self, input: LogicalPlan) -> LogicalPlan {
        if self.keys.is_empty() && self.calls.is_empty() {
            return one_row();
        }
        let mut columns = described(&self.keys, input.schema());
        let mut keys = Vec::from_iter(self.keys.into_iter().map(named));
        if let Some(sets) = self.sets {
            let repeats = |at: usize| sets[..at].iter().filter(|other| **other == sets[at]).count();
            let most_repeats = (0..sets.len()).map(repeats).max().unwrap_or(0);
            let id = Column::from_name(Aggregate::INTERNAL_GROUPING_ID);
            columns.push((id, Aggregate::grouping_id_type(keys.len(), most_repeats)));
            let written = |set: &Vec<usize>| set.iter().map(|&at| keys[at].clone()).collect();
            keys = vec![Expr::GroupingSet(GroupingSet::GroupingSets(
                sets.iter().map(written).collect(),
            ))];
        }
        columns.extend(described(&self.calls, input.schema()));
        let calls = self.calls.into_iter().map(named).collect();
        let step = Aggregate::try_new_with_schema(Arc::new(input), keys, calls, schema(columns));
        LogicalPlan::Aggregate(step.expect("there is a column for each key and call"))
    }
}

pub(crate) fn aggregate(input: LogicalPlan, keys: Vec<Output>, calls: Vec<Output>) -> LogicalPlan {
    Groups { keys, sets: None, calls }.over(input)
}

pub(crate) fn distinct(input: LogicalPlan) -> LogicalPlan {
    let keys = carried(input.schema());
    aggregate(input, keys, Vec::new())
}

/// The columns of `input`, and then `calls`, which all have the same partitions and order.
pub(crate) fn window(input: LogicalPlan, calls: Vec<Output>) -> LogicalPlan {
    if calls.is_empty() {
        return input;
    }
    let columns = [typed_columns(input.schema()), described(&calls, input.schema())].concat();
    let calls = calls.into_iter().map(named).collect();
    let step = Window::try_new_with_schema(calls, Arc::new(input), schema(columns));
    LogicalPlan::Window(step.expect("there is a column for each call"))
}

pub(crate) fn window_calls(step: &Window) -> Vec<Output> {
    let names = step.schema.columns().split_off(step.input.schema().fields().len());
    step.window_expr.iter().map(|call| call.clone().unalias()).zip(names).collect()
}

pub(crate) fn with_row_number(
    input: LogicalPlan,
    (partition, order): (Vec<Expr>, Vec<SortExpr>),
    number: Column,
) -> LogicalPlan {
    let call = window_call("row_number", DataType::Int64, over(partition, order));
    window(input, vec![(call, number)])
}

/// Of each partition of `input`, the rows that in `order` are numbered above `skip` and up to `last`.
pub(crate) fn numbered(
    input: LogicalPlan,
    partition_and_order: (Vec<Expr>, Vec<SortExpr>),
    (skip, last): (i64, i64),
    number: Column,
) -> LogicalPlan {
    let shown = input.schema().columns();
    let numbered = with_row_number(input, partition_and_order, number.clone());
    let number = Expr::Column(number);
    select(filter(numbered, vec![number.clone().gt(lit(skip)), number.lt_eq(lit(last))]), shown)
}

/// The rows of all `inputs`, whose columns have the same types, under these `names`.
pub(crate) fn union(inputs: Vec<LogicalPlan>, names: &[Column]) -> LogicalPlan {
    let renamed = |input: LogicalPlan| {
        let outputs = columns(input.schema()).into_iter().zip(names.iter().cloned()).collect();
        Arc::new(if input.schema().columns() == names { input } else { project(input, outputs) })
    };
    let inputs = Vec::from_iter(inputs.into_iter().map(renamed));
    LogicalPlan::Union(Union { schema: inputs[0].schema().clone(), inputs })
}

/// A row for each element of the arrays in `arrays`, taken side by side.
pub(crate) fn unnest(input: LogicalPlan, arrays: Vec<Column>) -> LogicalPlan {
    let element = |(column, data_type): (Column, DataType)| match data_type {
        DataType::List(item) if arrays.contains(&column) => (column, item.data_type().clone()),
        other => (column, other),
    };
    let schema = schema(typed_columns(input.schema()).into_iter().map(element));
    let options = UnnestOptions::new().with_preserve_nulls(false);
    let step = Unnest::try_new(Arc::new(input), arrays, options).expect("these columns are arrays");
    LogicalPlan::Unnest(Unnest { schema, ..step })
}

pub(crate) fn sort(input: LogicalPlan, order: Vec<SortExpr>) -> LogicalPlan {
    if order.is_empty() {
        return input;
    }
    LogicalPlan::Sort(Sort { expr: order, input: Arc::new(input), fetch: None })
}

pub(crate) fn limit(input: LogicalPlan, skip: Option<Expr>, fetch: Option<Expr>) -> LogicalPlan {
    if skip.is_none() && fetch.is_none() {
        return input;
    }
    LogicalPlan::Limit(Limit {
        skip: skip.map(Box::new),
        fetch: fetch.map(Box::new),
        input: Arc::new(input),
    })
}

/// `input`, unchanged but for a mark that later rules look for.
pub(crate) fn marked(input: LogicalPlan, mark: &str) -> LogicalPlan {
    let alias = datafusion_common::TableReference::bare(mark);
    let mut step = SubqueryAlias::try_new(Arc::new(one_row()), alias).expect("it has no columns");
    step.schema = input.schema().clone();
    step.input = Arc::new(input);
    LogicalPlan::SubqueryAlias(step)
}

pub(crate) fn subquery(plan: LogicalPlan) -> Subquery {
    Subquery { subquery: Arc::new(plan), outer_ref_columns: Vec::new(), spans: Default::default() }
}

/// `step` with `change` applied to each of its inputs, whose columns it must keep.
pub(crate) fn with_inputs(
    step: LogicalPlan,
    mut change: impl FnMut(LogicalPlan) -> LogicalPlan,
) -> LogicalPlan {
    step.map_children(|input| Ok(Transformed::yes(change(input)))).expect("nothing here fails").data
}

/// As [`with_inputs`], where the change can fail.
pub(crate) fn try_with_inputs(
    step: LogicalPlan,
    mut change: impl FnMut(LogicalPlan) -> viewmill_change::Result<LogicalPlan>,
) -> viewmill_change::Result<LogicalPlan> {
    let each = |input| change(input).map(Transformed::yes).map_err(viewmill_plan::to_datafusion);
    Ok(step.map_children(each).map_err(viewmill_plan::from_datafusion)?.data)
}

/// `step` with `change` applied to each of its expressions, whose types it must keep.
pub(crate) fn with_expressions(
    step: LogicalPlan,
    mut change: impl FnMut(Expr) -> Expr,
) -> LogicalPlan {
    // DataFusion would make a new schema for this one.
    if let LogicalPlan::Unnest(_) = step {
        return step;
    }
    step.map_expressions(|expr| Ok(Transformed::yes(change(expr))))
        .expect("nothing here fails")
        .data
}

/// `plan` with `change` applied to each step, its subqueries' included, from the leaves up.
pub(crate) fn rewritten_plan(
    plan: LogicalPlan,
    mut change: impl FnMut(LogicalPlan) -> viewmill_change::Result<LogicalPlan>,
) -> viewmill_change::Result<LogicalPlan> {
    let each = |step| change(step).map(Transformed::yes).map_err(viewmill_plan::to_datafusion);
    Ok(plan.transform_up_with_subqueries(each).map_err(viewmill_plan::from_datafusion)?.data)
}
