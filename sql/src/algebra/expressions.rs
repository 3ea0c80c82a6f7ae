//! Makes expressions from parts whose types fit already.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DFSchema, ScalarValue};
use datafusion_expr::expr::{WindowFunction, WindowFunctionParams};
use datafusion_expr::{
    Case, Expr, Operator, ScalarUDF, SortExpr, Volatility, WindowFrame, WindowUDF, binary_expr, lit,
};
use viewmill_change::types;
use viewmill_change::zone::Zone;
use viewmill_plan::Scalar;
use viewmill_plan::catalog::{self, Function, Given, Typing};
use viewmill_plan::function::{self, Applied, Over};

use super::type_of;

/// A NULL of `data_type`.
pub(crate) fn null(data_type: &DataType) -> Expr {
    lit(ScalarValue::try_new_null(data_type).expect("each of our types has a NULL"))
}

/// A call of `function`, whose first argument is of type `first`.
pub(crate) fn applied(
    function: &'static Function,
    args: Vec<Expr>,
    first: Option<&DataType>,
    returns: DataType,
) -> Expr {
    let can_fail = function.fails_on(first, &returns);
    let is_exact = |data_type: &DataType| data_type.is_integer() || data_type.is_decimal();
    let keeps_number = function.name == "__cast"
        && is_exact(&returns)
        && first.is_some_and(|from| is_exact(from) && catalog::is_lossless(from, &returns));
    folded(ScalarUDF::from(Applied { function, returns, can_fail, keeps_number }).call(args))
}

/// The entry that computes `function` in `zone`, and its arguments.
pub(crate) fn zoned(
    zone: Zone,
    function: &'static Function,
    mut args: Vec<Expr>,
    typing: &Typing,
) -> (&'static Function, Vec<Expr>) {
    // Hours are alike in all zones, and so are days where the clocks never change.
    let is_elapsed_time = |arg: &Expr| {
        matches!(arg, Expr::Literal(ScalarValue::IntervalMonthDayNano(Some(interval)), _)
            if interval.months == 0 && (interval.days == 0 || zone.is_fixed()))
    };
    let is_shift =
        ["__add", "__subtract"].contains(&function.name) && args.iter().any(is_elapsed_time);
    if zone == Zone::UTC || is_shift || !function.depends_on_zone(&typing.takes, &typing.returns) {
        return (function, args);
    }
    args.splice(..0, [lit(function.signature()), lit(zone.arrow_name())]);
    (catalog::named("__zoned")[0], args)
}

/// `CAST(value AS to)` in `zone`.
pub(crate) fn cast_in(zone: Zone, value: Expr, from: &DataType, to: &DataType) -> Expr {
    if from == to {
        return value;
    }
    let typing = Typing { takes: vec![from.clone(), to.clone()], returns: to.clone() };
    let (function, args) = zoned(zone, catalog::named("__cast")[0], vec![value, null(to)], &typing);
    applied(function, args, Some(from), typing.returns)
}

/// A call of the only entry that has this name.
pub(crate) fn call(name: &str, args: Vec<Expr>, returns: DataType) -> Expr {
    applied(catalog::named(name)[0], args, None, returns)
}

/// A call of the entry that takes these arguments, if one does.
pub(crate) fn resolved(name: &str, args: Vec<Expr>, schema: &DFSchema) -> Option<Expr> {
    let given = Vec::from_iter(args.iter().map(|arg| Given::of(&type_of(arg, schema))));
    let (function, typing) = catalog::resolve(name, &given)?;
    let args = args.into_iter().zip(&given).zip(&typing.takes);
    let args = args.map(|((arg, from), to)| cast(arg, &from.data_type, to)).collect();
    Some(applied(function, args, typing.takes.first(), typing.returns))
}

/// `CAST(value AS to)` in UTC.
pub(crate) fn cast(value: Expr, from: &DataType, to: &DataType) -> Expr {
    cast_in(Zone::UTC, value, from, to)
}

/// `value` in its form as a key, if values of its type need one.
pub(crate) fn key(value: Expr, schema: &DFSchema) -> Expr {
    let data_type = type_of(&value, schema);
    if types::has_equal_forms(&data_type) { call("__key", vec![value], data_type) } else { value }
}

pub(crate) fn compared(left: Expr, op: Operator, right: Expr) -> Expr {
    folded(binary_expr(left, op, right))
}

/// `left IS NOT DISTINCT FROM right`.
pub(crate) fn same(left: Expr, right: Expr) -> Expr {
    compared(left, Operator::IsNotDistinctFrom, right)
}

/// Compares two rows, given as the pairs of their fields.
pub(crate) fn rows_compared(mut pairs: Vec<(Expr, Expr)>, op: Operator) -> Expr {
    use Operator::{Eq, IsDistinctFrom, IsNotDistinctFrom, NotEq};
    if pairs.len() == 1 {
        let (left, right) = pairs.remove(0);
        return compared(left, op, right);
    }
    let each = |pairs: Vec<(Expr, Expr)>| {
        pairs.into_iter().map(|(left, right)| compared(left, op, right)).collect()
    };
    match op {
        Eq | IsNotDistinctFrom => all_of(each(pairs)),
        NotEq | IsDistinctFrom => any_of(each(pairs)),
        _ => {
            let fields = pairs.into_iter().flat_map(|(left, right)| [left, right]).collect();
            compared(call("__row_order", fields, DataType::Int64), op, lit(0i64))
        }
    }
}

/// The tests joined by `AND`, in their order. With none, it is true.
pub(crate) fn all_of(tests: Vec<Expr>) -> Expr {
    balanced(tests, Operator::And)
}

/// The tests joined by `OR`, in their order. With none, it is false.
pub(crate) fn any_of(tests: Vec<Expr>) -> Expr {
    balanced(tests, Operator::Or)
}

/// A long chain is kept shallow, since much that walks a tree costs its size times its depth.
fn balanced(mut tests: Vec<Expr>, op: Operator) -> Expr {
    match tests.len() {
        0 => lit(op == Operator::And),
        1 => tests.remove(0),
        count => {
            let later = tests.split_off(count / 2);
            folded(binary_expr(balanced(tests, op), op, balanced(later, op)))
        }
    }
}

pub(crate) fn not_if(is_negated: bool, test: Expr) -> Expr {
    if is_negated { folded(!test) } else { test }
}

/// `CASE WHEN ... THEN ... ELSE other END`.
pub(crate) fn case(arms: Vec<(Expr, Expr)>, other: Option<Expr>) -> Expr {
    let arms = arms.into_iter().map(|(when, then)| (Box::new(when), Box::new(then))).collect();
    folded(Expr::Case(Case::new(None, arms, other.map(Box::new))))
}

/// A struct of `values`, each with its field's name and type.
pub(crate) fn make_struct(values: Vec<(String, Expr, DataType)>) -> (Expr, DataType) {
    let fields =
        values.iter().map(|(name, _, data_type)| Field::new(name, data_type.clone(), true));
    let data_type = DataType::Struct(fields.collect());
    let values = values.into_iter().map(|(_, value, _)| value).collect();
    (call("__struct", values, data_type.clone()), data_type)
}

/// The field at `position` of a struct.
pub(crate) fn field(value: Expr, position: usize, returns: DataType) -> Expr {
    match value {
        Expr::ScalarFunction(mut made) if made.name() == "__struct" => {
            made.args.swap_remove(position)
        }
        other => call("__field", vec![other, lit(position as i64)], returns),
    }
}

/// A call of one of our aggregates.
pub(crate) fn aggregate_call(name: &str, value: Expr) -> Expr {
    function::aggregate(name).expect("it is one of ours").call(vec![value])
}

pub(crate) fn window_call(name: &str, returns: DataType, params: WindowFunctionParams) -> Expr {
    let function = WindowUDF::from(Over { name: name.into(), returns, windowing: None });
    Expr::from(WindowFunction { fun: Arc::new(function).into(), params })
}

/// The clauses of a window function that has no others.
pub(crate) fn over(partition_by: Vec<Expr>, order_by: Vec<SortExpr>) -> WindowFunctionParams {
    WindowFunctionParams {
        args: Vec::new(),
        partition_by,
        order_by,
        window_frame: WindowFrame::new(None),
        filter: None,
        null_treatment: None,
        distinct: false,
    }
}

/// `expr` with `change` applied to each of its parts, from the leaves up.
pub(crate) fn rewritten(expr: Expr, mut change: impl FnMut(Expr) -> Expr) -> Expr {
    expr.transform_up(|part| Ok(Transformed::yes(change(part)))).expect("nothing here fails").data
}

/// `expr` with what `value` gives in the place of each column, and with constants folded again.
pub(crate) fn substituted(expr: Expr, value: impl Fn(&Column) -> Option<Expr>) -> Expr {
    rewritten(expr, |part| match part {
        Expr::Column(ref column) => value(column).unwrap_or(part),
        other => folded(other),
    })
}

/// `expr`, whose parts are folded already, as a literal if it is a constant. One that fails is left
/// to fail on the rows that reach it.
pub(crate) fn folded(expr: Expr) -> Expr {
    let is_foldable = match Applied::of(&expr) {
        Some((call, _)) => {
            call.function.volatility == Volatility::Immutable && !call.function.gives_rows
        }
        None => matches!(
            expr,
            Expr::BinaryExpr(_)
                | Expr::Not(_)
                | Expr::IsNull(_)
                | Expr::IsNotNull(_)
                | Expr::Between(_)
                | Expr::InList(_)
                | Expr::Case(_)
        ),
    };
    let is_literal = |part: &Expr| {
        Ok(if part.as_literal().is_some() {
            TreeNodeRecursion::Continue
        } else {
            TreeNodeRecursion::Stop
        })
    };
    if is_foldable
        && expr.apply_children(is_literal).is_ok_and(|outcome| outcome != TreeNodeRecursion::Stop)
        && let Ok(value) = constant(&expr)
    {
        return lit(value);
    }
    simplified(expr)
}

/// The value of an expression that reads no column.
pub(crate) fn constant(expr: &Expr) -> viewmill_change::Result<ScalarValue> {
    let compiled = Scalar::new(expr, &DFSchema::empty())?.compile(&Scalar::schema(&[]))?;
    let value = compiled.evaluate_columns(&[], 1)?;
    ScalarValue::try_from_array(&value, 0).map_err(viewmill_plan::from_datafusion)
}

/// The few rewrites that hold for every value, NULL included.
fn simplified(expr: Expr) -> Expr {
    match expr {
        Expr::BinaryExpr(pair) if matches!(pair.op, Operator::And | Operator::Or) => {
            let decides = lit(pair.op == Operator::Or);
            let neutral = lit(pair.op == Operator::And);
            if *pair.left == decides || *pair.right == neutral {
                *pair.left
            } else if *pair.left == neutral {
                *pair.right
            } else {
                Expr::BinaryExpr(pair)
            }
        }
        // As a list, its values can be hashed and looked up by key.
        Expr::ScalarFunction(mut any)
            if any.name() == "__any"
                && any.args[2] == lit("=")
                && let Some(items) = elements(&any.args[1]) =>
        {
            any.args.swap_remove(0).in_list(items, false)
        }
        other => other,
    }
}

/// The elements of a constant array that has some.
fn elements(array: &Expr) -> Option<Vec<Expr>> {
    let ScalarValue::List(list) = array.as_literal()? else { return None };
    let values = list.iter().next().flatten().filter(|values| !values.is_empty())?;
    (0..values.len()).map(|at| ScalarValue::try_from_array(&values, at).ok().map(lit)).collect()
}
