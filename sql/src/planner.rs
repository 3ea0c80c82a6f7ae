//! Has DataFusion plan a query, with our functions, types and catalog.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, TableReference, plan_datafusion_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, PlannerResult, RawBinaryExpr, RawWindowExpr, RelationPlanner,
    TypePlanner,
};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, SortExpr, TableSource, Volatility,
    WindowUDF,
};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::prelude::SessionConfig;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use viewmill_change::{Code, RelationId, Result, types};
use viewmill_plan::function::{self, Arithmetic};
use viewmill_plan::{SortKey, WindowCall, from_datafusion, to_datafusion};

use crate::ast::{self, BinaryOperator};
use crate::direct::Direct;
use crate::metrics::{self, Locals};
use crate::relation::{Provider, scanned_columns};
use crate::rewrite::{self, Choices};
use crate::rules::{self, Clock};
use crate::{Catalog, FILE_NAME, Path, Select, Tuning, ViewPlan, lower, syntax};

type Planned<T> = datafusion::common::Result<T>;

pub(crate) static STATE: LazyLock<SessionState> = LazyLock::new(|| {
    // One partition keeps rows in their stored order, and a short query cheap to plan.
    let config =
        SessionConfig::from(function::settings().as_ref().clone()).with_target_partitions(1);
    // Those that a plan needs in order to run. The others tune scans of files and many partitions.
    let needed = [
        "OutputRequirements",
        "join_selection",
        "EnsureRequirements",
        "CombinePartialFinalAggregate",
        "SanityCheckPlan",
    ];
    let mut rules = PhysicalOptimizer::new().rules;
    rules.retain(|rule| needed.contains(&rule.name()));
    SessionStateBuilder::new()
        .with_config(config)
        .with_default_features()
        .with_physical_optimizer_rules(rules)
        .build()
});

static EXPR_PLANNERS: LazyLock<Vec<Arc<dyn ExprPlanner>>> = LazyLock::new(|| {
    let ours: Arc<dyn ExprPlanner> = Arc::new(Operators);
    [ours].into_iter().chain(STATE.expr_planners().iter().cloned()).collect()
});

/// Whether a call of `name` is planned as something other than a scalar function or an aggregate.
pub(crate) fn is_other_function(name: &str) -> bool {
    ["unnest", "if", "date", "make_map"].contains(&name)
        || rules::caller::function(name).is_some()
        || STATE.higher_order_functions().contains_key(name)
}

/// A query whose names are resolved, which is how a view is stored.
#[derive(Clone, Debug)]
pub struct Definition {
    pub(crate) plan: LogicalPlan,
    pub(crate) names: Vec<String>,
    /// Those that have been written out in the plan.
    pub(crate) metric_views: Vec<RelationId>,
}

/// A query that is ready to run once.
pub struct Query {
    pub(crate) plan: LogicalPlan,
    pub(crate) direct: Option<Direct>,
    pub schema: SchemaRef,
    pub choices: Choices,
    /// It calls nothing that could give another value over the same rows.
    pub is_steady: bool,
}

impl Definition {
    pub fn new(select: &Select, catalog: &dyn Catalog) -> Result<Self> {
        Self::with_parameters(select, catalog, &[])?.bound(&[])
    }

    /// Leaves the parameters in the plan, with their types where those are known.
    pub fn with_parameters(
        select: &Select,
        catalog: &dyn Catalog,
        parameters: &[Option<DataType>],
    ) -> Result<Self> {
        let mut query = select.0.clone();
        let planned = metrics::expand(&mut query, catalog)
            .and_then(|locals| Self::planned(query, locals, catalog, parameters));
        catalog.check_columns(select, parameters, planned.as_ref()).and(planned)
    }

    pub fn column_names(&self) -> &[String] {
        &self.names
    }

    pub(crate) fn planned(
        query: Box<ast::Query>,
        locals: Locals,
        catalog: &dyn Catalog,
        parameters: &[Option<DataType>],
    ) -> Result<Self> {
        let names_files = syntax::mentions(&query, FILE_NAME, false);
        let context = Context {
            names_files,
            locals: &locals.tables,
            catalog,
            settings: function::settings(),
            relation_planners: [Arc::new(syntax::MergeColumns)],
        };
        let field =
            |data_type: &Option<DataType>| Some(Arc::new(Field::new("", data_type.clone()?, true)));
        let plan = |mut query: Box<ast::Query>, stars_clash| {
            syntax::normalize(&mut query, catalog, names_files, stars_clash)?;
            let mut scope = PlannerContext::new()
                .with_prepare_param_data_types(parameters.iter().map(field).collect());
            SqlToRel::new(&context)
                .sql_statement_to_plan_with_context(ast::Statement::Query(query), &mut scope)
                .map_err(from_datafusion)
        };
        let is_clash = |error: &viewmill_change::Error| {
            let message = error.message().to_lowercase();
            ["unique expression names", "ambiguous", "duplicate"]
                .iter()
                .any(|sign| message.contains(sign))
        };
        let plan = match plan(query.clone(), false) {
            Err(error) if is_clash(&error) => plan(query, true)?,
            outcome => outcome?,
        };
        rules::check_size(&plan)?;
        let names = syntax::output_names(plan.schema().fields().iter().map(|field| field.name()));
        let metric_views = locals
            .tables
            .iter()
            .flat_map(|table| &table.metric_views)
            .chain(&locals.views)
            .copied()
            .collect();
        Ok(Self { plan, names, metric_views })
    }

    /// Gives the first columns new names.
    pub fn renamed(mut self, names: &[String]) -> Result<Self> {
        if names.len() > self.names.len() {
            return Err(Code::BadStatement.error("there are more column names than columns"));
        }
        self.names.splice(..names.len(), names.iter().cloned());
        self.names = syntax::output_names(self.names.iter());
        Ok(self)
    }

    /// Each relation that the query names, with the columns of it that matter.
    pub fn reads(&self) -> Result<BTreeMap<RelationId, Vec<String>>> {
        let mut reads = BTreeMap::from_iter(self.metric_views.iter().map(|id| (*id, Vec::new())));
        let mut collect = |plan: &LogicalPlan, columns: bool| {
            plan.apply_with_subqueries(|node| {
                if let LogicalPlan::TableScan(scan) = node
                    && let Some(relation) = Provider::unread(scan)
                {
                    let used = reads.entry(relation.id).or_default();
                    used.extend(scanned_columns(scan).into_iter().filter(|_| columns));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        };
        collect(&self.plan, false).map_err(from_datafusion)?;
        collect(&rules::apply(self.plan.clone(), Clock::At(0))?, true).map_err(from_datafusion)?;
        Ok(reads)
    }

    /// Plans it to run once, at `now_micros`.
    pub fn once(&self, catalog: &dyn Catalog, now_micros: i64) -> Result<Query> {
        self.query(rules::inline(self.plan.clone(), catalog)?, catalog, Clock::At(now_micros), &[])
    }

    /// Plans it to run at any time and with any values of its parameters, if one plan can do that.
    pub(crate) fn reusable(&self, catalog: &dyn Catalog, parameters: &[DataType]) -> Option<Query> {
        let plan = rules::inline(self.plan.clone(), catalog)
            .ok()
            .filter(|plan| !calls(plan, Volatility::Stable))?;
        self.query(plan, catalog, Clock::At(0), parameters)
            .ok()
            .filter(|query| query.direct.is_some() || parameters.is_empty())
    }

    fn query(
        &self,
        plan: LogicalPlan,
        catalog: &dyn Catalog,
        clock: Clock,
        parameters: &[DataType],
    ) -> Result<Query> {
        let is_steady = !calls(&plan, Volatility::Stable) && !calls(&plan, Volatility::Volatile);
        let (plan, tuning) = (rules::prepare(plan, clock)?, catalog.tuning());
        let (plan, choices) = match tuning {
            Tuning::Off => (plan, Choices::default()),
            _ => rewrite::apply(plan, catalog, clock, tuning == Tuning::Explained)?,
        };
        let plan = rules::finish(plan, clock)?;
        Ok(Query {
            schema: self.schema(&plan),
            direct: Direct::new(&plan, parameters),
            plan,
            choices,
            is_steady,
        })
    }

    /// Plans it to be kept as a view.
    pub fn kept(&self, catalog: &dyn Catalog) -> Result<ViewPlan> {
        let plan = rules::apply(rules::inline_plain(self.plan.clone(), catalog)?, Clock::Moving)?;
        lower::view(&plan, self.schema(&plan), self.order(), catalog)
    }

    /// The query's `ORDER BY`, as far as its keys are among its columns.
    fn order(&self) -> Vec<SortKey> {
        let limited =
            if let LogicalPlan::Limit(limit) = &self.plan { &limit.input } else { &self.plan };
        let LogicalPlan::Sort(sort) = limited else {
            return Vec::new();
        };
        let key = |key: &SortExpr| {
            let column = self
                .plan
                .schema()
                .index_of_column(key.expr.clone().unalias().try_as_col()?)
                .ok()?;
            Some(SortKey { column, descending: !key.asc, nulls_first: key.nulls_first })
        };
        sort.expr.iter().map_while(key).collect()
    }

    fn schema(&self, plan: &LogicalPlan) -> SchemaRef {
        let types = plan.schema().fields().iter().map(|field| types::canonical(field.data_type()));
        types::schema(self.names.iter().zip(types))
    }
}

pub(crate) fn calls(plan: &LogicalPlan, volatility: Volatility) -> bool {
    let is_one = |part: &Expr| {
        Ok(
            matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility == volatility),
        )
    };
    let found = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            Ok(if expr.exists(is_one)? {
                TreeNodeRecursion::Stop
            } else {
                TreeNodeRecursion::Continue
            })
        })
    });
    !matches!(found, Ok(TreeNodeRecursion::Continue | TreeNodeRecursion::Jump))
}

impl Query {
    pub fn scans(&self) -> Vec<crate::Scan> {
        crate::execute::scans(&self.plan)
    }

    /// Whether it only filters and computes the rows of one relation.
    pub fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    /// The tables and materialized views that it reads.
    pub fn relations(&self) -> Vec<RelationId> {
        crate::execute::scans(&self.plan).iter().map(|scan| scan.relation).collect()
    }

    /// The plan, a line for each step.
    pub fn explain(&self) -> Vec<String> {
        self.plan
            .display_indent()
            .to_string()
            .lines()
            .map(|line| line.replace('\u{1}', "#"))
            .collect()
    }
}

struct Context<'a> {
    catalog: &'a dyn Catalog,
    locals: &'a [Definition],
    /// The query names the column that holds each row's file.
    names_files: bool,
    settings: Arc<ConfigOptions>,
    relation_planners: [Arc<dyn RelationPlanner>; 1],
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> Planned<Arc<dyn TableSource>> {
        if let Some(local) = name
            .table()
            .strip_prefix('\u{1}')
            .and_then(|at| self.locals.get(at.parse::<usize>().ok()?))
        {
            let named = rules::columns(local.plan.schema())
                .into_iter()
                .zip(&local.names)
                .map(|(column, name)| column.alias(name));
            return Ok(provider_as_source(Arc::new(ViewTable::new(
                rules::project(local.plan.clone(), named.collect())?,
                None,
            ))));
        }
        let mut relation = self.catalog.resolve(&Path(name.to_vec())).map_err(to_datafusion)?;
        if relation.is_external && self.names_files {
            let fields = relation.schema.fields().iter().cloned().chain([Field::new(
                FILE_NAME,
                DataType::Utf8,
                true,
            )
            .into()]);
            relation.schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        }
        Ok(provider_as_source(Arc::new(Provider { relation, rows: None })))
    }

    fn get_table_function_source(
        &self,
        name: &str,
        args: Vec<Expr>,
    ) -> Planned<Arc<dyn TableSource>> {
        let function = STATE.table_functions().get(name);
        let function = function
            .ok_or_else(|| plan_datafusion_err!("table function \"{name}\" does not exist"))?;
        let simplifier = ExprSimplifier::new(SimplifyContext::default());
        let constant = |arg| simplifier.simplify(simplifier.coerce(arg, &DFSchema::empty())?);
        let args = args.into_iter().map(constant).collect::<Planned<Vec<_>>>()?;
        Ok(provider_as_source(
            function.create_table_provider_with_args(TableFunctionArgs::new(&args, &*STATE))?,
        ))
    }

    fn create_cte_work_table(
        &self,
        name: &str,
        schema: SchemaRef,
    ) -> Planned<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &EXPR_PLANNERS
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(crate::types::Types))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        function::named(name).or_else(|| rules::caller::function(name))
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        STATE.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        function::aggregate(name)
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        function::window(name)
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        &self.settings
    }

    fn udf_names(&self) -> Vec<String> {
        function::names().map(String::from).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        STATE.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        function::Retractable::names().map(String::from).collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        STATE.window_functions().keys().cloned().collect()
    }
}

/// Plans arithmetic as our functions from the start, so that every later step sees the right types.
#[derive(Debug)]
struct Operators;

impl ExprPlanner for Operators {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        _: &DFSchema,
    ) -> Planned<PlannerResult<RawBinaryExpr>> {
        let op = match expr.op {
            BinaryOperator::Plus => Arithmetic::Add,
            BinaryOperator::Minus => Arithmetic::Subtract,
            BinaryOperator::Multiply => Arithmetic::Multiply,
            BinaryOperator::Divide => Arithmetic::Divide,
            BinaryOperator::Modulo => Arithmetic::Modulo,
            BinaryOperator::PGBitwiseShiftLeft => Arithmetic::ShiftLeft,
            BinaryOperator::PGBitwiseShiftRight => Arithmetic::ShiftRight,
            _ => return Ok(PlannerResult::Original(expr)),
        };
        Ok(PlannerResult::Planned(ScalarUDF::from(op).call(vec![expr.left, expr.right])))
    }

    fn plan_window(&self, mut expr: RawWindowExpr) -> Planned<PlannerResult<RawWindowExpr>> {
        expr.func_def = WindowCall::function(expr.func_def.name()).unwrap_or(expr.func_def);
        Ok(PlannerResult::Original(expr))
    }
}
