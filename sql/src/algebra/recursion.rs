//! The steps of a recursive query. Its columns are `c0`, `c1` and so on.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::{Column, TableReference};
use datafusion_expr::{LogicalPlan, RecursiveQuery, TableScanBuilder, TableSource};
use viewmill_change::{Result, types};
use viewmill_plan::from_datafusion;

use super::{columns, key, project};

/// The rows of `first`, and those that `next` gives for the last round's, until it gives none.
pub(crate) fn recursive(
    name: String,
    first: LogicalPlan,
    next: LogicalPlan,
    is_distinct: bool,
) -> LogicalPlan {
    let term = |rows: LogicalPlan| {
        let as_key = |value| if is_distinct { key(value, rows.schema()) } else { value };
        let names = (0..).map(|at| Column::from_name(format!("c{at}")));
        let outputs = columns(rows.schema()).into_iter().map(as_key).zip(names).collect();
        Arc::new(project(rows, outputs))
    };
    let static_term = term(first);
    LogicalPlan::RecursiveQuery(RecursiveQuery {
        name,
        schema: static_term.schema().clone(),
        static_term,
        recursive_term: term(next),
        is_distinct,
    })
}

/// The rows that the last round of a recursive query gave.
pub(crate) fn work_table(name: &str, types: &[DataType]) -> Result<LogicalPlan> {
    let schema = types::schema(
        types.iter().enumerate().map(|(at, data_type)| (format!("c{at}"), data_type.clone())),
    );
    let source = Arc::new(LastRound(schema));
    let scan = TableScanBuilder::new(TableReference::bare(name), source).build();
    scan.map(LogicalPlan::TableScan).map_err(from_datafusion)
}

/// What a scan reads that has the name of its recursive query.
struct LastRound(SchemaRef);

impl TableSource for LastRound {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }
}
