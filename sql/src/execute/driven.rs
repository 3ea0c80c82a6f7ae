//! Lets a write that joins its table by key fetch only the rows that match. The join stays in the
//! plan, so extra rows do no harm.

use std::sync::Arc;

use arrow::array::new_empty_array;
use datafusion_common::Column;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::{Expr, Join, JoinType, LogicalPlan, TableScan};
use viewmill_change::{BATCH_ROWS, ChangeBatch, RelationId, Result, convert_or_null};
use viewmill_plan::{from_datafusion, to_datafusion};

use super::scan::filled;
use super::{Executor, Fetch, Run, Scan};
use crate::algebra::{self, HIDDEN, columns};
use crate::lookup::{as_column, choose_index, key_type};
use crate::relation::{self, Provider, scanned_columns};

/// At most one in this many of a large table's rows are looked up.
const MAX_LOOKED_UP_PART: usize = 8;

/// The scan that `expr` is a plain column of, and that column.
fn origin<'a>(plan: &'a LogicalPlan, expr: &Expr) -> Option<(&'a TableScan, String)> {
    let position = plan.schema().index_of_column(as_column(expr)?).ok()?;
    match plan {
        LogicalPlan::TableScan(scan) => Some((scan, scanned_columns(scan).remove(position))),
        LogicalPlan::Projection(node) => origin(&node.input, &node.expr[position]),
        LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) => {
            origin(plan.inputs()[0], &columns(plan.inputs()[0].schema())[position])
        }
        _ => None,
    }
}

/// Where `table` is joined on its key, runs the other side first and fetches only the matches.
pub(super) fn drive_joins(
    plan: LogicalPlan,
    table: RelationId,
    (executor, run): (&Executor, &Run),
    fetch: Fetch,
) -> Result<LogicalPlan> {
    // A part of a recursive query cannot run by itself.
    if plan
        .exists(|step| Ok(matches!(step, LogicalPlan::RecursiveQuery(_))))
        .map_err(from_datafusion)?
    {
        return Ok(plan);
    }
    let drive = |node| match node {
        LogicalPlan::Join(mut join) => {
            use JoinType::{Full, Left, LeftAnti, LeftMark, Right, RightAnti, RightMark};
            let left_matches_only = !matches!(join.join_type, Full | Left | LeftAnti | LeftMark);
            let right_matches_only =
                !matches!(join.join_type, Full | Right | RightAnti | RightMark);
            for (on_left, _) in [(true, left_matches_only), (false, right_matches_only)]
                .into_iter()
                .filter(|side| side.1)
            {
                drive_join(&mut join, on_left, table, (executor, run), fetch)
                    .map_err(to_datafusion)?;
            }
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up(drive).map_err(from_datafusion)?.data)
}

fn drive_join(
    join: &mut Join,
    on_left: bool,
    table: RelationId,
    (executor, run): (&Executor, &Run),
    fetch: Fetch,
) -> Result<()> {
    let (target, driver) =
        if on_left { (&mut join.left, &mut join.right) } else { (&mut join.right, &mut join.left) };
    let pairs =
        join.on.iter().map(|(left, right)| if on_left { (left, right) } else { (right, left) });
    let pairs: Vec<_> =
        pairs.filter_map(|(own, other)| Some((origin(target, own)?, other))).collect();
    let found =
        pairs.first().and_then(|((scan, _), _)| Some(((*scan).clone(), Provider::unread(scan)?)));
    let Some((scan, mut relation)) = found.filter(|(_, relation)| relation.id == table) else {
        return Ok(());
    };
    let is_joined = |name: &String| pairs.iter().any(|((_, column), _)| column == name);
    let is_indexed = choose_index(&mut relation, is_joined);
    if relation.key.is_empty() {
        return Ok(());
    }
    let source = |(at, name): (usize, &String)| {
        pairs
            .iter()
            .find(|((_, column), _)| column == name)
            .map(|(_, other)| ((*other).clone(), Column::from_name(format!("key{HIDDEN}w{at}"))))
    };
    let Some(keys) = relation.key.iter().enumerate().map(source).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let width = driver.schema().fields().len();
    let with_keys = algebra::extend(driver.as_ref().clone(), keys);
    let rows = executor.collect(with_keys, run, fetch)?;
    let own_rows = rows.iter().map(|batch| batch.with_columns(batch.columns()[..width].to_vec()));
    *driver = Arc::new(relation::supplied(driver.schema(), Vec::from_iter(own_rows).into()));
    // A scan copies nothing, and so is the better way to a large part of the table.
    let count: usize = rows.iter().map(ChangeBatch::len).sum();
    if count > BATCH_ROWS && MAX_LOOKED_UP_PART * count > relation.facts.rows {
        return Ok(());
    }
    let key = |(at, name): (usize, &String)| {
        let data_type = key_type(&relation, name).expect("a key is a column");
        let parts = rows
            .iter()
            .map(|batch| Ok(convert_or_null(&batch.columns()[width + at], &data_type)?.0));
        let parts = parts.chain([Ok(new_empty_array(&data_type))]).collect::<Result<Vec<_>>>()?;
        Ok(arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    };
    let keys = Some(relation.key.iter().enumerate().map(key).collect::<Result<_>>()?);
    let matches =
        fetch(&[Scan { keys, is_indexed, ..Scan::new(&scan, &relation, None) }])?.remove(0);
    let fill = |node| match node {
        LogicalPlan::TableScan(scan) => {
            Ok(Transformed::yes(filled(scan, relation.clone(), matches.clone().into())))
        }
        other => Ok(Transformed::no(other)),
    };
    *target = Arc::new(target.as_ref().clone().transform_up(fill).map_err(from_datafusion)?.data);
    Ok(())
}
