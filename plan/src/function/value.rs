//! Casts, and the functions that give equal values one form.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::nullif;
use arrow::datatypes::DataType;
use datafusion_common::{Result, plan_err};
use datafusion_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature};
use viewmill_change::{as_key, convert, convert_or_null, one_nan, types};

use crate::to_datafusion;

/// A function of one value. A cast's second argument is a NULL of the wanted type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Conversion {
    Cast,
    TryCast,
    Key,
    OneNan,
}

impl Conversion {
    pub(super) const ALL: [Self; 4] = [Self::Cast, Self::TryCast, Self::Key, Self::OneNan];

    fn arity(self) -> usize {
        if matches!(self, Self::Cast | Self::TryCast) { 2 } else { 1 }
    }
}

impl ScalarUDFImpl for Conversion {
    fn name(&self) -> &str {
        match self {
            Self::Cast => "__cast",
            Self::TryCast => "__try_cast",
            Self::Key => "__key",
            Self::OneNan => "__one_nan",
        }
    }

    /// DataFusion tells expressions apart by this name, so it must show a cast's type.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let to = match args.get(1) {
            Some(Expr::Cast(cast)) => cast.field.data_type().clone(),
            Some(Expr::Literal(witness, _)) => witness.data_type(),
            _ => {
                return Ok(args
                    .iter()
                    .map(|arg| format!("{}({})", self.name(), arg.schema_name()))
                    .collect());
            }
        };
        let verb = if *self == Self::Cast { "CAST" } else { "TRY_CAST" };
        Ok(format!("{verb}({} AS {})", args[0].schema_name(), types::name(&to)))
    }

    fn signature(&self) -> &Signature {
        super::own_signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        if types.len() != self.arity() {
            return plan_err!("{} takes {} arguments", self.name(), self.arity());
        }
        let to = &types[types.len() - 1];
        convert(&arrow::array::new_empty_array(&types[0]), to).map_err(to_datafusion)?;
        Ok(to.clone())
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn simplify(
        &self,
        mut args: Vec<Expr>,
        context: &SimplifyContext,
    ) -> Result<ExprSimplifyResult> {
        Ok(match args.as_slice() {
            [value, witness]
                if context.get_data_type(value)? == context.get_data_type(witness)? =>
            {
                ExprSimplifyResult::Simplified(args.swap_remove(0))
            }
            _ => ExprSimplifyResult::Original(args),
        })
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let to = Arc::clone(&call.return_field);
        call.args.truncate(1);
        super::invoke(call, |args| match self {
            Self::Cast => convert(&args[0], to.data_type()),
            Self::TryCast => {
                let (values, misfits) = convert_or_null(&args[0], to.data_type())?;
                let mut failed = vec![false; values.len()];
                misfits.into_iter().for_each(|row| failed[row] = true);
                Ok(nullif(&values, &BooleanArray::from(failed))?)
            }
            Self::Key => Ok(as_key(&args[0])),
            Self::OneNan => Ok(one_nan(&args[0])),
        })
    }
}
