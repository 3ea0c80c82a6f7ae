//! A whole compiled expression as one function of the columns that it reads.
//!
//! A one-off query's expressions reach DataFusion's executor in this form. It then runs the same
//! code as a view does, and can draw no conclusion of its own about their order or their range.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::Result;
use datafusion_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};

use crate::{Compiled, check_watch, to_datafusion};

pub struct Evaluated {
    /// What was compiled. Two that were compiled from equal expressions are equal.
    pub source: Expr,
    pub compiled: Arc<Compiled>,
}

impl fmt::Debug for Evaluated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.fmt(f)
    }
}

impl PartialEq for Evaluated {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Evaluated {}

impl Hash for Evaluated {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source.hash(state);
    }
}

impl ScalarUDFImpl for Evaluated {
    fn name(&self) -> &str {
        "expression"
    }

    /// Volatile, or DataFusion would take one that reads no column for a constant.
    fn signature(&self) -> &Signature {
        super::signature(Volatility::Volatile)
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        Ok(given.to_vec())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.compiled.data_type().clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        check_watch().map_err(to_datafusion)?;
        if let Expr::Literal(value, _) = &self.source {
            return Ok(ColumnarValue::Scalar(value.clone()));
        }
        let columns = call.args.into_iter().map(|column| column.into_array(call.number_rows));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let values = self.compiled.evaluate_columns(&columns, call.number_rows);
        Ok(ColumnarValue::Array(values.map_err(to_datafusion)?))
    }
}
