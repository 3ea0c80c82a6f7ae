//! What a definition needs when it is read back from a data folder that another build wrote.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, Projection};
use viewmill_change::{Code, Column, Result, types};
use viewmill_plan::{from_datafusion, function};

use crate::{Definition, Expression, ast};

/// The version of what queries mean. Raise it with any correction that could change a view's rows:
/// a stored view of another version is planned again when its folder is opened.
pub const SEMANTICS: u32 = 2;

impl Definition {
    /// Gives it the names and types of `columns`, by position.
    pub fn conformed(mut self, columns: &[Column]) -> Result<Definition> {
        if self.names.len() != columns.len() {
            let message = format!("it gives {} columns, not {}", self.names.len(), columns.len());
            return Err(Code::TypeMismatch.error(message));
        }
        self.names = columns.iter().map(|column| column.name.clone()).collect();
        let schema = self.plan.schema().clone();
        let mut values = Vec::from_iter(schema.columns().into_iter().map(Expr::Column));
        let mut has_casts = false;
        for (at, column) in columns.iter().enumerate() {
            if types::canonical(schema.field(at).data_type()) != column.data_type {
                let cast = function::cast(values[at].clone(), &column.data_type);
                values[at] = cast.map_err(from_datafusion)?.alias(format!("stored column {at}"));
                has_casts = true;
            }
        }
        if has_casts {
            let projection = Projection::try_new(values, Arc::new(self.plan));
            self.plan = LogicalPlan::Projection(projection.map_err(from_datafusion)?);
        }
        Ok(self)
    }
}

impl Expression {
    /// The error of [`Self::lost`] quotes this name.
    pub const LOST: &str = "(a default that cannot be read)";

    /// Stands for a default whose statement cannot be parsed. It fails wherever it is used.
    pub fn lost() -> Self {
        Self(Box::new(ast::Expr::Identifier(ast::Ident::with_quote('"', Self::LOST))))
    }
}
