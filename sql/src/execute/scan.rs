//! The rows that a query asks its caller for.

use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use viewmill_change::{ChangeBatch, RelationId, Result};

use crate::lookup;
use crate::relation::{Provider, Relation, Supply, scanned_columns};
use crate::sieve::Sieve;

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
pub(super) fn filled(scan: TableScan, relation: Relation, rows: Supply) -> LogicalPlan {
    let source = provider_as_source(Arc::new(Provider { relation, rows: Some(rows) }));
    LogicalPlan::TableScan(TableScan { source, ..scan })
}
