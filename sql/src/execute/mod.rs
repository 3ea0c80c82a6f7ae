//! Runs a query once. All its rows are fetched in one call, so that they are of one epoch, and
//! DataFusion then works on them away from the workers.

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use crossbeam::channel::RecvTimeoutError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::FutureExt;
use futures::stream::BoxStream;
use tokio::runtime::Runtime;
use viewmill_change::{ChangeBatch, Code, Error, RelationId, Result, convert};
use viewmill_plan::from_datafusion;

use crate::planner::STATE;
use crate::relation::{Provider, Supply, scanned_columns};
use crate::{Query, Relation, STACK_BYTES, Sieve, lookup};

/// The result of a query.
#[derive(Clone, Debug)]
pub struct Rows {
    schema: SchemaRef,
    batches: Vec<RecordBatch>,
}

impl Rows {
    #[doc(hidden)]
    pub fn new(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        Self { schema, batches }
    }

    /// The columns' names and types.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The rows, in order. There may be no batch at all.
    pub fn batches(&self) -> &[RecordBatch] {
        &self.batches
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.batches.iter().map(RecordBatch::num_rows).sum()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

/// Some columns of a relation.
#[derive(Clone)]
pub struct Scan {
    pub relation: RelationId,
    pub columns: Vec<String>,
    /// Where given, only rows with these keys are wanted, though others do no harm.
    pub keys: Option<Vec<ArrayRef>>,
    pub key_columns: Vec<String>,
    /// Likewise, only rows that pass this.
    pub sieve: Option<Sieve>,
}

/// Gives the rows of each scan, with their counts.
pub type Fetch<'a> = &'a mut dyn FnMut(&[Scan]) -> Result<Vec<Vec<ChangeBatch>>>;

/// Starts to read the rows of a relation that is not held in memory. Each has a count of one.
pub type Opener = Arc<dyn Fn() -> BoxStream<'static, Result<ChangeBatch>> + Send + Sync>;

/// What one running of a query is given.
pub struct Run<'a> {
    /// Each is an array of one value.
    pub parameters: &'a [ArrayRef],
    /// A table that cannot change meanwhile, so a join may look rows up in it late.
    pub written: Option<RelationId>,
    /// Is asked of each scan before any is fetched. Where it answers, what is fetched is not used.
    pub open: &'a dyn Fn(&Scan) -> Result<Option<Opener>>,
    /// Called now and then. Its error ends the query.
    pub watch: &'a dyn Fn() -> Result<()>,
}

const WATCH_INTERVAL: Duration = Duration::from_millis(5);

/// The threads that run one-off queries.
pub struct Executor(Option<Runtime>);

impl Executor {
    pub fn new(threads: usize) -> Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.worker_threads(threads).thread_stack_size(STACK_BYTES).thread_name("query");
        Ok(Self(Some(runtime.build()?)))
    }

    pub fn run(&self, query: &Query, run: &Run, fetch: Fetch) -> Result<Rows> {
        let rows = match (&query.direct, run.written) {
            (Some(direct), _) => direct.run(run, fetch)?,
            (None, Some(table)) => self.collect(
                lookup::drive_joins(query.plan.clone(), table, (self, run), fetch)?,
                run,
                fetch,
            )?,
            (None, None) => self.collect(query.plan.clone(), run, fetch)?,
        };
        let conform = |batch: &ChangeBatch| {
            let columns = batch.columns().iter().zip(query.schema.fields());
            let columns = columns.map(|(column, field)| convert(column, field.data_type()));
            batch.with_columns(columns.collect::<Result<_>>()?).rows(&query.schema)
        };
        let batches = rows.iter().map(conform).collect::<Result<_>>()?;
        Ok(Rows::new(query.schema.clone(), batches))
    }

    pub(crate) fn collect(
        &self,
        plan: LogicalPlan,
        run: &Run,
        fetch: Fetch,
    ) -> Result<Vec<ChangeBatch>> {
        let scans = scans(&plan);
        let opened = scans.iter().map(run.open).collect::<Result<Vec<_>>>()?;
        let mut fetched = fetch(&scans)?
            .into_iter()
            .zip(opened)
            .map(|(rows, opener)| opener.map_or_else(|| rows.into(), Supply));
        let plan = plan.transform_down(|node| {
            Ok(match node {
                LogicalPlan::TableScan(scan) if let Some(relation) = Provider::unread(&scan) => {
                    Transformed::yes(filled(
                        scan,
                        relation,
                        fetched.next().expect("each scan was fetched"),
                    ))
                }
                other => Transformed::no(other),
            })
        });
        let plan = plan.map_err(from_datafusion)?.data;
        // A channel, as `block_on` panics where the caller is itself inside an executor.
        let (sender, result) = crossbeam::channel::bounded(1);
        let task = self.0.as_ref().expect("it is only taken when dropped").spawn(async move {
            let run = async {
                let physical =
                    DefaultPhysicalPlanner::default().create_physical_plan(&plan, &*STATE).await?;
                datafusion::physical_plan::collect(physical, STATE.task_ctx()).await
            };
            let _ = sender.send(AssertUnwindSafe(run).catch_unwind().await);
        });
        let outcome = loop {
            match result.recv_timeout(WATCH_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => (run.watch)().inspect_err(|_| task.abort())?,
                done => {
                    break done.map_err(|_| Code::Internal.error("the query's thread was lost"))?;
                }
            }
        };
        let batches = Error::catch(|| Ok(outcome.unwrap_or_else(|panic| resume_unwind(panic))))?;
        Ok(batches.map_err(from_datafusion)?.iter().map(ChangeBatch::inserts).collect())
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

pub(crate) fn scans(plan: &LogicalPlan) -> Vec<Scan> {
    let mut scans = Vec::new();
    list_scans(plan, None, &mut scans);
    scans
}

fn list_scans(plan: &LogicalPlan, filter: Option<&Expr>, scans: &mut Vec<Scan>) {
    match plan {
        LogicalPlan::TableScan(scan) => scans.extend(Provider::unread(scan).map(|relation| Scan {
            relation: relation.id,
            columns: scanned_columns(scan),
            keys: filter.and_then(|filter| lookup::constant_keys(filter, &relation)),
            key_columns: relation.key,
            sieve: filter.map(|filter| Sieve::new(filter, &scan.projected_schema)),
        })),
        LogicalPlan::Filter(node) => list_scans(&node.input, Some(&node.predicate), scans),
        other => other.inputs().into_iter().for_each(|input| list_scans(input, None, scans)),
    }
}

/// `scan`, reading `rows`, which have its columns.
pub(crate) fn filled(scan: TableScan, relation: Relation, rows: Supply) -> LogicalPlan {
    let source = provider_as_source(Arc::new(Provider { relation, rows: Some(rows) }));
    LogicalPlan::TableScan(TableScan { source, ..scan })
}
