//! Operators, each of which is a call of an entry in the catalog.

use arrow::datatypes::DataType;
use datafusion_expr::Operator;
use viewmill_change::{Code, Error, Result, types};
use viewmill_plan::catalog::{Given, resolve};

use super::expression::{expression, test};
use super::typed::{Typed, converted};
use super::{Binder, at, calls, comparisons, dates, literals};
use crate::algebra::{any_of, not_if};
use crate::ast::{self, BinaryOperator, UnaryOperator, Value};
use crate::unsupported;

/// The comparison that `op` is, if it is one.
pub(super) fn comparison_of(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::Spaceship => Operator::IsNotDistinctFrom,
        _ => return None,
    })
}

pub(super) fn no_operator(left: Option<&Typed>, symbol: &str, right: &Typed) -> Error {
    let left = left.map_or(String::new(), |left| left.type_name() + " ");
    Code::UndefinedFunction
        .error(format!("operator does not exist: {left}{symbol} {}", right.type_name()))
        .with_hint("add a CAST")
        .naming(symbol)
}

/// The call of the entry `name` that takes these operands.
pub(super) fn operator(
    binder: &mut Binder,
    symbol: &str,
    name: &str,
    operands: Vec<Typed>,
) -> Result<Typed> {
    let given = Vec::from_iter(operands.iter().map(Typed::given));
    match (resolve(name, &given), &operands[..]) {
        (Some(resolved), _) => calls::applied(binder, resolved, operands),
        (None, [left, right, ..]) => Err(no_operator(Some(left), symbol, right)),
        (None, _) => Err(no_operator(None, symbol, &operands[0])),
    }
}

pub(super) fn unary(binder: &mut Binder, op: &UnaryOperator, operand: &ast::Expr) -> Result<Typed> {
    let name = match (op, operand) {
        (UnaryOperator::Not, _) => {
            return Ok(Typed::test(not_if(true, test(binder, operand, "NOT")?)));
        }
        // The least BIGINT has no positive twin.
        (UnaryOperator::Minus, ast::Expr::Value(value))
            if let Value::Number(digits, false) = &value.value =>
        {
            return literals::number(binder, &format!("-{digits}"));
        }
        (UnaryOperator::Plus, _) => {
            let value = expression(binder, operand)?;
            return match value.data_type {
                DataType::Null => literals::cast_to(binder, value, &DataType::Float64),
                _ if value.data_type.is_numeric() || value.data_type == types::INTERVAL => {
                    Ok(value)
                }
                _ => Err(no_operator(None, "+", &value)),
            };
        }
        (UnaryOperator::Minus, _) => "__negate",
        (UnaryOperator::BitwiseNot, _) => "__bit_not",
        (UnaryOperator::PGAbs, _) => "abs",
        (UnaryOperator::PGSquareRoot, _) => "sqrt",
        (UnaryOperator::PGCubeRoot, _) => "cbrt",
        _ => return Err(unsupported(format!("the operator {op}")).naming(&op.to_string())),
    };
    let operands = vec![expression(binder, operand)?];
    operator(binder, &op.to_string(), name, operands)
}

pub(super) fn binary(
    binder: &mut Binder,
    left: &ast::Expr,
    op: &BinaryOperator,
    right: &ast::Expr,
) -> Result<Typed> {
    if let Some(op) = comparison_of(op) {
        return comparisons::comparison(binder, left, op, right);
    }
    if *op == BinaryOperator::Overlaps {
        return dates::overlaps(binder, left, right);
    }
    let first = expression(binder, left)?;
    let second = expression(binder, right)?;
    of_values(binder, first, op, second).map_err(|error| at(error, right))
}

fn of_values(binder: &mut Binder, left: Typed, op: &BinaryOperator, right: Typed) -> Result<Typed> {
    use BinaryOperator::*;
    let symbol = op.to_string();
    let (name, is_negated) = match op {
        Plus => return arithmetic(binder, &symbol, "__add", left, right),
        Minus => return arithmetic(binder, &symbol, "__subtract", left, right),
        StringConcat => return concatenation(binder, left, right),
        ArrowAt => return operator(binder, &symbol, "__contains", vec![right, left]),
        Multiply => ("__multiply", false),
        Divide => ("__divide", false),
        Modulo => ("mod", false),
        PGExp => ("power", false),
        BitwiseAnd => ("__bit_and", false),
        BitwiseOr => ("__bit_or", false),
        PGBitwiseXor => ("__bit_xor", false),
        PGBitwiseShiftLeft => ("__shift_left", false),
        PGBitwiseShiftRight => ("__shift_right", false),
        AtArrow => ("__contains", false),
        Arrow => ("__json_get", false),
        LongArrow => ("__json_get_text", false),
        HashArrow => ("__json_at", false),
        HashLongArrow => ("__json_at_text", false),
        HashMinus => ("jsonb_delete_path", false),
        Question => ("jsonb_exists", false),
        QuestionPipe => ("jsonb_exists_any", false),
        QuestionAnd => ("jsonb_exists_all", false),
        AtQuestion => ("__json_path_exists", false),
        AtAt => ("__json_path_match", false),
        PGOverlap => ("__overlaps", false),
        PGStartsWith => ("starts_with", false),
        PGRegexMatch | PGRegexNotMatch => ("__match", *op == PGRegexNotMatch),
        PGRegexIMatch | PGRegexNotIMatch => ("__imatch", *op == PGRegexNotIMatch),
        PGLikeMatch | PGNotLikeMatch => ("__like", *op == PGNotLikeMatch),
        PGILikeMatch | PGNotILikeMatch => ("__ilike", *op == PGNotILikeMatch),
        _ => return Err(unsupported(format!("the operator {symbol}")).naming(&symbol)),
    };
    let result = operator(binder, &symbol, name, vec![left, right])?;
    Ok(Typed::new(not_if(is_negated, result.expr), result.data_type))
}

/// Beside a time, an operand with no type is a time of the same type if it can be, or else an interval.
pub(super) fn arithmetic(
    binder: &mut Binder,
    symbol: &str,
    name: &str,
    left: Typed,
    right: Typed,
) -> Result<Typed> {
    let mut operands = vec![left, right];
    let open = operands.iter().position(Typed::is_untyped);
    if let Some(open) = open.filter(|open| operands[1 - open].data_type.is_temporal()) {
        let known = operands[1 - open].data_type.clone();
        let is_literal = operands[open].expr.as_literal().is_some();
        for (guess, is_tried) in [(known.clone(), is_literal), (types::INTERVAL, true)] {
            let mut given = [Given::of(&known), Given::of(&known)];
            given[open] = Given::of(&guess);
            let fits = resolve(name, &given).is_some_and(|(_, typing)| typing.takes[open] == guess);
            if is_tried
                && fits
                && let Ok(value) = converted(binder, operands[open].clone(), &guess)
            {
                operands[open] = Typed::new(value, guess);
                break;
            }
        }
    }
    operator(binder, symbol, name, operands)
}

/// Beside a text, any value that is not an array is its own text.
fn concatenation(binder: &mut Binder, left: Typed, right: Typed) -> Result<Typed> {
    let mut operands = vec![left, right];
    let has = |test: fn(&DataType) -> bool| operands.iter().any(|operand| test(&operand.data_type));
    let is_text = has(|data_type| *data_type == DataType::Utf8)
        || has(DataType::is_null) && !has(|it| matches!(*it, DataType::Binary | types::JSONB));
    if is_text && !has(|data_type| matches!(data_type, DataType::List(_))) {
        let as_text = |operand| literals::cast_to(binder, operand, &DataType::Utf8);
        operands = operands.into_iter().map(as_text).collect::<Result<_>>()?;
    }
    operator(binder, "||", "__concat", operands)
}

/// `LIKE` and its kin, each given as its word and the name of its entry. Any of the patterns may match.
pub(super) fn pattern(
    binder: &mut Binder,
    (word, name): (&str, &str),
    is_negated: bool,
    (value, patterns): (&ast::Expr, &[ast::Expr]),
    escape: Option<&ast::ValueWithSpan>,
) -> Result<Typed> {
    let value = expression(binder, value)?;
    let mut tests = Vec::new();
    for pattern in patterns {
        let mut args = vec![binder.copy(&value)?, expression(binder, pattern)?];
        if let Some(escape) = escape {
            args.push(literals::literal(binder, escape)?);
        }
        let matches = operator(binder, word, name, args).map_err(|error| at(error, pattern))?;
        tests.push(not_if(is_negated, matches.expr));
    }
    Ok(Typed::test(any_of(tests)))
}
