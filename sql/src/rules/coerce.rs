//! Where values of different types meet, DataFusion turns a float into a decimal and a timestamp
//! into nanoseconds, and both lose values. This rule settles those meetings first, as PostgreSQL does.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, Union, WindowFrameBound,
    WindowFrameUnits,
};
use viewmill_change::types;
use viewmill_plan::function;

use super::{columns, map_expressions, project_as};

pub(super) fn rewrite(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let node =
        map_expressions(node, |expr, schema| expr.transform_up(|expr| expression(expr, schema)))?
            .data;
    Ok(Transformed::yes(match node {
        LogicalPlan::Union(union) => {
            let mut outputs: Vec<Vec<Expr>> =
                union.inputs.iter().map(|input| columns(input.schema())).collect();
            for position in 0..union.schema.fields().len() {
                let schemas = union.inputs.iter().map(|input| input.schema().as_ref());
                agree(outputs.iter_mut().map(|exprs| &mut exprs[position]).zip(schemas))?;
            }
            let cast = |(input, exprs): (&Arc<LogicalPlan>, Vec<Expr>)| match exprs
                == columns(input.schema())
            {
                true => Ok(input.clone()),
                false => project_as(input.as_ref().clone(), exprs, input.schema()).map(Arc::new),
            };
            let inputs = union.inputs.iter().zip(outputs).map(cast).collect::<Result<_>>()?;
            let union = Union::try_new_with_loose_types(inputs)?;
            // Until its own analysis, DataFusion takes a union's types from the first input alone.
            let schema =
                datafusion::optimizer::analyzer::type_coercion::coerce_union_schema(&union.inputs)?;
            datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter::coerce_union(
                Union { schema: Arc::new(schema.strip_qualifiers()), ..union },
            )?
        }
        LogicalPlan::Values(values) => {
            let implicit = |expr| if let Expr::Cast(cast) = expr { *cast.expr } else { expr };
            let mut rows: Vec<Vec<Expr>> = values
                .values
                .into_iter()
                .map(|row| row.into_iter().map(implicit).collect())
                .collect();
            let none = DFSchema::empty();
            for position in 0..values.schema.fields().len() {
                agree(rows.iter_mut().map(|row| (&mut row[position], &none)))?;
            }
            LogicalPlanBuilder::values(rows)?.build()?
        }
        LogicalPlan::Join(mut join) => {
            for (left, right) in &mut join.on {
                agree([
                    (left, join.left.schema().as_ref()),
                    (right, join.right.schema().as_ref()),
                ])?;
            }
            LogicalPlan::Join(join)
        }
        other => other,
    }))
}

fn expression(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let meet = |values: Vec<&mut Expr>| agree(values.into_iter().map(|value| (value, schema)));
    let mut compared: Vec<&mut Expr> = match &mut expr {
        Expr::BinaryExpr(test)
            if matches!(
                test.op,
                Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
            ) =>
        {
            vec![&mut test.left, &mut test.right]
        }
        Expr::Between(test) => vec![&mut test.expr, &mut test.low, &mut test.high],
        Expr::InList(test) => [test.expr.as_mut()].into_iter().chain(&mut test.list).collect(),
        Expr::Case(case) => {
            let (tests, results): (Vec<_>, Vec<_>) =
                case.when_then_expr.iter_mut().map(|(w, t)| (w.as_mut(), t.as_mut())).unzip();
            meet(results.into_iter().chain(case.else_expr.as_deref_mut()).collect())?;
            case.expr
                .as_deref_mut()
                .map_or(Vec::new(), |operand| [operand].into_iter().chain(tests).collect())
        }
        Expr::BinaryExpr(text) if text.op == Operator::StringConcat => {
            [&mut text.left, &mut text.right]
                .into_iter()
                .try_for_each(|part| recast(part, schema, as_text))?;
            Vec::new()
        }
        Expr::ScalarFunction(call) => {
            let call_name = call.name().to_string();
            let wanted: fn(&DataType) -> Option<DataType> = match call.name() {
                "concat" | "concat_ws" => as_text,
                // With its own digits, 9.5 has no room to become 10.
                "ceil" | "floor" => |t| {
                    if let DataType::Decimal128(_, scale) = t {
                        Some(DataType::Decimal128(types::MAX_DIGITS, *scale))
                    } else {
                        None
                    }
                },
                "date_trunc" | "date_bin" => {
                    |t| (*t == DataType::Date32).then_some(types::TIMESTAMP)
                }
                _ => |_| None,
            };
            call.args
                .iter_mut()
                .filter(|_| !call_name.starts_with("__"))
                .try_for_each(|arg| recast(arg, schema, wanted))?;
            if ["coalesce", "nvl", "nullif", "greatest", "least", "make_array"]
                .contains(&call.name())
            {
                meet(call.args.iter_mut().collect())?;
            }
            Vec::new()
        }
        // DataFusion has no RANGE over some types. With no offsets, GROUPS is the same frame.
        Expr::WindowFunction(call) => {
            let (order, frame) = (call.params.order_by.first(), &mut call.params.window_frame);
            let order = order.map(|key| key.expr.get_type(schema)).transpose()?;
            let has_no_range = matches!(
                order,
                Some(
                    DataType::Interval(_)
                        | DataType::Time64(_)
                        | DataType::Binary
                        | DataType::Struct(_)
                )
            );
            if has_no_range
                && frame.units == WindowFrameUnits::Range
                && [&frame.start_bound, &frame.end_bound]
                    .iter()
                    .all(|bound| bound.is_unbounded() || **bound == WindowFrameBound::CurrentRow)
            {
                frame.units = WindowFrameUnits::Groups;
                for bound in [&mut frame.start_bound, &mut frame.end_bound] {
                    if let WindowFrameBound::Preceding(none) | WindowFrameBound::Following(none) =
                        bound
                    {
                        *none = ScalarValue::UInt64(None);
                    }
                }
            }
            Vec::new()
        }
        _ => Vec::new(),
    };
    meet(compared.iter_mut().map(|value| &mut **value).collect())?;
    // DataFusion's `=` already takes -0.0 for 0.0, but not inside an array or a list of values.
    let is_pair = compared.len() == 2;
    for value in compared {
        let data_type = value.get_type(schema)?;
        if !(is_pair && data_type.is_floating()) {
            *value = function::key(std::mem::take(value), &data_type);
        }
    }
    Ok(Transformed::yes(expr))
}

/// Arrow spells times and infinities in its own way.
fn as_text(data_type: &DataType) -> Option<DataType> {
    (data_type.is_temporal() || data_type.is_floating()).then_some(DataType::Utf8)
}

fn recast(
    value: &mut Expr,
    schema: &DFSchema,
    wanted: fn(&DataType) -> Option<DataType>,
) -> Result<()> {
    if let Some(data_type) = wanted(&value.get_type(schema)?) {
        *value = function::cast(std::mem::take(value), &data_type)?;
    }
    Ok(())
}

/// Casts values that meet to their common type, where DataFusion would choose another.
fn agree<'a>(values: impl IntoIterator<Item = (&'a mut Expr, &'a DFSchema)>) -> Result<()> {
    use DataType::*;
    let typed = |(value, schema): (&'a mut Expr, &DFSchema)| Ok((value.get_type(schema)?, value));
    let values = values.into_iter().map(typed).collect::<Result<Vec<_>>>()?;
    let any = |test: fn(&DataType) -> bool| values.iter().any(|(data_type, _)| test(data_type));
    let common = match () {
        _ if any(DataType::is_floating) && any(|t| t.is_numeric() && *t != Float32) => Float64,
        _ if any(|t| matches!(t, Timestamp(_, Some(_)))) => types::timestamptz(),
        _ if any(|t| matches!(t, Timestamp(..))) => types::TIMESTAMP,
        _ if any(|t| *t == types::INTERVAL) => types::INTERVAL,
        _ if any(|t| *t == Boolean) => Boolean,
        _ if any(|t| *t == UInt64) && !any(|t| t.is_decimal()) && !any(|t| *t == Utf8) => Int64,
        _ if any(|t| *t == Utf8) && any(DataType::is_decimal) => function::quotient_type(0),
        _ if any(|t| *t == Utf8) && any(DataType::is_numeric) => {
            if any(DataType::is_floating) {
                Float64
            } else {
                Int64
            }
        }
        _ => return Ok(()),
    };
    for (data_type, value) in values {
        let converts = match common {
            Float64 | Int64 => data_type.is_numeric() || data_type == Utf8,
            Decimal128(..) => data_type == Utf8,
            Timestamp(..) => matches!(data_type, Timestamp(..) | Date32 | Utf8),
            _ => matches!(value, Expr::Literal(..)) && data_type == Utf8,
        };
        if converts && data_type != common {
            *value = match common {
                // DataFusion's own cast, which look-ups and bounds on ranks see through.
                Int64 if data_type != Utf8 => {
                    datafusion::logical_expr::cast(std::mem::take(value), Int64)
                }
                _ => function::cast(std::mem::take(value), &common)?,
            };
        }
    }
    Ok(())
}
