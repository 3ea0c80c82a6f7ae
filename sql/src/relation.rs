//! What the planner is told of tables and views.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::{DFSchema, TableReference};
use datafusion_expr::{LogicalPlan, TableScan, TableScanBuilder, TableSource};
use viewmill_change::zone::Zone;
use viewmill_change::{Error, RelationId, Result, types};
use viewmill_plan::{GroupPart, Scalar};

use crate::algebra::{self, HIDDEN};
use crate::bindings::WrittenOut;
use crate::name::Path;
use crate::progress::Progress;
use crate::supply::Supply;

/// The tables and views that a statement can see.
pub trait Relations {
    fn resolve(&self, path: &Path) -> Result<Relation>;

    /// The table that a write is to, which its writer may not be allowed to read.
    fn written(&self, path: &Path) -> Result<Relation> {
        self.resolve(path)
    }

    /// The columns of `relation` that the reader may not use, if there are any, and the error for
    /// using one.
    fn hidden_columns(&self, _relation: &Relation) -> Option<(Vec<String>, Error)> {
        None
    }

    /// `relation`, which a function's body names, as this reader may read it.
    fn permitted(&self, relation: Relation) -> Result<Relation> {
        Ok(relation)
    }

    /// The functions that users have made under this name.
    fn functions(&self, _path: &Path) -> Vec<RelationId> {
        Vec::new()
    }

    /// The present definition of a function or a metric view.
    fn written_out(&self, _id: RelationId) -> Option<WrittenOut> {
        None
    }

    /// What a name that `CREATE TYPE` has made stands for.
    fn user_type(&self, _path: &Path) -> Option<DataType> {
        None
    }

    /// The zone that decides days, and what a time with no offset means.
    fn zone(&self) -> Zone {
        Zone::UTC
    }

    /// It is false for a stored definition from when `JSON` and `UUID` were names for text.
    fn has_json(&self) -> bool {
        true
    }

    /// The value of a function such as `current_schema`. A view has no session.
    fn session_value(&self, _function: &str) -> Option<String> {
        None
    }

    /// Whether a session is to run the statement, as one that has a current database is.
    fn has_session(&self) -> bool {
        self.session_value("current_database").is_some()
    }

    /// Fails once the statement has been cancelled or has run for too long.
    fn watch(&self) -> Result<()> {
        Ok(())
    }

    /// Fails unless the memory limit leaves room for so many more bytes.
    fn make_room(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// What holds of a relation now, which may not when a view's definition was bound.
    fn facts(&self, _id: RelationId) -> Facts {
        Facts::default()
    }

    /// Where `columns` are in the relation's changes, and whether it can only grow. Only the catalog
    /// that a view is kept in is asked.
    fn layout(&self, _id: RelationId, _columns: &[String]) -> Result<(Vec<usize>, bool)> {
        unreachable!("a view is not kept here")
    }

    /// How far event time has got in the columns of the relation's changes.
    fn progress(&self, _id: RelationId) -> Progress {
        Progress::default()
    }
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
    /// In a stored definition, what each column that has been renamed is called now. None is one that
    /// has been dropped.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub moved: BTreeMap<String, Option<String>>,
    /// They are filled in just before a plan is optimized.
    #[serde(skip)]
    pub facts: Facts,
}

impl Relation {
    /// What the column that a definition calls `written` is called now, unless it has been dropped.
    pub(crate) fn present_name<'a>(&'a self, written: &'a str) -> Option<&'a str> {
        self.moved.get(written).map_or(Some(written), Option::as_deref)
    }

    /// The reverse.
    pub(crate) fn written_name<'a>(&'a self, present: &'a str) -> &'a str {
        let found = self.moved.iter().find(|(_, now)| now.as_deref() == Some(present));
        found.map_or(present, |(written, _)| written)
    }

    /// The same relation under the present names of its columns, which have only their types.
    pub(crate) fn as_it_is(&self) -> Self {
        let fields = self.schema.fields();
        if self.moved.is_empty() && fields.iter().all(|field| field.metadata().is_empty()) {
            return self.clone();
        }
        let columns = fields.iter().filter_map(|field| {
            Some((self.present_name(field.name())?, field.data_type().clone()))
        });
        let key = self.key.iter().filter_map(|name| self.present_name(name).map(String::from));
        Self {
            schema: types::schema(columns),
            key: key.collect(),
            moved: BTreeMap::new(),
            ..self.clone()
        }
    }
}

/// What makes one plan cheaper than another.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// About how many rows the relation has.
    pub rows: usize,
    /// The columns of each of its indexes.
    pub indexes: Vec<Vec<String>>,
}

/// `plan` with the present facts of all that it reads.
pub(crate) fn with_facts(plan: LogicalPlan, catalog: &dyn Relations) -> Result<LogicalPlan> {
    algebra::rewritten_plan(plan, |step| match step {
        LogicalPlan::TableScan(scan)
            if let Some(relation) = Provider::unread(&scan)
                && Provider::scanned_parts(&scan).is_none() =>
        {
            let relation = Relation { facts: catalog.facts(relation.id), ..relation };
            let source = Arc::new(Provider { relation, parts: None, rows: None });
            Ok(LogicalPlan::TableScan(TableScan { source, ..scan }))
        }
        other => Ok(other),
    })
}

pub const FILE_NAME: &str = "_file_name";

/// A relation in a DataFusion plan and, just before the plan runs, the rows that it reads.
#[derive(Debug)]
pub(crate) struct Provider {
    pub relation: Relation,
    /// Where the groups of a view are read and not its rows, what each of the relation's columns is.
    pub parts: Option<Vec<GroupPart>>,
    pub rows: Option<Supply>,
}

impl Provider {
    /// The relation that `scan` reads, unless it reads something else or has its rows already.
    pub fn unread(scan: &TableScan) -> Option<Relation> {
        let provider = scan.source.downcast_ref::<Provider>()?;
        provider.rows.is_none().then(|| provider.relation.clone())
    }

    /// What each column of `scan` is, if it reads the groups of a view.
    pub fn scanned_parts(scan: &TableScan) -> Option<Vec<GroupPart>> {
        let parts = scan.source.downcast_ref::<Provider>()?.parts.as_ref()?;
        Some(match &scan.projection {
            Some(places) => places.iter().map(|&at| parts[at]).collect(),
            None => parts.clone(),
        })
    }

    /// A step that reads every column, each named with `qualifier` before it.
    pub fn into_step(self, qualifier: &str) -> LogicalPlan {
        let source = Arc::new(self);
        let scan = TableScanBuilder::new(TableReference::bare(qualifier), source).build();
        LogicalPlan::TableScan(scan.expect("a relation's columns have different names"))
    }
}

/// A step that reads every column of `relation`, each named with `qualifier` before it.
pub(crate) fn scan(qualifier: &str, relation: Relation, rows: Option<Supply>) -> LogicalPlan {
    Provider { relation, parts: None, rows }.into_step(qualifier)
}

/// A plan that only reads `rows`, as the columns of `schema`.
pub(crate) fn supplied(schema: &DFSchema, rows: Supply) -> LogicalPlan {
    let relation = Relation {
        id: 0,
        name: String::new(),
        schema: Scalar::schema(&types::of(schema.as_arrow())),
        key: Vec::new(),
        is_unique: false,
        is_view: false,
        is_external: false,
        moved: BTreeMap::new(),
        facts: Facts::default(),
    };
    let scan = scan(&format!("{HIDDEN}rows"), relation, Some(rows));
    let values = algebra::columns(scan.schema());
    algebra::project_as(scan, values, schema)
}

/// The names of the columns that `scan` reads.
pub(crate) fn scanned_columns(scan: &TableScan) -> Vec<String> {
    scan.projected_schema.fields().iter().map(|field| field.name().clone()).collect()
}

impl TableSource for Provider {
    fn schema(&self) -> SchemaRef {
        self.relation.schema.clone()
    }
}

/// Runs a step of planning, whose calls of constants can then be stopped as a query's can.
pub(crate) fn catalog_watched<T>(
    catalog: &dyn Relations,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    viewmill_plan::watched(&|| catalog.watch(), &|bytes| catalog.make_room(bytes), None, work)
}
