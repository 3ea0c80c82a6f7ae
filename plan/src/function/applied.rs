//! An entry of the catalog as a call in a logical plan. The call knows its result's type, so
//! finding an expression's type never walks its arguments.

use std::hash::{Hash, Hasher};

use arrow::datatypes::DataType;
use datafusion_common::{Result, internal_err};
use datafusion_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature};

use crate::catalog::Function;

#[derive(Debug)]
pub struct Applied {
    pub function: &'static Function,
    pub returns: DataType,
    /// Some values of this call's arguments make it fail.
    pub can_fail: bool,
    /// It is a cast of an exact number to a type that holds each value of that.
    pub keeps_number: bool,
}

impl Applied {
    /// The call that `expr` is, if it is one, and its arguments.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }
}

impl PartialEq for Applied {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.function, other.function) && self.returns == other.returns
    }
}

impl Eq for Applied {}

impl Hash for Applied {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.function.name.hash(state);
    }
}

impl ScalarUDFImpl for Applied {
    fn name(&self) -> &str {
        self.function.name
    }

    fn signature(&self) -> &Signature {
        super::signature(self.function.volatility)
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(given.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.returns.clone())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} is run as part of a compiled expression", self.name())
    }
}
