//! Binds an expression, by handing each kind of node to the file that knows it.

use arrow::datatypes::DataType;
use datafusion_expr::expr::Exists;
use datafusion_expr::{Case, Expr, LogicalPlan, Operator, lit};
use viewmill_change::text::shortened;
use viewmill_change::{Code, Result};

use super::typed::{Typed, all_converted, condition, shared_type};
use super::{
    Binder, Clause, access, at, calls, comparisons, dates, items, literals, operators, query,
};
use crate::algebra::{self, folded, not_if};
use crate::ast::{self, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, TrimWhereField};
use crate::{refuse, unsupported};

pub(super) fn expression(binder: &mut Binder, expr: &ast::Expr) -> Result<Typed> {
    binder.relations.watch()?;
    binder.with_safety(false, |binder| bound(binder, expr)).map_err(|error| at(error, expr))
}

pub(super) fn expressions<'a>(
    binder: &mut Binder,
    exprs: impl IntoIterator<Item = &'a ast::Expr>,
) -> Result<Vec<Typed>> {
    exprs.into_iter().map(|expr| expression(binder, expr)).collect()
}

/// An expression that must be true, false or NULL, as the argument of `clause` must.
pub(super) fn test(binder: &mut Binder, expr: &ast::Expr, clause: &str) -> Result<Expr> {
    let value = expression(binder, expr)?;
    condition(binder, value, clause).map_err(|error| at(error, expr))
}

fn bound(binder: &mut Binder, expr: &ast::Expr) -> Result<Typed> {
    use ast::Expr as Sql;
    let call = |binder: &mut Binder, name: &str, args: &[Option<&Sql>]| {
        let args = expressions(binder, args.iter().copied().flatten())?;
        calls::function(binder, name, args)
    };
    match expr {
        Sql::Nested(inner) => expression(binder, inner),
        Sql::Identifier(word) => access::name(binder, std::slice::from_ref(word)),
        Sql::CompoundIdentifier(words) => access::name(binder, words),
        Sql::CompoundFieldAccess { root, access_chain } => {
            access::chain(binder, root, access_chain)
        }

        Sql::Value(value) => literals::literal(binder, value),
        Sql::TypedString(ast::TypedString { data_type, value, uses_odbc_syntax: _ }) => {
            literals::cast(binder, &Sql::Value(value.clone()), data_type, false)
        }
        Sql::Interval(interval) => literals::interval(binder, interval),
        Sql::Cast { kind, expr, data_type, array, format } => {
            refuse(&[(*array, "CAST ... ARRAY"), (format.is_some(), "CAST ... FORMAT")])?;
            literals::cast(
                binder,
                expr,
                data_type,
                matches!(kind, CastKind::TryCast | CastKind::SafeCast),
            )
        }
        Sql::Array(array) => {
            expressions(binder, &array.elem).and_then(|items| literals::array(binder, items))
        }
        Sql::Tuple(values) => {
            expressions(binder, values).and_then(|values| literals::row(binder, values))
        }
        Sql::Struct { values, fields } => literals::written_struct(binder, values, fields),
        Sql::Dictionary(entries) => {
            let values = expressions(binder, entries.iter().map(|entry| entry.value.as_ref()))?;
            let names = entries.iter().map(|entry| entry.key.value.clone());
            literals::make_struct(binder, names.zip(values).collect())
        }

        Sql::UnaryOp { op, expr } => operators::unary(binder, op, expr),
        Sql::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
            logic(binder, expr, op)
        }
        Sql::BinaryOp { left, op, right } => operators::binary(binder, left, op, right),
        Sql::Like { negated, any, expr: value, pattern, escape_char }
        | Sql::ILike { negated, any, expr: value, pattern, escape_char } => {
            let names = if matches!(expr, Sql::Like { .. }) {
                ("LIKE", "__like")
            } else {
                ("ILIKE", "__ilike")
            };
            let patterns = match (any, items::unbracketed(pattern)) {
                (false, _) => std::slice::from_ref(pattern.as_ref()),
                (_, Sql::Tuple(patterns) | Sql::Array(ast::Array { elem: patterns, .. })) => {
                    patterns
                }
                _ => return Err(unsupported("LIKE ANY of other than a written list")),
            };
            operators::pattern(binder, names, *negated, (value, patterns), escape_char.as_ref())
        }
        Sql::SimilarTo { negated, expr, pattern, escape_char } => operators::pattern(
            binder,
            ("SIMILAR", "__similar"),
            *negated,
            (expr, std::slice::from_ref(pattern)),
            escape_char.as_ref(),
        ),

        Sql::IsNull(value) => comparisons::is_null(binder, value, false),
        Sql::IsNotNull(value) => comparisons::is_null(binder, value, true),
        Sql::IsTrue(value) => is_truth(binder, value, Some(true), false),
        Sql::IsNotTrue(value) => is_truth(binder, value, Some(true), true),
        Sql::IsFalse(value) => is_truth(binder, value, Some(false), false),
        Sql::IsNotFalse(value) => is_truth(binder, value, Some(false), true),
        Sql::IsUnknown(value) => is_truth(binder, value, None, false),
        Sql::IsNotUnknown(value) => is_truth(binder, value, None, true),
        Sql::IsDistinctFrom(left, right) => {
            comparisons::comparison(binder, left, Operator::IsDistinctFrom, right)
        }
        Sql::IsNotDistinctFrom(left, right) => {
            comparisons::comparison(binder, left, Operator::IsNotDistinctFrom, right)
        }
        Sql::Between { expr, negated, low, high } => {
            comparisons::between(binder, [expr, low, high], *negated)
        }
        Sql::InList { expr, list, negated } => comparisons::in_list(binder, expr, list, *negated),
        Sql::InSubquery { expr, subquery, negated } => {
            let test = comparisons::any_row(binder, expr, Operator::Eq, subquery)?;
            Ok(Typed::test(not_if(*negated, test)))
        }
        Sql::InUnnest { expr, array_expr, negated } => {
            let test = comparisons::any_element(binder, expr, Operator::Eq, array_expr)?;
            Ok(Typed::test(not_if(*negated, test)))
        }
        Sql::AnyOp { left, compare_op, right, is_some: _ } => {
            comparisons::quantified(binder, left, compare_op, right, false)
        }
        Sql::AllOp { left, compare_op, right } => {
            comparisons::quantified(binder, left, compare_op, right, true)
        }

        Sql::Case { case_token: _, end_token: _, operand, conditions, else_result } => {
            case(binder, operand.as_deref(), conditions, else_result.as_deref())
        }
        Sql::Exists { subquery, negated } => {
            let rows = query::subquery(binder, subquery)?.plan;
            Ok(Typed::test(Expr::Exists(Exists::new(
                algebra::subquery(unselected(rows)),
                *negated,
            ))))
        }
        Sql::Subquery(subquery) => {
            let bound = query::subquery(binder, subquery)?;
            let [Typed { data_type, guise, .. }] = &bound.values()[..] else {
                return Err(Code::Syntax.error("a subquery must give only one column here"));
            };
            binder.subquery_name = bound.names[0].clone();
            let value = Expr::ScalarSubquery(algebra::subquery(bound.plan));
            Ok(Typed { guise: *guise, ..Typed::new(value, data_type.clone()) })
        }

        Sql::Function(function) => calls::call(binder, function),
        Sql::AtTimeZone { timestamp, time_zone } => {
            call(binder, "timezone", &[Some(time_zone), Some(timestamp)])
        }
        Sql::Extract { field, syntax: _, expr } => {
            let field = match field {
                DateTimeField::Custom(word) => word.value.to_lowercase(),
                other => other.to_string().to_lowercase(),
            };
            dates::extract(binder, field, expr)
        }
        Sql::Ceil { expr: value, field } | Sql::Floor { expr: value, field } => {
            let name = if matches!(expr, Sql::Ceil { .. }) { "ceil" } else { "floor" };
            let is_plain = *field == CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
            refuse(&[(!is_plain, "a second argument of CEIL or FLOOR")])?;
            call(binder, name, &[Some(value)])
        }
        Sql::Position { expr, r#in } => call(binder, "strpos", &[Some(r#in), Some(expr)]),
        Sql::Substring { expr, substring_from, substring_for, special: _, shorthand } => {
            let first = Sql::value(ast::Value::Number("1".into(), false));
            let from = substring_from.as_deref().or(substring_for.as_ref().map(|_| &first));
            call(
                binder,
                if *shorthand { "substr" } else { "substring" },
                &[Some(expr), from, substring_for.as_deref()],
            )
        }
        Sql::Overlay { expr, overlay_what, overlay_from, overlay_for } => call(
            binder,
            "overlay",
            &[Some(expr), Some(overlay_what), Some(overlay_from), overlay_for.as_deref()],
        ),
        Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
            let mut args = vec![Some(expr.as_ref()), trim_what.as_deref()];
            args.extend(trim_characters.iter().flatten().map(Some));
            call(binder, trim_name(trim_where.as_ref()), &args)
        }

        Sql::Collate { expr, collation }
            if ["C", "POSIX", "ucs_basic", "default"]
                .contains(&calls::function_name(collation).as_str()) =>
        {
            expression(binder, expr)
        }
        Sql::Collate { .. } => Err(unsupported("COLLATE").with_hint("text sorts by its bytes")),
        Sql::GroupingSets(_) | Sql::Cube(_) | Sql::Rollup(_) => {
            Err(Code::Syntax.error("grouping sets can only stand in GROUP BY"))
        }
        Sql::Lambda(_) => Err(unsupported("the operator -> here")),
        Sql::Wildcard(_) | Sql::QualifiedWildcard(..) => Err(unsupported("* as a value")),
        Sql::JsonAccess { .. }
        | Sql::IsNormalized { .. }
        | Sql::RLike { .. }
        | Sql::Convert { .. }
        | Sql::Prefixed { .. }
        | Sql::Named { .. }
        | Sql::Map(_)
        | Sql::MatchAgainst { .. }
        | Sql::OuterJoin(_)
        | Sql::Prior(_)
        | Sql::MemberOf(_) => Err(unsupported(shortened(expr.to_string()))),
    }
}

pub(super) fn trim_name(side: Option<&TrimWhereField>) -> &'static str {
    match side {
        Some(TrimWhereField::Leading) => "ltrim",
        Some(TrimWhereField::Trailing) => "rtrim",
        Some(TrimWhereField::Both) | None => "btrim",
    }
}

/// The rows of an `EXISTS` without the steps that cannot change whether there are any.
fn unselected(rows: LogicalPlan) -> LogicalPlan {
    let keeps_some = |step: &LogicalPlan| match step {
        LogicalPlan::Projection(_) | LogicalPlan::Sort(_) => true,
        LogicalPlan::Aggregate(step) => {
            let groups = algebra::Groups::of(step);
            groups.calls.is_empty() && groups.sets.is_none() && !groups.keys.is_empty()
        }
        _ => false,
    };
    let mut rows = &rows;
    while keeps_some(rows) {
        rows = rows.inputs()[0];
    }
    rows.clone()
}

/// A whole chain of `AND`s or of `OR`s.
fn logic(binder: &mut Binder, mut chain: &ast::Expr, connective: &BinaryOperator) -> Result<Typed> {
    let mut operands = Vec::new();
    while let ast::Expr::BinaryOp { left, op, right } = chain
        && op == connective
    {
        operands.push(right.as_ref());
        chain = left;
    }
    let name = connective.to_string();
    let operands = [chain].into_iter().chain(operands.into_iter().rev());
    let tests = operands.map(|operand| test(binder, operand, &name)).collect::<Result<_>>()?;
    Ok(Typed::test(if *connective == BinaryOperator::And {
        algebra::all_of(tests)
    } else {
        algebra::any_of(tests)
    }))
}

/// `IS TRUE`, `IS FALSE`, or with no `truth` `IS UNKNOWN`.
fn is_truth(
    binder: &mut Binder,
    value: &ast::Expr,
    truth: Option<bool>,
    is_negated: bool,
) -> Result<Typed> {
    let op = if is_negated { Operator::IsDistinctFrom } else { Operator::IsNotDistinctFrom };
    let truth = lit(datafusion_common::ScalarValue::Boolean(truth));
    Ok(Typed::test(algebra::compared(test(binder, value, "IS")?, op, truth)))
}

/// Runs `work` for a part that only some rows reach, where a function cannot add rows.
pub(super) fn conditionally<T>(
    binder: &mut Binder,
    name: &'static str,
    work: impl FnOnce(&mut Binder) -> Result<T>,
) -> Result<T> {
    let clause = binder.level().clause;
    let name = if clause.takes_sets { name } else { clause.name };
    binder.in_clause(Clause { name, takes_sets: false, ..clause }, |binder| work(binder))
}

fn case(
    binder: &mut Binder,
    operand: Option<&ast::Expr>,
    arms: &[ast::CaseWhen],
    other: Option<&ast::Expr>,
) -> Result<Typed> {
    conditionally(binder, "CASE", |binder| {
        let whens = arms.iter().map(|arm| &arm.condition);
        let mut tests = match operand {
            None => whens.map(|when| test(binder, when, "WHEN")).collect::<Result<_>>()?,
            Some(operand) => {
                let values = expressions(binder, [operand].into_iter().chain(whens))?;
                comparisons::comparable(binder, values, "=")?
            }
        };
        let operand = operand.map(|_| tests.remove(0));
        let results = expressions(binder, arms.iter().map(|arm| &arm.result).chain(other))?;
        chosen(binder, operand, tests, results)
    })
}

/// A `CASE` with these tests, and a result for each. One more result is its `ELSE`.
pub(super) fn chosen(
    binder: &mut Binder,
    operand: Option<Expr>,
    tests: Vec<Expr>,
    results: Vec<Typed>,
) -> Result<Typed> {
    let data_type = shared_type(&results, "CASE")?;
    // A "char" beside a longer text is a text.
    let is_plain = |result: &Typed| result.guise.is_none() && result.data_type == DataType::Utf8;
    let guise = results.iter().filter(|it| it.data_type == data_type).find_map(|it| it.guise);
    let guise = guise.filter(|_| !results.iter().any(is_plain));
    let mut results = all_converted(binder, results, &data_type)?.into_iter().map(Box::new);
    let arms = tests.into_iter().map(Box::new).zip(&mut results).collect();
    let case = Case::new(operand.map(Box::new), arms, results.next());
    Ok(Typed { guise, ..Typed::new(folded(Expr::Case(case)), data_type) })
}
