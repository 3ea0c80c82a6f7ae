//! One step of an expression that DataFusion computes, over inputs that we have computed.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion_common::{Column, DFSchema, ScalarValue};
use datafusion_expr::Expr;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use viewmill_change::{Result, convert};

use super::{Compiled, Part};
use crate::catalog::spread;
use crate::{Scalar, from_datafusion};

pub(super) struct Library {
    expr: Arc<dyn PhysicalExpr>,
    /// That of the inputs which are not constants.
    schema: SchemaRef,
    returns: DataType,
}

impl Library {
    /// The step that `build` makes of `inputs`, those inputs that it must be given, and its type.
    pub fn new(
        inputs: Vec<Compiled>,
        build: impl FnOnce(Vec<Expr>) -> Expr,
    ) -> Result<(Self, Vec<Compiled>, DataType)> {
        let mut computed = Vec::new();
        let mut operands = Vec::new();
        for input in inputs {
            if let Part::Constant(value) = &input.part {
                let value = ScalarValue::try_from_array(value, 0).map_err(from_datafusion)?;
                operands.push(Expr::Literal(value, None));
            } else {
                operands.push(Expr::Column(Column::from_name(format!("#{}", computed.len()))));
                computed.push(input);
            }
        }
        let schema =
            Scalar::schema(&Vec::from_iter(computed.iter().map(|input| input.data_type.clone())));
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(crate::settings());
        let plan = || {
            let input = DFSchema::try_from(schema.clone())?;
            let context = PhysicalPlanningContext::default();
            let expr = create_physical_expr(&build(operands), &input, &properties, &context)?;
            Ok((expr.data_type(&schema)?, expr))
        };
        let (returns, expr) = plan().map_err(from_datafusion)?;
        Ok((Self { expr, schema, returns: returns.clone() }, computed, returns))
    }

    pub fn evaluate(&self, inputs: Vec<ArrayRef>, count: usize) -> Result<ArrayRef> {
        let columns = inputs.iter().map(|input| spread(input, count)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let rows = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?;
        let values = self.expr.evaluate(&rows).and_then(|values| values.into_array(count));
        convert(&values.map_err(from_datafusion)?, &self.returns)
    }
}
