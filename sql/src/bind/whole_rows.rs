//! A table's name as a value, which is its whole row: `to_jsonb(t)` and `array_agg(t.*)`.

use std::collections::HashSet;
use std::ops::ControlFlow;

use arrow::datatypes::DataType;
use datafusion_expr::lit;
use viewmill_change::Result;

use super::from::Source;
use super::scope::{Named, Table};
use super::typed::Typed;
use super::{Binder, access, items};
use crate::algebra;
use crate::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use crate::name::folded;
use crate::walk;

/// The hidden column of a table under an outer join. It is NULL where the join found no row.
const PRESENCE: &str = "\u{1}present";

/// The table of an argument that is written `t.*`.
fn starred(arg: &FunctionArg) -> Option<&ast::Ident> {
    let FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) = arg else { return None };
    name.0.last()?.as_ident()
}

/// Every name in `syntax` that could mean a whole row.
pub(super) fn bare_names(syntax: &impl ast::Visit) -> HashSet<String> {
    let mut names = HashSet::new();
    let _ = walk::visit_expressions(syntax, |expr| {
        match expr {
            ast::Expr::Identifier(word) => names.extend([folded(word)]),
            ast::Expr::Function(ast::Function { args: FunctionArguments::List(list), .. }) => {
                names.extend(list.args.iter().filter_map(starred).map(folded))
            }
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    names
}

/// `call` with each `t.*` among its arguments as a bare name, if it has any. In `ROW(t.*)` a star
/// would stand for several fields.
pub(super) fn without_stars(call: &ast::Function) -> Option<ast::Function> {
    let FunctionArguments::List(list) = &call.args else { return None };
    if !list.args.iter().any(|arg| starred(arg).is_some()) || super::calls::name_of(call) == "row" {
        return None;
    }
    let mut list = list.clone();
    for arg in &mut list.args {
        if let Some(table) = starred(arg) {
            let name = ast::Ident {
                span: table.span,
                ..ast::Ident::with_quote('"', format!("{ROW}{}", folded(table)))
            };
            *arg = FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(name)));
        }
    }
    Some(ast::Function { args: FunctionArguments::List(list), ..call.clone() })
}

/// Stands before a table's name where a column of that name is not meant.
const ROW: &str = "\u{1}row ";

/// `side`, which an outer join may find no row of, with a sign of that for each table whose row is named.
pub(super) fn with_presence(binder: &mut Binder, mut side: Source) -> Source {
    let mut added = Vec::new();
    for table in &mut side.scope.tables {
        let is_named = table.path.last().is_some_and(|name| binder.bare_names.contains(name));
        if is_named
            && !table.columns.iter().any(|named| named.name == PRESENCE || named.is_whole_row)
        {
            let column = binder.names.column("present");
            added.push((lit(true), column.clone()));
            let presence =
                Named { is_in_star: false, ..Named::new(PRESENCE, (column, DataType::Boolean)) };
            table.columns = table.columns.iter().cloned().chain([presence]).collect();
        }
    }
    Source { plan: algebra::extend(side.plan, added), scope: side.scope }
}

/// The table called `name`, and how many queries out it is.
fn find<'a>(binder: &'a Binder, name: &str) -> Result<Option<(&'a Table, usize)>> {
    for (depth, level) in binder.levels.iter().rev().enumerate() {
        if let Some(table) = level.scope.table(&[name.into()])? {
            return Ok(Some((table, depth)));
        }
    }
    Ok(None)
}

/// Whether `expr` is the name of a table with several columns, and of no column.
pub(super) fn is_named(binder: &Binder, expr: &ast::Expr) -> bool {
    let ast::Expr::Identifier(word) = items::unbracketed(expr) else { return false };
    let name = folded(word);
    let mut columns = binder.levels.iter().flat_map(|level| &level.scope.columns);
    !columns.any(|named| named.name == name)
        && matches!(find(binder, &name), Ok(Some((table, _))) if !table.columns[0].is_whole_row)
}

/// The row of the table called `name`, if there is such a table.
pub(super) fn value(binder: &Binder, name: &str) -> Result<Option<Typed>> {
    let Some((table, depth)) = find(binder, name.trim_start_matches(ROW))? else { return Ok(None) };
    let value = |named: &Named| access::column_value(named, depth, None);
    if let Some(only) = table.columns.iter().find(|named| named.is_whole_row) {
        return Ok(Some(value(only)));
    }
    let mut fields = Vec::new();
    for named in table.columns.iter().filter(|named| named.is_in_star) {
        named.check()?;
        fields.push((named.name.clone(), value(named).expr, named.data_type.clone()));
    }
    let (mut row, data_type) = algebra::make_struct(fields);
    if let Some(presence) = table.columns.iter().find(|named| named.name == PRESENCE) {
        row = algebra::case(vec![(value(presence).expr, row)], None);
    }
    Ok(Some(Typed::new(row, data_type)))
}
