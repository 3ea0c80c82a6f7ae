//! What gathers rows into one value by way of `array_agg`, and so is kept exact as that is.

use arrow::datatypes::DataType;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, lit};
use viewmill_change::{Code, Result, types};

use super::table_functions::POSITION;
use super::typed::Typed;
use super::{Binder, calls, items, literals, query};
use crate::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, SelectItem, TableFactor};
use crate::name::folded;
use crate::{algebra, template, unsupported};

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
    let mut ordered = written.clone();
    let (key_count, added) = show_order(&mut ordered);
    let was_wanted = !binder.bare_names.insert(POSITION.into());
    let bound = query::subquery(binder, &ordered);
    if !was_wanted {
        binder.bare_names.remove(POSITION);
    }
    let bound = bound?;
    let values = bound.values();
    if values.len() != 1 + added {
        return Err(Code::Syntax.error("a subquery must give only one column here"));
    } else if key_count > 0 && bound.order.is_empty() {
        return Err(unsupported("this ORDER BY in ARRAY(subquery)"));
    }
    let key = |key: &viewmill_plan::SortKey| {
        values[key.column].expr.clone().sort(!key.descending, key.nulls_first)
    };
    let array_agg = viewmill_plan::function::aggregate("array_agg").expect("it is one of ours");
    let order = bound.order.iter().map(key).collect();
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
        Expr::ScalarSubquery(algebra::subquery(algebra::aggregate(bound.plan, Vec::new(), calls)));
    let args = vec![
        Typed::new(array, types::list(values[0].data_type.clone())),
        Typed::new(lit("{}"), DataType::Null),
    ];
    calls::function(binder, "coalesce", args)
}

/// Adds the keys of the query's order to its columns. Says how many keys it has, and how many were added.
fn show_order(query: &mut ast::Query) -> (usize, usize) {
    if query.order_by.is_none() {
        order_by_position(query);
    }
    let Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(keys), .. }) = &query.order_by
    else {
        return (0, 0);
    };
    let ast::SetExpr::Select(select) = query.body.as_mut() else { return (keys.len(), 0) };
    let own = select.projection.clone();
    if matches!(select.distinct, Some(ast::Distinct::Distinct)) {
        return (keys.len(), 0);
    }
    for (number, key) in keys.iter().enumerate() {
        let is_shown = match (items::unbracketed(&key.expr), &own[..]) {
            (ast::Expr::Value(_), _) => true,
            (ast::Expr::Identifier(word), [SelectItem::ExprWithAlias { alias, .. }]) => {
                folded(word) == folded(alias)
            }
            _ => false,
        };
        if !is_shown {
            select.projection.push(template::item(key.expr.clone(), &format!("\u{1}key{number}")));
        }
    }
    (keys.len(), select.projection.len() - own.len())
}

/// Has a query that only takes one array or series apart keep the order of that.
fn order_by_position(query: &mut ast::Query) {
    let ast::SetExpr::Select(select) = query.body.as_mut() else { return };
    let is_aggregate = |expr: &ast::Expr| match expr {
        ast::Expr::Function(call) if calls::is_aggregate(&calls::name_of(call)) => {
            std::ops::ControlFlow::Break(())
        }
        _ => std::ops::ControlFlow::Continue(()),
    };
    let is_grouped = !matches!(&select.group_by, ast::GroupByExpr::Expressions(keys, _) if keys.is_empty())
        || ast::visit_expressions(&select.projection, is_aggregate).is_break();
    if is_grouped || select.distinct.is_some() || select.having.is_some() {
        return;
    }
    if let (
        [],
        [
            SelectItem::UnnamedExpr(ast::Expr::Function(call))
            | SelectItem::ExprWithAlias { expr: ast::Expr::Function(call), .. },
        ],
    ) = (&select.from[..], &select.projection[..])
        && let FunctionArguments::List(list) = &call.args
        && let name = calls::name_of(call)
        && (name == "unnest"
            || viewmill_plan::catalog::named(&name).iter().any(|entry| entry.gives_rows))
    {
        let alias = template::quoted("\u{1}set");
        let (name, args) = (call.name.clone(), list.args.clone());
        let set = TableFactor::Function {
            lateral: false,
            name,
            args,
            with_ordinality: false,
            alias: Some(template::alias(alias.clone())),
        };
        select.from = vec![template::alone(set)];
        select.projection = vec![SelectItem::UnnamedExpr(ast::Expr::Identifier(alias))];
    }
    let [ast::TableWithJoins { relation, joins }] = &mut select.from[..] else { return };
    let name = match relation {
        TableFactor::UNNEST { with_offset: true, with_offset_alias, .. } => {
            with_offset_alias.as_ref().map_or("offset".into(), folded)
        }
        TableFactor::UNNEST { .. }
        | TableFactor::Function { .. }
        | TableFactor::Table { args: Some(_), .. } => POSITION.to_string(),
        _ => return,
    };
    if joins.is_empty() {
        query.order_by =
            template::query(&format!("SELECT 1 ORDER BY {}", crate::Path(vec![name]).quoted()))
                .order_by;
    }
}
