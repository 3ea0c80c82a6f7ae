//! A whole query: its `WITH`, its body, and what follows that.

use datafusion_expr::{LogicalPlan, Values, Volatility};
use viewmill_change::{Code, Result};

use super::expression::expressions;
use super::scope::Scope;
use super::select::{self, Ending};
use super::typed::{Typed, all_converted, shared_type};
use super::{Binder, Bound, Clause, at, calls, ctes, set_operations};
use crate::ast::{self, LimitClause, SetExpr};
use crate::{algebra, refuse, template, unsupported};

pub(super) fn query(binder: &mut Binder, query: &ast::Query) -> Result<Bound> {
    let ast::Query {
        with,
        body: written,
        order_by,
        limit_clause,
        fetch,
        locks,
        for_clause,
        settings,
        format_clause,
        pipe_operators,
    } = query;
    refuse(&[
        (!locks.is_empty(), "FOR UPDATE or FOR SHARE"),
        (for_clause.is_some(), "FOR"),
        (settings.is_some(), "SETTINGS"),
        (format_clause.is_some(), "FORMAT"),
        (!pipe_operators.is_empty(), "|>"),
        (order_by.as_ref().is_some_and(|order| order.interpolate.is_some()), "INTERPOLATE"),
        (fetch.as_ref().is_some_and(|fetch| fetch.with_ties), "FETCH ... WITH TIES"),
        (fetch.as_ref().is_some_and(|fetch| fetch.percent), "FETCH ... PERCENT"),
    ])?;
    let mut ending =
        Ending { order: order_by.as_ref().map(|order| &order.kind), ..Ending::default() };
    match limit_clause {
        Some(LimitClause::LimitOffset { limit, offset, limit_by }) => {
            refuse(&[(!limit_by.is_empty(), "LIMIT ... BY")])?;
            ending.limit = limit.as_ref();
            ending.offset = offset.as_ref().map(|offset| &offset.value);
        }
        Some(LimitClause::OffsetCommaLimit { .. }) => {
            return Err(unsupported("LIMIT with a comma"));
        }
        None => {}
    }
    let one = ast::Expr::value(ast::Value::Number("1".into(), false));
    if let Some(fetch) = fetch
        && ending.limit.replace(fetch.quantity.as_ref().unwrap_or(&one)).is_some()
    {
        return Err(Code::Syntax.error("LIMIT and FETCH cannot be combined").naming("fetch"));
    }
    let outer = binder.ctes.len();
    let bound = with
        .iter()
        .try_for_each(|with| ctes::define(binder, with))
        .and_then(|()| body(binder, written, ending));
    binder.ctes.truncate(outer);
    bound
}

/// A query inside an expression. One that is written twice is the same plan both times, so that
/// `GROUP BY` and `ORDER BY` can name it again.
pub(super) fn subquery(binder: &mut Binder, written: &ast::Query) -> Result<Bound> {
    if let Some(known) = binder.level().subqueries.get(written) {
        return Ok(known.clone());
    }
    let bound = query(binder, written)?;
    if !algebra::calls(&bound.plan, Volatility::Volatile) {
        binder.level().subqueries.insert(written.clone(), bound.clone());
    }
    Ok(bound)
}

pub(super) fn body(binder: &mut Binder, body: &SetExpr, ending: Ending) -> Result<Bound> {
    binder.relations.watch()?;
    let bound = match body {
        SetExpr::Select(select) => return select::select(binder, select, ending),
        // Brackets around a plain query do not hide its tables from the ORDER BY after them.
        SetExpr::Query(inner) if ending.order.is_some() && is_bare(inner) => {
            return self::body(binder, &inner.body, ending);
        }
        SetExpr::Query(inner) => query(binder, inner)?,
        SetExpr::SetOperation { left, op, set_quantifier, right } => {
            let first = self::body(binder, left, Ending::default())?;
            let second = self::body(binder, right, Ending::default())?;
            set_operations::combined(binder, first, (op, set_quantifier), second)
                .map_err(|error| at(error, right.as_ref()))?
        }
        SetExpr::Values(ast::Values { explicit_row: _, value_keyword: _, rows }) => {
            binder.within(Scope::default(), Clause::of_rows("VALUES"), |binder| {
                values(binder, rows)
            })?
        }
        SetExpr::Table(table) => {
            let name = Vec::from_iter(
                table.schema_name.iter().chain(&table.table_name).map(ast::Ident::new),
            );
            let from = vec![template::alone(template::table(name.into()))];
            query(binder, &template::select(vec![template::star()], from, None))?
        }
        SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_) => {
            return Err(unsupported("a write inside a query"));
        }
    };
    select::ended(binder, bound, ending)
}

/// Whether it has nothing but its body.
pub(super) fn is_bare(query: &ast::Query) -> bool {
    query.with.is_none()
        && query.order_by.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && query.locks.is_empty()
        && query.for_clause.is_none()
}

fn values(binder: &mut Binder, rows: &[ast::Parens<Vec<ast::Expr>>]) -> Result<Bound> {
    let width = rows[0].len();
    let mut written = vec![Vec::new(); width];
    for row in rows {
        if row.len() != width || width == 0 {
            let error =
                Code::Syntax.error("the rows of VALUES must all have the same number of values");
            return Err(row.first().into_iter().fold(error, at));
        }
        for (column, value) in written.iter_mut().zip(expressions(binder, row.iter())?) {
            column.push(value);
        }
    }
    let names = Vec::from_iter((1..=width).map(|number| format!("column{number}")));
    let mut typed = Vec::new();
    let mut cells = Vec::new();
    for (position, column) in written.into_iter().enumerate() {
        let data_type = shared_type(&column, "VALUES")
            .map_err(|error| at(error, &rows[rows.len() - 1][position]))?;
        cells.push(all_converted(binder, column, &data_type)?);
        typed.push((binder.names.column(&names[position]), data_type));
    }
    if cells.iter().flatten().all(|cell| cell.as_literal().is_some()) {
        let values = (0..rows.len())
            .map(|row| cells.iter().map(|column| column[row].clone()).collect())
            .collect();
        return Ok(Bound::new(
            LogicalPlan::Values(Values { schema: algebra::schema(typed), values }),
            names,
        ));
    }
    // Values that must be computed are an array for each column, unnested side by side.
    let mut arrays = Vec::new();
    for (cells, (column, data_type)) in cells.into_iter().zip(&typed) {
        let items = cells.into_iter().map(|cell| Typed::new(cell, data_type.clone())).collect();
        arrays.push((calls::function(binder, "make_array", items)?.expr, column.clone()));
    }
    let columns = typed.into_iter().map(|(column, _)| column).collect();
    Ok(Bound::new(algebra::unnest(algebra::project(algebra::one_row(), arrays), columns), names))
}
