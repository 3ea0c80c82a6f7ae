//! Names that a query gives for its own use: windows, CTEs, and aliases that hide a column.

use std::collections::HashMap;
use std::ops::ControlFlow;

use viewmill_change::{Code, Result};

use super::column_names::{hidden_name, name_columns};
use super::template;
use crate::ast::{
    self, Expr, NamedWindowExpr, OrderByKind, SelectItem, SetExpr, Visit, VisitMut, WindowSpec,
    WindowType,
};
use crate::name::folded;
use crate::{Catalog, FILE_NAME, Path};

/// The most CTEs in one `WITH`, and the most tables that one may read with the others written out.
const MAX_CTES: usize = 200;
const MAX_CTE_READS: usize = 1000;

/// Refuses CTEs that multiply, before anything walks them written out.
pub(super) fn check_ctes(with: &ast::With) -> Result<()> {
    let mut reads = HashMap::<String, usize>::new();
    for cte in &with.cte_tables {
        let mut count = 0;
        let _ = ast::visit_relations(&cte.query, |name| {
            count += name.0[0].as_ident().and_then(|name| reads.get(&folded(name))).unwrap_or(&1);
            ControlFlow::<()>::Continue(())
        });
        reads.insert(folded(&cte.alias.name), count.max(1));
        if count > MAX_CTE_READS || reads.len() > MAX_CTES {
            let message = format!(
                "a WITH may have {MAX_CTES} queries, each reading {MAX_CTE_READS} tables once written out"
            );
            return Err(Code::Limit
                .error(message)
                .with_hint("keep a part that it repeats as a materialized view"));
        }
    }
    Ok(())
}

/// Writes each of `defined` out in full wherever `node` uses it. DataFusion would drop the base of
/// a window that extends another.
pub(super) fn inline_windows(defined: &[ast::NamedWindowDefinition], node: &mut impl VisitMut) {
    let mut windows = HashMap::<String, WindowSpec>::new();
    let extend = |spec: &mut WindowSpec, windows: &HashMap<String, WindowSpec>| {
        if let Some(base) =
            spec.window_name.as_ref().and_then(|name| windows.get(&folded(name))).cloned()
        {
            spec.window_name = base.window_name;
            spec.partition_by.splice(..0, base.partition_by);
            spec.order_by.splice(..0, base.order_by);
            spec.window_frame = spec.window_frame.take().or(base.window_frame);
        }
    };
    let based_on = |name: &ast::Ident| WindowSpec {
        window_name: Some(name.clone()),
        partition_by: Vec::new(),
        order_by: Vec::new(),
        window_frame: None,
    };
    for ast::NamedWindowDefinition(name, window) in defined {
        let mut spec = match window {
            NamedWindowExpr::NamedWindow(base) => based_on(base),
            NamedWindowExpr::WindowSpec(spec) => spec.clone(),
        };
        extend(&mut spec, &windows);
        windows.insert(folded(name), spec);
    }
    let _ = (!defined.is_empty()).then(|| {
        ast::visit_expressions_mut(node, |expr| {
            if let Expr::Function(ast::Function { over: Some(over), .. }) = expr {
                let mut spec = match &*over {
                    WindowType::NamedWindow(name) => based_on(name),
                    WindowType::WindowSpec(spec) => spec.clone(),
                };
                extend(&mut spec, &windows);
                *over = WindowType::WindowSpec(spec);
            }
            ControlFlow::<()>::Continue(())
        })
    });
}

/// Leaves the column that holds each row's file out of a `*` over an external table.
pub(super) fn hide_file_names(select: &mut ast::Select, catalog: &dyn Catalog) {
    let tables = select.from.iter().flat_map(|from| {
        [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation))
    });
    let external = |table: &ast::TableFactor| {
        let ast::TableFactor::Table { name, alias, .. } = table else { return None };
        let mut path = Path::new(name)
            .ok()
            .filter(|path| catalog.resolve(path).is_ok_and(|relation| relation.is_external))?;
        alias.as_ref().map(|alias| folded(&alias.name)).or(path.0.pop())
    };
    let externals = Vec::from_iter(tables.filter_map(external));
    for item in &mut select.projection {
        let options = match item {
            SelectItem::Wildcard(options) if !externals.is_empty() => options,
            SelectItem::QualifiedWildcard(
                ast::SelectItemQualifiedWildcardKind::ObjectName(table),
                options,
            ) if Path::new(table)
                .is_ok_and(|path| path.0.last().is_some_and(|name| externals.contains(name))) =>
            {
                options
            }
            _ => continue,
        };
        let name = template::quoted(FILE_NAME);
        match &mut options.opt_except {
            Some(except) => except.additional_elements.push(name),
            none => {
                *none = Some(ast::ExceptSelectItem {
                    first_element: name,
                    additional_elements: Vec::new(),
                })
            }
        }
    }
}

pub(crate) fn mentions(node: &impl Visit, name: &str, qualified_only: bool) -> bool {
    let found = ast::visit_expressions(node, |expr| match expr {
        Expr::Identifier(ident) if !qualified_only && folded(ident) == name => {
            ControlFlow::Break(())
        }
        Expr::CompoundIdentifier(parts) if folded(&parts[parts.len() - 1]) == name => {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

/// In `SELECT sum(x) AS x ... ORDER BY sum(x)`, only a bare `x` means the result. DataFusion takes
/// every one for it, so such an alias is hidden while the query is planned.
pub(super) fn hide_shadowing_aliases(query: &mut ast::Query, is_nested: bool, stars_clash: bool) {
    let (SetExpr::Select(select), Some(OrderByKind::Expressions(keys))) =
        (query.body.as_mut(), query.order_by.as_mut().map(|order| &mut order.kind))
    else {
        return;
    };
    name_columns(&mut select.projection, stars_clash);
    let outer = |item: &SelectItem| match item {
        SelectItem::ExprWithAlias { alias: name, .. }
        | SelectItem::UnnamedExpr(Expr::Identifier(name)) => Some(name.clone()),
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => parts.last().cloned(),
        _ => None,
    };
    let shown: Option<Vec<ast::Ident>> = select.projection.iter().map(outer).collect();
    let mut any_hidden = false;
    for (position, item) in
        select.projection.iter_mut().enumerate().filter(|_| shown.is_some() || !is_nested)
    {
        let SelectItem::ExprWithAlias { expr, alias } = item else { continue };
        let name = folded(alias);
        let (is_column, is_bare) = (
            mentions(expr, &name, false),
            |key: &Expr| matches!(key, Expr::Identifier(key) if folded(key) == name),
        );
        if keys.iter().any(|key| !is_bare(&key.expr) && mentions(&key.expr, &name, !is_column)) {
            *alias = template::quoted(&hidden_name(&name, position));
            keys.iter_mut()
                .filter(|key| is_bare(&key.expr))
                .for_each(|key| key.expr = Expr::Identifier(alias.clone()));
            any_hidden = true;
        }
    }
    if let Some(shown) = shown.filter(|_| any_hidden && is_nested) {
        let item = |(item, alias)| {
            Some(SelectItem::ExprWithAlias { expr: Expr::Identifier(outer(item)?), alias })
        };
        let items = select.projection.iter().zip(shown).filter_map(item).collect();
        let inner = template::derived(Box::new(query.clone()), template::quoted("sorted"));
        *query = *template::select(items, vec![template::alone(inner)], None);
    }
}
