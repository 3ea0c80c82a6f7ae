//! Comparisons of values and of rows, with each other, with lists and arrays, and with subqueries.

use arrow::datatypes::DataType;
use datafusion_common::Column;
use datafusion_expr::expr::{SetComparison, SetQuantifier};
use datafusion_expr::{Between, Expr, Operator, lit};
use viewmill_change::{Code, Result, types};
use viewmill_plan::catalog::common_type;

use super::expression::{expression, expressions};
use super::operators::{comparison_of, no_operator};
use super::typed::{Typed, all_converted, converted};
use super::{Binder, access, at, calls, literals, query, whole_rows};
use crate::algebra::{self, HIDDEN, all_of, any_of, folded, not_if};
use crate::ast::{self, BinaryOperator};
use crate::{template, unsupported};

fn symbol(op: Operator) -> String {
    match op {
        Operator::NotEq => "<>".into(),
        Operator::IsDistinctFrom | Operator::IsNotDistinctFrom => "=".into(),
        other => other.to_string(),
    }
}

/// The type in which the first of `values` is compared with each of the others.
pub(super) fn comparison_type(values: &[Typed], symbol: &str) -> Result<DataType> {
    let Some(common) = common_type(&Vec::from_iter(values.iter().map(Typed::given))) else {
        let differs = |other: &&Typed| common_type(&[values[0].given(), other.given()]).is_none();
        let other = values.iter().find(differs).unwrap_or(&values[values.len() - 1]);
        return Err(no_operator(Some(&values[0]), symbol, other));
    };
    if common == DataType::Float32
        && values.iter().any(|value| !value.is_untyped() && value.data_type != common)
    {
        return Ok(DataType::Float64);
    }
    // Where the constants fit the type of the rest, no column needs a cast.
    let (constants, others): (Vec<_>, Vec<_>) =
        values.iter().partition(|value| value.expr.as_literal().is_some());
    let own = common_type(&Vec::from_iter(others.iter().map(|value| value.given())))
        .unwrap_or(common.clone());
    let fits = |constant: &&Typed| {
        if constant.is_untyped() {
            return own.is_integer() && common.is_integer();
        }
        let narrow = algebra::cast(constant.expr.clone(), &constant.data_type, &own);
        algebra::cast(narrow, &own, &constant.data_type) == constant.expr
    };
    let is_exact = (own.is_integer() || own.is_decimal()) && !common.is_floating();
    Ok(if is_exact && own != common && constants.iter().all(fits) { own } else { common })
}

/// `values` in the one type in which the first is compared with the others.
pub(super) fn comparable(
    binder: &mut Binder,
    values: Vec<Typed>,
    symbol: &str,
) -> Result<Vec<Expr>> {
    let data_type = comparison_type(&values, symbol)?;
    all_converted(binder, values, &data_type)
}

/// The values of a row that is written out, as `(a, b)` or `ROW(a, b)`.
pub(super) fn written_row(expr: &ast::Expr) -> Option<Vec<&ast::Expr>> {
    match expr {
        ast::Expr::Nested(inner) => written_row(inner),
        ast::Expr::Tuple(values) => Some(values.iter().collect()),
        ast::Expr::Function(call) if calls::name_of(call) == "row" => {
            calls::plain_arguments(call).ok()
        }
        _ => None,
    }
}

/// One side of a comparison. Two rows are compared field by field, and a NULL among them is unknown.
enum Side {
    Value(Typed),
    Row(Vec<Typed>),
}

impl Side {
    fn new(binder: &mut Binder, expr: &ast::Expr) -> Result<Self> {
        match written_row(expr) {
            Some(values) => expressions(binder, values).map(Self::Row),
            None => expression(binder, expr).map(Self::Value),
        }
    }

    fn copy(&self, binder: &mut Binder) -> Result<Self> {
        match self {
            Self::Value(value) => binder.copy(value).map(Self::Value),
            Self::Row(values) => {
                values.iter().map(|value| binder.copy(value)).collect::<Result<_>>().map(Self::Row)
            }
        }
    }

    fn value(self, binder: &mut Binder) -> Result<Typed> {
        match self {
            Self::Value(value) => Ok(value),
            Self::Row(values) => literals::row(binder, values),
        }
    }
}

fn compared(binder: &mut Binder, left: Side, op: Operator, right: Side) -> Result<Expr> {
    let (left, right) = match (left, right) {
        (Side::Row(left), Side::Row(right)) if left.len() == right.len() && !left.is_empty() => {
            (left, right)
        }
        (Side::Row(_), Side::Row(_)) => {
            return Err(
                Code::Syntax.error("rows of different lengths, or of none, cannot be compared")
            );
        }
        (left, right) => (vec![left.value(binder)?], vec![right.value(binder)?]),
    };
    let mut pairs = Vec::new();
    for (left, right) in left.into_iter().zip(right) {
        let mut pair = comparable(binder, vec![left, right], &symbol(op))?;
        pairs.push((pair.remove(0), pair.remove(0)));
    }
    Ok(algebra::rows_compared(pairs, op))
}

pub(super) fn comparison(
    binder: &mut Binder,
    left: &ast::Expr,
    op: Operator,
    right: &ast::Expr,
) -> Result<Typed> {
    let first = Side::new(binder, left)?;
    let second = match (&first, right) {
        (Side::Row(values), ast::Expr::Subquery(subquery)) if values.len() > 1 => {
            Side::Row(one_row(binder, subquery)?)
        }
        _ => Side::new(binder, right)?,
    };
    compared(binder, first, op, second).map(Typed::test).map_err(|error| at(error, right))
}

/// The values of a subquery's only row.
fn one_row(binder: &mut Binder, subquery: &ast::Query) -> Result<Vec<Typed>> {
    let bound = query::subquery(binder, subquery)?;
    let row = literals::row(binder, bound.values())?;
    let plan =
        algebra::project(bound.plan, vec![(row.expr, Column::from_name(format!("row{HIDDEN}q")))]);
    let row = Typed::new(Expr::ScalarSubquery(algebra::subquery(plan)), row.data_type);
    Ok(access::fields(binder, row)?.into_iter().map(|(_, value)| value).collect())
}

/// A row is NULL if all its fields are, and is not NULL only if none is.
pub(super) fn is_null(binder: &mut Binder, operand: &ast::Expr, is_negated: bool) -> Result<Typed> {
    let is_row = |value: &Typed| {
        matches!(&value.data_type, DataType::Struct(fields)
            if fields.iter().enumerate().all(|(at, field)| *field.name() == format!("c{at}")))
    };
    let values = match Side::new(binder, operand)? {
        Side::Row(values) => values,
        Side::Value(row) if is_row(&row) || whole_rows::is_named(binder, operand) => {
            access::fields(binder, row)?.into_iter().map(|(_, value)| value).collect()
        }
        Side::Value(value) => vec![value],
    };
    let test = |value: Typed| {
        folded(if is_negated { value.expr.is_not_null() } else { value.expr.is_null() })
    };
    Ok(Typed::test(all_of(values.into_iter().map(test).collect())))
}

pub(super) fn between(binder: &mut Binder, parts: [&ast::Expr; 3], negated: bool) -> Result<Typed> {
    if let ast::Expr::Prefixed { prefix, value: low } = parts[1]
        && prefix.value == template::SYMMETRIC
    {
        let values = expressions(binder, [parts[0], low, parts[2]])?;
        let copies = values.iter().map(|value| binder.copy(value)).collect::<Result<_>>()?;
        let [value, low, high] = &comparable(binder, copies, ">=")?[..] else {
            unreachable!("there are three")
        };
        let within =
            |low: &Expr, high: &Expr| folded(value.clone().between(low.clone(), high.clone()));
        return Ok(Typed::test(not_if(
            negated,
            any_of(vec![within(low, high), within(high, low)]),
        )));
    }
    if written_row(parts[0]).is_some() {
        let value = Side::new(binder, parts[0])?;
        let mut tests = Vec::new();
        for (op, bound) in [(Operator::GtEq, parts[1]), (Operator::LtEq, parts[2])] {
            let (value, bound) = (value.copy(binder)?, Side::new(binder, bound)?);
            tests.push(compared(binder, value, op, bound)?);
        }
        return Ok(Typed::test(not_if(negated, all_of(tests))));
    }
    let values = expressions(binder, parts)?;
    let mut values = comparable(binder, values, ">=")?.into_iter().map(Box::new);
    let mut next = || values.next().expect("there are three");
    Ok(Typed::test(folded(Expr::Between(Between::new(next(), negated, next(), next())))))
}

pub(super) fn in_list(
    binder: &mut Binder,
    value: &ast::Expr,
    list: &[ast::Expr],
    negated: bool,
) -> Result<Typed> {
    let value = match Side::new(binder, value)? {
        Side::Value(value) => value,
        row => {
            let mut tests = Vec::new();
            for item in list {
                let (row, other) = (row.copy(binder)?, Side::new(binder, item)?);
                tests.push(
                    compared(binder, row, Operator::Eq, other).map_err(|error| at(error, item))?,
                );
            }
            return Ok(Typed::test(not_if(negated, any_of(tests))));
        }
    };
    let mut values = vec![value];
    values.extend(expressions(binder, list)?);
    let mut data_type =
        comparison_type(&values, "=").map_err(|error| at(error, &list[0]).naming("in"))?;
    // PostgreSQL makes several constants an array of the value's own type, even if that is REAL.
    let is_list = list.len() > 1 && values[1..].iter().all(|item| !item.expr.any_column_refs());
    if is_list && data_type == DataType::Float64 {
        data_type =
            common_type(&Vec::from_iter(values.iter().map(Typed::given))).unwrap_or(data_type);
    }
    let mut items = all_converted(binder, values, &data_type)?;
    Ok(Typed::test(folded(items.remove(0).in_list(items, negated))))
}

/// `left op ANY (right)`, or with `is_all` `left op ALL (right)`.
pub(super) fn quantified(
    binder: &mut Binder,
    left: &ast::Expr,
    written: &BinaryOperator,
    right: &ast::Expr,
    is_all: bool,
) -> Result<Typed> {
    let op = comparison_of(written).filter(|op| *op != Operator::IsNotDistinctFrom);
    let op = op.and_then(|op| if is_all { op.negate() } else { Some(op) });
    let op = op.ok_or_else(|| unsupported(format!("{written} before ANY or ALL")))?;
    let any = match right {
        ast::Expr::Subquery(subquery) => any_row(binder, left, op, subquery)?,
        _ => any_element(binder, left, op, right)?,
    };
    Ok(Typed::test(not_if(is_all, any)))
}

pub(super) fn any_element(
    binder: &mut Binder,
    left: &ast::Expr,
    op: Operator,
    right: &ast::Expr,
) -> Result<Expr> {
    let value = expression(binder, left)?;
    let array = expression(binder, right)?;
    let element = match &array.data_type {
        DataType::List(item) => {
            Typed::new(Expr::Column("element".into()), item.data_type().clone())
        }
        DataType::Null => array.clone(),
        _ => {
            let message =
                format!("ANY and ALL need an array or a subquery, not {}", array.type_name());
            return Err(at(Code::WrongKind.error(message), right));
        }
    };
    // The elements of an array of arrays are those of its innermost arrays.
    let (array, element) = match (&element.data_type, &value.data_type) {
        (DataType::List(_), other) if !matches!(other, DataType::List(_)) => {
            let flat = calls::function(binder, "__flatten", vec![array])?;
            let DataType::List(item) = flat.data_type.clone() else {
                unreachable!("it gives an array")
            };
            (flat, Typed::new(element.expr, item.data_type().clone()))
        }
        _ => (array, element),
    };
    let data_type = comparison_type(&[value.clone(), element], &symbol(op))
        .map_err(|error| at(error, right))?;
    let args = vec![
        converted(binder, value, &data_type)?,
        converted(binder, array, &types::list(data_type))?,
        lit(op.to_string()),
    ];
    Ok(algebra::call("__any", args, DataType::Boolean))
}

/// `left op ANY (subquery)`, where `left` may be a row.
pub(super) fn any_row(
    binder: &mut Binder,
    left: &ast::Expr,
    op: Operator,
    subquery: &ast::Query,
) -> Result<Expr> {
    let side = Side::new(binder, left)?;
    let bound = query::subquery(binder, subquery)?;
    let others = bound.values();
    let values = match side {
        Side::Row(values) if values.len() == others.len() => values,
        Side::Row(_) if !matches!(&others[..], [only] if types::fields(&only.data_type).is_some()) => {
            Vec::new()
        }
        one => vec![one.value(binder)?],
    };
    if values.len() != others.len() || values.is_empty() {
        let message = format!(
            "the subquery has {} columns, which is not as many as are compared with it",
            others.len()
        );
        return Err(at(Code::Syntax.error(message), subquery));
    }
    let mut fields = Vec::new();
    let mut outputs = Vec::new();
    for (position, (value, other)) in values.into_iter().zip(others).enumerate() {
        let data_type = comparison_type(&[value.clone(), other.clone()], &symbol(op))?;
        fields.push((
            format!("c{position}"),
            converted(binder, value, &data_type)?,
            data_type.clone(),
        ));
        outputs.push((
            converted(binder, other, &data_type)?,
            Column::from_name(format!("value{HIDDEN}q{position}")),
        ));
    }
    let value = if fields.len() == 1 { fields.remove(0).1 } else { algebra::make_struct(fields).0 };
    let subquery = algebra::subquery(algebra::project(bound.plan, outputs));
    Ok(Expr::SetComparison(SetComparison::new(Box::new(value), subquery, op, SetQuantifier::Any)))
}
