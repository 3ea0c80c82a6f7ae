//! Rewrites a query's syntax tree into what DataFusion plans rightly, and refuses by name each
//! clause that it would drop in silence.

mod calls;
mod clauses;
mod column_names;
pub(crate) mod template;

use std::ops::ControlFlow;

use viewmill_change::{Error, Result};

use crate::ast::{self, Expr, VisitMut, VisitorMut};
pub(crate) use column_names::output_names;

pub(crate) fn normalize(query: &mut ast::Query) -> Result<()> {
    query.visit(&mut Normalizer).break_value().map_or(Ok(()), Err)
}

struct Normalizer;

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Normalizer {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        flow(clauses::query(query))
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        let outcome = clauses::select(select);
        column_names::name_columns(&mut select.projection);
        flow(outcome)
    }

    fn pre_visit_table_factor(&mut self, table: &mut ast::TableFactor) -> ControlFlow<Error> {
        flow(clauses::table(table))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        flow(calls::expression(expr))
    }
}
