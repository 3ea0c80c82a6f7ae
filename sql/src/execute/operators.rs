//! Chooses one of DataFusion's operators for each step of a plan that `adapter` has prepared. Each
//! gives its rows in one partition, so they stay in their stored order.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion_common::{DFSchema, JoinType, Result, ScalarValue, internal_err};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::{
    Aggregate, Expr, FetchType, Join, LogicalPlan, SkipType, Sort, TableScan, Unnest, Values,
    Window,
};
use datafusion_physical_expr::aggregate::LoweredAggregateBuilder;
use datafusion_physical_expr::expressions::Literal;
use datafusion_physical_expr::projection::ProjectionExpr;
use datafusion_physical_expr::{
    LexOrdering, PhysicalExpr, create_physical_expr, create_physical_sort_exprs,
};
use datafusion_physical_plan::ExecutionPlan;
use datafusion_physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion_physical_plan::empty::EmptyExec;
use datafusion_physical_plan::filter::FilterExecBuilder;
use datafusion_physical_plan::joins::utils::JoinFilter;
use datafusion_physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode,
};
use datafusion_physical_plan::limit::GlobalLimitExec;
use datafusion_physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion_physical_plan::projection::ProjectionExec;
use datafusion_physical_plan::recursive_query::RecursiveQueryExec;
use datafusion_physical_plan::sorts::sort::SortExec;
use datafusion_physical_plan::unnest::{ListUnnest, UnnestExec};
use datafusion_physical_plan::windows::{WindowAggExec, create_window_expr};
use datafusion_physical_plan::work_table::WorkTableExec;
use viewmill_change::ChangeBatch;

use super::chained::Chained;
use super::hashed_side::with_smaller_side_hashed;
use super::whole_rows::{Kind, WholeRows};
use crate::algebra::{self, Groups};
use crate::relation::Provider;
use crate::supply::Supplied;

pub(super) type Operator = Arc<dyn ExecutionPlan>;

/// The operators for `plan`, which make batches of about `batch_rows`.
pub(super) fn operators(plan: &LogicalPlan, batch_rows: usize) -> Result<Operator> {
    let mut props = ExecutionProps::new();
    props.config_options = Some(viewmill_plan::settings());
    Chooser { props, context: PhysicalPlanningContext::default(), batch_rows }.operator(plan)
}

struct Chooser {
    props: ExecutionProps,
    context: PhysicalPlanningContext,
    batch_rows: usize,
}

impl Chooser {
    fn operator(&self, step: &LogicalPlan) -> Result<Operator> {
        let schema = step.schema().inner().clone();
        Ok(match step {
            LogicalPlan::TableScan(step) => scan(step)?,
            LogicalPlan::Values(step) => values(step)?,
            LogicalPlan::EmptyRelation(step) if step.produce_one_row => {
                Arc::new(PlaceholderRowExec::new(schema))
            }
            LogicalPlan::EmptyRelation(_) => Arc::new(EmptyExec::new(schema)),
            LogicalPlan::Projection(step) => {
                let mut outputs = Vec::new();
                for (value, field) in step.expr.iter().zip(schema.fields()) {
                    let expr = self.expression(value, step.input.schema())?;
                    outputs.push(ProjectionExpr { expr, alias: field.name().clone() });
                }
                Arc::new(ProjectionExec::try_new(outputs, self.operator(&step.input)?)?)
            }
            LogicalPlan::Filter(step) => {
                let test = self.expression(&step.predicate, step.input.schema())?;
                self.filter(test, self.operator(&step.input)?)?
            }
            LogicalPlan::Limit(step) => match (step.get_skip_type()?, step.get_fetch_type()?) {
                (SkipType::Literal(skip), FetchType::Literal(fetch)) => {
                    Arc::new(GlobalLimitExec::new(self.operator(&step.input)?, skip, fetch))
                }
                _ => return internal_err!("a LIMIT or an OFFSET is not a constant"),
            },
            LogicalPlan::Union(step) => {
                let inputs = step.inputs.iter().map(|input| self.operator(input));
                Arc::new(Chained::new(schema, inputs.collect::<Result<_>>()?))
            }
            LogicalPlan::RecursiveQuery(step) => Arc::new(RecursiveQueryExec::try_new(
                step.name.clone(),
                schema,
                self.operator(&step.static_term)?,
                self.operator(&step.recursive_term)?,
                step.is_distinct,
            )?),
            LogicalPlan::Sort(step) => self.sort(step)?,
            LogicalPlan::Unnest(step) => self.unnest(step)?,
            LogicalPlan::Aggregate(step) => self.aggregate(step)?,
            LogicalPlan::Window(step) => self.window(step)?,
            LogicalPlan::Join(step) => self.join(step)?,
            other => return internal_err!("no operator runs {}", other.display()),
        })
    }

    fn expression(&self, value: &Expr, input: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        create_physical_expr(value, input, &self.props, &self.context)
    }

    fn filter(&self, test: Arc<dyn PhysicalExpr>, input: Operator) -> Result<Operator> {
        Ok(Arc::new(FilterExecBuilder::new(test, input).with_batch_size(self.batch_rows).build()?))
    }

    fn sort(&self, step: &Sort) -> Result<Operator> {
        let schema = step.input.schema();
        let mut keys = create_physical_sort_exprs(&step.expr, schema, &self.props, &self.context)?;
        for key in keys.iter_mut().filter(|_| step.fetch.is_some()) {
            if key.expr.data_type(schema.as_arrow())?.is_nested() {
                let kind = Kind::SortBytes(std::mem::take(&mut key.options));
                key.expr = Arc::new(WholeRows { kind, values: vec![key.expr.clone()] });
            }
        }
        let order = LexOrdering::new(keys).expect("a sort with no keys has been left out");
        Ok(Arc::new(SortExec::new(order, self.operator(&step.input)?).with_fetch(step.fetch)))
    }

    fn unnest(&self, step: &Unnest) -> Result<Operator> {
        let lists = step.list_type_columns.iter();
        let lists =
            lists.map(|(at, list)| ListUnnest { index_in_input_schema: *at, depth: list.depth });
        Ok(Arc::new(UnnestExec::new(
            self.operator(&step.input)?,
            lists.collect(),
            step.struct_type_columns.clone(),
            step.schema.inner().clone(),
            step.options.clone(),
        )?))
    }

    fn aggregate(&self, step: &Aggregate) -> Result<Operator> {
        let (input, schema) = (self.operator(&step.input)?, step.input.schema());
        let given = input.schema();
        let Groups { keys, sets, .. } = Groups::of(step);
        let (mut values, mut nulls) = (Vec::new(), Vec::new());
        for ((key, column), field) in keys.into_iter().zip(step.schema.fields()) {
            let null = Literal::new(ScalarValue::try_from(field.data_type())?);
            nulls.push((Arc::new(null) as _, column.name.clone()));
            values.push((self.expression(&key, schema)?, column.name));
        }
        let groups = match sets {
            Some(sets) => {
                let left_out =
                    |set: &Vec<usize>| (0..values.len()).map(|at| !set.contains(&at)).collect();
                let left_out = sets.iter().map(left_out).collect();
                PhysicalGroupBy::new(values, nulls, left_out, true)
            }
            None if values.is_empty() => PhysicalGroupBy::default(),
            None => PhysicalGroupBy::new_single(values),
        };
        let (mut calls, mut filters) = (Vec::new(), Vec::new());
        for call in &step.aggr_expr {
            let call =
                LoweredAggregateBuilder::new(call, schema, &given, &self.props, &self.context)
                    .build()?;
            calls.push(call.aggregate);
            filters.push(call.filter);
        }
        let mode = AggregateMode::Single;
        Ok(Arc::new(AggregateExec::try_new(mode, groups, calls, filters, input, given)?))
    }

    /// Each call is given all the rows at once, so it has no partitions and no order of its own.
    fn window(&self, step: &Window) -> Result<Operator> {
        let mut calls = Vec::new();
        for (call, column) in algebra::window_calls(step) {
            let Expr::WindowFunction(call) = call else { unreachable!("a window has only calls") };
            let args = call.params.args.iter().map(|arg| self.expression(arg, &step.schema));
            calls.push(create_window_expr(
                &call.fun,
                column.name,
                &args.collect::<Result<Vec<_>>>()?,
                &[],
                &[],
                Arc::new(call.params.window_frame.clone()),
                step.schema.inner().clone(),
                false,
                false,
                None,
            )?);
        }
        Ok(Arc::new(WindowAggExec::try_new(calls, self.operator(&step.input)?, false)?))
    }

    fn join(&self, step: &Join) -> Result<Operator> {
        let (left, mut right) = (self.operator(&step.left)?, self.operator(&step.right)?);
        let (kind, schemas) = (&step.join_type, [step.left.schema(), step.right.schema()]);
        let test = step.filter.as_ref().map(|test| self.pair_test(step, test)).transpose()?;
        let mut keys = Vec::new();
        for (left, right) in &step.on {
            keys.push((self.expression(left, schemas[0])?, self.expression(right, schemas[1])?));
        }
        if !keys.is_empty() {
            if matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark) {
                let columns = algebra::columns(schemas[1]);
                let values = columns.iter().map(|column| self.expression(column, schemas[1]));
                let values = values.collect::<Result<_>>()?;
                right = self.filter(Arc::new(WholeRows { kind: Kind::IsFirst, values }), right)?;
            }
            let (mode, nulls) = (PartitionMode::CollectLeft, step.null_equality);
            let join =
                HashJoinExec::try_new(left, right, keys, test, kind, None, mode, nulls, false);
            with_smaller_side_hashed(join?)
        } else if test.is_none() && *kind == JoinType::Inner {
            Ok(Arc::new(CrossJoinExec::new(left, right)))
        } else {
            Ok(Arc::new(NestedLoopJoinExec::try_new(left, right, test, kind, None)?))
        }
    }

    /// A join's `test`, over just the columns that it reads of each side.
    fn pair_test(&self, step: &Join, test: &Expr) -> Result<JoinFilter> {
        let (read, mut columns) = (test.column_refs(), Vec::new());
        let [left, right] = [&step.left, &step.right].map(|side| {
            let all = algebra::typed_columns(side.schema()).into_iter().enumerate();
            let (places, own): (Vec<_>, Vec<_>) =
                all.filter(|(_, (column, _))| read.contains(column)).unzip();
            columns.extend(own);
            places
        });
        let schema = algebra::schema(columns);
        let places = JoinFilter::build_column_indices(left, right);
        Ok(JoinFilter::new(self.expression(test, &schema)?, places, schema.inner().clone()))
    }
}

fn scan(step: &TableScan) -> Result<Operator> {
    let Some(provider) = step.source.downcast_ref::<Provider>() else {
        let (query, columns) = (step.table_name.table().into(), step.projection.clone());
        return Ok(Arc::new(WorkTableExec::new(query, step.source.schema(), columns)?));
    };
    let rows = provider.rows.clone().expect("each scan has been filled");
    Ok(Arc::new(Supplied::new(step.projected_schema.inner().clone(), vec![rows])))
}

fn values(step: &Values) -> Result<Operator> {
    let column = |at: usize| -> Result<ArrayRef> {
        let cell = |row: &Vec<Expr>| row[at].as_literal().expect("it is a constant").clone();
        ScalarValue::iter_to_array(step.values.iter().map(cell))
    };
    let columns = (0..step.schema.fields().len()).map(column).collect::<Result<_>>()?;
    let rows = vec![ChangeBatch::each_once(columns, step.values.len())];
    Ok(Arc::new(Supplied::new(step.schema.inner().clone(), vec![rows.into()])))
}
