//! What the planner is told of tables and views.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::{TableType, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableScan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::StreamExt;
use viewmill_change::{ChangeBatch, RelationId, Result};
use viewmill_plan::to_datafusion;

use crate::{Candidate, Definition, MetricView, Opener, Path, Select};

/// The tables and views that a statement can see.
pub trait Catalog {
    fn resolve(&self, path: &Path) -> Result<Relation>;
    /// The value of a function such as `current_schema`. A view has no session.
    fn session_value(&self, _function: &str) -> Option<String> {
        None
    }

    /// The reader's name, and then those of its roles.
    fn caller(&self) -> Option<Vec<String>> {
        None
    }

    fn plain_view(&self, _id: RelationId) -> Option<Definition> {
        None
    }

    /// The query that this reader computes in place of reading the relation, if there is one.
    fn inlined(&self, id: RelationId) -> Option<Definition> {
        self.plain_view(id)
    }

    /// Whether a view may hide rows of what it reads from this reader.
    fn is_opaque(&self, _id: RelationId) -> bool {
        false
    }

    /// Fails if `select`, which has been `planned` or could not be, wants a column that was left out
    /// of a relation because the reader may not see it.
    fn check_columns(
        &self,
        _select: &Select,
        _parameters: &[Option<DataType>],
        _planned: Result<&Definition, &viewmill_change::Error>,
    ) -> Result<()> {
        Ok(())
    }

    /// Where `columns` are in the relation's changes, and whether it can only grow. Only the catalog
    /// that a view is kept in is asked.
    fn layout(&self, _id: RelationId, _columns: &[String]) -> Result<(Vec<usize>, bool)> {
        unreachable!("a view is not kept here")
    }

    fn metric_view(&self, _path: &Path) -> Option<(RelationId, Arc<MetricView>)> {
        None
    }

    fn tuning(&self) -> Tuning {
        Tuning::Off
    }

    /// The materialized views that read some of `relations` and could be read in their place.
    fn candidates(&self, _relations: &BTreeSet<RelationId>) -> Vec<Candidate> {
        Vec::new()
    }

    fn relation(&self, _id: RelationId) -> Option<Relation> {
        None
    }
}

/// Whether a query is answered from views that it does not name.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Tuning {
    #[default]
    Off,
    On,
    /// And a reason is found for each view that is passed over.
    Explained,
}

/// A table or view. Its columns are found by name, so a stored plan outlives an added one.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Relation {
    pub id: RelationId,
    pub name: String,
    pub schema: SchemaRef,
    /// The columns by which rows can be looked up.
    pub key: Vec<String>,
    /// No two rows have the same key.
    pub is_unique: bool,
    pub is_view: bool,
    /// Its rows are read from files as the query runs, and it has the column [`FILE_NAME`] where that is named.
    #[serde(default)]
    pub is_external: bool,
}

pub const FILE_NAME: &str = "_file_name";

/// A relation in a DataFusion plan and, just before the plan runs, the rows that it reads.
#[derive(Debug)]
pub(crate) struct Provider {
    pub relation: Relation,
    pub rows: Option<Supply>,
}

#[derive(Clone)]
pub(crate) struct Supply(pub Opener);

impl From<Vec<ChangeBatch>> for Supply {
    /// Each row as many times as its count, without ever holding all the copies.
    fn from(rows: Vec<ChangeBatch>) -> Self {
        Self(Arc::new(move || {
            Box::pin(futures::stream::iter(
                rows.clone().into_iter().flat_map(ChangeBatch::repeated),
            ))
        }))
    }
}

impl std::fmt::Debug for Supply {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("rows")
    }
}

impl Provider {
    /// The relation that `scan` reads, unless it reads something else or has its rows already.
    pub fn unread(scan: &TableScan) -> Option<Relation> {
        let provider = source_as_provider(&scan.source).ok()?;
        let provider = provider.downcast_ref::<Provider>()?;
        provider.rows.is_none().then(|| provider.relation.clone())
    }
}

/// The names of the columns that `scan` reads.
pub(crate) fn scanned_columns(scan: &TableScan) -> Vec<String> {
    scan.projected_schema.fields().iter().map(|field| field.name().clone()).collect()
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.relation.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let schema = match projection {
            Some(columns) => Arc::new(self.schema().project(columns)?),
            None => self.schema(),
        };
        let rows = Arc::new(Supplied {
            schema: schema.clone(),
            rows: self.rows.clone().unwrap_or_else(|| Vec::new().into()),
        });
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![rows], None, [], false, None)?))
    }
}

#[derive(Debug)]
struct Supplied {
    schema: SchemaRef,
    rows: Supply,
}

impl PartitionStream for Supplied {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let batches = self.rows.0()
            .map(move |batch| batch.and_then(|batch| batch.rows(&schema)).map_err(to_datafusion));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches))
    }
}
