//! What gathers rows into one value by way of `array_agg`, and so is kept exact as that is.

use arrow::datatypes::DataType;
use datafusion_expr::expr::AggregateFunction;
use datafusion_expr::{Expr, lit};
use viewmill_change::{Code, Result, types};

use super::typed::Typed;
use super::{Binder, calls, items, literals, query};
use crate::algebra;
use crate::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use crate::rules::{Places, with_order};

pub(super) const AGGREGATES: [&str; 5] =
    ["jsonb_agg", "json_agg", "jsonb_object_agg", "json_object_agg", "array_concat_agg"];

/// The value of `call`, if it is of one of [`AGGREGATES`] or a percentile at several fractions.
pub(super) fn aggregate(
    binder: &mut Binder,
    name: &str,
    call: &ast::Function,
) -> Result<Option<Typed>> {
    let FunctionArguments::List(list) = &call.args else { return Ok(None) };
    let with = |name: &str, value: ast::Expr| {
        let args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(value))];
        let args = FunctionArguments::List(ast::FunctionArgumentList { args, ..list.clone() });
        let name = vec![ast::Ident::with_span(ast::Spanned::span(&call.name), name)].into();
        ast::Function { name, args, ..call.clone() }
    };
    let is_percentile = ["percentile_cont", "percentile_disc"].contains(&name);
    if !is_percentile && !AGGREGATES.contains(&name) {
        return Ok(None);
    }
    let (collecting, finish) = match (name, &calls::values_of(&list.args)?[..]) {
        (_, [fractions])
            if is_percentile && let ast::Expr::Array(fractions) = items::unbracketed(fractions) =>
        {
            let each = fractions.elem.iter().map(|fraction| with(name, fraction.clone()));
            let values = each.map(|call| calls::call(binder, &call)).collect::<Result<Vec<_>>>()?;
            let found = values.iter().map(|value| value.expr.clone().is_not_null()).collect();
            let array = literals::array(binder, values)?;
            let value = algebra::case(vec![(algebra::any_of(found), array.expr)], None);
            return Ok(Some(Typed::new(value, array.data_type)));
        }
        _ if is_percentile => return Ok(None),
        ("jsonb_agg" | "json_agg", &[value]) => (with("array_agg", value.clone()), "to_jsonb"),
        ("jsonb_object_agg" | "json_object_agg", &[key, value]) => (
            with("array_agg", ast::Expr::Tuple(vec![key.clone(), value.clone()])),
            "__json_of_members",
        ),
        ("array_concat_agg", &[arrays]) => {
            let null_treatment = Some(ast::NullTreatment::IgnoreNulls);
            (ast::Function { null_treatment, ..with("array_agg", arrays.clone()) }, "__flatten")
        }
        (_, args) => {
            let message = format!("function {name} does not take {} arguments", args.len());
            return Err(Code::UndefinedFunction.error(message));
        }
    };
    let collected = calls::call(binder, &collecting)?;
    if let ("__flatten", DataType::List(item)) = (finish, &collected.data_type)
        && !matches!(item.data_type(), DataType::List(inner) if !matches!(inner.data_type(), DataType::List(_)))
    {
        let message =
            format!("{name} needs arrays of one dimension, not {}", types::name(item.data_type()));
        return Err(Code::UndefinedFunction.error(message));
    }
    calls::function(binder, finish, vec![collected]).map(Some)
}

/// `ARRAY(subquery)`, in the subquery's order.
pub(super) fn of_subquery(binder: &mut Binder, written: &ast::Query) -> Result<Typed> {
    let bound = query::subquery(binder, written)?;
    let values = bound.values();
    if values.len() != 1 {
        return Err(Code::Syntax.error("a subquery must give only one column here"));
    }
    let (rows, order) = with_order(&bound.plan, Places::All).unwrap_or((bound.plan, Vec::new()));
    let array_agg = viewmill_plan::function::aggregate("array_agg").expect("it is one of ours");
    let call = AggregateFunction::new_udf(
        array_agg,
        vec![values[0].expr.clone()],
        false,
        None,
        order,
        None,
    );
    let calls = vec![(Expr::AggregateFunction(call), binder.names.column("array"))];
    let array =
        Expr::ScalarSubquery(algebra::subquery(algebra::aggregate(rows, Vec::new(), calls)));
    let args = vec![
        Typed::new(array, types::list(values[0].data_type.clone())),
        Typed::new(lit("{}"), DataType::Null),
    ];
    calls::function(binder, "coalesce", args)
}
