//! The stages that a query goes through, in their order, to run once or to be kept as a view.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_expr::{LogicalPlan, Volatility};
use viewmill_change::{ChangeBatch, RelationId, Result, convert};

use crate::algebra::{HIDDEN, calls};
use crate::definition::{Definition, Views};
use crate::execute::{self, Direct, Executor, Fetch, Run, Scan};
use crate::keeping::Keeping;
use crate::lower::{self, ViewPlan};
use crate::metrics::{self, Catalog};
use crate::relation::catalog_watched;
use crate::relation::with_facts;
use crate::rewrite::{self, Choices, Summaries, Tuning};
use crate::rows::Rows;
use crate::rules::{self, Clock};
use crate::unbound::Select;

/// A query that is ready to run once.
pub struct Query {
    plan: LogicalPlan,
    direct: Option<Direct>,
    /// They are listed when they are first asked for, and a prepared statement asks at each run.
    scans: OnceLock<Vec<Scan>>,
    pub schema: SchemaRef,
    pub choices: Choices,
    /// It calls nothing that could give another value over the same rows.
    pub is_steady: bool,
}

impl Definition {
    pub fn new(select: &Select, catalog: &dyn Catalog) -> Result<Self> {
        Self::with_parameters(select, catalog, &[])
    }

    /// Leaves the parameters in the plan, with their types where those are known.
    pub fn with_parameters(
        select: &Select,
        catalog: &dyn Catalog,
        parameters: &[Option<DataType>],
    ) -> Result<Self> {
        // Planning computes the calls of constants, which may take long.
        catalog_watched(catalog, || metrics::bind(&select.0, catalog, parameters))
    }

    /// Each relation that the query names, with the columns of it that matter.
    pub fn reads(&self) -> Result<BTreeMap<RelationId, Vec<String>>> {
        rules::reads(self)
    }

    /// Plans it to run once, at `now_micros`.
    pub fn once(&self, catalog: &dyn Summaries, now_micros: i64) -> Result<Query> {
        self.query(rules::inline(self.plan.clone(), catalog)?, catalog, Clock::At(now_micros), &[])
    }

    /// Plans it to run at any time and with any values of its parameters, if one plan can do that.
    pub(crate) fn reusable(
        &self,
        catalog: &dyn Summaries,
        parameters: &[DataType],
    ) -> Option<Query> {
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
        catalog: &dyn Summaries,
        clock: Clock,
        parameters: &[DataType],
    ) -> Result<Query> {
        let watch = || catalog.watch();
        let is_steady = !calls(&plan, Volatility::Stable) && !calls(&plan, Volatility::Volatile);
        let plan = catalog_watched(catalog, || rules::prepare(plan, clock, &watch))?;
        let (plan, choices) = match catalog.tuning() {
            Tuning::Off => (plan, Choices::default()),
            tuning => rewrite::apply(plan, catalog, tuning == Tuning::Explained)?,
        };
        let plan = with_facts(plan, catalog)?;
        let plan = catalog_watched(catalog, || rules::finish(plan, &watch))?;
        let direct = Direct::new(&plan, parameters);
        Ok(Query {
            schema: self.schema(),
            direct,
            scans: OnceLock::new(),
            plan,
            choices,
            is_steady,
        })
    }

    /// Plans it to be kept as a view.
    pub fn kept(&self, keeping: Keeping, catalog: &dyn Views) -> Result<ViewPlan> {
        let plan = rules::for_view(self, catalog)?;
        lower::view(&plan, self.schema(), self.order.clone(), keeping, catalog)
    }
}

impl Query {
    pub fn scans(&self) -> Vec<Scan> {
        self.scan_list().to_vec()
    }

    /// The same with no copy, for what is checked at each run.
    pub fn scan_list(&self) -> &[Scan] {
        self.scans.get_or_init(|| execute::scans(&self.plan))
    }

    /// Whether it only filters and computes the rows of one relation.
    pub fn is_direct(&self) -> bool {
        self.direct.is_some()
    }

    /// The tables and materialized views that it reads.
    pub fn relations(&self) -> Vec<RelationId> {
        self.scan_list().iter().map(|scan| scan.relation).collect()
    }

    /// The plan, a line for each step.
    pub fn explain(&self) -> Vec<String> {
        let text = self.plan.display_indent().to_string();
        text.lines().map(|line| line.replace(HIDDEN, "#")).collect()
    }

    pub fn run(&self, executor: &Executor, run: &Run, fetch: Fetch) -> Result<Rows> {
        let rows = match &self.direct {
            Some(direct) => direct.run(run, fetch)?,
            None => executor.run(self.plan.clone(), run, fetch)?,
        };
        let conform = |batch: &ChangeBatch| -> Result<RecordBatch> {
            let columns = batch.columns().iter().zip(self.schema.fields());
            let columns = columns.map(|(column, field)| convert(column, field.data_type()));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            let options = RecordBatchOptions::new().with_row_count(Some(batch.len()));
            Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
        };
        Ok(Rows::new(self.schema.clone(), rows.iter().map(conform).collect::<Result<_>>()?))
    }
}
