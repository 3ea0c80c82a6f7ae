//! The parts of statements that are kept as they were written, to be bound when they are used.

use std::fmt;
use std::sync::Arc;

use viewmill_change::Column;

use crate::{Identity, ast};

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
}

/// An expression that has not been planned, such as a column's default.
#[derive(Clone, Debug)]
pub struct Expression(pub(crate) Box<ast::Expr>);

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
    /// One that has no value of its own.
    pub fn plain(column: Column) -> Self {
        Self { column, default: None, identity: None }
    }
}
