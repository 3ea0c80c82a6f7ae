//! Operators, casts and subqueries, in a query on `pg_catalog`.

use std::cell::RefCell;

use regex::{Regex, RegexBuilder};
use viewmill_change::{Code, Result};
use viewmill_sql::ast::{self, AccessExpr, BinaryOperator, Expr, Subscript, UnaryOperator};

use super::from::reference;
use super::query::Scope;
use super::value::Value;
use super::{Interpreter, MAX_STEPS, folded, too_big, unsupported};

thread_local! {
    /// The patterns that were last used, as each row would compile them again.
    static PATTERNS: RefCell<Vec<(String, Regex)>> = RefCell::default();
}

fn matches(text: &Value, pattern: Option<String>, any_case: bool) -> Result<Option<bool>> {
    const KEPT: usize = 8;
    let Some((text, pattern)) = text.text().zip(pattern) else {
        return Ok(None);
    };
    let pattern = format!("(?s{}){pattern}", if any_case { "i" } else { "" });
    PATTERNS.with_borrow_mut(|kept| {
        if !kept.iter().any(|(own, _)| *own == pattern) {
            let compiled = RegexBuilder::new(&pattern)
                .build()
                .map_err(|cause| Code::BadText.error(cause.to_string()))?;
            kept.truncate(KEPT);
            kept.insert(0, (pattern.clone(), compiled));
        }
        Ok(kept
            .iter()
            .find(|(own, _)| *own == pattern)
            .map(|(_, compiled)| compiled.is_match(&text)))
    })
}

fn like(pattern: String, escape: Option<char>) -> String {
    let (mut chars, mut regex) = (pattern.chars(), String::from("^"));
    while let Some(c) = chars.next() {
        regex += &match c {
            _ if Some(c) == escape => regex::escape(&chars.next().unwrap_or(c).to_string()),
            '%' => ".*".into(),
            '_' => ".".into(),

            _ => regex::escape(&c.to_string()),
        };
    }
    regex + "$"
}

fn operate(left: &Value, op: &BinaryOperator, right: &Value) -> Result<Value> {
    let symbol = if let BinaryOperator::PGCustomBinaryOperator(parts) = op {
        parts.last().cloned().unwrap_or_default()
    } else {
        op.to_string()
    };
    let order = |test: fn(std::cmp::Ordering) -> bool| Ok(left.compare(right)?.map(test).into());
    let number = |apply: fn(i64, i64) -> Option<i64>| match left.int()?.zip(right.int()?) {
        Some((a, b)) => apply(a, b)
            .map(Value::Int)
            .ok_or_else(|| Code::Overflow.error(format!("{a} {symbol} {b} has no value"))),
        None => Ok(Value::Null),
    };
    match symbol.as_str() {
        "=" => order(|order| order.is_eq()),
        "<>" => order(|order| order.is_ne()),
        "<" => order(|order| order.is_lt()),
        "<=" => order(|order| order.is_le()),
        ">" => order(|order| order.is_gt()),
        ">=" => order(|order| order.is_ge()),
        "+" => number(i64::checked_add),
        "-" => number(i64::checked_sub),
        "*" => number(i64::checked_mul),
        "&" => number(|a, b| Some(a & b)),
        ">>" => number(|a, b| a.checked_shr(b.try_into().ok()?)),
        "||" if matches!(left, Value::Array(_)) => Ok(Value::Array(
            [left.elements()?, right.elements()?].into_iter().flatten().flatten().collect(),
        )),
        "||" => Ok(left.text().zip(right.text()).map(|(a, b)| a + &b).into()),
        "~" | "~*" | "!~" | "!~*" => Ok(matches(left, right.text(), symbol.ends_with('*'))?
            .map(|found| found != symbol.starts_with('!'))
            .into()),
        _ => Err(unsupported(format_args!("the operator {symbol}"))),
    }
}

/// `ANY` if `wanted` is true, and `ALL` if it is false.
fn quantified(
    left: &Value,
    op: &BinaryOperator,
    values: Option<Vec<Value>>,
    wanted: bool,
) -> Result<Option<bool>> {
    let mut result = values.as_ref().map(|_| !wanted);
    for value in values.into_iter().flatten() {
        match operate(left, op, &value)?.truth()? {
            Some(truth) if truth == wanted => return Ok(Some(wanted)),
            truth => result = result.filter(|_| truth.is_some()),
        }
    }
    Ok(result)
}

impl Interpreter<'_> {
    pub fn holds(&self, test: &Expr, scope: &Scope) -> Result<bool> {
        Ok(self.value(test, scope)?.truth()? == Some(true))
    }

    pub fn first_column(&self, query: &ast::Query, scope: &Scope) -> Result<Vec<Value>> {
        Ok(self
            .query(query, scope)?
            .rows
            .iter()
            .map(|row| row.first().cloned().unwrap_or(Value::Null))
            .collect())
    }

    pub fn value(&self, expr: &Expr, scope: &Scope) -> Result<Value> {
        if self.steps.replace(self.steps.get() + 1) > MAX_STEPS {
            return Err(too_big());
        }
        self.connection.client.interrupt().check()?;
        let value = |expr: &Expr| self.value(expr, scope);
        let all = |exprs: &[Expr]| exprs.iter().map(value).collect::<Result<Vec<_>>>();
        let not_if =
            |negated: bool, truth: Option<bool>| truth.map(|truth| truth != negated).into();
        let set = |expr: &Expr| {
            if let Expr::Subquery(query) = expr {
                self.first_column(query, scope).map(Some)
            } else {
                value(expr)?.elements()
            }
        };
        Ok(match expr {
            Expr::Identifier(name) if folded(name) == "current_schema" => {
                self.snapshot.schema.clone().into()
            }
            _ if let Some(column) = reference(expr) => scope.column(&column)?,
            Expr::Value(literal) => match &literal.value {
                ast::Value::Null => Value::Null,
                ast::Value::Boolean(truth) => (*truth).into(),
                ast::Value::Number(digits, _) => Value::from(digits.as_str()).int()?.into(),
                ast::Value::Placeholder(name) => name[1..]
                    .parse()
                    .ok()
                    .and_then(|number: usize| self.parameters.get(number - 1).cloned())
                    .ok_or_else(|| unsupported(name))?,
                other => other.clone().into_string().ok_or_else(|| unsupported(other))?.into(),
            },
            Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => value(inner)?,
            Expr::Cast { expr, data_type, .. } => self.cast(
                value(expr)?,
                &data_type.to_string().to_lowercase().replace("pg_catalog.", ""),
            )?,
            Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
                let decides = Some(*op == BinaryOperator::Or);
                match value(left)?.truth()? {
                    first if first == decides => first,
                    first => value(right)?
                        .truth()?
                        .filter(|&second| Some(second) == decides || first.is_some()),
                }
                .into()
            }
            Expr::BinaryOp { left, op, right } => operate(&value(left)?, op, &value(right)?)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => not_if(true, value(expr)?.truth()?),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                operate(&Value::Int(0), &BinaryOperator::Minus, &value(expr)?)?
            }
            Expr::IsNull(inner) => (value(inner)? == Value::Null).into(),
            Expr::IsNotNull(inner) => (value(inner)? != Value::Null).into(),
            Expr::IsTrue(test) => self.holds(test, scope)?.into(),
            Expr::IsNotTrue(test) => (!self.holds(test, scope)?).into(),
            Expr::IsFalse(test) => (value(test)?.truth()? == Some(false)).into(),
            Expr::InList { expr, list, negated } => not_if(
                *negated,
                quantified(&value(expr)?, &BinaryOperator::Eq, Some(all(list)?), true)?,
            ),
            Expr::InSubquery { expr, subquery, negated } => not_if(
                *negated,
                quantified(
                    &value(expr)?,
                    &BinaryOperator::Eq,
                    Some(self.first_column(subquery, scope)?),
                    true,
                )?,
            ),
            Expr::AnyOp { left, compare_op, right, .. } => {
                quantified(&value(left)?, compare_op, set(right)?, true)?.into()
            }
            Expr::AllOp { left, compare_op, right } => {
                quantified(&value(left)?, compare_op, set(right)?, false)?.into()
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char }
            | Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let escape = escape_char.as_ref().map_or(Some('\\'), |given| {
                    given.to_string().trim_matches('\'').chars().next()
                });
                not_if(
                    *negated,
                    matches(
                        &value(text)?,
                        value(pattern)?.text().map(|pattern| like(pattern, escape)),
                        matches!(expr, Expr::ILike { .. }),
                    )?,
                )
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_deref().map_or(Ok(true.into()), value)?;
                for arm in conditions {
                    if operand.compare(&value(&arm.condition)?)?.is_some_and(|order| order.is_eq())
                    {
                        return value(&arm.result);
                    }
                }
                else_result.as_deref().map_or(Ok(Value::Null), value)?
            }
            Expr::Exists { subquery, negated } => {
                (self.query(subquery, scope)?.rows.is_empty() == *negated).into()
            }
            Expr::Subquery(query) => match &self.first_column(query, scope)?[..] {
                [_, _, ..] => {
                    return Err(Code::Cardinality
                        .error("a subquery that stands for a value has several rows"));
                }
                values => values.first().cloned().unwrap_or(Value::Null),
            },
            Expr::Array(array) => Value::Array(all(&array.elem)?),
            Expr::CompoundFieldAccess { root, access_chain } => {
                // The parser reads `t.c[1]` as the field `c` of `t`.
                let (mut whole, chain) = match (root.as_ref(), &access_chain[..]) {
                    (
                        Expr::Identifier(table),
                        [AccessExpr::Dot(Expr::Identifier(name)), rest @ ..],
                    ) => (scope.column(&(Some(folded(table)), folded(name)))?, rest),
                    (root, chain) => (value(root)?, chain),
                };
                for access in chain {
                    whole = match (access, whole) {
                        (_, Value::Null) => Value::Null,
                        (AccessExpr::Dot(field), Value::Placed(element, place)) => {
                            if field.to_string().eq_ignore_ascii_case("n") {
                                place.into()
                            } else {
                                *element
                            }
                        }
                        (
                            AccessExpr::Subscript(Subscript::Index { index }),
                            Value::Array(elements),
                        ) => value(index)?
                            .int()?
                            .and_then(|index| {
                                elements.get(usize::try_from(index).ok()?.checked_sub(1)?).cloned()
                            })
                            .unwrap_or(Value::Null),
                        _ => return Err(unsupported(expr)),
                    };
                }
                whole
            }
            Expr::Substring { expr, substring_from: Some(start), substring_for, .. } => {
                let start = value(start)?.int()?.unwrap_or(1);
                let end = substring_for
                    .as_deref()
                    .map_or(Ok(None), |count| value(count)?.int())?
                    .map_or(i64::MAX, |count| start.saturating_add(count));
                value(expr)?
                    .text()
                    .map(|text| {
                        text.chars()
                            .zip(1..)
                            .filter(|(_, at)| (start..end).contains(at))
                            .map(|(c, _)| c)
                            .collect::<String>()
                    })
                    .into()
            }
            Expr::Trim {
                expr,
                trim_where: None | Some(ast::TrimWhereField::Both),
                trim_what,
                trim_characters: None,
            } => {
                let cut = trim_what.as_deref().map_or(Ok(" ".into()), value)?.text();
                value(expr)?
                    .text()
                    .zip(cut)
                    .map(|(text, cut)| text.trim_matches(|c| cut.contains(c)).to_string())
                    .into()
            }
            Expr::Function(call) => self.call(expr, call, scope)?,
            other => return Err(unsupported(other)),
        })
    }

    fn cast(&self, value: Value, to: &str) -> Result<Value> {
        Ok(match to {
            _ if value == Value::Null => value,
            _ if let Some(element) = to.strip_suffix("[]") => Value::Array(
                value
                    .elements()?
                    .into_iter()
                    .flatten()
                    .map(|value| self.cast(value, element))
                    .collect::<Result<_>>()?,
            ),
            "oid" | "smallint" | "int" | "integer" | "bigint" | "int2" | "int4" | "int8" => {
                value.int()?.into()
            }
            "bool" | "boolean" => value.truth()?.into(),
            "text" | "name" | "varchar" | "char" | "\"char\"" => value.text().into(),
            "regproc" => value.text().map(|name| name.replace("pg_catalog.", "")).into(),
            _ if to.starts_with("varchar(") => value.text().into(),
            _ => match self.named(&value, to)? {
                Value::Null => {
                    return Err(Code::UndefinedRelation.error(format!(
                        "\"{}\" does not exist",
                        value.text().unwrap_or_default()
                    )));
                }
                named => named,
            },
        })
    }
}
