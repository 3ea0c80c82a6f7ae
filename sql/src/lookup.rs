//! Finds the keys of the rows that a query can need of a table, so that it costs those rows and
//! not a scan. The filters and joins stay in the plan, so extra rows do no harm.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array, new_empty_array};
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{
    Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, TableScan,
};
use viewmill_change::{ChangeBatch, RelationId, Result, convert_or_null, types};
use viewmill_plan::{Scalar, from_datafusion, to_datafusion};

use crate::execute::filled;
use crate::relation::{Provider, scanned_columns};
use crate::rules::{columns, conjuncts, project, project_as};
use crate::{Executor, Fetch, Relation, Run, Scan};

/// With more combinations of constants than this, a scan is no worse.
const MAX_KEYS: usize = 100_000;

fn key_type(relation: &Relation, column: &str) -> Option<DataType> {
    Some(relation.schema.field_with_name(column).ok()?.data_type().clone())
}

/// A column, seen through the conversions that keep different values apart.
fn as_column(expr: &Expr) -> Option<&datafusion::common::Column> {
    match expr {
        Expr::Alias(alias) => as_column(&alias.expr),
        Expr::Cast(cast) if cast.field.data_type().is_integer() => as_column(&cast.expr),
        Expr::ScalarFunction(call) if call.name() == "__key" => as_column(&call.args[0]),
        other => other.try_as_col(),
    }
}

/// Whether it is a literal or a parameter, perhaps converted.
fn is_given(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => is_given(&cast.expr),
        Expr::ScalarFunction(call) => {
            ["__key", "__cast"].contains(&call.name()) && is_given(&call.args[0])
        }
        other => matches!(other, Expr::Literal(..) | Expr::Placeholder(_)),
    }
}

/// The given values of which `column` must be one for `test` to hold.
pub(crate) fn allowed(test: &Expr, column: &str) -> Option<Vec<Expr>> {
    let is_it = |expr: &Expr| as_column(expr).is_some_and(|found| found.name == column);
    let given = |expr: &Expr| is_given(expr).then(|| expr.clone());
    conjuncts(test).into_iter().find_map(|test| match test {
        Expr::Literal(ScalarValue::Boolean(Some(false)), _) => Some(Vec::new()),
        Expr::InList(list) if !list.negated && is_it(&list.expr) => {
            list.list.iter().map(given).collect()
        }
        Expr::BinaryExpr(pair) if pair.op == Operator::Or => {
            Some([allowed(&pair.left, column)?, allowed(&pair.right, column)?].concat())
        }
        Expr::BinaryExpr(pair) if pair.op == Operator::Eq && is_it(&pair.left) => {
            Some(vec![given(&pair.right)?])
        }
        Expr::BinaryExpr(pair) if pair.op == Operator::Eq && is_it(&pair.right) => {
            Some(vec![given(&pair.left)?])
        }
        _ => None,
    })
}

/// The values that `test` allows for each column of the key, if it names them all.
pub(crate) fn key_choices(test: &Expr, relation: &Relation) -> Option<Vec<Vec<Expr>>> {
    relation.key.first()?;
    relation.key.iter().map(|column| allowed(test, column)).collect()
}

/// Every key that can be made of `choices`.
pub(crate) fn combined(choices: &[ArrayRef], relation: &Relation) -> Option<Vec<ArrayRef>> {
    let count = choices.iter().try_fold(1usize, |count, values| count.checked_mul(values.len()));
    let (count, mut stride) = (count.filter(|&count| count <= MAX_KEYS)?, 1);
    let column = |(values, name): (&ArrayRef, &String)| {
        let picks = UInt32Array::from_iter_values(
            (0..count).map(|key| (key / stride % values.len()) as u32),
        );
        stride *= values.len();
        Some(convert_or_null(&take(values, &picks, None).ok()?, &key_type(relation, name)?).ok()?.0)
    };
    choices.iter().zip(&relation.key).map(column).collect()
}

/// The keys that `test` allows, if it names them all by literals.
pub(crate) fn constant_keys(test: &Expr, relation: &Relation) -> Option<Vec<ArrayRef>> {
    let array = |values: &Vec<Expr>| {
        let literals = values.iter().map(|value| value.as_literal().cloned());
        ScalarValue::iter_to_array(literals.collect::<Option<Vec<_>>>()?).ok()
    };
    combined(&key_choices(test, relation)?.iter().map(array).collect::<Option<Vec<_>>>()?, relation)
}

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
pub(crate) fn drive_joins(
    plan: LogicalPlan,
    table: RelationId,
    (executor, run): (&Executor, &Run),
    fetch: Fetch,
) -> Result<LogicalPlan> {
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
    let Some((scan, relation)) =
        found.filter(|(_, relation)| relation.id == table && !relation.key.is_empty())
    else {
        return Ok(());
    };
    let source = |(at, name): (usize, &String)| {
        pairs
            .iter()
            .find(|((_, column), _)| column == name)
            .map(|(_, other)| (*other).clone().alias(format!("__key{at}")))
    };
    let Some(keys) = relation.key.iter().enumerate().map(source).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let width = driver.schema().fields().len();
    let with_keys = project(driver.as_ref().clone(), [columns(driver.schema()), keys].concat())
        .map_err(from_datafusion)?;
    let rows = executor.collect(with_keys, run, fetch)?;
    let key = |(at, name): (usize, &String)| {
        let data_type = key_type(&relation, name).expect("a key is a column");
        let parts = rows
            .iter()
            .map(|batch| Ok(convert_or_null(&batch.columns()[width + at], &data_type)?.0));
        let parts = parts.chain([Ok(new_empty_array(&data_type))]).collect::<Result<Vec<_>>>()?;
        Ok(arrow::compute::concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<_>>())?)
    };
    let keys = Some(relation.key.iter().enumerate().map(key).collect::<Result<_>>()?);
    let matches = fetch(&[Scan {
        relation: table,
        columns: scanned_columns(&scan),
        keys,
        key_columns: relation.key.clone(),
        sieve: None,
    }])?
    .remove(0);
    let fill = |node| match node {
        LogicalPlan::TableScan(scan) => {
            Ok(Transformed::yes(filled(scan, relation.clone(), matches.clone().into())))
        }
        other => Ok(Transformed::no(other)),
    };
    *target = Arc::new(target.as_ref().clone().transform_up(fill).map_err(from_datafusion)?.data);
    let rows =
        rows.iter().map(|batch| batch.with_columns(batch.columns()[..width].to_vec())).collect();
    *driver = Arc::new(stored(driver, rows, relation).map_err(from_datafusion)?);
    Ok(())
}

/// A plan with the columns of `plan` that only reads `rows`.
fn stored(
    plan: &LogicalPlan,
    rows: Vec<ChangeBatch>,
    like: Relation,
) -> datafusion::common::Result<LogicalPlan> {
    let relation =
        Relation { schema: Scalar::schema(&types::of(plan.schema().as_arrow())), ..like };
    let source = provider_as_source(Arc::new(Provider { relation, rows: Some(rows.into()) }));
    let scan = LogicalPlanBuilder::scan("__stored", source, None)?.build()?;
    let exprs = columns(scan.schema());
    project_as(scan, exprs, plan.schema())
}
