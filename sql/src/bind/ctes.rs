//! `WITH`. A CTE is bound once, where it is defined, and its plan is written out wherever it is read.

use arrow::datatypes::DataType;
use datafusion_expr::{JoinType, LogicalPlan, Volatility};
use viewmill_change::{Code, Result, types};

use super::select::Ending;
use super::{Binder, Bound, at_word, query, set_operations};
use crate::ast::{self, SetExpr, SetOperator, SetQuantifier};
use crate::name::folded;
use crate::{algebra, refuse, unsupported};

/// The most CTEs in one `WITH`.
const MAX_CTES: usize = 200;
/// How often the types of a recursive query are widened before they must have settled.
const MAX_WIDENINGS: usize = 3;

pub(super) struct Cte {
    name: String,
    /// None while it is being bound and cannot read itself.
    rows: Option<Bound>,
    reads: usize,
}

pub(super) fn define(binder: &mut Binder, with: &ast::With) -> Result<()> {
    let ast::With { with_token: _, recursive, cte_tables } = with;
    if cte_tables.len() > MAX_CTES {
        return Err(Code::Limit
            .error(format!("a WITH may have at most {MAX_CTES} queries"))
            .with_hint("keep a part of it as a materialized view"));
    }
    let outer = binder.ctes.len();
    for ast::Cte { alias, query, from, materialized: _, closing_paren_token: _ } in cte_tables {
        refuse(&[(from.is_some(), "FROM after a CTE")])?;
        let name = folded(&alias.name);
        let placed = |error| at_word(error, &alias.name);
        if binder.ctes[outer..].iter().any(|other| other.name == name) {
            return Err(placed(
                Code::DuplicateAlias.error(format!("WITH has two queries called \"{name}\"")),
            ));
        }
        let rows = if *recursive {
            binder.ctes.push(Cte { name: name.clone(), rows: None, reads: 0 });
            let rows = perhaps_recursive(binder, alias, query);
            binder.ctes.pop();
            rows
        } else {
            query::query(binder, query).and_then(|rows| renamed(rows, alias))
        };
        let rows = rows.map_err(placed)?;
        algebra::check_size(&rows.plan)?;
        binder.ctes.push(Cte { name, rows: Some(rows), reads: 0 });
    }
    Ok(())
}

/// `rows` with the names that the CTE gives to its first columns.
fn renamed(mut rows: Bound, alias: &ast::TableAlias) -> Result<Bound> {
    let scope = super::scope::Scope::of(&rows.names, rows.plan.schema()).aliased(alias)?;
    rows.names = scope.columns.into_iter().map(|column| column.name).collect();
    Ok(rows)
}

/// The rows of the CTE called `name`, if one is in scope, in columns of their own.
pub(super) fn read(binder: &mut Binder, name: &str) -> Result<Option<Bound>> {
    let Some(cte) = binder.ctes.iter_mut().rfind(|cte| cte.name == name) else { return Ok(None) };
    let Some(rows) = cte.rows.clone() else {
        let message = format!("\"{name}\" can only read itself on the right side of its UNION");
        return Err(Code::BadRecursion.error(message));
    };
    cte.reads += 1;
    if cte.reads == 2 && algebra::calls(&rows.plan, Volatility::Volatile) {
        return Err(unsupported("a second read of a CTE that calls a volatile function")
            .with_hint("store its rows in a table"));
    }
    Ok(Some(Bound { guises: rows.guises, ..with_own_columns(binder, rows.plan, rows.names) }))
}

/// `plan` with new columns, so that it can stand beside another use of itself.
pub(super) fn with_own_columns(
    binder: &mut Binder,
    plan: LogicalPlan,
    names: Vec<String>,
) -> Bound {
    let own = names.iter().map(|name| binder.names.column(name));
    let outputs = algebra::columns(plan.schema()).into_iter().zip(own).collect();
    Bound::new(algebra::project(plan, outputs), names)
}

/// A query of a `WITH RECURSIVE`, whose own name is the last CTE in scope.
fn perhaps_recursive(
    binder: &mut Binder,
    alias: &ast::TableAlias,
    written: &ast::Query,
) -> Result<Bound> {
    let (left, quantifier, right) = match written.body.as_ref() {
        SetExpr::Query(inner) if query::is_bare(written) => {
            return perhaps_recursive(binder, alias, inner);
        }
        SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right }
            if query::is_bare(written) =>
        {
            (left, set_quantifier, right)
        }
        _ => return query::query(binder, written).and_then(|rows| renamed(rows, alias)),
    };
    let first = renamed(query::body(binder, left, Ending::default())?, alias)?;
    let name = binder.names.name(&folded(&alias.name));
    let own = binder.ctes.len() - 1;
    let mut types = types::of(first.plan.schema().as_arrow());
    for _ in 0..=MAX_WIDENINGS {
        let last_round = Bound::new(algebra::work_table(&name, &types)?, first.names.clone());
        binder.ctes[own].rows = Some(last_round.clone());
        binder.ctes[own].reads = 0;
        let next = query::body(binder, right, Ending::default())?;
        match binder.ctes[own].reads {
            0 => {
                return set_operations::combined(
                    binder,
                    first,
                    (&SetOperator::Union, quantifier),
                    next,
                );
            }
            1 => {}
            _ => {
                return Err(Code::BadRecursion.error("a recursive query can read itself only once"));
            }
        }
        let common = set_operations::common_types(&last_round, &next, &SetOperator::Union)?;
        if common != types {
            types =
                common.into_iter().zip(&types).map(|(common, old)| widened(common, old)).collect();
            continue;
        }
        check_recursion(&next.plan, &name)?;
        let is_distinct = *quantifier != SetQuantifier::All;
        let has_intervals =
            types.iter().any(|own| types::contains(own, |part| *part == types::INTERVAL));
        crate::refuse(&[(
            is_distinct && has_intervals,
            "an interval in a recursive UNION that removes duplicates",
        )])?;
        let names = first.names.clone();
        let guises = set_operations::shared_guises(&first, &next, &types);
        let first = set_operations::as_types(binder, first, &types)?;
        let next = set_operations::as_types(binder, next, &types)?;
        let plan = algebra::recursive(name, first, next, is_distinct);
        return Ok(Bound { guises, ..with_own_columns(binder, plan, names) });
    }
    Err(Code::TypeMismatch
        .error("the types of a recursive query do not settle")
        .with_hint("add a CAST"))
}

/// Whether `step` reads the last round's rows. It fails if they go into a step that gives rows even
/// for none, as the query would then never end.
fn check_recursion(step: &LogicalPlan, name: &str) -> Result<bool> {
    let inputs = step.inputs().into_iter().map(|input| check_recursion(input, name));
    let reads = inputs.collect::<Result<Vec<_>>>()?;
    let place = match (step, &reads[..]) {
        (LogicalPlan::TableScan(scan), _) => return Ok(scan.table_name.table() == name),
        (LogicalPlan::Aggregate(step), [true]) if !step.aggr_expr.is_empty() => "in an aggregate",
        (LogicalPlan::Join(step), &[left, right])
            if left && matches!(step.join_type, JoinType::Right | JoinType::Full)
                || right && matches!(step.join_type, JoinType::Left | JoinType::Full) =>
        {
            "on the padded side of an outer join"
        }
        _ => return Ok(reads.contains(&true)),
    };
    Err(Code::BadRecursion.error(format!("a recursive query cannot read itself {place}")))
}

/// A decimal that has grown once would grow in every round, so it gets all its digits at once.
fn widened(common: DataType, old: &DataType) -> DataType {
    match (&common, old) {
        (DataType::Decimal128(_, scale), DataType::Decimal128(_, before)) if scale > before => {
            DataType::Decimal128(types::MAX_DIGITS, (*scale).max(18))
        }
        (DataType::Decimal128(_, scale), _) if common != *old => {
            DataType::Decimal128(types::MAX_DIGITS, *scale)
        }
        _ => common,
    }
}
