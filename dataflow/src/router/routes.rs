//! Reads from a plan which rows of a relation can matter to it.
//!
//! A row does not matter if a filter drops it before anything that can fail has seen it. So the
//! search follows a scan's steps in their order, and gives up at the first part that can fail.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use viewmill_change::RelationId;
use viewmill_plan::catalog::{self, Function};
use viewmill_plan::{Node, Plan, Scalar, Step};

/// The operators of [`Scalar::Binary`] that never fail.
const TOTAL_OPERATORS: [&str; 10] =
    ["=", "!=", "<", "<=", ">", ">=", "AND", "OR", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"];

/// The rows that matter to one scan: those that have one of `constants` in `column`.
pub(super) struct Route {
    pub column: usize,
    /// Each is one value of the column's type. None is NULL, an array or a struct.
    pub constants: Vec<ArrayRef>,
}

/// For each relation, the routes of all its scans. None means that any row may matter.
pub(super) type Routes = BTreeMap<RelationId, Option<Vec<Route>>>;

pub(super) fn of(plan: &Plan) -> Routes {
    let mut routes = Routes::new();
    let mut waiting = vec![plan];
    while let Some(plan) = waiting.pop() {
        let (relation, route) = match &plan.node {
            Node::Map { input, steps }
                if let Node::Scan { relation, columns, .. } = &input.node =>
            {
                (*relation, through(steps, columns, &input.types))
            }
            Node::Scan { relation, .. } => (*relation, None),
            _ => {
                waiting.extend(plan.inputs());
                continue;
            }
        };
        let known = routes.entry(relation).or_insert_with(|| Some(Vec::new()));
        match (known.as_mut(), route) {
            (Some(others), Some(route)) => others.push(route),
            _ => *known = None,
        }
    }
    routes
}

/// The route of a scan of `columns` that is followed by `steps`.
fn through(steps: &[Step], columns: &[usize], types: &[DataType]) -> Option<Route> {
    // The relation's column that each present one is a copy of.
    let mut origins: Vec<Option<usize>> = columns.iter().copied().map(Some).collect();
    let mut types = types.to_vec();
    for step in steps {
        match step {
            Step::Filter(test) => {
                for test in conjuncts(test, &types) {
                    if let Some(route) = equality(test, &types)
                        && let Some(column) = origins[route.column]
                    {
                        return Some(Route { column, ..route });
                    }
                    if can_fail(test, &types) {
                        return None;
                    }
                }
            }
            Step::Project(scalars) => {
                if scalars.iter().any(|scalar| can_fail(scalar, &types)) {
                    return None;
                }
                origins = scalars.iter().map(|scalar| origins[scalar.as_column()?]).collect();
                types = step.types(&types).ok()?;
            }
            Step::Unnest { .. } | Step::Repeat(_) => return None,
        }
    }
    None
}

/// Tests that must all be true, such that a row which one drops cannot make a later one fail.
fn conjuncts<'a>(test: &'a Scalar, types: &[DataType]) -> Vec<&'a Scalar> {
    match test {
        Scalar::All(tests) => tests.iter().flat_map(|test| conjuncts(test, types)).collect(),
        // Where its left side is NULL, an AND still computes its right side.
        Scalar::Binary(left, operator, right) if operator == "AND" && !can_fail(test, types) => {
            [conjuncts(left, types), conjuncts(right, types)].concat()
        }
        _ => vec![test],
    }
}

/// Whether `test` is true only where one column equals one of some constants.
pub(crate) fn is_equality(test: &Scalar, types: &[DataType]) -> bool {
    equality(test, types).is_some()
}

/// The route of a test that is true only where one column equals one of some constants.
fn equality(test: &Scalar, types: &[DataType]) -> Option<Route> {
    match test {
        Scalar::In(value, list) => among(value, list, types),
        Scalar::Binary(left, operator, right) if operator == "=" => {
            among(left, std::slice::from_ref(&**right), types)
                .or_else(|| among(right, std::slice::from_ref(&**left), types))
        }
        Scalar::Binary(left, operator, right) if operator == "OR" => {
            let mut route = equality(left, types)?;
            let other = equality(right, types)?;
            route.constants.extend(other.constants);
            (route.column == other.column).then_some(route)
        }
        _ => None,
    }
}

/// The route of `value IN (list)`, if that is a column and constants.
fn among(value: &Scalar, list: &[Scalar], types: &[DataType]) -> Option<Route> {
    let (column, compared) = match value {
        Scalar::Column(column) => (*column, &types[*column]),
        // To be compared with a wider integer, an integer column is cast to its type.
        Scalar::Function { signature, args, returns } if function(signature)?.name == "__cast" => {
            let column = args[0].as_column()?;
            let from = &types[column];
            if !(from.is_integer() && returns.is_integer() && catalog::is_lossless(from, returns)) {
                return None;
            }
            (column, returns)
        }
        _ => return None,
    };
    if compared.is_nested() {
        return None;
    }
    let mut constants = Vec::new();
    for item in list {
        let Scalar::Literal(literal) = item else {
            return None;
        };
        if literal[0].logical_null_count() > 0 {
            continue;
        }
        if literal[0].data_type() != compared {
            return None;
        }
        // A constant that is out of the column's range becomes NULL, and equals no row.
        let constant = cast(&literal[0], &types[column]).ok()?;
        if constant.is_valid(0) {
            constants.push(constant);
        }
    }
    Some(Route { column, constants })
}

/// Whether some row may make `scalar` fail. In doubt, it may.
fn can_fail(scalar: &Scalar, types: &[DataType]) -> bool {
    let any = |parts: &[Scalar]| parts.iter().any(|part| can_fail(part, types));
    match scalar {
        Scalar::Column(_) | Scalar::Literal(_) => false,
        Scalar::Binary(left, operator, right) => {
            !TOTAL_OPERATORS.contains(&operator.as_str())
                || can_fail(left, types)
                || can_fail(right, types)
        }
        Scalar::Not(value) | Scalar::IsNull(value) => can_fail(value, types),
        Scalar::In(value, list) => can_fail(value, types) || any(list),
        Scalar::Between(parts) => any(parts.as_slice()),
        Scalar::All(tests) => any(tests),
        Scalar::Function { signature, args, returns } => {
            let first = match args.first() {
                Some(Scalar::Column(column)) => Some(&types[*column]),
                Some(Scalar::Function { returns, .. }) => Some(returns),
                _ => None,
            };
            any(args) || function(signature).is_none_or(|entry| entry.fails_on(first, returns))
        }
        _ => true,
    }
}

fn function(signature: &str) -> Option<&'static Function> {
    let (name, _) = signature.split_once('(')?;
    catalog::named(name).iter().copied().find(|function| function.signature() == signature)
}
