//! Joins. Under `USING` and `NATURAL`, each pair of join columns becomes one for a bare name and for
//! `*`, while each table keeps its own under its name.

use datafusion_expr::{Expr, JoinType, LogicalPlan, Operator};
use viewmill_change::{Code, Result};

use super::comparisons::comparable;
use super::expression::test;
use super::from::{self, Source};
use super::scope::{self, Named, Scope};
use super::typed::{Typed, converted, shared_type};
use super::{Binder, Clause, access, at, whole_rows};
use crate::ast::{self, JoinConstraint, JoinOperator};
use crate::name::folded;
use crate::rules::is_correlated;
use crate::{algebra, refuse, unsupported};

/// A table with its joins. `before` has the names of the items to its left.
pub(super) fn joined(
    binder: &mut Binder,
    written: &ast::TableWithJoins,
    before: &Scope,
) -> Result<Source> {
    let mut left = from::item(binder, &written.relation, before)?;
    for ast::Join { relation, global, join_operator } in &written.joins {
        let placed = |error| at(error, relation);
        let right = from::item(binder, relation, &before.clone().and(left.scope.clone()))?;
        left = join(binder, left, right, join_operator, *global).map_err(placed)?;
    }
    Ok(left)
}

/// The parser takes the spellings of `ASOF JOIN` with no `MATCH_CONDITION` for a global join.
fn join(
    binder: &mut Binder,
    left: Source,
    right: Source,
    operator: &JoinOperator,
    is_global: bool,
) -> Result<Source> {
    use JoinOperator::*;
    let (kind, constraint) = match operator {
        CrossJoin(JoinConstraint::None) => (JoinType::Inner, None),
        Join(on) | Inner(on) => (JoinType::Inner, Some(on)),
        Left(on) | LeftOuter(on) => (JoinType::Left, Some(on)),
        Right(on) | RightOuter(on) => (JoinType::Right, Some(on)),
        FullOuter(on) => (JoinType::Full, Some(on)),
        LeftSemi(on) | RightSemi(on) => (JoinType::LeftSemi, Some(on)),
        LeftAnti(on) | RightAnti(on) => (JoinType::LeftAnti, Some(on)),
        AsOf { constraint, .. } => {
            (JoinType::Left, Some(constraint).filter(|on| **on != JoinConstraint::None))
        }
        _ => return Err(unsupported("this kind of join")),
    };
    let (left, right) =
        if matches!(operator, RightSemi(_) | RightAnti(_)) { (right, left) } else { (left, right) };
    let left = match kind {
        JoinType::Right | JoinType::Full => whole_rows::with_presence(binder, left),
        _ => left,
    };
    let right = match kind {
        JoinType::Left | JoinType::Full => whole_rows::with_presence(binder, right),
        _ => right,
    };
    let mut scope = left.scope.clone().beside(right.scope.clone())?;
    let mut tests = Vec::new();
    let names = match constraint {
        None => Vec::new(),
        Some(JoinConstraint::None) => {
            return Err(Code::Syntax
                .error("a JOIN needs ON or USING")
                .with_hint("or write CROSS JOIN"));
        }
        Some(JoinConstraint::On(on)) => {
            tests.push(binder.within(
                scope.clone(),
                Clause::of_rows("a join's condition"),
                |binder| test(binder, on, "ON"),
            )?);
            Vec::new()
        }
        Some(JoinConstraint::Using(names)) => {
            names.iter().map(column_name).collect::<Result<_>>()?
        }
        Some(JoinConstraint::Natural) => {
            let is_shared = |name: &String| {
                right.scope.columns.iter().any(|other| other.is_in_star && other.name == *name)
            };
            left.scope.columns.iter().map(|column| column.name.clone()).filter(is_shared).collect()
        }
    };
    let mut merged = Vec::<Named>::new();
    let mut computed = Vec::new();
    for (at, name) in names.iter().enumerate() {
        if merged.iter().any(|other| other.name == *name) {
            return Err(Code::DuplicateColumn.error(format!("column \"{name}\" is in USING twice")));
        }
        let pair =
            [join_column(&left.scope, name, "left")?, join_column(&right.scope, name, "right")?];
        let mut sides = comparable(binder, pair.to_vec(), "=")?;
        // The last column in the `USING` of an as-of join is its time.
        let op = if is_global && at + 1 == names.len() { Operator::GtEq } else { Operator::Eq };
        tests.push(algebra::compared(sides.remove(0), op, sides.remove(0)));
        let data_type = shared_type(&pair, "USING")?;
        let [own, other] = pair;
        let value = match kind {
            JoinType::Right => converted(binder, other, &data_type)?,
            JoinType::Full => {
                let either = vec![
                    converted(binder, own, &data_type)?,
                    converted(binder, other, &data_type)?,
                ];
                algebra::call("coalesce", either, data_type.clone())
            }
            _ => converted(binder, own, &data_type)?,
        };
        let column = match value {
            Expr::Column(column) => column,
            other => {
                computed.push((other, binder.names.column(name)));
                computed[computed.len() - 1].1.clone()
            }
        };
        merged.push(Named::new(name, (column, data_type)));
    }
    if let AsOf { match_condition, .. } = operator {
        let clause = Clause::of_rows("MATCH_CONDITION");
        tests.push(
            binder.within(scope.clone(), clause, |binder| {
                test(binder, match_condition, clause.name)
            })?,
        );
    }
    let plan = match is_global || matches!(operator, AsOf { .. }) {
        true => as_of(binder, [left.plan, right.plan], kind, &tests)?,
        false => algebra::join(left.plan, right.plan, kind, tests),
    };
    if matches!(kind, JoinType::LeftSemi | JoinType::LeftAnti) {
        return Ok(Source { plan, scope: left.scope });
    }
    scope.columns.retain(|column| !names.contains(&column.name));
    scope.columns.splice(..0, merged);
    Ok(Source { plan: algebra::extend(plan, computed), scope })
}

fn as_of(
    binder: &mut Binder,
    [left, right]: [LogicalPlan; 2],
    kind: JoinType,
    tests: &[Expr],
) -> Result<LogicalPlan> {
    refuse(&[(is_correlated(&right, left.schema()), "an ASOF join with LATERAL")])?;
    let found = algebra::AsOf::of(tests, [left.schema(), right.schema()]).ok_or_else(|| {
        unsupported("this condition of an ASOF join").with_hint(
            "compare one value of each side with >=, >, <= or <, and any others with =, as in ON a.k = b.k AND a.ts >= b.ts",
        )
    })?;
    Ok(found.join(left, right, kind == JoinType::Left, &mut binder.names))
}

fn column_name(name: &ast::ObjectName) -> Result<String> {
    match &name.0[..] {
        [ast::ObjectNamePart::Identifier(word)] => Ok(folded(word)),
        _ => Err(at(Code::Syntax.error("USING takes bare names of columns"), name)),
    }
}

fn join_column(scope: &Scope, name: &str, side: &str) -> Result<Typed> {
    let missing = || {
        Code::UndefinedColumn
            .error(format!("column \"{name}\" of USING does not exist in the {side} table"))
            .suggesting(name, scope::known_names(&scope.columns))
            .naming(name)
    };
    let named = scope::find(&scope.columns, name)?.ok_or_else(missing)?;
    named.check().map(|()| access::column_value(named, 0, None))
}
