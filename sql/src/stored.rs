//! What a definition needs when it is read back from a data folder that another build wrote.

use viewmill_change::{Code, Column, Result};

use crate::{Definition, Expression, algebra, ast};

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
        let given = algebra::typed_columns(&schema).into_iter().zip(columns);
        if given.clone().any(|((_, data_type), column)| data_type != column.data_type) {
            let values = given
                .map(|((name, from), column)| algebra::cast(name.into(), &from, &column.data_type));
            self.plan = algebra::project_as(self.plan, values.collect(), &schema);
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
