//! The parameters `$1`, `$2`, ...: finding the types that a client left open, and filling them in.

use arrow::array::{ArrayRef, new_null_array};
use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, lit};
use viewmill_change::{ChangeBatch, Code, Result, types};
use viewmill_plan::{from_datafusion, to_datafusion};

use crate::{Definition, Rows, ast};

/// Where the value of the parameter called `name` is.
pub(crate) fn index(name: &str) -> Option<usize> {
    usize::from(name.strip_prefix('$')?.parse::<u16>().ok()?).checked_sub(1)
}

/// The parameter that `value` is, if it is one.
pub(crate) fn written(value: &ast::Expr) -> Option<usize> {
    match value {
        ast::Expr::Value(value) if let ast::Value::Placeholder(name) = &value.value => index(name),
        _ => None,
    }
}

pub(crate) fn planned(value: &Expr) -> Option<usize> {
    if let Expr::Placeholder(parameter) = value { index(&parameter.id) } else { None }
}

pub(crate) fn no_value(index: usize) -> viewmill_change::Error {
    Code::BadStatement.error(format!("the parameter ${} has no value here", index + 1))
}

impl Definition {
    /// The same query with each parameter's value, an array of one, in its place.
    pub fn bound(&self, values: &[ArrayRef]) -> Result<Self> {
        let fill = |part: Expr| {
            let Some(index) = planned(&part) else {
                return Ok(Transformed::no(part));
            };
            let value = values.get(index).ok_or_else(|| to_datafusion(no_value(index)))?;
            Ok(Transformed::yes(lit(ScalarValue::try_from_array(value, 0)?)))
        };
        let plan = self.plan.clone().transform_up_with_subqueries(|node| {
            let names = NamePreserver::new(&node);
            node.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr.transform_up(fill)?.update_data(|expr| name.restore(expr)))
            })
        });
        Ok(Self {
            plan: plan.map_err(from_datafusion)?.data,
            names: self.names.clone(),
            metric_views: self.metric_views.clone(),
        })
    }

    /// A row of NULLs that can stand for the result, while a write's parameters are looked for.
    pub fn blank_row(&self) -> Rows {
        let schema = types::schema(self.names.iter().zip(types::of(self.plan.schema().as_arrow())));
        let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1));
        Rows::new(
            schema.clone(),
            ChangeBatch::new(nulls.collect(), vec![1]).rows(&schema).into_iter().collect(),
        )
    }

    /// Gives each parameter that has no type that of the values around it, as far as they have one.
    pub fn infer(&self, parameters: &mut [Option<DataType>]) {
        let mut note = |value: &Expr, data_type: Option<DataType>| {
            if let Some(open @ None) = planned(value).and_then(|index| parameters.get_mut(index)) {
                *open = data_type
                    .filter(|known| !known.is_null())
                    .map(|known| types::canonical(&known));
            }
        };
        let _ = self.plan.apply_with_subqueries(|node| {
            let schema = merge_schema(&node.inputs());
            node.apply_expressions(|expr| {
                match node {
                    LogicalPlan::Limit(_) => note(expr, Some(DataType::Int64)),
                    LogicalPlan::Filter(_) => note(expr, Some(DataType::Boolean)),
                    _ => {}
                }
                expr.apply(|part| {
                    note(part, planned(part).and_then(|_| part.get_type(&schema).ok()));
                    hints(part, &schema, &mut note);
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        });
    }
}

/// Tells `note` the type that each operand of `expr` should have.
fn hints(expr: &Expr, schema: &DFSchema, note: &mut dyn FnMut(&Expr, Option<DataType>)) {
    let known = |value: &Expr| value.get_type(schema).ok().filter(|known| !known.is_null());
    let mut alike = |values: Vec<&Expr>| {
        let common = values.iter().find_map(|value| known(value));
        values.into_iter().for_each(|value| note(value, common.clone()));
    };
    match expr {
        Expr::BinaryExpr(pair) if pair.op == Operator::StringConcat => {}
        Expr::BinaryExpr(pair) => alike(vec![&pair.left, &pair.right]),
        Expr::Between(test) => alike(vec![&test.expr, &test.low, &test.high]),
        Expr::InList(test) => alike([test.expr.as_ref()].into_iter().chain(&test.list).collect()),
        Expr::Case(case) => {
            let arms = case.when_then_expr.iter();
            alike(
                arms.clone()
                    .map(|(_, then)| then.as_ref())
                    .chain(case.else_expr.as_deref())
                    .collect(),
            );
            let test = case.expr.as_deref().map_or(Some(DataType::Boolean), known);
            arms.for_each(|(when, _)| note(when, test.clone()));
        }
        Expr::Not(test) => note(test, Some(DataType::Boolean)),
        Expr::ScalarFunction(call) => match (call.name(), &call.args[..]) {
            ("array_has" | "array_position", [list, value]) => {
                note(list, known(value).map(types::list))
            }
            (
                "substr" | "left" | "right" | "repeat" | "round" | "array_element",
                [_, counts @ ..],
            ) => counts.iter().for_each(|count| note(count, Some(DataType::Int64))),
            ("date_bin", [size, ..]) => note(size, Some(types::INTERVAL)),
            (_, [time, shift])
                if call.name().starts_with("__")
                    && !call.name().ends_with("cast")
                    && known(time).is_some_and(|known| known.is_temporal()) =>
            {
                note(shift, Some(types::INTERVAL))
            }
            ("coalesce" | "nullif" | "greatest" | "least" | "make_array", args) => {
                alike(args.iter().collect())
            }
            (name, args) if name.starts_with("__") && name != "__at_zone" => {
                alike(args.iter().collect())
            }
            _ => {}
        },
        _ => {}
    }
}
