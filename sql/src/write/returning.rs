//! `RETURNING`, which is a query of the rows that were written.

use std::ops::ControlFlow;

use viewmill_change::{Code, Error, Result};
use viewmill_plan::function::aggregate;

use crate::bind::name_of;
use crate::{Select, ast, template, unsupported};

#[derive(Clone, Debug)]
pub struct Returning {
    /// It reads the rows that were written as `excluded`.
    pub(super) of_rows: Select,
    /// The same of none of the table's own rows, for which the writer needs the same rights.
    pub(super) of_table: Select,
}

/// Stops at an aggregate or a window function that is not in a subquery.
#[derive(Default)]
struct RowFunctions {
    depth: usize,
}

impl ast::Visitor for RowFunctions {
    type Break = Error;

    fn pre_visit_query(&mut self, _: &ast::Query) -> ControlFlow<Error> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<Error> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &ast::Expr) -> ControlFlow<Error> {
        let what = match expr {
            ast::Expr::Function(call) if self.depth == 0 && call.over.is_some() => {
                "a window function"
            }
            ast::Expr::Function(call) if self.depth == 0 && aggregate(&name_of(call)).is_some() => {
                "an aggregate"
            }
            _ => return ControlFlow::Continue(()),
        };
        ControlFlow::Break(Code::Grouping.error(format!("{what} is not allowed in RETURNING")))
    }
}

impl Returning {
    /// With `has_others`, the write has tables in `FROM` or `USING` too.
    pub(super) fn new(
        items: Vec<ast::SelectItem>,
        (table, alias): (ast::TableFactor, ast::Ident),
        has_others: bool,
    ) -> Result<Self> {
        if let ControlFlow::Break(error) = ast::Visit::visit(&items, &mut RowFunctions::default()) {
            return Err(error);
        } else if has_others && items.iter().any(|it| matches!(it, ast::SelectItem::Wildcard(_))) {
            let hint = format!("it has only the written table's columns; write {alias}.*");
            return Err(unsupported("RETURNING * with FROM or USING").with_hint(hint));
        }
        let select = |table| template::select(items.clone(), vec![template::alone(table)], None);
        Ok(Self {
            of_rows: Select::new(select(template::excluded(alias))),
            of_table: Select::new(template::with_no_rows(select(table))),
        })
    }
}
