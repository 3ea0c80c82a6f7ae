//! Rewrites a query's syntax tree into what DataFusion plans rightly, and refuses by name each
//! clause that it would drop in silence.

mod calls;
mod clauses;
mod column_names;
mod comparisons;
mod display;
mod scopes;
pub(crate) mod template;
mod using;

use std::ops::ControlFlow;

use viewmill_change::{Error, Result};

use crate::Catalog;
use crate::ast::{self, Expr, VisitMut, VisitorMut};
pub(crate) use column_names::output_names;
pub(crate) use display::display;
pub(crate) use scopes::mentions;
pub(crate) use using::MergeColumns;

/// With `names_files`, external tables have the column that holds each row's file.
pub(crate) fn normalize(
    query: &mut ast::Query,
    catalog: &dyn Catalog,
    names_files: bool,
    stars_clash: bool,
) -> Result<()> {
    query
        .visit(&mut Normalizer { catalog, names_files, stars_clash, is_nested: false })
        .break_value()
        .map_or(Ok(()), Err)
}

struct Normalizer<'a> {
    catalog: &'a dyn Catalog,
    names_files: bool,
    stars_clash: bool,
    is_nested: bool,
}

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Normalizer<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        flow(query.with.iter().try_for_each(scopes::check_ctes))?;
        scopes::hide_shadowing_aliases(
            query,
            std::mem::replace(&mut self.is_nested, true),
            self.stars_clash,
        );
        if let ast::SetExpr::Select(select) = query.body.as_mut() {
            scopes::inline_windows(&select.named_window, &mut query.order_by);
            flow(using::mark(select, query.order_by.as_ref()))?;
        }
        flow(clauses::query(query))
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        scopes::inline_windows(&std::mem::take(&mut select.named_window), select);
        let outcome = clauses::select(select).and_then(|()| using::mark(select, None));
        if self.names_files {
            scopes::hide_file_names(select, self.catalog);
        }
        column_names::name_columns(&mut select.projection, self.stars_clash);
        flow(outcome)
    }

    fn pre_visit_table_factor(&mut self, table: &mut ast::TableFactor) -> ControlFlow<Error> {
        flow(clauses::table(table))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let name = match &*expr {
            Expr::Function(call) if call.name.to_string().to_ascii_lowercase().contains('_') => {
                call.to_string().to_ascii_lowercase().trim_end_matches("()").into()
            }
            Expr::Identifier(name) if name.quote_style.is_none() => name.value.to_ascii_lowercase(),
            _ => String::new(),
        };
        if let Some(value) = self.catalog.session_value(&name) {
            *expr = Expr::value(ast::Value::SingleQuotedString(value));
        } else if name == "current_user" || name == "session_user" {
            *expr = template::call(crate::rules::caller::CURRENT_USER, Vec::new());
        }
        flow(calls::expression(expr))
    }
}
