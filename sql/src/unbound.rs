//! The parts of statements that are kept as they were written, to be bound when they are used.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::DataType;
use viewmill_change::zone::Zone;
use viewmill_change::{Column, types};

use crate::{Identity, ast, template, walk};

/// A query that has not been planned. Its copies share one tree, and so are found equal at once.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Select(pub(crate) Arc<ast::Query>);

impl Select {
    pub(crate) fn new(query: Box<ast::Query>) -> Self {
        Self(Arc::from(query))
    }

    pub fn syntax(&self) -> &ast::Query {
        &self.0
    }

    /// How often it names a table or a view.
    pub(crate) fn relation_count(&self) -> usize {
        let mut count = 0;
        let _ = walk::visit_relations(self.syntax(), |_| {
            count += 1;
            ControlFlow::<()>::Continue(())
        });
        count
    }

    /// The parameters that are cast to `oid` or `oid[]`, each with whether it is the second.
    pub fn oid_parameters(&self) -> Vec<(usize, bool)> {
        let mut found = Vec::new();
        let _ = walk::visit_expressions(self.syntax(), |part| {
            if let ast::Expr::Cast { expr, data_type, .. } = part
                && let Some((name, is_array)) = crate::bind::catalog_type(data_type)
                && name == "oid"
            {
                found.extend(crate::parameters::written(expr).map(|index| (index, is_array)));
            }
            ControlFlow::<()>::Continue(())
        });
        found
    }
}

/// An expression that has not been planned, such as a column's default.
#[derive(Clone, Debug)]
pub struct Expression(pub(crate) Box<ast::Expr>);

impl Expression {
    /// A query that computes it for each row of `excluded`, which stands for `table`.
    pub fn over(&self, table: &str) -> Select {
        let from = template::alone(template::excluded(template::quoted(table)));
        Select::new(template::select(
            vec![template::assigned(*self.0.clone(), 0)],
            vec![from],
            None,
        ))
    }

    pub fn has_subquery(&self) -> bool {
        self.over("t").relation_count() > 1
    }

    /// Its text, if it is only a quoted literal.
    pub fn quoted_text(&self) -> Option<&str> {
        let ast::Expr::Value(value) = &*self.0 else { return None };
        if let ast::Value::SingleQuotedString(text) = &value.value { Some(text) } else { None }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    pub column: Column,
    pub default: Option<Expression>,
    pub identity: Option<Identity>,
}

impl ColumnDefinition {
    /// Has the times that are written out in the default read in `zone`, whatever the writer's is.
    pub fn read_default_in(&mut self, zone: Zone) {
        let Some(Expression(default)) = &mut self.default else { return };
        let data_type = &self.column.data_type;
        let (element, brackets) = match data_type {
            DataType::List(item) => (item.data_type(), "[]"),
            other => (other, ""),
        };
        if types::is_instant(element)
            && matches!(**default, ast::Expr::Value(_) | ast::Expr::Array(_))
        {
            let cast = format!("CAST($1 AS TIMESTAMPTZ{brackets})");
            **default = template::expr(&cast, [template::take(default)]);
        }
        let _ = walk::visit_expressions_mut(default.as_mut(), |part| {
            let is_written_out = match part {
                ast::Expr::Cast { expr, .. } => {
                    matches!(**expr, ast::Expr::Value(_) | ast::Expr::Array(_))
                }
                _ => matches!(part, ast::Expr::TypedString(_)),
            };
            if is_written_out {
                *part = template::in_zone(zone, template::take(part));
            }
            ControlFlow::<()>::Continue(())
        });
        **default = template::literals_in(zone, template::take(default));
    }

    /// One that has no value of its own.
    pub fn plain(column: Column) -> Self {
        Self { column, default: None, identity: None }
    }
}
